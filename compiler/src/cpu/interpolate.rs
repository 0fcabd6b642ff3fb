//! Weighted sums of pixels, in vectors of channels.

use knok_run_ir::{Dim, Op, Reduction};

use super::Cpu;
use crate::kernel::{Code, Frame, Memory, VectorKernel};
use crate::mlir::{Emitter, Index, Number};
use crate::plan::{Candidate, Miss, Selection};

/// Accumulators that share one pass over the taps.
const VECTORS: usize = 8;

#[derive(Clone, Debug)]
struct Interpolate {
    reduction: Reduction,
    regions: Dim,
    /// The rows and the columns.
    axes: [Axis; 2],
    channels: Dim,
}

#[derive(Clone, Debug)]
struct Axis {
    /// In the image.
    size: Dim,
    samples: Dim,
    taps: Dim,
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Interpolate(reduction) = c.node.op else { return Err(Miss::NotApplicable) };
    c.require_f32("interpolation")?;
    let axes = [0, 1].map(|axis| {
        let (size, taps) = (c.shape(0)[axis].clone(), c.shape(1 + 2 * axis));
        Axis { size, samples: taps[1].clone(), taps: taps[2].clone() }
    });
    let kernel = Interpolate {
        reduction,
        regions: c.shape(1)[0].clone(),
        axes,
        channels: c.shape(0)[2].clone(),
    };
    Ok(c.choose_alone(Code::vector(kernel), &c.node.operands))
}

/// The taps of one sample along one axis.
struct Taps<'c> {
    indices: Memory<'c>,
    weights: Memory<'c>,
    range: (Index<'c>, Index<'c>),
    size: Index<'c>,
}

impl<'c> Taps<'c> {
    fn new(frame: &Frame<'c>, kernel: &Interpolate, axis: usize, sample: Index<'c>) -> Self {
        let (e, Axis { size, taps, .. }) = (frame.e, &kernel.axes[axis]);
        let (weights, start) = (frame.inputs[2 + 2 * axis], sample * taps);
        let mut end = start + taps;
        // Each region has as many taps as the largest needs, and the last ones are then idle.
        if taps.as_constant().is_none() {
            end = e.fold((start, end), 1, vec![start.to_i64()], |at, end| {
                vec![(at + 1).to_i64().unless(weights.load_scalar(at).equals(0), end[0])]
            })[0]
                .to_index();
        }
        Self {
            indices: frame.inputs[1 + 2 * axis],
            weights,
            range: (start, end),
            size: e.index(size),
        }
    }

    /// Folds `add` over the position and the weight of each tap that has one.
    fn fold(
        &self,
        sums: Vec<Number<'c>>,
        add: impl FnOnce(Index<'c>, Number<'c>, Vec<Number<'c>>) -> Vec<Number<'c>>,
    ) -> Vec<Number<'c>> {
        let e = self.size.e;
        e.fold(self.range, 1, sums, |at, sums| {
            let weight = self.weights.load_scalar(at);
            e.fold_if(weight.equals(0).equals(0), sums, |sums| {
                add(self.indices.load_scalar(at).to_index().min(self.size - 1).max(0), weight, sums)
            })
        })
    }
}

impl VectorKernel for Interpolate {
    fn name(&self) -> &'static str {
        "interpolate"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        let pixels = e.index(&self.regions) * &self.channels;
        self.axes.iter().fold(pixels, |cost, axis| cost * &axis.samples * &axis.taps)
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        let taps = |axis: &'_ mut Axis, open: &mut dyn FnMut(&mut Dim)| {
            open(&mut axis.size);
            if axis.taps.as_constant().is_none() {
                open(&mut axis.taps);
            }
        };
        open(&mut self.regions);
        self.axes.iter_mut().for_each(|axis| taps(axis, open));
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, lanes, [down, across]) = (frame.e, frame.lanes, &self.axes);
        let identity = frame.splat(self.reduction.identity(frame.output.element()));
        e.each(frame.part(&(&self.regions * &down.samples)), 1, |line| {
            let (rows, region) = (Taps::new(frame, self, 0, line), line / &down.samples);
            e.each((0, &across.samples), 1, |sample| {
                let columns = Taps::new(frame, self, 1, region * &across.samples + sample);
                let result = (line * &across.samples + sample) * &self.channels;
                frame.fold_runs(
                    e.index(&self.channels),
                    VECTORS,
                    Vec::new(),
                    |first, vectors, mask, none| {
                        let sums = rows.fold(vec![identity; vectors], |row, outer, sums| {
                            columns.fold(sums, |column, inner, sums| {
                                let at = (row * &across.size + column) * &self.channels + first;
                                let weight = (outer * inner).spread(lanes);
                                let add = |(vector, sum): (usize, Number<'c>)| {
                                    let pixel =
                                        frame.inputs[0].load_masked(at + vector * lanes, mask);
                                    match self.reduction {
                                        Reduction::Sum => pixel.mul_add(weight, sum),
                                        other => sum.reduced(other, pixel * weight),
                                    }
                                };
                                sums.into_iter().enumerate().map(add).collect()
                            })
                        });
                        for (vector, sum) in sums.into_iter().enumerate() {
                            frame.output.store_masked(result + first + vector * lanes, mask, sum);
                        }
                        none
                    },
                );
            });
        });
    }
}
