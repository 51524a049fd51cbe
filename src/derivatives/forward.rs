//! Forward mode: each active value gets a tangent of its own type and shape.
//!
//! An operation with regions carries the tangents as further fields, so the derivative has the loops of the function:
//!
//! ```text
//! s = fold(n, |i| x[i] * x[i], +)    →    s, ds = fold(n, |i| (x[i] * x[i], 2 * x[i] * dx[i]), +)
//! ```

use super::activity::Activity;
use super::arrays::{self, pick};
use super::custom;
use super::request::Request;
use super::rules::{self, Arithmetic, Ties, Zeros};
use crate::ir::{BinaryOp, Inst, Mode, Op, Operator, PermuteYields, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim};
use rustc_hash::FxHashMap;

/// Emits the function again, now with tangents, and returns those of the outputs.
pub fn tangents(r: &mut Rewriter, request: &Request) -> Vec<Value> {
    let old = r.old;
    let slice = &request.activity.slice;
    // Later code should use this second copy, so that the first is pruned. But the values of enclosing regions must go
    // back to their first copy, since the second is out of scope there.
    let mut outer = Vec::new();
    for &inst in slice {
        if old.region_of(inst) != old.region_of(request.site) {
            outer.extend_from_slice(old.results(inst));
        }
    }
    let first_copy = r.get_all(&outer);

    let tangents = request.variables.iter().copied().zip(request.seeds.iter().copied()).collect();
    let mut forward = Forward { activity: request.activity, tangents, ties: Ties::Halves, zeros: request.zeros };
    for &inst in slice {
        r.visit(&mut forward, inst);
    }
    let tangents = forward.tangents_or_zeros(r, request.outputs);
    r.set_all(&outer, &first_copy);
    tangents
}

struct Forward<'a> {
    activity: &'a Activity,
    /// The tangent of each old value. A missing one is zero.
    tangents: FxHashMap<Value, Value>,
    ties: Ties,
    zeros: Zeros,
}

impl Forward<'_> {
    fn tangent_or_zeros(&self, r: &mut Rewriter, value: Value) -> Value {
        self.tangents.get(&value).copied().unwrap_or_else(|| {
            let like = r.get(value);
            arrays::zeros_like(&mut r.b, like)
        })
    }

    fn tangents_or_zeros(&self, r: &mut Rewriter, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.tangent_or_zeros(r, value)).collect()
    }

    /// What `values` have become, followed by the tangents of those at `places`.
    fn extended(&self, r: &mut Rewriter, values: &[Value], places: &[usize]) -> Vec<Value> {
        [r.get_all(values), self.tangents_or_zeros(r, &pick(values, places))].concat()
    }

    /// Maps `values` and the tangents of those at `places`, given a list in the layout of [`Self::extended`].
    fn bind(&mut self, r: &mut Rewriter, values: &[Value], places: &[usize], extended: &[Value]) {
        r.set_all(values, extended);
        self.tangents.extend(pick(values, places).into_iter().zip(extended[values.len()..].iter().copied()));
    }

    /// Fills and closes the open copy of `region`, with tangents for the yields at `places`.
    fn close(&mut self, r: &mut Rewriter, region: Region, places: &[usize]) -> Region {
        self.body(r, region);
        let yields = self.extended(r, r.old.yields(region), places);
        r.b.close(yields)
    }

    /// Copies an element region, with tangents for these `fields`. `header` is how many yields precede the first field.
    fn element(&mut self, r: &mut Rewriter, region: Region, header: usize, fields: &[usize]) -> Region {
        let parameters = r.old.parameters(region);
        let index = r.b.open_indexed(parameters.len());
        r.set_all(parameters, &index);
        let places: Vec<usize> = fields.iter().map(|field| header + field).collect();
        self.close(r, region, &places)
    }

    /// Opens a region and maps its parameters. Each group is some old parameters and the places of the active ones,
    /// and gets new parameters in the layout of [`Self::extended`].
    fn open_extended(&mut self, r: &mut Rewriter, groups: &[(&[Value], &[usize])]) {
        let mut scalars = Vec::new();
        for (values, places) in groups {
            scalars.extend(values.iter().chain(&pick(values, places)).map(|&value| r.old.scalar(value)));
        }
        let mut parameters = &r.b.open_element(&scalars)[..];
        for (values, places) in groups {
            let (own, rest) = parameters.split_at(values.len() + places.len());
            self.bind(r, values, places, own);
            parameters = rest;
        }
    }

    /// The copy has no identity. Later passes find one again if the operator works field by field.
    fn operator(&mut self, r: &mut Rewriter, operator: &Operator, fields: &[usize]) -> Operator {
        let (left, right) = r.old.parameters(operator.region).split_at(r.old.yields(operator.region).len());
        self.open_extended(r, &[(left, fields), (right, fields)]);
        let outer = std::mem::replace(&mut self.ties, Ties::First);
        let region = self.close(r, operator.region, fields);
        self.ties = outer;
        Operator { region, identity: None }
    }

    fn arithmetic(&self, r: &mut Rewriter, inst: Inst) -> Option<Value> {
        let old = r.old;
        let op = old.op(inst);
        let operands = r.get_all(&op.operands());
        let result = r.get(old.results(inst)[0]);
        // A product needs no strong zero: an infinite or NaN factor spoils its value too, and whatever discards that
        // value also discards the tangent.
        let zeros = if matches!(op, Op::Binary(BinaryOp::Mul, ..) | Op::Fma(..)) { Zeros::Ieee } else { self.zeros };
        let arithmetic = Arithmetic { op, operands: &operands, result, ties: self.ties, zeros };
        let scalar = r.b.scalar(result);
        let mut sum = None;
        for (place, operand) in op.operands().iter().enumerate() {
            let Some(&tangent) = self.tangents.get(operand) else { continue };
            let Some(term) = arithmetic.chain(&mut r.b, place, tangent, scalar) else { continue };
            sum = match sum {
                Some(sum) => Some(rules::add(&mut r.b, sum, term)),
                None => Some(term),
            };
        }
        sum
    }

    /// The tangent of a linear operation is the same operation on the tangents of its float operands.
    fn linear(&self, r: &mut Rewriter, inst: Inst) -> Value {
        let mut op = r.old.op(inst).clone();
        op.map_operands(|operand| {
            if r.old.scalar(operand).is_float() { self.tangent_or_zeros(r, operand) } else { r.get(operand) }
        });
        r.b.push(op)[0]
    }

    fn custom(&mut self, r: &mut Rewriter, inst: Inst, arguments: &[Value], values: &[Value]) {
        let mut by_rule = Vec::new();
        if arguments.iter().any(|argument| self.tangents.contains_key(argument)) {
            let seeds = self.tangents_or_zeros(r, arguments);
            by_rule = custom::apply(r, inst, Mode::Forward, seeds);
        }
        for (k, &result) in r.old.results(inst).iter().enumerate() {
            let tangent = match (by_rule.get(k), self.tangents.get(&values[k])) {
                (Some(&from_rule), Some(&from_value)) => arrays::add(&mut r.b, from_rule, from_value),
                (Some(&only), None) | (None, Some(&only)) => only,
                (None, None) => continue,
            };
            self.tangents.insert(result, tangent);
        }
    }

    /// `inst`, which has regions, with a further result for each of `places`.
    fn with_tangents(&mut self, r: &mut Rewriter, inst: Inst, places: &[usize]) -> Op {
        let old = r.old;
        let mut op = old.op(inst).clone();
        op.map_operands(|operand| r.get(operand));
        match (&mut op, old.op(inst)) {
            (Op::If { then, otherwise, .. }, _) => {
                for side in [then, otherwise] {
                    r.b.open_branch();
                    *side = self.close(r, *side, places);
                }
            }
            (Op::Loop { init, body, .. }, Op::Loop { init: old_init, .. }) => {
                *init = self.extended(r, old_init, places);
                let origins: Vec<usize> = (0..old_init.len()).chain(places.iter().copied()).collect();
                let (counter, carried) = r.b.open_loop(init, |k, axis| Rewriter::resizes(old, inst, origins[k], axis));
                r.set(old.parameters(*body)[0], counter);
                self.bind(r, old.carried(*body), places, &carried);
                *body = self.close(r, *body, places);
            }
            (Op::Generate { body, .. }, _) => *body = self.element(r, *body, 0, places),
            (Op::Compact { element, .. }, _) => *element = self.element(r, *element, 1, places),
            (Op::Fold { seed, element, operator, .. }, Op::Fold { seed: old_seed, .. }) => {
                *seed = old_seed.as_ref().map(|seed| self.extended(r, seed, places));
                *element = self.element(r, *element, 0, places);
                *operator = self.operator(r, operator, places);
            }
            (Op::Permute { targets, element, operator, .. }, Op::Permute { targets: old_targets, .. }) => {
                *targets = self.extended(r, old_targets, places);
                *element = self.element(r, *element, PermuteYields::HEADER, places);
                *operator = operator.as_ref().map(|operator| self.operator(r, operator, places));
            }
            (Op::Scan { shape, element, operator, finish, .. }, _) => {
                let fields = self.activity.fields(old, operator);
                *element = self.element(r, *element, 0, &fields);
                *operator = self.operator(r, operator, &fields);
                let (index, scanned) = old.parameters(*finish).split_at(shape.len());
                self.open_extended(r, &[(index, &[]), (scanned, &fields)]);
                *finish = self.close(r, *finish, places);
            }
            (op, _) => unreachable!("{op:?} is never active"),
        }
        op
    }
}

impl Pass for Forward<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let activity = self.activity;
        let (op, results) = (old.op(inst), old.results(inst));
        if !activity.has_active_result(old, inst) {
            return r.copy(&mut Verbatim, inst);
        }
        if let Op::CustomDerivative { arguments, values, .. } = op {
            r.copy(&mut Verbatim, inst);
            return self.custom(r, inst, arguments, values);
        }
        if op.regions().is_empty() {
            r.copy(&mut Verbatim, inst);
            let tangent = match op {
                _ if op.is_arithmetic() => self.arithmetic(r, inst),
                Op::Variable(value) => self.tangents.get(value).copied(),
                _ => Some(self.linear(r, inst)),
            };
            if let Some(tangent) = tangent {
                self.tangents.insert(results[0], tangent);
            }
            return;
        }
        // A field may be needed from step to step although its own result is not.
        let places = match op {
            Op::Loop { body, .. } => activity.places(old.carried(*body)),
            Op::Fold { operator, .. } | Op::Permute { operator: Some(operator), .. } => activity.fields(old, operator),
            _ => activity.places(results),
        };
        let op = self.with_tangents(r, inst, &places);
        let extended = r.push_as(&[results, &pick(results, &places)].concat(), op);
        self.bind(r, results, &places, &extended);
    }
}
