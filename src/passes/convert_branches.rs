//! If-conversion: turns branches that only do a little arithmetic into selects.
//!
//! ```text
//! if x < 0 { -x } else { 2 * x }    =>    select(x < 0, -x, 2 * x)
//! ```

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::analysis::{DIVISION_COST, is_arithmetic_branch, region_cost};
use crate::ir::{Function, Inst, Op};

/// The most that both sides together may cost. A division is worth a branch.
const MAX_COST: u64 = DIVISION_COST - 1;

pub fn run(function: &Function) -> Option<Function> {
    rewrite_if(function, |inst| is_cheap(function, inst), &mut ConvertBranches)
}

fn is_cheap(function: &Function, inst: Inst) -> bool {
    let Op::If { then, otherwise, .. } = *function.op(inst) else { return false };
    is_arithmetic_branch(function, inst) && region_cost(function, then) + region_cost(function, otherwise) <= MAX_COST
}

struct ConvertBranches;

impl Pass for ConvertBranches {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match *r.old.op(inst) {
            Op::If { condition, then, otherwise } if is_cheap(r.old, inst) => {
                let condition = r.get(condition);
                let if_true = self.body(r, then);
                let if_false = self.body(r, otherwise);
                let results = r.b.select_all(condition, &if_true, &if_false);
                r.set_results(inst, &results);
            }
            _ => r.copy(self, inst),
        }
    }
}
