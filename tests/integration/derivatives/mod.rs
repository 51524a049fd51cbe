//! Holds reverse mode to forward mode, and forward mode to finite differences, on generated programs.

mod costs;
mod grammar;

use crate::differential::choices::{Choices, Random};
use crate::differential::setting;
use crate::support::{Configuration, Layout, Tensor, run, trace};
use accel::ir::{Constant, Element, Scalar};

/// The second step is for functions that curve too sharply for the first.
const STEPS: [f64; 2] = [1e-6, 1e-7];
/// A central difference is off by about the rounding error over the step, and these programs amplify that a little.
const DIFFERENCE_TOLERANCE: f64 = 1e-6;
const MODE_TOLERANCE: f64 = 1e-9;

/// Building for the other targets is most of the time, so only every so-manieth program runs there.
const COMPILED_SHARE: u64 = 4;

/// A function from `(x, m, s)` to a vector, and inputs for it.
struct Sample {
    body: String,
    /// The extent as the types give it: a name or a number.
    extent: String,
    point: [Tensor; 3],
    direction: [Tensor; 3],
    /// The weights of the results, and indices into a vector.
    fixed: [Tensor; 2],
}

fn floats(shape: &[usize], mut element: impl FnMut(usize) -> f64) -> Tensor {
    Tensor::from_fn(Element::Real(Scalar::F64), shape, |offset, _| Constant::from_float(Scalar::F64, element(offset)))
}

impl Sample {
    fn new(seed: u64) -> Sample {
        let (mut choices, mut random) = (Choices::random(seed), Random(seed));
        let n = choices.pick(&[2, 3, 4, 5, 7]);
        let extent = if choices.one_in(4) { n.to_string() } else { "k".into() };
        let mut uniform = |shape: &[usize]| floats(shape, |_| (random.word() >> 11) as f64 / (1u64 << 52) as f64 - 1.0);
        let [point, direction] = [(); 2].map(|()| [uniform(&[n]), uniform(&[n, n]), uniform(&[])]);
        let weights = uniform(&[n]);
        let indices = Tensor::from_fn(Element::Real(Scalar::I64), &[n], |_, _| Constant::i64(random.below(n) as i64));
        Sample { body: grammar::vector(&mut choices), extent, point, direction, fixed: [weights, indices] }
    }

    fn source(&self, result: &str) -> String {
        let Sample { body, extent: k, .. } = self;
        let point = format!("(f64[{k}], f64[{k}, {k}], f64)");
        format!(
            "pub fn main(p: {point}, d: {point}, w: f64[{k}], at: i64[{k}]) {{\n    let n = size(w);\n    \
             let f = |(x, m, s)| {body};\n    {result}\n}}\n"
        )
    }

    /// With the point moved that far in the direction.
    fn inputs(&self, distance: f64) -> Vec<Tensor> {
        let moved = self.point.iter().zip(&self.direction).map(|(point, direction)| {
            floats(&point.shape, |k| point.scalars[k].as_float() + distance * direction.scalars[k].as_float())
        });
        moved.chain(self.direction.clone()).chain(self.fixed.clone()).collect()
    }

    /// The outputs of `result` at each of the `distances`.
    fn evaluate(&self, on: &Configuration, result: &str, distances: &[f64]) -> Result<Vec<f64>, String> {
        let program = on.build(&self.source(result), "").map_err(|error| format!("on {on}: {error}"))?;
        let mut numbers = Vec::new();
        for &distance in distances {
            let outputs =
                run(&program, &self.inputs(distance), Layout::Dense).map_err(|error| format!("on {on}: {error}"))?;
            numbers.extend(outputs.iter().map(|output| output.scalars[0].as_float()));
        }
        Ok(numbers)
    }

    fn check(&self, reference: &Configuration, others: &[Configuration]) -> Result<(), String> {
        let values = self.evaluate(reference, "sum(w * f(p))", &[0.0, -STEPS[0], STEPS[0], -STEPS[1], STEPS[1]])?;
        let forward = self.evaluate(reference, FORWARD, &[0.0])?;
        let scale = values[0].abs().max(forward[1].abs()).max(1.0);
        let agree = |what: &str, expected: &[f64], actual: &[f64], tolerance: f64| {
            let is_close = expected.iter().zip(actual).all(|(x, y)| (x - y).abs() <= tolerance * scale);
            if is_close { Ok(()) } else { Err(format!("{what} gives {actual:?}, and not {expected:?}")) }
        };
        let agree_at = |k: usize| {
            let difference = (values[2 * k + 2] - values[2 * k + 1]) / (2.0 * STEPS[k]);
            agree("forward mode", &[values[0], difference], &forward, DIFFERENCE_TOLERANCE)
        };
        agree_at(0).or_else(|_| agree_at(1))?;
        for on in [reference].into_iter().chain(others) {
            agree(&format!("reverse mode on {on}"), &forward, &self.evaluate(on, REVERSE, &[0.0])?, MODE_TOLERANCE)?;
        }
        for on in others {
            agree(&format!("forward mode on {on}"), &forward, &self.evaluate(on, FORWARD, &[0.0])?, MODE_TOLERANCE)?;
        }
        Ok(())
    }
}

/// Both give the weighted sum of the results, and its derivative in the direction.
const FORWARD: &str = "let (y, dy) = jvp(f, p, d); (sum(w * y), sum(w * dy))";
const REVERSE: &str = "let (y, g) = vjp(f, p, w); (sum(w * y), sum(g.0 * d.0) + sum(sum(g.1 * d.1)) + g.2 * d.2)";

#[test]
fn both_modes_agree_with_finite_differences() {
    let (first, reference) = (setting("ACCEL_TEST_SEED", 0), Configuration::new("interp"));
    let mut others = Configuration::selected();
    others.retain(|other| other.backend() != "interp");
    let mut reports = Vec::new();
    for seed in first..first + setting("ACCEL_TEST_COUNT", 96) {
        let sample = Sample::new(seed);
        trace(format_args!("// Seed {seed}\n{}", sample.source(REVERSE)));
        // The other targets take turns.
        let turn = (seed / COMPILED_SHARE) as usize % others.len().max(1);
        let others = others.get(turn..=turn).filter(|_| seed % COMPILED_SHARE == 0).unwrap_or_default();
        if let Err(fault) = sample.check(&reference, others) {
            let inputs: Vec<String> = sample.inputs(0.0).iter().map(Tensor::to_string).collect();
            reports.push(format!(
                "// Seed {seed}: {fault}\n// input: {}\n{}",
                inputs.join(", "),
                sample.source(REVERSE)
            ));
        }
        if reports.len() as u64 == setting("ACCEL_TEST_FAILURES", 3) {
            break;
        }
    }
    assert!(reports.is_empty(), "\n{}", reports.join("\n"));
}
