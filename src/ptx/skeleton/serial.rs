//! One thread does it all: a sequential loop, or a fold of tuples too wide to pass between threads.

use super::{Operands, Skeleton};
use crate::ir::{Inst, Op};
use crate::llvm::Lanes;
use crate::ptx::code::ModuleBuilder;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::{EntryPoint, Extents};

pub struct Serial(pub Inst);

impl Skeleton for Serial {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry(EntryPoint::Serial, |t, ()| {
            t.leave_if(t.non_zero(t.thread()));
            let (arrays, scalars): (Vec<_>, Vec<_>) =
                t.f.results(self.0).iter().partition(|&&result| t.f.is_array(result));
            if let Op::Fold { .. } = t.f.op(self.0) {
                for array in arrays {
                    t.set_destination(array, t.uniform(array));
                }
            }
            t.inst(self.0, Lanes::SCALAR);
            t.store_scalar_results(&t.uniforms(&scalars));
        });
    }

    fn recipe(&self, _operands: &Operands) -> Recipe {
        Recipe::Serial(Extents::default())
    }

    fn describe(&self) -> String {
        "one thread".into()
    }
}
