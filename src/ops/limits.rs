//! How large a program may be. Within these limits a build takes bounded time, memory and stack.

/// Operations in a program once its functions are inlined.
pub const MAX_OPERATIONS: usize = 500_000;

/// Work that makes no operation, such as naming a value, counts too: this many steps weigh as much as one.
pub const STEPS_PER_OPERATION: usize = 16;

/// Expressions, calls, branches, loops and closures, one inside the other.
pub const MAX_DEPTH: usize = 2048;

/// Fields in a tuple, those of the tuples in it included.
pub const MAX_FIELDS: usize = 4096;
