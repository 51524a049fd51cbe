//! Turns branches that only do a little arithmetic into selects.

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::analysis::region_cost;
use crate::ir::{Function, Inst, Op, Region};

/// The most that both sides together may cost. A division is more.
const BUDGET: u64 = 7;

pub fn run(f: &Function) -> Option<Function> {
    rewrite_if(f, |inst| is_cheap(f, inst), &mut Branches)
}

fn is_cheap(f: &Function, inst: Inst) -> bool {
    let Op::If { then, otherwise, .. } = *f.op(inst) else { return false };
    let harmless = |side: Region| {
        f.yields(side).iter().all(|&value| !f.is_array(value))
            && !f.region_contains(side, &|op| !op.is_arithmetic() && !matches!(op, Op::If { .. }))
    };
    harmless(then) && harmless(otherwise) && region_cost(f, then) + region_cost(f, otherwise) <= BUDGET
}

struct Branches;

impl Pass for Branches {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match *r.old.op(inst) {
            Op::If { condition, then, otherwise } if is_cheap(r.old, inst) => {
                let (condition, then, otherwise) = (r.get(condition), self.body(r, then), self.body(r, otherwise));
                let results: Vec<_> =
                    then.into_iter().zip(otherwise).map(|(a, b)| r.b.select(condition, a, b)).collect();
                r.set_results(inst, &results);
            }
            _ => r.copy(self, inst),
        }
    }
}
