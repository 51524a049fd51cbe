//! Local rewrites that the builder applies to each new operation. None changes a result's bits.

use super::{BinaryOp, Builder, CompareOp, Constant, Op, Scalar, UnaryOp, Value, eval};

/// Returns `Ok` with a value that equals `op`, or else `Err` with `op` in its canonical form, for the caller to add.
pub(super) fn simplify(b: &mut Builder, op: Op) -> Result<Value, Op> {
    // A math function folds once it is expanded, so that it has the same bits wherever it is evaluated.
    let foldable = op.is_arithmetic() && !matches!(op, Op::Math(..));
    if foldable && op.operands().iter().all(|&operand| b.constant(operand).is_some()) {
        let folded = eval::arithmetic(&op, |operand| b.constant(operand).expect("checked above"));
        return Ok(b.literal(folded));
    }
    let op = match op {
        Op::Binary(op, x, y) if op.is_commutative() && should_swap(b, x, y) => Op::Binary(op, y, x),
        Op::Compare(op @ (CompareOp::Eq | CompareOp::Ne), x, y) if should_swap(b, x, y) => Op::Compare(op, y, x),
        op => op,
    };
    let simpler = match op {
        Op::Unary(op, x) => unary(b, op, x),
        Op::Binary(op, x, y) if b.scalar(x).is_float() => float_binary(b, op, x, y),
        Op::Binary(op, x, y) => integer_binary(b, op, x, y),
        Op::Compare(op, x, y) if x == y && !b.scalar(x).is_float() => {
            Some(b.bool(matches!(op, CompareOp::Eq | CompareOp::Le)))
        }
        Op::Fma(x, y, z) => multiply_add(b, x, y, z),
        Op::Select(condition, x, y) => select(b, condition, x, y),
        Op::Convert(to, x) => convert(b, to, x),
        Op::Bitcast(to, x) if b.scalar(x) == to => Some(x),
        Op::Bitcast(to, x) => match b.producing_op(x) {
            Some(&Op::Bitcast(_, inner)) => Some(b.pure(Op::Bitcast(to, inner))),
            _ => None,
        },
        Op::Index { array, ref index } => element(b, array, index),
        Op::Vector(ref items) => {
            // The result's extent must exist as a value.
            b.i64(items.len() as i64);
            None
        }
        _ => None,
    };
    simpler.ok_or(op)
}

/// Commutative operands are ordered by age, with a constant last.
fn should_swap(b: &Builder, x: Value, y: Value) -> bool {
    (b.constant(x).is_some(), x) > (b.constant(y).is_some(), y)
}

fn unary(b: &mut Builder, op: UnaryOp, x: Value) -> Option<Value> {
    match (op, b.producing_op(x)?) {
        (UnaryOp::Neg, &Op::Unary(UnaryOp::Neg, inner)) | (UnaryOp::Not, &Op::Unary(UnaryOp::Not, inner)) => {
            Some(inner)
        }
        (UnaryOp::Not, &Op::Compare(op, left, right)) => {
            match op {
                CompareOp::Eq => Some(b.compare(CompareOp::Ne, left, right)),
                CompareOp::Ne => Some(b.compare(CompareOp::Eq, left, right)),
                // With a NaN, `!(x < y)` is not `y <= x`.
                _ if b.scalar(left).is_float() => None,
                CompareOp::Lt => Some(b.compare(CompareOp::Le, right, left)),
                CompareOp::Le => Some(b.compare(CompareOp::Lt, right, left)),
            }
        }
        _ => None,
    }
}

fn float_binary(b: &mut Builder, op: BinaryOp, x: Value, y: Value) -> Option<Value> {
    let known = b.constant(y)?;
    if Some(known) == op.identity(known.scalar()) {
        return Some(x);
    }
    if op != BinaryOp::Div {
        return None;
    }
    let reciprocal = b.literal(exact_reciprocal(known)?);
    Some(b.mul(x, reciprocal))
}

/// The reciprocal of a power of two, if its type can hold that exactly.
fn exact_reciprocal(divisor: Constant) -> Option<Constant> {
    const FRACTION_MASK: u64 = (1 << (f64::MANTISSA_DIGITS - 1)) - 1;
    let number = divisor.as_float();
    let is_power_of_two = number.is_normal() && number.to_bits() & FRACTION_MASK == 0;
    let reciprocal = Constant::from_float(divisor.scalar(), number.recip());
    (is_power_of_two && reciprocal.as_float() * number == 1.0).then_some(reciprocal)
}

/// A factor of 1 or -1 leaves a plain sum or difference.
fn multiply_add(b: &mut Builder, x: Value, y: Value, z: Value) -> Option<Value> {
    for (factor, other) in [(x, y), (y, x)] {
        match b.constant(factor).map(Constant::as_float) {
            Some(1.0) => return Some(b.add(other, z)),
            Some(-1.0) => return Some(b.sub(z, other)),
            _ => {}
        }
    }
    None
}

fn integer_binary(b: &mut Builder, op: BinaryOp, x: Value, y: Value) -> Option<Value> {
    use BinaryOp::*;
    let scalar = b.scalar(x);
    if let Some(known) = b.constant(y) {
        return with_constant(b, op, x, known);
    }
    let (left, right) = (binary_parts(b, x), binary_parts(b, y));
    match (op, left, right) {
        (Min | Max | And | Or, ..) if x == y => Some(x),
        (Sub | Xor, ..) if x == y => Some(b.zero(scalar)),
        // These cancel a term: `(p + q) - p`, `(p + q) - q`, `p - (p - q)`, `(p - q) + q` and `q + (p - q)`.
        (Sub, Some((Add, p, q)), _) if p == y => Some(q),
        (Sub, Some((Add, p, q)), _) if q == y => Some(p),
        (Sub, _, Some((Sub, p, q))) if p == x => Some(q),
        (Add, Some((Sub, p, q)), _) if q == y => Some(p),
        (Add, _, Some((Sub, p, q))) if q == x => Some(p),
        (Add, ..) => recombined(b, x, y).or_else(|| recombined(b, y, x)),
        _ => None,
    }
}

fn binary_parts(b: &Builder, value: Value) -> Option<(BinaryOp, Value, Value)> {
    match *b.producing_op(value)? {
        Op::Binary(op, x, y) => Some((op, x, y)),
        _ => None,
    }
}

/// Simplifies `k / n * n + k % n` to `k`. It arises where an offset is split into an index and then flattened again.
fn recombined(b: &Builder, product: Value, remainder: Value) -> Option<Value> {
    let (BinaryOp::Mul, p, q) = binary_parts(b, product)? else { return None };
    let (BinaryOp::Rem, k, n) = binary_parts(b, remainder)? else { return None };
    let is_quotient = |value: Value| binary_parts(b, value) == Some((BinaryOp::Div, k, n));
    // With a zero divisor the two differ, but then a check has failed or there is no element to index.
    ((q == n && is_quotient(p)) || (p == n && is_quotient(q))).then_some(k)
}

fn with_constant(b: &mut Builder, op: BinaryOp, x: Value, known: Constant) -> Option<Value> {
    use BinaryOp::*;
    let scalar = known.scalar();
    match (op, known.bits()) {
        _ if Some(known) == op.identity(scalar) => Some(x),
        (Shl | Shr | Rotl, 0) | (Div, 1) => Some(x),
        (Mul | And, 0) | (Rem, 1) => Some(b.zero(scalar)),
        (Or, _) if Some(known) == And.identity(scalar) => Some(b.literal(known)),
        (Div | Rem, bits) if scalar.is_unsigned() && bits.is_power_of_two() => {
            let (op, operand) = if op == Div { (Shr, bits.ilog2().into()) } else { (And, bits - 1) };
            let operand = b.literal(Constant::from_bits(scalar, operand));
            Some(b.binary(op, x, operand))
        }
        (Sub, _) => {
            let negated = b.literal(eval::unary(UnaryOp::Neg, known));
            Some(b.add(x, negated))
        }
        _ if op.is_commutative() => {
            // `(x op a) op b` is `x op (a op b)`.
            let (inner_op, inner, other) = binary_parts(b, x)?;
            if inner_op != op {
                return None;
            }
            let other = b.constant(other)?;
            let both = b.literal(eval::binary(op, other, known));
            Some(b.binary(op, inner, both))
        }
        _ => None,
    }
}

fn select(b: &mut Builder, condition: Value, x: Value, y: Value) -> Option<Value> {
    if let Some(known) = b.constant(condition) {
        return Some(if known.is_true() { x } else { y });
    }
    if x == y {
        return Some(x);
    }
    if let Some(&Op::Unary(UnaryOp::Not, opposite)) = b.producing_op(condition) {
        return Some(b.select(opposite, y, x));
    }
    // A choice with a constant `bool` is a logical operation.
    let truth = |value: Value| b.constant(value).filter(|known| known.scalar() == Scalar::Bool).map(Constant::is_true);
    match (truth(x), truth(y)) {
        (Some(true), _) => Some(b.or(condition, y)),
        (_, Some(false)) => Some(b.and(condition, x)),
        (Some(false), _) => {
            let opposite = b.unary(UnaryOp::Not, condition);
            Some(b.and(opposite, y))
        }
        (_, Some(true)) => {
            let opposite = b.unary(UnaryOp::Not, condition);
            Some(b.or(opposite, x))
        }
        _ => None,
    }
}

fn convert(b: &mut Builder, to: Scalar, x: Value) -> Option<Value> {
    let from = b.scalar(x);
    if from == to {
        return Some(x);
    }
    let &Op::Convert(_, inner) = b.producing_op(x)? else { return None };
    // Of two conversions in a row, the first can be skipped if it loses nothing.
    let source = b.scalar(inner);
    let lossless = !source.is_float()
        && from.is_integer()
        && from.range().0 <= source.range().0
        && source.range().1 <= from.range().1;
    if lossless { Some(b.convert(to, inner)) } else { None }
}

/// Forwards a read of a vector literal at a constant index, or of an element that has just been written.
fn element(b: &Builder, array: Value, index: &[Value]) -> Option<Value> {
    match b.producing_op(array)? {
        Op::Vector(items) => {
            let subscript = usize::try_from(b.integer(index[0])?).ok()?;
            items.get(subscript).copied()
        }
        Op::Update { index: updated, value, .. } if updated == index => Some(*value),
        _ => None,
    }
}
