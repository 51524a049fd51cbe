//! Computes a product's factors into buffers, in the order in which the blocks read them.

use super::{Product, Tile};
use crate::analysis::Factor;
use crate::llvm::{Lanes, Reg, Val};
use crate::native::skeleton::sweep::{Hooks, Sweep};
use crate::native::skeleton::transpose::{Crossing, Turned};

impl Product<'_> {
    /// Binds the row (1 from the last index) or the column (0), and the term.
    fn locate(&self, from_last: usize, index: Val, term: Val) {
        let (s, parameters) = (&self.s, self.s.f.parameters(self.body));
        s.bind(parameters[parameters.len() - 1 - from_last], index);
        s.bind(s.f.parameters(self.element)[0], term);
    }

    /// Writes the values of `factor`, which has been emitted, at `place`.
    fn pack(&self, factor: &Factor, buffers: &[Reg], place: Val, lanes: Lanes) {
        let s = &self.s;
        for (&value, &buffer) in factor.packed.iter().zip(buffers) {
            s.write(s.f.scalar(value), Val::Uniform(buffer), place, s.value(value), lanes);
        }
    }

    /// Blocks run past the tile's edge. Zeros there keep them clear of subnormals, which are slow.
    fn clear(&self, factor: &Factor, buffers: &[Reg], start: Reg, count: Reg) {
        let s = &self.s;
        for (&value, &buffer) in factor.packed.iter().zip(buffers) {
            let (scalar, byte) = (s.f.scalar(value), s.int_type(8).zero());
            let arguments =
                [s.element_address(scalar, buffer, start), byte, s.times(count, scalar.bytes() as i64), s.bool(false)];
            s.intrinsic("memset", &[buffer.ty(), count.ty()], &arguments);
        }
    }

    /// In panels of one block's columns, each a term after another.
    pub(super) fn pack_columns(&self, tile: &Tile, terms: [Reg; 2]) {
        let (s, factor, unit) = (&self.s, &self.contraction.columns, self.block_columns);
        let panel = |column: Reg| s.times(s.and(column, s.i64(-unit)), self.depth);
        let columns = s.sub(tile.columns[1], tile.columns[0]);
        s.when(s.non_zero(s.and(columns, s.i64(unit - 1))), || {
            self.clear(factor, &tile.right, panel(columns), s.times(s.sub(terms[1], terms[0]), unit))
        });
        let (column_index, term_index) =
            (s.f.parameters(self.body)[s.f.parameters(self.body).len() - 1], s.f.parameters(self.element)[0]);
        let crossings = Crossing::find(s.f, self.body, &factor.insts, term_index, column_index);
        let turned: Vec<Turned> =
            crossings.iter().map(|crossing| Turned::new(s, crossing, [self.depth, unit])).collect();
        let strip = if turned.is_empty() { columns } else { s.i64(unit) };
        s.step(tile.columns[0], tile.columns[1], strip, |start| {
            let end = s.min(s.add(start, strip), tile.columns[1]);
            turned.iter().for_each(|turned| turned.fill(s, terms, [start, end]));
            s.count(terms[0], terms[1], |term| {
                let row = s.sub(term, terms[0]);
                Sweep::bare(*s, self.width).run(start, end, Hooks::default(), &|step| {
                    self.locate(0, step.index, Val::Uniform(term));
                    s.statements(&factor.insts, |&inst| {
                        match turned.iter().find(|turned| turned.crossing.read == inst) {
                            Some(turned) => turned.read(s, row, step.place(s, start), step.lanes),
                            None => s.inst(inst, step.lanes),
                        }
                    });
                    let column = s.sub(step.position, tile.columns[0]);
                    let base = s.add(s.add(panel(column), s.times(row, unit)), s.and(column, s.i64(unit - 1)));
                    self.pack(factor, &tile.right, Val::Linear { base, stride: 1 }, step.lanes);
                });
            });
        });
    }

    pub(super) fn pack_rows(&self, tile: &Tile, band: [Reg; 2], terms: [Reg; 2]) {
        let (s, factor) = (&self.s, &self.contraction.rows);
        let rows = s.sub(band[1], band[0]);
        let padded = s.times(s.div_ceil(rows, s.i64(self.block_rows)), self.block_rows);
        s.count(rows, padded, |row| {
            self.clear(factor, &tile.left, s.times(row, self.row_pitch()), s.sub(terms[1], terms[0]))
        });
        s.count(band[0], band[1], |row| {
            let start = s.times(s.sub(row, band[0]), self.row_pitch());
            Sweep::bare(*s, self.width).run(terms[0], terms[1], Hooks::default(), &|step| {
                let place = s.shifted(step.place(s, terms[0]), start, step.lanes);
                self.locate(1, Val::Uniform(row), step.index);
                s.insts(&factor.insts, step.lanes);
                self.pack(factor, &tile.left, place, step.lanes);
            });
        });
    }
}
