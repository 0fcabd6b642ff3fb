//! The methods of `Var`, by name.

use std::ops::Bound;

use knok_run_ir::{Trace, Var};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Ident, Result};

use super::Frame;
use super::term::{Outcome, Term, refuse};
use crate::error;

/// Declares `apply`, and the `METHODS` that it knows with their arguments.
macro_rules! methods {
    (
        |$g:ident, $x:ident, $like:ident|
        unary: $($unary:ident)*;
        binary: $($binary:ident)*;
        axes: $($axes:ident)*;
        axis: $($axis:ident)*;
        $($name:ident($($argument:ident),*) => $body:expr,)*
    ) => {
        methods! {
            |$g, $x, $like|
            $($unary() => $x.$unary(),)*
            $($binary(other) => $x.$binary($like(other)),)*
            $($axes(axes) => $x.$axes(axes.axes()?),)*
            $($axis(axis) => $x.$axis(axis.integer()?),)*
            $($name($($argument),*) => $body,)*
        }
    };
    (|$g:ident, $x:ident, $like:ident| $($name:ident($($argument:ident),*) => $body:expr,)*) => {
        const METHODS: &[(&str, &str)] = &[$((stringify!($name), stringify!($($argument),*))),*];

        /// Nothing if no method has this name and this many arguments.
        fn apply<'g>($g: &'g Trace, name: &str, $x: Var<'g>, arguments: &[Term<'_, 'g>]) -> Outcome<Option<Var<'g>>> {
            let $like = |term: &Term<'_, 'g>| term.var($g, Some($x.ty().element));
            match (name, arguments) {
                $((stringify!($name), [$($argument),*]) => $body.map(Some),)*
                _ => Ok(None),
            }
        }
    };
}

methods! {
    |g, x, like|
    unary: abs sign floor ceil round sqrt exp expm1 log log1p sin cos atan tanh erf erfc sigmoid gelu gelu_tanh
        relu is_nan t real imaginary;
    binary: pow minimum maximum equal not_equal less less_or_equal greater greater_or_equal matmul add_bias complex;
    axes: sum mean product min max any all;
    axis: argmax argmin cumsum softmax log_softmax insert_axis remove_axis;
    clamp(low, high) => x.clamp(like(low), like(high)),
    select(then, otherwise) => {
        let choices = Term::alike(g, &[then.clone(), otherwise.clone()])?;
        x.select(choices[0], choices[1])
    },
    convert(element) => x.convert(element.element_type()?),
    bitcast(element) => x.bitcast(element.element_type()?),
    reshape(shape) => x.reshape(shape.list(Term::size)?),
    broadcast(shape) => x.broadcast(shape.list(Term::size)?),
    transpose(order) => x.transpose(order.list(Term::integer)?),
    slice(axis, range) => match *range {
        Term::Range(start, end) => {
            let range = (start.map_or(Bound::Unbounded, Bound::Included), end.map_or(Bound::Unbounded, Bound::Excluded));
            x.slice(axis.integer()?, range)
        }
        _ => range.is_not("a range"),
    },
    strided(axis, start, count, step) => x.strided(axis.integer()?, start.size()?, count.size()?, step.integer()?),
    pad(padding, value) => x.pad(padding.padding()?, like(value)),
    gather(axis, indices) => x.gather(axis.integer()?, indices.var(g, None)),
    scatter(indices, rows) => x.scatter(indices.var(g, None), like(rows)),
    scatter_add(indices, rows) => x.scatter_add(indices.var(g, None), like(rows)),
    conv(weights, window, groups) => x.conv(like(weights), window.window()?, groups.integer()?),
    max_pool(sizes, window) => x.max_pool(&sizes.list(Term::integer)?, window.window()?),
    mean_pool(sizes, window) => x.mean_pool(&sizes.list(Term::integer)?, window.window()?),
    layer_norm(epsilon) => x.layer_norm(epsilon.float()?),
    rms_norm(epsilon) => x.rms_norm(epsilon.float()?),
    attention(keys, values, mask, scale) => {
        let mask = (!matches!(mask, Term::None)).then(|| like(mask)).transpose()?;
        x.attention(like(keys)?, like(values)?, mask, scale.float()?)
    },
}

/// Those that give something else than one tensor, or are not for tensors.
const OTHERS: &[(&str, &str)] = &[
    ("size", "axis"),
    ("top_k", "count"),
    ("reduce", "axes, start, closure"),
    ("clone", ""),
    ("strides", "list"),
    ("dilations", "list"),
    ("padding", "list"),
];

fn arguments_of(name: &str) -> Option<&'static str> {
    METHODS.iter().chain(OTHERS).find(|(own, _)| *own == name).map(|(_, arguments)| *arguments)
}

impl<'a, 'g> Frame<'_, 'a, 'g> {
    /// [`Self::method`] for a name that the user wrote.
    pub(super) fn known_method(
        &self,
        at: &dyn ToTokens,
        name: &Ident,
        arguments: &[Term<'a, 'g>],
    ) -> Result<Term<'a, 'g>> {
        let word = name.unraw().to_string();
        let word = if word == "where" { "select" } else { &word };
        if arguments_of(word).is_some() {
            return self.method(at, word, arguments);
        }
        let names = METHODS.iter().chain(OTHERS).map(|(own, _)| *own);
        let nearest = names.map(|own| (strsim::damerau_levenshtein(own, word), own)).min();
        let advice = match nearest.filter(|(distance, _)| 3 * distance <= word.len()) {
            Some((_, nearest)) => format!("did you mean `{nearest}`?"),
            None => "a graph has the methods of `Var`, and can call the graphs of its own `#[graphs]` module".to_owned(),
        };
        Err(error(name, format!("there is no operation `{word}`: {advice}")))
    }

    /// `arguments` start with the receiver.
    pub(super) fn method(
        &self,
        at: &dyn ToTokens,
        name: &str,
        arguments: &[Term<'a, 'g>],
    ) -> Result<Term<'a, 'g>> {
        let misuse =
            || refuse(format!("expected `x.{name}({})`", arguments_of(name).unwrap_or_default()));
        self.build(at, name, |g| {
            Ok(match (name, arguments) {
                ("clone", [any]) => any.clone(),
                ("sqrt", [Term::Float(value)]) => Term::Float(value.sqrt()),
                ("strides", [window, list]) => {
                    Term::Window(window.window()?.clone().strides(list.list(Term::integer)?))
                }
                ("dilations", [window, list]) => {
                    Term::Window(window.window()?.clone().dilations(list.list(Term::integer)?))
                }
                ("padding", [window, list]) => {
                    Term::Window(window.window()?.clone().padding(list.padding()?))
                }
                ("convert", [number, Term::Element(element)])
                    if number.element().is_none()
                        && let Ok(exact) = number.var(g, Some(*element)) =>
                {
                    Term::Var(exact)
                }
                ("size", [x, axis]) => Term::of_size(x.var(g, None)?.size(axis.integer()?)?),
                ("top_k", [x, count]) => {
                    Term::of_vars(x.var(g, None)?.top_k(count.size()?)?.into())
                }
                ("reduce", [x, axes, start, Term::Closure(closure, captured)]) => {
                    let values = x
                        .leaves()
                        .into_iter()
                        .map(|own| own.var(g, None))
                        .collect::<Outcome<Vec<_>>>()?;
                    let elements =
                        Vec::from_iter(values.iter().map(|value| Some(value.ty().element)));
                    let tensors = |term: &Term<'a, 'g>| {
                        let likes = elements.iter().copied().chain(std::iter::repeat(None));
                        term.leaves()
                            .into_iter()
                            .zip(likes)
                            .map(|(own, like)| own.var(g, like))
                            .collect()
                    };
                    let formed = |vars: Vec<Var<'g>>| x.refilled(&mut vars.into_iter());
                    formed(g.reduce(values, axes.axes()?, tensors(start)?, |first, second| {
                        let pair = vec![formed(first), formed(second)];
                        tensors(&self.passed(self.call_closure(closure, captured.clone(), pair))?)
                    })?)
                }
                (_, [x, others @ ..]) => {
                    let is_symmetric =
                        ["pow", "minimum", "maximum", "matmul", "complex"].contains(&name);
                    let like = others.first().and_then(Term::element).filter(|_| is_symmetric);
                    apply(g, name, x.var(g, like)?, others)?
                        .map_or_else(misuse, |own| Ok(Term::Var(own)))?
                }
                _ => misuse()?,
            })
        })
    }
}
