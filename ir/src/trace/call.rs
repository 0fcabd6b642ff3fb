//! Graphs that call graphs. A call puts a copy of the callee in its place.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use super::{Operand, Trace, Var, Vars, ids};
use crate::{Graph, Result, rewrite};

/// What [`Trace::call`] takes: a [`Function`], a [`Graph`], or a model.
pub trait Callable {
    #[doc(hidden)]
    #[track_caller]
    fn inline<'g>(&self, trace: &'g Trace, arguments: &[Var<'g>]) -> Result<Vec<Var<'g>>>;
}

/// A part of a graph that is written without types. Each call traces it for its own arguments.
///
/// A function is known by its name, and cannot call itself, not even through others.
///
/// ```
/// use knok_run::{Axes, Function, GraphBuilder};
///
/// let centre = Function::new("centre", |_, [x]| Ok([(x - x.mean(Axes::keep(-1)))?]));
/// let graph = GraphBuilder::trace(|g| {
///     let [rows] = g.call(&centre, [g.input("rows", "f32[n,3]".parse()?)?])?;
///     let [vector] = g.call(&centre, [g.input("vector", "f16[8]".parse()?)?])?;
///     g.output("rows", rows)?;
///     g.output("vector", vector)
/// })?;
///
/// assert_eq!(graph.outputs()[1].ty.to_string(), "f16[8]");
/// # Ok::<(), knok_run::Error>(())
/// ```
#[derive(Clone)]
pub struct Function {
    name: String,
    parameters: usize,
    body: Arc<Body>,
}

type Body = dyn for<'g> Fn(&'g Trace, &[Var<'g>]) -> Result<Vec<Var<'g>>> + Send + Sync;

impl Function {
    /// A function of `N` arguments and `M` results. The names of its nodes start with `name`.
    pub fn new<const N: usize, const M: usize>(
        name: &str,
        body: impl for<'g> Fn(&'g Trace, [Var<'g>; N]) -> Result<[Var<'g>; M]> + Send + Sync + 'static,
    ) -> Self {
        let body: Arc<Body> = Arc::new(move |trace, arguments| {
            Ok(body(trace, trace.regroup(arguments.to_vec())?)?.into())
        });
        Self { name: name.to_owned(), parameters: N, body }
    }
}

impl Callable for Function {
    fn inline<'g>(&self, trace: &'g Trace, arguments: &[Var<'g>]) -> Result<Vec<Var<'g>>> {
        let (place, Self { name, parameters, body }) = (Location::caller(), self);
        let callers = trace.calls.borrow().clone();
        if let Some(first) = callers.iter().position(|caller| caller == name) {
            let cycle = [&callers[first..], std::slice::from_ref(name)].concat();
            return trace.refuse(format!("a graph cannot be recursive: {}", cycle.join(" calls ")));
        }
        if arguments.len() != *parameters {
            let found = arguments.len();
            return trace.refuse(format!("{name:?} takes {parameters} arguments, but got {found}"));
        }
        trace.calls.borrow_mut().push(name.clone());
        let outer_name = trace.name.take();
        let results = body(trace, arguments);
        trace.name.replace(outer_name);
        trace.calls.replace(callers);
        results.map_err(|error| error.noting(&format!("in the call of {name:?} at {place}")))
    }
}

impl Callable for Graph {
    fn inline<'g>(&self, trace: &'g Trace, arguments: &[Var<'g>]) -> Result<Vec<Var<'g>>> {
        Ok(trace.vars(trace.build(|b| rewrite::inline(b, self, &ids(arguments)))?))
    }
}

impl Trace {
    /// The results of `callee` for these arguments, in order. It becomes part of this graph, and its
    /// symbolic sizes take those of the arguments.
    #[track_caller]
    pub fn call<'g, V: Vars<'g>>(
        &'g self,
        callee: &(impl Callable + ?Sized),
        arguments: impl IntoIterator<Item = impl Into<Operand>>,
    ) -> Result<V> {
        let mut vars = Vec::new();
        for argument in arguments {
            vars.push(self.constant(argument)?);
        }
        self.regroup(callee.inline(self, &vars)?)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Function").field("name", &self.name).finish_non_exhaustive()
    }
}
