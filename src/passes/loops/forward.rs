//! Carries in a register the element that one trip of a loop writes and the next reads.
//!
//! ```text
//! for i in 1..n { x[i] = x[i - 1] * a[i] }    =>    last = x[0]; for i in 1..n { last *= a[i]; x[i] = last }
//! ```
//!
//! A recurrence then waits for its arithmetic alone, and not also for a store and a load.

use crate::analysis::{Polynomial, is_loop};
use crate::ir::{Function, Inst, Op, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite_if};

pub fn run(f: &Function) -> Option<Function> {
    rewrite_if(f, |inst| !forwarded_reads(f, inst).is_empty(), &mut Forward { replacements: Vec::new() })
}

/// A read of the element that the trip before wrote.
struct Forwarded {
    read: Inst,
    /// The position of its array among the carried values.
    place: usize,
    /// The subscripts that it reads at the first trip.
    first_index: Vec<Polynomial>,
    /// What the trip before wrote there.
    written: Value,
}

fn forwarded_reads(f: &Function, inst: Inst) -> Vec<Forwarded> {
    let Op::Loop { body, .. } = *f.op(inst) else { return Vec::new() };
    if f.region_contains(body, &is_loop) {
        return Vec::new();
    }
    (0..f.yields(body).len()).filter_map(|place| forwarded_read(f, body, place)).collect()
}

/// The read that can be forwarded from the update of the carried value at `place`, if there is one.
fn forwarded_read(f: &Function, body: Region, place: usize) -> Option<Forwarded> {
    let counter = f.parameters(body)[0];
    let carried = f.carried(body)[place];
    let next = f.yields(body)[place];
    let Op::Update { array, ref index, value: written } = *f.producing_op(next)? else { return None };
    let written_at: Vec<Polynomial> = index.iter().map(|&subscript| Polynomial::of(f, subscript)).collect();
    let depends_only_on_counter =
        written_at.iter().flat_map(Polynomial::atoms).all(|atom| atom == counter || !f.defined_in(atom, body));
    if array != carried || f.defining_region(next) != body || !depends_only_on_counter || index.len() != f.rank(array) {
        return None;
    }
    let index_at_trip = |trip: Polynomial| -> Vec<Polynomial> {
        written_at.iter().map(|subscript| subscript.substitute(&[counter], std::slice::from_ref(&trip))).collect()
    };
    let previous_index = index_at_trip(Polynomial::atom(counter).offset(-1));
    let read = f.insts(body).iter().copied().find(|&inst| {
        let Op::Index { array, index } = f.op(inst) else { return false };
        let subscripts = index.iter().map(|&subscript| Polynomial::of(f, subscript));
        *array == carried && subscripts.eq(previous_index.iter().cloned())
    })?;
    Some(Forwarded { read, place, first_index: index_at_trip(Polynomial::number(-1)), written })
}

struct Forward {
    /// The forwarded reads of the current loop, each with the carried scalar that replaces it.
    replacements: Vec<(Inst, Value)>,
}

impl Pass for Forward {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if let Some(&(_, value)) = self.replacements.iter().find(|(read, _)| *read == inst) {
            return r.set_results(inst, &[value]);
        }
        let Op::Loop { trips, init, body } = old.op(inst) else { return r.copy(self, inst) };
        let reads = forwarded_reads(old, inst);
        if reads.is_empty() {
            return r.copy(self, inst);
        }
        let trips = trips.map(|trips| r.get(trips));
        let mut new_init = r.get_all(init);
        for read in &reads {
            let array = new_init[read.place];
            let index: Vec<Value> = read.first_index.iter().map(|subscript| r.polynomial(subscript)).collect();
            // If the index is out of bounds, the loop has no trips or fails a check, so the zero is never used.
            new_init.push(r.b.index_or_zero(array, &index));
        }
        let (counter, carried) =
            r.b.open_loop(&new_init, |place, axis| place < init.len() && Rewriter::resizes(old, inst, place, axis));
        let scalars = &carried[init.len()..];
        self.replacements = reads.iter().zip(scalars).map(|(forwarded, &scalar)| (forwarded.read, scalar)).collect();
        let mut yields = r.inline(self, *body, &[&[counter], &carried[..]].concat());
        yields.extend(reads.iter().map(|read| r.get(read.written)));
        let body = r.b.close(yields);
        let results = r.b.push(Op::Loop { trips, init: new_init, body });
        r.set_results(inst, &results);
    }
}
