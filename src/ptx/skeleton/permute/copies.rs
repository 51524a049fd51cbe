//! Many updates of few elements would queue up at each. So they go to copies of the targets, which are then combined.

use super::Permute;
use crate::ir::Direction;
use crate::llvm::{Reg, Ty};
use crate::ptx::code::{BLOCK, Monoid, Space, Team, Thread, WARP};
use accel_runtime::gpu::recipe::permute::{HistogramArguments, MergeArguments, UpdateArguments};

/// A zeroed copy of the targets for each warp, in global memory. An element is a word per field, and one that says
/// whether those hold anything, since the operator need have no identity.
struct WarpCopies {
    words: Reg,
    count: Reg,
    types: Vec<Ty>,
}

impl WarpCopies {
    fn element(&self, t: &Thread, warp: Reg, offset: Reg) -> Reg {
        t.at(t.int_type(64), self.words, t.times(t.add(t.mul(warp, self.count), offset), self.types.len() as i64))
    }

    fn read(&self, t: &Thread, element: Reg) -> (Reg, Vec<Reg>) {
        let mut fields = t.load_words(element, &self.types);
        (fields.pop().expect("the mark is there"), fields)
    }
}

impl Permute {
    /// Each block fills bins of its own, and then adds those to the targets. Where there is room, each bin has
    /// `copies`, so that the lanes of a warp neither meet nor share a bank.
    pub(super) fn histogram(
        &self,
        t: &Thread,
        room: i64,
        HistogramArguments { size, copies }: HistogramArguments<Reg>,
    ) {
        let (targets, Some(operator)) = self.parts(t.f) else { unreachable!("bins need an operator") };
        let monoid = Monoid::new(t, operator, Direction::Left);
        let identity = monoid.identity.clone().expect("bins need an identity");
        let scalars = || targets.iter().map(|&target| t.f.scalar(target));
        let bins: Vec<Reg> = scalars().map(|scalar| t.shared(t.stored_type(scalar), room)).collect();
        let (count, thread) = (t.size(targets[0]), t.wide(t.thread()));
        let copies = t.narrow(copies);
        let slot = |bin: Reg, copy: Reg| t.wide(t.add(t.mul(t.narrow(bin), copies), t.and(copy, t.plus(copies, -1))));
        // Whole words, since narrow bins are swapped a word at a time.
        t.step(thread, t.times(t.div_ceil(t.mul(count, t.wide(copies)), t.i64(4)), 4), t.i64(BLOCK), |slot| {
            scalars()
                .zip(&bins)
                .zip(&identity)
                .for_each(|((scalar, &bins), &neutral)| t.write_scalar(scalar, bins, slot, neutral));
        });
        t.barrier();
        self.each_element(t, size, Space::Shared, &|keep, offset, values| {
            self.update_together(t, keep, offset, values, |values| {
                self.update(t, Space::Shared, &bins, slot(offset, t.thread()), values, None)
            });
        });
        t.barrier();
        t.step(thread, count, t.i64(BLOCK), |bin| {
            let total = t.vars(&identity);
            t.step(t.i32(0), copies, t.i32(1), |copy| {
                let read = |(scalar, &bins)| t.read_scalar(scalar, bins, slot(bin, t.add(copy, t.thread())));
                monoid.extend(t, &total, t.bool(true), &scalars().zip(&bins).map(read).collect::<Vec<_>>());
            });
            let total = t.get_all(&total);
            let differs = total.iter().zip(&identity).map(|(&a, &b)| t.not(t.equal(t.bits_of(a), t.bits_of(b))));
            t.when(differs.fold(t.bool(false), |a, b| t.or(a, b)), || {
                self.update(t, Space::Global, &t.uniforms(targets), bin, &total, None)
            });
        });
    }

    fn warp_copies<'m>(&self, t: &'m Thread, words: Reg) -> (WarpCopies, Monoid<'m>) {
        let (targets, Some(operator)) = self.parts(t.f) else { unreachable!("copies need an operator") };
        let monoid = Monoid::new(t, operator, Direction::Left);
        let types = [&monoid.types[..], &[t.int_type(1)]].concat();
        (WarpCopies { words: t.global(words), count: t.size(targets[0]), types }, monoid)
    }

    /// After merging, no two lanes of a warp meet, so a warp needs no atomics for its copy.
    pub(super) fn update_copies(&self, t: &Thread, UpdateArguments { size, copies: words }: UpdateArguments<Reg>) {
        let (copies, monoid) = self.warp_copies(t, words);
        let warp = t.div(t.thread_in_grid(), t.i64(WARP));
        self.each_element(t, size, Space::Global, &|keep, offset, values| {
            self.update_together(t, keep, offset, values, |values| {
                let element = copies.element(t, warp, offset);
                let (is_filled, old) = copies.read(t, element);
                t.store_words(
                    element,
                    &[monoid.combine_if(t, is_filled, values, &old, values), vec![t.bool(true)]].concat(),
                );
            });
            t.warp_barrier(t.i32(-1));
        });
    }

    /// A warp takes each element of the targets.
    pub(super) fn merge_copies(&self, t: &Thread, MergeArguments { warps, copies: words }: MergeArguments<Reg>) {
        let ((copies, monoid), team) = (self.warp_copies(t, words), Team::new(t, t.i32(WARP), 0));
        let (first, step) = team.in_grid(t);
        t.step(first, copies.count, step, |offset| {
            let (total, has_any) = (t.vars(&t.zeros(&monoid.types)), t.var(t.bool(false)));
            t.step(t.wide(team.rank), warps, t.i64(WARP), |warp| {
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
