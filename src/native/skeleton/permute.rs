//! Scatters and histograms. Updates are computed across the lanes into a batch, which a tight loop then applies.
//! Those that were only read from memory need none, unless threads may meet or the targets are beyond the cache.
//!
//! | Case | How threads keep out of each other's way |
//! |---|---|
//! | No two updates meet, or any writer may win | They need not. Updates in order also need no batch. |
//! | The operator rounds | They keep to [a fixed order](super::blocked_permute). |
//! | Few targets, and an operator with an identity | Each updates a copy, and the copies are merged. |
//! | Cheap updates and few threads | Each computes them all, and applies those in its part of the targets. |
//! | Otherwise | Atomic instructions, or for tuples a lock around each batch. |

use super::batch::{BATCH, Batch};
use super::jobs::{Piece, Space};
use super::permuting::{COPIES_BYTES, Permuting, SMALL_OPERATOR};
use super::sweep::{Hooks, Sweep};
use super::versions::Usual;
use super::{Skeleton, suits_lanes};
use crate::analysis::{Polynomial, Variation, Variety, inst_count, permute_rounds, region_cost};
use crate::ir::{Inst, MAX_ELEMENTS, Op, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::schedule::Width;
use accel_runtime::native::services::GRAIN;

/// About what an atomic update costs, in the units of [`region_cost`] on all the lanes.
const ATOMIC_COST: i64 = 64;
/// Rows that are known to be no longer than this are not worth the code that aligns them.
const LONG_ROW: i64 = 1024;
/// Updates that need no batch look for cancellation after this many.
const BETWEEN_POLLS: i64 = 1 << 16;

impl Skeleton<'_> {
    pub(super) fn permute(&self, inst: Inst) {
        let f = self.f;
        let Op::Permute { targets, shape, element, operator, distinct, .. } = f.op(inst) else {
            unreachable!("this is a permute")
        };
        let (scalars, size) = (targets.iter().map(|&target| f.scalar(target)).collect(), self.size(targets[0]));
        let permuting = Permuting {
            s: *self,
            inst,
            shape,
            element: *element,
            operator: operator.as_ref(),
            scalars,
            targets: self.uniforms(targets),
            size,
        };
        let may_clash = !*distinct && (operator.is_some() || targets.len() > 1);
        let variation = Variation::of(f, *element, f.parameters(*element)[shape.len() - 1], true);
        let is_in_order = matches!(variation.variety(f.yields(*element)[1]), Variety::Stride(1 | -1));
        let is_index = |atom: Value| f.home(atom) != *element || f.parameters(*element).contains(&atom);
        let is_strided = *distinct && Polynomial::within(f, f.yields(*element)[1], *element).atoms().all(is_index);
        if is_in_order && !may_clash || is_strided {
            permuting.directly(*distinct)
        } else if permute_rounds(f, inst) {
            permuting.in_blocks(is_in_order)
        } else {
            permuting.in_batches(may_clash)
        }
        self.bind_uniform(f.results(inst), &permuting.targets);
    }
}

impl Permuting<'_> {
    /// Whether all lanes update, with offsets and values that take a load each, and by a small operator.
    fn has_cheap_updates(&self, yields: &[Val], lanes: Lanes) -> Reg {
        let s = &self.s;
        let is_cheap = lanes.mask.is_none()
            && yields[1..].iter().all(|&value| s.has_cheap_lanes(value))
            && self.operator.is_none_or(|operator| inst_count(s.f, operator.region) <= SMALL_OPERATOR);
        match yields[0] {
            Val::Uniform(keep) if is_cheap => keep,
            _ => s.bool(false),
        }
    }

    fn update_each_lane(&self, targets: &[Reg], yields: &[Val], lanes: Lanes) {
        for lane in 0..lanes.width {
            let own: Vec<Val> = yields[1..].iter().map(|&value| Val::Uniform(self.s.cheap_lane(value, lane))).collect();
            self.update(targets, own[0], &own[1..], Lanes::SCALAR);
        }
    }

    fn minimum(&self) -> Vec<i64> {
        [vec![1; self.shape.len() - 1], vec![64]].concat()
    }

    /// The offset that the current row starts at, if its elements go to consecutive places and it may be long.
    fn row_start(&self) -> Option<Reg> {
        let (s, f, index) = (&self.s, self.s.f, self.s.f.parameters(self.element));
        let offset = Polynomial::within(f, f.yields(self.element)[1], self.element);
        let (stride, start) = offset.linear_in(index[index.len() - 1])?;
        let is_known = |atom: Value| f.home(atom) != self.element || index.contains(&atom);
        let may_be_long = s.intervals.of(self.shape[index.len() - 1]).greatest > LONG_ROW.into();
        if stride.as_number() != Some(1) || !start.atoms().all(is_known) || !may_be_long {
            return None;
        }
        Some(s.polynomial(&start))
    }

    fn directly(&self, distinct: bool) {
        let (s, last) = (&self.s, self.shape.len() - 1);
        let (extents, extent) = s.collapsed(self.shape, self.element);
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
            let (start, end) = (piece.start[last], piece.end[last]);
            s.each_row(piece, &|index| {
                sweep.enter(index);
                let skew = self.row_start().map(|row| {
                    move |position: Reg| {
                        let address = s.element_address(self.scalars[0], self.targets[0], s.add(row, position));
                        s.skew_at(self.scalars[0], address, s.sub(end, start), width)
                    }
                });
                s.in_strips(piece, BETWEEN_POLLS, |start, end| {
                    s.poll();
                    let hooks = Hooks { skew: skew.as_ref().map(|skew| skew as _), ..Hooks::default() };
                    sweep.run(start, end, hooks, &|step| {
                        let yields = sweep.element(step);
                        let (lanes, any) = match yields[0] {
                            Val::Uniform(keep) => (step.lanes, keep),
                            keep => {
                                let lanes = s.restrict(step.lanes, keep.reg());
                                (lanes, s.any(s.active(lanes)))
                            }
                        };
                        s.when(any, || self.update(&self.targets, yields[1], &yields[2..], lanes));
                    });
                });
            });
        });
    }

    fn in_batches(&self, may_clash: bool) {
        let (s, zero) = (&self.s, self.s.i64(0));
        let (extents, extent) = s.collapsed(self.shape, self.element);
        let (updates, threads) = (s.product(&extents), s.threads());
        let work = s.total_work(updates, s.plus(s.element_work(self.inst), 8));
        let is_shared =
            s.and(s.bool(!s.stays_inline(self.inst)), s.and(s.less(s.i64(1), threads), s.less(s.i64(8 * GRAIN), work)));

        let copied = s.mul(self.copy_stride(), s.plus(threads, -1));
        let bytes = s.times(copied, self.element_bytes());
        let is_small =
            s.and(s.at_most(copied, updates), s.at_most(bytes, s.max(s.i64(COPIES_BYTES), s.div(updates, s.i64(4)))));
        let identity = self.operator.and_then(|operator| operator.identity.as_ref());
        let clashes = s.and(is_shared, s.bool(may_clash));
        let has_copies = s.and(s.bool(identity.is_some()), s.and(clashes, is_small));
        let is_cheap =
            s.at_most(s.times(threads, region_cost(s.f, self.element).min(1 << 20) as i64 + 12), s.i64(ATOMIC_COST));
        let has_parts = s.and(s.and(clashes, s.not(has_copies)), is_cheap);
        let collides = s.and(clashes, s.not(s.or(has_copies, has_parts)));

        let (copies, lock) = (self.copies(has_copies, threads), s.words(&[zero]));
        let parts = s.select(has_parts, threads, s.i64(1));
        let work = s.select(has_parts, s.times(parts, GRAIN), s.select(is_shared, work, zero));
        let (shape, minimum) = ([&[parts], &extents[..]].concat(), [vec![1], self.minimum()].concat());
        s.share(self.inst, Space { shape: &shape, minimum: &minimum, work }, |piece| {
            let targets = self.targets_of(s.select(has_copies, piece.worker, zero), &copies);
            let part = s.div_ceil(self.size, parts);
            let owned = [s.mul(piece.start[0], part), s.mul(s.sub(piece.end[0], piece.start[0]), part)];
            let batch = Batch::new(self);
            let apply = s.closure("apply", |count| {
                let count = s.load(zero.ty(), count);
                s.when(self.exceeds_cache(), || batch.prefetch(&targets, count));
                s.either(collides, || batch.apply_shared(count, lock), || batch.apply(&targets, count));
            });
            let flush = || {
                s.invoke(apply, s.words(&[s.get(batch.count)]));
                s.set(batch.count, zero);
            };
            s.when(batch.sifts(), flush);
            let needs_batch = s.or(s.or(collides, has_parts), batch.sifts());
            let is_near = s.not(s.or(needs_batch, self.exceeds_cache()));
            let last = self.shape.len() - 1;
            let sweep = Sweep::new(*s, self.element, last, extent, s.width(self.element, last).unrolled(1));
            let piece = Piece { worker: piece.worker, start: piece.start[1..].to_vec(), end: piece.end[1..].to_vec() };
            s.each_row(&piece, &|index| {
                sweep.enter(index);
                s.in_strips(&piece, BATCH, |start, end| {
                    sweep.run(start, end, Hooks::default(), &|step| {
                        let yields = sweep.element(step);
                        // Lanes that update a row cannot meet each other, and need no batch if no other thread can.
                        let is_direct = match yields[..2] {
                            [Val::Uniform(keep), Val::Linear { stride: 1, .. }] if self.updates_across_lanes() => {
                                s.and(keep, s.not(s.or(collides, has_parts)))
                            }
                            _ => s.bool(false),
                        };
                        s.either(
                            is_direct,
                            || self.update(&targets, yields[1], &yields[2..], step.lanes),
                            || {
                                s.either(
                                    s.and(is_near, self.has_cheap_updates(&yields, step.lanes)),
                                    || self.update_each_lane(&targets, &yields, step.lanes),
                                    || batch.add(step, &yields, has_parts, owned),
                                )
                            },
                        );
                    });
                    s.when(s.at_most(s.i64(BATCH), s.get(batch.count)), flush);
                    s.poll();
                });
            });
            flush();
        });
        s.either_version(has_copies, Usual::Both, || self.merge(&copies, threads), || ());
    }
}
