//! The relocations of aarch64. Code reaches a constant in two instructions: `adrp` finds its 4 KiB page, and an addition
//! or a load supplies the low 12 bits. An image starts on a page, so both follow from places in the image alone.

use super::{Reference, Resolved, malformed, signed_field};
use crate::error::Result;
use object::elf::*;

/// `adrp` counts in pages of 4 KiB, whatever the size of the system's pages.
const PAGE_BITS: u32 = 12;

pub fn far_jump(address: u64) -> Vec<u8> {
    /// `ldr x16, .+8` and `br x16`, which the address follows. The calling convention leaves x16 free for this.
    const JUMP: [u32; 2] = [0x5800_0050, 0xd61f_0200];
    [&JUMP[0].to_le_bytes()[..], &JUMP[1].to_le_bytes(), &address.to_le_bytes()].concat()
}

pub fn resolve(Reference { kind, place, target }: Reference) -> Result<Resolved> {
    // The immediate starts at bit 10, and counts in units of what the instruction accesses.
    let within_page = |access_bytes: u32| ((target as u32 % (1 << PAGE_BITS)) / access_bytes) << 10;
    let bits = match kind {
        R_AARCH64_ABS64 => return Ok(Resolved::Address),
        R_AARCH64_PREL32 => signed_field(target - place, 32)?,
        R_AARCH64_CALL26 | R_AARCH64_JUMP26 => signed_field((target - place) / 4, 26)?,
        R_AARCH64_ADR_PREL_PG_HI21 => {
            let pages = signed_field((target >> PAGE_BITS) - (place >> PAGE_BITS), 21)?;
            (pages & 3) << 29 | (pages >> 2) << 5
        }
        R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC => within_page(1),
        R_AARCH64_LDST16_ABS_LO12_NC => within_page(2),
        R_AARCH64_LDST32_ABS_LO12_NC => within_page(4),
        R_AARCH64_LDST64_ABS_LO12_NC => within_page(8),
        R_AARCH64_LDST128_ABS_LO12_NC => within_page(16),
        _ => return Err(malformed(format!("it has a relocation of type {kind:?}"))),
    };
    Ok(Resolved::Bits(bits))
}
