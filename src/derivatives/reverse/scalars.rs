//! The reverse of arithmetic.
//!
//! An adjoint of zero may stand for "not used", and must then stay zero whatever it is multiplied by. A test at every
//! product would double the work. But all the adjoints that come from one *root* by products and sums are zero if that
//! is, so a chain of them is computed untested, and only what leaves the chain is tested:
//!
//! ```text
//! dx = (dy * a) * b    →    dx = if dy == 0 { 0 } else { (dy * a) * b }
//! ```

use super::Sweep;
use crate::derivatives::rules::{self, Arithmetic, Zeros};
use crate::ir::expr::Formula;
use crate::ir::{BinaryOp, Function, Inst, Op, UnaryOp, Value};

/// An adjoint that equals `untested`, except that it is zero wherever `root` is.
#[derive(Clone, Copy)]
pub struct Chain {
    root: Value,
    untested: Value,
}

impl Sweep<'_, '_> {
    pub(super) fn reverse_arithmetic(&mut self, inst: Inst) {
        let old = self.r.old;
        let op = old.op(inst);
        let result = old.results(inst)[0];
        let operands = self.r.get_all(&op.operands());
        let adjoint = self.take_or_zeros(result);
        let needs_strong_zero = self.activity.may_be_discarded(result) && !is_term_of_matrix_product(old, inst);
        let zeros = if needs_strong_zero { self.zeros } else { Zeros::Ieee };
        let tested = Arithmetic { op, operands: &operands, result: self.r.get(result), ties: self.ties, zeros };
        let chain = if zeros == Zeros::Strong && continues_chain(op) { Some(self.chain_of(adjoint)) } else { None };
        for (place, operand) in op.operands().into_iter().enumerate() {
            if !self.activity.is_active(operand) {
                continue;
            }
            let b = &mut self.r.b;
            let scalar = old.scalar(operand);
            let Some(mut term) = tested.chain(b, place, adjoint, scalar) else { continue };
            if let Some(Chain { root, untested }) = chain
                && term != adjoint
            {
                let untested = Arithmetic { zeros: Zeros::Ieee, ..tested }.chain(b, place, untested, scalar);
                let longer = Chain { root, untested: untested.expect("the partial derivative is not zero") };
                // The first product keeps the test on its factor, and so can still fuse with a sum.
                if root == adjoint {
                    self.chains.insert(term, longer);
                } else {
                    term = self.end_chain(longer);
                }
            }
            self.add(operand, term);
        }
    }

    /// The sum of two terms of the adjoint of a scalar.
    pub(super) fn add_terms(&mut self, first: Value, second: Value) -> Value {
        let (one, other) = (self.chain_of(first), self.chain_of(second));
        let has_chain = self.chains.contains_key(&first) || self.chains.contains_key(&second);
        if one.root != other.root || !has_chain {
            return rules::add(&mut self.r.b, first, second);
        }
        let untested = self.r.b.add(one.untested, other.untested);
        self.end_chain(Chain { root: one.root, untested })
    }

    /// The chain that `adjoint` ends, if that is still in scope. Otherwise `adjoint` is the root of a new one.
    fn chain_of(&self, adjoint: Value) -> Chain {
        let is_in_scope = |value: Value| self.r.b.depth_of(value).is_some();
        match self.chains.get(&adjoint) {
            Some(&chain) if is_in_scope(chain.root) && is_in_scope(chain.untested) => chain,
            _ => Chain { root: adjoint, untested: adjoint },
        }
    }

    /// The adjoint that `chain` stands for. If the chain goes on, nothing will use this, and it is pruned.
    fn end_chain(&mut self, chain: Chain) -> Value {
        let formula = Formula::new(&mut self.r.b, ());
        let adjoint = formula.expr(chain.untested).unless(formula.expr(chain.root).eq(0), 0).value;
        self.chains.insert(adjoint, chain);
        adjoint
    }
}

/// Whether the partial derivatives of `op` are finite wherever its operands are. Any other tests its own adjoint, so
/// that `0 * sqrt(0)` has a derivative.
fn continues_chain(op: &Op) -> bool {
    use BinaryOp::{Add, Mul, Sub};
    matches!(op, Op::Binary(Add | Sub | Mul, ..) | Op::Fma(..) | Op::Unary(UnaryOp::Neg, _))
}

/// Whether `inst` is a term such as `a[i, k] * b[k, j]` of a fold: a product of two reads, each of which uses an outer
/// index that the other does not. Testing each such term for zero would cost several times the product.
fn is_term_of_matrix_product(f: &Function, inst: Inst) -> bool {
    let region = f.region_of(inst);
    let Op::Binary(BinaryOp::Mul, left, right) = *f.op(inst) else { return false };
    let (Some(Op::Index { index: left, .. }), Some(Op::Index { index: right, .. })) =
        (f.producing_op(left), f.producing_op(right))
    else {
        return false;
    };
    let has_own_loop = |index: &[Value], other: &[Value]| {
        let mut outer = f.ancestors(region).skip(1).filter(|&region| f.in_parallel(region));
        outer.any(|region| f.parameters(region).iter().any(|own| index.contains(own) && !other.contains(own)))
    };
    f.yields(region).contains(&f.results(inst)[0])
        && matches!(f.owning_op(region), Some(Op::Fold { .. }))
        && has_own_loop(left, right)
        && has_own_loop(right, left)
}
