//! How an index expression depends on the loops around it.

use crate::ir::{BinaryOp, Definition, Function, Op, Value, mnemonic};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hash};

pub type Indices = SmallVec<[Value; 4]>;

/// What is known of an index expression.
#[derive(Clone, Default)]
pub struct Index {
    /// Equal for expressions that compute the same thing.
    pub identity: u64,
    /// The loop indices that it depends on at all, through arithmetic alone, and through sums alone.
    pub any: Indices,
    pub computed: Indices,
    pub summed: Indices,
    /// Whether it passes a loop index through a quotient, a remainder or a clamp, each of which merges values.
    pub is_quotient: bool,
    pub is_remainder: bool,
    pub is_clamped: bool,
}

/// Follows `value` back through at most `depth` operations. `known` holds what has been described so far.
pub fn describe(f: &Function, value: Value, known: &mut FxHashMap<Value, Index>, depth: u32) -> Index {
    if let Some(index) = known.get(&value) {
        return index.clone();
    }
    let mut index = Index { identity: hash(value), ..Index::default() };
    match f.definition(value) {
        Definition::Parameter(region, k) if region != Function::ROOT => {
            let carried = k > 0 && matches!(f.owner(region).map(|owner| f.op(owner)), Some(Op::Loop { .. }));
            index.any.push(if carried { f.parameters(region)[0] } else { value });
            if !carried {
                (index.computed, index.summed) = (index.any.clone(), index.any.clone());
            }
        }
        Definition::Result(inst, k) if depth > 0 && !f.is_array(value) && f.region_of(inst) != Function::ROOT => {
            let op = f.op(inst);
            let operands = if op.regions().is_empty() { op.operands().to_vec() } else { f.free_values(inst) };
            let parts: Vec<Index> = operands.iter().map(|&operand| describe(f, operand, known, depth - 1)).collect();
            let computes = op.is_arithmetic() || matches!(op, Op::If { .. });
            let scales = matches!(op, Op::Binary(BinaryOp::Mul | BinaryOp::Div | BinaryOp::Rem | BinaryOp::Shl, ..));
            let merges = |ops: [BinaryOp; 2]| {
                matches!(op, Op::Binary(op, ..) if ops.contains(op)) && parts.iter().any(|part| !part.any.is_empty())
            };
            let truncates = matches!(*op, Op::Convert(_, from) if f.scalar(from).is_float());
            index.is_quotient =
                truncates || merges([BinaryOp::Div, BinaryOp::Shr]) || parts.iter().any(|part| part.is_quotient);
            index.is_remainder = merges([BinaryOp::Rem, BinaryOp::And]) || parts.iter().any(|part| part.is_remainder);
            index.is_clamped = merges([BinaryOp::Min, BinaryOp::Max]) || parts.iter().any(|part| part.is_clamped);
            for part in &parts {
                join(&mut index.any, &part.any);
                if computes {
                    join(&mut index.computed, &part.computed);
                }
                if computes && !scales {
                    join(&mut index.summed, &part.summed);
                }
            }
            index.identity =
                hash((mnemonic(op), op.regions(), k, parts.iter().map(|part| part.identity).collect::<Vec<_>>()));
        }
        _ => {}
    }
    known.insert(value, index.clone());
    index
}

pub fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

fn join(into: &mut Indices, from: &Indices) {
    into.extend(from.iter().copied());
    into.sort_unstable();
    into.dedup();
}
