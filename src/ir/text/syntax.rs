//! The text of each operation, and of each type that an operation holds.
//!
//! A new operation, field or variant needs only its name in one of the tables here, and does not compile without it.
//! Fields after a `;` are written with their labels, and left out where they are `None` or `false`. So a new field
//! of that kind changes no text that exists.

use super::{Field, Parser, Printer};
use crate::error::{ErrorKind, Location, Result};
use crate::ir::{
    BinaryOp, Callback, CompareOp, Constant, Direction, Element, Failure, Foreign, Form, MathFn, Mode, Op, Operator,
    Region, Scalar, Sense, UnaryOp, Value,
};
use std::sync::Arc;

/// A family is written as its member, such as `add`. All else is written as its variant, in lower case.
macro_rules! operations {
    (
        families: $($family:ident($($operand:ident),*)),*;
        tuples: $($tuple:ident($($item:ident),*)),*;
        structs: $($variant:ident { $($field:ident),* $(; $($label:ident),*)? }),*;
    ) => {
        /// The operation's name, in lower case.
        pub fn mnemonic(op: &Op) -> String {
            let name = match op {
                $(Op::$family(member, ..) => member.keyword(),)*
                $(Op::$tuple(..) => stringify!($tuple),)*
                $(Op::$variant { .. } => stringify!($variant),)*
            };
            name.to_lowercase()
        }

        pub(super) fn print_op(op: &Op, printer: &mut Printer) {
            printer.write(mnemonic(op) + "(");
            match op {
                $(Op::$family(_, $($operand),*) => { $(printer.field($operand);)* })*
                $(Op::$tuple($($item),*) => { $(printer.field($item);)* })*
                $(Op::$variant { $($field,)* $($($label,)*)? } => {
                    $(printer.field($field);)*
                    $($(printer.labelled_field(stringify!($label), $label);)*)?
                })*
            }
            printer.write(")");
        }

        pub(super) fn parse_op(parser: &mut Parser) -> Result<Op> {
            let name = parser.word("an operation", Some)?;
            parser.require('(')?;
            let op = $(if let Some(member) = Keyword::named(name) {
                $(let $operand = Field::parse(parser)?;)*
                Op::$family(member, $($operand),*)
            } else)* $(if name.eq_ignore_ascii_case(stringify!($tuple)) {
                $(let $item = Field::parse(parser)?;)*
                Op::$tuple($($item),*)
            } else)* $(if name.eq_ignore_ascii_case(stringify!($variant)) {
                Op::$variant {
                    $($field: Field::parse(parser)?,)*
                    $($($label: parser.labelled_field(stringify!($label))?,)*)?
                }
            } else)* {
                return Err(parser.expected(&format!("an operation other than `{name}` before this")));
            };
            parser.require(')')?;
            Ok(op)
        }
    };
}

operations! {
    families: Unary(a), Binary(a, b), Compare(a, b), Math(operands);
    tuples:
        Select(condition, if_true, if_false),
        Fma(a, b, c),
        Convert(to, a),
        Bitcast(to, a),
        While(condition),
        Independent(work),
        Vector(items),
        Compute(array),
        Copy(array),
        Variable(a),
        StopGradient(a),
        Registered(name);
    structs:
        Check { holds, failure, details },
        Print { text, values },
        If { condition, then, otherwise },
        Loop { ; trips, init, body },
        Index { array, index },
        Update { array, index, value },
        Generate { shape, body },
        Tiles { count; rows, length, body },
        Fold { length; seed, element, operator },
        Scan { shape; axis, direction, element, operator, finish },
        Permute { targets; distinct, in_place, shape, element, operator },
        Compact { length, element },
        Sort { keys; payload },
        Derivative { mode; variables, outputs, seeds },
        CustomDerivative { mode; arguments, values, rule },
        Fft { array; axis, sense },
        Foreign { function; arguments, shapes };
}

/// Structs, whose fields are written in parentheses.
macro_rules! records {
    ($($record:ident { $($field:ident),* $(; $($label:ident),*)? })*) => {$(
        impl Field for $record {
            fn print(&self, printer: &mut Printer) {
                printer.write("(");
                $(printer.field(&self.$field);)*
                $($(printer.labelled_field(stringify!($label), &self.$label);)*)?
                printer.write(")");
            }

            fn parse(parser: &mut Parser) -> Result<Self> {
                parser.require('(')?;
                let record = $record {
                    $($field: Field::parse(parser)?,)*
                    $($($label: parser.labelled_field(stringify!($label))?,)*)?
                };
                parser.require(')')?;
                Ok(record)
            }
        }
    )*};
}

records! {
    Operator { region; identity }
    Failure { kind, text; types, location, calls, is_optional }
    Location { file, line, column }
    Foreign { name; inputs, outputs, callback }
    Form { element, rank }
}

pub(crate) trait Keyword: Copy + 'static {
    /// Every variant. The compiler sees to that, since `keyword` matches on the same list.
    const VARIANTS: &[Self];

    fn keyword(self) -> &'static str;

    fn named(word: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|variant| variant.keyword().eq_ignore_ascii_case(word))
    }
}

/// Enums without data, whose variants are written in lower case.
macro_rules! keywords {
    ($($name:ident { $($variant:ident),* })*) => {$(
        impl Keyword for $name {
            const VARIANTS: &[Self] = &[$($name::$variant),*];

            fn keyword(self) -> &'static str {
                match self {
                    $($name::$variant => stringify!($variant),)*
                }
            }
        }

        impl Field for $name {
            fn print(&self, printer: &mut Printer) {
                printer.write(self.keyword().to_lowercase());
            }

            fn parse(parser: &mut Parser) -> Result<Self> {
                parser.word(concat!("a ", stringify!($name)), Self::named)
            }
        }
    )*};
}

keywords! {
    UnaryOp { Neg, Not, Abs, Popcount, Clz, Ctz, Sqrt, Rsqrt, Floor, Ceil, Trunc, Round }
    BinaryOp { Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr, Rotl, Copysign }
    CompareOp { Eq, Ne, Lt, Le }
    MathFn {
        Cbrt, Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh,
        Acosh, Atanh, Erf, Erfc, Atan2, Hypot, Pow, Fmod
    }
    Scalar { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, BF16 }
    Direction { Left, Right }
    Mode { Forward, Reverse }
    Sense { Forward, Backward, Inverse }
    ErrorKind {
        Argument, Syntax, Type, Shape, Bounds, Arithmetic, Assert, Memory, Unsupported, Device, Cancelled, Limit,
        Internal
    }
}

/// Types that Rust itself writes and reads as one word, and what each is when it is left out.
macro_rules! words {
    ($($name:ty = $absent:expr),*) => {$(
        impl Field for $name {
            fn print(&self, printer: &mut Printer) {
                printer.write(self);
            }

            fn parse(parser: &mut Parser) -> Result<Self> {
                parser.word(concat!("a ", stringify!($name)), |word| word.parse().ok())
            }

            fn absent() -> Option<Self> {
                $absent
            }
        }
    )*};
}

words!(bool = Some(false), u32 = None, usize = None, i64 = None);

impl Field for Value {
    fn print(&self, printer: &mut Printer) {
        printer.value(*self);
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        parser.value()
    }
}

impl Field for Region {
    fn print(&self, printer: &mut Printer) {
        printer.region(*self);
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        parser.region()
    }
}

/// A NaN is written with its bits, as `nan.7fc00000.f32`.
impl Field for Constant {
    fn print(&self, printer: &mut Printer) {
        if self.scalar().is_float() && self.as_float().is_nan() {
            printer.write(format_args!("nan.{:x}.{}", self.bits(), self.scalar()));
        } else {
            printer.write(self);
        }
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        parser.word("a constant", constant)
    }
}

/// Without a suffix, a number is an `i64` or an `f64`.
pub(super) fn constant(word: &str) -> Option<Constant> {
    if let Ok(truth) = word.parse() {
        return Some(Constant::bool(truth));
    }
    for scalar in Scalar::ALL.into_iter().rev() {
        let Some(number) = word.strip_suffix(scalar.name()) else { continue };
        return if let Some(bits) = number.strip_prefix("nan.") {
            Some(Constant::from_bits(scalar, u64::from_str_radix(bits.trim_end_matches('.'), 16).ok()?))
        } else if scalar == Scalar::F64 {
            Some(Constant::from_float(scalar, number.parse().ok()?))
        } else if scalar.is_float() {
            Some(Constant::from_float(scalar, number.parse::<f32>().ok()?.into()))
        } else {
            Some(Constant::from_integer(scalar, number.parse().ok()?))
        };
    }
    match word.parse() {
        Ok(integer) => Some(Constant::i64(integer)),
        Err(_) => Some(Constant::from_float(Scalar::F64, word.parse().ok()?)),
    }
}

impl Field for Element {
    fn print(&self, printer: &mut Printer) {
        printer.write(self);
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        parser.word("an element type", |word| match word.strip_prefix('c') {
            Some(part) => Scalar::named(part).map(Element::Complex),
            None => Scalar::named(word).map(Element::Real),
        })
    }
}

/// The text can only say that a function was linked.
impl Field for Callback {
    fn print(&self, printer: &mut Printer) {
        printer.write("linked");
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        Err(parser.expected("a foreign function that is not linked"))
    }
}

impl Field for String {
    fn print(&self, printer: &mut Printer) {
        printer.write(format_args!("\"{}\"", self.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")));
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        parser.string()
    }
}

impl Field for Arc<str> {
    fn print(&self, printer: &mut Printer) {
        self.to_string().print(printer);
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        parser.string().map(Arc::from)
    }
}

impl<T: Field> Field for Arc<T> {
    fn print(&self, printer: &mut Printer) {
        T::print(self, printer);
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        T::parse(parser).map(Arc::new)
    }
}

impl<T: Field> Field for Vec<T> {
    fn print(&self, printer: &mut Printer) {
        printer.write("[");
        for item in self {
            printer.field(item);
        }
        printer.write("]");
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        let mut items = Vec::new();
        parser.require('[')?;
        while !parser.accept(']') {
            items.push(T::parse(parser)?);
        }
        Ok(items)
    }
}

impl<T: Field> Field for Option<T> {
    fn print(&self, printer: &mut Printer) {
        match self {
            Some(present) => present.print(printer),
            None => printer.write("none"),
        }
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        if parser.accept_word("none") { Ok(None) } else { T::parse(parser).map(Some) }
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}
