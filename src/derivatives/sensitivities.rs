//! Forward mode for a loop in an element function that carries scalars, and depends on few active ones.
//!
//! A tape would be an array for each element, which costs the elements their SIMD lanes. This loop instead carries the
//! derivative of each value by each active input, and its reverse is a few products:
//!
//! ```text
//! y = loop(m, y0, |k, y| f(y, p))    →    y, dy/dp = loop(m, (y0, 0), |k, (y, dy)| jvp(f, (y, p), (dy, 1)))
//! ```
//!
//! The derivatives of the body are left for the next round.

use super::activity::ActiveValues;
use super::arrays::pick;
use crate::ir::{Constant, Function, Inst, Mode, Op, Value};
use crate::passes::rewrite::{Rewriter, Verbatim};

/// Each input adds about the work of the loop itself. Beyond this many, a tape on a single lane does as well.
const MAX_INPUTS: usize = 8;
/// The most derivatives that a loop carries, since each needs a register and code of its own.
const MAX_DERIVATIVES: usize = 64;

/// An active scalar that goes into a loop.
#[derive(Clone, Copy)]
pub enum Input {
    /// The initial value of the carried value at this place.
    Initial(usize),
    /// A value from outside the loop that the body uses.
    Captured(Value),
}

/// The inputs of the loop `inst`. Returns `None` if it carries an array, captures an active one, or holds a user's
/// rule, which may be for reverse mode.
pub fn inputs(f: &Function, inst: Inst, active: &ActiveValues) -> Option<Vec<Input>> {
    let Op::Loop { init, body, .. } = f.op(inst) else { unreachable!("it is a loop") };
    let mut captured = f.yields(*body).to_vec();
    for &nested in f.insts(*body) {
        captured.extend(f.free_values(nested));
    }
    captured.retain(|value| active.contains(value) && !f.defined_in(*value, *body));
    captured.sort_unstable();
    captured.dedup();
    let has_arrays = captured.iter().chain(init).any(|&value| f.is_array(value));
    if has_arrays || f.contains(inst, &|op| matches!(op, Op::CustomDerivative { .. })) {
        return None;
    }
    let carried = f.carried(*body);
    let initials = (0..init.len()).filter(|&place| active.contains(&init[place]) && active.contains(&carried[place]));
    Some(initials.map(Input::Initial).chain(captured.into_iter().map(Input::Captured)).collect())
}

/// Whether the loop `inst` is in an element function, and has few enough inputs.
pub fn suits_forward_mode(f: &Function, inst: Inst, active: &ActiveValues) -> bool {
    if !f.is_in_element(inst) {
        return false;
    }
    let Some(inputs) = inputs(f, inst, active) else { return false };
    inputs.len() <= MAX_INPUTS.min(MAX_DERIVATIVES / f.results(inst).len())
}

/// How the results of a loop depend on one input.
#[derive(Clone)]
pub struct Sensitivity {
    /// The old value.
    pub input: Value,
    /// Each active old result, with its new derivative by the input.
    pub derivatives: Vec<(Value, Value)>,
}

/// Emits the loop `inst` with its derivatives, and maps its results.
pub fn record(r: &mut Rewriter, inst: Inst, active: &ActiveValues) -> Vec<Sensitivity> {
    let old = r.old;
    let Op::Loop { trips, init, body } = old.op(inst) else { unreachable!("it is a loop") };
    let inputs = inputs(old, inst, active).expect("the loop has only scalars");
    let places: Vec<usize> = (0..init.len()).filter(|&place| active.contains(&old.carried(*body)[place])).collect();
    let trips = trips.map(|trips| r.get(trips));

    // After its own values, the loop carries for each input the derivatives of the active ones. These start at zero,
    // except that the derivative of an initial value by itself is one.
    let mut first = r.get_all(init);
    for input in &inputs {
        for &place in &places {
            let is_own = matches!(*input, Input::Initial(own) if own == place);
            first.push(r.b.literal(Constant::from_integer(old.scalar(init[place]), is_own.into())));
        }
    }

    let (counter, carried) = r.b.open_loop(&first, |_, _| false);
    let (state, tangents) = carried.split_at(init.len());
    let mut state = state.to_vec();
    for &place in &places {
        state[place] = r.b.push(Op::Variable(state[place]))[0];
    }
    // Each captured input is mapped to a variable while the body is emitted, and mapped back afterwards.
    let mut outer_values = Vec::new();
    for input in &inputs {
        if let Input::Captured(value) = *input {
            let outer = r.get(value);
            let variable = r.b.push(Op::Variable(outer))[0];
            r.set(value, variable);
            outer_values.push((value, outer));
        }
    }
    let mut next = r.inline(&mut Verbatim, *body, &[&[counter], &state[..]].concat());
    for (input, tangents) in inputs.iter().zip(tangents.chunks(places.len())) {
        let mut variables = pick(&state, &places);
        let mut seeds = tangents.to_vec();
        if let Input::Captured(value) = *input {
            variables.push(r.get(value));
            seeds.push(r.b.literal(Constant::from_integer(old.scalar(value), 1)));
        }
        let outputs = pick(&next, &places);
        next.extend(r.b.push(Op::Derivative { mode: Mode::Forward, variables, outputs, seeds }));
    }
    for (value, outer) in outer_values {
        r.set(value, outer);
    }
    let body = r.b.close(next);
    let results = r.b.push(Op::Loop { trips, init: first, body });
    r.set_results(inst, &results);

    let mut sensitivities = Vec::new();
    for (input, derivatives) in inputs.into_iter().zip(results[init.len()..].chunks(places.len())) {
        let input = match input {
            Input::Initial(place) => init[place],
            Input::Captured(value) => value,
        };
        let derivatives = pick(old.results(inst), &places).into_iter().zip(derivatives.iter().copied()).collect();
        sensitivities.push(Sensitivity { input, derivatives });
    }
    sensitivities
}
