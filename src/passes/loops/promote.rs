//! Scalar promotion: an element that a loop updates again and again is kept in a scalar. The *indexing* loops, whose
//! counters are in its subscripts, move outside the others.
//!
//! ```text
//! for k in 0..p { for j in 0..n { c[j] += a[k] * b[k, j] } }    =>    for j in 0..n {
//!                                                                         s = c[j]; for k in 0..p { s += a[k] * b[k, j] }
//!                                                                         c[j] = s }
//! ```
//!
//! Each element takes its updates in their order, so no bit changes, and the loops outside are left independent.

use super::{repeat, trips};
use crate::analysis::access::{Access, Carrier, Dependence};
use crate::analysis::{Facts, Intervals, has_effect, used_whole};
use crate::ir::{Function, Inst, Op, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use rustc_hash::FxHashMap;

pub fn run(f: &Function) -> Option<Function> {
    if !f.region_contains(Function::ROOT, &|op| matches!(op, Op::Update { .. })) {
        return None;
    }
    let intervals = Intervals::of_function(f);
    let nests = Facts::find_outermost(f, &intervals, |facts, inst| Promotion::of(f, &intervals, facts, inst));
    (!nests.is_empty()).then(|| rewrite(f, &mut Promote(nests)))
}

/// Loops, one directly inside another, that carry one array and update it in one place.
struct Promotion {
    /// The bodies of the loops, the outermost first.
    bodies: Vec<Region>,
    /// The bodies of the loops whose counters are in the subscripts of the update.
    indexing: Vec<Region>,
    update: Inst,
    /// The reads of the element that is updated.
    reads: Vec<Inst>,
    /// Whether the element may be out of bounds when one of the other loops has no trips.
    needs_guard: bool,
}

impl Promotion {
    fn innermost(&self) -> Region {
        self.bodies[self.bodies.len() - 1]
    }

    fn of(f: &Function, intervals: &Intervals, facts: &mut Facts, outermost: Inst) -> Option<Promotion> {
        let (bodies, update) = perfect_nest(f, outermost)?;
        let scope = *bodies.first()?;
        let innermost = *bodies.last()?;
        let write = Access::of(f, update)?;
        if !write.is_write || write.array != f.carried(innermost)[0] {
            return None;
        }
        let counter = |body: Region| f.parameters(body)[0];
        let atoms: Vec<Value> = write.subscripts.iter().flat_map(|subscript| subscript.atoms()).collect();
        let indexing: Vec<Region> = bodies.iter().copied().filter(|&body| atoms.contains(&counter(body))).collect();
        let is_fixed =
            |atom: &Value| !f.defined_in(*atom, scope) || indexing.iter().any(|&body| counter(body) == *atom);
        let carrier = |body: Region| Carrier { f, intervals, scope, index: counter(body) };
        let can_interchange = !indexing.contains(&scope)
            && atoms.iter().all(is_fixed)
            && bodies.iter().all(|&body| !f.defined_in(trips(f, body), scope))
            && indexing.iter().all(|&body| !carrier(body).dependence(&write, &write).is_carried())
            && !has_effect(f, outermost)
            && !f.contains(outermost, &|op| matches!(op, Op::While(_)));
        if !can_interchange {
            return None;
        }
        let reads = reads_of_element(carrier(scope), &bodies, &write)?;
        if reads.is_empty() {
            return None;
        }

        let mark = facts.mark();
        for &body in &indexing {
            facts.enter(body);
        }
        let Op::Update { index, .. } = f.op(update) else { unreachable!("a write is an update") };
        let needs_guard = !facts.is_in_bounds(write.array, index);
        facts.forget_since(mark);
        Some(Promotion { bodies, indexing, update, reads, needs_guard })
    }

    /// Emits the indexing loops from that `level` inwards, and the other loops inside them.
    fn emit_indexing_loops(&self, r: &mut Rewriter, level: usize, array: Value) -> Value {
        let Some(&body) = self.indexing.get(level) else { return self.emit_element(r, array) };
        let trips = self.indexing_trips(r, body, array);
        repeat(r, trips, &[array], |r, counter, arrays| {
            r.set(r.old.parameters(body)[0], counter);
            vec![self.emit_indexing_loops(r, level + 1, arrays[0])]
        })[0]
    }

    /// Reads one element of `array`, takes it through the loops that don't index it, and writes it back.
    fn emit_element(&self, r: &mut Rewriter, array: Value) -> Value {
        let old = r.old;
        let others: Vec<Region> = self.bodies.iter().copied().filter(|body| !self.indexing.contains(body)).collect();
        if self.needs_guard {
            r.b.open_branch();
        }
        let write = Access::of(old, self.update).expect("it is an update");
        let index: Vec<Value> = write.subscripts.iter().map(|subscript| r.polynomial(subscript)).collect();
        let first = r.b.index(array, &index);
        let value = self.accumulate(r, &others, array, first);
        let updated = r.b.push(Op::Update { array, index, value });
        if !self.needs_guard {
            return updated[0];
        }
        let then = r.b.close(updated);
        let otherwise = r.branch_region(|_| vec![array]);
        let zero = r.b.i64(0);
        let mut condition = r.b.bool(true);
        for &body in &others {
            let trips = r.get(trips(old, body));
            let runs = r.b.less(zero, trips);
            condition = r.b.and(condition, runs);
        }
        r.b.push(Op::If { condition, then, otherwise })[0]
    }

    /// Each trip of an indexing loop takes another element of `array`. If it has more trips than there are elements,
    /// then the other loops have none, and it must not run either: nothing has checked its length.
    fn indexing_trips(&self, r: &mut Rewriter, body: Region, array: Value) -> Value {
        let trips = r.get(trips(r.old, body));
        if !self.needs_guard {
            return trips;
        }
        let shape = r.b.shape(array).to_vec();
        let elements = r.b.size(&shape);
        let zero = r.b.i64(0);
        let is_too_long = r.b.less(elements, trips);
        r.b.select(is_too_long, zero, trips)
    }

    /// Emits the loops that have these `bodies` with `element` as their carried value, and returns its final value.
    fn accumulate(&self, r: &mut Rewriter, bodies: &[Region], array: Value, element: Value) -> Value {
        let old = r.old;
        if let Some((&body, inner)) = bodies.split_first() {
            let trips = r.get(trips(old, body));
            return repeat(r, trips, &[element], |r, counter, elements| {
                r.set(old.parameters(body)[0], counter);
                vec![self.accumulate(r, inner, array, elements[0])]
            })[0];
        }
        let value = old.op(self.update).operands().pop().expect("an update has a value");
        r.set(old.carried(self.innermost())[0], array);
        for inst in old.slice(&[value], self.bodies[0]) {
            r.visit(&mut InScalar { reads: &self.reads, element }, inst);
        }
        r.get(value)
    }
}

/// Finds the loops from `outermost` inwards that each carry one value and pass it straight to the next. Returns their
/// bodies, and the instruction that makes the value's next version in the innermost.
fn perfect_nest(f: &Function, outermost: Inst) -> Option<(Vec<Region>, Inst)> {
    let (mut bodies, mut inst) = (Vec::new(), outermost);
    while let Op::Loop { trips: Some(_), ref init, body } = *f.op(inst) {
        let (&[first], &[next]) = (&init[..], f.yields(body)) else { return None };
        if bodies.last().is_some_and(|&outer| f.carried(outer)[0] != first) {
            return None;
        }
        bodies.push(body);
        inst = f.producer(next).filter(|&inner| f.region_of(inner) == body)?;
    }
    Some((bodies, inst))
}

/// The reads of the element that `write` changes. The nest may also read elements that it never writes, but any other
/// use of the array gives `None`.
fn reads_of_element(outermost: Carrier, bodies: &[Region], write: &Access) -> Option<Vec<Inst>> {
    let f = outermost.f;
    let is_version = |array: Value| bodies.iter().any(|&body| f.carried(body) == [array] || f.yields(body) == [array]);
    let mut reads = Vec::new();
    for inst in f.nested_insts(outermost.scope) {
        if inst == write.inst || bodies.iter().any(|&body| f.owner(body) == Some(inst)) {
            continue;
        }
        match Access::of(f, inst).filter(|access| !access.is_write && is_version(access.array)) {
            Some(read) if read.array != write.array => return None,
            Some(read) if read.subscripts == write.subscripts => reads.push(inst),
            Some(read) if outermost.dependence(write, &read) != Dependence::Never => return None,
            None if used_whole(f, inst).any(is_version) => return None,
            _ => {}
        }
    }
    Some(reads)
}

/// Copies the innermost body, with the scalar in place of the reads of its element.
struct InScalar<'a> {
    reads: &'a [Inst],
    element: Value,
}

impl Pass for InScalar<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if self.reads.contains(&inst) { r.set_results(inst, &[self.element]) } else { r.copy(self, inst) }
    }
}

struct Promote(FxHashMap<Inst, Promotion>);

impl Pass for Promote {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(nest) = self.0.remove(&inst) else { return r.copy(self, inst) };
        let array = r.get(r.old.op(inst).operands()[1]);
        let result = nest.emit_indexing_loops(r, 0, array);
        r.set_results(inst, &[result]);
    }
}
