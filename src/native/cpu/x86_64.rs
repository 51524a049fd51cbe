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
        match self {
            _ if scalar == Scalar::F16 => false,
            Level::Sse2 => false,
            Level::Avx2 => scalar.bytes() >= 4,
            Level::Avx512 => true,
        }
    }

    /// How many elements fit in the two registers that a shuffle can pick from.
    fn lookup_entries(&self, scalar: Scalar, width: u32) -> i64 {
        let register_lanes = self.registers().bits / 8 / scalar.bytes() as u32;
        // Four lanes are loaded one by one in less time.
        let pays = scalar.bytes() >= 4 && register_lanes >= 8 && width >= 4 && 2 * width >= register_lanes;
        if pays { 2 * i64::from(register_lanes) } else { 0 }
    }

    fn lookup(&self, code: &Code, scalar: Scalar, [base, size]: [Reg; 2], offsets: Reg) -> Reg {
        let bits = 8 * scalar.bytes() as u32;
        let register_lanes = self.registers().bits / bits;
        let width = offsets.ty().width();

        // Load the whole array into two registers.
        let two_registers = Width::of_elements(bits, self.registers()).lanes(2 * register_lanes);
        let table_type = code.int_type(bits).times(two_registers.width);
        let is_present = code.mask_to_bits(code.first_lanes(size, two_registers));
        let table = code.intrinsic("masked.load", &[table_type, base.ty()], &[base, is_present, table_type.zero()]);
        let (low, high) = code.halves(table);

        // Shuffle by one register of offsets at a time.
        let mut parts = Vec::new();
        for first in (0..width).step_by(register_lanes as usize) {
            let sources = (first..first + register_lanes).map(|lane| lane % width);
            let index = code.resize_unsigned(code.shuffle(offsets, offsets, sources), bits);
            parts.push(if *self == Level::Avx512 {
                let name = if bits == 32 { "x86.avx512.vpermi2var.d.512" } else { "x86.avx512.vpermi2var.q.512" };
                code.intrinsic(name, &[], &[low, index, high])
            } else {
                let is_low = code.less(index, code.int(index.ty(), register_lanes.into()));
                let pick = |half: Reg| code.intrinsic("x86.avx2.permd", &[], &[half, index]);
                code.select(is_low, pick(low), pick(high))
            });
        }
        let all = code.concatenate(&parts);
        code.bitcast(code.shuffle(all, all, 0..width), code.scalar_type(scalar).times(width))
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
        // One step of Newton's method adds `estimate / 2 * (1 - x * estimate^2)` to the estimate.
        let root = e.binary(LLVMFMul, x, estimate);
        let error_from = |one: f64| e.apply("fma", &[e.negate_float(root), estimate, number(one)]);
        if *self == Level::Avx512 {
            // For zeros and infinities the estimate is right, but the error is NaN. Any positive error keeps it right.
            let (error, most) = (error_from(1.0), number(0.01));
            let error = e.select(e.compare_floats(FloatPredicate::OLT, error, most), error, most);
            return Some(e.apply("fma", &[e.binary(LLVMFMul, estimate, number(0.5)), error, estimate]));
        }
        // A step of Newton's method always falls short, which for this coarser estimate is worth offsetting.
        let error = error_from(1.0 + f64::from(f32::EPSILON));
        // Subtracting one from the exponent halves the estimate, and leaves the multipliers free.
        const EXPONENT_UNIT: i64 = 1 << 23;
        let estimate_bits = e.bitcast(estimate, e.int_type(32).times(x.ty().width()));
        let half = e.bitcast(e.plus(estimate_bits, -EXPONENT_UNIT), x.ty());
        let refined = e.apply("fma", &[half, error, estimate]);
        // Zeros, infinities and negative numbers all fail this. So do subnormals, which the estimate takes for zeros.
        let is_close = e.compare_floats(FloatPredicate::OLT, root, number(f64::INFINITY));
        let all_close = e.all(e.resize_signed(is_close, if x.ty().width() == 1 { 1 } else { 32 }));
        let exact = || e.binary(LLVMFDiv, number(1.0), e.apply("sqrt", &[x]));
        Some(e.choose(all_close, x.ty(), || refined, || e.select(is_close, refined, exact())))
    }

    fn compress_lanes(&self, bits: u32) -> Option<u32> {
        (*self >= Level::Avx2).then(|| self.registers().bits / bits)
    }

    fn compress(&self, code: &Code, vector: Reg, kept: Reg) -> Reg {
        let width = vector.ty().width();
        if *self == Level::Avx512 {
            let mask = code.bitcast(code.resize_unsigned(kept, width), code.int_type(1).times(width));
            // Merging into the source spares some models a false dependency.
            return code.apply("x86.avx512.mask.compress", &[vector, vector, mask]);
        }
        // AVX2 can permute the eight words of a register. A table has a row for each value of `kept`, which says where
        // each word of the result comes from.
        const WORDS: u32 = 8;
        let words_per_lane = WORDS / width;
        let mut rows = Vec::new();
        for kept_lanes in 0..1u32 << width {
            let sources = (0..WORDS).filter(|word| kept_lanes >> (word / words_per_lane) & 1 == 1);
            rows.extend(sources.map(|word| word as u8));
            rows.resize(((kept_lanes + 1) * WORDS) as usize, 0);
        }
        let row = code.int_type(8).times(WORDS);
        let sources = code.resize_unsigned(code.load(row, code.address(row, code.table(&rows), kept)), 32);
        let packed = code.intrinsic("x86.avx2.permd", &[], &[code.bitcast(vector, sources.ty()), sources]);
        code.bitcast(packed, vector.ty())
    }
}

impl Level {
    /// The instruction only takes whole registers, so a wider `x` is split, and a narrower one is repeated.
    fn estimate_rsqrt(&self, code: &Code, x: Reg) -> Reg {
        let width = x.ty().width();
        let register_lanes = self.registers().bits / 32;
        if width > register_lanes {
            let (low, high) = code.halves(x);
            return code.concatenate(&[low, high].map(|half| self.estimate_rsqrt(code, half)));
        }
        let padded = if width == 1 {
            code.splat(x, register_lanes)
        } else {
            code.shuffle(x, x, (0..register_lanes).map(|lane| lane % width))
        };
        let estimate = match self {
            Level::Avx512 => {
                code.intrinsic("x86.avx512.rsqrt14.ps.512", &[], &[padded, padded, code.int(code.int_type(16), -1)])
            }
            _ => code.intrinsic("x86.avx.rsqrt.ps.256", &[], &[padded]),
        };
        code.shuffle(estimate, estimate, 0..width)
    }
}
