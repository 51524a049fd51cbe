//! The arrays that exported functions have allocated, until the caller gives each back by its address.

use crate::array::Array;
use crate::process::{fork, lock};
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;

static LENT: Mutex<BTreeMap<usize, Array>> = Mutex::new(BTreeMap::new());

/// Keeps `array` alive until [`take_back`] gets the address that this returns. For an empty array that is null.
pub fn lend(array: Array) -> *mut u8 {
    if array.layout().bytes() == 0 {
        return ptr::null_mut();
    }
    let data = array.data();
    fork::postponed(|| lock(&LENT).insert(data.addr(), array));
    data
}

/// Releases an array that was lent. Any address that is not lent is ignored.
pub fn take_back(data: *const u8) {
    drop(fork::postponed(|| lock(&LENT).remove(&data.addr())));
}
