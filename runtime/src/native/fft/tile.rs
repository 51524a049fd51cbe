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

// SAFETY: every access is unsafe, and has to show that it is alone.
unsafe impl<T> Sync for Matrix<T> {}

impl<T> Matrix<T> {
    /// Of equal matrices that follow each other.
    pub fn nth(self, number: usize) -> Self {
        Matrix { start: self.start.wrapping_add(number * self.rows * self.columns), ..self }
    }

    pub fn at(&self, row: usize, column: usize) -> *mut Complex<T> {
        self.start.wrapping_add(row * self.columns + column)
    }
}

pub struct Tile<'a, T> {
    /// A line starts every `pitch` elements.
    pub lines: &'a mut [Complex<T>],
    pub pitch: usize,
}

impl<T: Copy> Tile<'_, T> {
    /// The number of lines, and their pitch. Padding keeps them from all falling into one set of the cache.
    pub fn dimensions(rows: usize, columns: usize) -> (usize, usize) {
        let element = size_of::<Complex<T>>();
        let (line, per_cache_line) = (rows * element, CACHE_LINE / element);
        if rows * WIDTH_BYTES <= MIN_BYTES {
            return ((MIN_BYTES / line / per_cache_line * per_cache_line).min(columns), rows);
        }
        let width = (WIDTH_BYTES / element).min(MAX_BYTES / line).max(per_cache_line);
        (columns.min(1 << width.ilog2()), (rows.div_ceil(per_cache_line) | 1) * per_cache_line)
    }

    /// # Safety
    /// Nobody writes to the columns from `first` on that this tile covers.
    pub unsafe fn gather(&mut self, from: Matrix<T>, first: usize) {
        // SAFETY: as promised.
        self.pair_up(from, first, |own, outside| unsafe { *own = *outside })
    }

    /// # Safety
    /// Nobody else touches the columns from `first` on that this tile covers.
    pub unsafe fn scatter(&mut self, to: Matrix<T>, first: usize) {
        // SAFETY: as promised.
        self.pair_up(to, first, |own, outside| unsafe { *outside = *own })
    }

    #[inline(always)]
    fn pair_up(&mut self, matrix: Matrix<T>, first: usize, visit: impl Fn(*mut Complex<T>, *mut Complex<T>)) {
        let (own, pitch, width) = (self.lines.as_mut_ptr(), self.pitch, self.lines.len() / self.pitch);
        assert!(matrix.rows <= pitch && first + width <= matrix.columns);
        for row in 0..matrix.rows {
            let outside = matrix.start.wrapping_add(row * matrix.columns + first);
            let ahead = outside.wrapping_add(ROWS_AHEAD * matrix.columns).cast::<u8>();
            let bytes = (0..=width * size_of::<Complex<T>>()).step_by(CACHE_LINE);
            bytes.for_each(|byte| prefetch(ahead.wrapping_add(byte)));
            (0..width).for_each(|line| visit(own.wrapping_add(line * pitch + row), outside.wrapping_add(line)));
        }
    }
}
