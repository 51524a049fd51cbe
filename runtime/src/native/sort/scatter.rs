//! Writes records to many places in memory at once.
//!
//! A store for each record would miss the cache and the TLB nearly every time. So each bucket's records gather in a
//! short buffer, which goes to memory as whole cache lines. This is known as software write combining.

use super::records::{Records, RecordsMut, Shared};
use crate::native::stream;
use crate::native::team::{Plain, Scratch};

/// A destination that is larger will have left the cache before it is read again, so it gets non-temporal stores.
const MAX_CACHED_BYTES: usize = 8 << 20;

pub struct Scatter<'a, K, P> {
    to: Shared<K, P>,
    starts: &'a [usize],
    /// For each bucket, the place of its next record plus `skew`. Modulo `BUFFER_LENGTH`, that is also its place in the
    /// buffer.
    next: &'a mut [usize],
    /// Makes full buffers land on the boundaries of cache lines.
    skew: usize,
    buffers: RecordsMut<'a, K, P>,
}

impl<'a, K: Plain, P: Plain> Scatter<'a, K, P> {
    /// The records in a bucket's buffer. Their keys fill whole cache lines, and wide keys fill several, since each full
    /// buffer costs a mispredicted branch.
    const BUFFER_LENGTH: usize = if size_of::<K>() == 8 { 32 } else { 64 };

    pub fn scratch_bytes(buckets: usize) -> usize {
        Scratch::bytes::<usize>(buckets) + Scratch::record_bytes::<K, P>(buckets * Self::BUFFER_LENGTH)
    }

    /// # Safety
    /// From each bucket's start, `to` has a place for each record that will be put there, which nobody else touches
    /// until this is dropped.
    pub unsafe fn new(to: Shared<K, P>, starts: &'a [usize], mut scratch: Scratch<'a>) -> Self {
        let skew = to.misalignment();
        let next = scratch.take(starts.len());
        for (next, start) in next.iter_mut().zip(starts) {
            *next = start + skew;
        }
        Scatter { to, starts, next, skew, buffers: scratch.take_records(starts.len() * Self::BUFFER_LENGTH) }
    }

    #[inline(never)]
    pub fn put(&mut self, records: Records<K, P>, bucket_of: impl Fn(K) -> usize) {
        let mut buffers = self.buffers.part(0..self.next.len() * Self::BUFFER_LENGTH);
        let all_next = &mut *self.next;
        for record in records.iter() {
            let bucket = bucket_of(record.0);
            let next = all_next[bucket];
            all_next[bucket] = next + 1;
            buffers.set(bucket * Self::BUFFER_LENGTH + next % Self::BUFFER_LENGTH, record);
            if (next + 1).is_multiple_of(Self::BUFFER_LENGTH) {
                let buffer = buffers.get().part(bucket * Self::BUFFER_LENGTH..(bucket + 1) * Self::BUFFER_LENGTH);
                Self::flush(&self.to, buffer, self.starts[bucket], next + 1 - self.skew, Self::BUFFER_LENGTH);
            }
        }
    }

    /// Writes out the first `filled` places of a buffer, which end at `end`. It skips any that fall before the
    /// bucket's `start`, as some of the first buffer's may.
    #[inline(never)]
    fn flush(to: &Shared<K, P>, buffer: Records<K, P>, start: usize, end: usize, filled: usize) {
        let count = filled.min(end - start);
        // SAFETY: these are places of records that were put, which `new` was promised. `drop` finishes the streams.
        unsafe {
            if count == Self::BUFFER_LENGTH && to.bytes() > MAX_CACHED_BYTES {
                let (from, to) = (buffer.part(0..Self::BUFFER_LENGTH), to.get_mut(end - Self::BUFFER_LENGTH..end));
                stream::copy(to.keys.as_mut_ptr().cast(), from.keys.as_ptr().cast(), size_of_val(from.keys));
                stream::copy(to.payload.as_mut_ptr().cast(), from.payload.as_ptr().cast(), size_of_val(from.payload));
            } else {
                to.get_mut(end - count..end).copy_from(buffer.part(filled - count..filled));
            }
        }
    }

    /// Writes out the buffers that are partly full.
    pub fn finish(self) {
        for (bucket, (&start, &next)) in self.starts.iter().zip(&*self.next).enumerate() {
            let buffer = self.buffers.get().part(bucket * Self::BUFFER_LENGTH..(bucket + 1) * Self::BUFFER_LENGTH);
            Self::flush(&self.to, buffer, start, next - self.skew, next % Self::BUFFER_LENGTH);
        }
    }
}

impl<K, P> Drop for Scatter<'_, K, P> {
    fn drop(&mut self) {
        stream::finish();
    }
}
