//! A stable radix sort of the rows of an array.
//!
//! | Records | Method |
//! |---|---|
//! | up to about a hundred | `tiny`: count the keys that are less than each, in SIMD |
//! | as many as fit in the cache | `cached`: two or three counting passes over the leading bits, then sort the ties |
//! | the same, with AVX-512 and no payload | `arch::quicksort`: quicksort in vector registers |
//! | more | `long`: one pass through memory into buckets of the size above, chosen from a sample |
//!
//! A *record* is a key and its payload. Keys are compared through their *ordinals*, which are signed integers.

mod buckets;
mod cached;
mod key;
mod long;
mod records;
mod scatter;
#[cfg(test)]
mod tests;
mod tiny;

use crate::error::Result;
use crate::native::team::{Plain, Team};
use crate::plan::Column;
use crate::scalar::Scalar;
use key::{Bf16, Bool, F16, F32, F64, Key};
use records::Shared;
use std::ptr::NonNull;

/// Sorts each row by `keys`: ascending, stable, the zeros equal, NaN last. `payload` moves along. No bits change.
///
/// # Safety
/// Each pointer is aligned and valid for `rows * length` elements, and no `to` overlaps any of the others.
pub unsafe fn sort_rows(team: Team, rows: usize, length: usize, keys: Column, payload: Option<Column>) -> Result<()> {
    if rows == 0 || length == 0 {
        return Ok(());
    }
    let sort_for_payload = match keys.scalar {
        Scalar::Bool => with_payload::<Bool>,
        Scalar::I8 => with_payload::<i8>,
        Scalar::I16 => with_payload::<i16>,
        Scalar::I32 => with_payload::<i32>,
        Scalar::I64 => with_payload::<i64>,
        Scalar::U8 => with_payload::<u8>,
        Scalar::U16 => with_payload::<u16>,
        Scalar::U32 => with_payload::<u32>,
        Scalar::U64 => with_payload::<u64>,
        Scalar::F16 => with_payload::<F16>,
        Scalar::BF16 => with_payload::<Bf16>,
        Scalar::F32 => with_payload::<F32>,
        Scalar::F64 => with_payload::<F64>,
    };
    let sort = sort_for_payload(payload.map(|payload| payload.scalar.bytes()));
    // A missing payload is a column of `()`, which needs no memory.
    let nothing = NonNull::dangling().as_ptr();
    let payload = payload.unwrap_or(Column { from: nothing, to: nothing, ..keys });
    // SAFETY: the types are those of the columns, and the caller answers for the rest.
    unsafe { sort(team, rows, length, keys, payload) }
}

/// The sort for keys of type `K` and payloads of that size. Payloads are only moved, so their type does not matter.
fn with_payload<K: Key>(bytes: Option<usize>) -> unsafe fn(Team, usize, usize, Column, Column) -> Result<()> {
    match bytes {
        None => sort_typed::<K, ()>,
        Some(1) => sort_typed::<K, u8>,
        Some(2) => sort_typed::<K, u16>,
        Some(4) => sort_typed::<K, u32>,
        Some(_) => sort_typed::<K, u64>,
    }
}

/// # Safety
/// As for [`sort_rows`], and the columns hold `K` and `P`.
unsafe fn sort_typed<K: Key, P: Plain>(
    team: Team,
    rows: usize,
    length: usize,
    keys: Column,
    payload: Column,
) -> Result<()> {
    let from = Shared::<K, P>::new(keys.from.cast_mut(), payload.from.cast_mut(), rows * length);
    let to = Shared::new(keys.to, payload.to, rows * length);
    // SAFETY: nobody writes to `from`, and `to` is ours.
    unsafe { long::sort_rows(team, from.get(), to.get_mut(0..rows * length), length) }
}
