//! Quicksort in AVX-512 registers, for integers that fit in the cache. It is not stable, so it serves only keys that
//! have no payload, and that are identical where they are equal.
//!
//! Safety, for every `unsafe` block here: [`quicksort`] has checked for the instructions, and every load and store is
//! masked to a range that lies in its two slices.

use crate::arch::Quicksort;
use std::arch::x86_64::*;

/// The most registers that a sorting network takes.
const MAX_NETWORK_REGISTERS: usize = 8;
/// From this depth of recursion on, the pivot is the middle of the range of values and not a sample. That bounds the
/// work for any input.
const MAX_SAMPLED_DEPTH: u32 = 24;

/// For each bit of a lane's number, the mask of the lanes that have it set.
const LANES_WITH_BIT: [u32; 4] = [0xaaaa, 0xcccc, 0xf0f0, 0xff00];

/// An integer type, with the AVX-512 instructions for vectors of it. A mask has a bit for each lane.
pub trait Lane: Copy + Ord + Into<i128> {
    const LANES: usize;
    const MAX: Self;

    fn wrapped(value: i128) -> Self;
    unsafe fn splat(self) -> __m512i;
    unsafe fn load(from: *const Self, mask: u32, rest: __m512i) -> __m512i;
    unsafe fn store(to: *mut Self, mask: u32, vector: __m512i);
    unsafe fn at_most(a: __m512i, b: __m512i) -> u32;
    unsafe fn compress(mask: u32, vector: __m512i) -> __m512i;
    unsafe fn least(a: __m512i, b: __m512i) -> __m512i;
    /// The maximum of `a` and `b` in the lanes of `mask`, and `rest` in the others.
    unsafe fn greatest(rest: __m512i, mask: u32, a: __m512i, b: __m512i) -> __m512i;
}

macro_rules! lane {
    ($type:ty: $splat:ident $load:ident $store:ident $at_most:ident $compress:ident $least:ident $greatest:ident) => {
        impl Lane for $type {
            const LANES: usize = 64 / size_of::<Self>();
            const MAX: Self = <$type>::MAX;

            fn wrapped(value: i128) -> Self {
                value as Self
            }
            #[inline(always)]
            unsafe fn splat(self) -> __m512i {
                unsafe { $splat(self as _) }
            }
            #[inline(always)]
            unsafe fn load(from: *const Self, mask: u32, rest: __m512i) -> __m512i {
                unsafe { $load(rest, mask as _, from.cast()) }
            }
            #[inline(always)]
            unsafe fn store(to: *mut Self, mask: u32, vector: __m512i) {
                unsafe { $store(to.cast(), mask as _, vector) }
            }
            #[inline(always)]
            unsafe fn at_most(a: __m512i, b: __m512i) -> u32 {
                unsafe { $at_most(a, b).into() }
            }
            #[inline(always)]
            unsafe fn compress(mask: u32, vector: __m512i) -> __m512i {
                unsafe { $compress(vector, mask as _, vector) }
            }
            #[inline(always)]
            unsafe fn least(a: __m512i, b: __m512i) -> __m512i {
                unsafe { $least(a, b) }
            }
            #[inline(always)]
            unsafe fn greatest(rest: __m512i, mask: u32, a: __m512i, b: __m512i) -> __m512i {
                unsafe { $greatest(rest, mask as _, a, b) }
            }
        }
    };
}

lane!(i32: _mm512_set1_epi32 _mm512_mask_loadu_epi32 _mm512_mask_storeu_epi32 _mm512_cmple_epi32_mask
    _mm512_mask_compress_epi32 _mm512_min_epi32 _mm512_mask_max_epi32);
lane!(i64: _mm512_set1_epi64 _mm512_mask_loadu_epi64 _mm512_mask_storeu_epi64 _mm512_cmple_epi64_mask
    _mm512_mask_compress_epi64 _mm512_min_epi64 _mm512_mask_max_epi64);

/// The sort, if this processor has its instructions.
pub fn quicksort<T: Lane>() -> Option<Quicksort<T>> {
    let is_available =
        is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("popcnt");
    is_available.then_some(sort)
}

fn sort<T: Lane>(values: &mut [T], spare: &mut [T], range: [T; 2]) {
    assert!(spare.len() >= values.len());
    let destination = values.as_mut_ptr();
    unsafe { sort_part([destination, spare.as_mut_ptr()], destination, values.len(), range.map(Into::into), 0) }
}

/// The mask of the first `count` lanes.
fn first_lanes(count: usize) -> u32 {
    (1 << count) - 1
}

/// Sorts the `count` values at `from`, which lie from `least` to `greatest`, into `destination`. That is either `from`
/// or `other`, which swap roles at each level because a partition is not in place.
#[target_feature(enable = "avx512f,bmi2,popcnt")]
unsafe fn sort_part<T: Lane>(
    [from, other]: [*mut T; 2],
    destination: *mut T,
    count: usize,
    [least, greatest]: [i128; 2],
    depth: u32,
) {
    unsafe {
        match count.div_ceil(T::LANES) {
            _ if least == greatest => std::ptr::copy(from, destination, count),
            0 | 1 => sort_by_network::<T, 1>(from, destination, count),
            2 => sort_by_network::<T, 2>(from, destination, count),
            3 | 4 => sort_by_network::<T, 4>(from, destination, count),
            5..=MAX_NETWORK_REGISTERS => sort_by_network::<T, MAX_NETWORK_REGISTERS>(from, destination, count),
            _ => {
                // Tukey's ninther: the median of the medians of three groups of three evenly spaced values.
                let sample = |k: usize| *from.add(count / 9 * k);
                let median = |[a, b, c]: [T; 3]| a.min(b).max(a.max(b).min(c));
                let guess: i128 = median([0, 3, 6].map(|k| median([k, k + 1, k + 2].map(sample)))).into();
                let pivot = if depth < MAX_SAMPLED_DEPTH { guess.min(greatest - 1) } else { (least + greatest) >> 1 };
                let low = partition(from, other, count, T::wrapped(pivot));
                sort_part([other, from], destination, low, [least, pivot], depth + 1);
                sort_part(
                    [other.add(low), from.add(low)],
                    destination.add(low),
                    count - low,
                    [pivot + 1, greatest],
                    depth + 1,
                );
            }
        }
    }
}

/// Moves the values up to `pivot` to the front of `to` and the others to its back, and returns how many went to the
/// front.
#[inline(always)]
unsafe fn partition<T: Lane>(from: *const T, to: *mut T, count: usize, pivot: T) -> usize {
    let (mut front, mut back) = (0, count);
    let all = first_lanes(T::LANES);
    unsafe {
        let pivot = pivot.splat();
        for start in (0..count).step_by(T::LANES) {
            let left = count - start;
            let present = if left < T::LANES { first_lanes(left) } else { all };
            let vector = T::load(from.add(start), present, pivot);
            let low = T::at_most(vector, pivot) & present;
            let (lows, highs) = (low.count_ones() as usize, (low ^ present).count_ones() as usize);
            // Until the two ends meet, what lies between them may be overwritten.
            T::store(to.add(front), present, T::compress(low, vector));
            (front, back) = (front + lows, back - highs);
            T::store(to.add(back), first_lanes(highs), T::compress(low ^ present, vector));
        }
    }
    front
}

/// Exchanges each lane with the one whose number differs in the bits of `flip`.
#[inline(always)]
unsafe fn swap_lanes<T: Lane>(vector: __m512i, flip: usize) -> __m512i {
    unsafe {
        let words = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        _mm512_permutexvar_epi32(_mm512_xor_si512(words, _mm512_set1_epi32((flip * 16 / T::LANES) as i32)), vector)
    }
}

/// Orders each pair of places whose numbers differ in the bits of `FLIP`.
#[inline(always)]
unsafe fn compare_exchange<T: Lane, const N: usize, const FLIP: usize>(registers: &mut [__m512i; N]) {
    // A place's number is that of its register, followed by that of its lane.
    let (across, within) = (FLIP / T::LANES, FLIP % T::LANES);
    let old = *registers;
    if across >= N {
        return;
    }
    for (k, register) in registers.iter_mut().enumerate() {
        unsafe {
            let partner = swap_lanes::<T>(old[k ^ across], within);
            // The mask of the lanes that are the upper place of their pair, and so get the greater value.
            let upper = if across == 0 {
                LANES_WITH_BIT[within.ilog2() as usize]
            } else if (k ^ across) < k {
                u32::MAX
            } else {
                0
            };
            *register = T::greatest(T::least(old[k], partner), upper, old[k], partner);
        }
    }
}

/// Batcher's bitonic network, in the form where each merge starts by mirroring. It is not forced inline, as
/// a debug build would then give each level of the recursion a frame of 200 KiB.
#[target_feature(enable = "avx512f,bmi2,popcnt")]
unsafe fn sort_by_network<T: Lane, const N: usize>(from: *const T, to: *mut T, count: usize) {
    let present = |k: usize| first_lanes(count.saturating_sub(k * T::LANES).min(T::LANES));
    unsafe {
        let mut registers = [T::MAX.splat(); N];
        for (k, register) in registers.iter_mut().enumerate() {
            *register = T::load(from.wrapping_add(k * T::LANES), present(k), *register);
        }
        // Each group merges sorted runs into runs of twice the length, and lists the `FLIP` of each of its stages.
        macro_rules! merges {
            ($($mirror:literal $($flip:literal)*;)*) => {$(
                if $mirror < N * T::LANES {
                    compare_exchange::<T, N, $mirror>(&mut registers);
                    $(compare_exchange::<T, N, $flip>(&mut registers);)*
                }
            )*};
        }
        merges!(1; 3 1; 7 2 1; 15 4 2 1; 31 8 4 2 1; 63 16 8 4 2 1; 127 32 16 8 4 2 1;);
        for (k, register) in registers.into_iter().enumerate() {
            T::store(to.wrapping_add(k * T::LANES), present(k), register);
        }
    }
}
