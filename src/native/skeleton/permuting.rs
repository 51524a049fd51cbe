//! What all ways to emit a permute share: updating its targets, and the copies of them that threads keep.

use super::jobs::Space;
use super::sweep::{Hooks, Step, Sweep};
use super::versions::Usual;
use super::{Skeleton, suits_lanes};
use crate::ir::{Inst, Operator, Region, Scalar, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::schedule::Width;

/// The copies may always take this much, and beyond it a byte for every four updates.
pub const COPIES_BYTES: i64 = 6 << 20;
/// An operator of so few instructions is worth a copy for each of several updates.
pub const SMALL_OPERATOR: u64 = 8;

pub struct Permuting<'a> {
    pub s: Skeleton<'a>,
    pub inst: Inst,
    pub shape: &'a [Value],
    pub element: Region,
    pub operator: Option<&'a Operator>,
    pub scalars: Vec<Scalar>,
    pub targets: Vec<Reg>,
    /// Of each target.
    pub size: Reg,
}

impl Permuting<'_> {
    /// The fields at `offset` in `arrays`, which are like the targets.
    pub fn read_all(&self, arrays: &[Reg], offset: Val, lanes: Lanes) -> Vec<Val> {
        let read = |(&scalar, &array): (&Scalar, &Reg)| self.s.read(scalar, Val::Uniform(array), offset, lanes);
        self.scalars.iter().zip(arrays).map(read).collect()
    }

    pub fn write_all(&self, arrays: &[Reg], offset: Val, fields: &[Val], lanes: Lanes) {
        for ((&scalar, &array), &field) in self.scalars.iter().zip(arrays).zip(fields) {
            self.s.write(scalar, Val::Uniform(array), offset, field, lanes);
        }
    }

    pub fn update(&self, targets: &[Reg], offset: Val, new: &[Val], lanes: Lanes) {
        let (s, Some(operator)) = (&self.s, self.operator) else { return self.write_all(targets, offset, new, lanes) };
        let old = s.spread_all(&self.read_all(targets, offset, lanes), lanes);
        let combined = s.combine(operator, &s.spread_all(new, lanes), &old, lanes);
        self.write_all(targets, offset, &combined.into_iter().map(|reg| lanes.wrap(reg)).collect::<Vec<_>>(), lanes);
    }

    pub fn updates_across_lanes(&self) -> bool {
        self.operator.is_some_and(|operator| suits_lanes(self.s.f, operator))
    }

    pub fn exceeds_cache(&self) -> Reg {
        self.s.less(self.s.i64(self.s.cpu().cached_targets()), self.size)
    }

    /// Of all its fields.
    pub fn element_bytes(&self) -> i64 {
        self.scalars.iter().map(|scalar| scalar.bytes() as i64).sum()
    }

    /// The elements from one copy of the targets to the next. Each starts on a cache line of its own.
    pub fn copy_stride(&self) -> Reg {
        self.s.and(self.s.plus(self.s.min(self.size, self.s.i64(1 << 40)), 127), self.s.i64(-64))
    }

    /// If they are `wanted`: neutral copies of the targets for all but the first of so many `users`.
    pub fn copies(&self, wanted: Reg, users: Reg) -> Vec<Reg> {
        let (s, copies) = (&self.s, self.s.vars(&self.targets));
        let make = || {
            let count = s.mul(self.copy_stride(), s.plus(users, -1));
            for (&copy, scalar) in copies.iter().zip(&self.scalars) {
                s.set(copy, s.scratch(s.times(count, scalar.bytes() as i64)));
            }
            self.clear(&s.get_all(&copies), count);
        };
        s.either_version(wanted, Usual::Both, make, || ());
        s.get_all(&copies)
    }

    /// What that user of `copies` updates. The first has the targets themselves.
    pub fn targets_of(&self, user: Reg, copies: &[Reg]) -> Vec<Reg> {
        let s = &self.s;
        let start = s.mul(s.plus(user, -1), self.copy_stride());
        let own = |k: usize| s.element_address(self.scalars[k], copies[k], start);
        (0..copies.len()).map(|k| s.select(s.is_zero(user), self.targets[k], own(k))).collect()
    }

    /// Runs `body` on vectors of the numbers below `count`, each of which takes `each` work.
    fn over(&self, count: Reg, each: Reg, body: &dyn Fn(Step)) {
        let s = &self.s;
        let bits = self.scalars.iter().map(|scalar| 8 * scalar.bytes() as u32).max().unwrap_or(64);
        s.share(self.inst, Space { shape: &[count], minimum: &[64], work: s.total_work(count, each) }, |piece| {
            let is_plain = self.updates_across_lanes();
            let width = if is_plain { Width::of_elements(bits, s.cpu().registers()) } else { Width::SCALAR };
            Sweep::bare(*s, width).run(piece.start[0], piece.end[0], Hooks::default(), body);
        });
    }

    fn clear(&self, copies: &[Reg], count: Reg) {
        let (s, identity) = (&self.s, self.operator.iter().flat_map(|operator| operator.identity.iter().flatten()));
        self.over(count, s.i64(2), &|step| {
            for (&copy, &neutral) in copies.iter().zip(identity.clone()) {
                s.write(
                    neutral.scalar(),
                    Val::Uniform(copy),
                    step.index,
                    Val::Uniform(s.constant(neutral)),
                    step.lanes,
                );
            }
        });
    }

    /// Combines the copies into the targets, in the order of their `users`.
    pub fn merge(&self, copies: &[Reg], users: Reg) {
        let (s, stride) = (&self.s, self.copy_stride());
        self.over(self.size, s.times(users, 2), &|step| {
            s.count(s.i64(0), s.plus(users, -1), |number| {
                let place = s.shifted(step.index, s.mul(number, stride), step.lanes);
                self.update(&self.targets, step.index, &self.read_all(copies, place, step.lanes), step.lanes);
            });
        });
    }
}
