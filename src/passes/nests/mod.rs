//! Normalises loop nests, so that the scheduler sees the same nest however it was written.
//!
//! In the normal form, each axis has its own index, parallel axes are outside ordered ones, a product is a nest of its
//! own, and no costly value is computed twice. All of these passes work while reads still have a subscript for each
//! axis.

pub mod distribute;
pub mod flatten;
pub mod fold_rows;
pub mod interchange;
pub mod order_axes;
pub mod overwrite;
pub mod split_axes;
pub mod split_by_rows;
pub mod split_reductions;
pub mod tabulate;

use super::fusion::inline;
use super::{prune, ranges};
use crate::ir::Function;

/// Fuses and flattens what a late pass has made. That only moves reads later, so it is safe once checks are gone.
pub fn tidy(f: Function) -> Function {
    let fuse = |f: &Function| inline::run(f, true);
    let mut f = prune::run(&f);
    for pass in [fuse, flatten::run, fuse, ranges::run] {
        if let Some(changed) = pass(&f) {
            f = prune::run(&changed);
        }
    }
    f
}
