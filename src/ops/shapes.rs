//! Shapes: which are valid, when two agree, and reading at an index.
//!
//! Shapes are aligned at their innermost axes, and an array of lower rank is repeated along the outer ones.
//! Broadcasting also repeats an axis whose extent is the constant 1. An extent that is 1 only at run time does not
//! broadcast.

use super::context::placeholders;
use super::{Context, Term};
use crate::error::{ErrorKind, Result};
use crate::fail;
use crate::ir::{CompareOp, Constant, Definition, MAX_ELEMENTS, MAX_RANK, Scalar, Value};

/// A typed term whose leaves all have this shape, which is empty for a scalar.
#[derive(Clone)]
pub(super) struct Array {
    pub term: Term,
    pub shape: Vec<Value>,
}

impl Array {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }
}

/// `axes` with one of them changed.
pub(super) fn replaced(axes: &[Value], axis: usize, value: Value) -> Vec<Value> {
    [&axes[..axis], &[value], &axes[axis + 1..]].concat()
}

pub(super) fn inserted(axes: &[Value], axis: usize, value: Value) -> Vec<Value> {
    [&axes[..axis], &[value], &axes[axis..]].concat()
}

pub(super) fn removed(axes: &[Value], axis: usize) -> Vec<Value> {
    [&axes[..axis], &axes[axis + 1..]].concat()
}

pub(super) fn require_rank(rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        fail!(Type, "this array would have rank {rank}, and the highest is {MAX_RANK}");
    }
    Ok(())
}

impl Context {
    /// `term` as an array of any rank, 0 included.
    pub(super) fn array(&mut self, term: &Term) -> Result<Array> {
        let typed = self.with_default_types(term)?;
        let leaves = typed.leaves();
        let rank = self.rank(term);
        if !term.is_data() || leaves.is_empty() || leaves.iter().any(|&leaf| self.ir.rank(leaf) != rank) {
            return Err(self.needs("an array", term));
        }
        Ok(Array { shape: self.shape_of(&typed), term: typed })
    }

    /// `term` as an array of rank 1 or more.
    pub(super) fn array_with_axes(&mut self, term: &Term) -> Result<Array> {
        let array = self.array(term)?;
        if array.rank() == 0 {
            return Err(self.needs("an array", term));
        }
        Ok(array)
    }

    /// `term` as an array, and the axis that `axis` names, by default the innermost.
    pub(super) fn array_along(&mut self, term: &Term, axis: Option<&Term>) -> Result<(Array, usize)> {
        let array = self.array_with_axes(term)?;
        let axis = match axis {
            Some(axis) => self.axis(axis, array.rank())?,
            None => array.rank() - 1,
        };
        Ok((array, axis))
    }

    pub(super) fn array_of_rank(&mut self, term: &Term, rank: usize) -> Result<Array> {
        if self.rank(term) != rank {
            return Err(self.needs(&format!("an array of rank {rank}"), term));
        }
        self.array(term)
    }

    /// The axis that the constant `term` names, out of `count`. A negative number counts from the end.
    pub(super) fn axis(&self, term: &Term, count: usize) -> Result<usize> {
        let known = match *term {
            Term::Untyped(axis) => axis.integer(),
            Term::Typed(axis) => self.ir.integer(axis).map(i128::from),
            _ => None,
        };
        match known {
            Some(axis) if (-(count as i128)..count as i128).contains(&axis) => {
                Ok(axis.rem_euclid(count as i128) as usize)
            }
            Some(axis) => fail!(Type, "there is no axis {axis} here: the axes are numbered from 0 to {}", count - 1),
            None => Err(self.needs("a constant integer as its axis", term)),
        }
    }

    /// The element at `index`, unchecked. A leaf of lower rank takes the inner axes of the index, and one of higher
    /// rank takes a lone index as a row-major offset.
    pub(super) fn read(&mut self, term: &Term, index: &[Value]) -> Term {
        term.map_leaves(&mut |leaf| match self.ir.rank(leaf) {
            0 => leaf,
            rank => self.ir.index(leaf, &index[index.len().saturating_sub(rank)..]),
        })
    }

    /// Zeros of the element type of `term`.
    pub(super) fn zeros_like(&mut self, term: &Term) -> Term {
        term.map_leaves(&mut |leaf| self.ir.zero(self.ir.scalar(leaf)))
    }

    pub(super) fn shape_of(&mut self, term: &Term) -> Vec<Value> {
        self.common_shape(std::slice::from_ref(term))
    }

    /// The shape over which an element-wise operation on `terms` runs.
    pub(super) fn common_shape(&mut self, terms: &[Term]) -> Vec<Value> {
        let mut common = Vec::new();
        for leaf in terms.iter().flat_map(Term::leaves) {
            let shape = self.ir.shape(leaf).to_vec();
            common = self.unify_shapes(&common, &shape);
        }
        common
    }

    /// Checks that the shorter shape equals the inner axes of the longer one, and returns the longer.
    pub(super) fn unify_shapes(&mut self, a: &[Value], b: &[Value]) -> Vec<Value> {
        let longer = if a.len() >= b.len() { a } else { b };
        let mut shape = longer.to_vec();
        for ((extent, &x), &y) in shape.iter_mut().rev().zip(a.iter().rev()).zip(b.iter().rev()) {
            if x != y {
                let message = format!("the shapes {} and {} don't match", placeholders(a.len()), placeholders(b.len()));
                *extent = self.check_equal_extents(x, y, &message, &[a, b].concat());
            }
        }
        shape
    }

    /// As [`Self::unify_shapes`], but an axis whose extent is the constant 1 takes the extent of the other shape.
    pub(super) fn broadcast_shapes(&mut self, a: &[Value], b: &[Value]) -> Vec<Value> {
        let (a, b) = (self.broadcast_to(a, b), self.broadcast_to(b, a));
        self.unify_shapes(&a, &b)
    }

    /// `shape`, with each constant 1 replaced by the corresponding extent of `other`.
    pub(super) fn broadcast_to(&self, shape: &[Value], other: &[Value]) -> Vec<Value> {
        let mut broadcast = shape.to_vec();
        for (extent, &other_extent) in broadcast.iter_mut().rev().zip(other.iter().rev()) {
            if self.ir.integer(*extent) == Some(1) {
                *extent = other_extent;
            }
        }
        broadcast
    }

    /// The index at which to read an array of `shape`, for `index` of the shape that it is broadcast to.
    pub(super) fn broadcast_index(&mut self, shape: &[Value], index: &[Value]) -> Vec<Value> {
        let mut inner = index[index.len() - shape.len()..].to_vec();
        for (point, &extent) in inner.iter_mut().zip(shape) {
            if self.ir.integer(extent) == Some(1) {
                *point = self.ir.i64(0);
            }
        }
        inner
    }

    /// Broadcasts `operands` to one shape, and applies `define` to their elements at each index.
    pub(super) fn map_elements(
        &mut self,
        operands: &[Term],
        define: impl FnOnce(&mut Self, &[Term]) -> Result<Term>,
    ) -> Result<Term> {
        let shapes: Vec<Vec<Value>> = operands.iter().map(|operand| self.shape_of(operand)).collect();
        let mut common = Vec::new();
        for shape in &shapes {
            common = self.broadcast_shapes(&common, shape);
        }
        // Two operands may each supply an axis, so that the result is larger than either.
        if shapes.iter().flatten().any(|&extent| self.ir.integer(extent) == Some(1)) {
            self.check_size(&common);
        }
        self.tabulate(&common, |cx, index| {
            let mut elements = Vec::new();
            for (operand, shape) in operands.iter().zip(&shapes) {
                let index = cx.broadcast_index(shape, index);
                elements.push(cx.read(operand, &index));
            }
            define(cx, &elements)
        })
    }

    /// Checks that two extents are equal, and returns the one to use from now on: a constant if there is one, and
    /// otherwise the one that is defined further out.
    pub(super) fn check_equal_extents(&mut self, a: Value, b: Value, message: &str, details: &[Value]) -> Value {
        let mut pair = [a, b].map(|extent| self.representative(extent));
        pair.sort_by_key(|&extent| (self.ir.constant(extent).is_none(), self.ir.depth_of(extent), extent));
        let [older, newer] = pair;
        let holds = self.ir.compare(CompareOp::Eq, older, newer);
        self.check(holds, ErrorKind::Shape, message, details);
        if older != newer && self.ir.constant(newer).is_none() {
            self.equal_extents.insert(newer, (older, self.ir.current()));
        }
        older
    }

    /// The one value that stands for all the extents that open checks have shown to equal `extent`.
    pub(super) fn representative(&self, mut extent: Value) -> Value {
        while let Some(&(older, region)) = self.equal_extents.get(&extent)
            && self.ir.is_open(region)
        {
            extent = older;
        }
        extent
    }

    /// The extents of a shape that the user gives, with checks that it is valid.
    pub(super) fn given_shape(&mut self, term: &Term) -> Result<Vec<Value>> {
        require_rank(term.components().len())?;
        let extents = term.components().iter().map(|extent| self.count_value(extent, "an extent"));
        let shape = extents.collect::<Result<Vec<_>>>()?;
        for &extent in &shape {
            self.check_not_negative(extent, ErrorKind::Shape, "the extent {} is negative");
        }
        self.check_size(&shape);
        Ok(shape)
    }

    pub(super) fn check_not_negative(&mut self, extent: Value, kind: ErrorKind, message: &str) {
        if !self.is_extent(extent) {
            let zero = self.ir.i64(0);
            let holds = self.ir.compare(CompareOp::Le, zero, extent);
            self.check(holds, kind, message, &[extent]);
        }
    }

    /// Whether `value` is an array's extent, or an index below one.
    pub(super) fn is_extent(&self, value: Value) -> bool {
        match self.ir.definition(value) {
            Definition::Extent(..) => true,
            Definition::Constant(known) => (0..=MAX_ELEMENTS).contains(&known.as_i64()),
            Definition::Parameter(region, _) => self.nesting.index_regions.contains(&region),
            Definition::Result(..) => false,
        }
    }

    /// Checks that no product of these extents, none of which is negative, is too large.
    pub(super) fn check_size(&mut self, shape: &[Value]) {
        let holds = match *shape {
            [] => return,
            [extent] if self.is_extent(extent) => return,
            _ if self.is_part_of_a_shape(shape) => return,
            [extent] => {
                let limit = self.ir.i64(MAX_ELEMENTS);
                self.ir.less(extent, limit)
            }
            _ => self.has_valid_size(shape),
        };
        let message = format!("an array of shape {} is too large", placeholders(shape.len()));
        self.check(holds, ErrorKind::Memory, &message, shape);
    }

    /// Whether the product of the non-zero extents is below the limit. In floating point, it can't wrap round.
    fn has_valid_size(&mut self, shape: &[Value]) -> Value {
        let limit = self.ir.literal(Constant::from_integer(Scalar::F64, MAX_ELEMENTS.into()));
        let mut size = self.ir.literal(Constant::from_integer(Scalar::F64, 1));
        let one = self.ir.i64(1);
        for &extent in shape {
            let factor = self.ir.max(extent, one);
            let factor = self.ir.convert(Scalar::F64, factor);
            size = self.ir.mul(size, factor);
        }
        self.ir.less(size, limit)
    }

    /// Whether the shape of an existing array includes all of `extents`, counting repeats. Their product is then valid.
    fn is_part_of_a_shape(&self, extents: &[Value]) -> bool {
        let count = |shape: &[Value], extent: Value| shape.iter().filter(|&&other| other == extent).count();
        let has_all = |shape: &[Value]| extents.iter().all(|&extent| count(extents, extent) <= count(shape, extent));
        extents.iter().any(|&extent| match self.ir.definition(extent) {
            Definition::Extent(array, _) => has_all(self.ir.shape(array)),
            _ => false,
        })
    }

    /// `value == known`
    pub(super) fn equals(&mut self, value: Value, known: i64) -> Value {
        let known = self.ir.i64(known);
        self.ir.compare(CompareOp::Eq, value, known)
    }
}
