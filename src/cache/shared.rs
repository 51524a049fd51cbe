//! Values that are made once for all who ask at the same time, and live only as long as someone holds them.

use crate::error::Result;
use crate::process::fork::PerProcess;
use crate::process::lock;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

pub struct Shared<K, V>(PerProcess<Mutex<HashMap<K, Slot<V>>>>);

/// Locked while its value is being made.
type Slot<V> = Arc<Mutex<Weak<V>>>;

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Shared(PerProcess::default())
    }
}

impl<K: Eq + Hash, V> Shared<K, V> {
    /// Failures are not remembered: the next in line tries again.
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let slot = {
            let mut slots = lock(self.0.get());
            // Removing the dead entries only when the table would grow keeps the amortised cost of a call constant.
            if slots.len() == slots.capacity() {
                slots.retain(|_, slot| Arc::strong_count(slot) > 1 || lock(slot).strong_count() > 0);
                let live = slots.len();
                slots.reserve(live);
            }
            slots.entry(key).or_default().clone()
        };
        let mut current = lock(&slot);
        if let Some(value) = current.upgrade() {
            return Ok(value);
        }
        let value = Arc::new(make()?);
        *current = Arc::downgrade(&value);
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    #[test]
    fn concurrent_requests_make_one_value_which_dies_with_its_last_user() {
        let (shared, made) = (Shared::default(), AtomicUsize::new(0));
        let request = || shared.get_or_make("key", || Ok(made.fetch_add(1, Relaxed))).unwrap();
        let values =
            std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(request)).map(|user| user.join().unwrap()));
        assert!(values.iter().all(|value| Arc::ptr_eq(value, &values[0])));
        drop(values);
        assert_eq!(*request(), 1);
    }

    #[test]
    fn dead_entries_do_not_pile_up() {
        let shared = Shared::default();
        for key in 0..1000 {
            shared.get_or_make(key, || Ok(())).unwrap();
        }
        assert!(lock(shared.0.get()).len() < 10);
    }
}
