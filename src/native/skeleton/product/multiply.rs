//! The totals of one contraction over one tile.
//!
//! ```text
//! for each panel of terms {
//!     pack the columns' factor
//!     for each band of rows {
//!         pack the rows' factor
//!         for each block of columns { for each block of rows in the band { the microkernel } }
//!     }
//! }
//! ```

use super::odometer::Odometer;
use super::{Area, Tile, Tiler};
use crate::analysis::has_effect;
use crate::ir::Value;
use crate::llvm::{Lanes, Reg, Val, Var};
use crate::native::skeleton::buffers::ROW_PADDING;
use crate::native::skeleton::sweep::{Hooks, Sweep};
use crate::native::skeleton::totals::Totals;
use crate::native::skeleton::{Bounds, Skeleton};
use crate::schedule::{Contraction, Factor, Width};

/// A *span* is so many panels. After each a fold starts afresh, which keeps the error of a very long sum small.
const SPAN_PANELS: i64 = 128;

/// A thread's buffers for one contraction.
pub struct Multiplication<'a> {
    pub tiler: &'a Tiler<'a>,
    pub s: Skeleton<'a>,
    pub contraction: &'a Contraction,
    /// The extents of the reduction's axes.
    pub extents: Vec<Reg>,
    /// The number of terms.
    length: Reg,
    /// The most terms that are packed at a time.
    pub depth: Reg,
    /// A buffer for each packed value of the rows' factor.
    pub packed_rows: Vec<Reg>,
    /// A buffer for each packed value of the columns' factor.
    pub packed_columns: Vec<Reg>,
    pub totals: Totals,
    /// For a fold, the totals of the spans that are complete.
    earlier: Option<Totals>,
}

impl<'a> Multiplication<'a> {
    pub fn new(tiler: &'a Tiler<'a>, contraction: &'a Contraction) -> Self {
        let s = tiler.s;
        let blocking = tiler.blocking;
        let reduction = &contraction.reduction;
        let extents: Vec<Reg> = reduction.extents(s.f).iter().map(|&trips| s.max(s.uniform(trips), s.i64(0))).collect();
        let length = s.product(&extents);
        let depth = s.min(length, s.i64(blocking.depth));
        let buffers = |factor: &Factor, size: Reg| {
            let buffer = |&value: &Value| s.scratch(s.times(size, s.f.scalar(value).bytes() as i64));
            factor.packed.iter().map(buffer).collect()
        };
        let band_rows = s.min(tiler.max_tile_rows, s.i64(blocking.band_rows));
        // The blocks of a triangle start where it does, and so may run past the tile.
        let overrun = if tiler.product.guard.is_some() { blocking.block_rows } else { 0 };
        let size = s.mul(s.plus(tiler.max_tile_rows, overrun), tiler.pitch);
        let has_spans = s.less(s.i64(SPAN_PANELS * blocking.depth), length);
        let earlier = || Totals::new(&s, reduction, s.select(has_spans, size, s.i64(0)));
        Multiplication {
            tiler,
            s,
            contraction,
            extents,
            length,
            depth,
            packed_rows: buffers(&contraction.rows, s.times(band_rows, blocking.depth + ROW_PADDING)),
            packed_columns: buffers(&contraction.columns, s.mul(tiler.max_tile_columns, depth)),
            totals: Totals::new(&s, reduction, size),
            earlier: (!reduction.is_ordered(s.f)).then(earlier),
        }
    }

    /// The distance between the packed rows, in elements.
    pub fn row_pitch(&self) -> i64 {
        self.tiler.blocking.depth + ROW_PADDING
    }

    /// The number of terms in a span, which is a power of two.
    fn span(&self) -> i64 {
        SPAN_PANELS * self.tiler.blocking.depth
    }

    pub fn run(&self, tile: &Tile) {
        let s = &self.s;
        let blocking = self.tiler.blocking;
        let Area { rows, columns } = tile.active;
        self.check_corner(tile);
        // The loop runs at least once, since a fold without terms must still write its totals.
        s.for_range_by(s.i64(0), s.max(self.length, s.i64(1)), s.i64(blocking.depth), |first| {
            let terms = Bounds { start: first, end: s.min(s.plus(first, blocking.depth), self.length) };
            self.pack_columns(columns, terms);
            s.for_range_by(rows.start, rows.end, s.i64(blocking.band_rows), |top| {
                let band = Bounds { start: top, end: s.min(s.plus(top, blocking.band_rows), rows.end) };
                self.pack_rows(band, terms);
                s.for_range_by(columns.start, columns.end, s.i64(blocking.block_columns()), |column| {
                    let blocks = |width: Width| self.column_of_blocks(tile, band, column, terms, width);
                    let is_narrow = s.at_most(s.sub(columns.end, column), s.i64(blocking.width.register.into()));
                    s.either(is_narrow, || blocks(blocking.width.unrolled(1)), || blocks(blocking.width));
                });
                s.poll();
            });
            if let Some(earlier) = &self.earlier {
                let is_last_panel = s.equal(terms.end, self.length);
                let fills_span = s.is_zero(s.and(terms.end, s.i64(self.span() - 1)));
                let ends_span = s.or(is_last_panel, fills_span);
                let has_spans = s.less(s.i64(self.span()), self.length);
                s.when(s.and(has_spans, ends_span), || self.end_span(tile, earlier, terms));
            }
        });
    }

    /// One factor's checks may be what makes the other's reads safe, so one element runs first in the program's order.
    fn check_corner(&self, tile: &Tile) {
        let (s, tiler) = (&self.s, self.tiler);
        let Contraction { reduction, rows, columns, .. } = self.contraction;
        if !rows.insts.iter().chain(&columns.insts).any(|&inst| has_effect(s.f, inst)) {
            return;
        }
        let mut in_order = Vec::new();
        s.f.walk_region(tiler.nest.body, &mut |inst| {
            if rows.insts.contains(&inst) || columns.insts.contains(&inst) {
                in_order.push(inst);
            }
        });
        let (ahead, in_terms) = self.split_at_reduction(&in_order);
        let [row, column] = tiler.best_corner(tile.active);
        tiler.bind_row(&Odometer::digits_of(s, row, &tiler.row_extents));
        s.bind(tiler.nest.indices[tiler.nest.last_axis()], Val::Uniform(column));
        s.insts(ahead, Lanes::SCALAR);
        s.count_nested(&vec![s.i64(0); self.extents.len()], &self.extents, &|term| {
            s.bind_uniform(&reduction.indices(s.f), term);
            s.insts(in_terms, Lanes::SCALAR);
        });
    }

    /// Adds `terms` to the totals of the blocks of `band` that start at `column`.
    fn column_of_blocks(&self, tile: &Tile, band: Bounds, column: Reg, terms: Bounds, width: Width) {
        let (s, tiler) = (&self.s, self.tiler);
        let block_rows = tiler.blocking.block_rows;
        let columns_offset = s.mul(s.sub(column, tile.active.columns.start), self.depth);
        s.for_range_by(band.start, band.end, s.i64(block_rows), |row| {
            let mut is_needed = s.bool(true);
            if let Some(guard) = &tiler.product.guard {
                let columns = Bounds { start: column, end: s.plus(column, width.full().into()) };
                let rows = Bounds { start: row, end: s.plus(row, block_rows) };
                let corner = tiler.best_corner(Area { rows, columns });
                is_needed = s.at_most(s.i64(0), tiler.guard_margin(guard, corner));
            }
            s.when(is_needed, || {
                let places: Vec<Val> = (0..block_rows).map(|k| tiler.place(tile, s.plus(row, k), column)).collect();
                let rows_offset = s.times(s.sub(row, band.start), self.row_pitch());
                self.microkernel(&places, rows_offset, columns_offset, terms, width.lanes(width.full()));
            });
        });
    }

    /// Adds `terms` to one block of totals, which it keeps in registers. `places` has the place of each row's totals,
    /// and the two offsets are where the block's factors start in the packed buffers.
    fn microkernel(&self, places: &[Val], rows_offset: Reg, columns_offset: Reg, terms: Bounds, lanes: Lanes) {
        let s = &self.s;
        let Contraction { reduction, rows, columns, product } = self.contraction;
        let operator = reduction.operator(s.f);
        // A fold starts each panel from the identity. An ordered reduction goes on from its totals so far.
        let first = |place: Val| match operator {
            Some(_) => s.initial_totals(reduction, lanes),
            None => self.totals.load(s, place, lanes),
        };
        let running: Vec<Vec<Var>> = places.iter().map(|&place| s.vars(&first(place))).collect();
        let addresses = |factor: &Factor, buffers: &[Reg], start: Reg| {
            let address =
                |(&value, &buffer)| (value, Val::Uniform(s.element_address(s.f.scalar(value), buffer, start)));
            factor.packed.iter().zip(buffers).map(address).collect::<Vec<(Value, Val)>>()
        };
        let left = addresses(rows, &self.packed_rows, rows_offset);
        let right = addresses(columns, &self.packed_columns, columns_offset);
        let fetch = |packed: &[(Value, Val)], offset: Val| {
            for &(value, address) in packed {
                s.bind(value, s.read(s.f.scalar(value), address, offset, lanes));
            }
        };
        s.for_range(s.i64(0), terms.length(s), |term| {
            fetch(&right, Val::Linear { base: s.times(term, self.tiler.blocking.block_columns()), stride: 1 });
            for (row, running) in (0..).zip(&running) {
                fetch(&left, Val::Uniform(s.plus(term, row * self.row_pitch())));
                s.bind_carried_totals(reduction, running, lanes);
                s.insts(product, lanes);
                match operator {
                    Some(operator) => s.absorb_part(operator, running, reduction.innermost_region(s.f), product, lanes),
                    None => s.set_all(running, &s.next_totals(reduction, lanes)),
                }
            }
        });
        if let Some(operator) = operator {
            let continues_span = s.non_zero(s.and(terms.start, s.i64(self.span() - 1)));
            s.when(continues_span, || {
                for (&place, running) in places.iter().zip(&running) {
                    let so_far = self.totals.load(s, place, lanes);
                    s.set_all(running, &s.combine(operator, &so_far, &s.get_all(running), lanes));
                }
            });
        }
        for (&place, running) in places.iter().zip(&running) {
            self.totals.save(s, place, &s.get_all(running), lanes);
        }
    }

    /// Combines the totals of the span that ends with `terms` and those of the `earlier` spans, and stores the result
    /// in both.
    fn end_span(&self, tile: &Tile, earlier: &Totals, terms: Bounds) {
        let s = &self.s;
        let operator = self.contraction.reduction.operator(s.f).expect("only a fold has spans");
        let size = s.mul(tile.whole.rows.length(s), self.tiler.pitch);
        Sweep::bare(*s, self.tiler.blocking.width.unrolled(1)).run(s.i64(0), size, Hooks::default(), &|step| {
            let lanes = step.lanes;
            let latest = self.totals.load(s, step.index, lanes);
            let all = s.vars(&latest);
            let is_first_span = s.at_most(terms.end, s.i64(self.span()));
            s.accumulate(&all, is_first_span, &latest, |latest| {
                s.combine(operator, &earlier.load(s, step.index, lanes), latest, lanes)
            });
            for totals in [&self.totals, earlier] {
                totals.save(s, step.index, &s.get_all(&all), lanes);
            }
        });
    }
}
