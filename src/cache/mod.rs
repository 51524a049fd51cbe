//! Compiles each piece of code once: a target shares it between its programs, and the disk keeps it between processes.

mod build_id;
mod disk;
mod entry;
mod key;
mod shared;
#[cfg(test)]
mod tests;

pub use entry::{join, split};
pub use key::bytes_of;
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
