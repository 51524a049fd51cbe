//! Filters in one pass over memory, as an ordered job. Each block packs what it keeps into a buffer, and copies that to
//! the result once it knows how many elements the earlier blocks have kept.
//!
//! A block that does not fit in the result is only counted. The plan uses that to run a filter on a sample.

use super::Skeleton;
use super::buffers::LINE_BYTES;
use super::jobs::Steps;
use super::sweep::{Hooks, Sweep};
use crate::ir::{Inst, Region, Scalar, Value};
use crate::llvm::{Lanes, Reg, Val, Var};
use accel_runtime::native::stream::CACHE_LINE;
use accel_runtime::plan::{MAX_SAMPLING_PITCH, ROOM_FOR_SAMPLING, SAMPLING_RATIO};
use inkwell::llvm_sys::LLVMOpcode::LLVMLShr;

/// [`Skeleton::append`] may write this many elements past those that it keeps.
pub const SLACK: i64 = 64;
/// A block's buffer starts with a cache line that holds its count, and the arrays follow.
const HEADER_WORDS: usize = CACHE_LINE / 8;
/// Fewer lanes than this are stored one by one, even if the processor can compress them.
const MIN_COMPRESSED_LANES: u32 = 4;

/// A value, and the array that its lanes are appended to.
#[derive(Clone, Copy)]
pub struct Column {
    pub scalar: Scalar,
    pub array: Reg,
    pub value: Val,
}

impl Skeleton<'_> {
    pub(super) fn compact(&self, inst: Inst, length: Value, element: Region) {
        let f = self.f;
        let results = f.results(inst);
        // The element yields whether to keep it, and then its fields.
        let fields = &f.yields(element)[1..];
        // Until the end, the results' extent is their capacity. The plan allocates them for an outermost filter.
        let extent = f.shape(results[0])[0];
        if f.in_parallel(f.region_of(inst)) {
            self.bind(extent, self.value(length));
            for &result in results {
                self.allocate(result, Lanes::SCALAR);
            }
        }
        let count = self.uniform(length);
        let capacity = self.uniform(extent);
        let shortest = self.shortest_block(element);
        let longest = shortest.max(self.longest_block(fields));
        let block = self.block_for(count, shortest, longest);
        // Blocks start `pitch` elements apart. For a sample they are shorter than that.
        let sampled_block = shortest.min(MAX_SAMPLING_PITCH / SAMPLING_RATIO);
        let is_sampling = self.equal(capacity, self.i64(ROOM_FOR_SAMPLING));
        let pitch = self.select(is_sampling, self.i64(sampled_block * SAMPLING_RATIO), block);
        let block = self.select(is_sampling, self.i64(sampled_block), block);
        let element_bytes: i64 = fields.iter().map(|&field| f.scalar(field).bytes() as i64).sum();
        let is_streamed = self.less(self.i64(self.cpu().streaming_bytes / element_bytes.max(1)), capacity);
        let layout = self.lay_out(fields, longest + SLACK);
        let arrays_in = |buffer: Reg| layout.arrays_in(self, self.word(buffer, HEADER_WORDS));
        let prepare = |number: Reg, buffer: Reg| {
            let arrays = arrays_in(buffer);
            let start = self.mul(number, pitch);
            let kept = self.var(self.i64(0));
            let sweep = Sweep::new(*self, element, 0, Some(length), self.width(element, 0).unrolled(2)).in_order();
            sweep.enter(&[start]);
            sweep.run(start, self.min(self.add(start, block), count), Hooks::default(), &|step| {
                let yields = sweep.element(step);
                let mut columns = Vec::new();
                for ((&field, &array), &value) in fields.iter().zip(&arrays).zip(&yields[1..]) {
                    columns.push(Column { scalar: f.scalar(field), array, value });
                }
                self.append(&columns, kept, self.spread(yields[0], step.lanes), step.lanes);
            });
            self.store(buffer, self.get(kept));
            vec![self.get(kept)]
        };
        let finish = |_: Reg, buffer: Reg, earlier: &[Reg]| {
            let kept_earlier = earlier[0];
            let kept = self.load(self.int_type(64), buffer);
            self.when(self.at_most(self.add(kept_earlier, kept), capacity), || {
                for (&result, array) in results.iter().zip(arrays_in(buffer)) {
                    let scalar = f.scalar(result);
                    let to = self.element_address(scalar, self.uniform(result), kept_earlier);
                    self.copy_out(to, array, self.times(kept, scalar.bytes() as i64), is_streamed);
                }
            });
        };
        let combine = |left: &[Reg], right: &[Reg]| vec![self.add(left[0], right[0])];
        let steps = Steps {
            types: &[count.ty()],
            buffer_bytes: 8 * HEADER_WORDS as i64 + layout.bytes,
            prepare: &prepare,
            combine: &combine,
            finish: &finish,
        };
        self.bind_uniform(&[extent], &self.in_order(self.div_ceil(count, pitch), steps));
    }

    /// Copies from a buffer in the cache. If `is_streamed` holds, the whole cache lines get non-temporal stores.
    fn copy_out(&self, to: Reg, from: Reg, bytes: Reg, is_streamed: Reg) {
        let misalignment = self.bytes_to_cache_line(to);
        let lines_start = self.select(is_streamed, self.min(misalignment, bytes), bytes);
        let lines_end = self.add(lines_start, self.round_down(self.sub(bytes, lines_start), LINE_BYTES));
        self.for_range_by(lines_start, lines_end, self.i64(LINE_BYTES), |offset| {
            let line = self.load(self.int_type(64).times(CACHE_LINE as u32 / 8), self.byte_address(from, offset));
            self.store_non_temporal(self.byte_address(to, offset), line);
        });
        self.memcpy(to, from, lines_start);
        self.memcpy(self.byte_address(to, lines_end), self.byte_address(from, lines_end), self.sub(bytes, lines_end));
    }

    /// Appends the lanes that are set in `keep` to each column. `count` is the columns' length, and is updated.
    pub(super) fn append(&self, columns: &[Column], count: Var, keep: Reg, lanes: Lanes) {
        let first = self.get(count);
        let kept = if lanes.width == 1 { self.to_word(keep) } else { self.bitset(keep) };
        let kept_bits = |first_lane: u32, length: u32| {
            let shifted = self.binary(LLVMLShr, kept, self.i64(first_lane.into()));
            self.and(shifted, self.i64((u64::MAX >> (64 - length)) as i64))
        };
        let offset_of_lane =
            |lane: u32| if lane == 0 { first } else { self.add(first, self.apply("ctpop", &[kept_bits(0, lane)])) };
        let instructions = self.cpu().instructions();
        for &Column { scalar, array, value } in columns {
            let stored = self.to_stored(scalar, self.spread(value, lanes));
            let bits = stored.ty().bits();
            // The instructions that compress take lanes of 32 or 64 bits.
            let wide_bits = bits.max(32);
            match instructions.compress_lanes(wide_bits) {
                Some(group) if lanes.width >= MIN_COMPRESSED_LANES => {
                    let integers = self.bitcast(stored, self.int_type(bits).times(lanes.width));
                    for start in (0..lanes.width).step_by(group as usize) {
                        let sources = (start..start + group).map(|lane| lane % lanes.width);
                        let part = self.resize_unsigned(self.shuffle(integers, integers, sources), wide_bits);
                        let packed = instructions.compress(self, part, kept_bits(start, group.min(lanes.width)));
                        let address = self.element_address(scalar, array, offset_of_lane(start));
                        self.store(address, self.resize_unsigned(packed, bits));
                    }
                }
                _ => {
                    // Every lane is stored, and one that is not kept is overwritten by the next.
                    let mut offset = first;
                    for lane in 0..lanes.width {
                        let address = self.element_address(scalar, array, offset);
                        self.store(address, self.lane(lanes.wrap(stored), Scalar::U8, self.i64(lane.into())));
                        offset = self.add(offset, kept_bits(lane, 1));
                    }
                }
            }
        }
        self.set(count, offset_of_lane(lanes.width));
    }
}
