//! Index-set splitting: a loop in which every trip reads an element that one trip writes is cut after that trip.
//!
//! ```text
//! for j in 0..n { d[j] = min(d[j], d[k] + w[j]) }    =>    x = d[k]; for j in 0..k + 1 { d[j] = min(d[j], x + w[j]) }
//!                                                          x = d[k]; for j in k + 1..n { d[j] = min(d[j], x + w[j]) }
//! ```
//!
//! The trips keep their order, and those of each part are left independent. The two parts share their code.

use super::repeat;
use super::statements::{Kind, Statements};
use crate::analysis::access::{Access, Carrier};
use crate::analysis::{Facts, Intervals, Polynomial, is_loop};
use crate::ir::{CompareOp, Function, Inst, Op, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim, rewrite};
use rustc_hash::FxHashMap;

pub fn run(f: &Function) -> Option<Function> {
    let is_candidate = |inst: Inst| match *f.op(inst) {
        Op::Loop { trips: Some(_), body, .. } => {
            let is_fixed_read = |op: &Op| matches!(op, Op::Index { array, index } if is_fixed(f, body, *array, index));
            !f.is_in_element(inst) && !f.region_contains(body, &is_loop) && f.region_contains(body, &is_fixed_read)
        }
        _ => false,
    };
    if !f.all_insts().into_iter().any(is_candidate) {
        return None;
    }
    let intervals = Intervals::of_function(f);
    let mut loops = FxHashMap::default();
    Facts::walk(f, &intervals, &mut |facts, inst| {
        if is_candidate(inst)
            && let Some(statements) = Statements::of(f, facts, inst)
            && let Some(cut) = Cut::of(f, &intervals, &statements)
        {
            loops.insert(inst, cut);
        }
    });
    (!loops.is_empty()).then(|| rewrite(f, &mut Split(loops)))
}

/// Whether each trip of the loop that has this `body` reads the same element, as it is when that trip begins.
fn is_fixed(f: &Function, body: Region, array: Value, index: &[Value]) -> bool {
    f.carried(body).contains(&array) && index.len() == f.rank(array) && index.iter().all(|&at| !f.defined_in(at, body))
}

struct Cut {
    /// The only trip that may write what `reads` take.
    trip: Polynomial,
    reads: Vec<Inst>,
}

impl Cut {
    /// `None` if the trips are independent already, or would not be after any one cut.
    fn of(f: &Function, intervals: &Intervals, statements: &Statements) -> Option<Cut> {
        if statements.list.iter().any(|statement| !matches!(statement.kind, Kind::Element)) {
            return None;
        }
        let body = f.op(statements.loops[0]).regions()[0];
        let carrier = Carrier { f, intervals, scope: body, index: f.parameters(body)[0] };
        let mut found: Option<Cut> = None;
        for (write, other) in statements.write_access_pairs() {
            if !carrier.dependence(write, other).is_carried() {
                continue;
            }
            let Op::Index { array, index } = f.op(other.inst) else { return None };
            if !is_fixed(f, body, *array, index) {
                return None;
            }
            let trip = trip_that_writes(carrier, write, other)?;
            let cut = found.get_or_insert_with(|| Cut { trip: trip.clone(), reads: Vec::new() });
            if cut.trip != trip {
                return None;
            }
            cut.reads.push(other.inst);
        }
        found
    }
}

/// The only trip at which `write` can touch the element of `read`, whose subscripts are loop-invariant.
fn trip_that_writes(carrier: Carrier, write: &Access, read: &Access) -> Option<Polynomial> {
    if write.subscripts.len() != read.subscripts.len() {
        return None;
    }
    write.subscripts.iter().zip(&read.subscripts).find_map(|(written, read)| {
        let (stride, first) = written.linear_in(carrier.index)?;
        let direction = stride.as_number().filter(|stride| stride.abs() == 1)?;
        let is_invariant = first.atoms().all(|atom| !carrier.f.defined_in(atom, carrier.scope));
        is_invariant.then(|| read.minus(&first).scaled(direction))
    })
}

struct Split(FxHashMap<Inst, Cut>);

impl Pass for Split {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(cut) = self.0.remove(&inst) else { return r.copy(self, inst) };
        let Op::Loop { trips: Some(trips), ref init, body } = *r.old.op(inst) else {
            unreachable!("only loops are found")
        };
        let trips = r.get(trips);
        let last_before_cut = r.polynomial(&cut.trip);
        let arrays = r.get_all(init);
        let [before, after] = r.b.formulas([trips, last_before_cut], |[trips, last]| {
            let before = (last + 1).min(trips).max(0);
            [before, trips.max(0) - before]
        });
        let zero = r.b.i64(0);
        let parts = r.b.i64(2);
        let results = repeat(r, parts, &arrays, |r, part, arrays| {
            let is_first = r.b.compare(CompareOp::Eq, part, zero);
            let start = r.b.select(is_first, zero, before);
            let count = r.b.select(is_first, before, after);
            r.set_all(r.old.carried(body), arrays);
            let mut ahead = ReadAhead(FxHashMap::default());
            for &read in &cut.reads {
                let Op::Index { array, index } = r.translate(&mut Verbatim, read) else {
                    unreachable!("this is a read")
                };
                ahead.0.insert(read, r.b.index_or_zero(array, &index));
            }
            repeat(r, count, arrays, |r, number, arrays| {
                let counter = r.b.add(start, number);
                r.inline(&mut ahead, body, &[&[counter], arrays].concat())
            })
        });
        r.set_results(inst, &results);
    }
}

/// Copies the body, with these values in place of the reads.
struct ReadAhead(FxHashMap<Inst, Value>);

impl Pass for ReadAhead {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match self.0.get(&inst) {
            Some(&element) => r.set_results(inst, &[element]),
            None => r.copy(self, inst),
        }
    }
}
