//! The cost model that picks a convolution's transform, or leaves it to the direct kernel.

use knok_run_ir::schedule::{Algorithm, Schedule};
use knok_run_ir::{Dim, WindowAxis};
use knok_run_runtime::CpuTarget;

use super::image::Image;
use super::transform::Transform;
use super::{WeightForm, Winograd, taps};
use crate::cpu::schedule::{self, USUAL_TILES, estimate};
use crate::kernel::Epilogue;

/// With fewer channels in or out, the transforms cost more than they save.
const LEAST_CHANNELS: usize = 16;

/// Transformed weights that stay in the second-level cache.
const CACHED_WEIGHTS: usize = 160 << 10;

/// The transformed data of a block: beside cached weights, and where they stream past it once.
const SMALL_BLOCK_ELEMENTS: usize = 48 << 10;
const LARGE_BLOCK_ELEMENTS: usize = 240 << 10;
const MOST_BLOCK_PATCHES: usize = 56;

/// The products of a block with one panel.
const MOST_PRODUCTS: usize = 160 << 10;

/// A core does this many multiply-adds while one weight comes from memory.
const PRODUCTS_PER_WEIGHT: f64 = 28.0;

/// A smaller gain does not pay for the larger weights and the longer compile.
const MOST_TIME: f64 = 0.9;

/// The fastest kernel that `hint` allows. Without a hint, it must be likely to beat the direct one.
pub(super) fn fastest(
    shape: &[Dim],
    window: &[WindowAxis],
    outputs: usize,
    hint: Schedule,
    cpu: &CpuTarget,
) -> Option<Winograd> {
    let image = Image::new(shape, window)?;
    let is_hinted = hint.algorithm.is_some();
    if !is_hinted && image.channels.min(outputs) < LEAST_CHANNELS {
        return None;
    }
    let is_allowed = |own: &Algorithm| hint.algorithm.is_none_or(|hint| hint == *own);
    let algorithms = Algorithm::WINOGRAD.into_iter().filter(is_allowed);
    let mut forms = Vec::new();
    for algorithm in algorithms.filter(|own| own.suits(window)) {
        let side = algorithm.patch_side()?;
        let along = |axis: usize| Transform::new(side, image.taps[axis], image.window[axis].stride);
        forms.push(([along(0)?, along(1)?], WeightForm::Transformed { plain_width: None }));
        let is_plain = image.taps == [taps::TAPS; 2] && window.iter().all(|axis| axis.stride == 1);
        if is_plain && side == Transform::fused().results {
            let form = WeightForm::Taps { points: taps::points_together(cpu) };
            forms.push(([Transform::fused(), Transform::fused()], form));
        }
    }
    let tile = schedule::tile(&Dim::symbol("any"), &outputs.into(), hint, cpu);
    let kernels = forms.into_iter().filter_map(|(transforms, form)| {
        let (image, outputs, epilogue) = (image.clone(), outputs.into(), Epilogue::default());
        let (block_patches, usual_tiles) = (0, 0);
        Winograd { image, outputs, transforms, form, tile, block_patches, usual_tiles, epilogue }
            .blocked()
    });
    let time = |kernel: &Winograd| kernel.time(image.typical_patches(kernel.patch()));
    let kernel = kernels.min_by(|a, b| time(a).total_cmp(&time(b)))?;
    let direct = kernel.direct_time(image.typical_patches([1, 1]));
    (is_hinted || time(&kernel) < MOST_TIME * direct).then_some(kernel)
}

impl Winograd {
    fn caches_weights(&self) -> bool {
        self.matrices() * self.image.channels * estimate(&self.outputs) <= CACHED_WEIGHTS
    }

    /// With the size of its blocks, if there is room for one.
    fn blocked(self) -> Option<Self> {
        let (tile, is_cached) = (self.tile, self.caches_weights());
        let room = if is_cached { SMALL_BLOCK_ELEMENTS } else { LARGE_BLOCK_ELEMENTS };
        let rows = room / self.image.channels.next_multiple_of(tile.lanes).max(1);
        let patches =
            (rows.min(MOST_PRODUCTS / tile.width()) / self.points()).min(MOST_BLOCK_PATCHES);
        let (least, unit) = match self.form {
            WeightForm::Transformed { .. } => (tile.rows, if is_cached { tile.rows } else { 1 }),
            // Weights that stay cached cost less to fetch than to transform.
            WeightForm::Taps { .. } if is_cached => return None,
            WeightForm::Taps { .. } => (taps::PATCHES, taps::PATCHES),
        };
        let block_patches = patches / unit * unit;
        let usual_rows = (self.image.typical_patches(self.patch()) as usize).min(block_patches);
        let usual_tiles = usual_rows.div_ceil(tile.rows).min(USUAL_TILES);
        (block_patches >= least).then_some(Self { block_patches, usual_tiles, ..self })
    }

    /// The fewest pixels for which it beats the direct kernel, if a call with fewer would lose much.
    ///
    /// Pictures are seldom that small, and the second kernel would add a tenth to their models' compile time.
    pub(super) fn least_pixels(&self) -> Option<usize> {
        let symbolic = self.image.sides().into_iter().filter(|side| side.as_usize().is_none());
        if symbolic.count() != 1 || self.caches_weights() {
            return None;
        }
        (1..=self.image.typical_patches([1, 1]) as usize).find(|&pixels| {
            let patches = pixels.div_ceil(self.patch().iter().product());
            self.time(patches as f64) < self.direct_time(pixels as f64)
        })
    }

    fn direct_time(&self, pixels: f64) -> f64 {
        let taps = (self.image.taps[0] * self.image.taps[1]) as f64;
        overlapped(taps * pixels, taps * PRODUCTS_PER_WEIGHT)
    }

    /// In multiply-adds, for each pair of an input and an output channel.
    fn time(&self, patches: f64) -> f64 {
        /// The multiply-adds that transforming one element takes as long as.
        const TRANSFORM: f64 = 10.0;
        /// Those that loading and transforming the taps of one tile takes as long as.
        const TILE_OF_TAPS: f64 = 20.0;
        let blocks =
            if self.caches_weights() { 1.0 } else { (patches / self.block_patches as f64).ceil() };
        let transforms =
            TRANSFORM / self.image.channels as f64 + TRANSFORM / estimate(&self.outputs) as f64;
        let (rows, weights) = match self.form {
            WeightForm::Transformed { .. } => (patches.max(self.tile.rows as f64), self.matrices()),
            WeightForm::Taps { points } => {
                let tiles = (patches / taps::PATCHES as f64).ceil();
                (tiles * (taps::PATCHES as f64 + TILE_OF_TAPS / points as f64), taps::TAPS.pow(2))
            }
        };
        let arithmetic = self.points() as f64 * rows * (1.0 + transforms);
        overlapped(arithmetic, weights as f64 * blocks * PRODUCTS_PER_WEIGHT)
    }
}

/// The time of arithmetic during which weights are fetched. The two never overlap fully.
fn overlapped(arithmetic: f64, fetching: f64) -> f64 {
    arithmetic.max(fetching) + arithmetic.min(fetching) / 4.0
}
