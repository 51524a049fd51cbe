//! Estimates of work, in simple instructions. They decide how finely a job is cut.
//!
//! Most estimates are emitted as code, because they depend on extents that only the run knows.

use super::Skeleton;
use super::jobs::MIN_SHARED_WORK;
use crate::analysis::{TYPICAL_TRIPS, inst_cost, is_loop};
use crate::ir::{Inst, Op, Region, Value};
use crate::llvm::Reg;
use crate::schedule::Processor;

/// Each factor of an estimate is clamped to this, so that the product of two cannot overflow.
pub const MAX_FACTOR: i64 = 1 << 31;
/// The trips that are assumed of a `while` loop. A higher guess shares smaller jobs among the threads.
const UNBOUNDED_TRIPS: i64 = 4 * TYPICAL_TRIPS as i64;
/// A kernel and its closures may start jobs, which is two open functions. Deeper closures may not.
const MAX_SHARING_DEPTH: usize = 2;

/// The extents that `op` repeats its regions over, or `None` if nothing bounds its trips.
fn limits(op: &Op) -> Option<&[Value]> {
    match op {
        Op::Loop { trips, .. } => trips.as_ref().map(std::slice::from_ref),
        Op::If { .. } => Some(&[]),
        _ => op.space(),
    }
}

impl Skeleton<'_> {
    fn clamp_factor(&self, factor: Reg) -> Reg {
        self.min(factor, self.i64(MAX_FACTOR))
    }

    /// The work of `count` elements.
    pub(super) fn total_work(&self, count: Reg, each: Reg) -> Reg {
        self.mul(self.clamp_factor(count), each)
    }

    /// The work of one element of the parallel operation `inst`.
    pub(super) fn element_work(&self, inst: Inst) -> Reg {
        let f = self.f;
        let regions = f.op(inst).regions();
        let mut work = self.i64(f.results(inst).len() as i64 + 1);
        for &region in &regions {
            work = self.add(work, self.region_work(region, region));
        }
        for &row in f.yields(regions[0]) {
            if f.is_array(row) {
                work = self.add(work, self.clamp_factor(self.size(row)));
            }
        }
        self.clamp_factor(work)
    }

    /// The work of one trip of a sequential loop.
    pub(super) fn trip_work(&self, body: Region) -> Reg {
        self.times(self.clamp_factor(self.region_work(body, body)), Processor::SCALAR_COST)
    }

    /// The estimate is computed ahead of `scope`, so it cannot use the values that are defined in there.
    fn region_work(&self, region: Region, scope: Region) -> Reg {
        let f = self.f;
        let (loops, plain): (Vec<Inst>, Vec<Inst>) =
            f.insts(region).iter().partition(|&&inst| f.contains(inst, &is_loop));
        let plain_cost: u64 = plain.into_iter().map(|inst| inst_cost(f, inst)).sum();
        let mut work = self.i64(plain_cost as i64);
        for inst in loops {
            work = self.add(work, self.loop_work(inst, scope));
        }
        work
    }

    /// The work of `inst`, which is a loop or contains one.
    fn loop_work(&self, inst: Inst, scope: Region) -> Reg {
        let op = self.f.op(inst);
        let mut per_trip = self.i64(1);
        for nested in op.regions() {
            per_trip = self.add(per_trip, self.region_work(nested, scope));
        }
        let mut trip_counts = vec![self.i64(UNBOUNDED_TRIPS)];
        if let Some(limits) = limits(op) {
            trip_counts = limits.iter().map(|&limit| self.estimated_trips(limit, scope)).collect();
        }
        let mut work = self.clamp_factor(per_trip);
        for trips in trip_counts {
            work = self.clamp_factor(self.mul(work, trips));
        }
        work
    }

    fn estimated_trips(&self, limit: Value, scope: Region) -> Reg {
        if self.f.defined_in(limit, scope) {
            self.i64(self.intervals.of(limit).greatest.clamp(0, TYPICAL_TRIPS.into()) as i64)
        } else {
            self.clamp(self.uniform(limit), self.i64(0), self.i64(MAX_FACTOR))
        }
    }

    /// Whether all indices of `inst` take about as long as each other.
    pub(super) fn has_even_work(&self, inst: Inst) -> bool {
        let f = self.f;
        let body = f.op(inst).regions()[0];
        let may_vary = |op: &Op| match *op {
            Op::If { then, otherwise, .. } => {
                f.region_contains(then, &is_loop) || f.region_contains(otherwise, &is_loop)
            }
            Op::While(_) => true,
            _ => is_loop(op) && limits(op).is_none_or(|limits| limits.iter().any(|&limit| f.defined_in(limit, body))),
        };
        !f.region_contains(body, &may_vary)
    }

    /// Whether `inst` gets no job of its own, because it is nested too deeply or is always too small to share.
    pub(super) fn stays_inline(&self, inst: Inst) -> bool {
        self.depth() > MAX_SHARING_DEPTH || self.max_work(inst) < MIN_SHARED_WORK.into()
    }

    /// A bound on the work of `inst` that is known at compile time.
    fn max_work(&self, inst: Inst) -> i128 {
        let f = self.f;
        let op = f.op(inst);
        let ceiling = i128::from(MAX_FACTOR);
        if !f.contains(inst, &is_loop) {
            return inst_cost(f, inst).into();
        }
        let per_trip: i128 =
            op.regions().iter().flat_map(|&region| f.insts(region)).map(|&inst| self.max_work(inst)).sum();
        let Some(limits) = limits(op) else { return ceiling };
        let mut work = per_trip.min(ceiling) + 1;
        for &limit in limits {
            let trips = self.intervals.of(limit).greatest.clamp(0, ceiling);
            work = (work * trips).min(ceiling);
        }
        work
    }
}
