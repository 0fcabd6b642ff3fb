//! The work of one workgroup of a Winograd convolution: some patches with some panels.
//!
//! Its inputs are the data, the transformed weights if they are stored, and the weights as they were.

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
    pub points: usize,
}

pub(super) struct Block<'a, 'c> {
    pub kernel: &'a Winograd,
    pub frame: &'a Frame<'c>,
    first: Index<'c>,
    pub count: Index<'c>,
    pub data: Planes<'c>,
    pub products: Planes<'c>,
}

/// One patch of a block. `top` and `left` are its place in the result.
#[derive(Clone, Copy)]
pub(super) struct Patch<'c> {
    pub slot: Index<'c>,
    pub image: Index<'c>,
    pub top: Index<'c>,
    pub left: Index<'c>,
}

pub(super) fn emit<'c>(kernel: &Winograd, frame: &Frame<'c>) {
    let (e, points) = (frame.e, kernel.transform.points());
    let [data, products] = [kernel.inputs, kernel.tile.width()].map(|length| {
        let row = length.next_multiple_of(frame.lanes);
        // An odd number of lines keeps the planes from sharing their sets of the cache.
        let line = frame.output.in_a_line();
        let plane = ((kernel.block_patches * row).div_ceil(line) | 1) * line;
        Planes { memory: frame.scratch(points * points * plane), row, plane, points }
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
                WeightForm::Transformed => {
                    e.each((0, points * points), 1, |point| block.multiply(panel, point))
                }
                WeightForm::Taps { points } => block.multiply_taps(panel, points),
            }
            block.each_patch(count, |patch| block.finish(patch, panel));
        });
    });
}

impl<'c> Planes<'c> {
    /// Where the points from `start` on, `step` apart, have an element of a patch.
    fn line(self, start: Index<'c>, step: usize, at: Index<'c>) -> Vec<Index<'c>> {
        let first = start * self.plane + at;
        (0..self.points).map(|point| first + point * step * self.plane).collect()
    }

    pub fn across(self, row: Index<'c>, at: Index<'c>) -> Vec<Index<'c>> {
        self.line(row * self.points, 1, at)
    }

    pub fn down(self, column: Index<'c>, at: Index<'c>) -> Vec<Index<'c>> {
        self.line(column, self.points, at)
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
        let side = self.kernel.transform.results();
        self.frame.e.each((0, slots), 1, |slot| {
            let place =
                unflatten(self.first + slot.min(self.count - 1), &self.kernel.patches(side));
            body(Patch { slot, image: place[0], top: place[1] * side, left: place[2] * side })
        });
    }

    /// The input's row and column under the first tap for a pixel of the result.
    pub fn origin(&self, top: Index<'c>, left: Index<'c>) -> [Index<'c>; 2] {
        [top - &self.kernel.window[0].before, left - &self.kernel.window[1].before]
    }

    pub fn input_at(&self, image: Index<'c>, row: Index<'c>, column: Index<'c>) -> Index<'c> {
        ((image * &self.kernel.shape[1] + row) * &self.kernel.shape[2] + column)
            * self.kernel.inputs
    }

    fn transform_data(&self, patch: Patch<'c>) {
        let (kernel, frame, e, data) = (self.kernel, self.frame, self.frame.e, self.data);
        let ([top, left], start) = (self.origin(patch.top, patch.left), patch.slot * data.row);
        let [height, width] = [&kernel.shape[1], &kernel.shape[2]];
        let columns: Vec<_> = (0..data.points).map(|i| frame.bounded(left + i, width)).collect();
        e.each((0, data.points), 1, |row| {
            let transform = || {
                frame.each_vector(e.index(kernel.inputs), |channel, mask| {
                    let load = |&(column, inside): &(Index<'c>, Number<'c>)| {
                        let at = self.input_at(patch.image, top + row, column) + channel;
                        frame.splat(0.0).unless(inside, frame.inputs[0].load_masked(at, mask))
                    };
                    let line = kernel.transform.of_data(&Vec::from_iter(columns.iter().map(load)));
                    data.store(&data.across(row, start + channel), &line);
                })
            };
            let clear = || {
                e.each((0, data.row), frame.lanes, |channel| {
                    data.store(
                        &data.across(row, start + channel),
                        &vec![frame.splat(0.0); data.points],
                    )
                })
            };
            e.branch((top + row).is_below(height) & e.index(0).is_below(width), transform, clear);
        });
        e.each((0, data.points), 1, |column| {
            e.each((0, data.row), frame.lanes, |channel| {
                let places = data.down(column, start + channel);
                data.store(&places, &kernel.transform.of_data(&data.load(&places)));
            })
        });
    }

    fn multiply(&self, panel: Index<'c>, point: Index<'c>) {
        let (kernel, frame, e) = (self.kernel, self.frame, self.frame.e);
        let (data, products, width) = (self.data, self.products, kernel.tile.width());
        let (weights, depth, slots) =
            (frame.inputs[1], e.index(kernel.inputs), (e.index(0), self.count));
        let start = (panel * data.points.pow(2) + point) * (kernel.inputs * width);
        kernel.tile.cover(slots, true, |tile, rows| {
            let lookahead = Lookahead {
                weights,
                next: start + kernel.inputs * width,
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
