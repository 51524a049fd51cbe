//! Ways to combine the totals of blocks, so that rounding error does not grow with their number. Each keeps the blocks
//! in order and needs no neutral element. How it associates them depends only on their numbers.

use super::{Emitter, Lanes, Val};
use crate::ir::{Operator, Scalar, Value};
use crate::llvm::{Code, Reg, Ty};

/// A length has 63 bits and a block at least 2^7 terms, so the number of blocks has no more bits than this.
const LEVELS: i64 = 56;

/// Combines an earlier total with a later one.
pub type Combine<'a> = &'a dyn Fn(&[Reg], &[Reg]) -> Vec<Reg>;

/// Pairwise combination, for folds: a stack with an entry for each set bit in the number of blocks so far.
pub struct Cascade<'a> {
    pub operator: &'a Operator,
    pub lanes: Lanes<'a>,
    /// If some lanes may have fewer blocks than others, this gives the mask of those that have the block of a given
    /// number.
    pub has_block: Option<&'a dyn Fn(Reg) -> Reg>,
}

impl Cascade<'_> {
    /// Combines, in order, the results of blocks 0, 1, ... `block` gets the number, and returns the result and
    /// whether that block is the last.
    pub fn run(&self, e: &Emitter, block: impl FnOnce(Reg) -> (Vec<Reg>, Reg)) -> Vec<Reg> {
        let fields = e.f.yields(self.operator.region);
        let stack = |&field: &Value| (e.f.scalar(field), e.temporary(e.f.scalar(field), e.i64(LEVELS), self.lanes));
        let stacks: Vec<(Scalar, Val)> = fields.iter().map(stack).collect();
        let total = e.accumulators(self.operator, self.lanes);
        let all = Lanes { mask: None, ..self.lanes };
        let count = e.var(e.i64(0));
        let depth = e.var(e.i64(0));
        e.repeat(|| {
            let (result, is_last) = block(e.get(count));
            e.set_all(&total, &result);
            // The first block that `total` covers.
            let first = e.var(e.get(count));
            e.increase(count, e.i64(1));
            // `total` absorbs the stack's entries down to this depth, as a carry does when a binary counter is
            // incremented.
            let remaining = e.select(is_last, e.i64(0), e.plus(e.apply("ctpop", &[e.get(count)]), -1));
            let merge = || {
                // This loop runs once on average, which does not repay strength reduction.
                e.set(depth, e.freeze(e.plus(e.get(depth), -1)));
                let entry = |&(scalar, stack): &(Scalar, Val)| {
                    e.spread(e.read(scalar, stack, Val::Uniform(e.get(depth)), all), all)
                };
                let earlier: Vec<Reg> = stacks.iter().map(entry).collect();
                let has_later = self.has_block.map(|has_block| has_block(e.get(first)));
                e.set_all(&total, &e.combine_where(has_later, self.operator, &earlier, &e.get_all(&total), self.lanes));
                e.set(first, e.and(e.get(first), e.plus(e.get(first), -1)));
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

/// The total of the blocks so far, for scans. It works like an odometer: there is a partial total for each digit of
/// the number of blocks, and one that is full goes into the next.
pub struct Tally<'a> {
    /// These read and write the partial total of a level.
    pub load: &'a dyn Fn(Reg) -> Vec<Reg>,
    pub store: &'a dyn Fn(Reg, &[Reg]),
    pub combine: Combine<'a>,
}

impl Tally<'_> {
    /// A partial total takes 32 terms, which is few enough for its rounding not to matter.
    const DIGIT_BITS: i64 = 5;
    const MAX_LEVELS: u64 = (LEVELS as u64).div_ceil(Self::DIGIT_BITS as u64);

    /// How many levels so many blocks need.
    pub fn levels(code: &Code, blocks: Reg) -> Reg {
        let bits = code.sub(code.i64(64), code.apply("ctlz", &[blocks, code.bool(false)]));
        code.div_ceil(bits, code.i64(Self::DIGIT_BITS))
    }

    /// Adds the `total` of the block that has this `number`, and returns the total of all the blocks up to that one.
    pub fn add(&self, code: &Code, number: Reg, total: &[Reg]) -> Vec<Reg> {
        let all = code.vars(total);
        let greatest = code.i64((1 << Self::DIGIT_BITS) - 1);
        let digits = code.var(number);
        let level = code.var(code.i64(0));
        let is_stored = code.var(code.bool(false));
        code.repeat(|| {
            let digit = code.and(code.get(digits), greatest);
            code.when(code.non_zero(digit), || {
                let partial = (self.load)(code.get(level));
                code.set_all(&all, &(self.combine)(&partial, &code.get_all(&all)));
            });
            // The lowest level that is not full keeps the total so far. The full ones below it start afresh.
            code.when(code.and(code.not(code.get(is_stored)), code.less(digit, greatest)), || {
                (self.store)(code.get(level), &code.get_all(&all));
                code.set(is_stored, code.bool(true));
            });
            code.set(digits, code.div(code.get(digits), code.plus(greatest, 1)));
            code.set(level, code.freeze(code.plus(code.get(level), 1)));
            code.or(code.non_zero(code.get(digits)), code.not(code.get(is_stored)))
        });
        code.get_all(&all)
    }

    /// Like [`Self::add`], with the levels on the stack. Each call site has its own, and block 0 starts them afresh.
    pub fn add_on_stack(code: &Code, number: Reg, total: &[Reg], combine: Combine) -> Vec<Reg> {
        let stacks: Vec<(Ty, Reg)> =
            total.iter().map(|field| (field.ty(), code.stack(field.ty().array(Self::MAX_LEVELS)))).collect();
        let load =
            |level: Reg| stacks.iter().map(|&(ty, stack)| code.load(ty, code.address(ty, stack, level))).collect();
        let store = |level: Reg, fields: &[Reg]| {
            for (&(ty, stack), &field) in stacks.iter().zip(fields) {
                code.store(code.address(ty, stack, level), field);
            }
        };
        Tally { load: &load, store: &store, combine }.add(code, number, total)
    }
}

/// Two levels of totals, for blocks that pass their totals between threads and so are combined from left to right. What
/// they pass is a *state*: the total of the full groups of blocks, the total of the latest group, and a count.
pub struct Groups<'a> {
    pub combine: Combine<'a>,
}

impl Groups<'_> {
    /// The blocks in a group. It is a power of two.
    const SIZE: i64 = 256;

    pub fn state_types(code: &Code, fields: &[Ty]) -> Vec<Ty> {
        [fields, fields, &[code.int_type(32)]].concat()
    }

    /// The state of one block.
    pub fn single(code: &Code, total: &[Reg]) -> Vec<Reg> {
        [total, total, &[code.int(code.int_type(32), 1)]].concat()
    }

    fn parts(state: &[Reg]) -> (&[Reg], &[Reg], Reg) {
        let fields = state.len() / 2;
        (&state[..fields], &state[fields..2 * fields], state[2 * fields])
    }

    /// `state` after one more block, whose state is `single`.
    pub fn extend(&self, code: &Code, state: &[Reg], single: &[Reg]) -> Vec<Reg> {
        let (_, latest, count) = Self::parts(state);
        let (_, next, _) = Self::parts(single);
        let extended = code.vars(state);
        let (earlier_groups, rest) = extended.split_at(latest.len());
        let (latest_group, counter) = (&rest[..latest.len()], rest[latest.len()]);
        let extend_group = || {
            code.set_all(latest_group, &(self.combine)(latest, next));
            code.set(counter, code.plus(count, 1));
        };
        let start_group = || {
            code.set_all(earlier_groups, &self.total(code, state));
            code.set_all(latest_group, next);
            // The count need only tell whether there are earlier groups, so it never overflows.
            code.set(counter, code.int(count.ty(), Self::SIZE + 1));
        };
        let has_room = code.non_zero(code.and(count, code.int(count.ty(), Self::SIZE - 1)));
        code.usually(has_room, extend_group, start_group);
        code.get_all(&extended)
    }

    /// The total of all the blocks in `state`.
    pub fn total(&self, code: &Code, state: &[Reg]) -> Vec<Reg> {
        let (earlier, latest, count) = Self::parts(state);
        let total = code.vars(latest);
        code.when(code.less(code.int(count.ty(), Self::SIZE), count), || {
            code.set_all(&total, &(self.combine)(earlier, latest));
        });
        code.get_all(&total)
    }
}
