//! Free blocks that wait to be used again.

use std::collections::VecDeque;
use std::ptr::NonNull;

#[derive(Clone, Copy)]
pub struct Block {
    pub data: NonNull<u8>,
    pub bytes: usize,
}

// SAFETY: a block is an address range, which belongs to no thread.
unsafe impl Send for Block {}
unsafe impl Sync for Block {}

/// A list keeps few enough blocks to search them one by one.
const MAX_BLOCKS: usize = 128;

#[derive(Default)]
pub struct FreeList {
    /// The most recently returned is last.
    blocks: VecDeque<Block>,
    bytes: usize,
    requests: u64,
}

impl FreeList {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How often [`Self::take`] was called.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// Takes the smallest block that is large enough, and at most half as large again. Among blocks of one size it
    /// takes the one that was returned last, which is the likeliest to be in the processor's cache.
    pub fn take(&mut self, bytes: usize) -> Option<Block> {
        self.requests += 1;
        let fitting = bytes..=bytes.saturating_add(bytes / 2);
        let candidates = || self.blocks.iter().enumerate().rev().filter(|(_, block)| fitting.contains(&block.bytes));
        let exact = candidates().find(|(_, block)| block.bytes == bytes);
        let (index, _) = exact.or_else(|| candidates().min_by_key(|(_, block)| block.bytes))?;
        self.remove(index)
    }

    pub fn put(&mut self, block: Block) {
        self.bytes += block.bytes;
        self.blocks.push_back(block);
    }

    /// Takes the oldest block, if the list holds too many blocks or more than `capacity` bytes.
    pub fn evict(&mut self, capacity: usize) -> Option<Block> {
        if self.bytes > capacity || self.blocks.len() > MAX_BLOCKS { self.remove(0) } else { None }
    }

    fn remove(&mut self, index: usize) -> Option<Block> {
        let block = self.blocks.remove(index)?;
        self.bytes -= block.bytes;
        Some(block)
    }
}
