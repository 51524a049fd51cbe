//! Copies a row that an element reads again and again, as a point's coordinates are read for each centre.
//!
//! With the lanes across elements, the copies are interleaved, and each later read is one plain vector load.

use super::rewrite::{Pass, Rewriter, Verbatim, rewrite};
use crate::analysis::{Contraction, Variation, Variety, is_heavy};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

pub fn run(f: &Function) -> Option<Function> {
    let mut pass = OwnRows { reads: FxHashMap::default(), rows: FxHashMap::default() };
    f.walk_region(Function::ROOT, &mut |inst| {
        if let Op::Generate { body, .. } = *f.op(inst)
            && f.yields(body).iter().all(|&element| !f.is_array(element))
            && Contraction::find(f, inst).is_none()
        {
            for &middle in f
                .insts(body)
                .iter()
                .filter(|&&middle| matches!(f.op(middle), Op::Fold { .. } | Op::Loop { trips: Some(_), .. }))
            {
                pass.reads
                    .extend(Some((middle, repeated_reads(f, body, middle))).filter(|(_, reads)| !reads.is_empty()));
            }
        }
    });
    (!pass.reads.is_empty()).then(|| rewrite(f, &mut pass))
}

/// The reads in a fold in the loop `middle` that run along a row which belongs to the element, whatever the trip.
fn repeated_reads(f: &Function, body: Region, middle: Inst) -> Vec<Inst> {
    let trip = f.op(middle).regions()[0];
    // Where anything is checked or guarded, a read might not be safe ahead of it.
    let is_guarded = f.contains(middle, &|op| matches!(op, Op::Check { .. } | Op::While(_)));
    if is_guarded || f.defined_in(f.op(middle).operands()[0], body) || !f.region_contains(trip, &is_heavy) {
        return vec![];
    }
    let across = Variation::of(f, body, *f.parameters(body).last().expect("a body has an index"), false);
    let mut reads = Vec::new();
    for &inner in f.insts(trip) {
        let Op::Fold { length, element, .. } = *f.op(inner) else { continue };
        let is_own = |&read: &Inst| {
            let Op::Index { array, ref index } = *f.op(read) else { return false };
            let Some(Op::Binary(BinaryOp::Add, a, b)) = f.producing_op(index[0]) else { return false };
            let start = if *b == f.parameters(element)[0] { a } else { b };
            [a, b].contains(&&f.parameters(element)[0])
                && !f.defined_in(*start, trip)
                && !f.defined_in(array, body)
                && !matches!(across.variety(*start), Variety::Stride(-4..=4))
        };
        reads.extend(f.insts(element).iter().copied().filter(|read| !f.defined_in(length, body) && is_own(read)));
    }
    reads
}

struct OwnRows {
    /// By the loop that repeats them.
    reads: FxHashMap<Inst, Vec<Inst>>,
    /// The copy that serves each read.
    rows: FxHashMap<Inst, Value>,
}

impl Pass for OwnRows {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        for read in self.reads.remove(&inst).unwrap_or_default() {
            let (element, operands) = (old.region_of(read), old.op(read).operands());
            let fold = old.owner(element).expect("the read is in a fold");
            let (trips, length, zero) =
                (r.get(old.op(inst).operands()[0]), r.get(old.op(fold).operands()[0]), r.b.i64(0));
            let runs = r.b.less(zero, trips);
            let length = r.b.select(runs, length, zero);
            let index = r.b.open_indexed(1);
            r.set_all(old.parameters(element), &index);
            [old.producer(operands[1]).expect("the offset is a sum"), read]
                .into_iter()
                .for_each(|inst| r.visit(&mut Verbatim, inst));
            let yields = r.get_all(old.results(read));
            let body = r.b.close(yields);
            self.rows.insert(read, r.b.push(Op::Generate { shape: vec![length], body })[0]);
        }
        match self.rows.get(&inst) {
            Some(&row) => {
                let index = r.get_all(old.parameters(old.region_of(inst)));
                let element = r.b.index(row, &index);
                r.set_results(inst, &[element]);
            }
            None => r.copy(self, inst),
        }
    }
}
