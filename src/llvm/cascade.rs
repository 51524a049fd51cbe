//! Pairwise combination of the results of blocks, so that rounding error grows with the logarithm of their number.

use super::{Emitter, Lanes, Reg};
use crate::ir::Operator;

/// More levels than any range of blocks can have.
const LEVELS: u64 = 56;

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
        let types: Vec<_> = fields.iter().map(|&field| e.lane_type(e.f.scalar(field), self.lanes)).collect();
        let stacks: Vec<Reg> = types.iter().map(|&ty| e.stack(ty.array(LEVELS))).collect();
        let entry = |depth: Reg| types.iter().zip(&stacks).map(move |(&ty, &stack)| (ty, e.address(ty, stack, depth)));
        let total = e.vars(&types.iter().map(|ty| ty.zero()).collect::<Vec<_>>());
        let (count, depth) = (e.var(e.i64(0)), e.var(e.i64(0)));
        e.repeat(|| {
            let (result, is_last) = block(e.get(count));
            e.set_all(&total, &result);
            e.increase(count, e.i64(1));
            let remaining = e.select(is_last, e.i64(0), e.plus(e.apply("ctpop", &[e.get(count)]), -1));
            let merge = || {
                e.increase(depth, e.i64(-1));
                let earlier: Vec<Reg> = entry(e.get(depth)).map(|(ty, address)| e.load(ty, address)).collect();
                e.set_all(&total, &e.combine(self.operator, &earlier, &e.get_all(&total), self.lanes));
            };
            e.repeat_while(|| e.less(remaining, e.get(depth)), merge);
            e.when(e.not(is_last), || {
                for ((_, address), value) in entry(e.get(depth)).zip(e.get_all(&total)) {
                    e.store(address, value);
                }
                e.increase(depth, e.i64(1));
                e.machine.poll(e);
            });
            e.not(is_last)
        });
        e.get_all(&total)
    }
}
