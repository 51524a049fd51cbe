//! Unroll and jam: the folds at each index of a short last axis become one fold with a field for each.
//!
//! ```text
//! generate(2, |k| fold(n, |j| w(j) * x[j, k]))    =>    fold(n, |j| { t = w(j); (t * x[j, 0], t * x[j, 1]) })
//! ```
//!
//! That is the sum of many short vectors. The lanes then go to the long axis, and what the components share is computed
//! once, so its producer can fuse.

use super::fused;
use super::short_rows::{MAX_ROW_LENGTH, unroll_last_axis};
use crate::analysis::{MAX_UNROLLED_SIZE, inst_count, is_loop};
use crate::ir::{Function, Inst, Op};
use crate::passes::merge::{self, MAX_FOLDED_FIELDS, Scope};
use crate::passes::prune;
use crate::passes::rewrite::{Pass, Rewriter, rewrite_if};
use crate::schedule::Nest;

/// Each round of merging joins one level of a nest of folds.
const MAX_FOLD_DEPTH: usize = 3;

pub fn jam(function: &Function) -> Option<Function> {
    let unrolled = rewrite_if(function, |inst| jammed_length(function, inst).is_some(), &mut Jam)?;
    let mut function = prune::run(&unrolled);
    for _ in 0..MAX_FOLD_DEPTH {
        let Some(merged) = merge::run(&function, Scope::Reductions, true) else { break };
        function = prune::run(&merged);
    }
    Some(fused(function))
}

/// The extent of the last axis of `inst`, if that is to be jammed.
fn jammed_length(function: &Function, inst: Inst) -> Option<i64> {
    let nest = Nest::of_generate(function, inst)?;
    let length = function.integer(nest.extents[nest.last_axis()])?;
    if !(2..=MAX_FOLDED_FIELDS as i64).contains(&length) || !nest.has_loops() || nest.yields_rows() {
        return None;
    }
    let along = nest.along(nest.last_axis());
    let mut fields = 0;
    let mut reads_computed_rows = false;
    for nested in function.nested_insts(nest.body) {
        match *function.op(nested) {
            Op::Fold { length, .. } if !along.varies(length) && !function.has_array(function.results(nested)) => {
                fields = fields.max(function.results(nested).len());
            }
            Op::Index { array, ref index } if along.varies(index[index.len() - 1]) => {
                reads_computed_rows |= function.producer(array).is_some_and(|producer| makes_rows(function, producer));
            }
            ref op if is_loop(op) => return None,
            _ => {}
        }
    }
    // A longer row that is in memory anyway fills the lanes by itself.
    let pays = length <= MAX_ROW_LENGTH || reads_computed_rows;
    let fits = length as usize * fields <= MAX_FOLDED_FIELDS
        && length as u64 * inst_count(function, nest.body) <= MAX_UNROLLED_SIZE;
    (pays && fits).then_some(length)
}

fn makes_rows(function: &Function, inst: Inst) -> bool {
    matches!(function.op(inst), Op::Vector(_))
        || Nest::of_generate(function, inst).is_some_and(|nest| nest.yields_rows())
}

struct Jam;

impl Pass for Jam {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match jammed_length(r.old, inst) {
            Some(length) => unroll_last_axis(r, self, inst, length),
            None => r.copy(self, inst),
        }
    }
}
