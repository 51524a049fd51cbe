//! The order of each type of key.

use crate::arch::{self, Quicksort};
use crate::native::team::Plain;
use std::ops::BitXor;

/// An integer that stands for a key in comparisons. Signed, because those are the ones that SIMD units compare.
pub trait Rank: Plain + Ord + Into<i128> + BitXor<Output = Self> {
    const MAX: Self;

    /// The low bits of `value`.
    fn wrapped(value: i128) -> Self;
    fn quicksort() -> Option<Quicksort<Self>>;
    /// The distance from a rank that is no greater.
    fn above(self, least: Self) -> u64;
}

impl Rank for i32 {
    const MAX: i32 = i32::MAX;

    fn wrapped(value: i128) -> i32 {
        value as i32
    }

    fn quicksort() -> Option<Quicksort<i32>> {
        arch::quicksort()
    }

    #[inline(always)]
    fn above(self, least: i32) -> u64 {
        self.wrapping_sub(least).cast_unsigned().into()
    }
}

impl Rank for i64 {
    const MAX: i64 = i64::MAX;

    fn wrapped(value: i128) -> i64 {
        value as i64
    }

    fn quicksort() -> Option<Quicksort<i64>> {
        arch::quicksort()
    }

    #[inline(always)]
    fn above(self, least: i64) -> u64 {
        self.wrapping_sub(least).cast_unsigned()
    }
}

pub trait Key: Plain {
    type Rank: Rank;

    /// Keys that the sort takes for equal have the same rank.
    fn rank(self) -> Self::Rank;

    /// Bits to flip in keys whose ranks lie in `range`, after which they compare as signed integers of the rank's
    /// type. There are none where different keys might be equal.
    fn flip(_range: [Self::Rank; 2]) -> Option<Self::Rank> {
        None
    }
}

macro_rules! keys {
    ($($key:ty => $rank:ty, |$this:ident| $body:expr $(, |$range:pat_param| $flip:expr)?;)*) => {$(
        impl Key for $key {
            type Rank = $rank;

            #[inline(always)]
            fn rank(self) -> $rank {
                let $this = self;
                $body
            }

            $(fn flip($range: [$rank; 2]) -> Option<$rank> {
                $flip
            })?
        }
    )*};
}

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

/// Sign and magnitude to two's complement, which has one zero. Every NaN is one more than infinity.
macro_rules! float_rank {
    ($bits:expr, $magnitude_mask:expr, $infinity:expr) => {{
        let (magnitude, sign) = ($bits & $magnitude_mask, -(($bits < 0) as Self::Rank));
        std::hint::select_unpredictable(magnitude > $infinity, $infinity + 1, (magnitude ^ sign) - sign)
    }};
}

/// Floats of one sign, with no zero and no NaN, are ordered as their bits are, or the other way round.
fn float_flip<R: Rank>([least, greatest]: [R; 2], infinity: R) -> Option<R> {
    let zero = R::wrapped(0);
    if greatest < zero { Some(R::MAX) } else { (zero < least && greatest <= infinity).then_some(zero) }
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
    F16 => i32, |key| float_rank!(i32::from(key.0), 0x7fff, 0x7c00);
    Bf16 => i32, |key| float_rank!(i32::from(key.0), 0x7fff, 0x7f80);
    F32 => i32, |key| float_rank!(key.0, i32::MAX, 0xff << 23), |range| float_flip(range, 0xff << 23);
    F64 => i64, |key| float_rank!(key.0, i64::MAX, 0x7ff << 52), |range| float_flip(range, 0x7ff << 52);
}

/// What one read of some keys tells.
#[derive(Clone, Copy)]
pub struct Survey<R> {
    pub least: R,
    pub greatest: R,
    pub sorted: bool,
}

impl<R: Rank> Survey<R> {
    /// There is at least one key.
    pub fn of<K: Key<Rank = R>>(keys: &[K]) -> Survey<R> {
        arch::with_wide_vectors(
            #[inline(always)]
            || {
                let (mut least, mut greatest, mut descents) = (keys[0].rank(), keys[0].rank(), 0);
                for (before, key) in keys.iter().zip(&keys[1..]) {
                    least = least.min(key.rank());
                    greatest = greatest.max(key.rank());
                    descents |= u32::from(key.rank() < before.rank());
                }
                Survey { least, greatest, sorted: descents == 0 }
            },
        )
    }

    /// For runs of keys that share their ends.
    pub fn merge(self, other: Survey<R>) -> Survey<R> {
        Survey {
            least: self.least.min(other.least),
            greatest: self.greatest.max(other.greatest),
            sorted: self.sorted && other.sorted,
        }
    }

    /// How many bits the distance of a key from the least can have.
    pub fn bits(self) -> u32 {
        u64::BITS - self.greatest.above(self.least).leading_zeros()
    }
}
