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

use super::Skeleton;
use super::batch::{BATCH, Batch};
use super::jobs::Space;
use super::permuting::{COPIES_BYTES, Permuting};
use super::sweep::{Hooks, Step, Sweep};
use super::versions::Usual;
use crate::analysis::{SUM_BLOCK, region_cost};
use crate::ir::Scalar;
use crate::llvm::{Lanes, Reg, Val, Var};
use crate::schedule::Width;
use accel_runtime::native::services::GRAIN;
use inkwell::llvm_sys::LLVMOpcode::{LLVMLShr, LLVMShl};

/// As many as a batch has room for. Holding one back costs about as much as fifty updates.
const GROUP: i64 = 2 * BATCH;
/// The updates that are finished before more are begun, which limits the list to 2^20 totals.
const SPAN: i64 = GROUP << 20;
/// The copies merge as one block.
const MOST_CHUNKS: i64 = SUM_BLOCK;
/// Every part looks at every offset, so more than this gain nothing.
const MOST_PARTS: i64 = 16;
/// An update of a higher [`region_cost`] is cheaper to store and load than to compute in every part.
const CHEAP_UPDATE: u64 = 32;
/// The costly updates that are stored at a time for each thread, which stay in its second-level cache.
const BUFFERED: i64 = 64 * GROUP;
/// The offset of an update that is not made.
const NOWHERE: i64 = -1;

/// Updates in memory: an array of offsets, and one for each field.
struct Updates {
    offsets: Reg,
    fields: Vec<Reg>,
}

/// What one thread updates.
#[derive(Clone, Copy)]
struct Part<'a> {
    targets: &'a [Reg],
    number: Reg,
    count: Reg,
}

/// Row-major positions in a space, from the start of a group.
#[derive(Clone, Copy)]
struct Stretch {
    start: Reg,
    end: Reg,
}

/// Where updates come from.
struct Source<'a> {
    sweep: Sweep<'a>,
    extents: &'a [Reg],
    /// Whether to update, the offset, and the fields.
    yields: &'a dyn Fn(&Sweep, Step) -> Vec<Val>,
}

struct Blocked<'a> {
    s: Skeleton<'a>,
    p: &'a Permuting<'a>,
    span: Stretch,
    /// A total for each group of the span.
    spilled: Updates,
}

impl Permuting<'_> {
    /// `writes_rows` says that neighbouring updates mostly have neighbouring offsets.
    pub(super) fn in_blocks(&self, writes_rows: bool) {
        let s = &self.s;
        let updates = s.product(&s.uniforms(self.shape));
        s.step(s.i64(0), updates, s.i64(SPAN), |start| {
            let span = Stretch { start, end: s.min(s.plus(start, SPAN), updates) };
            let groups = s.div_ceil(s.sub(span.end, start), s.i64(GROUP));
            let blocked = Blocked { s: *s, p: self, span, spilled: self.room_for(groups) };
            blocked.apply_chunks(!writes_rows && region_cost(s.f, self.element) > CHEAP_UPDATE);
            blocked.apply_spilled(groups);
        });
    }

    fn room_for(&self, count: Reg) -> Updates {
        let s = &self.s;
        let capacity = s.and(s.plus(count, 63), s.i64(-64));
        let offsets = s.scratch(s.times(capacity, 8 + self.element_bytes()));
        let (mut fields, mut bytes) = (Vec::new(), 8);
        for scalar in &self.scalars {
            fields.push(s.address(s.int_type(8), offsets, s.times(capacity, bytes)));
            bytes += scalar.bytes() as i64;
        }
        Updates { offsets, fields }
    }
}

impl Blocked<'_> {
    fn length(&self) -> Reg {
        self.s.sub(self.span.end, self.span.start)
    }

    /// A power of two, at most `worthwhile`.
    fn chunk_count(&self, worthwhile: Reg) -> Reg {
        let (s, p, length) = (&self.s, self.p, self.length());
        if p.operator.is_none_or(|operator| operator.identity.is_none()) {
            return s.i64(1);
        }
        // Clearing and merging an element costs about half an update. One copy may slow a single thread down by a
        // quarter, since it doubles the speed of two. Further ones may cost a thirty-second.
        let updates_per_target = s.div(length, p.copy_stride());
        let paying = s.max(s.clamp(updates_per_target, s.i64(1), s.i64(2)), s.div(updates_per_target, s.i64(16)));
        let bytes = s.max(s.i64(COPIES_BYTES), s.div(length, s.i64(4)));
        let affordable = s.plus(s.div(bytes, s.times(p.copy_stride(), p.element_bytes())), 1);
        let groups = s.div_ceil(length, s.i64(GROUP));
        let most = [affordable, worthwhile, groups].into_iter().fold(paying, |most, limit| s.min(most, limit));
        let leading_zeros = s.apply("ctlz", &[s.min(most, s.i64(MOST_CHUNKS)), s.bool(false)]);
        s.binary(LLVMShl, s.i64(1), s.sub(s.i64(63), leading_zeros))
    }

    fn apply_chunks(&self, is_costly: bool) {
        let (s, p, one) = (&self.s, self.p, self.s.i64(1));
        let work = s.total_work(self.length(), s.plus(s.element_work(p.inst), 8));
        let worthwhile = if s.stays_inline(p.inst) { one } else { s.max(s.div(work, s.i64(4 * GRAIN)), one) };
        let chunks = self.chunk_count(worthwhile);
        let parts = s.clamp(s.div(s.min(s.threads(), worthwhile), chunks), one, s.i64(MOST_PARTS));
        let copies = p.copies(s.less(one, chunks), chunks);
        let is_buffered = s.and(s.bool(is_costly), s.less(one, parts));
        let shape = [chunks, s.select(is_buffered, one, parts)];
        s.share(p.inst, Space { shape: &shape, minimum: &[1, 1], work: self.work_of(s.product(&shape)) }, |piece| {
            s.count_nested(&piece.start, &piece.end, &|task| {
                let boundary = |chunk: Reg| {
                    let groups = s.div(s.mul(s.div_ceil(self.length(), s.i64(GROUP)), chunk), chunks);
                    s.min(s.add(self.span.start, s.times(groups, GROUP)), self.span.end)
                };
                let chunk = Stretch { start: boundary(task[0]), end: boundary(s.plus(task[0], 1)) };
                let part = Part { targets: &p.targets_of(task[0], &copies), number: task[1], count: parts };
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

    fn with_elements(&self, body: impl FnOnce(&Source)) {
        let (s, p, last) = (&self.s, self.p, self.p.shape.len() - 1);
        let (extents, extent) = s.collapsed(p.shape, p.element);
        let sweep = Sweep::new(*s, p.element, last, extent, s.width(p.element, last).unrolled(1));
        body(&Source { sweep, extents: &extents, yields: &|sweep, step| sweep.element(step) });
    }

    /// Threads compute a stretch of `chunk` together, and then each applies its part of it.
    fn apply_through_buffer(&self, chunk: Stretch, whole: Part) {
        let (s, p) = (&self.s, self.p);
        let capacity = s.times(whole.count, BUFFERED);
        let buffer = p.room_for(s.min(capacity, self.length()));
        let keeps_all = s.f.constant(s.f.yields(p.element)[0]).is_some_and(|keep| keep.is_true());
        s.step(chunk.start, chunk.end, capacity, |start| {
            let stretch = Stretch { start, end: s.min(s.add(start, capacity), chunk.end) };
            self.fill(&buffer, stretch);
            let stored = |_: &Sweep, step: Step| {
                let (place, lanes) = (step.place(s, start), step.lanes);
                let offsets = s.read(Scalar::I64, Val::Uniform(buffer.offsets), place, lanes);
                let spread = s.spread(offsets, lanes);
                let is_kept = lanes.wrap(s.to_mask(s.at_most(spread.ty().zero(), spread), lanes));
                let keep = if keeps_all { Val::Uniform(s.bool(true)) } else { is_kept };
                [vec![keep, offsets], p.read_all(&buffer.fields, place, lanes)].concat()
            };
            let parts = Space { shape: &[whole.count], minimum: &[1], work: self.work_of(whole.count) };
            s.share(p.inst, parts, |piece| {
                let sweep = Sweep::bare(*s, Width::of_elements(32, s.cpu().registers()).unrolled(1));
                let source = Source { sweep, extents: &[stretch.end], yields: &stored };
                s.count(piece.start[0], piece.end[0], |number| self.apply(&source, stretch, Part { number, ..whole }));
            });
        });
    }

    fn fill(&self, buffer: &Updates, stretch: Stretch) {
        let (s, p) = (&self.s, self.p);
        let length = s.sub(stretch.end, stretch.start);
        let work = s.total_work(length, s.element_work(p.inst));
        s.share(p.inst, Space { shape: &[length], minimum: &[GROUP], work }, |piece| {
            let own = Stretch { start: s.add(stretch.start, piece.start[0]), end: s.add(stretch.start, piece.end[0]) };
            let store = |step: Step, yields: &[Val]| {
                let (place, lanes) = (step.place(s, stretch.start), step.lanes);
                let offsets = s.spread(yields[1], lanes);
                let offsets = s.blend(s.spread(yields[0], lanes), offsets, s.int(offsets.ty(), NOWHERE));
                s.write(Scalar::I64, Val::Uniform(buffer.offsets), place, lanes.wrap(offsets), lanes);
                p.write_all(&buffer.fields, place, &yields[2..], lanes);
            };
            self.with_elements(|source| self.walk(source, own, &store, &|_| s.poll()));
        });
    }

    /// Shows `visit` the updates of `stretch`, which is not empty, in steps whose positions are row-major ones. After
    /// each group it shows `end_group` the next position.
    fn walk(&self, source: &Source, stretch: Stretch, visit: &dyn Fn(Step, &[Val]), end_group: &dyn Fn(Reg)) {
        let (s, sweep) = (&self.s, &source.sweep);
        let (&width, outer) = source.extents.split_last().expect("a space has an axis");
        let (mut row, mut rest) = (Vec::new(), s.div(stretch.start, width));
        let first_row_start = s.mul(rest, width);
        for &extent in outer.iter().rev() {
            row.insert(0, s.var(s.rem(rest, extent)));
            rest = s.div(rest, extent);
        }
        let position = s.var(stretch.start);
        s.step(first_row_start, stretch.end, width, |row_start| {
            let row_end = s.min(s.add(row_start, width), stretch.end);
            sweep.enter(&[s.get_all(&row), vec![s.sub(s.get(position), row_start)]].concat());
            s.repeat(|| {
                let start = s.get(position);
                let group_end = s.min(s.plus(s.or(start, s.i64(GROUP - 1)), 1), stretch.end);
                let end = s.min(row_end, group_end);
                sweep.run(s.sub(start, row_start), s.sub(end, row_start), Hooks::default(), &|step| {
                    let yields = (source.yields)(sweep, step);
                    visit(Step { position: s.add(row_start, step.position), ..step }, &yields);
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

    /// The position that is held back in the group of that size that starts at `start`. There is none if `all` is only one group.
    /// The choice follows the golden ratio, so that no periodic pattern of offsets escapes it.
    fn held_position(&self, start: Reg, group: i64, all: Stretch) -> Reg {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let s = &self.s;
        let turn = s.times(s.plus(s.div(start, s.i64(group)), 1), GOLDEN_RATIO as i64);
        let size = s.min(s.sub(all.end, start), s.i64(group));
        let within = s.binary(LLVMLShr, s.mul(s.binary(LLVMLShr, turn, s.i64(32)), size), s.i64(32));
        s.select(s.less(s.i64(group), s.sub(all.end, all.start)), s.add(start, within), s.i64(NOWHERE))
    }

    /// Applies those updates of `stretch` that fall in `part`.
    fn apply(&self, source: &Source, stretch: Stretch, part: Part) {
        let (s, p, batch) = (&self.s, self.p, Batch::new(self.p));
        // Parts share no cache line.
        let length = s.and(s.plus(s.div_ceil(p.size, part.count), 63), s.i64(-64));
        let (owned, has_parts) = ([s.mul(part.number, length), length], s.less(s.i64(1), part.count));
        let take = |step: Step, yields: &[Val]| match yields[1] {
            Val::Linear { stride: 1, .. } if p.updates_across_lanes() => {
                self.update_row(part, owned, step.lanes, yields);
            }
            _ => batch.add(step, yields, has_parts, owned),
        };
        let (held_position, held_offset) =
            (s.var(self.held_position(stretch.start, GROUP, self.span)), s.var(s.i64(NOWHERE)));
        let held: Vec<Var> = p.scalars.iter().map(|&scalar| s.var(s.scalar_type(scalar).zero())).collect();
        let visit = |step: Step, yields: &[Val]| {
            let (lane, lanes) = (s.sub(s.get(held_position), step.position), step.lanes);
            let hold_back = || {
                let kept = lanes.wrap(s.active(s.restrict(lanes, s.spread(yields[0], lanes))));
                s.when(s.lane(kept, Scalar::Bool, lane), || {
                    s.set(held_offset, s.lane(yields[1], Scalar::I64, lane));
                    for ((&field, &scalar), &value) in held.iter().zip(&p.scalars).zip(&yields[2..]) {
                        s.set(field, s.lane(value, scalar, lane));
                    }
                });
                if lanes.width > 1 {
                    let others = s.or(s.first_lanes(lane, lanes), s.not(s.first_lanes(s.plus(lane, 1), lanes)));
                    take(Step { lanes: s.restrict(lanes, others), ..step }, yields);
                }
            };
            s.usually(s.not(s.below(lane, s.i64(lanes.width.into()))), || take(step, yields), hold_back);
        };
        self.walk(source, stretch, &visit, &|end| {
            let (count, offset) = (s.get(batch.count), s.get(held_offset));
            s.when(p.exceeds_cache(), || batch.prefetch(part.targets, count));
            batch.apply(part.targets, count);
            let slot = s.div(s.sub(s.plus(end, -1), self.span.start), s.i64(GROUP));
            s.when(s.is_zero(part.number), || s.write_scalar(Scalar::I64, self.spilled.offsets, slot, offset));
            s.when(s.below(s.sub(offset, owned[0]), owned[1]), || {
                let fields: Vec<Val> = s.get_all(&held).into_iter().map(Val::Uniform).collect();
                self.spill(part.targets, offset, slot, &fields);
            });
            s.set_all(&[batch.count, held_offset], &[s.i64(0), s.i64(NOWHERE)]);
            s.set(held_position, self.held_position(end, GROUP, self.span));
            s.poll();
        });
    }

    /// Lanes with consecutive offsets cannot meet each other, so they need no batch.
    fn update_row(&self, part: Part, owned: [Reg; 2], lanes: Lanes, yields: &[Val]) {
        let s = &self.s;
        let update = |lanes: Lanes| self.p.update(part.targets, yields[1], &yields[2..], lanes);
        let update_some = || {
            let [start, length] = owned.map(|reg| s.splat(reg, lanes.width));
            let is_owned = s.to_mask(s.below(s.sub(s.spread(yields[1], lanes), start), length), lanes);
            let lanes = s.restrict(lanes, s.and(s.spread(yields[0], lanes), is_owned));
            s.when(s.any(s.active(lanes)), || update(lanes));
        };
        match (yields[0], yields[1], lanes.mask) {
            (Val::Uniform(keep), Val::Linear { base, .. }, None) => {
                let whole_vectors = s.plus(owned[1], 1 - i64::from(lanes.width));
                s.either(s.and(keep, s.below(s.sub(base, owned[0]), whole_vectors)), || update(lanes), update_some);
            }
            _ => update_some(),
        }
    }

    /// Moves the total at `offset` to that slot of the list, and starts a new one with `fields`.
    fn spill(&self, targets: &[Reg], offset: Reg, slot: Reg, fields: &[Val]) {
        let (p, offset) = (self.p, Val::Uniform(offset));
        let total = p.read_all(targets, offset, Lanes::SCALAR);
        p.write_all(&self.spilled.fields, Val::Uniform(slot), &total, Lanes::SCALAR);
        p.write_all(targets, offset, fields, Lanes::SCALAR);
    }

    /// Each round spills to the start of the list, which it has read by then. Here small groups cost nothing.
    fn apply_spilled(&self, groups: Reg) {
        let (s, p, list) = (&self.s, self.p, &self.spilled);
        let length = s.var(groups);
        let round = || {
            let all = Stretch { start: s.i64(0), end: s.get(length) };
            s.step(all.start, all.end, s.i64(SUM_BLOCK), |start| {
                let (held_position, slot) = (self.held_position(start, SUM_BLOCK, all), s.div(start, s.i64(SUM_BLOCK)));
                s.count(start, s.min(s.plus(start, SUM_BLOCK), all.end), |position| {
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
