//! Code for aarch64 with NEON: 32 registers of 128 bits, and no masked loads or stores.

use super::Instructions;
use crate::llvm::{Code, Reg};
use crate::math::Features;
use crate::schedule::Registers;

const REGISTER_BYTES: u32 = 16;

pub struct Neon;

impl Instructions for Neon {
    fn plainest_model(&self) -> &'static str {
        "generic"
    }

    /// Where a processor has SVE, LLVM would use it for some operations on vectors of fixed length. With it off, every
    /// processor gets the instructions that are tested.
    fn feature_changes(&self) -> &'static str {
        "+neon,-sve"
    }

    fn registers(&self) -> Registers {
        Registers { bits: 8 * REGISTER_BYTES, count: 32, has_masks: false }
    }

    fn math_features(&self) -> Features {
        Features { fma: true, f16_conversions: true }
    }

    /// `yield` does nothing on most cores, whereas this barrier takes some cycles.
    fn pause(&self, code: &Code) {
        const FULL_SYSTEM: i64 = 15;
        code.intrinsic("aarch64.isb", &[], &[code.i32(FULL_SYSTEM)]);
    }

    fn compress_lanes(&self, bits: u32) -> Option<u32> {
        Some(8 * REGISTER_BYTES / bits)
    }

    /// A table has a row for each value of `kept`, which says where each byte of the result comes from.
    fn compress(&self, code: &Code, vector: Reg, kept: Reg) -> Reg {
        let width = vector.ty().width();
        let lane_bytes = REGISTER_BYTES / width;
        let mut rows = Vec::new();
        for kept_lanes in 0..1u32 << width {
            let sources = (0..REGISTER_BYTES).filter(|byte| kept_lanes >> (byte / lane_bytes) & 1 == 1);
            rows.extend(sources.map(|byte| byte as u8));
            rows.resize(((kept_lanes + 1) * REGISTER_BYTES) as usize, 0);
        }
        let bytes = code.int_type(8).times(REGISTER_BYTES);
        let sources = code.load(bytes, code.address(bytes, code.table(&rows), kept));
        let packed = code.intrinsic("aarch64.neon.tbl1", &[bytes], &[code.bitcast(vector, bytes), sources]);
        code.bitcast(packed, vector.ty())
    }
}
