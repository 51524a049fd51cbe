//! The 64-bit words in which arguments and results pass between the host and generated functions.

use super::{Code, Reg, Ty};
use inkwell::llvm_sys::LLVMOpcode::{LLVMIntToPtr, LLVMPtrToInt};

impl Code {
    /// A value of any scalar or pointer type as the 64-bit word in which the host passes it.
    pub fn to_word(&self, value: Reg) -> Reg {
        if value.ty() == self.pointer_type() {
            return self.cast(LLVMPtrToInt, value, self.int_type(64));
        }
        self.resize_unsigned(self.bitcast(value, self.int_type(value.ty().bits())), 64)
    }

    pub fn unpack_word(&self, word: Reg, ty: Ty) -> Reg {
        if ty == self.pointer_type() {
            self.cast(LLVMIntToPtr, word, ty)
        } else {
            self.bitcast(self.resize_unsigned(word, ty.bits()), ty)
        }
    }

    /// The address of the `index`-th 64-bit word.
    pub fn word(&self, base: Reg, index: usize) -> Reg {
        self.address(self.int_type(64), base, self.i64(index as i64))
    }

    /// The address of a copy of `values` on the stack, a word each.
    pub fn words(&self, values: &[Reg]) -> Reg {
        let base = self.stack(self.int_type(64).array(values.len() as u64));
        self.store_words(base, values);
        base
    }

    pub fn store_words(&self, base: Reg, values: &[Reg]) {
        for (k, &value) in values.iter().enumerate() {
            self.store(self.word(base, k), self.to_word(value));
        }
    }

    pub fn load_words(&self, base: Reg, types: &[Ty]) -> Vec<Reg> {
        let load = |(k, &ty): (usize, &Ty)| self.unpack_word(self.load(self.int_type(64), self.word(base, k)), ty);
        types.iter().enumerate().map(load).collect()
    }
}
