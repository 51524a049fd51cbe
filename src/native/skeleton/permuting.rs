//! What all ways to emit a permute share: updating its targets, and the copies of them that threads keep.

use super::buffers::LINE_BYTES;
use super::jobs::Space;
use super::sweep::{Hooks, Step, Sweep};
use super::versions::Usual;
use super::{Skeleton, suits_lanes};
use crate::analysis::inst_count;
use crate::ir::{Inst, Operator, Region, Scalar, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::schedule::Width;

/// Jobs are cut at multiples of this many elements, which are whole vectors and whole cache lines of any type.
pub const MIN_PIECE: i64 = 64;
/// The copies of the targets may always take this many bytes.
const BYTES_FOR_COPIES: i64 = 6 << 20;
/// A long permute may instead take one byte for every so many updates.
const UPDATES_PER_COPIED_BYTE: i64 = 4;
/// The size of the targets is clamped to this, so that the size of their copies cannot overflow.
const MAX_COPIED_SIZE: i64 = 1 << 40;
/// An operator of at most this many instructions is worth emitting once for each of several updates.
const SMALL_OPERATOR: u64 = 8;
/// The estimated work of passing one update through a batch.
const BATCHING_WORK: i64 = 8;
/// The estimated work of clearing or merging one element of a copy.
const COPY_WORK: i64 = 2;

/// What the element of a permute yields, across the lanes.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    /// Whether to update anything.
    pub is_made: Val,
    pub offset: Val,
    /// A value for each target.
    pub fields: &'a [Val],
}

impl<'a> Update<'a> {
    pub fn of(yields: &'a [Val]) -> Self {
        Update { is_made: yields[0], offset: yields[1], fields: &yields[2..] }
    }

    pub fn offset_and_fields(self) -> impl Iterator<Item = Val> {
        std::iter::once(self.offset).chain(self.fields.iter().copied())
    }
}

/// The offsets in the targets that one thread may update.
#[derive(Clone, Copy)]
pub struct OwnedRange {
    pub start: Reg,
    pub length: Reg,
}

impl OwnedRange {
    /// Those of `lanes` in which `update` is made, and falls in this range.
    pub fn updating_lanes<'l>(self, s: &Skeleton, update: Update, lanes: Lanes<'l>) -> Lanes<'l> {
        let start = s.splat(self.start, lanes.width);
        let length = s.splat(self.length, lanes.width);
        let is_owned = s.to_mask(s.unsigned_less(s.sub(s.spread(update.offset, lanes), start), length), lanes);
        s.restrict(lanes, s.and(s.spread(update.is_made, lanes), is_owned))
    }
}

/// The state of emitting one permute, which the code calls `p`.
pub struct Permuting<'a> {
    pub s: Skeleton<'a>,
    pub inst: Inst,
    pub shape: &'a [Value],
    pub element: Region,
    pub operator: Option<&'a Operator>,
    /// The element type of each target.
    pub scalars: Vec<Scalar>,
    pub targets: Vec<Reg>,
    /// The number of elements in each target.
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

    /// Combines `new` with the elements at `offset`, or overwrites them if there is no operator.
    pub fn update(&self, targets: &[Reg], offset: Val, new: &[Val], lanes: Lanes) {
        let s = &self.s;
        let Some(operator) = self.operator else { return self.write_all(targets, offset, new, lanes) };
        let old = s.spread_all(&self.read_all(targets, offset, lanes), lanes);
        let combined = s.combine(operator, &s.spread_all(new, lanes), &old, lanes);
        self.write_all(targets, offset, &combined.into_iter().map(|reg| lanes.wrap(reg)).collect::<Vec<_>>(), lanes);
    }

    pub fn updates_across_lanes(&self) -> bool {
        self.operator.is_some_and(|operator| suits_lanes(self.s.f, operator))
    }

    pub fn has_small_operator(&self) -> bool {
        self.operator.is_none_or(|operator| inst_count(self.s.f, operator.region) <= SMALL_OPERATOR)
    }

    /// The work of so many `updates`, if they go through batches.
    pub fn batched_work(&self, updates: Reg) -> Reg {
        let s = &self.s;
        s.total_work(updates, s.plus(s.element_work(self.inst), BATCHING_WORK))
    }

    pub fn exceeds_cache(&self) -> Reg {
        self.s.less(self.s.i64(self.s.cpu().cached_targets()), self.size)
    }

    /// The size of one element of all the targets together.
    pub fn element_bytes(&self) -> i64 {
        self.scalars.iter().map(|scalar| scalar.bytes() as i64).sum()
    }

    /// The most memory that the copies may take, in a permute of so many `updates`.
    pub fn bytes_for_copies(&self, updates: Reg) -> Reg {
        let s = &self.s;
        s.max(s.i64(BYTES_FOR_COPIES), s.div(updates, s.i64(UPDATES_PER_COPIED_BYTE)))
    }

    /// The elements from one copy of the targets to the next: whole cache lines, and at least one line between them.
    pub fn copy_stride(&self) -> Reg {
        let s = &self.s;
        let size = s.min(self.size, s.i64(MAX_COPIED_SIZE));
        s.round_down(s.plus(size, 2 * LINE_BYTES - 1), LINE_BYTES)
    }

    /// If they are `wanted`, makes copies of the targets for all but the first of so many `users`, and fills them with
    /// the operator's identity. Returns the address of the first copy of each target.
    pub fn copies(&self, wanted: Reg, users: Reg) -> Vec<Reg> {
        let s = &self.s;
        let copies = s.vars(&self.targets);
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

    /// The arrays that `user` updates. The first user has the targets themselves, and the others have `copies`.
    pub fn targets_of(&self, user: Reg, copies: &[Reg]) -> Vec<Reg> {
        let s = &self.s;
        let start = s.mul(s.plus(user, -1), self.copy_stride());
        let own = |k: usize| s.element_address(self.scalars[k], copies[k], start);
        (0..copies.len()).map(|k| s.select(s.is_zero(user), self.targets[k], own(k))).collect()
    }

    /// Runs `body` on vectors of the numbers below `count`, on all threads. Each number takes `work_each`.
    fn parallel_for(&self, count: Reg, work_each: Reg, body: &dyn Fn(Step)) {
        let s = &self.s;
        let bits = self.scalars.iter().map(|scalar| 8 * scalar.bytes() as u32).max().unwrap_or(64);
        let work = s.total_work(count, work_each);
        s.share(self.inst, Space { shape: &[count], minimum: &[MIN_PIECE], work }, |piece| {
            let has_lanes = self.updates_across_lanes();
            let width = if has_lanes { Width::of_elements(bits, s.cpu().registers()) } else { Width::SCALAR };
            Sweep::bare(*s, width).run(piece.start[0], piece.end[0], Hooks::default(), body);
        });
    }

    fn clear(&self, copies: &[Reg], count: Reg) {
        let s = &self.s;
        let identity = self.operator.and_then(|operator| operator.identity.as_deref()).unwrap_or_default();
        self.parallel_for(count, s.i64(COPY_WORK), &|step| {
            for (&copy, &neutral) in copies.iter().zip(identity) {
                let value = Val::Uniform(s.constant(neutral));
                s.write(neutral.scalar(), Val::Uniform(copy), step.index, value, step.lanes);
            }
        });
    }

    /// Combines the copies into the targets, in the order of their `users`.
    pub fn merge(&self, copies: &[Reg], users: Reg) {
        let s = &self.s;
        let stride = self.copy_stride();
        self.parallel_for(self.size, s.times(users, COPY_WORK), &|step| {
            s.for_range(s.i64(0), s.plus(users, -1), |number| {
                let place = s.shifted(step.index, s.mul(number, stride), step.lanes);
                self.update(&self.targets, step.index, &self.read_all(copies, place, step.lanes), step.lanes);
            });
        });
    }
}
