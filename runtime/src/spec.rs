//! Target specs, such as `native:threads=4,memory=2G`.

use crate::error::Result;
use crate::fail;
use crate::isa::Isa;
use crate::process::environment;
use crate::sched::{self, MAX_THREADS, Schedule};
use crate::settings::{Setter, Setting, apply, choose};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const THREADS_VARIABLE: &str = "ACCELERATE_LLVM_NATIVE_THREADS";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Native,
    Ptx,
    Interp,
}

/// What `native:threads=4,memory=2G` says.
#[derive(Debug)]
pub struct Spec {
    pub kind: Kind,
    pub memory: Option<usize>,
    pub threads: Option<usize>,
    pub cpus: Option<Vec<usize>>,
    pub schedule: Schedule,
    pub isa: Option<Isa>,
    /// The seed, if schedules are to be chosen by chance.
    pub random_schedules: Option<u64>,
    pub device: i32,
    /// A GPU's architecture, such as 90 for `sm_90`. If it is given, programs are only built, and no device is opened.
    pub architecture: Option<u32>,
}

impl Spec {
    pub fn parse(text: &str) -> Result<Spec> {
        let (name, settings) = text.split_once(':').unwrap_or((text, ""));
        let kind = choose("back end", name, &[("native", Kind::Native), ("ptx", Kind::Ptx), ("interp", Kind::Interp)])?;

        let mut spec = Spec {
            kind,
            memory: None,
            threads: None,
            cpus: None,
            schedule: Schedule::Steal,
            isa: None,
            random_schedules: None,
            device: 0,
            architecture: None,
        };
        apply(&mut spec, "setting", settings, keys_of(kind))?;
        if let (Some(threads), Some(cpus)) = (spec.threads, &spec.cpus)
            && threads != cpus.len()
        {
            fail!(Argument, "`threads` is {threads}, but `cpus` names {}, and each gets one worker", cpus.len());
        }
        if spec.architecture.is_some() && spec.device != 0 {
            fail!(Argument, "`architecture` makes a target without a device, so `device` cannot be given too");
        }
        Ok(spec)
    }

    /// The configuration of a native target's gang.
    pub fn gang(&self) -> sched::Config {
        let threads = self.threads.or(self.cpus.as_ref().map(Vec::len)).unwrap_or_else(default_threads);
        sched::Config { threads, cpus: self.cpus.clone(), schedule: self.schedule }
    }
}

/// The keys that a kind of target takes, in the order in which an error message lists them.
fn keys_of(kind: Kind) -> &'static [(&'static str, Setter<Spec>)] {
    match kind {
        Kind::Native => &[
            ("threads", set_threads),
            ("cpus", set_cpus),
            ("schedule", set_schedule),
            ("isa", set_isa),
            ("memory", set_memory),
            ("random_schedules", set_random_schedules),
        ],
        Kind::Ptx => &[("device", set_device), ("memory", set_memory), ("architecture", set_architecture)],
        Kind::Interp => &[("memory", set_memory)],
    }
}

fn set_threads(spec: &mut Spec, setting: Setting) -> Result<()> {
    spec.threads = Some(setting.integer(1, MAX_THREADS)?);
    Ok(())
}

fn set_cpus(spec: &mut Spec, setting: Setting) -> Result<()> {
    spec.cpus = Some(setting.cpus()?);
    Ok(())
}

fn set_schedule(spec: &mut Spec, setting: Setting) -> Result<()> {
    let choices = [("steal", Schedule::Steal), ("static", Schedule::Static), ("sequential", Schedule::Sequential)];
    spec.schedule = setting.one_of(&choices)?;
    Ok(())
}

fn set_isa(spec: &mut Spec, setting: Setting) -> Result<()> {
    spec.isa = Some(setting.one_of(&Isa::NAMED)?);
    Ok(())
}

fn set_memory(spec: &mut Spec, setting: Setting) -> Result<()> {
    spec.memory = Some(setting.size()?);
    Ok(())
}

fn set_random_schedules(spec: &mut Spec, setting: Setting) -> Result<()> {
    spec.random_schedules = Some(setting.integer(0, i32::MAX as usize)? as u64);
    Ok(())
}

fn set_device(spec: &mut Spec, setting: Setting) -> Result<()> {
    spec.device = setting.integer(0, i32::MAX as usize)? as i32;
    Ok(())
}

fn set_architecture(spec: &mut Spec, setting: Setting) -> Result<()> {
    spec.architecture = Some(setting.gpu_architecture()?);
    Ok(())
}

fn default_threads() -> usize {
    static WARNED: AtomicBool = AtomicBool::new(false);
    let Some(value) = std::env::var_os(THREADS_VARIABLE) else { return sched::available_cpus() };
    if let Some(threads) = value.to_str().and_then(|text| text.trim().parse::<NonZeroUsize>().ok()) {
        return threads.get().min(MAX_THREADS);
    }
    let threads = sched::available_cpus();
    if !WARNED.swap(true, Relaxed) {
        environment::warn(format_args!("{THREADS_VARIABLE}={value:?} is not a positive integer; using {threads}"));
    }
    threads
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn case_and_spaces_do_not_matter_except_in_names() {
        let spec = Spec::parse(" Native : CPUs = 0-2 + 8, Schedule=STATIC ,memory=2g,").unwrap();
        assert_eq!((spec.kind, spec.cpus, spec.memory), (Kind::Native, Some(vec![0, 1, 2, 8]), Some(2 << 30)));
        assert!(matches!(spec.schedule, Schedule::Static));
        assert_eq!(Spec::parse("ptx:device=1").unwrap().device, 1);
        assert_eq!(Spec::parse("ptx:architecture=SM_120").unwrap().architecture, Some(120));
    }

    #[test]
    fn a_mistake_is_told_what_is_valid() {
        for (spec, hint) in [
            ("cuda", "`native`, `ptx`, `interp`"),
            ("", "`native`"),
            ("native:thread=2", "`threads`, `cpus`, `schedule`, `isa`, `memory`"),
            ("interp:threads=2", "are `memory`"),
            ("native:threads", "has no value"),
            ("native:threads=0", "from 1 to"),
            ("native:threads=99999999999999999999", "from 1 to"),
            ("native:cpus=3-1", "0-3+8"),
            ("native:cpus=0-99999999999", "0-3+8"),
            ("native:cpus=0-3+2", "each CPU once"),
            ("native:cpus=0-3,threads=2", "names 4"),
            ("native:schedule=guided", "`steal`, `static`, `sequential`"),
            ("ptx:device=-1", "from 0 to"),
            ("ptx:memory=0", "`2G`"),
            ("ptx:architecture=90", "`sm_90`"),
            ("ptx:architecture=sm_61", "`sm_70` or later"),
            ("ptx:architecture=sm_90,device=1", "without a device"),
        ] {
            let error = Spec::parse(spec).unwrap_err();
            assert!(error.kind == ErrorKind::Argument && error.message.contains(hint), "{spec}: {error}");
        }
    }
}
