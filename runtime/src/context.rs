//! What a call may use of its target besides the program: memory, and threads for copying arrays.

use crate::memory::{Location, Pool};
use crate::sched::{Gang, Job};
use std::ops::ControlFlow;
use std::sync::Arc;

#[derive(Clone)]
pub struct Context {
    pool: Arc<Pool>,
    location: Location,
    /// Holds the copies that are on their way to or from a device. For a target on the host, it is `pool`.
    host_pool: Arc<Pool>,
    gang: Option<Arc<Gang>>,
}

impl Context {
    /// For a target whose arrays live in `pool`, and which has no threads on the host.
    pub fn new(pool: Arc<Pool>) -> Context {
        let location = pool.location();
        let host_pool = if location == Location::Host { pool.clone() } else { Pool::host() };
        Context { pool, location, host_pool, gang: None }
    }

    pub fn with_gang(self, gang: Arc<Gang>) -> Context {
        Context { gang: Some(gang), ..self }
    }

    /// Where this target's arrays live.
    #[inline]
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    #[inline]
    pub fn location(&self) -> Location {
        self.location
    }

    pub fn threads(&self) -> usize {
        self.gang.as_ref().map_or(1, |gang| gang.threads())
    }

    /// Gives cached memory back to the system, and returns how much.
    pub fn trim(&self) -> usize {
        self.pool.trim() + self.host_pool.trim()
    }

    pub(crate) fn host_pool(&self) -> &Arc<Pool> {
        &self.host_pool
    }

    /// Calls `work` once for each index below `pieces`, on several threads if there are any.
    pub(crate) fn for_each_in_parallel(&self, pieces: usize, work: &(dyn Fn(usize) + Sync)) {
        let Some(gang) = &self.gang else { return (0..pieces).for_each(work) };
        _ = gang.run(Job { name: "copy", range: 0..pieces as u64, grain: 1 }, &|numbers, _| {
            numbers.for_each(|number| work(number as usize));
            ControlFlow::Continue(())
        });
    }
}
