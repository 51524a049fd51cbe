//! Estimates of work, in simple instructions. They decide how finely a job is cut.

use super::Skeleton;
use crate::analysis::{TYPICAL_TRIPS, inst_cost, is_loop};
use crate::ir::{Inst, Op, Region, Value};
use crate::llvm::Reg;
use crate::schedule::Processor;
use accel_runtime::native::services::GRAIN;

/// Factors are cut off here, so that their products don't overflow.
const MOST: i64 = 1 << 31;

/// The extents that `op` repeats its regions over, if it has a bound.
fn limits(op: &Op) -> Option<&[Value]> {
    match op {
        Op::Loop { trips, .. } => trips.as_ref().map(std::slice::from_ref),
        Op::If { .. } => Some(&[]),
        _ => op.space(),
    }
}

impl Skeleton<'_> {
    /// The work of `count` elements.
    pub(super) fn total_work(&self, count: Reg, each: Reg) -> Reg {
        self.mul(self.min(count, self.i64(MOST)), each)
    }

    /// The work of one element of the parallel operation `inst`.
    pub(super) fn element_work(&self, inst: Inst) -> Reg {
        let (op, results) = (self.f.op(inst), self.f.results(inst));
        let row_size = |&row: &Value| self.min(self.size(row), self.i64(MOST));
        let rows = self.f.yields(op.regions()[0]).iter().filter(|&&row| self.f.is_array(row)).map(row_size);
        let parts = op.regions().into_iter().map(|region| self.region_work(region, region)).chain(rows);
        self.min(parts.fold(self.i64(results.len() as i64 + 1), |sum, part| self.add(sum, part)), self.i64(MOST))
    }

    /// The work of one trip of a sequential loop.
    pub(super) fn trip_work(&self, body: Region) -> Reg {
        self.times(self.min(self.region_work(body, body), self.i64(MOST)), Processor::SCALAR_COST)
    }

    /// Values from inside `scope` are not known yet.
    fn region_work(&self, region: Region, scope: Region) -> Reg {
        let f = self.f;
        let (loops, plain): (Vec<Inst>, Vec<Inst>) =
            f.insts(region).iter().partition(|&&inst| f.contains(inst, &is_loop));
        let loop_work = |inst: Inst| {
            let each = f
                .op(inst)
                .regions()
                .into_iter()
                .fold(self.i64(1), |sum, nested| self.add(sum, self.region_work(nested, scope)));
            let trips = |&limit: &Value| match f.defined_in(limit, scope) {
                true => self.i64(self.intervals.of(limit).greatest.clamp(0, TYPICAL_TRIPS.into()) as i64),
                false => self.clamp(self.uniform(limit), self.i64(0), self.i64(MOST)),
            };
            let trips: Vec<Reg> = limits(f.op(inst))
                .map_or(vec![self.i64(4 * TYPICAL_TRIPS as i64)], |limits| limits.iter().map(trips).collect());
            trips
                .into_iter()
                .fold(self.min(each, self.i64(MOST)), |work, trips| self.min(self.mul(work, trips), self.i64(MOST)))
        };
        let fixed = self.i64(plain.into_iter().map(|inst| inst_cost(f, inst)).sum::<u64>() as i64);
        loops.into_iter().fold(fixed, |sum, inst| self.add(sum, loop_work(inst)))
    }

    /// Whether all indices of `inst` take about as long as each other.
    pub(super) fn has_even_work(&self, inst: Inst) -> bool {
        let (f, body) = (self.f, self.f.op(inst).regions()[0]);
        let may_vary = |op: &Op| match *op {
            Op::If { then, otherwise, .. } => {
                f.region_contains(then, &is_loop) || f.region_contains(otherwise, &is_loop)
            }
            Op::While(_) => true,
            _ => is_loop(op) && limits(op).is_none_or(|limits| limits.iter().any(|&limit| f.defined_in(limit, body))),
        };
        !f.region_contains(body, &may_vary)
    }

    /// Whether `inst` gets no job of its own, being too small ever to share or nested in two that may have one.
    pub(super) fn stays_inline(&self, inst: Inst) -> bool {
        self.depth() > 2 || self.most_work(inst) < 2 * i128::from(GRAIN)
    }

    fn most_work(&self, inst: Inst) -> i128 {
        let (f, op) = (self.f, self.f.op(inst));
        let most = i128::from(MOST);
        if !f.contains(inst, &is_loop) {
            return inst_cost(f, inst).into();
        }
        let each: i128 =
            op.regions().iter().flat_map(|&region| f.insts(region)).map(|&inst| self.most_work(inst)).sum();
        let repeat = |work: i128, limit: &Value| (work * self.intervals.of(*limit).greatest.clamp(0, most)).min(most);
        limits(op).map_or(most, |limits| limits.iter().fold(each.min(most) + 1, repeat))
    }
}
