//! Drops the index checks, for `checks=off`.
//!
//! ```text
//! check(0 <= i && i < n); a[i]    =>    a[i]
//! ```

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::ir::{Function, Inst, Op};

pub fn run(function: &Function) -> Option<Function> {
    rewrite_if(function, |inst| is_dropped(function, inst), &mut DropChecks)
}

fn is_dropped(function: &Function, inst: Inst) -> bool {
    matches!(function.op(inst), Op::Check { failure, .. } if failure.is_optional)
}

struct DropChecks;

impl Pass for DropChecks {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !is_dropped(r.old, inst) {
            r.copy(self, inst);
        }
    }
}
