//! Fuses multiplies with adds. Doing it here rather than in LLVM gives the same bits in every copy of a loop body.

use super::rewrite::{Pass, Rewriter, rewrite};
use crate::analysis::field_op;
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Scalar, UnaryOp, Value};

pub fn run(f: &Function) -> Option<Function> {
    let mut uses = vec![0u32; f.value_count()];
    let mut count = |values: &[Value]| values.iter().for_each(|value| uses[value.index()] += 1);
    count(f.yields(Function::ROOT));
    f.walk_region(Function::ROOT, &mut |inst| {
        count(&f.op(inst).operands());
        f.op(inst).regions().into_iter().for_each(|region| count(f.yields(region)));
    });
    Some(rewrite(f, &mut Contract { f, uses }))
}

struct Contract<'a> {
    f: &'a Function,
    uses: Vec<u32>,
}

impl Contract<'_> {
    /// The factors of `value`, if it is a product that is computed in `region`.
    fn factors(&self, value: Value, region: Region) -> Option<[Value; 2]> {
        match *self.f.producing_op(value)? {
            Op::Binary(BinaryOp::Mul, a, b)
                if matches!(self.f.scalar(a), Scalar::F32 | Scalar::F64) && self.f.home(value) == region =>
            {
                Some([a, b])
            }
            _ => None,
        }
    }

    fn fused(&self, r: &mut Rewriter, inst: Inst) -> Option<Value> {
        let Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right) = *self.f.op(inst) else { return None };
        let region = self.f.region_of(inst);
        let candidates = [(left, right), (right, left)]
            .into_iter()
            .filter_map(|(product, other)| Some((product, self.factors(product, region)?, other)));
        let (product, factors, other) = candidates.min_by_key(|&(product, ..)| self.uses[product.index()])?;
        let [mut a, b, mut c] = [factors[0], factors[1], other].map(|value| r.get(value));
        if op == BinaryOp::Sub {
            let negated = if product == left { &mut c } else { &mut a };
            *negated = r.b.unary(UnaryOp::Neg, *negated);
        }
        (left != right).then(|| r.b.pure(Op::Fma(a, b, c)))
    }
}

impl Pass for Contract<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match self.fused(r, inst) {
            Some(fused) => r.set_results(inst, &[fused]),
            None => r.copy(self, inst),
        }
    }

    /// A product that a fold adds up becomes `a * b + -0.0`, into which the emitter puts the running sum.
    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        let f = self.f;
        let mut yields = r.copy_body(self, region);
        if let Some(Op::Fold { element, operator, .. }) = f.owner(region).map(|owner| f.op(owner))
            && *element == region
        {
            for k in
                (0..f.yields(operator.region).len()).filter(|&k| field_op(f, operator.region, k) == Some(BinaryOp::Add))
            {
                if let Some([a, b]) = self.factors(f.yields(region)[k], region) {
                    let zero = r.b.literal(BinaryOp::Add.identity(f.scalar(a)).expect("addition has an identity"));
                    let fused = Op::Fma(r.get(a), r.get(b), zero);
                    yields[k] = r.b.pure(fused);
                }
            }
        }
        yields
    }
}
