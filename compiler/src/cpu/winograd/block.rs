//! The work of one workgroup of a Winograd convolution: some patches with some panels.
//!
//! Its inputs are the data, the transformed weights, and the weights as they were.

use super::{TAPS, Winograd};
use crate::cpu::frame::Mask;
use crate::cpu::split::Range;
use crate::cpu::tile::Lookahead;
use crate::cpu::view::unflatten;
use crate::cpu::{Frame, Memory};
use crate::mlir::{Index, Number};

/// A row for each patch of a block, at each point.
#[derive(Clone, Copy)]
struct Planes<'c> {
    memory: Memory<'c>,
    row: usize,
    plane: usize,
    points: usize,
}

struct Block<'a, 'c> {
    kernel: &'a Winograd,
    frame: &'a Frame<'c>,
    first: Index<'c>,
    count: Index<'c>,
    data: Planes<'c>,
    products: Planes<'c>,
}

/// One patch of a block. `top` and `left` are its place in the result.
#[derive(Clone, Copy)]
struct Patch<'c> {
    slot: Index<'c>,
    image: Index<'c>,
    top: Index<'c>,
    left: Index<'c>,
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
    let (patches, panels) = (kernel.patch_count(e), e.index(kernel.panels()));
    let blocks = frame.blocks(patches, kernel.block_patches, panels);
    frame.nested_part(blocks, panels, |number, panels| {
        let first = patches.cut(number, blocks);
        let count = patches.cut(number + 1, blocks) - first;
        let block = Block { kernel, frame, first, count, data, products };
        block.each_patch(|patch| block.transform_data(patch));
        e.each(panels, 1, |panel| {
            e.each((0, points * points), 1, |point| block.multiply(panel, point));
            block.each_patch(|patch| block.finish(patch, panel));
        });
    });
}

impl<'c> Planes<'c> {
    /// Where the points from `start` on, `step` apart, have an element of a patch.
    fn line(self, start: Index<'c>, step: usize, at: Index<'c>) -> Vec<Index<'c>> {
        let first = start * self.plane + at;
        (0..self.points).map(|point| first + point * step * self.plane).collect()
    }

    fn across(self, row: Index<'c>, at: Index<'c>) -> Vec<Index<'c>> {
        self.line(row * self.points, 1, at)
    }

    fn down(self, column: Index<'c>, at: Index<'c>) -> Vec<Index<'c>> {
        self.line(column, self.points, at)
    }

    fn load(self, places: &[Index<'c>]) -> Vec<Number<'c>> {
        places.iter().map(|&at| self.memory.load(at)).collect()
    }

    fn store(self, places: &[Index<'c>], vectors: &[Number<'c>]) {
        places.iter().zip(vectors).for_each(|(&at, &vector)| self.memory.store(at, vector));
    }
}

impl<'c> Block<'_, 'c> {
    fn each_patch(&self, body: impl FnOnce(Patch<'c>)) {
        let side = self.kernel.transform.results();
        self.frame.e.each((0, self.count), 1, |slot| {
            let place = unflatten(self.first + slot, &self.kernel.patches(side));
            body(Patch { slot, image: place[0], top: place[1] * side, left: place[2] * side })
        });
    }

    /// The input's row and column under the first tap for a pixel of the result.
    fn origin(&self, top: Index<'c>, left: Index<'c>) -> [Index<'c>; 2] {
        [top - &self.kernel.window[0].before, left - &self.kernel.window[1].before]
    }

    fn input_at(&self, image: Index<'c>, row: Index<'c>, column: Index<'c>) -> Index<'c> {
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
        let usual_rows = kernel.typical_count(kernel.transform.results()) as usize;
        kernel.tile.cover(slots, true, |tile, rows| {
            let lookahead = Lookahead {
                weights,
                next: start + kernel.inputs * width,
                depth,
                width,
                rows: slots,
                usual_tiles: usual_rows.min(kernel.block_patches).div_ceil(tile.rows),
            };
            let sums = tile.accumulate(
                vec![frame.splat(0.0); tile.sums()],
                depth,
                |row, k| data.memory.load_spread(point * data.plane + rows[row] * data.row + k),
                |k, column| weights.load(start + k * width + column),
                lookahead.by(tile, rows[0], depth),
            );
            for (position, sum) in sums.into_iter().enumerate() {
                let row = point * products.plane + rows[position / tile.vectors] * width;
                products.memory.store(row + position % tile.vectors * tile.lanes, sum);
            }
        });
    }

    /// Turns the products of a patch into its results, and stores those.
    fn finish(&self, patch: Patch<'c>, panel: Index<'c>) {
        let (kernel, frame, e, products) = (self.kernel, self.frame, self.frame.e, self.products);
        let (transform, tile, start) = (kernel.transform, kernel.tile, patch.slot * products.row);
        let first_output = panel * tile.width();
        let vectors =
            (e.index(kernel.outputs) - first_output).div_ceil(tile.lanes).min(tile.vectors);
        let vectors = (panel * tile.vectors, panel * tile.vectors + vectors);
        let row_of = |row, column| {
            let [height, width] = kernel.sides();
            ((patch.image * &height + patch.top + row) * &width + patch.left + column)
                * kernel.outputs
        };
        e.each((0, products.points), 1, |column| {
            e.each((0, tile.width()), tile.lanes, |output| {
                let places = products.down(column, start + output);
                products.store(&places, &transform.of_products(&products.load(&places)));
            })
        });
        let zero = vec![frame.splat(0.0)];
        let check = e.fold((0, transform.results()), 1, zero, |row, check| {
            e.fold((0, tile.width()), tile.lanes, check, |output, check| {
                let places = products.across(row, start + output);
                let results = transform.of_products(&products.load(&places));
                products.store(&places, &results);
                vec![
                    results[1..]
                        .iter()
                        .fold(results[0], |sum, &result| sum + result)
                        .mul_add(0.0, check[0]),
                ]
            })
        });
        let place = |row: Index<'c>, column, output: Index<'c>| {
            (row * products.points + column) * products.plane + start + (output - first_output)
        };
        let each_result = |body: &dyn Fn(Index<'c>, Index<'c>, Index<'c>, Mask<'c>)| {
            self.each_result(patch, vectors, body)
        };
        // The transform spreads an infinity or a NaN over the whole patch.
        let again = || {
            each_result(&|row, column, output, mask| {
                let sum = self.direct(
                    patch.image,
                    self.origin(patch.top + row, patch.left + column),
                    output,
                    mask,
                );
                products.memory.store(place(row, column, output), sum);
            })
        };
        e.branch(check[0].lane_sum().is_nan(), again, || ());
        each_result(&|row, column, output, mask| {
            let sum = products.memory.load(place(row, column, output));
            kernel.epilogue.store(frame, row_of(row, column), output, mask, sum);
        });
    }

    /// Calls `body` with the row and column within the patch of each of its pixels, and each vector.
    fn each_result(
        &self,
        patch: Patch<'c>,
        vectors: Range<'c>,
        body: &dyn Fn(Index<'c>, Index<'c>, Index<'c>, Mask<'c>),
    ) {
        let (frame, side, [height, width]) =
            (self.frame, self.kernel.transform.results(), self.kernel.sides());
        let (e, outputs) = (frame.e, self.kernel.outputs.into());
        e.each((0, (e.index(&height) - patch.top).min(side)), 1, |row| {
            e.each((0, (e.index(&width) - patch.left).min(side)), 1, |column| {
                frame.vectors_in(vectors, &outputs, |output, mask| body(row, column, output, mask))
            })
        });
    }

    /// One vector of the result, by the definition of the convolution.
    fn direct(
        &self,
        image: Index<'c>,
        [top, left]: [Index<'c>; 2],
        output: Index<'c>,
        mask: Mask<'c>,
    ) -> Number<'c> {
        let (kernel, frame, e) = (self.kernel, self.frame, self.frame.e);
        let inside =
            |first: Index<'c>, axis: usize| (first.max(0), (first + TAPS).min(&kernel.shape[axis]));
        e.fold(inside(top, 1), 1, vec![frame.splat(0.0)], |row, sum| {
            e.fold(inside(left, 2), 1, sum, |column, sum| {
                let tap = (row - top) * TAPS + column - left;
                e.fold((0, kernel.inputs), 1, sum, |channel, sum| {
                    let element =
                        frame.inputs[0].load_spread(self.input_at(image, row, column) + channel);
                    let at = (tap * kernel.inputs + channel) * kernel.outputs + output;
                    vec![element.mul_add(frame.inputs[2].load_masked(at, mask), sum[0])]
                })
            })
        })[0]
    }
}
