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
/// More pieces for each thread would balance the load better, but each has its own overhead.
const PIECES_PER_THREAD: usize = 4;
/// The most that one thread copies between two polls for cancellation.
const HOST_PART_BYTES: usize = 2 << 20;
/// The same for a copy to or from a device.
const BUS_PART_BYTES: usize = 128 << 20;
/// The same within a device, whose own memory is some thirty times as fast as its bus.
const DEVICE_PART_BYTES: usize = 32 * BUS_PART_BYTES;

/// The run that a copy is part of. It lends its target's threads and spare host memory, and may be cancelled.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub target: &'a Context,
    pub control: &'a Control,
}

/// Copies the elements of `from` to `to`. The arrays have the same shape and element type, and may overlap.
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
    let are_both_dense = to.layout().is_dense() && from.layout().is_dense();
    if route != Route::Within && !are_both_dense && !nest.is_simple_transfer() {
        // The elements cross the bus as a dense array, and the device rearranges them on its side.
        return assign(to, &pack(from, device, run)?, run);
    }
    let mut transfer = |part: Nest| {
        poll(run)?;
        // SAFETY: the arrays are alive and disjoint, and the route was chosen by where they are.
        unsafe { part.transfer(device.allocator(), route) }
    };
    let (way, part_bytes) = match route {
        Route::FromHost => ("to", BUS_PART_BYTES),
        Route::ToHost => ("from", BUS_PART_BYTES),
        Route::Within => ("on", DEVICE_PART_BYTES),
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

/// Copies through a dense temporary array on the host.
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
    let pieces = (to.layout().bytes() / PIECE_BYTES).min(PIECES_PER_THREAD * target.threads());
    if pieces <= 1 {
        return copy(nest);
    }
    let failure = OnceLock::new();
    target.for_each_in_parallel(pieces, &|index| {
        if let Err(error) = copy(nest.piece(index, pieces)) {
            _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
