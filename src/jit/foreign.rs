//! The foreign functions that the host has registered for a target.

use crate::ir::Callback;
use crate::process::{fork, lock};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex};

/// The functions at one moment. A build sees one of these throughout.
#[derive(Clone, Default)]
pub struct Functions {
    /// Counts the changes so far.
    pub version: u64,
    pub by_name: FxHashMap<String, Callback>,
}

#[derive(Default)]
pub struct Registry(Mutex<Arc<Functions>>);

impl Registry {
    pub fn current(&self) -> Arc<Functions> {
        self.locked(|functions| functions.clone())
    }

    /// Replaces or, without a callback, removes the function of that name.
    pub fn set(&self, name: &str, callback: Option<Callback>) {
        let replaced = self.locked(|functions| {
            let mut changed = Functions { version: functions.version + 1, by_name: functions.by_name.clone() };
            match callback {
                Some(callback) => changed.by_name.insert(name.into(), callback),
                None => changed.by_name.remove(name),
            };
            std::mem::replace(functions, Arc::new(changed))
        });
        // This may run the host's destructor, which is free to call us.
        drop(replaced);
    }

    fn locked<T>(&self, work: impl FnOnce(&mut Arc<Functions>) -> T) -> T {
        fork::postponed(|| work(&mut lock(&self.0)))
    }
}
