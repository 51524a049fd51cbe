//! Operators that are exactly associative, so that every bracketing gives one result.

use super::Generator;
use super::types::{Kind, Type};
use accel::ir::Scalar;

#[derive(Clone, Copy)]
enum Domain {
    Any,
    /// Products of odd numbers don't decay to zero, so each operand shows in the result.
    Odd,
    /// Small whole numbers, whose sums don't round.
    Small,
    /// 1 and -1, whose products don't round.
    Units,
}

#[derive(Clone)]
pub struct Operator {
    pub function: String,
    /// The operation that folds with it from the usual seed, if there is one.
    pub fold_name: Option<&'static str>,
    domain: Domain,
}

type Entry = (&'static str, Domain);

const SUM: Entry = ("+", Domain::Any);
const FIRST: Entry = ("|p, q| p", Domain::Any);
const LAST: Entry = ("|p, q| q", Domain::Any);
const LAST_POSITIVE: Entry = ("|p, q| if q > 0 { q } else { p }", Domain::Any);
/// The dihedral group: every operand and its place show in the result.
const DIHEDRAL: Entry = ("|p, q| if (p & 1) == 0 { p + q } else { p - q }", Domain::Any);
const AFFINE: Entry = ("|p, q| (p.0 * q.0, p.1 * q.0 + q.1)", Domain::Odd);
const SEGMENTED: Entry = ("|p, q| (p.0 | q.0, if (q.0 & 7) == 0 { p.1 + q.1 } else { q.1 })", Domain::Any);

/// The commutative operators of a type, and the others. At most `length` operands are combined.
fn operators(ty: Type, length: usize) -> (Vec<Entry>, Vec<Entry>) {
    use Domain::*;
    match ty {
        Type::Real(Scalar::Bool) => (vec![("^", Any), ("&&", Any), ("||", Any), ("==", Any)], vec![FIRST, LAST]),
        Type::Real(Scalar::F16) if length > 60 => {
            (vec![("*", Units), ("max", Small)], vec![LAST_POSITIVE, ("min", Any)])
        }
        Type::Real(scalar) if scalar.is_float() => (
            vec![("+", Small), ("+", Small), ("*", Units), ("min", Small)],
            // These two can tell the zeros apart by their order.
            vec![LAST_POSITIVE, FIRST, ("min", Any), ("max", Any)],
        ),
        Type::Real(_) => (
            vec![SUM, SUM, ("*", Odd), ("^", Any), ("&", Any), ("|", Any), ("min", Any), ("max", Any)]
                .into_iter()
                .chain([("|p, q| p + q + 2 * p * q", Any), ("|p, q| p + q + 3", Any)])
                .collect(),
            vec![DIHEDRAL, DIHEDRAL, DIHEDRAL, LAST_POSITIVE, FIRST, LAST],
        ),
        Type::Complex(_) => (vec![("+", Small)], vec![FIRST, LAST]),
        Type::Pair(_) => (
            vec![SUM, ("min", Any), ("max", Any), ("|p, q| (p.0 + q.0, max(p.1, q.1))", Any)],
            vec![AFFINE, AFFINE, SEGMENTED],
        ),
    }
}

impl Operator {
    fn new((function, domain): Entry) -> Operator {
        let names = [("+", "sum"), ("*", "product"), ("&&", "all"), ("||", "any")];
        let fold_name = names.into_iter().find(|&(operator, _)| operator == function).map(|(_, name)| name);
        Operator { function: function.into(), fold_name, domain }
    }

    /// Brings a value of that kind into the range where the operator is at its best.
    pub fn confine(&self, kind: &Kind, value: &str) -> String {
        let (part, real) = (kind.ty.part(), kind.ty.is_real());
        match self.domain {
            Domain::Any => value.into(),
            Domain::Odd if real => format!("{value} | 1"),
            Domain::Odd => kind.assemble(&format!("{value}.0 | 1"), &format!("{value}.1")),
            Domain::Small => small(kind, value),
            Domain::Units => format!("{part}((i8({value}) & 2) - 1)"),
        }
    }
}

/// Whole numbers in `-32..32`, from a float or complex value of that kind.
pub fn small(kind: &Kind, value: &str) -> String {
    let of = |real: &str| format!("{}(i8({real}) % 32)", kind.ty.part());
    match kind.ty {
        Type::Complex(_) => kind.assemble(&of(&format!("real({value})")), &of(&format!("imag({value})"))),
        _ => of(value),
    }
}

impl Generator {
    pub fn commutative_operator(&mut self, ty: Type, length: usize) -> Operator {
        Operator::new(self.choose.pick(&operators(ty, length).0))
    }

    pub fn operator(&mut self, ty: Type, length: usize) -> Operator {
        let (commutative, others) = operators(ty, length);
        let family = if self.choose.one_in(2) { others } else { commutative };
        let mut operator = Operator::new(self.choose.pick(&family));
        // This stays associative for any captured term.
        if operator.function.ends_with("+ 3") {
            operator.function = format!("|p, q| p + q + {}", self.leaf(&Kind::new(ty, &[])));
        }
        operator
    }

    /// An operand or a seed for `operator`.
    pub fn operand(&mut self, operator: &Operator, kind: &Kind) -> String {
        operator.confine(kind, &self.value(kind))
    }
}
