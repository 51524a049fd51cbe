//! Copies between two layouts of one shape, as a nest of loops in a good order.

use super::Array;
use crate::error::Result;
use crate::memory::{Allocator, Route, Transfer, Walk};
use crate::scalar::MAX_RANK;
use arrayvec::ArrayVec;
use std::cmp::Reverse;
use std::ops::Range;
use std::{array, ptr};

/// The side of a tile that stays in cache while it is transposed, in elements.
const TILE: isize = 64;
/// The side of a square that is transposed in registers.
const SQUARE: usize = 8;

/// A device's copy engine is slow on rows of fewer bytes than this.
const LONG_ROW: isize = 256;
/// Up to this many elements are transferred directly, whatever their layout.
const FEW_ELEMENTS: isize = 4;

/// One loop. Strides count bytes.
#[derive(Clone, Copy)]
struct Axis {
    extent: isize,
    to: isize,
    from: isize,
}

/// The address of the same element in both arrays.
#[derive(Clone, Copy)]
struct Cursor {
    to: *mut u8,
    from: *const u8,
}

impl Cursor {
    fn advance(self, axis: Axis, count: isize) -> Cursor {
        Cursor { to: self.to.wrapping_offset(axis.to * count), from: self.from.wrapping_offset(axis.from * count) }
    }
}

/// The loops of a copy. There is always at least one, and no stride of the destination is negative.
#[derive(Clone)]
pub struct Nest {
    start: Cursor,
    /// Outermost first, so that the destination is written in address order.
    axes: ArrayVec<Axis, MAX_RANK>,
    element_bytes: isize,
}

// SAFETY: a nest only describes a copy; the pieces of one write different bytes.
unsafe impl Sync for Nest {}

impl Nest {
    /// The arrays have the same shape and element type, and are not empty.
    pub fn new(to: &Array, from: &Array) -> Nest {
        let mut start = Cursor { to: to.data(), from: from.data() };
        let mut axes = ArrayVec::<Axis, MAX_RANK>::new();
        for ((extent, to), (_, from)) in to.layout().strided_axes().zip(from.layout().strided_axes()) {
            let mut axis = Axis { extent: extent as isize, to: to as isize, from: from as isize };
            if axis.to < 0 {
                start = start.advance(axis, axis.extent - 1);
                axis = Axis { to: -axis.to, from: -axis.from, ..axis };
            }
            axes.push(axis);
        }
        axes.sort_unstable_by_key(|axis| Reverse(axis.to));

        let mut nest = Nest { start, axes: ArrayVec::new(), element_bytes: to.layout().element().bytes() as isize };
        // Two loops merge into one if, in both arrays, the outer one steps over exactly the whole inner one.
        for axis in axes {
            match nest.axes.last_mut() {
                Some(outer) if (outer.to, outer.from) == (axis.to * axis.extent, axis.from * axis.extent) => {
                    *outer = Axis { extent: outer.extent * axis.extent, ..axis };
                }
                _ => nest.axes.push(axis),
            }
        }
        if nest.axes.is_empty() {
            nest.axes.push(Axis { extent: 1, to: nest.element_bytes, from: nest.element_bytes });
        }
        nest
    }

    /// One of `count` nests that together make this one. It may be empty.
    pub fn piece(&self, index: usize, count: usize) -> Nest {
        let (split, extent) = self.axis_to_split();
        let length = (extent as usize).div_ceil(count).next_multiple_of(SQUARE);
        let first = extent.min((index * length) as isize);
        self.slice(split, first..extent.min(first + length as isize))
    }

    /// Calls `visit` on nests of at most `max_bytes` that together make this one, until it fails.
    pub fn for_each_part(self, max_bytes: usize, visit: &mut impl FnMut(Nest) -> Result<()>) -> Result<()> {
        if (self.element_count() * self.element_bytes) as usize <= max_bytes {
            return visit(self);
        }
        let (split, extent) = self.axis_to_split();
        let mut half = extent / 2;
        if half > SQUARE as isize {
            half -= half % SQUARE as isize;
        }
        self.slice(split, 0..half).for_each_part(max_bytes, visit)?;
        self.slice(split, half..extent).for_each_part(max_bytes, visit)
    }

    fn element_count(&self) -> isize {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    /// The index and the extent of the outermost long axis, or else of the longest.
    fn axis_to_split(&self) -> (usize, isize) {
        let extents = || self.axes.iter().map(|axis| axis.extent).enumerate();
        let outermost_long = extents().find(|&(_, extent)| extent >= 2 * TILE);
        outermost_long.or(extents().max_by_key(|&(_, extent)| extent)).expect("there is an axis")
    }

    fn slice(&self, axis: usize, range: Range<isize>) -> Nest {
        let mut slice = Nest { start: self.start.advance(self.axes[axis], range.start), ..self.clone() };
        slice.axes[axis].extent = range.end - range.start;
        slice
    }

    /// # Safety
    /// Both arrays are alive, on the host, and don't overlap.
    pub unsafe fn copy(mut self) {
        // SAFETY: the caller's promise, and each type has the size of an element.
        unsafe {
            match self.element_bytes {
                1 => self.copy_as::<u8>(),
                2 => self.copy_as::<u16>(),
                4 => self.copy_as::<u32>(),
                8 => self.copy_as::<u64>(),
                _ => self.copy_as::<u128>(),
            }
        }
    }

    unsafe fn copy_as<T: Copy>(&mut self) {
        let inner = self.axes.pop().expect("there is an axis");
        let partner = self.axis_to_tile_with(inner).map(|index| self.axes.remove(index));
        for at in cursors(self.start, &self.axes) {
            // SAFETY: the cursor and the remaining axes stay within both arrays.
            unsafe {
                match partner {
                    Some(outer) => copy_tiles::<T>(at, outer, inner),
                    None => copy_row::<T>(at, inner),
                }
            }
        }
    }

    /// The index of an outer axis to copy together with `inner`, in tiles. Tiles pay if the source runs along another
    /// axis than the destination, or if the rows are too short to be worth a loop of their own.
    fn axis_to_tile_with(&self, inner: Axis) -> Option<usize> {
        let moving = self.axes.iter().enumerate().filter(|(_, axis)| axis.from != 0);
        if let Some((index, fastest)) = moving.min_by_key(|(_, axis)| axis.from.abs())
            && fastest.from.abs() < inner.from.abs()
        {
            return Some(index);
        }
        if inner.extent < SQUARE as isize { self.axes.len().checked_sub(1) } else { None }
    }

    /// Whether one transfer of long rows, or a few short ones, would do the copy.
    pub fn is_simple_transfer(&self) -> bool {
        if self.element_count() <= FEW_ELEMENTS {
            return true;
        }
        let (inner, outer) = self.axes.split_last().expect("there is an axis");
        let row_bytes = inner.extent * self.element_bytes;
        let has_rows = inner.to == self.element_bytes && inner.from == self.element_bytes;
        match outer {
            [] => has_rows,
            [rows] => has_rows && row_bytes >= LONG_ROW && rows.to >= row_bytes && rows.from >= row_bytes,
            _ => false,
        }
    }

    /// Does the copy with as few of an allocator's transfers as the layouts allow.
    ///
    /// # Safety
    /// Both arrays are alive, lie where `route` says, and don't overlap.
    pub unsafe fn transfer(mut self, allocator: &dyn Allocator, route: Route) -> Result<()> {
        let element = self.element_bytes;
        if route == Route::Within && (self.axes.len() > 1 || !self.is_simple_transfer()) {
            let axes: ArrayVec<_, MAX_RANK> = self.axes.iter().map(|axis| [axis.extent, axis.to, axis.from]).collect();
            let walk = Walk { to: self.start.to, from: self.start.from, element: element as usize, axes: &axes };
            // SAFETY: the caller's promise.
            if let Some(outcome) = unsafe { allocator.rearrange(&walk) } {
                return outcome;
            }
        }
        // One transfer takes the innermost axis if it is contiguous, and the next if its rows ascend without overlap.
        let row = self.pop_if(|axis| axis.to == element && axis.from == element);
        let bytes = row.map_or(1, |row| row.extent) * element;
        let single = Axis { extent: 1, to: bytes, from: bytes };
        let rows = self.pop_if(|axis| axis.to >= bytes && axis.from >= bytes).unwrap_or(single);
        let [bytes, rows, to_pitch, from_pitch] = [bytes, rows.extent, rows.to, rows.from].map(|n| n as usize);
        cursors(self.start, &self.axes).try_for_each(|Cursor { to, from }| {
            // SAFETY: the caller's promise.
            unsafe { allocator.copy(&Transfer { route, to, from, bytes, rows, to_pitch, from_pitch }) }
        })
    }

    fn pop_if(&mut self, wanted: impl Fn(&Axis) -> bool) -> Option<Axis> {
        if self.axes.last().is_some_and(wanted) { self.axes.pop() } else { None }
    }
}

/// Every position along `axes`, in row-major order.
fn cursors(start: Cursor, axes: &[Axis]) -> impl Iterator<Item = Cursor> {
    let mut next = start;
    // The position along each axis, innermost first.
    let mut index = [0; MAX_RANK];
    (0..axes.iter().map(|axis| axis.extent).product()).map(move |_: isize| {
        let current = next;
        for (position, &axis) in index.iter_mut().zip(axes.iter().rev()) {
            *position += 1;
            next = next.advance(axis, 1);
            if *position < axis.extent {
                break;
            }
            *position = 0;
            next = next.advance(axis, -axis.extent);
        }
        current
    })
}

#[inline(always)]
unsafe fn copy_row<T: Copy>(at: Cursor, axis: Axis) {
    let size = size_of::<T>() as isize;
    // Inlined with constant strides, the common cases become vector loops.
    let walk = |to, from| {
        for index in 0..axis.extent {
            let Cursor { to, from } = at.advance(Axis { to, from, ..axis }, index);
            // SAFETY: the row is within both arrays.
            unsafe { to.cast::<T>().write_unaligned(from.cast::<T>().read_unaligned()) };
        }
    };
    match (axis.to == size, axis.from / size) {
        // SAFETY: the row is contiguous in both arrays.
        (true, 1) => unsafe { ptr::copy_nonoverlapping(at.from, at.to, (axis.extent * size) as usize) },
        (true, 0) => walk(size, 0),
        (true, -1) => walk(size, -size),
        (true, 2) => walk(size, 2 * size),
        _ => walk(axis.to, axis.from),
    }
}

/// Copies a plane tile by tile, so that both arrays' cache lines are used whole before they are evicted.
unsafe fn copy_tiles<T: Copy>(at: Cursor, outer: Axis, inner: Axis) {
    let (size, square) = (size_of::<T>() as isize, SQUARE as isize);
    let is_transpose = outer.from == size && inner.to == size;
    let corner = |row, column| at.advance(outer, row).advance(inner, column);
    let copy_lines = |rows: Range<isize>, columns: Range<isize>| {
        let (height, width) = (rows.len() as isize, columns.len() as isize);
        // SAFETY: the lines are within the plane.
        unsafe {
            if width >= height {
                rows.for_each(|row| copy_row::<T>(corner(row, columns.start), Axis { extent: width, ..inner }));
            } else {
                columns.for_each(|column| copy_row::<T>(corner(rows.start, column), Axis { extent: height, ..outer }));
            }
        }
    };
    let tiles = |extent: isize| (0..extent).step_by(TILE as usize).map(move |first| first..extent.min(first + TILE));
    // The part of a tile's rows or columns that is transposed in whole squares. The rest is copied line by line.
    let in_squares = |range: &Range<isize>| {
        let end = if is_transpose { range.end / square * square } else { range.start };
        range.start..end
    };

    for rows in tiles(outer.extent) {
        for columns in tiles(inner.extent) {
            let (square_rows, square_columns) = (in_squares(&rows), in_squares(&columns));
            for row in square_rows.clone().step_by(SQUARE) {
                for column in square_columns.clone().step_by(SQUARE) {
                    // SAFETY: the square is within the plane.
                    unsafe { transpose_square::<T>(corner(row, column), outer.to, inner.from) };
                }
            }
            copy_lines(square_rows.clone(), square_columns.end..columns.end);
            copy_lines(square_rows.end..rows.end, columns);
        }
    }
}

#[inline(always)]
unsafe fn transpose_square<T: Copy>(at: Cursor, to_pitch: isize, from_pitch: isize) {
    // SAFETY: the caller has checked that the square is within both arrays, and that its lines are contiguous.
    unsafe {
        let lines: [[T; SQUARE]; SQUARE] =
            array::from_fn(|line| at.from.offset(line as isize * from_pitch).cast::<[T; SQUARE]>().read_unaligned());
        for line in 0..SQUARE {
            at.to.offset(line as isize * to_pitch).cast::<[T; SQUARE]>().write_unaligned(lines.map(|from| from[line]));
        }
    }
}
