//! The cost rule: when a loop may join a group with which it shares data.
//!
//! Merging saves one trip through memory for each shared array. That is taken to be worth having whenever it costs
//! nothing else, which is when all of these hold:
//!
//! 1. One primitive can do the work of all the sinks, and each array that passes between them is read at the index
//!    where it is made.
//! 2. Each part would be run in the same way by itself, so that none loses its lanes or its order of access.
//! 3. The fields still fit in registers, and the code in the instruction cache.

use super::consumers::{is_cheap_under_guard, uses_index_only_to_read};
use super::sinks::{Sink, element_of, index_of, leader, space_of};
use crate::analysis::{Polynomial, inst_count, is_loop, reads_only_at};
use crate::ir::{CompareOp, Definition, Function, Inst, Op, Operator, PermuteYields, Region, Value};
use crate::schedule::Product;
use rustc_hash::{FxHashMap, FxHashSet};

/// Beyond this many results, the registers for accumulators run out.
pub const MAX_FOLDED_FIELDS: usize = 12;
/// A group that only stores may have more, since a store needs no register from one element to the next.
const MAX_STORES: usize = 96;
/// Bounds the code of a merged element, which should stay in the instruction cache.
const MAX_INSTS: u64 = 2000;
/// Bounds the recursion that shows two values to be equal. Deeper expressions count as different.
const MAX_COMPARED_DEPTH: u32 = 64;

pub(super) struct Rule<'a> {
    pub function: &'a Function,
    has_cores: bool,
    /// Pairs of extents that a check has shown to be equal, at the place of the loop that wants to join.
    equal_extents: FxHashSet<[Value; 2]>,
}

impl<'a> Rule<'a> {
    pub fn new(function: &'a Function, has_cores: bool) -> Self {
        Rule { function, has_cores, equal_extents: FxHashSet::default() }
    }

    /// Whether `inst` may join the group of `members`.
    pub fn accepts(&self, members: &[Inst], inst: Inst) -> bool {
        let function = self.function;
        let leader = leader(function, members);
        let is_possible = if Sink::of(function, leader) == Some(Sink::Compact) {
            self.joins_compaction(members, leader, inst)
        } else {
            members.iter().all(|&member| self.can_share_loop(member, inst)) && self.reads_in_step(members, inst)
        };
        is_possible && !self.would_walk_columns_twice(members, inst) && self.fits(&[members, &[inst]].concat())
    }

    /// Whether `inst` folds down columns, with totals that the group has found in the same way. Alone, each fold can
    /// move outside its map and read along rows, but two in a row can't.
    fn would_walk_columns_twice(&self, members: &[Inst], inst: Inst) -> bool {
        self.has_cores
            && self.nests_loops(inst)
            && row_axes(self.function, inst).iter().any(|&axis| axis > 0)
            && !self.inputs_from(members, inst).is_empty()
    }

    /// Whether the merged loop would be small enough for the registers and the instruction cache.
    fn fits(&self, members: &[Inst]) -> bool {
        let function = self.function;
        let mut results = 0;
        let mut insts = 0;
        for &member in members {
            results += function.results(member).len();
            insts += inst_count(function, element_of(function, member));
        }
        let only_stores = Sink::of(function, leader(function, members)) == Some(Sink::Store);
        let max_results = if only_stores { MAX_STORES } else { MAX_FOLDED_FIELDS };
        results <= max_results && insts <= MAX_INSTS
    }

    /// The results of `members` that `inst` uses.
    fn inputs_from(&self, members: &[Inst], inst: Inst) -> Vec<Value> {
        let function = self.function;
        let mut inputs = function.free_values(inst);
        inputs.retain(|&value| function.producer(value).is_some_and(|producer| members.contains(&producer)));
        inputs
    }

    /// Whether `inst` reads the group's arrays only at its own index. A scan or a scatter needs its elements before the
    /// group has any, so it may read none at all.
    fn reads_in_step(&self, members: &[Inst], inst: Inst) -> bool {
        let function = self.function;
        let index = index_of(function, inst);
        let can_take = matches!(Sink::of(function, inst), Some(Sink::Store | Sink::Reduce));
        let is_in_step =
            |input: Value| function.rank(input) == index.len() && reads_only_at(function, inst, input, index);
        self.inputs_from(members, inst).into_iter().all(|input| can_take && is_in_step(input))
    }

    /// A group of filters accepts another filter with the same test, or a cheap map over what they keep.
    fn joins_compaction(&self, members: &[Inst], leader: Inst, inst: Inst) -> bool {
        let function = self.function;
        let inputs = self.inputs_from(members, inst);
        let mut counts = Vec::new();
        for &member in members {
            counts.extend(function.shape(function.results(member)[0]));
        }
        match Sink::of(function, inst) {
            Some(Sink::Compact) => {
                space_of(function, leader) == space_of(function, inst)
                    && !function.free_values(inst).iter().any(|value| counts.contains(value))
                    && self.yield_alike(leader, inst, 1)
            }
            Some(Sink::Store) => {
                matches!(space_of(function, inst), [count] if counts.contains(count))
                    && self.is_flat(inst)
                    && is_cheap_under_guard(function, inst)
                    && self.reads_in_step(members, inst)
                    && uses_index_only_to_read(function, inst, &inputs)
                    && !uses_any(function, element_of(function, inst), &counts, &inputs)
            }
            _ => false,
        }
    }

    /// Notes the extents that `inst` checks to be equal, for the loops that follow it.
    pub fn learn_from(&mut self, inst: Inst) {
        let function = self.function;
        if let Op::Check { holds, .. } = *function.op(inst)
            && let Some(&Op::Compare(CompareOp::Eq, left, right)) = function.producing_op(holds)
        {
            self.equal_extents.extend([[left, right], [right, left]]);
        }
    }

    /// Whether two loops have equal extents. If only a check shows that, the merged loop will follow the check, after
    /// which the rewriter has one name for both.
    fn have_one_space(&self, first: Inst, second: Inst) -> bool {
        let [first, second] = [first, second].map(|inst| space_of(self.function, inst));
        let are_equal =
            |(&left, &right): (&Value, &Value)| left == right || self.equal_extents.contains(&[left, right]);
        first.len() == second.len() && first.iter().zip(second).all(are_equal)
    }

    /// Whether one primitive can do the work of both loops, and would run each as it would run alone.
    fn can_share_loop(&self, first: Inst, second: Inst) -> bool {
        let function = self.function;
        if !self.have_one_space(first, second) {
            return false;
        }
        match (function.op(first), function.op(second)) {
            (Op::Generate { .. }, Op::Generate { .. }) if self.nests_loops(first) && self.nests_loops(second) => {
                Product::find(function, first).is_none()
                    && Product::find(function, second).is_none()
                    && row_axes(function, first) == row_axes(function, second)
            }
            (Op::Generate { .. }, Op::Generate { .. }) => self.is_flat(first) && self.is_flat(second),
            (Op::Generate { .. }, Op::Fold { .. }) => self.can_store_in_fold(first, second),
            (Op::Fold { .. }, Op::Generate { .. }) => self.can_store_in_fold(second, first),
            (Op::Fold { seed, operator, .. }, Op::Fold { seed: other_seed, operator: other, .. }) => {
                // Where there is an identity, it stands in for a missing seed.
                self.combine_alike(operator, other)
                    && (operator.identity.is_some() || seed.is_some() == other_seed.is_some())
            }
            (Op::Generate { .. }, Op::Scan { .. }) => self.is_flat(first),
            (Op::Scan { .. }, Op::Generate { .. }) => self.is_flat(second),
            (
                Op::Scan { axis, direction, operator, .. },
                Op::Scan { axis: other_axis, direction: other_direction, operator: other, .. },
            ) => {
                (axis, direction) == (other_axis, other_direction)
                    && self.is_arithmetic(operator) == self.is_arithmetic(other)
                    && self.nests_loops(first) == self.nests_loops(second)
            }
            (
                Op::Permute { targets, operator: Some(operator), distinct, .. },
                Op::Permute { targets: other_targets, operator: Some(other), distinct: other_distinct, .. },
            ) => {
                // Without an identity, fields that are updated together need a lock.
                operator.identity.is_some()
                    && other.identity.is_some()
                    && distinct == other_distinct
                    && function.shape(targets[0]) == function.shape(other_targets[0])
                    && self.yield_alike(first, second, PermuteYields::HEADER)
            }
            _ => false,
        }
    }

    /// An operator with an identity gets an accumulator per lane, and any other must keep its operands in order.
    fn combine_alike(&self, first: &Operator, second: &Operator) -> bool {
        first.identity.is_some() == second.identity.is_some()
    }

    fn is_arithmetic(&self, operator: &Operator) -> bool {
        !self.function.region_contains(operator.region, &|op| !op.is_arithmetic())
    }

    /// Whether `fold` can also store the elements of `map`. A map of folds has several strategies, and a fold has only
    /// one of them, that for rows of differing lengths. On a GPU it has none.
    fn can_store_in_fold(&self, map: Inst, fold: Inst) -> bool {
        let function = self.function;
        if self.is_flat(map) {
            return self.is_flat(fold);
        }
        let element = element_of(function, map);
        let is_other_loop = |op: &Op| match op {
            Op::Fold { length, .. } => !function.defined_in(*length, element),
            _ => is_loop(op),
        };
        self.has_cores && self.yields_scalars(map) && !function.region_contains(element, &is_other_loop)
    }

    fn nests_loops(&self, inst: Inst) -> bool {
        self.function.region_contains(element_of(self.function, inst), &Op::is_parallel)
    }

    fn yields_scalars(&self, inst: Inst) -> bool {
        let function = self.function;
        !function.has_array(function.yields(element_of(function, inst)))
    }

    /// Whether the element of `inst` yields only scalars, and has no loop.
    fn is_flat(&self, inst: Inst) -> bool {
        self.yields_scalars(inst) && !self.function.region_contains(element_of(self.function, inst), &is_loop)
    }

    /// Whether two loops over one space yield equal values in their first `fields` places.
    fn yield_alike(&self, first: Inst, second: Inst, fields: usize) -> bool {
        let function = self.function;
        let elements = [first, second].map(|inst| element_of(function, inst));
        let mut comparison = Comparison { function, elements, known: FxHashMap::default() };
        let [left, right] = elements.map(|element| function.yields(element));
        (0..fields).all(|field| comparison.are_equal(left[field], right[field], MAX_COMPARED_DEPTH))
    }
}

/// Compares the values of two elements at the same index.
struct Comparison<'a> {
    function: &'a Function,
    elements: [Region; 2],
    known: FxHashMap<(Value, Value), bool>,
}

impl Comparison<'_> {
    fn are_equal(&mut self, left: Value, right: Value, depth: u32) -> bool {
        let function = self.function;
        if left == right {
            return true;
        }
        if let Some(&known) = self.known.get(&(left, right)) {
            return known;
        }
        let are_equal = match (function.definition(left), function.definition(right)) {
            (Definition::Parameter(first, axis), Definition::Parameter(second, other_axis)) => {
                [first, second] == self.elements && axis == other_axis
            }
            (Definition::Result(first, _), Definition::Result(second, _)) if depth > 0 => {
                let [first, second] = [first, second].map(|inst| function.op(inst));
                (first.is_arithmetic() || matches!(first, Op::Index { .. }))
                    && first.without_operands() == second.without_operands()
                    && first.operands().into_iter().zip(second.operands()).all(|(a, b)| self.are_equal(a, b, depth - 1))
            }
            _ => false,
        };
        self.known.insert((left, right), are_equal);
        are_equal
    }
}

/// Whether `element` uses any of `extents`, as a scalar or in the shape of an array other than `inputs`.
fn uses_any(function: &Function, element: Region, extents: &[Value], inputs: &[Value]) -> bool {
    let mut used = function.yields(element).to_vec();
    function.walk_region(element, &mut |inst| {
        used.extend(function.op(inst).operands());
        for region in function.op(inst).regions() {
            used.extend(function.yields(region));
        }
    });
    used.retain(|value| !inputs.contains(value));
    used.iter().any(|value| extents.contains(value) || function.shape(*value).iter().any(|at| extents.contains(at)))
}

/// The axes of matrices and higher arrays that `inst` indexes with its own first index, also from an offset.
fn row_axes(function: &Function, inst: Inst) -> FxHashSet<usize> {
    let own = index_of(function, inst)[0];
    let mut axes = FxHashSet::default();
    function.walk(inst, &mut |read| {
        if let Op::Index { index, .. } = function.op(read)
            && index.len() > 1
        {
            let depends_on_own =
                |&subscript: &Value| Polynomial::of(function, subscript).atoms().any(|atom| atom == own);
            if let Some(axis) = index.iter().position(depends_on_own) {
                axes.insert(axis);
            }
        }
    });
    axes
}
