//! Maps: threads get boxes of the index space, and sweep their rows.
//!
//! This file also has the [`Sink`], through which folds, scans and products store their arrays too. A result that is
//! too large for the cache is *streamed*: its whole cache lines are written by non-temporal stores.

use super::jobs::{Piece, Space};
use super::sweep::{Hooks, Step, Sweep};
use super::transpose::TransposeBuffer;
use super::versions::Usual;
use super::{Bounds, Skeleton};
use crate::analysis::access::TransposedRead;
use crate::analysis::{Collapse, has_essential_check, storage_root};
use crate::ir::{Inst, Op, Region, Scalar, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::schedule::{Condition, Nest, Processor, SHORT_ROW, Strategy, Tiling, Traversal, Version, Width};
use accel_runtime::native::stream::CACHE_LINE;

/// A row of at least this many vectors is worth aligning.
const MIN_ALIGNED_VECTORS: i64 = 8;
/// Rows that are known to be no longer than this are not worth the code that aligns them.
pub const MAX_UNALIGNED_ROW: i64 = 1024;

/// May emit other code in place of an instruction, as for [`Sweep::element_with`].
type Replaces<'a> = dyn Fn(Inst, Step) -> bool + 'a;
/// Emits some columns of the row that an index is in.
type Row<'a> = dyn Fn(&[Reg], Bounds, &Replaces) + 'a;

/// Where the results of an operation go.
pub struct Sink {
    pub results: Vec<Value>,
    pub storage: Vec<Val>,
    is_streamed: Reg,
}

impl Skeleton<'_> {
    /// Allocates the arrays that `inst` makes.
    pub(super) fn sink(&self, inst: Inst) -> Sink {
        let f = self.f;
        let results: Vec<Value> = f.results(inst).iter().copied().filter(|&result| f.is_array(result)).collect();
        let storage: Vec<Val> = results.iter().map(|&result| self.allocate(result, Lanes::SCALAR)).collect();
        let axes = f.op(inst).space().unwrap_or_default().len();
        let is_dense = |(&result, &storage): (&Value, &Val)| match f.rank(result) - axes {
            0 => !self.is_spaced(storage.reg()),
            row_rank => self.has_dense_rows(storage, row_rank),
        };
        let is_streamed = if !results.iter().zip(&storage).all(is_dense) {
            self.bool(false)
        } else if f.in_parallel(f.region_of(inst)) {
            self.inherited_streaming(&results).unwrap_or(self.bool(false))
        } else {
            self.is_worth_streaming(inst, &results, &storage)
        };
        Sink { results, storage, is_streamed }
    }

    /// If all `results` are rows of a larger array, returns whether that array is streamed.
    fn inherited_streaming(&self, results: &[Value]) -> Option<Reg> {
        let streamed_rows = self.state.streamed_rows.borrow();
        let mut is_streamed = None;
        for result in results {
            is_streamed = Some(*streamed_rows.get(result)?);
        }
        is_streamed
    }

    fn is_worth_streaming(&self, inst: Inst, results: &[Value], storage: &[Val]) -> Reg {
        let f = self.f;
        let mut bytes = self.i64(0);
        for &result in results {
            bytes = self.add(bytes, self.times(self.size(result), f.scalar(result).bytes() as i64));
        }
        let mut is_worth_it = self.less(self.i64(self.cpu().streaming_bytes), bytes);
        // A line that is overwritten in place is in the cache already.
        for source in f.free_values(inst) {
            if f.is_array(source) && results.first().is_some_and(|&result| f.shape(result) == f.shape(source)) {
                let is_in_place = self.equal(self.uniform(source), storage[0].reg());
                is_worth_it = self.and(is_worth_it, self.not(is_in_place));
            }
        }
        is_worth_it
    }

    /// How many elements to peel off a row of `length` at `offset`, so that the rest of the first result starts on a
    /// cache line. A short row is not peeled.
    pub(super) fn alignment_peel(&self, sink: &Sink, offset: Reg, length: Reg, width: Width) -> Reg {
        let Some(&first) = sink.results.first() else { return self.i64(0) };
        let scalar = self.f.scalar(first);
        self.alignment_peel_at(scalar, self.element_address(scalar, sink.storage[0].reg(), offset), length, width)
    }

    /// Like [`Self::alignment_peel`], for a row that starts at `address`.
    pub(super) fn alignment_peel_at(&self, scalar: Scalar, address: Reg, length: Reg, width: Width) -> Reg {
        let elements = self.div(self.bytes_to_cache_line(address), self.i64(scalar.bytes() as i64));
        let is_short = self.less(length, self.i64(MIN_ALIGNED_VECTORS * i64::from(width.full())));
        self.select(is_short, self.i64(0), elements)
    }

    /// The cache lines where two rows meet are written in parts, so the processor must read them first. Prefetching
    /// them keeps the non-temporal stores from queueing behind that read.
    fn prefetch_row_end(&self, sink: &Sink, end: Reg) {
        self.when(sink.is_streamed, || {
            for (&result, storage) in sink.results.iter().zip(&sink.storage) {
                let address = self.element_address(self.f.scalar(result), storage.reg(), end);
                for byte in [-1, CACHE_LINE as i64 - 1] {
                    self.prefetch_line(self.byte_address(address, self.i64(byte)));
                }
            }
        });
    }

    /// Writes what a region yielded as the elements at `offset`.
    pub(super) fn write_results(&self, sink: &Sink, yields: &[Value], offset: Val, lanes: Lanes) {
        for (&element, &storage) in yields.iter().zip(&sink.storage) {
            let scalar = self.f.scalar(element);
            let write_plainly = || self.write_element(element, storage, offset, lanes);
            let vector_bytes = scalar.bytes() * lanes.width as usize;
            let fills_lines = vector_bytes.is_multiple_of(CACHE_LINE) && lanes.mask.is_none();
            match offset {
                Val::Linear { base, stride: 1 } if fills_lines && !self.f.is_array(element) => {
                    let address = self.element_address(scalar, storage.reg(), base);
                    let write_streaming = || self.stream(scalar, address, self.spread(self.value(element), lanes));
                    self.either(self.is_streamed_and_aligned(sink, address), write_streaming, write_plainly);
                }
                _ => write_plainly(),
            }
        }
    }

    /// This takes a single test. For a sink that is not streamed it tests all bits of the address, and so fails.
    fn is_streamed_and_aligned(&self, sink: &Sink, address: Reg) -> Reg {
        let tested_bits = self.select(sink.is_streamed, self.i64(CACHE_LINE as i64 - 1), self.i64(-1));
        if sink.is_streamed.known() == Some(0) {
            return sink.is_streamed;
        }
        self.is_zero(self.and(self.to_word(address), tested_bits))
    }

    fn stream(&self, scalar: Scalar, address: Reg, vector: Reg) {
        let stored = self.to_stored(scalar, vector);
        let words = self.int_type(64).times(stored.ty().width() * stored.ty().bits() / 64);
        self.store_non_temporal(address, self.bitcast(stored, words));
        // Without this, LLVM would merge the store with the plain one on the other branch, and drop the hint.
        self.intrinsic("sideeffect", &[], &[]);
    }

    /// Like [`Self::collapse_axes`], with as many axes as `element` allows.
    pub(super) fn collapse_all_axes(&self, shape: &[Value], element: Region) -> (Vec<Reg>, Option<Value>) {
        self.collapse_axes(shape, Collapse::of(self.f, shape, element).axes)
    }

    /// The extents of `shape` with its last `axes` joined into one: for two axes, `[l, m, n]` becomes `[l, 1, m * n]`.
    /// If nothing was joined, it also returns the IR's value of the last extent.
    pub(super) fn collapse_axes(&self, shape: &[Value], axes: usize) -> (Vec<Reg>, Option<Value>) {
        let mut extents = self.uniforms(shape);
        let joined = self.product(&extents.split_off(shape.len() - axes));
        extents.resize(shape.len() - 1, self.i64(1));
        extents.push(joined);
        let last_extent = if axes == 1 { shape.last().copied() } else { None };
        (extents, last_extent)
    }

    pub(super) fn generate(&self, nest: Nest) {
        let schedule = self.scheduler().schedule(nest.inst);
        let sink = self.sink(nest.inst);
        self.when(self.has_work(nest), || self.first_applicable_version(nest, &schedule.versions, &sink));
    }

    /// Whether `nest` has anything to store or to check. It may have very many rows, which are all empty.
    pub(super) fn has_work(&self, nest: Nest) -> Reg {
        if !nest.yields_rows() || has_essential_check(self.f, nest.inst) {
            return self.bool(true);
        }
        let sizes = self.f.results(nest.inst).iter().map(|&result| self.size(result));
        sizes.fold(self.bool(false), |any, size| self.or(any, self.non_zero(size)))
    }

    /// Emits a chain of branches, which runs the first version whose conditions all hold.
    fn first_applicable_version(&self, nest: Nest, versions: &[Version], sink: &Sink) {
        let (Version { conditions, strategy }, others) = versions.split_first().expect("the last version always holds");
        let mut all_hold = self.bool(true);
        for &condition in conditions {
            all_hold = self.and(all_hold, self.holds(nest, condition, strategy));
        }
        let emit = || match strategy {
            Strategy::InOrder(traversal) => self.map(nest, traversal, sink),
            Strategy::ReductionOutside(interchange) => self.reduction_outside(nest, interchange, sink),
            Strategy::Product(product) => self.blocked_product(nest, product, sink),
        };
        // Short rows are as common as long ones. It is unusual to have few indices, or to have tiny rows or matrices
        // when the types don't say so.
        let precedes_product = others.iter().any(|other| matches!(other.strategy, Strategy::Product(_)));
        let is_tiny =
            |condition: &Condition| precedes_product || matches!(condition, Condition::AtMost(_, ..=SHORT_ROW));
        let usual = match conditions[..] {
            [Condition::ManyIndices] => Usual::First,
            _ if conditions.iter().any(is_tiny) => Usual::Second,
            _ => Usual::Both,
        };
        self.either_version(all_hold, usual, emit, || self.first_applicable_version(nest, others, sink));
    }

    fn holds(&self, nest: Nest, condition: Condition, strategy: &Strategy) -> Reg {
        match (condition, strategy) {
            (Condition::AtMost(length, most), _) => self.at_most(self.uniform(length), self.i64(most)),
            (Condition::ManyIndices, Strategy::InOrder(Traversal { collapse, width, .. })) => {
                let (extents, _) = self.collapse_axes(nest.extents, collapse.axes);
                let are_many = self.at_most(self.i64(Processor::MANY_INDICES), self.product(&extents));
                let is_inside_job = self.depth() > 1;
                let fills_threads = self.or(self.bool(is_inside_job), are_many);
                let fills_register = self.at_most(self.i64(width.register.into()), extents[nest.last_axis()]);
                self.and(fills_threads, fills_register)
            }
            (Condition::ManyIndices, _) => self.bool(true),
        }
    }

    /// Whether the body does too little to repay moving scattered elements into lanes and out again, which takes an
    /// instruction for each. A body without loops gives the same bits at any width.
    fn is_bound_by_scattered_access(&self, nest: Nest, sink: &Sink) -> bool {
        let f = self.f;
        let writes = sink.storage.iter().filter(|&&storage| self.is_scattered(storage)).count();
        if writes == 0 || nest.has_loops() || nest.has_arrays() {
            return false;
        }
        let (mut reads, mut others) = (0, 0);
        f.walk_region(nest.body, &mut |inst| match *f.op(inst) {
            Op::Index { array, .. } if f.is_input(array) && self.is_scattered(self.value(array)) => reads += 1,
            _ => others += 1,
        });
        others <= reads + writes
    }

    fn map(&self, nest: Nest, traversal: &Traversal, sink: &Sink) {
        // Every field is named, so that a new decision does not compile until it is emitted.
        let Traversal { ref collapse, width, tiling } = *traversal;
        let f = self.f;
        let body = nest.body;
        let last = nest.last_axis();
        let is_scalar = tiling.is_none() && self.is_bound_by_scattered_access(nest, sink);
        let width = if is_scalar { Width::SCALAR } else { width };
        let (extents, extent) = self.collapse_axes(nest.extents, collapse.axes);
        let mut minimum = vec![1; extents.len()];
        minimum[last] = i64::from(width.full()).max(if nest.has_loops() { 1 } else { CACHE_LINE as i64 });
        if let Some(tiling) = tiling {
            minimum[tiling.axis] = tiling.rows;
        }
        let work = self.total_work(self.product(&extents), self.element_work(nest.inst));
        self.share(nest.inst, Space { shape: &extents, minimum: &minimum, work }, |piece| {
            let sweep = Sweep::new(*self, body, last, extent, width);
            let may_be_long = |extent: Value| self.intervals.of(extent).greatest > MAX_UNALIGNED_ROW.into();
            let aligns = !nest.yields_rows() && extent.is_none_or(may_be_long);
            // `row_start` is the offset of the element whose innermost index would be 0.
            let sweep_columns = |index: &[Reg], row_start: Reg, columns: Bounds, replaces: &Replaces| {
                sweep.enter(index);
                if aligns && last > 0 {
                    self.prefetch_row_end(sink, self.add(row_start, columns.end));
                } else if aligns && f.in_parallel(f.region_of(nest.inst)) {
                    // An element writes its row in a short burst, so it prefetches for the next element.
                    self.prefetch_row_end(sink, self.add(columns.end, extents[last]));
                }
                let peel = |position: Reg| {
                    self.alignment_peel(sink, self.add(row_start, position), columns.length(self), width)
                };
                let hooks = Hooks { peel: aligns.then_some(&peel), ..Hooks::default() };
                sweep.run(columns.start, columns.end, hooks, &|step: Step| {
                    let offset = self.shifted(step.index, row_start, step.lanes);
                    self.direct_rows(body, &sink.storage, offset, step.lanes);
                    self.stream_rows(sink, body);
                    sweep.element_with(step, &|inst| replaces(inst, step));
                    self.write_results(sink, f.yields(body), offset, step.lanes);
                });
            };
            let row = |index: &[Reg], columns: Bounds, replaces: &Replaces| {
                let row_start = self.row_start(index, &extents);
                self.between_edges(nest, collapse, index, columns, |index, skipped, columns| {
                    sweep_columns(index, self.add(row_start, skipped), columns, replaces)
                });
            };
            match tiling {
                Some(tiling) => self.in_tiles(piece, nest, tiling, &row),
                None => self.each_row(piece, &|index| row(index, piece.bounds(last), &|_, _| false)),
            }
        });
    }

    /// Cuts the `positions` of collapsed axes into segments, if the outermost of those axes has edges. Its interior is
    /// one segment, and each of its indices outside the interior is another.
    ///
    /// `segment` gets the first index, the number of positions before that index, and the bounds counted from there.
    fn between_edges(
        &self,
        nest: Nest,
        collapse: &Collapse,
        index: &[Reg],
        positions: Bounds,
        segment: impl FnOnce(&[Reg], Reg, Bounds),
    ) {
        if collapse.edges.is_empty() {
            return segment(index, self.i64(0), positions);
        }
        let axis = index.len() - collapse.axes;
        self.bind_uniform(nest.indices, index);
        let whole_axis = Bounds { start: self.i64(0), end: self.uniform(nest.extents[axis]) };
        let interior = self.within_edges(&collapse.edges, whole_axis, None, &|atom| self.uniform(atom));
        let inner_size = self.product(&self.uniforms(&nest.extents[axis + 1..]));
        let next = self.var(positions.start);
        self.repeat(|| {
            let position = self.get(next);
            let outer = self.div(position, inner_size);
            let is_inside = self.and(self.at_most(interior.start, outer), self.less(outer, interior.end));
            let outer_end = self.select(is_inside, interior.end, self.plus(outer, 1));
            let stop = self.min(positions.end, self.mul(outer_end, inner_size));
            let skipped = self.mul(outer, inner_size);
            let bounds = Bounds { start: self.sub(position, skipped), end: self.sub(stop, skipped) };
            segment(&with_subscript(index, axis, outer), skipped, bounds);
            self.set(next, stop);
            self.less(stop, positions.end)
        });
    }

    /// Runs `row` on the rows of each tile. A transposed read takes its elements from a transposed copy of the tile.
    fn in_tiles(&self, piece: &Piece, nest: Nest, tiling: Tiling, row: &Row) {
        let Tiling { axis, rows: tile_rows, columns: tile_columns } = tiling;
        let body = nest.body;
        let (along, across) = (nest.indices[axis], nest.indices[nest.last_axis()]);
        let reads = TransposedRead::all(self.f, body, self.f.insts(body), along, across);
        let buffers: Vec<TransposeBuffer> =
            reads.iter().map(|read| TransposeBuffer::new(self, body, read, [tile_rows, tile_columns])).collect();
        let tile = |index: &[Reg], rows: Bounds, columns: Bounds| {
            self.bind_uniform(nest.indices, index);
            for buffer in &buffers {
                buffer.fill(self, rows, columns);
            }
            self.for_range(rows.start, rows.end, |at| {
                let read_from_buffer = |inst: Inst, step: Step| {
                    let Some(buffer) = buffers.iter().find(|buffer| buffer.serves(inst)) else { return false };
                    buffer.read(self, self.sub(at, rows.start), step.place(self, columns.start), step.lanes);
                    true
                };
                row(&with_subscript(index, axis, at), columns, &read_from_buffer);
            });
        };
        let mut untiled_axes = Piece { worker: piece.worker, start: piece.start.clone(), end: piece.end.clone() };
        untiled_axes.end[axis] = self.plus(piece.start[axis], 1);
        self.each_row(&untiled_axes, &|index| {
            self.for_range_by(piece.start[axis], piece.end[axis], self.i64(tile_rows), |top| {
                let rows = Bounds { start: top, end: self.min(self.plus(top, tile_rows), piece.end[axis]) };
                self.in_strips(piece, tile_columns, |start, end| tile(index, rows, Bounds { start, end }));
            });
        });
    }

    /// The offset of the first element of the row that `index` is in.
    pub(super) fn row_start(&self, index: &[Reg], extents: &[Reg]) -> Reg {
        self.offset(&[&index[..index.len() - 1], &[self.i64(0)]].concat(), extents)
    }

    /// Cuts the last axis of `piece` into strips of `columns`, and runs `strip` on the start and the end of each.
    pub(super) fn in_strips(&self, piece: &Piece, columns: i64, strip: impl FnOnce(Reg, Reg)) {
        let Bounds { start, end } = piece.bounds(piece.start.len() - 1);
        self.for_range_by(start, end, self.i64(columns), |first| {
            strip(first, self.min(self.plus(first, columns), end))
        });
    }

    /// Lets the rows that `body` yields be streamed whenever `sink` is, unless `body` reads them again.
    pub(super) fn stream_rows(&self, sink: &Sink, body: Region) {
        let f = self.f;
        let is_read = |row: Value| f.insts(body).iter().any(|&inst| f.free_values(inst).contains(&row));
        for &row in f.yields(body) {
            if f.is_array(row) && storage_root(f, row) == row && !is_read(row) {
                self.state.streamed_rows.borrow_mut().insert(row, sink.is_streamed);
            }
        }
    }
}

/// A copy of `index` that has `subscript` on `axis`.
fn with_subscript(index: &[Reg], axis: usize, subscript: Reg) -> Vec<Reg> {
    let mut index = index.to_vec();
    index[axis] = subscript;
    index
}
