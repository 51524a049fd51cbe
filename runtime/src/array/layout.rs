//! Where an array's elements lie, relative to its first.

use crate::error::Result;
use crate::executable::Shape;
use crate::fail;
use crate::scalar::{MAX_ELEMENTS, MAX_RANK};
use crate::signature::Element;
use arrayvec::ArrayVec;
use std::fmt;
use std::ops::Range;

/// No array reaches further, in bytes, so sums of a few offsets cannot overflow.
const MAX_REACH: i128 = 1 << 60;

/// An element type, a shape and strides that are known to make sense together.
#[derive(Clone, Debug)]
pub struct Layout {
    element: Element,
    /// The shape, followed by an axis of 2 for complex elements. It is stored in this form because each run needs it.
    ir_shape: Shape,
    strides: ArrayVec<i64, MAX_RANK>,
    bytes: usize,
    reach: Range<isize>,
    is_dense: bool,
}

impl Layout {
    /// Dense and row-major.
    pub fn dense(element: Element, shape: &[i64]) -> Result<Layout> {
        Layout::new(element, shape, None)
    }

    /// Strides count elements. Without them the layout is dense.
    pub fn new(element: Element, shape: &[i64], strides: Option<&[i64]>) -> Result<Layout> {
        let count = element_count(shape)?;
        let mut row_major: ArrayVec<i64, MAX_RANK> = shape.iter().map(|_| 1).collect();
        for axis in (1..shape.len()).rev() {
            row_major[axis - 1] = row_major[axis].saturating_mul(shape[axis]);
        }
        let strides = strides.unwrap_or(&row_major);
        if strides.len() != shape.len() {
            fail!(Argument, "there are {} strides for the shape {shape:?}", strides.len());
        }

        let size = element.bytes() as i128;
        let (mut low, mut high) = (0, 0);
        let mut is_dense = true;
        if count > 0 {
            high = size;
            for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1) {
                let distance = i128::from(shape[axis] - 1) * i128::from(strides[axis]) * size;
                if distance < 0 {
                    low += distance;
                } else {
                    high += distance;
                }
                is_dense &= strides[axis] == row_major[axis];
            }
        }
        if high - low > MAX_REACH {
            fail!(Argument, "the strides {strides:?} with the shape {shape:?} reach beyond any memory");
        }

        let mut ir_shape: Shape = shape.iter().copied().collect();
        if let Element::Complex(_) = element {
            ir_shape.push(2);
        }
        Ok(Layout {
            element,
            ir_shape,
            strides: strides.iter().copied().collect(),
            bytes: count as usize * element.bytes(),
            reach: low as isize..high as isize,
            is_dense,
        })
    }

    /// The same elements, dense.
    pub fn packed(&self) -> Layout {
        Layout::dense(self.element, self.shape()).expect("the shape was checked")
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn rank(&self) -> usize {
        self.strides.len()
    }

    pub fn shape(&self) -> &[i64] {
        &self.ir_shape[..self.rank()]
    }

    pub(crate) fn ir_shape(&self) -> &Shape {
        &self.ir_shape
    }

    pub fn strides(&self) -> &[i64] {
        &self.strides
    }

    /// The size of the elements together, without any gaps.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_dense(&self) -> bool {
        self.is_dense
    }

    /// The byte offsets between which all elements lie.
    pub(crate) fn reach(&self) -> Range<isize> {
        self.reach.clone()
    }

    /// The extent, and the stride in bytes, of each axis that has several elements. The array is not empty.
    pub(crate) fn strided_axes(&self) -> impl Iterator<Item = (i64, i64)> {
        let axes = self.shape().iter().zip(&self.strides).filter(|&(&extent, _)| extent > 1);
        axes.map(|(&extent, &stride)| (extent, stride * self.element.bytes() as i64))
    }

    pub(crate) fn alignment(&self) -> usize {
        self.element.part().bytes()
    }
}

fn element_count(shape: &[i64]) -> Result<i64> {
    if shape.len() > MAX_RANK {
        fail!(Argument, "the rank is {}, but must be from 0 to {MAX_RANK}", shape.len());
    }
    if shape.iter().any(|&extent| extent < 0) {
        fail!(Shape, "the shape {shape:?} has a negative extent");
    }
    let count = shape.iter().fold(1i64, |count, &extent| count.saturating_mul(extent));
    if count > MAX_ELEMENTS || shape.iter().any(|&extent| extent > MAX_ELEMENTS) {
        fail!(Memory, "the shape {shape:?} is too large for any memory");
    }
    Ok(count)
}

/// As the language writes a type: `f32[2, 3]`.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.shape() {
            [] => write!(f, "{}", self.element),
            shape => write!(f, "{}{shape:?}", self.element),
        }
    }
}
