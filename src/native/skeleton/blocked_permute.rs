//! Permutes whose operator rounds. They are as accurate as a blocked fold, and their bits do not depend on the threads.
//!
//! **Accuracy.** The source is cut into groups of [`GROUP`] updates. One update of each group is held back. At the end
//! of the group it replaces the total in its target, and that total is *spilled* to a list. However the updates are
//! spread, a total therefore takes about `GROUP` terms before it starts afresh. The list is then applied in the same
//! way, and so on until it is short.
//!
//! **Order.** The shape alone cuts the source into *chunks*. All but the first update a copy of the targets, and the
//! copies merge in order. Where there are more threads than chunks, each takes a *part* of the targets, goes through a
//! whole chunk, and applies the updates that fall in its part. Each target meets its updates in the same order either
//! way. Costly updates are first computed into a buffer, so that the parts need not each compute them.

use super::batch::{BATCH, Batch};
use super::buffers::LINE_BYTES;
use super::jobs::Space;
use super::permuting::{OwnedRange, Permuting, Update};
use super::sweep::{Hooks, Step, Sweep};
use super::versions::Usual;
use super::{Bounds, Skeleton};
use crate::analysis::{SUM_BLOCK, region_cost};
use crate::ir::Scalar;
use crate::llvm::{Lanes, Reg, Val, Var};
use crate::schedule::Width;
use accel_runtime::native::services::GRAIN;
use inkwell::llvm_sys::LLVMOpcode::{LLVMLShr, LLVMShl};

/// A group has as many updates as a batch has room for. Holding one back costs about as much as fifty updates.
const GROUP: i64 = 2 * BATCH;
/// A span of so many updates is finished before the next is begun, which limits the list to 2^20 totals.
const SPAN: i64 = GROUP << 20;
/// The copies are merged one after another, so there may be no more of them than a block of a sum has terms.
const MAX_CHUNKS: i64 = SUM_BLOCK;
/// Every part looks at every offset, so more than this gain nothing.
const MAX_PARTS: i64 = 16;
/// Each thread must have this much work. A lower limit would spread small permutes over more threads.
const MIN_WORK_PER_THREAD: i64 = 4 * GRAIN;
/// An update of a higher [`region_cost`] is cheaper to store and load than to compute in every part.
const CHEAP_UPDATE: u64 = 32;
/// The number of costly updates that are buffered for each thread. They stay in its second-level cache.
const BUFFERED_PER_THREAD: i64 = 64 * GROUP;
/// The offset of an update that is not made.
const NO_OFFSET: i64 = -1;

/// Updates in memory: an array of offsets, and one for each field.
struct StoredUpdates {
    offsets: Reg,
    fields: Vec<Reg>,
}

/// What one thread updates: the part of `targets` that has this `number`, out of `count` parts.
#[derive(Clone, Copy)]
struct Part<'a> {
    targets: &'a [Reg],
    number: Reg,
    count: Reg,
}

/// Where updates come from: either the element function or a buffer.
struct Source<'a> {
    sweep: Sweep<'a>,
    extents: &'a [Reg],
    /// Emits one step, and returns the values of its [`Update`].
    yields: &'a dyn Fn(&Sweep, Step) -> Vec<Val>,
}

/// The update that is held back in the current group.
struct HeldUpdate {
    position: Var,
    /// It is [`NO_OFFSET`] until the sweep reaches the position, and afterwards if that update is not made.
    offset: Var,
    fields: Vec<Var>,
}

/// The state of emitting one span. Positions are row-major offsets in the permute's index space, and every range of
/// them begins where a group does.
struct Blocked<'a> {
    s: Skeleton<'a>,
    p: &'a Permuting<'a>,
    span: Bounds,
    /// A total for each group of the span.
    spilled: StoredUpdates,
}

impl Permuting<'_> {
    /// `writes_rows` says that neighbouring updates mostly have neighbouring offsets.
    pub(super) fn in_blocks(&self, writes_rows: bool) {
        let s = &self.s;
        let updates = s.product(&s.uniforms(self.shape));
        s.for_range_by(s.i64(0), updates, s.i64(SPAN), |start| {
            let span = Bounds { start, end: s.min(s.plus(start, SPAN), updates) };
            let groups = s.div_ceil(s.sub(span.end, start), s.i64(GROUP));
            let blocked = Blocked { s: *s, p: self, span, spilled: self.allocate_updates(groups) };
            blocked.apply_chunks(!writes_rows && region_cost(s.f, self.element) > CHEAP_UPDATE);
            blocked.apply_spilled(groups);
        });
    }

    fn allocate_updates(&self, count: Reg) -> StoredUpdates {
        const OFFSET_BYTES: i64 = size_of::<i64>() as i64;
        let s = &self.s;
        let capacity = s.round_up(count, LINE_BYTES);
        let offsets = s.scratch(s.times(capacity, OFFSET_BYTES + self.element_bytes()));
        let mut fields = Vec::new();
        let mut bytes = OFFSET_BYTES;
        for scalar in &self.scalars {
            fields.push(s.byte_address(offsets, s.times(capacity, bytes)));
            bytes += scalar.bytes() as i64;
        }
        StoredUpdates { offsets, fields }
    }
}

impl Blocked<'_> {
    fn length(&self) -> Reg {
        self.span.length(&self.s)
    }

    /// The number of chunks, which is a power of two and at most `useful_threads`.
    fn chunk_count(&self, useful_threads: Reg) -> Reg {
        let (s, p) = (&self.s, self.p);
        let length = self.length();
        if p.operator.is_none_or(|operator| operator.identity.is_none()) {
            return s.i64(1);
        }
        // Clearing and merging an element costs about half an update. One copy may slow a single thread down by a
        // quarter, since it doubles the speed of two. Further ones may cost a thirty-second.
        let updates_per_target = s.div(length, p.copy_stride());
        let with_one_copy = s.clamp(updates_per_target, s.i64(1), s.i64(2));
        let with_many_copies = s.div(updates_per_target, s.i64(16));
        let mut most = s.max(with_one_copy, with_many_copies);
        let budget = p.bytes_for_copies(length);
        let affordable = s.plus(s.div(budget, s.times(p.copy_stride(), p.element_bytes())), 1);
        let groups = s.div_ceil(length, s.i64(GROUP));
        for limit in [affordable, useful_threads, groups, s.i64(MAX_CHUNKS)] {
            most = s.min(most, limit);
        }
        let leading_zeros = s.apply("ctlz", &[most, s.bool(false)]);
        s.binary(LLVMShl, s.i64(1), s.sub(s.i64(63), leading_zeros))
    }

    fn apply_chunks(&self, is_costly: bool) {
        let (s, p) = (&self.s, self.p);
        let one = s.i64(1);
        let work = p.batched_work(self.length());
        let useful_threads =
            if s.stays_inline(p.inst) { one } else { s.max(s.div(work, s.i64(MIN_WORK_PER_THREAD)), one) };
        let chunks = self.chunk_count(useful_threads);
        let parts = s.clamp(s.div(s.min(s.threads(), useful_threads), chunks), one, s.i64(MAX_PARTS));
        let copies = p.copies(s.less(one, chunks), chunks);
        let is_buffered = s.and(s.bool(is_costly), s.less(one, parts));
        let shape = [chunks, s.select(is_buffered, one, parts)];
        s.share(p.inst, Space { shape: &shape, minimum: &[1, 1], work: self.work_of(s.product(&shape)) }, |piece| {
            s.count_nested(&piece.start, &piece.end, &|task| {
                let boundary = |chunk: Reg| {
                    let groups = s.div(s.mul(s.div_ceil(self.length(), s.i64(GROUP)), chunk), chunks);
                    s.min(s.add(self.span.start, s.times(groups, GROUP)), self.span.end)
                };
                let (chunk_number, part_number) = (task[0], task[1]);
                let chunk = Bounds { start: boundary(chunk_number), end: boundary(s.plus(chunk_number, 1)) };
                let part = Part { targets: &p.targets_of(chunk_number, &copies), number: part_number, count: parts };
                let directly = || self.with_elements(|source| self.apply(source, chunk, part));
                s.either_version(is_buffered, Usual::Both, || self.apply_through_buffer(chunk, part), directly);
            });
        });
        s.either_version(s.less(one, chunks), Usual::Both, || p.merge(&copies, chunks), || ());
    }

    /// The work to claim for a job so that each of so many tasks is a piece of its own.
    fn work_of(&self, tasks: Reg) -> Reg {
        self.s.times(tasks, GRAIN)
    }

    /// Runs `body` on a source that computes each update by the element function.
    fn with_elements(&self, body: impl FnOnce(&Source)) {
        let (s, p) = (&self.s, self.p);
        let last = p.shape.len() - 1;
        let (extents, extent) = s.collapse_all_axes(p.shape, p.element);
        let sweep = Sweep::new(*s, p.element, last, extent, s.width(p.element, last).unrolled(1));
        body(&Source { sweep, extents: &extents, yields: &|sweep, step| sweep.element(step) });
    }

    /// The threads compute a range of `chunk` together, and then each applies the updates that fall in its part.
    fn apply_through_buffer(&self, chunk: Bounds, whole: Part) {
        let (s, p) = (&self.s, self.p);
        let capacity = s.times(whole.count, BUFFERED_PER_THREAD);
        let buffer = p.allocate_updates(s.min(capacity, self.length()));
        let makes_all = s.f.constant(s.f.yields(p.element)[0]).is_some_and(|is_made| is_made.is_true());
        s.for_range_by(chunk.start, chunk.end, capacity, |start| {
            let range = Bounds { start, end: s.min(s.add(start, capacity), chunk.end) };
            self.fill(&buffer, range);
            let stored = |_: &Sweep, step: Step| {
                let lanes = step.lanes;
                let place = step.place(s, start);
                let offsets = s.read(Scalar::I64, Val::Uniform(buffer.offsets), place, lanes);
                let spread = s.spread(offsets, lanes);
                let has_offset = lanes.wrap(s.to_mask(s.at_most(spread.ty().zero(), spread), lanes));
                let is_made = if makes_all { Val::Uniform(s.bool(true)) } else { has_offset };
                [vec![is_made, offsets], p.read_all(&buffer.fields, place, lanes)].concat()
            };
            let parts = Space { shape: &[whole.count], minimum: &[1], work: self.work_of(whole.count) };
            s.share(p.inst, parts, |piece| {
                let sweep = Sweep::bare(*s, Width::of_elements(32, s.cpu().registers()).unrolled(1));
                let source = Source { sweep, extents: &[range.end], yields: &stored };
                s.for_range(piece.start[0], piece.end[0], |number| {
                    self.apply(&source, range, Part { number, ..whole })
                });
            });
        });
    }

    /// Computes the updates of `range` into `buffer`.
    fn fill(&self, buffer: &StoredUpdates, range: Bounds) {
        let (s, p) = (&self.s, self.p);
        let length = range.length(s);
        let work = s.total_work(length, s.element_work(p.inst));
        s.share(p.inst, Space { shape: &[length], minimum: &[GROUP], work }, |piece| {
            let own = Bounds { start: s.add(range.start, piece.start[0]), end: s.add(range.start, piece.end[0]) };
            let store = |step: Step, update: Update| {
                let lanes = step.lanes;
                let place = step.place(s, range.start);
                let offsets = s.spread(update.offset, lanes);
                let offsets = s.blend(s.spread(update.is_made, lanes), offsets, s.int(offsets.ty(), NO_OFFSET));
                s.write(Scalar::I64, Val::Uniform(buffer.offsets), place, lanes.wrap(offsets), lanes);
                p.write_all(&buffer.fields, place, update.fields, lanes);
            };
            self.with_elements(|source| self.walk(source, own, &store, &|_| s.poll()));
        });
    }

    /// Runs `visit` on the updates of `range`, which is not empty, in steps whose positions are row-major ones. After
    /// each group it runs `end_group` on the next position.
    fn walk(&self, source: &Source, range: Bounds, visit: &dyn Fn(Step, Update), end_group: &dyn Fn(Reg)) {
        let s = &self.s;
        let sweep = &source.sweep;
        let (&width, outer) = source.extents.split_last().expect("a space has an axis");
        // `row` is the index on the outer axes.
        let mut row = Vec::new();
        let mut rest = s.div(range.start, width);
        let first_row_start = s.mul(rest, width);
        for &extent in outer.iter().rev() {
            row.insert(0, s.var(s.rem(rest, extent)));
            rest = s.div(rest, extent);
        }
        let position = s.var(range.start);
        s.for_range_by(first_row_start, range.end, width, |row_start| {
            let row_end = s.min(s.add(row_start, width), range.end);
            sweep.enter(&[s.get_all(&row), vec![s.sub(s.get(position), row_start)]].concat());
            s.repeat(|| {
                let start = s.get(position);
                let group_end = s.min(s.plus(s.or(start, s.i64(GROUP - 1)), 1), range.end);
                let end = s.min(row_end, group_end);
                sweep.run(s.sub(start, row_start), s.sub(end, row_start), Hooks::default(), &|step| {
                    let yields = (source.yields)(sweep, step);
                    visit(Step { position: s.add(row_start, step.position), ..step }, Update::of(&yields));
                });
                s.set(position, end);
                s.when(s.equal(end, group_end), || end_group(end));
                s.less(end, row_end)
            });
            let mut carries = s.bool(true);
            for (&index, &extent) in row.iter().zip(outer).rev() {
                let next = s.add(s.get(index), s.to_word(carries));
                carries = s.equal(next, extent);
                s.set(index, s.select(carries, s.i64(0), next));
            }
        });
    }

    /// The position to hold back in the group that begins at `start`. There is none if `all` is only one group.
    ///
    /// The choice is Fibonacci hashing of the group's number, so that no periodic pattern of offsets escapes it.
    fn held_position(&self, start: Reg, group_size: i64, all: Bounds) -> Reg {
        /// 2^64 divided by the golden ratio.
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let s = &self.s;
        let hash = s.times(s.plus(s.div(start, s.i64(group_size)), 1), GOLDEN_RATIO as i64);
        let size = s.min(s.sub(all.end, start), s.i64(group_size));
        // The high half of the hash is a fraction with 32 bits.
        let fraction = s.binary(LLVMLShr, hash, s.i64(32));
        let within = s.binary(LLVMLShr, s.mul(fraction, size), s.i64(32));
        let has_several_groups = s.less(s.i64(group_size), all.length(s));
        s.select(has_several_groups, s.add(start, within), s.i64(NO_OFFSET))
    }

    /// Applies those updates of `range` that fall in `part`.
    fn apply(&self, source: &Source, range: Bounds, part: Part) {
        let (s, p) = (&self.s, self.p);
        let batch = Batch::new(p);
        // Parts share no cache line.
        let length = s.round_up(s.div_ceil(p.size, part.count), LINE_BYTES);
        let owned = OwnedRange { start: s.mul(part.number, length), length };
        let has_parts = s.less(s.i64(1), part.count);
        let take = |step: Step, update: Update| match update.offset {
            Val::Linear { stride: 1, .. } if p.updates_across_lanes() => {
                self.update_row(part, owned, step.lanes, update);
            }
            _ => batch.add(step, update, has_parts, owned),
        };
        let held = HeldUpdate {
            position: s.var(self.held_position(range.start, GROUP, self.span)),
            offset: s.var(s.i64(NO_OFFSET)),
            fields: p.scalars.iter().map(|&scalar| s.var(s.scalar_type(scalar).zero())).collect(),
        };
        let visit = |step: Step, update: Update| {
            let lanes = step.lanes;
            let held_lane = s.sub(s.get(held.position), step.position);
            let take_all_but_held = || {
                self.hold_back(&held, update, held_lane, lanes);
                if lanes.width > 1 {
                    let before = s.first_lanes(held_lane, lanes);
                    let after = s.not(s.first_lanes(s.plus(held_lane, 1), lanes));
                    take(Step { lanes: s.restrict(lanes, s.or(before, after)), ..step }, update);
                }
            };
            let has_held_lane = s.unsigned_less(held_lane, s.i64(lanes.width.into()));
            s.usually(s.not(has_held_lane), || take(step, update), take_all_but_held);
        };
        let end_group = |end: Reg| {
            let count = s.get(batch.count);
            let offset = s.get(held.offset);
            s.when(p.exceeds_cache(), || batch.prefetch(part.targets, count));
            batch.apply(part.targets, count);
            let slot = s.div(s.sub(s.plus(end, -1), self.span.start), s.i64(GROUP));
            // All parts see the same offset. The first records it, and the one that owns it spills the total.
            s.when(s.is_zero(part.number), || s.write_scalar(Scalar::I64, self.spilled.offsets, slot, offset));
            s.when(s.unsigned_less(s.sub(offset, owned.start), owned.length), || {
                let fields: Vec<Val> = s.get_all(&held.fields).into_iter().map(Val::Uniform).collect();
                self.spill(part.targets, offset, slot, &fields);
            });
            s.set_all(&[batch.count, held.offset], &[s.i64(0), s.i64(NO_OFFSET)]);
            s.set(held.position, self.held_position(end, GROUP, self.span));
            s.poll();
        };
        self.walk(source, range, &visit, &end_group);
    }

    /// Keeps one `lane` of `update` in `held`, if that lane makes an update.
    fn hold_back(&self, held: &HeldUpdate, update: Update, lane: Reg, lanes: Lanes) {
        let s = &self.s;
        let is_made = lanes.wrap(s.active(s.restrict(lanes, s.spread(update.is_made, lanes))));
        s.when(s.lane(is_made, Scalar::Bool, lane), || {
            s.set(held.offset, s.lane(update.offset, Scalar::I64, lane));
            for ((&field, &scalar), &value) in held.fields.iter().zip(&self.p.scalars).zip(update.fields) {
                s.set(field, s.lane(value, scalar, lane));
            }
        });
    }

    /// Lanes with consecutive offsets cannot collide with each other, so they need no batch.
    fn update_row(&self, part: Part, owned: OwnedRange, lanes: Lanes, update: Update) {
        let s = &self.s;
        let apply = |lanes: Lanes| self.p.update(part.targets, update.offset, update.fields, lanes);
        let apply_some = || {
            let lanes = owned.updating_lanes(s, update, lanes);
            s.when(s.any(s.active(lanes)), || apply(lanes));
        };
        match (update.is_made, update.offset, lanes.mask) {
            (Val::Uniform(is_made), Val::Linear { base, .. }, None) => {
                let vector_starts = s.plus(owned.length, 1 - i64::from(lanes.width));
                let owns_all_lanes = s.unsigned_less(s.sub(base, owned.start), vector_starts);
                s.either(s.and(is_made, owns_all_lanes), || apply(lanes), apply_some);
            }
            _ => apply_some(),
        }
    }

    /// Moves the total at `offset` to that slot of the list, and starts a new one with `fields`.
    fn spill(&self, targets: &[Reg], offset: Reg, slot: Reg, fields: &[Val]) {
        let p = self.p;
        let offset = Val::Uniform(offset);
        let total = p.read_all(targets, offset, Lanes::SCALAR);
        p.write_all(&self.spilled.fields, Val::Uniform(slot), &total, Lanes::SCALAR);
        p.write_all(targets, offset, fields, Lanes::SCALAR);
    }

    /// Applies the list of spilled totals, in rounds that each leave a shorter list. A round spills to the start of the
    /// list, which it has read by then. Its groups are only [`SUM_BLOCK`] long, since small groups cost nothing here.
    fn apply_spilled(&self, groups: Reg) {
        let (s, p) = (&self.s, self.p);
        let list = &self.spilled;
        let length = s.var(groups);
        let round = || {
            let all = Bounds { start: s.i64(0), end: s.get(length) };
            s.for_range_by(all.start, all.end, s.i64(SUM_BLOCK), |start| {
                let held_position = self.held_position(start, SUM_BLOCK, all);
                let slot = s.div(start, s.i64(SUM_BLOCK));
                s.for_range(start, s.min(s.plus(start, SUM_BLOCK), all.end), |position| {
                    let offset = s.read_scalar(Scalar::I64, list.offsets, position);
                    let is_held = s.equal(position, held_position);
                    s.when(s.at_most(s.i64(0), offset), || {
                        let fields = p.read_all(&list.fields, Val::Uniform(position), Lanes::SCALAR);
                        let update = || p.update(&p.targets, Val::Uniform(offset), &fields, Lanes::SCALAR);
                        s.usually(s.not(is_held), update, || self.spill(&p.targets, offset, slot, &fields));
                    });
                    s.when(is_held, || s.write_scalar(Scalar::I64, list.offsets, slot, offset));
                });
                s.poll();
            });
            s.set(length, s.div_ceil(all.end, s.i64(SUM_BLOCK)));
        };
        s.repeat_while(|| s.less(s.i64(1), s.get(length)), round);
    }
}
