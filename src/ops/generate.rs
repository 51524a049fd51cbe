//! Arrays that are made element by element.

use super::shapes::require_rank;
use super::{Context, Kind, Term};
use crate::error::{ErrorKind, Result};
use crate::ir::{Op, Value};

impl Context {
    /// The array of `element` at each index of a valid `shape`.
    pub(super) fn tabulate(
        &mut self,
        shape: &[Value],
        element: impl FnOnce(&mut Self, &[Value]) -> Result<Term>,
    ) -> Result<Term> {
        if shape.is_empty() {
            let only = element(self, &[])?;
            return self.typed_data(&only);
        }
        let index = self.open_indexed(shape.len());
        let element = element(self, &index)?;
        let element = self.typed_data(&element)?;
        require_rank(shape.len() + self.rank(&element))?;
        let mut leaves = element.leaves();
        if leaves.is_empty() {
            // A `Generate` needs a result, even if its body is there only for its assertions.
            leaves.push(self.ir.bool(true));
        }
        let body = self.ir.close(leaves);
        let body = self.with_one_shape(body, shape)?;
        for leaf in self.ir.yields(body).to_vec() {
            let inner = self.ir.shape(leaf).to_vec();
            // Only the length of a range can still be negative: its check is in the body, which may never run.
            for &extent in &inner {
                self.check_not_negative(extent, ErrorKind::Bounds, "a range of length {} ends before it starts");
            }
            if !inner.is_empty() {
                self.check_size(&[shape, &inner].concat());
            }
        }
        Ok(element.with_leaves(self.ir.push(Op::Generate { shape: shape.to_vec(), body })))
    }

    /// The array whose element at each index of `shape` is that of `source` at `locate(index)`.
    pub(super) fn view(
        &mut self,
        source: &Term,
        shape: &[Value],
        locate: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Result<Term> {
        self.tabulate(shape, |cx, index| {
            let index = locate(cx, index);
            Ok(cx.read(source, &index))
        })
    }

    /// `source` cut down or repeated to `shape`.
    pub(super) fn restricted(&mut self, source: &Term, shape: &[Value]) -> Result<Term> {
        if self.has_shape(source, shape) {
            Ok(source.clone())
        } else {
            self.view(source, shape, |_, index| index.to_vec())
        }
    }

    /// The elements of `source`, in row-major order, in a shape of the same size.
    pub(super) fn reshaped(&mut self, source: &Term, shape: &[Value]) -> Result<Term> {
        if self.has_shape(source, shape) {
            return Ok(source.clone());
        }
        self.view(source, shape, |cx, index| vec![cx.ir.offset(index, shape)])
    }

    fn has_shape(&self, term: &Term, shape: &[Value]) -> bool {
        term.leaves().iter().all(|&leaf| self.ir.shape(leaf) == shape)
    }

    /// The array with the outer `extents` whose items, in row-major order, are these scalars or arrays.
    pub fn literal(&mut self, extents: &[usize], items: &[Term]) -> Result<Term> {
        let outer: Vec<Value> = extents.iter().map(|&extent| self.ir.i64(extent as i64)).collect();
        require_rank(outer.len())?;
        let Some((first, rest)) = items.split_first() else {
            return self.tabulate(&outer, |_, _| Ok(Term::integer(0)));
        };
        let like = self.common_type_of_all(first, rest)?;
        let like = self.typed_data(&like)?;
        let rows = items.iter().map(|item| self.leaves_like(item, &like)).collect::<Result<Vec<_>>>()?;
        let mut arrays = Vec::new();
        for k in 0..rows[0].len() {
            let column: Vec<Value> = rows.iter().map(|row| row[k]).collect();
            arrays.extend(self.stack(&outer, column)?.leaves());
        }
        Ok(like.with_leaves(arrays))
    }

    /// The array whose subarrays, in row-major order over the `outer` axes, are `items`.
    fn stack(&mut self, outer: &[Value], items: Vec<Value>) -> Result<Term> {
        if !self.ir.is_array(items[0]) {
            let flat = self.ir.pure(Op::Vector(items));
            return self.reshaped(&flat.into(), outer);
        }
        let inner = self.common_shape(&items.iter().copied().map(Term::Typed).collect::<Vec<_>>());
        let shape = [outer, &inner].concat();
        self.check_size(&shape);
        self.tabulate(&shape, |cx, index| {
            let (which, within) = index.split_at(outer.len());
            let which = cx.ir.offset(which, outer);
            cx.read_one_of(&items, 0, which, within)
        })
    }

    /// Reads from `arrays[which - first]`, found by bisection.
    fn read_one_of(&mut self, arrays: &[Value], first: usize, which: Value, index: &[Value]) -> Result<Term> {
        let (low, high) = arrays.split_at(arrays.len() / 2);
        if low.is_empty() {
            return Ok(self.ir.index(high[0], index).into());
        }
        let middle = self.ir.i64((first + low.len()) as i64);
        let is_low = self.ir.less(which, middle);
        self.branch(
            is_low,
            |cx| cx.read_one_of(low, first, which, index),
            |cx| cx.read_one_of(high, first + low.len(), which, index),
        )
    }

    /// Requires `operands` to be arrays of one rank. Returns them typed, with the smallest extent along each axis.
    fn intersect(&mut self, operands: &[Term]) -> Result<(Vec<Term>, Vec<Value>)> {
        let rank = self.rank(&operands[0]);
        let arrays = operands.iter().map(|operand| self.array_of_rank(operand, rank)).collect::<Result<Vec<_>>>()?;
        let mut shape = arrays[0].shape.clone();
        for array in &arrays[1..] {
            for (extent, &other) in shape.iter_mut().zip(&array.shape) {
                if self.representative(*extent) != self.representative(other) {
                    *extent = self.ir.min(*extent, other);
                }
            }
        }
        Ok((arrays.into_iter().map(|array| array.term).collect(), shape))
    }
}

pub(super) fn generate(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let shape = cx.given_shape(&arguments[0])?;
    cx.tabulate(&shape, |cx, index| cx.apply_at(&arguments[1], index))
}

pub(super) fn fill(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let shape = cx.given_shape(&arguments[0])?;
    cx.tabulate(&shape, |_, _| Ok(arguments[1].clone()))
}

pub(super) fn iota(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let shape = cx.given_shape(&arguments[0])?;
    if shape.len() != 1 {
        return Err(cx.needs("one integer", &arguments[0]));
    }
    cx.tabulate(&shape, |_, index| Ok(index[0].into()))
}

pub(super) fn map(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let operands = arguments[1..].iter().map(|operand| cx.typed_data(operand)).collect::<Result<Vec<_>>>()?;
    cx.map_elements(&operands, |cx, elements| cx.apply(&arguments[0], elements))
}

pub(super) fn zip_with(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let (operands, shape) = cx.intersect(&arguments[1..])?;
    cx.tabulate(&shape, |cx, index| {
        let elements: Vec<Term> = operands.iter().map(|operand| cx.read(operand, index)).collect();
        cx.apply(&arguments[0], &elements)
    })
}

pub(super) fn zip(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let (operands, shape) = cx.intersect(arguments)?;
    Term::tuple(Kind::Plain, operands.iter().map(|operand| cx.restricted(operand, &shape)).collect::<Result<_>>()?)
}

pub(super) fn unzip(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    match arguments[0].as_tuple() {
        Some(_) => cx.typed_data(&arguments[0]),
        None => Err(cx.needs("an array of tuples", &arguments[0])),
    }
}

pub(super) fn compute(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let term = cx.typed_data(&arguments[0])?;
    Ok(term.map_leaves(&mut |leaf| if cx.ir.is_array(leaf) { cx.ir.push(Op::Compute(leaf))[0] } else { leaf }))
}
