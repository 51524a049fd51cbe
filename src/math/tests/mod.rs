//! Runs expansions one scalar at a time, with and without each feature.

mod accuracy;
mod rounding;

use super::{Features, expand};
use crate::ir::{Builder, Constant, Function, Op, Region, Scalar, Value, eval, verify};

const FEATURES: [Features; 2] =
    [Features { fma: true, f16_conversions: true }, Features { fma: false, f16_conversions: false }];

/// The expansion of one operation.
struct Expansion {
    function: Function,
    op: Op,
    values: Vec<Constant>,
}

impl Expansion {
    /// Also checks that nothing is left to expand.
    fn new(features: Features, inputs: &[Scalar], make: impl FnOnce(&mut Builder, Vec<Value>) -> Op) -> Self {
        let mut b = Builder::default();
        let inputs = inputs.iter().map(|&scalar| b.input(scalar, &[])).collect();
        let op = make(&mut b, inputs);
        let result = expand(&mut b, &op, features).unwrap_or_else(|| b.pure(op.clone()));
        let function = b.finish(vec![result]);
        verify(&function).unwrap();
        let mut values = vec![Constant::bool(false); function.value_count()];
        function.walk_region(Function::ROOT, &mut |inst| {
            let inner = function.op(inst);
            assert!(is_native(&function, inner, features), "{inner:?} is left in {op:?} with {features:?}");
            let yields = inner.regions().into_iter().flat_map(|region| function.yields(region).to_vec());
            for value in yields.chain(inner.operands()) {
                values[value.index()] = function.constant(value).unwrap_or(values[value.index()]);
            }
        });
        Expansion { function, op, values }
    }

    fn run(&mut self, inputs: &[Constant]) -> Constant {
        Machine { f: &self.function, values: &mut self.values }.region(Function::ROOT, inputs).unwrap()[0]
    }

    /// What the operation is defined to give.
    fn expected(&self, inputs: &[Constant]) -> Constant {
        eval::arithmetic(&self.op, |value| self.function.constant(value).unwrap_or_else(|| inputs[value.index()]))
    }

    /// Requires the very bits that are expected, except that any NaN will do for another.
    fn assert_exact(&mut self, inputs: &[Constant]) {
        let (actual, expected) = (self.run(inputs), self.expected(inputs));
        let is_nan = |x: Constant| x.scalar().is_float() && x.as_float().is_nan();
        assert!(
            actual == expected || is_nan(actual) && is_nan(expected),
            "{:?} of {:?} is {actual}, not {expected}",
            self.op,
            inputs.iter().map(Constant::to_string).collect::<Vec<_>>(),
        );
    }
}

fn is_native(f: &Function, op: &Op, features: Features) -> bool {
    let has_f16 = op.operands().iter().any(|&x| f.scalar(x) == Scalar::F16);
    match *op {
        Op::Math(..) => false,
        Op::Select(..) | Op::Bitcast(..) => true,
        Op::Convert(Scalar::F16, x) => features.f16_conversions && f.scalar(x) == Scalar::F32,
        Op::Convert(to, _) if has_f16 => features.f16_conversions && to == Scalar::F32,
        Op::Fma(..) => features.fma && !has_f16,
        _ => !has_f16,
    }
}

/// Evaluates as much of the IR as expansions use.
struct Machine<'a> {
    f: &'a Function,
    values: &'a mut [Constant],
}

impl Machine<'_> {
    fn get(&self, values: &[Value]) -> Vec<Constant> {
        values.iter().map(|&value| self.f.constant(value).unwrap_or(self.values[value.index()])).collect()
    }

    fn set(&mut self, values: &[Value], constants: &[Constant]) {
        values.iter().zip(constants).for_each(|(value, &constant)| self.values[value.index()] = constant);
    }

    /// The yields, or `None` if a `While` fails.
    fn region(&mut self, region: Region, arguments: &[Constant]) -> Option<Vec<Constant>> {
        let f = self.f;
        self.set(f.parameters(region), arguments);
        for &inst in f.insts(region) {
            let get = |value: Value| self.values[value.index()];
            let results = match *f.op(inst) {
                Op::While(condition) if !get(condition).is_true() => return None,
                Op::While(_) | Op::Vector(_) => continue,
                Op::If { condition, then, otherwise } => {
                    self.region(if get(condition).is_true() { then } else { otherwise }, &[])?
                }
                Op::Loop { trips, ref init, body } => {
                    self.repeat(trips.map_or(i64::MAX, |trips| get(trips).as_i64()), init, body)
                }
                Op::Index { array, ref index } => {
                    vec![get(f.producing_op(array)?.operands()[get(index[0]).as_i64() as usize])]
                }
                ref op => {
                    self.values[f.results(inst)[0].index()] = eval::arithmetic(op, get);
                    continue;
                }
            };
            self.set(f.results(inst), &results);
        }
        Some(self.get(f.yields(region)))
    }

    fn repeat(&mut self, trips: i64, init: &[Value], body: Region) -> Vec<Constant> {
        let mut carried = self.get(init);
        for trip in 0..trips {
            match self.region(body, &[&[Constant::i64(trip)], &carried[..]].concat()) {
                Some(next) => carried = next,
                None => break,
            }
        }
        carried
    }
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.bits() as f64 / 2f64.powi(64))
    }

    fn any(&mut self, scalar: Scalar) -> Constant {
        Constant::from_bits(scalar, self.bits())
    }
}

/// The precision, the exponent of the least normal number, and the largest finite number.
fn limits(scalar: Scalar) -> (i32, i32, f64) {
    match scalar {
        Scalar::F16 => (11, -14, 65504.0),
        Scalar::F32 => (24, -126, f32::MAX.into()),
        _ => (53, -1022, f64::MAX),
    }
}

/// Zeros, infinities, NaN, the ends of the subnormal and normal ranges, and what `pow` tells apart.
fn special_values(scalar: Scalar) -> Vec<Constant> {
    let (precision, least, greatest) = limits(scalar);
    let (normal, epsilon) = (libm::ldexp(1.0, least), libm::ldexp(1.0, 1 - precision));
    let small = [0.0, normal * epsilon, normal * epsilon * 3.0, normal * (1.0 - epsilon), normal, 0.5];
    let near_one = [1.0 - epsilon / 2.0, 1.0, 1.0 + epsilon, 2.0, 2.5, 3.0];
    let large = [1.0 / epsilon + 1.0, 2.0 / epsilon, greatest.sqrt(), greatest, f64::INFINITY, f64::NAN];
    [small, near_one, large]
        .concat()
        .into_iter()
        .flat_map(|x| [x, -x])
        .map(|x| Constant::from_float(scalar, x))
        .collect()
}
