//! Being a guest in someone else's process: forks, exits, panics, and threads that leave the host alone.

pub mod environment;
pub mod exit;
mod float_mode;
pub mod fork;
pub mod module;
pub mod output;
pub mod panic;
pub mod thread;

pub use float_mode::FloatMode;
pub use panic::lock;
