//! Maps the object files that LLVM made into memory. They hold code and constants and nothing else, which takes
//! far less than a linker.
//!
//! An object file says which kind of processor it is for. One for another kind than this machine's loads too, and the
//! runtime then refuses to run it.

mod aarch64;
mod x86_64;

use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use accel_runtime::arch;
use object::elf::{RelocationType, SHF_ALLOC};
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionFlags, SectionIndex};
use rustc_hash::FxHashMap;
use std::ffi::CString;
use std::ops::Range;
use std::{io, ptr, slice};

/// Only the name of a kernel's own function starts with this.
const ENTRY_PREFIX: &str = "kernel_";
/// Each section starts on a cache line, at least.
const SECTION_ALIGNMENT: usize = 64;
/// The alignment of a jump to an imported function, which with its address takes at most this many bytes.
const JUMP_ALIGNMENT: usize = 16;

/// Executable memory, which is unmapped on drop.
pub struct Image {
    base: usize,
    bytes: usize,
    kernels: Vec<Kernel>,
}

/// Where a kernel is, in bytes from the start of its image.
struct Kernel {
    entry: usize,
    span: Range<usize>,
}

/// An object file whose sections have their places.
struct Placed<'o> {
    file: ElfFile64<'o>,
    starts: FxHashMap<SectionIndex, usize>,
}

impl Placed<'_> {
    fn place_of(&self, symbol: &ElfSymbol64) -> Option<usize> {
        Some(self.starts.get(&symbol.section_index()?)? + symbol.address() as usize)
    }
}

fn malformed(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Internal, format!("cannot load generated code: {}", cause.to_string()))
}

/// What the loader must know of a kind of processor.
struct Relocations {
    /// The code of a jump to any address.
    far_jump: fn(address: u64) -> Vec<u8>,
    resolve: fn(Reference) -> Result<Resolved>,
}

impl Relocations {
    fn of(file: &ElfFile64) -> Result<Relocations> {
        match file.architecture() {
            object::Architecture::X86_64 => Ok(Relocations { far_jump: x86_64::far_jump, resolve: x86_64::resolve }),
            object::Architecture::Aarch64 => Ok(Relocations { far_jump: aarch64::far_jump, resolve: aarch64::resolve }),
            other => Err(malformed(format!("it is for {other:?}"))),
        }
    }
}

/// A place in the image that refers to another. Both are counted from the image's start.
struct Reference {
    kind: RelocationType,
    place: i64,
    target: i64,
}

/// What belongs at the place of a [`Reference`].
enum Resolved {
    /// The target's address, in 64 bits.
    Address,
    /// Bits to set in the 32-bit word that is there. LLVM has left zeros for them.
    Bits(u32),
}

/// `value` in two's complement, in a field of that many bits.
fn signed_field(value: i64, bits: u32) -> Result<u32> {
    let reach = 1 << (bits - 1);
    if !(-reach..reach).contains(&value) {
        fail!(Limit, "a kernel's code is too large for this processor's jumps");
    }
    Ok((value & (2 * reach - 1)) as u32)
}

/// The image, before it has an address.
#[derive(Default)]
struct Layout {
    bytes: Vec<u8>,
    /// The places that need that address added.
    absolute: Vec<usize>,
}

impl Layout {
    fn append(&mut self, data: &[u8], align: usize) -> usize {
        let start = self.bytes.len().next_multiple_of(align.max(1));
        self.bytes.resize(start, 0);
        self.bytes.extend(data);
        start
    }

    /// A jump to a function of the C library: `memcpy`, or a rounding that an old processor lacks.
    fn import(&mut self, name: &str, relocations: &Relocations) -> Result<usize> {
        let symbol = CString::new(name).map_err(malformed)?;
        // SAFETY: the name is a C string.
        let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) };
        if address.is_null() {
            return Err(malformed(format!("it calls `{name}`")));
        }
        Ok(self.append(&(relocations.far_jump)(address as u64), JUMP_ALIGNMENT))
    }

    /// Adds the objects of one kernel, which may use each other's functions.
    fn add_kernel(&mut self, objects: &[&[u8]]) -> Result<Kernel> {
        let first = self.bytes.len();
        let mut placed = Vec::new();
        let mut functions = FxHashMap::default();
        for object in objects {
            let object = self.place(object)?;
            for symbol in object.file.symbols().filter(|symbol| symbol.is_global()) {
                if let Some(place) = object.place_of(&symbol) {
                    functions.insert(symbol.name().map_err(malformed)?, place);
                }
            }
            placed.push(object);
        }
        for object in &placed {
            self.relocate(object, &functions)?;
        }
        let Some((_, &entry)) = functions.iter().find(|(name, _)| name.starts_with(ENTRY_PREFIX)) else {
            return Err(malformed("it has no entry"));
        };
        Ok(Kernel { entry, span: first..self.bytes.len() })
    }

    fn place<'o>(&mut self, object: &'o [u8]) -> Result<Placed<'o>> {
        let file: ElfFile64 = ElfFile64::parse(object).map_err(malformed)?;
        let is_loaded = |flags| matches!(flags, SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(SHF_ALLOC));
        let mut starts = FxHashMap::default();
        for section in file.sections().filter(|section| is_loaded(section.flags())) {
            let alignment = (section.align() as usize).max(SECTION_ALIGNMENT);
            let start = self.append(section.data().map_err(malformed)?, alignment);
            starts.insert(section.index(), start);
        }
        Ok(Placed { file, starts })
    }

    fn relocate(&mut self, object: &Placed, functions: &FxHashMap<&str, usize>) -> Result<()> {
        let Placed { file, starts } = object;
        let relocations = Relocations::of(file)?;
        for section in file.sections().filter(|section| starts.contains_key(&section.index())) {
            for (offset, relocation) in section.relocations() {
                let (RelocationTarget::Symbol(index), RelocationFlags::Elf { r_type }) =
                    (relocation.target(), relocation.flags())
                else {
                    return Err(malformed("a relocation has no symbol"));
                };
                let symbol = file.symbol_by_index(index).map_err(malformed)?;
                let name = symbol.name().map_err(malformed)?;
                let target = match object.place_of(&symbol).or_else(|| functions.get(name).copied()) {
                    Some(place) => place,
                    None => self.import(name, &relocations)?,
                };
                let at = starts[&section.index()] + offset as usize;
                let value = target as i64 + relocation.addend();
                match (relocations.resolve)(Reference { kind: r_type, place: at as i64, target: value })? {
                    Resolved::Address => {
                        self.bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
                        self.absolute.push(at);
                    }
                    Resolved::Bits(bits) => {
                        let word = self.bytes[at..].first_chunk_mut().expect("a relocation lies in its section");
                        *word = (u32::from_le_bytes(*word) | bits).to_le_bytes();
                    }
                }
            }
        }
        Ok(())
    }
}

impl Image {
    /// Each of `kernels` is a list of objects, which together have one entry.
    pub fn load<'o>(kernels: impl IntoIterator<Item = &'o [&'o [u8]]>) -> Result<Image> {
        let mut layout = Layout::default();
        let kernels = kernels.into_iter().map(|objects| layout.add_kernel(objects)).collect::<Result<_>>()?;
        let bytes = layout.bytes.len().max(1);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping disturbs nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            fail!(Memory, "cannot allocate memory for code: {}", io::Error::last_os_error());
        }
        let image = Image { base: base as usize, bytes, kernels };
        for &at in &layout.absolute {
            let word = layout.bytes[at..].first_chunk_mut().expect("a relocation lies in its section");
            *word = (usize::from_le_bytes(*word) + image.base).to_le_bytes();
        }
        // SAFETY: the mapping is that long, and ours.
        let status = unsafe {
            ptr::copy_nonoverlapping(layout.bytes.as_ptr(), base.cast(), layout.bytes.len());
            libc::mprotect(base, bytes, libc::PROT_READ | libc::PROT_EXEC)
        };
        if status != 0 {
            fail!(Unsupported, "this process may not run generated code: {}", io::Error::last_os_error());
        }
        // SAFETY: the mapping is that long, and no longer changes.
        arch::publish_code(unsafe { slice::from_raw_parts(base.cast(), bytes) });
        Ok(image)
    }

    /// The address of that kernel's function.
    pub fn entry(&self, kernel: usize) -> usize {
        self.base + self.kernels[kernel].entry
    }

    /// The addresses of all of that kernel's code.
    pub fn span(&self, kernel: usize) -> Range<usize> {
        let span = &self.kernels[kernel].span;
        self.base + span.start..self.base + span.end
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever runs its code holds the image.
        unsafe { libc::munmap(self.base as *mut _, self.bytes) };
    }
}
