//! What the operator of a fold, scan or permute does, which decides how its work may be regrouped.

use crate::ir::{BinaryOp, CompareOp, Constant, Function, Inst, Op, Operator, Region, Scalar, UnaryOp, Value};

/// How many terms one accumulator takes, where the operator [`rounds`], before it starts a new block.
pub const SUM_BLOCK: i64 = 128;

/// The commutative operation that an operator applies to field `k` of its two operands, if that is all it does there.
pub fn field_op(function: &Function, operator: Region, k: usize) -> Option<BinaryOp> {
    let (parameters, fields) = (function.parameters(operator), function.yields(operator));
    let operands = [parameters[k], parameters[fields.len() + k]];
    match *function.producing_op(fields[k])? {
        Op::Binary(op, a, b) if op.is_commutative() && (operands == [a, b] || operands == [b, a]) => Some(op),
        _ => None,
    }
}

/// The neutral element of an operator that works field by field.
pub fn fieldwise_identity(function: &Function, operator: Region) -> Option<Vec<Constant>> {
    if function.region_contains(operator, &|op| !op.is_arithmetic()) {
        return None;
    }
    let mut identity = Vec::new();
    for (k, &field) in function.yields(operator).iter().enumerate() {
        identity.push(field_op(function, operator, k)?.identity(function.scalar(field))?);
    }
    Some(identity)
}

/// Whether `operator` rounds. A long fold, scan or permute with it must then be blocked to keep the error small.
pub fn rounds(function: &Function, operator: &Operator) -> bool {
    use BinaryOp::{Add, Div, Mul, Sub};
    let is_inexact = |op: &Op| match *op {
        Op::Binary(Add | Sub | Mul | Div, operand, _) => function.scalar(operand).is_float(),
        Op::Unary(UnaryOp::Sqrt | UnaryOp::Rsqrt, _) | Op::Fma(..) | Op::Math(..) => true,
        _ => false,
    };
    function.region_contains(operator.region, &is_inexact) && !picks_tuple(function, operator.region)
}

/// Whether `inst` is a `Permute` whose result depends on the order in which it combines its updates.
pub fn permute_rounds(function: &Function, inst: Inst) -> bool {
    matches!(function.op(inst), Op::Permute { operator: Some(operator), distinct: false, .. } if rounds(function, operator))
}

/// The factors of field `k` of a fold's `element`, if they may fuse with the running sum. The contraction pass marks
/// such a product by writing it as `a * b + -0.0`.
pub fn summed_product(function: &Function, operator: Region, element: Region, k: usize) -> Option<[Value; 2]> {
    let Op::Fma(a, b, zero) = *function.producing_op(function.yields(element)[k])? else { return None };
    let is_marked = function.constant(zero) == BinaryOp::Add.identity(function.scalar(zero));
    (is_marked && field_op(function, operator, k) == Some(BinaryOp::Add)).then_some([a, b])
}

/// The total at which the `Fold` `inst` may stop early, because no further element can change it. That is `true` for
/// `any`, and `false` for `all`.
pub fn deciding_total(function: &Function, inst: Inst) -> Option<Vec<Constant>> {
    let Op::Fold { operator, .. } = function.op(inst) else { return None };
    let mut total = Vec::new();
    for (k, &result) in function.results(inst).iter().enumerate() {
        if function.is_array(result) || function.scalar(result) != Scalar::Bool {
            return None;
        }
        match field_op(function, operator.region, k)? {
            BinaryOp::Or | BinaryOp::Max => total.push(Constant::bool(true)),
            BinaryOp::And | BinaryOp::Min => total.push(Constant::bool(false)),
            _ => return None,
        }
    }
    // Whether a check fails must not depend on how far a thread has come.
    let has_checks = function.contains(inst, &|op| matches!(op, Op::Check { .. }));
    (!total.is_empty() && operator.identity.is_some() && !has_checks).then_some(total)
}

/// Whether an operator on tuples only ever picks one of its operands' fields, as a minimum or maximum does.
pub fn picks_tuple(function: &Function, operator: Region) -> bool {
    let picks = |&field: &Value| match function.producing_op(field) {
        Some(&(Op::Select(_, a, b) | Op::Binary(BinaryOp::Min | BinaryOp::Max, a, b))) => {
            [a, b].iter().all(|operand| function.parameters(operator).contains(operand))
        }
        _ => false,
    };
    function.yields(operator).len() > 1
        && function.yields(operator).iter().all(picks)
        && !function.region_contains(operator, &|op| !op.is_arithmetic())
}

/// In a fold such as `argmax`, which picks the index of an element and starts from 0, the operator tests whether its
/// right operand has the lower index. This returns those tests. None of them holds while elements are taken in order.
pub fn order_tests(function: &Function, operator: &Operator, element: Region) -> Vec<Value> {
    let Some(identity) = &operator.identity else { return Vec::new() };
    let picked = function.yields(operator.region);
    let (left, right) = function.parameters(operator.region).split_at(picked.len());
    let counter = function.parameters(element)[0];
    let is_invariant = |value: Value| !function.defined_in(value, element);
    let counts_up = |index: Value| match function.producing_op(index) {
        Some(&Op::Binary(BinaryOp::Add, a, b)) => {
            (a == counter && is_invariant(b)) || (b == counter && is_invariant(a))
        }
        _ => index == counter,
    };
    let mut tests = Vec::new();
    for (k, neutral) in identity.iter().enumerate() {
        let is_picked =
            matches!(function.producing_op(picked[k]), Some(&Op::Select(_, a, b)) if a == right[k] && b == left[k]);
        if !is_picked || !counts_up(function.yields(element)[k]) || neutral.as_i64() != 0 {
            continue;
        }
        for &inst in function.insts(operator.region) {
            if *function.op(inst) == Op::Compare(CompareOp::Lt, right[k], left[k]) {
                tests.push(function.results(inst)[0]);
            }
        }
    }
    tests
}
