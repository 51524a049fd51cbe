//! Results that involve rounding. They are close to the interpreter's, or else exact whichever way things round.

use super::types::Kind;
use super::{Generator, require};
use accel::ir::Scalar;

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

/// Positive values that round, made of the arrays `$a`, `$b` and `$c` and the count `$n`. Most hold
/// a product that could fuse with a sum.
const ROUNDED: &[&str] = &[
    "$a * $b",
    "$a * 1e10",
    "$a * $b + $c",
    "$a * $a + $b * $c",
    "2.0 - $a * $b",
    "($a + $b) * $c",
    "map(|p, q| p * q, $a, $b)",
    "rsqrt($a)",
    "exp($a * $b) * $c",
    "sum(replicate(3, $a * $b, 0) * $c, 0)",
    "sum(replicate($n, $a, 0) * $b + $c, 0)",
    "map(|p, q| sum(generate($n, |k| if k % 3 == 0 { p } else { p * q })), $a, $b)",
];

/// Each is zero everywhere if all uses of the vector `$v` see the same elements.
const ZEROS: &[&str] = &[
    "$v - compute($v)",
    "minimum($v - minimum($v))",
    "maximum($v - maximum($v))",
    "minimum(-minimum($v) + $v)",
    "minimum($v - sort($v)[0])",
    "minimum(scanl1(max, $v) - $v)",
    "compute($v + 0.3) - (compute($v) + 0.3)",
    "compute($v - $v[0])[..1]",
    "$v * $v - compute($v) * compute($v)",
    "$v - gather(iota(size($v)), $v)",
    "stencil(|w| w[1] - w[0], Clamp, $v) - stencil(|w| w[1] - w[0], Clamp, compute($v))",
    "size(compact($v == maximum($v), $v)) - sum(i64(compute($v) == maximum($v)))",
];

impl Generator {
    fn any_float(&mut self) -> Scalar {
        self.choose.pick(&[Scalar::F32, Scalar::F64])
    }

    /// Floats in (0, 1) that use all their bits.
    fn fractions(&mut self, float: Scalar, shape: &[usize]) -> String {
        let ty = self.any_scalar_type();
        format!("({float}((i32({}) & 127) + 1) / 131.0)", self.value_of(ty, shape))
    }
}

pub fn function(g: &mut Generator, kind: &Kind) -> Option<String> {
    g.tolerance = g.tolerance.max(1e-6);
    let float = g.any_float();
    Some(g.choose.pick(FUNCTIONS).replace('$', &g.fractions(float, &kind.shape)))
}

/// These depend on the bracketing, which must not depend on the threads.
pub fn accumulation(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let (float, (_, named)) = (g.any_float(), g.any_axis(kind.rank()));
    let mut terms = g.fractions(float, &kind.shape);
    if g.choose.one_in(3) {
        terms += &format!(" * {}", g.fractions(float, &kind.shape));
    }
    // The error of a running total would be a hundred times this.
    g.tolerance = g.tolerance.max(2e-5);
    let operator = g.choose.pick(&["+", "+", "hypot"]);
    Some(match g.choose.below(6) {
        0 => format!("fold({operator}, 0, {terms}{named})"),
        1 => format!("fold_all({operator}, 0.5, {terms})"),
        2 => format!("{}({operator}, {terms}{named})", g.choose.pick(&["scanl1", "scanr1"])),
        _ => {
            // A permute's blocks are four times as long as a fold's, and equal terms all round the same way.
            g.tolerance = g.tolerance.max(8e-5);
            let (indexed, inner) = kind.shape.split_at(kind.rank() - g.choose.below(kind.rank()));
            let bins = g.any_extent(inner)?.max(1);
            let defaults = format!("fill({}, 0.5{float})", g.shape(&[&[bins], inner].concat()));
            format!(
                "permute({operator}, {defaults}, {}, {terms}{})",
                g.index_array(indexed, bins),
                g.optional_mask(indexed)
            )
        }
    })
}

/// A value equals itself across its uses, however often the compiler recomputes it.
pub fn one_value(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array() && kind.size() > 0 && kind.rank() < 4)?;
    let (float, terms) = (g.any_float(), g.inner_extent(&kind.shape)?.max(1));
    let mut rounded = g.choose.pick(ROUNDED).replace("$n", &g.extent(terms));
    let ([i], zero) = (g.counters(), g.choose.pick(ZEROS));
    let is_by_rows = kind.rank() == 2 && g.choose.one_in(2) && !zero.contains("compact");
    for operand in ["$a", "$b", "$c"] {
        if rounded.contains(operand) {
            let (name, fractions) = (g.name("t"), g.fractions(float, &kind.shape));
            // Stored operands make the value cheap enough to recompute.
            let store = if g.choose.one_in(3) { "" } else { "compute" };
            g.statement(format!("let {name} = {store}({fractions});"));
            rounded = rounded.replace(operand, &if is_by_rows { format!("{name}[{i}]") } else { name });
        }
    }
    let name = g.name("t");
    let zero = zero.replace("$v", &name);
    if is_by_rows {
        return Some(format!("generate({}, |{i}| {{ let {name} = {rounded}; {zero} }})", g.extent(kind.shape[0])));
    }
    g.statement(format!("let {name} = {}({rounded});", if kind.rank() > 1 { "flatten" } else { "" }));
    Some(zero)
}
