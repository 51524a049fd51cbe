//! Compiles each piece of code once: a target shares it between its programs, and the disk keeps it between processes.
//!
//! A build looks twice. The [`Store`] has the optimised IR of a source and its plan, which saves the front end and the
//! passes. The [`Cache`] has the code of an optimised IR, so it also serves a source whose comments have changed. Any
//! entry may be missing or damaged, and is then made again.

mod build_id;
mod disk;
mod encoding;
mod entry;
mod key;
mod shared;
#[cfg(test)]
mod tests;

pub use encoding::{decode, encode};
pub use entry::{join, split};
pub use key::{Recorder, bytes_of};
pub use shared::Shared;

use crate::error::Result;
use crate::trace::{self, Activity};
use disk::Disk;
use std::hash::Hash;
use std::sync::Arc;

/// One target's loaded code. Each `T` is dropped with its last user.
pub struct Cache<T> {
    loaded: Shared<Vec<u8>, T>,
    disk: Option<Disk>,
}

impl<T> Cache<T> {
    /// Uses the folder that `ACCEL_CACHE_DIR` names now.
    pub fn from_environment() -> Self {
        Cache { loaded: Shared::default(), disk: Disk::from_environment() }
    }

    /// What `load` makes of the bytes that `compile` gives, with as few calls of each as possible.
    ///
    /// `key` must hold all that the bytes depend on, such as the optimised IR and the processor. The library's own
    /// build is added here. Those who ask for one key at once wait for the first, and failures are not remembered.
    pub fn get(
        &self,
        key: &(impl Hash + ?Sized),
        compile: impl FnOnce() -> Result<Vec<u8>>,
        load: impl Fn(&[u8]) -> Result<T>,
    ) -> Result<Arc<T>> {
        let key = key::bytes_of(key);
        self.loaded.get_or_make(key.clone(), || {
            let load = |code: &[u8]| trace::span(Activity::Build, "load", || load(code));
            if let Some(code) = self.disk.as_ref().and_then(|disk| disk.read(&key))
                && let Ok(loaded) = load(&code)
            {
                return Ok(loaded);
            }
            let code = trace::span(Activity::Build, "generate code", compile)?;
            let loaded = load(&code)?;
            if let Some(disk) = &self.disk {
                // Whatever went wrong costs only a later recompile.
                let _ = disk.write(&key, &code);
            }
            Ok(loaded)
        })
    }
}

/// Bytes that are kept on the disk alone, beside the code.
pub struct Store(Disk);

impl Store {
    /// Uses the folder that `ACCEL_CACHE_DIR` names now, if any.
    pub fn from_environment() -> Option<Store> {
        Disk::from_environment().map(Store)
    }

    /// `key` must hold all that the bytes depend on, apart from the library's own build.
    pub fn read(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.read(key)
    }

    /// Whatever goes wrong costs only the work of making the bytes again.
    pub fn write(&self, key: &[u8], bytes: &[u8]) {
        let _ = self.0.write(key, bytes);
    }
}
