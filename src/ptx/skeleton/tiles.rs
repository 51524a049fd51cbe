//! A `Generate` in square tiles, a block for each, where that reads memory better than row after row.
//!
//! A stencil finds its neighbours in the first-level cache, and away from the edges needs no boundary code. A
//! transposition computes a tile with neighbouring threads along the axis that it reads, and transposes it in shared memory.

use super::map::Map;
use super::{Operands, Skeleton};
use crate::analysis::{Edge, Interior, Variation, inst_count, is_loop};
use crate::ir::{Function, Inst, Op, Value};
use crate::llvm::Reg;
use crate::ptx::code::{BLOCK, Item, Layout, ModuleBuilder, Streams, Team, Thread, WARPS};
use crate::schedule::Traversal;
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::tiles::{self as recipe, SIDE, TilesArguments};
use rustc_hash::FxHashMap;

/// How many lines of a tile each warp takes.
const LINES: i64 = SIDE / WARPS;
/// One more than the side, so that a column's elements lie in different banks.
const PITCH: i64 = SIDE + 1;
/// Of an element. A tile of these takes 33 KiB, and a kernel may declare 48 KiB of shared memory.
const MAX_TRANSPOSED_BYTES: usize = 32;
/// Those of a stencil of 3 by 3, for all of a thread's lines.
const READS_IN_FLIGHT: usize = 9 * LINES as usize;
/// The instructions of an element that may be emitted once for each line.
const MAX_UNROLLED: u64 = 160;
/// An array that is read at this many places which differ from row to row is the input of a stencil.
const MIN_STENCIL_READS: usize = 3;

pub struct Tiles {
    /// For spaces too thin to tile.
    map: Map,
    /// The tile's other axis is the innermost.
    axis: usize,
    /// Whether a tile is transposed in shared memory.
    transposes: bool,
    /// How many a thread has in flight.
    lines: usize,
}

impl Tiles {
    pub fn or(f: &Function, inst: Inst, traversal: &Traversal, map: Map) -> Box<dyn Skeleton> {
        Self::new(f, inst, traversal, map).map_or(Box::new(map), |tiles| Box::new(tiles))
    }

    fn new(f: &Function, inst: Inst, traversal: &Traversal, map: Map) -> Option<Tiles> {
        let body = f.op(inst).regions()[0];
        let (index, fields) = (f.parameters(body), f.yields(body));
        let last = index.len().checked_sub(1).filter(|&last| last > 0)?;
        if fields.iter().any(|&field| f.is_array(field)) || f.region_contains(body, &Op::is_parallel) {
            return None;
        }
        let mut reads: Vec<(Value, Value)> = Vec::new();
        f.walk(inst, &mut |inst| {
            if let Op::Index { array, index } = f.op(inst) {
                reads.push((*array, index[0]));
            }
        });
        // Most of a stencil's instructions are for its edges, so its reads are the better measure.
        let is_simple = !f.region_contains(body, &|op| is_loop(op) || matches!(op, Op::Vector(_)));
        let by_reads =
            if is_simple && inst_count(f, body) <= MAX_UNROLLED { READS_IN_FLIGHT / reads.len().max(1) } else { 1 };
        let lines = 1 << by_reads.max(map.items).min(LINES as usize).ilog2();
        let fits = fields.iter().map(|&field| f.scalar(field).bytes()).sum::<usize>() <= MAX_TRANSPOSED_BYTES;
        if let Some(tiling) = traversal.tiling.filter(|_| fits) {
            return Some(Tiles { map, axis: tiling.axis, transposes: true, lines });
        }
        let down = Variation::of(f, body, index[last - 1], false);
        let of_rows = |array: Value| reads.iter().filter(|read| read.0 == array && down.varies(read.1)).count();
        let is_flat = traversal.collapse.axes > 1;
        let is_stencil = !is_flat && reads.iter().any(|&(array, _)| of_rows(array) >= MIN_STENCIL_READS);
        is_stencil.then_some(Tiles { map, axis: last - 1, transposes: false, lines })
    }

    /// Runs `body` on this thread's part of a tile, `count` lines at a time. Lanes go along one axis and lines down the
    /// other. `body` gets the index of the first line, and the end of the thread's lines.
    fn each_batch(
        t: &Thread,
        corner: &[Reg],
        shape: &[Reg],
        [along, down]: [usize; 2],
        count: usize,
        body: impl FnOnce(&[Reg], Reg),
    ) {
        let mut index = corner.to_vec();
        index[along] = t.add(corner[along], t.wide(t.lane_in_warp()));
        let start = t.add(corner[down], t.wide(t.times(t.warp(), LINES)));
        let end = t.min(t.plus(start, LINES), shape[down]);
        t.when(t.less(index[along], shape[along]), || {
            t.step(start, end, t.i64(count as i64), |first| body(&replaced(&index, down, first), end));
        });
    }

    /// Whether `index` lies where no clamp, wrap or bounds check of the body does anything.
    fn is_inside(&self, t: &Thread, edges: &[(usize, Edge)], index: &[Reg]) -> Reg {
        let body = t.f.op(self.map.inst).regions()[0];
        let mut done: FxHashMap<Value, Reg> = t.f.parameters(body).iter().copied().zip(index.iter().copied()).collect();
        let outside = |value: Value| (!t.f.defined_in(value, body)).then(|| t.uniform(value));
        let holds = |(axis, edge): &(usize, Edge)| {
            let term = |sum, &(atom, factor): &(Value, i128)| {
                t.add(sum, t.times(t.recompute(atom, &outside, &mut done), factor as i64))
            };
            let room = edge.room.terms.iter().fold(t.i64(edge.room.constant as i64), term);
            t.at_most(t.i64(0), t.add(room, t.times(index[*axis], edge.slope)))
        };
        edges.iter().map(holds).fold(t.bool(true), |all, one| t.and(all, one))
    }

    /// Shows `keep` the index and the scalars of each of this thread's elements.
    fn compute(&self, t: &Thread, corner: &[Reg], shape: &[Reg], axes: [usize; 2], keep: &dyn Fn(&[Reg], &[Reg])) {
        let Op::Generate { shape: ref extents, body } = *t.f.op(self.map.inst) else { unreachable!("it is a map") };
        let (mut interior, mut edges, down) = (Interior::default(), Vec::new(), axes[1]);
        for (axis, (&index, &extent)) in t.f.parameters(body).iter().zip(extents).enumerate() {
            let own = Interior::of(t.f, t.intervals, body, index, extent, &[]);
            edges.extend(own.edges.into_iter().map(|edge| (axis, edge)));
            interior.assumptions.extend(own.assumptions);
        }
        let run = |index: &[Reg], items: &[Item]| {
            let indices = || items.iter().map(|item| replaced(index, down, item.position));
            for ((item, index), values) in
                items.iter().zip(indices()).zip(Streams::none(body).in_lockstep(t, 1, indices()))
            {
                t.when(item.is_real, || keep(&index, &values));
            }
        };
        Self::each_batch(t, corner, shape, axes, self.lines, |index, end| {
            if edges.is_empty() {
                return run(index, &Layout::single(self.lines).partial(t, index[down], t.i32(1), end).items);
            }
            let line = |position: Reg| Item { position, is_real: t.bool(true) };
            let lines: Vec<Item> = (0..self.lines as i64).map(|k| line(t.plus(index[down], k))).collect();
            let batch_end = t.plus(index[down], self.lines as i64);
            let are_inside = lines.iter().map(|line| self.is_inside(t, &edges, &replaced(index, down, line.position)));
            t.usually(
                are_inside.fold(t.at_most(batch_end, end), |all, one| t.and(all, one)),
                || t.assuming(&interior.assumptions, || run(index, &lines)),
                || t.count(index[down], t.min(batch_end, end), |position| run(index, &[line(position)])),
            );
        });
    }

    fn tile(&self, t: &Thread, team: &Team, corner: &[Reg], shape: &[Reg]) {
        let (arrays, last) = (t.f.results(self.map.inst), shape.len() - 1);
        let compute = |axes, keep: &dyn Fn(&[Reg], &[Reg])| t.guarded(|| self.compute(t, corner, shape, axes, keep));
        let write = |index: &[Reg], values: &[Reg]| t.write_all(arrays, t.offset(index, shape), values);
        if !self.transposes {
            return compute([last, self.axis], &write);
        }
        let scalars = || arrays.iter().map(|&array| t.f.scalar(array));
        let buffers: Vec<Reg> = scalars().map(|scalar| t.shared(t.stored_type(scalar), SIDE * PITCH)).collect();
        let place = |index: &[Reg]| {
            let [row, column] = [self.axis, last].map(|axis| t.narrow(t.sub(index[axis], corner[axis])));
            t.wide(t.add(t.times(row, PITCH), column))
        };
        compute([self.axis, last], &|index, values| {
            for ((scalar, &buffer), &value) in scalars().zip(&buffers).zip(values) {
                t.write_scalar(scalar, buffer, place(index), value);
            }
        });
        team.settle(t);
        Self::each_batch(t, corner, shape, [last, self.axis], LINES as usize, |index, end| {
            for item in Layout::single(LINES as usize).partial(t, index[self.axis], t.i32(1), end).items {
                let index = replaced(index, self.axis, item.position);
                let read = |(scalar, &buffer)| t.read_scalar(scalar, buffer, place(&index));
                let values: Vec<Reg> = scalars().zip(&buffers).map(read).collect();
                t.when(item.is_real, || write(&index, &values));
            }
        });
        t.barrier();
    }
}

fn replaced(index: &[Reg], axis: usize, position: Reg) -> Vec<Reg> {
    [&index[..axis], &[position], &index[axis + 1..]].concat()
}

impl Skeleton for Tiles {
    fn emit(&self, module: &ModuleBuilder) {
        self.map.emit(module);
        module.entry(EntryPoint::Tiles, |t, TilesArguments { tiles }| {
            let shape = t.uniforms(t.f.op(self.map.inst).space().unwrap_or_default());
            let side = |axis: usize| if axis == self.axis || axis == shape.len() - 1 { SIDE } else { 1 };
            let counts: Vec<Reg> = (0..shape.len()).map(|axis| t.div_ceil(shape[axis], t.i64(side(axis)))).collect();
            let team = Team::new(t, t.i32(BLOCK), 0);
            t.step(t.block(), tiles, t.blocks(), |tile| {
                let corner: Vec<Reg> =
                    t.unflatten(tile, &counts).iter().zip(0..).map(|(&k, axis)| t.times(k, side(axis))).collect();
                self.tile(t, &team, &corner, &shape);
                team.poll(t);
            });
        });
    }

    fn recipe(&self, operands: &Operands) -> Recipe {
        Recipe::Tiles(recipe::Tiles {
            map: self.map.own_recipe(operands),
            axis: self.axis,
            transposes: self.transposes,
        })
    }

    fn describe(&self) -> String {
        format!("tiles of {SIDE} by {SIDE}{}", if self.transposes { ", transposed in shared memory" } else { "" })
    }
}
