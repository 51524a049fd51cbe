//! Automatic differentiation, as a transformation of the IR ahead of the optimiser.
//!
//! A front end leaves each derivative as an [`Op::Derivative`]. [`expand`] replaces those with ordinary operations, so
//! the optimiser and the back ends treat a derivative like any other program. It works in rounds from the inside out:
//! a derivative is *ready* once the code that it differentiates holds no other.
//!
//! Each round is a rewrite, so there are two functions. An *old* value belongs to the one that is read, and a *new*
//! value to the one that is built. A *place* is a position in a list, such as that of a loop's carried values.
//!
//! | Module | Its job |
//! |---|---|
//! | `activity` | Which values lie on a path from the variables to the outputs |
//! | `accumulators`, `needs` | Which values a loop only adds to, and which its reverse reads |
//! | `prepare` | Rewrites the active code into fewer kinds of operations, and fuses what need not be stored |
//! | `rules` | The derivative of each scalar operation, for both modes |
//! | `forward` | Carries a tangent beside each active value |
//! | `reverse` | Runs through the code backwards, and collects an adjoint for each active value |
//! | `sensitivities` | Lets the small loops of element functions use forward mode within reverse mode |
//! | `custom` | Applies the rules that users give |
//!
//! Reverse mode follows "AD for an Array Language with Nested Parallelism" by Schenck, Rønning, Henriksen and Oancea
//! in that it runs each region again rather than record it. Where they add to an array through an effect, this
//! collects the additions, and makes them as gathers or scatters.

mod accumulators;
mod activity;
mod arrays;
mod custom;
mod forward;
mod needs;
mod prepare;
mod queries;
mod refusal;
mod request;
mod reverse;
mod rules;
mod sensitivities;

pub use refusal::Refusal;

use crate::error::ErrorKind;
use crate::ir::{Function, Inst, MAX_OPERATIONS, Mode, Op, Value, verify};
use crate::passes::prune;
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use activity::Activity;
use queries::{derivatives, is_annotation, is_derivative};
use refusal::{refuse_active_foreign_calls, refuse_nested_foreign_calls};
use request::Request;
use reverse::Recordings;
use rules::Zeros;
use rustc_hash::{FxHashMap, FxHashSet};

/// The same function without `Variable`, `StopGradient`, `Derivative` and `CustomDerivative`.
pub fn expand(mut f: Function) -> Result<Function, Refusal> {
    if !f.region_contains(Function::ROOT, &|op| is_annotation(op) || is_derivative(op)) {
        return Ok(f);
    }
    f = prepare::start(&f);
    while let Some(&first) = derivatives(&f).first() {
        let position = f.position(first);
        f = expand_ready(&prepare::run(f))?;
        // A reverse sweep stops emitting code at the limit. Test before pruning, which could hide that it did.
        if f.inst_count() > MAX_OPERATIONS {
            let message = format!("with its derivatives, the program has more than {MAX_OPERATIONS} operations");
            return Err(Refusal::new(position, ErrorKind::Limit, message));
        }
        if cfg!(debug_assertions) {
            refuse_nested_foreign_calls(&f)?;
            verify(&f).map_err(|error| Refusal { position, error })?;
        }
        f = prune::run(&f);
    }
    f = prune::run(&rewrite(&f, &mut EraseAnnotations));
    refuse_nested_foreign_calls(&f)?;
    Ok(f)
}

/// One round, which expands the derivatives that are ready.
fn expand_ready(f: &Function) -> Result<Function, Refusal> {
    let mut pass = Expand::default();
    for derivative in derivatives(f) {
        let activity = Activity::of(f, derivative);
        let Op::Derivative { mode, variables, .. } = f.op(derivative) else { unreachable!("it is a derivative") };
        if !activity.is_ready(f) {
            pass.waiting_variables.extend(variables);
            continue;
        }
        refuse_active_foreign_calls(f, &activity)?;
        if *mode == Mode::Reverse {
            pass.recorded.extend(activity.slice.iter().filter(|&&inst| activity.has_active_result(f, inst)));
            pass.recordings.active.extend(&activity.active);
        }
        pass.ready.insert(derivative, activity);
    }
    Ok(rewrite(f, &mut pass))
}

#[derive(Default)]
struct Expand {
    ready: FxHashMap<Inst, Activity>,
    /// The variables of the derivatives that must wait for a later round.
    waiting_variables: FxHashSet<Value>,
    /// The instructions that a sweep in reverse will come back to.
    recorded: FxHashSet<Inst>,
    recordings: Recordings,
}

impl Pass for Expand {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let results = match (old.op(inst), self.ready.get(&inst)) {
            (Op::Variable(value), _) if !self.waiting_variables.contains(&old.results(inst)[0]) => vec![r.get(*value)],
            (Op::Derivative { mode, variables, outputs, seeds }, Some(activity)) => {
                // A derivative that is still waiting may differentiate the code that is emitted here.
                let zeros = if self.waiting_variables.is_empty() { Zeros::Strong } else { Zeros::StrongDifferentiable };
                let request = Request { activity, variables, outputs, seeds: r.get_all(seeds), site: inst, zeros };
                let derivatives = match mode {
                    Mode::Forward => forward::tangents(r, &request),
                    Mode::Reverse => reverse::adjoints(r, &request, &mut self.recordings),
                };
                let mut results = Vec::new();
                for (derivative, &result) in derivatives.into_iter().zip(old.results(inst)) {
                    let shape = r.get_all(old.shape(result));
                    results.push(arrays::with_shape(&mut r.b, derivative, &shape));
                }
                results
            }
            _ if self.recorded.contains(&inst) => return self.recordings.inst(r, inst),
            _ => return r.copy(self, inst),
        };
        r.set_results(inst, &results);
    }
}

/// Replaces each annotation with the values that it passes on.
struct EraseAnnotations;

impl Pass for EraseAnnotations {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let results = match r.old.op(inst) {
            Op::Variable(value) | Op::StopGradient(value) => vec![r.get(*value)],
            Op::CustomDerivative { values, .. } => r.get_all(values),
            _ => return r.copy(self, inst),
        };
        r.set_results(inst, &results);
    }
}
