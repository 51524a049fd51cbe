//! Matrix products in the wide sense of [`Contraction`]. A block makes a tile of the result. It passes a [`slice`] of
//! each factor through shared memory, and each thread keeps a smaller tile in registers.
//!
//! ```text
//! for each group of `terms` terms:         short sums keep rounding errors small
//!     sums = identity
//!     for each slice of `depth` terms:
//!         begin to fill the other stage with the next slice
//!         sums += rows * columns           from the current stage
//!     totals += sums
//! finish each element from its total, and write it
//! ```

mod slice;
mod tensor;

use super::rows::Rows;
use super::{Operands, Skeleton};
use crate::analysis::inst_count;
use crate::ir::{Direction, Function, Inst, Op, Operator, Region, Value};
use crate::llvm::{Lanes, Reg, Var};
use crate::ptx::code::{BLOCK, Fields, ModuleBuilder, Monoid, Team, Thread};
use crate::schedule::Contraction;
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::product::{self as recipe, ProductArguments, SIDE, TileSize};
use slice::{Format, Place, Slice, Tile};

/// A thread's rows and columns come in runs of this many, which it reads with one instruction.
const RUN: i64 = 4;
/// The most shared memory for one stage of both slices. There are two stages, and a kernel may declare 48 KiB.
const STAGE_BYTES: i64 = 22 << 10;
/// The most terms in a slice, unless tensor cores multiply it.
const MAX_DEPTH: i64 = 16;
/// The loop over a slice's terms is unrolled if that takes at most this many instructions of the IR.
const MAX_UNROLLED: usize = 2048;
/// The code around an element's fold is repeated for each of a thread's columns if it has at most this many
/// instructions.
const LIGHT_FINISH: u64 = 32;
/// A thread gets more than the smallest tile only if a term takes at most this many instructions, and each factor packs
/// at most this many bytes for it.
const MAX_SIMPLE_INSTRUCTIONS: usize = 4;
const MAX_SIMPLE_BYTES: i64 = 8;

/// The two *sides* of a product, as indices into pairs such as `per_thread`.
const ROWS: usize = 0;
const COLUMNS: usize = 1;

pub struct Product {
    inst: Inst,
    contraction: Contraction,
    /// The fallback for a result that is thin or small.
    rows: Rows,
    /// The sizes of tile, the largest first. The result's bits do not depend on which is used.
    sizes: Vec<TileSize>,
}

fn bytes_of(f: &Function, values: &[Value]) -> i64 {
    values.iter().map(|&value| f.scalar(value).bytes() as i64).sum()
}

impl Product {
    /// Falls back to `rows` if the factors cannot be computed apart from each other.
    pub fn or_rows(f: &Function, inst: Inst, contraction: Contraction, rows: Rows) -> Box<dyn Skeleton> {
        // Rows are read first, and a column's check might be what makes that safe.
        let checks_column = |inst: &Inst| {
            f.region_of(*inst) == f.region_of(contraction.reduction.outermost())
                && f.results(*inst).is_empty()
                && !contraction.rows.insts.contains(inst)
        };
        if contraction.columns.insts.iter().any(checks_column) {
            return Box::new(rows);
        }
        let has_narrow_factors = [&contraction.rows, &contraction.columns]
            .iter()
            .all(|factor| bytes_of(f, &factor.packed) <= MAX_SIMPLE_BYTES);
        let is_simple = contraction.product.len() <= MAX_SIMPLE_INSTRUCTIONS && has_narrow_factors;
        // The sums and the totals may take 128 registers, which is 8 by 8 of 4 bytes, or 8 by 4 of 8 bytes.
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
    /// How many rows and columns of the tile each thread has.
    per_thread: [i64; 2],
    architecture: u32,
    uses_tensor_cores: bool,
    slices: [Slice<'k>; 2],
    team: Team,
}

impl<'k> Kernel<'k> {
    fn new(t: &'k Thread, product: &'k Product, size: TileSize, architecture: u32) -> Self {
        let f = t.f;
        let contraction = &product.contraction;
        let per_thread = size.per_thread;
        let Op::Fold { element, ref operator, .. } = *f.op(contraction.reduction.outermost()) else {
            unreachable!("it is a fold")
        };
        let factors = [&contraction.rows, &contraction.columns];
        let f16_factors = tensor::factors(f, contraction, architecture);
        let uses_tensor_cores = f16_factors.is_some();
        let line_bytes = |side: usize| bytes_of(f, &factors[side].packed) * (SIDE * per_thread[side] + RUN);
        let terms_that_fit = STAGE_BYTES / (line_bytes(ROWS) + line_bytes(COLUMNS));
        let depth = 1 << terms_that_fit.min(MAX_DEPTH).ilog2();
        let slices = [ROWS, COLUMNS].map(|side| {
            let (values, depth, padding) = match f16_factors {
                Some(f16_factors) => (vec![f16_factors[side]], tensor::DEPTH, tensor::PADDING),
                None => (factors[side].packed.clone(), depth, RUN),
            };
            let width = SIDE * per_thread[side];
            let format = Format { side, values, width, depth, padding, is_for_tensor_cores: uses_tensor_cores };
            Slice::new(t, factors[side], element, format, architecture)
        });
        let team = Team::new(t, t.i32(BLOCK), 0);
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
        let own = if side == ROWS { t.div(t.thread(), t.i32(SIDE)) } else { t.rem(t.thread(), t.i32(SIDE)) };
        t.add(t.times(own, RUN), t.add(t.times(t.div(k, t.i32(RUN)), SIDE * RUN), t.rem(k, t.i32(RUN))))
    }

    /// The factor's values at one term of a stage, for each of this thread's rows or columns.
    fn read_term(&self, t: &Thread, side: usize, stage: Reg, term: Reg) -> Vec<Vec<Reg>> {
        let slice = &self.slices[side];
        let (term_stride, _) = slice.strides();
        let first = slice.offset(t, stage, Place { term: t.i32(0), position: self.position(t, side, t.i32(0)) });
        let line = t.add(first, t.times(t.wide(term), term_stride));
        let mut values = Vec::new();
        for run in 0..self.per_thread[side] / RUN {
            values.extend(slice.buffers.read_run(t, t.plus(line, run * SIDE * RUN), RUN as usize));
        }
        values
    }

    /// Adds the first `count` terms of a stage to `sums`.
    fn multiply(&self, t: &Thread, stage: Reg, count: Reg, sums: &[Vec<Var>]) {
        if self.uses_tensor_cores {
            return tensor::multiply(t, &self.slices, stage, self.per_thread, &sums.concat(), self.architecture);
        }
        let Contraction { rows, columns, product, .. } = self.contraction;
        let depth = self.slices[0].format.depth;
        let add_term = |term: Reg| {
            let of_rows = self.read_term(t, ROWS, stage, term);
            let of_columns = self.read_term(t, COLUMNS, stage, term);
            for (k, sum) in sums.iter().enumerate() {
                t.bind_uniform(&rows.packed, &of_rows[k / of_columns.len()]);
                t.bind_uniform(&columns.packed, &of_columns[k % of_columns.len()]);
                for &inst in product {
                    t.inst(inst, Lanes::SCALAR);
                }
                t.absorb_part(self.operator, sum, self.element, product, Lanes::SCALAR);
            }
        };
        let is_short = depth as usize * sums.len() * product.len().max(1) <= MAX_UNROLLED;
        t.usually(
            t.and(t.bool(is_short), t.equal(count, t.i32(depth))),
            || (0..depth).for_each(|term| add_term(t.i32(term))),
            || t.for_range_by(t.i32(0), count, t.i32(1), add_term),
        );
    }

    /// Computes one tile of the result, adding up `terms` terms at a time.
    fn tile(&self, t: &Thread, tile: Tile, terms: Reg) {
        let monoid = Monoid::new(t, self.operator, Direction::Left);
        let depth = self.slices[0].format.depth;
        let results_per_thread = self.per_thread[ROWS] * self.per_thread[COLUMNS];
        let accumulators = || Vec::from_iter((0..results_per_thread).map(|_| monoid.start(t)));
        let fill_during = |stage: Reg, first: Reg, work: &dyn Fn()| {
            let pending = self.slices.each_ref().map(|slice| slice.begin_filling(t, tile, stage, first));
            work();
            for (slice, pending) in self.slices.iter().zip(pending) {
                slice.finish_filling(t, stage, pending);
            }
        };
        let totals = accumulators();
        fill_during(t.i32(0), t.i64(0), &|| ());
        t.for_range_by(t.i64(0), tile.length, terms, |start| {
            let sums = accumulators();
            t.for_range_by(start, t.min(t.add(start, terms), tile.length), t.i64(depth), |first| {
                if self.slices.iter().any(Slice::copies_asynchronously) {
                    t.await_copies();
                }
                // After this barrier one stage is full, and nobody still reads the other.
                self.team.sync_or_leave(t);
                self.team.poll(t);
                let stage = t.and(t.div(t.narrow(first), t.i32(depth)), t.i32(1));
                let count = t.narrow(t.min(t.sub(tile.length, first), t.i64(depth)));
                fill_during(t.xor(stage, t.i32(1)), t.plus(first, depth), &|| self.multiply(t, stage, count, &sums));
            });
            for (total, sum) in totals.iter().zip(&sums) {
                monoid.extend(t, total, t.bool(true), &t.get_all(sum));
            }
        });
        t.guarded(|| self.write_results(t, &monoid, tile, &totals));
        self.team.sync_or_leave(t);
    }

    /// Registers cannot be indexed, so each trip of this loop finishes the first few totals and moves the others up.
    fn write_results(&self, t: &Thread, monoid: &Monoid, tile: Tile, totals: &[Vec<Var>]) {
        let f = t.f;
        let columns = self.per_thread[COLUMNS];
        let last = tile.shape.len() - 1;
        let is_light = inst_count(f, tile.body) - inst_count(f, self.element) <= LIGHT_FINISH;
        let run = if self.uses_tensor_cores { tensor::RUN } else { RUN };
        let (per_trip, run) = if is_light { (columns, run) } else { (1, 1) };
        let results = Fields::of(t, f.results(self.inst));
        let zeros = t.zeros(&t.types_of(f.yields(tile.body)));
        let are_aligned =
            t.and(results.are_aligned(t, run as usize), t.is_zero(t.and(tile.shape[last], t.i64(run - 1))));
        t.for_range_by(t.i32(0), t.i32(totals.len() as i64), t.i32(per_trip), |finished| {
            let row = t.div(finished, t.i32(columns));
            let first_column = if is_light { t.i32(0) } else { t.rem(finished, t.i32(columns)) };
            for first in (0..per_trip).step_by(run as usize) {
                let mut index = tile.corner.to_vec();
                index[last - 1] = t.add(index[last - 1], t.wide(self.position(t, ROWS, row)));
                let column = t.add(index[last], t.wide(self.position(t, COLUMNS, t.plus(first_column, first))));
                let mut are_inside = Vec::new();
                let mut elements = Vec::new();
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
            for (to, from) in totals.iter().zip(&totals[per_trip as usize..]) {
                t.set_all(to, &t.get_all(from));
            }
        });
    }

    /// Emits the element function at `index`, with `total` in place of its fold.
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
                t.set_min_resident_blocks(1);
                let kernel = Kernel::new(t, self, size, module.architecture);
                let op = t.f.op(self.inst);
                let length = t.uniform(self.length(t.f));
                let shape = t.uniforms(op.space().unwrap_or_default());
                let sides = size.sides(shape.len());
                let counts =
                    Vec::from_iter(shape.iter().zip(&sides).map(|(&extent, &side)| t.div_ceil(extent, t.i64(side))));
                t.for_range_by(t.block(), tiles, t.blocks(), |tile| {
                    let mut corner = t.unflatten(tile, &counts);
                    for (position, &side) in corner.iter_mut().zip(&sides) {
                        *position = t.times(*position, side);
                    }
                    let body = op.regions()[0];
                    let element = kernel.element;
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
