//! Names, literals, calls, and the other expressions that hold no statements.

use knok_run_ir::{Axes, Window};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{
    Expr, ExprCall, ExprClosure, ExprLit, ExprRange, Ident, Lit, Member, Path, RangeLimits, Result,
    Token,
};

use super::term::Term;
use super::{Frame, Local};
use crate::declared::{self, Part, element_named};
use crate::{error, models};

/// Longer lists belong in a model's file.
const MAX_REPEATS: usize = 1 << 12;

impl<'a, 'g> Frame<'_, 'a, 'g> {
    pub(super) fn expression(&self, expression: &'a Expr) -> Result<Term<'a, 'g>> {
        let at = expression;
        Ok(match expression {
            Expr::Lit(literal) => self.literal(literal)?,
            Expr::Path(path) => self.named(&path.path)?,
            Expr::Paren(inner) => self.expression(&inner.expr)?,
            Expr::Group(inner) => self.expression(&inner.expr)?,
            Expr::Reference(inner) => self.expression(&inner.expr)?,
            Expr::Tuple(tuple) => Term::Tuple(self.all(&tuple.elems)?),
            Expr::Array(array) => Term::List(self.all(&array.elems)?),
            Expr::Repeat(repeat) => {
                let count = self
                    .expression(&repeat.len)?
                    .integer()
                    .ok()
                    .filter(|&count| count <= MAX_REPEATS);
                let count = count
                    .ok_or_else(|| error(&repeat.len, format!("expected 0 to {MAX_REPEATS}")))?;
                Term::List(vec![self.expression(&repeat.expr)?; count])
            }
            Expr::Range(range) => self.range(range)?,
            Expr::Closure(closure) => Term::Closure(closure, self.locals.borrow().clone()),
            Expr::Field(field) => match (self.expression(&field.base)?, &field.member) {
                (Term::Tuple(ref items), Member::Unnamed(place))
                    if let Some(item) = items.get(place.index as usize) =>
                {
                    item.clone()
                }
                (base, _) => {
                    return Err(error(at, format!("{} has no such field", base.describe())));
                }
            },
            Expr::Index(index) => {
                let (base, index) = (self.expression(&index.expr)?, self.expression(&index.index)?);
                match (&base, &index) {
                    (Term::List(items), _)
                        if let Some(item) =
                            index.integer().ok().and_then(|i: usize| items.get(i)) =>
                    {
                        item.clone()
                    }
                    (_, Term::Range(..)) => {
                        self.method(at, "slice", &[base, Term::Integer(0), index])?
                    }
                    _ => self.method(at, "gather", &[base, Term::Integer(0), index])?,
                }
            }
            Expr::Cast(cast) => {
                let element = match declared::element(&cast.ty, self)? {
                    Part::Known(element) => Term::Element(element),
                    _ => self.named(&syn::parse2(quote::ToTokens::to_token_stream(&cast.ty))?)?,
                };
                self.method(at, "convert", &[self.expression(&cast.expr)?, element])?
            }
            Expr::Unary(unary) => self.unary(unary)?,
            Expr::Binary(binary) => self.binary(binary)?,
            Expr::Call(call) => self.call(call)?,
            Expr::MethodCall(call) => {
                let arguments =
                    [vec![self.expression(&call.receiver)?], self.all(&call.args)?].concat();
                self.known_method(at, &call.method, &arguments)?
            }
            Expr::Block(block) if block.label.is_none() => self.block(&block.block)?,
            Expr::Assign(assignment) => {
                self.assign(&assignment.left, self.expression(&assignment.right)?)?
            }
            Expr::If(branch) => self.branch(branch)?,
            Expr::While(repeat) => self.repeat(repeat)?,
            Expr::ForLoop(unrolled) => self.unroll(unrolled)?,
            Expr::Try(inner) => {
                return Err(error(
                    inner.question_token,
                    "a graph needs no `?`: it is checked as it is compiled",
                ));
            }
            _ => return Err(error(at, "a graph cannot hold this kind of expression")),
        })
    }

    pub(super) fn all(
        &self,
        expressions: &'a Punctuated<Expr, Token![,]>,
    ) -> Result<Vec<Term<'a, 'g>>> {
        expressions.iter().map(|expression| self.expression(expression)).collect()
    }

    /// A suffix makes it a scalar of that type.
    fn literal(&self, literal: &ExprLit) -> Result<Term<'a, 'g>> {
        let term = match &literal.lit {
            Lit::Int(value) => Term::Integer(value.base10_parse()?),
            Lit::Float(value) => Term::Float(value.base10_parse()?),
            Lit::Bool(value) => Term::Flag(value.value),
            _ => return Err(error(literal, "expected a number")),
        };
        match element_named(literal.lit.suffix()) {
            Some(element) => {
                self.build(literal, "constant", |g| term.var(g, Some(element)).map(Term::Var))
            }
            None => Ok(term),
        }
    }

    fn range(&self, range: &'a ExprRange) -> Result<Term<'a, 'g>> {
        let end_of = |end: &'a Option<Box<Expr>>| {
            let value = |end: &'a Expr| {
                self.expression(end)?
                    .integer::<i32>()
                    .map_err(|failure| error(end, failure.message()))
            };
            end.as_deref().map(|end| value(end).map(|end| end as isize)).transpose()
        };
        let (start, end) = (end_of(&range.start)?, end_of(&range.end)?);
        Ok(match range.limits {
            RangeLimits::HalfOpen(_) => Term::Range(start, end),
            RangeLimits::Closed(_) => {
                Term::Range(start, end.filter(|&end| end != -1).map(|end| end + 1))
            }
        })
    }

    fn named(&self, path: &Path) -> Result<Term<'a, 'g>> {
        let words =
            Vec::from_iter(path.segments.iter().map(|segment| segment.ident.unraw().to_string()));
        let words = Vec::from_iter(words.iter().map(String::as_str));
        if let Some(name) = path.get_ident() {
            let local = self
                .locals
                .borrow()
                .iter()
                .rfind(|own| own.name == name)
                .map(|own| own.term.clone());
            let size = self.generics.borrow().sizes.get(words[0]).cloned().map(Term::of_size);
            let element = self.generics.borrow().elements.get(words[0]).copied().map(Term::Element);
            if let Some(term) = local.or(size).or(element) {
                return Ok(term);
            } else if let Some(constant) = self.tracing.module.constants.get(name) {
                return self.nested(path, Vec::new())?.expression(constant);
            }
        }
        Ok(match words[..] {
            ["None"] => Term::None,
            [.., "f32" | "f64", "INFINITY"] => Term::Float(f64::INFINITY),
            [.., "f32" | "f64", "NEG_INFINITY"] => Term::Float(f64::NEG_INFINITY),
            [.., "f32" | "f64", "NAN"] => Term::Float(f64::NAN),
            [.., "consts", "PI"] => Term::Float(std::f64::consts::PI),
            [name] | [.., "ElementType", name] if let Some(element) = element_named(name) => {
                Term::Element(element)
            }
            _ => {
                let known =
                    "a graph sees its own variables, and the constants of its `#[graphs]` module";
                return Err(error(
                    path,
                    format!("`{}` is not known here: {known}", words.join("::")),
                ));
            }
        })
    }

    fn call(&self, call: &'a ExprCall) -> Result<Term<'a, 'g>> {
        let Expr::Path(path) = &*call.func else {
            return Err(error(&call.func, "expected the name of a function"));
        };
        let words: Vec<&Ident> = path.path.segments.iter().map(|segment| &segment.ident).collect();
        let Some((&name, owners)) = words.split_last() else {
            return Err(error(path, "expected a name"));
        };
        if owners.iter().all(|&owner| owner == "self") {
            if let Ok(Term::Closure(closure, captured)) = self.named(&path.path) {
                return self.call_closure(closure, captured, self.all(&call.args)?);
            } else if let Some(result) = self.call_function(name, call)? {
                return Ok(result);
            } else if name == "onnx" {
                return self.call_model(call);
            }
        }
        let arguments = self.all(&call.args)?;
        let owner = owners.last().map(ToString::to_string).unwrap_or_default();
        match (owner.as_str(), name.to_string().as_str(), &arguments[..]) {
            ("Window", "new", []) => Ok(Term::Window(Window::new())),
            ("Axes", "keep", [axes]) => {
                self.build(call, "", |_| Ok(Term::Axes(Axes::keep(axes.axes()?))))
            }
            ("", "Some", [inner]) => Ok(inner.clone()),
            ("", "concat", [parts, axis]) => self.build(call, "concat", |g| {
                g.concat(Term::alike(g, parts.items()?)?, axis.integer()?).map(Term::Var)
            }),
            ("", "stack", [parts, axis]) => self.build(call, "stack", |g| {
                g.stack(Term::alike(g, parts.items()?)?, axis.integer()?).map(Term::Var)
            }),
            ("", "iota", [element, count]) => self.build(call, "iota", |g| {
                g.iota(element.element_type()?, count.size()?).map(Term::Var)
            }),
            ("", "concat" | "stack" | "iota", _) => {
                Err(error(call, format!("`{name}` takes 2 arguments")))
            }
            ("", _, _) => self.known_method(call, name, &arguments),
            _ => Err(error(path, "a graph can call only the graphs of its own `#[graphs]` module")),
        }
    }

    pub(super) fn call_closure(
        &self,
        closure: &'a ExprClosure,
        captured: Vec<Local<'a, 'g>>,
        arguments: Vec<Term<'a, 'g>>,
    ) -> Result<Term<'a, 'g>> {
        if closure.inputs.len() != arguments.len() {
            return Err(error(
                closure,
                format!("this closure must take {} arguments", arguments.len()),
            ));
        }
        let fixed = captured.into_iter().map(|local| Local { is_mutable: false, ..local });
        let frame = self.nested(closure, fixed.collect())?;
        closure
            .inputs
            .iter()
            .zip(arguments)
            .try_for_each(|(pattern, term)| frame.bind(pattern, term))?;
        frame.expression(&closure.body)
    }

    /// `onnx("path", inputs..)`.
    fn call_model(&self, call: &'a ExprCall) -> Result<Term<'a, 'g>> {
        let Some(Expr::Lit(ExprLit { lit: Lit::Str(path), .. })) = call.args.first() else {
            return Err(error(call, "`onnx` takes the path of a model, and then its inputs"));
        };
        let (model, sources) = models::open_onnx(path)?;
        self.tracing.sources.borrow_mut().extend(sources);
        let inputs = call
            .args
            .iter()
            .skip(1)
            .map(|input| self.expression(input))
            .collect::<Result<Vec<_>>>()?;
        self.build(call, "onnx", |g| {
            let elements = model
                .inputs()
                .iter()
                .map(|port| Some(port.ty.element))
                .chain(std::iter::repeat(None));
            g.call(&model, inputs.iter().zip(elements).map(|(input, like)| input.var(g, like)))
                .map(Term::of_vars)
        })
    }
}
