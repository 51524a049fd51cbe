//! A list that only grows, and whose items last as long as the process.
//!
//! It takes no lock, so a `fork` cannot leave it locked, and it starts as a null pointer, so C can define one.

use crate::error::Result;
use std::iter;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

#[repr(transparent)]
pub struct Registry<T>(AtomicPtr<Node<T>>);

struct Node<T> {
    item: T,
    next: *mut Node<T>,
}

impl<T: Send + Sync + 'static> Registry<T> {
    pub const fn new() -> Self {
        Registry(AtomicPtr::new(ptr::null_mut()))
    }

    /// The item that `is_wanted`, which is made if there is none. Of threads that make it at once, the first wins.
    #[inline]
    pub fn get_or_make(&self, is_wanted: impl Fn(&T) -> bool, make: impl Fn() -> Result<T>) -> Result<&'static T> {
        loop {
            let first = self.0.load(Acquire);
            // SAFETY: a node that is in the list is never changed or freed.
            let mut nodes = iter::successors(unsafe { first.as_ref() }, |node| unsafe { node.next.as_ref() });
            if let Some(node) = nodes.find(|node| is_wanted(&node.item)) {
                return Ok(&node.item);
            }
            let fresh = Box::into_raw(Box::new(Node { item: make()?, next: first }));
            if self.0.compare_exchange(first, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
