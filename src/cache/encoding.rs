//! Values as the bytes of an entry. Only the build of the library that wrote them reads them, so they have no version.

use crate::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("each of our sequences knows its length")
}

/// What was a `Vec<u8>` can be read as a `&[u8]`, which copies nothing.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|cause| Error::new(ErrorKind::Internal, format!("cannot read what the cache has: {cause}")))
}
