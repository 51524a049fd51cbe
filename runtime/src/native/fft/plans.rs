//! A cache of the plans for each length and direction. It evicts the least recently used, and its plans count against
//! the target's memory cap.

use crate::error::Result;
use crate::fail;
use crate::memory::{ExternalCache, Pool, Reservation};
use crate::native::team::Plain;
use crate::process::fork::PerProcess;
use crate::process::lock;
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};
use std::any::Any;
use std::sync::{Arc, Mutex};

/// The cache holds at most this many plans.
const MAX_PLANS: usize = 64;
/// The cached plans take at most this many bytes, not counting the largest one.
const MAX_BYTES: usize = 64 << 20;
/// rustfft has butterflies for these primes, and a plan of them holds about a line of factors.
const SMALL_PRIMES: [usize; 5] = [2, 3, 5, 7, 11];
/// For the factor of a length that has none of those primes, planning takes at most about this many times the memory of
/// a line.
const LINES_FOR_LARGE_PRIMES: usize = 12;

pub trait Real: FftNum {
    fn nearest(number: f64) -> Self;
}

impl Real for f32 {
    fn nearest(number: f64) -> f32 {
        number as f32
    }
}

impl Real for f64 {
    fn nearest(number: f64) -> f64 {
        number
    }
}

// SAFETY: two floats.
unsafe impl<T: Real> Plain for Complex<T> {}

/// rustfft's plan for lines of one length.
pub struct LinePlan<T> {
    pub fft: Arc<dyn Fft<T>>,
    memory: Reservation,
}

/// Identifies a plan, together with the plan's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub length: usize,
    pub direction: FftDirection,
}

pub trait Plan: Any + Send + Sync {
    /// How much of the pool's memory it holds.
    fn bytes(&self) -> usize;
}

impl<T: Real> Plan for LinePlan<T> {
    fn bytes(&self) -> usize {
        self.memory.bytes()
    }
}

impl<T: Real> LinePlan<T> {
    pub fn new(pool: &Pool, Key { length, direction }: Key) -> Result<Self> {
        let mut large_factor = length;
        for prime in SMALL_PRIMES {
            while large_factor.is_multiple_of(prime) {
                large_factor /= prime;
            }
        }
        let elements = 2 * length + LINES_FOR_LARGE_PRIMES * large_factor;
        let memory = pool.reserve(elements * size_of::<Complex<T>>())?;
        // rustfft ends the process if it runs out of memory.
        if Vec::<Complex<T>>::new().try_reserve(elements).is_err() {
            fail!(Memory, "there is not enough memory to plan a Fourier transform of length {length}");
        }
        // The planner is new each time, since what one has planned before affects its choices, and so the rounding.
        Ok(LinePlan { fft: FftPlanner::new().plan_fft(length, direction), memory })
    }
}

struct CachedPlan {
    key: Key,
    plan: Arc<dyn Plan>,
}

/// The most recently used plan is last.
#[derive(Default)]
pub struct Plans(PerProcess<Mutex<Vec<CachedPlan>>>);

impl Plans {
    pub(super) fn get<P: Plan>(&self, key: Key, make: impl FnOnce() -> Result<P>) -> Result<Arc<P>> {
        if let Some(plan) = self.find(key) {
            return Ok(plan);
        }
        let plan = Arc::new(make()?);
        let mut plans = lock(self.0.get());
        plans.push(CachedPlan { key, plan: plan.clone() });
        while !is_within_limits(&plans) {
            plans.remove(0);
        }
        Ok(plan)
    }

    fn find<P: Plan>(&self, key: Key) -> Option<Arc<P>> {
        let mut plans = lock(self.0.get());
        for index in (0..plans.len()).rev() {
            if plans[index].key == key
                && let Ok(plan) = Arc::<dyn Any + Send + Sync>::downcast(plans[index].plan.clone())
            {
                plans[index..].rotate_left(1);
                return Some(plan);
            }
        }
        None
    }
}

fn is_within_limits(plans: &[CachedPlan]) -> bool {
    let sizes = || plans.iter().map(|cached| cached.plan.bytes());
    let largest = sizes().max().unwrap_or(0);
    plans.len() <= MAX_PLANS && sizes().sum::<usize>() - largest <= MAX_BYTES
}

impl ExternalCache for Plans {
    fn kept_bytes(&self) -> usize {
        lock(self.0.get()).iter().map(|cached| cached.plan.bytes()).sum()
    }

    fn release(&self) {
        let plans = std::mem::take(&mut *lock(self.0.get()));
        drop(plans);
    }
}
