//! Records a loop with checkpointing, so that its trips can be visited backwards.
//!
//! The trips are cut into segments. The loop saves its carried values at the start of each segment but the last, as a
//! *checkpoint*, and at each trip of the last. On the way back, each earlier segment is run again from its
//! checkpoint to fill that memory anew. With segments of about √n trips, memory grows as √n and each trip runs once
//! more. A loop whose trips all fit in a fixed budget is one segment.
//!
//! An array that the loop updates in place is not saved at each trip. A [`Journal`] holds what was overwritten. Some
//! results are [kept](crate::derivatives::needs) beside the carried values, and may make those unnecessary.

use super::history::{self, History, RowType};
use super::journal::{InPlace, Journal, JournalSize};
use crate::analysis::is_loop;
use crate::derivatives::arrays::{self, pick};
use crate::derivatives::needs::Needs;
use crate::ir::expr::Formula;
use crate::ir::{BinaryOp, Builder, CompareOp, Function, Inst, Op, Region, Scalar, UnaryOp, Value};
use crate::passes::rewrite::{Rewriter, Verbatim};
use crate::schedule::MAX_PER_LANE;

/// The length of a segment must be a positive `i64`.
const MAX_SEGMENT_BITS: i64 = 62;

/// How large a segment may grow beyond √n trips, which saves running trips again.
struct Budget {
    bytes: f64,
    max_trips: f64,
}

impl Budget {
    /// In an element function each lane of each thread has a tape, and together they should stay in a core's cache.
    const PER_LANE_BYTES: f64 = (16 << 10) as f64;
    /// About what a core's own cache holds.
    const PRIVATE_CACHE_BYTES: f64 = (1 << 20) as f64;
    /// About what the cache that all the cores share holds.
    const SHARED_CACHE_BYTES: f64 = (16 << 20) as f64;

    fn of(f: &Function, inst: Inst) -> Budget {
        if f.is_in_element(inst) {
            // With a longer table, an element function would lose its SIMD lanes.
            return Budget { bytes: Self::PER_LANE_BYTES, max_trips: MAX_PER_LANE as f64 };
        }
        let mut is_costly = false;
        f.walk_region(f.op(inst).regions()[0], &mut |nested| {
            let op = f.op(nested);
            let is_inner_loop = is_loop(op) && f.is_in_element(nested);
            is_costly |= op.is_routine() || matches!(op, Op::Math(..)) || is_inner_loop;
        });
        // A trip of plain arithmetic is faster run again than saved beyond the core's own cache.
        let bytes = if is_costly { Self::SHARED_CACHE_BYTES } else { Self::PRIVATE_CACHE_BYTES };
        Budget { bytes, max_trips: f64::INFINITY }
    }
}

#[derive(Clone)]
pub struct Tape {
    pub trips: Value,
    /// The places of the carried values that are updated in place.
    pub in_place: Vec<usize>,
    /// The memory of a segment, as the loop leaves it: the tables of `saved`, those of `kept`, and the journals.
    pub last_segment: Vec<Value>,
    layout: Layout,
    checkpoints: Vec<Value>,
}

#[derive(Clone)]
struct Layout {
    body: Region,
    /// A segment has `2^segment_bits` trips.
    segment_bits: Value,
    /// The carried values that are saved at each trip.
    saved: History,
    saved_places: Vec<usize>,
    /// A checkpoint has all the carried values.
    checkpoints: History,
    /// Old results that are saved at each trip.
    kept: Vec<(Value, RowType)>,
    journals: Vec<InPlace>,
    journal_sizes: Vec<JournalSize>,
}

/// The three kinds of arrays in the memory of a segment, in the order in which loops carry them.
struct SegmentMemory<'a> {
    saved: &'a [Value],
    kept: &'a [Value],
    journals: &'a [Value],
}

/// One trip on the way back.
pub struct Trip {
    /// The counter and the carried values that it began with.
    pub arguments: Vec<Value>,
    /// The memory of its segment.
    pub memory: Vec<Value>,
    /// Its place in that segment.
    row: Value,
}

/// What a loop would store, in bytes as `f64`.
struct Sizes {
    checkpoint: Value,
    trip: Value,
    budget: Budget,
}

/// The base-2 logarithm of the length of a segment, rounded up. The length is that at which a segment takes as much
/// memory as all the checkpoints, or the longest that fits the budget if that is more.
fn segment_bits(b: &mut Builder, trips: Value, sizes: Sizes) -> Value {
    let formula = Formula::new(b, ());
    let [checkpoint, trip] = [sizes.checkpoint, sizes.trip].map(|bytes| formula.expr(bytes).max(1.0));
    let count = formula.expr(trips).convert(Scalar::F64);
    let affordable = (sizes.budget.bytes / trip).min(sizes.budget.max_trips);
    let length = (count * checkpoint / trip).sqrt().max(affordable).min(count).max(1.0);
    let leading_zeros = (length.convert(Scalar::I64) - 1).unary(UnaryOp::Clz);
    (leading_zeros.constant(i64::from(i64::BITS)) - leading_zeros).min(MAX_SEGMENT_BITS).value
}

impl Layout {
    fn new(r: &mut Rewriter, inst: Inst, trips: Value, needs: &Needs) -> Layout {
        let old = r.old;
        let body = old.op(inst).regions()[0];
        let carried_count = old.results(inst).len();
        let mut row_types = history::row_types(r, inst, trips, &needs.kept);
        let kept: Vec<(Value, RowType)> = needs.kept.iter().copied().zip(row_types.split_off(carried_count)).collect();
        let journals = InPlace::all(old, inst);
        let in_place: Vec<usize> = journals.iter().map(|array| array.place).collect();
        let saved_places: Vec<usize> = (0..carried_count).filter(|place| !in_place.contains(place)).collect();
        let saved = History { row_types: saved_places.iter().map(|&place| row_types[place].clone()).collect() };

        // What is not needed will be pruned, and so takes no memory.
        let needed = saved_places.iter().filter(|place| needs.carried.contains(place)).map(|&place| &row_types[place]);
        let mut trip_bytes = history::bytes(&mut r.b, needed.chain(kept.iter().map(|(_, row_type)| row_type)));
        let journal_sizes = Journal::measure(r, inst, trips, &journals);
        for (size, place) in journal_sizes.iter().zip(&in_place) {
            if needs.carried.contains(place) {
                let bytes = size.bytes_per_trip(&mut r.b, trips);
                trip_bytes = r.b.add(trip_bytes, bytes);
            }
        }
        let checkpoint = history::bytes(&mut r.b, &row_types);
        let sizes = Sizes { checkpoint, trip: trip_bytes, budget: Budget::of(old, inst) };
        let segment_bits = segment_bits(&mut r.b, trips, sizes);
        let checkpoints = History { row_types };
        Layout { body, segment_bits, saved, saved_places, checkpoints, kept, journals, journal_sizes }
    }

    /// The segment of a trip, and its row in that segment's tables.
    fn locate(&self, b: &mut Builder, trip: Value) -> (Value, Value) {
        let segment = b.binary(BinaryOp::Shr, trip, self.segment_bits);
        let start = b.binary(BinaryOp::Shl, segment, self.segment_bits);
        (segment, b.sub(trip, start))
    }

    fn segment_length(&self, b: &mut Builder) -> Value {
        let one = b.i64(1);
        b.binary(BinaryOp::Shl, one, self.segment_bits)
    }

    fn resizes(&self, k: usize, axis: usize) -> bool {
        self.checkpoints.row_types.get(k).is_some_and(|row_type| row_type.resized_axes.contains(&axis))
    }

    fn split<'a>(&self, memory: &'a [Value]) -> SegmentMemory<'a> {
        let (saved, rest) = memory.split_at(self.saved.table_count());
        let (kept, journals) = rest.split_at(self.kept.len());
        SegmentMemory { saved, kept, journals }
    }

    /// Runs that many whole `segments`. Returns the carried values after them, and the tables of the checkpoints.
    fn run_with_checkpoints(&self, r: &mut Rewriter, init: Vec<Value>, segments: Value) -> (Vec<Value>, Vec<Value>) {
        if r.b.integer(segments) == Some(0) {
            return (init, Vec::new());
        }
        let length = self.segment_length(&mut r.b);
        let count = init.len();
        let first = [init, self.checkpoints.allocate(&mut r.b, segments)].concat();
        let (segment, carried) = r.b.open_loop(&first, |k, axis| self.resizes(k, axis));
        let (state, tables) = carried.split_at(count);
        let tables = self.checkpoints.write(&mut r.b, tables, segment, state);
        let start = r.b.mul(segment, length);

        let (row, carried) = r.b.open_loop(state, |k, axis| self.resizes(k, axis));
        let trip = r.b.add(start, row);
        let next = r.inline(&mut Verbatim, self.body, &[&[trip], &carried[..]].concat());
        let body = r.b.close(next);
        let next = r.b.push(Op::Loop { trips: Some(length), init: state.to_vec(), body });

        let body = r.b.close([next, tables].concat());
        let mut state = r.b.push(Op::Loop { trips: Some(segments), init: first, body });
        let tables = state.split_off(count);
        (state, tables)
    }

    /// Makes that many `trips` from `start` on. Returns the carried values after them, followed by their `memory`.
    fn run_segment(
        &self,
        r: &mut Rewriter,
        start: Value,
        trips: Value,
        state: &[Value],
        memory: &[Value],
    ) -> Vec<Value> {
        let init = [state, memory].concat();
        let (row, carried) = r.b.open_loop(&init, |k, axis| self.resizes(k, axis));
        let (state, memory) = carried.split_at(state.len());
        let SegmentMemory { saved, kept, journals } = self.split(memory);
        let saved = self.saved.write(&mut r.b, saved, row, &pick(state, &self.saved_places));
        let mut kept = kept.to_vec();
        let mut journal = Journal::resume(&mut r.b, &self.journals, journals, row);
        let old = r.old;
        let trip = r.b.add(start, row);
        r.set_all(old.parameters(self.body), &[&[trip], state].concat());
        for &inst in old.insts(self.body) {
            r.visit(&mut journal, inst);
            // This can't wait, since a later write may change the array that the result is a view of.
            for (table, &(result, _)) in kept.iter_mut().zip(&self.kept) {
                if old.producer(result) == Some(inst) {
                    let result = r.get(result);
                    *table = arrays::write_row(&mut r.b, *table, row, result);
                }
            }
        }
        let next = [r.get_all(old.yields(self.body)), saved, kept, journal.suspend(&mut r.b, row)].concat();
        let body = r.b.close(next);
        r.b.push(Op::Loop { trips: Some(trips), init, body })
    }
}

impl Tape {
    /// Emits the loop `inst`, which has no condition, and maps its results.
    pub fn record(r: &mut Rewriter, inst: Inst, needs: &Needs) -> Tape {
        let old = r.old;
        let Op::Loop { trips: Some(trips), init, .. } = old.op(inst) else { unreachable!("its trips are counted") };
        let trips = r.get(*trips);
        let init = r.get_all(init);
        let zero = r.b.i64(0);
        let trips = r.b.binary(BinaryOp::Max, trips, zero);
        let layout = Layout::new(r, inst, trips, needs);
        let in_place = layout.journals.iter().map(|array| array.place).collect();

        let b = &mut r.b;
        let length = layout.segment_length(b);
        let last_trip = b.add_constant(trips, -1);
        let rows = b.min(length, trips);
        let last_trip = b.max(last_trip, zero);
        let last_segment = layout.locate(b, last_trip).0;
        let (state, checkpoints) = layout.run_with_checkpoints(r, init, last_segment);

        let mut memory = layout.saved.allocate(&mut r.b, rows);
        memory.extend(layout.kept.iter().map(|(_, row_type)| row_type.allocate(&mut r.b, rows)));
        for size in &layout.journal_sizes {
            memory.extend(size.allocate(&mut r.b, rows));
        }
        let start = r.b.mul(last_segment, length);
        let remaining = r.b.sub(trips, start);
        let mut results = layout.run_segment(r, start, remaining, &state, &memory);
        r.set_results(inst, &results);
        Tape { trips, in_place, last_segment: results.split_off(state.len()), layout, checkpoints }
    }

    /// Goes back to the start of the trip that has `later` trips after it. `in_place` are the updated arrays as that
    /// trip left them, and `memory` belongs to the segment of the next trip.
    pub fn recall(&self, r: &mut Rewriter, later: Value, in_place: &[Value], memory: &[Value]) -> Trip {
        let layout = &self.layout;
        let last_trip = r.b.add_constant(self.trips, -1);
        let trip = r.b.sub(last_trip, later);
        let (segment, row) = layout.locate(&mut r.b, trip);
        let memory =
            if self.checkpoints.is_empty() { memory.to_vec() } else { self.refilled(r, later, segment, row, memory) };

        // The counter is followed by the carried values, each of which is either saved or updated in place.
        let SegmentMemory { saved, journals, .. } = layout.split(&memory);
        let mut arguments = vec![trip; 1 + layout.checkpoints.row_types.len()];
        for (&place, value) in layout.saved_places.iter().zip(layout.saved.read(&mut r.b, saved, row)) {
            arguments[1 + place] = value;
        }
        for (&place, array) in self.in_place.iter().zip(Journal::rewind(&mut r.b, journals, row, in_place)) {
            arguments[1 + place] = array;
        }
        Trip { arguments, memory, row }
    }

    /// Maps the kept results of `inst` to reads of their tables, so that the code just emitted for them is pruned.
    pub fn recall_results(&self, r: &mut Rewriter, trip: &Trip, inst: Inst) {
        let tables = self.layout.split(&trip.memory).kept;
        for (&(result, _), &table) in self.layout.kept.iter().zip(tables) {
            if r.old.producer(result) == Some(inst) {
                let recomputed = r.get(result);
                let shape = r.b.shape(recomputed).to_vec();
                let kept = arrays::subarray(&mut r.b, table, &[trip.row], &shape);
                r.set(result, kept);
            }
        }
    }

    /// The memory of `segment`. On entering an earlier segment from its end, this runs the segment again from its
    /// checkpoint. At any other trip, `memory` is already the right one.
    fn refilled(&self, r: &mut Rewriter, later: Value, segment: Value, row: Value, memory: &[Value]) -> Vec<Value> {
        let layout = &self.layout;
        let b = &mut r.b;
        let length = layout.segment_length(b);
        let zero = b.i64(0);
        let rows = b.add_constant(row, 1);
        let is_end = b.compare(CompareOp::Eq, rows, length);
        let is_earlier = b.less(zero, later);
        let condition = b.and(is_end, is_earlier);

        b.open_branch();
        let state = layout.checkpoints.read(b, &self.checkpoints, segment);
        let start = b.mul(segment, length);
        let filled = layout.run_segment(r, start, length, &state, memory).split_off(state.len());
        let then = r.b.close(filled);
        r.b.open_branch();
        let otherwise = r.b.close(memory.to_vec());
        r.b.push(Op::If { condition, then, otherwise })
    }
}
