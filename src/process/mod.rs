//! Being a guest in someone else's process: forks, panics, and threads that leave the host alone.

pub mod fork;
pub mod panic;
pub mod thread;
