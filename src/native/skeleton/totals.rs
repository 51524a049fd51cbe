//! The totals of a reduction at many indices, in memory, for the schedules that take its terms a few at a time.

use super::Skeleton;
use crate::ir::Scalar;
use crate::llvm::{Lanes, Reg, Val, Var};
use crate::schedule::Reduction;

pub struct Totals {
    /// A buffer for each field of the total.
    buffers: Vec<(Scalar, Reg)>,
}

impl Totals {
    pub fn new(s: &Skeleton, reduction: &Reduction, size: Reg) -> Totals {
        let scalars = reduction.totals(s.f).iter().map(|&total| s.f.scalar(total));
        Totals { buffers: scalars.map(|scalar| (scalar, s.scratch(s.times(size, scalar.bytes() as i64)))).collect() }
    }

    pub fn load(&self, s: &Skeleton, place: Val, lanes: Lanes) -> Vec<Reg> {
        let load = |&(scalar, buffer): &(Scalar, Reg)| s.read(scalar, Val::Uniform(buffer), place, lanes);
        s.spread_all(&self.buffers.iter().map(load).collect::<Vec<_>>(), lanes)
    }

    pub fn save(&self, s: &Skeleton, place: Val, totals: &[Reg], lanes: Lanes) {
        for (&(scalar, buffer), &total) in self.buffers.iter().zip(totals) {
            s.write(scalar, Val::Uniform(buffer), place, lanes.wrap(total), lanes);
        }
    }
}

impl Skeleton<'_> {
    /// Binds the carried values of an ordered reduction to its `running` totals. A fold has no carried values.
    pub(super) fn bind_carried_totals(&self, reduction: &Reduction, running: &[Var], lanes: Lanes) {
        for (&carried, total) in reduction.carried(self.f).iter().zip(self.get_all(running)) {
            self.bind(carried, lanes.wrap(total));
        }
    }

    /// The next totals of an ordered reduction, whose term has been emitted.
    pub(super) fn next_totals(&self, reduction: &Reduction, lanes: Lanes) -> Vec<Reg> {
        self.spread_all(&self.values(self.f.yields(reduction.innermost_region(self.f))), lanes)
    }

    /// The totals of `reduction` before its first term. They don't include a fold's seed, which is combined last.
    pub(super) fn initial_totals(&self, reduction: &Reduction, lanes: Lanes) -> Vec<Reg> {
        match reduction.operator(self.f) {
            Some(operator) => self.identity(operator, lanes).expect("a reduction's operator has an identity"),
            None => self.spread_all(&self.values(reduction.initial(self.f).unwrap_or_default()), lanes),
        }
    }
}
