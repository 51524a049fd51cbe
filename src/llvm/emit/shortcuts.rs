//! Arithmetic across lanes. Index arithmetic stays scalar where it is linear in the lane, or can be guessed to be,
//! and narrow where it fits in 32 bits. Whatever is left becomes vector code.
//!
//! A [`Guess`] is emitted beside the vector, and whichever of the two nothing uses is dead code. With `i` linear:
//!
//! ```text
//! j = min(i + 1, n - 1)      the guess: j is i + 1, when that is at most n - 1 in the first and the last lane
//! a[j]                       if the guess holds, one vector load; otherwise a load for each lane
//! ```

use super::{Emitter, Guess, Lanes, Val};
use crate::analysis::Assumption;
use crate::ir::{BinaryOp, CompareOp, Function, Op, Scalar, Value};
use crate::llvm::Reg;
use inkwell::llvm_sys::LLVMOpcode::LLVMAShr;
use rustc_hash::FxHashMap;

/// Beyond this a stride is no use, and lane offsets might not fit a mask's integer.
const MAX_STRIDE: i64 = 1 << 16;
/// Below this magnitude, adding the lanes' strides or subtracting another such number cannot overflow.
const FAR_FROM_OVERFLOW: i64 = 1 << 61;

/// The first lane and the constant stride of a value that is uniform or linear.
fn as_linear(value: Val) -> Option<(Reg, i64)> {
    match value {
        Val::Uniform(reg) => Some((reg, 0)),
        Val::Linear { base, stride } => Some((base, stride)),
        _ => None,
    }
}

/// The integer in `value`, if it is the same in all lanes and known at compile time.
fn known_integer(value: Val) -> Option<i64> {
    match as_linear(value)? {
        (reg, 0) => reg.known(),
        _ => None,
    }
}

/// A comparison of two linear values, made in scalars.
struct LinearComparison {
    /// Whether it has the same outcome in all lanes.
    is_uniform: Reg,
    /// Its outcome in the first lane.
    holds: Reg,
}

impl Emitter<'_> {
    pub(super) fn arithmetic_across(&self, op: &Op, lanes: Lanes) -> Val {
        let operands = self.values(&op.operands());
        if let Some(without_vectors) = self.without_vectors(op, &operands) {
            return without_vectors;
        }
        let vector = self.narrowed(op, &operands, lanes).unwrap_or_else(|| {
            let mut spread = self.spread_all(&operands, lanes);
            if let (Op::Select(..), Val::Uniform(condition)) = (op, operands[0]) {
                spread[0] = condition;
            }
            self.arithmetic(op, &spread, lanes)
        });
        // Folding can hand back an operand or a constant, which may stand for other values too.
        if !operands.contains(&Val::Varying(vector)) && !vector.is_constant() {
            self.record_facts(vector, op, &operands, lanes);
        }
        Val::Varying(vector)
    }

    /// Records what is known of `vector`, which is the result of `op`: its source in memory, a guess, and its stride.
    fn record_facts(&self, vector: Reg, op: &Op, operands: &[Val], lanes: Lanes) {
        if let Op::Convert(Scalar::I64, narrow) = *op
            && self.f.scalar(narrow).is_integer()
            && self.is_read(narrow)
        {
            self.share_source(vector, operands[0].reg());
            if let Some(&narrow) = self.narrow.borrow().get(&vector) {
                self.share_source(narrow, operands[0].reg());
            }
        }
        if let Some(guess) = self.guess(op, operands, lanes) {
            self.guesses.borrow_mut().insert(vector, guess);
        }
        if let Some(strided) = self.strided_result(op, operands) {
            self.strides.borrow_mut().insert(vector, strided);
        }
    }

    /// The result of `op`, if it takes no vector instruction.
    fn without_vectors(&self, op: &Op, operands: &[Val]) -> Option<Val> {
        if operands.iter().all(|operand| matches!(operand, Val::Uniform(_))) {
            let scalars: Vec<Reg> = operands.iter().map(|operand| operand.uniform()).collect();
            return Some(Val::Uniform(self.arithmetic(op, &scalars, Lanes::SCALAR)));
        }
        let (first, last) = (operands[0], operands[operands.len() - 1]);
        match (op, first, last) {
            (Op::Select(..), ..) => known_integer(first).map(|truth| if truth != 0 { operands[1] } else { last }),
            (Op::Binary(BinaryOp::And, ..), ..) if known_integer(first) == Some(-1) => Some(last),
            (Op::Binary(BinaryOp::And, ..), ..) if known_integer(last) == Some(-1) => Some(first),
            (Op::Binary(BinaryOp::Add, ..), Val::Stepped { base, shift, plus }, Val::Uniform(more))
            | (Op::Binary(BinaryOp::Add, ..), Val::Uniform(more), Val::Stepped { base, shift, plus }) => {
                Some(Val::Stepped { base, shift, plus: self.add(plus, more) })
            }
            (Op::Binary(BinaryOp::Shr | BinaryOp::Div, ..), ..) => {
                let (_, shift) = self.intervals.small_shift(self.f, op)?;
                let Val::Linear { base, stride: 1 } = first else { return None };
                Some(Val::Stepped { base, shift, plus: self.i64(0) })
            }
            (&Op::Binary(op, ..), ..) => self.linear_result(op, first, last),
            _ => None,
        }
    }

    /// The result of `op`, if the operands are linear and so is the result.
    fn linear_result(&self, op: BinaryOp, left: Val, right: Val) -> Option<Val> {
        let (a, a_stride) = as_linear(left)?;
        let (b, b_stride) = as_linear(right)?;
        let (base, stride) = match op {
            BinaryOp::Add => (self.add(a, b), a_stride + b_stride),
            BinaryOp::Sub => (self.sub(a, b), a_stride - b_stride),
            BinaryOp::Mul => (self.mul(a, b), a_stride.checked_mul(known_integer(right)?)?),
            _ => return None,
        };
        match stride {
            0 => Some(Val::Uniform(base)),
            _ if stride.unsigned_abs() <= MAX_STRIDE as u64 => Some(Val::Linear { base, stride }),
            _ => None,
        }
    }

    /// The first lane and the stride, if `value` has them.
    pub(super) fn strided(&self, value: Val) -> Option<(Reg, Reg)> {
        match value {
            Val::Varying(reg) => self.strides.borrow().get(&reg).copied(),
            _ => as_linear(value).map(|(base, stride)| (base, self.i64(stride))),
        }
    }

    fn strided_result(&self, op: &Op, operands: &[Val]) -> Option<(Reg, Reg)> {
        let (&Op::Binary(op, x, _), &[a, b]) = (op, operands) else { return None };
        let (Some((a_base, a_stride)), Some((b_base, b_stride))) = (self.strided(a), self.strided(b)) else {
            return None;
        };
        if self.f.scalar(x) != Scalar::I64 {
            return None;
        }
        match (op, a, b) {
            (BinaryOp::Add, ..) => Some((self.add(a_base, b_base), self.add(a_stride, b_stride))),
            (BinaryOp::Sub, ..) => Some((self.sub(a_base, b_base), self.sub(a_stride, b_stride))),
            (BinaryOp::Mul, _, Val::Uniform(by)) => Some((self.mul(a_base, by), self.mul(a_stride, by))),
            (BinaryOp::Mul, Val::Uniform(by), _) => Some((self.mul(b_base, by), self.mul(b_stride, by))),
            _ => None,
        }
    }

    /// The guess for `value`, if there is one. A value that is not a vector is its own guess, which always holds.
    pub(super) fn guessed(&self, value: Val) -> Option<Guess> {
        match value {
            Val::Varying(reg) => self.guesses.borrow().get(&reg).copied(),
            _ => Some(Guess { when: self.bool(true), value }),
        }
    }

    fn last_lane(&self, value: Val, lanes: Lanes) -> Reg {
        self.lane(value, Scalar::I64, self.i64(i64::from(lanes.width) - 1))
    }

    /// A guess for the result of `op`, from the guesses for its operands.
    fn guess(&self, op: &Op, operands: &[Val], lanes: Lanes) -> Option<Guess> {
        let guesses: Vec<Guess> = operands.iter().map(|&operand| self.guessed(operand)).collect::<Option<_>>()?;
        let values: Vec<Val> = guesses.iter().map(|guess| guess.value).collect();
        let mut result = match self.without_vectors(op, &values) {
            Some(value) => Guess { when: self.bool(true), value },
            None => self.speculate(op, &values, lanes)?,
        };
        for guess in &guesses {
            result.when = self.and(result.when, guess.when);
        }
        Some(result)
    }

    /// A guess for the result of `op` on `operands` that are not vectors, where the exact result would be one.
    fn speculate(&self, op: &Op, operands: &[Val], lanes: Lanes) -> Option<Guess> {
        let (a, b) = (operands[0], operands[operands.len() - 1]);
        match (op, a, b) {
            // The difference of two stepped values goes up and down, so the first and last lanes say nothing of the
            // others.
            (_, Val::Stepped { .. }, Val::Stepped { .. }) => None,
            (&Op::Compare(op @ (CompareOp::Lt | CompareOp::Le), ..), ..) => {
                let LinearComparison { is_uniform, holds } = self.compare_linear(op, a, b, lanes);
                Some(Guess { when: is_uniform, value: Val::Uniform(holds) })
            }
            (Op::Select(..), Val::Uniform(condition), _) => Some(match (operands[1], b) {
                (Val::Linear { base, stride }, Val::Linear { base: other, stride: same }) if stride == same => Guess {
                    when: self.bool(true),
                    value: Val::Linear { base: self.select(condition, base, other), stride },
                },
                (first_side, _) => Guess { when: condition, value: first_side },
            }),
            // A clamp usually changes nothing.
            (&Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max), ..), ..) => {
                let (clamped, limit) = if matches!(a, Val::Uniform(_)) { (b, a) } else { (a, b) };
                let (low, high) = if op == BinaryOp::Min { (clamped, limit) } else { (limit, clamped) };
                let LinearComparison { is_uniform, holds } = self.compare_linear(CompareOp::Le, low, high, lanes);
                Some(Guess { when: self.and(is_uniform, holds), value: clamped })
            }
            // Neighbours usually share their place in a much coarser table, such as one of bits.
            (&Op::Binary(BinaryOp::Shr, _, count), Val::Linear { base, stride: 1 }, Val::Uniform(shift)) => {
                let coarser_than_vector = i64::from(lanes.width.ilog2())..64;
                if !coarser_than_vector.contains(&self.f.integer(count)?) {
                    return None;
                }
                let [first, last] = [base, self.last_lane(a, lanes)].map(|end| self.binary(LLVMAShr, end, shift));
                Some(Guess { when: self.equal(first, last), value: Val::Uniform(first) })
            }
            (&Op::Binary(op @ (BinaryOp::Div | BinaryOp::Rem), ..), ..) => {
                let (Val::Linear { base, stride: 1 }, Val::Uniform(row_length)) = (a, b) else { return None };
                Some(self.guess_one_row(op, base, row_length, lanes))
            }
            _ => None,
        }
    }

    /// Guesses the quotient or the remainder of `first + lane` by `row_length`, since a vector usually stays within one
    /// row.
    fn guess_one_row(&self, op: BinaryOp, first: Reg, row_length: Reg, lanes: Lanes) -> Guess {
        let divisor = self.max(row_length, self.i64(1));
        let row = self.div(first, divisor);
        let column = self.rem(first, divisor);
        let is_in_one_row = self.at_most(self.plus(column, lanes.width.into()), row_length);
        let is_small = self.unsigned_less(first, self.i64(2 * FAR_FROM_OVERFLOW));
        let value = if op == BinaryOp::Div { Val::Uniform(row) } else { Val::Linear { base: column, stride: 1 } };
        Guess { when: self.and(is_in_one_row, is_small), value }
    }

    /// If two linear values don't wrap, and compare alike in the first and the last lane, they do so in all lanes.
    fn compare_linear(&self, op: CompareOp, a: Val, b: Val, lanes: Lanes) -> LinearComparison {
        let first_lane = |value: Val| self.lane(value, Scalar::I64, self.i64(0));
        let cannot_wrap = |value: Val| {
            self.unsigned_less(self.plus(first_lane(value), FAR_FROM_OVERFLOW), self.i64(2 * FAR_FROM_OVERFLOW))
        };
        let at_first = self.comparison(op, Scalar::I64, first_lane(a), first_lane(b));
        let at_last = self.comparison(op, Scalar::I64, self.last_lane(a, lanes), self.last_lane(b, lanes));
        let ends_agree = self.equal(at_first, at_last);
        let is_uniform = self.and(ends_agree, self.and(cannot_wrap(a), cannot_wrap(b)));
        LinearComparison { is_uniform, holds: at_first }
    }

    /// An `i64` in lanes of 32 bits, if it is known to fit.
    pub(super) fn as_i32(&self, value: Value, lanes: Lanes) -> Option<Reg> {
        let val = self.value(value);
        if let Val::Varying(reg) = val
            && let Some(&narrow) = self.narrow.borrow().get(&reg)
        {
            return Some(narrow);
        }
        if self.intervals.fits(value, Scalar::I32) { Some(self.truncate(val, 32, lanes)) } else { None }
    }

    fn truncate(&self, value: Val, bits: u32, lanes: Lanes) -> Reg {
        match as_linear(value) {
            Some((base, stride)) => {
                self.add(self.splat(self.resize_signed(base, bits), lanes.width), self.ramp(bits, stride, lanes))
            }
            None => self.resize_signed(self.spread(value, lanes), bits),
        }
    }

    fn widen(&self, words: Reg) -> Reg {
        let wide = self.resize_signed(words, 64);
        self.narrow.borrow_mut().insert(wide, words);
        wide
    }

    /// The result of `op`, if lanes narrower than 64 bits can compute it exactly.
    fn narrowed(&self, op: &Op, operands: &[Val], lanes: Lanes) -> Option<Reg> {
        let first = op.operands()[0];
        let from = self.f.scalar(first);
        match *op {
            Op::Convert(Scalar::I64, _) if from.is_integer() && (from.bits() < 32 || from == Scalar::I32) => {
                Some(self.widen(self.resize(operands[0].reg(), 32, from.is_signed())))
            }
            _ if from == Scalar::Bool => Some(self.not(self.to_mask(self.out_of_bounds(op, lanes)?, lanes))),
            _ if from != Scalar::I64 => None,
            Op::Convert(to, x) if to.is_integer() && to.bits() < 64 => Some(match self.as_i32(x, lanes) {
                Some(words) => self.resize_signed(words, to.bits()),
                None => self.truncate(operands[0], to.bits(), lanes),
            }),
            Op::Convert(to, x) if to.is_float() => Some(match self.as_i32(x, lanes) {
                Some(words) => self.convert(Scalar::I32, to, words, lanes),
                None => self.choose(
                    self.all_fit_i32(operands[0], lanes),
                    self.lane_type(to, lanes),
                    || self.convert(Scalar::I32, to, self.truncate(operands[0], 32, lanes), lanes),
                    || self.convert(from, to, self.spread(operands[0], lanes), lanes),
                ),
            }),
            Op::Compare(op, x, y) => Some(self.to_mask(self.narrow_comparison(op, x, y, lanes)?, lanes)),
            Op::Binary(op, x, y)
                if self.intervals.of_binary(op, x, y).is_some_and(|result| result.fits(Scalar::I32)) =>
            {
                let (a, b) = (self.as_i32(x, lanes)?, self.as_i32(y, lanes)?);
                // Shifts and rotations depend on the width of their type.
                if matches!(op, BinaryOp::Shl | BinaryOp::Shr | BinaryOp::Rotl) {
                    return None;
                }
                Some(self.widen(self.binary_op(op, Scalar::I32, a, b, self.f.constant(y).is_some())))
            }
            _ => None,
        }
    }

    /// If `op` tests that a vector of indices is in bounds, returns the mask of the lanes that are not. Without mask
    /// registers, it is as wide as the indices that it compares, which may differ from [`Lanes::mask_bits`].
    pub(super) fn out_of_bounds(&self, op: &Op, lanes: Lanes) -> Option<Reg> {
        let [index, extent] = bounds_test(self.f, op)?;
        let (Val::Varying(wide), Val::Uniform(extent)) = (self.value(index), self.value(extent)) else { return None };
        let indices = self.as_i32(index, lanes).unwrap_or(wide);
        let bits = indices.ty().bits();
        let limit = self.clamp(extent, self.i64(0), self.i64(if bits == 32 { 1 << 31 } else { i64::MAX }));
        let is_inside = self.unsigned_less(indices, self.splat(self.resize_unsigned(limit, bits), lanes.width));
        Some(self.resize_signed(self.not(is_inside), if lanes.mask_bits == 1 { 1 } else { bits }))
    }

    fn all_fit_i32(&self, value: Val, lanes: Lanes) -> Reg {
        // Half the range of an `i32` leaves room for the other lanes of a linear value.
        let fits = |reg: Reg| self.unsigned_less(self.plus(reg, 1 << 30), self.int(reg.ty(), 1 << 31));
        match value {
            Val::Linear { base, .. } => fits(base),
            _ => self.all(fits(self.spread(value, lanes))),
        }
    }

    /// A comparison of two `i64`, with a bit per lane, if 32-bit lanes can make it exactly.
    fn narrow_comparison(&self, op: CompareOp, x: Value, y: Value, lanes: Lanes) -> Option<Reg> {
        let splat = |scalar: Reg| self.splat(self.resize_signed(scalar, 32), lanes.width);
        let limited = |scalar: Reg, least: i32, greatest: i32| {
            splat(self.clamp(scalar, self.i64(least.into()), self.i64(greatest.into())))
        };
        let (a, b) = match (as_linear(self.value(x)), as_linear(self.value(y))) {
            (Some((a, a_stride)), Some((b, b_stride)))
                if self.intervals.is_far_from_overflow(x) && self.intervals.is_far_from_overflow(y) =>
            {
                (self.ramp(32, a_stride - b_stride, lanes), limited(self.sub(b, a), i32::MIN, i32::MAX))
            }
            // `x < y` is `x <= y - 1`. Clamping that limit down to `i32::MAX` changes nothing, and it is never clamped
            // up.
            (None, Some((b, 0))) if op == CompareOp::Lt && self.intervals.of(y).least > i32::MIN.into() => {
                let words = self.as_i32(x, lanes)?;
                return Some(self.at_most(words, limited(self.plus(b, -1), i32::MIN, i32::MAX)));
            }
            _ => (self.as_i32(x, lanes)?, self.as_i32(y, lanes)?),
        };
        Some(self.comparison(op, Scalar::I32, a, b))
    }

    /// One lane of `value`. A guessed value is computed anew in scalars, so that its vector need not be.
    pub(super) fn lane_of(&self, value: Value, lane: Reg) -> Reg {
        let leaf = |value: Value| match self.value(value) {
            Val::Varying(reg) if self.guesses.borrow().contains_key(&reg) && self.is_computed(value) => None,
            val => Some(self.lane(val, self.f.scalar(value), lane)),
        };
        self.recompute(value, &leaf, &mut FxHashMap::default())
    }

    fn is_read(&self, value: Value) -> bool {
        matches!(self.f.producing_op(value), Some(Op::Index { .. }))
    }

    fn is_computed(&self, value: Value) -> bool {
        self.f.producing_op(value).is_some_and(Op::is_arithmetic)
    }

    /// Emits the scalar arithmetic that gives `value`, back to the values that `leaf` knows.
    pub fn recompute(
        &self,
        value: Value,
        leaf: &dyn Fn(Value) -> Option<Reg>,
        done: &mut FxHashMap<Value, Reg>,
    ) -> Reg {
        if let Some(reg) = done.get(&value).copied().or_else(|| leaf(value)) {
            return reg;
        }
        let reg = match (self.assumption(value), self.f.producing_op(value)) {
            (Some(Assumption::Truth(truth)), _) => self.bool(truth),
            (Some(Assumption::Equals(other)), _) => self.recompute(other, leaf, done),
            (Some(Assumption::Beside(index, by)), _) => self.plus(self.recompute(index, leaf, done), by),
            (None, op) => {
                let op = op.expect("parameters are leaves");
                let operands: Vec<Reg> =
                    op.operands().iter().map(|&operand| self.recompute(operand, leaf, done)).collect();
                self.arithmetic(op, &operands, Lanes::SCALAR)
            }
        };
        done.insert(value, reg);
        reg
    }
}

/// The index and the extent, if `op` is `0 <= index && index < extent`.
pub(super) fn bounds_test(f: &Function, op: &Op) -> Option<[Value; 2]> {
    let &Op::Binary(BinaryOp::And, above, below) = op else { return None };
    let (&Op::Compare(CompareOp::Le, zero, index), &Op::Compare(CompareOp::Lt, same, extent)) =
        (f.producing_op(above)?, f.producing_op(below)?)
    else {
        return None;
    };
    (index == same && f.integer(zero) == Some(0) && f.scalar(index) == Scalar::I64).then_some([index, extent])
}
