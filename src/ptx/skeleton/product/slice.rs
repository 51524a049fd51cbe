//! One factor's values for a few terms, in shared memory. There are two *stages*: while the block multiplies one, the
//! other is being filled.

use crate::analysis::Variation;
use crate::ir::{Function, Op, Region, Value};
use crate::llvm::{Lanes, Reg};
use crate::ptx::code::{Alignment, BLOCK, Fields, Thread, VECTOR_BYTES};
use crate::schedule::Factor;

/// The first architecture with asynchronous copies.
const COPIES_ASYNCHRONOUSLY: u32 = 80;
/// The size of the smallest asynchronous copy.
const MIN_COPY_BYTES: usize = 4;

/// Where the block is in the product.
#[derive(Clone, Copy)]
pub struct Tile<'t> {
    /// The element function of the result.
    pub body: Region,
    /// The element function of the fold, which computes one term.
    pub element: Region,
    /// How many terms each result has.
    pub length: Reg,
    /// The shape of the whole result.
    pub shape: &'t [Reg],
    /// The index of the tile's first result.
    pub corner: &'t [Reg],
}

/// What a slice holds, and how.
pub struct Format {
    /// `ROWS` or `COLUMNS`.
    pub side: usize,
    /// The factor's values that are stored.
    pub values: Vec<Value>,
    /// How many *positions* it holds, which are rows or columns of the tile.
    pub width: i64,
    /// How many terms it holds.
    pub depth: i64,
    /// The elements between two lines, which put the same place of each in a different bank.
    pub padding: i64,
    /// Tensor cores can take lines along either axis, and have to take all the terms, so those past the end are zeros.
    pub is_for_tensor_cores: bool,
}

pub struct Slice<'s> {
    factor: &'s Factor,
    pub format: Format,
    /// Whether neighbouring terms are neighbours in global memory. Neighbouring threads then take those.
    reads_along_terms: bool,
    /// Whether a line in shared memory has the terms of one position, rather than the positions of one term.
    pub lines_have_terms: bool,
    pub buffers: Fields,
    /// The array and the offset, if the factor is a plain read that can be copied without passing through registers.
    source: Option<(Value, Value)>,
}

/// Values that are on their way from global memory.
pub struct Pending(Vec<Reg>);

/// A place in a slice. Both are `i32`.
#[derive(Clone, Copy)]
pub struct Place {
    pub term: Reg,
    pub position: Reg,
}

/// The array and the offset, if the factor is one read and some arithmetic, and the array is not known to be small.
fn plain_read(f: &Function, factor: &Factor, values: &[Value]) -> Option<(Value, Value)> {
    let [value] = *values else { return None };
    let Op::Index { array, ref index } = *f.producing_op(value)? else { return None };
    let is_plain = factor.insts.iter().all(|&inst| f.op(inst).is_arithmetic() || f.results(inst) == [value]);
    let is_small = f.constant_size(f.shape(array)).is_some_and(|size| size <= BLOCK);
    if is_plain && !is_small { Some((array, index[0])) } else { None }
}

impl<'s> Slice<'s> {
    pub fn new(t: &Thread, factor: &'s Factor, element: Region, format: Format, architecture: u32) -> Self {
        let f = t.f;
        let by_term = Variation::of(f, element, f.parameters(element)[0]);
        let is_along_terms =
            |op: &Op| matches!(op, Op::Index { index, .. } if by_term.variety(index[0]).is_coalesced());
        let reads_along_terms = factor.insts.iter().any(|&inst| f.contains(inst, &is_along_terms));
        let lines_have_terms = reads_along_terms && format.is_for_tensor_cores;
        let source = plain_read(f, factor, &format.values).filter(|&(array, _)| {
            // Factors for tensor cores are narrower than the smallest copy, so they are copied only in runs.
            let is_wide_enough = f.scalar(array).bytes() >= MIN_COPY_BYTES || format.is_for_tensor_cores;
            architecture >= COPIES_ASYNCHRONOUSLY && is_wide_enough && !t.is_spaced(t.uniform(array))
        });
        let mut slice =
            Slice { factor, format, reads_along_terms, lines_have_terms, buffers: Fields(Vec::new()), source };
        let scalars = slice.format.values.iter().map(|&value| f.scalar(value));
        slice.buffers = Fields::shared(t, scalars, 2 * slice.stage_length());
        slice
    }

    /// How far apart neighbouring terms are, and neighbouring positions.
    pub fn strides(&self) -> (i64, i64) {
        let Format { width, depth, padding, .. } = self.format;
        if self.lines_have_terms { (1, depth + padding) } else { (width + padding, 1) }
    }

    fn stage_length(&self) -> i64 {
        let (term_stride, position_stride) = self.strides();
        (term_stride * self.format.depth).max(position_stride * self.format.width)
    }

    pub fn offset(&self, t: &Thread, stage: Reg, Place { term, position }: Place) -> Reg {
        let (term_stride, position_stride) = self.strides();
        let in_stage = t.add(t.times(term, term_stride), t.times(position, position_stride));
        t.wide(t.add(t.times(stage, self.stage_length()), in_stage))
    }

    pub fn copies_asynchronously(&self) -> bool {
        self.source.is_some()
    }

    /// Where each of the runs that this thread fills begins, and its offset in the buffers.
    fn own_runs(&self, t: &Thread, stage: Reg, run: i64) -> Vec<(Place, Reg)> {
        let Format { width, depth, .. } = self.format;
        let (term_stride, position_stride) = self.strides();
        // Neighbouring threads take neighbouring runs of a line of global memory, and the block takes several lines.
        let (line_length, line_stride) =
            if self.reads_along_terms { (depth, position_stride) } else { (width, term_stride) };
        let threads_per_line = line_length / run;
        let first_line = t.div(t.thread(), t.i32(threads_per_line));
        let in_line = t.times(t.rem(t.thread(), t.i32(threads_per_line)), run);
        let place = |lines_on: i64| {
            let line = t.plus(first_line, lines_on);
            if self.reads_along_terms {
                Place { term: in_line, position: line }
            } else {
                Place { term: line, position: in_line }
            }
        };
        let first_offset = self.offset(t, stage, place(0));
        let mut runs = Vec::new();
        for k in 0..width * depth / run / BLOCK {
            let lines_on = k * BLOCK / threads_per_line;
            runs.push((place(lines_on), t.plus(first_offset, lines_on * line_stride)));
        }
        runs
    }

    /// Emits the factor at a term and a position. The position is clamped so that `span` positions from it on lie
    /// within the result.
    fn emit_factor(&self, t: &Thread, tile: Tile, term: Reg, position: Reg, span: i64) {
        let mut index = tile.corner.to_vec();
        let axis = tile.shape.len() - 2 + self.format.side;
        index[axis] = t.min(t.add(index[axis], t.wide(position)), t.plus(tile.shape[axis], -span));
        t.bind_uniform(t.f.parameters(tile.body), &index);
        t.bind_uniform(t.f.parameters(tile.element), &[term]);
        t.insts(&self.factor.insts, Lanes::SCALAR);
    }

    /// The stored values at `place`, for the terms from `first` on.
    fn compute(&self, t: &Thread, tile: Tile, first: Reg, place: Place) -> Vec<Reg> {
        let term = t.add(first, t.wide(place.term));
        self.emit_factor(t, tile, t.min(term, t.plus(tile.length, -1)), place.position, 1);
        let values = t.uniforms(&self.format.values);
        if !self.format.is_for_tensor_cores {
            return values;
        }
        t.select_all(t.less(term, tile.length), &values, &t.zeros(&t.types_of(&self.format.values)))
    }

    /// Begins to fill a stage with the terms from `first` on, if there are any. What is returned must be stored, and
    /// asynchronous copies awaited.
    pub fn begin_filling(&self, t: &Thread, tile: Tile, stage: Reg, first: Reg) -> Pending {
        let has_terms = t.less(first, tile.length);
        let elements = self.own_runs(t, stage, 1);
        let compute_all =
            || Vec::from_iter(elements.iter().flat_map(|&(place, _)| self.compute(t, tile, first, place)));
        let Some((array, offset)) = self.source else {
            let zeros = t.zeros(&t.types_of(&self.format.values).repeat(elements.len()));
            return Pending(t.attempt(has_terms, &zeros, compute_all));
        };
        let (scalar, buffer) = self.buffers.0[0];
        let start_copy = |to: Reg, count: usize| {
            let from = t.element_address(scalar, t.uniform(array), t.uniform(offset));
            t.start_copy(t.element_address(scalar, buffer, to), from, count * scalar.bytes());
        };
        let run = VECTOR_BYTES / scalar.bytes();
        let in_runs = || {
            for (place, to) in self.own_runs(t, stage, run as i64) {
                let span = if self.reads_along_terms { 1 } else { run as i64 };
                self.emit_factor(t, tile, t.add(first, t.wide(place.term)), place.position, span);
                start_copy(to, run);
            }
        };
        let one_by_one = || {
            // One `f16` is too small for an asynchronous copy.
            if self.format.is_for_tensor_cores {
                return self.store(t, stage, &compute_all());
            }
            for &(place, to) in &elements {
                self.compute(t, tile, first, place);
                start_copy(to, 1);
            }
        };
        let is_whole = t.at_most(t.plus(first, self.format.depth), tile.length);
        t.usually(t.and(self.are_runs_aligned(t, tile, run), is_whole), in_runs, || t.when(has_terms, one_by_one));
        Pending(Vec::new())
    }

    /// Whether the source can be copied in runs.
    fn are_runs_aligned(&self, t: &Thread, tile: Tile, run: usize) -> Reg {
        let f = t.f;
        let axis = tile.shape.len() - 2 + self.format.side;
        let fills_block = self.format.width * self.format.depth >= BLOCK * run as i64;
        let Some((array, offset)) = self.source else { return t.bool(false) };
        let is_transposed = self.reads_along_terms != self.lines_have_terms;
        if !fills_block || is_transposed {
            return t.bool(false);
        }
        let index = if self.reads_along_terms { f.parameters(tile.element)[0] } else { f.parameters(tile.body)[axis] };
        let variation = Variation::of(f, tile.body, index);
        let Some(multiples) = Alignment { f, scope: tile.body, index, variation: &variation, run }.conditions(offset)
        else {
            return t.bool(false);
        };
        let has_whole_runs =
            t.is_zero(t.and(tile.shape[axis], t.i64(if self.reads_along_terms { 0 } else { run as i64 - 1 })));
        t.and(t.and(Fields::of(t, &[array]).are_aligned(t, run), t.are_multiples(&multiples, run)), has_whole_runs)
    }

    pub fn finish_filling(&self, t: &Thread, stage: Reg, pending: Pending) {
        self.store(t, stage, &pending.0);
    }

    fn store(&self, t: &Thread, stage: Reg, values: &[Reg]) {
        let elements = values.chunks(self.format.values.len());
        for ((_, offset), element) in self.own_runs(t, stage, 1).into_iter().zip(elements) {
            self.buffers.write_run(t, offset, &[element.to_vec()]);
        }
    }
}
