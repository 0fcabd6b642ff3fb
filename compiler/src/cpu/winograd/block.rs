//! The work of one workgroup of a Winograd convolution: some patches with some panels.
//!
//! Its inputs are the data, the transformed weights if they are stored, and the weights as they were.

use super::transform::Transform;
use super::{WeightForm, Winograd};
use crate::cpu::tile::Lookahead;
use crate::kernel::view::unflatten;
use crate::kernel::{Frame, Memory};
use crate::mlir::{Index, Number};

/// A row for each patch of a block, at each point.
#[derive(Clone, Copy)]
pub(super) struct Planes<'c> {
    pub memory: Memory<'c>,
    pub row: usize,
    pub plane: usize,
    /// Down and across.
    pub points: [usize; 2],
}

pub(super) struct Block<'a, 'c> {
    pub kernel: &'a Winograd,
    pub frame: &'a Frame<'c>,
    first: Index<'c>,
    pub count: Index<'c>,
    pub data: Planes<'c>,
    pub products: Planes<'c>,
}

/// One patch of a block. `place` is its first row and column in the result.
#[derive(Clone, Copy)]
pub(super) struct Patch<'c> {
    pub slot: Index<'c>,
    pub image: Index<'c>,
    pub place: [Index<'c>; 2],
}

pub(super) fn emit<'c>(kernel: &Winograd, frame: &Frame<'c>) {
    let (e, points) = (frame.e, kernel.transforms.each_ref().map(Transform::points));
    let [data, products] = [kernel.image.channels, kernel.tile.width()].map(|length| {
        let row = length.next_multiple_of(frame.lanes);
        // An odd number of lines keeps the planes from sharing their sets of the cache.
        let line = frame.output.in_a_line();
        let plane = ((kernel.block_patches * row).div_ceil(line) | 1) * line;
        Planes { memory: frame.scratch(kernel.points() * plane), row, plane, points }
    });
    let (patches, panels) = (kernel.patch_count(e), e.index(&kernel.panels()));
    let unit = kernel.form.patches_together();
    let units = patches.div_ceil(unit);
    let blocks = frame.blocks(units, kernel.block_patches / unit, panels);
    frame.nested_part(blocks, panels, |number, panels| {
        let first = units.cut(number, blocks) * unit;
        let count = (units.cut(number + 1, blocks) * unit).min(patches) - first;
        let block = Block { kernel, frame, first, count, data, products };
        block.each_patch(count.div_ceil(unit) * unit, |patch| block.transform_data(patch));
        e.each(panels, 1, |panel| {
            match kernel.form {
                WeightForm::Transformed { .. } => {
                    e.each((0, kernel.points()), 1, |point| block.multiply(panel, point))
                }
                WeightForm::Taps { points } => block.multiply_taps(panel, points),
            }
            block.each_patch(count, |patch| block.finish(patch, panel));
        });
    });
}

impl<'c> Planes<'c> {
    /// Where the points along `axis` have an element of a patch, at `position` on the other axis.
    pub fn line(self, axis: usize, position: Index<'c>, at: Index<'c>) -> Vec<Index<'c>> {
        let strides = [self.points[1] * self.plane, self.plane];
        let first = position * strides[1 - axis] + at;
        (0..self.points[axis]).map(|point| first + point * strides[axis]).collect()
    }

    pub fn load(self, places: &[Index<'c>]) -> Vec<Number<'c>> {
        places.iter().map(|&at| self.memory.load(at)).collect()
    }

    pub fn store(self, places: &[Index<'c>], vectors: &[Number<'c>]) {
        places.iter().zip(vectors).for_each(|(&at, &vector)| self.memory.store(at, vector));
    }
}

impl<'c> Block<'_, 'c> {
    /// Slots past the last patch repeat it.
    fn each_patch(&self, slots: Index<'c>, body: impl FnOnce(Patch<'c>)) {
        let size = self.kernel.patch();
        self.frame.e.each((0, slots), 1, |slot| {
            let place =
                unflatten(self.first + slot.min(self.count - 1), &self.kernel.image.patches(size));
            body(Patch { slot, image: place[0], place: [place[1] * size[0], place[2] * size[1]] })
        });
    }

    /// The axes, with `preferred` first unless it has no transform.
    pub fn axes(&self, preferred: usize) -> [usize; 2] {
        let other = 1 - preferred;
        match self.kernel.transforms[preferred].is_identity() {
            true => [other, preferred],
            false => [preferred, other],
        }
    }

    fn transform_data(&self, patch: Patch<'c>) {
        let (kernel, frame, e, data) = (self.kernel, self.frame, self.frame.e, self.data);
        let (image, [first, second]) = (&kernel.image, self.axes(1));
        let (origin, start) = (image.origin(patch.place), patch.slot * data.row);
        let (length, lines) = (&image.shape[first + 1], &image.shape[second + 1]);
        let bounded = |step| frame.bounded(origin[first] + step, length, frame.splat(0.0));
        let steps = Vec::from_iter((0..data.points[first]).map(bounded));
        e.each((0, data.points[second]), 1, |line| {
            let position = origin[second] + line;
            let transform = || {
                frame.each_vector(e.index(image.channels), |channel, mask| {
                    let pixels = steps.iter().map(|(step, fill)| {
                        let mut place = [position; 2];
                        place[first] = *step;
                        let at = image.at(patch.image, place) + channel;
                        fill(frame.inputs[0].load_masked(at, mask))
                    });
                    let points = kernel.transforms[first].of_data(&Vec::from_iter(pixels));
                    data.store(&data.line(first, line, start + channel), &points);
                })
            };
            let clear = || {
                e.each((0, data.row), frame.lanes, |channel| {
                    let zeros = vec![frame.splat(0.0); steps.len()];
                    data.store(&data.line(first, line, start + channel), &zeros)
                })
            };
            e.branch(position.is_below(lines) & e.index(0).is_below(length), transform, clear);
        });
        let transform = &kernel.transforms[second];
        if !transform.is_identity() {
            e.each((0, data.points[first]), 1, |line| {
                e.each((0, data.row), frame.lanes, |channel| {
                    let places = data.line(second, line, start + channel);
                    data.store(&places, &transform.of_data(&data.load(&places)));
                })
            });
        }
    }

    /// The number of a point's weights. The point after the last has the first of the next panel.
    fn matrix_of(&self, point: Index<'c>) -> Index<'c> {
        let (kernel, [rows, columns]) = (self.kernel, self.data.points);
        if kernel.matrices() == kernel.points() {
            return point;
        }
        let ([down, across], row) =
            (kernel.transforms.each_ref().map(Transform::weights), point / columns);
        (row.min(down - 1) + row / rows) * across + (point % columns).min(across - 1)
    }

    fn multiply(&self, panel: Index<'c>, point: Index<'c>) {
        let (kernel, frame, e) = (self.kernel, self.frame, self.frame.e);
        let (data, products, width) = (self.data, self.products, kernel.tile.width());
        let (weights, depth, slots) =
            (frame.inputs[1], e.index(kernel.image.channels), (e.index(0), self.count));
        let [start, next] = [point, point + 1]
            .map(|point| (panel * kernel.matrices() + self.matrix_of(point)) * (depth * width));
        kernel.tile.cover(slots, true, |tile, rows| {
            let lookahead = Lookahead {
                weights,
                next,
                depth,
                width,
                rows: slots,
                usual_tiles: kernel.usual_tiles,
            };
            let accumulators = tile.accumulate(
                vec![frame.splat(0.0); tile.accumulators()],
                depth,
                |row, k| data.memory.load_spread(point * data.plane + rows[row] * data.row + k),
                |k, column| weights.load(start + k * width + column),
                lookahead.by(tile, rows[0], depth),
            );
            for (position, sum) in accumulators.into_iter().enumerate() {
                let row = point * products.plane + rows[position / tile.vectors] * width;
                products.memory.store(row + position % tile.vectors * tile.lanes, sum);
            }
        });
    }
}
