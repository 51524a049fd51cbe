//! What is worked out once for a length. A target keeps the latest plans, and they count against its memory cap.

use crate::error::Result;
use crate::fail;
use crate::memory::{Keeper, Pool, Reservation};
use crate::native::team::Plain;
use crate::process::fork::PerProcess;
use crate::process::lock;
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};
use std::any::Any;
use std::sync::{Arc, Mutex};

/// The most plans that are kept, and the most bytes that they take, the largest one's aside.
const MAX_PLANS: usize = 64;
const MAX_BYTES: usize = 64 << 20;
/// rustfft has butterflies for these primes, and a plan of them holds about a line of factors.
const SMALL_PRIMES: [usize; 5] = [2, 3, 5, 7, 11];
/// For what is left of a length, planning takes at most about this many times the memory of a line.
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

/// Each type of plan has one for a length and a direction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub length: usize,
    pub backward: bool,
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
    pub fn new(pool: &Pool, Key { length, backward }: Key) -> Result<Self> {
        let mut rest = length;
        for prime in SMALL_PRIMES {
            while rest.is_multiple_of(prime) {
                rest /= prime;
            }
        }
        let elements = 2 * length + LINES_FOR_LARGE_PRIMES * rest;
        let memory = pool.reserve(elements * size_of::<Complex<T>>())?;
        // rustfft ends the process if it runs out of memory.
        if Vec::<Complex<T>>::new().try_reserve(elements).is_err() {
            fail!(Memory, "there is not enough memory to plan a Fourier transform of length {length}");
        }
        let direction = if backward { FftDirection::Inverse } else { FftDirection::Forward };
        // A new planner each time, since what one has planned before affects its choices, and so the rounding.
        Ok(LinePlan { fft: FftPlanner::new().plan_fft(length, direction), memory })
    }
}

struct Kept {
    key: Key,
    plan: Arc<dyn Plan>,
}

/// The one that was used last comes last.
#[derive(Default)]
pub struct Plans(PerProcess<Mutex<Vec<Kept>>>);

impl Plans {
    pub(super) fn get<P: Plan>(&self, key: Key, make: impl FnOnce() -> Result<P>) -> Result<Arc<P>> {
        if let Some(plan) = self.find(key) {
            return Ok(plan);
        }
        let plan = Arc::new(make()?);
        let mut all = lock(self.0.get());
        all.push(Kept { key, plan: plan.clone() });
        loop {
            let sizes = || all.iter().map(|kept| kept.plan.bytes());
            if all.len() <= MAX_PLANS && sizes().sum::<usize>() - sizes().max().unwrap_or(0) <= MAX_BYTES {
                return Ok(plan);
            }
            all.remove(0);
        }
    }

    fn find<P: Plan>(&self, key: Key) -> Option<Arc<P>> {
        let mut all = lock(self.0.get());
        for place in (0..all.len()).rev() {
            if all[place].key == key
                && let Ok(plan) = Arc::<dyn Any + Send + Sync>::downcast(all[place].plan.clone())
            {
                all[place..].rotate_left(1);
                return Some(plan);
            }
        }
        None
    }
}

impl Keeper for Plans {
    fn kept_bytes(&self) -> usize {
        lock(self.0.get()).iter().map(|kept| kept.plan.bytes()).sum()
    }

    fn release(&self) {
        let all = std::mem::take(&mut *lock(self.0.get()));
        drop(all);
    }
}
