//! Launches a scalar kernel for many items: one for each thread of a GPU, or workgroup of a CPU.

use knok_run_ir::{Dim, Node, TensorType};

use super::Lowering;
use super::dispatch::{Launch, Operand};
use super::generic::{extract, position};
use crate::gpu::{Product, VECTOR_LANES, WORKGROUP_THREADS};
use crate::mlir::{Buffer, Index, Value};

/// GPUs take at most 65,535 workgroups along an axis.
const WORKGROUPS_IN_A_ROW: usize = 1 << 15;

/// The fields are those of a [`Launch`].
pub(super) struct Items<'c> {
    pub name: &'static str,
    pub description: String,
    pub count: [Dim; 2],
    pub inputs: Vec<Operand<'c>>,
    pub result: TensorType,
    pub in_place: bool,
    pub is_distinct: bool,
    pub in_vectors: Option<usize>,
}

impl<'c> Items<'c> {
    pub fn new(
        name: &'static str,
        count: [Dim; 2],
        inputs: Vec<Operand<'c>>,
        result: TensorType,
    ) -> Self {
        let description = String::new();
        Self {
            name,
            description,
            count,
            inputs,
            result,
            in_place: false,
            is_distinct: false,
            in_vectors: None,
        }
    }
}

impl<'c> Lowering<'c, '_, '_> {
    /// `body` gets the buffers of the inputs and the result, and the place of one item.
    pub(super) fn each_item(
        &mut self,
        items: Items<'c>,
        body: &dyn Fn(&[Buffer<'c>], [Index<'c>; 2]),
    ) -> Value<'c> {
        let (e, [outer, inner]) = (self.e, &items.count);
        let workgroups = || (e.index(outer) * inner).div_ceil(WORKGROUP_THREADS).max(1);
        let grid = match e.is_gpu {
            true => {
                [workgroups().min(WORKGROUPS_IN_A_ROW), workgroups().div_ceil(WORKGROUPS_IN_A_ROW)]
            }
            false => [e.index(outer), e.index(inner)],
        };
        let types = items.inputs.iter().map(|(_, ty)| ty).chain([&items.result]);
        let elements: Vec<_> = types.map(|ty| ty.element).collect();
        let launch = Launch {
            name: items.name,
            description: format!("{} {:?}", items.description, items.count),
            grid,
            inputs: items.inputs,
            result: items.result,
            in_place: items.in_place,
            is_distinct: items.is_distinct,
            as_columns: true,
            in_vectors: items.in_vectors,
            open_sizes: Vec::new(),
        };
        self.launch(&launch, &|memrefs, [x, y]| {
            let buffers =
                memrefs.iter().zip(&elements).map(|(&memref, &element)| Buffer { memref, element });
            let buffers: Vec<_> = buffers.collect();
            if !e.is_gpu {
                return body(&buffers, [x, y]);
            }
            let thread = e.op("gpu.thread_id", &[]).attribute("dimension", "#gpu<dim x>");
            let item =
                (y * WORKGROUPS_IN_A_ROW + x) * WORKGROUP_THREADS + thread.result(e.ty("index"));
            let work = || body(&buffers, [item / inner, item % inner]);
            e.branch(item.is_below(e.index(outer) * inner), work, || ());
        })
    }

    pub(super) fn product(&mut self, node: &Node, product: &Product) -> Value<'c> {
        let ty = self.graph.ty(node.results[0]);
        let inputs = node.operands.iter().map(|&value| self.operand(value)).collect();
        let parts = TensorType::new(ty.element, [&[product.parts.into()], &ty.shape[..]].concat());
        let result = if product.parts == 1 { ty.clone() } else { parts };
        let items = Items {
            description: format!("{product:?}"),
            in_vectors: (product.weight_lanes == VECTOR_LANES).then_some(1),
            ..Items::new("product", product.items(), inputs, result)
        };
        let tensor = self.each_item(items, &|buffers, item| product.emit(buffers, item));
        if product.parts == 1 {
            return tensor;
        }
        // IREE joins this with the elementwise nodes that follow, as it would not a reduction.
        self.generate(ty, &[], |e, _| {
            let part = |number: usize| {
                let place = [e.index(number)]
                    .into_iter()
                    .chain((0..ty.rank()).map(|axis| position(e, axis)));
                extract(e, tensor, ty.element, &place.collect::<Vec<_>>())
            };
            (1..product.parts).fold(part(0), |sum, number| sum + part(number))
        })
    }
}
