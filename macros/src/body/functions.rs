//! Functions: the graph itself, and those that it calls.

use std::cell::RefCell;
use std::path::PathBuf;

use knok_run_ir::{Callable, Graph, GraphBuilder, GraphError};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Expr, ExprCall, FnArg, Ident, ItemFn, PatType, Result, Signature, Stmt, Type};

use super::term::Term;
use super::{Frame, Module, Tracing};
use crate::declared::{Declared, Part, bare, parameter_name, resolved};
use crate::{error, session};

const OF_A_PORT: &str =
    "an input or output needs its element type and shape, as in `Tensor2<f32, 1, 784>`";

fn parameters(signature: &Signature) -> Result<Vec<&PatType>> {
    let typed = signature.inputs.iter().map(|argument| match argument {
        FnArg::Typed(typed) => Ok(typed),
        FnArg::Receiver(_) => Err(error(argument, "a graph takes no `self`")),
    });
    typed.collect()
}

fn leaves(ty: &Type) -> Vec<&Type> {
    if let Type::Tuple(tuple) = bare(ty) {
        tuple.elems.iter().flat_map(leaves).collect()
    } else {
        vec![ty]
    }
}

/// The inputs and the outputs that a signature declares, with their tokens.
pub fn tensors_of(signature: &Signature) -> Result<[Vec<(Type, Declared)>; 2]> {
    let mut tensors = Default::default();
    Module::new(&[])?.with_frame(signature, |frame| frame.ports().map(|ports| tensors = ports))?;
    Ok(tensors)
}

impl<'a> Module<'a> {
    /// The graph of a function, and the files of the models that it calls.
    pub fn trace(&'a self, function: &'a ItemFn) -> Result<(Graph, Vec<PathBuf>)> {
        self.with_frame(&function.sig, |frame| {
            let result = frame.body(function, frame.inputs()?, &[])?;
            frame.outputs(&result)
        })
    }

    /// The graph that calls `callee`, and has this signature.
    pub fn trace_call(&'a self, signature: &'a Signature, callee: &dyn Callable) -> Result<Graph> {
        let traced = self.with_frame(signature, |frame| {
            let inputs = frame.inputs()?;
            let results: Vec<_> = frame.build(&signature.inputs, "call", |g| {
                g.call(callee, inputs.iter().map(|input| input.var(g, None)))
            })?;
            let [_, declared] = frame.ports()?;
            if declared.len() != results.len() {
                let message = format!(
                    "the file's function has {} results, not {}",
                    results.len(),
                    declared.len()
                );
                return Err(error(signature, message));
            }
            for ((ty, _), &result) in declared.iter().zip(&results) {
                frame.checked(Term::Var(result), ty, ty)?;
            }
            frame.outputs(&Term::of_vars(results))
        });
        traced.map(|(graph, _)| graph)
    }

    fn with_frame(
        &'a self,
        signature: &'a Signature,
        work: impl for<'g> FnOnce(&Frame<'_, 'a, 'g>) -> Result<()>,
    ) -> Result<(Graph, Vec<PathBuf>)> {
        let mut outcome = Ok(Vec::new());
        let graph = GraphBuilder::trace(|g| {
            let parameters =
                signature.generics.const_params().map(|own| own.ident.unraw().to_string());
            let tracing = Tracing {
                module: self,
                g,
                parameters: parameters.collect(),
                sources: RefCell::default(),
            };
            outcome = work(&Frame::new(&tracing, signature, &RefCell::default()))
                .map(|()| tracing.sources.take());
            Ok(())
        });
        let sources = outcome?;
        Ok((
            graph.map_err(|failure: GraphError| error(&signature.ident, failure.message()))?,
            sources,
        ))
    }
}

impl<'a, 'g> Frame<'_, 'a, 'g> {
    fn ports(&self) -> Result<[Vec<(Type, Declared)>; 2]> {
        let signature = self.signature;
        if let Some(word) = signature.asyncness {
            return Err(error(word, "a graph cannot be `async`"));
        }
        let port = |ty: &Type| match Declared::read(ty, self)? {
            Some(declared @ Declared { element: Part::Known(_), .. }) => Ok((ty.clone(), declared)),
            _ => Err(error(ty, OF_A_PORT)),
        };
        let inputs = parameters(signature)?.into_iter().map(|parameter| port(&parameter.ty));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = leaves(&session::output(signature))
            .into_iter()
            .map(port)
            .collect::<Result<Vec<_>>>()?;
        if outputs.is_empty() {
            return Err(error(signature, "a graph needs a result"));
        }
        for size in signature.generics.const_params() {
            let part = Part::Parameter(size.ident.unraw().to_string());
            if !inputs.iter().any(|(_, declared)| declared.shape.contains(&part)) {
                return Err(error(size, "no input has an axis of this size"));
            }
        }
        Ok([inputs, outputs])
    }

    fn inputs(&self) -> Result<Vec<Term<'a, 'g>>> {
        let ([declared, _], mut inputs) = (self.ports()?, Vec::new());
        for (parameter, (tokens, declared)) in parameters(self.signature)?.into_iter().zip(declared)
        {
            let name = parameter_name(parameter)?.unraw().to_string();
            let ty = declared.as_input(&name).ok_or_else(|| error(&tokens, OF_A_PORT))?;
            declared.admits(&ty, &mut self.generics.borrow_mut());
            inputs.push(Term::Var(self.build(parameter, &name, |g| g.input(&name, ty))?));
        }
        Ok(inputs)
    }

    fn outputs(&self, result: &Term<'a, 'g>) -> Result<()> {
        self.build(&self.signature.output, "output", |g| {
            let mut leaves = result.leaves().into_iter().enumerate();
            leaves.try_for_each(|(place, leaf)| {
                g.output(&format!("result{place}"), leaf.var(g, None))
            })
        })
    }

    /// `places` are the expressions of the arguments, if there are any.
    fn body(
        &self,
        function: &'a ItemFn,
        arguments: Vec<Term<'a, 'g>>,
        places: &[&Expr],
    ) -> Result<Term<'a, 'g>> {
        for (position, (parameter, argument)) in
            parameters(&function.sig)?.into_iter().zip(arguments).enumerate()
        {
            let at = places.get(position).map_or(parameter as &dyn ToTokens, |place| place);
            self.bind(&parameter.pat, self.checked(argument, &parameter.ty, at)?)?;
        }
        let last: &dyn ToTokens = match function.block.stmts.last() {
            Some(Stmt::Expr(tail, None)) => tail,
            _ => &function.sig,
        };
        self.checked(self.block(&function.block)?, &session::output(&function.sig), last)
    }

    /// `term` as a value of the type `ty`. Any but the tensors' and tuples' takes everything.
    pub(super) fn checked(
        &self,
        term: Term<'a, 'g>,
        ty: &Type,
        at: &dyn ToTokens,
    ) -> Result<Term<'a, 'g>> {
        if let Type::Tuple(tuple) = resolved(ty, self) {
            let items = match term {
                Term::Tuple(items) if items.len() == tuple.elems.len() => items,
                _ => {
                    return self.build(at, "", |_| {
                        term.is_not(&format!("a tuple of {}", tuple.elems.len()))
                    });
                }
            };
            let items =
                items.into_iter().zip(&tuple.elems).map(|(item, ty)| self.checked(item, ty, at));
            return items.collect::<Result<_>>().map(Term::Tuple);
        }
        let Some(declared) = Declared::read(ty, self)? else { return Ok(term) };
        let like = if let Part::Known(element) = declared.element { Some(element) } else { None };
        let var = self.build(at, "constant", |g| term.var(g, like))?;
        let generics = &mut *self.generics.borrow_mut();
        let expected = declared.spelled(generics);
        match declared.admits(&var.ty(), generics) {
            true => Ok(Term::Var(var)),
            false => Err(error(at, format!("expected {expected}, but got {}", var.ty()))),
        }
    }

    /// Nothing if the module has no function of this name.
    pub(super) fn call_function(
        &self,
        name: &Ident,
        call: &'a ExprCall,
    ) -> Result<Option<Term<'a, 'g>>> {
        let Some(function) = self.tracing.module.functions.get(name) else { return Ok(None) };
        if let Some(first) = self.calls.iter().position(|&caller| caller == name) {
            let cycle = Vec::from_iter(
                self.calls[first..].iter().chain([&name]).map(|own| format!("`{own}`")),
            );
            return Err(error(
                call,
                format!("a graph cannot be recursive: {}", cycle.join(" calls ")),
            ));
        }
        let (expected, found) = (function.sig.inputs.len(), call.args.len());
        if expected != found {
            return Err(error(
                call,
                format!("`{name}` takes {expected} arguments, but got {found}"),
            ));
        }
        let (arguments, generics) = (self.all(&call.args)?, RefCell::default());
        let Frame { mut calls, depth, .. } = self.nested(call, Vec::new())?;
        calls.push(&function.sig.ident);
        let callee = Frame { calls, depth, ..Frame::new(self.tracing, &function.sig, &generics) };
        let result = callee.body(function, arguments, &Vec::from_iter(&call.args));
        let is_bound = callee.locals.borrow().len() >= expected;
        result.map(Some).map_err(|mut failure| {
            if is_bound {
                failure.combine(error(call, format!("in this call of `{name}`")));
            }
            failure
        })
    }
}
