//! Common subexpression elimination for branches that only do arithmetic, such as the boundary tests that the taps of a
//! stencil repeat. The builder already merges everything that has no region.
//!
//! ```text
//! p = if c { i } else { i % n }    =>    p = if c { i } else { i % n }
//! q = if c { i } else { i % n }          q = p
//! ```

use super::rewrite::{Pass, Rewriter, Verbatim, rewrite_if};
use crate::analysis::is_arithmetic_branch;
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

pub fn run(function: &Function) -> Option<Function> {
    rewrite_if(function, |inst| is_arithmetic_branch(function, inst), &mut Share::default())
}

/// A branch is written out as a list of these, which does not depend on the numbers of its own values.
#[derive(PartialEq, Eq, Hash)]
enum Token {
    /// An operation without its operands, which precede it.
    Op(Op),
    OpenSide,
    CloseSide,
    /// A value of the new function, from outside the branch.
    Outer(Value),
    /// A value of the branch, by its place among those.
    Inner(usize),
}

#[derive(Default)]
struct Tokeniser {
    tokens: Vec<Token>,
    inner: FxHashMap<Value, usize>,
}

impl Tokeniser {
    fn values(&mut self, r: &mut Rewriter, values: &[Value]) {
        for &value in values {
            self.tokens.push(match self.inner.get(&value) {
                Some(&place) => Token::Inner(place),
                None => Token::Outer(r.get(value)),
            });
        }
    }

    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let op = old.op(inst);
        self.values(r, &op.operands());
        for side in op.regions() {
            self.tokens.push(Token::OpenSide);
            for &nested in old.insts(side) {
                self.inst(r, nested);
            }
            self.values(r, old.yields(side));
            self.tokens.push(Token::CloseSide);
        }
        if op.is_arithmetic() {
            self.tokens.push(Token::Op(op.without_operands()));
        }
        for &result in old.results(inst) {
            self.inner.insert(result, self.inner.len());
        }
    }
}

struct Emitted {
    region: Region,
    results: Vec<Value>,
}

#[derive(Default)]
struct Share {
    emitted: FxHashMap<Vec<Token>, Emitted>,
}

impl Pass for Share {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !is_arithmetic_branch(r.old, inst) {
            return r.copy(self, inst);
        }
        let mut tokeniser = Tokeniser::default();
        tokeniser.inst(r, inst);
        if let Some(earlier) = self.emitted.get(&tokeniser.tokens)
            && r.b.is_open(earlier.region)
        {
            return r.set_results(inst, &earlier.results);
        }
        r.copy(&mut Verbatim, inst);
        let emitted = Emitted { region: r.b.current(), results: r.get_all(r.old.results(inst)) };
        self.emitted.insert(tokeniser.tokens, emitted);
    }
}
