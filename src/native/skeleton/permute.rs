//! Scatters and histograms. Updates are computed across the lanes into a batch, which a tight loop then applies.
//! Updates that were only read from memory need no batch, unless threads may collide or the targets exceed the cache.
//!
//! | Case | How threads keep out of each other's way |
//! |---|---|
//! | No two updates collide, or any writer may win | They need not. Updates in order also need no batch. |
//! | The operator rounds | They keep to [a fixed order](super::blocked_permute). |
//! | Few targets, and an operator with an identity | Each updates a copy, and the copies are merged. |
//! | Cheap updates and few threads | Each computes them all, and applies those in its part of the targets. |
//! | Otherwise | Atomic instructions, or for tuples a lock around each batch. |

use super::batch::{BATCH, Batch};
use super::generate::MAX_UNALIGNED_ROW;
use super::jobs::{Piece, Space};
use super::permuting::{MIN_PIECE, OwnedRange, Permuting, Update};
use super::sweep::{Hooks, Step, Sweep};
use super::versions::Usual;
use super::{Skeleton, suits_lanes};
use crate::analysis::{Polynomial, Variation, Variety, permute_rounds, region_cost};
use crate::ir::{Inst, MAX_ELEMENTS, Op, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::schedule::Width;
use accel_runtime::native::services::GRAIN;

/// About what an atomic update costs, in the units of [`region_cost`] on all the lanes.
const ATOMIC_COST: i64 = 64;
/// What each thread pays for an update beyond computing it, when the threads divide the targets. A higher cost turns to
/// atomics at fewer threads.
const PARTITION_COST: i64 = 12;
/// The cost of an element is clamped to this, so that multiplying it by the threads cannot overflow.
const MAX_ELEMENT_COST: u64 = 1 << 20;
/// A batched permute with no more work than this runs on one thread, and so needs no copies or atomics.
const MAX_UNSHARED_WORK: i64 = 8 * GRAIN;
/// Updates that need no batch look for cancellation after this many.
const BETWEEN_POLLS: i64 = 1 << 16;

/// How the threads of a batched permute keep out of each other's way. The run decides, and at most one of the last
/// three conditions holds.
#[derive(Clone, Copy)]
struct Sharing {
    /// Whether there are several threads at all.
    is_shared: Reg,
    /// Each thread updates its own copy of the targets.
    has_copies: Reg,
    /// Each thread updates its own part of the targets.
    has_parts: Reg,
    /// The threads use atomic instructions, or a lock.
    is_synchronised: Reg,
}

impl Skeleton<'_> {
    pub(super) fn permute(&self, inst: Inst) {
        let f = self.f;
        let Op::Permute { ref targets, ref shape, element, ref operator, distinct, .. } = *f.op(inst) else {
            unreachable!("this is a permute")
        };
        let size = self.size(targets[0]);
        let permuting = Permuting {
            s: *self,
            inst,
            shape,
            element,
            operator: operator.as_ref(),
            scalars: targets.iter().map(|&target| f.scalar(target)).collect(),
            targets: self.uniforms(targets),
            size,
        };
        // Plain stores to a single target may race, since any of them may win.
        let may_clash = !distinct && (operator.is_some() || targets.len() > 1);
        let offset = f.yields(element)[1];
        let variation = Variation::across_lanes(f, element, f.parameters(element)[shape.len() - 1]);
        let is_in_order = matches!(variation.variety(offset), Variety::Stride(1 | -1));
        let is_strided = distinct
            && Polynomial::within(f, offset, element).atoms().all(|atom| permuting.is_index_or_invariant(atom));
        if is_strided || (is_in_order && !may_clash) {
            permuting.directly(distinct)
        } else if permute_rounds(f, inst) {
            permuting.in_blocks(is_in_order)
        } else {
            permuting.in_batches(may_clash)
        }
        self.bind_uniform(f.results(inst), &permuting.targets);
    }
}

impl Permuting<'_> {
    fn is_index_or_invariant(&self, value: Value) -> bool {
        let f = self.s.f;
        f.defining_region(value) != self.element || f.parameters(self.element).contains(&value)
    }

    /// Whether all lanes update, with offsets and values that take a load each, and by a small operator.
    fn has_cheap_updates(&self, update: Update, lanes: Lanes) -> Reg {
        let s = &self.s;
        let is_cheap = lanes.mask.is_none()
            && update.offset_and_fields().all(|value| s.can_reload_lanes(value))
            && self.has_small_operator();
        match update.is_made {
            Val::Uniform(is_made) if is_cheap => is_made,
            _ => s.bool(false),
        }
    }

    fn update_each_lane(&self, targets: &[Reg], update: Update, lanes: Lanes) {
        for lane in 0..lanes.width {
            let of_lane = |value: Val| Val::Uniform(self.s.reload_lane(value, lane));
            let offset = of_lane(update.offset);
            let fields: Vec<Val> = update.fields.iter().copied().map(of_lane).collect();
            self.update(targets, offset, &fields, Lanes::SCALAR);
        }
    }

    /// The [`Space::minimum`] for the permute's own axes.
    fn minimum(&self) -> Vec<i64> {
        [vec![1; self.shape.len() - 1], vec![MIN_PIECE]].concat()
    }

    /// The offset that the current row starts at, if its elements go to consecutive places and it may be long.
    fn row_start(&self) -> Option<Reg> {
        let (s, f) = (&self.s, self.s.f);
        let indices = f.parameters(self.element);
        let last = indices.len() - 1;
        let offset = Polynomial::within(f, f.yields(self.element)[1], self.element);
        let (stride, start) = offset.linear_in(indices[last])?;
        let is_consecutive =
            stride.as_number() == Some(1) && start.atoms().all(|atom| self.is_index_or_invariant(atom));
        let may_be_long = s.intervals.of(self.shape[last]).greatest > MAX_UNALIGNED_ROW.into();
        if !is_consecutive || !may_be_long {
            return None;
        }
        Some(s.polynomial(&start))
    }

    /// Applies each vector of updates as soon as it is computed.
    fn directly(&self, distinct: bool) {
        let s = &self.s;
        let last = self.shape.len() - 1;
        let (extents, extent) = s.collapse_all_axes(self.shape, self.element);
        let width = if self.operator.is_none_or(|operator| suits_lanes(s.f, operator)) {
            s.width(self.element, last)
        } else {
            Width::SCALAR
        };
        let width = width.fitted(extents[last].known());
        let work = s.total_work(s.product(&extents), s.element_work(self.inst));
        // Rows that may collide are shared out by columns, so that the same row comes last in every one.
        let mut minimum = self.minimum();
        minimum[..last].fill(if distinct { 1 } else { MAX_ELEMENTS });
        s.share(self.inst, Space { shape: &extents, minimum: &minimum, work }, |piece| {
            let sweep = Sweep::new(*s, self.element, last, extent, width);
            s.each_row(piece, &|index| {
                sweep.enter(index);
                let peel = self.row_start().map(|row_start| {
                    move |position: Reg| {
                        let address = s.element_address(self.scalars[0], self.targets[0], s.add(row_start, position));
                        s.alignment_peel_at(self.scalars[0], address, piece.bounds(last).length(s), width)
                    }
                });
                s.in_strips(piece, BETWEEN_POLLS, |start, end| {
                    s.poll();
                    let hooks = Hooks { peel: peel.as_ref().map(|peel| peel as _), ..Hooks::default() };
                    sweep.run(start, end, hooks, &|step| {
                        self.update_where_made(Update::of(&sweep.element(step)), step.lanes);
                    });
                });
            });
        });
    }

    fn update_where_made(&self, update: Update, mut lanes: Lanes) {
        let s = &self.s;
        let is_any_made = match update.is_made {
            Val::Uniform(is_made) => is_made,
            mask => {
                lanes = s.restrict(lanes, mask.reg());
                s.any(s.active(lanes))
            }
        };
        s.when(is_any_made, || self.update(&self.targets, update.offset, update.fields, lanes));
    }

    /// Picks among the last three rows of the module's table.
    fn choose_sharing(&self, may_clash: bool, updates: Reg, threads: Reg, work: Reg) -> Sharing {
        let s = &self.s;
        let may_share = s.bool(!s.stays_inline(self.inst));
        let is_worth_sharing = s.and(s.less(s.i64(1), threads), s.less(s.i64(MAX_UNSHARED_WORK), work));
        let is_shared = s.and(may_share, is_worth_sharing);

        let copied_elements = s.mul(self.copy_stride(), s.plus(threads, -1));
        let copied_bytes = s.times(copied_elements, self.element_bytes());
        let copies_pay = s.at_most(copied_elements, updates);
        let copies_fit = s.at_most(copied_bytes, self.bytes_for_copies(updates));
        let are_copies_small = s.and(copies_pay, copies_fit);
        let has_identity = self.operator.is_some_and(|operator| operator.identity.is_some());
        let clashes = s.and(is_shared, s.bool(may_clash));
        let has_copies = s.and(s.bool(has_identity), s.and(clashes, are_copies_small));

        let cost_per_thread = region_cost(s.f, self.element).min(MAX_ELEMENT_COST) as i64 + PARTITION_COST;
        let beats_atomics = s.at_most(s.times(threads, cost_per_thread), s.i64(ATOMIC_COST));
        let has_parts = s.and(s.and(clashes, s.not(has_copies)), beats_atomics);
        let is_synchronised = s.and(clashes, s.not(s.or(has_copies, has_parts)));
        Sharing { is_shared, has_copies, has_parts, is_synchronised }
    }

    fn in_batches(&self, may_clash: bool) {
        let s = &self.s;
        let zero = s.i64(0);
        let (extents, extent) = s.collapse_all_axes(self.shape, self.element);
        let updates = s.product(&extents);
        let threads = s.threads();
        let work = self.batched_work(updates);
        let sharing = self.choose_sharing(may_clash, updates, threads, work);
        let copies = self.copies(sharing.has_copies, threads);
        let lock = s.words(&[zero]);

        // The job's first axis is the parts, of which there may be only one.
        let parts = s.select(sharing.has_parts, threads, s.i64(1));
        let work = s.select(sharing.has_parts, s.times(parts, GRAIN), s.select(sharing.is_shared, work, zero));
        let shape = [&[parts], &extents[..]].concat();
        let minimum = [vec![1], self.minimum()].concat();
        s.share(self.inst, Space { shape: &shape, minimum: &minimum, work }, |piece| {
            let targets = self.targets_of(s.select(sharing.has_copies, piece.worker, zero), &copies);
            let part_length = s.div_ceil(self.size, parts);
            let owned = OwnedRange {
                start: s.mul(piece.start[0], part_length),
                length: s.mul(piece.bounds(0).length(s), part_length),
            };
            let source = Piece { worker: piece.worker, start: piece.start[1..].to_vec(), end: piece.end[1..].to_vec() };
            self.batched_piece(&source, extent, sharing, Destination { targets: &targets, owned, lock });
        });
        s.either_version(sharing.has_copies, Usual::Both, || self.merge(&copies, threads), || ());
    }

    /// Computes and applies the updates of one thread's `piece` of the index space. `extent` is as for [`Sweep::new`].
    fn batched_piece(&self, piece: &Piece, extent: Option<Value>, sharing: Sharing, destination: Destination) {
        let s = &self.s;
        let Sharing { has_parts, is_synchronised, .. } = sharing;
        let Destination { targets, owned, lock } = destination;
        let zero = s.i64(0);
        let batch = Batch::new(self);
        let apply = s.closure("apply", |arguments| {
            let count = s.load(zero.ty(), arguments);
            s.when(self.exceeds_cache(), || batch.prefetch(targets, count));
            s.either(is_synchronised, || batch.apply_shared(count, lock), || batch.apply(targets, count));
        });
        let flush = || {
            s.invoke(apply, s.words(&[s.get(batch.count)]));
            s.set(batch.count, zero);
        };
        s.when(batch.uses_snapshot(), flush);
        let needs_batch = s.or(s.or(is_synchronised, has_parts), batch.uses_snapshot());
        let may_skip_batch = s.not(s.or(needs_batch, self.exceeds_cache()));
        let take = |step: Step, update: Update| {
            // Lanes that update a row cannot collide with each other, and need no batch if no other thread can.
            let is_private_row = match (update.is_made, update.offset) {
                (Val::Uniform(is_made), Val::Linear { stride: 1, .. }) if self.updates_across_lanes() => {
                    s.and(is_made, s.not(s.or(is_synchronised, has_parts)))
                }
                _ => s.bool(false),
            };
            let as_vector = || self.update(targets, update.offset, update.fields, step.lanes);
            let by_lane = || self.update_each_lane(targets, update, step.lanes);
            let through_batch = || batch.add(step, update, has_parts, owned);
            s.either(is_private_row, as_vector, || {
                s.either(s.and(may_skip_batch, self.has_cheap_updates(update, step.lanes)), by_lane, through_batch)
            });
        };
        let last = self.shape.len() - 1;
        let sweep = Sweep::new(*s, self.element, last, extent, s.width(self.element, last).unrolled(1));
        s.each_row(piece, &|index| {
            sweep.enter(index);
            s.in_strips(piece, BATCH, |start, end| {
                sweep.run(start, end, Hooks::default(), &|step| take(step, Update::of(&sweep.element(step))));
                s.when(s.at_most(s.i64(BATCH), s.get(batch.count)), flush);
                s.poll();
            });
        });
        flush();
    }
}

/// Where one thread of a batched permute applies its updates.
struct Destination<'a> {
    /// The targets, or this thread's copy of them.
    targets: &'a [Reg],
    owned: OwnedRange,
    /// The address of the word that guards targets which atomic instructions cannot update.
    lock: Reg,
}
