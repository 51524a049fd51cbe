//! Rough costs, in simple instructions such as an addition.

use crate::ir::{BinaryOp, Function, Inst, Op, Region, Scalar, UnaryOp};

/// The number of trips that is assumed for a loop whose length is not known.
pub const TYPICAL_TRIPS: u64 = 64;
/// The cost of a division, a remainder or a square root.
pub const DIVISION_COST: u64 = 8;
/// About the length of a math function once it is expanded: a range reduction, a polynomial and the special cases.
pub const MATH_FUNCTION_COST: u64 = 24;
/// The most instructions that one loop, or one producer, may turn into by being copied for each of a few indices.
pub const MAX_UNROLLED_SIZE: u64 = 2400;

/// The work of running `region` once.
pub fn region_cost(function: &Function, region: Region) -> u64 {
    function.insts(region).iter().map(|&inst| inst_cost(function, inst)).fold(0, u64::saturating_add)
}

pub fn inst_cost(function: &Function, inst: Inst) -> u64 {
    let op = function.op(inst);
    let cost_per_trip = op.regions().iter().map(|&region| region_cost(function, region)).fold(1, u64::saturating_add);
    let repeated = |known_trips: Option<i64>| {
        let trips = known_trips.map_or(TYPICAL_TRIPS, |trips| trips.max(0) as u64);
        cost_per_trip.saturating_mul(trips)
    };
    match *op {
        Op::Binary(BinaryOp::Div | BinaryOp::Rem, ..) | Op::Unary(UnaryOp::Sqrt | UnaryOp::Rsqrt, _) => DIVISION_COST,
        Op::Math(..) => MATH_FUNCTION_COST,
        _ if is_index_arithmetic(function, op) => 0,
        Op::Loop { trips, .. } => repeated(trips.and_then(|trips| function.integer(trips))),
        Op::Sort { .. } | Op::Fft { .. } | Op::Foreign { .. } | Op::Copy(_) => repeated(None),
        _ => match op.space() {
            Some(space) => repeated(function.constant_size(space)),
            None => cost_per_trip,
        },
    }
}

/// Whether `op` is of the kind that mostly disappears, into addresses or with a bounds check.
fn is_index_arithmetic(function: &Function, op: &Op) -> bool {
    match *op {
        Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Min | BinaryOp::Max, a, _) | Op::Compare(_, a, _) => {
            function.scalar(a) == Scalar::I64
        }
        Op::Binary(BinaryOp::And, a, _) => function.scalar(a) == Scalar::Bool,
        _ => false,
    }
}

/// The size of `region` as code.
pub fn inst_count(function: &Function, region: Region) -> u64 {
    let mut count = 0;
    function.walk_region(region, &mut |inst| {
        count += if let Op::Math(..) = function.op(inst) { MATH_FUNCTION_COST } else { 1 };
    });
    count
}
