//! Runs a loop's assertions for its first trip, ahead of the work that is hoisted from below them.
//!
//! An assertion may be what keeps later work from failing, or from taking all memory. So before such work leaves a
//! loop, the assertions above it are tried for the first trip. If they hold, that trip would have reached the work.

use super::restore_shapes;
use crate::analysis::has_assertion;
use crate::ir::{Inst, Op, Value};
use crate::passes::rewrite::{Pass, Rewriter};
use rustc_hash::FxHashSet;

pub struct Assertions {
    /// The loop.
    owner: Inst,
    /// How many of the first instructions of its body have been run ahead.
    tried: usize,
}

impl Assertions {
    pub fn of(owner: Inst) -> Self {
        Assertions { owner, tried: 0 }
    }

    /// Emits the first trip up to the last assertion that stays in the loop above `work`, unless that has been done.
    /// `runs` says whether there is a first trip.
    pub fn try_above(&mut self, r: &mut Rewriter, work: Inst, runs: Value, moved: &FxHashSet<Inst>) {
        let old = r.old;
        let op = old.op(self.owner);
        let body = op.regions()[0];
        let mut needed = 0;
        for (place, &inst) in old.insts(body).iter().enumerate().take_while(|&(_, &inst)| inst != work) {
            if !moved.contains(&inst) && has_assertion(old, inst) {
                needed = place + 1;
            }
        }
        if needed <= self.tried {
            return;
        }
        self.tried = needed;

        let zero = r.b.i64(0);
        let first_trip = match op {
            Op::Loop { init, .. } => [vec![zero], r.get_all(init)].concat(),
            _ => vec![zero; old.parameters(body).len()],
        };
        let mut pass = FirstTrip { moved, outside: Vec::new() };
        let then = r.branch_region(|r| {
            r.set_all(old.parameters(body), &first_trip);
            for &inst in &old.insts(body)[..needed] {
                r.visit(&mut pass, inst);
            }
            Vec::new()
        });
        let otherwise = r.branch_region(|_| Vec::new());
        r.b.push(Op::If { condition: runs, then, otherwise });
        for (inst, results) in pass.outside {
            r.set_results(inst, &results);
        }
    }
}

/// Copies the instructions that have not moved out of the loop.
struct FirstTrip<'a> {
    moved: &'a FxHashSet<Inst>,
    /// The results of the moved instructions, as they are mapped outside the copy. They are restored after it.
    outside: Vec<(Inst, Vec<Value>)>,
}

impl Pass for FirstTrip<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !self.moved.contains(&inst) {
            return r.copy(self, inst);
        }
        self.outside.push((inst, r.get_all(r.old.results(inst))));
        restore_shapes(r, inst);
    }
}
