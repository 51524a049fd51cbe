//! What the existence of an array says about its extents.
//!
//! Passes that add or move work keep it proportional to some array that exists. But an array of shape `[0, 10^12]`
//! exists too, and a pass along one of its rows would never end. So an extent counts as a bound only if those outside
//! it are positive, or are extents of the same work, which is then empty whenever the array is.

use crate::analysis::access::extent_of_index;
use crate::ir::{Function, Region, Value};

/// The leading extents of `shape` that bound some work in `place`, which has loops of the extents `own`.
pub fn bounding_extents<'a>(f: &Function, shape: &'a [Value], place: Region, own: &[Value]) -> &'a [Value] {
    for (axis, &extent) in shape.iter().enumerate() {
        if !own.contains(&extent) && !is_positive_in(f, extent, place) {
            return &shape[..=axis];
        }
    }
    shape
}

/// Whether `extent` is a positive constant, or that of a loop around `place`.
fn is_positive_in(f: &Function, extent: Value, place: Region) -> bool {
    let mut indices_around = f.ancestors(place).flat_map(|region| f.parameters(region));
    f.integer(extent).is_some_and(|constant| constant > 0)
        || indices_around.any(|&index| extent_of_index(f, index) == Some(extent))
}
