//! PTX's fundamental types, and how their values sit in 64 bits.

use half::f16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Also untyped bits and predicates.
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
}

impl Type {
    pub fn named(name: &str) -> Option<Type> {
        if name == "pred" {
            return Some(Type { kind: Kind::Unsigned, bits: 1 });
        }
        let (kind, bits) = match name.split_at_checked(1)? {
            ("b" | "u", bits) => (Kind::Unsigned, bits),
            ("s", bits) => (Kind::Signed, bits),
            ("f", bits) => (Kind::Float, bits),
            _ => return None,
        };
        bits.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits)).map(|bits| Type { kind, bits })
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    pub fn is_float(self) -> bool {
        self.kind == Kind::Float
    }

    pub fn truncate(self, bits: u64) -> u64 {
        bits & (u64::MAX >> (64 - self.bits))
    }

    /// Extends by the sign or by zeros, as the type says.
    pub fn extend(self, bits: u64) -> u64 {
        let sign = u64::from(self.is_signed()) << (self.bits - 1);
        (self.truncate(bits) ^ sign).wrapping_sub(sign)
    }

    pub fn integer(self, bits: u64) -> i128 {
        if self.is_signed() { (self.extend(bits) as i64).into() } else { self.truncate(bits).into() }
    }

    /// A number that orders as the integer does.
    pub fn rank(self, bits: u64) -> u64 {
        self.truncate(bits) ^ u64::from(self.is_signed()) << (self.bits - 1)
    }

    pub fn saturate(self, value: i128) -> u64 {
        let count = 1i128 << self.bits;
        (if self.is_signed() { value.clamp(-count / 2, count / 2 - 1) } else { value.clamp(0, count - 1) }) as u64
    }

    pub fn float(self, bits: u64) -> f64 {
        match self.bits {
            16 => f16::from_bits(bits as u16).to_f64(),
            32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }

    /// Rounds to nearest. Below double precision the device has just one NaN.
    pub fn round(self, value: f64) -> u64 {
        match self.bits {
            64 => value.to_bits(),
            _ if value.is_nan() => self.truncate(u64::MAX) >> 1,
            32 => (value as f32).to_bits().into(),
            _ => f16::from_f32(round_to_odd(value)).to_bits().into(),
        }
    }
}

/// Narrows so that rounding the result once more is as good as rounding `value`.
fn round_to_odd(value: f64) -> f32 {
    let near = value as f32;
    if f64::from(near) == value {
        return near;
    }
    f32::from_bits((near.to_bits() - u32::from(f64::from(near).abs() > value.abs())) | 1)
}
