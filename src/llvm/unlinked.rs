//! Keeps LLVM's interpreter out of the library.
//!
//! inkwell mentions the function that exists to pull it in, and the library would then need libffi to load. With a
//! definition here, the linker never opens that archive.

extern "C" fn link_nothing() {}

// A `no_mangle` function would be exported.
std::arch::global_asm!(
    ".globl LLVMLinkInInterpreter",
    ".hidden LLVMLinkInInterpreter",
    ".set LLVMLinkInInterpreter, {}",
    sym link_nothing,
);
