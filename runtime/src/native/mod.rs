//! The runtime of the CPU back end. It launches kernels on a gang of threads, provides the [`services`] that they call,
//! and has the library routines for sorting and Fourier transforms.

mod deferred;
mod fft;
mod launch;
mod program;
pub mod services;
mod sort;
pub mod stream;
mod team;

pub use deferred::{DeferredCode, KERNEL_FUNCTION, deferred_kernel};
pub use program::{Kernels, Program};

use crate::context::Context;
use crate::error::Result;
use crate::memory::Pool;
use crate::plan::{Column, Transform};
use crate::sched::Gang;
use crate::trace;
use once_cell::race::OnceBox;
use std::sync::Arc;
use team::Team;

/// What all the programs of a target share.
pub struct Host {
    gang: Arc<Gang>,
    pool: Arc<Pool>,
    fft_plans: Arc<fft::Plans>,
    routines: OnceBox<Routines>,
}

/// The library routines are called only through these pointers. See [`Host::enable_routines`].
struct Routines {
    sort: unsafe fn(Team, usize, usize, Column, Option<Column>) -> Result<()>,
    fft: unsafe fn(Team, &fft::Plans, Transform) -> Result<()>,
}

impl Host {
    pub fn new(mut gang: Gang) -> Host {
        if let Some(observer) = trace::observer() {
            gang.set_observer(observer);
        }
        let pool = Pool::host();
        let fft_plans = Arc::new(fft::Plans::default());
        pool.set_external_cache(&fft_plans);
        Host { gang: Arc::new(gang), pool, fft_plans, routines: OnceBox::new() }
    }

    /// Must be called before running a program that sorts or takes Fourier transforms. If nothing calls it, the linker
    /// drops those routines, which are several times as large as the rest of the runtime.
    pub fn enable_routines(&self) {
        self.routines.get_or_init(|| Box::new(Routines { sort: sort::sort_rows, fft: fft::transform }));
    }

    fn routines(&self) -> &Routines {
        self.routines.get().expect("the routines are enabled for every program that needs them")
    }

    pub fn threads(&self) -> usize {
        self.gang.threads()
    }

    pub fn context(&self) -> Context {
        Context::new(self.pool.clone()).with_gang(self.gang.clone())
    }
}

/// Results larger than this are written with non-temporal stores. It is half of the last-level cache, within the bounds
/// of what a core can count on, since a virtual machine reports the cache of the whole socket.
pub fn streaming_bytes() -> i64 {
    const MIN_BYTES: i64 = 4 << 20;
    const MAX_BYTES: i64 = 16 << 20;
    // SAFETY: has no preconditions.
    let cache = unsafe { libc::sysconf(libc::_SC_LEVEL3_CACHE_SIZE) };
    (cache / 2).clamp(MIN_BYTES, MAX_BYTES)
}
