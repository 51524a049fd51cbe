//! Neighbouring columns of a matrix, held as rows in a worker's scratch.

use crate::native::stream::{CACHE_LINE, prefetch};
use rustfft::num_complex::Complex;

/// A tile is this wide, so that memory is read a few cache lines at a time, unless it would exceed `MAX_BYTES`.
const WIDTH_BYTES: usize = 4 * CACHE_LINE;
const MAX_BYTES: usize = 512 << 10;
/// Short columns make a wider tile, of about this size, and need no padding.
const MIN_BYTES: usize = 8 << 10;
/// The hardware does not fetch ahead across pages, so this many rows are asked for in advance.
const ROWS_AHEAD: usize = 12;

/// Dense and row-major.
#[derive(Clone, Copy)]
pub struct Matrix<T> {
    pub start: *mut Complex<T>,
    pub rows: usize,
    pub columns: usize,
}

// SAFETY: every access is unsafe, and must show that no other thread touches the same elements.
unsafe impl<T> Sync for Matrix<T> {}

impl<T> Matrix<T> {
    /// The matrix of that number, where several of this shape follow each other in memory.
    pub fn nth(self, number: usize) -> Self {
        Matrix { start: self.start.wrapping_add(number * self.rows * self.columns), ..self }
    }

    pub fn at(&self, row: usize, column: usize) -> *mut Complex<T> {
        self.start.wrapping_add(row * self.columns + column)
    }
}

pub struct TileShape {
    /// The number of lines, each of which holds a column of the matrix.
    pub width: usize,
    /// The distance between the starts of the lines, in elements.
    pub pitch: usize,
}

impl TileShape {
    /// The shape of the tiles for a matrix of `Complex<T>`.
    pub fn choose<T>(rows: usize, columns: usize) -> TileShape {
        let element_bytes = size_of::<Complex<T>>();
        let line_bytes = rows * element_bytes;
        let per_cache_line = CACHE_LINE / element_bytes;
        if rows * WIDTH_BYTES <= MIN_BYTES {
            let width = MIN_BYTES / line_bytes / per_cache_line * per_cache_line;
            return TileShape { width: width.min(columns), pitch: rows };
        }
        let width = (WIDTH_BYTES / element_bytes).min(MAX_BYTES / line_bytes).max(per_cache_line);
        // An odd number of cache lines keeps the lines of the tile from all falling into one set of the cache.
        let cache_lines = rows.div_ceil(per_cache_line) | 1;
        TileShape { width: columns.min(1 << width.ilog2()), pitch: cache_lines * per_cache_line }
    }
}

pub struct Tile<'a, T> {
    /// A line starts every `pitch` elements.
    pub lines: &'a mut [Complex<T>],
    pub pitch: usize,
}

impl<T: Copy> Tile<'_, T> {
    /// # Safety
    /// Nobody writes to the columns from `first` on that this tile covers.
    pub unsafe fn gather(&mut self, from: Matrix<T>, first: usize) {
        // SAFETY: as promised.
        self.for_each_element(from, first, |in_tile, in_matrix| unsafe { *in_tile = *in_matrix })
    }

    /// # Safety
    /// Nobody else touches the columns from `first` on that this tile covers.
    pub unsafe fn scatter(&mut self, to: Matrix<T>, first: usize) {
        // SAFETY: as promised.
        self.for_each_element(to, first, |in_tile, in_matrix| unsafe { *in_matrix = *in_tile })
    }

    /// Calls `visit` with the address of each element of the tile, and that of the same element in `matrix`.
    #[inline(always)]
    fn for_each_element(&mut self, matrix: Matrix<T>, first: usize, visit: impl Fn(*mut Complex<T>, *mut Complex<T>)) {
        let tile = self.lines.as_mut_ptr();
        let pitch = self.pitch;
        let width = self.lines.len() / pitch;
        assert!(matrix.rows <= pitch && first + width <= matrix.columns);
        for row in 0..matrix.rows {
            let in_matrix = matrix.start.wrapping_add(row * matrix.columns + first);
            let ahead = in_matrix.wrapping_add(ROWS_AHEAD * matrix.columns).cast::<u8>();
            let bytes = (0..=width * size_of::<Complex<T>>()).step_by(CACHE_LINE);
            bytes.for_each(|byte| prefetch(ahead.wrapping_add(byte)));
            (0..width).for_each(|line| visit(tile.wrapping_add(line * pitch + row), in_matrix.wrapping_add(line)));
        }
    }
}
