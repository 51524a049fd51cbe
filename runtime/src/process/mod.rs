//! What a library must do to live in another program's process: survive `fork` and `exit`, contain its panics, and
//! start threads that do not disturb the host's signals or floating-point mode.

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
