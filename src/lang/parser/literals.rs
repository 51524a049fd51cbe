//! The values of number and text tokens.

use super::Parser;
use crate::error::{Error, ErrorKind};
use crate::ir::Scalar;
use crate::lang::ast::{ExprKind, Number};
use crate::lang::fault::{Parsed, fault};
use crate::ops::Untyped;
use std::num::IntErrorKind;

impl Parser<'_> {
    pub(super) fn bool_literal(&mut self) -> Parsed<ExprKind> {
        Ok(ExprKind::Bool(self.advance()?.text == "true"))
    }

    /// A minus sign before it is part of the number, so that the least integer of a type can be written.
    pub(super) fn number(&mut self) -> Parsed<ExprKind> {
        let is_negative = self.eat("-")?;
        let token = self.advance()?;
        let (radix, rest) = match token.text.split_at_checked(2) {
            Some(("0x", rest)) => (16, rest),
            Some(("0o", rest)) => (8, rest),
            Some(("0b", rest)) => (2, rest),
            _ => (10, token.text),
        };
        let may_be_suffix = |scalar: &Scalar| scalar.is_integer() || (scalar.is_float() && radix == 10);
        // The search runs backwards so that `bf16` is tried before `f16`, which it ends with.
        let suffix = Scalar::ALL.into_iter().filter(may_be_suffix).rfind(|scalar| rest.ends_with(scalar.name()));
        let suffix_length = suffix.map_or(0, |scalar| scalar.name().len());
        let mut digits = rest[..rest.len() - suffix_length].replace('_', "");
        if is_negative {
            digits.insert(0, '-');
        }
        let malformed = || fault!(Syntax, token.position, "`{}` is not a number", token.text);
        let has_point_or_exponent = radix == 10 && digits.contains(['.', 'e', 'E']);
        let is_float = has_point_or_exponent || suffix.is_some_and(Scalar::is_float);
        let value = if is_float {
            // Through `f64`, an `f32` would round twice.
            let value = if suffix == Some(Scalar::F32) { digits.parse::<f32>().map(f64::from) } else { digits.parse() };
            let value = value.map_err(|_| malformed())?;
            value.is_finite().then_some(Untyped::Float(value))
        } else {
            match i128::from_str_radix(&digits, radix) {
                Ok(value) => Some(Untyped::Integer(value)),
                Err(error) if matches!(error.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => None,
                Err(_) => return Err(malformed()),
            }
        };
        Ok(match value {
            Some(value) => ExprKind::Number(Box::new(Number { value, suffix })),
            None => ExprKind::Invalid(Box::new(Error::new(ErrorKind::Type, format!("{} is too large", token.text)))),
        })
    }

    pub(super) fn text(&mut self) -> Parsed<ExprKind> {
        let token = self.advance()?;
        let inside = token.text[1..token.text.len() - 1].replace("\r\n", "\n");
        let mut rest = inside.as_str();
        let mut text = String::new();
        while let Some((plain, escaped)) = rest.split_once('\\') {
            let Some((character, after)) = unescape(escaped) else {
                return Err(fault!(
                    Syntax,
                    token.position,
                    r#"the escapes in a text are \n \r \t \\ \" \' and \u{{..}}"#
                ));
            };
            text.push_str(plain);
            text.push(character);
            rest = after;
        }
        Ok(ExprKind::Text((text + rest).into()))
    }
}

/// Decodes the escape at the start of `escaped`, the text after a backslash. Returns its character and the rest.
fn unescape(escaped: &str) -> Option<(char, &str)> {
    let (first, rest) = escaped.split_at_checked(1)?;
    let character = match first {
        "n" => '\n',
        "r" => '\r',
        "t" => '\t',
        "\\" | "\"" | "'" => first.chars().next()?,
        "u" => {
            let (code, rest) = rest.strip_prefix('{')?.split_once('}')?;
            let character = char::from_u32(u32::from_str_radix(code, 16).ok()?)?;
            return (character != '\0').then_some((character, rest));
        }
        _ => return None,
    };
    Some((character, rest))
}
