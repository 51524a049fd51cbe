//! Turns a nest of `for` loops whose trips are independent into parallel operations.
//!
//! ```text
//! for i in 0..m { y[i] = exp(x[i]); count += 1 }    =>    t = generate(m, |i| exp(x[i]))
//!                                                         y = permute(y, m, |i| (i, t[i]))
//!                                                         count = fold(m, +, count, |i| 1)
//! ```
//!
//! Each [statement](super::statements) runs for all trips before the next does. Its [stage](stages) first computes what it
//! writes, and the values that later statements share with it, so none of those needs an old version of an array.
//! A trip may therefore read an element that a later trip overwrites. Fusion then takes away most stages again.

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

/// Each statement copies the code before it.
const MAX_STATEMENTS: usize = 12;
/// A nest that is known to have fewer trips than this gains nothing.
const FEW_TRIPS: i64 = 64;
/// The most axes that a parallel operation may get.
const MAX_AXES: usize = 6;

pub fn run(f: &Function, processor: &Processor) -> Option<Function> {
    if !f.region_contains(Function::ROOT, &|op| matches!(op, Op::Loop { .. })) {
        return None;
    }
    let (intervals, mut nests, mut inside) = (Intervals::of_function(f), FxHashMap::default(), FxHashSet::default());
    Facts::walk(f, &intervals, &mut |facts, inst| {
        if matches!(f.op(inst), Op::Loop { .. })
            && !inside.contains(&inst)
            && (!f.is_in_element(inst) || processor.has_lanes() && updates_long_array(f, inst))
            && let Some(nest) = ParallelNest::of(f, &intervals, facts, inst)
            && (!f.is_in_element(inst) || nest.is_regular(f))
            && processor.decides(inst, "parallelise", nest.pays(f))
        {
            f.walk(inst, &mut |nested| _ = inside.insert(nested));
            nests.insert(inst, nest);
        }
    });
    (!nests.is_empty()).then(|| tidy(rewrite(f, &mut Parallelise(nests))))
}

/// Whether the loop `inst` carries only arrays, and one that may be too long for each lane to have its own. Inside an
/// element function, any other loop is better left to the lanes of that.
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

fn is_loop_body(f: &Function, region: Region) -> bool {
    !f.parameters(region).is_empty()
}

impl ParallelNest {
    fn of<'f>(f: &'f Function, intervals: &Intervals, facts: &mut Facts<'f>, inst: Inst) -> Option<ParallelNest> {
        let body = f.op(inst).regions()[0];
        if f.contains(inst, &|op| op.is_routine() || matches!(op, Op::Compact { .. })) {
            return None;
        }
        let statements = Statements::of(f, facts, inst)?;
        if !(1..=MAX_STATEMENTS).contains(&statements.list.len()) {
            return None;
        }
        let is_rectangular = |statement: &Statement| {
            let loops = path(f, inst, statement.inst).into_iter().filter(|&region| is_loop_body(f, region));
            let slice = f.op(statement.inst).space().unwrap_or_default();
            let extents: Vec<Value> = loops.map(|region| trips(f, region)).chain(slice.iter().copied()).collect();
            extents.len() <= MAX_AXES && extents.iter().all(|&extent| !f.defined_in(extent, body))
        };
        // Nothing may see the elements of an array while they are being accumulated.
        let is_unseen = |statement: &Statement| {
            let Kind::Accumulate { op, .. } = statement.kind else { return true };
            let mut same = statements.list.iter().filter(|other| other.variable == statement.variable);
            statements.accesses.iter().all(|(variable, _)| *variable != statement.variable)
                && same.all(|other| matches!(other.kind, Kind::Accumulate { op: other, .. } if other == op))
        };
        let suits = |statement: &Statement| {
            is_rectangular(statement) && is_unseen(statement) && skips_little(f, inst, statement)
        };
        if !statements.list.iter().all(suits)
            || !statements.loops.iter().all(|&inner| statements.at_most_reads_ahead(f, intervals, inner))
        {
            return None;
        }
        let shared = shared_values(f, inst, &statements)?;
        Some(ParallelNest { inst, checks: Checks::of(f, intervals, inst)?, statements, shared })
    }

    fn pays(&self, f: &Function) -> bool {
        let loops = self.statements.loops.iter().map(|&inner| trips(f, f.op(inner).regions()[0]));
        let is_short = f.constant_size(&loops.collect::<Vec<_>>()).is_some_and(|trips| trips < FEW_TRIPS);
        // The inner operations of such a loop have the threads and lanes already, and a row stays in the cache.
        let is_parallel_inside = f.contains(self.inst, &Op::is_parallel) && self.statements.list.len() > 2;
        !is_short && !is_parallel_inside
    }

    /// Whether each trip writes, with checks that one test can stand for. Only that gains from an element's lanes, and
    /// takes no more storage than the arrays have.
    fn is_regular(&self, f: &Function) -> bool {
        let is_certain = |statement: &Statement| {
            !matches!(statement.kind, Kind::Accumulate { .. })
                && path(f, self.inst, statement.inst).into_iter().all(|region| is_loop_body(f, region))
        };
        self.checks.are_affine() && self.statements.list.iter().all(is_certain)
    }
}

/// A loop or a slice inside a branch becomes an axis at every trip, even at those that take the other side. Whether
/// each such axis of `statement` is short, or no longer than one of the array that it fills.
fn skips_little(f: &Function, outermost: Inst, statement: &Statement) -> bool {
    let path = path(f, outermost, statement.inst);
    let Some(branch) = path.iter().position(|&region| !is_loop_body(f, region)) else { return true };
    let loops = path[branch..].iter().filter(|&&region| is_loop_body(f, region));
    let mut extents: Vec<Value> = loops.map(|&body| trips(f, body)).collect();
    extents.extend_from_slice(f.op(statement.inst).space().unwrap_or_default());
    let mut limits = vec![Polynomial::number(FEW_TRIPS)];
    if !matches!(statement.kind, Kind::Accumulate { .. }) {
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
    let (mut all, mut stored) = (Vec::new(), FxHashSet::default());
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
            if matches!(statement.kind, Kind::Accumulate { .. }) && !is_from_variable {
                continue;
            }
            let is_storable = !f.is_array(value) && own_path[innermost_loop..].contains(&f.home(value));
            if is_storable && stored.insert(value) {
                shared.push(value);
            } else if is_from_variable && !stored.contains(&value) {
                return None;
            }
        }
        all.push(shared);
    }
    Some(all)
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
            if used.iter().any(|value| statements.versions.contains_key(value) || origins.from_variable.contains(value))
            {
                origins.from_variable.extend(f.results(inst));
            }
        }
        origins
    }
}

/// What the instructions and the statements after some statement use. Checks have run by then, and need nothing.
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
