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
    rewrite_if(f, |inst| !forwarded_reads(f, inst).is_empty(), &mut Forward { carried: Vec::new() })
}

/// A read of the element that the trip before wrote.
struct Forwarded {
    read: Inst,
    /// The place of its array among the carried values, and its subscripts at the first trip.
    place: usize,
    first: Vec<Polynomial>,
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

fn forwarded_read(f: &Function, body: Region, place: usize) -> Option<Forwarded> {
    let (counter, carried, next) = (f.parameters(body)[0], f.parameters(body)[place + 1], f.yields(body)[place]);
    let Op::Update { array, ref index, value: written } = *f.producing_op(next)? else { return None };
    let written_at: Vec<Polynomial> = index.iter().map(|&subscript| Polynomial::of(f, subscript)).collect();
    let is_affine =
        written_at.iter().flat_map(Polynomial::atoms).all(|atom| atom == counter || !f.defined_in(atom, body));
    if array != carried || f.home(next) != body || !is_affine || index.len() != f.rank(array) {
        return None;
    }
    let at = |trip: Polynomial| -> Vec<Polynomial> {
        written_at.iter().map(|sum| sum.substitute(&[counter], std::slice::from_ref(&trip))).collect()
    };
    let before = at(Polynomial::atom(counter).offset(-1));
    let read = f.insts(body).iter().copied().find(|&inst| match f.op(inst) {
        Op::Index { array, index } => {
            *array == carried && index.iter().map(|&at| Polynomial::of(f, at)).eq(before.iter().cloned())
        }
        _ => false,
    })?;
    Some(Forwarded { read, place, first: at(Polynomial::number(-1)), written })
}

struct Forward {
    /// The reads of the current loop, with the values that stand for them.
    carried: Vec<(Inst, Value)>,
}

impl Pass for Forward {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let (old, reads) = (r.old, forwarded_reads(r.old, inst));
        if let Some(&(_, value)) = self.carried.iter().find(|(read, _)| *read == inst) {
            return r.set_results(inst, &[value]);
        }
        let (Op::Loop { trips, init, body }, false) = (old.op(inst), reads.is_empty()) else {
            return r.copy(self, inst);
        };
        let (trips, mut first) = (trips.map(|trips| r.get(trips)), r.get_all(init));
        for read in &reads {
            let array = first[read.place];
            let index: Vec<Value> = read.first.iter().map(|sum| r.polynomial(sum)).collect();
            // Where it is outside, the loop has no trips or fails a check.
            first.push(r.b.index_or_zero(array, &index));
        }
        let (counter, carried) =
            r.b.open_loop(&first, |place, axis| place < init.len() && Rewriter::resizes(old, inst, place, axis));
        self.carried = reads.iter().map(|read| read.read).zip(carried[init.len()..].iter().copied()).collect();
        let mut yields = r.inline(self, *body, &[&[counter], &carried[..]].concat());
        yields.extend(reads.iter().map(|read| r.get(read.written)));
        let body = r.b.close(yields);
        let results = r.b.push(Op::Loop { trips, init: first, body });
        r.set_results(inst, &results);
    }
}
