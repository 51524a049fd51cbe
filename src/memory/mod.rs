//! Storage for arrays: a [`Pool`] that recycles the blocks of an [`Allocator`].

mod allocator;
mod host;
mod pool;
mod seat;
mod shelf;
mod size;
#[cfg(test)]
pub(crate) mod tests;

pub use allocator::{Allocator, Location, Route, Transfer, Walk};
pub use pool::{Buffer, Pool, Statistics};
pub use size::Size;
