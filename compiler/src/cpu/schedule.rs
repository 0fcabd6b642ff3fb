//! Tile sizes, blocking and the split over threads. These change speed, and no more than
//! the rounding of results.

use knok_run_ir::Dim;
use knok_run_runtime::CpuTarget;

use super::tile::Tile;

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

/// The same, in elements, for kernels that only pass over memory.
const LEAST_ELEMENTS: usize = 8 << 10;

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
    /// Rows and panels of one workgroup.
    pub block_rows: usize,
    pub block_panels: usize,
    /// Whether each tile of rows meets all panels in turn, and not each panel all rows.
    pub rows_outermost: bool,
    /// A deep panel is taken in several passes over the rows, so that each part stays cached.
    pub passes: usize,
    /// Each run is cut into this many taps, so that a pass can be a whole number of taps.
    pub run_pieces: usize,
}

pub(super) struct GemmSizes<'a> {
    pub matrices: &'a Dim,
    pub rows: &'a Dim,
    pub columns: &'a Dim,
    /// The depth is `taps` runs of `run` elements.
    pub taps: &'a Dim,
    pub run: &'a Dim,
    pub fresh_per_row: &'a Dim,
}

impl GemmSchedule {
    pub fn new(sizes: &GemmSizes, cpu: &CpuTarget) -> Self {
        let tile = tile(sizes.rows, sizes.columns, 1..=MAX_TILE_VECTORS, cpu);
        let tiles = estimate(sizes.rows).div_ceil(tile.rows);
        let panels = estimate(sizes.columns).div_ceil(tile.width());
        let panel = estimate(&(sizes.taps * sizes.run)) * tile.width();
        let all_tiles = (tiles * panels).saturating_mul(estimate(sizes.matrices));
        let workgroup_tiles =
            (all_tiles / WANTED_WORKGROUPS).max(LEAST_PRODUCTS.div_ceil(panel * tile.rows));

        // Weights that stay cached are best read many times, so that data is read and written once,
        // in order. Otherwise a block of rows stays cached while the weights stream past.
        let rows_outermost = panel.saturating_mul(panels) <= CACHED_ELEMENTS && tiles > panels;
        let (block_tiles, block_panels) = if rows_outermost {
            (even_share(tiles, workgroup_tiles / panels), panels)
        } else {
            let cached_tiles = 2 * CACHED_ELEMENTS / (estimate(sizes.fresh_per_row) * tile.rows);
            let block_tiles =
                even_share(tiles, cached_tiles.clamp(LEAST_BLOCK_TILES, MOST_BLOCK_TILES));
            (block_tiles, even_share(panels, workgroup_tiles / block_tiles))
        };
        let is_reread = !rows_outermost && block_tiles > 1;
        let (passes, run_pieces) =
            cut_depth(sizes, PASS_ELEMENTS / tile.width()).filter(|_| is_reread).unwrap_or((1, 1));
        Self {
            tile,
            block_rows: block_tiles * tile.rows,
            block_panels,
            rows_outermost,
            passes,
            run_pieces,
        }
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

/// A share of at most `most` that cuts `total` into parts as equal as can be.
fn even_share(total: usize, most: usize) -> usize {
    total.div_ceil(total.div_ceil(most.max(1)))
}
