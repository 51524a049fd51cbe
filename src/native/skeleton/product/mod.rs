//! Matrix products, as Goto and van de Geijn arrange them. Each factor is computed once per tile, producers and all,
//! into a packed buffer. A block of accumulators stays in registers, and whatever follows the fold is applied as the
//! tile leaves the cache.

mod packing;

use super::Skeleton;
use super::generate::Sink;
use super::jobs::Space;
use super::sweep::{Hooks, Sweep};
use crate::analysis::{Contraction, Factor, has_effect};
use crate::ir::{Inst, Op, Operator, Region, Value};
use crate::kernel::Width;
use crate::llvm::{Lanes, Reg, Val, Var};
use crate::native::services::GRAIN;

/// The bytes of a row that are folded at a time. The brackets of the sum depend on this alone.
const DEPTH_BYTES: i64 = 1024;
/// After so many of those the sum starts afresh, which keeps the error of a very long one small.
const SPAN: i64 = 128;
/// The rows whose factors are packed at a time, for the second-level cache.
const BAND: i64 = 96;
/// The most rows, and bytes in a row, of a thread's tile.
const TILE_ROWS: i64 = 528;
const TILE_BYTES: i64 = 2048;

struct Product<'a> {
    s: Skeleton<'a>,
    contraction: &'a Contraction,
    body: Region,
    element: Region,
    operator: &'a Operator,
    width: Width,
    /// The size of the block in registers.
    block_rows: i64,
    block_columns: i64,
    depth: i64,
}

/// Where a tile is, and its buffers.
struct Tile {
    rows: [Reg; 2],
    columns: [Reg; 2],
    left: Vec<Reg>,
    right: Vec<Reg>,
    totals: Vec<Reg>,
    /// The totals of the spans that are complete.
    earlier: Vec<Reg>,
    /// Of the rows of `totals`.
    pitch: Reg,
}

impl Skeleton<'_> {
    pub(super) fn product_of(&self, inst: Inst, contraction: &Contraction, sink: &Sink) {
        let f = self.f;
        let (Op::Generate { shape, body }, Op::Fold { length, element, operator, .. }) =
            (f.op(inst), f.op(contraction.fold))
        else {
            unreachable!("a contraction is a `Fold` in a `Generate`")
        };
        let (fields, registers) = (f.results(contraction.fold), self.cpu().registers());
        let bytes = fields
            .iter()
            .chain(&contraction.columns.packed)
            .map(|&value| f.scalar(value).bytes() as i64)
            .max()
            .unwrap_or(8);
        let width = Width::of_elements(8 * bytes as u32, registers).unrolled(2);
        let spare =
            2 * contraction.columns.packed.len() + contraction.rows.packed.len() + contraction.product.len().min(4);
        let most_rows = (i64::from(registers.count) - spare as i64) / (2 * fields.len() as i64);
        let block_rows = [12, 8, 6, 4, 3, 2].into_iter().find(|&rows| rows <= most_rows).unwrap_or(1);
        let (block_columns, depth) = (width.full().into(), DEPTH_BYTES / bytes.max(4));
        let p = Product {
            s: *self,
            contraction,
            body: *body,
            element: *element,
            operator,
            width,
            block_rows,
            block_columns,
            depth,
        };

        let (extents, length) = (self.uniforms(shape), self.uniform(*length));
        let (batch, &[rows, columns]) = extents.split_last_chunk().expect("a product has two axes");
        let work = self.div(self.total_work(self.product(&extents), self.element_work(inst)), self.i64(8));
        self.when(self.non_zero(self.product(&extents)), || {
            let (tile_columns, across) =
                p.cut(columns, self.div_ceil(columns, self.i64(TILE_BYTES / bytes.max(4))), block_columns);
            let wanted = self.min(self.threads(), self.plus(self.div(work, self.i64(4 * GRAIN)), 1));
            let least = self.div_ceil(wanted, self.mul(across, self.product(batch)));
            let (tile_rows, down) = p.cut(rows, self.max(self.div_ceil(rows, self.i64(TILE_ROWS)), least), block_rows);
            let tiles = [batch, &[down, across]].concat();
            self.share(inst, Space { shape: &tiles, minimum: &vec![1; tiles.len()], work }, |piece| {
                let pitch = self.plus(tile_columns, 16);
                let buffers = |values: &[Value], size: Reg| {
                    values
                        .iter()
                        .map(|&value| self.scratch(self.times(size, f.scalar(value).bytes() as i64)))
                        .collect::<Vec<_>>()
                };
                let left =
                    buffers(&contraction.rows.packed, self.times(self.min(tile_rows, self.i64(BAND)), p.row_pitch()));
                let (right, totals) = (
                    buffers(&contraction.columns.packed, self.times(tile_columns, depth)),
                    buffers(fields, self.mul(tile_rows, pitch)),
                );
                let earlier =
                    buffers(fields, self.select(p.has_spans(length), self.mul(tile_rows, pitch), self.i64(0)));
                self.count_nested(&piece.start, &piece.end, &|index| {
                    let (outer, &[down, across]) = index.split_last_chunk().expect("a tile has two axes");
                    let span = |number: Reg, size: Reg, extent: Reg| {
                        [self.mul(number, size), self.min(self.mul(self.plus(number, 1), size), extent)]
                    };
                    let (rows, columns) = (span(down, tile_rows, rows), span(across, tile_columns, columns));
                    let tile = Tile {
                        rows,
                        columns,
                        left: left.clone(),
                        right: right.clone(),
                        totals: totals.clone(),
                        earlier: earlier.clone(),
                        pitch,
                    };
                    self.bind_uniform(f.parameters(*body), outer);
                    p.check_corner(&tile, length);
                    p.multiply(&tile, length);
                    p.finish(&tile, outer, shape, sink);
                });
            });
        });
    }
}

impl Product<'_> {
    /// The size, a multiple of `unit`, and the number of about `count` equal parts of `extent`.
    fn cut(&self, extent: Reg, count: Reg, unit: i64) -> (Reg, Reg) {
        let s = &self.s;
        let size = s.times(s.div_ceil(s.div_ceil(extent, count), s.i64(unit)), unit);
        (size, s.div_ceil(extent, size))
    }

    /// Of the packed rows. It keeps them out of each other's cache sets.
    fn row_pitch(&self) -> i64 {
        self.depth + 16
    }

    /// One factor's checks may be what makes the other's reads safe, so one element runs first in the program's order.
    fn check_corner(&self, tile: &Tile, length: Reg) {
        let (s, c) = (&self.s, self.contraction);
        if [&c.rows, &c.columns].iter().flat_map(|factor| &factor.insts).any(|&inst| has_effect(s.f, inst)) {
            let parameters = s.f.parameters(self.body);
            s.bind_uniform(&parameters[parameters.len() - 2..], &[tile.rows[0], tile.columns[0]]);
            let before_fold = s.f.insts(self.body).iter().take_while(|&&inst| inst != c.fold);
            s.statements(before_fold, |&inst| s.inst(inst, Lanes::SCALAR));
            s.count(s.i64(0), length, |term| _ = s.region(self.element, &[Val::Uniform(term)], Lanes::SCALAR));
        }
    }

    fn has_spans(&self, length: Reg) -> Reg {
        self.s.less(self.s.i64(SPAN * self.depth), length)
    }

    fn multiply(&self, tile: &Tile, length: Reg) {
        let (s, zero) = (&self.s, self.s.i64(0));
        // Even an empty fold must leave its totals.
        s.step(zero, s.max(length, s.i64(1)), s.i64(self.depth), |first| {
            let terms = [first, s.min(s.plus(first, self.depth), length)];
            self.pack_columns(tile, terms);
            s.step(tile.rows[0], tile.rows[1], s.i64(BAND), |top| {
                let band = [top, s.min(s.plus(top, BAND), tile.rows[1])];
                self.pack_rows(tile, band, terms);
                s.step(zero, s.sub(tile.columns[1], tile.columns[0]), s.i64(self.block_columns), |column| {
                    s.step(zero, s.sub(band[1], top), s.i64(self.block_rows), |row| {
                        let place = s.add(s.mul(s.add(s.sub(top, tile.rows[0]), row), tile.pitch), column);
                        self.block(tile, [row, column], place, terms);
                    });
                });
                s.poll();
            });
            let ends_span = s.or(s.equal(terms[1], length), s.is_zero(s.and(terms[1], s.i64(SPAN * self.depth - 1))));
            s.when(s.and(self.has_spans(length), ends_span), || self.end_span(tile, terms));
        });
    }

    /// Folds `terms` for the block at that row of the band and column of the tile, into the totals at `place`.
    fn block(&self, tile: &Tile, [row, column]: [Reg; 2], place: Reg, terms: [Reg; 2]) {
        let (s, c, lanes) = (&self.s, self.contraction, self.width.lanes(self.width.full()));
        let running: Vec<Vec<Var>> = (0..self.block_rows).map(|_| s.accumulators(self.operator, lanes)).collect();
        let starts = |factor: &Factor, buffers: &[Reg], start: Reg| {
            factor
                .packed
                .iter()
                .zip(buffers)
                .map(|(&value, &buffer)| (value, Val::Uniform(s.element_address(s.f.scalar(value), buffer, start))))
                .collect::<Vec<_>>()
        };
        let (left, right) = (
            starts(&c.rows, &tile.left, s.times(row, self.row_pitch())),
            starts(&c.columns, &tile.right, s.times(column, self.depth)),
        );
        let fetch = |packed: &[(Value, Val)], at: Val| {
            packed.iter().for_each(|&(value, start)| s.bind(value, s.read(s.f.scalar(value), start, at, lanes)))
        };
        s.count(s.i64(0), s.sub(terms[1], terms[0]), |term| {
            fetch(&right, Val::Linear { base: s.times(term, self.block_columns), stride: 1 });
            for (row, running) in (0..).zip(&running) {
                fetch(&left, Val::Uniform(s.plus(term, row * self.row_pitch())));
                s.insts(&c.product, lanes);
                s.absorb_part(self.operator, running, self.element, &c.product, lanes);
            }
        });
        let at = |row: i64| Val::Linear { base: s.add(place, s.times(tile.pitch, row)), stride: 1 };
        s.when(s.non_zero(s.and(terms[0], s.i64(SPAN * self.depth - 1))), || {
            for (row, running) in (0..).zip(&running) {
                s.set_all(
                    running,
                    &s.combine(self.operator, &self.load(&tile.totals, at(row), lanes), &s.get_all(running), lanes),
                );
            }
        });
        (0..).zip(&running).for_each(|(row, running)| self.save(&tile.totals, at(row), &s.get_all(running), lanes));
    }

    /// Takes the totals of the span that ends with `terms` into those of the earlier spans, and leaves the sum in both.
    fn end_span(&self, tile: &Tile, terms: [Reg; 2]) {
        let s = &self.s;
        let size = s.mul(s.sub(tile.rows[1], tile.rows[0]), tile.pitch);
        Sweep::bare(*s, self.width.unrolled(1)).run(s.i64(0), size, Hooks::default(), &|step| {
            let (latest, lanes) = (self.load(&tile.totals, step.index, step.lanes), step.lanes);
            let all = s.vars(&latest);
            let is_first = s.at_most(terms[1], s.i64(SPAN * self.depth));
            s.accumulate(&all, is_first, &latest, |latest| {
                s.combine(self.operator, &self.load(&tile.earlier, step.index, lanes), latest, lanes)
            });
            [&tile.totals, &tile.earlier]
                .into_iter()
                .for_each(|buffers| self.save(buffers, step.index, &s.get_all(&all), lanes));
        });
    }

    fn save(&self, buffers: &[Reg], place: Val, totals: &[Reg], lanes: Lanes) {
        for ((&field, &buffer), &total) in self.s.f.results(self.contraction.fold).iter().zip(buffers).zip(totals) {
            self.s.write(self.s.f.scalar(field), Val::Uniform(buffer), place, Val::Varying(total), lanes);
        }
    }

    fn load(&self, buffers: &[Reg], place: Val, lanes: Lanes) -> Vec<Reg> {
        let (s, fields) = (&self.s, self.s.f.results(self.contraction.fold).iter().zip(buffers));
        fields
            .map(|(&field, &buffer)| s.spread(s.read(s.f.scalar(field), Val::Uniform(buffer), place, lanes), lanes))
            .collect()
    }

    /// Runs the body over the tile, with the totals in place of the fold.
    fn finish(&self, tile: &Tile, outer: &[Reg], shape: &[Value], sink: &Sink) {
        let (s, fold, last) = (&self.s, self.contraction.fold, shape.len() - 1);
        let sweep = Sweep::new(*s, self.body, last, None, self.width);
        s.count(tile.rows[0], tile.rows[1], |row| {
            let index = [outer, &[row, tile.columns[0]]].concat();
            sweep.enter(&index);
            sweep.run(tile.columns[0], tile.columns[1], Hooks::default(), &|step| {
                let folded = || {
                    let place = s.shifted(
                        step.place(s, tile.columns[0]),
                        s.mul(s.sub(row, tile.rows[0]), tile.pitch),
                        step.lanes,
                    );
                    let mut totals = self.load(&tile.totals, place, step.lanes);
                    if let Op::Fold { seed: Some(seed), .. } = s.f.op(fold) {
                        totals =
                            s.combine(self.operator, &s.spread_all(&s.values(seed), step.lanes), &totals, step.lanes);
                    }
                    s.f.results(fold)
                        .iter()
                        .zip(totals)
                        .for_each(|(&result, total)| s.bind(result, step.lanes.wrap(total)));
                };
                sweep.element_with(step, &|inst| (inst == fold).then(folded).is_some());
                let offset = s.shifted(step.index, s.row_start(&index, &s.uniforms(shape)), step.lanes);
                s.f.yields(self.body)
                    .iter()
                    .zip(&sink.storage)
                    .for_each(|(&element, &storage)| s.write_element(element, storage, offset, step.lanes));
            });
        });
    }
}
