//! The plain lowering of operations that move elements.

use knok_run_ir::{Dim, Op, SliceAxis, TensorType, ValueId, text};

use super::Lowering;
use super::generic::{extract, loops, position};
use crate::mlir::{Number, Pending, Value};

impl<'c> Lowering<'c, '_, '_> {
    pub(super) fn reshaped(&mut self, x: ValueId, shape: &[Dim]) -> Value<'c> {
        let tensor = self.tensor(x);
        self.reshape(tensor, self.graph.ty(x), shape)
    }

    pub(super) fn reshape(&self, tensor: Value<'c>, from: &TensorType, shape: &[Dim]) -> Value<'c> {
        let (e, to) = (self.e, TensorType::new(from.element, shape));
        if *from == to {
            return tensor;
        }
        // IREE fuses across these two forms, and not across a general reshape.
        if let Some(groups) = merged_axes(&from.shape, shape) {
            let collapse =
                e.op("tensor.collapse_shape", &[tensor]).attribute("reassociation", &groups);
            return collapse.result(self.tensor_type(&to));
        }
        if let Some(groups) = merged_axes(shape, &from.shape) {
            let sizes = self.mixed(shape);
            let expand = e.op("tensor.expand_shape", &[&[tensor], &sizes.operands[..]].concat());
            let expand = expand
                .attribute("reassociation", &groups)
                .attribute("static_output_shape", &sizes.attribute);
            return expand.result(self.tensor_type(&to));
        }
        let (old, new) = (self.mixed(&from.shape).operands, self.mixed(shape).operands);
        let reshape = e.op("flow.tensor.reshape", &[&[tensor], &old[..], &new[..]].concat());
        reshape.segments(&[1, old.len(), new.len()]).result(self.tensor_type(&to))
    }

    pub(super) fn transpose(
        &mut self,
        x: ValueId,
        permutation: &[usize],
        ty: &TensorType,
    ) -> Value<'c> {
        let inverse =
            (0..ty.rank()).filter_map(|axis| permutation.iter().position(|&source| source == axis));
        let input = self.access(x, loops(inverse));
        self.generate(ty, &[input], |_, elements| elements[0])
    }

    pub(super) fn slice(&mut self, x: ValueId, axes: &[SliceAxis], ty: &TensorType) -> Value<'c> {
        if axes.iter().all(|axis| axis.step == 1) {
            let starts: Vec<Dim> = axes.iter().map(|axis| axis.start.clone()).collect();
            let tensor = self.tensor(x);
            return self.part(tensor, &starts, ty);
        }
        let tensor = self.indexable(x);
        self.generate(ty, &[], |e, _| {
            let source = |(i, axis): (usize, &SliceAxis)| {
                position(e, i) * &Dim::from(axis.step) + &axis.start
            };
            extract(e, tensor, ty.element, &axes.iter().enumerate().map(source).collect::<Vec<_>>())
        })
    }

    /// The box of type `ty` that begins at `starts`.
    pub(super) fn part(&self, tensor: Value<'c>, starts: &[Dim], ty: &TensorType) -> Value<'c> {
        self.window_op("tensor.extract_slice", &[tensor], starts, &ty.shape)
            .result(self.tensor_type(ty))
    }

    pub(super) fn pad(&mut self, x: ValueId, value: ValueId, padding: &[(Dim, Dim)]) -> Value<'c> {
        let value = self.scalar(value);
        self.padded(x, value, padding).0
    }

    pub(super) fn padded(
        &mut self,
        x: ValueId,
        value: Number<'c>,
        padding: &[(Dim, Dim)],
    ) -> (Value<'c>, TensorType) {
        let from = self.graph.ty(x);
        let ty = TensorType::new(
            from.element,
            from.shape.iter().zip(padding).map(|(size, (a, b))| size + a + b),
        );
        if ty == *from {
            return (self.tensor(x), ty);
        }
        let tensor = self.insertable(x);
        let starts: Vec<Dim> = padding.iter().map(|(before, _)| before.clone()).collect();
        let insert = self.window_op(
            "tensor.insert_slice",
            &[tensor, self.filled(&ty, value)],
            &starts,
            &from.shape,
        );
        (insert.result(self.tensor_type(&ty)), ty)
    }

    pub(super) fn concat(&mut self, parts: &[ValueId], axis: usize, ty: &TensorType) -> Value<'c> {
        let mut whole = self.uninitialised(ty);
        let mut starts = vec![Dim::from(0); ty.rank()];
        for &part in parts {
            let (tensor, shape) = (self.insertable(part), &self.graph.ty(part).shape);
            whole = self
                .window_op("tensor.insert_slice", &[tensor, whole], &starts, shape)
                .result(self.tensor_type(ty));
            starts[axis] = &starts[axis] + &shape[axis];
        }
        whole
    }

    pub(super) fn gather(
        &mut self,
        x: ValueId,
        indices: ValueId,
        axis: usize,
        ty: &TensorType,
    ) -> Value<'c> {
        let (tensor, size) = (self.indexable(x), self.e.index(&self.graph.ty(x).shape[axis]));
        let after = axis + self.graph.ty(indices).rank();
        let indices = self.elements(indices, axis);
        self.generate(ty, &[indices], |e, elements| {
            let mut place: Vec<_> =
                (0..axis).chain(after..ty.rank()).map(|i| position(e, i)).collect();
            place.insert(axis, elements[0].place_within(size));
            extract(e, tensor, ty.element, &place)
        })
    }

    /// The tensor of `x`, for inserting into a larger one. IREE fuses an insertion with one that it
    /// came from, and then cannot compile the two.
    fn insertable(&mut self, x: ValueId) -> Value<'c> {
        self.unfused(x, |op| matches!(op, Op::Pad(_) | Op::Concat { .. }))
    }

    /// The tensor of `x`, for reading at computed positions. IREE would read a slice in place, and
    /// cannot gather from strided memory. Nor can it always size what it reads from a uniform one.
    pub(super) fn indexable(&mut self, x: ValueId) -> Value<'c> {
        if self.graph.ty(self.graph.before_broadcast(x)).count().is(1) {
            return self.unfused(x, |op| matches!(op, Op::Broadcast(_)));
        }
        self.unfused(x, |op| matches!(op, Op::Slice(_)))
    }

    /// The tensor of `x`, cloned if it is a view or conversion of the result of an operation that
    /// `must_stay_apart`.
    fn unfused(&mut self, x: ValueId, must_stay_apart: fn(&Op) -> bool) -> Value<'c> {
        let (tensor, ty) = (self.tensor(x), self.graph.ty(x));
        let mut source = x;
        loop {
            match self.graph.definition(source) {
                _ if self.plan.has_own_buffer(self.graph, source) => return tensor,
                Some((op, _)) if must_stay_apart(op) => break,
                Some((op, &[inner])) if op.is_view() || matches!(op, Op::Convert(_)) => {
                    source = inner
                }
                _ => return tensor,
            }
        }
        let operands = [vec![tensor], self.mixed(&ty.shape).operands].concat();
        self.e.op("flow.tensor.clone", &operands).result(self.tensor_type(ty))
    }

    /// An operation on the box of `sizes` that begins at `starts`.
    fn window_op(
        &self,
        name: &'static str,
        tensors: &[Value<'c>],
        starts: &[Dim],
        sizes: &[Dim],
    ) -> Pending<'c> {
        let (steps, starts, sizes) =
            (self.mixed(&vec![1.into(); sizes.len()]), self.mixed(starts), self.mixed(sizes));
        let segments =
            [&vec![1; tensors.len()][..], &[starts.operands.len(), sizes.operands.len(), 0]]
                .concat();
        self.e
            .op(name, &[tensors, &starts.operands, &sizes.operands].concat())
            .attribute("static_offsets", &starts.attribute)
            .attribute("static_sizes", &sizes.attribute)
            .attribute("static_strides", &steps.attribute)
            .segments(&segments)
    }
}

/// Which axes of `fine` make up each axis of `coarse`, if merging neighbours is all it takes.
fn merged_axes(fine: &[Dim], coarse: &[Dim]) -> Option<String> {
    if coarse.len() >= fine.len() {
        return None;
    }
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut next = 0;
    for size in coarse {
        let end = (next + 1..=fine.len())
            .find(|&end| knok_run_ir::element_count(&fine[next..end]) == *size)?;
        groups.push((next..end).collect());
        next = end;
    }
    if let Some(last) = groups.last_mut() {
        last.extend(next..fine.len());
    }
    fine[next..].iter().all(|size| size.is(1)).then(|| text::list(groups.iter().map(text::list)))
}
