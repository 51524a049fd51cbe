//! Sorts records that fit in the cache, on one thread.
//!
//! The general method is a radix sort, least significant digit first, of only the leading bits of the keys. That leaves
//! few keys out of order, and those are in short runs, which are then sorted recursively.

use super::key::{Key, KeySummary, Ordinal};
use super::records::{Records, RecordsMut};
use super::tiny;
use crate::arch::{self, Quicksort};
use crate::native::team::{Plain, Scratch};

/// The most records to sort this way. Cancellation is not checked meanwhile.
pub const MAX_RECORDS: usize = 1 << 17;

/// The counters of two such digits stay in the first-level cache.
const MAX_DIGIT_BITS: u32 = 12;

/// Runs this short are quicker by insertion than by anything that has to be set up.
const MAX_INSERTION_SORT: usize = 6;

/// A radix sort has at most this many digits.
const MAX_DIGITS: usize = 3;

/// The scratch memory for sorting up to some number of records.
pub struct Sorter<'a, K, P> {
    spare: RecordsMut<'a, K, P>,
    counts: &'a mut [u32],
}

impl<'a, K: Key, P: Plain> Sorter<'a, K, P> {
    pub fn scratch_bytes(max_length: usize) -> usize {
        Scratch::record_bytes::<K, P>(max_length) + Scratch::bytes::<u32>(MAX_DIGITS << digit_bits(max_length))
    }

    pub fn new(mut scratch: Scratch<'a>, max_length: usize) -> Self {
        Sorter { spare: scratch.take_records(max_length), counts: scratch.take(MAX_DIGITS << digit_bits(max_length)) }
    }

    pub fn sort(&mut self, records: RecordsMut<K, P>) {
        let length = records.keys.len();
        if length <= MAX_INSERTION_SORT {
            return insertion_sort(records);
        }
        let mut spare = self.spare.part(0..length);
        if length <= tiny::max_records::<K>() {
            spare.copy_from(records.get());
            return tiny::sort_rows(spare.get(), records, length);
        }
        let summary = KeySummary::of(records.keys);
        if summary.is_sorted {
            return;
        }
        let range = [summary.least, summary.greatest];
        if size_of::<P>() == 0
            && summary.bits() > MAX_DIGIT_BITS
            && let Some(quicksort) = K::Ordinal::quicksort()
            && let Some(flip) = K::flip(range)
        {
            return sort_as_integers(records.keys, spare.keys, flip, range, quicksort);
        }
        self.radix_sort(records, summary);
    }

    fn radix_sort(&mut self, mut records: RecordsMut<K, P>, summary: KeySummary<K::Ordinal>) {
        let length = records.keys.len();
        let mut spare = self.spare.part(0..length);
        let least = summary.least;
        let bits = summary.bits();
        let max_width = digit_bits(length);
        if bits <= max_width {
            return sort_by_digit(records, spare, Digit { least, shift: 0, bits }, &mut self.counts[..1 << bits]);
        }
        // Two digits of `width` bits cover the leading bits, and leave the `ignored` ones below them.
        let width = bits.div_ceil(2).min(max_width);
        let mut ignored = bits.saturating_sub(2 * width);
        let [low, high] = [ignored, ignored + width].map(|shift| Digit { least, shift, bits: width });
        let (counts, third_counts) = self.counts.split_at_mut(2 << width);
        let (low_counts, high_counts) = counts.split_at_mut(1 << width);
        find_starts(records.keys, [low, high], [low_counts, high_counts]);
        // Two digits have far more values than there are keys, so they leave few ties unless the keys crowd into a few
        // values of the high one, as the exponents of floats do. A third digit is added once the keys that share a
        // high digit outnumber a quarter of the values of the low one.
        if ignored > 0 && keys_per_digit_value(high_counts, length) > 1 << (width - 2) {
            let bits = ignored.min(width);
            ignored -= bits;
            let third = Digit { least, shift: ignored, bits };
            sort_by_digit(records.part(0..length), spare.part(0..length), third, &mut third_counts[..1 << bits]);
        }
        distribute(records.get(), spare.part(0..length), low, low_counts);
        distribute(spare.get(), records.part(0..length), high, high_counts);
        if ignored > 0 {
            self.sort_ties(records, least, ignored);
        }
    }

    /// Sorts each run of keys that differ only in their `ignored` last bits and are out of order.
    fn sort_ties(&mut self, mut records: RecordsMut<K, P>, least: K::Ordinal, ignored: u32) {
        let leading = |key: &K| key.ordinal().distance_from(least) >> ignored;
        let mut done = 0;
        while let Some(offset) = first_descent(&records.keys[done..]) {
            let (before, after) = records.keys.split_at(done + offset);
            let in_run = |key: &&K| leading(key) == leading(&after[0]);
            let start = before.len() - before.iter().rev().take_while(in_run).count();
            done = before.len() + after.iter().take_while(in_run).count();
            self.sort(records.part(start..done));
        }
    }
}

/// Sorts keys that have no payload with the vector quicksort. `flip` is as [`Key::flip`] gave it for `range`.
fn sort_as_integers<K: Key>(
    keys: &mut [K],
    spare: &mut [K],
    flip: K::Ordinal,
    [least, greatest]: [K::Ordinal; 2],
    quicksort: Quicksort<K::Ordinal>,
) {
    // SAFETY: any bits are a valid `Plain`.
    let [keys, spare] = [keys, spare].map(|keys| unsafe { keys.align_to_mut::<K::Ordinal>().1 });
    let flip_all = |keys: &mut [K::Ordinal]| keys.iter_mut().for_each(|key| *key = *key ^ flip);
    flip_all(keys);
    // Only negative floats have this mask, and their flipped bits are one less than their ordinals.
    let least = K::Ordinal::wrapped(least.into() - i128::from(flip == K::Ordinal::MAX));
    quicksort(keys, spare, [least, greatest]);
    flip_all(keys);
}

/// The width of a digit. It gives about as many counters as records, so that neither costs much more than the other.
fn digit_bits(records: usize) -> u32 {
    records.max(1).ilog2().min(MAX_DIGIT_BITS)
}

/// Some bits of a key's distance from the least.
#[derive(Clone, Copy)]
struct Digit<R> {
    least: R,
    shift: u32,
    bits: u32,
}

impl<R: Ordinal> Digit<R> {
    #[inline(always)]
    fn of(self, key: impl Key<Ordinal = R>) -> usize {
        (key.ordinal().distance_from(self.least) >> self.shift) as usize & ((1 << self.bits) - 1)
    }
}

/// The index of the first key that is greater than the next.
fn first_descent<K: Key>(keys: &[K]) -> Option<usize> {
    /// Keys are tested this many at a time, with no branch in between, so that the test is vectorised.
    const STRIDE: usize = 16;
    arch::with_wide_vectors(
        #[inline(always)]
        || {
            let mut start = 0;
            while let Some(next) = keys[start..].first_chunk::<{ STRIDE + 1 }>()
                && (0..STRIDE).fold(true, |ascends, i| ascends & (next[i].ordinal() <= next[i + 1].ordinal()))
            {
                start += STRIDE;
            }
            keys[start..].windows(2).position(|pair| pair[1].ordinal() < pair[0].ordinal()).map(|offset| start + offset)
        },
    )
}

/// A stable counting sort by one digit.
fn sort_by_digit<K: Key, P: Plain>(
    records: RecordsMut<K, P>,
    mut spare: RecordsMut<K, P>,
    digit: Digit<K::Ordinal>,
    counts: &mut [u32],
) {
    find_starts(records.keys, [digit], [counts]);
    spare.copy_from(records.get());
    distribute(spare.get(), records, digit, counts);
}

/// The number of keys that have the same digit as the average key, given where each value of the digit starts.
fn keys_per_digit_value(starts: &[u32], keys: usize) -> u64 {
    let square = |count: u32| u64::from(count).pow(2);
    let last = square(keys as u32 - starts[starts.len() - 1]);
    (starts.windows(2).map(|pair| square(pair[1] - pair[0])).sum::<u64>() + last) / keys as u64
}

/// Finds where the keys with each value of each digit start.
#[inline(never)]
fn find_starts<K: Key, const N: usize>(keys: &[K], digits: [Digit<K::Ordinal>; N], mut counts: [&mut [u32]; N]) {
    counts.iter_mut().for_each(|counts| counts.fill(0));
    for &key in keys {
        for (digit, counts) in digits.iter().zip(&mut counts) {
            counts[digit.of(key)] += 1;
        }
    }
    for counts in counts {
        // This replaces the counts with their exclusive prefix sums.
        counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    }
}

/// Moves each record to the `next` free place for its digit.
#[inline(never)]
fn distribute<K: Key, P: Plain>(
    from: Records<K, P>,
    mut to: RecordsMut<K, P>,
    digit: Digit<K::Ordinal>,
    next: &mut [u32],
) {
    for record in from.iter() {
        let next = &mut next[digit.of(record.0)];
        let place = *next;
        *next = place + 1;
        to.set(place as usize, record);
    }
}

fn insertion_sort<K: Key, P: Plain>(mut records: RecordsMut<K, P>) {
    for mut place in 1..records.keys.len() {
        let record = (records.keys[place], records.payload[place]);
        while place > 0 && record.0.ordinal() < records.keys[place - 1].ordinal() {
            records.set(place, (records.keys[place - 1], records.payload[place - 1]));
            place -= 1;
        }
        records.set(place, record);
    }
}
