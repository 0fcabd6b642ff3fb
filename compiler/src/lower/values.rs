//! The MLIR tensor of each value, and its type.

use knok_run_ir::{Dim, Op, Tensor, TensorType, ValueId};
use melior::ir::Type;
use melior::ir::attribute::DenseElementsAttribute;

use super::{BUFFER_VIEW, Lowering};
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

    /// `value` as kernels, variables and the caller take it: a buffer if there is host code.
    pub(super) fn held(&mut self, value: ValueId) -> Value<'c> {
        let ty = self.graph.ty(value);
        let known = match self.graph.constant(value) {
            _ if self.host.is_none() => return self.tensor(value),
            _ if ty.is_empty() => return self.new_buffer(ty),
            Some(constant) => return self.weight(constant),
            None => self.tensors.get(&value).copied(),
        };
        let known = known.unwrap_or_else(|| self.tensor(value));
        self.as_buffer(known, ty)
    }

    /// `value` as linalg reads it.
    pub(super) fn tensor(&mut self, value: ValueId) -> Value<'c> {
        let ty = self.graph.ty(value);
        // Each thread of a GPU would make its own copy of a list.
        let most_inline = if self.e.is_gpu() { 1 } else { MAX_INLINE_ELEMENTS };
        let known = match self.graph.definition(value) {
            _ if ty.is_empty() => self.uninitialised(ty),
            Some((Op::Constant(tensor), _)) if tensor.len() > most_inline => self.weight(tensor),
            Some((Op::Constant(tensor), _)) => {
                let (ty, tensor) = (self.tensor_type(ty), self.e.emulation.hold(tensor));
                let data = || DenseElementsAttribute::raw_buffer(ty, tensor.as_bytes()).into();
                self.e.constant_with(format!("{ty} {:?}", tensor.as_bytes()), ty, data)
            }
            Some((Op::Broadcast(_), _)) if self.plan.kernel_of(self.graph, value).is_none() => {
                self.elementwise(&Op::Convert(ty.element), &[value], ty)
            }
            _ => self.tensors[&value],
        };
        self.as_tensor(known, ty)
    }

    pub(super) fn add_argument(&mut self, ty: &TensorType) -> Value<'c> {
        match self.host {
            Some(_) => self.buffer_of_view(self.e.add_argument(self.e.ty(BUFFER_VIEW))),
            None => self.e.add_argument(self.tensor_type(ty)),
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
        let key = format!("{} {origin}", self.tensor_type(ty));
        if let Some(&argument) = self.weight_arguments.get(&key) {
            return argument;
        }
        self.out.weights.push(Box::new(make));
        let argument = match self.host {
            Some(_) => self.keep_weight(self.e.add_argument(self.e.ty(BUFFER_VIEW))),
            None => self.add_argument(ty),
        };
        self.weight_arguments.insert(key, argument);
        argument
    }
}
