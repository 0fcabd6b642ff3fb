//! Graphs by hand: values that know their builder, and so have methods and operators.

mod arithmetic;
mod call;
mod complex;
mod layers;
mod operand;
mod reductions;
mod regions;
mod shape;

use std::cell::RefCell;
use std::fmt;
use std::panic::Location;

use crate::expr::{Expr, v};
use crate::{
    Condition, Dim, ElementType, Graph, GraphBuilder, Result, Source, TensorType, ValueId,
};
pub use call::{Callable, Function};
pub use operand::Operand;
pub use reductions::Axes;
pub use regions::Vars;

/// A graph that is being written. [`GraphBuilder::trace`] starts one.
///
/// Every call is verified at once. Its error has the line that made the call, and leaves the graph
/// as it was.
pub struct Trace {
    builder: RefCell<GraphBuilder>,
    name: RefCell<Option<String>>,
    /// The functions whose bodies are being traced, outermost first.
    calls: RefCell<Vec<String>>,
}

/// A tensor in a [`Trace`].
///
/// `+ - * / % & | ^ << >> !` and unary `-` work on each element, broadcast as NumPy does, and give a
/// `Result`. The other side is any [`Operand`]. On the left it may also be an `f64`, an `i64`, a
/// [`Tensor`](crate::Tensor) or the `Result` of another operation.
///
/// Integers wrap around. Their division rounds towards zero, and a zero divisor fails the call.
/// Negative axes count from the end.
#[derive(Clone, Copy)]
pub struct Var<'g> {
    trace: &'g Trace,
    id: ValueId,
}

impl GraphBuilder {
    /// The graph that `body` writes with [`Var`]s, which have methods and operators.
    ///
    /// ```
    /// use knok_run::{GraphBuilder, Tensor};
    ///
    /// let graph = GraphBuilder::trace(|g| {
    ///     let x = g.input("x", "f32[batch,2]".parse()?)?;
    ///     let scaled = (x * Tensor::new([2], [1.0_f32, 10.0])?)?;
    ///     g.output("sums", scaled.sum(-1)? + 0.5)?;
    ///     g.output("signs", x.less(0.0)?.select(-1_i8, 1_i8))
    /// })?;
    ///
    /// let outputs = graph.evaluate(&[Tensor::new([1, 2], [-1.0_f32, 2.0])?])?;
    /// assert_eq!(outputs[0].as_slice::<f32>()?, [19.5]);
    /// assert_eq!(outputs[1].as_slice::<i8>()?, [-1, 1]);
    /// # Ok::<(), knok_run::Error>(())
    /// ```
    #[track_caller]
    pub fn trace(body: impl FnOnce(&Trace) -> Result<()>) -> Result<Graph> {
        let place = Location::caller();
        let trace = Trace {
            builder: RefCell::default(),
            name: RefCell::default(),
            calls: RefCell::default(),
        };
        body(&trace)?;
        trace.builder.into_inner().finish().map_err(|error| error.at(place))
    }
}

impl Trace {
    /// Adds an input. Names must differ.
    #[track_caller]
    pub fn input(&self, name: &str, ty: TensorType) -> Result<Var<'_>> {
        self.var(|b| b.input(name, ty))
    }

    /// Makes `value` the next output.
    #[track_caller]
    pub fn output(&self, name: &str, value: impl Into<Operand>) -> Result<()> {
        self.build(|b| v(value.into()).build(b).and_then(|value| b.output(name, value)))
    }

    /// A tensor, or a number in its own Rust type.
    #[track_caller]
    pub fn constant(&self, value: impl Into<Operand>) -> Result<Var<'_>> {
        self.expr(v(value.into()))
    }

    /// A number in the type `element`, which must hold it.
    #[track_caller]
    pub fn scalar(&self, element: ElementType, number: impl Into<Operand>) -> Result<Var<'_>> {
        self.var(|b| {
            let value = v(number.into()).build_like(b, Some(element))?;
            match (b.ty(value)?, TensorType::scalar(element)) {
                (found, wanted) if *found == wanted => Ok(value),
                (found, wanted) => Err(b.error(format!("expected {wanted}, but got {found}"))),
            }
        })
    }

    /// The vector `0, 1, .., count - 1`.
    #[track_caller]
    pub fn iota(&self, element: ElementType, count: impl Into<Dim>) -> Result<Var<'_>> {
        self.var(|b| b.iota(element, count))
    }

    /// Names the operations that follow, for errors, profiles and the text form. Until then each has
    /// the name of its file and line.
    pub fn name(&self, name: &str) -> &Self {
        self.name.replace(Some(name.to_owned()));
        self
    }

    /// Shows `read` what must hold for the sizes before a call.
    #[doc(hidden)]
    pub fn with_conditions<T>(&self, read: impl FnOnce(&[Condition]) -> T) -> T {
        read(&self.builder.borrow().graph().signature().conditions)
    }

    /// Gives `work` the builder, and takes back what it added if it fails.
    #[track_caller]
    fn build<T>(&self, work: impl FnOnce(&mut GraphBuilder) -> Result<T>) -> Result<T> {
        let (place, given) = (Location::caller(), self.name.borrow().clone());
        let line = || {
            let file = place.file().rsplit(['/', '\\']).next().unwrap_or_default();
            format!("{file}:{}", place.line())
        };
        let path = [&self.calls.borrow()[..], &[given.clone().unwrap_or_else(line)]].concat();
        let (name, b) = (path.join("/"), &mut *self.builder.borrow_mut());
        b.set_source(Source::new(&name, None));
        let start = b.checkpoint();
        work(b).map_err(|error| {
            b.roll_back(start);
            let repeats_the_place = given.is_none() && error.node() == Some(&name);
            if repeats_the_place { error.unnamed() } else { error }.at(place)
        })
    }

    #[track_caller]
    fn var(&self, work: impl FnOnce(&mut GraphBuilder) -> Result<ValueId>) -> Result<Var<'_>> {
        Ok(Var { trace: self, id: self.build(work)? })
    }

    #[track_caller]
    fn expr(&self, expr: Expr) -> Result<Var<'_>> {
        self.var(|b| expr.build(b))
    }

    fn vars(&self, ids: impl IntoIterator<Item = ValueId>) -> Vec<Var<'_>> {
        ids.into_iter().map(|id| Var { trace: self, id }).collect()
    }

    #[track_caller]
    fn refuse<T>(&self, message: String) -> Result<T> {
        self.build(|b| Err(b.error(message)))
    }
}

impl<'g> Var<'g> {
    /// The element type and the shape.
    pub fn ty(self) -> TensorType {
        self.trace.builder.borrow().graph().ty(self.id).clone()
    }

    /// The size of one axis.
    #[track_caller]
    pub fn size(self, axis: isize) -> Result<Dim> {
        self.trace.build(|b| Ok(b.ty(self.id)?.shape[b.axis(self.id, axis)?].clone()))
    }

    /// The graph that it is part of.
    pub fn trace(self) -> &'g Trace {
        self.trace
    }

    #[track_caller]
    fn apply(self, expr: impl FnOnce(Expr) -> Expr) -> Result<Self> {
        self.trace.expr(expr(v(self.id)))
    }

    #[track_caller]
    fn map(self, work: impl FnOnce(&mut GraphBuilder, ValueId) -> Result<ValueId>) -> Result<Self> {
        self.trace.var(|b| work(b, self.id))
    }
}

fn ids(vars: &[Var]) -> Vec<ValueId> {
    vars.iter().map(|var| var.id).collect()
}

impl fmt::Debug for Var<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Var").field(&self.ty()).finish()
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Trace").finish_non_exhaustive()
    }
}
