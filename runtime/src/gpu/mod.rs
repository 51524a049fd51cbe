//! Runs compiled programs on an NVIDIA GPU. `docs/gpu.md` describes the back end.
//!
//! Nothing here knows the IR. The compiler hands over plain data: the [`ProgramText`] of a program's kernels, and [`Recipes`]
//! that say how to launch each. So a program runs by the same code whether it was compiled just now or exported.
//!
//! A run of some [`Kernels`] is a `session`. It gives each step of the plan to a [`recipe`], which decides the sizes
//! of each `launch`, and queues it on a `stream` of the `driver`.
//!
//! ```text
//! kernels ── session ── recipe ── launch ── stream ── resources ── cufft ── driver
//!                                    │         └───── replay ─────────────────┤
//!                                    └─────────────── modules ────────────────┘
//! ```
//!
//! Each of these uses only those to its right. What the kernels and the host must agree on is in [`convention`], and
//! in the struct of [`Arguments`] that each recipe declares for its entry points.

mod arguments;
pub mod convention;
mod cufft;
mod driver;
mod kernels;
mod launch;
mod modules;
mod operand;
pub mod recipe;
mod replay;
mod resources;
mod session;
mod stream;
mod text;

pub use arguments::Arguments;
pub use cufft::has_fft_library;
pub use driver::{OLDEST_ARCHITECTURE, StreamHandle, has_device, owner_of};
pub use kernels::Kernels;
pub use modules::{LazyModule, Modules};
pub use operand::{ArraySize, Extents, Operand};
pub use recipe::Recipes;
pub use resources::Resources;
pub use session::{FallbackTransform, Run};
pub use text::{EntryPoint, ModuleText, ProgramText};
