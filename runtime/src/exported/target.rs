//! The targets of exported libraries. Libraries that name the same spec share one, and so its threads and its memory.

use super::description::Description;
use super::registry::Registry;
use super::{Parts, cpu};
use crate::call::Callable;
use crate::capi::foreign::{acc_foreign_function, invoke};
use crate::context::Context;
use crate::error::Result;
use crate::executable::Executable;
use crate::foreign::Callback;
use crate::plan::Plan;
use crate::process::module;
use crate::spec::{Kind, Spec};
use std::sync::Arc;
use std::{mem, ptr};

/// The CPU's cores or a GPU.
pub trait Processor: Send + Sync {
    fn context(&self) -> Context;

    /// Makes the version of a function that suits it. `link` gives a plan its foreign functions.
    ///
    /// # Safety
    /// `symbols` is the table that was exported with `description`.
    unsafe fn load(
        &self,
        description: &Description,
        symbols: *const usize,
        link: &dyn Fn(&mut Plan),
    ) -> Result<Arc<dyn Executable>>;
}

pub struct Target {
    spec: String,
    processor: Box<dyn Processor>,
    context: Context,
}

impl Target {
    /// `spec` is one that `parts` can run.
    pub fn named(spec: &str, parts: &Parts) -> Result<&'static Target> {
        static TARGETS: Registry<Target> = Registry::new();
        TARGETS.get_or_make(|target| target.spec == spec, || Target::open(spec, parts))
    }

    fn open(text: &str, parts: &Parts) -> Result<Target> {
        let spec = Spec::parse(text)?;
        // Workers, and the handlers for `fork` and `exit`, run our code after a `dlclose`.
        module::keep_loaded();
        let processor = if spec.kind == Kind::Ptx { (parts.open_gpu)(&spec) } else { cpu::open(&spec, parts) }?;
        let context = processor.context();
        context.pool().limit_to(spec.memory.unwrap_or(usize::MAX));
        Ok(Target { spec: text.into(), processor, context })
    }

    /// # Safety
    /// `symbols` is the table that was exported with `description`.
    pub unsafe fn load(&self, description: &Description, symbols: *const usize) -> Result<Callable> {
        // SAFETY, for both: the caller's promise, and the table starts with the foreign functions.
        let link = |plan: &mut Plan| unsafe { self.link(plan, &description.foreign, symbols) };
        let executable = unsafe { self.processor.load(description, symbols, &link) }?;
        Ok(Callable::new(description.name.clone(), description.signature.clone(), executable, self.context.clone()))
    }

    /// # Safety
    /// `functions` has the address of an [`acc_foreign_function`] for each of `names`.
    unsafe fn link(&self, plan: &mut Plan, names: &[String], functions: *const usize) {
        let location = self.context.location();
        plan.set_callbacks(|name| {
            let place = names.iter().position(|known| known == name)?;
            // SAFETY, for both: the caller's promise, and the header tells the host that it gets no user data.
            let function = unsafe { mem::transmute::<usize, acc_foreign_function>(*functions.add(place)) };
            Some(Callback(Arc::new(move |call| unsafe { invoke(function, ptr::null_mut(), call, location) })))
        });
    }
}
