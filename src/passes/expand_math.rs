//! Replaces math functions, and whatever else the device lacks, with plain arithmetic.
//!
//! ```text
//! exp2(x)    =>    polynomial(x - round(x)), with round(x) added to its exponent
//! ```
//!
//! The formulas are in [`crate::math`].

use super::Context;
use super::rewrite::{Pass, Rewriter, rewrite};
use crate::ir::{Function, Inst, Op, Scalar};
use crate::math::{self, Features};
use crate::options::MathMode;

pub fn run(function: &Function, context: Context) -> Option<Function> {
    let approximates = context.options.math == MathMode::Fast && !context.abilities.has_cores;
    Some(rewrite(function, &mut Expand { features: context.abilities.features, approximates }))
}

struct Expand {
    features: Features,
    approximates: bool,
}

impl Expand {
    fn leaves_to_hardware(&self, function: &Function, inst: Inst) -> bool {
        self.approximates
            && matches!(function.op(inst), Op::Math(math, _) if math.as_elementary().is_some())
            && function.scalar(function.results(inst)[0]) == Scalar::F32
    }
}

impl Pass for Expand {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !r.old.op(inst).is_arithmetic() || self.leaves_to_hardware(r.old, inst) {
            return r.copy(self, inst);
        }
        let op = r.translate(self, inst);
        let result = math::expand(&mut r.b, &op, self.features).unwrap_or_else(|| r.b.pure(op));
        r.set_results(inst, &[result]);
    }
}
