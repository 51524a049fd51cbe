//! Turns a nest of `for` loops whose trips are independent into parallel operations.
//!
//! ```text
//! for i in 0..m { y[i] = exp(x[i]); count += 1 }    =>    t = generate(m, |i| exp(x[i]))
//!                                                         y = permute(y, m, |i| (i, t[i]))
//!                                                         count = fold(m, +, count, |i| 1)
//! ```
//!
//! This is loop distribution: each [statement](super::statements) runs for all trips before the next one does. A
//! statement's [stage](stages) first stores what it is going to write, and the values that later statements share with
//! it. No later statement then needs an old version of an array, so a trip may read an element that a later trip
//! overwrites. Fusion removes most of the stored stages again.

mod stages;

use super::statements::{Kind, Statement, Statements};
use super::trips;
use crate::analysis::access::positive_extent;
use crate::analysis::{Facts, Intervals, Polynomial};
use crate::ir::{Function, Inst, Op, Region, Value};
use crate::passes::hoist_checks::Checks;
use crate::passes::nests::tidy;
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::{MAX_PER_LANE, Processor};
use rustc_hash::{FxHashMap, FxHashSet};

/// The stage of each statement copies the code before it, so the code grows with the square of their number.
const MAX_STATEMENTS: usize = 12;
/// A nest that is known to have fewer trips than this gains nothing.
const FEW_TRIPS: i64 = 64;
/// A loop that has parallel operations inside is distributed only if it has at most this many statements. Those
/// operations use the threads and lanes already, and a row stays in the cache from one statement to the next.
const MAX_STATEMENTS_IF_PARALLEL_INSIDE: usize = 2;
/// The most axes that a parallel operation may get.
const MAX_AXES: usize = 6;

pub fn run(f: &Function, processor: &Processor) -> Option<Function> {
    if !f.region_contains(Function::ROOT, &|op| matches!(op, Op::Loop { .. })) {
        return None;
    }
    let intervals = Intervals::of_function(f);
    let nests = Facts::find_outermost(f, &intervals, |facts, inst| {
        let Op::Loop { .. } = f.op(inst) else { return None };
        let is_in_element = f.is_in_element(inst);
        if is_in_element && !(processor.has_lanes() && updates_long_array(f, inst)) {
            return None;
        }
        let nest = ParallelNest::of(f, &intervals, facts, inst)?;
        if is_in_element && !nest.is_regular(f) {
            return None;
        }
        processor.decides(inst, "parallelise", nest.pays(f)).then_some(nest)
    });
    (!nests.is_empty()).then(|| tidy(rewrite(f, &mut Parallelise(nests))))
}

/// Whether the loop `inst` carries only arrays, one of which may be too long for each lane to have its own. Any other
/// loop in an element function stays sequential, and the lanes go to the parallel operation around it.
fn updates_long_array(f: &Function, inst: Inst) -> bool {
    let may_be_long = |&array: &Value| f.constant_size(f.shape(array)).is_none_or(|size| size > MAX_PER_LANE);
    f.results(inst).iter().all(|&result| f.is_array(result)) && f.results(inst).iter().any(may_be_long)
}

struct ParallelNest {
    inst: Inst,
    statements: Statements,
    checks: Checks,
    /// For each statement, the values that its stage stores for later ones.
    shared: Vec<Vec<Value>>,
}

/// The regions from the body of the loop `outermost` down to that of `inst`.
fn path(f: &Function, outermost: Inst, inst: Inst) -> Vec<Region> {
    let around = f.region_of(outermost);
    let mut path: Vec<Region> = f.ancestors(f.region_of(inst)).take_while(|&region| region != around).collect();
    path.reverse();
    path
}

/// Each region of a [`path`] is the body of a loop or a side of a branch, and only the first kind has parameters.
fn is_loop_body(f: &Function, region: Region) -> bool {
    !f.parameters(region).is_empty()
}

fn loop_bodies(f: &Function, path: &[Region]) -> Vec<Region> {
    path.iter().copied().filter(|&region| is_loop_body(f, region)).collect()
}

/// Whether the end of `path` is reached at every trip, because no branch is on the way.
fn is_unconditional(f: &Function, path: &[Region]) -> bool {
    path.iter().all(|&region| is_loop_body(f, region))
}

/// The trip counts of the loops on `path`, followed by the extents of the slice that `statement` writes, if any.
fn extents_of(f: &Function, path: &[Region], statement: &Statement) -> Vec<Value> {
    let mut extents: Vec<Value> = loop_bodies(f, path).into_iter().map(|body| trips(f, body)).collect();
    extents.extend_from_slice(f.op(statement.inst).space().unwrap_or_default());
    extents
}

impl ParallelNest {
    fn of<'f>(f: &'f Function, intervals: &Intervals, facts: &mut Facts<'f>, inst: Inst) -> Option<ParallelNest> {
        if f.contains(inst, &|op| op.is_routine() || matches!(op, Op::Compact { .. })) {
            return None;
        }
        let statements = Statements::of(f, facts, inst)?;
        if !(1..=MAX_STATEMENTS).contains(&statements.list.len()) {
            return None;
        }
        let can_distribute = |statement: &Statement| {
            is_rectangular(f, inst, statement)
                && !exposes_partial_totals(&statements, statement)
                && skips_little(f, inst, statement)
        };
        if !statements.list.iter().all(can_distribute)
            || !statements.loops.iter().all(|&inner| statements.at_most_reads_ahead(f, intervals, inner))
        {
            return None;
        }
        let shared = shared_values(f, inst, &statements)?;
        Some(ParallelNest { inst, checks: Checks::of(f, intervals, inst)?, statements, shared })
    }

    fn pays(&self, f: &Function) -> bool {
        let trip_counts: Vec<Value> =
            self.statements.loops.iter().map(|&inner| trips(f, f.op(inner).regions()[0])).collect();
        let is_short = f.constant_size(&trip_counts).is_some_and(|trips| trips < FEW_TRIPS);
        let is_better_by_rows =
            f.contains(self.inst, &Op::is_parallel) && self.statements.list.len() > MAX_STATEMENTS_IF_PARALLEL_INSIDE;
        !is_short && !is_better_by_rows
    }

    /// Whether every statement writes at every trip, and one test can stand for all the checks. Inside an element
    /// function, only such a nest gains from the lanes, and needs no more storage than its arrays have.
    fn is_regular(&self, f: &Function) -> bool {
        let writes_at_every_trip = |statement: &Statement| {
            !statement.accumulates() && is_unconditional(f, &path(f, self.inst, statement.inst))
        };
        self.checks.are_affine() && self.statements.list.iter().all(writes_at_every_trip)
    }
}

/// Whether the loops around `statement` and its slice can be the axes of one parallel operation.
fn is_rectangular(f: &Function, outermost: Inst, statement: &Statement) -> bool {
    let body = f.op(outermost).regions()[0];
    let extents = extents_of(f, &path(f, outermost, statement.inst), statement);
    extents.len() <= MAX_AXES && extents.iter().all(|&extent| !f.defined_in(extent, body))
}

/// Whether `statement` accumulates into a variable that the nest also reads, writes, or accumulates into with another
/// operator. Those uses depend on the order of the trips.
fn exposes_partial_totals(statements: &Statements, statement: &Statement) -> bool {
    let Kind::Accumulate { op, .. } = statement.kind else { return false };
    let is_accessed = statements.accesses.iter().any(|(variable, _)| *variable == statement.variable);
    let has_same_operator = |other: &Statement| matches!(other.kind, Kind::Accumulate { op: other, .. } if other == op);
    let mut of_same_variable = statements.list.iter().filter(|other| other.variable == statement.variable);
    is_accessed || !of_same_variable.all(has_same_operator)
}

/// A loop or a slice inside a branch becomes an axis at every trip, even at those that take the other side. This tests
/// that each such axis of `statement` is short, or no longer than an axis of the array that it fills.
fn skips_little(f: &Function, outermost: Inst, statement: &Statement) -> bool {
    let path = path(f, outermost, statement.inst);
    let Some(branch) = path.iter().position(|&region| !is_loop_body(f, region)) else { return true };
    let extents = extents_of(f, &path[branch..], statement);
    let mut limits = vec![Polynomial::number(FEW_TRIPS)];
    if !statement.accumulates() {
        limits.extend(f.shape(f.results(statement.inst)[0]).iter().map(|&extent| Polynomial::of(f, extent)));
    }
    extents.into_iter().all(|extent| {
        let length = positive_extent(f, extent);
        limits.iter().any(|limit| limit.minus(&length).as_number().is_some_and(|room| room >= 0))
    })
}

/// For each statement, the values that are read or computed before it and needed after it. `None` if one of them
/// depends on a variable, and cannot be stored by that statement's stage.
fn shared_values(f: &Function, outermost: Inst, statements: &Statements) -> Option<Vec<Vec<Value>>> {
    let order = f.nested_insts(f.op(outermost).regions()[0]);
    let origins = Origins::of(f, &order, statements);
    let mut by_statement = Vec::new();
    let mut stored = FxHashSet::default();
    for (number, statement) in statements.list.iter().enumerate() {
        let own_path = path(f, outermost, statement.inst);
        let mut last_nested = statement.inst;
        f.walk(statement.inst, &mut |nested| last_nested = nested);
        let later = &order[order.iter().position(|&inst| inst == last_nested)? + 1..];
        let innermost_loop = own_path.iter().rposition(|&region| is_loop_body(f, region))?;
        let mut shared = Vec::new();
        for value in needed_later(f, outermost, later, &statements.list[number + 1..]) {
            let is_earlier = f.producer(value).is_some_and(|inst| {
                order.contains(&inst) && !later.contains(&inst) && !statements.absorbed.contains(&inst)
            });
            if !is_earlier || !origins.costly.contains(&value) || statements.versions.contains_key(&value) {
                continue;
            }
            // A reduction may have far more trips than any array has elements.
            let is_from_variable = origins.from_variable.contains(&value);
            if statement.accumulates() && !is_from_variable {
                continue;
            }
            let is_storable = !f.is_array(value) && own_path[innermost_loop..].contains(&f.defining_region(value));
            if is_storable && stored.insert(value) {
                shared.push(value);
            } else if is_from_variable && !stored.contains(&value) {
                return None;
            }
        }
        by_statement.push(shared);
    }
    Some(by_statement)
}

/// Where the values of a nest come from.
#[derive(Default)]
struct Origins {
    /// Those that take more than plain arithmetic on the counters, and are better stored than computed again.
    costly: FxHashSet<Value>,
    /// Those that depend on a variable, and can't be computed again once it has changed.
    from_variable: FxHashSet<Value>,
}

impl Origins {
    fn of(f: &Function, insts: &[Inst], statements: &Statements) -> Origins {
        let mut origins = Origins::default();
        for &inst in insts {
            let used = f.free_values(inst);
            let is_cheap = f.op(inst).is_arithmetic() && !matches!(f.op(inst), Op::Math(..));
            if !is_cheap || used.iter().any(|value| origins.costly.contains(value)) {
                origins.costly.extend(f.results(inst));
            }
            let is_from_variable =
                |value: &Value| statements.versions.contains_key(value) || origins.from_variable.contains(value);
            if used.iter().any(is_from_variable) {
                origins.from_variable.extend(f.results(inst));
            }
        }
        origins
    }
}

/// The values that `insts` and `statements` use. The operands of checks don't count, since checks run ahead of the
/// nest.
fn needed_later(f: &Function, outermost: Inst, insts: &[Inst], statements: &[Statement]) -> Vec<Value> {
    let mut needed = Vec::new();
    for &inst in insts {
        if !matches!(f.op(inst), Op::Check { .. }) {
            needed.extend(f.op(inst).operands());
        }
    }
    for region in insts.iter().flat_map(|&inst| f.op(inst).regions()) {
        needed.extend_from_slice(f.yields(region));
    }
    for statement in statements {
        for region in path(f, outermost, statement.inst) {
            if let Some(&Op::If { condition, .. }) = f.owning_op(region) {
                needed.push(condition);
            }
        }
        if let Kind::Accumulate { term, .. } = statement.kind {
            needed.push(term);
        }
    }
    needed
}

struct Parallelise(FxHashMap<Inst, ParallelNest>);

impl Pass for Parallelise {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(nest) = self.0.remove(&inst) else { return r.copy(self, inst) };
        let Op::Loop { init, .. } = r.old.op(inst) else { unreachable!("only loops are found") };
        nest.checks.emit(r);
        let first_versions = r.get_all(init);
        let last_versions = stages::emit(r, &nest, first_versions);
        r.set_results(inst, &last_versions);
    }
}
