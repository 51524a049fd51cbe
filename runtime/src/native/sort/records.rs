//! Keys and their payloads, in two arrays of the same length. Where there is no payload, its type is `()`.

use crate::native::stream::CACHE_LINE;
use crate::native::team::{Plain, Scratch};
use std::ops::Range;
use std::slice;

#[derive(Clone, Copy)]
pub struct Records<'a, K, P> {
    pub keys: &'a [K],
    pub payload: &'a [P],
}

impl<K: Plain, P: Plain> Records<'_, K, P> {
    pub fn part(self, range: Range<usize>) -> Self {
        Records { keys: &self.keys[range.clone()], payload: &self.payload[range] }
    }

    pub fn iter(self) -> impl Iterator<Item = (K, P)> {
        self.keys.iter().zip(self.payload).map(|(&key, &payload)| (key, payload))
    }
}

pub struct RecordsMut<'a, K, P> {
    pub keys: &'a mut [K],
    pub payload: &'a mut [P],
}

impl<K: Plain, P: Plain> RecordsMut<'_, K, P> {
    pub fn get(&self) -> Records<'_, K, P> {
        Records { keys: self.keys, payload: self.payload }
    }

    pub fn part(&mut self, range: Range<usize>) -> RecordsMut<'_, K, P> {
        RecordsMut { keys: &mut self.keys[range.clone()], payload: &mut self.payload[range] }
    }

    #[inline(always)]
    pub fn set(&mut self, index: usize, (key, payload): (K, P)) {
        self.keys[index] = key;
        if size_of::<P>() > 0 {
            self.payload[index] = payload;
        }
    }

    pub fn copy_from(&mut self, from: Records<K, P>) {
        self.keys.copy_from_slice(from.keys);
        self.payload.copy_from_slice(from.payload);
    }

    pub fn share(&mut self) -> Shared<K, P> {
        Shared::new(self.keys.as_mut_ptr().cast(), self.payload.as_mut_ptr().cast(), self.keys.len())
    }
}

/// Records of which several workers each write their own parts.
#[derive(Clone, Copy)]
pub struct Shared<K, P> {
    keys: *mut K,
    payload: *mut P,
    length: usize,
}

// SAFETY: every access is unsafe, and must show that no other thread writes the same records.
unsafe impl<K: Plain, P: Plain> Sync for Shared<K, P> {}

impl<K: Plain, P: Plain> Shared<K, P> {
    pub fn new(keys: *mut u8, payload: *mut u8, length: usize) -> Self {
        Shared { keys: keys.cast(), payload: payload.cast(), length }
    }

    /// How many keys would fit between the start of a cache line and the first one.
    pub fn misalignment(&self) -> usize {
        self.keys.addr() % CACHE_LINE / size_of::<K>()
    }

    pub fn bytes(&self) -> usize {
        self.length * (size_of::<K>() + size_of::<P>())
    }

    /// # Safety
    /// The arrays are valid, and nobody writes to them while the result lives.
    pub unsafe fn get(&self) -> Records<'_, K, P> {
        // SAFETY: as promised.
        unsafe {
            let keys = slice::from_raw_parts(self.keys, self.length);
            Records { keys, payload: slice::from_raw_parts(self.payload, self.length) }
        }
    }

    /// # Safety
    /// The arrays are valid, and nobody else touches this part of them while the result lives.
    #[inline(always)]
    pub unsafe fn get_mut(&self, range: Range<usize>) -> RecordsMut<'_, K, P> {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: in bounds, and otherwise as promised.
        unsafe {
            let keys = slice::from_raw_parts_mut(self.keys.add(range.start), range.len());
            RecordsMut { keys, payload: slice::from_raw_parts_mut(self.payload.add(range.start), range.len()) }
        }
    }
}

impl<'a> Scratch<'a> {
    pub fn record_bytes<K, P>(count: usize) -> usize {
        Self::bytes::<K>(count) + Self::bytes::<P>(count)
    }

    pub fn take_records<K: Plain, P: Plain>(&mut self, count: usize) -> RecordsMut<'a, K, P> {
        RecordsMut { keys: self.take(count), payload: self.take(count) }
    }
}
