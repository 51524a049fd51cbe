//! Takes several steps of a loop over arrays in one pass over memory.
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
use crate::ir::expr::{Expr, Formula};
use crate::ir::{BinaryOp, CompareOp, Constant, Function, Inst, Op, Reason, Value};
use crate::passes::hoist_checks::Checks;
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::Processor;
use rustc_hash::FxHashMap;
use steps::{Buffer, Step};
use window::Window;

/// A loop that is known to have fewer steps than this would not repay the copies into planes.
const FEW_STEPS: i64 = 4;
/// More steps to a block save next to no further traffic.
const MAX_BLOCK: i64 = 32;
/// So many tiles share out evenly, and leave the wedges between them a small part.
const TILES_PER_CORE: i64 = 2;
/// The rows of a tile for each row by which its last statement lags.
const TILE_ROWS_PER_LAG: i64 = 4;
/// A window has at least this many rows, so that they share each pivot row and halo.
const WINDOW_ROWS: i64 = 4;
const MAX_STATEMENTS: i64 = 16;

pub fn run(f: &Function, processor: &Processor) -> Option<Function> {
    let carries_arrays = |op: &Op| matches!(op, Op::Loop { init, .. } if init.iter().any(|&first| f.is_array(first)));
    if !f.region_contains(Function::ROOT, &carries_arrays) {
        return None;
    }
    let (intervals, mut loops) = (Intervals::of_function(f), FxHashMap::default());
    Facts::walk(f, &intervals, &mut |facts, inst| {
        let Op::Loop { trips: Some(trips), ref init, .. } = *f.op(inst) else { return };
        let is_independent = |region| f.insts(region).iter().any(|&inst| matches!(f.op(inst), Op::Independent(_)));
        let may_be_large = |&array: &Value| {
            let size = f.constant_size(f.shape(array));
            size.is_none_or(|size| size.saturating_mul(f.scalar(array).bytes() as i64) > processor.tile_bytes())
        };
        let pays = f.integer(trips).is_none_or(|trips| trips >= FEW_STEPS) && init.iter().any(may_be_large);
        if !f.in_parallel(f.region_of(inst))
            && !f.ancestors(f.op(inst).regions()[0]).any(is_independent)
            && processor.decides(inst, "tile in time", pays)
            && let Some(step) = Step::of(f, facts, inst).filter(|step| step.statements <= MAX_STATEMENTS)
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
        let (trips, zero, init) = (r.get(trips), r.b.i64(0), r.get_all(init));
        let trips = r.b.binary(BinaryOp::Max, trips, zero);
        let mut buffers: Vec<Value> = step.buffers.iter().map(|buffer| into_planes(r, buffer, &init)).collect();
        let sizes = Sizes::of(r, self.processor, &step, &init);
        for &array in step.pivot.iter().flat_map(|pivot| &pivot.recorded) {
            let shape = [vec![sizes.block], r.get_all(&r.old.shape(array)[1..])].concat();
            let records = r.b.zeros(r.old.scalar(array), &shape);
            r.b.set_reason(records, Reason::HasPivotRows);
            buffers.push(records);
        }
        let buffers = Tiler { inst, step: &step, sizes, trips, cores: self.processor.cores }.blocks(r, &buffers);
        for (buffer, &array) in step.buffers.iter().zip(&buffers) {
            for (age, &place) in (1..).zip(&buffer.carried) {
                let mut result = array;
                if buffer.planes > 1 {
                    let (shape, plane) = (r.b.shape(init[place]).to_vec(), plane(r, trips, age, buffer.planes));
                    result = r.b.generate(&shape, |b, index| vec![b.index(array, &[&[plane], index].concat())])[0];
                }
                r.set(r.old.results(inst)[place], result);
            }
        }
    }
}

/// The plane that has, at that `time`, the array of that `age`.
fn plane(r: &mut Rewriter, time: Value, age: i64, planes: i64) -> Value {
    let formula = Formula::new(&mut r.b, ());
    ((formula.expr(time) % planes + (planes - age)) % planes).value
}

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

/// All but `block` are in rows.
#[derive(Clone, Copy)]
struct Sizes {
    rows: Value,
    /// The steps of a block.
    block: Value,
    tile: Value,
    window: Value,
}

impl Sizes {
    fn of(r: &mut Rewriter, processor: &Processor, step: &Step, arrays: &[Value]) -> Sizes {
        let shapes: Vec<(Vec<Value>, i64)> = step
            .buffers
            .iter()
            .map(|buffer| {
                let array = arrays[buffer.carried[0]];
                (r.b.shape(array).to_vec(), buffer.planes * r.b.scalar(array).bytes() as i64)
            })
            .collect();
        let formula = Formula::new(&mut r.b, ());
        let zero = formula.literal(Constant::i64(0));
        let (mut rows, mut row_bytes) = (zero, zero);
        for (shape, bytes) in shapes {
            let size = shape[1..].iter().fold(zero + 1, |size, &extent| size * formula.expr(extent));
            (rows, row_bytes) = (rows.max(formula.expr(shape[0])), row_bytes + size.min(1 << 40) * bytes);
        }
        let fitting = |bytes: i64| (zero + bytes) / row_bytes.max(1);
        let (lag, tiles) = (step.statements * step.reach, TILES_PER_CORE * processor.cores);
        // All that a window lags over stays in the second-level cache, as do the pivot rows of a block.
        let mut block = (fitting(processor.second_cache_bytes / 2) / lag.max(1)).max(FEW_STEPS);
        let least_tile = fitting(processor.tile_bytes() / 2).max(1);
        if lag > 0 {
            let for_all_cores = (rows / (tiles * TILE_ROWS_PER_LAG * lag)).max(1);
            block = rows.le(least_tile).select(zero + MAX_BLOCK, block.min(for_all_cores));
        }
        if step.pivot.is_some() {
            block = block.min(rows.max(1));
        }
        let block = block.min(processor.scaled_down(MAX_BLOCK));
        let tile = (block * (TILE_ROWS_PER_LAG * lag)).max(least_tile).max(rows / (4 * tiles));
        let window = fitting(processor.first_cache_bytes * if lag > 0 { 2 } else { 1 } * 3 / 4)
            .max(processor.scaled(WINDOW_ROWS));
        Sizes { rows: rows.value, block: block.value, tile: tile.value, window: window.value }
    }
}

struct Tiler<'a> {
    inst: Inst,
    step: &'a Step,
    sizes: Sizes,
    trips: Value,
    cores: i64,
}

/// The rows of a tile. At a statement that lags by `lag`, they go from `start + lag * start_slope` to
/// `end + lag * end_slope`.
#[derive(Clone, Copy)]
struct Tile {
    start: Value,
    end: Value,
    start_slope: Value,
    end_slope: Value,
    /// The rows of each of its windows.
    window: Value,
}

impl Tiler<'_> {
    fn blocks(&self, r: &mut Rewriter, buffers: &[Value]) -> Vec<Value> {
        let formula = Formula::new(&mut r.b, ());
        let (trips, block) = (formula.expr(self.trips), formula.expr(self.sizes.block));
        let count = trips.eq(0).select(trips, (trips - 1) / block + 1).value;
        let phases = r.b.i64(if self.step.reach > 0 || self.step.pivot.is_some() { 2 } else { 1 });
        repeat(r, count, buffers, |r, number, buffers| {
            let first = r.b.mul(number, self.sizes.block);
            let left = r.b.sub(self.trips, first);
            let times = [first, r.b.binary(BinaryOp::Min, left, self.sizes.block)];
            repeat(r, phases, buffers, |r, phase, buffers| {
                let (count, _) = self.tile(r, phase, phase, times);
                repeat(r, count, buffers, |r, number, buffers| {
                    let work = r.b.i64(1 << 20);
                    r.b.push(Op::Independent(work));
                    let (_, tile) = self.tile(r, phase, number, times);
                    self.windows(r, tile, times, buffers)
                })
            })
        })
    }

    /// How many tiles a phase has, and the one of that number. `times` are the first step, and how many there are.
    fn tile(&self, r: &mut Rewriter, phase: Value, number: Value, times: [Value; 2]) -> (Value, Tile) {
        let pivot = self.step.pivot.as_ref().map(|pivot| (r.polynomial(&pivot.first), pivot.spares_earlier_rows));
        let formula = Formula::new(&mut r.b, ());
        let [rows, size, number, first, steps] =
            [self.sizes.rows, self.sizes.tile, number, times[0], times[1]].map(|value| formula.expr(value));
        let (is_first_phase, zero) = (formula.expr(phase).eq(0), rows.constant(0));
        let tile = |start: Expr, end: Expr, start_slope: Expr, end_slope: Expr| Tile {
            start: start.value,
            end: end.value,
            start_slope: start_slope.value,
            end_slope: end_slope.value,
            window: self.sizes.window,
        };
        if let Some((first_pivot, spares_earlier_rows)) = pivot {
            let top = (formula.expr(first_pivot) + first).max(0).min(rows);
            let bottom = (formula.expr(first_pivot) + first + steps).max(top).min(rows);
            let above = if spares_earlier_rows { zero } else { (top + size - 1) / size };
            let count = is_first_phase.select(zero + 1, above + (rows - bottom + size - 1) / size);
            let start = number.lt(above).select(number * size, bottom + (number - above) * size);
            let end = (start + size).min(number.lt(above).select(top, rows));
            let (start, end) = (is_first_phase.select(top, start), is_first_phase.select(bottom, end));
            // The pivot rows depend on each other, so they all take a step before any takes the next.
            let window = is_first_phase.select(steps, formula.expr(self.sizes.window)).value;
            return (count.value, Tile { window, ..tile(start, end, zero, zero) });
        }
        // The tiles are of one size, which is no less than was asked for, and each core gets as many as the others.
        let fitting = (rows / size).max(1);
        let tiles = fitting.lt(self.cores).select(fitting, fitting - fitting % self.cores);
        let size = rows / tiles;
        let is_last = (number + 1).eq(tiles);
        let (start, end) = (number * size, is_last.select(rows, (number + 1) * size));
        let shrinking = [number.eq(0).select(zero, zero + 1), is_last.select(zero, zero - 1)];
        let either = |first: Expr<'_>, second: Expr<'_>| {
            is_first_phase.select(formula.expr(first.value), formula.expr(second.value))
        };
        let count = either(tiles, tiles - 1);
        (count.value, tile(either(start, end), end, either(shrinking[0], zero - 1), either(shrinking[1], zero + 1)))
    }

    fn windows(&self, r: &mut Rewriter, tile: Tile, [first, steps]: [Value; 2], buffers: &[Value]) -> Vec<Value> {
        let (lag_per_step, height) = (self.step.statements * self.step.reach, tile.window);
        let formula = Formula::new(&mut r.b, ());
        // A window is where its first statement is, so it goes on until the last has reached the tile's end.
        let overrun = formula.expr(steps) * lag_per_step * (formula.expr(tile.end_slope) + 1);
        let length = formula.expr(tile.end) - formula.expr(tile.start) + overrun;
        let count = ((length + formula.expr(height) - 1) / formula.expr(height)).value;
        repeat(r, count, buffers, |r, number, buffers| {
            let offset = r.b.mul(number, height);
            let top = r.b.add(tile.start, offset);
            repeat(r, steps, buffers, |r, step_in_block, buffers| {
                let (time, lag_per_step) = (r.b.add(first, step_in_block), r.b.i64(lag_per_step));
                let (lag, starts) = (r.b.mul(step_in_block, lag_per_step), FxHashMap::default());
                let buffers = buffers.to_vec();
                let window = Window { step: self.step, tile, top, time, step_in_block, lag, buffers, starts };
                window.take_step(r, r.old.op(self.inst).regions()[0])
            })
        })
    }
}
