//! The passes, which turn the IR that a front end wrote into IR that a back end can emit.
//!
//! Each pass is a pure function from IR to IR. [`PIPELINE`] lists them, with the reasons for their order, and
//! [`optimise`] says what holds once they have all run.

mod bit_tables;
mod contract;
mod convert_branches;
mod device_scalars;
mod drop_checks;
mod expand_math;
mod extents;
mod fourier;
mod fusion;
mod hoist;
mod hoist_checks;
mod in_place;
mod linearise;
mod link;
mod loops;
mod merge;
mod nests;
mod normalise_bools;
mod ownership;
mod pipeline;
mod prints;
pub(crate) mod prune;
mod ranges;
mod reciprocals;
pub(crate) mod rewrite;
mod sequentialise;
mod share;
mod sort_permutes;
pub(crate) mod unroll;
pub(crate) mod uses;
mod views;
mod whole_rows;
mod widen;

pub use fourier::FftLibrary;
pub use pipeline::{Context, NamedPass};

use crate::error::Result;
use crate::ir::{Callback, Function, verify};
use crate::math::Features;
use crate::options::{MathMode, Options};
use crate::schedule::Processor;
use fusion::tiles::{self, Grain};
use merge::Scope;
use pipeline::pass;
use views::chosen::Chosen;

/// A view is followed through this many branches or other views, one after or inside another.
const MAX_CHOICE_DEPTH: usize = 8;
/// Each round of `dissolve_filters` halves a chain of filters, so this many rounds dissolve a chain of about 64.
const MAX_FILTER_ROUNDS: usize = 6;

/// What the passes need to know of the device.
#[derive(Clone, Copy)]
pub struct Abilities {
    pub features: Features,
    /// Whether a thread is a CPU core, with SIMD lanes and a cache to work in.
    pub has_cores: bool,
    pub processor: Processor,
    pub fft: FftLibrary,
}

/// The passes, in their order. A name that occurs twice stands for the same pass.
pub const PIPELINE: &[NamedPass] = &[
    pass("prune", |f, _| Some(prune::run(f))).unpruned(),
    // First, so that a print neither moves with its element nor changes how that is computed.
    pass("replay_prints", |f, _| prints::run(f)),
    pass("lower_fourier", |f, context| fourier::run(f, context.abilities.fft)),
    pass("reciprocals", |f, _| reciprocals::run(f)).when(|context| context.options.math == MathMode::Fast),
    // Multiply-adds are chosen before anything is copied, so that a value is the same wherever it is recomputed.
    pass("contract", |f, context| contract::run(f, context.options.math)).when(contracts),
    // Until fusion, the offsets of a scatter still show which axes are those of a row.
    pass("scatter_whole_rows", |f, _| whole_rows::run(f)).when(lacks_cores),
    // Views leave branches and loops while they are still plain to see, before anything has fused into them.
    pass("update_through_views", |f, _| views::through::run(f)).when(fuses).repeated(MAX_CHOICE_DEPTH),
    pass("branch_on_selects", |f, _| views::selected::run(f)).when(fuses),
    pass("carry_windows", |f, _| views::windows::run(f)).when(fuses),
    pass("delay_updates", |f, _| views::delayed::run(f)).when(fuses),
    pass("choose_views", |f, _| views::chosen::run(f, Chosen::Views)).when(fuses).repeated(MAX_CHOICE_DEPTH),
    pass("carry_views", |f, _| views::carried::run(f)).when(fuses),
    // Cheap branches become selects early, which shows operators such as a hand-written maximum for what they are.
    pass("convert_branches", |f, _| convert_branches::run(f)),
    pass("hoist_through_branches", |f, _| hoist::run(f, hoist::Reach::ThroughBranches)),
    // The maps that are still in a branch would be computed whole at each trip.
    pass("choose_maps", |f, _| views::chosen::run(f, Chosen::Maps)).when(fuses).repeated(MAX_CHOICE_DEPTH),
    // Folds over one range merge before their producers fuse, so that what they share has a single consumer.
    // The second round merges the folds that the first brought into one body.
    pass("merge_reductions", |f, context| merge::run(f, Scope::Reductions, has_cores(context))).when(fuses).repeated(2),
    pass("fuse", |f, context| fusion::inline::run(f, context.options.fusion)),
    // Reshaping nests and unrolling both bring reads face to face with their producers.
    pass("flatten_nests", |f, _| nests::flatten::run(f)),
    pass("split_axes", |f, _| nests::split_axes::run(f)).when(has_cores),
    pass("unroll_small_loops", |f, _| unroll::small_loops(f)),
    pass("fuse", |f, context| fusion::inline::run(f, context.options.fusion)),
    pass("jam_short_axes", |f, _| unroll::jam(f)).when(fuses_for_cores),
    pass("split_columns", |f, _| unroll::split_columns(f)).when(fuses),
    pass("split_axes", |f, _| nests::split_axes::run(f)).when(has_cores),
    pass("hoist", |f, _| hoist::run(f, hoist::Reach::Unconditional)),
    // What is still stored is made where it is used: under a filter's test, a row at a time, or in a shared pass.
    pass("dissolve_filters", |f, _| merge::filters::run(f)).when(fuses).repeated(MAX_FILTER_ROUNDS),
    pass("dissolve_expansions", |f, context| merge::expansions::run(f, has_cores(context))).when(fuses),
    pass("merge_axes", |f, context| merge::axes::run(f, has_cores(context))).when(fuses),
    pass("fuse_rows", |f, context| tiles::run(f, &context.abilities.processor, Grain::Rows)).when(fuses_for_cores),
    pass("merge_loops", |f, context| merge::run(f, Scope::AllLoops, has_cores(context))).when(fuses).repeated(2),
    pass("tile_scans", |f, _| merge::scans::run(f)).when(fuses_for_cores),
    // From here on, reads may rely on checks that they do not mention, so nothing moves without proof.
    // Until now even unwanted checks were needed, to keep a read from leaving the branch that guards it.
    pass("drop_optional_checks", |f, _| drop_checks::run(f)).when(|context| !context.options.checks),
    pass("simplify_by_ranges", |f, _| ranges::run(f)),
    pass("share", |f, _| share::run(f)),
    pass("sort_permutes", |f, _| sort_permutes::run(f))
        .when(|context| lacks_cores(context) && context.options.math != MathMode::Fast),
    // With fewer checks in the way, loops and nests show what they are. The tables come last, or they would fuse again.
    pass("interchange", |f, _| nests::interchange::run(f)).when(fuses),
    pass("overwrite_rows", |f, _| nests::overwrite::run(f)).when(fuses).repeated(3),
    pass("hoist_checks", |f, _| hoist_checks::run(f)),
    pass("promote", |f, _| loops::promote::run(f)),
    pass("split_loops", |f, _| loops::split::run(f)).when(fuses_for_cores),
    pass("parallelise", |f, context| loops::parallelise::run(f, &context.abilities.processor)).when(fuses),
    pass("distribute", |f, _| nests::distribute::run(f)).when(fuses_for_cores),
    pass("tabulate", |f, context| nests::tabulate::run(f, context.abilities)).when(fuses),
    pass("split_by_rows", |f, _| nests::split_by_rows::run(f)).when(fuses_for_cores),
    pass("fold_rows", |f, _| nests::fold_rows::run(f)).when(fuses_for_cores),
    pass("split_reductions", |f, context| {
        nests::split_reductions::run(f, &context.abilities.processor, fuses(context))
    })
    .when(has_cores),
    pass("fuse_rows", |f, context| tiles::run(f, &context.abilities.processor, Grain::Rows)).when(fuses_for_cores),
    pass("fuse_tiles", |f, context| tiles::run(f, &context.abilities.processor, Grain::Tiles)).when(fuses_for_cores),
    pass("wavefront", |f, context| loops::wavefront::run(f, &context.abilities.processor)).when(fuses_for_cores),
    pass("forward_stores", |f, _| loops::forward::run(f)),
    // Nothing fuses after this, so what it proves about the reads of an update stays true.
    pass("update_in_place", |f, _| in_place::run(f)).when(fuses),
    pass("order_axes", |f, context| nests::order_axes::run(f, has_cores(context))).when(fuses),
    pass("tile_time", |f, context| loops::time::run(f, &context.abilities.processor)).when(fuses_for_cores),
    pass("bit_tables", |f, _| bit_tables::run(f)).when(has_cores),
    pass("sequentialise", |f, context| sequentialise::run(f, has_cores(context))),
    pass("linearise", |f, _| linearise::run(f)),
    pass("unroll_short_rows", |f, _| unroll::short_rows(f)).when(has_cores),
    pass("expand_math", expand_math::run),
    pass("ownership", |f, _| Some(ownership::run(f))).unpruned(),
    pass("device_scalars", |f, _| Some(device_scalars::run(f))).when(lacks_cores).unpruned(),
];

fn fuses(context: Context) -> bool {
    context.options.fusion
}

fn fuses_for_cores(context: Context) -> bool {
    fuses(context) && has_cores(context)
}

fn has_cores(context: Context) -> bool {
    context.abilities.has_cores
}

fn lacks_cores(context: Context) -> bool {
    !context.abilities.has_cores
}

fn contracts(context: Context) -> bool {
    context.options.math != MathMode::Strict && context.abilities.features.fma
}

/// The rewrites that are part of a program's meaning, and so come before every target, `interp` too. `find` gives the
/// foreign functions that the target has.
pub fn link_and_prepare(function: Function, find: impl FnMut(&str) -> Option<Callback>) -> Result<Function> {
    let linked = link::link(&function, find)?.unwrap_or(function);
    let widened = widen::run(&linked).unwrap_or(linked);
    Ok(normalise_bools::run(&widened).unwrap_or(widened))
}

/// Runs the [`PIPELINE`]. In the result:
///
/// - math functions are expanded;
/// - each `Index` and `Update` has a single offset;
/// - every update may be made in place;
/// - `Compute` only marks [`device_scalars`];
/// - only on cores is a `Permute`, `Compact` or `Sort` nested in a parallel operation.
pub fn optimise(function: &Function, options: &Options, abilities: Abilities) -> Result<Function> {
    let mut function = function.clone();
    for pass in PIPELINE {
        function = pass.run(function, Context { options, abilities })?;
    }
    verify(&function)?;
    Ok(function)
}
