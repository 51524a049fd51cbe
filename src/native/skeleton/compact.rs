//! Filters in one pass: each block packs what it keeps into a buffer, and copies that out once it knows where.

use super::Skeleton;
use super::jobs::Steps;
use super::sweep::{Hooks, Sweep};
use crate::ir::{Inst, Region, Scalar, Value};
use crate::llvm::{Lanes, Reg, Val, Var};
use accel_runtime::native::stream::CACHE_LINE;
use accel_runtime::plan::{MAX_SAMPLING_PITCH, ROOM_FOR_SAMPLING, SAMPLING_RATIO};
use inkwell::llvm_sys::LLVMOpcode::LLVMLShr;

/// [`Skeleton::append`] may write this many elements past those that it keeps.
pub const SLACK: i64 = 64;

impl Skeleton<'_> {
    pub(super) fn compact(&self, inst: Inst, length: Value, element: Region) {
        let (f, results) = (self.f, self.f.results(inst));
        let (fields, extent) = (&f.yields(element)[1..], f.shape(results[0])[0]);
        // Outside a kernel, the plan has made the room.
        if f.in_parallel(f.region_of(inst)) {
            self.bind(extent, self.value(length));
            results.iter().for_each(|&result| _ = self.allocate(result, Lanes::SCALAR));
        }
        let (count, room) = (self.uniform(length), self.uniform(extent));
        let element_bytes: i64 = fields.iter().map(|&field| f.scalar(field).bytes() as i64).sum();
        let shortest = self.block_length(element);
        let longest = shortest.max(self.longest_block(fields));
        let block = self.block_for(count, shortest, longest);
        let sampled = shortest.min(MAX_SAMPLING_PITCH / SAMPLING_RATIO);
        let is_sampling = self.equal(room, self.i64(ROOM_FOR_SAMPLING));
        let pitch = self.select(is_sampling, self.i64(sampled * SAMPLING_RATIO), block);
        let stretch = self.select(is_sampling, self.i64(sampled), block);
        let streams = self.less(self.i64(self.cpu().streaming_bytes / element_bytes.max(1)), room);
        let (starts, buffer_bytes) = self.lay_out(fields, longest + SLACK);
        let prepare = |number: Reg, buffer: Reg| {
            // The buffer starts with the count.
            let arrays = self.arrays_in(self.word(buffer, 8), &starts);
            let (start, kept) = (self.mul(number, pitch), self.var(self.i64(0)));
            let sweep = Sweep::new(*self, element, 0, Some(length), self.width(element, 0).unrolled(2)).in_order();
            sweep.enter(&[start]);
            sweep.run(start, self.min(self.add(start, stretch), count), Hooks::default(), &|step| {
                let yields = sweep.element(step);
                let columns = fields
                    .iter()
                    .zip(&arrays)
                    .zip(&yields[1..])
                    .map(|((&field, &array), &value)| (f.scalar(field), array, value));
                self.append(&columns.collect::<Vec<_>>(), kept, self.spread(yields[0], step.lanes), step.lanes);
            });
            self.store(buffer, self.get(kept));
            vec![self.get(kept)]
        };
        let finish = |_: Reg, buffer: Reg, before: &[Reg]| {
            let kept = self.load(self.int_type(64), buffer);
            self.when(self.at_most(self.add(before[0], kept), room), || {
                for (&result, array) in results.iter().zip(self.arrays_in(self.word(buffer, 8), &starts)) {
                    let (scalar, bytes) = (f.scalar(result), f.scalar(result).bytes() as i64);
                    let to = self.element_address(scalar, self.uniform(result), before[0]);
                    self.copy_out(to, array, self.times(kept, bytes), streams);
                }
            });
        };
        let combine = |left: &[Reg], right: &[Reg]| vec![self.add(left[0], right[0])];
        let steps = Steps {
            types: &[count.ty()],
            buffer_bytes: buffer_bytes + 64,
            prepare: &prepare,
            combine: &combine,
            finish: &finish,
        };
        self.bind_uniform(&[extent], &self.in_order(self.div_ceil(count, pitch), steps));
    }

    /// Copies from a buffer in the cache. If it `streams`, whole lines go past the cache.
    fn copy_out(&self, to: Reg, from: Reg, bytes: Reg, streams: Reg) {
        let (line, zero) = (CACHE_LINE as i64, self.i64(0));
        let at = |base: Reg, offset: Reg| self.address(self.int_type(8), base, offset);
        let misalignment = self.and(self.sub(zero, self.to_word(to)), self.i64(line - 1));
        let head = self.select(streams, self.min(misalignment, bytes), bytes);
        let tail = self.add(head, self.and(self.sub(bytes, head), self.i64(-line)));
        self.step(head, tail, self.i64(line), |offset| {
            let words = self.load(self.int_type(64).times(CACHE_LINE as u32 / 8), at(from, offset));
            self.annotate(self.align(self.store(at(to, offset), words), CACHE_LINE as u32), "nontemporal", None, &[1]);
        });
        self.copy_bytes(to, from, head);
        self.copy_bytes(at(to, tail), at(from, tail), self.sub(bytes, tail));
    }

    pub(super) fn copy_bytes(&self, to: Reg, from: Reg, bytes: Reg) {
        self.intrinsic("memcpy", &[to.ty(), from.ty(), bytes.ty()], &[to, from, bytes, self.bool(false)]);
    }

    /// Writes the lanes that `keep` of each value to its array, from `count` on, and counts them.
    pub(super) fn append(&self, columns: &[(Scalar, Reg, Val)], count: Var, keep: Reg, lanes: Lanes) {
        let (first, kept) = (self.get(count), if lanes.width == 1 { self.to_word(keep) } else { self.bitset(keep) });
        let bits_of = |start: u32, length: u32| {
            self.and(self.binary(LLVMLShr, kept, self.i64(start.into())), self.i64((u64::MAX >> (64 - length)) as i64))
        };
        let place =
            |lane: u32| if lane == 0 { first } else { self.add(first, self.apply("ctpop", &[bits_of(0, lane)])) };
        for &(scalar, array, value) in columns {
            let stored = self.to_stored(scalar, self.spread(value, lanes));
            let (bits, wide_bits) = (stored.ty().bits(), stored.ty().bits().max(32));
            let Some(group) = self.cpu().instructions().compress_lanes(wide_bits).filter(|_| lanes.width >= 4) else {
                // What is not kept is overwritten by the next.
                (0..lanes.width).fold(first, |at, lane| {
                    self.store(
                        self.element_address(scalar, array, at),
                        self.lane(lanes.wrap(stored), Scalar::U8, self.i64(lane.into())),
                    );
                    self.add(at, bits_of(lane, 1))
                });
                continue;
            };
            let integers = self.bitcast(stored, self.int_type(bits).times(lanes.width));
            for start in (0..lanes.width).step_by(group as usize) {
                let part = self.shuffle(integers, integers, (start..start + group).map(|lane| lane % lanes.width));
                let packed = self.cpu().instructions().compress(
                    self,
                    self.resize(part, wide_bits, false),
                    bits_of(start, group.min(lanes.width)),
                );
                self.store(self.element_address(scalar, array, place(start)), self.resize(packed, bits, false));
            }
        }
        self.set(count, place(lanes.width));
    }
}
