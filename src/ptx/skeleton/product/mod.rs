//! Matrix products in the wide sense of [`Contraction`]. A block makes a tile of the result. It passes a [`slice`] of
//! each factor through shared memory, and each thread keeps a smaller tile in registers.

mod slice;
mod tensor;

use super::rows::Rows;
use super::{Operands, Skeleton};
use crate::analysis::inst_count;
use crate::ir::{Direction, Function, Inst, Op, Operator, Region, Value};
use crate::llvm::{Lanes, Reg, Var};
use crate::ptx::code::{BLOCK, Fields, ModuleBuilder, Monoid, Team, Thread};
use crate::schedule::{Contraction, Factor};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::product::{self as recipe, ProductArguments, SIDE, TileSize};
use slice::{Format, Place, Slice, Tile};

/// A thread's rows and columns come in runs of this many, which it reads with one instruction.
const RUN: i64 = 4;
/// Of one stage of both slices. A kernel may declare 48 KiB.
const STAGE_BYTES: i64 = 22 << 10;
const MAX_DEPTH: i64 = 16;
/// The instructions that a slice's terms may be unrolled to, and those of an element around its fold that may be
/// repeated for each of a thread's columns.
const MAX_UNROLLED: usize = 2048;
const LIGHT_FINISH: u64 = 32;

pub struct Product {
    inst: Inst,
    contraction: Contraction,
    /// For results that are thin or small.
    rows: Rows,
    /// The largest first. The bits do not depend on which is used.
    sizes: Vec<TileSize>,
}

fn bytes_of(f: &Function, values: &[Value]) -> i64 {
    values.iter().map(|&value| f.scalar(value).bytes() as i64).sum()
}

impl Product {
    pub fn or(f: &Function, inst: Inst, contraction: Contraction, rows: Rows) -> Box<dyn Skeleton> {
        // Rows are read first, and a column's check might be what makes that safe.
        let checks_column = |inst: &Inst| {
            f.region_of(*inst) == f.region_of(contraction.reduction.outermost())
                && f.results(*inst).is_empty()
                && !contraction.rows.insts.contains(inst)
        };
        if contraction.columns.insts.iter().any(checks_column) {
            return Box::new(rows);
        }
        // The sums and the totals may take 128 registers.
        let is_simple = contraction.product.len() <= 4
            && [&contraction.rows, &contraction.columns].iter().all(|factor| bytes_of(f, &factor.packed) <= 8);
        let per_thread = match bytes_of(f, f.results(contraction.reduction.outermost())) {
            ..=4 if is_simple => [2 * RUN, 2 * RUN],
            ..=8 if is_simple => [2 * RUN, RUN],
            _ => [RUN, RUN],
        };
        let mut sizes = vec![TileSize { entry_point: EntryPoint::Product, per_thread }];
        if per_thread != [RUN, RUN] {
            sizes.push(TileSize { entry_point: EntryPoint::SmallProduct, per_thread: [RUN, RUN] });
        }
        Box::new(Product { inst, contraction, rows, sizes })
    }

    fn length(&self, f: &Function) -> Value {
        f.op(self.contraction.reduction.outermost()).space().expect("a fold has a length")[0]
    }
}

/// One entry point, as it is being emitted.
struct Kernel<'k> {
    inst: Inst,
    contraction: &'k Contraction,
    operator: &'k Operator,
    element: Region,
    per_thread: [i64; 2],
    architecture: u32,
    uses_tensor_cores: bool,
    slices: [Slice<'k>; 2],
    team: Team,
}

impl<'k> Kernel<'k> {
    fn new(t: &'k Thread, product: &'k Product, size: TileSize, architecture: u32) -> Self {
        let (f, contraction, per_thread) = (t.f, &product.contraction, size.per_thread);
        let Op::Fold { element, ref operator, .. } = *f.op(contraction.reduction.outermost()) else {
            unreachable!("it is a fold")
        };
        let (factors, narrow) =
            ([&contraction.rows, &contraction.columns], tensor::factors(f, contraction, architecture));
        let line_bytes = |side: usize, factor: &Factor| bytes_of(f, &factor.packed) * (SIDE * per_thread[side] + RUN);
        let depth = 1 << (STAGE_BYTES / (line_bytes(0, factors[0]) + line_bytes(1, factors[1]))).min(MAX_DEPTH).ilog2();
        let slices = [0, 1].map(|side| {
            let (values, depth, padding) = match narrow {
                Some(narrow) => (vec![narrow[side]], tensor::DEPTH, tensor::PADDING),
                None => (factors[side].packed.clone(), depth, RUN),
            };
            let width = SIDE * per_thread[side];
            let format = Format { side, values, width, depth, padding, is_for_tensor_cores: narrow.is_some() };
            Slice::new(t, factors[side], element, format, architecture)
        });
        let (team, uses_tensor_cores) = (Team::new(t, t.i32(BLOCK), 0), narrow.is_some());
        Kernel {
            inst: product.inst,
            contraction,
            operator,
            element,
            per_thread,
            architecture,
            uses_tensor_cores,
            slices,
            team,
        }
    }

    /// Where in the tile a thread's `k`-th row or column is.
    fn position(&self, t: &Thread, side: usize, k: Reg) -> Reg {
        if self.uses_tensor_cores {
            return tensor::position(t, side, self.per_thread[side], k);
        }
        let own = if side == 0 { t.div(t.thread(), t.i32(SIDE)) } else { t.rem(t.thread(), t.i32(SIDE)) };
        t.add(t.times(own, RUN), t.add(t.times(t.div(k, t.i32(RUN)), SIDE * RUN), t.rem(k, t.i32(RUN))))
    }

    /// Adds the first `count` terms of a stage to `sums`.
    fn multiply(&self, t: &Thread, stage: Reg, count: Reg, sums: &[Vec<Var>]) {
        if self.uses_tensor_cores {
            return tensor::multiply(t, &self.slices, stage, self.per_thread, &sums.concat(), self.architecture);
        }
        let (Contraction { rows, columns, product, .. }, depth) = (self.contraction, self.slices[0].format.depth);
        let add_term = |term: Reg| {
            let [of_rows, of_columns] = [0, 1].map(|side| {
                let slice = &self.slices[side];
                let first =
                    slice.offset(t, stage, Place { term: t.i32(0), position: self.position(t, side, t.i32(0)) });
                let line = t.add(first, t.times(t.wide(term), slice.strides().0));
                let read = |run: i64| slice.buffers.read_run(t, t.plus(line, run * SIDE * RUN), RUN as usize);
                Vec::from_iter((0..self.per_thread[side] / RUN).flat_map(read))
            });
            for (k, sum) in sums.iter().enumerate() {
                t.bind_uniform(&rows.packed, &of_rows[k / of_columns.len()]);
                t.bind_uniform(&columns.packed, &of_columns[k % of_columns.len()]);
                product.iter().for_each(|&inst| t.inst(inst, Lanes::SCALAR));
                t.absorb_part(self.operator, sum, self.element, product, Lanes::SCALAR);
            }
        };
        let is_short = depth as usize * sums.len() * product.len().max(1) <= MAX_UNROLLED;
        t.usually(
            t.and(t.bool(is_short), t.equal(count, t.i32(depth))),
            || (0..depth).for_each(|term| add_term(t.i32(term))),
            || t.step(t.i32(0), count, t.i32(1), add_term),
        );
    }

    fn tile(&self, t: &Thread, tile: Tile, terms: Reg) {
        let (monoid, depth) = (Monoid::new(t, self.operator, Direction::Left), self.slices[0].format.depth);
        let accumulators = || Vec::from_iter((0..self.per_thread[0] * self.per_thread[1]).map(|_| monoid.start(t)));
        let fill_during = |stage: Reg, first: Reg, work: &dyn Fn()| {
            let pending = self.slices.each_ref().map(|slice| slice.begin_filling(t, tile, stage, first));
            work();
            self.slices.iter().zip(pending).for_each(|(slice, pending)| slice.finish_filling(t, stage, pending));
        };
        let totals = accumulators();
        fill_during(t.i32(0), t.i64(0), &|| ());
        t.step(t.i64(0), tile.length, terms, |start| {
            let sums = accumulators();
            t.step(start, t.min(t.add(start, terms), tile.length), t.i64(depth), |first| {
                if self.slices.iter().any(Slice::copies_asynchronously) {
                    t.await_copies();
                }
                // After this barrier one stage is full, and nobody still reads the other.
                self.team.settle(t);
                self.team.poll(t);
                let stage = t.and(t.div(t.narrow(first), t.i32(depth)), t.i32(1));
                let count = t.narrow(t.min(t.sub(tile.length, first), t.i64(depth)));
                fill_during(t.xor(stage, t.i32(1)), t.plus(first, depth), &|| self.multiply(t, stage, count, &sums));
            });
            totals.iter().zip(&sums).for_each(|(total, sum)| monoid.extend(t, total, t.bool(true), &t.get_all(sum)));
        });
        t.guarded(|| self.write_results(t, &monoid, tile, &totals));
        self.team.settle(t);
    }

    /// Registers cannot be indexed, so each trip of this loop finishes the first few totals and moves the others up.
    fn write_results(&self, t: &Thread, monoid: &Monoid, tile: Tile, totals: &[Vec<Var>]) {
        let (f, columns, last) = (t.f, self.per_thread[1], tile.shape.len() - 1);
        let is_light = inst_count(f, tile.body) - inst_count(f, self.element) <= LIGHT_FINISH;
        let run = if self.uses_tensor_cores { tensor::RUN } else { RUN };
        let (per_trip, run) = if is_light { (columns, run) } else { (1, 1) };
        let (results, zeros) = (Fields::of(t, f.results(self.inst)), t.zeros(&t.types_of(f.yields(tile.body))));
        let are_aligned =
            t.and(results.are_aligned(t, run as usize), t.is_zero(t.and(tile.shape[last], t.i64(run - 1))));
        t.step(t.i32(0), t.i32(totals.len() as i64), t.i32(per_trip), |cell| {
            let (row, first_column) =
                (t.div(cell, t.i32(columns)), if is_light { t.i32(0) } else { t.rem(cell, t.i32(columns)) });
            for first in (0..per_trip).step_by(run as usize) {
                let mut index = tile.corner.to_vec();
                index[last - 1] = t.add(index[last - 1], t.wide(self.position(t, 0, row)));
                let column = t.add(index[last], t.wide(self.position(t, 1, t.plus(first_column, first))));
                let (mut are_inside, mut elements) = (Vec::new(), Vec::new());
                for k in 0..run {
                    index[last] = t.plus(column, k);
                    let is_inside =
                        t.and(t.less(index[last - 1], tile.shape[last - 1]), t.less(index[last], tile.shape[last]));
                    let total = t.get_all(&totals[(first + k) as usize]);
                    elements.push(t.attempt(is_inside, &zeros, || self.finish(t, monoid, tile.body, &index, &total)));
                    are_inside.push(is_inside);
                }
                index[last] = column;
                let offset = t.offset(&index, tile.shape);
                let one_by_one = || {
                    for (k, (&is_inside, element)) in (0..).zip(are_inside.iter().zip(elements.chunks(1))) {
                        t.when(is_inside, || results.write_run(t, t.plus(offset, k), element));
                    }
                };
                t.usually(t.and(are_aligned, are_inside[0]), || results.write_run(t, offset, &elements), one_by_one);
            }
            totals.iter().zip(&totals[per_trip as usize..]).for_each(|(to, from)| t.set_all(to, &t.get_all(from)));
        });
    }

    /// Runs the element at `index` around its fold, whose terms add up to `total`.
    fn finish(&self, t: &Thread, monoid: &Monoid, body: Region, index: &[Reg], total: &[Reg]) -> Vec<Reg> {
        let f = t.f;
        t.bind_uniform(f.parameters(body), index);
        for &inst in f.insts(body) {
            match f.op(inst) {
                Op::Fold { seed, .. } if inst == self.contraction.reduction.outermost() => {
                    let seeded = seed.as_ref().map(|seed| monoid.combine(t, &t.uniforms(seed), total));
                    t.bind_uniform(f.results(inst), seeded.as_deref().unwrap_or(total));
                }
                _ => t.inst(inst, Lanes::SCALAR),
            }
        }
        t.uniforms(f.yields(body))
    }
}

impl Skeleton for Product {
    fn emit(&self, module: &ModuleBuilder) {
        self.rows.emit(module);
        for &size in &self.sizes {
            module.entry(size.entry_point, |t, ProductArguments { tiles, terms }| {
                t.fit_blocks(1);
                let kernel = Kernel::new(t, self, size, module.architecture);
                let (op, length) = (t.f.op(self.inst), t.uniform(self.length(t.f)));
                let shape = t.uniforms(op.space().unwrap_or_default());
                let sides = size.sides(shape.len());
                let counts =
                    Vec::from_iter(shape.iter().zip(&sides).map(|(&extent, &side)| t.div_ceil(extent, t.i64(side))));
                t.step(t.block(), tiles, t.blocks(), |tile| {
                    let corner = Vec::from_iter(
                        t.unflatten(tile, &counts).iter().zip(&sides).map(|(&k, &side)| t.times(k, side)),
                    );
                    let (body, element) = (op.regions()[0], kernel.element);
                    kernel.tile(t, Tile { body, element, length, shape: &shape, corner: &corner }, terms);
                });
            });
        }
    }

    fn recipe(&self, operands: &Operands) -> Recipe {
        Recipe::Product(recipe::Product {
            rows: self.rows.own_recipe(operands),
            length: operands.integer(self.length(operands.f)),
            sizes: self.sizes.clone(),
        })
    }

    fn describe(&self) -> String {
        let [rows, columns] = self.sizes[0].per_thread;
        format!("tiles of {} by {} through shared memory, {rows} by {columns} per thread", SIDE * rows, SIDE * columns)
    }
}
