//! Pairwise combination of the results of blocks, so that rounding error grows with the logarithm of their number.

use super::{Emitter, Lanes, Val};
use crate::ir::{Operator, Scalar, Value};
use crate::llvm::Reg;

/// More levels than any range of blocks can have.
const LEVELS: i64 = 56;

/// A stack with an entry for each set bit in the number of blocks so far.
pub struct Cascade<'a> {
    pub operator: &'a Operator,
    pub lanes: Lanes<'a>,
}

impl Cascade<'_> {
    /// Combines, in order, the results of blocks 0, 1, ... `block` gets the number, and returns the result and
    /// whether that block is the last.
    pub fn run(&self, e: &Emitter, block: impl FnOnce(Reg) -> (Vec<Reg>, Reg)) -> Vec<Reg> {
        let fields = e.f.yields(self.operator.region);
        let stack = |&field: &Value| (e.f.scalar(field), e.temporary(e.f.scalar(field), e.i64(LEVELS), self.lanes));
        let stacks: Vec<(Scalar, Val)> = fields.iter().map(stack).collect();
        let (total, all) = (e.accumulators(self.operator, self.lanes), Lanes { mask: None, ..self.lanes });
        let (count, depth) = (e.var(e.i64(0)), e.var(e.i64(0)));
        e.repeat(|| {
            let (result, is_last) = block(e.get(count));
            e.set_all(&total, &result);
            e.increase(count, e.i64(1));
            let remaining = e.select(is_last, e.i64(0), e.plus(e.apply("ctpop", &[e.get(count)]), -1));
            let merge = || {
                e.increase(depth, e.i64(-1));
                let entry = |&(scalar, stack): &(Scalar, Val)| {
                    e.spread(e.read(scalar, stack, Val::Uniform(e.get(depth)), all), all)
                };
                let earlier: Vec<Reg> = stacks.iter().map(entry).collect();
                e.set_all(&total, &e.combine(self.operator, &earlier, &e.get_all(&total), self.lanes));
            };
            e.repeat_while(|| e.less(remaining, e.get(depth)), merge);
            e.when(e.not(is_last), || {
                for (&(scalar, stack), value) in stacks.iter().zip(e.get_all(&total)) {
                    e.write(scalar, stack, Val::Uniform(e.get(depth)), all.wrap(value), all);
                }
                e.increase(depth, e.i64(1));
                e.machine.poll(e);
            });
            e.not(is_last)
        });
        e.get_all(&total)
    }
}
