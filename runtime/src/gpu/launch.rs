//! What a recipe sees of a run: the values of its operands, temporary memory, and its entry points.

use super::arguments::Arguments;
use super::driver::Operation;
use super::modules::Loaded;
use super::operand::{ArraySize, Extents, Operand};
use super::stream::Stream;
use super::text::EntryPoint;
use crate::error::Result;
use smallvec::SmallVec;

pub(super) struct Launch<'l, 's> {
    pub stream: &'l mut Stream<'s>,
    pub module: &'l Loaded,
    /// The kernel's arguments.
    pub words: &'l [u64],
    /// The parameters that every entry point of the module begins with.
    pub leading_parameters: SmallVec<[u64; 32]>,
    pub max_blocks: i64,
}

impl Launch<'_, '_> {
    pub fn value(&self, operand: Operand) -> i64 {
        operand.value(self.words)
    }

    pub fn shape(&self, extents: &Extents) -> SmallVec<[i64; 8]> {
        extents.values(self.words)
    }

    pub fn size(&self, extents: &Extents) -> i64 {
        extents.size(self.words)
    }

    pub fn bytes(&self, array: &ArraySize) -> i64 {
        array.bytes(self.words)
    }

    /// How many blocks of that entry point the device can run at once.
    pub fn resident_blocks(&self, entry_point: EntryPoint) -> i64 {
        self.module.entry(entry_point).resident_blocks.into()
    }

    /// Limits a number of `workers` so that each can have `bytes` within the memory budget. It leaves at least one.
    pub fn affordable(&self, workers: i64, bytes: i64) -> i64 {
        workers.min(self.stream.budget() / bytes.max(1)).max(1)
    }

    /// The address of memory that lasts for this kernel's launches.
    pub fn temporary(&mut self, bytes: i64) -> Result<i64> {
        if bytes == 0 {
            return Ok(0);
        }
        Ok(self.stream.temporary(bytes as usize)? as i64)
    }

    pub fn zeroed(&mut self, bytes: i64) -> Result<i64> {
        let address = self.temporary(bytes)?;
        if bytes > 0 {
            // SAFETY: it has just been allocated.
            unsafe { self.stream.submit(Operation::Zero { to: address as u64, bytes: bytes as usize }) }?;
        }
        Ok(address)
    }

    /// Queues that entry point with its `own` arguments, unless there are no blocks. If it asks for scratch, it must do
    /// all its work with however many blocks it gets.
    pub fn run(&mut self, entry_point: EntryPoint, blocks: i64, own: impl Arguments<i64>) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        let own = own.into_words().map(|word| word as u64);
        let launch = Operation::Launch {
            entry: self.module.entry(entry_point),
            blocks: blocks.min(self.max_blocks) as u32,
            words: self.leading_parameters.iter().copied().chain(own).collect(),
        };
        // SAFETY: the program holds the module, the plan has made the arguments, and the recipe the rest.
        unsafe { self.stream.submit(launch) }
    }
}
