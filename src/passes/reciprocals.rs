//! For `math=fast`: `x / 9.0` becomes `x * (1 / 9.0)`, which may differ in the last bit.

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::ir::{BinaryOp, Constant, Function, Inst, Op, Scalar};

pub fn run(function: &Function) -> Option<Function> {
    rewrite_if(function, |inst| reciprocal(function, inst).is_some(), &mut Reciprocals)
}

/// The reciprocal of the constant that `inst` divides by, unless rounding it would lose more than a bit.
fn reciprocal(function: &Function, inst: Inst) -> Option<Constant> {
    let Op::Binary(BinaryOp::Div, _, divisor) = *function.op(inst) else { return None };
    let divisor = function.constant(divisor)?;
    let is_normal = match divisor.scalar() {
        Scalar::F32 => (divisor.as_float().recip() as f32).is_normal(),
        Scalar::F64 => divisor.as_float().recip().is_normal(),
        _ => false,
    };
    is_normal.then(|| Constant::from_float(divisor.scalar(), divisor.as_float().recip()))
}

struct Reciprocals;

impl Pass for Reciprocals {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(reciprocal) = reciprocal(r.old, inst) else { return r.copy(self, inst) };
        let dividend = r.get(r.old.op(inst).operands()[0]);
        let reciprocal = r.b.literal(reciprocal);
        let product = r.b.mul(dividend, reciprocal);
        r.set_results(inst, &[product]);
    }
}
