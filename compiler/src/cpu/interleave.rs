//! Transposes between a few planes and pixels of as many channels, as of an RGB picture.

use knok_run_ir::Dim;

use crate::kernel::view::Axes;
use crate::kernel::{Frame, VectorKernel};
use crate::mlir::{Emitter, Index, Number};

/// Each vector takes a shuffle for each channel.
pub(super) const MOST_CHANNELS: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Interleave {
    /// The other axes: in the operand, and in the result.
    pub outer: [Axes; 2],
    pub channels: usize,
    pub pixels: Dim,
    pub plane_stride: Dim,
    pub reads_planes: bool,
}

impl Interleave {
    /// Moves one vector of pixels.
    fn turn<'c>(&self, frame: &Frame<'c>, [source, result]: [Index<'c>; 2], first: Index<'c>) {
        let (lanes, channels) = (frame.lanes, self.channels);
        let place = |is_plane: bool, vector: usize| match is_plane {
            true => first + frame.e.index(&self.plane_stride) * vector,
            false => first * channels + vector * lanes,
        };
        let load = |vector| frame.inputs[0].load(source + place(self.reads_planes, vector));
        let loaded = Vec::from_iter((0..channels).map(load));
        for vector in 0..channels {
            let origin = |lane: usize| match self.reads_planes {
                true => {
                    (vector * lanes + lane) % channels * lanes + (vector * lanes + lane) / channels
                }
                false => lane * channels + vector,
            };
            let picked = pick(&loaded, &Vec::from_iter((0..lanes).map(origin)));
            frame.output.store(result + place(!self.reads_planes, vector), picked);
        }
    }
}

/// The lanes at `origins`, which count through all `vectors`.
fn pick<'c>(vectors: &[Number<'c>], origins: &[usize]) -> Number<'c> {
    let lanes = origins.len();
    if let &[origin] = origins {
        return vectors[origin];
    }
    vectors.iter().enumerate().fold(vectors[0], |so_far, (number, &vector)| {
        let take = |(lane, origin): (usize, &usize)| match origin / lanes == number {
            true => lanes + origin % lanes,
            false => lane,
        };
        so_far.shuffle(vector, &Vec::from_iter(origins.iter().enumerate().map(take)))
    })
}

impl VectorKernel for Interleave {
    fn name(&self) -> &'static str {
        "transpose"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.outer[0].count()) * &self.pixels * self.channels
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        let outer = self.outer.iter_mut().flat_map(Axes::sizes_mut);
        outer.chain([&mut self.pixels, &mut self.plane_stride]).for_each(open);
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, lanes, pixels) = (frame.e, frame.lanes, frame.e.index(&self.pixels));
        frame.nested_part(&self.outer[0].count(), pixels.div_ceil(lanes), |number, vectors| {
            let starts = self.outer.each_ref().map(|axes| axes.offset(number));
            let (first, end) = (vectors.0 * lanes, (vectors.1 * lanes).min(pixels));
            let whole = end - end % lanes;
            e.each((first, whole), lanes, |pixel| self.turn(frame, starts, pixel));
            let scalars = frame.vectorised_if(false);
            e.each((whole.max(first), end), 1, |pixel| self.turn(&scalars, starts, pixel));
        });
    }
}
