//! What the function notes as it runs, for the sweep that comes back through it.
//!
//! Everything that might help is recorded. What the sweep does not read is pruned afterwards.

use super::journal;
use super::tape::Tape;
use crate::derivatives::accumulators::accumulators;
use crate::derivatives::activity::ActiveValues;
use crate::derivatives::needs::Needs;
use crate::derivatives::queries::{has_condition, is_write};
use crate::derivatives::sensitivities::{self, Sensitivity};
use crate::ir::{Inst, Op, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim};
use rustc_hash::{FxHashMap, FxHashSet};

/// The maps are keyed by old instruction, and describe the latest copy of it that was emitted.
#[derive(Default)]
pub struct Recordings {
    /// The values that are active in any of the sweeps that will use the recordings.
    pub active: ActiveValues,
    pub(super) loops: FxHashMap<Inst, RecordedLoop>,
    /// For each target of an `Update` or a `Permute`, the elements that it overwrote.
    pub(super) overwritten: FxHashMap<Inst, Vec<Value>>,
    /// New arrays that were made so that their elements need not be computed again.
    pub(super) tables: FxHashSet<Value>,
}

#[derive(Clone)]
pub(super) enum RecordedLoop {
    /// The reverse is a loop too. It needs no tape if it can take the trips in their own order.
    Trips { accumulators: Vec<usize>, tape: Option<Box<Tape>> },
    /// The loop has computed its own derivatives.
    Sensitivities(Vec<Sensitivity>),
}

impl Recordings {
    fn record_loop(&self, r: &mut Rewriter, inst: Inst) -> RecordedLoop {
        let old = r.old;
        let body = old.op(inst).regions()[0];
        let active = &self.active;
        let accumulators = accumulators(old, inst, active);
        let active_count = old.parameters(body).iter().filter(|carried| active.contains(carried)).count();
        // The sweep undoes the writes of each trip, so it can't go on from there to the next.
        let can_go_in_order = accumulators.len() == active_count && !old.region_contains(body, &is_write);
        // Only a loop that suits forward mode still has its condition.
        let is_counted = !has_condition(old, inst);
        if is_counted && can_go_in_order {
            r.copy(&mut Verbatim, inst);
            return RecordedLoop::Trips { accumulators, tape: None };
        }
        if !is_counted || sensitivities::suits_forward_mode(old, inst, active) {
            return RecordedLoop::Sensitivities(sensitivities::record(r, inst, active));
        }
        let tape = Tape::record(r, inst, &Needs::of(old, inst, active));
        RecordedLoop::Trips { accumulators, tape: Some(Box::new(tape)) }
    }
}

/// Copies an instruction, but records nothing of those nested in it.
impl Pass for Recordings {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        match r.old.op(inst) {
            Op::Loop { .. } => {
                let recorded = self.record_loop(r, inst);
                self.loops.insert(inst, recorded);
            }
            op if is_write(op) => {
                self.overwritten.insert(inst, journal::old_elements(r, inst));
                r.copy(&mut Verbatim, inst);
            }
            _ => r.copy(&mut Verbatim, inst),
        }
    }
}
