//! How many lanes a loop takes at a step: the lanes of one register, times an unroll factor.
//!
//! The element size that the body uses most decides the first. The second trades overlapping latencies against
//! registers and the size of the code. Both are powers of two.

use super::Registers;
use crate::analysis::{Variation, Variety, inst_count, is_loop};
use crate::ir::{Function, Inst, Op, Region, Scalar, Value};
use crate::llvm::Lanes;

/// A mask's bits must fit in a word.
const MAX_LANES: u32 = 64;
/// A loop that does little but gather gains nothing from more lanes, and pays for the idle ones of a short row.
const GATHER_LANES: u32 = 8;
/// A short recurrence is unrolled to at most this many lanes, since all of them wait for the slowest.
const RECURRENCE_LANES: u32 = 32;
const MAX_UNROLL: u32 = 4;
/// An inner loop that carries up to this many values leaves enough registers to be unrolled.
const FEW_CARRIED: u32 = 4;

// The sizes of a body, in instructions, at which the rules for unrolling change.
/// A plain body up to this size is unrolled [`MAX_UNROLL`] times.
const TINY_BODY: u64 = 16;
/// A body up to this size does little besides its gathers or its recurrence.
const SHORT_BODY: u64 = 40;
/// Below this size, the values that an inner loop carries decide how far a body is unrolled.
const LONG_BODY: u64 = 200;
/// A larger body is not unrolled.
const MAX_UNROLLED_BODY: u64 = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Width {
    /// The lanes in a register of the usual element.
    pub register: u32,
    /// The registers that the main loop takes at once, so that their latencies overlap.
    pub unroll: u32,
    mask_bits: u32,
}

impl Width {
    pub const SCALAR: Width = Width { register: 1, unroll: 1, mask_bits: 1 };

    /// One register of elements of that many bits.
    pub fn of_elements(bits: u32, registers: Registers) -> Width {
        Width { register: registers.bits / bits, unroll: 1, mask_bits: if registers.has_masks { 1 } else { bits } }
    }

    /// The width of a loop over `index`, which is a parameter of `region`.
    pub fn of(f: &Function, region: Region, index: Value, registers: Registers) -> Width {
        let variation = Variation::across_lanes(f, region, index);
        let width = Width::of_elements(usual_element_bits(f, region, &variation), registers);
        let body = BodyProfile::of(f, region, &variation);
        if body.only_gathers() && body.insts <= SHORT_BODY {
            return Width { register: width.register.min(GATHER_LANES), ..width };
        }
        let unroll = body.unroll(width.register, registers);
        width.unrolled(1 << unroll.ilog2())
    }

    /// The same registers, `unroll` at a time or as many as [`MAX_LANES`] allows. A single lane is never unrolled.
    pub fn unrolled(self, unroll: u32) -> Width {
        Width { unroll: if self.register == 1 { 1 } else { unroll.min(MAX_LANES / self.register) }, ..self }
    }

    /// Narrows the width for a loop that is known to have fewer `trips` than there are lanes.
    pub fn fitted(self, trips: Option<i64>) -> Width {
        let Some(trips) = trips else { return self };
        if trips >= self.full().into() {
            return self;
        }
        let trips = trips.max(1) as u32;
        let register = self.register.min(trips.next_power_of_two());
        let full_registers = (trips / register).max(1);
        Width { register, unroll: 1 << full_registers.ilog2(), ..self }
    }

    /// The lanes of the main loop.
    pub fn full(self) -> u32 {
        self.register * self.unroll
    }

    /// `width` lanes, all active.
    pub fn lanes(self, width: u32) -> Lanes<'static> {
        if width == 1 { Lanes::SCALAR } else { Lanes { width, mask_bits: self.mask_bits, mask: None, variation: None } }
    }
}

/// The commonest size among the values of `region` that are vectors, but no less than half the widest.
fn usual_element_bits(f: &Function, region: Region, variation: &Variation) -> u32 {
    // The number of values of 1, 2, 4 and 8 bytes, by the logarithm of their size.
    let mut counts = [0u32; 4];
    let mut count = |value: Value| {
        let scalar = f.scalar(value);
        if scalar != Scalar::Bool {
            counts[scalar.bytes().ilog2() as usize] += 1;
        }
    };
    for &value in f.yields(region) {
        count(value);
    }
    f.walk_region(region, &mut |inst| {
        for &value in f.results(inst) {
            // Indices are left out, since they are seldom vectors.
            let may_be_index =
                variation.variety(value) != Variety::Irregular || matches!(f.op(inst), Op::Convert(..) | Op::If { .. });
            let is_index = f.scalar(value) == Scalar::I64 && may_be_index;
            if variation.varies(value) && !is_index {
                count(value);
            }
        }
    });

    // The narrower size wins a tie.
    let mut commonest = 0;
    let mut widest = 0;
    for (size, &count) in counts.iter().enumerate() {
        if count > counts[commonest] {
            commonest = size;
        }
        if count > 0 {
            widest = size;
        }
    }
    8 << commonest.max(widest.saturating_sub(1))
}

/// What decides how far the body of a loop is unrolled.
struct BodyProfile {
    insts: u64,
    /// Whether some read jumps from lane to lane.
    gathers: bool,
    /// Whether some loop that stands directly in the body reads an array.
    reads_in_loop: bool,
    /// The most values that an innermost loop carries, with the counter of a `Loop`. Loops in branches are left out.
    carried: u32,
    /// Whether one of those innermost loops gathers.
    gathers_in_loop: bool,
}

impl BodyProfile {
    fn of(f: &Function, region: Region, variation: &Variation) -> BodyProfile {
        let is_gather = |op: &Op| matches!(op, Op::Index { index, .. } if !variation.variety(index[0]).is_near());
        let is_reading_loop =
            |&inst: &Inst| is_loop(f.op(inst)) && f.contains(inst, &|op| matches!(op, Op::Index { .. }));
        let mut profile = BodyProfile {
            insts: inst_count(f, region),
            gathers: f.region_contains(region, &is_gather),
            reads_in_loop: f.insts(region).iter().any(is_reading_loop),
            carried: 0,
            gathers_in_loop: false,
        };
        f.walk_region(region, &mut |inst| {
            let op = f.op(inst);
            if is_loop(op) && is_on_common_path(f, f.region_of(inst), region) && !has_inner_loop(f, inst) {
                let counters = u32::from(matches!(op, Op::Loop { .. }));
                profile.carried = profile.carried.max(f.results(inst).len() as u32 + counters);
                profile.gathers_in_loop |= f.contains(inst, &is_gather);
            }
        });
        profile
    }

    /// Whether the body gathers, and has no inner loop whose latency unrolling could hide.
    fn only_gathers(&self) -> bool {
        self.gathers && self.carried == 0
    }

    /// How many registers of that many `lanes` to take at a step, before rounding down to a power of two.
    fn unroll(&self, lanes: u32, registers: Registers) -> u32 {
        // Each lane's read is an instruction of its own already.
        if self.only_gathers() {
            return 1;
        }
        // A short recurrence waits on its own results, but more lanes also wait longer for the slowest of them, and
        // need registers for what they carry and for a step's work.
        if self.insts <= SHORT_BODY && (1..=FEW_CARRIED).contains(&self.carried) && !self.reads_in_loop {
            let fitting = registers.count / (self.carried + 1);
            return (RECURRENCE_LANES / lanes).min(fitting).clamp(1, MAX_UNROLL);
        }
        // Otherwise the carried values get a third of the registers.
        if self.insts < LONG_BODY && self.carried > 0 {
            let least = if self.carried <= FEW_CARRIED { 2 } else { 1 };
            let most = if self.gathers_in_loop { 2 } else { MAX_UNROLL };
            return (registers.count / 3 / self.carried).clamp(least, most);
        }
        if self.insts <= TINY_BODY {
            MAX_UNROLL
        } else if self.insts <= MAX_UNROLLED_BODY {
            2
        } else {
            1
        }
    }
}

/// Whether each trip of the loop `inst` runs another.
fn has_inner_loop(f: &Function, inst: Inst) -> bool {
    f.op(inst).regions().iter().flat_map(|&region| f.insts(region)).any(|&nested| is_loop(f.op(nested)))
}

/// Whether no branch lies between `inner` and `outer`.
fn is_on_common_path(f: &Function, inner: Region, outer: Region) -> bool {
    let mut owners = f.ancestors(inner).take_while(|&region| region != outer).filter_map(|region| f.owner(region));
    !owners.any(|owner| matches!(f.op(owner), Op::If { .. }))
}
