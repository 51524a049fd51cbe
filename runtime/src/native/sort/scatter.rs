//! Writes records to many places in memory at once.
//!
//! A store for each record would miss the cache and the TLB nearly every time. So each bucket's records gather in a
//! short tray, which goes to memory as whole cache lines.

use super::records::{Records, RecordsMut, Shared};
use crate::native::stream;
use crate::native::team::{Plain, Scratch};

/// A destination that is larger will have left the cache before it is read again.
const MOST_CACHED_BYTES: usize = 8 << 20;

pub struct Scatter<'a, K, P> {
    to: Shared<K, P>,
    starts: &'a [usize],
    /// For each bucket, the place of its next record plus `skew`. Modulo `TRAY`, that is also its place in the tray.
    next: &'a mut [usize],
    /// Makes full trays land on the boundaries of cache lines.
    skew: usize,
    trays: RecordsMut<'a, K, P>,
}

impl<'a, K: Plain, P: Plain> Scatter<'a, K, P> {
    /// Whole cache lines, and several of wide keys: each full tray costs a mispredicted branch.
    const TRAY: usize = if size_of::<K>() == 8 { 32 } else { 64 };

    pub fn scratch_bytes(buckets: usize) -> usize {
        Scratch::bytes::<usize>(buckets) + Scratch::record_bytes::<K, P>(buckets * Self::TRAY)
    }

    /// # Safety
    /// From each bucket's start, `to` has a place for each record that will be put there, which nobody else touches
    /// until this is dropped.
    pub unsafe fn new(to: Shared<K, P>, starts: &'a [usize], mut scratch: Scratch<'a>) -> Self {
        let (skew, next) = (to.misalignment(), scratch.take(starts.len()));
        next.iter_mut().zip(starts).for_each(|(next, start)| *next = start + skew);
        Scatter { to, starts, next, skew, trays: scratch.take_records(starts.len() * Self::TRAY) }
    }

    #[inline(never)]
    pub fn put(&mut self, records: Records<K, P>, bucket_of: impl Fn(K) -> usize) {
        let (mut trays, all_next) = (self.trays.part(0..self.next.len() * Self::TRAY), &mut *self.next);
        for record in records.iter() {
            let bucket = bucket_of(record.0);
            let next = all_next[bucket];
            all_next[bucket] = next + 1;
            trays.set(bucket * Self::TRAY + next % Self::TRAY, record);
            if (next + 1).is_multiple_of(Self::TRAY) {
                let tray = trays.get().part(bucket * Self::TRAY..(bucket + 1) * Self::TRAY);
                Self::unload(&self.to, tray, self.starts[bucket], next + 1 - self.skew, Self::TRAY);
            }
        }
    }

    /// Writes out the first `filled` places of a tray, which end at `end`, save those before the bucket's `start`.
    #[inline(never)]
    fn unload(to: &Shared<K, P>, tray: Records<K, P>, start: usize, end: usize, filled: usize) {
        let count = filled.min(end - start);
        // SAFETY: these are places of records that were put, which `new` was promised. `drop` finishes the streams.
        unsafe {
            if count == Self::TRAY && to.bytes() > MOST_CACHED_BYTES {
                let (from, to) = (tray.part(0..Self::TRAY), to.get_mut(end - Self::TRAY..end));
                stream::copy(to.keys.as_mut_ptr().cast(), from.keys.as_ptr().cast(), size_of_val(from.keys));
                stream::copy(to.payload.as_mut_ptr().cast(), from.payload.as_ptr().cast(), size_of_val(from.payload));
            } else {
                to.get_mut(end - count..end).copy_from(tray.part(filled - count..filled));
            }
        }
    }

    /// Writes out the trays that are partly full.
    pub fn finish(self) {
        for (bucket, (&start, &next)) in self.starts.iter().zip(&*self.next).enumerate() {
            let tray = self.trays.get().part(bucket * Self::TRAY..(bucket + 1) * Self::TRAY);
            Self::unload(&self.to, tray, start, next - self.skew, next % Self::TRAY);
        }
    }
}

impl<K, P> Drop for Scatter<'_, K, P> {
    fn drop(&mut self) {
        stream::finish();
    }
}
