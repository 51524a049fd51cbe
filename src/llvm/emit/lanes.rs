//! Values across lanes, and the masks that say which lanes are active.

use crate::analysis::Variation;
use crate::ir::{Scalar, Value};
use crate::llvm::{Code, Reg, Ty};
use inkwell::llvm_sys::LLVMOpcode::{LLVMAShr, LLVMShl};

/// [`Code::any`] halves a mask until it is no wider than this, which one instruction turns into a scalar.
const TESTED_MASK_BITS: u32 = 256;

/// What an IR value is, across the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Val {
    /// One scalar for all active lanes, or the address of an array that they share.
    Uniform(Reg),
    /// The `i64` `base + lane * stride`.
    Linear { base: Reg, stride: i64 },
    /// The `i64` `((base + lane) >> shift) + plus`. Upsampling reads at such offsets.
    Stepped { base: Reg, shift: u32, plus: Reg },
    /// A vector. A `bool` is all ones or all zeros in an integer of [`Lanes::mask_bits`].
    Varying(Reg),
    /// The address of an array for each lane, interleaved: an element is a vector.
    PerLane(Reg),
}

impl Val {
    /// The scalar or address of a value that is known not to vary.
    pub fn uniform(self) -> Reg {
        match self {
            Val::Uniform(reg) => reg,
            _ => unreachable!("{self:?} varies"),
        }
    }

    /// The register of a value that is in one.
    pub fn reg(self) -> Reg {
        match self {
            Val::Uniform(reg) | Val::Varying(reg) | Val::PerLane(reg) => reg,
            _ => unreachable!("{self:?} is in no one register"),
        }
    }
}

/// The lanes that code runs on. At least one is always active, so a uniform read or check needs no mask.
#[derive(Clone, Copy)]
pub struct Lanes<'a> {
    pub width: u32,
    /// Masks are as wide as the data that they select from, as compare instructions make them.
    pub mask_bits: u32,
    /// The active lanes, or `None` if all are active.
    pub mask: Option<Reg>,
    /// Which values may differ between lanes. If it is `None`, any may.
    pub variation: Option<&'a Variation>,
}

impl Lanes<'_> {
    pub const SCALAR: Lanes<'static> = Lanes { width: 1, mask_bits: 1, mask: None, variation: None };

    pub fn varies(&self, value: Value) -> bool {
        self.width > 1 && self.variation.is_none_or(|variation| variation.varies(value))
    }

    /// The value that `reg` holds, given that it is as wide as these lanes.
    pub fn wrap(&self, reg: Reg) -> Val {
        if self.width == 1 { Val::Uniform(reg) } else { Val::Varying(reg) }
    }
}

impl Code {
    /// The type of a varying `scalar`.
    pub fn lane_type(&self, scalar: Scalar, lanes: Lanes) -> Ty {
        let element = if scalar == Scalar::Bool { self.int_type(lanes.mask_bits) } else { self.scalar_type(scalar) };
        element.times(lanes.width)
    }

    /// `value` in a register as wide as `lanes`.
    pub fn spread(&self, value: Val, lanes: Lanes) -> Reg {
        match value {
            Val::Uniform(reg) if reg.ty().bits() == 1 => self.splat(self.to_mask(reg, lanes), lanes.width),
            Val::Uniform(reg) => self.splat(reg, lanes.width),
            Val::Linear { base, stride } => self.add(self.splat(base, lanes.width), self.ramp(64, stride, lanes)),
            Val::Stepped { base, shift, plus } => {
                let line = self.spread(Val::Linear { base, stride: 1 }, lanes);
                self.add(self.binary(LLVMAShr, line, self.int(line.ty(), shift.into())), self.splat(plus, lanes.width))
            }
            Val::Varying(reg) | Val::PerLane(reg) => reg,
        }
    }

    pub fn spread_all(&self, values: &[Val], lanes: Lanes) -> Vec<Reg> {
        values.iter().map(|&value| self.spread(value, lanes)).collect()
    }

    /// The constant vector `lane * stride`, in integers of that many `bits`.
    pub fn ramp(&self, bits: u32, stride: i64, lanes: Lanes) -> Reg {
        self.ints(bits, (0..i64::from(lanes.width)).map(|lane| lane.wrapping_mul(stride)))
    }

    /// Widens the result of a comparison, which has one bit per lane, to a mask.
    pub fn to_mask(&self, bits: Reg, lanes: Lanes) -> Reg {
        self.resize_signed(bits, lanes.mask_bits)
    }

    /// Narrows a mask to the one bit per lane that a `select` takes.
    pub fn mask_to_bits(&self, mask: Reg) -> Reg {
        if mask.ty().bits() == 1 { mask } else { self.less(mask, mask.ty().zero()) }
    }

    pub fn blend(&self, mask: Reg, a: Reg, b: Reg) -> Reg {
        self.select(self.mask_to_bits(mask), a, b)
    }

    /// `new` in the active lanes, and `old` in the others.
    pub fn blend_active(&self, lanes: Lanes, new: Reg, old: Reg) -> Reg {
        lanes.mask.map_or(new, |mask| self.blend(mask, new, old))
    }

    /// The active lanes in which `mask` is set too.
    pub fn restrict<'a>(&self, lanes: Lanes<'a>, mask: Reg) -> Lanes<'a> {
        Lanes { mask: Some(lanes.mask.map_or(mask, |active| self.and(active, mask))), ..lanes }
    }

    pub fn active(&self, lanes: Lanes) -> Reg {
        lanes.mask.unwrap_or_else(|| self.int(self.lane_type(Scalar::Bool, lanes), -1))
    }

    /// The mask of the first `count` lanes, which is at most all of them.
    pub fn first_lanes(&self, count: Reg, lanes: Lanes) -> Reg {
        if lanes.mask_bits == 1 {
            // A shift by the whole width of its word is poison.
            let bits = if lanes.width < 64 { 64 } else { 128 };
            let later_lanes =
                self.binary(LLVMShl, self.resize_signed(self.i64(-1), bits), self.resize_unsigned(count, bits));
            let first_lanes = self.not(self.resize_unsigned(later_lanes, lanes.width));
            return self.bitcast(first_lanes, self.lane_type(Scalar::Bool, lanes));
        }
        let count = self.splat(self.resize_signed(count, lanes.mask_bits), lanes.width);
        self.to_mask(self.less(self.ramp(lanes.mask_bits, 1, lanes), count), lanes)
    }

    /// Packs a mask into an `i64`, with a bit per lane.
    pub fn bitset(&self, mask: Reg) -> Reg {
        self.resize_unsigned(self.bitcast(self.mask_to_bits(mask), self.int_type(mask.ty().width())), 64)
    }

    pub fn halves(&self, vector: Reg) -> (Reg, Reg) {
        let half = vector.ty().width() / 2;
        (self.shuffle(vector, vector, 0..half), self.shuffle(vector, vector, half..2 * half))
    }

    /// Joins vectors of one type end to end. Their number need not be a power of two.
    pub fn concatenate(&self, parts: &[Reg]) -> Reg {
        let [first, ..] = *parts else { unreachable!("there is a part") };
        if parts.len() == 1 {
            return first;
        }
        let mut padded = parts.to_vec();
        padded.resize(parts.len().next_power_of_two(), first);
        let (left, right) = padded.split_at(padded.len() / 2);
        self.shuffle(self.concatenate(left), self.concatenate(right), 0..first.ty().width() * parts.len() as u32)
    }

    pub fn any(&self, mut mask: Reg) -> Reg {
        // Combining whole registers first leaves one move from vector to scalar.
        while mask.ty().width() * mask.ty().bits() > TESTED_MASK_BITS {
            let (low, high) = self.halves(mask);
            mask = self.or(low, high);
        }
        if mask.ty().width() == 1 { self.mask_to_bits(mask) } else { self.non_zero(self.bitset(mask)) }
    }

    pub fn all(&self, mask: Reg) -> Reg {
        self.not(self.any(self.not(mask)))
    }

    pub fn first_active(&self, mask: Reg) -> Reg {
        self.apply("cttz", &[self.bitset(mask), self.bool(false)])
    }

    /// Runs `body` on the number of each active lane in turn. It emits a loop, and so `body` only once.
    pub fn each_active(&self, lanes: Lanes, body: impl FnOnce(Reg)) {
        let Some(mask) = lanes.mask else { return self.for_range(self.i64(0), self.i64(lanes.width.into()), body) };
        let remaining = self.var(self.bitset(mask));
        let take_lowest = || {
            let bits = self.get(remaining);
            self.set(remaining, self.and(bits, self.plus(bits, -1)));
            body(self.apply("cttz", &[bits, self.bool(true)]));
        };
        self.repeat_while(|| self.non_zero(self.get(remaining)), take_lowest);
    }

    /// One lane of a scalar value.
    pub fn lane(&self, value: Val, scalar: Scalar, lane: Reg) -> Reg {
        match value {
            Val::Uniform(reg) | Val::PerLane(reg) => reg,
            Val::Linear { base, stride } => self.add(base, self.times(lane, stride)),
            Val::Stepped { base, shift, plus } => {
                self.add(self.binary(LLVMAShr, self.add(base, lane), self.i64(shift.into())), plus)
            }
            Val::Varying(reg) if scalar == Scalar::Bool => self.mask_to_bits(self.extract(reg, lane)),
            Val::Varying(reg) => self.extract(reg, lane),
        }
    }
}
