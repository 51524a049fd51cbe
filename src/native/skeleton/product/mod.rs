//! Matrix products, as Goto and van de Geijn arrange them. Each factor is computed once per tile, producers and all,
//! into a packed buffer. A block of totals stays in registers, and whatever follows the reductions is applied as the
//! tile leaves the cache.
//!
//! This file cuts the result into tiles, and runs the nest's body over them. `multiply` computes a tile's totals.

mod multiply;
mod odometer;
mod packing;

use super::Skeleton;
use super::generate::Sink;
use super::jobs::Space;
use super::sweep::{Hooks, Step, Sweep};
use crate::llvm::{Reg, Val};
use crate::schedule::{Blocking, Guard, Nest, Product};
use accel_runtime::native::services::GRAIN;
use multiply::Multiplication;
use odometer::Odometer;

/// The tiles of a triangle differ in work, so each thread needs several.
const TRIANGLE_TILES_PER_THREAD: i64 = 4;
/// Keeps the rows of a buffer out of each other's cache sets.
const PADDING: i64 = 16;

/// Emits a step of a sweep over a tile. It also gets the index of the row, and the place of the step's totals.
type Visit<'a> = dyn Fn(&Sweep, Step, &[Reg], Val) + 'a;

/// What all the tiles of a product share.
struct Tiler<'a> {
    s: Skeleton<'a>,
    nest: Nest<'a>,
    product: &'a Product,
    blocking: Blocking,
    row_extents: Vec<Reg>,
    /// The most rows and columns of a tile.
    tile_size: [Reg; 2],
    /// Of the rows of a tile's totals.
    pitch: Reg,
}

/// Ranges of rows and of columns.
#[derive(Clone, Copy)]
struct Area {
    rows: [Reg; 2],
    columns: [Reg; 2],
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
        let (rows, columns) = (self.product(&row_extents), extents[nest.last_axis()]);
        let work = self.div(self.total_work(self.product(&extents), self.element_work(nest.inst)), self.i64(8));
        self.when(self.non_zero(self.product(&extents)), || {
            let fewest_across = self.div_ceil(columns, self.i64(blocking.tile_columns));
            let (tile_columns, across) = self.cut(columns, fewest_across, blocking.block_columns());
            let per_thread = if product.guard.is_some() { TRIANGLE_TILES_PER_THREAD } else { 1 };
            let worthwhile = self.plus(self.div(work, self.i64(4 * GRAIN)), 1);
            let wanted = self.min(self.times(self.threads(), per_thread), worthwhile);
            let for_threads = self.div_ceil(wanted, self.mul(across, self.product(&batch)));
            let fewest_down = self.max(self.div_ceil(rows, self.i64(blocking.tile_rows)), for_threads);
            let (tile_rows, down) = self.cut(rows, fewest_down, blocking.block_rows);

            // The blocks of a triangle start where it does, and so may run past the tile.
            let overrun = if product.guard.is_some() { blocking.block_columns() } else { 0 };
            let pitch = self.plus(tile_columns, overrun + PADDING);
            let tile_size = [tile_rows, tile_columns];
            let tiler = Tiler { s: *self, nest, product, blocking, row_extents, tile_size, pitch };
            let tiles = [&batch[..], &[down, across]].concat();
            self.share(nest.inst, Space { shape: &tiles, minimum: &vec![1; tiles.len()], work }, |piece| {
                let multiplications: Vec<Multiplication> =
                    product.contractions.iter().map(|contraction| Multiplication::new(&tiler, contraction)).collect();
                self.count_nested(&piece.start, &piece.end, &|index| {
                    let (batch, &[down, across]) = index.split_last_chunk().expect("a tile has two axes");
                    let range = |number: Reg, size: Reg, extent: Reg| {
                        [self.mul(number, size), self.min(self.mul(self.plus(number, 1), size), extent)]
                    };
                    let whole =
                        Area { rows: range(down, tile_rows, rows), columns: range(across, tile_columns, columns) };
                    tiler.tile(batch, whole, &multiplications, sink);
                });
            });
        });
    }

    /// The size, a multiple of `unit`, and the number of about `count` equal parts of `extent`.
    fn cut(&self, extent: Reg, count: Reg, unit: i64) -> (Reg, Reg) {
        let size = self.times(self.div_ceil(self.div_ceil(extent, count), self.i64(unit)), unit);
        (size, self.div_ceil(extent, size))
    }
}

fn batch_axes<'a>(nest: Nest, product: &'a Product) -> impl Iterator<Item = usize> + 'a {
    (0..nest.last_axis()).filter(|axis| !product.row_axes.contains(axis))
}

impl Tiler<'_> {
    fn tile(&self, batch: &[Reg], whole: Area, multiplications: &[Multiplication], sink: &Sink) {
        let (s, nest) = (&self.s, self.nest);
        self.bind_batch(batch);
        let tile =
            Tile { batch, whole, active: self.product.guard.as_ref().map_or(whole, |guard| self.trim(guard, whole)) };
        let Area { rows, columns } = tile.active;
        s.when(s.and(s.less(rows[0], rows[1]), s.less(columns[0], columns[1])), || {
            for (number, multiplication) in multiplications.iter().enumerate() {
                if multiplication.contraction.reduction.is_ordered(s.f) {
                    self.start(&tile, multiplication, &multiplications[..number]);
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
    fn each_row(&self, rows: [Reg; 2], body: impl FnOnce(Reg)) {
        let s = &self.s;
        let odometer = Odometer::new(s, &self.row_extents, &Odometer::digits_of(s, rows[0], &self.row_extents));
        s.count(rows[0], rows[1], |row| {
            self.bind_row(&odometer.digits(s));
            body(row);
            odometer.advance(s);
        });
    }

    /// Where the totals of that row and column of `tile` are.
    fn place(&self, tile: &Tile, row: Reg, column: Reg) -> Val {
        let s = &self.s;
        let base = s.add(s.mul(s.sub(row, tile.whole.rows[0]), self.pitch), s.sub(column, tile.whole.columns[0]));
        Val::Linear { base, stride: 1 }
    }

    /// Runs `visit` on the steps of a sweep over `area`, with the totals of `finished` in place of their reductions.
    fn sweep(&self, tile: &Tile, area: Area, finished: &[Multiplication], visit: &Visit) {
        let (s, nest) = (&self.s, self.nest);
        let sweep = Sweep::new(*s, nest.body, nest.last_axis(), None, self.blocking.width);
        self.each_row(area.rows, |row| {
            self.bind_batch(tile.batch);
            let index = [&s.uniforms(&nest.indices[..nest.last_axis()])[..], &[area.columns[0]]].concat();
            sweep.enter(&index);
            sweep.run(area.columns[0], area.columns[1], Hooks::default(), &|step| {
                let place = self.place(tile, row, step.position);
                let totals = finished.iter().map(|multiplication| {
                    (multiplication.contraction.reduction.outermost(), multiplication.totals.load(s, place, step.lanes))
                });
                s.with_totals(totals.collect(), || visit(&sweep, step, &index, place));
            });
        });
    }

    /// Gives an ordered reduction the values that it starts from, which may depend on the `earlier` ones.
    fn start(&self, tile: &Tile, multiplication: &Multiplication, earlier: &[Multiplication]) {
        let (s, reduction) = (&self.s, &multiplication.contraction.reduction);
        self.sweep(tile, tile.active, earlier, &|sweep, step, _, place| {
            let save = |lanes| multiplication.totals.save(s, place, &s.first_totals(reduction, lanes), lanes);
            let Some(side) = self.product.guard.as_ref().and_then(|guard| guard.side) else {
                s.up_to(reduction.outermost(), sweep, step);
                return save(step.lanes);
            };
            let branch = s.f.owner(side).expect("a branch has the side");
            s.up_to(branch, sweep, step);
            let (condition, sides) = (s.f.op(branch).operands()[0], s.f.op(branch).regions());
            let holds = s.spread(s.value(condition), step.lanes);
            let lanes = s.restrict(step.lanes, if side == sides[0] { holds } else { s.not(holds) });
            s.when(s.any(s.active(lanes)), || {
                let before = s.f.insts(side).iter().take_while(|&&inst| inst != reduction.outermost());
                before.for_each(|&inst| s.inst(inst, lanes));
                save(lanes);
            });
        });
    }

    /// The row and the column of `area` at which the guard comes nearest to holding.
    fn best_corner(&self, area: Area) -> [Reg; 2] {
        let slopes = self.product.guard.as_ref().map_or([0, 0], |guard| [guard.row_slope, guard.column_slope]);
        let best = |[start, end]: [Reg; 2], slope: i64| if slope > 0 { self.s.plus(end, -1) } else { start };
        [best(area.rows, slopes[0]), best(area.columns, slopes[1])]
    }

    /// The guard holds where this is not negative.
    fn room(&self, guard: &Guard, [row, column]: [Reg; 2]) -> Reg {
        let s = &self.s;
        s.add(s.polynomial(&guard.offset), s.add(s.times(row, guard.row_slope), s.times(column, guard.column_slope)))
    }

    /// Leaves out the rows and columns in which the guard holds nowhere, since their factors may be unsafe to read.
    fn trim(&self, guard: &Guard, area: Area) -> Area {
        let (s, corner) = (&self.s, self.best_corner(area));
        let room = self.room(guard, corner);
        let trim = |[start, end]: [Reg; 2], best: Reg, slope: i64| match slope {
            1 => [s.max(start, s.sub(best, room)), end],
            -1 => [start, s.min(end, s.plus(s.add(best, room), 1))],
            _ => [start, s.select(s.less(room, s.i64(0)), start, end)],
        };
        Area {
            rows: trim(area.rows, corner[0], guard.row_slope),
            columns: trim(area.columns, corner[1], guard.column_slope),
        }
    }
}
