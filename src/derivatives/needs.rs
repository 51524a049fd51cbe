//! To-be-recorded analysis: finds the values of a trip that the reverse of a loop reads, and chooses which of them to
//! save rather than compute again.
//!
//! A trip can be run again from its carried values. But Gaussian elimination needs only a row and a column of its
//! matrix, and a recurrent network would repeat its matrix products. So two kinds of results are *kept* instead:
//!
//! - an element or a slice of a carried array, if that spares saving the array;
//! - the result of a fold, or of a map of folds, if it is a vector or has the shape of a carried value.
//!
//! The answer guides choices, and no derivative's value depends on it. The tape records all carried values in any case,
//! and those that nothing reads are pruned.

use super::activity::ActiveValues;
use super::rules;
use crate::analysis::{storage_root, view_reads};
use crate::ir::{Definition, Function, Inst, Op, PermuteYields, Region, Value};
use rustc_hash::FxHashSet;

pub struct Needs {
    /// The places of the carried values that are read.
    pub carried: Vec<usize>,
    /// The results to save at each trip, in program order. Their instructions stand directly in the body.
    pub kept: Vec<Value>,
}

impl Needs {
    /// Analyses the loop `inst`.
    pub fn of(f: &Function, inst: Inst, active: &ActiveValues) -> Needs {
        let body = f.op(inst).regions()[0];
        let carried = f.carried(body);
        let mut read_by_rules = Vec::new();
        f.walk_region(body, &mut |nested| read_by_rules.extend(read_by_reverse(f, nested, active)));

        let mut kept = Vec::new();
        for &statement in f.insts(body) {
            for &result in f.results(statement) {
                if sliced_array(f, statement, carried).is_some() || is_small_fold_result(f, statement, result, carried)
                {
                    kept.push(result);
                }
            }
        }
        // Drop the candidates that nothing reads, and the slices of arrays that must be saved anyway.
        let needed = with_sources(f, body, &read_by_rules, &kept);
        kept.retain(|&value| {
            let array = f.producer(value).and_then(|statement| sliced_array(f, statement, carried));
            needed.contains(&value) && array.is_none_or(|array| !needed.contains(&array))
        });
        let needed = with_sources(f, body, &read_by_rules, &kept);
        Needs { carried: (0..carried.len()).filter(|&place| needed.contains(&carried[place])).collect(), kept }
    }
}

/// If `inst` reads one element of a `carried` array, or is a view of it with fewer axes, returns that array.
fn sliced_array(f: &Function, inst: Inst, carried: &[Value]) -> Option<Value> {
    let mut source = None;
    match f.op(inst) {
        Op::Index { array, .. } => source = Some(*array),
        Op::Generate { shape, body } if view_reads(f, *body) == Some(1) => {
            f.walk_region(*body, &mut |nested| match f.op(nested) {
                Op::Index { array, .. } if f.rank(*array) > shape.len() => source = Some(*array),
                _ => {}
            })
        }
        _ => {}
    }
    source.map(|array| storage_root(f, array)).filter(|array| carried.contains(array))
}

/// Whether `result` of `inst` takes a fold to compute, and is small enough to save at every trip.
fn is_small_fold_result(f: &Function, inst: Inst, result: Value, carried: &[Value]) -> bool {
    let is_map_or_fold = matches!(f.op(inst), Op::Fold { .. } | Op::Generate { .. });
    let is_small = f.rank(result) <= 1 || carried.iter().any(|&value| f.shape(value) == f.shape(result));
    is_map_or_fold && is_small && f.contains(inst, &|op| matches!(op, Op::Fold { .. }))
}

/// The values that the reverse of `inst` reads, apart from those that the instructions nested in it read.
fn read_by_reverse(f: &Function, inst: Inst, active: &ActiveValues) -> Vec<Value> {
    let (op, results) = (f.op(inst), f.results(inst));
    match op {
        Op::Check { .. } | Op::While(_) => op.operands().to_vec(),
        _ if !results.iter().any(|result| active.contains(result)) => Vec::new(),
        _ if op.is_arithmetic() => {
            let mut read = Vec::new();
            for (place, operand) in op.operands().iter().enumerate() {
                if active.contains(operand) {
                    read.extend(rules::read_by_partial(op, results[0], place));
                }
            }
            read
        }
        Op::Scan { .. } | Op::CustomDerivative { .. } => [f.free_values(inst), results.to_vec()].concat(),
        Op::Permute { shape, element, .. } => [&shape[..], &f.yields(*element)[..PermuteYields::HEADER]].concat(),
        // The rest are linear, so they read only indices, extents and conditions.
        _ => op.operands().into_iter().filter(|&operand| !f.scalar(operand).is_float()).collect(),
    }
}

/// The values of `body` that are among `values`, or that those are computed from. The search stops at `kept` values.
fn with_sources(f: &Function, body: Region, values: &[Value], kept: &[Value]) -> FxHashSet<Value> {
    let mut found = FxHashSet::default();
    let mut pending = values.to_vec();
    while let Some(value) = pending.pop() {
        if !f.defined_in(value, body) || !found.insert(value) {
            continue;
        }
        pending.extend(f.shape(value));
        match f.definition(value) {
            Definition::Extent(array, _) => pending.push(array),
            Definition::Result(inst, place) if !kept.contains(&value) => pending.extend(sources(f, inst, place)),
            Definition::Parameter(region, place) if region != body && place > 0 => {
                // The carried values of an inner loop follow its counter.
                if let Some(owner) = f.owner(region)
                    && matches!(f.op(owner), Op::Loop { .. })
                {
                    pending.extend(sources(f, owner, place - 1));
                }
            }
            _ => {}
        }
    }
    found
}

/// What the result of `inst` at `place` is made of.
fn sources(f: &Function, inst: Inst, place: usize) -> Vec<Value> {
    match f.op(inst) {
        Op::Generate { body, .. } => vec![f.yields(*body)[place]],
        Op::If { condition, then, otherwise } => vec![*condition, f.yields(*then)[place], f.yields(*otherwise)[place]],
        Op::Loop { trips, init, body } => trips.iter().copied().chain([init[place], f.yields(*body)[place]]).collect(),
        _ => f.free_values(inst),
    }
}
