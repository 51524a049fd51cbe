//! Cuts an index space of several dimensions into numbered boxes, which are the pieces of a job.

use arrayvec::ArrayVec;
use std::ops::Range;

/// The highest rank of an array in the IR, which has one more axis than a user's for complex numbers.
const MAX_AXES: usize = 9;

#[derive(Clone, Copy, Debug)]
struct Axis {
    extent: u64,
    /// The length of every part but the last, which takes the remainder.
    step: u64,
    parts: u64,
}

#[derive(Clone, Debug)]
pub struct Division {
    axes: ArrayVec<Axis, MAX_AXES>,
    count: u64,
}

impl Division {
    /// Makes at most `max_pieces` pieces, or one if that is zero. It cuts each axis at multiples of its `minimum`,
    /// which is a power of two, and only when the axes outside it can be cut no finer. An empty space has no pieces.
    pub fn new(shape: &[u64], minimum: &[u64], max_pieces: u64) -> Division {
        debug_assert!(shape.len() == minimum.len() && minimum.iter().all(|m| m.is_power_of_two()));
        let mut division = Division { axes: ArrayVec::new(), count: 1 };
        let mut allowed = max_pieces;
        for (&extent, &minimum) in shape.iter().zip(minimum) {
            let mut axis = Axis { extent, step: extent, parts: extent.min(1) };
            if allowed > 1 && extent > minimum {
                axis.step = extent.div_ceil(minimum).div_ceil(allowed) * minimum;
                axis.parts = extent.div_ceil(axis.step);
                allowed /= axis.parts;
            }
            division.count *= axis.parts;
            division.axes.push(axis);
        }
        division
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The range of each axis. Pieces are numbered in the row-major order of their first indices.
    pub fn piece(&self, mut number: u64) -> ArrayVec<Range<u64>, MAX_AXES> {
        debug_assert!(number < self.count);
        let mut ranges: ArrayVec<_, MAX_AXES> = self.axes.iter().map(|axis| 0..axis.extent).collect();
        for (axis, range) in self.axes.iter().zip(&mut ranges).rev().filter(|(axis, _)| axis.parts > 1) {
            let start = number % axis.parts * axis.step;
            *range = start..axis.extent.min(start + axis.step);
            number /= axis.parts;
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The row-major offsets of the elements, piece after piece.
    fn offsets(division: &Division, shape: &[u64]) -> Vec<u64> {
        let of_piece = |number| {
            division.piece(number).into_iter().zip(shape).fold(vec![0], |outer, (range, extent)| {
                outer.iter().flat_map(|offset| range.clone().map(move |index| offset * extent + index)).collect()
            })
        };
        (0..division.count()).flat_map(of_piece).collect()
    }

    #[test]
    fn pieces_tile_the_space() {
        let shapes: [&[u64]; 7] = [&[], &[0, 5], &[100], &[3, 70], &[17, 1, 33], &[5, 0], &[2; 9]];
        for shape in shapes {
            for (outer, inner) in [(1, 1), (1, 16), (4, 8)] {
                let minimum: Vec<_> = (1..=shape.len()).map(|n| if n == shape.len() { inner } else { outer }).collect();
                for max_pieces in (0..40).chain([1000, u64::MAX]) {
                    let division = Division::new(shape, &minimum, max_pieces);
                    assert!(division.count() <= max_pieces.max(1));
                    for piece in (0..division.count()).map(|number| division.piece(number)) {
                        assert!(piece.iter().zip(&minimum).all(|(range, m)| range.start % m == 0 && !range.is_empty()));
                    }
                    let mut offsets = offsets(&division, shape);
                    // Pieces that are one row high come in index order as they are.
                    if outer > 1 {
                        offsets.sort();
                    }
                    assert!(offsets.into_iter().eq(0..shape.iter().product()), "{shape:?} {minimum:?} {max_pieces}");
                }
            }
        }
    }

    #[test]
    fn the_outermost_axis_is_cut_first() {
        assert_eq!(Division::new(&[100, 100], &[1, 16], 4).piece(1)[..], [25..50, 0..100]);
        assert_eq!(Division::new(&[2, 100], &[1, 16], 4).piece(1)[..], [0..1, 64..100]);
    }
}
