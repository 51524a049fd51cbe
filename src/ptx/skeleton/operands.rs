//! From the values of the IR to the operands of a recipe.

use crate::ir::{Function, Inst, Value};
use crate::plan::Kernel;
use accel_runtime::gpu::{ArraySize, Extents, Operand};
use rustc_hash::FxHashMap;

/// What the host knows when it launches one kernel: the constants, and the kernel's arguments.
pub struct Operands<'f> {
    pub f: &'f Function,
    places: FxHashMap<Value, usize>,
}

impl<'f> Operands<'f> {
    pub fn of(f: &'f Function, kernel: &Kernel) -> Self {
        Operands { f, places: kernel.arguments.iter().copied().zip(0..).collect() }
    }

    pub fn integer(&self, value: Value) -> Operand {
        match self.f.integer(value) {
            Some(constant) => Operand::Constant(constant),
            None => Operand::Argument(*self.places.get(&value).expect("the host knows the extent")),
        }
    }

    pub fn extents(&self, extents: &[Value]) -> Extents {
        Extents(extents.iter().map(|&extent| self.integer(extent)).collect())
    }

    /// The extents that a parallel operation runs over.
    pub fn space(&self, inst: Inst) -> Extents {
        self.extents(self.f.op(inst).space().unwrap_or_default())
    }

    /// The one extent of a fold or a filter.
    pub fn length(&self, inst: Inst) -> Operand {
        self.space(inst).0[0]
    }

    pub fn size_of(&self, array: Value) -> ArraySize {
        ArraySize { shape: self.extents(self.f.shape(array)), element_bytes: self.f.scalar(array).bytes() as i64 }
    }
}
