//! A driver's calls to the other kernels of its plan. It does for each what the host would: see [`Kernel`].

use super::Skeleton;
use crate::ir::{Op, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::plan::Kernel;
use accel_runtime::native::services::Service;

impl Skeleton<'_> {
    pub(super) fn call_kernel(&self, distance: i64, kernel: &Kernel) {
        let (f, results) = (self.f, self.f.results(kernel.inst));
        let is_array = |result: &Value| f.is_array(*result);
        match f.op(kernel.inst) {
            Op::Permute { targets: updated, .. } | Op::Loop { init: updated, .. } => {
                for (&result, &old) in results.iter().zip(updated).filter(|(result, _)| is_array(result)) {
                    self.bind(result, self.value(old));
                    f.own_extents(result).for_each(|(axis, extent)| self.bind(extent, self.value(f.shape(old)[axis])));
                }
            }
            op => {
                if let Op::Compact { length, .. } = op {
                    self.bind(f.shape(results[0])[0], self.value(*length));
                }
                results.iter().copied().filter(is_array).for_each(|result| _ = self.allocate(result, Lanes::SCALAR));
            }
        }
        let mut arguments: Vec<Reg> = self.uniforms(&kernel.arguments);
        arguments.resize(arguments.len().max(kernel.returns.len()), self.i64(0));
        let words = self.words(&arguments);
        self.invoke(self.other_kernel(distance), words);
        for (&value, word) in kernel.returns.iter().zip(self.load_words(words, &self.types_of(&kernel.returns))) {
            self.bind(value, Val::Uniform(word));
        }
    }

    /// Hands a copy of `array` to the host. The kernel's own storage ends with it.
    pub(super) fn give_to_host(&self, array: Value) {
        let bytes = self.times(self.size(array), self.f.scalar(array).bytes() as i64);
        let status = self.service(Service::Give, self.int_type(32), &[self.uniform(array), bytes]);
        self.leave_if(self.non_zero(status));
    }
}
