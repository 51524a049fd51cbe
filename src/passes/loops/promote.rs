//! Keeps in a scalar the element that a loop updates again and again. The loops that choose the element move outside.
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
use rustc_hash::{FxHashMap, FxHashSet};

pub fn run(f: &Function) -> Option<Function> {
    if !f.region_contains(Function::ROOT, &|op| matches!(op, Op::Update { .. })) {
        return None;
    }
    let (intervals, mut nests, mut inside) = (Intervals::of_function(f), FxHashMap::default(), FxHashSet::default());
    Facts::walk(f, &intervals, &mut |facts, inst| {
        if !inside.contains(&inst)
            && let Some(nest) = Promotion::of(f, &intervals, facts, inst)
        {
            f.walk(inst, &mut |nested| _ = inside.insert(nested));
            nests.insert(inst, nest);
        }
    });
    (!nests.is_empty()).then(|| rewrite(f, &mut Promote(nests)))
}

/// Loops, one directly inside another, that carry one array and update it in one place.
struct Promotion {
    /// The outermost first.
    bodies: Vec<Region>,
    /// Those of them whose counters are in the subscripts.
    choosing: Vec<Region>,
    update: Inst,
    /// Of the element that is updated.
    reads: Vec<Inst>,
    /// Whether the element might not exist, where the other loops have no trips.
    needs_guard: bool,
}

impl Promotion {
    fn innermost(&self) -> Region {
        self.bodies[self.bodies.len() - 1]
    }

    fn of(f: &Function, intervals: &Intervals, facts: &mut Facts, outermost: Inst) -> Option<Promotion> {
        let (bodies, update) = perfect_nest(f, outermost)?;
        let (&scope, &innermost) = bodies.first().zip(bodies.last())?;
        let write = Access::of(f, update).filter(|write| write.is_write && write.array == f.carried(innermost)[0])?;
        let counter = |body: Region| f.parameters(body)[0];
        let atoms: Vec<Value> = write.subscripts.iter().flat_map(|subscript| subscript.atoms()).collect();
        let choosing: Vec<Region> = bodies.iter().copied().filter(|&body| atoms.contains(&counter(body))).collect();
        let is_fixed =
            |atom: &Value| !f.defined_in(*atom, scope) || choosing.iter().any(|&body| counter(body) == *atom);
        let carrier = |body: Region| Carrier { f, intervals, scope, index: counter(body) };
        let can_interchange = !choosing.contains(&scope)
            && atoms.iter().all(is_fixed)
            && bodies.iter().all(|&body| !f.defined_in(trips(f, body), scope))
            && choosing.iter().all(|&body| !carrier(body).dependence(&write, &write).is_carried())
            && !has_effect(f, outermost)
            && !f.contains(outermost, &|op| matches!(op, Op::While(_)));
        if !can_interchange {
            return None;
        }
        let reads = reads_of_element(carrier(scope), &bodies, &write).filter(|reads| !reads.is_empty())?;

        let mark = facts.mark();
        for &body in &choosing {
            facts.enter(body);
        }
        let needs_guard = !facts.is_in_bounds(write.array, &f.op(update).operands()[1..=write.subscripts.len()]);
        facts.forget_since(mark);
        Some(Promotion { bodies, choosing, update, reads, needs_guard })
    }

    /// Emits the loops that choose the element from that `level` on, and the others inside them.
    fn choose(&self, r: &mut Rewriter, level: usize, array: Value) -> Value {
        let old = r.old;
        if let Some(&body) = self.choosing.get(level) {
            let trips = self.choosing_trips(r, body, array);
            return repeat(r, trips, &[array], |r, counter, arrays| {
                r.set(old.parameters(body)[0], counter);
                vec![self.choose(r, level + 1, arrays[0])]
            })[0];
        }
        let others: Vec<Region> = self.bodies.iter().copied().filter(|body| !self.choosing.contains(body)).collect();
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
        r.b.open_branch();
        let (otherwise, zero, mut condition) = (r.b.close(vec![array]), r.b.i64(0), r.b.bool(true));
        for &body in &others {
            let trips = r.get(trips(old, body));
            let runs = r.b.less(zero, trips);
            condition = r.b.and(condition, runs);
        }
        r.b.push(Op::If { condition, then, otherwise })[0]
    }

    /// Each trip of a choosing loop takes another element of `array`. If it has more trips than there are elements, then
    /// the other loops have none, and it must not run either: nothing has checked its length.
    fn choosing_trips(&self, r: &mut Rewriter, body: Region, array: Value) -> Value {
        let trips = r.get(trips(r.old, body));
        if !self.needs_guard {
            return trips;
        }
        let shape = r.b.shape(array).to_vec();
        let (elements, zero) = (r.b.size(&shape), r.b.i64(0));
        let is_too_long = r.b.less(elements, trips);
        r.b.select(is_too_long, zero, trips)
    }

    /// The element after the loops that have these `bodies`.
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
        r.set(old.parameters(self.innermost())[1], array);
        for inst in old.slice(&[value], self.bodies[0]) {
            r.visit(&mut InScalar { reads: &self.reads, element }, inst);
        }
        r.get(value)
    }
}

/// The bodies of the loops from `outermost` down that hand one array straight to each other, and what makes its next
/// version in the innermost.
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

/// The reads of the element that `write` changes. `None` if the nest has another use for the array than these, and
/// reads of elements that it never writes.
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
        let result = nest.choose(r, 0, array);
        r.set_results(inst, &[result]);
    }
}
