//! Drops the index checks, for `checks=off`.

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::ir::{Function, Inst, Op};

pub fn run(f: &Function) -> Option<Function> {
    rewrite_if(f, |inst| is_dropped(f, inst), &mut Unchecked)
}

fn is_dropped(f: &Function, inst: Inst) -> bool {
    matches!(f.op(inst), Op::Check { failure, .. } if failure.is_optional)
}

struct Unchecked;

impl Pass for Unchecked {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !is_dropped(r.old, inst) {
            r.copy(self, inst);
        }
    }
}
