//! Blocks, branches, loops and jumps.

use super::Parser;
use super::matches::LetCondition;
use super::scopes::{Exits, OpenLoop};
use crate::ir::Position;
use crate::lang::ast::*;
use crate::lang::fault::{Parsed, fault};
use crate::lang::lexer::Kind;

/// What a loop tests before each trip.
enum Test {
    Always,
    Pure(Expr),
    /// A condition that assigns or jumps.
    Effectful(Expr),
    Let(LetCondition),
}

impl Test {
    /// Adds the test to the loop at `position`. Unless it is pure, the body becomes `if test { body } else { break }`.
    fn add_to(self, code: Loop, position: Position) -> Loop {
        let leave = Expr { position, kind: ExprKind::Jump(Target::Break(position), None) };
        match self {
            Test::Always => code,
            Test::Pure(condition) => Loop { condition: Some(condition), ..code },
            Test::Let(condition) => {
                let body = condition.into_match(position, code.body, leave);
                Loop { body, leaves_early: true, ..code }
            }
            Test::Effectful(condition) => {
                let branch = If { condition, then: code.body, otherwise: Some(leave) };
                let body = Expr { position, kind: ExprKind::If(Box::new(branch)) };
                Loop { body, leaves_early: true, ..code }
            }
        }
    }
}

impl Parser<'_> {
    pub(super) fn block(&mut self) -> Parsed<Expr> {
        let position = self.expect("{")?.position;
        let scope = self.scopes.open();
        let in_header = std::mem::replace(&mut self.in_header, false);
        let mut block = Block { statements: Vec::new(), value: None };
        while !self.eat("}")? {
            match self.symbol() {
                ";" => _ = self.advance()?,
                "let" | "var" => block.statements.push(self.declaration()?),
                _ if matches!(self.token.kind, Kind::Symbol("fn" | "pub" | "const" | "struct") | Kind::End) => {
                    return Err(self.expected(&format!("a statement or the `}}` for the `{{` at {position}")));
                }
                _ => {
                    let is_braced = self.at_braced()?;
                    let expr = if is_braced { self.nested(Self::braced)? } else { self.expression()? };
                    match self.symbol() {
                        "}" => block.value = Some(expr),
                        ";" => block.statements.push(Statement::Dropped(expr)),
                        _ if is_braced => block.statements.push(Statement::Braced(expr)),
                        _ => return Err(self.expected(&format!("`;` or the `}}` for the `{{` at {position}"))),
                    }
                }
            }
        }
        self.scopes.close(scope, self.token.position);
        self.in_header = in_header;
        block.statements.shrink_to_fit();
        Ok(Expr { position, kind: ExprKind::Block(Box::new(block)) })
    }

    fn declaration(&mut self) -> Parsed<Statement> {
        let mutability = if self.advance()?.text == "var" { Mutability::Mutable } else { Mutability::Immutable };
        let mut binding = self.binding(mutability)?;
        self.expect("=")?;
        let value = self.expression()?;
        self.expect(";")?;
        if let (PatternKind::Name(name), ExprKind::Number(number)) = (&binding.pattern.kind, &value.kind)
            && mutability == Mutability::Mutable
            && binding.declared.is_none()
            && number.suffix.is_none()
        {
            self.module.untyped_variables.insert(binding.pattern.position, name.clone());
        }
        self.declare(std::slice::from_mut(&mut binding))?;
        Ok(Statement::Let { binding: Box::new(binding), value })
    }

    /// Whether the next expression ends with a block.
    pub(super) fn at_braced(&self) -> Parsed<bool> {
        if matches!(self.token.kind, Kind::Symbol("{" | "if" | "while" | "for") | Kind::Label) || self.at_match()? {
            return Ok(true);
        }
        Ok(self.at_word("loop") && !self.in_header && self.peek()? == Kind::Symbol("{"))
    }

    pub(super) fn braced(&mut self) -> Parsed<Expr> {
        match self.symbol() {
            "{" => self.block(),
            "if" => self.branch(),
            _ if self.at_word("match") => self.match_expression(),
            _ => self.loop_expression(),
        }
    }

    /// The expression before the block of an `if` or a loop.
    pub(super) fn header(&mut self) -> Parsed<Expr> {
        let in_header = std::mem::replace(&mut self.in_header, true);
        let header = self.expression();
        self.in_header = in_header;
        header
    }

    fn branch(&mut self) -> Parsed<Expr> {
        let position = self.advance()?.position;
        let scope = self.scopes.open();
        if let Some(condition) = self.let_condition()? {
            let then = self.block()?;
            self.scopes.close(scope, self.token.position);
            let nothing = Expr { position, kind: ExprKind::Tuple(Box::default()) };
            return Ok(condition.into_match(position, then, self.otherwise()?.unwrap_or(nothing)));
        }
        let condition = self.header()?;
        let then = self.block()?;
        let otherwise = self.otherwise()?;
        Ok(Expr { position, kind: ExprKind::If(Box::new(If { condition, then, otherwise })) })
    }

    fn otherwise(&mut self) -> Parsed<Option<Expr>> {
        self.after("else", |parser| if parser.at("if") { parser.nested(Self::branch) } else { parser.block() })
    }

    fn loop_expression(&mut self) -> Parsed<Expr> {
        let label = self.label()?;
        if label.is_some() {
            self.expect(":")?;
        }
        if !self.at("for") && !self.at("while") && !self.at_word("loop") {
            return Err(self.expected("a loop"));
        }
        let keyword = self.advance()?;
        let position = keyword.position;
        let is_plain_loop = keyword.text == "loop";
        let scope = self.scopes.open();
        let over = if keyword.text == "for" { Some(self.for_header()?) } else { None };
        let first_write = self.module.writes.len();
        let first_effect = self.scopes.effects;
        self.scopes.loops.push(OpenLoop { position, label, takes_value: is_plain_loop, exits: Exits::NONE });
        let test = if keyword.text == "while" { self.while_test()? } else { Test::Always };
        let body = self.block()?;
        let exits = self.scopes.close_loop();
        self.scopes.close(scope, self.token.position);

        let code = Loop {
            over,
            prelude: Vec::new(),
            condition: None,
            body,
            writes: first_write..self.module.writes.len(),
            leaves_early: exits.count > 0,
            endless: is_plain_loop,
        };
        let exits_first = exits.count == 1 && exits.first_effect == first_effect;
        let code = match test {
            Test::Always if exits_first => with_exit_as_condition(code, position),
            _ => test.add_to(code, position),
        };
        Ok(Expr { position, kind: ExprKind::Loop(Box::new(code)) })
    }

    fn while_test(&mut self) -> Parsed<Test> {
        if let Some(condition) = self.let_condition()? {
            return Ok(Test::Let(condition));
        }
        let effects_before = self.scopes.effects;
        let condition = self.header()?;
        Ok(match condition.kind {
            ExprKind::Bool(true) => Test::Always,
            _ if self.scopes.effects > effects_before => Test::Effectful(condition),
            _ => Test::Pure(condition),
        })
    }

    fn for_header(&mut self) -> Parsed<(Pattern, Expr)> {
        let pattern = self.pattern()?;
        self.expect("in")?;
        let values = self.header()?;
        self.declare_pattern(&pattern, Mutability::Immutable, pattern.position)?;
        Ok((pattern, values))
    }

    fn label(&mut self) -> Parsed<Option<Name>> {
        if self.token.kind == Kind::Label { self.any_name().map(Some) } else { Ok(None) }
    }

    pub(super) fn jump(&mut self) -> Parsed<ExprKind> {
        let keyword = self.advance()?;
        let (target, loops_kept, takes_value) = if keyword.text == "return" {
            (Target::Return, 0, true)
        } else {
            let label = self.label()?;
            let Some(k) = self.scopes.loops.iter().rposition(|open| label.is_none() || open.label == label) else {
                let which = label.map_or(String::new(), |label| format!(" labelled {label}"));
                return Err(fault!(
                    Syntax,
                    keyword.position,
                    "this `{}` is in no loop{which} of its function",
                    keyword.text
                ));
            };
            let OpenLoop { position, takes_value, .. } = self.scopes.loops[k];
            match keyword.text {
                "break" => (Target::Break(position), k, takes_value),
                _ => (Target::Continue(position), k + 1, false),
            }
        };
        let value = if takes_value && self.at_expression() { Some(Box::new(self.expression()?)) } else { None };
        self.scopes.jump(loops_kept);
        Ok(ExprKind::Jump(target, value))
    }
}

/// Makes an `if c { break; }` the condition of the loop at `position`, which saves carrying a flag. The loop must have
/// only one exit, which comes before any other effect.
fn with_exit_as_condition(mut code: Loop, position: Position) -> Loop {
    let Some((prelude, condition)) = split_at_break(&mut code.body, position) else { return code };
    Loop { prelude, condition: Some(condition), leaves_early: false, endless: false, ..code }
}

/// Removes the first `if c { break; }`, and the statements before it, from the `body` of the loop at `position`.
/// Returns those statements and `!c`, which become the loop's prelude and condition.
fn split_at_break(body: &mut Expr, position: Position) -> Option<(Vec<Statement>, Expr)> {
    fn only_breaks(expr: &Expr, position: Position) -> bool {
        match &expr.kind {
            ExprKind::Jump(target, None) => *target == Target::Break(position),
            ExprKind::Block(block) => match (&block.statements[..], &block.value) {
                ([Statement::Dropped(only)], None) | ([], Some(only)) => only_breaks(only, position),
                _ => false,
            },
            _ => false,
        }
    }
    let ExprKind::Block(block) = &mut body.kind else { return None };
    let is_exit = |statement: &Statement| match statement {
        Statement::Braced(Expr { kind: ExprKind::If(branch), .. }) => {
            branch.otherwise.is_none() && only_breaks(&branch.then, position)
        }
        _ => false,
    };
    let place = block.statements.iter().position(is_exit)?;
    let mut before: Vec<Statement> = block.statements.drain(..=place).collect();
    let Some(Statement::Braced(Expr { kind: ExprKind::If(exit), .. })) = before.pop() else {
        unreachable!("the last of them is the exit")
    };
    Some((before, Expr { position: exit.condition.position, kind: ExprKind::Unary("!", Box::new(exit.condition)) }))
}
