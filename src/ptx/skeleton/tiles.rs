//! A `Generate` in square tiles, a block for each, where that reads memory better than row after row.
//!
//! A stencil finds its neighbours in the first-level cache, and away from the edges needs no boundary code. A
//! transposition computes a tile with neighbouring threads along the axis that it reads, and transposes it in shared
//! memory.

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
/// The largest element that is transposed. A tile of these takes 33 KiB, and a kernel may declare 48 KiB of shared
/// memory.
const MAX_TRANSPOSED_BYTES: usize = 32;
/// The most reads that a thread has in flight: those of a stencil of 3 by 3, for all of its lines.
const READS_IN_FLIGHT: usize = 9 * LINES as usize;
/// The most instructions of an element that is emitted once for each line.
const MAX_UNROLLED: u64 = 160;
/// An array that is read at this many places which differ from row to row is the input of a stencil.
const MIN_STENCIL_READS: usize = 3;

pub struct Tiles {
    /// The fallback for a space that is too thin to tile.
    map: Map,
    /// The tile's other axis is the innermost.
    axis: usize,
    /// Whether a tile is transposed in shared memory.
    transposes: bool,
    /// How many lines a thread has in flight.
    lines: usize,
}

/// How the threads of a block are laid over the two axes of a tile.
#[derive(Clone, Copy)]
struct Axes {
    /// The lanes of a warp take neighbouring elements along this axis.
    along: usize,
    /// Each warp takes `LINES` neighbouring lines down this axis.
    down: usize,
}

/// A box in the index space of the map.
#[derive(Clone, Copy)]
struct Tile<'t> {
    /// The index of its first element.
    corner: &'t [Reg],
    /// The shape of the whole space, whose edges may cut the tile short.
    shape: &'t [Reg],
}

impl Tiles {
    /// Returns `None` unless the map is a transposition or a stencil.
    pub fn new(f: &Function, inst: Inst, traversal: &Traversal, map: Map) -> Option<Tiles> {
        let body = f.op(inst).regions()[0];
        let index = f.parameters(body);
        let fields = f.yields(body);
        if index.len() < 2 {
            return None;
        }
        let last = index.len() - 1;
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
        if fits && let Some(tiling) = traversal.tiling {
            return Some(Tiles { map, axis: tiling.axis, transposes: true, lines });
        }
        let down = Variation::of(f, body, index[last - 1]);
        let reads_that_vary_by_row =
            |array: Value| reads.iter().filter(|&&(source, offset)| source == array && down.varies(offset)).count();
        let is_flat = traversal.collapse.axes > 1;
        let is_stencil = !is_flat && reads.iter().any(|&(array, _)| reads_that_vary_by_row(array) >= MIN_STENCIL_READS);
        is_stencil.then_some(Tiles { map, axis: last - 1, transposes: false, lines })
    }

    /// Runs `body` on this thread's part of a tile, `count` lines at a time. `body` gets the thread's index on the
    /// first of those lines, and the end of all its lines.
    fn each_batch(t: &Thread, tile: Tile, axes: Axes, count: usize, body: impl FnOnce(&[Reg], Reg)) {
        let Tile { corner, shape } = tile;
        let Axes { along, down } = axes;
        let mut index = corner.to_vec();
        index[along] = t.add(corner[along], t.wide(t.lane_in_warp()));
        let start = t.add(corner[down], t.wide(t.times(t.warp(), LINES)));
        let end = t.min(t.plus(start, LINES), shape[down]);
        t.when(t.less(index[along], shape[along]), || {
            t.for_range_by(start, end, t.i64(count as i64), |first| body(&replaced(&index, down, first), end));
        });
    }

    /// Whether `index` lies where no clamp, wrap or bounds check of the body does anything.
    fn is_inside(&self, t: &Thread, edges: &[(usize, Edge)], index: &[Reg]) -> Reg {
        let body = t.f.op(self.map.inst).regions()[0];
        let mut done: FxHashMap<Value, Reg> = t.f.parameters(body).iter().copied().zip(index.iter().copied()).collect();
        let outside = |value: Value| (!t.f.defined_in(value, body)).then(|| t.uniform(value));
        let mut is_inside = t.bool(true);
        for (axis, edge) in edges {
            let mut room = t.i64(edge.room.constant as i64);
            for &(atom, factor) in edge.room.terms.iter() {
                room = t.add(room, t.times(t.recompute(atom, &outside, &mut done), factor as i64));
            }
            let holds = t.at_most(t.i64(0), t.add(room, t.times(index[*axis], edge.slope)));
            is_inside = t.and(is_inside, holds);
        }
        is_inside
    }

    /// Computes this thread's elements of a tile, and passes the index and the scalars of each to `keep`. Batches that
    /// lie in the interior run a copy of the body without boundary code, and the others go a line at a time.
    fn compute(&self, t: &Thread, tile: Tile, axes: Axes, keep: &dyn Fn(&[Reg], &[Reg])) {
        let Op::Generate { shape: ref extents, body } = *t.f.op(self.map.inst) else { unreachable!("it is a map") };
        let mut interior = Interior::default();
        let mut edges = Vec::new();
        let down = axes.down;
        for (axis, (&index, &extent)) in t.f.parameters(body).iter().zip(extents).enumerate() {
            let own = Interior::of(t.f, t.intervals, body, index, extent, &[]);
            edges.extend(own.edges.into_iter().map(|edge| (axis, edge)));
            interior.assumptions.extend(own.assumptions);
        }
        let run = |index: &[Reg], items: &[Item]| {
            let indices: Vec<Vec<Reg>> = items.iter().map(|item| replaced(index, down, item.position)).collect();
            let elements = Streams::none(body).in_lockstep(t, 1, indices.clone());
            for ((item, index), values) in items.iter().zip(indices).zip(elements) {
                t.when(item.is_in_range, || keep(&index, &values));
            }
        };
        Self::each_batch(t, tile, axes, self.lines, |index, end| {
            if edges.is_empty() {
                return run(index, &Layout::single(self.lines).partial(t, index[down], t.i32(1), end).items);
            }
            let line = |position: Reg| Item { position, is_in_range: t.bool(true) };
            let lines: Vec<Item> = (0..self.lines as i64).map(|k| line(t.plus(index[down], k))).collect();
            let batch_end = t.plus(index[down], self.lines as i64);
            let mut is_interior = t.at_most(batch_end, end);
            for line in &lines {
                is_interior = t.and(is_interior, self.is_inside(t, &edges, &replaced(index, down, line.position)));
            }
            t.usually(
                is_interior,
                || t.assuming(&interior.assumptions, || run(index, &lines)),
                || t.for_range(index[down], t.min(batch_end, end), |position| run(index, &[line(position)])),
            );
        });
    }

    fn tile(&self, t: &Thread, team: &Team, tile: Tile) {
        let Tile { corner, shape } = tile;
        let arrays = t.f.results(self.map.inst);
        let last = shape.len() - 1;
        let as_written = Axes { along: last, down: self.axis };
        let transposed = Axes { along: self.axis, down: last };
        let compute = |axes, keep: &dyn Fn(&[Reg], &[Reg])| t.guarded(|| self.compute(t, tile, axes, keep));
        let write = |index: &[Reg], values: &[Reg]| t.write_all(arrays, t.offset(index, shape), values);
        if !self.transposes {
            return compute(as_written, &write);
        }
        let scalars = || arrays.iter().map(|&array| t.f.scalar(array));
        let buffers: Vec<Reg> = scalars().map(|scalar| t.shared(t.stored_type(scalar), SIDE * PITCH)).collect();
        let place = |index: &[Reg]| {
            let [row, column] = [self.axis, last].map(|axis| t.narrow(t.sub(index[axis], corner[axis])));
            t.wide(t.add(t.times(row, PITCH), column))
        };
        compute(transposed, &|index, values| {
            for ((scalar, &buffer), &value) in scalars().zip(&buffers).zip(values) {
                t.write_scalar(scalar, buffer, place(index), value);
            }
        });
        team.sync_or_leave(t);
        Self::each_batch(t, tile, as_written, LINES as usize, |index, end| {
            for item in Layout::single(LINES as usize).partial(t, index[self.axis], t.i32(1), end).items {
                let index = replaced(index, self.axis, item.position);
                let read = |(scalar, &buffer)| t.read_scalar(scalar, buffer, place(&index));
                let values: Vec<Reg> = scalars().zip(&buffers).map(read).collect();
                t.when(item.is_in_range, || write(&index, &values));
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
            t.for_range_by(t.block(), tiles, t.blocks(), |tile| {
                let mut corner = t.unflatten(tile, &counts);
                for (axis, position) in corner.iter_mut().enumerate() {
                    *position = t.times(*position, side(axis));
                }
                self.tile(t, &team, Tile { corner: &corner, shape: &shape });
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
