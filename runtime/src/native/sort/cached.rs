//! Sorts records that fit in the cache, on one thread.

use super::key::{Key, Rank, Survey};
use super::records::{Records, RecordsMut};
use super::tiny;
use crate::arch::{self, Quicksort};
use crate::native::team::{Plain, Scratch};

/// The most records to sort this way. Cancellation is not checked meanwhile.
pub const MOST: usize = 1 << 17;

/// The counters of two such digits stay in the first-level cache.
const MOST_DIGIT_BITS: u32 = 12;

/// Runs this short are quicker by insertion than by anything that has to be set up.
const MOST_INSERTED: usize = 6;

pub struct Sorter<'a, K, P> {
    spare: RecordsMut<'a, K, P>,
    counts: &'a mut [u32],
}

impl<'a, K: Key, P: Plain> Sorter<'a, K, P> {
    pub fn scratch_bytes(most: usize) -> usize {
        Scratch::record_bytes::<K, P>(most) + Scratch::bytes::<u32>(3 << digit_bits(most))
    }

    pub fn new(mut scratch: Scratch<'a>, most: usize) -> Self {
        Sorter { spare: scratch.take_records(most), counts: scratch.take(3 << digit_bits(most)) }
    }

    pub fn sort(&mut self, mut records: RecordsMut<K, P>) {
        let length = records.keys.len();
        if length <= MOST_INSERTED {
            return insertion_sort(records);
        }
        let mut spare = self.spare.part(0..length);
        if length <= tiny::most::<K>() {
            spare.copy_from(records.get());
            return tiny::sort_rows(spare.get(), records, length);
        }
        let survey = Survey::of(records.keys);
        if survey.sorted {
            return;
        }
        let range = [survey.least, survey.greatest];
        if size_of::<P>() == 0
            && survey.bits() > MOST_DIGIT_BITS
            && let Some(quicksort) = K::Rank::quicksort()
            && let Some(flip) = K::flip(range)
        {
            return sort_as_integers(records.keys, spare.keys, flip, range, quicksort);
        }
        let (least, bits, widest) = (survey.least, survey.bits(), digit_bits(length));
        if bits <= widest {
            return pass(records, spare, Digit { least, shift: 0, bits }, &mut self.counts[..1 << bits]);
        }
        let width = bits.div_ceil(2).min(widest);
        let mut ignored = bits.saturating_sub(2 * width);
        let [low, high] = [ignored, ignored + width].map(|shift| Digit { least, shift, bits: width });
        let (counts, third_counts) = self.counts.split_at_mut(2 << width);
        let (low_counts, high_counts) = counts.split_at_mut(1 << width);
        count(records.keys, [low, high], [low_counts, high_counts]);
        // Two digits have far more values than there are keys, and leave little to mend unless the keys crowd into a
        // few values of the high one, as the exponents of floats do.
        if ignored > 0 && crowding(high_counts, length) > 1 << (width - 2) {
            let bits = ignored.min(width);
            ignored -= bits;
            let (third, counts) = (Digit { least, shift: ignored, bits }, &mut third_counts[..1 << bits]);
            pass(records.part(0..length), spare.part(0..length), third, counts);
        }
        distribute(records.get(), spare.part(0..length), low, low_counts);
        distribute(spare.get(), records.part(0..length), high, high_counts);
        if ignored > 0 {
            self.mend(records, least, ignored);
        }
    }

    /// Sorts each run of keys that differ only in their `ignored` last bits and are out of order.
    fn mend(&mut self, mut records: RecordsMut<K, P>, least: K::Rank, ignored: u32) {
        let leading = |key: &K| key.rank().above(least) >> ignored;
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

/// `flip` is as [`Key::flip`] gave it for `range`.
fn sort_as_integers<K: Key>(
    keys: &mut [K],
    spare: &mut [K],
    flip: K::Rank,
    [least, greatest]: [K::Rank; 2],
    quicksort: Quicksort<K::Rank>,
) {
    // SAFETY: any bits are a valid `Plain`.
    let [keys, spare] = [keys, spare].map(|keys| unsafe { keys.align_to_mut::<K::Rank>().1 });
    let flip_all = |keys: &mut [K::Rank]| keys.iter_mut().for_each(|key| *key = *key ^ flip);
    flip_all(keys);
    // A negative float's flipped bits are one less than its rank.
    let least = K::Rank::wrapped(least.into() - i128::from(flip == K::Rank::MAX));
    quicksort(keys, spare, [least, greatest]);
    flip_all(keys);
}

/// About as many counters as records, so that neither costs much more than the other.
fn digit_bits(records: usize) -> u32 {
    records.max(1).ilog2().min(MOST_DIGIT_BITS)
}

/// Some bits of a key's distance from the least.
#[derive(Clone, Copy)]
struct Digit<R> {
    least: R,
    shift: u32,
    bits: u32,
}

impl<R: Rank> Digit<R> {
    #[inline(always)]
    fn of(self, key: impl Key<Rank = R>) -> usize {
        (key.rank().above(self.least) >> self.shift) as usize & ((1 << self.bits) - 1)
    }
}

/// The first key that is greater than the next.
fn first_descent<K: Key>(keys: &[K]) -> Option<usize> {
    const STRIDE: usize = 16;
    arch::with_wide_vectors(
        #[inline(always)]
        || {
            let mut start = 0;
            while let Some(next) = keys[start..].first_chunk::<{ STRIDE + 1 }>()
                && (0..STRIDE).fold(true, |ascends, i| ascends & (next[i].rank() <= next[i + 1].rank()))
            {
                start += STRIDE;
            }
            keys[start..].windows(2).position(|pair| pair[1].rank() < pair[0].rank()).map(|offset| start + offset)
        },
    )
}

/// Sorts by one digit.
fn pass<K: Key, P: Plain>(
    records: RecordsMut<K, P>,
    mut spare: RecordsMut<K, P>,
    digit: Digit<K::Rank>,
    counts: &mut [u32],
) {
    count(records.keys, [digit], [counts]);
    spare.copy_from(records.get());
    distribute(spare.get(), records, digit, counts);
}

/// With how many keys the average key shares its digit, given where each value of the digit starts.
fn crowding(starts: &[u32], keys: usize) -> u64 {
    let square = |count: u32| u64::from(count).pow(2);
    let last = square(keys as u32 - starts[starts.len() - 1]);
    (starts.windows(2).map(|pair| square(pair[1] - pair[0])).sum::<u64>() + last) / keys as u64
}

/// Finds where the keys with each value of each digit start.
#[inline(never)]
fn count<K: Key, const N: usize>(keys: &[K], digits: [Digit<K::Rank>; N], mut counts: [&mut [u32]; N]) {
    counts.iter_mut().for_each(|counts| counts.fill(0));
    for &key in keys {
        for (digit, counts) in digits.iter().zip(&mut counts) {
            counts[digit.of(key)] += 1;
        }
    }
    for counts in counts {
        counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    }
}

#[inline(never)]
fn distribute<K: Key, P: Plain>(
    from: Records<K, P>,
    mut to: RecordsMut<K, P>,
    digit: Digit<K::Rank>,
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
        while place > 0 && record.0.rank() < records.keys[place - 1].rank() {
            records.set(place, (records.keys[place - 1], records.payload[place - 1]));
            place -= 1;
        }
        records.set(place, record);
    }
}
