//! Maps: threads get boxes of the index space, and sweep their rows.

use super::Skeleton;
use super::jobs::{Piece, Space};
use super::sweep::{Hooks, Step, Sweep};
use super::transpose::TransposeBuffer;
use super::versions::Usual;
use crate::analysis::access::TransposedRead;
use crate::analysis::{Collapse, has_essential_check, storage_root};
use crate::ir::{Inst, Op, Region, Scalar, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::schedule::{Condition, Nest, Processor, SHORT_ROW, Strategy, Tiling, Traversal, Version, Width};
use accel_runtime::native::stream::CACHE_LINE;

/// A row of this many vectors is worth aligning.
const LONG_ROW: i64 = 8;

/// Emits the stretch of the row at an index. The function may replace instructions, as for [`Sweep::element_with`].
type Row<'a> = dyn Fn(&[Reg], [Reg; 2], &dyn Fn(Inst, Step) -> bool) + 'a;

/// Where the results of an operation go.
pub struct Sink {
    pub results: Vec<Value>,
    pub storage: Vec<Val>,
    /// Whether they are too large for the cache.
    streams: Reg,
}

impl Skeleton<'_> {
    /// Allocates the arrays that `inst` makes.
    pub(super) fn sink(&self, inst: Inst) -> Sink {
        let f = self.f;
        let results: Vec<Value> = f.results(inst).iter().copied().filter(|&result| f.is_array(result)).collect();
        let storage: Vec<Val> = results.iter().map(|&result| self.allocate(result, Lanes::SCALAR)).collect();
        let axes = f.op(inst).space().unwrap_or_default().len();
        let fills_lines = |(&result, &storage): (&Value, &Val)| match f.rank(result) - axes {
            0 => !self.is_spaced(storage.reg()),
            row_rank => self.has_dense_rows(storage, row_rank),
        };
        let streams = if !results.iter().zip(&storage).all(fills_lines) {
            self.bool(false)
        } else if f.in_parallel(f.region_of(inst)) {
            let rows = self.cores.streamed_rows.borrow();
            results
                .iter()
                .map(|result| rows.get(result).copied())
                .reduce(|a, b| a.and(b))
                .flatten()
                .unwrap_or(self.bool(false))
        } else {
            let bytes = results.iter().fold(self.i64(0), |sum, &result| {
                self.add(sum, self.times(self.size(result), f.scalar(result).bytes() as i64))
            });
            // A line that is overwritten in place is in the cache already.
            let sources = f.free_values(inst).into_iter().filter(|&source| {
                f.is_array(source) && results.first().is_some_and(|&result| f.shape(result) == f.shape(source))
            });
            let is_large = self.less(self.i64(self.cpu().streaming_bytes), bytes);
            sources.fold(is_large, |all, source| {
                self.and(all, self.not(self.equal(self.uniform(source), storage[0].reg())))
            })
        };
        Sink { results, storage, streams }
    }

    /// How many elements after `offset` the first result starts a cache line, in a row of `length` that is long.
    pub(super) fn skew(&self, sink: &Sink, offset: Reg, length: Reg, width: Width) -> Reg {
        let Some(&first) = sink.results.first() else { return self.i64(0) };
        let scalar = self.f.scalar(first);
        self.skew_at(scalar, self.element_address(scalar, sink.storage[0].reg(), offset), length, width)
    }

    /// The same for the element at `address`.
    pub(super) fn skew_at(&self, scalar: Scalar, address: Reg, length: Reg, width: Width) -> Reg {
        let address = self.to_word(address);
        let gap = self.div(
            self.and(self.sub(self.i64(0), address), self.i64(CACHE_LINE as i64 - 1)),
            self.i64(scalar.bytes() as i64),
        );
        self.select(self.less(length, self.i64(LONG_ROW * i64::from(width.full()))), self.i64(0), gap)
    }

    /// Where rows meet, lines are written piecemeal and so must be read. Streamed stores would queue behind that.
    fn fetch_ragged_end(&self, sink: &Sink, end: Reg) {
        self.when(sink.streams, || {
            for (&result, storage) in sink.results.iter().zip(&sink.storage) {
                let address = self.element_address(self.f.scalar(result), storage.reg(), end);
                [-1, CACHE_LINE as i64 - 1]
                    .into_iter()
                    .for_each(|by| self.prefetch_line(self.address(self.int_type(8), address, self.i64(by))));
            }
        });
    }

    /// Writes what a region yielded as the elements at `offset`.
    pub(super) fn drain(&self, sink: &Sink, yields: &[Value], offset: Val, lanes: Lanes) {
        for (&element, &storage) in yields.iter().zip(&sink.storage) {
            let (scalar, plainly) = (self.f.scalar(element), || self.write_element(element, storage, offset, lanes));
            let fills_lines =
                (scalar.bytes() * lanes.width as usize).is_multiple_of(CACHE_LINE) && lanes.mask.is_none();
            match offset {
                Val::Linear { base, stride: 1 } if fills_lines && !self.f.is_array(element) => {
                    let address = self.element_address(scalar, storage.reg(), base);
                    // No address has all its bits clear.
                    let low_bits = self.select(sink.streams, self.i64(CACHE_LINE as i64 - 1), self.i64(-1));
                    let streams = if sink.streams.known() == Some(0) {
                        sink.streams
                    } else {
                        self.is_zero(self.and(self.to_word(address), low_bits))
                    };
                    self.either(
                        streams,
                        || self.stream(scalar, address, self.spread(self.value(element), lanes)),
                        plainly,
                    );
                }
                _ => plainly(),
            }
        }
    }

    fn stream(&self, scalar: Scalar, address: Reg, vector: Reg) {
        let stored = self.to_stored(scalar, vector);
        let words = self.int_type(64).times(stored.ty().width() * stored.ty().bits() / 64);
        self.annotate(
            self.align(self.store(address, self.bitcast(stored, words)), CACHE_LINE as u32),
            "nontemporal",
            None,
            &[1],
        );
        // Or LLVM would merge this store with the plain one, and drop the hint.
        self.intrinsic("sideeffect", &[], &[]);
    }

    /// As [`Self::merged`], with as many axes as `element` allows.
    pub(super) fn collapsed(&self, shape: &[Value], element: Region) -> (Vec<Reg>, Option<Value>) {
        self.merged(shape, Collapse::of(self.f, shape, element).axes)
    }

    /// The extents of `shape`, with that many `axes` merged into the last, and that one if it is its own.
    pub(super) fn merged(&self, shape: &[Value], axes: usize) -> (Vec<Reg>, Option<Value>) {
        let mut extents = self.uniforms(shape);
        let merged = self.product(&extents.split_off(shape.len() - axes));
        extents.resize(shape.len() - 1, self.i64(1));
        extents.push(merged);
        (extents, shape.last().copied().filter(|_| axes == 1))
    }

    pub(super) fn generate(&self, nest: Nest) {
        let (schedule, sink) = (self.scheduler().schedule(nest.inst), self.sink(nest.inst));
        self.when(self.is_needed(nest), || self.first_that_holds(nest, &schedule.versions, &sink));
    }

    /// Whether `nest` has anything to store or to check. Its rows may be empty however many there are.
    pub(super) fn is_needed(&self, nest: Nest) -> Reg {
        if !nest.yields_rows() || has_essential_check(self.f, nest.inst) {
            return self.bool(true);
        }
        let sizes = self.f.results(nest.inst).iter().map(|&result| self.size(result));
        sizes.fold(self.bool(false), |any, size| self.or(any, self.non_zero(size)))
    }

    fn first_that_holds(&self, nest: Nest, versions: &[Version], sink: &Sink) {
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
        // Short rows are as common as long ones. Few indices are not, nor tiny rows or matrices whose type has no size.
        let precedes_product = others.iter().any(|other| matches!(other.strategy, Strategy::Product(_)));
        let is_tiny =
            |condition: &Condition| precedes_product || matches!(condition, Condition::AtMost(_, ..=SHORT_ROW));
        let usual = match conditions[..] {
            [Condition::ManyIndices] => Usual::First,
            _ if conditions.iter().any(is_tiny) => Usual::Second,
            _ => Usual::Both,
        };
        self.either_version(all_hold, usual, emit, || self.first_that_holds(nest, others, sink));
    }

    fn holds(&self, nest: Nest, condition: Condition, strategy: &Strategy) -> Reg {
        match (condition, strategy) {
            (Condition::AtMost(length, most), _) => self.at_most(self.uniform(length), self.i64(most)),
            (Condition::ManyIndices, Strategy::InOrder(Traversal { collapse, width, .. })) => {
                let (extents, _) = self.merged(nest.extents, collapse.axes);
                let are_many = self.at_most(self.i64(Processor::MANY_INDICES), self.product(&extents));
                let fills_threads = self.or(self.bool(self.depth() > 1), are_many);
                self.and(fills_threads, self.at_most(self.i64(width.register.into()), extents[nest.last_axis()]))
            }
            (Condition::ManyIndices, _) => self.bool(true),
        }
    }

    /// Whether the body does too little to repay moving scattered elements into lanes and out again, which takes an
    /// instruction for each. Without loops inside, the width has no bearing on the bits.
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
        let (f, body, last) = (self.f, nest.body, nest.last_axis());
        let is_scalar = traversal.tiling.is_none() && self.is_bound_by_scattered_access(nest, sink);
        let width = if is_scalar { Width::SCALAR } else { traversal.width };
        let (extents, extent) = self.merged(nest.extents, traversal.collapse.axes);
        let mut minimum = vec![1; extents.len()];
        minimum[last] = i64::from(width.full()).max(if nest.has_loops() { 1 } else { CACHE_LINE as i64 });
        traversal.tiling.inspect(|tiling| minimum[tiling.axis] = tiling.rows);
        let work = self.total_work(self.product(&extents), self.element_work(nest.inst));
        self.share(nest.inst, Space { shape: &extents, minimum: &minimum, work }, |piece| {
            let sweep = Sweep::new(*self, body, last, extent, width);
            let aligns = !nest.yields_rows() && extent.is_none_or(|extent| self.intervals.of(extent).greatest > 1024);
            // `row` is the offset of the element whose innermost index would be 0.
            let stretch = |index: &[Reg], row: Reg, [start, end]: [Reg; 2], replaces: &dyn Fn(Inst, Step) -> bool| {
                sweep.enter(index);
                if aligns && last > 0 {
                    self.fetch_ragged_end(sink, self.add(row, end));
                } else if aligns && f.in_parallel(f.region_of(nest.inst)) {
                    // An element writes its row in a short burst, so it fetches for the next element.
                    self.fetch_ragged_end(sink, self.add(end, extents[last]));
                }
                let skew = |position: Reg| self.skew(sink, self.add(row, position), self.sub(end, start), width);
                sweep.run(start, end, Hooks { skew: aligns.then_some(&skew), ..Hooks::default() }, &|step: Step| {
                    let offset = self.shifted(step.index, row, step.lanes);
                    self.direct_to(sink, body, offset, step.lanes);
                    sweep.element_with(step, &|inst| replaces(inst, step));
                    self.drain(sink, f.yields(body), offset, step.lanes);
                });
            };
            let row = |index: &[Reg], range: [Reg; 2], replaces: &dyn Fn(Inst, Step) -> bool| {
                let start = self.row_start(index, &extents);
                self.between_edges(nest, &traversal.collapse, index, range, |index, skipped, range| {
                    stretch(index, self.add(start, skipped), range, replaces)
                });
            };
            match traversal.tiling {
                Some(tiling) => self.in_tiles(piece, nest, tiling, &row),
                None => self.each_row(piece, &|index| row(index, [piece.start[last], piece.end[last]], &|_, _| false)),
            }
        });
    }

    /// Cuts a `range` of collapsed axes where the outermost of them has edges: each index outside them is a stretch of
    /// its own. `stretch` gets an index, the positions before it, and the range from there.
    fn between_edges(
        &self,
        nest: Nest,
        collapse: &Collapse,
        index: &[Reg],
        [start, end]: [Reg; 2],
        stretch: impl FnOnce(&[Reg], Reg, [Reg; 2]),
    ) {
        if collapse.edges.is_empty() {
            return stretch(index, self.i64(0), [start, end]);
        }
        let axis = index.len() - collapse.axes;
        self.bind_uniform(nest.indices, index);
        let whole = [self.i64(0), self.uniform(nest.extents[axis])];
        let [low, high] = self.within_edges(&collapse.edges, whole, None, &|atom| self.uniform(atom));
        let (inner, next) = (self.product(&self.uniforms(&nest.extents[axis + 1..])), self.var(start));
        self.repeat(|| {
            let position = self.get(next);
            let outer = self.div(position, inner);
            let is_inside = self.and(self.at_most(low, outer), self.less(outer, high));
            let stop = self.min(end, self.mul(self.select(is_inside, high, self.plus(outer, 1)), inner));
            let (index, skipped) = ([&index[..axis], &[outer], &index[axis + 1..]].concat(), self.mul(outer, inner));
            stretch(&index, skipped, [self.sub(position, skipped), self.sub(stop, skipped)]);
            self.set(next, stop);
            self.less(stop, end)
        });
    }

    /// Runs `row` over tiles, with the reads that cross them transposed first.
    fn in_tiles(&self, piece: &Piece, nest: Nest, tiling: Tiling, row: &Row) {
        let (Tiling { axis, rows, columns }, body) = (tiling, nest.body);
        let (along, across) = (nest.indices[axis], nest.indices[nest.last_axis()]);
        let reads = TransposedRead::all(self.f, body, self.f.insts(body), along, across);
        let buffers: Vec<TransposeBuffer> =
            reads.iter().map(|read| TransposeBuffer::new(self, body, read, [rows, columns])).collect();
        let mut others = Piece { worker: piece.worker, start: piece.start.clone(), end: piece.end.clone() };
        others.end[axis] = self.plus(piece.start[axis], 1);
        self.each_row(&others, &|index| {
            self.step(piece.start[axis], piece.end[axis], self.i64(rows), |top| {
                let bottom = self.min(self.plus(top, rows), piece.end[axis]);
                self.in_strips(piece, columns, |start, end| {
                    self.bind_uniform(nest.indices, index);
                    buffers.iter().for_each(|buffer| buffer.fill(self, [top, bottom], [start, end]));
                    self.count(top, bottom, |at| {
                        row(&[&index[..axis], &[at], &index[axis + 1..]].concat(), [start, end], &|inst, step| {
                            let Some(buffer) = buffers.iter().find(|buffer| buffer.serves(inst)) else { return false };
                            buffer.read(self, self.sub(at, top), step.place(self, start), step.lanes);
                            true
                        });
                    });
                });
            });
        });
    }

    /// The offset of the first element of the row that `index` is in.
    pub(super) fn row_start(&self, index: &[Reg], extents: &[Reg]) -> Reg {
        self.offset(&[&index[..index.len() - 1], &[self.i64(0)]].concat(), extents)
    }

    /// Cuts the last axis of `piece` into stretches of `columns`.
    pub(super) fn in_strips(&self, piece: &Piece, columns: i64, strip: impl FnOnce(Reg, Reg)) {
        let (start, end) = (piece.start[piece.start.len() - 1], piece.end[piece.end.len() - 1]);
        self.step(start, end, self.i64(columns), |first| strip(first, self.min(self.plus(first, columns), end)));
    }

    /// Has the rows that `body` yields made in their final place, and streamed there if nothing else reads them.
    fn direct_to(&self, sink: &Sink, body: Region, offset: Val, lanes: Lanes) {
        self.direct_rows(body, &sink.storage, offset, lanes);
        self.stream_rows(sink, body);
    }

    pub(super) fn stream_rows(&self, sink: &Sink, body: Region) {
        let f = self.f;
        let is_read = |row: Value| f.insts(body).iter().any(|&inst| f.free_values(inst).contains(&row));
        let is_final = |&&row: &&Value| f.is_array(row) && storage_root(f, row) == row && !is_read(row);
        self.cores
            .streamed_rows
            .borrow_mut()
            .extend(f.yields(body).iter().filter(is_final).map(|&row| (row, sink.streams)));
    }
}
