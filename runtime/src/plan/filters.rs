//! Finds room for the results of a filter, whose length is known only once it has run.
//!
//! A short filter gets room for every element. A long one first runs on a sample, and gets room for a little more than
//! that predicts. Its kernel counts what it keeps whether or not that fits, so where the sample misleads, the filter
//! runs once more with exactly enough.

use crate::memory::Pool;

/// In place of the room, this asks a filter's kernel to store nothing, and to count what it keeps of a sample.
pub const ROOM_FOR_SAMPLING: i64 = -1;
/// The sample is one in this many elements, in evenly spaced stretches. A prime seldom falls in step with the data.
pub const SAMPLING_RATIO: i64 = 61;
/// The stretches start at most this many elements apart.
pub const MAX_SAMPLING_PITCH: i64 = 2048 * SAMPLING_RATIO;

/// Up to this size, a sample would have too few stretches to say much.
const MAX_UNSAMPLED_BYTES: i64 = 4 << 20;
/// The estimate is raised by one part in this many, which is several times the usual error of a sample.
const MARGIN: i64 = 16;

/// What is known of the size of a filter's results before it runs.
#[derive(Clone, Copy)]
pub(super) struct FilterSize {
    /// The length of the input.
    pub length: i64,
    /// The size of an element in all the results together.
    pub element_bytes: i64,
}

impl FilterSize {
    pub fn is_worth_sampling(self) -> bool {
        self.length.saturating_mul(self.element_bytes) > MAX_UNSAMPLED_BYTES && self.length > MAX_SAMPLING_PITCH
    }

    /// The room to try first, if `sampled` elements of the sample were kept. It is zero if `pool` may not have that
    /// much, so that no run fails for memory that it would not have used. The filter then only counts, and runs again.
    pub fn room(self, sampled: i64, pool: &Pool) -> i64 {
        let estimate = sampled.saturating_mul(SAMPLING_RATIO).min(self.length);
        // In sorted data, the sample can miss where the kept elements begin by up to a pitch.
        let room = (estimate + estimate / MARGIN + MAX_SAMPLING_PITCH).min(self.length);
        let statistics = pool.statistics();
        let available = statistics.limit.saturating_sub(statistics.in_use);
        // Only half of that is offered, since the pool rounds sizes up and the kernel needs buffers too.
        if room.saturating_mul(self.element_bytes) as usize <= available / 2 { room } else { 0 }
    }
}
