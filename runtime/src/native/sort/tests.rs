use super::{Column, sort_rows};
use crate::error::{ErrorKind, Result};
use crate::executable::Control;
use crate::memory::Pool;
use crate::native::team::Team;
use crate::scalar::Scalar;
use crate::sched::{Config, Gang, Observer};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

fn gang(threads: usize) -> Gang {
    Gang::new(Config { threads, ..Config::default() }).unwrap()
}

/// SplitMix64.
fn random(seed: u64) -> u64 {
    let mix = |x: u64, shift: u32, factor| (x ^ x >> shift).wrapping_mul(factor);
    let x = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(x, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}

/// The bits of the key at an index, for a type that is so many bits wide.
type Pattern = fn(u64, u32) -> u64;

const EVEN: Pattern = |i, _| random(i);
const EVERY_MAGNITUDE: Pattern = |i, width| random(i) >> (64 - width) >> (random(!i) % u64::from(width));
const MOSTLY_ONE_VALUE: Pattern = |i, _| if random(!i).is_multiple_of(50) { random(i) } else { 77 };
const ONE_OUTLIER: Pattern = |i, width| if i == 3 { 1 << (width - 2) } else { random(i) % 5000 };
/// Both zeros, both infinities, and NaNs of both signs; or the ends of an integer's range.
const EXTREMES: Pattern = |i, width| {
    let infinity = [0x7f, 0x7c00, 0xff << 23, 0x7ff << 52][width.ilog2() as usize - 3];
    let magnitude = [0, 1, infinity - 1, infinity, infinity + 1, u64::MAX >> (65 - width)][random(i) as usize % 6];
    magnitude | (random(!i) & 1) << (width - 1)
};
const PATTERNS: [Pattern; 8] =
    [EVEN, EVERY_MAGNITUDE, MOSTLY_ONE_VALUE, ONE_OUTLIER, EXTREMES, |_, _| 5, |i, _| i, |i, _| !i];

/// What a key is worth, worked out from its value and not from its bits: a NaN flag, a float and an integer.
fn value(scalar: Scalar, bits: u64) -> (bool, f64, i128) {
    let unused = 64 - 8 * scalar.bytes();
    let float = match scalar {
        Scalar::Bool => return (false, 0.0, (bits as u8 != 0).into()),
        Scalar::F16 => half::f16::from_bits(bits as u16).to_f64(),
        Scalar::BF16 => half::bf16::from_bits(bits as u16).to_f64(),
        Scalar::F32 => f32::from_bits(bits as u32).into(),
        Scalar::F64 => f64::from_bits(bits),
        _ if scalar.is_signed() => return (false, 0.0, ((bits << unused) as i64 >> unused).into()),
        _ => return (false, 0.0, (bits << unused >> unused).into()),
    };
    (float.is_nan(), if float.is_nan() { 0.0 } else { float }, 0)
}

/// Elements with a guard element on each side, so that they also start off a cache line.
#[derive(PartialEq)]
struct Array(Vec<u64>);

impl Array {
    fn new(scalar: Scalar, elements: impl Iterator<Item = u64>) -> Array {
        let mut bytes = vec![0xa5; scalar.bytes()];
        elements.for_each(|bits| bytes.extend_from_slice(&bits.to_le_bytes()[..scalar.bytes()]));
        bytes.resize(bytes.len().next_multiple_of(8) + 8, 0xa5);
        Array(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
    }

    fn column(&self, scalar: Scalar, to: &mut Array) -> Column {
        let (from, to) = (self.0.as_ptr().cast::<u8>(), to.0.as_mut_ptr().cast::<u8>());
        Column { scalar, from: from.wrapping_add(scalar.bytes()), to: to.wrapping_add(scalar.bytes()) }
    }
}

#[derive(Clone, Copy, Debug)]
struct Case {
    key: Scalar,
    payload: Option<Scalar>,
    rows: usize,
    length: usize,
    pattern: Pattern,
}

impl Case {
    /// Compares with the standard library's stable sort. The payload is the index.
    fn try_on(self, gang: &Gang, control: &Control) -> Result<()> {
        let Case { key, payload, rows, length, pattern } = self;
        let indices = 0..(rows * length) as u64;
        let bits = |index| pattern(index, 8 * key.bytes() as u32);
        let blank = |scalar| Array::new(scalar, indices.clone().map(|_| 0));
        let carried = payload.unwrap_or(Scalar::U8);
        let (keys, mut sorted_keys) = (Array::new(key, indices.clone().map(bits)), blank(key));
        let (values, mut sorted_values) = (Array::new(carried, indices.clone()), blank(carried));
        let columns = (keys.column(key, &mut sorted_keys), payload.map(|it| values.column(it, &mut sorted_values)));
        // SAFETY: four arrays of the right types and size.
        unsafe { sort_rows(Team::new("sort", gang, &Pool::host(), control), rows, length, columns.0, columns.1) }?;

        let mut expected: Vec<_> = indices.map(|index| (value(key, bits(index)), index)).collect();
        expected.chunks_mut(length.max(1)).for_each(|row| row.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap()));
        let order = || expected.iter().map(|&(_, index)| index);
        assert!(sorted_keys == Array::new(key, order().map(bits)), "the keys of {self:?}");
        assert!(payload.is_none() || sorted_values == Array::new(carried, order()), "the payload of {self:?}");
        Ok(())
    }

    fn check(self, gang: &Gang) {
        self.try_on(gang, &Control::default()).unwrap();
    }
}

fn payloads() -> impl Iterator<Item = Option<Scalar>> {
    [None, Some(Scalar::U8), Some(Scalar::F16), Some(Scalar::I32), Some(Scalar::I64)].into_iter().cycle()
}

#[test]
fn short_rows_of_every_type() {
    let (gang, mut payloads) = (gang(3), payloads());
    for key in Scalar::ALL {
        for pattern in PATTERNS {
            for length in [0, 1, 2, 4, 5, 9, 17, 33, 64, 65, 128, 129, 300, 2500] {
                Case { key, payload: payloads.next().unwrap(), rows: 2, length, pattern }.check(&gang);
            }
        }
    }
}

#[test]
fn many_rows() {
    let gang = gang(2);
    for (rows, length) in [(0, 5), (3000, 3), (100, 70), (30, 500), (2, 33_000), (8, 132_000)] {
        Case { key: Scalar::I16, payload: Some(Scalar::U32), rows, length, pattern: EVEN }.check(&gang);
    }
}

#[test]
fn one_row_of_every_type_on_many_threads() {
    let gang = gang(7);
    for (key, payload) in Scalar::ALL.into_iter().zip(payloads()) {
        for pattern in [EVEN, EXTREMES] {
            Case { key, payload, rows: 1, length: 33_001, pattern }.check(&gang);
        }
    }
}

#[test]
fn long_rows_that_are_skewed_or_nearly_sorted() {
    let descent_between_grains: Pattern = |i, _| if i < 1 << 14 { i + 1000 } else { i };
    let gangs = [gang(1), gang(3)];
    for (number, pattern) in PATTERNS.into_iter().chain([descent_between_grains]).enumerate() {
        let key = [Scalar::F64, Scalar::U64, Scalar::I32][number % 3];
        Case { key, payload: Some(Scalar::U32), rows: 1, length: 150_000, pattern }.check(&gangs[number % 2]);
    }
}

#[test]
fn a_row_larger_than_the_cache_with_buckets_that_are_too() {
    // Clusters, each too narrow for the first pass to see into.
    let pattern: Pattern = |i, _| [0, 1, 2, 2, 2][i as usize % 5] << 60 | random(i) >> 40;
    Case { key: Scalar::U64, payload: Some(Scalar::I64), rows: 1, length: 700_000, pattern }.check(&gang(1));
}

#[test]
fn a_sort_stops_in_the_piece_after_it_is_cancelled() {
    struct Canceller(Control, AtomicU64);
    impl Observer for Canceller {
        fn piece_started(&self, _: &str, _: usize, _: Range<u64>) {
            self.1.fetch_add(1, Relaxed);
        }
        fn piece_ended(&self, _: &str, _: usize, _: Range<u64>) {
            self.0.cancelled.store(1, Relaxed);
        }
        fn stolen(&self, _: &str, _: usize, _: usize) {}
    }
    for (rows, length) in [(10_000, 10), (100, 1000), (1, 200_000)] {
        let (mut gang, canceller) = (gang(2), Arc::new(Canceller(Control::default(), AtomicU64::new(0))));
        gang.set_observer(canceller.clone());
        let outcome = Case { key: Scalar::U32, payload: None, rows, length, pattern: EVEN }.try_on(&gang, &canceller.0);
        assert_eq!(outcome.unwrap_err().kind, ErrorKind::Cancelled);
        assert!(canceller.1.load(Relaxed) <= 4);
    }
}
