//! Turns the products of a patch into results, and recomputes those that rounding has spoiled.
//!
//! A result's error is about 1e-6 of the mean magnitude of its patch's products. An ordinary result is
//! about as large as that mean. One that is far smaller has either cancelled by chance, or has a window
//! without the large values of its patch. Chance takes one channel at a time, so a pixel is
//! recomputed by direct convolution if at least half of its channels are that small.

use knok_run_ir::ElementType::I32;

use super::WeightForm;
use super::block::{Block, Patch};
use super::image::Image;
use super::transform::Transform;
use crate::kernel::Mask;
use crate::mlir::{Index, Number};

/// The share of the products' mean magnitude below which a result is small.
const SMALL: f64 = 1.0 / 8.0;

/// Channels whose products are all but subnormal have no vote. Nor have those that fill up a panel.
const LEAST_BOUND: f64 = 1e-33;

/// No result exceeds the products' total magnitude by this factor.
const MOST_GAIN: f64 = 16.0;

impl<'c> Block<'_, 'c> {
    pub(super) fn finish(&self, patch: Patch<'c>, panel: Index<'c>) {
        let (kernel, frame, e, products) = (self.kernel, self.frame, self.frame.e, self.products);
        let (tile, size, [height, width]) = (kernel.tile, kernel.patch(), kernel.image.sides());
        let (bounds, quorum) = self.vote(self.transform_products(patch));
        let first_output = panel * tile.width();
        let vectors =
            (e.index(&kernel.outputs) - first_output).div_ceil(tile.lanes).min(tile.vectors);
        let vectors = (panel * tile.vectors, panel * tile.vectors + vectors);
        e.each((0, (e.index(&height) - patch.place[0]).min(size[0])), 1, |row| {
            e.each((0, (e.index(&width) - patch.place[1]).min(size[1])), 1, |column| {
                let (top, left) = (patch.place[0] + row, patch.place[1] + column);
                let start = (row * products.points[1] + column) * products.plane
                    + patch.slot * products.row;
                let places = Vec::from_iter((0..tile.vectors).map(|i| start + i * tile.lanes));
                let small = products.load(&places).into_iter().zip(&bounds);
                let votes = count(small.map(|(sum, &bound)| sum.abs().less(bound)));
                let recompute = || {
                    let origin = kernel.image.origin([top, left]);
                    products.store(&places, &self.direct(patch.image, origin, first_output))
                };
                e.branch(votes.less(quorum), || (), recompute);
                let pixel = (patch.image * &height + top) * &width + left;
                frame.vectors_in(vectors, &kernel.outputs, |output, mask| {
                    let sum = products.memory.load(start + (output - first_output));
                    kernel.epilogue.store_in_row(
                        frame,
                        (pixel, &kernel.outputs),
                        output,
                        mask,
                        sum,
                    );
                })
            })
        });
    }

    /// The output transform, in place. Returns the products' total magnitude in each channel.
    fn transform_products(&self, patch: Patch<'c>) -> Vec<Number<'c>> {
        let (frame, e, products) = (self.frame, self.frame.e, self.products);
        let (transforms, tile, [first, second]) =
            (&self.kernel.transforms, self.kernel.tile, self.axes(0));
        let start = patch.slot * products.row;
        let zeros = vec![frame.splat(0.0); tile.vectors];
        let totals = e.fold((0, products.points[second]), 1, zeros, |position, totals| {
            let along = |(vector, total): (usize, Number<'c>)| {
                let places = products.line(first, position, start + vector * tile.lanes);
                let line = products.load(&places);
                products.store(&places, &transforms[first].of_products(&line));
                total + line[1..].iter().fold(line[0].abs(), |sum, product| sum + product.abs())
            };
            totals.into_iter().enumerate().map(along).collect()
        });
        if transforms[second].is_identity() {
            return totals;
        }
        e.each((0, transforms[first].results), 1, |position| {
            e.each((0, tile.width()), tile.lanes, |output| {
                let places = products.line(second, position, start + output);
                products.store(&places, &transforms[second].of_products(&products.load(&places)));
            })
        });
        totals
    }

    /// The bound below which a result is small in each channel, and how many small ones spoil a pixel.
    fn vote(&self, totals: Vec<Number<'c>>) -> (Vec<Number<'c>>, Number<'c>) {
        let points: usize =
            self.kernel.transforms.iter().map(Transform::points_of_a_phase).product();
        let bound = |&total: &Number<'c>| {
            let bound = total * (SMALL / points as f64);
            bound.unless(bound.less(LEAST_BOUND), 0.0)
        };
        let bounds = Vec::from_iter(totals.iter().map(bound));
        let voters = count(bounds.iter().map(|bound| bound.greater(0.0)));
        let quorum = (voters + 1).binary("arith.shrui", 1).at_least(1);
        // The transforms spread an infinity or a NaN over the whole patch.
        let finite = count(totals.iter().map(|total| total.less(f64::from(f32::MAX) / MOST_GAIN)));
        (bounds, quorum.unless(finite.less(self.kernel.tile.width() as i64), 0))
    }

    /// One panel of a pixel, by the definition of the convolution.
    fn direct(
        &self,
        image: Index<'c>,
        [top, left]: [Index<'c>; 2],
        first_output: Index<'c>,
    ) -> Vec<Number<'c>> {
        let (kernel, frame, e, tile) = (self.kernel, self.frame, self.frame.e, self.kernel.tile);
        let outputs = (0..tile.vectors).map(|vector| first_output + vector * tile.lanes);
        let is_ragged = kernel.outputs.exact_div(&tile.width().into()).is_none();
        let mask = |output| is_ragged.then(|| frame.first_lanes(e.index(&kernel.outputs) - output));
        let outputs = Vec::from_iter(outputs.map(|output| (output, mask(output))));
        let Image { ref shape, taps, channels, .. } = kernel.image;
        let inside = |first: Index<'c>, axis: usize| {
            (first.max(0), (first + taps[axis]).min(&shape[axis + 1]))
        };
        // The taps of one row of the window are neighbours, in the input as in the weights.
        let (first, end) = inside(left, 1);
        e.fold(inside(top, 0), 1, vec![frame.splat(0.0); tile.vectors], |row, sums| {
            let data = kernel.image.at(image, [row, first]);
            let weights = ((row - top) * taps[1] + first - left) * channels;
            e.fold((0, (end - first).max(0) * channels), 1, sums, |k, sums| {
                let element = frame.inputs[0].load_spread(data + k);
                let add = |(&(output, mask), sum)| {
                    element.mul_add(self.taps(weights + k, output, mask), sum)
                };
                outputs.iter().zip(sums).map(add).collect()
            })
        })
    }

    /// A vector of the weights as they were, at row `k` of the depth.
    fn taps(&self, k: Index<'c>, output: Index<'c>, mask: Mask<'c>) -> Number<'c> {
        let (kernel, frame) = (self.kernel, self.frame);
        let in_panels = |width: usize| {
            let depth = kernel.image.taps[0] * kernel.image.taps[1] * kernel.image.channels;
            (output / width * depth + k) * width + output % width
        };
        let (input, at) = match kernel.form {
            WeightForm::Transformed { plain_width: None } => (2, k * &kernel.outputs + output),
            WeightForm::Transformed { plain_width: Some(width) } => (2, in_panels(width)),
            WeightForm::Taps { .. } => (1, in_panels(frame.lanes)),
        };
        frame.inputs[input].load_masked(at, mask)
    }
}

/// How many lanes of some masks are set, as a scalar.
fn count<'c>(masks: impl Iterator<Item = Number<'c>>) -> Number<'c> {
    let counts = masks.map(|mask| mask.convert(I32).lane_sum());
    counts.reduce(|sum, count| sum + count).expect("a tile has a vector")
}
