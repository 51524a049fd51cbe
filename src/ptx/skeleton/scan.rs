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
    BLOCK, Batch, Fields, Layout, LookBack, ModuleBuilder, Monoid, Pace, ScanTile, Streams, Team, Thread, VECTOR_BYTES,
    WARP, WarpTile, items_per_thread,
};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::convention::LOOK_BACK_GAP;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::scan::{self as recipe, LinesArguments, LookBackArguments};

/// As many words as one access can take.
const MAX_RUN: usize = 4;
/// For a team that walks along a line.
const MAX_ITEMS: usize = 8;
/// With an odd number of runs for each thread, those of neighbouring lanes lie in different banks of shared memory. Each
/// count of runs comes with the elements that a thread must be able to afford in flight, in runs.
const STAGED_RUNS: [(usize, usize); 3] = [(5, 4), (3, 2), (1, 1)];
/// With 64 registers for each thread.
const BLOCKS_IF_SMALL: i64 = 4;

pub struct Scan {
    inst: Inst,
    axis: usize,
    direction: Direction,
    element: Region,
    operator: Operator,
    finish: Region,
    fields: Vec<Value>,
    /// Of each thread of a team that walks along a line.
    pub items: usize,
    /// Of each thread of a block, unless tiles are too wide or too costly to be staged.
    staged: Option<Layout>,
}

/// Is given a tile's total, as for [`Team::scan_tile`].
type Before<'b> = &'b dyn Fn(&[Reg]) -> (Reg, Vec<Reg>);

impl Scan {
    pub fn new(f: &Function, inst: Inst) -> Scan {
        let Op::Scan { axis, direction, element, ref operator, finish, .. } = *f.op(inst) else {
            unreachable!("it is a scan")
        };
        let (fields, combine) = (f.yields(element).to_vec(), operator.region);
        let widest = if f.yields(finish).len() > fields.len() { f.yields(finish) } else { &fields };
        let items = items_per_thread(f, &[element, combine, combine, combine, finish], widest, MAX_ITEMS);

        let run = fields.iter().map(|&field| VECTOR_BYTES / f.scalar(field).bytes()).fold(MAX_RUN, usize::min);
        let affordable = items_per_thread(f, &[combine, combine], &fields, VECTOR_BYTES);
        let runs = STAGED_RUNS.into_iter().find(|&(_, needed)| needed * run <= affordable);
        let staged = runs.map(|(runs, _)| Layout { items: runs * run, run });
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

    /// Those of `region`, which is the element function or the last step. Only a scan up the last axis has any.
    fn streams(&self, f: &Function, region: Region, longest: usize) -> Streams {
        let shape = f.op(self.inst).space().unwrap_or_default();
        // An offset that depends on a scanned value is not the same for the elements of a run.
        let has_scanned_offset = f.parameters(region)[shape.len()..].iter().any(|&scanned| {
            let variation = Variation::of(f, region, scanned, false);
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

    /// Runs the last step on the `scanned` values of a batch, and writes the results.
    fn write_results(&self, t: &Thread, streams: &Streams, index: &[Reg], batch: &Batch, scanned: &[Vec<Reg>]) {
        t.attempt(t.and(batch.items[0].is_real, t.not(t.has_failed())), &[], || {
            let (mut arguments, mut places) = (Vec::new(), Batch { items: batch.items.clone(), run: batch.run });
            for (item, own) in places.items.iter_mut().zip(scanned) {
                let index = self.index_at(t, index, item.position);
                item.position = t.offset(&index, &self.shape(t));
                arguments.push([index, t.select_all(item.is_real, own, &scanned[0])].concat());
            }
            Fields::of(t, t.f.results(self.inst)).write(t, &places, &streams.in_lockstep(t, batch.run, arguments));
            Vec::new()
        });
    }

    /// Scans one tile of the line through `index`, with each thread's elements in its registers throughout.
    fn direct_tile(&self, t: &Thread, team: &Team, index: &[Reg], start: Reg, before: Before) {
        let (layout, length) = (Layout { items: self.items, run: self.items.min(MAX_RUN) }, self.shape(t)[self.axis]);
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
            values.iter().zip(self.elements(t, streams, index, batch)).for_each(|(to, from)| t.set_all(to, &from));
        });
        let values = values.iter().map(|fields| t.get_all(fields)).collect();
        let tile = ScanTile { left: t.sub(length, start), run: layout.run, items: &partial.items, values };
        let scanned = team.scan_tile(t, &self.monoid(t), tile, before);
        with_batch(self.finish, &|streams, batch| self.write_results(t, streams, index, batch, &scanned));
    }

    /// The same for a block, through shared memory.
    fn staged_tile(&self, t: &Thread, team: &Team, layout: Layout, index: &[Reg], start: Reg, before: Before) {
        let (f, length, items) = (t.f, self.shape(t)[self.axis], layout.items as i64);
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
            let pace = Pace { whole: Layout { items, run: streams.run }, is_aligned, partial };
            of_warp.each_batch(t, pace, &|batch, places| visit(&streams, batch, places));
        };

        each_batch(self.element, &|streams, batch, places| {
            staged.write(t, places, &self.elements(t, streams, index, batch))
        });
        t.warp_barrier(t.i32(-1));
        let (own_place, alone) = (t.wide(t.times(t.lane_in_warp(), items)), t.i32(1));
        let (own, real) =
            (layout.whole(t, own_place, alone), layout.maybe_empty(t, t.add(of_warp.start, own_place), alone, length));
        let tile = ScanTile {
            left: t.sub(length, start),
            run: layout.items,
            items: &real.items,
            values: staged.read(t, &own),
        };
        staged.write(t, &own, &team.scan_tile(t, &self.monoid(t), tile, before));
        t.warp_barrier(t.i32(-1));
        // Another lane may have failed, and left zeros for this one.
        t.attempt(t.not(team.within_warp(t).any(t, t.has_failed())), &[], || {
            each_batch(self.finish, &|streams, batch, places| {
                self.write_results(t, streams, index, batch, &staged.read(t, places))
            });
            Vec::new()
        });
    }

    /// Scans the whole line through `index`.
    pub fn line(&self, t: &Thread, team: &Team, index: &[Reg]) {
        let (monoid, length) = (self.monoid(t), self.shape(t)[self.axis]);
        let (passed, tile) = (t.vars(&t.zeros(&monoid.types)), t.times(t.wide(team.width), self.items as i64));
        let tiles = t.var(t.i64(0));
        t.step(t.i64(0), length, tile, |start| {
            self.direct_tile(t, team, index, start, &|total| {
                let before = t.get_all(&passed);
                t.when(t.less(t.add(start, tile), length), || monoid.add_block(t, &passed, t.get(tiles), total));
                (t.non_zero(start), before)
            });
            t.increase(tiles, t.i64(1));
            team.poll(t);
        });
    }

    fn look_back(&self, t: &Thread, LookBackArguments { lines, tiles, queue }: LookBackArguments<Reg>) {
        let (team, queue) = (Team::new(t, t.i32(BLOCK), self.fields.len()), t.global(queue));
        let scan_tile = |ticket: Reg| {
            let (tile, line) = if self.shape(t).len() == 1 {
                (ticket, t.i64(0))
            } else {
                (t.div(ticket, lines), t.rem(ticket, lines))
            };
            let words = t.times(t.mul(line, tiles), LookBack::words(t.f, &self.fields));
            let look_back = LookBack { totals: t.at(t.int_type(64), queue, t.plus(words, LOOK_BACK_GAP)), tile, tiles };
            let (index, start) = (self.line_index(t, line), t.times(tile, self.tile_length()));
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
                t.f.results(self.inst).iter().for_each(|&array| t.direct(array, t.uniform(array)));
                t.inst(self.inst, Lanes::SCALAR);
            });
        }
        module.entry(EntryPoint::LookBack, |t, arguments| {
            if module.is_small() {
                t.fit_blocks(BLOCKS_IF_SMALL);
            }
            self.look_back(t, arguments);
        });
        if module.f().op(self.inst).space().is_some_and(|space| space.len() > 1) {
            module.entry(EntryPoint::Lines, |t, LinesArguments { lines, width }| {
                let team = Team::new(t, width, 0).within_warp(t);
                let (number, teams) = team.in_grid(t);
                t.step(number, lines, teams, |line| self.line(t, &team, &self.line_index(t, line)));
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
