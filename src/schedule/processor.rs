//! The one description of the machine. Every size that a schedule or a pass chooses is derived from it.

use crate::ir::Inst;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// A processor's vector registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Registers {
    pub bits: u32,
    pub count: u32,
    /// Whether masks have registers of their own.
    pub has_masks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Processor {
    pub registers: Registers,
    /// The sizes of the two caches that a core has to itself. Both are powers of two.
    pub first_cache_bytes: i64,
    pub second_cache_bytes: i64,
    /// The cores of the machine, however many a target uses. Only choices that change no bits may depend on this.
    pub cores: i64,
    /// With a seed, each choice among legal schedules is made by chance. That is for testing them.
    seed: Option<u64>,
}

impl Processor {
    /// What a read that jumps from lane to lane costs, in plain vector loads.
    pub const GATHER_COST: u64 = 6;
    /// How many times more an instruction costs for each element, on one lane, than on all.
    pub const SCALAR_COST: i64 = 4;
    /// As many streams as a prefetcher follows with ease.
    pub const STREAMS: i64 = 8;
    /// With fewer indices than this, lanes across them would leave threads idle.
    pub const MANY_INDICES: i64 = 256;
    /// The threads of a GPU that read memory together.
    pub const WARP: i64 = 32;

    /// A GPU's thread has one lane, and its part of the cache is small.
    pub const GPU: Processor = Processor {
        registers: Registers { bits: 32, count: 255, has_masks: true },
        first_cache_bytes: 32 << 10,
        second_cache_bytes: 32 << 10,
        cores: 1,
        seed: None,
    };

    /// The caches are taken to be the smallest that such a core has today, so that the bits of a result are the same on
    /// all cores that have these registers.
    pub fn core(registers: Registers, cores: i64) -> Processor {
        let second_cache_bytes = if registers.has_masks { 1 << 20 } else { 512 << 10 };
        Processor { registers, first_cache_bytes: 32 << 10, second_cache_bytes, cores, seed: None }
    }

    pub fn has_lanes(&self) -> bool {
        self.registers != Self::GPU.registers
    }

    /// Chooses by chance, and has caches so tiny that small arrays have many tiles.
    pub fn with_random_schedules(self, seed: u64) -> Processor {
        Processor { first_cache_bytes: 1 << 10, second_cache_bytes: 1 << 10, seed: Some(seed), ..self }
    }

    /// A number below `choices`, if schedules are random. It is the same whenever that question is asked of `inst`.
    pub fn draw(&self, inst: Inst, question: &str, choices: usize) -> Option<usize> {
        let hash = FxBuildHasher.hash_one((self.seed?, inst, question));
        // Fibonacci hashing spreads the bits: multiply by 2^64 over the golden ratio, and keep the high half.
        Some((hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % choices)
    }

    /// Whether to apply a legal transformation, given whether it is expected to pay. Random schedules ignore that, and
    /// apply it three times out of four.
    pub fn decides(&self, inst: Inst, question: &str, pays: bool) -> bool {
        match self.draw(inst, question, 4) {
            Some(number) => number > 0,
            None => pays,
        }
    }

    /// Passes on a lower limit that is there for speed alone. Random schedules get 1 instead.
    pub fn lower_limit(&self, size: i64) -> i64 {
        if self.seed.is_some() { 1 } else { size }
    }

    /// Passes on an upper limit. Random schedules get a tiny one, so that small arrays reach it.
    pub fn upper_limit(&self, size: i64) -> i64 {
        if self.seed.is_some() { size.min(3) } else { size }
    }

    /// What the producers of one tile may store. The rest of the cache is for what they read, and for the result.
    pub fn tile_bytes(&self) -> i64 {
        self.second_cache_bytes / 4
    }

    /// About what one core has of the cache that the cores share.
    pub fn last_cache_share(&self) -> i64 {
        4 * self.second_cache_bytes
    }
}
