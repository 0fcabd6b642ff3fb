//! Tile sizes, blocking and the split over threads. These change speed, and no more than
//! the rounding of results.

use knok_run_ir::Dim;
use knok_run_runtime::CpuTarget;

use super::tile::Tile;
use crate::mlir::Index;

/// What a size that is only known at run time is planned for.
const TYPICAL_SIZE: i64 = 64;

/// Elements that stay in the second-level cache of any current core, beside what streams through.
const CACHED_ELEMENTS: usize = 32 << 10;

/// The weights of one pass. Those of the next are fetched beside them.
const PASS_ELEMENTS: usize = 32 << 10;

/// Tiles of rows that share one reading of the weights. The upper bound also limits the scratch.
const LEAST_BLOCK_TILES: usize = 24;
const MOST_BLOCK_TILES: usize = 48;

/// Enough workgroups that threads finish together, whatever their number.
const WANTED_WORKGROUPS: usize = 64;

/// Fewer multiply-adds than this do not pay for handing out a workgroup.
const LEAST_PRODUCTS: usize = 1 << 19;

/// Fetching a weight from memory takes as long as using it for this many rows.
const ROWS_PER_FETCH: usize = 16;

/// The least work of a workgroup, in elements, for kernels that only pass over memory.
pub(super) const LEAST_ELEMENTS: usize = 8 << 10;

/// Each row of a tile holds an address, and there are few general registers.
const MAX_TILE_ROWS: usize = 8;
const MAX_TILE_VECTORS: usize = 4;

pub(super) fn estimate(size: &Dim) -> usize {
    let typical = size.symbols().into_iter().map(|name| (name, TYPICAL_SIZE)).collect();
    size.substitute(&typical).as_usize().unwrap_or(TYPICAL_SIZE as usize).max(1)
}

/// How many rows of `row_cost` elements one workgroup takes.
pub(super) fn rows_per_workgroup(row_cost: &Dim) -> usize {
    LEAST_ELEMENTS.div_ceil(estimate(row_cost))
}

/// The register tile that covers `rows` by `columns` in the fewest cycles.
pub(super) fn tile(
    rows: &Dim,
    columns: &Dim,
    vectors: std::ops::RangeInclusive<usize>,
    cpu: &CpuTarget,
) -> Tile {
    // A run-time size is taken to be large, since no remainder can be planned for.
    let multiple_of_every_tile = 840 * cpu.lanes;
    let known = |size: &Dim| size.as_usize().unwrap_or(multiple_of_every_tile);
    let (rows, columns) = (known(rows), known(columns).div_ceil(cpu.lanes));
    let cost = |tile: &Tile| {
        // In tenths of a load or multiply-add, of which a core starts two a cycle. A sum is ready
        // again after four cycles. Vectors come from further away than broadcasts do.
        let busy = (tile.rows * tile.vectors).max(tile.rows + tile.vectors).max(8);
        let step = 10 * busy + tile.rows + 5 * tile.vectors;
        rows.div_ceil(tile.rows) as u128 * columns.div_ceil(tile.vectors) as u128 * step as u128
    };
    let tiles = vectors.flat_map(|vectors| {
        let most_rows = ((cpu.registers - vectors - 1) / vectors).min(MAX_TILE_ROWS);
        (1..=most_rows).map(move |rows| Tile { rows, vectors, lanes: cpu.lanes })
    });
    tiles.min_by_key(cost).unwrap_or(Tile { rows: 1, vectors: 1, lanes: cpu.lanes })
}

/// How a matrix product is cut up. A panel is as many columns as a tile is wide.
#[derive(Debug)]
pub(super) struct GemmSchedule {
    pub tile: Tile,
    /// Whether each tile of rows meets all panels in turn, and not each panel all rows.
    pub rows_outermost: bool,
    /// The most tiles of rows that share one reading of the weights.
    pub most_block_tiles: usize,
    /// The multiply-adds of one row with one panel.
    row_products: usize,
    /// A deep panel is taken in several passes over the rows, so that each part stays cached.
    pub passes: usize,
    /// Each run is cut into this many taps, so that a pass can be a whole number of taps.
    pub run_pieces: usize,
}

pub(super) struct GemmSizes<'a> {
    pub rows: &'a Dim,
    pub columns: &'a Dim,
    /// The depth is `taps` runs of `run` elements.
    pub taps: &'a Dim,
    pub run: &'a Dim,
    pub fresh_per_row: &'a Dim,
    /// For weights that are widened a pass at a time: what the depth of a pass is a multiple of.
    pub widened_in: Option<usize>,
}

/// The rows and panels of one workgroup. They follow the sizes of each call.
#[derive(Clone, Copy)]
pub(super) struct Share<'c> {
    pub tiles: Index<'c>,
    pub panels: Index<'c>,
}

impl GemmSchedule {
    pub fn new(sizes: &GemmSizes, cpu: &CpuTarget) -> Self {
        let tile = tile(sizes.rows, sizes.columns, 1..=MAX_TILE_VECTORS, cpu);
        let tiles = estimate(sizes.rows).div_ceil(tile.rows);
        let panels = estimate(sizes.columns).div_ceil(tile.width());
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
        Self {
            tile,
            rows_outermost,
            most_block_tiles: cached_tiles.clamp(LEAST_BLOCK_TILES, MOST_BLOCK_TILES),
            row_products: panel,
            passes,
            run_pieces,
        }
    }

    pub fn share<'c>(&self, rows: Index<'c>, panels: Index<'c>, matrices: Index<'c>) -> Share<'c> {
        let (e, tiles) = (rows.e, rows.div_ceil(self.tile.rows));
        let wanted_tiles = tiles * panels * matrices / WANTED_WORKGROUPS;
        let least_rows = e.index(LEAST_PRODUCTS.div_ceil(self.row_products));
        if self.rows_outermost {
            let (panels, least_tiles) = (panels.max(1), least_rows.div_ceil(self.tile.rows));
            return Share {
                tiles: tiles.even_share(wanted_tiles.max(least_tiles) / panels),
                panels,
            };
        }
        let tiles = tiles.even_share(e.index(self.most_block_tiles));
        let least_panels = least_rows / (tiles * self.tile.rows).max(ROWS_PER_FETCH);
        Share { tiles, panels: panels.even_share((wanted_tiles / tiles).max(least_panels)) }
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
