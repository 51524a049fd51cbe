//! A work-stealing thread pool, which spreads ranges of indices over a fixed set of threads. It knows nothing of
//! arrays or compilers.
//!
//! [`Gang`] is the interface. `README.md` beside this file defines the terms, and gives the protocol by which jobs end
//! and threads sleep.

mod division;
mod gang;
mod job;
mod ordered;
mod scheduler;
mod search;
mod sleep;
mod slot;
mod step;
mod sync;
#[cfg(test)]
mod tests;
mod threads;

pub use division::Division;
pub use gang::{Config, Gang, MAX_THREADS, Schedule};
pub use job::{Action, Job, Observer};
pub use ordered::Ordered;
pub use threads::available_cpus;
