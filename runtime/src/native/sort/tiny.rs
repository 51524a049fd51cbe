//! Sorts a few records by counting, for each key, the keys that are less. That takes quadratic time, but runs
//! in SIMD with no branch.

use super::key::{Key, Ordinal};
use super::records::{Records, RecordsMut};
use crate::arch;
use crate::native::team::Plain;

/// The limit for 32-bit ordinals. A vector holds half as many of 64 bits, so their limit is half of this.
const MAX_RECORDS: usize = 128;

/// The most records for which this beats a radix sort.
pub const fn max_records<K: Key>() -> usize {
    MAX_RECORDS * size_of::<i32>() / size_of::<K::Ordinal>()
}

pub fn sort_rows<K: Key, P: Plain>(from: Records<K, P>, mut to: RecordsMut<K, P>, length: usize) {
    let mut places = Places { ordinals: [K::Ordinal::MAX; MAX_RECORDS], less: [0; MAX_RECORDS] };
    for start in (0..from.keys.len()).step_by(length) {
        let (from, mut to) = (from.part(start..start + length), to.part(start..start + length));
        for (record, &place) in from.iter().zip(places.of(from.keys)) {
            to.set(place as usize, record);
        }
    }
}

struct Places<R> {
    ordinals: [R; MAX_RECORDS],
    /// For each key, the number of keys that are less.
    less: [u32; MAX_RECORDS],
}

impl<R: Ordinal> Places<R> {
    /// Where each key belongs.
    fn of<K: Key<Ordinal = R>>(&mut self, keys: &[K]) -> &[u32] {
        arch::with_wide_vectors(
            #[inline(always)]
            || match keys.len() {
                ..=4 => self.count::<K, 4>(keys),
                5..=8 => self.count::<K, 8>(keys),
                9..=16 => self.count::<K, 16>(keys),
                _ => self.count::<K, 32>(keys),
            },
        );
        // If the keys are all different, the counts are 0, 1, 2 and so on in some order. Ties make their sum smaller.
        let places = &mut self.less[..keys.len()];
        if places.iter().sum::<u32>() as usize != keys.len() * (keys.len() - 1) / 2 {
            // Equal keys have equal counts, and follow one another from there.
            let mut seen = [0u8; MAX_RECORDS];
            for place in places.iter_mut() {
                let seen = &mut seen[*place as usize];
                *place += u32::from(*seen);
                *seen += 1;
            }
        }
        places
    }

    #[inline(always)]
    fn count<K: Key<Ordinal = R>, const LANES: usize>(&mut self, keys: &[K]) {
        for (ordinal, key) in self.ordinals.iter_mut().zip(keys) {
            *ordinal = key.ordinal();
        }
        let groups = self.ordinals.as_chunks::<LANES>().0.iter().zip(self.less.as_chunks_mut::<LANES>().0);
        for (ordinals, less) in groups.take(keys.len().div_ceil(LANES)) {
            let mut counts = [0; LANES];
            for other in &self.ordinals[..keys.len()] {
                for lane in 0..LANES {
                    counts[lane] += u32::from(*other < ordinals[lane]);
                }
                // Keeps the compiler from vectorising the loop over `other` instead of the loop over lanes.
                std::hint::black_box(());
            }
            *less = counts;
        }
    }
}
