//! Storage for arrays: a [`Pool`] that recycles the blocks of an [`Allocator`].

mod allocator;
mod cgroup;
mod free_list;
mod host;
mod pool;
mod size;
#[cfg(test)]
pub(crate) mod tests;
mod thread_index;

pub use allocator::{Allocator, COPYING_THREADS, Fence, Location, Route, Transfer, Walk};
pub use host::{CACHE_LINE, HUGE_PAGE};
pub use pool::{Buffer, ExternalCache, Pool, Reservation, Statistics};
pub use size::Size;
