//! Tells one build of this library from another, which may generate other code from the same IR.

use libc::{Elf64_Ehdr, Elf64_Phdr, PT_LOAD, PT_NOTE};
use std::slice;

const NT_GNU_BUILD_ID: usize = 3;

unsafe extern "C" {
    /// The linker's name for the header of the file that this code is in.
    static __ehdr_start: Elf64_Ehdr;
}

/// The linker's hash of the library, LLVM included. `build.rs` asks for one.
pub fn build_id() -> Option<&'static [u8]> {
    // SAFETY: the loader maps the headers and notes as they describe themselves, and the library is never unloaded.
    unsafe {
        let header = &raw const __ehdr_start;
        let address = header.expose_provenance();
        let segments = (address + (*header).e_phoff as usize) as *const Elf64_Phdr;
        let segments = slice::from_raw_parts(segments, (*header).e_phnum.into());
        let base = address - segments.iter().find(|segment| segment.p_type == PT_LOAD)?.p_vaddr as usize;
        segments.iter().filter(|segment| segment.p_type == PT_NOTE).find_map(|notes| {
            find_note(slice::from_raw_parts((base + notes.p_vaddr as usize) as *const u8, notes.p_memsz as usize))
        })
    }
}

/// A note is three words, then its owner's name and its contents, each padded to a word.
fn find_note(mut notes: &[u8]) -> Option<&[u8]> {
    loop {
        let word = |index: usize| Some(u32::from_ne_bytes(*notes.get(4 * index..)?.first_chunk()?) as usize);
        let (name_bytes, content_bytes, kind) = (word(0)?, word(1)?, word(2)?);
        let (name, rest) = notes[12..].split_at_checked(name_bytes.next_multiple_of(4))?;
        if kind == NT_GNU_BUILD_ID && name == b"GNU\0" {
            return rest.get(..content_bytes);
        }
        notes = rest.get(content_bytes.next_multiple_of(4)..)?;
    }
}
