//! The interpreter's arrays: dense, row-major, and checked at every access.

use crate::error::Result;
use crate::fail;
use crate::ir::{Constant, MAX_ELEMENTS, Scalar};
use crate::memory::{Buffer, Pool};
use smallvec::SmallVec;
use std::slice;
use std::sync::Arc;

/// A shape or an index.
pub type Axes = SmallVec<[i64; 4]>;

pub struct Array {
    scalar: Scalar,
    shape: Axes,
    size: usize,
    buffer: Buffer,
}

/// The number of elements in `shape`.
pub fn size(shape: &[i64]) -> Result<usize> {
    if shape.iter().any(|&extent| extent < 0) {
        fail!(Internal, "the shape {shape:?} has a negative extent that nothing checked");
    }
    let size = shape.iter().fold(1i64, |size, &extent| size.saturating_mul(extent));
    if size > MAX_ELEMENTS {
        fail!(Memory, "an array of shape {shape:?} is too large");
    }
    Ok(size as usize)
}

/// The index in `shape` of a row-major offset.
pub fn unflatten(offset: usize, shape: &[i64]) -> Axes {
    let mut index = Axes::from_slice(shape);
    let mut rest = offset as i64;
    for (i, &extent) in index.iter_mut().zip(shape).rev() {
        (*i, rest) = (rest % extent, rest / extent);
    }
    index
}

impl Array {
    pub fn zeroed(pool: &Arc<Pool>, scalar: Scalar, shape: &[i64]) -> Result<Self> {
        let size = size(shape)?;
        let buffer = pool.allocate((size * scalar.bytes()).max(1))?;
        // SAFETY: the buffer is new and has that many bytes.
        unsafe { buffer.as_ptr().write_bytes(0, size * scalar.bytes()) };
        Ok(Array { scalar, shape: shape.into(), size, buffer })
    }

    pub fn copy(&self, pool: &Arc<Pool>) -> Result<Self> {
        let mut copy = Array::zeroed(pool, self.scalar, &self.shape)?;
        copy.set_block(0, self);
        Ok(copy)
    }

    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the buffer is this array's alone, and `zeroed` initialised this much of it.
        unsafe { slice::from_raw_parts(self.buffer.as_ptr(), self.size * self.scalar.bytes()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `bytes`.
        unsafe { slice::from_raw_parts_mut(self.buffer.as_ptr(), self.size * self.scalar.bytes()) }
    }

    /// The offset of an element, given an index per axis or the offset itself.
    pub fn locate(&self, index: &[i64]) -> Result<usize> {
        let flat = [self.size as i64];
        let shape = if index.len() == 1 { &flat } else { self.shape() };
        if !index.iter().zip(shape).all(|(i, &extent)| (0..extent).contains(i)) {
            fail!(Internal, "the unchecked index {index:?} is outside the shape {:?}", self.shape);
        }
        Ok(index.iter().zip(shape).fold(0, |outer, (i, extent)| outer * extent + i) as usize)
    }

    pub fn get(&self, offset: usize) -> Constant {
        let width = self.scalar.bytes();
        Constant::from_bytes(self.scalar, &self.bytes()[offset * width..][..width])
    }

    pub fn set(&mut self, offset: usize, value: Constant) {
        let width = self.scalar.bytes();
        self.bytes_mut()[offset * width..][..width].copy_from_slice(&value.to_bytes());
    }

    /// Writes the `k`-th of the equal blocks that make up this array.
    pub fn set_block(&mut self, k: usize, block: &Array) {
        let bytes = block.bytes();
        self.bytes_mut()[k * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Keeps the first `length` elements of a vector.
    pub fn truncate(&mut self, length: usize) {
        self.size = self.size.min(length);
        self.shape[0] = self.size as i64;
    }
}
