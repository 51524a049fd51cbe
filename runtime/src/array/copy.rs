//! Copies one array to another, whatever their strides and wherever they are.

use super::strided::Nest;
use super::{Array, overlap};
use crate::context::Context;
use crate::error::Result;
use crate::executable::Control;
use crate::memory::{Pool, Route};
use crate::trace::{self, Activity};
use std::sync::{Arc, OnceLock};

/// The least that is worth handing to another thread.
const PIECE_BYTES: usize = 256 << 10;
/// The most that is copied between two polls for cancellation: by one thread, and by a device.
const HOST_PART_BYTES: usize = 2 << 20;
const DEVICE_PART_BYTES: usize = 128 << 20;

/// The run that a copy is part of. It lends its target's threads and spare host memory, and may be cancelled.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub target: &'a Context,
    pub control: &'a Control,
}

/// The arrays have the same shape and element type.
pub fn assign(to: &Array, from: &Array, run: Option<Run>) -> Result<()> {
    if to.layout().bytes() == 0 {
        return Ok(());
    }
    if overlap::between(to, from) {
        return via_host(to, from, run);
    }
    let (device, route) = match (to.device(), from.device()) {
        (None, None) => {
            return trace::span(Activity::Copy, format_args!("copy {}", to.layout()), || on_host(to, from, run));
        }
        (Some(device), None) if from.layout().is_dense() => (device, Route::FromHost),
        (None, Some(device)) if to.layout().is_dense() => (device, Route::ToHost),
        (Some(device), Some(_)) if to.location() == from.location() => (device, Route::Within),
        _ => return via_host(to, from, run),
    };
    let nest = Nest::new(to, from);
    if route != Route::Within && !(to.layout().is_dense() && from.layout().is_dense()) && !nest.is_plain() {
        // Elements cross densely, and the device rearranges them.
        return assign(to, &pack(from, device, run)?, run);
    }
    let mut transfer = |part: Nest| {
        poll(run)?;
        // SAFETY: the arrays are alive and disjoint, and the route was chosen by where they are.
        unsafe { part.transfer(device.allocator(), route) }
    };
    let (way, part_bytes) = match route {
        Route::FromHost => ("to", DEVICE_PART_BYTES),
        Route::ToHost => ("from", DEVICE_PART_BYTES),
        // A device's own memory is some thirty times as fast as its bus.
        Route::Within => ("on", 32 * DEVICE_PART_BYTES),
    };
    let name = format_args!("copy {} {way} the device", to.layout());
    trace::span(Activity::Copy, name, || nest.for_each_part(part_bytes, &mut transfer))
}

/// A dense copy of `array` in `pool`.
pub fn pack(array: &Array, pool: &Arc<Pool>, run: Option<Run>) -> Result<Array> {
    let packed = Array::allocate(pool, array.layout().packed())?;
    assign(&packed, array, run)?;
    Ok(packed)
}

fn poll(run: Option<Run>) -> Result<()> {
    run.map_or(Ok(()), |run| run.control.poll())
}

fn via_host(to: &Array, from: &Array, run: Option<Run>) -> Result<()> {
    let pool = run.map_or_else(Pool::host, |run| run.target.host_pool().clone());
    assign(to, &pack(from, &pool, run)?, run)
}

fn on_host(to: &Array, from: &Array, run: Option<Run>) -> Result<()> {
    let nest = Nest::new(to, from);
    let Some(Run { target, control }) = run else {
        // SAFETY, here and below: the arrays are alive, disjoint and on the host.
        unsafe { nest.copy() };
        return Ok(());
    };
    let copy = |piece: Nest| {
        piece.for_each_part(HOST_PART_BYTES, &mut |part| {
            control.poll()?;
            unsafe { part.copy() };
            Ok(())
        })
    };
    let pieces = (to.layout().bytes() / PIECE_BYTES).min(4 * target.threads());
    if pieces <= 1 {
        return copy(nest);
    }
    let failure = OnceLock::new();
    target.share(pieces, &|index| {
        if let Err(error) = copy(nest.piece(index, pieces)) {
            _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
