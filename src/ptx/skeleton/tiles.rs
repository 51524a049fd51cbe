//! A `Generate` in square tiles, a block for each, where that reads memory better than row after row.
//!
//! A stencil finds its neighbours in the first-level cache. A transposition computes a tile with neighbouring threads
//! along the axis that it reads, and turns it in shared memory.

use super::map::{Map, WAVES};
use super::{Skeleton, div_ceil};
use crate::analysis::{Variation, Variety};
use crate::error::Result;
use crate::ir::{Function, Inst, Op, Value};
use crate::llvm::Reg;
use crate::ptx::code::{BLOCK, Item, ModuleBuilder, Team, Thread, WARP, WARPS};
use crate::ptx::launch::Launch;

const SIDE: i64 = WARP;
/// How many lines of a tile each warp takes.
const LINES: i64 = SIDE / WARPS;
/// One more than the side, so that a column's elements lie in different banks.
const PITCH: i64 = SIDE + 1;
const MAX_TURNED_BYTES: usize = 32;

pub struct Tiles {
    /// For spaces too thin to tile.
    map: Map,
    /// The tile's other axis is the innermost.
    axis: usize,
    turns: bool,
}

impl Tiles {
    pub fn or(f: &Function, inst: Inst, map: Map) -> Box<dyn Skeleton> {
        match Self::axis(f, inst) {
            Some((axis, turns)) => Box::new(Tiles { map, axis, turns }),
            None => Box::new(map),
        }
    }

    fn axis(f: &Function, inst: Inst) -> Option<(usize, bool)> {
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
        let variations: Vec<Variation> = index.iter().map(|&index| Variation::of(f, body, index, false)).collect();
        let scattered = |axis: usize| reads.iter().filter(|read| !is_near(variations[axis].variety(read.1))).count();
        let best = (0..last).filter(|&axis| reads.iter().any(|read| is_unit(variations[axis].variety(read.1))));
        let fits = fields.iter().map(|&field| f.scalar(field).bytes()).sum::<usize>() <= MAX_TURNED_BYTES;
        if let Some(axis) =
            best.min_by_key(|&axis| scattered(axis)).filter(|&axis| fits && scattered(axis) < scattered(last))
        {
            return Some((axis, true));
        }
        let of_rows =
            |array: Value| reads.iter().filter(|read| read.0 == array && variations[last - 1].varies(read.1)).count();
        reads.iter().any(|read| of_rows(read.0) >= 3).then_some((last - 1, false))
    }

    /// Runs `body` on this thread's part of a tile, a batch at a time. Lanes go along one axis and items along the other.
    /// `body` gets each item with its index.
    fn each_batch(
        &self,
        t: &Thread,
        corner: &[Reg],
        shape: &[Reg],
        [along, down]: [usize; 2],
        body: impl FnOnce(&[(Item, Vec<Reg>)]),
    ) {
        let count = self.map.items.min(LINES as usize);
        let mut index = corner.to_vec();
        index[along] = t.add(corner[along], t.wide(t.lane_in_warp()));
        let start = t.add(corner[down], t.wide(t.times(t.warp(), LINES)));
        let end = t.min(t.plus(start, LINES), shape[down]);
        t.when(t.less(index[along], shape[along]), || {
            t.step(start, end, t.i64(count as i64), |first| {
                let with_index = |item: Item| {
                    index[down] = item.position;
                    (item, index.clone())
                };
                body(&t.items(first, t.i32(1), end, count).into_iter().map(with_index).collect::<Vec<_>>());
            });
        });
    }

    fn tile(&self, t: &Thread, team: &Team, corner: &[Reg], shape: &[Reg]) {
        let (inst, last) = (self.map.inst, shape.len() - 1);
        let (body, arrays) = (t.f.op(inst).regions()[0], t.f.results(inst));
        let compute = |axes: [usize; 2], keep: &dyn Fn(&[Reg], &[Reg])| {
            t.guarded(|| {
                self.each_batch(t, corner, shape, axes, |batch| {
                    for ((item, index), values) in
                        batch.iter().zip(t.in_lockstep(body, batch.iter().map(|item| item.1.clone())))
                    {
                        t.when(item.is_real, || keep(index, &values));
                    }
                });
            });
        };
        let write = |index: &[Reg], values: &[Reg]| t.write_all(arrays, t.offset(index, shape), values);
        if !self.turns {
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
        self.each_batch(t, corner, shape, [last, self.axis], |batch| {
            for (item, index) in batch {
                let read = |(scalar, &buffer)| t.read_scalar(scalar, buffer, place(index));
                let values: Vec<Reg> = scalars().zip(&buffers).map(read).collect();
                t.when(item.is_real, || write(index, &values));
            }
        });
        t.barrier();
    }
}

/// Whether neighbouring threads would read the same few cache lines.
pub fn is_near(variety: Variety) -> bool {
    matches!(variety, Variety::Stride(-4..=4))
}

pub fn is_unit(variety: Variety) -> bool {
    is_near(variety) && variety != Variety::Stride(0)
}

impl Skeleton for Tiles {
    fn emit(&self, module: &ModuleBuilder) {
        self.map.emit(module);
        module.entry("tiles", |t, [tiles]| {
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

    fn launch(&self, launch: &mut Launch) -> Result<()> {
        let (size, mut shape) = (launch.space_size(self.map.inst), launch.space(self.map.inst));
        for axis in [self.axis, shape.len() - 1] {
            shape[axis] = div_ceil(shape[axis], SIDE);
        }
        let tiles = shape.iter().fold(1i64, |tiles, &count| tiles.saturating_mul(count));
        // The share of the tiles' threads that must have work.
        let (busy, of) = if self.turns { (1, 4) } else { (3, 4) };
        if size * of < tiles.saturating_mul(SIDE * SIDE * busy) {
            return self.map.launch(launch);
        }
        launch.run("tiles", tiles.min(WAVES * launch.resident("tiles")), &[tiles])
    }

    fn describe(&self) -> String {
        format!("tiles of {SIDE} by {SIDE}{}", if self.turns { ", turned in shared memory" } else { "" })
    }
}
