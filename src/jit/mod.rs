//! Targets, and the programs that are built for them at run time: the library as a Rust API, of which `capi` is a thin
//! skin.

pub mod dlpack;
mod foreign;
mod program;
mod target;
mod task;

pub use crate::options::parse_options;
pub use accel_runtime::array::{Array, Layout};
pub use program::{Program, check_sources};
pub use target::Target;
pub use task::Task;
