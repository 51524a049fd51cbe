//! The buffers of one run. They are reference counted: a buffer lives for as long as some slot holds its address.

use super::Slot;
use crate::memory::Buffer;
use smallvec::SmallVec;

/// Runs hold few buffers at a time, so a list is the fastest map.
#[derive(Default)]
pub struct Storage {
    buffers: SmallVec<[Buffer; 8]>,
    holders: SmallVec<[Holder; 8]>,
}

/// A slot, and the address of the buffer that it keeps alive.
struct Holder {
    slot: Slot,
    address: *mut u8,
}

impl Storage {
    /// Adds a buffer for `slot`, which holds nothing yet.
    pub fn insert(&mut self, slot: Slot, buffer: Buffer) {
        self.holders.push(Holder { slot, address: buffer.as_ptr() });
        self.buffers.push(buffer);
    }

    fn held_by(&self, slot: Slot) -> Option<*mut u8> {
        self.holders.iter().find(|holder| holder.slot == slot).map(|holder| holder.address)
    }

    fn holder_count(&self, address: *mut u8) -> usize {
        self.holders.iter().filter(|holder| holder.address == address).count()
    }

    /// Makes `to`, which holds nothing, hold whatever `from` does.
    pub fn share(&mut self, to: Slot, from: Slot) {
        if let Some(address) = self.held_by(from) {
            self.holders.push(Holder { slot: to, address });
        }
    }

    pub fn is_sole_holder(&self, slot: Slot) -> bool {
        self.held_by(slot).is_some_and(|address| self.holder_count(address) == 1)
    }

    /// Makes `slot` hold nothing. If it was the last holder of a buffer, this returns that buffer.
    pub fn release(&mut self, slot: Slot) -> Option<Buffer> {
        let index = self.holders.iter().position(|holder| holder.slot == slot)?;
        let address = self.holders.swap_remove(index).address;
        if self.holder_count(address) == 0 { self.take(address, |_| true) } else { None }
    }

    /// Hands over the buffer at `address`, if it is still here and `wanted`.
    pub fn take(&mut self, address: *mut u8, wanted: impl Fn(&Buffer) -> bool) -> Option<Buffer> {
        let index = self.buffers.iter().position(|buffer| buffer.as_ptr() == address && wanted(buffer))?;
        Some(self.buffers.swap_remove(index))
    }
}
