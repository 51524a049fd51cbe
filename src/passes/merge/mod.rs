//! Merges loops over a common space into one loop with several sinks.
//!
//! ```text
//! s = fold(n, |i| a[i], +)      =>    (s, m) = fold(n, |i| (a[i], a[i]), (+, max))
//! m = fold(n, |i| a[i], max)
//! ```
//!
//! Every parallel operation is a loop: a space, an element that is computed at each index, and a sink that takes
//! the elements. Loops that share data become one if no dependence runs through a third instruction ([`groups`]) and
//! the merged loop saves a trip through memory and runs no worse than its parts ([`rule`]). The result is an ordinary
//! primitive with more fields ([`emit`]), so back ends need to know nothing of this.
//!
//! | Sinks | Merge as |
//! |---|---|
//! | Stores | A `Generate` with several results |
//! | Reductions, and stores before or beside them | A `Fold` whose operator works on all the fields side by side |
//! | Scans along one axis, and stores after or beside them | A `Scan`, with the stores in its last step |
//! | Scatters to the same offsets | A `Permute` with several targets |
//! | Compactions by the same test, and stores after them | A `Compact` with several results |
//!
//! Some arrays that only feed other sinks have no element that can be computed from an index alone, so producer fusion
//! leaves them. Their consumers are first moved to a space where it can: that of the input of a filter ([`filters`]),
//! the segments of an `expand` ([`expansions`]), or the tiles of a scan ([`scans`]). Folds along both axes of a matrix
//! are brought into one space in the same way ([`axes`]).
//!
//! Every choice here depends on the program alone, so results have the same bits for any number of threads.

pub mod axes;
mod consumers;
mod emit;
pub mod expansions;
pub mod filters;
mod groups;
mod optional;
mod rule;
pub mod scans;
mod sinks;

pub use groups::Scope;
pub use rule::MAX_FOLDED_FIELDS;

use super::rewrite::rewrite;
use super::uses::regions;
use crate::ir::Function;
use rustc_hash::FxHashMap;

/// `has_cores` is as in [`super::Abilities`].
pub fn run(function: &Function, scope: Scope, has_cores: bool) -> Option<Function> {
    let mut orders = FxHashMap::default();
    for region in regions(function) {
        let mut rule = rule::Rule::new(function, has_cores);
        let order = groups::of_region(&mut rule, region, scope);
        if order.len() < function.insts(region).len() {
            orders.insert(region, order);
        }
    }
    if orders.is_empty() {
        return None;
    }
    Some(rewrite(function, &mut emit::Merge::new(orders)))
}
