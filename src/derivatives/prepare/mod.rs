//! Brings active code into the form that is differentiated best. None of this changes what the code computes.

mod active;
mod inline;
mod invariant_reads;
mod normalise;
mod prints;
mod selections;
mod tiles;

use crate::ir::Function;
use crate::passes::{prune, unroll};
use inline::Producers;

/// A producer with several readers is inlined once those have become one, which takes a round for each such merge.
const INLINING_ROUNDS: usize = 6;

/// Runs once, before the first round of differentiation.
pub fn start(f: &Function) -> Function {
    let mut f = prune::run(f);
    apply(&mut f, prints::run);
    f
}

/// Runs before each round of differentiation.
pub fn run(mut f: Function) -> Function {
    // This may let a loop suit forward mode, so that `normalise` need not count its trips.
    apply(&mut f, invariant_reads::run);
    // Folds of minima and maxima are normalised before unrolling, which would turn "the first wins a tie" into "each
    // gets half".
    apply(&mut f, normalise::run);
    apply(&mut f, |f| inline::run(f, Producers::Views));
    for _ in 0..INLINING_ROUNDS {
        if !apply(&mut f, |f| inline::run(f, Producers::ReadOnce)) {
            break;
        }
    }
    // Short vectors become scalars, whose adjoints need no memory.
    if apply(&mut f, unroll::small_loops) {
        apply(&mut f, invariant_reads::run);
    }
    // Each round takes one loop out of an element function.
    while apply(&mut f, tiles::run) {}
    f
}

/// Returns whether `pass` found something to do.
fn apply(f: &mut Function, pass: impl Fn(&Function) -> Option<Function>) -> bool {
    let Some(changed) = pass(f) else { return false };
    *f = prune::run(&changed);
    true
}
