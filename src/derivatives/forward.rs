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
use crate::ir::{BinaryOp, Inst, Mode, Op, Operator, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim};
use rustc_hash::FxHashMap;

/// Emits the function again, now with tangents, and returns those of the outputs.
pub fn tangents(r: &mut Rewriter, request: &Request) -> Vec<Value> {
    let (old, slice) = (r.old, &request.activity.slice);
    // Later code takes its values from the second copy, which leaves the first unused, unless that is out of its scope.
    let outer = slice.iter().filter(|&&inst| old.region_of(inst) != old.region_of(request.site));
    let outer: Vec<Value> = outer.flat_map(|&inst| old.results(inst)).copied().collect();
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
    /// By old value. A missing one is zero.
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

    /// The opposite of [`Self::extended`].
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

    /// The first `skipped` yields are not fields.
    fn element(&mut self, r: &mut Rewriter, region: Region, skipped: usize, fields: &[usize]) -> Region {
        let parameters = r.old.parameters(region);
        let index = r.b.open_indexed(parameters.len());
        r.set_all(parameters, &index);
        self.close(r, region, &fields.iter().map(|field| field + skipped).collect::<Vec<_>>())
    }

    /// Opens a region with a parameter for each of `groups` of old ones, each group followed by its tangents.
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

    /// Later passes find the identity again, if it works field by field.
    fn operator(&mut self, r: &mut Rewriter, operator: &Operator, fields: &[usize]) -> Operator {
        let (left, right) = r.old.parameters(operator.region).split_at(r.old.yields(operator.region).len());
        self.open_extended(r, &[(left, fields), (right, fields)]);
        let outer = std::mem::replace(&mut self.ties, Ties::First);
        let region = self.close(r, operator.region, fields);
        self.ties = outer;
        Operator { region, identity: None }
    }

    fn arithmetic(&self, r: &mut Rewriter, inst: Inst) -> Option<Value> {
        let (old, op) = (r.old, r.old.op(inst));
        let (operands, result) = (r.get_all(&op.operands()), r.get(old.results(inst)[0]));
        // A product is undefined only where its value is, and what discards the one discards the other.
        let zeros = if matches!(op, Op::Binary(BinaryOp::Mul, ..) | Op::Fma(..)) { Zeros::Lost } else { self.zeros };
        let arithmetic = Arithmetic { op, operands: &operands, result, ties: self.ties, zeros };
        let (mut sum, scalar) = (None, r.b.scalar(result));
        for (k, operand) in op.operands().iter().enumerate() {
            let term = self.tangents.get(operand).and_then(|&tangent| arithmetic.chain(&mut r.b, k, tangent, scalar));
            if let Some(term) = term {
                sum = Some(sum.map_or(term, |sum| rules::add(&mut r.b, sum, term)));
            }
        }
        sum
    }

    /// The operation itself on the tangents of its floats.
    fn linear(&self, r: &mut Rewriter, inst: Inst) -> Value {
        let mut op = r.old.op(inst).clone();
        op.map_operands(|operand| match r.old.scalar(operand).is_float() {
            true => self.tangent_or_zeros(r, operand),
            false => r.get(operand),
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
            let terms = by_rule.get(k).into_iter().chain(self.tangents.get(&values[k])).copied();
            if let Some(tangent) = terms.reduce(|first, second| arrays::add(&mut r.b, first, second)) {
                self.tangents.insert(result, tangent);
            }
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
                *element = self.element(r, *element, 2, places);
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
        let (old, activity) = (r.old, self.activity);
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
            return self.tangents.extend(tangent.map(|tangent| (results[0], tangent)));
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
