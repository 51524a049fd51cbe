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
use super::statements::{Kind, Statements};
use crate::analysis::access::{Carrier, Dependence};
use crate::analysis::{Facts, Intervals, is_loop, region_cost};
use crate::ir::expr::Formula;
use crate::ir::{Function, Inst, Op, Value};
use crate::passes::hoist_checks::{Checks, WithoutChecks};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::Processor;
use rustc_hash::{FxHashMap, FxHashSet};

/// The columns of a tile. Its rows then read a few cache lines each before they move on.
const TILE_COLUMNS: i64 = 256;
/// With a greater lag, the rows of a band would hardly overlap within a tile.
const MAX_LAG: i64 = 8;
/// An estimate is cut off here, so that the work of a tile can't overflow.
const MAX_ELEMENT_COST: u64 = 1 << 16;
/// A nest that is known to have fewer trips than this gains nothing.
const FEW_TRIPS: i64 = 1024;

pub fn run(f: &Function, processor: &Processor) -> Option<Function> {
    let is_nest = |op: &Op| matches!(*op, Op::Loop { body, .. } if f.region_contains(body, &is_loop));
    if !f.region_contains(Function::ROOT, &is_nest) {
        return None;
    }
    let (intervals, mut nests, mut inside) = (Intervals::of_function(f), FxHashMap::default(), FxHashSet::default());
    Facts::walk(f, &intervals, &mut |facts, inst| {
        if is_nest(f.op(inst))
            && !inside.contains(&inst)
            && !f.in_parallel(f.region_of(inst))
            && !f.contains(inst, &|op| op.is_routine() || matches!(op, Op::Compact { .. }))
            && let Some(statements) = Statements::of(f, facts, inst)
            && let Some(order) = Order::of(f, &intervals, &statements, processor)
            && let Some(checks) = Checks::of(f, &intervals, inst)
        {
            f.walk(inst, &mut |nested| _ = inside.insert(nested));
            nests.insert(inst, (order, checks));
        }
    });
    (!nests.is_empty()).then(|| rewrite(f, &mut Wavefronts { processor, nests }))
}

enum Order {
    Independent,
    /// With a lag of 0, the rows are independent.
    Skewed {
        inner: Inst,
        lag: i64,
    },
}

impl Order {
    fn of(f: &Function, intervals: &Intervals, statements: &Statements, processor: &Processor) -> Option<Order> {
        let outer = statements.loops[0];
        let trips: Vec<Value> = statements.loops.iter().map(|&inst| f.op(inst).operands()[0]).collect();
        let pays = f.constant_size(&trips).is_none_or(|trips| trips >= FEW_TRIPS);
        let accumulates = statements.list.iter().any(|statement| matches!(statement.kind, Kind::Accumulate { .. }));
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

/// With this lag, an element is ahead of all those in later rows that touch what it does.
fn least_lag(f: &Function, intervals: &Intervals, statements: &Statements, inner: Inst) -> Option<i64> {
    let scope = f.region_of(inner);
    let [row, column] = [scope, f.op(inner).regions()[0]].map(|body| f.parameters(body)[0]);
    let mut lag = 1;
    for (variable, write) in statements.accesses.iter().filter(|(_, access)| access.is_write) {
        for (_, other) in statements.accesses.iter().filter(|(other, _)| other == variable) {
            match [row, column].map(|index| Carrier { f, intervals, scope, index }.dependence(write, other)) {
                [Dependence::Never | Dependence::AtDistance(0), _] | [_, Dependence::Never] => {}
                [Dependence::AtDistance(down), Dependence::AtDistance(across)] => {
                    // The later row's element is so many columns to the left, and must still come at a later position.
                    let (columns_back, rows_down) = (across.checked_mul(-down.signum())?, down.checked_abs()?);
                    lag = lag.max(columns_back.div_euclid(rows_down).checked_add(1)?);
                }
                _ => return None,
            }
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
        let (trips, arrays) = (r.get(trips), r.get_all(init));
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
                let band = self.processor.scaled_down(Processor::STREAMS);
                Skew { inner, lag, rows, columns, band, width: self.processor.scaled_down(TILE_COLUMNS) }
                    .emit(r, &arrays)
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
    /// The rows and the positions of a tile.
    band: i64,
    width: i64,
}

impl Skew {
    fn emit(&self, r: &mut Rewriter, arrays: &[Value]) -> Vec<Value> {
        let (zero, shift) = (r.b.i64(0), self.lag * self.band);
        let formula = Formula::new(&mut r.b, ());
        let (rows, columns) = (formula.expr(self.rows), formula.expr(self.columns));
        let bands = (rows + (self.band - 1)) / self.band;
        // With no rows, no check has bounded the columns.
        let diagonals = rows.eq(0).select(rows, bands + (columns + rows * self.lag) / self.width).value;
        let bands = bands.value;
        if self.lag == 0 {
            return self.tiles(r, [zero, bands], self.columns, arrays, &|_, _| zero);
        }
        let width = r.b.i64(self.width);
        repeat(r, diagonals, arrays, |r, diagonal, arrays| {
            // The bands in which this diagonal's tile is not empty.
            let formula = Formula::new(&mut r.b, ());
            let (start, period) = (formula.expr(diagonal) * self.width, self.width + shift);
            let first = ((start - formula.expr(self.columns) - shift) / period).max(0);
            let end = ((start + (self.width + period - 1)) / period).min(formula.expr(bands));
            let range = [first.value, end.value];
            self.tiles(r, range, width, arrays, &|r, band| {
                let number = r.b.sub(diagonal, band);
                r.b.mul(number, width)
            })
        })
    }

    /// A tile in each of a range of bands. `start_of` gives its first position.
    fn tiles(
        &self,
        r: &mut Rewriter,
        [first, end]: [Value; 2],
        width: Value,
        arrays: &[Value],
        start_of: &dyn Fn(&mut Rewriter, Value) -> Value,
    ) -> Vec<Value> {
        let element_cost = region_cost(r.old, r.old.op(self.inner).regions()[0]).min(MAX_ELEMENT_COST) as i64;
        let work_per_position = r.b.i64(self.band * element_cost * Processor::SCALAR_COST);
        let (count, work) = (r.b.sub(end, first), r.b.mul(width, work_per_position));
        repeat(r, count, arrays, |r, number, arrays| {
            r.b.push(Op::Independent(work));
            let band = r.b.add(first, number);
            let start = start_of(r, band);
            let formula = Formula::new(&mut r.b, ());
            let (top, columns) = (formula.expr(band) * self.band, formula.expr(self.columns));
            let height = (formula.expr(self.rows) - top).min(self.band);
            // From here on, positions count from that of the band's first element.
            let start = formula.expr(start) - top * self.lag;
            let (from, to) = (start.max(0), (start + formula.expr(width)).min(columns + (height - 1) * self.lag));
            let [top, height, from, count] = [top, height, from, to - from].map(|expr| expr.value);
            repeat(r, count, arrays, |r, number, arrays| {
                let position = r.b.add(from, number);
                self.front(r, [top, height], position, arrays)
            })
        })
    }

    /// The elements of a band that are at one position.
    fn front(&self, r: &mut Rewriter, [top, height]: [Value; 2], position: Value, arrays: &[Value]) -> Vec<Value> {
        let (old, formula) = (r.old, Formula::new(&mut r.b, ()));
        let (here, mut end) = (formula.expr(position), formula.expr(height));
        let mut first = here.constant(0);
        if self.lag > 0 {
            first = ((here - formula.expr(self.columns) + self.lag) / self.lag).max(0);
            end = end.min(here / self.lag + 1);
        }
        let (first, count) = (first.value, (end - first).min(self.band).value);
        repeat(r, count, arrays, |r, number, arrays| {
            let formula = Formula::new(&mut r.b, ());
            let down = formula.expr(first) + formula.expr(number);
            let (row, column) = ((formula.expr(top) + down).value, (formula.expr(position) - down * self.lag).value);
            let (rows, Op::Loop { init, body, .. }) = (old.region_of(self.inner), old.op(self.inner)) else {
                unreachable!("the inner loop is one")
            };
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
