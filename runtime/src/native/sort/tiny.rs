//! Sorts a few records by counting, for each key, the keys that are less. Quadratic, but in SIMD with no branch.

use super::key::{Key, Rank};
use super::records::{Records, RecordsMut};
use crate::arch;
use crate::native::team::Plain;

const MOST: usize = 128;

/// The most records for which this beats a radix sort.
pub const fn most<K: Key>() -> usize {
    MOST * size_of::<i32>() / size_of::<K::Rank>()
}

pub fn sort_rows<K: Key, P: Plain>(from: Records<K, P>, mut to: RecordsMut<K, P>, length: usize) {
    let mut places = Places { ranks: [K::Rank::MAX; MOST], less: [0; MOST] };
    for start in (0..from.keys.len()).step_by(length) {
        let (from, mut to) = (from.part(start..start + length), to.part(start..start + length));
        for (record, &place) in from.iter().zip(places.of(from.keys)) {
            to.set(place as usize, record);
        }
    }
}

struct Places<R> {
    ranks: [R; MOST],
    less: [u32; MOST],
}

impl<R: Rank> Places<R> {
    /// Where each key belongs.
    fn of<K: Key<Rank = R>>(&mut self, keys: &[K]) -> &[u32] {
        arch::with_wide_vectors(
            #[inline(always)]
            || match keys.len() {
                ..=4 => self.count::<K, 4>(keys),
                5..=8 => self.count::<K, 8>(keys),
                9..=16 => self.count::<K, 16>(keys),
                _ => self.count::<K, 32>(keys),
            },
        );
        // The counts are all different if they have the sum of all the places.
        let places = &mut self.less[..keys.len()];
        if places.iter().sum::<u32>() as usize != keys.len() * (keys.len() - 1) / 2 {
            // Equal keys have equal counts, and follow one another from there.
            let mut seen = [0u8; MOST];
            for place in places.iter_mut() {
                let seen = &mut seen[*place as usize];
                *place += u32::from(*seen);
                *seen += 1;
            }
        }
        places
    }

    #[inline(always)]
    fn count<K: Key<Rank = R>, const LANES: usize>(&mut self, keys: &[K]) {
        for (rank, key) in self.ranks.iter_mut().zip(keys) {
            *rank = key.rank();
        }
        let groups = self.ranks.as_chunks::<LANES>().0.iter().zip(self.less.as_chunks_mut::<LANES>().0);
        for (ranks, less) in groups.take(keys.len().div_ceil(LANES)) {
            let mut counts = [0; LANES];
            for other in &self.ranks[..keys.len()] {
                for lane in 0..LANES {
                    counts[lane] += u32::from(*other < ranks[lane]);
                }
                // Keeps the compiler from putting the lanes on this loop instead.
                std::hint::black_box(());
            }
            *less = counts;
        }
    }
}
