//! A sort inside an element function calls the library, which shares a long one among the threads.

use super::Skeleton;
use crate::ir::{Inst, Value};
use crate::llvm::Lanes;
use accel_runtime::native::services::Service;

impl Skeleton<'_> {
    pub(super) fn sort(&self, inst: Inst, keys: Value) {
        let f = self.f;
        let columns = f.op(inst).operands();
        let extents = self.uniforms(f.shape(keys));
        let (&length, outer) = extents.split_last().expect("the keys are an array");
        // Each column is described by three words: its type, its source and its destination.
        let mut words = Vec::new();
        for (&from, &to) in columns.iter().zip(f.results(inst)) {
            words.extend([self.i64(f.scalar(from) as i64), self.uniform(from), self.allocate(to, Lanes::SCALAR).reg()]);
        }
        let arguments = [self.product(outer), length, self.words(&words), self.i64(columns.len() as i64)];
        self.fallible_service(Service::Sort, &arguments);
    }
}
