//! The targets of exported libraries. Libraries that name the same spec share one, and so its threads and its memory.

use super::Parts;
use super::description::Description;
use super::registry::Registry;
use crate::call::Callable;
use crate::capi::foreign::{acc_foreign_function, invoke};
use crate::context::Context;
use crate::error::Result;
use crate::fail;
use crate::foreign::Callback;
use crate::native::{Host, Isa, Kernels, Program};
use crate::plan::Plan;
use crate::process::module;
use crate::sched::Gang;
use crate::spec::{Kind, Spec};
use std::sync::Arc;
use std::{mem, ptr, slice};

pub struct Target {
    spec: String,
    host: Arc<Host>,
    context: Context,
    isa: Isa,
}

impl Target {
    pub fn named(spec: &str) -> Result<&'static Target> {
        static TARGETS: Registry<Target> = Registry::new();
        TARGETS.get_or_make(|target| target.spec == spec, || Target::open(spec))
    }

    fn open(text: &str) -> Result<Target> {
        let spec = Spec::parse(text)?;
        if spec.kind != Kind::Native || spec.random_schedules.is_some() {
            fail!(Unsupported, "this library was not exported with code for the target `{text}`");
        }
        let isa = spec.isa.unwrap_or_else(Isa::host);
        if !isa.runs_here() {
            fail!(
                Unsupported,
                "the target is set to {}, but this processor has only {}",
                isa.name(),
                Isa::host().name()
            );
        }
        // Workers and fork handlers run our code after a `dlclose`.
        module::keep_loaded();
        // A short call needs no threads, but a CPU that cannot be had is an error of the spec.
        let gang = if spec.cpus.is_some() { Gang::new(spec.gang()) } else { Gang::dormant(spec.gang()) }?;
        let host = Arc::new(Host::new(gang));
        let context = host.context();
        context.pool().limit_to(spec.memory.unwrap_or(usize::MAX));
        Ok(Target { spec: text.into(), host, context, isa })
    }

    /// # Safety
    /// `symbols` is the table that was exported with `description`.
    pub unsafe fn load(&self, description: &Description, symbols: *const usize, parts: &Parts) -> Result<Callable> {
        let version = description.versions.iter().find(|version| version.isa == self.isa);
        let version = version.expect("a library has code for each instruction set of its architecture");
        let mut plan = version.decode_plan();
        // SAFETY: the description says what the table holds.
        let entries = unsafe {
            self.link(&mut plan, &description.foreign, symbols);
            slice::from_raw_parts(symbols.add(version.first_kernel), plan.kernels.len()).to_vec()
        };
        (parts.enable_routines)(&self.host);
        let (stack_bytes, streaming_bytes) = (version.stack_bytes, version.streaming_bytes);
        let (kernels, profile) = (Kernels { entries, isa: self.isa, stack_bytes, streaming_bytes }, plan.profile());
        // SAFETY: the kernels were compiled for this plan, and are in the library that calls them.
        let program = unsafe { Program::new(self.host.clone(), Arc::new(plan), kernels, Arc::new(profile)) };
        let (name, signature) = (description.name.clone(), description.signature.clone());
        Ok(Callable::new(name, signature, Arc::new(program), self.context.clone()))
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
