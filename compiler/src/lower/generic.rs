//! `linalg.generic`, in the two forms that the lowerings use.

use knok_run_ir::{Comparison, ElementType, Op, TensorType, ValueId};

use melior::ir::ShapedTypeLike;
use melior::ir::r#type::{DimSize, RankedTensorType};

use super::Lowering;
use crate::mlir::{self, Emitter, Index, Number, Value};

/// A tensor that a loop nest reads, with an affine expression for each of its axes.
pub(super) struct Access<'c> {
    pub tensor: Value<'c>,
    pub element: ElementType,
    pub map: Vec<String>,
}

/// The affine names of some loops.
pub(super) fn loops(positions: impl IntoIterator<Item = usize>) -> Vec<String> {
    positions.into_iter().map(|position| format!("d{position}")).collect()
}

/// Inside a body: the current position of a loop.
pub(super) fn position<'c>(e: &'c Emitter<'c>, axis: usize) -> Index<'c> {
    e.index(e.op("linalg.index", &[]).attribute("dim", &axis.to_string()).result(e.ty("index")))
}

/// One element of a tensor.
pub(super) fn extract<'c>(
    e: &'c Emitter<'c>,
    tensor: Value<'c>,
    element: ElementType,
    index: &[Index<'c>],
) -> Number<'c> {
    let operands = Vec::from_iter([tensor].into_iter().chain(index.iter().map(|at| at.value())));
    e.unstored(e.op("tensor.extract", &operands).result(e.ty(&e.storage(element))), element)
}

impl<'c> Lowering<'c, '_, '_> {
    pub(super) fn access(&mut self, value: ValueId, map: Vec<String>) -> Access<'c> {
        Access { tensor: self.tensor(value), element: self.graph.ty(value).element, map }
    }

    /// Reads `value` at the loops from `first` on. A broadcast becomes part of the map.
    pub(super) fn elements(&mut self, value: ValueId, first: usize) -> Access<'c> {
        let source = self.graph.before_broadcast(value);
        let (shape, small) = (&self.graph.ty(value).shape, &self.graph.ty(source).shape);
        let added = shape.len() - small.len();
        let kept: Vec<usize> = (added..shape.len())
            .filter(|&axis| !small[axis - added].is(1) || shape[axis].is(1))
            .collect();
        Access {
            tensor: self.reshaped(
                source,
                &kept.iter().map(|axis| small[axis - added].clone()).collect::<Vec<_>>(),
            ),
            element: self.graph.ty(value).element,
            map: loops(kept.into_iter().map(|axis| first + axis)),
        }
    }

    /// A tensor of type `ty`, each element of which `body` computes from the inputs' elements.
    pub(super) fn generate(
        &self,
        ty: &TensorType,
        inputs: &[Access<'c>],
        body: impl FnOnce(&'c Emitter<'c>, &[Number<'c>]) -> Number<'c>,
    ) -> Value<'c> {
        let output = Access {
            tensor: self.uninitialised(ty),
            element: ty.element,
            map: loops(0..ty.rank()),
        };
        self.accumulate(ty.rank(), inputs, output, |elements, _| body(self.e, elements))
    }

    pub(super) fn filled(&self, ty: &TensorType, value: Number<'c>) -> Value<'c> {
        let (e, element) = (self.e, self.e.ty(&self.e.storage(ty.element)));
        let body =
            e.region(&[element; 2], |arguments| e.op("linalg.yield", &arguments[..1]).done());
        let fill = e.op("linalg.fill", &[value.stored(), self.uninitialised(ty)]);
        fill.segments(&[1, 1]).region(body).result(self.tensor_type(ty))
    }

    /// Runs `count` loops, and updates `output` by `body`. Loops that its map lacks are reductions.
    pub(super) fn accumulate(
        &self,
        count: usize,
        inputs: &[Access<'c>],
        output: Access<'c>,
        body: impl FnOnce(&[Number<'c>], Number<'c>) -> Number<'c>,
    ) -> Value<'c> {
        let (e, names) = (self.e, loops(0..count));
        let all = || inputs.iter().chain([&output]);
        let maps = all().map(|access| {
            format!("affine_map<({}) -> ({})>", names.join(", "), access.map.join(", "))
        });
        let kinds = names
            .iter()
            .map(|name| if output.map.contains(name) { "parallel" } else { "reduction" });
        let kinds = kinds.map(|kind| format!("#linalg.iterator_type<{kind}>"));
        let types: Vec<_> = all().map(|access| e.ty(&e.storage(access.element))).collect();
        let region = e.region(&types, |arguments| {
            let elements: Vec<_> = all()
                .zip(arguments)
                .map(|(access, &value)| e.unstored(value, access.element))
                .collect();
            e.op(
                "linalg.yield",
                &[body(&elements[..inputs.len()], elements[inputs.len()]).stored()],
            )
            .done();
        });
        let result = e
            .op("linalg.generic", &all().map(|access| access.tensor).collect::<Vec<_>>())
            .attribute("indexing_maps", &knok_run_ir::text::list(maps))
            .attribute("iterator_types", &knok_run_ir::text::list(kinds))
            .segments(&[inputs.len(), 1])
            .region(region)
            .result(mlir::types_of(&[output.tensor])[0]);
        // For SPIR-V, IREE puts a reduction or a widening into the kernel of what follows, gives
        // the two to different threads, and does not make one wait for the other.
        let bits = |access: &Access| e.emulation.held(access.element).bits();
        let widens = inputs.iter().any(|input| bits(input) < bits(&output));
        if e.is_gpu() && (widens || output.map.len() < count) { self.apart(result) } else { result }
    }

    /// The same tensor, where IREE fuses nothing across it.
    pub(super) fn apart(&self, tensor: Value<'c>) -> Value<'c> {
        let (e, ty) = (self.e, mlir::types_of(&[tensor])[0]);
        let shape = RankedTensorType::try_from(ty).expect("all tensors have a rank");
        let open =
            (0..shape.rank()).filter(|&axis| matches!(shape.dim_size(axis), Ok(DimSize::Dynamic)));
        let size =
            |axis| e.op("tensor.dim", &[tensor, e.index(axis).value()]).result(e.ty("index"));
        e.op("flow.tensor.clone", &[vec![tensor], open.map(size).collect()].concat()).result(ty)
    }

    /// The one element of `value`, as a constant if it is one.
    pub(super) fn literal(&self, value: ValueId) -> Option<Number<'c>> {
        let tensor = self.graph.constant(self.graph.before_broadcast(value))?;
        (tensor.len() == 1).then(|| self.e.literal(tensor, 1))
    }

    pub(super) fn scalar(&mut self, value: ValueId) -> Number<'c> {
        self.literal(value).unwrap_or_else(|| {
            if let (Some((Op::Size(size), _)), Some(_)) = (self.graph.definition(value), &self.host)
            {
                return self.e.index(size).to_i64();
            }
            let (held, element) = (self.held(value), self.graph.ty(value).element);
            match self.is_buffer(held) {
                true => self.first(held, element),
                false => extract(self.e, held, element, &[]),
            }
        })
    }

    pub(super) fn elementwise(
        &mut self,
        op: &Op,
        operands: &[ValueId],
        ty: &TensorType,
    ) -> Value<'c> {
        let literals: Vec<_> = operands.iter().map(|&value| self.literal(value)).collect();
        let read = operands.iter().zip(&literals).filter(|(_, literal)| literal.is_none());
        let inputs: Vec<_> = read.map(|(&value, _)| self.elements(value, 0)).collect();
        let is_one_value = operands.iter().all(|&value| value == operands[0]);
        self.generate(ty, &inputs, |_, elements| {
            let mut elements = elements.iter().copied();
            let operands: Vec<_> =
                literals.iter().filter_map(|literal| literal.or_else(|| elements.next())).collect();
            match op {
                Op::Compare(Comparison::NotEqual) if is_one_value => {
                    operands[0].computed().is_nan()
                }
                Op::Compare(Comparison::Equal) if is_one_value => {
                    operands[0].computed().is_nan().equals(0)
                }
                _ => mlir::apply(op, &operands),
            }
        })
    }
}
