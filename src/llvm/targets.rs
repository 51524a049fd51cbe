//! The back ends of LLVM that are in the library. inkwell's own functions for this would link each one's assembler and
//! disassembler too.

use inkwell::llvm_sys::target::*;

/// The caller sees to it that this runs once, before any target is looked up.
pub(super) fn register() {
    // SAFETY: these only fill LLVM's registry, which no other thread reads yet.
    unsafe {
        LLVMInitializeX86TargetInfo();
        LLVMInitializeX86Target();
        LLVMInitializeX86TargetMC();
        LLVMInitializeX86AsmPrinter();

        LLVMInitializeAArch64TargetInfo();
        LLVMInitializeAArch64Target();
        LLVMInitializeAArch64TargetMC();
        LLVMInitializeAArch64AsmPrinter();

        LLVMInitializeNVPTXTargetInfo();
        LLVMInitializeNVPTXTarget();
        LLVMInitializeNVPTXTargetMC();
        LLVMInitializeNVPTXAsmPrinter();
    }
}
