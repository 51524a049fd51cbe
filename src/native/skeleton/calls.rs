//! A driver's calls to the other kernels of its plan. It does for each what the host would: see [`Kernel`].

use super::Skeleton;
use crate::ir::{Op, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::plan::Kernel;
use accel_runtime::native::services::Service;

impl Skeleton<'_> {
    /// Calls `kernel`, whose number is `distance` more than this one's, and binds its results.
    pub(super) fn call_kernel(&self, distance: i64, kernel: &Kernel) {
        let f = self.f;
        let results = f.results(kernel.inst);
        match f.op(kernel.inst) {
            Op::Permute { targets: updated, .. } | Op::Loop { init: updated, .. } => {
                for (&result, &old) in results.iter().zip(updated) {
                    if f.is_array(result) {
                        self.bind(result, self.value(old));
                        self.bind_extents_like(result, old);
                    }
                }
            }
            op => {
                // A filter gets room for all its elements.
                if let Op::Compact { length, .. } = op {
                    self.bind(f.shape(results[0])[0], self.value(*length));
                }
                for &result in results {
                    if f.is_array(result) {
                        self.allocate(result, Lanes::SCALAR);
                    }
                }
            }
        }
        // The kernel overwrites its arguments with what it returns, so there must be words enough for both.
        let mut arguments: Vec<Reg> = self.uniforms(&kernel.arguments);
        arguments.resize(arguments.len().max(kernel.returns.len()), self.i64(0));
        let words = self.words(&arguments);
        self.invoke(self.other_kernel(distance), words);
        for (&value, word) in kernel.returns.iter().zip(self.load_words(words, &self.types_of(&kernel.returns))) {
            self.bind(value, Val::Uniform(word));
        }
    }

    /// Hands a copy of `array` to the host, since the kernel's own storage is released when it returns.
    pub(super) fn give_to_host(&self, array: Value) {
        let bytes = self.times(self.size(array), self.f.scalar(array).bytes() as i64);
        self.fallible_service(Service::ReturnArray, &[self.uniform(array), bytes]);
    }
}
