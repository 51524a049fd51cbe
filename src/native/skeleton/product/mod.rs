//! Matrix products, as Goto and van de Geijn arrange them. Each factor is computed once per tile, producers and all,
//! into a packed buffer. A block of totals stays in registers, and whatever follows the reductions is applied as the
//! tile leaves the cache.
//!
//! This file cuts the result into tiles, and runs the nest's body over them. `multiply` computes a tile's totals.

mod multiply;
mod odometer;
mod packing;

use super::buffers::ROW_PADDING;
use super::generate::Sink;
use super::jobs::Space;
use super::sweep::{Hooks, Step, Sweep};
use super::{Bounds, Skeleton};
use crate::llvm::{Reg, Val};
use crate::schedule::{Blocking, Guard, Nest, Product};
use accel_runtime::native::services::GRAIN;
use multiply::Multiplication;
use odometer::Odometer;

/// The tiles of a triangle differ in work, so each thread needs several.
const TRIANGLE_TILES_PER_THREAD: i64 = 4;
/// The usual estimate of work is divided by this for a product. A higher divisor keeps larger products on one thread.
const WORK_DIVISOR: i64 = 8;
/// Each further thread must have this much work. More tiles use more threads, but each packs its own factors.
const MIN_WORK_PER_TILE: i64 = 4 * GRAIN;

/// Emits a step of a sweep over a tile. It also gets the index of the row, and the place of the step's totals.
type Visit<'a> = dyn Fn(&Sweep, Step, &[Reg], Val) + 'a;

/// What all the tiles of a product share.
struct Tiler<'a> {
    s: Skeleton<'a>,
    nest: Nest<'a>,
    product: &'a Product,
    blocking: Blocking,
    row_extents: Vec<Reg>,
    max_tile_rows: Reg,
    max_tile_columns: Reg,
    /// The distance between the rows of a tile's totals, in elements.
    pitch: Reg,
}

/// A rectangle of the result.
#[derive(Clone, Copy)]
struct Area {
    rows: Bounds,
    columns: Bounds,
}

/// How the rows or the columns of the result are divided into tiles.
#[derive(Clone, Copy)]
struct Division {
    extent: Reg,
    tile_size: Reg,
    tiles: Reg,
}

impl Division {
    /// Divides `extent` into about `wanted` equal tiles, whose size is a multiple of `unit`.
    fn new(s: &Skeleton, extent: Reg, wanted: Reg, unit: i64) -> Division {
        let tile_size = s.times(s.div_ceil(s.div_ceil(extent, wanted), s.i64(unit)), unit);
        Division { extent, tile_size, tiles: s.div_ceil(extent, tile_size) }
    }

    fn bounds_of_tile(self, s: &Skeleton, number: Reg) -> Bounds {
        let start = s.mul(number, self.tile_size);
        Bounds { start, end: s.min(s.mul(s.plus(number, 1), self.tile_size), self.extent) }
    }
}

struct Tile<'a> {
    /// The index on the axes that are neither rows nor columns.
    batch: &'a [Reg],
    whole: Area,
    /// The rows and columns in which the guard holds somewhere.
    active: Area,
}

impl Skeleton<'_> {
    pub(super) fn blocked_product(&self, nest: Nest, product: &Product, sink: &Sink) {
        let blocking = Blocking::of(self.f, product, &self.cpu().processor);
        let extents = self.uniforms(nest.extents);
        let row_extents: Vec<Reg> = product.row_axes.iter().map(|&axis| extents[axis]).collect();
        let batch: Vec<Reg> = batch_axes(nest, product).map(|axis| extents[axis]).collect();
        let rows = self.product(&row_extents);
        let columns = extents[nest.last_axis()];
        let plain_work = self.total_work(self.product(&extents), self.element_work(nest.inst));
        let work = self.div(plain_work, self.i64(WORK_DIVISOR));
        self.when(self.non_zero(self.product(&extents)), || {
            // The columns are cut only for the cache, and the rows also for the threads.
            let fewest_across = self.div_ceil(columns, self.i64(blocking.tile_columns));
            let across = Division::new(self, columns, fewest_across, blocking.block_columns());
            let per_thread = if product.guard.is_some() { TRIANGLE_TILES_PER_THREAD } else { 1 };
            let worthwhile = self.plus(self.div(work, self.i64(MIN_WORK_PER_TILE)), 1);
            let wanted = self.min(self.times(self.threads(), per_thread), worthwhile);
            let for_threads = self.div_ceil(wanted, self.mul(across.tiles, self.product(&batch)));
            let fewest_down = self.max(self.div_ceil(rows, self.i64(blocking.tile_rows)), for_threads);
            let down = Division::new(self, rows, fewest_down, blocking.block_rows);

            // The blocks of a triangle start where it does, and so may run past the tile.
            let overrun = if product.guard.is_some() { blocking.block_columns() } else { 0 };
            let tiler = Tiler {
                s: *self,
                nest,
                product,
                blocking,
                row_extents,
                max_tile_rows: down.tile_size,
                max_tile_columns: across.tile_size,
                pitch: self.plus(across.tile_size, overrun + ROW_PADDING),
            };
            let tiles = [&batch[..], &[down.tiles, across.tiles]].concat();
            self.share(nest.inst, Space { shape: &tiles, minimum: &vec![1; tiles.len()], work }, |piece| {
                let multiplications: Vec<Multiplication> =
                    product.contractions.iter().map(|contraction| Multiplication::new(&tiler, contraction)).collect();
                self.count_nested(&piece.start, &piece.end, &|index| {
                    let (batch, &[i, j]) = index.split_last_chunk().expect("a tile has two axes");
                    let whole = Area { rows: down.bounds_of_tile(self, i), columns: across.bounds_of_tile(self, j) };
                    tiler.tile(batch, whole, &multiplications, sink);
                });
            });
        });
    }
}

fn batch_axes<'a>(nest: Nest, product: &'a Product) -> impl Iterator<Item = usize> + 'a {
    (0..nest.last_axis()).filter(|axis| !product.row_axes.contains(axis))
}

impl Tiler<'_> {
    /// Computes the totals of each contraction, and then the tile's part of the result.
    fn tile(&self, batch: &[Reg], whole: Area, multiplications: &[Multiplication], sink: &Sink) {
        let (s, nest) = (&self.s, self.nest);
        self.bind_batch(batch);
        let active = match &self.product.guard {
            Some(guard) => self.trim(guard, whole),
            None => whole,
        };
        let tile = Tile { batch, whole, active };
        let Area { rows, columns } = tile.active;
        s.when(s.and(s.less(rows.start, rows.end), s.less(columns.start, columns.end)), || {
            for (number, multiplication) in multiplications.iter().enumerate() {
                if multiplication.contraction.reduction.is_ordered(s.f) {
                    self.initialise(&tile, multiplication, &multiplications[..number]);
                }
                self.bind_batch(batch);
                multiplication.run(&tile);
            }
        });
        self.sweep(&tile, whole, multiplications, &|sweep, step, index, _| {
            sweep.element(step);
            let offset = s.shifted(step.index, s.row_start(index, &s.uniforms(nest.extents)), step.lanes);
            for (&element, &storage) in s.f.yields(nest.body).iter().zip(&sink.storage) {
                s.write_element(element, storage, offset, step.lanes);
            }
        });
    }

    fn bind_batch(&self, batch: &[Reg]) {
        for (axis, &index) in batch_axes(self.nest, self.product).zip(batch) {
            self.s.bind(self.nest.indices[axis], Val::Uniform(index));
        }
    }

    fn bind_row(&self, digits: &[Reg]) {
        for (&axis, &index) in self.product.row_axes.iter().zip(digits) {
            self.s.bind(self.nest.indices[axis], Val::Uniform(index));
        }
    }

    /// Runs `body` on each of `rows`, with its indices bound.
    fn each_row(&self, rows: Bounds, body: impl FnOnce(Reg)) {
        let s = &self.s;
        let odometer = Odometer::new(s, &self.row_extents, &Odometer::digits_of(s, rows.start, &self.row_extents));
        s.for_range(rows.start, rows.end, |row| {
            self.bind_row(&odometer.digits(s));
            body(row);
            odometer.advance(s);
        });
    }

    /// Where the totals of that row and column of `tile` are.
    fn place(&self, tile: &Tile, row: Reg, column: Reg) -> Val {
        let s = &self.s;
        let base = s.add(s.mul(s.sub(row, tile.whole.rows.start), self.pitch), s.sub(column, tile.whole.columns.start));
        Val::Linear { base, stride: 1 }
    }

    /// Runs `visit` on the steps of a sweep over `area`, with the totals of `finished` in place of their reductions.
    fn sweep(&self, tile: &Tile, area: Area, finished: &[Multiplication], visit: &Visit) {
        let (s, nest) = (&self.s, self.nest);
        let sweep = Sweep::new(*s, nest.body, nest.last_axis(), None, self.blocking.width);
        self.each_row(area.rows, |row| {
            self.bind_batch(tile.batch);
            let index = [&s.uniforms(&nest.indices[..nest.last_axis()])[..], &[area.columns.start]].concat();
            sweep.enter(&index);
            sweep.run(area.columns.start, area.columns.end, Hooks::default(), &|step| {
                let place = self.place(tile, row, step.position);
                let totals = finished.iter().map(|multiplication| {
                    let reduction = multiplication.contraction.reduction.outermost();
                    (reduction, multiplication.totals.load(s, place, step.lanes))
                });
                s.with_totals(totals.collect(), || visit(&sweep, step, &index, place));
            });
        });
    }

    /// Gives an ordered reduction the values that it starts from, which may depend on the `earlier` ones.
    fn initialise(&self, tile: &Tile, multiplication: &Multiplication, earlier: &[Multiplication]) {
        let s = &self.s;
        let reduction = &multiplication.contraction.reduction;
        self.sweep(tile, tile.active, earlier, &|sweep, step, _, place| {
            let save = |lanes| multiplication.totals.save(s, place, &s.initial_totals(reduction, lanes), lanes);
            let Some(side) = self.product.guard.as_ref().and_then(|guard| guard.side) else {
                s.emit_up_to(reduction.outermost(), sweep, step);
                return save(step.lanes);
            };
            // The reduction is on one side of a branch, so only the lanes that take that side have initial values.
            let branch = s.f.owner(side).expect("a branch has the side");
            s.emit_up_to(branch, sweep, step);
            let op = s.f.op(branch);
            let holds = s.spread(s.value(op.operands()[0]), step.lanes);
            let lanes = s.restrict(step.lanes, if side == op.regions()[0] { holds } else { s.not(holds) });
            s.when(s.any(s.active(lanes)), || {
                for &inst in s.f.insts(side).iter().take_while(|&&inst| inst != reduction.outermost()) {
                    s.inst(inst, lanes);
                }
                save(lanes);
            });
        });
    }

    /// The row and the column of `area` at which the guard comes nearest to holding.
    fn best_corner(&self, area: Area) -> [Reg; 2] {
        let (row_slope, column_slope) = match &self.product.guard {
            Some(guard) => (guard.row_slope, guard.column_slope),
            None => (0, 0),
        };
        let best = |bounds: Bounds, slope: i64| if slope > 0 { self.s.plus(bounds.end, -1) } else { bounds.start };
        [best(area.rows, row_slope), best(area.columns, column_slope)]
    }

    /// The guard holds where this is not negative.
    fn guard_margin(&self, guard: &Guard, [row, column]: [Reg; 2]) -> Reg {
        let s = &self.s;
        s.add(s.polynomial(&guard.offset), s.add(s.times(row, guard.row_slope), s.times(column, guard.column_slope)))
    }

    /// Leaves out the rows and columns in which the guard holds nowhere, since their factors may be unsafe to read.
    fn trim(&self, guard: &Guard, area: Area) -> Area {
        let s = &self.s;
        let corner @ [best_row, best_column] = self.best_corner(area);
        let margin = self.guard_margin(guard, corner);
        let trim = |Bounds { start, end }: Bounds, best: Reg, slope: i64| match slope {
            1 => Bounds { start: s.max(start, s.sub(best, margin)), end },
            -1 => Bounds { start, end: s.min(end, s.plus(s.add(best, margin), 1)) },
            _ => Bounds { start, end: s.select(s.less(margin, s.i64(0)), start, end) },
        };
        Area {
            rows: trim(area.rows, best_row, guard.row_slope),
            columns: trim(area.columns, best_column, guard.column_slope),
        }
    }
}
