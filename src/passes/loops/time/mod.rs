//! Time tiling: takes several steps of a loop over arrays in one pass over memory.
//!
//! ```text
//! for step, row { .. }    =>    for block, phase, tile, window, step, row { .. }
//! ```
//!
//! The steps go in *blocks*. Within a block, a *window* of a few rows slides down the arrays and takes all the block's
//! steps while it is in the cache. Each element is still computed from the same values, so no bit changes.
//!
//! For a stencil, each statement lags behind the one before by the stencil's reach. The rows are cut into tiles, which
//! threads take in two phases. First each tile does all that it can by itself, which shrinks with the lag. Then the
//! wedges between the tiles are filled in.
//!
//! ```text
//!   later    /\ phase 1 /\          /\
//!           /  \  |    /  \        /  \
//!   steps  / 0  \ v   / 0  \  1   / 0  \
//!          ---------------- rows --------
//! ```
//!
//! In an elimination or a closure such as Floyd and Warshall's, a row depends on itself and on the step's *pivot* row.
//! The first phase then takes the block's pivot rows through its steps, and *records* each as it is when the step reads
//! it. The second takes the other rows through the block, a tile for each thread, and reads the records.

mod steps;
mod window;

use super::repeat;
use crate::analysis::{Facts, Intervals};
use crate::ir::expr::Formula;
use crate::ir::{CompareOp, Constant, Function, Inst, Op, Reason, Value};
use crate::passes::hoist_checks::Checks;
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::Processor;
use rustc_hash::FxHashMap;
use steps::{Buffer, Pivot, Step};
use window::Window;

/// A loop that is known to have fewer steps than this would not repay the copies into planes.
const FEW_STEPS: i64 = 4;
/// More steps to a block save next to no further traffic.
const MAX_BLOCK: i64 = 32;
/// This many tiles for each core can be shared out evenly, and the wedges between them stay a small part of the work.
const TILES_PER_CORE: i64 = 2;
/// Tiles grow with the arrays, so that there are no more than about this many for each core. Smaller tiles would
/// balance the load better, but have more boundaries.
const MAX_TILES_PER_CORE: i64 = 4 * TILES_PER_CORE;
/// The rows of a tile for each row by which its last statement lags.
const TILE_ROWS_PER_LAG: i64 = 4;
/// A window has at least this many rows, so that they share each pivot row and halo.
const WINDOW_ROWS: i64 = 4;
/// The most statements that one step may have. Each adds to the code, and in a stencil to the lag.
const MAX_STATEMENTS: i64 = 16;
/// The size of a row is capped at this when the tiles are sized, so that counting its bytes can't overflow.
const MAX_ROW_ELEMENTS: i64 = 1 << 40;
/// The work that a tile is declared to take, in simple instructions. The larger it is, the fewer tiles it takes
/// for threads to share them.
const TILE_WORK: i64 = 1 << 20;

pub fn run(f: &Function, processor: &Processor) -> Option<Function> {
    let carries_arrays = |op: &Op| matches!(op, Op::Loop { init, .. } if init.iter().any(|&first| f.is_array(first)));
    if !f.region_contains(Function::ROOT, &carries_arrays) {
        return None;
    }
    let intervals = Intervals::of_function(f);
    let mut loops = FxHashMap::default();
    Facts::walk(f, &intervals, &mut |facts, inst| {
        let Op::Loop { trips: Some(trips), ref init, .. } = *f.op(inst) else { return };
        let is_independent = |region| f.insts(region).iter().any(|&inst| matches!(f.op(inst), Op::Independent(_)));
        let may_be_large = |&array: &Value| {
            let size = f.constant_size(f.shape(array));
            size.is_none_or(|size| size.saturating_mul(f.scalar(array).bytes() as i64) > processor.tile_bytes())
        };
        let pays = f.integer(trips).is_none_or(|trips| trips >= FEW_STEPS) && init.iter().any(may_be_large);
        if !f.is_in_element(inst)
            && !f.ancestors(f.op(inst).regions()[0]).any(is_independent)
            && processor.decides(inst, "tile in time", pays)
            && let Some(step) = Step::of(f, facts, inst)
            && step.statements <= MAX_STATEMENTS
            && let Some(checks) = Checks::of(f, &intervals, inst)
        {
            loops.insert(inst, (step, checks));
        }
    });
    (!loops.is_empty()).then(|| rewrite(f, &mut TileTime { processor, loops }))
}

struct TileTime<'a> {
    processor: &'a Processor,
    loops: FxHashMap<Inst, (Step, Checks)>,
}

impl Pass for TileTime<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some((step, checks)) = self.loops.remove(&inst) else { return r.copy(self, inst) };
        let Op::Loop { trips: Some(trips), ref init, .. } = *r.old.op(inst) else {
            unreachable!("only loops are found")
        };
        checks.emit(r);
        let trips = r.get(trips);
        let zero = r.b.i64(0);
        let init = r.get_all(init);
        let trips = r.b.max(trips, zero);
        let mut buffers: Vec<Value> = step.buffers.iter().map(|buffer| into_planes(r, buffer, &init)).collect();
        let sizes = Sizes::of(r, self.processor, &step, &init);
        for &array in step.pivot.iter().flat_map(|pivot| &pivot.recorded) {
            let shape = [vec![sizes.block_steps], r.get_all(&r.old.shape(array)[1..])].concat();
            let records = r.b.zeros(r.old.scalar(array), &shape);
            r.b.set_reason(records, Reason::HasPivotRows);
            buffers.push(records);
        }
        let tiler = Tiler { inst, step: &step, sizes, trips, cores: self.processor.cores };
        let buffers = tiler.emit_blocks(r, &buffers);
        for (buffer, &storage) in step.buffers.iter().zip(&buffers) {
            for (age, &place) in (1..).zip(&buffer.carried) {
                let mut result = storage;
                if buffer.planes > 1 {
                    let shape = r.b.shape(init[place]).to_vec();
                    let plane = plane(r, trips, age, buffer.planes);
                    result = r.b.generate(&shape, |b, index| vec![b.index(storage, &[&[plane], index].concat())])[0];
                }
                r.set(r.old.results(inst)[place], result);
            }
        }
    }
}

/// The plane that holds, during the step `time`, the array that was made `age` steps earlier.
fn plane(r: &mut Rewriter, time: Value, age: i64, planes: i64) -> Value {
    let formula = Formula::new(&mut r.b, ());
    ((formula.expr(time) % planes + (planes - age)) % planes).value
}

/// The storage of `buffer` before the first step, with each of its initial arrays in the plane for its age.
fn into_planes(r: &mut Rewriter, buffer: &Buffer, init: &[Value]) -> Value {
    let newest = init[buffer.carried[0]];
    if buffer.planes == 1 {
        return newest;
    }
    let shape = [&[r.b.i64(buffer.planes)], r.b.shape(newest)].concat();
    let planes = r.b.generate(&shape, |b, index| {
        let mut element = b.zero(b.scalar(newest));
        for (age, &place) in (1..).zip(&buffer.carried) {
            let own = b.i64(buffer.planes - age);
            let is_own = b.compare(CompareOp::Eq, index[0], own);
            element = b.branch(is_own, |b| vec![b.index(init[place], &index[1..])], |_| vec![element])[0];
        }
        vec![element]
    })[0];
    r.b.set_reason(planes, Reason::HasPlanes);
    planes
}

/// The sizes of the tiling, which are computed at run time from the shapes of the arrays.
#[derive(Clone, Copy)]
struct Sizes {
    /// The rows of the longest array.
    rows: Value,
    block_steps: Value,
    tile_rows: Value,
    window_rows: Value,
}

impl Sizes {
    fn of(r: &mut Rewriter, processor: &Processor, step: &Step, arrays: &[Value]) -> Sizes {
        let mut layouts = Vec::new();
        for buffer in &step.buffers {
            let array = arrays[buffer.carried[0]];
            let element_bytes = buffer.planes * r.b.scalar(array).bytes() as i64;
            layouts.push((r.b.shape(array).to_vec(), element_bytes));
        }
        let formula = Formula::new(&mut r.b, ());
        let zero = formula.literal(Constant::i64(0));
        let mut rows = zero;
        // This counts one row of every plane of every buffer.
        let mut row_bytes = zero;
        for (shape, element_bytes) in layouts {
            let row_elements = shape[1..].iter().fold(zero + 1, |size, &extent| size * formula.expr(extent));
            rows = rows.max(formula.expr(shape[0]));
            row_bytes = row_bytes + row_elements.min(MAX_ROW_ELEMENTS) * element_bytes;
        }
        let rows_in = |bytes: i64| (zero + bytes) / row_bytes.max(1);
        let lag = step.lag();

        // All the rows that a window lags over stay in the second-level cache, as do the pivot rows of a block.
        let mut block_steps = (rows_in(processor.second_cache_bytes / 2) / lag.max(1)).max(FEW_STEPS);
        let least_tile_rows = rows_in(processor.tile_bytes() / 2).max(1);
        if lag > 0 {
            // A longer block needs higher tiles, and there must be enough of those for all cores.
            let wanted_tiles = TILES_PER_CORE * processor.cores;
            let steps_for_all_cores = (rows / (wanted_tiles * TILE_ROWS_PER_LAG * lag)).max(1);
            let is_single_tile = rows.le(least_tile_rows);
            block_steps = is_single_tile.select(zero + MAX_BLOCK, block_steps.min(steps_for_all_cores));
        }
        if step.pivot.is_some() {
            block_steps = block_steps.min(rows.max(1));
        }
        let block_steps = block_steps.min(processor.upper_limit(MAX_BLOCK));

        let rows_for_lag = block_steps * (TILE_ROWS_PER_LAG * lag);
        let tile_rows = rows_for_lag.max(least_tile_rows).max(rows / (MAX_TILES_PER_CORE * processor.cores));

        // A window fills three quarters of the first-level cache, and that of a stencil is twice as large.
        let cache_bytes = if lag > 0 { 2 * processor.first_cache_bytes } else { processor.first_cache_bytes };
        let window_rows = rows_in(cache_bytes * 3 / 4).max(processor.lower_limit(WINDOW_ROWS));
        Sizes {
            rows: rows.value,
            block_steps: block_steps.value,
            tile_rows: tile_rows.value,
            window_rows: window_rows.value,
        }
    }
}

/// Emits the loops that replace the loop `inst`.
struct Tiler<'a> {
    inst: Inst,
    step: &'a Step,
    sizes: Sizes,
    trips: Value,
    cores: i64,
}

/// Consecutive steps that are taken in one pass over memory.
#[derive(Clone, Copy)]
struct Block {
    first_step: Value,
    steps: Value,
}

/// The rows of a tile. At a statement that lags by `lag`, they go from `start + lag * start_slope` to
/// `end + lag * end_slope`.
#[derive(Clone, Copy)]
struct Tile {
    start: Value,
    end: Value,
    start_slope: Value,
    end_slope: Value,
    window_rows: Value,
}

impl Tiler<'_> {
    /// Emits the loops over blocks, phases and tiles, and returns the buffers after the last step.
    fn emit_blocks(&self, r: &mut Rewriter, buffers: &[Value]) -> Vec<Value> {
        let block_steps = self.sizes.block_steps;
        let blocks = r.b.formula([self.trips, block_steps], |[trips, block_steps]| {
            trips.eq(0).select(trips, (trips - 1) / block_steps + 1)
        });
        let rows_are_independent = self.step.reach == 0 && self.step.pivot.is_none();
        let phases = r.b.i64(if rows_are_independent { 1 } else { 2 });
        repeat(r, blocks, buffers, |r, block_number, buffers| {
            let first_step = r.b.mul(block_number, block_steps);
            let steps_left = r.b.sub(self.trips, first_step);
            let block = Block { first_step, steps: r.b.min(steps_left, block_steps) };
            repeat(r, phases, buffers, |r, phase, buffers| {
                // Only the count is used here, so any value will do as the number of the tile.
                let (tiles, _) = self.tile(r, block, phase, phase);
                repeat(r, tiles, buffers, |r, tile_number, buffers| {
                    let work = r.b.i64(TILE_WORK);
                    r.b.push(Op::Independent(work));
                    let (_, tile) = self.tile(r, block, phase, tile_number);
                    self.emit_windows(r, block, tile, buffers)
                })
            })
        })
    }

    /// Returns how many tiles `phase` has, and the tile that has that `number`.
    fn tile(&self, r: &mut Rewriter, block: Block, phase: Value, number: Value) -> (Value, Tile) {
        match &self.step.pivot {
            Some(pivot) => self.elimination_tile(r, pivot, block, phase, number),
            None => self.stencil_tile(r, phase, number),
        }
    }

    /// The first phase has one tile, which holds the block's pivot rows. The second has the rows above and below it.
    fn elimination_tile(
        &self,
        r: &mut Rewriter,
        pivot: &Pivot,
        block: Block,
        phase: Value,
        number: Value,
    ) -> (Value, Tile) {
        let first_pivot = r.polynomial(&pivot.first);
        let formula = Formula::new(&mut r.b, ());
        let [rows, tile_rows] = [self.sizes.rows, self.sizes.tile_rows].map(|value| formula.expr(value));
        let [first_step, steps] = [block.first_step, block.steps].map(|value| formula.expr(value));
        let number = formula.expr(number);
        let is_first_phase = formula.expr(phase).eq(0);
        let zero = rows.constant(0);

        let pivots_start = (formula.expr(first_pivot) + first_step).max(0).min(rows);
        let pivots_end = (formula.expr(first_pivot) + first_step + steps).max(pivots_start).min(rows);
        let tiles_above = if pivot.spares_earlier_rows { zero } else { (pivots_start + tile_rows - 1) / tile_rows };
        let count = is_first_phase.select(zero + 1, tiles_above + (rows - pivots_end + tile_rows - 1) / tile_rows);
        let start = number.lt(tiles_above).select(number * tile_rows, pivots_end + (number - tiles_above) * tile_rows);
        let end = (start + tile_rows).min(number.lt(tiles_above).select(pivots_start, rows));
        let tile = Tile {
            start: is_first_phase.select(pivots_start, start).value,
            end: is_first_phase.select(pivots_end, end).value,
            start_slope: zero.value,
            end_slope: zero.value,
            // The pivot rows depend on each other, so they all take a step before any takes the next.
            window_rows: is_first_phase.select(steps, formula.expr(self.sizes.window_rows)).value,
        };
        (count.value, tile)
    }

    /// The tiles of the first phase shrink wherever they have a neighbour. Those of the second start empty at each
    /// boundary, and grow to fill the wedge there.
    fn stencil_tile(&self, r: &mut Rewriter, phase: Value, number: Value) -> (Value, Tile) {
        let formula = Formula::new(&mut r.b, ());
        let rows = formula.expr(self.sizes.rows);
        let number = formula.expr(number);
        let is_first_phase = formula.expr(phase).eq(0);
        let zero = rows.constant(0);

        // The tiles are of one size, which is no less than was asked for, and each core gets as many as the others.
        let most_tiles = (rows / formula.expr(self.sizes.tile_rows)).max(1);
        let tiles = most_tiles.lt(self.cores).select(most_tiles, most_tiles - most_tiles % self.cores);
        let tile_rows = rows / tiles;
        let is_last = (number + 1).eq(tiles);
        let start = number * tile_rows;
        let end = is_last.select(rows, (number + 1) * tile_rows);
        let start_slope = number.eq(0).select(zero, zero + 1);
        let end_slope = is_last.select(zero, zero - 1);
        let count = is_first_phase.select(tiles, tiles - 1);
        let tile = Tile {
            start: is_first_phase.select(start, end).value,
            end: end.value,
            start_slope: is_first_phase.select(start_slope, zero - 1).value,
            end_slope: is_first_phase.select(end_slope, zero + 1).value,
            window_rows: self.sizes.window_rows,
        };
        (count.value, tile)
    }

    /// Slides a window down `tile`, and takes all the steps of `block` at each place.
    fn emit_windows(&self, r: &mut Rewriter, block: Block, tile: Tile, buffers: &[Value]) -> Vec<Value> {
        let formula = Formula::new(&mut r.b, ());
        let height = formula.expr(tile.window_rows);
        // A window is where its first statement is, so it goes on until the last has reached the tile's end.
        let overrun = formula.expr(block.steps) * self.step.lag() * (formula.expr(tile.end_slope) + 1);
        let length = formula.expr(tile.end) - formula.expr(tile.start) + overrun;
        let windows = ((length + height - 1) / height).value;
        repeat(r, windows, buffers, |r, window_number, buffers| {
            let offset = r.b.mul(window_number, tile.window_rows);
            let top = r.b.add(tile.start, offset);
            repeat(r, block.steps, buffers, |r, step_in_block, buffers| {
                let time = r.b.add(block.first_step, step_in_block);
                let lag_per_step = r.b.i64(self.step.lag());
                let window = Window {
                    step: self.step,
                    tile,
                    top,
                    time,
                    step_in_block,
                    lag: r.b.mul(step_in_block, lag_per_step),
                    buffers: buffers.to_vec(),
                    starts: FxHashMap::default(),
                };
                window.take_step(r, r.old.op(self.inst).regions()[0])
            })
        })
    }
}
