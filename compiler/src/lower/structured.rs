//! The plain lowering of reductions, pools, matmuls and convolutions. Channels are last here.

use knok_run_ir::{
    Dim, ElementType, Layout, Op, Reduction, Tensor, TensorType, ValueId, WindowAxis,
};

use super::Lowering;
use super::generic::{Access, loops};
use crate::mlir::{self, Number, Value};

/// The place in the padded input, where loops `1..` are the result's positions.
fn tap_positions(window: &[WindowAxis], first_tap: usize) -> Vec<String> {
    let place = |(i, axis): (usize, &WindowAxis)| {
        format!("d{} * {} + d{} * {}", 1 + i, axis.stride, first_tap + i, axis.dilation)
    };
    window.iter().enumerate().map(place).collect()
}

/// Folds all of its inputs into the running result.
fn combine<'c>(reduction: Reduction) -> impl Fn(&[Number<'c>], Number<'c>) -> Number<'c> {
    let pair = move |a, b| mlir::apply(&Op::Binary(reduction.combiner()), &[a, b]);
    move |elements, so_far| pair(elements[1..].iter().copied().fold(elements[0], pair), so_far)
}

/// Adds the product of the first two inputs, and any other input.
fn multiply_add<'c>(inputs: &[Number<'c>], sum: Number<'c>) -> Number<'c> {
    sum + inputs[2..].iter().fold(inputs[0] * inputs[1], |term, &other| term + other)
}

impl<'c> Lowering<'c, '_, '_> {
    pub(super) fn identity(&self, reduction: Reduction, ty: &TensorType) -> Number<'c> {
        self.e.splat(reduction.identity(ty.element), ty.element, 1)
    }

    /// The result before any element has been added, indexed by the first loops.
    fn start(&self, reduction: Reduction, ty: &TensorType) -> Access<'c> {
        Access {
            tensor: self.filled(ty, self.identity(reduction, ty)),
            element: ty.element,
            map: loops(0..ty.rank()),
        }
    }

    /// An input that changes no sum or product, though IREE cannot know that. It takes a term
    /// that it finds to depend on no input only once, and not once for each element.
    fn anchor(&mut self, reduction: Reduction, element: ElementType) -> Option<Access<'c>> {
        let neutral = Tensor::from_floats(element, &[], [reduction.identity(element)]).ok()?;
        let repeats_count = !matches!(reduction, Reduction::Min | Reduction::Max);
        let weight = repeats_count.then(|| self.weight(&neutral))?;
        Some(Access { tensor: self.as_tensor(weight, &neutral.ty()), element, map: Vec::new() })
    }

    /// It would hide a matmul from IREE's tiling, so only one of two uniform factors gets it.
    fn anchor_of_product(&mut self, factors: [ValueId; 2]) -> Option<Access<'c>> {
        let graph = self.graph;
        let is_uniform = |factor| graph.ty(graph.before_broadcast(factor)).count().is(1);
        let element = factors.into_iter().all(is_uniform).then(|| graph.ty(factors[0]).element)?;
        self.anchor(Reduction::Sum, element)
    }

    pub(super) fn reduce(
        &mut self,
        x: ValueId,
        reduction: Reduction,
        axes: &[usize],
        ty: &TensorType,
    ) -> Value<'c> {
        let shape = &self.graph.ty(x).shape;
        let mut inputs = vec![self.access(x, loops(0..shape.len()))];
        inputs.extend(self.anchor(reduction, ty.element));
        let kept = loops((0..shape.len()).filter(|axis| !axes.contains(axis)));
        let output = Access { map: kept, ..self.start(reduction, ty) };
        let tensor = self.accumulate(shape.len(), &inputs, output, combine(reduction));
        if reduction != Reduction::Mean {
            return tensor;
        }
        let count = axes.iter().fold(Dim::from(1), |count, &axis| count * &shape[axis]);
        let sums = Access { tensor, element: ty.element, map: loops(0..ty.rank()) };
        self.generate(ty, &[sums], |e, sums| {
            let count = e.index(&count).to_i64().convert(ty.element);
            (sums[0].computed() / count.computed()).convert(ty.element)
        })
    }

    /// The input with its padding, cut to what the windows reach.
    ///
    /// Where one window fits an axis, IREE would take the axis's size for the window's, and read
    /// past the weights.
    fn padded_for(
        &mut self,
        x: ValueId,
        window: &[WindowAxis],
        value: Number<'c>,
    ) -> (Value<'c>, TensorType) {
        let spatial: Vec<_> =
            window.iter().map(|axis| (axis.before.clone(), axis.after.clone())).collect();
        let padding = Layout::ChannelsLast.join(Default::default(), &spatial, Default::default());
        let (tensor, padded) = self.padded(x, value, &padding);
        let (batch, sizes, channels) = Layout::ChannelsLast.split(&self.graph.ty(x).shape);
        let reach = |(axis, size): (&WindowAxis, &Dim)| axis.reach(axis.positions(size));
        let reached: Vec<Dim> = window.iter().zip(sizes).map(reach).collect();
        let ty = TensorType::new(
            padded.element,
            Layout::ChannelsLast.join(batch.clone(), &reached, channels.clone()),
        );
        (if ty == padded { tensor } else { self.part(tensor, &vec![0.into(); ty.rank()], &ty) }, ty)
    }

    pub(super) fn pool(
        &mut self,
        x: ValueId,
        reduction: Reduction,
        window: &[WindowAxis],
        ty: &TensorType,
    ) -> Value<'c> {
        let (rank, element) = (ty.rank(), ty.element);
        let (tensor, _) = self.padded_for(x, window, self.identity(reduction, ty));
        let map = [loops([0]), tap_positions(window, rank), loops([rank - 1])].concat();
        // Never read: it tells linalg how long the loops over the window are.
        let extent =
            self.uninitialised(&TensorType::new(element, window.iter().map(|axis| &axis.size)));
        let mut inputs = vec![
            Access { tensor, element, map },
            Access { tensor: extent, element, map: loops(rank..rank + window.len()) },
        ];
        inputs.extend(self.anchor(reduction, element));
        self.accumulate(
            rank + window.len(),
            &inputs,
            self.start(reduction, ty),
            |elements, so_far| {
                combine(reduction)(&[&elements[..1], &elements[2..]].concat(), so_far)
            },
        )
    }

    pub(super) fn matmul(&mut self, a: ValueId, b: ValueId, ty: &TensorType) -> Value<'c> {
        let (row, column, depth) = (ty.rank() - 2, ty.rank() - 1, ty.rank());
        let batches = 0..self.graph.ty(b).rank() - 2;
        let mut inputs = vec![
            self.access(a, loops((0..=row).chain([depth]))),
            self.access(b, loops(batches.chain([depth, column]))),
        ];
        inputs.extend(self.anchor_of_product([a, b]));
        self.accumulate(depth + 1, &inputs, self.start(Reduction::Sum, ty), multiply_add)
    }

    pub(super) fn conv(
        &mut self,
        x: ValueId,
        weights: ValueId,
        window: &[WindowAxis],
        groups: usize,
        ty: &TensorType,
    ) -> Value<'c> {
        // With groups, each channel axis is split in two, and the group is a loop of its own.
        let split = |ty: &TensorType| {
            let mut ty = ty.clone();
            if groups > 1 {
                let channels = ty.shape.remove(ty.rank() - 1);
                ty.shape.extend([groups.into(), channels.floor_div(groups)]);
            }
            ty
        };
        let (result, element) = (split(ty), ty.element);
        let (first_tap, input_channel) = (result.rank(), result.rank() + window.len());
        let (group, output_channel) = (ty.rank() - 1..first_tap - 1, first_tap - 1);

        let (padded, padded_type) = self.padded_for(x, window, self.e.splat(0.0, element, 1));
        let data = Access {
            tensor: self.reshape(padded, &padded_type, &split(&padded_type).shape),
            element,
            map: [
                loops([0]),
                tap_positions(window, first_tap),
                loops(group.clone().chain([input_channel])),
            ]
            .concat(),
        };
        let anchor = self.anchor_of_product([x, weights]);
        let weights = Access {
            tensor: self.reshaped(weights, &split(self.graph.ty(weights)).shape),
            element,
            map: loops((first_tap..=input_channel).chain(group).chain([output_channel])),
        };
        let sums = self.accumulate(
            input_channel + 1,
            &[data, weights].into_iter().chain(anchor).collect::<Vec<_>>(),
            self.start(Reduction::Sum, &result),
            multiply_add,
        );
        self.reshape(sums, &result, &ty.shape)
    }
}
