//! Divides the range of a long row's keys into buckets of about equal weight.
//!
//! The range is cut into equal cells, and a table gives each cell's bucket. Even keys need a cell per bucket. Skewed
//! ones, as all floats are, get finer cells, of which the sparse ones share a bucket.

use super::cached;
use super::key::{Key, Rank, Survey};

/// A bucket of this many bytes and its spare copy stay in the second-level cache.
const BUCKET_BYTES: usize = 64 << 10;

/// With more, the trays of `scatter` leave the second-level cache, which costs more than larger buckets do.
const MOST_CHEAP: usize = 512;

/// With more, a second pass through memory is cheaper.
const MOST: usize = 2048;

/// No bucket spans more than this part of the range, so even a misleading sample bounds the depth of recursion.
const FEWEST: usize = 16;

const SAMPLES_PER_BUCKET: u32 = 16;

const MOST_CELLS_PER_BUCKET: usize = 64;

pub struct Buckets<R> {
    least: R,
    shift: u32,
    of_cell: Vec<u16>,
}

impl<R: Rank> Buckets<R> {
    pub fn choose<K: Key<Rank = R>>(keys: &[K], survey: Survey<R>, record_bytes: usize) -> Buckets<R> {
        if survey.bits() <= MOST_CHEAP.ilog2() {
            let of_cell = (0..=survey.greatest.above(survey.least) as u16).collect();
            return Buckets { least: survey.least, shift: 0, of_cell };
        }
        let cheap = (keys.len() * record_bytes / BUCKET_BYTES).clamp(FEWEST, MOST_CHEAP);
        let wanted = cheap.max(keys.len() / (cached::MOST / 2)).min(MOST).next_power_of_two();
        let mut shift = survey.bits().saturating_sub((wanted * MOST_CELLS_PER_BUCKET).ilog2());
        let mut weights = vec![0u32; 1 << (survey.bits() - shift)];
        for sample in 0..wanted as u64 * u64::from(SAMPLES_PER_BUCKET) {
            // Multiples of the golden ratio spread evenly, and fall in step with no period in the keys.
            let place = (u128::from(sample.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * keys.len() as u128) >> 64;
            weights[(keys[place as usize].rank().above(survey.least) >> shift) as usize] += 1;
        }
        while weights.len() > wanted && weights.chunks(2).all(|pair| pair[0] + pair[1] <= 3 * SAMPLES_PER_BUCKET) {
            weights = weights.chunks(2).map(|pair| pair[0] + pair[1]).collect();
            shift += 1;
        }

        let widest = weights.len().div_ceil(FEWEST);
        let (mut bucket, mut load, mut width) = (0, 0, 0);
        let assign = |weight: u32| {
            let overflows = load > 0 && weight > 0 && load + weight > SAMPLES_PER_BUCKET;
            if overflows || width == widest {
                (bucket, load, width) = (bucket + 1, 0, 0);
            }
            (load, width) = (load + weight, width + 1);
            bucket
        };
        Buckets { least: survey.least, shift, of_cell: weights.into_iter().map(assign).collect() }
    }

    pub fn count(&self) -> usize {
        self.of_cell.last().map_or(0, |&last| usize::from(last) + 1)
    }

    /// Whether all the keys of a bucket are equal.
    pub fn are_exact(&self) -> bool {
        self.shift == 0 && self.count() == self.of_cell.len()
    }

    /// The function from a key to its bucket.
    #[inline(always)]
    pub fn finder<K: Key<Rank = R>>(&self) -> impl Fn(K) -> usize + Copy {
        let (least, shift, of_cell) = (self.least, self.shift, &self.of_cell[..]);
        move |key| of_cell[(key.rank().above(least) >> shift) as usize].into()
    }

    #[inline(never)]
    pub fn tally<K: Key<Rank = R>>(&self, keys: &[K], counts: &mut [usize]) {
        let bucket_of = self.finder();
        keys.iter().for_each(|&key| counts[bucket_of(key)] += 1);
    }
}
