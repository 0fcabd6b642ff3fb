//! Tile sizes and blocking. These change speed, and no more than the rounding of results.

use knok_run_ir::schedule::{MAX_TILE_ROWS, MAX_TILE_VECTORS, Schedule};
use knok_run_ir::{Dim, ElementType};
use knok_run_runtime::CpuTarget;

use super::tile::Tile;

/// What a size that is only known at run time is planned for.
const TYPICAL_SIZE: i64 = 64;

/// What a picture's height and width are planned for, if only the call tells them.
pub(super) const TYPICAL_PICTURE: i64 = 224;

/// Elements that stay in the second-level cache of any current core, beside what streams through.
const CACHED_ELEMENTS: usize = 32 << 10;

/// The weights of one pass. Those of the next are fetched beside them.
const PASS_ELEMENTS: usize = 32 << 10;

/// Tiles of rows that share one reading of the weights. The upper bound also limits the scratch.
const LEAST_BLOCK_TILES: usize = 24;
pub(super) const MOST_BLOCK_TILES: usize = 48;

/// Prefetches that are spaced for this many tiles also serve any more.
pub(super) const USUAL_TILES: usize = 8;

/// A core does this many multiply-adds while it passes over one element in memory.
pub(super) const PRODUCTS_PER_ELEMENT: usize = 32;

pub(super) fn estimate(size: &Dim) -> usize {
    estimate_with(size, TYPICAL_SIZE)
}

/// `size` if each of its symbols is `typical`.
pub(crate) fn estimate_with(size: &Dim, typical: i64) -> usize {
    let sizes = size.symbols().into_iter().map(|name| (name, typical)).collect();
    size.substitute(&sizes).as_usize().unwrap_or(typical as usize).max(1)
}

/// The hinted register tile, or else the one that covers `rows` by `columns` in the
/// fewest cycles.
pub(super) fn tile(rows: &Dim, columns: &Dim, hint: Schedule, cpu: &CpuTarget) -> Tile {
    tile_of_lanes(rows, columns, hint, [cpu.lanes, cpu.registers])
}

fn tile_of_lanes(
    rows: &Dim,
    columns: &Dim,
    hint: Schedule,
    [lanes, registers]: [usize; 2],
) -> Tile {
    if let Some([rows, vectors]) = hint.tile {
        return Tile { rows, vectors, lanes };
    }
    // A run-time size is taken to be large, since no remainder can be planned for.
    let multiple_of_every_tile = 840 * lanes;
    let known = |size: &Dim| size.as_usize().unwrap_or(multiple_of_every_tile);
    let (rows, columns) = (known(rows), known(columns).div_ceil(lanes));
    let cost = |tile: &Tile| {
        // In tenths of a load or multiply-add, of which a core starts two a cycle. A sum is ready
        // again after four cycles. Vectors come from further away than broadcasts do.
        let busy = (tile.rows * tile.vectors).max(tile.rows + tile.vectors).max(8);
        let step = 10 * busy + tile.rows + 5 * tile.vectors;
        rows.div_ceil(tile.rows) as u128 * columns.div_ceil(tile.vectors) as u128 * step as u128
    };
    let tiles = (1..=MAX_TILE_VECTORS).flat_map(|vectors| {
        let most_rows = ((registers - vectors - 1) / vectors).min(MAX_TILE_ROWS);
        (1..=most_rows).map(move |rows| Tile { rows, vectors, lanes })
    });
    tiles.min_by_key(cost).unwrap_or(Tile { rows: 1, vectors: 1, lanes })
}

/// The blocking of a GEMM. A panel is as many columns as a tile is wide.
#[derive(Clone, Debug)]
pub(super) struct GemmSchedule {
    pub tile: Tile,
    /// Whether each tile of rows meets all panels in turn, and not each panel all rows.
    pub rows_outermost: bool,
    /// The most tiles of rows that share one reading of the weights.
    pub most_block_tiles: Dim,
    /// The tiles of a block that its prefetches are spaced for.
    pub usual_tiles: usize,
    /// Whether tiles of two heights cover the rows. A constant number has a tile that suits it.
    pub fits_rows: bool,
    /// A deep panel is taken in several passes over the rows, so that each part stays cached.
    pub passes: Dim,
}

pub(super) struct GemmSizes<'a> {
    pub rows: &'a Dim,
    /// Those of one group.
    pub columns: &'a Dim,
    pub groups: usize,
    /// The depth is `taps` runs of `run` elements.
    pub taps: &'a Dim,
    pub run: &'a Dim,
    pub fresh_per_row: &'a Dim,
    /// For weights that are widened a pass at a time: what the depth of a pass is a multiple of.
    pub widened_in: Option<usize>,
    pub accumulators: ElementType,
}

impl GemmSchedule {
    /// The schedule, and into how many taps each run must be cut so that a pass is whole taps.
    pub fn new(sizes: &GemmSizes, hint: Schedule, cpu: &CpuTarget) -> (Self, usize) {
        let lanes = cpu.lanes_of(sizes.accumulators);
        let tile = tile_of_lanes(sizes.rows, sizes.columns, hint, [lanes, cpu.registers]);
        let tiles = estimate(sizes.rows).div_ceil(tile.rows);
        let panels = estimate(sizes.columns).div_ceil(tile.width()).saturating_mul(sizes.groups);
        let panel = estimate(&(sizes.taps * sizes.run)).saturating_mul(tile.width());

        // Weights that stay cached are best read many times, so that data is read and written once,
        // in order. Otherwise a block of rows stays cached while the weights stream past.
        let many_rows = tiles > panels || sizes.rows.as_constant().is_none();
        let rows_outermost = panel.saturating_mul(panels) <= CACHED_ELEMENTS
            && many_rows
            && sizes.widened_in.is_none();
        let cached_tiles =
            2 * CACHED_ELEMENTS / estimate(sizes.fresh_per_row).saturating_mul(tile.rows);
        let most = PASS_ELEMENTS / tile.width();
        let (passes, run_pieces) = match sizes.widened_in {
            Some(unit) => {
                let units = estimate(sizes.run) / unit;
                let passes = (1..units)
                    .find(|&passes| units.is_multiple_of(passes) && units / passes * unit <= most);
                (passes.unwrap_or(units), passes.unwrap_or(units))
            }
            None if rows_outermost
                || sizes.rows.as_usize().is_some_and(|rows| rows <= tile.rows) =>
            {
                (1, 1)
            }
            None => cut_depth(sizes, most).unwrap_or((1, 1)),
        };
        let schedule = Self {
            tile,
            rows_outermost,
            most_block_tiles: cached_tiles.clamp(LEAST_BLOCK_TILES, MOST_BLOCK_TILES).into(),
            usual_tiles: if sizes.rows.as_constant().is_some() {
                tiles.min(USUAL_TILES)
            } else {
                USUAL_TILES
            },
            fits_rows: sizes.rows.as_constant().is_none(),
            passes: passes.into(),
        };
        (schedule, run_pieces)
    }
}

/// The passes and run pieces that cut a constant depth into equal parts of at most `most`.
fn cut_depth(sizes: &GemmSizes, most: usize) -> Option<(usize, usize)> {
    let (taps, run) = (sizes.taps.as_usize()?, sizes.run.as_usize()?);
    if run <= most {
        let taps_per_pass = (1..=most / run.max(1)).rfind(|&count| taps.is_multiple_of(count))?;
        return Some((taps / taps_per_pass, 1));
    }
    let piece = (most / 4..=most).rfind(|&length| run.is_multiple_of(length))?;
    Some((taps * (run / piece), run / piece))
}
