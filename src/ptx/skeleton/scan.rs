//! Scans in one pass. If there are many lines, a team walks along each. Otherwise every tile of a line has a block,
//! which looks back for the total of those before it.
//!
//! Memory is read fastest when neighbouring lanes take neighbouring runs, but a scan is cheapest when each thread has
//! one long run. So a block's tile is *staged*: it passes through shared memory on its way in and on its way out.

use super::{Operands, Skeleton};
use crate::analysis::Variation;
use crate::ir::{Direction, Function, Inst, Op, Operator, Region, Value};
use crate::llvm::{Lanes, Reg};
use crate::ptx::code::{
    BLOCK, Batch, Batching, Fields, Layout, LookBack, ModuleBuilder, Monoid, ScanTile, Streams, Team, Thread,
    VECTOR_BYTES, WARP, WarpTile, items_per_thread,
};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::convention::LOOK_BACK_GAP;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::scan::{self as recipe, LinesArguments, LookBackArguments};

/// The longest run, which is as many 32-bit words as one access can take.
const MAX_RUN: usize = 4;
/// The most elements in flight for each thread of a team that walks along a line.
const MAX_ITEMS: usize = 8;
/// The blocks of a small kernel that must fit on a multiprocessor. That leaves 64 registers for each thread.
const BLOCKS_IF_SMALL: i64 = 4;

/// How many runs each thread has of a staged tile, if it can afford that many runs in flight. The number is odd, so
/// that the runs of neighbouring lanes lie in different banks of shared memory.
fn staged_runs(affordable_runs: usize) -> Option<usize> {
    match affordable_runs {
        0 => None,
        1 => Some(1),
        2 | 3 => Some(3),
        _ => Some(5),
    }
}

pub struct Scan {
    inst: Inst,
    axis: usize,
    direction: Direction,
    element: Region,
    operator: Operator,
    finish: Region,
    fields: Vec<Value>,
    /// How many elements of a tile each thread has, if the tile is not staged.
    pub items: usize,
    /// Each thread's part of a staged tile, unless the elements are too wide or too costly for staging.
    staged: Option<Layout>,
}

/// Takes a tile's total, and returns whether anything precedes the tile and the total of that. See [`Team::scan_tile`].
type Before<'b> = &'b dyn Fn(&[Reg]) -> (Reg, Vec<Reg>);

impl Scan {
    pub fn new(f: &Function, inst: Inst) -> Scan {
        let Op::Scan { axis, direction, element, ref operator, finish, .. } = *f.op(inst) else {
            unreachable!("it is a scan")
        };
        let fields = f.yields(element).to_vec();
        let combine = operator.region;
        let widest = if f.yields(finish).len() > fields.len() { f.yields(finish) } else { &fields };
        // The operator is listed several times because it is emitted several times for each item.
        let items = items_per_thread(f, &[element, combine, combine, combine, finish], widest, MAX_ITEMS);

        let run = fields.iter().map(|&field| VECTOR_BYTES / f.scalar(field).bytes()).fold(MAX_RUN, usize::min);
        let affordable = items_per_thread(f, &[combine, combine], &fields, VECTOR_BYTES);
        let staged = staged_runs(affordable / run).map(|runs| Layout { items: runs * run, run });
        Scan { inst, axis, direction, element, operator: operator.clone(), finish, fields, items, staged }
    }

    fn monoid<'m>(&'m self, t: &'m Thread) -> Monoid<'m> {
        Monoid::new(t, &self.operator, self.direction)
    }

    fn shape(&self, t: &Thread) -> Vec<Reg> {
        t.uniforms(t.f.op(self.inst).space().unwrap_or_default())
    }

    /// An index on the line of that number.
    fn line_index(&self, t: &Thread, line: Reg) -> Vec<Reg> {
        let mut shape = self.shape(t);
        shape.remove(self.axis);
        let mut index = t.unflatten(line, &shape);
        index.insert(self.axis, t.i64(0));
        index
    }

    /// The index of the element that the scan of the line through `index` meets after `position` others.
    fn index_at(&self, t: &Thread, index: &[Reg], position: Reg) -> Vec<Reg> {
        let mut index = index.to_vec();
        index[self.axis] = match self.direction {
            Direction::Left => position,
            Direction::Right => t.sub(t.plus(self.shape(t)[self.axis], -1), position),
        };
        index
    }

    /// The streams of `region`, which is `self.element` or `self.finish`. Only a forward scan of the last axis has any.
    fn streams(&self, f: &Function, region: Region, longest: usize) -> Streams {
        let shape = f.op(self.inst).space().unwrap_or_default();
        // An offset that depends on a scanned value is not the same for the elements of a run.
        let has_scanned_offset = f.parameters(region)[shape.len()..].iter().any(|&scanned| {
            let variation = Variation::of(f, region, scanned);
            f.region_contains(region, &|op| matches!(op, Op::Index { index, .. } if variation.varies(index[0])))
        });
        if self.direction == Direction::Right || self.axis + 1 < shape.len() || has_scanned_offset {
            return Streams::none(region);
        }
        let streams = Streams::of(f, region, f.parameters(region)[self.axis], self.written_by(f, region), longest);
        if region == self.finish && self.axis > 0 { streams.requiring_multiple(f, shape[self.axis]) } else { streams }
    }

    fn written_by<'f>(&self, f: &'f Function, region: Region) -> &'f [Value] {
        if region == self.finish { f.results(self.inst) } else { &[] }
    }

    fn elements(&self, t: &Thread, streams: &Streams, index: &[Reg], batch: &Batch) -> Vec<Vec<Reg>> {
        t.values_or_zeros(&t.types_of(&self.fields), batch, &|batch: &Batch| {
            streams.in_lockstep(t, batch.run, batch.positions().map(|position| self.index_at(t, index, position)))
        })
    }

    /// Runs `self.finish` on the `scanned` values of a batch, and writes the results.
    fn write_results(&self, t: &Thread, streams: &Streams, index: &[Reg], batch: &Batch, scanned: &[Vec<Reg>]) {
        t.guarded_if(t.and(batch.items[0].is_in_range, t.not(t.has_failed())), || {
            let mut arguments = Vec::new();
            let mut offsets = Batch { items: batch.items.clone(), run: batch.run };
            for (item, own) in offsets.items.iter_mut().zip(scanned) {
                let index = self.index_at(t, index, item.position);
                item.position = t.offset(&index, &self.shape(t));
                // An item past the end repeats the first, so it takes the first's scanned values too.
                arguments.push([index, t.select_all(item.is_in_range, own, &scanned[0])].concat());
            }
            Fields::of(t, t.f.results(self.inst)).write(t, &offsets, &streams.in_lockstep(t, batch.run, arguments));
        });
    }

    /// Scans one tile of the line through `index`, with each thread's elements in its registers throughout.
    fn direct_tile(&self, t: &Thread, team: &Team, index: &[Reg], start: Reg, before: Before) {
        let layout = Layout { items: self.items, run: self.items.min(MAX_RUN) };
        let length = self.shape(t)[self.axis];
        let (first, width) = team.place_in_tile(t, start, layout);
        let partial = layout.maybe_empty(t, first, width, length);
        let with_batch = |region: Region, visit: &dyn Fn(&Streams, &Batch)| {
            let streams = self.streams(t.f, region, layout.run);
            let is_aligned = t.and(t.bool(streams.run > 1), streams.are_aligned(t, self.written_by(t.f, region)));
            t.usually(
                t.and(is_aligned, t.less(t.add(first, layout.reach(t, width)), length)),
                || visit(&streams, &Batch { run: streams.run, ..layout.whole(t, first, width) }),
                || visit(&streams, &partial),
            );
        };
        let values = Vec::from_iter((0..layout.items).map(|_| t.vars(&t.zeros(&t.types_of(&self.fields)))));
        with_batch(self.element, &|streams, batch| {
            for (variables, element) in values.iter().zip(self.elements(t, streams, index, batch)) {
                t.set_all(variables, &element);
            }
        });
        let values = values.iter().map(|fields| t.get_all(fields)).collect();
        let tile = ScanTile { remaining: t.sub(length, start), run: layout.run, items: &partial.items, values };
        let scanned = team.scan_tile(t, &self.monoid(t), tile, before);
        with_batch(self.finish, &|streams, batch| self.write_results(t, streams, index, batch, &scanned));
    }

    /// Scans one tile of the line through `index` with a whole block, through shared memory.
    fn staged_tile(&self, t: &Thread, team: &Team, layout: Layout, index: &[Reg], start: Reg, before: Before) {
        let f = t.f;
        let length = self.shape(t)[self.axis];
        let items = layout.items as i64;
        let before_warp = t.wide(t.times(t.warp(), WARP * items));
        let staged =
            Fields::shared(t, self.fields.iter().map(|&field| f.scalar(field)), BLOCK * items).after(t, before_warp);
        let of_warp = WarpTile { start: t.add(start, before_warp), end: length, items: layout.items };
        let each_batch = |region: Region, visit: &dyn Fn(&Streams, &Batch, &Batch)| {
            let in_flight = items_per_thread(f, &[region], f.yields(region), VECTOR_BYTES);
            let partial = in_flight.min(layout.run);
            let streams = self.streams(f, region, partial);
            let items = if 2 * in_flight > layout.items { layout.items } else { partial };
            let is_aligned = t.and(t.bool(in_flight > 1), streams.are_aligned(t, self.written_by(f, region)));
            let batching = Batching { whole: Layout { items, run: streams.run }, is_aligned, partial };
            of_warp.each_batch(t, batching, &|batch, places| visit(&streams, batch, places));
        };

        // The warp computes its elements with coalesced reads, and stages them.
        each_batch(self.element, &|streams, batch, places| {
            staged.write(t, places, &self.elements(t, streams, index, batch))
        });
        t.warp_barrier(t.all_lanes());

        // Each thread scans neighbouring elements, which it takes as a team of one would.
        let own_place = t.wide(t.times(t.lane_in_warp(), items));
        let alone = t.i32(1);
        let own = layout.whole(t, own_place, alone);
        let in_line = layout.maybe_empty(t, t.add(of_warp.start, own_place), alone, length);
        let tile = ScanTile {
            remaining: t.sub(length, start),
            run: layout.items,
            items: &in_line.items,
            values: staged.read(t, &own),
        };
        staged.write(t, &own, &team.scan_tile(t, &self.monoid(t), tile, before));
        t.warp_barrier(t.all_lanes());

        // The warp writes the results with coalesced stores, unless a lane has failed and left zeros for the others.
        t.guarded_if(t.not(team.within_warp(t).any(t, t.has_failed())), || {
            each_batch(self.finish, &|streams, batch, places| {
                self.write_results(t, streams, index, batch, &staged.read(t, places))
            });
        });
    }

    /// Scans the whole line through `index`.
    pub fn line(&self, t: &Thread, team: &Team, index: &[Reg]) {
        let monoid = self.monoid(t);
        let length = self.shape(t)[self.axis];
        let running_total = t.vars(&t.zeros(&monoid.types));
        let tile_length = t.times(t.wide(team.width), self.items as i64);
        let tiles = t.var(t.i64(0));
        t.for_range_by(t.i64(0), length, tile_length, |start| {
            self.direct_tile(t, team, index, start, &|total| {
                let before = t.get_all(&running_total);
                let has_successor = t.less(t.add(start, tile_length), length);
                t.when(has_successor, || monoid.add_block(t, &running_total, t.get(tiles), total));
                (t.non_zero(start), before)
            });
            t.increase(tiles, t.i64(1));
            team.poll(t);
        });
    }

    /// Blocks draw tiles from a queue: the first tile of every line, then the second of every line, and so on.
    fn look_back(&self, t: &Thread, LookBackArguments { lines, tiles, queue }: LookBackArguments<Reg>) {
        let team = Team::new(t, t.i32(BLOCK), self.fields.len());
        let queue = t.global(queue);
        let scan_tile = |ticket: Reg| {
            let (tile, line) = if self.shape(t).len() == 1 {
                (ticket, t.i64(0))
            } else {
                (t.div(ticket, lines), t.rem(ticket, lines))
            };
            let words = t.times(t.mul(line, tiles), LookBack::words(t.f, &self.fields));
            let look_back = LookBack { totals: t.at(t.int_type(64), queue, t.plus(words, LOOK_BACK_GAP)), tile, tiles };
            let index = self.line_index(t, line);
            let start = t.times(tile, self.tile_length());
            let before = |total: &[Reg]| (t.non_zero(tile), look_back.run(t, &self.monoid(t), total));
            match self.staged {
                Some(layout) => self.staged_tile(t, &team, layout, &index, start, &before),
                None => self.direct_tile(t, &team, &index, start, &before),
            }
        };
        t.work_queue(queue, t.mul(lines, tiles), || (), scan_tile);
    }

    fn tile_length(&self) -> i64 {
        BLOCK * self.staged.map_or(self.items, |layout| layout.items) as i64
    }

    fn is_too_wide(&self) -> bool {
        self.fields.len() > Team::MAX_FIELDS
    }
}

impl Skeleton for Scan {
    fn emit(&self, module: &ModuleBuilder) {
        if self.is_too_wide() {
            return module.entry(EntryPoint::Serial, |t, ()| {
                t.leave_if(t.non_zero(t.thread()));
                for &array in t.f.results(self.inst) {
                    t.set_destination(array, t.uniform(array));
                }
                t.inst(self.inst, Lanes::SCALAR);
            });
        }
        module.entry(EntryPoint::LookBack, |t, arguments| {
            if module.is_small() {
                t.set_min_resident_blocks(BLOCKS_IF_SMALL);
            }
            self.look_back(t, arguments);
        });
        if module.f().op(self.inst).space().is_some_and(|space| space.len() > 1) {
            module.entry(EntryPoint::Lines, |t, LinesArguments { lines, width }| {
                let team = Team::new(t, width, 0).within_warp(t);
                let (number, teams) = team.in_grid(t);
                t.for_range_by(number, lines, teams, |line| self.line(t, &team, &self.line_index(t, line)));
            });
        }
    }

    fn recipe(&self, operands: &Operands) -> Recipe {
        let space = operands.space(self.inst);
        if self.is_too_wide() {
            return Recipe::Serial(space);
        }
        Recipe::Scan(recipe::Scan {
            space,
            axis: self.axis,
            items: self.items as i64,
            tile_length: self.tile_length(),
            look_back_words: LookBack::words(operands.f, &self.fields),
        })
    }

    fn describe(&self) -> String {
        if self.is_too_wide() {
            return "one thread".into();
        }
        format!("one pass with look-back, {} per thread", self.tile_length() / BLOCK)
    }
}
