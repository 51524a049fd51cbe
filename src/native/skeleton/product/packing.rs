//! Computes a product's factors into buffers, in the order in which the blocks read them.
//!
//! The terms of a reduction over several axes are numbered in row-major order. A factor is packed a *run* at a time:
//! a range of terms along the innermost axis, and along as many more axes as collapse into it for that factor.

use super::multiply::Multiplication;
use super::odometer::Odometer;
use crate::analysis::Collapse;
use crate::analysis::access::TransposedRead;
use crate::ir::{Inst, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::native::skeleton::Bounds;
use crate::native::skeleton::sweep::{Hooks, Sweep};
use crate::native::skeleton::transpose::TransposeBuffer;
use crate::schedule::Factor;

/// How a range of terms falls into runs.
struct Runs {
    terms: Bounds,
    /// The extents of the axes that are not collapsed, and then the length of a whole run.
    extents: Vec<Reg>,
    /// The index of the first term, within `extents`.
    first: Vec<Reg>,
}

impl Multiplication<'_> {
    /// Splits a factor's instructions into those ahead of the reduction, and those inside it.
    pub fn split_at_reduction<'a>(&self, insts: &'a [Inst]) -> (&'a [Inst], &'a [Inst]) {
        let f = self.s.f;
        let regions = self.contraction.reduction.regions(f);
        insts.split_at(insts.partition_point(|&inst| !regions.contains(&f.region_of(inst))))
    }

    fn term_index(&self) -> Value {
        self.s.f.parameters(self.contraction.reduction.innermost_region(self.s.f))[0]
    }

    fn runs(&self, factor: &Factor, terms: Bounds) -> Runs {
        let s = &self.s;
        let reduction = &self.contraction.reduction;
        let (indices, lengths) = (reduction.indices(s.f), reduction.extents(s.f));
        // Instructions that this factor does not need could only keep axes from collapsing, so they are left out.
        let mut needed = factor.packed.clone();
        let mut insts = Vec::new();
        for &inst in factor.insts.iter().rev() {
            if s.f.results(inst).is_empty() || s.f.results(inst).iter().any(|result| needed.contains(result)) {
                needed.extend(s.f.free_values(inst));
                insts.insert(0, inst);
            }
        }
        let outer_axes = indices.len() - Collapse::axes_of(s.f, &indices, &lengths, &insts, &factor.packed);
        let extents = [&self.extents[..outer_axes], &[s.product(&self.extents[outer_axes..])]].concat();
        Runs { terms, first: Odometer::digits_of(s, terms.start, &extents), extents }
    }

    /// Runs `body` on the bounds of the innermost index in each run, with the other indices bound. `body` also gets an
    /// origin: the index minus the origin is the term's position in the packed buffer.
    fn each_run(&self, runs: &Runs, body: impl FnOnce(Bounds, Reg)) {
        let s = &self.s;
        let Runs { terms, extents, first } = runs;
        let indices = self.contraction.reduction.indices(s.f);
        let last = extents.len() - 1;
        s.bind_uniform(&indices, &vec![s.i64(0); indices.len()]);
        if last == 0 {
            return s.when(s.less(terms.start, terms.end), || body(*terms, terms.start));
        }
        let odometer = Odometer::new(s, &extents[..last], &first[..last]);
        let run_start = s.var(first[last]);
        let packed_terms = s.var(s.i64(0));
        let count = terms.length(s);
        let next_run = || {
            let start = s.get(run_start);
            let position = s.get(packed_terms);
            let run = Bounds { start, end: s.min(extents[last], s.add(start, s.sub(count, position))) };
            s.bind_uniform(&indices, &odometer.digits(s));
            body(run, s.sub(start, position));
            s.increase(packed_terms, run.length(s));
            s.set(run_start, s.i64(0));
            odometer.advance(s);
        };
        s.repeat_while(|| s.less(s.get(packed_terms), count), next_run);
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
            let scalar = s.f.scalar(value);
            let zero = s.int_type(8).zero();
            let address = s.element_address(scalar, buffer, start);
            let bytes = s.times(count, scalar.bytes() as i64);
            let is_volatile = s.bool(false);
            s.intrinsic("memset", &[buffer.ty(), count.ty()], &[address, zero, bytes, is_volatile]);
        }
    }

    /// Packs the columns' factor in slices that are one block wide. Within a slice, one term follows another.
    pub fn pack_columns(&self, columns: Bounds, terms: Bounds) {
        let s = &self.s;
        let factor = &self.contraction.columns;
        let (nest, blocking) = (self.tiler.nest, self.tiler.blocking);
        let slice_width = blocking.block_columns();
        let count = columns.length(s);
        let slice_start = |column: Reg| s.mul(s.round_down(column, slice_width), self.depth);
        let within_slice = |column: Reg| s.and(column, s.i64(slice_width - 1));
        s.when(s.non_zero(within_slice(count)), || {
            self.clear(factor, &self.packed_columns, slice_start(count), s.times(terms.length(s), slice_width))
        });
        let column_index = nest.indices[nest.last_axis()];
        let reads = TransposedRead::all(s.f, nest.body, &factor.insts, self.term_index(), column_index);
        let buffers: Vec<TransposeBuffer> =
            reads.iter().map(|read| TransposeBuffer::new(s, nest.body, read, [blocking.depth, slice_width])).collect();
        // A buffer for a transposed read only holds one slice.
        let strip = if buffers.is_empty() { count } else { s.i64(slice_width) };
        let runs = self.runs(factor, terms);
        s.for_range_by(columns.start, columns.end, strip, |start| {
            let end = s.min(s.add(start, strip), columns.end);
            self.each_run(&runs, |run, origin| {
                for buffer in &buffers {
                    buffer.fill(s, run, Bounds { start, end });
                }
                s.for_range(run.start, run.end, |term| {
                    Sweep::bare(*s, blocking.width).run(start, end, Hooks::default(), &|step| {
                        s.bind_all(&[column_index, self.term_index()], &[step.index, Val::Uniform(term)]);
                        s.statements(&factor.insts, |&inst| match buffers.iter().find(|buffer| buffer.serves(inst)) {
                            Some(buffer) => buffer.read(s, s.sub(term, run.start), step.place(s, start), step.lanes),
                            None => s.inst(inst, step.lanes),
                        });
                        let column = s.sub(step.position, columns.start);
                        let line = s.add(slice_start(column), s.times(s.sub(term, origin), slice_width));
                        let base = s.add(line, within_slice(column));
                        self.pack(factor, &self.packed_columns, Val::Linear { base, stride: 1 }, step.lanes);
                    });
                });
            });
        });
    }

    /// Packs the rows' factor one row after another, with zeros up to a whole number of blocks.
    pub fn pack_rows(&self, band: Bounds, terms: Bounds) {
        let s = &self.s;
        let factor = &self.contraction.rows;
        let blocking = self.tiler.blocking;
        let rows = band.length(s);
        let padded = s.times(s.div_ceil(rows, s.i64(blocking.block_rows)), blocking.block_rows);
        s.for_range(rows, padded, |row| {
            self.clear(factor, &self.packed_rows, s.times(row, self.row_pitch()), terms.length(s))
        });
        let runs = self.runs(factor, terms);
        let (ahead, in_terms) = self.split_at_reduction(&factor.insts);
        self.tiler.each_row(band, |row| {
            let start = s.times(s.sub(row, band.start), self.row_pitch());
            s.insts(ahead, Lanes::SCALAR);
            self.each_run(&runs, |run, origin| {
                Sweep::bare(*s, blocking.width).run(run.start, run.end, Hooks::default(), &|step| {
                    s.bind(self.term_index(), step.index);
                    s.insts(in_terms, step.lanes);
                    let place = s.shifted(step.place(s, origin), start, step.lanes);
                    self.pack(factor, &self.packed_rows, place, step.lanes);
                });
            });
        });
    }
}
