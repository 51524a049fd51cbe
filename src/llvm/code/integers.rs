//! Shorthands for signed integers, in scalars or vectors.

use super::{Code, Reg};
use inkwell::IntPredicate;
use inkwell::llvm_sys::LLVMOpcode::*;

impl Code {
    pub fn add(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMAdd, a, b)
    }

    pub fn plus(&self, a: Reg, constant: i64) -> Reg {
        if constant == 0 { a } else { self.add(a, self.int(a.ty(), constant)) }
    }

    pub fn sub(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMSub, a, b)
    }

    pub fn mul(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMMul, a, b)
    }

    pub fn times(&self, a: Reg, constant: i64) -> Reg {
        if constant == 1 { a } else { self.mul(a, self.int(a.ty(), constant)) }
    }

    /// An unsigned division, so `a` must not be negative and `b` must be positive.
    pub fn div(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMUDiv, a, b)
    }

    pub fn rem(&self, a: Reg, b: Reg) -> Reg {
        self.binary(LLVMURem, a, b)
    }

    pub fn div_ceil(&self, a: Reg, b: Reg) -> Reg {
        self.div(self.add(a, self.plus(b, -1)), b)
    }

    /// Rounds an `i64` down to a multiple of a power of two.
    pub fn round_down(&self, a: Reg, power_of_two: i64) -> Reg {
        self.and(a, self.i64(-power_of_two))
    }

    /// Rounds an `i64` up to a multiple of a power of two.
    pub fn round_up(&self, a: Reg, power_of_two: i64) -> Reg {
        self.round_down(self.plus(a, power_of_two - 1), power_of_two)
    }

    pub fn and(&self, a: Reg, b: Reg) -> Reg {
        match (a.known(), b.known()) {
            (Some(-1), _) | (_, Some(0)) => b,
            (_, Some(-1)) | (Some(0), _) => a,
            _ => self.binary(LLVMAnd, a, b),
        }
    }

    pub fn or(&self, a: Reg, b: Reg) -> Reg {
        match (a.known(), b.known()) {
            (Some(0), _) | (_, Some(-1)) => b,
            (_, Some(0)) | (Some(-1), _) => a,
            _ => self.binary(LLVMOr, a, b),
        }
    }

    pub fn not(&self, a: Reg) -> Reg {
        self.binary(LLVMXor, a, self.int(a.ty(), -1))
    }

    pub fn min(&self, a: Reg, b: Reg) -> Reg {
        match (a.known(), b.known()) {
            (Some(x), Some(y)) => self.int(a.ty(), x.min(y)),
            _ => self.apply("smin", &[a, b]),
        }
    }

    pub fn max(&self, a: Reg, b: Reg) -> Reg {
        match (a.known(), b.known()) {
            (Some(x), Some(y)) => self.int(a.ty(), x.max(y)),
            _ => self.apply("smax", &[a, b]),
        }
    }

    pub fn clamp(&self, a: Reg, least: Reg, greatest: Reg) -> Reg {
        self.min(self.max(a, least), greatest)
    }

    pub fn less(&self, a: Reg, b: Reg) -> Reg {
        self.compare(IntPredicate::SLT, a, b)
    }

    pub fn at_most(&self, a: Reg, b: Reg) -> Reg {
        self.compare(IntPredicate::SLE, a, b)
    }

    /// `a < b` as unsigned numbers.
    pub fn unsigned_less(&self, a: Reg, b: Reg) -> Reg {
        self.compare(IntPredicate::ULT, a, b)
    }

    /// This compares pointers too.
    pub fn equal(&self, a: Reg, b: Reg) -> Reg {
        if a == b && a.ty().width() == 1 { self.bool(true) } else { self.compare(IntPredicate::EQ, a, b) }
    }

    pub fn is_zero(&self, a: Reg) -> Reg {
        self.equal(a, a.ty().zero())
    }

    pub fn non_zero(&self, a: Reg) -> Reg {
        self.compare(IntPredicate::NE, a, a.ty().zero())
    }

    pub fn resize_signed(&self, a: Reg, bits: u32) -> Reg {
        self.resize(a, bits, true)
    }

    pub fn resize_unsigned(&self, a: Reg, bits: u32) -> Reg {
        self.resize(a, bits, false)
    }

    /// Truncates or extends each lane to `bits`.
    pub fn resize(&self, a: Reg, bits: u32, signed: bool) -> Reg {
        let extend = if signed { LLVMSExt } else { LLVMZExt };
        self.cast(if bits < a.ty().bits() { LLVMTrunc } else { extend }, a, self.int_type(bits).times(a.ty().width()))
    }

    pub fn product(&self, factors: &[Reg]) -> Reg {
        factors.iter().copied().reduce(|a, b| self.mul(a, b)).unwrap_or_else(|| self.i64(1))
    }

    /// The row-major offset of `index` in `shape`.
    pub fn offset(&self, index: &[Reg], shape: &[Reg]) -> Reg {
        index.iter().zip(shape).fold(self.i64(0), |outer, (&i, &extent)| self.add(self.mul(outer, extent), i))
    }
}
