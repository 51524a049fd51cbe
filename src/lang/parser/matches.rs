//! `match`, and `if let` and `while let`, which are desugared to a `match`.

use super::Parser;
use crate::ir::Position;
use crate::lang::ast::*;
use crate::lang::fault::Parsed;
use crate::lang::lexer::Kind;

/// `let pattern = subject`, in the header of an `if` or a `while`.
pub struct LetCondition {
    pattern: Pattern,
    subject: Expr,
}

impl LetCondition {
    /// Makes `match subject { pattern => then, _ => otherwise }`.
    pub fn into_match(self, position: Position, then: Expr, otherwise: Expr) -> Expr {
        let anything = Pattern { position, kind: PatternKind::Ignored };
        let cases = [(self.pattern, then), (anything, otherwise)];
        let cases = cases.map(|(pattern, body)| Case { pattern, guard: None, body }).into();
        Expr { position, kind: ExprKind::Match(Box::new(Match { subject: self.subject, cases })) }
    }
}

impl Parser<'_> {
    /// Whether a `match` expression is next. A program may use `match` as a name, and then it is the keyword only where
    /// the next token could not follow a name.
    pub(super) fn at_match(&self) -> Parsed<bool> {
        if !self.at_word("match") {
            return Ok(false);
        }
        let next = self.lexer.clone().next()?;
        Ok(match next.kind {
            Kind::Name if next.text != "by" => true,
            Kind::Number | Kind::Symbol("true" | "false") => true,
            _ => !self.prescan.has_match && self.scopes.find("match").is_none(),
        })
    }

    pub(super) fn match_expression(&mut self) -> Parsed<Expr> {
        let position = self.advance()?.position;
        let subject = self.header()?;
        self.expect("{")?;
        let in_header = std::mem::replace(&mut self.in_header, false);
        let mut cases = Vec::new();
        while !self.eat("}")? {
            let scope = self.scopes.open();
            let pattern = self.case_pattern()?;
            self.declare_pattern(&pattern, Mutability::Immutable, pattern.position)?;
            let guard = self.after("if", Self::expression)?;
            self.expect("=>")?;
            let is_braced = self.at_braced()?;
            let body = if is_braced { self.nested(Self::braced)? } else { self.expression()? };
            self.scopes.close(scope, self.token.position);
            cases.push(Case { pattern, guard, body });
            if !self.eat(",")? && !is_braced && !self.at("}") {
                return Err(self.expected(&format!("`,` or the `}}` of the `match` at {position}")));
            }
        }
        self.in_header = in_header;
        Ok(Expr { position, kind: ExprKind::Match(Box::new(Match { subject, cases })) })
    }

    /// Declares the names of the pattern, in a scope that the caller has opened.
    pub(super) fn let_condition(&mut self) -> Parsed<Option<LetCondition>> {
        if !self.eat("let")? {
            return Ok(None);
        }
        let pattern = self.case_pattern()?;
        self.expect("=")?;
        let subject = self.header()?;
        self.declare_pattern(&pattern, Mutability::Immutable, pattern.position)?;
        Ok(Some(LetCondition { pattern, subject }))
    }
}
