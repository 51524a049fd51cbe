//! Untyped handles to LLVM's objects, so that one call serves scalars and vectors, integers and floats.
//!
//! Safety, for every `unsafe` block here: a handle is not used after the [`Code`](super::Code) that made it is dropped.

use inkwell::llvm_sys::LLVMTypeKind;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;

/// An LLVM value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg(pub LLVMValueRef);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ty(pub LLVMTypeRef);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block(pub LLVMBasicBlockRef);

impl Reg {
    pub fn ty(self) -> Ty {
        Ty(unsafe { LLVMTypeOf(self.0) })
    }

    /// The value of a scalar integer constant.
    pub fn known(self) -> Option<i64> {
        unsafe {
            (!LLVMIsAConstantInt(self.0).is_null() && self.ty().width() == 1).then(|| LLVMConstIntGetSExtValue(self.0))
        }
    }

    pub fn is_constant(self) -> bool {
        unsafe { LLVMIsConstant(self.0) != 0 }
    }

    /// One parameter of this function.
    pub fn parameter(self, index: usize) -> Reg {
        Reg(unsafe { LLVMGetParam(self.0, index as u32) })
    }
}

impl Ty {
    fn kind(self) -> LLVMTypeKind {
        unsafe { LLVMGetTypeKind(self.0) }
    }

    /// The number of lanes; 1 for a scalar.
    pub fn width(self) -> u32 {
        if self.kind() == LLVMTypeKind::LLVMVectorTypeKind { unsafe { LLVMGetVectorSize(self.0) } } else { 1 }
    }

    pub fn element(self) -> Ty {
        if self.kind() == LLVMTypeKind::LLVMVectorTypeKind { Ty(unsafe { LLVMGetElementType(self.0) }) } else { self }
    }

    /// This element type at `width` lanes.
    pub fn times(self, width: u32) -> Ty {
        if width == 1 { self.element() } else { Ty(unsafe { LLVMVectorType(self.element().0, width) }) }
    }

    pub fn array(self, count: u64) -> Ty {
        Ty(unsafe { LLVMArrayType2(self.0, count) })
    }

    /// The size of one lane. A pointer has 64 bits.
    pub fn bits(self) -> u32 {
        match self.element().kind() {
            LLVMTypeKind::LLVMIntegerTypeKind => unsafe { LLVMGetIntTypeWidth(self.element().0) },
            LLVMTypeKind::LLVMHalfTypeKind => 16,
            LLVMTypeKind::LLVMFloatTypeKind => 32,
            _ => 64,
        }
    }

    pub fn zero(self) -> Reg {
        Reg(unsafe { LLVMConstNull(self.0) })
    }
}
