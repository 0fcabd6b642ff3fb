//! Pools and depthwise convolutions: windows that keep channels apart, a few vectors at a time.

use knok_run_ir::{Dim, ElementType, Layout, Op, Reduction, WindowAxis, element_count};

use super::epilogue::Epilogue;
use super::frame::Mask;
use super::schedule::rows_per_workgroup;
use super::view::unflatten;
use super::{Frame, Kernel};
use crate::mlir::{self, Emitter, Index, Number};

/// Independent sums hide the latency of each.
const VECTORS: usize = 4;

/// Whether each output channel of these channels-last weights reads only its own input channel.
pub(crate) fn is_depthwise(weights: &[Dim], groups: usize) -> bool {
    let (outputs, _, inputs) = Layout::ChannelsLast.split_weights(weights);
    groups > 1 && inputs.is(1) && *outputs == groups.into()
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum SlidingOp {
    Pool(Reduction),
    /// The second input holds the weights.
    Depthwise,
}

#[derive(Debug)]
pub(crate) struct Sliding {
    op: SlidingOp,
    shape: Vec<Dim>,
    window: Vec<WindowAxis>,
    epilogue: Epilogue,
}

/// A window along one axis: where it starts in the input, and which of its taps are no padding.
struct Reach<'c> {
    origin: Index<'c>,
    taps: (Index<'c>, Index<'c>),
}

/// Some neighbouring channels at one position of the result.
struct Run<'a, 'c> {
    frame: &'a Frame<'c>,
    reaches: &'a [Reach<'c>],
    channel: Index<'c>,
    mask: Mask<'c>,
}

impl Sliding {
    pub fn new(op: SlidingOp, shape: &[Dim], window: &[WindowAxis], epilogue: Epilogue) -> Self {
        Self { op, shape: shape.to_vec(), window: window.to_vec(), epilogue }
    }

    fn channels(&self) -> &Dim {
        &self.shape[self.shape.len() - 1]
    }

    /// The batch and the spatial sizes of the result.
    fn pixels(&self) -> Vec<Dim> {
        let positions =
            self.window.iter().zip(&self.shape[1..]).map(|(axis, size)| axis.positions(size));
        [self.shape[0].clone()].into_iter().chain(positions).collect()
    }

    /// Adds the taps of the axes from `axis` on. `pixel` and `tap` count along the axes before.
    fn add_taps<'c>(
        &self,
        run: &Run<'_, 'c>,
        axis: usize,
        (pixel, tap): (Index<'c>, Index<'c>),
        sums: Vec<Number<'c>>,
    ) -> Vec<Number<'c>> {
        let frame = run.frame;
        if let Some((reach, window)) = run.reaches.get(axis).zip(self.window.get(axis)) {
            return frame.e.fold(reach.taps, 1, sums, |step, sums| {
                let pixel = pixel * &self.shape[axis + 1] + reach.origin + step * window.dilation;
                self.add_taps(run, axis + 1, (pixel, tap * &window.size + step), sums)
            });
        }
        let add = |(vector, sum): (usize, Number<'c>)| {
            let channel = run.channel + vector * frame.lanes;
            let load = |input: usize, row: Index<'c>| {
                frame.inputs[input].load_masked(row * self.channels() + channel, run.mask)
            };
            match self.op {
                SlidingOp::Pool(reduction) => {
                    mlir::apply(&Op::Binary(reduction.combiner()), &[sum, load(0, pixel)])
                }
                SlidingOp::Depthwise => load(0, pixel).mul_add(load(1, tap), sum),
            }
        };
        sums.into_iter().enumerate().map(add).collect()
    }
}

impl Kernel for Sliding {
    fn name(&self) -> &'static str {
        match self.op {
            SlidingOp::Pool(_) => "pool",
            SlidingOp::Depthwise => "depthwise",
        }
    }

    fn grid<'c>(&self, e: &'c Emitter<'c>) -> [Index<'c>; 2] {
        [element_count(&self.pixels()).ceil_div(rows_per_workgroup(self.channels())), 1.into()]
            .map(|count| e.index(&count))
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, pixels) = (frame.e, self.pixels());
        let identity = match self.op {
            SlidingOp::Pool(reduction) => frame.splat(reduction.identity(ElementType::F32)),
            SlidingOp::Depthwise => frame.splat(0.0),
        };
        e.each(
            frame.share(0, rows_per_workgroup(self.channels()), &element_count(&pixels)),
            1,
            |pixel| {
                let positions = unflatten(pixel, &pixels);
                let reach = |((axis, size), &position): ((&WindowAxis, &Dim), &Index<'c>)| {
                    let origin = position * axis.stride - &axis.before;
                    let taps_before = |place: &Dim| {
                        (e.index(place) - origin).max(0).div_ceil(axis.dilation).min(&axis.size)
                    };
                    let padded = (taps_before(&0.into()), taps_before(size));
                    Reach {
                        origin,
                        taps: if axis.is_padded() {
                            padded
                        } else {
                            (e.index(0), e.index(&axis.size))
                        },
                    }
                };
                let reaches: Vec<_> = self
                    .window
                    .iter()
                    .zip(&self.shape[1..])
                    .zip(&positions[1..])
                    .map(reach)
                    .collect();
                frame.fold_runs(
                    e.index(self.channels()),
                    VECTORS,
                    Vec::new(),
                    |channel, vectors, mask, nothing| {
                        let run = Run { frame, reaches: &reaches, channel, mask };
                        let sums = self.add_taps(
                            &run,
                            0,
                            (positions[0], e.index(0)),
                            vec![identity; vectors],
                        );
                        for (vector, sum) in sums.into_iter().enumerate() {
                            self.epilogue.store(
                                frame,
                                pixel * self.channels(),
                                channel + vector * frame.lanes,
                                mask,
                                sum,
                            );
                        }
                        nothing
                    },
                );
            },
        );
    }
}
