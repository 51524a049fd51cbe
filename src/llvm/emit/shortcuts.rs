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
fn line(value: Val) -> Option<(Reg, i64)> {
    match value {
        Val::Uniform(reg) => Some((reg, 0)),
        Val::Linear { base, stride } => Some((base, stride)),
        _ => None,
    }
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
            if let Op::Convert(Scalar::I64, narrow) = *op
                && self.f.scalar(narrow).is_integer()
                && self.is_read(narrow)
            {
                self.share_source(vector, operands[0].reg());
                if let Some(&narrow) = self.narrow.borrow().get(&vector) {
                    self.share_source(narrow, operands[0].reg());
                }
            }
            if let Some(guess) = self.guess(op, &operands, lanes) {
                self.guesses.borrow_mut().insert(vector, guess);
            }
            if let Some(strided) = self.strided_result(op, &operands) {
                self.strides.borrow_mut().insert(vector, strided);
            }
        }
        Val::Varying(vector)
    }

    /// The result, if it takes no vector instruction.
    fn without_vectors(&self, op: &Op, operands: &[Val]) -> Option<Val> {
        let (first, last) = (operands[0], operands[operands.len() - 1]);
        if operands.iter().all(|operand| matches!(operand, Val::Uniform(_))) {
            let scalars: Vec<Reg> = operands.iter().map(|operand| operand.uniform()).collect();
            return Some(Val::Uniform(self.arithmetic(op, &scalars, Lanes::SCALAR)));
        }
        let known = |value: Val| line(value).filter(|&(_, stride)| stride == 0).and_then(|(reg, _)| reg.known());
        match *op {
            Op::Select(..) => known(first).map(|truth| if truth != 0 { operands[1] } else { last }),
            Op::Binary(BinaryOp::And, ..) if known(first) == Some(-1) => Some(last),
            Op::Binary(BinaryOp::And, ..) if known(last) == Some(-1) => Some(first),
            Op::Binary(BinaryOp::Add, ..)
                if matches!(first, Val::Stepped { .. }) || matches!(last, Val::Stepped { .. }) =>
            {
                match (first, last) {
                    (Val::Stepped { base, shift, plus }, Val::Uniform(more))
                    | (Val::Uniform(more), Val::Stepped { base, shift, plus }) => {
                        Some(Val::Stepped { base, shift, plus: self.add(plus, more) })
                    }
                    _ => None,
                }
            }
            Op::Binary(BinaryOp::Shr | BinaryOp::Div, ..) => {
                let ((_, shift), Val::Linear { base, stride: 1 }) = (self.intervals.small_shift(self.f, op)?, first)
                else {
                    return None;
                };
                Some(Val::Stepped { base, shift, plus: self.i64(0) })
            }
            Op::Binary(op, ..) => {
                let ((a, a_stride), (b, b_stride)) = (line(first)?, line(last)?);
                let (base, stride) = match op {
                    BinaryOp::Add => (self.add(a, b), a_stride + b_stride),
                    BinaryOp::Sub => (self.sub(a, b), a_stride - b_stride),
                    BinaryOp::Mul => (self.mul(a, b), a_stride.checked_mul(known(last)?)?),
                    _ => return None,
                };
                match stride {
                    0 => Some(Val::Uniform(base)),
                    _ if stride.unsigned_abs() <= MAX_STRIDE as u64 => Some(Val::Linear { base, stride }),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The first lane and the stride, if `value` has them.
    pub(super) fn strided(&self, value: Val) -> Option<(Reg, Reg)> {
        match value {
            Val::Varying(reg) => self.strides.borrow().get(&reg).copied(),
            _ => line(value).map(|(base, stride)| (base, self.i64(stride))),
        }
    }

    fn strided_result(&self, op: &Op, operands: &[Val]) -> Option<(Reg, Reg)> {
        let (&Op::Binary(op, x, _), &[a, b]) = (op, operands) else { return None };
        let ((a_base, a_stride), (b_base, b_stride)) =
            self.strided(a).zip(self.strided(b)).filter(|_| self.f.scalar(x) == Scalar::I64)?;
        match (op, a, b) {
            (BinaryOp::Add, ..) => Some((self.add(a_base, b_base), self.add(a_stride, b_stride))),
            (BinaryOp::Sub, ..) => Some((self.sub(a_base, b_base), self.sub(a_stride, b_stride))),
            (BinaryOp::Mul, _, Val::Uniform(by)) => Some((self.mul(a_base, by), self.mul(a_stride, by))),
            (BinaryOp::Mul, Val::Uniform(by), _) => Some((self.mul(b_base, by), self.mul(b_stride, by))),
            _ => None,
        }
    }

    /// What `value` mostly is. One that is no vector is always itself.
    pub(super) fn guessed(&self, value: Val) -> Option<Guess> {
        match value {
            Val::Varying(reg) => self.guesses.borrow().get(&reg).copied(),
            _ => Some(Guess { when: self.bool(true), value }),
        }
    }

    fn last_lane(&self, value: Val, lanes: Lanes) -> Reg {
        self.lane(value, Scalar::I64, self.i64(i64::from(lanes.width) - 1))
    }

    /// What `op` gives if its operands are as guessed, where that takes no vector instruction.
    fn guess(&self, op: &Op, operands: &[Val], lanes: Lanes) -> Option<Guess> {
        let guesses: Vec<Guess> = operands.iter().map(|&operand| self.guessed(operand)).collect::<Option<_>>()?;
        let values: Vec<Val> = guesses.iter().map(|guess| guess.value).collect();
        let (a, b) = (values[0], values[values.len() - 1]);
        // Between two lines that don't wrap, what is so in the first and last lanes is so in all. Returns whether that
        // is the case, and the outcome.
        let throughout = |op: CompareOp, a: Val, b: Val| {
            let first = |value: Val| self.lane(value, Scalar::I64, self.i64(0));
            let cannot_wrap =
                |value: Val| self.below(self.plus(first(value), FAR_FROM_OVERFLOW), self.i64(2 * FAR_FROM_OVERFLOW));
            let at_first = self.comparison(op, Scalar::I64, first(a), first(b));
            let at_last = self.comparison(op, Scalar::I64, self.last_lane(a, lanes), self.last_lane(b, lanes));
            (self.and(self.equal(at_first, at_last), self.and(cannot_wrap(a), cannot_wrap(b))), at_first)
        };
        let (when, value) = match (self.without_vectors(op, &values), op, a, b) {
            (Some(value), ..) => (self.bool(true), value),
            // The gap between two staircases goes up and down.
            (_, _, Val::Stepped { .. }, Val::Stepped { .. }) => return None,
            (_, &Op::Compare(op @ (CompareOp::Lt | CompareOp::Le), ..), ..) => {
                let (is_uniform, holds) = throughout(op, a, b);
                (is_uniform, Val::Uniform(holds))
            }
            (_, Op::Select(..), Val::Uniform(condition), _) => match (values[1], b) {
                (Val::Linear { base, stride }, Val::Linear { base: other, stride: same }) if stride == same => {
                    (self.bool(true), Val::Linear { base: self.select(condition, base, other), stride })
                }
                (first_side, _) => (condition, first_side),
            },
            (_, &Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max), ..), ..) => {
                let (line, limit) = if matches!(a, Val::Uniform(_)) { (b, a) } else { (a, b) };
                let (low, high) = if op == BinaryOp::Min { (line, limit) } else { (limit, line) };
                let (is_uniform, holds) = throughout(CompareOp::Le, low, high);
                (self.and(is_uniform, holds), line)
            }
            // Neighbours mostly share their place in a much coarser table, such as one of bits.
            (_, &Op::Binary(BinaryOp::Shr, _, count), Val::Linear { base, stride: 1 }, Val::Uniform(shift))
                if self.f.integer(count).is_some_and(|count| (i64::from(lanes.width.ilog2())..64).contains(&count)) =>
            {
                let [first, last] = [base, self.last_lane(a, lanes)].map(|end| self.binary(LLVMAShr, end, shift));
                (self.equal(first, last), Val::Uniform(first))
            }
            // A flat index mostly stays within one row.
            (
                _,
                &Op::Binary(op @ (BinaryOp::Div | BinaryOp::Rem), ..),
                Val::Linear { base, stride: 1 },
                Val::Uniform(row),
            ) => {
                let divisor = self.max(row, self.i64(1));
                let (quotient, remainder) = (self.div(base, divisor), self.rem(base, divisor));
                let within = self.at_most(self.plus(remainder, lanes.width.into()), row);
                let value = if op == BinaryOp::Div {
                    Val::Uniform(quotient)
                } else {
                    Val::Linear { base: remainder, stride: 1 }
                };
                (self.and(within, self.below(base, self.i64(2 * FAR_FROM_OVERFLOW))), value)
            }
            _ => return None,
        };
        Some(Guess { when: guesses.iter().fold(when, |all, guess| self.and(all, guess.when)), value })
    }

    /// An `i64` in lanes of 32 bits, if it is known to fit.
    pub(super) fn as_i32(&self, value: Value, lanes: Lanes) -> Option<Reg> {
        let val = self.value(value);
        let widened = if let Val::Varying(reg) = val { self.narrow.borrow().get(&reg).copied() } else { None };
        widened.or_else(|| self.intervals.fits(value, Scalar::I32).then(|| self.truncate(val, 32, lanes)))
    }

    fn truncate(&self, value: Val, bits: u32, lanes: Lanes) -> Reg {
        match line(value) {
            Some((base, stride)) => {
                self.add(self.splat(self.resize(base, bits, true), lanes.width), self.ramp(bits, stride, lanes))
            }
            None => self.resize(self.spread(value, lanes), bits, true),
        }
    }

    fn widen(&self, words: Reg) -> Reg {
        let wide = self.resize(words, 64, true);
        self.narrow.borrow_mut().insert(wide, words);
        wide
    }

    /// The result by way of lanes narrower than 64 bits, where that gives the same.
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
                Some(words) => self.resize(words, to.bits(), true),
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
                let counts_bits = matches!(op, BinaryOp::Shl | BinaryOp::Shr | BinaryOp::Rotl);
                (!counts_bits).then(|| self.widen(self.binary_op(op, Scalar::I32, a, b, self.f.constant(y).is_some())))
            }
            _ => None,
        }
    }

    /// If `op` tests that scattered indices are in bounds: where they are not, as wide as the indices are kept.
    pub(super) fn out_of_bounds(&self, op: &Op, lanes: Lanes) -> Option<Reg> {
        let [index, extent] = bounds_test(self.f, op)?;
        let (Val::Varying(wide), Val::Uniform(extent)) = (self.value(index), self.value(extent)) else { return None };
        let indices = self.as_i32(index, lanes).unwrap_or(wide);
        let bits = indices.ty().bits();
        let limit = self.clamp(extent, self.i64(0), self.i64(if bits == 32 { 1 << 31 } else { i64::MAX }));
        let is_inside = self.below(indices, self.splat(self.resize(limit, bits, false), lanes.width));
        Some(self.resize(self.not(is_inside), if lanes.mask_bits == 1 { 1 } else { bits }, true))
    }

    fn all_fit_i32(&self, value: Val, lanes: Lanes) -> Reg {
        // Half the range of an `i32` leaves room for the other lanes of a linear value.
        let fits = |reg: Reg| self.below(self.plus(reg, 1 << 30), self.int(reg.ty(), 1 << 31));
        match value {
            Val::Linear { base, .. } => fits(base),
            _ => self.all(fits(self.spread(value, lanes))),
        }
    }

    /// A bit per lane, from a comparison of 32-bit lanes, where that gives the same.
    fn narrow_comparison(&self, op: CompareOp, x: Value, y: Value, lanes: Lanes) -> Option<Reg> {
        let splat = |scalar: Reg| self.splat(self.resize(scalar, 32, true), lanes.width);
        let limited = |scalar: Reg, least: i32, greatest: i32| {
            splat(self.clamp(scalar, self.i64(least.into()), self.i64(greatest.into())))
        };
        let (a, b) = match (line(self.value(x)), line(self.value(y))) {
            (Some((a, a_stride)), Some((b, b_stride)))
                if self.intervals.is_far_from_overflow(x) && self.intervals.is_far_from_overflow(y) =>
            {
                (self.ramp(32, a_stride - b_stride, lanes), limited(self.sub(b, a), i32::MIN, i32::MAX))
            }
            // `x < y` is `x <= y - 1`, and a limit past the last word admits them all. No extent is below the first.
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
