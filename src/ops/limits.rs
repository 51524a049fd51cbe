//! How large a program may be. Within these limits a build takes bounded time, memory and stack.

/// Work that makes no operation, such as naming a value, counts too: this many steps weigh as much as one of
/// the [`MAX_OPERATIONS`](crate::ir::MAX_OPERATIONS).
pub const STEPS_PER_OPERATION: usize = 16;

/// Passes look at an operation once for each region around it, so this many of those weigh as much as a step.
pub const REGIONS_PER_STEP: usize = 2;

/// A tuple takes several times the memory of a value, and making one counts as this many steps.
pub const STEPS_PER_TUPLE: usize = 4;

/// Copying or comparing this many bytes of a text weighs as much as a step.
pub const TEXT_BYTES_PER_STEP: usize = 16;

/// So does looking for a name among this many fields.
pub const FIELDS_PER_STEP: usize = 32;

/// So does looking through this many of the calls or types that are being expanded.
pub const OPEN_ITEMS_PER_STEP: usize = 16;

/// Expressions, calls, branches, loops and closures, one inside the other.
pub const MAX_DEPTH: usize = 2048;

/// Fields in a tuple, those of the tuples in it included.
pub const MAX_FIELDS: usize = 4096;
