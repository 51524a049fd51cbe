//! Computes a product's factors into buffers, in the order in which the blocks read them.
//!
//! The terms of a reduction over several axes are numbered in row-major order. A factor is packed a *run* at a time:
//! a stretch of terms along the innermost axis, and along as many more as collapse into it for that factor.

use super::multiply::Multiplication;
use super::odometer::Odometer;
use crate::analysis::Collapse;
use crate::analysis::access::TransposedRead;
use crate::ir::{Inst, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::native::skeleton::sweep::{Hooks, Sweep};
use crate::native::skeleton::transpose::TransposeBuffer;
use crate::schedule::Factor;

/// How a range of terms falls into runs.
struct Runs {
    terms: [Reg; 2],
    /// Of the axes that stay apart, then of a whole run.
    extents: Vec<Reg>,
    /// The index of the first term, on those.
    first: Vec<Reg>,
}

impl Multiplication<'_> {
    /// A factor's instructions as those ahead of the reduction, and those in it.
    pub fn split<'a>(&self, insts: &'a [Inst]) -> (&'a [Inst], &'a [Inst]) {
        let (f, regions) = (self.s.f, self.contraction.reduction.regions(self.s.f));
        insts.split_at(insts.partition_point(|&inst| !regions.contains(&f.region_of(inst))))
    }

    fn term_index(&self) -> Value {
        self.s.f.parameters(self.contraction.reduction.innermost_region(self.s.f))[0]
    }

    fn runs(&self, factor: &Factor, terms: [Reg; 2]) -> Runs {
        let (s, reduction) = (&self.s, &self.contraction.reduction);
        let (indices, lengths) = (reduction.indices(s.f), reduction.extents(s.f));
        // What is of no use to this factor would only stand in the way.
        let mut needed = factor.packed.clone();
        let mut insts = Vec::new();
        for &inst in factor.insts.iter().rev() {
            if s.f.results(inst).is_empty() || s.f.results(inst).iter().any(|result| needed.contains(result)) {
                needed.extend(s.f.free_values(inst));
                insts.insert(0, inst);
            }
        }
        let apart = indices.len() - Collapse::axes_of(s.f, &indices, &lengths, &insts, &factor.packed);
        let extents = [&self.extents[..apart], &[s.product(&self.extents[apart..])]].concat();
        Runs { terms, first: Odometer::digits_of(s, terms[0], &extents), extents }
    }

    /// Runs `body` on the range of the innermost index in each run, with the others bound. It also gets what to
    /// subtract from that index for the term's place among those that are packed.
    fn each_run(&self, runs: &Runs, body: impl FnOnce([Reg; 2], Reg)) {
        let (s, Runs { terms, extents, first }) = (&self.s, runs);
        let (indices, apart) = (self.contraction.reduction.indices(s.f), extents.len() - 1);
        s.bind_uniform(&indices, &vec![s.i64(0); indices.len()]);
        if apart == 0 {
            return s.when(s.less(terms[0], terms[1]), || body(*terms, terms[0]));
        }
        let odometer = Odometer::new(s, &extents[..apart], &first[..apart]);
        let (start, done, count) = (s.var(first[apart]), s.var(s.i64(0)), s.sub(terms[1], terms[0]));
        let run = || {
            let (from, place) = (s.get(start), s.get(done));
            let to = s.min(extents[apart], s.add(from, s.sub(count, place)));
            s.bind_uniform(&indices, &odometer.digits(s));
            body([from, to], s.sub(from, place));
            s.increase(done, s.sub(to, from));
            s.set(start, s.i64(0));
            odometer.advance(s);
        };
        s.repeat_while(|| s.less(s.get(done), count), run);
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
    pub fn pack_columns(&self, columns: [Reg; 2], terms: [Reg; 2]) {
        let (s, factor, nest, blocking) = (&self.s, &self.contraction.columns, self.tiler.nest, self.tiler.blocking);
        let (unit, count) = (blocking.block_columns(), s.sub(columns[1], columns[0]));
        let panel = |column: Reg| s.mul(s.and(column, s.i64(-unit)), self.depth);
        s.when(s.non_zero(s.and(count, s.i64(unit - 1))), || {
            self.clear(factor, &self.right, panel(count), s.times(s.sub(terms[1], terms[0]), unit))
        });
        let column_index = nest.indices[nest.last_axis()];
        let reads = TransposedRead::all(s.f, nest.body, &factor.insts, self.term_index(), column_index);
        let buffers: Vec<TransposeBuffer> =
            reads.iter().map(|read| TransposeBuffer::new(s, nest.body, read, [blocking.depth, unit])).collect();
        let (strip, runs) = (if buffers.is_empty() { count } else { s.i64(unit) }, self.runs(factor, terms));
        s.step(columns[0], columns[1], strip, |start| {
            let end = s.min(s.add(start, strip), columns[1]);
            self.each_run(&runs, |run, origin| {
                buffers.iter().for_each(|buffer| buffer.fill(s, run, [start, end]));
                s.count(run[0], run[1], |term| {
                    Sweep::bare(*s, blocking.width).run(start, end, Hooks::default(), &|step| {
                        s.bind_all(&[column_index, self.term_index()], &[step.index, Val::Uniform(term)]);
                        s.statements(&factor.insts, |&inst| match buffers.iter().find(|buffer| buffer.serves(inst)) {
                            Some(buffer) => buffer.read(s, s.sub(term, run[0]), step.place(s, start), step.lanes),
                            None => s.inst(inst, step.lanes),
                        });
                        let column = s.sub(step.position, columns[0]);
                        let line = s.add(panel(column), s.times(s.sub(term, origin), unit));
                        let base = s.add(line, s.and(column, s.i64(unit - 1)));
                        self.pack(factor, &self.right, Val::Linear { base, stride: 1 }, step.lanes);
                    });
                });
            });
        });
    }

    pub fn pack_rows(&self, band: [Reg; 2], terms: [Reg; 2]) {
        let (s, factor, blocking) = (&self.s, &self.contraction.rows, self.tiler.blocking);
        let rows = s.sub(band[1], band[0]);
        let padded = s.times(s.div_ceil(rows, s.i64(blocking.block_rows)), blocking.block_rows);
        s.count(rows, padded, |row| {
            self.clear(factor, &self.left, s.times(row, self.row_pitch()), s.sub(terms[1], terms[0]))
        });
        let (runs, (ahead, in_terms)) = (self.runs(factor, terms), self.split(&factor.insts));
        self.tiler.each_row(band, |row| {
            let start = s.times(s.sub(row, band[0]), self.row_pitch());
            s.insts(ahead, Lanes::SCALAR);
            self.each_run(&runs, |run, origin| {
                Sweep::bare(*s, blocking.width).run(run[0], run[1], Hooks::default(), &|step| {
                    s.bind(self.term_index(), step.index);
                    s.insts(in_terms, step.lanes);
                    self.pack(factor, &self.left, s.shifted(step.place(s, origin), start, step.lanes), step.lanes);
                });
            });
        });
    }
}
