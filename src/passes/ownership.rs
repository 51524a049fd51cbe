//! Copy insertion: makes every update safe to do in place, by copying an array first where its old value is still
//! needed.
//!
//! ```text
//! b = update(a, i, 0)    =>    b = update(copy(a), i, 0)
//! x = a[j]                     x = a[j]
//! ```
//!
//! Branches and loops pass arrays on without copying, so the arrays that they connect form a class. In a class that
//! is updated, each such step *moves* the array, as an update does: the source must be owned and dead afterwards.

use super::rewrite::{Pass, Rewriter, rewrite};
use crate::analysis::Handovers;
use crate::ir::{Function, Inst, Op, Reason, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn run(function: &Function) -> Function {
    let updated = Handovers::of(function).updated_classes(function);
    if updated.is_empty() {
        return function.clone();
    }
    let mut analysis = Analysis { function, updated, copies: FxHashMap::default() };
    analysis.visit_region(Function::ROOT, Function::ROOT, &mut Live::default());
    rewrite(function, &mut InsertCopies { copies: analysis.copies })
}

/// An operand or a yield, by its number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Operand(Inst, usize),
    Yield(Region, usize),
}

/// The arrays of updated classes that are used later, each with its next use.
type Live = FxHashMap<Value, Reason>;

/// A backward liveness analysis. In its methods, `scope` is the innermost region that repeats, or the root.
struct Analysis<'a> {
    function: &'a Function,
    updated: FxHashSet<Value>,
    copies: FxHashMap<Place, Reason>,
}

impl Analysis<'_> {
    /// Why `array` can't be moved here, if it can't.
    fn obstacle_to_move(&self, array: Value, scope: Region, live: &Live) -> Option<Reason> {
        let function = self.function;
        if let Some(repeating) = function.owner(scope)
            && !function.defined_in(array, scope)
        {
            Some(Reason::NeededByEachTrip(function.position(repeating)))
        } else if function.is_input(array) {
            Some(Reason::InputIsUpdated)
        } else if let Some(Op::Vector(_)) = function.producing_op(array) {
            // The builder shares equal vectors.
            Some(Reason::LiteralIsUpdated)
        } else {
            live.get(&array).copied()
        }
    }

    fn move_or_copy(&mut self, value: Value, place: Place, scope: Region, live: &Live) {
        if self.updated.contains(&value)
            && let Some(reason) = self.obstacle_to_move(value, scope, live)
        {
            self.copies.insert(place, reason);
        }
    }

    fn mark_live(&self, value: Value, next_use: Reason, live: &mut Live) {
        if self.updated.contains(&value) {
            live.insert(value, next_use);
        }
    }

    /// Why a value that leaves `region` is needed.
    fn use_by_owner(&self, region: Region) -> Reason {
        match self.function.owner(region) {
            Some(owner) => Reason::PassedOnLater(self.function.position(owner)),
            None => Reason::ReturnedLater,
        }
    }

    fn visit_region(&mut self, region: Region, scope: Region, live: &mut Live) {
        let function = self.function;
        let moves_yields = function.owning_op(region).is_some_and(|op| !op.is_parallel());
        for (k, &value) in function.yields(region).iter().enumerate() {
            if moves_yields {
                self.move_or_copy(value, Place::Yield(region, k), scope, live);
            }
            self.mark_live(value, self.use_by_owner(region), live);
        }
        for &inst in function.insts(region).iter().rev() {
            self.visit_inst(inst, scope, live);
        }
    }

    fn visit_inst(&mut self, inst: Inst, scope: Region, live: &mut Live) {
        let function = self.function;
        let op = function.op(inst);
        for result in function.results(inst) {
            live.remove(result);
        }
        match *op {
            Op::If { then, otherwise, .. } => {
                let mut live_otherwise = live.clone();
                self.visit_region(then, scope, live);
                self.visit_region(otherwise, scope, &mut live_otherwise);
                live.extend(live_otherwise);
            }
            // Leaving the loop hands on all that it carries.
            Op::While(_) => {
                let body = function.region_of(inst);
                for &carried in function.carried(body) {
                    self.mark_live(carried, self.use_by_owner(body), live);
                }
            }
            // Its own reads of its targets see no update, so they keep nothing alive.
            Op::Permute { ref targets, in_place: true, .. } => {
                let dead_targets: Vec<&Value> = targets.iter().filter(|target| !live.contains_key(target)).collect();
                self.visit_repeated_regions(op, live);
                for target in dead_targets {
                    live.remove(target);
                }
            }
            _ => self.visit_repeated_regions(op, live),
        }
        let moves_operands = matches!(op, Op::Update { .. } | Op::Permute { .. } | Op::Loop { .. });
        for (k, operand) in op.operands().into_iter().enumerate() {
            if moves_operands {
                self.move_or_copy(operand, Place::Operand(inst, k), scope, live);
            }
            self.mark_live(operand, Reason::UsedLater(function.position(inst)), live);
        }
    }

    fn visit_repeated_regions(&mut self, op: &Op, live: &mut Live) {
        for region in op.regions() {
            self.visit_region(region, region, live);
        }
    }
}

struct InsertCopies {
    copies: FxHashMap<Place, Reason>,
}

impl InsertCopies {
    /// A copy of the old `array`, if `place` needs one.
    fn copy_for(&self, r: &mut Rewriter, place: Place, array: Value) -> Option<Value> {
        let reason = *self.copies.get(&place)?;
        let array = r.get(array);
        let copy = r.b.push(Op::Copy(array))[0];
        r.b.set_reason(copy, reason);
        Some(copy)
    }
}

impl Pass for InsertCopies {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let mut copies = Vec::new();
        for (k, operand) in r.old.op(inst).operands().into_iter().enumerate() {
            copies.push(self.copy_for(r, Place::Operand(inst, k), operand));
        }
        if copies.iter().all(Option::is_none) {
            return r.copy(self, inst);
        }
        let mut op = r.translate(self, inst);
        let mut copies = copies.into_iter();
        op.map_operands(|operand| copies.next().flatten().unwrap_or(operand));
        let results = r.b.push(op);
        r.set_results(inst, &results);
    }

    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        let mut yields = r.copy_body(self, region);
        for (k, &array) in r.old.yields(region).iter().enumerate() {
            if let Some(copy) = self.copy_for(r, Place::Yield(region, k), array) {
                yields[k] = copy;
            }
        }
        yields
    }
}
