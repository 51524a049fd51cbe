//! Code for x86-64, at three of the levels that its ABI defines.

use super::Instructions;
use crate::ir::Scalar;
use crate::llvm::{Code, Emitter, Reg};
use crate::math::Features;
use crate::schedule::{Registers, Width};
use inkwell::FloatPredicate;
use inkwell::llvm_sys::LLVMOpcode::{LLVMFDiv, LLVMFMul};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Sse2,
    Avx2,
    Avx512,
}

impl Instructions for Level {
    fn plainest_model(&self) -> &'static str {
        match self {
            Level::Sse2 => "x86-64",
            Level::Avx2 => "x86-64-v3",
            Level::Avx512 => "x86-64-v4",
        }
    }

    fn registers(&self) -> Registers {
        match self {
            Level::Sse2 => Registers { bits: 128, count: 16, has_masks: false },
            Level::Avx2 => Registers { bits: 256, count: 16, has_masks: false },
            Level::Avx512 => Registers { bits: 512, count: 32, has_masks: true },
        }
    }

    fn math_features(&self) -> Features {
        let is_modern = *self >= Level::Avx2;
        Features { fma: is_modern, f16_conversions: is_modern }
    }

    fn masks_memory(&self, scalar: Scalar) -> bool {
        scalar != Scalar::F16 && (*self == Level::Avx512 || *self == Level::Avx2 && scalar.bytes() >= 4)
    }

    /// How many elements fit in the two registers that a shuffle can pick from.
    fn lookup_entries(&self, scalar: Scalar, width: u32) -> i64 {
        let native = self.registers().bits / 8 / scalar.bytes() as u32;
        // Four lanes are loaded one by one in less time.
        let pays = scalar.bytes() >= 4 && native >= 8 && width >= 4 && 2 * width >= native;
        if pays { 2 * i64::from(native) } else { 0 }
    }

    fn lookup(&self, code: &Code, scalar: Scalar, [base, size]: [Reg; 2], offsets: Reg) -> Reg {
        let (bits, ty) = (8 * scalar.bytes() as u32, code.scalar_type(scalar));
        let (native, width) = (self.registers().bits / bits, offsets.ty().width());
        let both = Width::of_elements(bits, self.registers()).lanes(2 * native);
        let (table, present) = (code.int_type(bits).times(both.width), code.mask_to_bits(code.first_lanes(size, both)));
        let (low, high) =
            code.halves(code.intrinsic("masked.load", &[table, base.ty()], &[base, present, table.zero()]));
        let part = |first: u32| {
            let index = code.resize(
                code.shuffle(offsets, offsets, (first..first + native).map(|lane| lane % width)),
                bits,
                false,
            );
            if *self == Level::Avx512 {
                return code.intrinsic(
                    if bits == 32 { "x86.avx512.vpermi2var.d.512" } else { "x86.avx512.vpermi2var.q.512" },
                    &[],
                    &[low, index, high],
                );
            }
            let pick = |half: Reg| code.intrinsic("x86.avx2.permd", &[], &[half, index]);
            code.select(code.less(index, code.int(index.ty(), native.into())), pick(low), pick(high))
        };
        let all = code.concatenate(&(0..width).step_by(native as usize).map(part).collect::<Vec<_>>());
        code.bitcast(code.shuffle(all, all, 0..width), ty.times(width))
    }

    fn pause(&self, code: &Code) {
        code.intrinsic("x86.sse2.pause", &[], &[]);
    }

    fn rsqrt(&self, e: &Emitter, x: Reg) -> Option<Reg> {
        if *self == Level::Sse2 || x.ty().bits() != 32 {
            return None;
        }
        let number = |value: f64| e.float(Scalar::F32, value, x);
        let estimate = self.estimate_rsqrt(e, x);
        let root = e.binary(LLVMFMul, x, estimate);
        let error_from = |one: f64| e.apply("fma", &[e.negate_float(root), estimate, number(one)]);
        if *self == Level::Avx512 {
            // For zeros and infinities the estimate is right, and the error is NaN. Any positive one keeps it right.
            let (error, most) = (error_from(1.0), number(0.01));
            let error = e.select(e.compare_floats(FloatPredicate::OLT, error, most), error, most);
            return Some(e.apply("fma", &[e.binary(LLVMFMul, estimate, number(0.5)), error, estimate]));
        }
        // A step of Newton's method always falls short, which for this coarser estimate is worth offsetting.
        let error = error_from(1.0 + f64::from(f32::EPSILON));
        // Lowering the exponent halves it, and leaves the multipliers free.
        let half = e.bitcast(e.plus(e.bitcast(estimate, e.int_type(32).times(x.ty().width())), -(1 << 23)), x.ty());
        let refined = e.apply("fma", &[half, error, estimate]);
        // Zeros, infinities and negative numbers all fail this. So do subnormals, which the estimate takes for zeros.
        let is_close = e.compare_floats(FloatPredicate::OLT, root, number(f64::INFINITY));
        let all_close = e.all(e.resize(is_close, if x.ty().width() == 1 { 1 } else { 32 }, true));
        let exact = || e.binary(LLVMFDiv, number(1.0), e.apply("sqrt", &[x]));
        Some(e.choose(all_close, x.ty(), || refined, || e.select(is_close, refined, exact())))
    }

    fn compress_lanes(&self, bits: u32) -> Option<u32> {
        (*self >= Level::Avx2).then(|| self.registers().bits / bits)
    }

    fn compress(&self, code: &Code, vector: Reg, kept: Reg) -> Reg {
        let width = vector.ty().width();
        if *self == Level::Avx512 {
            let mask = code.bitcast(code.resize(kept, width, false), code.int_type(1).times(width));
            // Merging into the source spares some models a false dependency.
            return code.apply("x86.avx512.mask.compress", &[vector, vector, mask]);
        }
        let words = 8 / width;
        let order = |kept: u32| {
            (0..8).filter(move |word| kept >> (word / words) & 1 == 1).chain([0; 8]).take(8).map(|word| word as u8)
        };
        let (row, table) =
            (code.int_type(8).times(8), code.table(&(0..1 << width).flat_map(order).collect::<Vec<_>>()));
        let order = code.resize(code.load(row, code.address(row, table, kept)), 32, false);
        code.bitcast(code.intrinsic("x86.avx2.permd", &[], &[code.bitcast(vector, order.ty()), order]), vector.ty())
    }
}

impl Level {
    fn estimate_rsqrt(&self, code: &Code, x: Reg) -> Reg {
        let (width, native) = (x.ty().width(), self.registers().bits / 32);
        if width > native {
            let (low, high) = code.halves(x);
            return code.concatenate(&[low, high].map(|half| self.estimate_rsqrt(code, half)));
        }
        let padded =
            if width == 1 { code.splat(x, native) } else { code.shuffle(x, x, (0..native).map(|lane| lane % width)) };
        let estimate = match self {
            Level::Avx512 => {
                code.intrinsic("x86.avx512.rsqrt14.ps.512", &[], &[padded, padded, code.int(code.int_type(16), -1)])
            }
            _ => code.intrinsic("x86.avx.rsqrt.ps.256", &[], &[padded]),
        };
        code.shuffle(estimate, estimate, 0..width)
    }
}
