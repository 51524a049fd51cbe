//! Declared types, and the names in their extents.

use super::Parser;
use crate::ir::MAX_ELEMENTS;
use crate::lang::ast::*;
use crate::lang::fault::{Parsed, fault};
use crate::lang::lexer::Kind;
use crate::ops::Untyped;

impl Parser<'_> {
    pub(super) fn type_after(&mut self, symbol: &str) -> Parsed<Option<Type>> {
        let mut declared = self.after(symbol, Self::declared_type)?;
        if let (Some(result), "->") = (&mut declared, symbol) {
            self.resolve_extents(vec![result], false)?;
        }
        Ok(declared)
    }

    pub(super) fn declared_type(&mut self) -> Parsed<Type> {
        self.nested(|parser| {
            let position = parser.token.position;
            let mut declared = match parser.token.kind {
                Kind::Name if parser.at_word("Option") && parser.peek()? == Kind::Symbol("<") => {
                    Type { position, kind: parser.option()? }
                }
                Kind::Name => {
                    let name = parser.name()?;
                    Type { position, kind: TypeKind::Named(parser.path(name, position)?) }
                }
                Kind::Symbol("(") => parser
                    .parenthesised(Self::declared_type, |fields| Type { position, kind: TypeKind::Tuple(fields) })?,
                _ => return Err(parser.expected("a type, such as f32 or f32[n]")),
            };
            if parser.at("[") {
                let open = parser.token.position;
                let extents = parser.list("]", Self::extent)?;
                if extents.is_empty() {
                    return Err(fault!(Syntax, open, "an array type has an extent per axis, as in [n] or [_, 3]"));
                }
                declared = Type { position, kind: TypeKind::Array(Box::new(declared), extents.into()) };
            }
            Ok(declared)
        })
    }

    fn option(&mut self) -> Parsed<TypeKind> {
        self.advance()?;
        self.expect("<")?;
        let payload = self.declared_type()?;
        // The closing bracket may be the start of `>>` or `>=`.
        match self.symbol().strip_prefix('>') {
            Some("") => _ = self.advance()?,
            Some(rest) => {
                (self.token.kind, self.token.text) = (Kind::Symbol(rest), rest);
                self.token.position.column += 1;
            }
            None => return Err(self.expected("`>`")),
        }
        Ok(TypeKind::Option(Box::new(payload)))
    }

    fn extent(&mut self) -> Parsed<Extent> {
        let position = self.token.position;
        let goes_on = matches!(self.peek()?, Kind::Symbol("+" | "-" | "*" | "/" | "%" | "<<" | ">>" | "(" | "::"));
        match self.token.kind {
            Kind::Symbol("_") => self.advance().map(|_| Extent::Any),
            Kind::Symbol("(") => self.computed_extent(),
            Kind::Name | Kind::Number if goes_on => self.computed_extent(),
            Kind::Name => Ok(Extent::Binds(self.name()?, position)),
            Kind::Number => match self.number()? {
                ExprKind::Number(number) => match number.value {
                    Untyped::Integer(extent) => Ok(Extent::Fixed(extent.try_into().unwrap_or(i64::MAX))),
                    _ => Err(fault!(Syntax, position, "an extent is a whole number")),
                },
                _ => Ok(Extent::Fixed(i64::MAX)),
            },
            _ => Err(self.expected("an extent: a name, a number or `_`")),
        }
    }

    fn computed_extent(&mut self) -> Parsed<Extent> {
        let (mut token, mut lexer) = (self.token, self.lexer.clone());
        let in_extent = std::mem::replace(&mut self.in_extent, true);
        let formula = self.expression()?;
        self.in_extent = in_extent;
        let mut words = Vec::new();
        while token.kind != Kind::End && token.position < self.token.position {
            words.push(token.text);
            token = lexer.next()?;
        }
        let text = words.join(" ").replace("( ", "(").replace(" )", ")").replace(" ,", ",").replace(" :: ", "::");
        if text.contains('{') {
            return Err(fault!(Syntax, formula.position, "{FORMULA_RULE}"));
        }
        Ok(Extent::Computed(Box::new(ComputedExtent { text: text.into(), formula, solves: None })))
    }

    /// Declares the extents that no name in scope stands for, if it `may_bind`. Formulas see all the plain names.
    pub(super) fn resolve_extents(&mut self, types: Vec<&mut Type>, may_bind: bool) -> Parsed<()> {
        let mut extents = Vec::new();
        for declared in types {
            collect_extents(declared, &mut extents);
        }
        for extent in &mut extents {
            let Extent::Binds(name, local) = extent else { continue };
            match self.scopes.find(name) {
                None if may_bind => self.scopes.declare(name, *local, false),
                found => {
                    self.module.reads.extend(found);
                    **extent = Extent::Equals(name.clone(), found);
                }
            }
        }
        for extent in extents {
            let Extent::Computed(computed) = extent else { continue };
            let is_new = |(name, _): &(Name, i64)| may_bind && !name.contains("::") && self.scopes.find(name).is_none();
            if let Some((name, offset)) = name_and_offset(&computed.formula).filter(is_new) {
                self.scopes.declare(&name, computed.formula.position, false);
                computed.solves = Some((self.own_name(name), offset));
            }
            self.resolve_formula(&mut computed.formula)?;
        }
        Ok(())
    }

    fn resolve_formula(&mut self, formula: &mut Expr) -> Parsed<()> {
        match &mut formula.kind {
            ExprKind::Number(_) | ExprKind::Invalid(_) => {}
            ExprKind::Global(name) if name.contains("::") => {}
            ExprKind::Global(name) => *formula = self.reference(name.clone(), formula.position)?,
            ExprKind::Unary(_, operand) => self.resolve_formula(operand)?,
            ExprKind::Chain(first, links) => {
                self.resolve_formula(first)?;
                links.iter_mut().try_for_each(|link| self.resolve_formula(&mut link.operand))?;
            }
            ExprKind::Call(callee, arguments) => {
                self.resolve_formula(callee)?;
                arguments.iter_mut().try_for_each(|argument| self.resolve_formula(argument))?;
            }
            _ => return Err(fault!(Syntax, formula.position, "{FORMULA_RULE}")),
        }
        Ok(())
    }
}

const FORMULA_RULE: &str = "an extent is made of names, numbers, operators and calls, as in m + 1";

fn collect_extents<'t>(declared: &'t mut Type, found: &mut Vec<&'t mut Extent>) {
    match &mut declared.kind {
        TypeKind::Named(_) | TypeKind::Option(_) => {}
        TypeKind::Tuple(fields) => fields.iter_mut().for_each(|field| collect_extents(field, found)),
        TypeKind::Array(element, extents) => {
            found.extend(extents);
            collect_extents(element, found);
        }
    }
}

/// The parts of `m + 1` or `m - 1`.
fn name_and_offset(formula: &Expr) -> Option<(Name, i64)> {
    let ExprKind::Chain(first, links) = &formula.kind else { return None };
    let (ExprKind::Global(name), [link]) = (&first.kind, &links[..]) else { return None };
    let ExprKind::Number(number) = &link.operand.kind else { return None };
    let Untyped::Integer(offset) = number.value else { return None };
    let offset = i64::try_from(offset).ok().filter(|offset| (0..MAX_ELEMENTS).contains(offset))?;
    match link.operator {
        "+" => Some((name.clone(), offset)),
        "-" => Some((name.clone(), -offset)),
        _ => None,
    }
}
