//! Whether a read inside loops takes a different element at each trip.

use crate::analysis::indices::{extent_of_index, is_operator};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, UnaryOp, Value};
use rustc_hash::FxHashSet;

/// Indices that agree in this many low bits are too far apart to matter.
const SIGNIFICANT_BITS: u32 = 32;

/// Whether `read` is sure to take no element twice while `scope`, a region around it, runs once. That is so if the
/// index of each loop between the two can be worked out from the index that is read.
pub fn is_injective(function: &Function, read: Inst, scope: Region) -> bool {
    let Op::Index { index, .. } = function.op(read) else { return false };
    let mut wanted = Vec::new();
    let mut outermost = None;
    for region in function.ancestors(function.region_of(read)).take_while(|&region| region != scope) {
        let op = function.owning_op(region).expect("`scope` is around the read");
        let rank = match op {
            Op::If { .. } => continue,
            Op::Loop { .. } => 1,
            _ if is_operator(function, region) => return false,
            _ => op.space().unwrap_or_default().len(),
        };
        wanted.extend(&function.parameters(region)[..rank]);
        outermost = Some(region);
    }
    let Some(outermost) = outermost else { return true };
    let mut known = Known { function, outermost, values: index.iter().copied().collect() };
    while !wanted.iter().all(|&index| known.has(index)) {
        let found = known.values.iter().flat_map(|&value| known.recoverable_operands(value));
        let found: Vec<Value> = found.filter(|&value| !known.has(value)).collect();
        if found.is_empty() {
            return false;
        }
        known.values.extend(found);
    }
    true
}

/// The values that follow from the index that is read.
struct Known<'a> {
    function: &'a Function,
    /// What is defined outside this loop is the same at each trip.
    outermost: Region,
    values: FxHashSet<Value>,
}

impl Known<'_> {
    fn has(&self, value: Value) -> bool {
        self.values.contains(&value) || !self.function.defined_in(value, self.outermost)
    }

    /// The operands that are determined by `value`, together with what else is known.
    fn recoverable_operands(&self, value: Value) -> Vec<Value> {
        use BinaryOp::*;
        let function = self.function;
        let keeps_significant_bits = |count: i64| (0..SIGNIFICANT_BITS.into()).contains(&count);
        let has_remainder =
            |a, b| self.values.iter().any(|&other| function.producing_op(other) == Some(&Op::Binary(Rem, a, b)));
        if !function.scalar(value).is_integer() {
            return vec![];
        }
        match function.producing_op(value) {
            Some(&Op::Unary(UnaryOp::Neg | UnaryOp::Not, a)) => vec![a],
            Some(&Op::Convert(to, a)) if to.bits() >= SIGNIFICANT_BITS && function.scalar(a).is_integer() => vec![a],
            Some(&Op::Binary(Add | Sub | Xor, a, b)) if self.has(a) || self.has(b) => vec![a, b],
            Some(&Op::Binary(Add, a, b)) => self.digits(a, b).or_else(|| self.digits(b, a)).unwrap_or_default(),
            Some(&Op::Binary(Mul, a, b)) if function.integer(b).is_some_and(|factor| factor != 0) => vec![a],
            Some(&Op::Binary(Shl, a, b)) if function.integer(b).is_some_and(keeps_significant_bits) => vec![a],
            Some(&Op::Binary(Div, a, b)) if self.has(b) && has_remainder(a, b) => vec![a],
            _ => vec![],
        }
    }

    /// `high` and `low`, if `scaled` is `high * base` and `low` is below that base, as in a row-major offset.
    fn digits(&self, scaled: Value, low: Value) -> Option<Vec<Value>> {
        let function = self.function;
        let &Op::Binary(BinaryOp::Mul, a, b) = function.producing_op(scaled)? else { return None };
        let limit = limit(function, low)?;
        let exceeds_low = |base: Value| match (function.integer(limit), function.integer(base)) {
            (Some(limit), Some(base)) => limit <= base,
            _ => limit == base,
        };
        let (high, _) = [(a, b), (b, a)].into_iter().find(|&(_, base)| self.has(base) && exceeds_low(base))?;
        Some(vec![high, low])
    }
}

/// What `value` stays below, if it is a loop's index or a remainder.
fn limit(function: &Function, value: Value) -> Option<Value> {
    match function.producing_op(value) {
        Some(&Op::Binary(BinaryOp::Rem, _, divisor)) => Some(divisor),
        _ => extent_of_index(function, value),
    }
}
