//! Rough costs, in simple instructions.

use crate::ir::{BinaryOp, Function, Inst, Op, Region, Scalar, UnaryOp};

/// What is assumed of a loop whose length is not known.
const TYPICAL_TRIPS: u64 = 64;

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
