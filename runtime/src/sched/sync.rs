//! All that the protocol synchronises with. The model check compiles the protocol against stand-ins for these.
//!
//! The locks are std's, which are a futex each. parking_lot queues its sleepers in one table for the process, linked
//! through their thread-local storage, and a forked child reuses that storage for its new threads.

pub use crossbeam_deque::{Stealer, Worker};
pub use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicBool, AtomicU64, fence};
pub use std::sync::{Condvar, Mutex};
pub use std::thread::yield_now;
pub use std::thread_local;
