//! Finds the parallel work in loop nests that update an array element by element, and that no parallel operation can
//! stand for.
//!
//! A loop whose trips are independent is marked so, and threads share it. Where each element of a nest of two loops
//! depends on neighbours at fixed distances, the nest is *skewed*: row `i` runs `lag * i` columns behind row 0.
//!
//! ```text
//!   . . . . . . 0 1 2      The elements with one number are independent. A band of rows takes them in turn, so that
//!   . . . . 0 1 2          their latencies overlap. Bands are cut into tiles, and threads share the tiles of each
//!   . . 0 1 2              antidiagonal.
//! ```

use super::repeat;
use super::statements::{Statement, Statements};
use crate::analysis::access::{Carrier, Dependence};
use crate::analysis::{Facts, Intervals, is_loop, region_cost};
use crate::ir::expr::Formula;
use crate::ir::{Function, Inst, Op, Value};
use crate::passes::hoist_checks::{Checks, WithoutChecks};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::Processor;
use rustc_hash::FxHashMap;

/// The columns of a tile. Its rows then read a few cache lines each before they move on.
const TILE_COLUMNS: i64 = 256;
/// With a greater lag, the rows of a band would hardly overlap within a tile.
const MAX_LAG: i64 = 8;
/// The estimated cost of an element is capped at this, so that the work of a tile can't overflow.
const MAX_ELEMENT_COST: u64 = 1 << 16;
/// A nest that is known to have fewer trips than this gains nothing.
const FEW_TRIPS: i64 = 1024;

pub fn run(f: &Function, processor: &Processor) -> Option<Function> {
    let is_nest = |op: &Op| matches!(*op, Op::Loop { body, .. } if f.region_contains(body, &is_loop));
    if !f.region_contains(Function::ROOT, &is_nest) {
        return None;
    }
    let intervals = Intervals::of_function(f);
    let nests = Facts::find_outermost(f, &intervals, |facts, inst| {
        if !is_nest(f.op(inst))
            || f.is_in_element(inst)
            || f.contains(inst, &|op| op.is_routine() || matches!(op, Op::Compact { .. }))
        {
            return None;
        }
        let statements = Statements::of(f, facts, inst)?;
        let order = Order::of(f, &intervals, &statements, processor)?;
        let checks = Checks::of(f, &intervals, inst)?;
        Some((order, checks))
    });
    (!nests.is_empty()).then(|| rewrite(f, &mut Wavefronts { processor, nests }))
}

enum Order {
    /// The trips of the outer loop may run in any order.
    Independent,
    /// Each row runs `lag` columns behind the row above. With a lag of 0, the rows are independent.
    Skewed { inner: Inst, lag: i64 },
}

impl Order {
    fn of(f: &Function, intervals: &Intervals, statements: &Statements, processor: &Processor) -> Option<Order> {
        let outer = statements.loops[0];
        let trips: Vec<Value> = statements.loops.iter().map(|&inst| f.op(inst).operands()[0]).collect();
        let pays = f.constant_size(&trips).is_none_or(|trips| trips >= FEW_TRIPS);
        let accumulates = statements.list.iter().any(Statement::accumulates);
        if statements.list.is_empty() || accumulates || !processor.decides(outer, "wavefront", pays) {
            return None;
        }
        let is_independent = statements.is_independent(f, intervals, outer);
        match perfect_inner_loop(f, statements) {
            Some(inner) if is_independent => Some(Order::Skewed { inner, lag: 0 }),
            Some(inner) => Some(Order::Skewed { inner, lag: least_lag(f, intervals, statements, inner)? }),
            None => is_independent.then_some(Order::Independent),
        }
    }
}

/// The inner loop, if it has all the accesses and nothing but scalars, and the nest is a rectangle. The accesses must
/// be to the arrays as that loop carries them: once rows overlap, no array is as it was at the start of a row.
fn perfect_inner_loop(f: &Function, statements: &Statements) -> Option<Inst> {
    let [outer, inner] = statements.loops[..] else { return None };
    let (rows, columns) = (f.op(outer).regions()[0], f.op(inner).regions()[0]);
    let (&last, before) = f.insts(rows).split_last()?;
    let is_perfect = last == inner
        && f.results(inner) == f.yields(rows)
        && !f.defined_in(f.op(inner).operands()[0], rows)
        && !before.iter().any(|&inst| f.contains(inst, &is_loop))
        && !f.region_contains(columns, &is_loop)
        && statements.accesses.iter().all(|(_, access)| f.defined_in(access.array, columns));
    is_perfect.then_some(inner)
}

/// The least lag at which each element runs before all the elements of later rows that have a dependence with it.
fn least_lag(f: &Function, intervals: &Intervals, statements: &Statements, inner: Inst) -> Option<i64> {
    let scope = f.region_of(inner);
    let [row, column] = [scope, f.op(inner).regions()[0]].map(|body| f.parameters(body)[0]);
    let mut lag = 1;
    for (write, other) in statements.write_access_pairs() {
        match [row, column].map(|index| Carrier { f, intervals, scope, index }.dependence(write, other)) {
            [Dependence::Never | Dependence::AtDistance(0), _] | [_, Dependence::Never] => {}
            [Dependence::AtDistance(down), Dependence::AtDistance(across)] => {
                // The later row's element is `columns_back` to the left, and must still come at a later position.
                let columns_back = across.checked_mul(-down.signum())?;
                let rows_down = down.checked_abs()?;
                lag = lag.max(columns_back.div_euclid(rows_down).checked_add(1)?);
            }
            _ => return None,
        }
    }
    (lag <= MAX_LAG).then_some(lag)
}

struct Wavefronts<'a> {
    processor: &'a Processor,
    nests: FxHashMap<Inst, (Order, Checks)>,
}

impl Pass for Wavefronts<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some((order, checks)) = self.nests.remove(&inst) else { return r.copy(self, inst) };
        let Op::Loop { trips: Some(trips), ref init, body } = *r.old.op(inst) else {
            unreachable!("only loops are found")
        };
        checks.emit(r);
        let trips = r.get(trips);
        let arrays = r.get_all(init);
        let results = match order {
            Order::Independent => repeat(r, trips, &arrays, |r, counter, arrays| {
                let unknown_work = r.b.i64(0);
                r.b.push(Op::Independent(unknown_work));
                r.inline(&mut WithoutChecks, body, &[&[counter], arrays].concat())
            }),
            Order::Skewed { inner, lag } => {
                let columns = r.get(r.old.op(inner).operands()[0]);
                let formula = Formula::new(&mut r.b, ());
                let [rows, columns] = [trips, columns].map(|trips| formula.expr(trips).max(0).value);
                let band_height = self.processor.upper_limit(Processor::STREAMS);
                let tile_width = self.processor.upper_limit(TILE_COLUMNS);
                Skew { inner, lag, rows, columns, band_height, tile_width }.emit(r, &arrays)
            }
        };
        r.set_results(inst, &results);
    }
}

/// The element in row `i` and column `j` is at the *position* `j + lag * i`.
struct Skew {
    inner: Inst,
    lag: i64,
    rows: Value,
    columns: Value,
    /// The rows of a band, and so of a tile.
    band_height: i64,
    /// The positions of a tile.
    tile_width: i64,
}

/// Consecutive rows that advance together. The last band may be lower than the others.
#[derive(Clone, Copy)]
struct Band {
    top: Value,
    height: Value,
}

impl Skew {
    /// Emits the loop over the antidiagonals of tiles.
    fn emit(&self, r: &mut Rewriter, arrays: &[Value]) -> Vec<Value> {
        let zero = r.b.i64(0);
        let formula = Formula::new(&mut r.b, ());
        let (rows, columns) = (formula.expr(self.rows), formula.expr(self.columns));
        let bands = (rows + (self.band_height - 1)) / self.band_height;
        // With no rows, no check has bounded the columns.
        let diagonals = rows.eq(0).select(rows, bands + (columns + rows * self.lag) / self.tile_width).value;
        let bands = bands.value;
        if self.lag == 0 {
            // The rows are independent, so each band is a single tile.
            return self.emit_tiles(r, [zero, bands], self.columns, arrays, &|_, _| zero);
        }
        let width = r.b.i64(self.tile_width);
        let lag_per_band = self.lag * self.band_height;
        let period = self.tile_width + lag_per_band;
        repeat(r, diagonals, arrays, |r, diagonal, arrays| {
            // This diagonal's tile is empty in the bands outside `first..end`.
            let formula = Formula::new(&mut r.b, ());
            let start = formula.expr(diagonal) * self.tile_width;
            let first = ((start - formula.expr(self.columns) - lag_per_band) / period).max(0);
            let end = ((start + (self.tile_width + period - 1)) / period).min(formula.expr(bands));
            let range = [first.value, end.value];
            self.emit_tiles(r, range, width, arrays, &|r, band| {
                let number = r.b.sub(diagonal, band);
                r.b.mul(number, width)
            })
        })
    }

    /// Emits a loop that threads share, with a tile in each of the bands `first..end`. `start_of` gives the first
    /// position of a band's tile.
    fn emit_tiles(
        &self,
        r: &mut Rewriter,
        [first, end]: [Value; 2],
        width: Value,
        arrays: &[Value],
        start_of: &dyn Fn(&mut Rewriter, Value) -> Value,
    ) -> Vec<Value> {
        let element_cost = region_cost(r.old, r.old.op(self.inner).regions()[0]).min(MAX_ELEMENT_COST) as i64;
        let work_per_position = r.b.i64(self.band_height * element_cost * Processor::SCALAR_COST);
        let count = r.b.sub(end, first);
        let work = r.b.mul(width, work_per_position);
        repeat(r, count, arrays, |r, number, arrays| {
            r.b.push(Op::Independent(work));
            let band_number = r.b.add(first, number);
            let start = start_of(r, band_number);
            let formula = Formula::new(&mut r.b, ());
            let top = formula.expr(band_number) * self.band_height;
            let height = (formula.expr(self.rows) - top).min(self.band_height);
            // From here on, positions count from that of the band's first element.
            let start = formula.expr(start) - top * self.lag;
            let from = start.max(0);
            let to = (start + formula.expr(width)).min(formula.expr(self.columns) + (height - 1) * self.lag);
            let band = Band { top: top.value, height: height.value };
            let (from, count) = (from.value, (to - from).value);
            repeat(r, count, arrays, |r, number, arrays| {
                let position = r.b.add(from, number);
                self.emit_front(r, band, position, arrays)
            })
        })
    }

    /// Emits a loop over the elements of `band` that are at one position, of which each row has at most one.
    fn emit_front(&self, r: &mut Rewriter, band: Band, position: Value, arrays: &[Value]) -> Vec<Value> {
        let old = r.old;
        let formula = Formula::new(&mut r.b, ());
        let here = formula.expr(position);
        let mut first = here.constant(0);
        let mut end = formula.expr(band.height);
        if self.lag > 0 {
            first = ((here - formula.expr(self.columns) + self.lag) / self.lag).max(0);
            end = end.min(here / self.lag + 1);
        }
        let count = (end - first).min(self.band_height).value;
        let first = first.value;
        repeat(r, count, arrays, |r, number, arrays| {
            let formula = Formula::new(&mut r.b, ());
            let row_in_band = formula.expr(first) + formula.expr(number);
            let row = (formula.expr(band.top) + row_in_band).value;
            let column = (formula.expr(position) - row_in_band * self.lag).value;
            let rows = old.region_of(self.inner);
            let Op::Loop { init, body, .. } = old.op(self.inner) else { unreachable!("the inner loop is one") };
            r.set_all(old.parameters(rows), &[&[row], arrays].concat());
            for &inst in old.insts(rows) {
                if inst != self.inner {
                    r.visit(&mut WithoutChecks, inst);
                }
            }
            let arguments = [vec![column], r.get_all(init)].concat();
            r.inline(&mut WithoutChecks, *body, &arguments)
        })
    }
}
