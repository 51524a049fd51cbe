//! Runs kernels in machine code on a gang of threads, and has the routines that they do not include.

mod fft;
mod isa;
mod launch;
mod program;
pub mod services;
mod sort;
pub mod stream;
mod team;

pub use isa::{Architecture, Isa};
pub use program::{Kernels, Program};

use crate::context::Context;
use crate::error::Result;
use crate::memory::Pool;
use crate::sched::{self, Gang};
use crate::trace;
use std::sync::Arc;

/// What all the programs of a target share.
pub struct Host {
    gang: Arc<Gang>,
    pool: Arc<Pool>,
    fft_plans: Arc<fft::Plans>,
}

impl Host {
    pub fn new(config: sched::Config) -> Result<Host> {
        let mut gang = Gang::new(config)?;
        if let Some(observer) = trace::observer() {
            gang.set_observer(observer);
        }
        let (pool, fft_plans) = (Pool::host(), Arc::new(fft::Plans::default()));
        pool.set_keeper(&fft_plans);
        Ok(Host { gang: Arc::new(gang), pool, fft_plans })
    }

    pub fn threads(&self) -> usize {
        self.gang.threads()
    }

    pub fn context(&self) -> Context {
        Context::new(self.pool.clone()).with_gang(self.gang.clone())
    }
}

/// Results larger than this are written past the cache. It is half of the last one, within the bounds of what a core can
/// count on: a virtual machine reports the cache of the whole socket.
pub fn streaming_bytes() -> i64 {
    // SAFETY: this only asks.
    let cache = unsafe { libc::sysconf(libc::_SC_LEVEL3_CACHE_SIZE) };
    (cache / 2).clamp(4 << 20, 16 << 20)
}
