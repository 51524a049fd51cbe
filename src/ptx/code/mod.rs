//! What the skeletons are written in: a [`Thread`] with the GPU's own instructions, and [`Team`]s of threads that
//! fold and scan together.

mod batch;
mod fields;
mod instructions;
mod look_back;
mod module;
mod monoid;
mod streams;
mod team;
mod thread;

pub use accel_runtime::gpu::convention::{BLOCK, WARP, WARPS, record};
pub use batch::{Batch, Batching, Elements, Item, Layout, SharedRange, WarpTile, bytes_read, items_per_thread};
pub use fields::{Fields, VECTOR_BYTES};
pub use instructions::{MemoryOrder, Shuffle, Space};
pub use look_back::LookBack;
pub use module::{Generator, ModuleBuilder, distinct_architectures, divisors, known_architecture};
pub use monoid::Monoid;
pub use streams::{Alignment, Streams};
pub use team::{ScanTile, Team};
pub use thread::{Cooperation, Thread};
