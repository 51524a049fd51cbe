//! How many lanes a loop takes at a step.

use super::Registers;
use crate::analysis::{Variation, Variety, inst_count, is_loop};
use crate::ir::{Function, Inst, Op, Region, Scalar, Value};
use crate::llvm::Lanes;

/// A mask's bits must fit in a word.
const MAX_LANES: u32 = 64;

/// A loop that does little but gather gains nothing from more lanes, and pays for the idle ones of a short row.
const GATHER_LANES: u32 = 8;
const RECURRENCE_LANES: u32 = 32;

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

    /// For a loop over `index`, a parameter of `region`.
    pub fn of(f: &Function, region: Region, index: Value, registers: Registers) -> Width {
        let variation = Variation::of(f, region, index, true);
        // Values by their size, from one byte to eight. Indices are left out, since they are seldom vectors.
        let mut counts = [0u32; 4];
        let mut count = |value: Value| {
            counts[f.scalar(value).bytes().ilog2() as usize] += u32::from(f.scalar(value) != Scalar::Bool)
        };
        f.yields(region).iter().for_each(|&value| count(value));
        let is_near = |offset: Value| matches!(variation.variety(offset), Variety::Stride(-4..=4));
        let jumps = |op: &Op| matches!(op, Op::Index { index, .. } if !is_near(index[0]));
        // Of the innermost loops, where the time goes: the most values that one carries, and whether one gathers.
        let (mut carried, mut gathers_in_loop) = (0, false);
        f.walk_region(region, &mut |inst| {
            let op = f.op(inst);
            let is_index = |value: Value| {
                f.scalar(value) == Scalar::I64
                    && (variation.variety(value) != Variety::Irregular || matches!(op, Op::Convert(..) | Op::If { .. }))
            };
            f.results(inst)
                .iter()
                .filter(|&&value| variation.varies(value) && !is_index(value))
                .for_each(|&value| count(value));
            if is_loop(op) && is_on_common_path(f, f.region_of(inst), region) && !has_inner_loop(f, inst) {
                gathers_in_loop |= f.contains(inst, &jumps);
                carried = carried.max(f.results(inst).len() as u32 + u32::from(matches!(op, Op::Loop { .. })));
            }
        });
        let sizes = || (0..4).filter(|&size| counts[size] > 0);
        let widest = sizes().next_back().unwrap_or(0);
        let usual = sizes().max_by_key(|&size| (counts[size], 3 - size)).unwrap_or(0).max(widest.saturating_sub(1));
        let width = Width::of_elements(8 << usual, registers);
        let gathers = f.region_contains(region, &jumps);
        let reads_in_loops =
            |&inst: &Inst| is_loop(f.op(inst)) && f.contains(inst, &|op| matches!(op, Op::Index { .. }));
        let unroll = match inst_count(f, region) {
            // Each lane's read is an instruction of its own already.
            ..=40 if carried == 0 && gathers => return Width { register: width.register.min(GATHER_LANES), ..width },
            _ if carried == 0 && gathers => 1,
            // A short recurrence waits on its own results, but more lanes also wait longer for the slowest of them, and
            // need registers for what they carry and for a step's work.
            ..=40 if (1..=4).contains(&carried) && !f.insts(region).iter().any(reads_in_loops) => {
                (RECURRENCE_LANES / width.register).min(registers.count / (carried + 1)).clamp(1, 4)
            }
            ..200 if carried > 0 => {
                let (least, most) = (if carried <= 4 { 2 } else { 1 }, if gathers_in_loop { 2 } else { 4 });
                (registers.count / 3 / carried).clamp(least, most)
            }
            0..=16 => 4,
            17..=250 => 2,
            _ => 1,
        };
        width.unrolled(1 << unroll.ilog2())
    }

    pub fn unrolled(self, unroll: u32) -> Width {
        Width { unroll: if self.register == 1 { 1 } else { unroll.min(MAX_LANES / self.register) }, ..self }
    }

    /// For a loop of that many trips, if they are known.
    pub fn fitted(self, trips: Option<i64>) -> Width {
        let Some(trips) = trips.filter(|&trips| trips < self.full().into()).map(|trips| trips.max(1) as u32) else {
            return self;
        };
        let register = self.register.min(trips.next_power_of_two());
        Width { register, unroll: 1 << (trips / register).max(1).ilog2(), ..self }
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

/// Whether each trip of the loop `inst` runs another.
fn has_inner_loop(f: &Function, inst: Inst) -> bool {
    f.op(inst).regions().iter().flat_map(|&region| f.insts(region)).any(|&nested| is_loop(f.op(nested)))
}

/// Whether no branch lies between `inner` and `outer`.
fn is_on_common_path(f: &Function, inner: Region, outer: Region) -> bool {
    let mut owners = f.ancestors(inner).take_while(|&region| region != outer).filter_map(|region| f.owner(region));
    !owners.any(|owner| matches!(f.op(owner), Op::If { .. }))
}
