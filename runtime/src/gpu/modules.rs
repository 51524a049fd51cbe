//! Modules that the driver compiles in the background. A launch waits only for its own.

use super::convention::BLOCK;
use super::driver::{Entry, Gpu, Module};
use super::resources::Resources;
use super::text::{EntryPoint, ModuleText, ProgramText};
use crate::error::Result;
use crate::process::{fork, thread};
use crate::trace::{self, Activity};
use once_cell::sync::OnceCell;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

pub struct LazyModule {
    gpu: Arc<Gpu>,
    source: ModuleText,
    loaded: OnceCell<Loaded>,
}

pub(super) struct Loaded {
    entries: Vec<(EntryPoint, Entry)>,
    _module: Module,
}

impl Loaded {
    /// The most blocks of any entry that the device can run at once.
    pub fn most_resident_blocks(&self) -> i64 {
        self.entries.iter().map(|(_, entry)| entry.resident_blocks.into()).max().unwrap_or(1)
    }

    pub fn entry(&self, wanted: EntryPoint) -> Entry {
        let found = self.entries.iter().find(|(entry_point, _)| *entry_point == wanted);
        found.expect("a recipe launches only what its skeleton has emitted").1
    }
}

impl LazyModule {
    pub fn new(resources: &Resources, source: ModuleText) -> LazyModule {
        LazyModule { gpu: resources.gpu.clone(), source, loaded: OnceCell::new() }
    }

    pub fn source(&self) -> &ModuleText {
        &self.source
    }

    /// A failure is not remembered, so one in the background is met again by the launch.
    pub(super) fn load(&self) -> Result<&Loaded> {
        self.loaded.get_or_try_init(|| trace::span(Activity::Build, "compile PTX", || self.compile()))
    }

    fn compile(&self) -> Result<Loaded> {
        let text = CString::new(self.source.text.as_str()).expect("PTX has no NUL");
        let module = Module::load(&self.gpu, &text)?;
        let mut entries = Vec::new();
        for &entry_point in &self.source.entry_points {
            entries.push((entry_point, module.entry(entry_point.symbol(), BLOCK as u32)?));
        }
        Ok(Loaded { entries, _module: module })
    }
}

/// The modules of one program, and the thread that loads them.
pub struct Modules {
    all: Vec<Arc<LazyModule>>,
    /// It is cleared to stop the loader after its current module.
    is_wanted: Arc<AtomicBool>,
    loader: Option<JoinHandle<()>>,
    /// Tells whether this is a forked child, in which the loader does not exist.
    generation: usize,
}

impl Modules {
    /// Starts to load the versions that suit the device. `module_for` may give a module that other programs have too.
    pub fn new(
        resources: &Resources,
        text: &ProgramText,
        module_for: impl Fn(&ModuleText) -> Result<Arc<LazyModule>>,
    ) -> Result<Modules> {
        let versions = text.versions_for(resources.architecture())?;
        let distinct: Vec<Arc<LazyModule>> = versions.into_iter().map(module_for).collect::<Result<_>>()?;
        let all = text.module_of.iter().map(|&place| distinct[place].clone()).collect();
        let is_wanted = Arc::new(AtomicBool::new(true));
        let loader = load_in_background(distinct, is_wanted.clone());
        Ok(Modules { all, is_wanted, loader, generation: fork::generation() })
    }

    /// The module of each kernel, and then that of each sort.
    pub fn all(&self) -> &[Arc<LazyModule>] {
        &self.all
    }
}

/// If no thread can be started, each module is loaded by its first launch.
fn load_in_background(modules: Vec<Arc<LazyModule>>, is_wanted: Arc<AtomicBool>) -> Option<JoinHandle<()>> {
    if modules.iter().all(|module| module.loaded.get().is_some()) {
        return None;
    }
    let load = move || {
        for module in modules {
            if is_wanted.load(Relaxed) {
                let _ = module.load();
            }
        }
    };
    thread::spawn("accel-ptx", load).ok()
}

impl Drop for Modules {
    fn drop(&mut self) {
        self.is_wanted.store(false, Relaxed);
        match self.loader.take() {
            Some(loader) if self.generation == fork::generation() => _ = loader.join(),
            inherited => std::mem::forget(inherited),
        }
    }
}
