//! Elements that may be absent, as those that a filter drops or the total of an empty segment are.

use crate::ir::{Op, Operator, Scalar, Value};
use crate::passes::rewrite::{Pass, Rewriter};

/// The values that `then` emits if `condition` holds, and else `otherwise`. If `then` is plain arithmetic, it runs in
/// either case, and selects take the place of the branch.
pub(super) fn guarded(
    r: &mut Rewriter,
    condition: Value,
    otherwise: Vec<Value>,
    then: impl FnOnce(&mut Rewriter) -> Vec<Value>,
) -> Vec<Value> {
    r.b.open_branch();
    let yields = then(r);
    let then = r.b.close(yields.clone());
    if !r.b.region_contains(then, &|op| !op.is_arithmetic() || matches!(op, Op::Math(..))) {
        r.b.lift(then, |_| true);
        return r.b.select_all(condition, &yields, &otherwise);
    }
    let otherwise = r.branch_region(|_| otherwise);
    r.b.push(Op::If { condition, then, otherwise })
}

/// Folds optional operands with an operator of the old function. An absent operand is the identity. Where there is
/// none, each operand has a last field that says whether it is present.
#[derive(Clone, Copy)]
pub(super) struct OptionalFold<'a>(pub &'a Operator);

impl OptionalFold<'_> {
    pub fn absent(self, r: &mut Rewriter) -> Vec<Value> {
        match &self.0.identity {
            Some(identity) => identity.iter().map(|&neutral| r.b.literal(neutral)).collect(),
            None => self.flagged_types(r).into_iter().map(|scalar| r.b.zero(scalar)).collect(),
        }
    }

    pub fn present(self, r: &mut Rewriter, mut fields: Vec<Value>) -> Vec<Value> {
        if self.0.identity.is_none() {
            fields.push(r.b.bool(true));
        }
        fields
    }

    /// Emits the fold of the optional operands that `element` gives. `seed` is of the old function. The result is
    /// optional too, and starts with the operator's own fields.
    pub fn emit<P: Pass>(
        self,
        r: &mut Rewriter,
        pass: &mut P,
        length: Value,
        seed: Option<&[Value]>,
        element: impl FnOnce(&mut Rewriter, &mut P, Value) -> Vec<Value>,
    ) -> Vec<Value> {
        let seed = match seed {
            Some(seed) => {
                let fields = r.get_all(seed);
                self.present(r, fields)
            }
            None => self.absent(r),
        };
        let element = r.indexed_region(|r, index| element(r, pass, index));
        let operator = if self.0.identity.is_some() { r.operator(pass, self.0) } else { self.flagged(r, pass) };
        r.b.push(Op::Fold { length, seed: Some(seed), element, operator })
    }

    fn flagged_types(self, r: &Rewriter) -> Vec<Scalar> {
        r.old.yields(self.0.region).iter().map(|&field| r.old.scalar(field)).chain([Scalar::Bool]).collect()
    }

    /// The operator on flagged operands: the old one if both are present, and else whichever is.
    fn flagged(self, r: &mut Rewriter, pass: &mut impl Pass) -> Operator {
        let types = self.flagged_types(r);
        let flag = types.len() - 1;
        let parameters = r.b.open_element(&types.repeat(2));
        let (left, right) = parameters.split_at(types.len());
        let has_both = r.b.and(left[flag], right[flag]);
        let either = r.b.select_all(left[flag], &left[..flag], &right[..flag]);
        let operands = [&left[..flag], &right[..flag]].concat();
        let mut yields = guarded(r, has_both, either, |r| r.inline(pass, self.0.region, &operands));
        yields.push(r.b.or(left[flag], right[flag]));
        Operator { region: r.b.close(yields), identity: None }
    }
}
