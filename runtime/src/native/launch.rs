//! The host's cores as the device that a plan runs on.
//!
//! Safety, for every `unsafe` block here: [`Device`] promises valid addresses, and this memory is the host's.

use super::services::{Entry, Run};
use super::team::Team;
use super::{Program, stream};
use crate::error::Result;
use crate::executable::Control;
use crate::memory::{Buffer, Pool};
use crate::plan::{Column, Device, Transform};
use crate::sched::Job;
use crate::trace::Profile;
use std::ffi::c_void;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, ptr};

/// The fewest bytes that are worth copying on another thread.
const COPY_GRAIN: u64 = 256 << 10;

pub struct Launcher<'a> {
    program: &'a Program,
    control: &'a Control,
    /// The arrays that a driver has made, until the plan takes them.
    given: Mutex<Vec<Buffer>>,
}

impl<'a> Launcher<'a> {
    #[inline]
    pub fn new(program: &'a Program, control: &'a Control) -> Self {
        Launcher { program, control, given: Mutex::default() }
    }
}

/// Copies the usual sizes of a scalar with one instruction, rather than a call of `memcpy`.
#[inline]
unsafe fn copy_small(to: *mut u8, from: *const u8, bytes: usize) {
    unsafe {
        match bytes {
            4 => ptr::copy_nonoverlapping(from, to, 4),
            8 => ptr::copy_nonoverlapping(from, to, 8),
            _ => ptr::copy_nonoverlapping(from, to, bytes),
        }
    }
}

impl Device for Launcher<'_> {
    fn pool(&self) -> &Arc<Pool> {
        &self.program.host.pool
    }

    #[inline]
    fn profile(&self) -> &Profile {
        &self.program.profile
    }

    #[inline]
    unsafe fn launch(&mut self, kernel: usize, words: &mut [u64]) -> Result<()> {
        let Program { kernels, profile, .. } = self.program;
        let run = Run::new(self.program, kernel, self.control, &self.given);
        profile.time(kernel, || unsafe { run.launch(mem::transmute::<usize, Entry>(kernels.entries[kernel]), words) })
    }

    fn take_given(&mut self) -> Option<Buffer> {
        self.given.get_mut().unwrap_or_else(PoisonError::into_inner).pop()
    }

    #[inline]
    unsafe fn read(&mut self, address: *const u8, to: &mut [u8]) -> Result<()> {
        unsafe { copy_small(to.as_mut_ptr(), address, to.len()) };
        Ok(())
    }

    #[inline]
    unsafe fn write(&mut self, address: *mut u8, from: &[u8]) -> Result<()> {
        unsafe { copy_small(address, from.as_ptr(), from.len()) };
        Ok(())
    }

    unsafe fn copy(&mut self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
        let host = &self.program.host;
        // Unlike pointers, integers can be shared with the other threads.
        let (to, from) = (to as u64, from as u64);
        let past_cache = bytes as i64 > self.program.kernels.streaming_bytes;
        let flow = host.gang.run(Job { name: "copy", range: 0..bytes as u64, grain: COPY_GRAIN }, &|piece, _| {
            if self.control.is_cancelled() {
                return ControlFlow::Break(());
            }
            let to = (to + piece.start) as *mut u8;
            let from = (from + piece.start) as *const u8;
            let bytes = (piece.end - piece.start) as usize;
            if past_cache {
                unsafe { stream::copy(to, from, bytes) };
                stream::finish();
            } else {
                unsafe { ptr::copy_nonoverlapping(from, to, bytes) };
            }
            ControlFlow::Continue(())
        });
        if flow.is_break() { self.control.poll() } else { Ok(()) }
    }

    unsafe fn sort(&mut self, rows: usize, length: usize, keys: Column, payload: Option<Column>) -> Result<()> {
        let Program { host, plan, profile, .. } = self.program;
        let team = Team::new("sort", &host.gang, &host.pool, self.control);
        let sort = || unsafe { (host.routines().sort)(team, rows, length, keys, payload) };
        profile.time(plan.counter_of("sort"), sort)
    }

    unsafe fn fft(&mut self, transform: Transform) -> Result<()> {
        let Program { host, plan, profile, .. } = self.program;
        let team = Team::new("fft", &host.gang, &host.pool, self.control);
        profile.time(plan.counter_of("fft"), || unsafe { (host.routines().fft)(team, &host.fft_plans, transform) })
    }

    fn call_foreign(&mut self, name: &str, call: &dyn Fn(*mut c_void) -> Result<()>) -> Result<()> {
        let Program { plan, profile, .. } = self.program;
        self.control.poll()?;
        profile.time(plan.counter_of(name), || call(ptr::null_mut()))
    }
}
