//! The relocations of x86-64.

use super::{Reference, Resolved, malformed, signed_field};
use crate::error::Result;
use object::elf::{R_X86_64_64, R_X86_64_PC32, R_X86_64_PLT32};

pub fn far_jump(address: u64) -> Vec<u8> {
    /// `jmp *0(%rip)`, which the address follows.
    const JUMP: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    [&JUMP[..], &address.to_le_bytes()].concat()
}

pub fn resolve(Reference { kind, place, target }: Reference) -> Result<Resolved> {
    match kind {
        R_X86_64_64 => Ok(Resolved::Address),
        R_X86_64_PC32 | R_X86_64_PLT32 => signed_field(target - place, 32).map(Resolved::Bits),
        _ => Err(malformed(format!("it has a relocation of type {kind:?}"))),
    }
}
