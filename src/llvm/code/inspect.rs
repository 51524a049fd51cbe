//! Queries on the instructions and blocks that were already written.
//!
//! Safety, for every `unsafe` block here: as for [`handles`](super::handles), and these only read.

use super::{Block, Reg};
use inkwell::llvm_sys::LLVMOpcode;
use inkwell::llvm_sys::core::*;
use std::iter::successors;

/// The items of one of LLVM's lists, which a null pointer ends.
fn list<T>(first: *mut T, next: unsafe extern "C" fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
    let present = |item: *mut T| (!item.is_null()).then_some(item);
    successors(present(first), move |&item| present(unsafe { next(item) }))
}

/// One operand of an instruction.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub user: Reg,
    pub operand: u32,
    pub value: Reg,
}

impl Block {
    pub(super) fn function(self) -> Reg {
        Reg(unsafe { LLVMGetBasicBlockParent(self.0) })
    }

    pub(super) fn insts(self) -> impl Iterator<Item = Reg> {
        self.insts_after(None)
    }

    pub(super) fn insts_after(self, inst: Option<Reg>) -> impl Iterator<Item = Reg> {
        let first = unsafe { inst.map_or(LLVMGetFirstInstruction(self.0), |inst| LLVMGetNextInstruction(inst.0)) };
        list(first, LLVMGetNextInstruction).map(Reg)
    }

    pub(super) fn last_inst(self) -> Option<Reg> {
        let last = unsafe { LLVMGetLastInstruction(self.0) };
        if last.is_null() { None } else { Some(Reg(last)) }
    }

    pub(super) fn terminator(self) -> Reg {
        self.last_inst().expect("the block is finished")
    }

    pub(super) fn successors(self) -> impl Iterator<Item = Block> {
        let last = self.terminator().0;
        (0..unsafe { LLVMGetNumSuccessors(last) }).map(move |k| Block(unsafe { LLVMGetSuccessor(last, k) }))
    }
}

/// Queries on a function.
impl Reg {
    pub(super) fn blocks(self) -> impl Iterator<Item = Block> {
        list(unsafe { LLVMGetFirstBasicBlock(self.0) }, LLVMGetNextBasicBlock).map(Block)
    }

    pub(super) fn entry(self) -> Block {
        Block(unsafe { LLVMGetEntryBasicBlock(self.0) })
    }

    /// Its uses of values that belong to other functions, in the order of the code.
    pub(super) fn foreign_uses(self) -> Vec<Use> {
        let mut uses = Vec::new();
        for user in self.blocks().flat_map(Block::insts) {
            for operand in 0..unsafe { LLVMGetNumOperands(user.0) } as u32 {
                let value = Reg(unsafe { LLVMGetOperand(user.0, operand) });
                if value.home().is_some_and(|home| home != self) {
                    uses.push(Use { user, operand, value });
                }
            }
        }
        uses
    }
}

/// Queries on any value.
impl Reg {
    /// The block of an instruction.
    pub(super) fn block(self) -> Option<Block> {
        unsafe { (!LLVMIsAInstruction(self.0).is_null()).then(|| Block(LLVMGetInstructionParent(self.0))) }
    }

    /// The function of an instruction or a parameter.
    pub(super) fn home(self) -> Option<Reg> {
        let of_parameter = || unsafe { (!LLVMIsAArgument(self.0).is_null()).then(|| Reg(LLVMGetParamParent(self.0))) };
        self.block().map(Block::function).or_else(of_parameter)
    }

    /// The operation and operands of an instruction such as an addition.
    pub fn binary_parts(self) -> Option<(LLVMOpcode, Reg, Reg)> {
        unsafe {
            let operand = |number: u32| Reg(LLVMGetOperand(self.0, number));
            let is_binary = !LLVMIsABinaryOperator(self.0).is_null();
            is_binary.then(|| (LLVMGetInstructionOpcode(self.0), operand(0), operand(1)))
        }
    }

    pub(super) fn is_stack_space(self) -> bool {
        unsafe { !LLVMIsAAllocaInst(self.0).is_null() }
    }

    pub(super) fn users(self) -> impl Iterator<Item = Reg> {
        list(unsafe { LLVMGetFirstUse(self.0) }, LLVMGetNextUse).map(|found| Reg(unsafe { LLVMGetUser(found) }))
    }

    /// Whether this instruction loads from `address` or stores there, and does nothing else with it.
    pub(super) fn accesses(self, address: Reg) -> bool {
        unsafe {
            let is_load = !LLVMIsALoadInst(self.0).is_null();
            let is_store = !LLVMIsAStoreInst(self.0).is_null();
            // The first operand of a store is the value that it stores.
            is_load || (is_store && LLVMGetOperand(self.0, 0) != address.0)
        }
    }
}
