//! Questions about the IR that passes, the plan and the back ends share. Nothing here changes a function.
//!
//! | Question | Module |
//! |---|---|
//! | Between which numbers does an integer lie, wherever it is used? | `intervals` |
//! | What sum or product of other values is it? | `affine` (exact), `polynomial` (wrapping, with symbolic strides) |
//! | What does a loop's index run up to? | `indices` |
//! | What follows from the checks and branches before this place? | `conditions`, `facts` |
//! | For which indices do the clamps and boundary tests of a loop do nothing? | `interior` |
//! | Where do loops read and write? | [`access`] |
//! | What does an instruction cost, and may it fail? | `cost`, `instructions` |
//! | What does the operator of a fold do? | `operators` |
//! | Where is an array used, and which arrays may or must share storage? | `array_uses`, `handover`, `storage` |
//! | Which instructions are kernels? | `kernels` |
//!
//! A question whose answer makes a rewrite legal is answered "no" or `None` in doubt, and also when a search gives up.

pub mod access;
mod affine;
mod array_uses;
mod conditions;
mod cost;
mod facts;
mod handover;
mod indices;
mod instructions;
mod interior;
mod intervals;
mod kernels;
mod operators;
mod overwrite;
mod polynomial;
mod storage;

pub use access::{Collapse, Variation, Variety, is_injective};
pub use affine::Affine;
pub use array_uses::{ArrayUses, Use};
pub use conditions::{MAX_CONDITION_DEPTH, conjuncts, equates};
pub use cost::{
    DIVISION_COST, MATH_FUNCTION_COST, MAX_UNROLLED_SIZE, TYPICAL_TRIPS, inst_cost, inst_count, region_cost,
};
pub use facts::Facts;
pub use handover::{Handovers, handed_from, loop_result, origins_in};
pub use instructions::{
    always_writes, has_assertion, has_effect, has_essential_check, is_arithmetic_branch, is_essential, is_loop,
    may_leave_early, prints, view_reads,
};
pub use interior::{Assumption, Edge, Interior, slice_guards};
pub use intervals::{Interval, Intervals};
pub use kernels::is_kernel;
pub use operators::{
    SUM_BLOCK, deciding_total, field_op, fieldwise_identity, order_tests, permute_rounds, picks_tuple, rounds,
    summed_product,
};
pub use overwrite::overwritten_arrays;
pub use polynomial::Polynomial;
pub use storage::{constant_items, predecessor, reads_only_at, storage_root, used_whole};
