//! The buffers of one run, each counted by the slots that hold its address.

use super::Slot;
use crate::memory::Buffer;
use smallvec::SmallVec;

/// Runs hold few buffers at a time, so a list is the fastest map.
#[derive(Default)]
pub struct Storage {
    buffers: SmallVec<[Buffer; 8]>,
    /// A slot, and the address that it keeps alive.
    holders: SmallVec<[(Slot, *mut u8); 8]>,
}

impl Storage {
    /// `slot` holds nothing yet.
    pub fn insert(&mut self, slot: Slot, buffer: Buffer) {
        self.holders.push((slot, buffer.as_ptr()));
        self.buffers.push(buffer);
    }

    fn held_by(&self, slot: Slot) -> Option<*mut u8> {
        self.holders.iter().find(|holder| holder.0 == slot).map(|holder| holder.1)
    }

    fn holders_of(&self, address: *mut u8) -> usize {
        self.holders.iter().filter(|holder| holder.1 == address).count()
    }

    /// Makes `to`, which holds nothing, hold whatever `from` does.
    pub fn share(&mut self, to: Slot, from: Slot) {
        self.holders.extend(self.held_by(from).map(|address| (to, address)));
    }

    pub fn is_sole_holder(&self, slot: Slot) -> bool {
        self.held_by(slot).is_some_and(|address| self.holders_of(address) == 1)
    }

    /// Hands over the buffer that `slot` was the last to hold.
    pub fn release(&mut self, slot: Slot) -> Option<Buffer> {
        let place = self.holders.iter().position(|holder| holder.0 == slot)?;
        let (_, address) = self.holders.swap_remove(place);
        if self.holders_of(address) == 0 { self.take(address, |_| true) } else { None }
    }

    /// Hands over the buffer at `address`, if it is still here and `wanted`.
    pub fn take(&mut self, address: *mut u8, wanted: impl Fn(&Buffer) -> bool) -> Option<Buffer> {
        let place = self.buffers.iter().position(|buffer| buffer.as_ptr() == address && wanted(buffer))?;
        Some(self.buffers.swap_remove(place))
    }
}
