//! Expressions, with Rust's precedence.

use super::Parser;
use crate::error::{Error, ErrorKind};
use crate::ir::Position;
use crate::lang::ast::*;
use crate::lang::fault::{Parsed, fault};
use crate::lang::lexer::Kind;
use rustc_hash::FxHashSet;

const COMPARISON: u8 = 3;

/// The precedence of a binary operator. A higher one binds tighter.
fn precedence(symbol: &str) -> Option<u8> {
    Some(match symbol {
        "||" => 1,
        "&&" => 2,
        "==" | "!=" | "<" | "<=" | ">" | ">=" => COMPARISON,
        "|" => 4,
        "^" => 5,
        "&" => 6,
        "<<" | ">>" => 7,
        "+" | "-" => 8,
        "*" | "/" | "%" => 9,
        _ => return None,
    })
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Parsed<Expr> {
        self.nested(|parser| {
            let left = parser.range()?;
            match parser.symbol().strip_suffix('=') {
                Some("") => parser.assignment(left, None),
                Some(operator) if precedence(operator).is_some() => parser.assignment(left, Some(operator)),
                _ => Ok(left),
            }
        })
    }

    fn assignment(&mut self, mut place: Expr, operator: Option<&'static str>) -> Parsed<Expr> {
        let position = self.advance()?.position;
        let may_discard = operator.is_none();
        self.note_writes(&mut place, may_discard)?;
        self.scopes.effects += 1;
        let value = self.expression()?;
        Ok(Expr { position, kind: ExprKind::Assign(Box::new(Assignment { place, operator, value })) })
    }

    /// Records the variables that an assignment to `place` changes, and replaces those that it must not change with
    /// [`ExprKind::Invalid`]. `may_discard` says whether `_` is allowed as a place.
    fn note_writes(&mut self, place: &mut Expr, may_discard: bool) -> Parsed<()> {
        let problem = match &mut place.kind {
            ExprKind::Tuple(places) => {
                return places.iter_mut().try_for_each(|place| self.note_writes(place, may_discard));
            }
            ExprKind::Field(whole, _) | ExprKind::Index(whole, _) if !matches!(whole.kind, ExprKind::Tuple(_)) => {
                return self.note_writes(whole, false);
            }
            ExprKind::Global(name) if may_discard && &**name == "_" => return Ok(()),
            ExprKind::Global(name) => {
                format!("there is no variable `{}` to assign to; declare it with `var`", unqualified(name))
            }
            ExprKind::Local(local) if *local < self.scopes.function => {
                "a closure can't assign to what it captures; return the new value, or use a loop".into()
            }
            ExprKind::Local(local) if !self.scopes.is_mutable(*local) => {
                format!("only a `var` can be assigned to, and this is not declared as one at {local}")
            }
            ExprKind::Local(local) => {
                self.module.writes.push(*local);
                return Ok(());
            }
            _ => return Err(fault!(Syntax, place.position, "only a variable, or a part of one, can be assigned to")),
        };
        place.kind = ExprKind::Invalid(Box::new(Error::new(ErrorKind::Type, problem)));
        Ok(())
    }

    fn range(&mut self) -> Parsed<Expr> {
        let start = if self.at("..") || self.at("..=") { None } else { Some(self.binary(0)?) };
        let position = self.token.position;
        let includes_end = self.at("..=");
        if !self.eat("..")? && !self.eat("..=")? {
            return Ok(start.expect("only a range has no start"));
        }
        let end_follows = !self.at_step()? && self.at_expression();
        let has_end = includes_end || end_follows;
        let end = if has_end { Some(self.binary(0)?) } else { None };
        let mut step = None;
        if self.at_word("by") {
            self.advance()?;
            step = Some(self.binary(0)?);
        }
        Ok(Expr { position, kind: ExprKind::Range(Box::new(RangeExpr { start, end, includes_end, step })) })
    }

    /// Whether a `by` is next that begins a step. If a local has that name, `..by` may end with the local instead.
    fn at_step(&self) -> Parsed<bool> {
        if !self.at_word("by") {
            return Ok(false);
        }
        Ok(self.scopes.find("by").is_none() || matches!(self.peek()?, Kind::Name | Kind::Number))
    }

    /// Whether an optional expression is present, such as the end of a range or the value of a `return`.
    pub(super) fn at_expression(&self) -> bool {
        match self.symbol() {
            "{" => !self.in_header,
            ")" | "]" | "}" | "," | ";" | "=>" => false,
            _ => self.token.kind != Kind::End,
        }
    }

    /// An expression whose operators all bind tighter than `floor`.
    fn binary(&mut self, floor: u8) -> Parsed<Expr> {
        let first = self.unary()?;
        let mut links: Vec<Link> = Vec::new();
        while let Some(level) = precedence(self.symbol()).filter(|&level| level > floor) {
            let operator = self.symbol();
            let position = self.advance()?.position;
            if operator == "*" && self.at("*") {
                return Err(fault!(Syntax, position, "there is no `**`; a power is pow(a, b)"));
            }
            if level == COMPARISON && links.last().is_some_and(|last| precedence(last.operator) == Some(COMPARISON)) {
                return Err(fault!(Syntax, position, "comparisons can't be chained; write a < b && b < c"));
            }
            links.push(Link { operator, position, operand: self.binary(level)? });
        }
        Ok(match links.last() {
            Some(last) => Expr { position: last.position, kind: ExprKind::Chain(Box::new(first), links.into()) },
            None => first,
        })
    }

    fn unary(&mut self) -> Parsed<Expr> {
        let (symbol, position) = (self.symbol(), self.token.position);
        // An operator without operands is a function, as in `fold(+, 0, a)`.
        let is_operator = symbol == "!" || precedence(symbol).is_some();
        let kind = match symbol {
            _ if is_operator && matches!(self.peek()?, Kind::Symbol("," | ")" | ";")) => {
                self.advance()?;
                ExprKind::Operator(symbol)
            }
            "-" if self.peek()? == Kind::Number => self.number()?,
            "-" | "!" => {
                self.advance()?;
                ExprKind::Unary(if symbol == "-" { "neg" } else { symbol }, Box::new(self.nested(Self::unary)?))
            }
            "|" | "||" => self.closure()?,
            "break" | "continue" | "return" => self.jump()?,
            _ => return self.primary().and_then(|primary| self.postfix(primary)),
        };
        Ok(Expr { position, kind })
    }

    fn postfix(&mut self, mut whole: Expr) -> Parsed<Expr> {
        let depth = self.depth;
        while let symbol @ ("(" | "[" | ".") = self.symbol() {
            // Each postfix operator after the first deepens the tree. The first is counted with its arguments.
            if matches!(whole.kind, ExprKind::Call(..) | ExprKind::Index(..) | ExprKind::Field(..)) {
                self.deeper()?;
            }
            let (position, inner) = (whole.position, Box::new(whole));
            whole = match symbol {
                "(" => Expr { position, kind: ExprKind::Call(inner, self.list(")", Self::argument)?.into()) },
                "[" if self.peek()? == Kind::Symbol("]") => {
                    self.advance()?;
                    return Err(self.expected("an index"));
                }
                "[" => Expr { position, kind: ExprKind::Index(inner, self.list("]", Self::subscript)?.into()) },
                _ => self.field(inner)?,
            };
        }
        self.depth = depth;
        Ok(whole)
    }

    /// `name=value` is an assignment if there is such a variable, and otherwise Python's keyword argument.
    fn argument(&mut self) -> Parsed<Expr> {
        let (name, position) = (self.token.text, self.token.position);
        let is_keyword = self.token.kind == Kind::Name
            && match self.peek()? {
                Kind::Symbol("=") => !self.scopes.find(name).is_some_and(|local| self.scopes.is_mutable(local)),
                Kind::Symbol(":") => true,
                _ => false,
            };
        if !is_keyword {
            return self.expression();
        }
        let advice = match name {
            "dtype" => "the elements give an array its type, as in fill(n, 0f32) or f64(a)".into(),
            "keepdims" => "reshape gives the result its axis back".into(),
            "out" => "assign the result instead".into(),
            "axis" | "dim" => "the axis comes last, as in sum(a, 0)".into(),
            _ => format!("leave out `{name}`, and give the arguments in their order"),
        };
        Err(fault!(Syntax, position, "there are no keyword arguments; {advice}"))
    }

    fn field(&mut self, whole: Box<Expr>) -> Parsed<Expr> {
        let dot = self.advance()?.position;
        if let ExprKind::Number(_) = whole.kind {
            return Err(fault!(Syntax, dot, "a float literal has a digit after its point, as in 1.0"));
        }
        if !matches!(self.token.kind, Kind::Name | Kind::Number) {
            return Err(self.expected("the name or number of a field"));
        }
        Ok(Expr { position: self.token.position, kind: ExprKind::Field(whole, self.any_name()?) })
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let position = self.token.position;
        let kind = match self.token.kind {
            _ if self.at_braced()? => return self.braced(),
            Kind::Number => self.number()?,
            Kind::Text => self.text()?,
            Kind::Symbol("true" | "false") => self.bool_literal()?,
            Kind::Symbol("(") => {
                return self.parenthesised(Self::expression, |fields| Expr { position, kind: ExprKind::Tuple(fields) });
            }
            Kind::Symbol("[") => ExprKind::Array(self.list("]", Self::expression)?.into()),
            Kind::Name | Kind::Symbol("_") => {
                let name = self.any_name()?;
                let is_struct = |parser: &Self| parser.at("{") && !parser.in_header;
                if !self.at_path()? && !is_struct(self) {
                    return self.reference(name, position);
                }
                let name = self.path(name, position)?;
                let variant = self.after("::", Self::name)?;
                match variant {
                    _ if is_struct(self) => self.struct_literal(name, variant)?,
                    Some(variant) => ExprKind::Variant(Box::new(Path { enumeration: name, variant })),
                    None => ExprKind::Global(name),
                }
            }
            _ => return Err(self.expected("an expression")),
        };
        Ok(Expr { position, kind })
    }

    /// The expression for a use of `name`: a local if one is in scope, and otherwise a global.
    pub(super) fn reference(&mut self, name: Name, position: Position) -> Parsed<Expr> {
        let kind = match self.scopes.find(&name) {
            _ if self.in_extent => ExprKind::Global(name),
            Some(local) => {
                self.module.reads.push(local);
                ExprKind::Local(local)
            }
            None if &*name == "_" => ExprKind::Global(name),
            None => ExprKind::Global(self.path(name, position)?),
        };
        Ok(Expr { position, kind })
    }

    fn subscript(&mut self) -> Parsed<Expr> {
        let refuse_colon = |parser: &Self| match parser.symbol() {
            ":" | "::" => Err(fault!(
                Syntax,
                parser.token.position,
                "a range is written with dots: a[1..3], a[.., 0], a[..n by 2]"
            )),
            _ => Ok(()),
        };
        refuse_colon(self)?;
        let subscript = self.expression()?;
        refuse_colon(self)?;
        Ok(subscript)
    }

    fn struct_literal(&mut self, name: Name, variant: Option<Name>) -> Parsed<ExprKind> {
        let mut fields = Vec::new();
        let mut base = None;
        let mut seen = FxHashSet::default();
        self.list("}", |parser| {
            if base.is_some() {
                return Err(parser.expected("`}`"));
            } else if parser.eat("..")? {
                base = Some(parser.expression()?);
            } else {
                let position = parser.token.position;
                let field = parser.new_field(&mut seen)?;
                let value =
                    if parser.eat(":")? { parser.expression()? } else { parser.reference(field.clone(), position)? };
                fields.push((field, value));
            }
            Ok(())
        })?;
        Ok(ExprKind::Struct(Box::new(StructLiteral { name, variant, fields, base })))
    }
}
