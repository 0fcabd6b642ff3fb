//! Generated kernels, as the plan records them and the lowering emits them.
//!
//! Every size in a kernel is a `Dim`, so one emitter serves constant and run-time sizes. Two kernels
//! with the same `Debug` text share their code.

pub(crate) mod attention;
mod epilogue;
mod frame;
mod split;
pub(crate) mod view;

use std::fmt::Debug;
use std::rc::Rc;

use knok_run_ir::schedule::Schedule;
use knok_run_ir::{Dim, Graph, Tensor, TensorType, ValueId};
use knok_run_runtime::bundle::Panels;

use crate::mlir::{Emitter, Index};
pub(crate) use epilogue::{Epilogue, Place, Term, is_vectorisable};
pub(crate) use frame::{Frame, Mask, Memory, transposed};
pub(crate) use split::{Range, each_nested, grid};

/// A CPU kernel in the `vector` dialect, on flat buffers. Each workgroup takes a range of the work.
pub(crate) trait VectorKernel: Debug + CloneKernel {
    fn name(&self) -> &'static str;

    /// Its time on one core, in units of one element streamed through memory.
    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c>;

    /// Passes to `open` each size that can be a run-time argument at no cost in speed. Layers that
    /// differ only in those share their code.
    fn generalise(&mut self, _open: &mut dyn FnMut(&mut Dim)) {}

    /// The most threads that it can use, if it wants just one workgroup for each.
    fn most_threads(&self) -> Option<Dim> {
        None
    }

    /// Whether a small part of its work costs no more than its share. It then gets more workgroups, so that
    /// the threads finish closer together.
    fn splits_finely(&self) -> bool {
        false
    }

    /// Each workgroup's scratch memory whose size is not bounded. A kernel that asks for it must give
    /// [`Self::most_threads`].
    fn workspaces(&self) -> Vec<TensorType> {
        Vec::new()
    }

    /// Whether its scratch memory may take most of the stack.
    fn needs_much_stack(&self) -> bool {
        false
    }

    /// Whether its result is the buffer of its first input.
    fn is_in_place(&self) -> bool {
        false
    }

    /// If it can store its rows in a larger buffer. A row is the last axis of its main node.
    fn place(&mut self) -> Option<&mut Place> {
        None
    }

    /// Whether, as a helper, it runs once for all kernels that give it the same values.
    fn shares_result(&self) -> bool {
        false
    }

    /// The schedule that it follows, if it is a GEMM or a convolution.
    fn schedule(&self) -> Option<Schedule> {
        None
    }

    /// Emits the work of one workgroup, whose range [`Frame::part`] gives.
    fn emit<'c>(&self, frame: &Frame<'c>);
}

pub(crate) trait CloneKernel {
    fn cloned(&self) -> Box<dyn VectorKernel>;
}

impl<K: VectorKernel + Clone + 'static> CloneKernel for K {
    fn cloned(&self) -> Box<dyn VectorKernel> {
        Box::new(self.clone())
    }
}

/// Where a scalar kernel stores its result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    New,
    /// A new buffer that a later kernel overwrites, so IREE must not merge two equal launches.
    Distinct,
    /// The buffer of the first input.
    InPlace,
}

/// Scalar loops for the backends that have no vector kernels. A work item is a thread on a GPU, and a
/// workgroup on a CPU.
pub(crate) trait ScalarKernel: Debug {
    fn name(&self) -> &'static str;

    /// The work items along two axes. Neighbouring GPU threads differ in the second.
    fn items(&self) -> [Dim; 2];

    /// About the most loop iterations of one work item. Some Vulkan drivers cut long loops short.
    fn loop_steps(&self) -> Option<Dim>;

    fn output(&self) -> Output {
        Output::New
    }

    /// If a work item is a whole GPU workgroup, whose threads share memory: how many it has.
    fn team(&self) -> Option<usize> {
        None
    }

    /// The inputs that are read in quads.
    fn quad_inputs(&self) -> Vec<usize> {
        Vec::new()
    }

    /// What the plan says of its use of device memory.
    fn traffic(&self) -> Option<String> {
        None
    }

    fn schedule(&self) -> Option<Schedule> {
        None
    }

    /// Emits one work item. `buffers` are the inputs, and then any new result.
    fn emit<'c>(&self, buffers: &[Memory<'c>], item: [Index<'c>; 2]);
}

pub(crate) enum Code {
    Vector { kernel: Box<dyn VectorKernel>, flushes_subnormals: bool },
    Scalar(Box<dyn ScalarKernel>),
}

/// A kernel with its arguments.
pub(crate) struct Call<'g> {
    pub code: Code,
    pub inputs: Vec<Input<'g>>,
    pub result: TensorType,
}

pub(crate) enum Input<'g> {
    Value(ValueId),
    Prepacked(Prepacked<'g>),
    /// The result of a helper kernel, such as one that pads.
    Call(Call<'g>),
}

/// The operand of a GEMM that is one of a stack of matrices, and the input that says which.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pick {
    pub is_of_weights: bool,
    pub input: usize,
    pub count: usize,
}

impl Pick {
    /// Which matrix of the data and which of the weights serve `batch`.
    pub fn matrices<'c>(pick: Option<Self>, frame: &Frame<'c>, batch: Index<'c>) -> [Index<'c>; 2] {
        let Some(Self { is_of_weights, input, count }) = pick else { return [batch; 2] };
        let chosen =
            frame.inputs[input].load_scalar(frame.e.index(0)).place_within(frame.e.index(count));
        if is_of_weights { [batch, chosen] } else { [chosen, batch] }
    }
}

/// Weights that are laid out for their kernel at compile time.
pub(crate) struct Prepacked<'g> {
    /// Equal for two that have the same contents.
    pub origin: String,
    pub ty: TensorType,
    /// How a bundle recovers the graph's own constant from them.
    pub layout: Option<Panels>,
    /// It runs while IREE compiles, since packing large weights takes a while.
    pub pack: Rc<dyn Fn() -> Tensor + 'g>,
}

impl<'g> Input<'g> {
    pub fn values(values: &[ValueId]) -> Vec<Self> {
        values.iter().copied().map(Self::Value).collect()
    }

    /// What `pack` makes of the constants `sources`. `recipe` tells it from other packings of them.
    pub fn prepacked(
        graph: &Graph,
        sources: &[ValueId],
        recipe: &str,
        (ty, layout): (TensorType, Option<Panels>),
        pack: impl Fn() -> Tensor + 'g,
    ) -> Self {
        // The `Debug` text of a large constant is its hash.
        let constants = sources.iter().map(|&value| graph.constant(graph.before_broadcast(value)));
        let origin = format!("{recipe} {:?}", Vec::from_iter(constants));
        Self::Prepacked(Prepacked { origin, ty, layout, pack: Rc::new(pack) })
    }

    pub fn ty<'a>(&'a self, graph: &'a Graph) -> &'a TensorType {
        match self {
            Self::Value(value) => graph.ty(*value),
            Self::Prepacked(weights) => &weights.ty,
            Self::Call(call) => &call.result,
        }
    }
}

impl Code {
    pub fn vector(kernel: impl VectorKernel + 'static) -> Self {
        Self::Vector { kernel: Box::new(kernel), flushes_subnormals: false }
    }

    pub fn scalar(kernel: impl ScalarKernel + 'static) -> Self {
        Self::Scalar(Box::new(kernel))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Vector { kernel, .. } => kernel.name(),
            Self::Scalar(kernel) => kernel.name(),
        }
    }

    pub fn flushes_subnormals(&self) -> bool {
        matches!(self, Self::Vector { flushes_subnormals: true, .. })
    }
}

impl Call<'_> {
    /// Its helpers and then itself, in the order in which they run.
    pub fn in_order(&self) -> Vec<&Self> {
        let helpers = self.inputs.iter().flat_map(|input| match input {
            Input::Call(helper) => helper.in_order(),
            _ => Vec::new(),
        });
        helpers.chain([self]).collect()
    }

    /// The graph's values that it reads from buffers.
    pub fn reads(&self) -> Vec<ValueId> {
        let inputs = self.in_order().into_iter().flat_map(|call| &call.inputs);
        inputs
            .filter_map(|input| if let Input::Value(x) = input { Some(*x) } else { None })
            .collect()
    }

    pub fn schedule(&self) -> Option<Schedule> {
        self.in_order().into_iter().find_map(|call| match &call.code {
            Code::Vector { kernel, .. } => kernel.schedule(),
            Code::Scalar(kernel) => kernel.schedule(),
        })
    }
}
