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
/// A gather of up to this many lanes keeps its offsets in scalar registers, for the gather of a tuple's next field.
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

/// Where the lanes of a vector were read. Loading a lane again takes one instruction, and extracting it takes several.
#[derive(Clone, Copy)]
pub(super) struct Source {
    scalar: Scalar,
    base: Reg,
    first: Reg,
    stride: i64,
}

/// A vector on the stack, from which a loop can pick lanes. Picking one from a register would spill it each time.
#[derive(Clone, Copy)]
struct Spilled {
    element: Ty,
    address: Reg,
}

impl Spilled {
    fn new(code: &Code, vector: Reg) -> Spilled {
        let address = code.stack(vector.ty());
        code.store(address, vector);
        Spilled { element: vector.ty().element(), address }
    }

    /// Loads a scalar or a vector of type `ty` that starts at `lane`.
    fn load(self, code: &Code, ty: Ty, lane: Reg) -> Reg {
        code.load(ty, code.address(self.element, self.address, lane))
    }

    fn lane(self, code: &Code, lane: Reg) -> Reg {
        self.load(code, self.element, lane)
    }
}

impl Emitter<'_> {
    /// The address of the element at `offset`. The next element follows it directly, unless the array
    /// [`Self::is_spaced`].
    pub fn element_address(&self, scalar: Scalar, base: Reg, offset: Reg) -> Reg {
        match self.spacing_of(Val::Uniform(base)) {
            Some(spaced) => self.spaced_address(scalar, &spaced, offset),
            None => self.address(self.stored_type(scalar), base, offset),
        }
    }

    /// Converts a register to the form that memory holds, in which a `bool` is a byte.
    pub fn to_stored(&self, scalar: Scalar, value: Reg) -> Reg {
        if scalar == Scalar::Bool { self.resize_unsigned(self.mask_to_bits(value), 8) } else { value }
    }

    /// Undoes [`Self::to_stored`].
    pub(super) fn loaded(&self, scalar: Scalar, stored: Reg, lanes: Lanes) -> Reg {
        if scalar == Scalar::Bool { self.to_mask(self.non_zero(stored), lanes) } else { stored }
    }

    /// Loads `count` elements from `offset` on, in the form that memory holds.
    pub fn load_elements(&self, scalar: Scalar, base: Reg, offset: Reg, count: u32) -> Reg {
        if !self.is_spaced(base) {
            return self.load(self.stored_type(scalar).times(count), self.element_address(scalar, base, offset));
        }
        let offsets = Val::Linear { base: offset, stride: 1 };
        let lanes = Lanes { width: count, ..Lanes::SCALAR };
        self.to_stored(scalar, self.read(scalar, Val::Uniform(base), offsets, lanes).reg())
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
        let scalar = self.f.scalar(array);
        let storage = self.value(array);
        let at = self.value(offset);
        if let Some(spaced) = self.spacing_of(storage) {
            return self.index_spaced(scalar, &spaced, offset, lanes);
        }
        match (storage, at) {
            (Val::Uniform(base), Val::Linear { base: first, stride }) if lanes.mask.is_none() => {
                let vector = self.read(scalar, storage, at, lanes);
                // Only the arrays that an element has made can change while it runs.
                if scalar != Scalar::Bool && !self.f.in_parallel(self.f.defining_region(array)) {
                    self.sources.borrow_mut().insert(vector.reg(), Source { scalar, base, first, stride });
                }
                vector
            }
            (Val::Uniform(base), Val::Varying(_)) => Val::Varying(self.index_varying(array, base, offset, lanes)),
            _ => self.read_array(array, storage, at, lanes),
        }
    }

    /// Reads `array`, which is dense and at `base`, at an `offset` that is a vector.
    fn index_varying(&self, array: Value, base: Reg, offset: Value, lanes: Lanes) -> Reg {
        let scalar = self.f.scalar(array);
        let at = self.value(offset);
        if let Some(guess) = self.guessed(at) {
            let as_guessed = || self.spread(self.read_array(array, Val::Uniform(base), guess.value, lanes), lanes);
            let by_lane = || {
                let stored = self.read_by_lane(scalar, base, lanes, |lane| self.lane_of(offset, lane));
                self.loaded(scalar, stored, lanes)
            };
            return self.choose(guess.when, self.lane_type(scalar, lanes), as_guessed, by_lane);
        }
        if let Some((first, stride)) = self.strided(at) {
            return self.loaded(scalar, self.read_strided(scalar, base, first, stride, lanes), lanes);
        }
        let offsets = self.as_i32(offset, lanes).unwrap_or(at.reg());
        self.read_anywhere(scalar, [base, self.size(array)], offsets, lanes)
    }

    /// Like [`Self::read`], but it knows the size of `array`. So inactive lanes may read too, if they stay inside it.
    fn read_array(&self, array: Value, storage: Val, offset: Val, lanes: Lanes) -> Val {
        let scalar = self.f.scalar(array);
        match (storage, offset) {
            (Val::Uniform(base), Val::Linear { base: first, stride: stride @ -1..=MAX_SHUFFLED_STRIDE })
                if lanes.mask.is_some() =>
            {
                let last = self.plus(first, stride * i64::from(lanes.width - 1));
                let size = self.size(array);
                let is_inside = self.and(self.unsigned_less(first, size), self.unsigned_less(last, size));
                let stored = self.read_linear(scalar, base, first, stride, lanes, Some(is_inside));
                Val::Varying(self.loaded(scalar, stored, lanes))
            }
            _ => self.read(scalar, storage, offset, lanes),
        }
    }

    /// Notes that `wide` is an extension of `narrow`, so that its lanes can be loaded from the same place.
    pub(super) fn share_source(&self, wide: Reg, narrow: Reg) {
        let mut sources = self.sources.borrow_mut();
        if let Some(&source) = sources.get(&narrow) {
            sources.insert(wide, source);
        }
    }

    /// Whether [`Self::reload_lane`] can give the lanes of `value`.
    pub fn can_reload_lanes(&self, value: Val) -> bool {
        match value {
            Val::Varying(vector) => self.sources.borrow().contains_key(&vector),
            _ => true,
        }
    }

    /// One lane of `value`, by scalar instructions alone. A vector's lane is loaded again from its [`Source`].
    pub fn reload_lane(&self, value: Val, lane: u32) -> Reg {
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

    /// Turns an `offset` in per-lane arrays into offsets in the storage that they share.
    fn interleaved(&self, offset: Val, lanes: Lanes) -> Val {
        let width = i64::from(lanes.width);
        match offset {
            Val::Uniform(reg) => Val::Linear { base: self.times(reg, width), stride: 1 },
            _ => {
                let words = self.resize_signed(self.spread(offset, lanes), 32);
                Val::Varying(self.add(self.times(words, width), self.ramp(32, 1, lanes)))
            }
        }
    }

    /// Reads the elements at `offset`, in the best way that the module's table has for it.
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
                self.read_linear(scalar, storage.reg(), base, stride, lanes, None)
            }
            (_, Val::Linear { base, stride }) => {
                self.read_strided(scalar, storage.reg(), base, self.i64(stride), lanes)
            }
            (_, Val::Stepped { shift, .. }) if lanes.mask.is_none() && lanes.width >> shift > 1 => {
                self.read_stepped(scalar, storage.reg(), offset, shift, lanes)
            }
            _ => self.gather(scalar, storage.reg(), self.spread(offset, lanes), lanes),
        };
        Val::Varying(self.loaded(scalar, stored, lanes))
    }

    /// Reads at a [`Val::Stepped`] offset. Lanes that are `1 << shift` apart read consecutive elements, so each such
    /// set of lanes takes one load, and a shuffle interleaves the loads.
    fn read_stepped(&self, scalar: Scalar, base: Reg, offset: Val, shift: u32, lanes: Lanes) -> Reg {
        let period = 1u32 << shift;
        let ty = self.stored_type(scalar).times(lanes.width >> shift);
        let mut parts = Vec::new();
        for lane in 0..period {
            let first = self.lane(offset, Scalar::I64, self.i64(lane.into()));
            parts.push(self.load(ty, self.element_address(scalar, base, first)));
        }
        let all = self.concatenate(&parts);
        self.shuffle(all, all, (0..lanes.width).map(|lane| lane % period * ty.width() + lane / period))
    }

    fn reversed(&self, vector: Reg) -> Reg {
        self.shuffle(vector, vector, (0..vector.ty().width()).rev())
    }

    /// Reads at `first + lane * stride`, for a small stride. `is_inside` says whether the inactive lanes have elements
    /// too, if the caller can tell.
    fn read_linear(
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
                let place = |offset: i64| {
                    let part = offset / width;
                    part * width + offset - start(part)
                };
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

    /// Builds a vector of type `ty` from as many of `elements` as it has lanes.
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

    /// Emits a load for each lane, which on many processors is faster than a gather instruction.
    fn gather(&self, scalar: Scalar, base: Reg, offsets: Reg, lanes: Lanes) -> Reg {
        let ty = self.stored_type(scalar);
        let spilled = Spilled { element: offsets.ty().element(), address: self.spill_area() };
        if lanes.mask.is_none() && self.can_reload_lanes(Val::Varying(offsets)) {
            let element =
                |lane: u32| self.load(ty, self.address(ty, base, self.reload_lane(Val::Varying(offsets), lane)));
            return self.assemble(ty.times(lanes.width), (0..).map(element));
        }
        let key = Gather { block: self.here(), offsets, mask: lanes.mask };
        let mut unpacked = self.gathers.borrow_mut().remove(&key).unwrap_or_default();
        if unpacked.is_empty() {
            // Some lane is active, so the array has a first element for the others to read.
            self.volatile(self.store(spilled.address, self.blend_active(lanes, offsets, offsets.ty().zero())));
        }
        let element = |lane: usize| {
            if lane == unpacked.len() {
                // Loading an offset back takes one instruction, and extracting it two or three.
                unpacked.push(self.volatile(spilled.lane(self, self.i64(lane as i64))));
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

    /// Writes `value` at `offset`. If lanes collide, the last one wins.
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
            (_, Val::Linear { base: mut first, stride: stride @ (1 | -1) }) => {
                let mut stored = self.to_stored(scalar, self.spread(value, lanes));
                let mut mask = lanes.mask;
                if stride == -1 {
                    first = self.plus(first, 1 - i64::from(lanes.width));
                    stored = self.reversed(stored);
                    mask = mask.map(|mask| self.reversed(mask));
                }
                let address = self.element_address(scalar, storage.reg(), first);
                self.write_linear(scalar, address, stored, Lanes { mask, ..lanes });
            }
            _ => self.scatter(scalar, storage.reg(), offset, value, lanes),
        }
    }

    /// Writes the active lanes in a loop.
    fn scatter(&self, scalar: Scalar, base: Reg, offset: Val, value: Val, lanes: Lanes) {
        let strided = self.strided(offset);
        let offsets = match offset {
            Val::Varying(vector) if strided.is_none() => Some(Spilled::new(self, vector)),
            _ => None,
        };
        let values = Spilled::new(self, self.to_stored(scalar, self.spread(value, lanes)));
        self.each_active(lanes, |lane| {
            let at = match (strided, offsets) {
                (Some((first, stride)), _) => self.add(first, self.mul(lane, stride)),
                (_, Some(offsets)) => offsets.lane(self, lane),
                _ => self.lane(offset, Scalar::I64, lane),
            };
            self.store(self.element_address(scalar, base, at), values.lane(self, lane));
        });
    }

    /// Writes the active lanes of `stored` to consecutive elements.
    fn write_linear(&self, scalar: Scalar, address: Reg, stored: Reg, lanes: Lanes) {
        let whole = || {
            self.store(address, stored);
        };
        let Some(mask) = lanes.mask else { return whole() };
        let part = || {
            if self.machine.masks_memory(scalar) && !self.machine.has_slow_masked_stores() {
                let arguments = [stored, address, self.mask_to_bits(mask)];
                self.intrinsic("masked.store", &[stored.ty(), address.ty()], &arguments);
            } else {
                self.write_without_mask(address, stored, lanes);
            }
        };
        // Masked stores are slow on CPUs without mask registers even when the mask is full.
        let has_mask_registers = lanes.mask_bits == 1;
        self.either(if has_mask_registers { self.bool(false) } else { self.all(mask) }, whole, part);
    }

    /// Writes the active lanes by plain stores. If they are the first lanes, as at the end of a row, that takes a store
    /// for each set bit of their count.
    fn write_without_mask(&self, address: Reg, stored: Reg, lanes: Lanes) {
        let spilled = Spilled::new(self, stored);
        let element = spilled.element;
        let copy = |ty: Ty, lane: Reg| {
            self.store(self.address(element, address, lane), spilled.load(self, ty, lane));
        };
        let active = self.bitset(self.active(lanes));
        let by_powers_of_two = || {
            let count = self.apply("ctpop", &[active]);
            for bit in 0..=lanes.width.ilog2() {
                let length = 1i64 << bit;
                let is_needed = self.non_zero(self.and(count, self.i64(length)));
                // The longer stores cover the lanes before this one.
                self.when(is_needed, || copy(element.times(length as u32), self.round_down(count, 2 * length)));
            }
        };
        let are_first_lanes = self.is_zero(self.and(active, self.plus(active, 1)));
        self.either(are_first_lanes, by_powers_of_two, || self.each_active(lanes, |lane| copy(element, lane)));
    }

    /// Writes the elements of `array` to `storage`, from `start` on.
    pub fn copy(&self, array: Value, storage: Val, start: Val, lanes: Lanes) {
        let scalar = self.f.scalar(array);
        let source = self.value(array);
        let size = self.size(array);
        if lanes.width == 1 && self.has_dense_rows(storage, self.f.rank(array)) {
            let to = self.element_address(scalar, storage.reg(), start.uniform());
            let bytes = self.times(size, scalar.bytes() as i64);
            return self.when(self.not(self.equal(to, source.reg())), || self.copy_bytes(to, source.reg(), bytes));
        }
        self.for_range(self.i64(0), size, |k| {
            let element = self.read(scalar, source, Val::Uniform(k), lanes);
            self.write(scalar, storage, self.shifted(start, k, lanes), element, lanes);
        });
    }

    /// A long copy goes in parts, and looks for cancellation between them.
    fn copy_bytes(&self, to: Reg, from: Reg, bytes: Reg) {
        const PART_BYTES: i64 = 1 << 20;
        let copy = |start: Reg, length: Reg| {
            self.memcpy(self.byte_address(to, start), self.byte_address(from, start), length);
        };
        if bytes.known().is_some_and(|bytes| bytes <= PART_BYTES) {
            return copy(self.i64(0), bytes);
        }
        self.for_range_by(self.i64(0), bytes, self.i64(PART_BYTES), |start| {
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
