//! Traces the Rust of a graph's body. Every expression becomes calls on a `Trace`, so that the builder's
//! errors can be shown at the expression that made them.

mod control;
mod expressions;
mod functions;
mod methods;
mod operators;
mod term;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;

use knok_run_ir::{Condition, Dim, GraphError, Trace};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Expr, Ident, Item, ItemFn, Result, Signature, Type};

use crate::declared::{Generics, Names};
use crate::error;
pub use functions::tensors_of;
use term::Term;

/// How deep calls, closures and constants may nest.
const MAX_DEPTH: usize = 64;

/// What the graphs of one module can name. Nothing is kept from one macro to the next.
pub struct Module<'a> {
    functions: HashMap<&'a Ident, &'a ItemFn>,
    constants: HashMap<&'a Ident, &'a Expr>,
    aliases: HashMap<&'a Ident, &'a Type>,
}

impl<'a> Module<'a> {
    pub fn new(items: &'a [Item]) -> Result<Self> {
        let (functions, constants, aliases) = Default::default();
        let mut module = Self { functions, constants, aliases };
        for item in items {
            match item {
                Item::Fn(function)
                    if module.functions.insert(&function.sig.ident, function).is_some() =>
                {
                    return Err(error(&function.sig.ident, "there are two graphs of this name"));
                }
                Item::Const(constant) => {
                    module.constants.insert(&constant.ident, &constant.expr);
                }
                Item::Type(alias) if alias.generics.params.is_empty() => {
                    module.aliases.insert(&alias.ident, &alias.ty);
                }
                _ => {}
            }
        }
        Ok(module)
    }
}

/// What all calls of one graph share.
struct Tracing<'a, 'g> {
    module: &'a Module<'a>,
    g: &'g Trace,
    /// The `const` parameters of the graph, for each of which it must be right.
    parameters: Vec<String>,
    /// The files of the models that it calls.
    sources: RefCell<Vec<PathBuf>>,
}

#[derive(Clone)]
struct Local<'a, 'g> {
    name: &'a Ident,
    is_mutable: bool,
    term: Term<'a, 'g>,
}

/// One call of a function or closure.
struct Frame<'t, 'a, 'g> {
    tracing: &'t Tracing<'a, 'g>,
    signature: &'a Signature,
    /// The functions that are being traced, with this one last.
    calls: Vec<&'a Ident>,
    depth: usize,
    generics: &'t RefCell<Generics>,
    locals: RefCell<Vec<Local<'a, 'g>>>,
    /// An error on its way through a closure of the builder, which has errors of its own kind.
    passing: RefCell<Option<syn::Error>>,
}

impl<'t, 'a, 'g> Frame<'t, 'a, 'g> {
    fn new(
        tracing: &'t Tracing<'a, 'g>,
        signature: &'a Signature,
        generics: &'t RefCell<Generics>,
    ) -> Self {
        let (locals, passing) = Default::default();
        Self {
            tracing,
            signature,
            calls: vec![&signature.ident],
            depth: 0,
            generics,
            locals,
            passing,
        }
    }

    /// A frame inside this one, with other locals.
    fn nested(&self, at: &dyn ToTokens, locals: Vec<Local<'a, 'g>>) -> Result<Self> {
        if self.depth >= MAX_DEPTH {
            return Err(error(at, format!("this nests past the limit of {MAX_DEPTH}")));
        }
        let (calls, depth) = (self.calls.clone(), self.depth + 1);
        Ok(Self {
            calls,
            depth,
            locals: locals.into(),
            ..Self::new(self.tracing, self.signature, self.generics)
        })
    }

    /// Runs calls on the builder, and shows their error at `at`. Their nodes are named after `label`.
    fn build<T>(
        &self,
        at: &dyn ToTokens,
        label: &str,
        work: impl FnOnce(&'g Trace) -> std::result::Result<T, GraphError>,
    ) -> Result<T> {
        let (g, path) = (self.tracing.g, self.calls.iter().map(|name| name.unraw().to_string()));
        let name = Vec::from_iter(path.chain([label.to_owned()])).join("/");
        let known = g.name(&name).with_conditions(<[_]>::len);
        let result = work(g).map_err(|failure| {
            let inner =
                failure.node().filter(|&node| node != name).map(|node| format!("node {node:?}: "));
            let own = || error(at, inner.unwrap_or_default() + failure.message());
            self.passing.take().unwrap_or_else(own)
        })?;
        let tie = g
            .with_conditions(|all| all.iter().skip(known).find(|own| self.restricts(own)).cloned());
        match tie {
            Some(Condition { left, right, .. }) => {
                Err(error(at, format!("the sizes {left} and {right} may differ")))
            }
            None => Ok(result),
        }
    }

    /// Whether it ties a `const` parameter to another, or to a number.
    fn restricts(&self, Condition { left, right, equal, .. }: &Condition) -> bool {
        let is_stated =
            |size: &Dim| size.symbols().iter().all(|name| self.tracing.parameters.contains(name));
        let is_plain = |size: &Dim| size.as_constant().is_some() || size.as_symbol().is_some();
        *equal && [left, right].into_iter().all(|size| is_stated(size) && is_plain(size))
    }

    /// For a closure that the builder calls.
    fn passed<T>(&self, result: Result<T>) -> std::result::Result<T, GraphError> {
        result.map_err(|error| {
            self.passing.replace(Some(error));
            GraphError::new(&Default::default(), "")
        })
    }
}

impl Names for Frame<'_, '_, '_> {
    fn is_parameter(&self, name: &Ident) -> bool {
        let generics = &self.signature.generics;
        generics.const_params().any(|own| own.ident == *name)
            || generics.type_params().any(|own| own.ident == *name)
    }

    fn alias(&self, name: &Ident) -> Option<&Type> {
        self.tracing.module.aliases.get(name).copied()
    }

    fn size(&self, expression: &Expr) -> Result<Dim> {
        let generics = RefCell::default();
        let tracing =
            Tracing { parameters: Vec::new(), sources: RefCell::default(), ..*self.tracing };
        let size = Frame::new(&tracing, self.signature, &generics).expression(expression)?.size();
        size.ok()
            .filter(|size| size.as_usize().is_some())
            .ok_or_else(|| error(expression, "expected a size"))
    }
}
