//! The totals of one contraction over one tile: panels of columns, bands of rows, and the microkernel.

use super::odometer::Odometer;
use super::{Area, PADDING, Tile, Tiler};
use crate::analysis::has_effect;
use crate::ir::Value;
use crate::llvm::{Lanes, Reg, Val, Var};
use crate::native::skeleton::Skeleton;
use crate::native::skeleton::sweep::{Hooks, Sweep};
use crate::native::skeleton::totals::Totals;
use crate::schedule::{Contraction, Factor, Width};

/// After so many panels a fold starts afresh, which keeps the error of a very long sum small.
const SPAN_PANELS: i64 = 128;

/// A thread's buffers for one contraction.
pub struct Multiplication<'a> {
    pub tiler: &'a Tiler<'a>,
    pub s: Skeleton<'a>,
    pub contraction: &'a Contraction,
    /// Of the reduction's axes, and the number of its terms.
    pub extents: Vec<Reg>,
    length: Reg,
    /// The most terms that are packed at a time.
    pub depth: Reg,
    /// For each packed value of the rows' factor, and of the columns'.
    pub left: Vec<Reg>,
    pub right: Vec<Reg>,
    pub totals: Totals,
    /// For a fold, the totals of the spans that are complete.
    earlier: Option<Totals>,
}

impl<'a> Multiplication<'a> {
    pub fn new(tiler: &'a Tiler<'a>, contraction: &'a Contraction) -> Self {
        let (s, blocking, reduction) = (tiler.s, tiler.blocking, &contraction.reduction);
        let extents: Vec<Reg> = reduction.extents(s.f).iter().map(|&trips| s.max(s.uniform(trips), s.i64(0))).collect();
        let length = s.product(&extents);
        let depth = s.min(length, s.i64(blocking.depth));
        let buffers = |factor: &Factor, size: Reg| {
            let buffer = |&value: &Value| s.scratch(s.times(size, s.f.scalar(value).bytes() as i64));
            factor.packed.iter().map(buffer).collect()
        };
        let [rows, columns] = tiler.tile_size;
        let band = s.min(rows, s.i64(blocking.band_rows));
        let size =
            s.mul(s.plus(rows, if tiler.product.guard.is_some() { blocking.block_rows } else { 0 }), tiler.pitch);
        let has_spans = s.less(s.i64(SPAN_PANELS * blocking.depth), length);
        let earlier = || Totals::new(&s, reduction, s.select(has_spans, size, s.i64(0)));
        Multiplication {
            tiler,
            s,
            contraction,
            extents,
            length,
            depth,
            left: buffers(&contraction.rows, s.times(band, blocking.depth + PADDING)),
            right: buffers(&contraction.columns, s.mul(columns, depth)),
            totals: Totals::new(&s, reduction, size),
            earlier: (!reduction.is_ordered(s.f)).then(earlier),
        }
    }

    /// Of the packed rows.
    pub fn row_pitch(&self) -> i64 {
        self.tiler.blocking.depth + PADDING
    }

    /// The terms of a span.
    fn span(&self) -> i64 {
        SPAN_PANELS * self.tiler.blocking.depth
    }

    pub fn run(&self, tile: &Tile) {
        let (s, blocking, Area { rows, columns }) = (&self.s, self.tiler.blocking, tile.active);
        self.check_corner(tile);
        // Even an empty fold must leave its totals.
        s.step(s.i64(0), s.max(self.length, s.i64(1)), s.i64(blocking.depth), |first| {
            let terms = [first, s.min(s.plus(first, blocking.depth), self.length)];
            self.pack_columns(columns, terms);
            s.step(rows[0], rows[1], s.i64(blocking.band_rows), |top| {
                let band = [top, s.min(s.plus(top, blocking.band_rows), rows[1])];
                self.pack_rows(band, terms);
                s.step(columns[0], columns[1], s.i64(blocking.block_columns()), |column| {
                    let panel = |width: Width| self.panel(tile, band, column, terms, width);
                    let is_narrow = s.at_most(s.sub(columns[1], column), s.i64(blocking.width.register.into()));
                    s.either(is_narrow, || panel(blocking.width.unrolled(1)), || panel(blocking.width));
                });
                s.poll();
            });
            if let Some(earlier) = &self.earlier {
                let ends_span =
                    s.or(s.equal(terms[1], self.length), s.is_zero(s.and(terms[1], s.i64(self.span() - 1))));
                s.when(s.and(s.less(s.i64(self.span()), self.length), ends_span), || {
                    self.end_span(tile, earlier, terms)
                });
            }
        });
    }

    /// One factor's checks may be what makes the other's reads safe, so one element runs first in the program's order.
    fn check_corner(&self, tile: &Tile) {
        let (s, tiler, Contraction { reduction, rows, columns, .. }) = (&self.s, self.tiler, self.contraction);
        if !rows.insts.iter().chain(&columns.insts).any(|&inst| has_effect(s.f, inst)) {
            return;
        }
        let mut in_order = Vec::new();
        s.f.walk_region(tiler.nest.body, &mut |inst| {
            in_order.extend((rows.insts.contains(&inst) || columns.insts.contains(&inst)).then_some(inst))
        });
        let (ahead, in_terms) = self.split(&in_order);
        let [row, column] = tiler.best_corner(tile.active);
        tiler.bind_row(&Odometer::digits_of(s, row, &tiler.row_extents));
        s.bind(tiler.nest.indices[tiler.nest.last_axis()], Val::Uniform(column));
        s.insts(ahead, Lanes::SCALAR);
        s.count_nested(&vec![s.i64(0); self.extents.len()], &self.extents, &|term| {
            s.bind_uniform(&reduction.indices(s.f), term);
            s.insts(in_terms, Lanes::SCALAR);
        });
    }

    /// Takes in `terms` for the blocks of `band` that start at that column.
    fn panel(&self, tile: &Tile, band: [Reg; 2], column: Reg, terms: [Reg; 2], width: Width) {
        let (s, tiler, block_rows) = (&self.s, self.tiler, self.tiler.blocking.block_rows);
        let right = s.mul(s.sub(column, tile.active.columns[0]), self.depth);
        s.step(band[0], band[1], s.i64(block_rows), |row| {
            let is_needed = tiler.product.guard.as_ref().map_or(s.bool(true), |guard| {
                let columns = [column, s.plus(column, width.full().into())];
                let corner = tiler.best_corner(Area { rows: [row, s.plus(row, block_rows)], columns });
                s.at_most(s.i64(0), tiler.room(guard, corner))
            });
            s.when(is_needed, || {
                let places: Vec<Val> = (0..block_rows).map(|k| tiler.place(tile, s.plus(row, k), column)).collect();
                let left = s.times(s.sub(row, band[0]), self.row_pitch());
                self.block(&places, [left, right], terms, width.lanes(width.full()));
            });
        });
    }

    /// The microkernel, for the rows whose totals are at `places`. `starts` are the offsets in the packed buffers.
    fn block(&self, places: &[Val], starts: [Reg; 2], terms: [Reg; 2], lanes: Lanes) {
        let (s, Contraction { reduction, rows, columns, product }) = (&self.s, self.contraction);
        let operator = reduction.operator(s.f);
        let first = |place: Val| match operator {
            Some(_) => s.first_totals(reduction, lanes),
            None => self.totals.load(s, place, lanes),
        };
        let running: Vec<Vec<Var>> = places.iter().map(|&place| s.vars(&first(place))).collect();
        let addresses = |factor: &Factor, buffers: &[Reg], start: Reg| {
            let address =
                |(&value, &buffer)| (value, Val::Uniform(s.element_address(s.f.scalar(value), buffer, start)));
            factor.packed.iter().zip(buffers).map(address).collect::<Vec<(Value, Val)>>()
        };
        let (left, right) = (addresses(rows, &self.left, starts[0]), addresses(columns, &self.right, starts[1]));
        let fetch = |packed: &[(Value, Val)], offset: Val| {
            for &(value, address) in packed {
                s.bind(value, s.read(s.f.scalar(value), address, offset, lanes));
            }
        };
        s.count(s.i64(0), s.sub(terms[1], terms[0]), |term| {
            fetch(&right, Val::Linear { base: s.times(term, self.tiler.blocking.block_columns()), stride: 1 });
            for (row, running) in (0..).zip(&running) {
                fetch(&left, Val::Uniform(s.plus(term, row * self.row_pitch())));
                s.resume(reduction, running, lanes);
                s.insts(product, lanes);
                match operator {
                    Some(operator) => s.absorb_part(operator, running, reduction.innermost_region(s.f), product, lanes),
                    None => s.set_all(running, &s.next_totals(reduction, lanes)),
                }
            }
        });
        if let Some(operator) = operator {
            s.when(s.non_zero(s.and(terms[0], s.i64(self.span() - 1))), || {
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

    /// Takes the totals of the span that ends with `terms` into those of the earlier spans, and leaves the sum in both.
    fn end_span(&self, tile: &Tile, earlier: &Totals, terms: [Reg; 2]) {
        let (s, operator) = (&self.s, self.contraction.reduction.operator(self.s.f).expect("only a fold has spans"));
        let size = s.mul(s.sub(tile.whole.rows[1], tile.whole.rows[0]), self.tiler.pitch);
        Sweep::bare(*s, self.tiler.blocking.width.unrolled(1)).run(s.i64(0), size, Hooks::default(), &|step| {
            let (latest, lanes) = (self.totals.load(s, step.index, step.lanes), step.lanes);
            let all = s.vars(&latest);
            s.accumulate(&all, s.at_most(terms[1], s.i64(self.span())), &latest, |latest| {
                s.combine(operator, &earlier.load(s, step.index, lanes), latest, lanes)
            });
            for totals in [&self.totals, earlier] {
                totals.save(s, step.index, &s.get_all(&all), lanes);
            }
        });
    }
}
