//! Storage for arrays: a [`Pool`] that recycles the blocks of an [`Allocator`].

mod allocator;
mod cgroup;
mod host;
mod pool;
mod seat;
mod shelf;
mod size;
#[cfg(test)]
pub(crate) mod tests;

pub use allocator::{Allocator, COPYING_THREADS, Fence, Location, Route, Transfer, Walk};
pub use host::{CACHE_LINE, HUGE_PAGE};
pub use pool::{Buffer, Keeper, Pool, Reservation, Statistics};
pub use size::Size;
