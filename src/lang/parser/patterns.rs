//! Patterns. Those that may fail to match are parsed only in a case, where a capitalised name never binds.

use super::{List, Parser};
use crate::ir::Position;
use crate::lang::ast::*;
use crate::lang::fault::{Parsed, fault};
use crate::lang::lexer::Kind;
use std::collections::BTreeMap;

impl Parser<'_> {
    /// The pattern of a `match` or an `if let`.
    pub(super) fn case_pattern(&mut self) -> Parsed<Pattern> {
        self.in_case = true;
        self.eat("|")?;
        let pattern = self.pattern();
        self.in_case = false;
        pattern
    }

    pub(super) fn pattern(&mut self) -> Parsed<Pattern> {
        let first = self.single_pattern()?;
        if !self.in_case || !self.at("|") {
            return Ok(first);
        }
        let position = first.position;
        let mut alternatives = vec![first];
        while self.eat("|")? {
            alternatives.push(self.single_pattern()?);
        }
        Ok(Pattern { position, kind: PatternKind::Alternatives(alternatives.into()) })
    }

    fn single_pattern(&mut self) -> Parsed<Pattern> {
        let position = self.token.position;
        let is_capitalised = self.token.text.starts_with(char::is_uppercase);
        let next = if self.token.kind == Kind::Name { self.peek()? } else { Kind::End };
        let is_some = self.at_word("Some") && next == Kind::Symbol("(");
        let is_none = self.in_case && self.at_word("None");
        let is_path = is_some || is_none || matches!(next, Kind::Symbol("::" | "{"));
        let kind = match self.token.kind {
            Kind::Symbol("_") => self.advance().map(|_| PatternKind::Ignored)?,
            Kind::Symbol("(") => {
                let List { items: mut fields, has_comma } = self.nested(Self::tuple_patterns)?;
                if fields.len() == 1 && !has_comma && !matches!(fields[0].kind, PatternKind::Rest) {
                    return Ok(fields.remove(0));
                }
                PatternKind::Tuple(fields.into())
            }
            Kind::Name if self.at_word("mut") && next == Kind::Name => {
                return Err(fault!(Syntax, position, "there is no `mut`; declare a variable with `var`"));
            }
            Kind::Name if is_path => self.nested(Self::path_pattern)?,
            Kind::Name if self.in_case && next == Kind::Symbol("(") => {
                let name = self.token.text;
                return Err(fault!(Syntax, position, "write a variant with the name of its enum, as in Shape::{name}"));
            }
            Kind::Name if !(self.in_case && is_capitalised) => PatternKind::Name(self.name()?),
            _ if self.in_case => self.value_pattern()?,
            _ => return Err(self.expected("a name or a pattern")),
        };
        Ok(Pattern { position, kind })
    }

    fn tuple_patterns(&mut self) -> Parsed<List<Pattern>> {
        let mut has_rest = false;
        self.list_and_comma(")", |parser| {
            let at_rest = parser.at("..") && matches!(parser.peek()?, Kind::Symbol("," | ")"));
            if !at_rest {
                return parser.pattern();
            }
            let position = parser.advance()?.position;
            if std::mem::replace(&mut has_rest, true) {
                return Err(fault!(Syntax, position, "a tuple pattern can have only one `..`"));
            }
            Ok(Pattern { position, kind: PatternKind::Rest })
        })
    }

    fn field_patterns(&mut self) -> Parsed<Box<[(Name, Pattern)]>> {
        let fields = self.list("}", |parser| {
            if parser.eat("..")? {
                return Ok(None);
            }
            let position = parser.token.position;
            let field = parser.name()?;
            let shorthand = Pattern { position, kind: PatternKind::Name(field.clone()) };
            Ok(Some((field, if parser.eat(":")? { parser.pattern()? } else { shorthand })))
        })?;
        Ok(fields.into_iter().flatten().collect())
    }

    /// A struct, a variant, or a constant of a module.
    fn path_pattern(&mut self) -> Parsed<PatternKind> {
        let position = self.token.position;
        let first = self.name()?;
        let path = if matches!(&*first, "Some" | "None") && !self.at("{") {
            Path { enumeration: "Option".into(), variant: first }
        } else {
            let name = self.path(first, position)?;
            if self.at("{") {
                return Ok(PatternKind::Struct(Some(name), self.field_patterns()?));
            } else if self.in_case && !self.at("::") {
                return Ok(PatternKind::Equals(Box::new(Expr { position, kind: ExprKind::Global(name) })));
            } else if !self.eat("::")? {
                return Err(self.expected("`{`"));
            }
            Path { enumeration: name, variant: self.name()? }
        };
        if !self.in_case {
            return Err(fault!(Syntax, position, "this pattern may not match; use `match` or `if let`"));
        }
        let kind = match self.symbol() {
            "(" => PatternKind::Tuple(self.tuple_patterns()?.items.into()),
            "{" => PatternKind::Struct(None, self.field_patterns()?),
            _ => PatternKind::Tuple(Box::default()),
        };
        Ok(PatternKind::Variant(path, Box::new(Pattern { position, kind })))
    }

    /// A literal, a constant, or a range of them.
    fn value_pattern(&mut self) -> Parsed<PatternKind> {
        let start = self.pattern_value()?;
        let includes_end = self.at("..=");
        if !self.eat("..")? && !self.eat("..=")? {
            return start.map(|value| PatternKind::Equals(Box::new(value))).ok_or_else(|| self.expected("a pattern"));
        }
        let end = self.pattern_value()?;
        let needs_end = includes_end || start.is_none();
        if needs_end && end.is_none() {
            return Err(self.expected("the end of the range"));
        }
        Ok(PatternKind::Range(Box::new(RangeExpr { start, end, includes_end, step: None })))
    }

    fn pattern_value(&mut self) -> Parsed<Option<Expr>> {
        let position = self.token.position;
        let kind = match self.token.kind {
            Kind::Number => self.number()?,
            Kind::Symbol("-") if self.peek()? == Kind::Number => self.number()?,
            Kind::Symbol("true" | "false") => self.bool_literal()?,
            Kind::Name => {
                let name = self.name()?;
                return Ok(Some(self.reference(name, position)?));
            }
            _ => return Ok(None),
        };
        Ok(Some(Expr { position, kind }))
    }

    /// Declares the names that `pattern` binds. None of them may have been declared already at or after `start`.
    pub(super) fn declare_pattern(&mut self, pattern: &Pattern, mutability: Mutability, start: Position) -> Parsed<()> {
        let mut names = Vec::new();
        bound_names(pattern, &mut names)?;
        for (name, local) in names {
            if self.scopes.find(name).is_some_and(|earlier| earlier >= start) {
                return Err(fault!(Type, local, "`{name}` is bound twice"));
            }
            self.scopes.declare(name, local, mutability);
        }
        Ok(())
    }
}

fn bound_names<'p>(pattern: &'p Pattern, names: &mut Vec<(&'p Name, Local)>) -> Parsed<()> {
    match &pattern.kind {
        PatternKind::Ignored | PatternKind::Rest | PatternKind::Equals(_) | PatternKind::Range(_) => {}
        PatternKind::Name(name) => names.push((name, pattern.position)),
        PatternKind::Tuple(fields) => fields.iter().try_for_each(|field| bound_names(field, names))?,
        PatternKind::Struct(_, fields) => fields.iter().try_for_each(|(_, field)| bound_names(field, names))?,
        PatternKind::Variant(_, payload) => bound_names(payload, names)?,
        PatternKind::Alternatives(alternatives) => {
            let before = names.len();
            bound_names(&alternatives[0], names)?;
            for other in &alternatives[1..] {
                let mut own = Vec::new();
                bound_names(other, &mut own)?;
                let [first, second] = [&names[before..], &own].map(|list| BTreeMap::from_iter(list.iter().copied()));
                if own.len() != second.len() || !first.keys().eq(second.keys()) {
                    return Err(fault!(Type, other.position, "each side of `|` must bind the same names, once"));
                }
            }
        }
    }
    Ok(())
}
