//! The arithmetic primitives on registers, all of one width.

use super::{Emitter, Lanes};
use crate::ir::{BinaryOp, CompareOp, Constant, Op, Scalar, UnaryOp};
use crate::llvm::Reg;
use inkwell::llvm_sys::LLVMOpcode::*;
use inkwell::{FloatPredicate, IntPredicate};

/// The `f64` from this to twice this are the integers, so adding it to a smaller number puts that in the low bits.
const TWO_TO_52: f64 = (1u64 << 52) as f64;
/// Below this, a quotient of `f64` truncates to that of the integers, with two bits to spare for a rounded reciprocal.
const EXACT_QUOTIENTS: i64 = 1 << 50;

impl Emitter<'_> {
    /// `operands` are in the order of [`Op::operands`], and as wide as `lanes`.
    pub(super) fn arithmetic(&self, op: &Op, operands: &[Reg], lanes: Lanes) -> Reg {
        let (a, b) = (operands[0], operands[operands.len() - 1]);
        match *op {
            Op::Unary(op, x) => self.unary(op, self.f.scalar(x), a),
            Op::Binary(op, x, y) => {
                let is_number = self.f.constant(y).is_some_and(|y| !y.scalar().is_float() || !y.as_float().is_nan());
                self.binary_op(op, self.f.scalar(x), a, b, is_number)
            }
            Op::Compare(op, x, _) => self.to_mask(self.comparison(op, self.f.scalar(x), a, b), lanes),
            Op::Select(..) => self.blend(a, operands[1], b),
            Op::Fma(..) => self.apply("fma", operands),
            Op::Convert(to, x) => self.convert(self.f.scalar(x), to, a, lanes),
            Op::Bitcast(to, _) => self.bitcast(a, self.lane_type(to, lanes)),
            Op::Math(function, _) => self.machine.approximate(self, function, a),
            _ => unreachable!("{op:?} is expanded before it is emitted"),
        }
    }

    /// `value` in each lane of a float as wide as `like`.
    pub fn float(&self, scalar: Scalar, value: f64, like: Reg) -> Reg {
        self.splat(self.constant(Constant::from_float(scalar, value)), like.ty().width())
    }

    fn unary(&self, op: UnaryOp, scalar: Scalar, a: Reg) -> Reg {
        let never_poison = self.bool(false);
        match op {
            UnaryOp::Neg if scalar.is_float() => self.negate_float(a),
            UnaryOp::Neg => self.sub(a.ty().zero(), a),
            UnaryOp::Not => self.not(a),
            UnaryOp::Abs if scalar.is_float() => self.apply("fabs", &[a]),
            UnaryOp::Abs if scalar.is_signed() => self.apply("abs", &[a, never_poison]),
            UnaryOp::Abs => a,
            UnaryOp::Popcount => self.apply("ctpop", &[a]),
            UnaryOp::Clz => self.apply("ctlz", &[a, never_poison]),
            UnaryOp::Ctz => self.apply("cttz", &[a, never_poison]),
            UnaryOp::Sqrt => self.apply("sqrt", &[a]),
            UnaryOp::Rsqrt => match self.machine.rsqrt(self, a) {
                Some(result) => result,
                None => self.binary(LLVMFDiv, self.float(scalar, 1.0, a), self.apply("sqrt", &[a])),
            },
            UnaryOp::Floor => self.apply("floor", &[a]),
            UnaryOp::Ceil => self.apply("ceil", &[a]),
            UnaryOp::Trunc => self.apply("trunc", &[a]),
            // Every run is in the default rounding mode.
            UnaryOp::Round => self.apply("rint", &[a]),
        }
    }

    /// `b_is_number` says that `b` is a constant other than NaN.
    pub fn binary_op(&self, op: BinaryOp, scalar: Scalar, a: Reg, b: Reg, b_is_number: bool) -> Reg {
        use BinaryOp::*;
        let shift_count = || self.and(b, self.int(b.ty(), i64::from(scalar.bits()) - 1));
        match op {
            Min | Max if scalar.is_float() => {
                let beats = if op == Min { FloatPredicate::OLT } else { FloatPredicate::OGT };
                // This form is one instruction, which gives `b` if either is NaN.
                let best = self.select(self.compare_floats(beats, a, b), a, b);
                if b_is_number { best } else { self.select(self.compare_floats(FloatPredicate::UNO, b, b), a, best) }
            }
            Add if scalar.is_float() => self.binary(LLVMFAdd, a, b),
            Sub if scalar.is_float() => self.binary(LLVMFSub, a, b),
            Mul if scalar.is_float() => self.binary(LLVMFMul, a, b),
            Div if scalar.is_float() => self.binary(LLVMFDiv, a, b),
            Copysign => self.apply("copysign", &[a, b]),
            Add => self.add(a, b),
            Sub => self.sub(a, b),
            Mul => self.mul(a, b),
            Div => self.quotient(scalar, a, b, b_is_number),
            Rem => self.sub(a, self.mul(self.quotient(scalar, a, b, b_is_number), self.divisor(b))),
            Min => self.apply(if scalar.is_signed() { "smin" } else { "umin" }, &[a, b]),
            Max => self.apply(if scalar.is_signed() { "smax" } else { "umax" }, &[a, b]),
            And => self.and(a, b),
            Or => self.or(a, b),
            Xor => self.binary(LLVMXor, a, b),
            Shl => self.binary(LLVMShl, a, shift_count()),
            Shr => self.binary(if scalar.is_signed() { LLVMAShr } else { LLVMLShr }, a, shift_count()),
            Rotl => self.apply("fshl", &[a, a, b]),
        }
    }

    /// `b`, or 1 where that is zero.
    fn divisor(&self, b: Reg) -> Reg {
        self.select(self.is_zero(b), self.int(b.ty(), 1), b)
    }

    /// Integer division that never traps, since inactive lanes may hold anything.
    fn quotient(&self, scalar: Scalar, a: Reg, b: Reg, by_constant: bool) -> Reg {
        let b = self.divisor(b);
        let by_instruction = || self.integer_quotient(scalar, a, b);
        let is_scalar = a.ty().width() == 1;
        if is_scalar || self.splat_of(b).is_some_and(|b| b > 0 && b.count_ones() == 1) {
            return by_instruction();
        }
        // No CPU divides vectors of integers, but a float quotient truncates correctly while the operands are exact.
        match scalar.bits() {
            64 => {
                let are_small = self.all(self.unsigned_less(self.or(a, b), self.int(a.ty(), EXACT_QUOTIENTS)));
                self.choose(are_small, a.ty(), || self.quotient_of_small_i64(a, b), by_instruction)
            }
            _ if by_constant => by_instruction(),
            32 => self.quotient_through_f64(scalar, a, b),
            _ => self.quotient_through_f32(scalar, a, b),
        }
    }

    /// LLVM's own division, by a `b` that is not zero. A signed division by -1 could trap, so that negates instead.
    fn integer_quotient(&self, scalar: Scalar, a: Reg, b: Reg) -> Reg {
        if !scalar.is_signed() {
            return self.binary(LLVMUDiv, a, b);
        }
        let negates = self.equal(b, self.int(b.ty(), -1));
        let quotient = self.binary(LLVMSDiv, a, self.select(negates, self.int(b.ty(), 1), b));
        self.select(negates, self.sub(a.ty().zero(), a), quotient)
    }

    /// Divides 64-bit integers that are in `0..EXACT_QUOTIENTS`.
    fn quotient_of_small_i64(&self, a: Reg, b: Reg) -> Reg {
        let quotient = match self.splat_of(b) {
            Some(constant) if constant > 0 => {
                // Adding a half keeps the product further from any whole number than its rounding error.
                let lifted = self.binary(LLVMFAdd, self.small_float(a), self.float(Scalar::F64, 0.5, a));
                let reciprocal = self.float(Scalar::F64, (constant as f64).recip(), a);
                self.binary(LLVMFMul, lifted, reciprocal)
            }
            _ => self.binary(LLVMFDiv, self.small_float(a), self.small_float(b)),
        };
        self.small_integer(quotient)
    }

    /// Divides 32-bit integers.
    fn quotient_through_f64(&self, scalar: Scalar, a: Reg, b: Reg) -> Reg {
        let width = a.ty().width();
        let floats = self.scalar_type(Scalar::F64).times(width);
        let to_float = if scalar.is_signed() { LLVMSIToFP } else { LLVMUIToFP };
        let [a, b] = [a, b].map(|x| self.cast(to_float, x, floats));
        let quotient = self.apply("trunc", &[self.binary(LLVMFDiv, a, b)]);
        // The sum's low bits are the quotient's, wrapped, whatever its sign.
        let shifted = self.binary(LLVMFAdd, quotient, self.float(Scalar::F64, 1.5 * TWO_TO_52, a));
        self.resize_unsigned(self.bitcast(shifted, self.int_type(64).times(width)), 32)
    }

    /// Divides integers of 8 or 16 bits.
    fn quotient_through_f32(&self, scalar: Scalar, a: Reg, b: Reg) -> Reg {
        let width = a.ty().width();
        let floats = self.scalar_type(Scalar::F32).times(width);
        let [a, b] = [a, b].map(|x| self.cast(LLVMSIToFP, self.resize(x, 32, scalar.is_signed()), floats));
        let quotient = self.cast(LLVMFPToSI, self.binary(LLVMFDiv, a, b), self.int_type(32).times(width));
        self.resize_unsigned(quotient, scalar.bits())
    }

    /// Converts 64-bit integers in `0..2^52` to `f64`.
    fn small_float(&self, a: Reg) -> Reg {
        let magic = self.float(Scalar::F64, TWO_TO_52, a);
        self.binary(LLVMFSub, self.bitcast(self.or(a, self.bitcast(magic, a.ty())), magic.ty()), magic)
    }

    /// Truncates `f64` in `0..2^52` to 64-bit integers.
    fn small_integer(&self, a: Reg) -> Reg {
        let magic = self.float(Scalar::F64, TWO_TO_52, a);
        let ty = self.int_type(64).times(a.ty().width());
        let shifted = self.binary(LLVMFAdd, self.apply("trunc", &[a]), magic);
        self.sub(self.bitcast(shifted, ty), self.bitcast(magic, ty))
    }

    /// The result has one bit per lane, and is not yet a mask.
    pub(super) fn comparison(&self, op: CompareOp, scalar: Scalar, a: Reg, b: Reg) -> Reg {
        use {FloatPredicate as F, IntPredicate as I};
        let (float, signed, unsigned) = match op {
            CompareOp::Eq => (F::OEQ, I::EQ, I::EQ),
            CompareOp::Ne => (F::UNE, I::NE, I::NE),
            CompareOp::Lt => (F::OLT, I::SLT, I::ULT),
            CompareOp::Le => (F::OLE, I::SLE, I::ULE),
        };
        match scalar.is_float() {
            true => self.compare_floats(float, a, b),
            false => self.compare(if scalar.is_signed() { signed } else { unsigned }, a, b),
        }
    }

    pub(super) fn convert(&self, from: Scalar, to: Scalar, a: Reg, lanes: Lanes) -> Reg {
        let ty = self.lane_type(to, lanes);
        match (from.is_float(), to.is_float()) {
            _ if to == Scalar::Bool => self.to_mask(self.comparison(CompareOp::Ne, from, a, a.ty().zero()), lanes),
            (_, true) if from == Scalar::Bool => self.blend(a, self.float(to, 1.0, a), ty.zero()),
            _ if from == Scalar::Bool => self.resize_unsigned(self.mask_to_bits(a), to.bits()),
            (false, false) => self.resize(a, to.bits(), from.is_signed()),
            (false, true) if from.bits() < 32 => self.cast(LLVMSIToFP, self.resize(a, 32, from.is_signed()), ty),
            (false, true) => self.cast(if from.is_signed() { LLVMSIToFP } else { LLVMUIToFP }, a, ty),
            (true, true) => self.cast(if to.bits() < from.bits() { LLVMFPTrunc } else { LLVMFPExt }, a, ty),
            (true, false) => self.saturate(from, to, a),
        }
    }

    /// Converts a float to an integer, saturating. LLVM's own conversion goes lane by lane, so vectors only use it for
    /// large values.
    fn saturate(&self, from: Scalar, to: Scalar, a: Reg) -> Reg {
        let width = a.ty().width();
        let ty = self.scalar_type(to).times(width);
        let words = self.int_type(32).times(width);
        let general = || self.intrinsic(if to.is_signed() { "fptosi.sat" } else { "fptoui.sat" }, &[ty, a.ty()], &[a]);
        if width == 1 {
            return general();
        }
        let (least, greatest) = to.range();
        let limit = |value: i128| self.float(from, value as f64, a);
        if to.bits() < 32 {
            let number = self.select(self.compare_floats(FloatPredicate::ORD, a, a), a, a.ty().zero());
            let above = self.binary_op(BinaryOp::Max, from, number, limit(least), true);
            let clamped = self.binary_op(BinaryOp::Min, from, above, limit(greatest), true);
            return self.resize_signed(self.cast(LLVMFPToSI, clamped, words), to.bits());
        }
        let a = if to.is_signed() { a } else { self.binary_op(BinaryOp::Max, from, a, limit(0), true) };
        let small = self.all(self.compare_floats(FloatPredicate::OLT, self.apply("fabs", &[a]), limit(1 << 31)));
        self.choose(small, ty, || self.resize_signed(self.cast(LLVMFPToSI, a, words), to.bits()), general)
    }
}
