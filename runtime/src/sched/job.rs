//! What a gang is asked to do.

use std::ops::{ControlFlow, Range};

/// Works on a piece of a job, as the worker with the given index. `Break` abandons the job.
pub type Action<'a> = dyn Fn(Range<u64>, usize) -> ControlFlow<()> + Sync + 'a;

#[derive(Clone, Debug)]
pub struct Job<'a> {
    /// For the [`Observer`].
    pub name: &'a str,
    pub range: Range<u64>,
    /// The least work worth splitting off. The range is cut into pieces at every multiple of this.
    pub grain: u64,
}

impl Job<'_> {
    /// The numbers of the grains that the range touches. Grain `k` starts at the index `k * self.grain`.
    pub(super) fn grains(&self) -> Range<u64> {
        if self.range.is_empty() {
            0..0
        } else if self.range.end <= self.grain {
            // Spares the smallest jobs two divisions.
            0..1
        } else {
            self.range.start / self.grain..self.range.end.div_ceil(self.grain)
        }
    }

    /// The indices of the range that lie in the grain of that number.
    pub(super) fn piece(&self, grain: u64) -> Range<u64> {
        let start = grain * self.grain;
        start.max(self.range.start)..start.saturating_add(self.grain).min(self.range.end)
    }
}

/// Is told of a gang's work, for tracing. Each method is called on the thread that does the work.
pub trait Observer: Send + Sync {
    fn piece_started(&self, job: &str, worker: usize, piece: Range<u64>);

    fn piece_ended(&self, job: &str, worker: usize, piece: Range<u64>);

    /// `thief` took work that was `victim`'s.
    fn stolen(&self, job: &str, thief: usize, victim: usize);
}

/// A job, and all that a thread needs to work on it.
pub(super) struct Task<'a> {
    pub job: Job<'a>,
    pub action: &'a Action<'a>,
    pub observer: Option<&'a dyn Observer>,
}
