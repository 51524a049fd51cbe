//! The order of each type of key, given as a map from keys to signed integers.

use crate::arch::{self, Quicksort};
use crate::native::team::Plain;
use std::ops::BitXor;

/// An integer that stands for a key in comparisons. It is signed, because SIMD units compare signed integers.
pub trait Ordinal: Plain + Ord + Into<i128> + BitXor<Output = Self> {
    const MAX: Self;

    /// The low bits of `value`.
    fn wrapped(value: i128) -> Self;
    fn quicksort() -> Option<Quicksort<Self>>;
    /// The distance from an ordinal that is no greater.
    fn distance_from(self, least: Self) -> u64;
}

impl Ordinal for i32 {
    const MAX: i32 = i32::MAX;

    fn wrapped(value: i128) -> i32 {
        value as i32
    }

    fn quicksort() -> Option<Quicksort<i32>> {
        arch::quicksort()
    }

    #[inline(always)]
    fn distance_from(self, least: i32) -> u64 {
        self.wrapping_sub(least).cast_unsigned().into()
    }
}

impl Ordinal for i64 {
    const MAX: i64 = i64::MAX;

    fn wrapped(value: i128) -> i64 {
        value as i64
    }

    fn quicksort() -> Option<Quicksort<i64>> {
        arch::quicksort()
    }

    #[inline(always)]
    fn distance_from(self, least: i64) -> u64 {
        self.wrapping_sub(least).cast_unsigned()
    }
}

pub trait Key: Plain {
    type Ordinal: Ordinal;

    /// Keys that the sort takes for equal have the same ordinal.
    fn ordinal(self) -> Self::Ordinal;

    /// A mask to XOR into keys whose ordinals lie in `range`, after which they compare as signed integers of the
    /// ordinal's type. It is `None` if there is no such mask, or if keys with different bits might be equal.
    fn flip(_range: [Self::Ordinal; 2]) -> Option<Self::Ordinal> {
        None
    }
}

/// Implements [`Key`] from lines of the form `key type => ordinal type, |key| ordinal, |range| flip;`. The last part is
/// optional.
macro_rules! keys {
    ($($key:ty => $ordinal:ty, |$this:ident| $body:expr $(, |$range:pat_param| $flip:expr)?;)*) => {$(
        impl Key for $key {
            type Ordinal = $ordinal;

            #[inline(always)]
            fn ordinal(self) -> $ordinal {
                let $this = self;
                $body
            }

            $(fn flip($range: [$ordinal; 2]) -> Option<$ordinal> {
                $flip
            })?
        }
    )*};
}

/// Declares key types that hold the bits of a `bool` or a float as an integer.
macro_rules! bit_patterns {
    ($($name:ident($bits:ty)),*) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($bits);

        // SAFETY: it is an integer.
        unsafe impl Plain for $name {}
    )*};
}

bit_patterns!(Bool(u8), F16(i16), Bf16(i16), F32(i32), F64(i64));

/// Converts sign and magnitude to two's complement, so that the zeros are equal. Every NaN is one more than infinity.
macro_rules! float_ordinal {
    ($bits:expr, $magnitude_mask:expr, $infinity:expr) => {{
        let magnitude = $bits & $magnitude_mask;
        let sign = -(($bits < 0) as Self::Ordinal);
        std::hint::select_unpredictable(magnitude > $infinity, $infinity + 1, (magnitude ^ sign) - sign)
    }};
}

/// Floats of one sign, with no zero and no NaN, are ordered as their bits are, or the other way round.
fn float_flip<R: Ordinal>([least, greatest]: [R; 2], infinity: R) -> Option<R> {
    let zero = R::wrapped(0);
    if greatest < zero {
        Some(R::MAX)
    } else if zero < least && greatest <= infinity {
        Some(zero)
    } else {
        None
    }
}

keys! {
    Bool => i32, |key| (key.0 != 0).into();
    i8 => i32, |key| key.into();
    i16 => i32, |key| key.into();
    i32 => i32, |key| key, |_| Some(0);
    i64 => i64, |key| key, |_| Some(0);
    u8 => i32, |key| key.into();
    u16 => i32, |key| key.into();
    u32 => i32, |key| key.cast_signed() ^ i32::MIN, |_| Some(i32::MIN);
    u64 => i64, |key| key.cast_signed() ^ i64::MIN, |_| Some(i64::MIN);
    F16 => i32, |key| float_ordinal!(i32::from(key.0), 0x7fff, 0x7c00);
    Bf16 => i32, |key| float_ordinal!(i32::from(key.0), 0x7fff, 0x7f80);
    F32 => i32, |key| float_ordinal!(key.0, i32::MAX, 0xff << 23), |range| float_flip(range, 0xff << 23);
    F64 => i64, |key| float_ordinal!(key.0, i64::MAX, 0x7ff << 52), |range| float_flip(range, 0x7ff << 52);
}

/// The range of some keys' ordinals, and whether the keys are already in order.
#[derive(Clone, Copy)]
pub struct KeySummary<R> {
    pub least: R,
    pub greatest: R,
    pub is_sorted: bool,
}

impl<R: Ordinal> KeySummary<R> {
    /// There is at least one key.
    pub fn of<K: Key<Ordinal = R>>(keys: &[K]) -> KeySummary<R> {
        arch::with_wide_vectors(
            #[inline(always)]
            || {
                let (mut least, mut greatest, mut descents) = (keys[0].ordinal(), keys[0].ordinal(), 0);
                for (before, key) in keys.iter().zip(&keys[1..]) {
                    least = least.min(key.ordinal());
                    greatest = greatest.max(key.ordinal());
                    descents |= u32::from(key.ordinal() < before.ordinal());
                }
                KeySummary { least, greatest, is_sorted: descents == 0 }
            },
        )
    }

    /// Combines the summaries of two runs of keys. Adjacent runs must overlap by a key, so that no descent is missed.
    pub fn merge(self, other: KeySummary<R>) -> KeySummary<R> {
        KeySummary {
            least: self.least.min(other.least),
            greatest: self.greatest.max(other.greatest),
            is_sorted: self.is_sorted && other.is_sorted,
        }
    }

    /// How many bits the distance of a key from the least can have.
    pub fn bits(self) -> u32 {
        u64::BITS - self.greatest.distance_from(self.least).leading_zeros()
    }
}
