//! What a program returns.

use super::faults::{bad_division, bad_read};
use super::types::Kind;
use super::{Generator, Production, Risk, require, tuple};
use accel::ir::Scalar;

const OUTPUTS: &[(usize, Production)] =
    &[(16, exact), (2, irregular), (1, rounded_function), (2, rounded_sum), (8, failing)];

/// Each is defined and well conditioned for `$` in (0, 1).
const FUNCTIONS: &[&str] = &[
    "exp($)",
    "exp2($)",
    "expm1($)",
    "log($)",
    "log2($)",
    "log10($)",
    "log1p($)",
    "sin($)",
    "cos($)",
    "tan($)",
    "asin($)",
    "acos($)",
    "atan($)",
    "sinh($)",
    "cosh($)",
    "tanh($)",
    "asinh($)",
    "acosh($ + 2.0)",
    "atanh($)",
    "erf($)",
    "erfc($)",
    "cbrt($)",
    "rsqrt($)",
    "atan2($, 0.3)",
    "hypot($, 0.3)",
    "pow($, 1.7)",
];

impl Generator {
    /// The last expression of the entry point.
    pub fn outputs(&mut self) -> String {
        let mut outputs = Vec::new();
        let mut kind = self.any_kind();
        loop {
            self.choose.open();
            outputs.push(self.choose.weighted(OUTPUTS)(self, &kind).unwrap_or_else(|| self.value(&kind)));
            self.choose.close();
            if outputs.len() == 3 || !self.choose.one_in(4) {
                break;
            }
            if self.choose.one_in(2) {
                kind = self.any_kind();
            }
        }
        // A value that is both returned and used must not be fused away or overwritten.
        if self.choose.one_in(4) {
            outputs.extend(self.visible(|variable| variable.kind.is_array()).map(|variable| variable.name));
        }
        tuple(outputs)
    }

    fn any_kind(&mut self) -> Kind {
        let rank = self.choose.weighted(&[(18, 1), (8, 0), (16, 2), (6, 3), (2, 4)]);
        Kind::new(self.any_type(), &self.any_shape(rank))
    }

    /// Floats in (0, 1) that use all their bits.
    fn fractions(&mut self, shape: &[usize]) -> String {
        let (ty, float) = (self.any_scalar_type(), self.choose.pick(&[Scalar::F32, Scalar::F64]));
        format!("{float}((i32({}) & 127) + 1) / 131.0", self.value_of(ty, shape))
    }
}

fn exact(g: &mut Generator, kind: &Kind) -> Option<String> {
    Some(g.value(kind))
}

fn irregular(g: &mut Generator, kind: &Kind) -> Option<String> {
    Some(g.irregular_vector(kind.ty)?.0)
}

fn rounded_function(g: &mut Generator, kind: &Kind) -> Option<String> {
    g.tolerance = g.tolerance.max(1e-6);
    Some(g.choose.pick(FUNCTIONS).replace('$', &g.fractions(&kind.shape)))
}

/// These depend on the bracketing, which must not depend on the threads.
fn rounded_sum(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let (terms, (_, named)) = (g.fractions(&kind.shape), g.any_axis(kind.rank()));
    let (sum, tolerance) = match g.choose.below(4) {
        0 | 1 => (format!("sum({terms}{named})"), 2e-4),
        2 => (format!("fold_all(+, 0.5, {terms})"), 2e-4),
        // A running sum of n positive terms is off by at most n half-ULPs.
        _ => (format!("scanl1(+, {terms}{named})"), 5e-3),
    };
    g.tolerance = g.tolerance.max(tolerance);
    Some(sum)
}

/// Every element is returned, so the check may not be skipped.
fn failing(g: &mut Generator, kind: &Kind) -> Option<String> {
    let output = g.choose.pick(&[bad_read as Production, bad_division])(g, kind)?;
    g.risk = g.risk.map(|risk| Risk { skippable: false, ..risk });
    Some(output)
}
