//! rustfft's plans, of which a target keeps the latest.

use crate::error::Result;
use crate::fail;
use crate::native::team::Plain;
use crate::process::fork::PerProcess;
use crate::process::lock;
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};
use std::any::Any;
use std::sync::{Arc, Mutex};

/// The most plans that are kept, and the most that their lengths add up to, the latest one's aside.
const MAX_PLANS: usize = 64;
const MAX_TOTAL_LENGTH: usize = 1 << 21;
/// Planning takes at most about this many times the memory of a line.
const PLAN_LINES: usize = 12;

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

pub type Plan<T> = Arc<dyn Fft<T>>;

struct Kept {
    length: usize,
    /// A `Plan` of either precision.
    plan: Box<dyn Any + Send>,
}

/// The one that was used last comes last.
#[derive(Default)]
pub struct Plans(PerProcess<Mutex<Vec<Kept>>>);

impl Plans {
    pub(super) fn get<T: Real>(&self, length: usize, backward: bool) -> Result<Plan<T>> {
        let direction = if backward { FftDirection::Inverse } else { FftDirection::Forward };
        let cached = || lock(self.0.get());
        let wanted = |kept: &Kept| {
            let plan = Some(&kept.plan).filter(|_| kept.length == length)?.downcast_ref::<Plan<T>>()?;
            (plan.fft_direction() == direction).then(|| plan.clone())
        };
        let mut all = cached();
        if let Some((place, plan)) = all.iter().enumerate().rev().find_map(|(k, kept)| Some((k, wanted(kept)?))) {
            all[place..].rotate_left(1);
            return Ok(plan);
        }
        drop(all);

        // rustfft ends the process if it runs out of memory.
        if Vec::<Complex<T>>::new().try_reserve(length.saturating_mul(PLAN_LINES)).is_err() {
            fail!(Memory, "there is not enough memory to plan a Fourier transform of length {length}");
        }
        // A new planner each time, since what one has planned before affects its choices, and so the rounding.
        let plan = FftPlanner::new().plan_fft(length, direction);
        let mut all = cached();
        while all.len() >= MAX_PLANS || all.iter().map(|kept| kept.length).sum::<usize>() > MAX_TOTAL_LENGTH {
            all.remove(0);
        }
        all.push(Kept { length, plan: Box::new(plan.clone()) });
        Ok(plan)
    }
}
