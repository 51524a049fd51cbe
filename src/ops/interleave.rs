//! Complex arrays as callers and libraries store them, with their parts along a further axis.

use super::{Context, Term};
use crate::error::Result;
use crate::ir::{Function, Op, Value};

impl Context {
    pub(super) fn separated(&mut self, array: Value) -> Result<Term> {
        let shape = self.ir.shape(array)[..self.ir.rank(array) - 1].to_vec();
        let mut part = |k| self.view(&array.into(), &shape, |cx, index| [index, &[cx.ir.i64(k)]].concat());
        Ok(Term::complex(part(0)?, part(1)?))
    }

    pub(super) fn interleaved(&mut self, complex: &Term) -> Value {
        let (shape, parts) = (self.shape_of(complex), complex.leaves());
        if shape.is_empty() {
            return self.ir.pure(Op::Vector(parts));
        }
        if let [Some(re), Some(im)] = [0, 1].map(|k| source(&self.ir, parts[k], k))
            && re == im
        {
            return re;
        }
        let index = self.open_indexed(shape.len());
        let parts = self.read(complex, &index).leaves();
        let pair = self.ir.pure(Op::Vector(parts));
        let body = self.ir.close(vec![pair]);
        self.ir.push(Op::Generate { shape, body })[0]
    }
}

/// The interleaved array of which `part` is just the `k`-th part.
fn source(f: &Function, part: Value, k: usize) -> Option<Value> {
    let Op::Generate { shape, body } = f.producing_op(part)? else { return None };
    let (&[read], &[element]) = (f.insts(*body), f.yields(*body)) else { return None };
    let Op::Index { array, index } = f.op(read) else { return None };
    let is = |values: &[Value], outer: &[Value], last: usize| {
        values.split_last().is_some_and(|(&value, rest)| rest == outer && f.integer(value) == Some(last as i64))
    };
    (f.results(read) == [element] && is(index, f.parameters(*body), k) && is(f.shape(*array), shape, 2))
        .then_some(*array)
}
