//! The ways in which a caller's array may lie in memory.

use super::Tensor;
use crate::jit::{self, Array};
use crate::memory::CACHE_LINE;
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Layout {
    #[default]
    Dense,
    /// Every stride is negative.
    Reversed,
    /// With gaps between the elements and between the rows.
    Strided,
    /// Column-major.
    Transposed,
    /// The stride is 0 on each axis along which the elements repeat.
    Broadcast,
    /// Dense, starting one element past a cache line.
    Unaligned,
}

/// Fills the gaps and margins, so that a stray read shows in the result.
const FILLER: u8 = 0xa5;
/// The innermost stride of [`Layout::Strided`]. Each row is then followed by one more element.
const SPARSE_STRIDE: i64 = 3;

/// An array together with the memory that it borrows.
pub struct Placed {
    pub array: Array,
    memory: Vec<u8>,
    original: Vec<u8>,
}

impl Placed {
    pub fn is_intact(&self) -> bool {
        self.memory == self.original
    }
}

impl Layout {
    pub const ALL: [Layout; 6] =
        [Layout::Dense, Layout::Reversed, Layout::Strided, Layout::Transposed, Layout::Broadcast, Layout::Unaligned];

    pub fn place(self, tensor: &Tensor) -> Placed {
        let strides = self.strides(tensor);
        let width = tensor.element.bytes();
        let shape: Vec<i64> = tensor.shape.iter().map(|&extent| extent as i64).collect();
        let places: Vec<i64> = (0..tensor.size() as i64).map(|offset| place_of(offset, &shape, &strides)).collect();
        // All strides have one sign, so the first and the last element are the two ends.
        let last = places.last().copied().unwrap_or(0);
        let lowest = last.min(0);
        let misalignment = i64::from(self == Layout::Unaligned);
        // There is room for the misalignment, for aligning the start, and for a margin at each end.
        let mut memory = vec![FILLER; (last.unsigned_abs() as usize + 2) * width + 3 * CACHE_LINE];
        let start = memory.as_ptr().align_offset(CACHE_LINE) + CACHE_LINE;
        let address = |place: i64| start + (place - lowest + misalignment) as usize * width;
        for (offset, &place) in places.iter().enumerate() {
            let bytes = tensor.at(offset).iter().flat_map(|part| part.to_bytes());
            for (to, byte) in memory[address(place)..].iter_mut().zip(bytes) {
                *to = byte;
            }
        }
        let original = memory.clone();
        let layout = jit::Layout::new(tensor.element, &shape, Some(&strides)).unwrap();
        // SAFETY: every element was just written to `memory`, which `Placed` keeps with the array.
        let array = unsafe { Array::wrap(layout, memory.as_mut_ptr().add(address(0)), None) }.unwrap();
        Placed { array, memory, original }
    }

    fn strides(self, tensor: &Tensor) -> Vec<i64> {
        let product = |extents: &[usize]| extents.iter().product::<usize>();
        let stride = |axis: usize| {
            let inner = product(&tensor.shape[axis + 1..]);
            let extent = tensor.shape[axis];
            // Whether element `k` equals the one that has index 0 on this axis, and the same index on the others.
            let repeats = |k: usize| tensor.at(k) == tensor.at(k - k / inner % extent * inner);
            match self {
                Layout::Reversed => -(inner as i64),
                Layout::Strided => {
                    tensor.shape[axis + 1..].iter().rfold(SPARSE_STRIDE, |inner, &extent| inner * extent as i64 + 1)
                }
                Layout::Transposed => product(&tensor.shape[..axis]) as i64,
                Layout::Broadcast if (0..tensor.size()).all(repeats) => 0,
                _ => inner as i64,
            }
        };
        (0..tensor.shape.len()).map(stride).collect()
    }
}

/// How many elements from the first one the element at a row-major `offset` lies.
fn place_of(mut offset: i64, shape: &[i64], strides: &[i64]) -> i64 {
    let mut place = 0;
    for (extent, stride) in shape.iter().zip(strides).rev() {
        place += offset % extent * stride;
        offset /= extent;
    }
    place
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
