//! Many updates of few elements would queue up at each. So they go to copies of the targets, which are then combined.

use super::update::BYTES_PER_SWAP;
use super::{Destination, Permute};
use crate::ir::Direction;
use crate::llvm::{Reg, Ty};
use crate::ptx::code::{BLOCK, Monoid, Space, Team, Thread, WARP};
use accel_runtime::gpu::recipe::permute::{HistogramArguments, MergeArguments, UpdateArguments};

/// A zeroed copy of the targets for each warp, in global memory. An element is a word per field, and one that says
/// whether those hold anything, since the operator need have no identity.
struct WarpCopies {
    words: Reg,
    /// How many elements each copy has.
    count: Reg,
    /// The types of the fields, and last that of the flag.
    types: Vec<Ty>,
}

impl WarpCopies {
    fn element(&self, t: &Thread, warp: Reg, offset: Reg) -> Reg {
        t.at(t.int_type(64), self.words, t.times(t.add(t.mul(warp, self.count), offset), self.types.len() as i64))
    }

    /// Returns whether the element holds anything, and its fields.
    fn read(&self, t: &Thread, element: Reg) -> (Reg, Vec<Reg>) {
        let mut fields = t.load_words(element, &self.types);
        (fields.pop().expect("the mark is there"), fields)
    }
}

impl Permute {
    /// Each block fills bins of its own in shared memory, where `room` fit, and then adds those to the targets. If
    /// there is room to spare, each bin has several copies, so that the lanes of a warp neither collide nor share a
    /// bank.
    pub(super) fn histogram(&self, t: &Thread, room: i64, arguments: HistogramArguments<Reg>) {
        let HistogramArguments { size, copies } = arguments;
        let (targets, Some(operator)) = self.parts(t.f) else { unreachable!("bins need an operator") };
        let monoid = Monoid::new(t, operator, Direction::Left);
        let identity = monoid.identity.clone().expect("bins need an identity");
        let scalars = || targets.iter().map(|&target| t.f.scalar(target));
        let bins: Vec<Reg> = scalars().map(|scalar| t.shared(t.stored_type(scalar), room)).collect();
        let count = t.size(targets[0]);
        let thread = t.wide(t.thread());
        let copies = t.narrow(copies);
        let slot = |bin: Reg, copy: Reg| t.wide(t.add(t.mul(t.narrow(bin), copies), t.and(copy, t.plus(copies, -1))));

        // Narrow bins are swapped a 32-bit word at a time, so the last word must be initialised in full.
        let used_slots = t.times(t.div_ceil(t.mul(count, t.wide(copies)), t.i64(BYTES_PER_SWAP)), BYTES_PER_SWAP);
        t.for_range_by(thread, used_slots, t.i64(BLOCK), |slot| {
            for ((scalar, &bins), &neutral) in scalars().zip(&bins).zip(&identity) {
                t.write_scalar(scalar, bins, slot, neutral);
            }
        });
        t.barrier();

        let in_bins = Destination { space: Space::Shared, arrays: &bins, locks: None };
        self.each_element(t, size, Space::Shared, &|keep, offset, values| {
            self.update_together(t, keep, offset, values, |values| {
                self.update(t, in_bins, slot(offset, t.thread()), values)
            });
        });
        t.barrier();

        // A thread combines the copies of a bin, and updates the targets unless the total is the identity.
        t.for_range_by(thread, count, t.i64(BLOCK), |bin| {
            let total = t.vars(&identity);
            t.for_range_by(t.i32(0), copies, t.i32(1), |copy| {
                let read = |(scalar, &bins)| t.read_scalar(scalar, bins, slot(bin, t.add(copy, t.thread())));
                monoid.extend(t, &total, t.bool(true), &scalars().zip(&bins).map(read).collect::<Vec<_>>());
            });
            let total = t.get_all(&total);
            let mut differs = t.bool(false);
            for (&field, &neutral) in total.iter().zip(&identity) {
                differs = t.or(differs, t.not(t.equal(t.bits_of(field), t.bits_of(neutral))));
            }
            t.when(differs, || {
                let in_targets = Destination { space: Space::Global, arrays: &t.uniforms(targets), locks: None };
                self.update(t, in_targets, bin, &total);
            });
        });
    }

    fn warp_copies<'m>(&self, t: &'m Thread, words: Reg) -> (WarpCopies, Monoid<'m>) {
        let (targets, Some(operator)) = self.parts(t.f) else { unreachable!("copies need an operator") };
        let monoid = Monoid::new(t, operator, Direction::Left);
        let types = [&monoid.types[..], &[t.int_type(1)]].concat();
        (WarpCopies { words: t.global(words), count: t.size(targets[0]), types }, monoid)
    }

    /// Each warp updates its own copy. Lanes with the same offset merge their updates first, so this needs no atomics.
    pub(super) fn update_copies(&self, t: &Thread, UpdateArguments { size, copies: words }: UpdateArguments<Reg>) {
        let (copies, monoid) = self.warp_copies(t, words);
        let warp = t.div(t.thread_in_grid(), t.i64(WARP));
        self.each_element(t, size, Space::Global, &|keep, offset, values| {
            self.update_together(t, keep, offset, values, |values| {
                let element = copies.element(t, warp, offset);
                let (is_filled, old) = copies.read(t, element);
                let mut new = monoid.combine_if(t, is_filled, values, &old, values);
                new.push(t.bool(true));
                t.store_words(element, &new);
            });
            t.warp_barrier(t.all_lanes());
        });
    }

    /// Combines the copies into the targets, with one warp for each element.
    pub(super) fn merge_copies(&self, t: &Thread, MergeArguments { warps, copies: words }: MergeArguments<Reg>) {
        let (copies, monoid) = self.warp_copies(t, words);
        let team = Team::new(t, t.i32(WARP), 0);
        let (first, step) = team.in_grid(t);
        t.for_range_by(first, copies.count, step, |offset| {
            let total = t.vars(&t.zeros(&monoid.types));
            let has_any = t.var(t.bool(false));
            t.for_range_by(t.wide(team.rank), warps, t.i64(WARP), |warp| {
                let (is_filled, values) = copies.read(t, copies.element(t, warp, offset));
                t.when(is_filled, || monoid.extend(t, &total, t.get(has_any), &values));
                t.set(has_any, t.or(t.get(has_any), is_filled));
            });
            self.update_together(t, t.get(has_any), offset, &t.get_all(&total), |values| {
                t.guarded(|| self.update_alone(t, offset, values));
            });
        });
    }
}
