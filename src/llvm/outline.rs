//! Closures: a nested function may use its parent's values, which are then passed to it in memory.

use super::{Block, Code, Reg};
use inkwell::llvm_sys::core::*;
use rustc_hash::FxHashMap;

impl Code {
    /// Rewrites the finished function `child` to read the values that it uses from other functions out of the words
    /// that `environment`, one of its parameters, points to. Returns those values, which are scalars and pointers.
    pub fn capture(&self, child: Reg, environment: Reg) -> Vec<Reg> {
        let here = self.here();
        let uses = foreign_uses(child);
        let mut captured: Vec<Reg> = Vec::new();
        let mut places = FxHashMap::default();
        for &(_, _, value) in &uses {
            places.entry(value).or_insert_with(|| {
                captured.push(value);
                captured.len() - 1
            });
        }
        // SAFETY: `child` is a function of this module with a body.
        self.move_to(Block(unsafe { LLVMGetEntryBasicBlock(child.0) }));
        let types: Vec<_> = captured.iter().map(|value| value.ty()).collect();
        let loaded = self.at_entry(|| self.load_words(environment, &types));
        for (user, operand, value) in uses {
            // SAFETY: the operand exists, and its replacement has its type and dominates the whole function.
            unsafe { LLVMSetOperand(user.0, operand, loaded[places[&value]].0) };
        }
        self.move_to(here);
        captured
    }
}

/// Each instruction of `function` with the number and value of an operand that belongs to another function.
fn foreign_uses(function: Reg) -> Vec<(Reg, u32, Reg)> {
    let mut uses = Vec::new();
    // SAFETY: this only reads, and follows LLVM's own lists until they end.
    unsafe {
        let mut block = LLVMGetFirstBasicBlock(function.0);
        while !block.is_null() {
            let mut inst = LLVMGetFirstInstruction(block);
            while !inst.is_null() {
                for index in 0..LLVMGetNumOperands(inst) as u32 {
                    let operand = LLVMGetOperand(inst, index);
                    let home = if !LLVMIsAInstruction(operand).is_null() {
                        LLVMGetBasicBlockParent(LLVMGetInstructionParent(operand))
                    } else if !LLVMIsAArgument(operand).is_null() {
                        LLVMGetParamParent(operand)
                    } else {
                        function.0
                    };
                    if home != function.0 {
                        uses.push((Reg(inst), index, Reg(operand)));
                    }
                }
                inst = LLVMGetNextInstruction(inst);
            }
            block = LLVMGetNextBasicBlock(block);
        }
    }
    uses
}
