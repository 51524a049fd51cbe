//! Applies the derivative rules that users give with `custom_jvp` and `custom_vjp`.
//!
//! A rule for one mode is transposed to serve the other. Since a rule is linear in its seeds, its transpose is its
//! reverse derivative with respect to the seeds, at any point. This takes it at zero, and leaves it for the next round.

use super::arrays;
use crate::ir::{Inst, Mode, Op, Value};
use crate::passes::rewrite::{Rewriter, Verbatim};

/// Applies the rule of the `CustomDerivative` `inst` to `seeds`, transposed if it is not for the `wanted` mode.
pub fn apply(r: &mut Rewriter, inst: Inst, wanted: Mode, seeds: Vec<Value>) -> Vec<Value> {
    let old = r.old;
    let Op::CustomDerivative { mode, arguments, values, rule } = old.op(inst) else { unreachable!("it has a rule") };
    let results = r.get_all(old.results(inst));
    if *mode == wanted {
        return r.inline(&mut Verbatim, *rule, &[results, seeds].concat());
    }
    let mut variables = Vec::new();
    let seeded_values = if *mode == Mode::Forward { arguments } else { values };
    for like in r.get_all(seeded_values) {
        let zeros = arrays::zeros_like(&mut r.b, like);
        variables.extend(r.b.push(Op::Variable(zeros)));
    }
    let outputs = r.inline(&mut Verbatim, *rule, &[&results[..], &variables].concat());
    r.b.push(Op::Derivative { mode: Mode::Reverse, variables, outputs, seeds })
}
