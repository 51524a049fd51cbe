//! Converts complex arrays between two layouts. A term has one array for each part, while callers and libraries
//! interleave the parts along a last axis of two.

use super::{Context, Term};
use crate::error::Result;
use crate::ir::{Function, Op, Value};

impl Context {
    pub(super) fn deinterleaved(&mut self, array: Value) -> Result<Term> {
        let shape = self.ir.shape(array)[..self.ir.rank(array) - 1].to_vec();
        let mut part = |k| self.view(&array.into(), &shape, |cx, index| [index, &[cx.ir.i64(k)]].concat());
        Ok(Term::complex(part(0)?, part(1)?))
    }

    pub(super) fn interleaved(&mut self, complex: &Term) -> Value {
        let shape = self.shape_of(complex);
        let parts = complex.leaves();
        if shape.is_empty() {
            return self.ir.pure(Op::Vector(parts));
        }
        if let Some(array) = interleaved_source(&self.ir, parts[0], 0)
            && interleaved_source(&self.ir, parts[1], 1) == Some(array)
        {
            return array;
        }
        let index = self.open_indexed(shape.len());
        let parts = self.read(complex, &index).leaves();
        let pair = self.ir.pure(Op::Vector(parts));
        let body = self.ir.close(vec![pair]);
        self.ir.push(Op::Generate { shape, body })[0]
    }
}

/// The interleaved array that `part` is a view of, if it is exactly `array[.., k]`.
fn interleaved_source(function: &Function, part: Value, k: usize) -> Option<Value> {
    let Op::Generate { shape, body } = function.producing_op(part)? else { return None };
    let (&[read], &[element]) = (function.insts(*body), function.yields(*body)) else { return None };
    let Op::Index { array, index } = function.op(read) else { return None };
    let (&part_index, outer_index) = index.split_last()?;
    let (&part_count, outer_shape) = function.shape(*array).split_last()?;
    let is_part = function.results(read) == [element]
        && outer_index == function.parameters(*body)
        && outer_shape == shape
        && function.integer(part_index) == Some(k as i64)
        && function.integer(part_count) == Some(2);
    is_part.then_some(*array)
}
