//! Turns each index into a row-major offset, and drops `Compute`, whose work is done.
//!
//! ```text
//! compute(a)[i, j]    =>    a[i * n + j]
//! ```

use super::rewrite::{Pass, Rewriter, rewrite};
use crate::ir::{Function, Inst, Op, Reason};

pub fn run(function: &Function) -> Option<Function> {
    Some(rewrite(function, &mut Linearise))
}

struct Linearise;

impl Pass for Linearise {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let results = match *r.old.op(inst) {
            Op::Compute(array) => {
                let array = r.get(array);
                r.b.set_reason(array, Reason::Computed);
                vec![array]
            }
            Op::Index { array, ref index } | Op::Update { array, ref index, .. } if index.len() > 1 => {
                let index = r.get_all(index);
                let shape = r.get_all(r.old.shape(array));
                let offset = r.b.offset(&index, &shape);
                let mut op = r.translate(self, inst);
                if let Op::Index { index, .. } | Op::Update { index, .. } = &mut op {
                    *index = vec![offset];
                }
                r.b.push(op)
            }
            _ => return r.copy(self, inst),
        };
        r.set_results(inst, &results);
    }
}
