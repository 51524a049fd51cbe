//! Whether neighbouring threads read neighbouring memory.

use crate::analysis::Variety;

/// The longest stride, in elements, at which the threads of a warp still count as sharing cache lines.
const MAX_NEAR_STRIDE: i64 = 4;

/// Whether neighbouring threads would read the same few cache lines.
pub fn is_near(variety: Variety) -> bool {
    matches!(variety, Variety::Stride(stride) if (-MAX_NEAR_STRIDE..=MAX_NEAR_STRIDE).contains(&stride))
}

/// Whether neighbouring threads would read different elements of the same few cache lines.
pub fn is_coalesced(variety: Variety) -> bool {
    is_near(variety) && variety != Variety::Stride(0)
}
