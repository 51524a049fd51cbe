//! How a subscript follows the loops around it, where it need not be a polynomial.
//!
//! Patterns compose: given those of a region's parameters, [`Pattern::of`] says what a subscript would become if the
//! region were inlined there. Fusion can so follow a read through a chain of producers without building any of it.

use crate::ir::{BinaryOp, Definition, Function, Op, Value, mnemonic};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hash};

/// A subscript is followed back through this many operations.
const MAX_DEPTH: u32 = 12;

/// Loop indices, in order and without repeats.
pub type Indices = SmallVec<[Value; 4]>;

#[derive(Clone, Default)]
pub struct Pattern {
    /// A hash, which is equal for subscripts that compute the same thing.
    pub identity: u64,
    /// The loop indices that it depends on in any way.
    pub any: Indices,
    /// Those that reach it through arithmetic alone, and not through a read.
    pub computed: Indices,
    /// Those that reach it without being multiplied or divided either.
    pub summed: Indices,
    /// Whether it passes a loop index through a quotient, a remainder or a clamp, each of which merges values.
    pub is_quotient: bool,
    pub is_remainder: bool,
    pub is_clamped: bool,
}

impl Pattern {
    /// `known` has the patterns of the parameters that are replaced, and gains those that are worked out.
    pub fn of(function: &Function, subscript: Value, known: &mut FxHashMap<Value, Pattern>) -> Pattern {
        Self::within(function, subscript, known, MAX_DEPTH)
    }

    /// Whether the subscript is just this index.
    pub fn is(&self, index: Value) -> bool {
        self.identity == hash(index)
    }

    /// The pattern of the subscript on `axis`, where this is a row-major offset into an array of that `rank`.
    pub fn digit(&self, axis: usize, rank: usize) -> Pattern {
        Pattern {
            identity: hash((self.identity, axis)),
            is_quotient: self.is_quotient || axis + 1 < rank,
            is_remainder: self.is_remainder || axis > 0,
            ..self.clone()
        }
    }

    fn within(function: &Function, value: Value, known: &mut FxHashMap<Value, Pattern>, depth: u32) -> Pattern {
        if let Some(pattern) = known.get(&value) {
            return pattern.clone();
        }
        let mut pattern = Pattern { identity: hash(value), ..Pattern::default() };
        match function.definition(value) {
            Definition::Parameter(region, place) if region != Function::ROOT => {
                let is_carried = place > 0 && matches!(function.owning_op(region), Some(Op::Loop { .. }));
                if is_carried {
                    pattern.any.push(function.parameters(region)[0]);
                } else {
                    pattern.any.push(value);
                    pattern.computed.push(value);
                    pattern.summed.push(value);
                }
            }
            Definition::Result(inst, field)
                if depth > 0 && !function.is_array(value) && function.region_of(inst) != Function::ROOT =>
            {
                let op = function.op(inst);
                let operands =
                    if op.regions().is_empty() { op.operands().to_vec() } else { function.free_values(inst) };
                let parts: Vec<Pattern> =
                    operands.iter().map(|&operand| Self::within(function, operand, known, depth - 1)).collect();
                pattern = Self::of_operation(function, op, field, &parts);
            }
            _ => {}
        }
        known.insert(value, pattern.clone());
        pattern
    }

    /// The pattern of result `field` of `op`, whose operands have the patterns `parts`.
    fn of_operation(function: &Function, op: &Op, field: usize, parts: &[Pattern]) -> Pattern {
        use BinaryOp::*;
        let moves = parts.iter().any(|part| !part.any.is_empty());
        let is_one_of = |ops: &[BinaryOp]| matches!(op, Op::Binary(op, ..) if ops.contains(op));
        let truncates = matches!(*op, Op::Convert(_, from) if function.scalar(from).is_float());
        let identities: Vec<u64> = parts.iter().map(|part| part.identity).collect();
        let mut pattern = Pattern {
            identity: hash((mnemonic(op), op.regions(), field, identities)),
            is_quotient: truncates || (moves && is_one_of(&[Div, Shr])),
            is_remainder: moves && is_one_of(&[Rem, And]),
            is_clamped: moves && is_one_of(&[Min, Max]),
            ..Pattern::default()
        };
        let computes = op.is_arithmetic() || matches!(op, Op::If { .. });
        for part in parts {
            pattern.is_quotient |= part.is_quotient;
            pattern.is_remainder |= part.is_remainder;
            pattern.is_clamped |= part.is_clamped;
            join(&mut pattern.any, &part.any);
            if computes {
                join(&mut pattern.computed, &part.computed);
            }
            if computes && !is_one_of(&[Mul, Div, Rem, Shl]) {
                join(&mut pattern.summed, &part.summed);
            }
        }
        pattern
    }
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

fn join(into: &mut Indices, from: &Indices) {
    into.extend(from.iter().copied());
    into.sort_unstable();
    into.dedup();
}
