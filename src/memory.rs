//! Storage for arrays.

use crate::error::Result;
use std::sync::Arc;

/// Hands out buffers.
pub struct Pool;

/// Storage that starts on a cache line.
pub struct Buffer(Vec<Line>);

#[derive(Clone)]
#[repr(align(64))]
struct Line(#[allow(dead_code)] [u8; 64]);

impl Pool {
    pub fn host() -> Arc<Pool> {
        Arc::new(Pool)
    }

    /// The contents are unspecified.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        Ok(Buffer(vec![Line([0; 64]); bytes.div_ceil(64)]))
    }
}

impl Buffer {
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr() as *mut u8
    }

    /// At least the bytes that were asked for.
    pub fn capacity(&self) -> usize {
        self.0.len() * 64
    }
}
