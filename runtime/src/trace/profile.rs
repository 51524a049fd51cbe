//! The time that each kernel of a program has taken.

use super::{Activity, event::now, timeline};
use crate::error::Location;
use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// It counts only while it is switched on, since reading the clock would be most of a small run.
pub struct Profile {
    is_counting: AtomicBool,
    kernels: Vec<Counters>,
}

#[derive(Default)]
struct Counters {
    name: CString,
    location: Option<Location>,
    launches: AtomicU64,
    nanoseconds: AtomicU64,
    bytes: AtomicU64,
    peak_bytes: AtomicU64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct KernelTime<'a> {
    pub name: &'a CStr,
    pub launches: u64,
    pub nanoseconds: u64,
    /// The sizes of the arrays that it takes and makes, summed over the launches.
    pub bytes: u64,
    /// The most that the target's arrays took at a launch, its own results included.
    pub peak_bytes: u64,
    pub location: Option<&'a Location>,
}

impl Profile {
    /// Each kernel's number is its position in `names`.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Profile {
        let kernels = names
            .into_iter()
            .map(|name| Counters { name: CString::new(name.as_ref()).unwrap_or_default(), ..Counters::default() });
        Profile { is_counting: AtomicBool::new(false), kernels: kernels.collect() }
    }

    /// Says where in the source the first kernels are.
    pub fn located(mut self, locations: impl Iterator<Item = Option<Location>>) -> Profile {
        for (kernel, location) in self.kernels.iter_mut().zip(locations) {
            kernel.location = location;
        }
        self
    }

    #[inline]
    pub fn is_counting(&self) -> bool {
        self.is_counting.load(Relaxed)
    }

    pub fn count_bytes(&self, kernel: usize, bytes: usize, in_use: usize) {
        self.kernels[kernel].bytes.fetch_add(bytes as u64, Relaxed);
        self.kernels[kernel].peak_bytes.fetch_max(in_use as u64, Relaxed);
    }

    /// Switching on starts from zero.
    pub fn switch(&self, on: bool) {
        if on {
            for kernel in &self.kernels {
                for counter in [&kernel.launches, &kernel.nanoseconds, &kernel.bytes, &kernel.peak_bytes] {
                    counter.store(0, Relaxed);
                }
            }
        }
        self.is_counting.store(on, Relaxed);
    }

    /// Whether launches are being timed, in which case one on a device has to wait for its kernel.
    #[inline]
    pub fn is_timing(&self) -> bool {
        self.is_counting.load(Relaxed) || timeline().is_some()
    }

    /// Does `launch`, and records its time for that kernel, here and in the timeline.
    #[inline]
    pub fn time<T>(&self, kernel: usize, launch: impl FnOnce() -> T) -> T {
        let start = self.is_timing().then(now);
        let result = launch();
        if let Some(start) = start {
            self.record(&self.kernels[kernel], start);
        }
        result
    }

    #[cold]
    fn record(&self, kernel: &Counters, start: u64) {
        if self.is_counting.load(Relaxed) {
            kernel.nanoseconds.fetch_add(now() - start, Relaxed);
            kernel.launches.fetch_add(1, Relaxed);
        }
        if let Some(timeline) = timeline() {
            timeline.span(Activity::Kernel, &kernel.name.to_string_lossy(), start);
        }
    }

    pub fn kernels(&self) -> impl ExactSizeIterator<Item = KernelTime<'_>> {
        self.kernels.iter().map(|Counters { name, location, launches, nanoseconds, bytes, peak_bytes }| KernelTime {
            name,
            location: location.as_ref(),
            bytes: bytes.load(Relaxed),
            peak_bytes: peak_bytes.load(Relaxed),
            launches: launches.load(Relaxed),
            nanoseconds: nanoseconds.load(Relaxed),
        })
    }
}
