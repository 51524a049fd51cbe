//! Declared types, and the names in their extents.

use super::Parser;
use crate::ir::MAX_ELEMENTS;
use crate::lang::ast::*;
use crate::lang::fault::{Parsed, fault};
use crate::lang::lexer::Kind;
use crate::ops::Untyped;

const FORMULA_RULE: &str = "an extent is made of names, numbers, operators and calls, as in m + 1";

/// What to do with the name of an extent that is not in scope.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NewNames {
    /// Declare it as a local, as the type of a parameter or a variable does.
    Declare,
    /// Leave it undeclared, as a result type does.
    Leave,
}

impl Parser<'_> {
    pub(super) fn type_after(&mut self, symbol: &str) -> Parsed<Option<Type>> {
        let mut declared = self.after(symbol, Self::declared_type)?;
        if symbol == "->"
            && let Some(result) = &mut declared
        {
            self.resolve_extents(vec![result], NewNames::Leave)?;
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
        let is_formula = matches!(self.peek()?, Kind::Symbol("+" | "-" | "*" | "/" | "%" | "<<" | ">>" | "(" | "::"));
        match self.token.kind {
            Kind::Symbol("_") => self.advance().map(|_| Extent::Any),
            Kind::Symbol("(") => self.computed_extent(),
            Kind::Name | Kind::Number if is_formula => self.computed_extent(),
            Kind::Name => Ok(Extent::Binds(self.name()?, position)),
            // A number that is too large becomes `i64::MAX`, which is refused when the type is used.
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
        // The formula is lexed a second time below, to get its text in a standard spacing.
        let mut token = self.token;
        let mut lexer = self.lexer.clone();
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

    /// Resolves the names in the extents of `types`. Plain names come first, so that a formula can use any of them.
    pub(super) fn resolve_extents(&mut self, types: Vec<&mut Type>, new_names: NewNames) -> Parsed<()> {
        let may_bind = new_names == NewNames::Declare;
        let mut extents = Vec::new();
        for declared in types {
            collect_extents(declared, &mut extents);
        }
        for extent in &mut extents {
            let Extent::Binds(name, local) = extent else { continue };
            match self.scopes.find(name) {
                None if may_bind => self.scopes.declare(name, *local, Mutability::Immutable),
                found => {
                    self.module.reads.extend(found);
                    **extent = Extent::Equals(name.clone(), found);
                }
            }
        }
        for extent in extents {
            let Extent::Computed(computed) = extent else { continue };
            if may_bind
                && let Some((name, offset)) = name_and_offset(&computed.formula)
                && !name.contains("::")
                && self.scopes.find(&name).is_none()
            {
                self.scopes.declare(&name, computed.formula.position, Mutability::Immutable);
                computed.solves = Some((self.qualified(name), offset));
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
    let offset = i64::try_from(offset).ok()?;
    if !(0..MAX_ELEMENTS).contains(&offset) {
        return None;
    }
    match link.operator {
        "+" => Some((name.clone(), offset)),
        "-" => Some((name.clone(), -offset)),
        _ => None,
    }
}
