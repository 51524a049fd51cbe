//! Spreads ranges of indices over a fixed set of threads. Knows nothing of arrays or compilers.
//!
//! `README.md` beside this file gives the protocol by which jobs end and threads sleep.

mod board;
mod crew;
mod division;
mod gang;
mod job;
mod ordered;
mod search;
mod sleep;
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
