//! Accumulates in a wider type where blocking alone would not be accurate.
//!
//! A fold, scan or permute whose operator rounds `f16` runs that operator in `f32`, and rounds each result once. A
//! permute inside an element function becomes one running total for each target, so it accumulates in `f64`.
//!
//! ```text
//! fold(n, |i| a[i], +)    =>    f16(fold(n, |i| f32(a[i]), +))
//! ```

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::analysis::rounds;
use crate::ir::{Builder, Function, Inst, Op, Operator, Region, Scalar, Value};

pub fn run(function: &Function) -> Option<Function> {
    rewrite_if(function, |inst| Precision::of(function, inst).is_some(), &mut Widen)
}

/// The float type to which narrower ones are raised.
#[derive(Clone, Copy)]
struct Precision(Scalar);

impl Precision {
    /// The precision that `inst` should accumulate in, or `None` if it needs no widening.
    fn of(function: &Function, inst: Inst) -> Option<Precision> {
        let (operator, precision) = match function.op(inst) {
            Op::Fold { operator, .. } | Op::Scan { operator, .. } => (operator, Precision(Scalar::F32)),
            Op::Permute { operator: Some(operator), distinct: false, .. } => {
                let scalar = if function.is_in_element(inst) { Scalar::F64 } else { Scalar::F32 };
                (operator, Precision(scalar))
            }
            _ => return None,
        };
        let is_narrow = |&field: &Value| precision.scalar(function.scalar(field)) != function.scalar(field);
        (function.yields(operator.region).iter().any(is_narrow) && rounds(function, operator)).then_some(precision)
    }

    fn scalar(self, scalar: Scalar) -> Scalar {
        if scalar.is_float() && scalar.bits() < self.0.bits() { self.0 } else { scalar }
    }

    fn raise(self, b: &mut Builder, value: Value) -> Value {
        converted(b, value, self.scalar(b.scalar(value)))
    }

    fn raise_all(self, b: &mut Builder, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.raise(b, value)).collect()
    }

    /// Opens a copy of `region` whose parameters are raised, and returns those.
    fn open(self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        let parameters = r.old.parameters(region).iter();
        let types: Vec<Scalar> = parameters.map(|&parameter| self.scalar(r.old.scalar(parameter))).collect();
        r.b.open_element(&types)
    }

    fn element(self, r: &mut Rewriter, element: Region) -> Region {
        let index = self.open(r, element);
        let yields = r.inline(&mut Widen, element, &index);
        let yields = self.raise_all(&mut r.b, &yields);
        r.b.close(yields)
    }

    fn operator(mut self, r: &mut Rewriter, operator: &Operator) -> Operator {
        let operands = self.open(r, operator.region);
        let yields = r.inline(&mut self, operator.region, &operands);
        let yields = self.raise_all(&mut r.b, &yields);
        Operator { region: r.b.close(yields), identity: None }
    }

    fn finish(self, r: &mut Rewriter, finish: Region) -> Region {
        let parameters = self.open(r, finish);
        let arguments = lower(r, &parameters, r.old.parameters(finish));
        let yields = r.inline(&mut Widen, finish, &arguments);
        r.b.close(yields)
    }
}

/// Converts a scalar, or each element of an array, to the type `to`.
fn converted(b: &mut Builder, value: Value, to: Scalar) -> Value {
    if b.scalar(value) == to {
        return value;
    }
    if !b.is_array(value) {
        return b.convert(to, value);
    }
    let shape = b.shape(value).to_vec();
    b.generate(&shape, |b, index| {
        let element = b.index(value, index);
        vec![b.convert(to, element)]
    })[0]
}

/// Converts each of `values` back to the type of the old value at its place in `like`.
fn lower(r: &mut Rewriter, values: &[Value], like: &[Value]) -> Vec<Value> {
    values.iter().zip(like).map(|(&value, &like)| converted(&mut r.b, value, r.old.scalar(like))).collect()
}

struct Widen;

impl Pass for Widen {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(precision) = Precision::of(r.old, inst) else { return r.copy(self, inst) };
        let mut op = r.old.op(inst).clone();
        op.map_operands(|operand| {
            let operand = r.get(operand);
            precision.raise(&mut r.b, operand)
        });
        match &mut op {
            Op::Fold { element, operator, .. } | Op::Permute { element, operator: Some(operator), .. } => {
                *element = precision.element(r, *element);
                *operator = precision.operator(r, operator);
            }
            Op::Scan { element, operator, finish, .. } => {
                *element = precision.element(r, *element);
                *operator = precision.operator(r, operator);
                *finish = precision.finish(r, *finish);
            }
            _ => unreachable!("it has an operator"),
        }
        let results = r.b.push(op);
        let results = lower(r, &results, r.old.results(inst));
        r.set_results(inst, &results);
    }
}

/// Copies the body of an operator. A scalar there may be mapped to a wider one.
impl Pass for Precision {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        match *old.op(inst) {
            // A conversion that the program asks for still rounds.
            Op::Convert(..) => r.copy(self, inst),
            ref op if op.is_arithmetic() && !matches!(op, Op::Bitcast(..)) => {
                let mut op = r.translate(self, inst);
                op.map_operands(|operand| self.raise(&mut r.b, operand));
                let result = r.b.pure(op);
                r.set_results(inst, &[result]);
            }
            Op::If { condition, then, otherwise } if !old.has_array(old.results(inst)) => {
                let condition = r.get(condition);
                let [then, otherwise] = [then, otherwise].map(|side| {
                    r.branch_region(|r| {
                        let yields = self.body(r, side);
                        self.raise_all(&mut r.b, &yields)
                    })
                });
                let results = r.b.push(Op::If { condition, then, otherwise });
                r.set_results(inst, &results);
            }
            // Bits, loops and arrays keep the types that were written.
            _ => {
                let mut used = old.free_values(inst);
                used.retain(|&value| old.scalar(value).is_float());
                let wide = r.get_all(&used);
                let narrow = lower(r, &wide, &used);
                r.set_all(&used, &narrow);
                Widen.inst(r, inst);
                r.set_all(&used, &wide);
            }
        }
    }
}
