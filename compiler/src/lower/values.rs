//! The MLIR tensor of each value, and its type.

use knok_run_ir::{Dim, Op, Tensor, TensorType, ValueId};
use melior::ir::Type;
use melior::ir::attribute::DenseElementsAttribute;

use super::Lowering;
use crate::mlir::Value;

/// Larger constants are arguments of the entry point.
const MAX_INLINE_ELEMENTS: usize = 16;

/// How MLIR marks a place in a list of constants whose value is an operand.
const DYNAMIC: i64 = i64::MIN;

/// A list of sizes as MLIR takes it: an attribute, and an operand for each that is not a constant.
pub(super) struct Mixed<'c> {
    pub attribute: String,
    pub operands: Vec<Value<'c>>,
}

/// The `4x?x` in `tensor<4x?xf32>`.
pub(crate) fn shape_prefix(shape: &[Dim]) -> String {
    shape
        .iter()
        .map(|size| size.as_constant().map_or("?x".to_owned(), |size| format!("{size}x")))
        .collect()
}

impl<'c, 'g> Lowering<'c, 'g, '_> {
    pub(super) fn tensor_type(&self, ty: &TensorType) -> Type<'c> {
        let ty = ty.in_parts();
        self.e.ty(&format!("tensor<{}{}>", shape_prefix(&ty.shape), self.e.storage(ty.element)))
    }

    pub(super) fn tensor_types(&self, values: &[ValueId]) -> Vec<Type<'c>> {
        values.iter().map(|&value| self.tensor_type(self.graph.ty(value))).collect()
    }

    pub(super) fn mixed(&self, sizes: &[Dim]) -> Mixed<'c> {
        let constants: Vec<i64> =
            sizes.iter().map(|size| size.as_constant().unwrap_or(DYNAMIC)).collect();
        let dynamic = sizes.iter().filter(|size| size.as_constant().is_none());
        Mixed {
            attribute: crate::mlir::array("i64", &constants),
            operands: dynamic.map(|size| self.e.index(size).value()).collect(),
        }
    }

    pub(super) fn uninitialised(&self, ty: &TensorType) -> Value<'c> {
        self.e.op("tensor.empty", &self.mixed(&ty.shape).operands).result(self.tensor_type(ty))
    }

    pub(super) fn tensor(&mut self, value: ValueId) -> Value<'c> {
        let ty = self.graph.ty(value);
        // Each thread of a GPU would make its own copy of a list.
        let most_inline = if self.e.is_gpu { 1 } else { MAX_INLINE_ELEMENTS };
        match self.graph.definition(value) {
            _ if ty.is_empty() => self.uninitialised(ty),
            Some((Op::Constant(tensor), _)) if tensor.len() > most_inline => self.weight(tensor),
            Some((Op::Constant(tensor), _)) => {
                let (ty, tensor) = (self.tensor_type(ty), self.e.emulation.hold(tensor));
                let data = || DenseElementsAttribute::raw_buffer(ty, tensor.as_bytes()).into();
                self.e.constant_with(format!("{ty} {:?}", tensor.as_bytes()), ty, data)
            }
            Some((Op::Broadcast(_), _)) => self.elementwise(&Op::Convert(ty.element), &[value], ty),
            _ => self.tensors[&value],
        }
    }

    /// The argument that holds `tensor`.
    pub(super) fn weight(&mut self, tensor: &Tensor) -> Value<'c> {
        let (tensor, emulation) = (tensor.clone(), self.e.emulation);
        let origin = format!("{} {}", tensor.element_type(), tensor.blob().digest());
        self.derived_weight(&tensor.ty(), origin, move || emulation.hold(&tensor))
    }

    /// The argument that holds what `make` gives. Those with one type and `origin` are equal.
    pub(super) fn derived_weight(
        &mut self,
        ty: &TensorType,
        origin: String,
        make: impl FnOnce() -> Tensor + 'g,
    ) -> Value<'c> {
        let ty = self.tensor_type(ty);
        *self.weight_arguments.entry(format!("{ty} {origin}")).or_insert_with(|| {
            self.out.weights.push(Box::new(make));
            self.e.add_argument(ty)
        })
    }
}
