//! IR to IR, from what the front end wrote to what a back end can emit.

mod branches;
mod cells;
mod contract;
mod epilogue;
mod expand;
mod fourier;
mod fuse;
mod hoist;
mod linearise;
mod link;
mod nests;
mod outer_folds;
mod own_rows;
mod ownership;
mod prune;
mod ranges;
mod rewrite;
mod rows;
mod sequentialise;
mod share;
mod siblings;
mod sites;
mod unchecked;
mod unflatten;
mod unroll;
mod uses;
mod views;
mod whole_rows;

pub use fourier::FftLibrary;
pub use link::link;

use crate::error::Result;
use crate::ir::{Function, verify};
use crate::math::Features;
use crate::options::{MathMode, Options};

/// A view is followed through this many branches, one after or inside another.
const MAX_CHOICE_DEPTH: usize = 8;

/// What the passes need to know of the device.
#[derive(Clone, Copy)]
pub struct Abilities {
    pub features: Features,
    /// Whether a thread is a CPU core, with SIMD lanes and a cache to work in.
    pub has_cores: bool,
    pub fft: FftLibrary,
}

/// In the result, math is expanded, each `Index` and `Update` has a single offset, updates may be made in place,
/// `Compute` only marks [`cells`], and no `Permute`, `Compact` or routine is nested in a parallel operation.
pub fn optimise(function: &Function, options: &Options, abilities: Abilities) -> Result<Function> {
    let mut f = prune::run(function);
    let mut apply = |enabled: bool, pass: &dyn Fn(&Function) -> Option<Function>| -> Result<bool> {
        let Some(changed) = enabled.then(|| pass(&f)).flatten() else { return Ok(false) };
        if cfg!(debug_assertions) {
            verify(&changed)?;
        }
        f = prune::run(&changed);
        Ok(true)
    };
    let fusion = options.fusion;

    apply(true, &|f| fourier::run(f, abilities.fft))?;
    // Until fusion, the offsets of a scatter still show which axes are those of a row.
    apply(!abilities.has_cores, &whole_rows::run)?;

    // Views leave branches and loops while they are still plain to see, before anything has fused into them.
    for _ in 0..MAX_CHOICE_DEPTH {
        if !apply(fusion, &views::chosen::run)? {
            break;
        }
    }
    apply(fusion, &views::carried::run)?;

    // Cheap branches become selects early, which shows operators such as a hand-written maximum for what they are.
    apply(true, &branches::run)?;
    apply(true, &|f| hoist::run(f, hoist::Reach::ThroughBranches))?;

    // Folds over one range merge before their producers fuse, so that what they share has a single consumer.
    // The second round merges the folds that the first brought into one body.
    for _ in 0..2 {
        apply(fusion, &siblings::reductions)?;
    }
    apply(true, &|f| fuse::run(f, fusion))?;

    // Reshaping nests and unrolling both bring reads face to face with their producers.
    apply(true, &nests::run)?;
    apply(abilities.has_cores, &unflatten::run)?;
    apply(true, &unroll::small_loops)?;
    apply(true, &|f| fuse::run(f, fusion))?;
    apply(true, &|f| hoist::run(f, hoist::Reach::Unconditional))?;

    // What is still stored is made where it is used: in a scan's last step, a row at a time, or in a shared pass.
    apply(fusion, &epilogue::run)?;
    apply(fusion && abilities.has_cores, &rows::run)?;
    for _ in 0..2 {
        apply(fusion, &siblings::all)?;
    }

    // From here on, reads may rely on checks that they do not mention, so nothing moves without proof.
    // Until now even unwanted checks were needed, to keep a read from leaving the branch that guards it.
    apply(!options.checks, &unchecked::run)?;
    apply(true, &ranges::run)?;
    apply(true, &share::run)?;
    apply(true, &sequentialise::run)?;
    apply(true, &linearise::run)?;
    apply(abilities.has_cores, &unroll::short_rows)?;
    apply(abilities.has_cores, &outer_folds::run)?;
    apply(abilities.has_cores, &own_rows::run)?;

    // Contraction comes before expansion, since the math library places its own fused multiply-adds.
    apply(options.math != MathMode::Strict && abilities.features.fma, &contract::run)?;
    apply(true, &|f| expand::run(f, abilities.features))?;

    let f = ownership::run(&f);
    let f = if abilities.has_cores { f } else { cells::run(&f) };
    verify(&f)?;
    Ok(f)
}
