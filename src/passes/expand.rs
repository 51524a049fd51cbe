//! Replaces math functions, and whatever else the device lacks, with plain arithmetic.

use super::rewrite::{Pass, Rewriter, rewrite};
use crate::ir::{Function, Inst};
use crate::math::{self, Features};

pub fn run(f: &Function, features: Features) -> Option<Function> {
    Some(rewrite(f, &mut Expand(features)))
}

struct Expand(Features);

impl Pass for Expand {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !r.old.op(inst).is_arithmetic() {
            return r.copy(self, inst);
        }
        let op = r.translate(self, inst);
        let result = math::expand(&mut r.b, &op, self.0).unwrap_or_else(|| r.b.pure(op));
        r.set_results(inst, &[result]);
    }
}
