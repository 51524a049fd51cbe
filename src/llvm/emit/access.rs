//! Reading and writing array elements across lanes. An inactive lane touches no memory outside its array.
//!
//! | The offsets | A read | A write |
//! |---|---|---|
//! | Uniform | One scalar | One scalar |
//! | Consecutive, up or down | One vector, masked if need be | The same |
//! | A small constant stride | Whole vectors, and a shuffle | Lane by lane |
//! | Any, in a short array | A shuffle of the whole array | Lane by lane |
//! | Any | Lane by lane | Lane by lane |

use super::{Emitter, Lanes, Val};
use crate::ir::{Scalar, Value};
use crate::llvm::{Block, Code, Reg, Ty};

/// Up to this stride, whole vectors and a shuffle beat a gather.
const MAX_SHUFFLED_STRIDE: i64 = 4;
/// So many offsets fit in the scalar registers, from the gather of one field of a tuple to that of the next.
const MAX_KEPT_OFFSETS: u32 = 8;
/// The most lanes of any vector: a mask has a bit for each in one word.
const MAX_LANES: u64 = 64;

/// What two gathers must have in common to share the offsets of their lanes.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Gather {
    block: Block,
    offsets: Reg,
    mask: Option<Reg>,
}

/// Where the lanes of a vector were read. Reading one again takes one instruction, and extracting it several.
#[derive(Clone, Copy)]
pub(super) struct Source {
    scalar: Scalar,
    base: Reg,
    first: Reg,
    stride: i64,
}

impl Emitter<'_> {
    /// The next element follows at once, unless the array [`Self::is_spaced`].
    pub fn element_address(&self, scalar: Scalar, base: Reg, offset: Reg) -> Reg {
        match self.spacing_of(Val::Uniform(base)) {
            Some(spaced) => self.spaced_address(scalar, &spaced, offset),
            None => self.address(self.stored_type(scalar), base, offset),
        }
    }

    /// From a register to the form that memory holds.
    pub fn to_stored(&self, scalar: Scalar, value: Reg) -> Reg {
        if scalar == Scalar::Bool { self.resize(self.mask_to_bits(value), 8, false) } else { value }
    }

    /// Undoes [`Self::to_stored`].
    pub(super) fn loaded(&self, scalar: Scalar, stored: Reg, lanes: Lanes) -> Reg {
        if scalar == Scalar::Bool { self.to_mask(self.non_zero(stored), lanes) } else { stored }
    }

    /// `count` elements from `offset` on, in the form that memory holds.
    pub fn load_elements(&self, scalar: Scalar, base: Reg, offset: Reg, count: u32) -> Reg {
        if !self.is_spaced(base) {
            return self.load(self.stored_type(scalar).times(count), self.element_address(scalar, base, offset));
        }
        let (line, lanes) = (Val::Linear { base: offset, stride: 1 }, Lanes { width: count, ..Lanes::SCALAR });
        self.to_stored(scalar, self.read(scalar, Val::Uniform(base), line, lanes).reg())
    }

    pub fn read_scalar(&self, scalar: Scalar, base: Reg, offset: Reg) -> Reg {
        let stored = self.load(self.stored_type(scalar), self.element_address(scalar, base, offset));
        self.loaded(scalar, stored, Lanes::SCALAR)
    }

    pub fn write_scalar(&self, scalar: Scalar, base: Reg, offset: Reg, value: Reg) {
        self.store(self.element_address(scalar, base, offset), self.to_stored(scalar, value));
    }

    /// Emits the IR's `Index`, with all that is known or guessed of its `offset`.
    pub(super) fn index(&self, array: Value, offset: Value, lanes: Lanes) -> Val {
        let (scalar, storage, at) = (self.f.scalar(array), self.value(array), self.value(offset));
        if let Some(spaced) = self.spacing_of(storage) {
            return self.index_spaced(scalar, &spaced, offset, lanes);
        }
        let read = |at: Val| match (storage, at) {
            (Val::Uniform(base), Val::Linear { base: first, stride: stride @ -1..=MAX_SHUFFLED_STRIDE })
                if lanes.mask.is_some() =>
            {
                // Inactive lanes may read too, so long as they stay in the array.
                let (last, size) = (self.plus(first, stride * i64::from(lanes.width - 1)), self.size(array));
                let is_inside = self.and(self.below(first, size), self.below(last, size));
                let line = self.read_line(scalar, base, first, stride, lanes, Some(is_inside));
                Val::Varying(self.loaded(scalar, line, lanes))
            }
            _ => self.read(scalar, storage, at, lanes),
        };
        if let (Val::Uniform(base), Val::Linear { base: first, stride }, None) = (storage, at, lanes.mask) {
            let line = read(at);
            // Only the arrays that an element has made can change while it runs.
            if scalar != Scalar::Bool && !self.f.in_parallel(self.f.home(array)) {
                self.sources.borrow_mut().insert(line.reg(), Source { scalar, base, first, stride });
            }
            return line;
        }
        let (Val::Uniform(base), Val::Varying(_)) = (storage, at) else { return read(at) };
        let Some(guess) = self.guessed(at) else {
            if let Some((first, stride)) = self.strided(at) {
                return Val::Varying(self.loaded(scalar, self.read_strided(scalar, base, first, stride, lanes), lanes));
            }
            let offsets = self.as_i32(offset, lanes).unwrap_or(at.reg());
            return Val::Varying(self.read_anywhere(scalar, [base, self.size(array)], offsets, lanes));
        };
        let direct = || self.spread(read(guess.value), lanes);
        let by_lane =
            || self.loaded(scalar, self.read_by_lane(scalar, base, lanes, |lane| self.lane_of(offset, lane)), lanes);
        Val::Varying(self.choose(guess.when, self.lane_type(scalar, lanes), direct, by_lane))
    }

    /// Notes that `wide` holds the integers of `narrow`, each extended as its source's type says.
    pub(super) fn share_source(&self, wide: Reg, narrow: Reg) {
        let mut sources = self.sources.borrow_mut();
        if let Some(&source) = sources.get(&narrow) {
            sources.insert(wide, source);
        }
    }

    /// Whether [`Self::cheap_lane`] can give the lanes of `value`.
    pub fn has_cheap_lanes(&self, value: Val) -> bool {
        match value {
            Val::Varying(vector) => self.sources.borrow().contains_key(&vector),
            _ => true,
        }
    }

    /// One lane of `value`, by scalar instructions alone.
    pub fn cheap_lane(&self, value: Val, lane: u32) -> Reg {
        let Val::Varying(vector) = value else { return self.lane(value, Scalar::I64, self.i64(lane.into())) };
        let Source { scalar, base, first, stride } = self.sources.borrow()[&vector];
        let element = self.read_scalar(scalar, base, self.plus(first, stride * i64::from(lane)));
        if scalar.is_float() { element } else { self.resize(element, vector.ty().bits(), scalar.is_signed()) }
    }

    /// Reads at a vector of offsets from an array, given by its address and size.
    pub fn read_anywhere(&self, scalar: Scalar, array @ [base, size]: [Reg; 2], offsets: Reg, lanes: Lanes) -> Reg {
        let most = self.machine.lookup_entries(scalar, lanes.width);
        let is_short = if most > 0 { self.at_most(size, self.i64(most)) } else { self.bool(false) };
        let stored = self.var(self.stored_type(scalar).times(lanes.width).zero());
        let lookup = || self.set(stored, self.machine.lookup(self, scalar, array, offsets));
        self.either(is_short, lookup, || self.set(stored, self.gather(scalar, base, offsets, lanes)));
        self.loaded(scalar, self.get(stored), lanes)
    }

    /// Where the elements at `offset` of per-lane arrays are, in the storage that they share.
    fn interleaved(&self, offset: Val, lanes: Lanes) -> Val {
        let width = i64::from(lanes.width);
        match offset {
            Val::Uniform(reg) => Val::Linear { base: self.times(reg, width), stride: 1 },
            _ => {
                let words = self.resize(self.spread(offset, lanes), 32, true);
                Val::Varying(self.add(self.times(words, width), self.ramp(32, 1, lanes)))
            }
        }
    }

    pub fn read(&self, scalar: Scalar, storage: Val, offset: Val, lanes: Lanes) -> Val {
        if let Some(spaced) = self.spacing_of(storage) {
            return self.read_spaced(scalar, &spaced, offset, lanes);
        }
        let stored = match (storage, offset) {
            // Every lane has its slot, so none needs a mask.
            (Val::PerLane(base), Val::Uniform(_)) => {
                let all = Lanes { mask: None, ..lanes };
                return self.read(scalar, Val::Uniform(base), self.interleaved(offset, lanes), all);
            }
            (Val::PerLane(base), _) => {
                return self.read(scalar, Val::Uniform(base), self.interleaved(offset, lanes), lanes);
            }
            (_, Val::Uniform(at)) => return Val::Uniform(self.read_scalar(scalar, storage.reg(), at)),
            (_, Val::Linear { base, stride }) if (-1..=MAX_SHUFFLED_STRIDE).contains(&stride) => {
                self.read_line(scalar, storage.reg(), base, stride, lanes, None)
            }
            (_, Val::Linear { base, stride }) => {
                self.read_strided(scalar, storage.reg(), base, self.i64(stride), lanes)
            }
            (_, Val::Stepped { shift, .. }) if lanes.mask.is_none() && lanes.width >> shift > 1 => {
                // Every so many lanes read consecutive elements.
                let (period, ty) = (1 << shift, self.stored_type(scalar).times(lanes.width >> shift));
                let address = |lane: u32| {
                    self.element_address(scalar, storage.reg(), self.lane(offset, Scalar::I64, self.i64(lane.into())))
                };
                let all = self.concatenate(&(0..period).map(|lane| self.load(ty, address(lane))).collect::<Vec<_>>());
                self.shuffle(all, all, (0..lanes.width).map(|lane| lane % period * ty.width() + lane / period))
            }
            _ => self.gather(scalar, storage.reg(), self.spread(offset, lanes), lanes),
        };
        Val::Varying(self.loaded(scalar, stored, lanes))
    }

    fn reversed(&self, vector: Reg) -> Reg {
        self.shuffle(vector, vector, (0..vector.ty().width()).rev())
    }

    /// `is_inside` says whether all lanes have an element, where more is known of that than the mask tells.
    fn read_line(
        &self,
        scalar: Scalar,
        base: Reg,
        first: Reg,
        stride: i64,
        lanes: Lanes,
        is_inside: Option<Reg>,
    ) -> Reg {
        let width = i64::from(lanes.width);
        let ty = self.stored_type(scalar).times(lanes.width);
        let address = |offset: i64| self.element_address(scalar, base, self.plus(first, offset));
        let whole = || match stride {
            1 => self.load(ty, address(0)),
            -1 => self.reversed(self.load(ty, address(1 - width))),
            _ => {
                // No vector reaches past the last element that is wanted.
                let start = |part: i64| (part * width).min((width - 1) * (stride - 1));
                let parts: Vec<Reg> = (0..stride).map(|part| self.load(ty, address(start(part)))).collect();
                let place = |offset: i64| offset + offset / width * width - start(offset / width);
                let all = self.concatenate(&parts);
                self.shuffle(all, all, (0..width).map(|lane| place(lane * stride) as u32))
            }
        };
        let Some(mask) = lanes.mask else { return whole() };
        if stride == 1 && self.machine.masks_memory(scalar) {
            let arguments = [address(0), self.mask_to_bits(mask), ty.zero()];
            return self.intrinsic("masked.load", &[ty, self.pointer_type()], &arguments);
        }
        let by_lane = || self.read_by_lane(scalar, base, lanes, |lane| self.add(first, self.times(lane, stride)));
        self.choose(is_inside.unwrap_or_else(|| self.all(mask)), ty, whole, by_lane)
    }

    pub(super) fn read_strided(&self, scalar: Scalar, base: Reg, first: Reg, stride: Reg, lanes: Lanes) -> Reg {
        if lanes.mask.is_some() {
            let steps = self.mul(self.ramp(64, 1, lanes), self.splat(stride, lanes.width));
            return self.gather(scalar, base, self.add(self.splat(first, lanes.width), steps), lanes);
        }
        let (ty, start) = (self.stored_type(scalar), self.element_address(scalar, base, first));
        let addresses = std::iter::successors(Some(start), |&address| Some(self.address(ty, address, stride)));
        self.assemble(ty.times(lanes.width), addresses.map(|address| self.load(ty, address)))
    }

    /// A vector of the first so many `elements`.
    fn assemble(&self, ty: Ty, elements: impl Iterator<Item = Reg>) -> Reg {
        let mut vector = ty.zero();
        for (lane, element) in (0..ty.width().into()).zip(elements) {
            vector = self.insert(vector, self.i64(lane), element);
        }
        vector
    }

    /// Reads for the active lanes in a loop, which is slow but little code. `offset` gets the number of a lane.
    pub(super) fn read_by_lane(&self, scalar: Scalar, base: Reg, lanes: Lanes, offset: impl FnOnce(Reg) -> Reg) -> Reg {
        let ty = self.stored_type(scalar);
        let buffer = self.stack(ty.times(lanes.width));
        self.store(buffer, ty.times(lanes.width).zero());
        self.each_active(lanes, |lane| {
            self.store(self.address(ty, buffer, lane), self.load(ty, self.address(ty, base, offset(lane))));
        });
        self.load(ty.times(lanes.width), buffer)
    }

    /// Lane by lane, which on many processors is faster than a gather instruction.
    fn gather(&self, scalar: Scalar, base: Reg, offsets: Reg, lanes: Lanes) -> Reg {
        let (ty, place, spilled) = (self.stored_type(scalar), offsets.ty().element(), self.spill_area());
        if lanes.mask.is_none() && self.has_cheap_lanes(Val::Varying(offsets)) {
            let element =
                |lane: u32| self.load(ty, self.address(ty, base, self.cheap_lane(Val::Varying(offsets), lane)));
            return self.assemble(ty.times(lanes.width), (0..).map(element));
        }
        let key = Gather { block: self.here(), offsets, mask: lanes.mask };
        let mut unpacked = self.gathers.borrow_mut().remove(&key).unwrap_or_default();
        if unpacked.is_empty() {
            // Some lane is active, so the array has a first element for the others to read.
            self.pinned(self.store(spilled, self.blend_active(lanes, offsets, offsets.ty().zero())));
        }
        let element = |lane: usize| {
            if lane == unpacked.len() {
                // Loading an offset back takes one instruction, and extracting it two or three.
                unpacked.push(self.pinned(self.load(place, self.address(place, spilled, self.i64(lane as i64)))));
            }
            self.load(ty, self.address(ty, base, unpacked[lane]))
        };
        let vector = self.assemble(ty.times(lanes.width), (0..).map(element));
        if lanes.width <= MAX_KEPT_OFFSETS {
            self.gathers.borrow_mut().insert(key, unpacked);
        }
        vector
    }

    /// Room for a word per lane, which all of the current function shares.
    fn spill_area(&self) -> Reg {
        let allocate = || self.align(self.stack(self.int_type(64).array(MAX_LANES)), Code::VECTOR_ALIGNMENT);
        *self.spill_areas.borrow_mut().entry(self.current_function()).or_insert_with(allocate)
    }

    /// Where lanes collide, the last one wins.
    pub fn write(&self, scalar: Scalar, storage: Val, offset: Val, value: Val, lanes: Lanes) {
        if let Some(spaced) = self.spacing_of(storage) {
            return self.write_spaced(scalar, &spaced, offset, value, lanes);
        }
        match (storage, offset) {
            (Val::PerLane(base), Val::Uniform(_)) => {
                let all = Lanes { mask: None, ..lanes };
                let kept = || self.spread(self.read(scalar, storage, offset, lanes), lanes);
                let new = self.spread(value, lanes);
                let merged = lanes.mask.map_or(new, |mask| self.blend(mask, new, kept()));
                self.write(scalar, Val::Uniform(base), self.interleaved(offset, lanes), Val::Varying(merged), all);
            }
            (Val::PerLane(base), _) => {
                self.write(scalar, Val::Uniform(base), self.interleaved(offset, lanes), value, lanes)
            }
            _ if lanes.width == 1 => self.write_scalar(scalar, storage.reg(), offset.uniform(), value.uniform()),
            (_, Val::Linear { base, stride: stride @ (1 | -1) }) => {
                let stored = self.to_stored(scalar, self.spread(value, lanes));
                let (first, stored, mask) = match stride {
                    1 => (base, stored, lanes.mask),
                    _ => (
                        self.plus(base, 1 - i64::from(lanes.width)),
                        self.reversed(stored),
                        lanes.mask.map(|mask| self.reversed(mask)),
                    ),
                };
                let address = self.element_address(scalar, storage.reg(), first);
                self.write_line(scalar, address, stored, Lanes { mask, ..lanes });
            }
            _ => self.scatter(scalar, storage.reg(), offset, value, lanes),
        }
    }

    /// Lane by lane, from vectors that are put in memory once. Picking a lane from a register would put it there each time.
    fn scatter(&self, scalar: Scalar, base: Reg, offset: Val, value: Val, lanes: Lanes) {
        let spill = |vector: Reg| {
            let buffer = self.stack(vector.ty());
            self.store(buffer, vector);
            (vector.ty().element(), buffer)
        };
        let pick = |(ty, buffer): (Ty, Reg), lane: Reg| self.load(ty, self.address(ty, buffer, lane));
        let line = self.strided(offset);
        let offsets = match offset {
            Val::Varying(vector) if line.is_none() => Some(spill(vector)),
            _ => None,
        };
        let values = spill(self.to_stored(scalar, self.spread(value, lanes)));
        self.each_active(lanes, |lane| {
            let at = match (line, offsets) {
                (Some((first, stride)), _) => self.add(first, self.mul(lane, stride)),
                (_, Some(offsets)) => pick(offsets, lane),
                _ => self.lane(offset, Scalar::I64, lane),
            };
            self.store(self.element_address(scalar, base, at), pick(values, lane));
        });
    }

    fn write_line(&self, scalar: Scalar, address: Reg, stored: Reg, lanes: Lanes) {
        let whole = || {
            self.store(address, stored);
        };
        let Some(mask) = lanes.mask else { return whole() };
        let part = || {
            if self.machine.masks_memory(scalar) && !self.machine.has_slow_masked_stores() {
                self.intrinsic(
                    "masked.store",
                    &[stored.ty(), address.ty()],
                    &[stored, address, self.mask_to_bits(mask)],
                );
            } else {
                self.write_without_mask(address, stored, lanes);
            }
        };
        // Masked stores are slow on CPUs without mask registers even when the mask is full.
        self.either(if lanes.mask_bits == 1 { self.bool(false) } else { self.all(mask) }, whole, part);
    }

    /// Writes the active lanes by plain stores. The first so many, as at the end of a row, take one for each bit of
    /// their count.
    fn write_without_mask(&self, address: Reg, stored: Reg, lanes: Lanes) {
        let (element, buffer) = (stored.ty().element(), self.stack(stored.ty()));
        self.store(buffer, stored);
        let copy = |ty: Ty, at: Reg| {
            self.store(self.address(element, address, at), self.load(ty, self.address(element, buffer, at)));
        };
        let active = self.bitset(self.active(lanes));
        let by_bits = || {
            let count = self.apply("ctpop", &[active]);
            for part in (0..=lanes.width.ilog2()).map(|bit| 1i64 << bit) {
                let is_needed = self.non_zero(self.and(count, self.i64(part)));
                self.when(is_needed, || copy(element.times(part as u32), self.and(count, self.i64(-2 * part))));
            }
        };
        let are_first = self.is_zero(self.and(active, self.plus(active, 1)));
        self.either(are_first, by_bits, || self.each_active(lanes, |lane| copy(element, lane)));
    }

    /// Writes the elements of `array` to `storage`, from `start` on.
    pub fn copy(&self, array: Value, storage: Val, start: Val, lanes: Lanes) {
        let (scalar, source, size) = (self.f.scalar(array), self.value(array), self.size(array));
        if lanes.width == 1 && self.has_dense_rows(storage, self.f.rank(array)) {
            let to = self.element_address(scalar, storage.reg(), start.uniform());
            let bytes = self.times(size, scalar.bytes() as i64);
            return self.when(self.not(self.equal(to, source.reg())), || self.copy_bytes(to, source.reg(), bytes));
        }
        self.count(self.i64(0), size, |k| {
            let element = self.read(scalar, source, Val::Uniform(k), lanes);
            self.write(scalar, storage, self.shifted(start, k, lanes), element, lanes);
        });
    }

    /// A long copy polls between its parts.
    fn copy_bytes(&self, to: Reg, from: Reg, bytes: Reg) {
        const PART_BYTES: i64 = 1 << 20;
        let copy = |start: Reg, length: Reg| {
            let [to, from] = [to, from].map(|array| self.address(self.int_type(8), array, start));
            self.intrinsic("memcpy", &[to.ty(), to.ty(), length.ty()], &[to, from, length, self.bool(false)]);
        };
        if bytes.known().is_some_and(|bytes| bytes <= PART_BYTES) {
            return copy(self.i64(0), bytes);
        }
        self.step(self.i64(0), bytes, self.i64(PART_BYTES), |start| {
            self.when(self.non_zero(start), || self.machine.poll(self));
            copy(start, self.min(self.sub(bytes, start), self.i64(PART_BYTES)));
        });
    }

    /// `offset + by`
    pub fn shifted(&self, offset: Val, by: Reg, lanes: Lanes) -> Val {
        match offset {
            Val::Uniform(reg) => Val::Uniform(self.add(reg, by)),
            Val::Linear { base, stride } => Val::Linear { base: self.add(base, by), stride },
            _ => Val::Varying(self.add(offset.reg(), self.splat(by, lanes.width))),
        }
    }

    /// `offset * by`
    pub fn scaled(&self, offset: Val, by: Reg, lanes: Lanes) -> Val {
        match (offset, by.known()) {
            (Val::Uniform(reg), _) => Val::Uniform(self.mul(reg, by)),
            (Val::Linear { base, stride }, Some(by @ 1..)) => {
                Val::Linear { base: self.times(base, by), stride: stride * by }
            }
            _ => Val::Varying(self.mul(self.spread(offset, lanes), self.splat(by, lanes.width))),
        }
    }
}
