//! How large a program may be. Within these limits a build takes bounded time, memory and stack.
//!
//! Work is counted in *steps*, by [`Context::spend`](super::Context::spend). One step is about the work of evaluating
//! one expression or making one value, and the constants here convert other work into steps.

/// This many steps count as one of the [`MAX_OPERATIONS`](crate::ir::MAX_OPERATIONS), so that limit also bounds the
/// work that emits no instruction.
pub const STEPS_PER_OPERATION: usize = 16;

/// Passes visit a value once for each region around it, so it costs a further step for every this many of them.
pub const REGIONS_PER_STEP: usize = 2;

/// A tuple takes several times the memory of a value, and making one counts as this many steps.
pub const STEPS_PER_TUPLE: usize = 4;

/// Copying or comparing this many bytes of text counts as one step.
pub const TEXT_BYTES_PER_STEP: usize = 16;

/// Searching this many fields for a name counts as one step.
pub const FIELDS_PER_STEP: usize = 32;

/// Searching this many of the calls or types that are being expanded counts as one step.
pub const OPEN_ITEMS_PER_STEP: usize = 16;

/// How deeply expressions, calls, branches, loops and closures may nest.
pub const MAX_DEPTH: usize = 2048;

/// How many fields a tuple may have, including those of the tuples in it.
pub const MAX_FIELDS: usize = 4096;
