//! Divides the range of a long row's keys into buckets with about equal numbers of keys.
//!
//! The range is cut into the equal bins of a histogram, and a table gives each bin's bucket. Uniform keys need one bin
//! for each bucket. Skewed ones, as all floats are, get finer bins, of which the sparse ones share a bucket.

use super::cached;
use super::key::{Key, KeySummary, Ordinal};

/// A bucket of this many bytes and its spare copy stay in the second-level cache.
const BUCKET_BYTES: usize = 64 << 10;

/// With more buckets, the buffers of `scatter` leave the second-level cache, which costs more than larger buckets do.
const MAX_CHEAP_BUCKETS: usize = 512;

/// With more buckets, a second pass through memory is cheaper.
const MAX_BUCKETS: usize = 2048;

/// No bucket spans more than this part of the range, so even a misleading sample bounds the depth of recursion.
const MIN_BUCKETS: usize = 16;

/// More samples even out the buckets, but each is a random access to memory.
const SAMPLES_PER_BUCKET: u32 = 16;

/// Neighbouring bins are merged for as long as no merged bin would have more samples than this. A higher limit gives a
/// smaller table, and less even buckets.
const MAX_SAMPLES_PER_MERGED_BIN: u32 = 3 * SAMPLES_PER_BUCKET;

/// Finer bins follow skewed keys more closely, but make the table larger.
const MAX_BINS_PER_BUCKET: usize = 64;

pub struct Buckets<R> {
    least: R,
    /// A key's bin is its distance from `least`, shifted right by this.
    shift: u32,
    bucket_of_bin: Vec<u16>,
}

impl<R: Ordinal> Buckets<R> {
    pub fn choose<K: Key<Ordinal = R>>(keys: &[K], summary: KeySummary<R>, record_bytes: usize) -> Buckets<R> {
        let least = summary.least;
        if summary.bits() <= MAX_CHEAP_BUCKETS.ilog2() {
            // The range is so narrow that each value can have a bucket of its own.
            let bucket_of_bin = (0..=summary.greatest.distance_from(least) as u16).collect();
            return Buckets { least, shift: 0, bucket_of_bin };
        }
        let wanted = wanted_buckets(keys.len(), record_bytes);
        let mut shift = summary.bits().saturating_sub((wanted * MAX_BINS_PER_BUCKET).ilog2());
        let mut histogram = vec![0u32; 1 << (summary.bits() - shift)];
        for sample in 0..wanted as u64 * u64::from(SAMPLES_PER_BUCKET) {
            let key = keys[sample_index(sample, keys.len())];
            histogram[(key.ordinal().distance_from(least) >> shift) as usize] += 1;
        }
        while histogram.len() > wanted
            && histogram.chunks(2).all(|pair| pair[0] + pair[1] <= MAX_SAMPLES_PER_MERGED_BIN)
        {
            histogram = histogram.chunks(2).map(|pair| pair[0] + pair[1]).collect();
            shift += 1;
        }
        Buckets { least, shift, bucket_of_bin: group_bins(&histogram) }
    }

    pub fn count(&self) -> usize {
        self.bucket_of_bin.last().map_or(0, |&last| usize::from(last) + 1)
    }

    /// Whether all the keys of a bucket are equal.
    pub fn are_exact(&self) -> bool {
        self.shift == 0 && self.count() == self.bucket_of_bin.len()
    }

    /// The function from a key to its bucket.
    #[inline(always)]
    pub fn finder<K: Key<Ordinal = R>>(&self) -> impl Fn(K) -> usize + Copy {
        let Buckets { least, shift, .. } = *self;
        let bucket_of_bin = &self.bucket_of_bin[..];
        move |key| bucket_of_bin[(key.ordinal().distance_from(least) >> shift) as usize].into()
    }

    /// Adds to `counts` the number of keys in each bucket.
    #[inline(never)]
    pub fn tally<K: Key<Ordinal = R>>(&self, keys: &[K], counts: &mut [usize]) {
        let bucket_of = self.finder();
        keys.iter().for_each(|&key| counts[bucket_of(key)] += 1);
    }
}

/// The number of buckets to aim for, which is a power of two.
fn wanted_buckets(records: usize, record_bytes: usize) -> usize {
    let cheap = (records * record_bytes / BUCKET_BYTES).clamp(MIN_BUCKETS, MAX_CHEAP_BUCKETS);
    // With this many, a bucket of twice the average size can still be sorted in the cache.
    let needed = records / (cached::MAX_RECORDS / 2);
    cheap.max(needed).min(MAX_BUCKETS).next_power_of_two()
}

/// The index below `length` of the sample with that number. Multiples of the golden ratio spread evenly, and fall in
/// step with no period in the keys.
fn sample_index(sample: u64, length: usize) -> usize {
    /// The fractional part of the golden ratio, times 2^64.
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let fraction = sample.wrapping_mul(GOLDEN_RATIO);
    ((u128::from(fraction) * length as u128) >> 64) as usize
}

/// Groups neighbouring bins into buckets of about [`SAMPLES_PER_BUCKET`] samples, and returns the bucket of each bin.
fn group_bins(histogram: &[u32]) -> Vec<u16> {
    let max_bins = histogram.len().div_ceil(MIN_BUCKETS);
    let mut bucket_of_bin = Vec::with_capacity(histogram.len());
    let mut bucket = 0;
    let mut samples_in_bucket = 0;
    let mut bins_in_bucket = 0;
    for &samples in histogram {
        let overflows = samples_in_bucket > 0 && samples > 0 && samples_in_bucket + samples > SAMPLES_PER_BUCKET;
        if overflows || bins_in_bucket == max_bins {
            bucket += 1;
            samples_in_bucket = 0;
            bins_in_bucket = 0;
        }
        samples_in_bucket += samples;
        bins_in_bucket += 1;
        bucket_of_bin.push(bucket);
    }
    bucket_of_bin
}
