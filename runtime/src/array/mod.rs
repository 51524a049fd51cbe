//! Arrays: a layout over some memory, and whatever keeps that alive.

pub(crate) mod copy;
mod layout;
pub(crate) mod overlap;
mod strided;

pub use layout::Layout;

use crate::context::Context;
use crate::error::Result;
use crate::executable::Dense;
use crate::fail;
use crate::memory::{Location, Pool};
use crate::signature::Element;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

/// Anything whose drop releases an array's memory.
pub type Owner = Arc<dyn Send + Sync>;

/// A view of elements. Clones and slices share them.
///
/// As with a file, reads and writes through different views are not ordered unless the caller orders them.
#[derive(Clone)]
pub struct Array {
    data: *mut u8,
    layout: Layout,
    /// The pool through which memory that is not the host's is reached.
    device: Option<Arc<Pool>>,
    _owner: Option<Owner>,
    is_read_only: bool,
}

// SAFETY: the elements belong to no thread, and no reference to them is ever made.
unsafe impl Send for Array {}
unsafe impl Sync for Array {}

impl Array {
    /// A view of host memory, or of the memory of `target`.
    ///
    /// # Safety
    /// Every element is valid for as long as the array or a view of it is used.
    pub unsafe fn wrap(layout: Layout, data: *mut u8, target: Option<&Context>) -> Result<Array> {
        if layout.bytes() > 0 {
            let (reach, alignment) = (layout.reach(), layout.alignment());
            if data.is_null() {
                fail!(Argument, "the data of a {layout} array is NULL");
            }
            if !data.addr().is_multiple_of(alignment) {
                fail!(Argument, "{} data must be aligned to {alignment} bytes, but is at {data:p}", layout.element());
            }
            if [reach.start, reach.end].iter().any(|&offset| data.addr().checked_add_signed(offset).is_none()) {
                fail!(Argument, "the strides {:?} lead from {data:p} out of the address space", layout.strides());
            }
        }
        Ok(Array::over(layout, data, target.map(Context::pool), None))
    }

    /// A new array on `target`, with a copy of the dense `data`, or zeroed.
    pub fn create(target: &Context, element: Element, shape: &[i64], data: Option<&[u8]>) -> Result<Array> {
        let array = Array::allocate(target.pool(), Layout::dense(element, shape)?)?;
        match data {
            Some(data) => array.write(data)?,
            // SAFETY: the array is dense, and from this pool.
            None => unsafe { target.pool().allocator().zero(array.data, array.layout.bytes())? },
        }
        Ok(array)
    }

    /// A new array whose contents are unspecified. `layout` must be dense.
    pub(crate) fn allocate(pool: &Arc<Pool>, layout: Layout) -> Result<Array> {
        let buffer = pool.allocate(layout.bytes())?;
        Ok(Array::over(layout, buffer.as_ptr(), Some(pool), Some(Arc::new(buffer))))
    }

    /// Takes over what a run has made.
    pub(crate) fn adopt(pool: &Arc<Pool>, element: Element, rank: usize, result: Dense) -> Result<Array> {
        let layout = Layout::dense(element, &result.shape[..rank])?;
        Ok(Array::over(layout, result.data, Some(pool), result.owner.map(|buffer| buffer as Owner)))
    }

    pub(crate) fn over(layout: Layout, data: *mut u8, pool: Option<&Arc<Pool>>, owner: Option<Owner>) -> Array {
        // Slices and `memcpy` want an aligned pointer that is not null, even for no bytes.
        let data = if layout.bytes() == 0 { ptr::dangling_mut::<u128>().cast() } else { data };
        let device = pool.filter(|pool| pool.location() != Location::Host).cloned();
        Array { data, layout, device, _owner: owner, is_read_only: false }
    }

    /// Ties the life of wrapped memory to the array's.
    pub fn owned_by(self, owner: Owner, is_read_only: bool) -> Array {
        Array { _owner: Some(owner), is_read_only, ..self }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The element whose indices are all zero.
    pub fn data(&self) -> *mut u8 {
        self.data
    }

    pub fn location(&self) -> Location {
        self.device.as_ref().map_or(Location::Host, |pool| pool.location())
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    pub fn device(&self) -> Option<&Arc<Pool>> {
        self.device.as_ref()
    }

    /// The addresses between which all elements lie.
    pub(crate) fn span(&self) -> Range<usize> {
        let reach = self.layout.reach();
        self.data.addr().wrapping_add_signed(reach.start)..self.data.addr().wrapping_add_signed(reach.end)
    }

    /// The block of extents `shape` whose first element is at `start`.
    pub fn slice(&self, start: &[i64], shape: &[i64]) -> Result<Array> {
        let whole = &self.layout;
        if start.len() != whole.rank() || shape.len() != whole.rank() {
            fail!(Argument, "a slice of a {whole} array needs {} starts and extents", whole.rank());
        }
        let fits = |axis: usize| start[axis] >= 0 && shape[axis] <= whole.shape()[axis] - start[axis];
        if !(0..whole.rank()).all(fits) {
            fail!(Bounds, "a slice of shape {shape:?} at {start:?} does not fit in the shape {:?}", whole.shape());
        }
        let layout = Layout::new(whole.element(), shape, Some(whole.strides()))?;
        let mut data = self.data;
        if layout.bytes() > 0 {
            let elements: i64 = start.iter().zip(whole.strides()).map(|(index, stride)| index * stride).sum();
            data = data.wrapping_offset(elements as isize * whole.element().bytes() as isize);
        }
        Ok(Array { data, layout, ..self.clone() })
    }

    /// Copies the elements out, in row-major order.
    pub fn read(&self, buffer: &mut [u8]) -> Result<()> {
        // SAFETY: the slice is valid.
        unsafe { self.read_raw(buffer.as_mut_ptr(), buffer.len()) }
    }

    /// Copies the elements in, in row-major order.
    pub fn write(&self, buffer: &[u8]) -> Result<()> {
        // SAFETY: the slice is valid.
        unsafe { self.write_raw(buffer.as_ptr(), buffer.len()) }
    }

    /// [`Self::read`] for a buffer that may overlap the array.
    ///
    /// # Safety
    /// The bytes are valid host memory.
    pub unsafe fn read_raw(&self, buffer: *mut u8, bytes: usize) -> Result<()> {
        copy::assign(&self.view_of_buffer(buffer, bytes)?, self, None)
    }

    /// [`Self::write`] for a buffer that may overlap the array.
    ///
    /// # Safety
    /// The bytes are valid host memory.
    pub unsafe fn write_raw(&self, buffer: *const u8, bytes: usize) -> Result<()> {
        if let Some(reason) = self.why_unwritable() {
            fail!(Argument, "the array {reason}");
        }
        copy::assign(self, &self.view_of_buffer(buffer.cast_mut(), bytes)?, None)
    }

    /// Views a host buffer as a dense array with the shape and the element type of this one.
    fn view_of_buffer(&self, buffer: *mut u8, bytes: usize) -> Result<Array> {
        if bytes != self.layout.bytes() {
            fail!(Argument, "a {} array takes {} bytes, but the buffer has {bytes}", self.layout, self.layout.bytes());
        }
        if buffer.is_null() && bytes > 0 {
            fail!(Argument, "the buffer is NULL");
        }
        Ok(Array::over(self.layout.packed(), buffer, None, None))
    }

    #[inline]
    pub(crate) fn why_unwritable(&self) -> Option<&'static str> {
        if self.is_read_only {
            Some("is read-only")
        } else if overlap::within(&self.layout) {
            Some("cannot be written, since its strides make elements overlap")
        } else {
            None
        }
    }

    /// Whether this is a scalar in the IR, where a complex number is an array of its two parts.
    #[inline]
    pub(crate) fn is_scalar(&self) -> bool {
        self.layout.ir_shape().is_empty()
    }

    /// Whether each index names the same bytes in both.
    pub(crate) fn is_same_view(&self, other: &Array) -> bool {
        let (ours, theirs) = (&self.layout, &other.layout);
        self.data == other.data
            && self.location() == other.location()
            && ours.ir_shape() == theirs.ir_shape()
            && ours.bytes() == theirs.bytes()
            && ours.strided_axes().eq(theirs.strided_axes())
    }

    /// What an executable sees of the array, while `self` lives.
    #[inline]
    pub(crate) fn lend(&self) -> Dense {
        Dense { data: self.data, shape: self.layout.ir_shape().clone(), owner: None }
    }
}
