//! Edits to instructions and blocks that were already written, for closures and for cutting functions into parts.
//!
//! Safety, for every `unsafe` block here: as for [`Code`].

use super::inspect::Use;
use super::{Block, Code, Reg};
use inkwell::llvm_sys::LLVMAttributeFunctionIndex;
use inkwell::llvm_sys::core::*;

impl Code {
    pub(super) fn move_before(&self, inst: Reg) {
        unsafe { LLVMPositionBuilderBefore(self.raw_builder(), inst.0) }
    }

    pub(super) fn move_after(&self, inst: Reg) {
        self.move_before(Reg(unsafe { LLVMGetNextInstruction(inst.0) }));
    }

    /// Moves to the end of `block`, and removes the jump that is there.
    pub(super) fn reopen(&self, block: Block) {
        unsafe { LLVMInstructionEraseFromParent(block.terminator().0) };
        self.move_to(block);
    }

    pub(super) fn replace(&self, found: Use, value: Reg) {
        unsafe { LLVMSetOperand(found.user.0, found.operand, value.0) }
    }

    /// Makes `to` the `k`-th successor of `block`.
    pub(super) fn redirect(&self, block: Block, k: usize, to: Block) {
        unsafe { LLVMSetSuccessor(block.terminator().0, k as u32, to.0) }
    }

    /// Takes `inst` from where it is, and puts it here.
    pub(super) fn adopt(&self, inst: Reg) {
        unsafe {
            LLVMInstructionRemoveFromParent(inst.0);
            LLVMInsertIntoBuilder(self.raw_builder(), inst.0);
        }
    }

    /// Takes `block` from where it is, and puts it at the end of `function`.
    pub(super) fn adopt_block(&self, function: Reg, block: Block) {
        unsafe {
            LLVMRemoveBasicBlockFromParent(block.0);
            LLVMAppendExistingBasicBlock(function.0, block.0);
        }
    }

    pub(super) fn copy_attributes(&self, from: Reg, to: Reg) {
        unsafe {
            let count = LLVMGetAttributeCountAtIndex(from.0, LLVMAttributeFunctionIndex);
            let mut attributes = vec![std::ptr::null_mut(); count as usize];
            LLVMGetAttributesAtIndex(from.0, LLVMAttributeFunctionIndex, attributes.as_mut_ptr());
            attributes.into_iter().for_each(|one| LLVMAddAttributeAtIndex(to.0, LLVMAttributeFunctionIndex, one));
        }
    }
}
