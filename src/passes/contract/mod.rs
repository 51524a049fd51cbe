//! Floating-point contraction: fuses multiplies with adds.
//!
//! ```text
//! a * b + c    =>    fma(a, b, c)
//! ```
//!
//! A fused product is not rounded, so fusing changes values. It is therefore decided here, once, before any pass has
//! copied a computation: every copy then gives the same bits, and nothing later may fuse. The rules are these.
//!
//! - A product fuses only with its one use. Otherwise its uses would see different values.
//! - A difference of two products rounds both, so that it is 0 where they are equal.
//! - So does a difference with a product that the program spells out again elsewhere, as in `x * k - maximum(x * k)`.
//! - With `math=sums` only the terms of a fold fuse.
//!
//! Where the product is an element of another array, that array yields the two factors instead, and fusion brings them
//! to the sum. A product that a fold adds up becomes `a * b + -0.0`: see [`crate::analysis::summed_product`].

mod search;

use super::rewrite::{Pass, Rewriter, rewrite};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, UnaryOp, Value};
use crate::options::MathMode;
use rustc_hash::{FxHashMap, FxHashSet};

pub fn run(function: &Function, math: MathMode) -> Option<Function> {
    let fused = search::fused_products(function, math);
    if fused.is_empty() {
        return None;
    }
    Some(rewrite(function, &mut Contract { fused, factors: FxHashMap::default() }))
}

struct Contract {
    /// The products that fuse, and the arrays and reads that take them to their sums.
    fused: FxHashSet<Value>,
    /// The new factors of each of those. An array's factor is an array, or a scalar if all its elements share it.
    factors: FxHashMap<Value, [Value; 2]>,
}

impl Contract {
    /// Emits the sum or difference of `left` and `right` as a multiply-add, if either is a product that fuses.
    fn sum(&self, r: &mut Rewriter, op: BinaryOp, left: Value, right: Value) -> Option<Value> {
        let (product, other) = if self.fused.contains(&left) { (left, right) } else { (right, left) };
        let [mut a, b] = *self.factors.get(&product)?;
        let mut c = r.get(other);
        if op == BinaryOp::Sub && product == left {
            c = r.b.unary(UnaryOp::Neg, c);
        } else if op == BinaryOp::Sub {
            a = r.b.unary(UnaryOp::Neg, a);
        }
        Some(r.b.pure(Op::Fma(a, b, c)))
    }

    /// Copies the `Generate` `inst`, with further results for the factors of those that fuse.
    fn generate(&mut self, r: &mut Rewriter, inst: Inst, shape: &[Value], body: Region) {
        let old = r.old;
        let shape = r.get_all(shape);
        let index = r.b.open_indexed(shape.len());
        let mut yields = r.inline(self, body, &index);
        let mut products = Vec::new();
        for (&array, element) in old.results(inst).iter().zip(old.yields(body)) {
            if self.fused.contains(&array) {
                let factors = self.factors[element];
                for factor in factors {
                    if r.b.defining_region(factor) == r.b.current() && !yields.contains(&factor) {
                        yields.push(factor);
                    }
                }
                products.push((array, factors));
            }
        }
        let body = r.b.close(yields.clone());
        let results = r.b.push(Op::Generate { shape, body });
        r.set_results(inst, &results);
        for (array, factors) in products {
            let stored =
                |factor: Value| yields.iter().position(|&other| other == factor).map_or(factor, |k| results[k]);
            self.factors.insert(array, factors.map(stored));
        }
    }
}

impl Pass for Contract {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let results = old.results(inst);
        let is_fused = results.iter().any(|result| self.fused.contains(result));
        match *old.op(inst) {
            Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right) => {
                if let Some(sum) = self.sum(r, op, left, right) {
                    return r.set_results(inst, &[sum]);
                }
            }
            Op::Binary(BinaryOp::Mul, a, b) if is_fused => {
                self.factors.insert(results[0], [r.get(a), r.get(b)]);
            }
            Op::Index { array, ref index } if is_fused => {
                let index = r.get_all(index);
                let read = |factor: Value| if r.b.is_array(factor) { r.b.index(factor, &index) } else { factor };
                self.factors.insert(results[0], self.factors[&array].map(read));
            }
            Op::Generate { ref shape, body } if is_fused => return self.generate(r, inst, shape, body),
            _ => {}
        }
        r.copy(self, inst);
    }

    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        let old = r.old;
        let mut yields = r.copy_body(self, region);
        if let Some(Op::Fold { .. }) = old.owning_op(region) {
            for (term, new) in old.yields(region).iter().zip(&mut yields) {
                if let Some(&[a, b]) = self.factors.get(term) {
                    let zero = BinaryOp::Add.identity(old.scalar(*term)).expect("addition has an identity");
                    let zero = r.b.literal(zero);
                    *new = r.b.pure(Op::Fma(a, b, zero));
                }
            }
        }
        yields
    }
}
