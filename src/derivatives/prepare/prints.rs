//! A derivative runs parts of its function several times, and each line must still be printed once. So a loop or a
//! branch that prints is split in two: one that is kept for its prints alone, and a silent one that gives the results.

use crate::analysis::prints;
use crate::derivatives::activity::Activity;
use crate::derivatives::queries::derivatives;
use crate::ir::{Function, Inst, Op};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim, rewrite};
use rustc_hash::FxHashSet;

pub fn run(f: &Function) -> Option<Function> {
    if !f.region_contains(Function::ROOT, &|op| matches!(op, Op::Print { .. })) {
        return None;
    }
    let slices = derivatives(f).into_iter().flat_map(|derivative| Activity::of(f, derivative).slice);
    Some(rewrite(f, &mut Split { printing: slices.filter(|&inst| prints(f, inst)).collect() }))
}

struct Split {
    printing: FxHashSet<Inst>,
}

impl Pass for Split {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        r.copy(self, inst);
        if self.printing.contains(&inst) {
            r.visit(&mut Silence, inst);
        }
    }
}

struct Silence;

impl Pass for Silence {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match r.old.op(inst) {
            Op::Print { .. } => {}
            // A rule prints each time that it is applied.
            Op::CustomDerivative { .. } => r.copy(&mut Verbatim, inst),
            _ => r.copy(self, inst),
        }
    }
}
