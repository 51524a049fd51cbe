//! What every kernel and the host agree on: the size of a block, the parameters, and the record of a run.
//!
//! An entry point takes 64-bit words, in this order:
//!
//! 1. the [`CommonArguments`];
//! 2. a [`Reciprocal`] for each extent of the kernel's space but the first;
//! 3. the arguments that the plan passes, or their address if there are more than [`MAX_INLINE_ARGUMENTS`];
//! 4. the arguments that its recipe declares.

use super::arguments::arguments;

/// The threads in a warp.
pub const WARP: i64 = 32;
/// The threads in every block.
pub const BLOCK: i64 = 256;
/// The warps in every block.
pub const WARPS: i64 = BLOCK / WARP;

/// PTX allows 4 KiB of parameters, which is 512 words. This leaves room for the other three kinds.
pub const MAX_INLINE_ARGUMENTS: usize = 400;

/// The words between the counter of tiles and the totals of a look-back, which keep those out of its cache line.
pub const LOOK_BACK_GAP: i64 = 16;

arguments! {
    pub struct CommonArguments {
        /// The address of the run's [`record`].
        record,
        /// The state that stands for the kernel's first check.
        first_check,
        /// The address of the memory from which threads take scratch.
        heap,
        heap_bytes,
        /// The address where the scalar results go.
        returns,
        /// The address of a word in the host's memory, which is zero until the run is cancelled.
        cancel_flag,
    }
}

arguments! {
    /// For `n < 2^63`, `n / divisor` is `high_word(2 * n * multiplier) >> shift`.
    pub struct Reciprocal { multiplier, shift }
}

impl Reciprocal<u64> {
    pub fn of(divisor: u64) -> Self {
        let divisor = divisor.clamp(1, 1 << 63);
        let shift = divisor.next_power_of_two().ilog2();
        let multiplier = ((1u128 << (63 + shift)) / u128::from(divisor)) as u64 + 1;
        Reciprocal { multiplier, shift: shift.into() }
    }
}

/// The words of a run's record, in which its kernels report to the host.
pub mod record {
    use crate::failure::Failure;

    /// It is [`RUNNING`] until the run must end. The first failure claims it, and every kernel polls it.
    pub const STATE: usize = 0;
    /// The bytes of scratch that threads have asked for.
    pub const DEMAND: usize = 1;
    /// The millisecond in which a thread last read the host's cancel flag.
    pub const LAST_CANCEL_POLL: usize = 2;
    /// The numbers in the message of the check that failed.
    pub const DETAILS: usize = 3;
    /// What the last kernel returns to the host, if it fits.
    pub const RETURNS: usize = DETAILS + Failure::MAX_DETAILS;
    /// A 32-bit count for each row that is split, of the pieces that are done. Between launches all are zero.
    pub const ARRIVALS: usize = 512;
    pub const MAX_ARRIVAL_COUNTS: i64 = 1024;
    /// The size of the whole record.
    pub const WORDS: usize = ARRIVALS + MAX_ARRIVAL_COUNTS as usize / 2;

    /// The values of [`STATE`].
    pub const RUNNING: u64 = 0;
    pub const CANCELLED: u64 = 1;
    pub const OUT_OF_SCRATCH: u64 = 2;
    /// The state after a failed check is this plus the check's place among those of the program.
    pub const FIRST_CHECK: u64 = 3;
}

#[cfg(test)]
mod tests {
    use super::Reciprocal;

    #[test]
    fn reciprocals_divide_exactly() {
        for divisor in (1..300).chain((2..=56).flat_map(|k| [(1 << k) - 1, 1 << k, (1 << k) + 1])) {
            let Reciprocal { multiplier, shift } = Reciprocal::of(divisor);
            let top = i64::MAX as u64 / divisor * divisor;
            for n in [0, divisor - 1, divisor, 77 * divisor - 1, top - 1, top, i64::MAX as u64] {
                assert_eq!((u128::from(2 * n) * u128::from(multiplier)) >> 64 >> shift, u128::from(n / divisor));
            }
        }
    }
}
