//! What a loop remembers, so that its trips can be visited backwards.
//!
//! The trips are cut into segments. The loop saves its carried values at the start of each segment but the last, as a
//! *checkpoint*, and at each trip of the last. On the way back, each earlier segment is run again from its
//! checkpoint to fill that memory anew. With segments of about √n trips, memory grows as √n and each trip runs once
//! more. A loop whose trips all fit in a fixed budget is one segment.
//!
//! An array that the loop updates in place is not saved at each trip. A [`Journal`] holds what was overwritten. Some
//! results are [kept](crate::derivatives::needs) beside the carried values, and may make those unnecessary.

use super::history::{self, History, Room};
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

/// What a segment may take, however few the trips of its loop are.
struct Budget {
    bytes: f64,
    most_trips: f64,
}

impl Budget {
    /// Each lane of each thread has its own, and together they should stay in a core's cache.
    const IN_AN_ELEMENT: f64 = (16 << 10) as f64;
    /// About what a core's own cache holds, and what that of all the cores does.
    const PRIVATE_CACHE: f64 = (1 << 20) as f64;
    const SHARED_CACHE: f64 = (16 << 20) as f64;

    fn of(f: &Function, inst: Inst) -> Budget {
        if f.is_in_element(inst) {
            // With a longer table, an element function would lose its SIMD lanes.
            return Budget { bytes: Self::IN_AN_ELEMENT, most_trips: MAX_PER_LANE as f64 };
        }
        let mut is_costly = false;
        f.walk_region(f.op(inst).regions()[0], &mut |nested| {
            let op = f.op(nested);
            let is_inner_loop = is_loop(op) && f.is_in_element(nested);
            is_costly |= op.is_routine() || matches!(op, Op::Math(..)) || is_inner_loop;
        });
        // A trip of plain arithmetic is faster run again than saved beyond the core's own cache.
        let bytes = if is_costly { Self::SHARED_CACHE } else { Self::PRIVATE_CACHE };
        Budget { bytes, most_trips: f64::INFINITY }
    }
}

#[derive(Clone)]
pub struct Tape {
    pub trips: Value,
    /// The carried values that are updated in place.
    pub in_place: Vec<usize>,
    /// The memory of a segment, as the loop leaves it: the tables of `saved`, those of `kept`, and the journals.
    pub last_segment: Vec<Value>,
    layout: Layout,
    checkpoints: Vec<Value>,
}

#[derive(Clone)]
struct Layout {
    body: Region,
    /// A segment has two to this many trips.
    segment_bits: Value,
    /// Of the carried values that are saved at each trip, and their places.
    saved: History,
    saved_places: Vec<usize>,
    /// Of all the carried values.
    checkpoints: History,
    /// Old results that are saved at each trip.
    kept: Vec<(Value, Room)>,
    journals: Vec<InPlace>,
    journal_sizes: Vec<JournalSize>,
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

/// The logarithm of the length of a segment: at which the checkpoints take as much memory as a segment, or else the
/// longest that fits the budget.
fn segment_bits(b: &mut Builder, trips: Value, sizes: Sizes) -> Value {
    let formula = Formula::new(b, ());
    let [checkpoint, trip] = [sizes.checkpoint, sizes.trip].map(|bytes| formula.expr(bytes).max(1.0));
    let count = formula.expr(trips).convert(Scalar::F64);
    let affordable = (sizes.budget.bytes / trip).min(sizes.budget.most_trips);
    let length = (count * checkpoint / trip).sqrt().max(affordable).min(count).max(1.0);
    let leading_zeros = (length.convert(Scalar::I64) - 1).unary(UnaryOp::Clz);
    (leading_zeros.constant(i64::from(i64::BITS)) - leading_zeros).min(MAX_SEGMENT_BITS).value
}

impl Layout {
    fn new(r: &mut Rewriter, inst: Inst, trips: Value, needs: &Needs) -> Layout {
        let old = r.old;
        let (body, carried_count) = (old.op(inst).regions()[0], old.results(inst).len());
        let mut rooms = history::rooms(r, inst, trips, &needs.kept);
        let kept: Vec<(Value, Room)> = needs.kept.iter().copied().zip(rooms.split_off(carried_count)).collect();
        let journals = InPlace::all(old, inst);
        let in_place: Vec<usize> = journals.iter().map(|array| array.place).collect();
        let saved_places: Vec<usize> = (0..carried_count).filter(|place| !in_place.contains(place)).collect();
        let saved = History { rooms: saved_places.iter().map(|&place| rooms[place].clone()).collect() };

        // What is not needed will be pruned, and so takes no memory.
        let needed = saved_places.iter().filter(|place| needs.carried.contains(place)).map(|&place| &rooms[place]);
        let mut trip_bytes = history::bytes(&mut r.b, needed.chain(kept.iter().map(|(_, room)| room)));
        let journal_sizes = Journal::measure(r, inst, trips, &journals);
        for (size, place) in journal_sizes.iter().zip(&in_place) {
            if needs.carried.contains(place) {
                let bytes = size.bytes_per_trip(&mut r.b, trips);
                trip_bytes = r.b.add(trip_bytes, bytes);
            }
        }
        let checkpoint = history::bytes(&mut r.b, &rooms);
        let sizes = Sizes { checkpoint, trip: trip_bytes, budget: Budget::of(old, inst) };
        let (segment_bits, checkpoints) = (segment_bits(&mut r.b, trips, sizes), History { rooms });
        Layout { body, segment_bits, saved, saved_places, checkpoints, kept, journals, journal_sizes }
    }

    /// The segment of a trip, and its place in that.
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
        self.checkpoints.rooms.get(k).is_some_and(|room| room.resized_axes.contains(&axis))
    }

    /// The memory of a segment as the tables of `saved`, the tables of `kept`, and the journals.
    fn split<'a>(&self, memory: &'a [Value]) -> [&'a [Value]; 3] {
        let (saved, rest) = memory.split_at(self.saved.table_count());
        let (kept, journals) = rest.split_at(self.kept.len());
        [saved, kept, journals]
    }

    /// Runs that many whole `segments`. Returns the carried values after them, and the tables of the checkpoints.
    fn run_with_checkpoints(&self, r: &mut Rewriter, init: Vec<Value>, segments: Value) -> (Vec<Value>, Vec<Value>) {
        if r.b.integer(segments) == Some(0) {
            return (init, Vec::new());
        }
        let (length, count) = (self.segment_length(&mut r.b), init.len());
        let first = [init, self.checkpoints.allocate(&mut r.b, segments)].concat();
        let (segment, carried) = r.b.open_loop(&first, |k, axis| self.resizes(k, axis));
        let (state, tables) = carried.split_at(count);
        let (tables, start) = (self.checkpoints.write(&mut r.b, tables, segment, state), r.b.mul(segment, length));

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
        let [saved, kept, journals] = self.split(memory);
        let saved = self.saved.write(&mut r.b, saved, row, &pick(state, &self.saved_places));
        let (mut kept, mut journal) = (kept.to_vec(), Journal::resume(&mut r.b, &self.journals, journals, row));
        let (old, trip) = (r.old, r.b.add(start, row));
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
        let (trips, init, zero) = (r.get(*trips), r.get_all(init), r.b.i64(0));
        let trips = r.b.binary(BinaryOp::Max, trips, zero);
        let layout = Layout::new(r, inst, trips, needs);
        let in_place = layout.journals.iter().map(|array| array.place).collect();

        let b = &mut r.b;
        let (length, last_trip) = (layout.segment_length(b), b.add_constant(trips, -1));
        let (rows, last_trip) = (b.binary(BinaryOp::Min, length, trips), b.binary(BinaryOp::Max, last_trip, zero));
        let last_segment = layout.locate(b, last_trip).0;
        let (state, checkpoints) = layout.run_with_checkpoints(r, init, last_segment);

        let mut memory = layout.saved.allocate(&mut r.b, rows);
        memory.extend(layout.kept.iter().map(|(_, room)| room.allocate(&mut r.b, rows)));
        for size in &layout.journal_sizes {
            memory.extend(size.allocate(&mut r.b, rows));
        }
        let start = r.b.mul(last_segment, length);
        let left = r.b.sub(trips, start);
        let mut results = layout.run_segment(r, start, left, &state, &memory);
        r.set_results(inst, &results);
        Tape { trips, in_place, last_segment: results.split_off(state.len()), layout, checkpoints }
    }

    /// Goes back to the start of the trip that has `later` trips after it. `in_place` are the arrays as that trip left
    /// them, and `memory` is that of the trip after it.
    pub fn recall(&self, r: &mut Rewriter, later: Value, in_place: &[Value], memory: &[Value]) -> Trip {
        let (layout, last_trip) = (&self.layout, r.b.add_constant(self.trips, -1));
        let trip = r.b.sub(last_trip, later);
        let (segment, row) = layout.locate(&mut r.b, trip);
        let memory =
            if self.checkpoints.is_empty() { memory.to_vec() } else { self.refilled(r, later, segment, row, memory) };

        let [saved, _, journals] = layout.split(&memory);
        let mut arguments = vec![trip; 1 + layout.checkpoints.rooms.len()];
        for (&place, value) in layout.saved_places.iter().zip(layout.saved.read(&mut r.b, saved, row)) {
            arguments[1 + place] = value;
        }
        for (&place, array) in self.in_place.iter().zip(Journal::rewind(&mut r.b, journals, row, in_place)) {
            arguments[1 + place] = array;
        }
        Trip { arguments, memory, row }
    }

    /// Lets the results of `inst` that were kept stand for those that have just been computed again.
    pub fn recall_results(&self, r: &mut Rewriter, trip: &Trip, inst: Inst) {
        let [_, tables, _] = self.layout.split(&trip.memory);
        for (&(result, _), &table) in self.layout.kept.iter().zip(tables) {
            if r.old.producer(result) == Some(inst) {
                let recomputed = r.get(result);
                let shape = r.b.shape(recomputed).to_vec();
                let kept = arrays::subarray(&mut r.b, table, &[trip.row], &shape);
                r.set(result, kept);
            }
        }
    }

    /// `memory`, or if this is the last trip of a segment other than the last, that of its own segment.
    fn refilled(&self, r: &mut Rewriter, later: Value, segment: Value, row: Value, memory: &[Value]) -> Vec<Value> {
        let (layout, b) = (&self.layout, &mut r.b);
        let (length, zero, rows) = (layout.segment_length(b), b.i64(0), b.add_constant(row, 1));
        let (is_end, is_earlier) = (b.compare(CompareOp::Eq, rows, length), b.less(zero, later));
        let condition = b.and(is_end, is_earlier);

        b.open_branch();
        let (state, start) = (layout.checkpoints.read(b, &self.checkpoints, segment), b.mul(segment, length));
        let filled = layout.run_segment(r, start, length, &state, memory).split_off(state.len());
        let then = r.b.close(filled);
        r.b.open_branch();
        let otherwise = r.b.close(memory.to_vec());
        r.b.push(Op::If { condition, then, otherwise })
    }
}
