//! Copies one array to another, whatever their strides and wherever they are.

use super::strided::Nest;
use super::{Array, Target, overlap};
use crate::error::Result;
use crate::memory::{Pool, Route};
use crate::trace::{self, Activity};
use std::sync::Arc;

/// The least that is worth handing to another thread.
const PIECE_BYTES: usize = 256 << 10;

/// The arrays have the same shape and element type. A `target` lends its threads and its spare host memory.
pub fn assign(to: &Array, from: &Array, target: Option<&Target>) -> Result<()> {
    if to.layout().bytes() == 0 {
        return Ok(());
    }
    if overlap::between(to, from) {
        return via_host(to, from, target);
    }
    let (device, route) = match (to.device(), from.device()) {
        (None, None) => {
            trace::span(Activity::Copy, format_args!("copy {}", to.layout()), || on_host(to, from, target));
            return Ok(());
        }
        (Some(device), None) if from.layout().is_dense() => (device, Route::FromHost),
        (None, Some(device)) if to.layout().is_dense() => (device, Route::ToHost),
        (Some(device), Some(_)) if to.location() == from.location() => (device, Route::Within),
        _ => return via_host(to, from, target),
    };
    let nest = Nest::new(to, from);
    if route != Route::Within && !(to.layout().is_dense() && from.layout().is_dense()) && !nest.is_plain() {
        // Elements cross densely, and the device rearranges them.
        return assign(to, &pack(from, device, target)?, target);
    }
    // SAFETY: the arrays are alive and disjoint, and the route was chosen by where they are.
    let transfer = || unsafe { nest.transfer(device.allocator(), route) };
    let way = match route {
        Route::FromHost => "to",
        Route::ToHost => "from",
        Route::Within => "on",
    };
    trace::span(Activity::Copy, format_args!("copy {} {way} the device", to.layout()), transfer)
}

/// A dense copy of `array` in `pool`.
pub fn pack(array: &Array, pool: &Arc<Pool>, target: Option<&Target>) -> Result<Array> {
    let packed = Array::allocate(pool, array.layout().packed())?;
    assign(&packed, array, target)?;
    Ok(packed)
}

fn via_host(to: &Array, from: &Array, target: Option<&Target>) -> Result<()> {
    let pool = target.map_or_else(Pool::host, |target| target.host_pool().clone());
    assign(to, &pack(from, &pool, target)?, target)
}

fn on_host(to: &Array, from: &Array, target: Option<&Target>) {
    let nest = Nest::new(to, from);
    let pieces = target.map_or(1, |target| (to.layout().bytes() / PIECE_BYTES).min(4 * target.threads()));
    // SAFETY: the arrays are alive, disjoint and on the host.
    match target {
        Some(target) if pieces > 1 => {
            target.backend().share(pieces, &|index| unsafe { nest.piece(index, pieces).copy() })
        }
        _ => unsafe { nest.copy() },
    }
}
