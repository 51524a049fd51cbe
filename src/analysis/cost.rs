//! Rough costs, in simple instructions.

use crate::ir::{BinaryOp, Definition, Function, Inst, Op, Region, Scalar, UnaryOp, Value};

/// What is assumed of a loop whose length is not known.
const TYPICAL_TRIPS: u64 = 64;

/// A constant extent up to this is no reason to fear a loop.
const SMALL_FACTOR: u64 = 1 << 16;
/// How far an extent is followed back to those of the inputs.
const DEGREE_DEPTH: u32 = 8;

/// The work of running `region` once.
pub fn region_cost(f: &Function, region: Region) -> u64 {
    f.insts(region).iter().fold(0, |cost, &inst| cost.saturating_add(inst_cost(f, inst)))
}

pub fn inst_cost(f: &Function, inst: Inst) -> u64 {
    let op = f.op(inst);
    let nested = op.regions().iter().fold(0u64, |cost, &region| cost.saturating_add(region_cost(f, region)));
    let repeated = |trips: Option<i64>| {
        nested.saturating_add(1).saturating_mul(trips.map_or(TYPICAL_TRIPS, |trips| trips.max(0) as u64))
    };
    match *op {
        Op::Binary(BinaryOp::Div | BinaryOp::Rem, ..) | Op::Unary(UnaryOp::Sqrt | UnaryOp::Rsqrt, _) => 8,
        Op::Math(..) => 24,
        // Index arithmetic mostly disappears into addresses.
        Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Min | BinaryOp::Max, a, _) | Op::Compare(_, a, _)
            if f.scalar(a) == Scalar::I64 =>
        {
            0
        }
        Op::Binary(BinaryOp::And, a, _) if f.scalar(a) == Scalar::Bool => 0,
        Op::Loop { trips, .. } => repeated(trips.and_then(|trips| f.integer(trips))),
        Op::Sort { .. } | Op::Fft { .. } | Op::Foreign { .. } | Op::Copy(_) => repeated(None),
        _ => op.space().map_or(nested.saturating_add(1), |space| repeated(f.constant_size(space))),
    }
}

/// The size of `region` as code.
pub fn inst_count(f: &Function, region: Region) -> u64 {
    let mut count = 0;
    f.walk_region(region, &mut |inst| count += if matches!(f.op(inst), Op::Math(..)) { 24 } else { 1 });
    count
}

/// Whether the work of `inst` grows no faster than the inputs do, give or take a small factor.
pub fn is_one_pass(f: &Function, inst: Inst) -> bool {
    let largest_rank = f.parameters(Function::ROOT).iter().map(|&input| f.rank(input)).max().unwrap_or(0);
    work_degree(f, inst).is_some_and(|degree| degree <= largest_rank)
}

/// How many extents of inputs are multiplied in the work of `inst`, if they bound it.
fn work_degree(f: &Function, inst: Inst) -> Option<usize> {
    let op = f.op(inst);
    let limits =
        if let Op::Loop { trips, .. } = op { vec![(*trips)?] } else { op.space().unwrap_or_default().to_vec() };
    let own: usize = limits.iter().map(|&limit| degree(f, limit, DEGREE_DEPTH)).sum::<Option<_>>()?;
    let mut nested = op.regions().into_iter().flat_map(|region| f.insts(region));
    Some(own + nested.try_fold(0, |most, &inst| Some(most.max(work_degree(f, inst)?)))?)
}

/// The same for the size of a number.
fn degree(f: &Function, number: Value, depth: u32) -> Option<usize> {
    let of = |value: Value| degree(f, value, depth.checked_sub(1)?);
    match (f.definition(number), f.producing_op(number)) {
        (Definition::Constant(constant), _) => (constant.as_i64().unsigned_abs() <= SMALL_FACTOR).then_some(0),
        (Definition::Extent(array, _), _) if f.is_input(array) => Some(1),
        (Definition::Extent(array, _), _) => match f.producing_op(array)? {
            Op::Compact { length, .. } => of(*length),
            _ => None,
        },
        (_, Some(&Op::Binary(op, a, b))) => match op {
            BinaryOp::Mul => Some(of(a)? + of(b)?),
            BinaryOp::Add | BinaryOp::Sub | BinaryOp::Max => Some(of(a)?.max(of(b)?)),
            BinaryOp::Min => of(a).into_iter().chain(of(b)).min(),
            BinaryOp::Div | BinaryOp::Shr => of(a),
            _ => None,
        },
        (_, Some(&Op::Select(_, a, b))) => Some(of(a)?.max(of(b)?)),
        _ => None,
    }
}
