//! Expressions and statements that run straight through.

use super::flow::Jump;
use super::{Flow, Frame, Stop, hints, reject};
use crate::error::Result;
use crate::ir::Position;
use crate::lang::ast::{Block, Expr, ExprKind, Link, Number, RangeExpr, Statement};
use crate::ops::limits::FIELDS_PER_STEP;
use crate::ops::{Context, Kind, NamedExtents, Range, Subscript, Term, builtin};
use rustc_hash::FxHashMap;

/// `tuple.name`, with the search for the name counted against the limits.
fn field(cx: &mut Context, tuple: &Term, name: &str) -> Result<Term> {
    cx.spend(tuple.components().len() / FIELDS_PER_STEP)?;
    cx.field(tuple, name)
}

fn as_row(item: &Expr) -> Option<&[Expr]> {
    if let ExprKind::Array(row) = &item.kind { Some(row) } else { None }
}

/// The length of `items`, if they are all array literals of one length.
fn common_row_length(items: &[&Expr]) -> Option<usize> {
    let length = as_row(items.first()?)?.len();
    items.iter().all(|item| as_row(item).is_some_and(|row| row.len() == length)).then_some(length)
}

impl Frame {
    pub(super) fn eval(&mut self, cx: &mut Context, expr: &Expr) -> Flow<Term> {
        cx.ir.position = expr.position;
        let term = cx.descend(|cx| self.eval_kind(cx, expr))?;
        cx.ir.position = expr.position;
        Ok(term)
    }

    fn eval_kind(&mut self, cx: &mut Context, expr: &Expr) -> Flow<Term> {
        let position = expr.position;
        Ok(match &expr.kind {
            ExprKind::Number(number) => match **number {
                Number { value, suffix: Some(scalar) } => cx.typed(value, scalar)?.into(),
                Number { value, suffix: None } => Term::Untyped(value),
            },
            ExprKind::Bool(truth) => cx.ir.bool(*truth).into(),
            ExprKind::Text(text) => Term::Text(text.clone()),
            ExprKind::Local(local) => {
                self.require_not_poisoned(*local)?;
                self.locals[local].clone()
            }
            ExprKind::Global(name) => self.global(cx, name)?,
            ExprKind::Variant(path) => self.variant(cx, path)?,
            ExprKind::Operator(symbol) => builtin(symbol).expect("each operator is an operation"),
            ExprKind::Closure(function) => self.closure(cx, function)?,
            ExprKind::Tuple(fields) => Term::tuple(Kind::Plain, self.eval_all(cx, fields, position)?)?,
            ExprKind::Array(items) => self.array(cx, items, position)?,
            ExprKind::Struct(literal) => self.struct_literal(cx, literal, position)?,
            ExprKind::Range(range) => {
                let range = self.range(cx, range, position)?;
                cx.range_term(range)?
            }
            ExprKind::Unary(operator, operand) => {
                let operand = self.operand(cx, operand, position)?;
                cx.call(operator, &[operand])?
            }
            ExprKind::Chain(first, links) => {
                let mut left = self.eval(cx, first)?;
                for link in links {
                    left = self.link(cx, left, link)?;
                }
                left
            }
            ExprKind::Call(callee, arguments) => self.call(cx, callee, arguments, position)?,
            ExprKind::Index(array, subscripts) => {
                let array = self.eval(cx, array)?;
                if array.extended_array().is_none() && cx.rank(&array) > 0 {
                    hints::refuse_negative_subscripts(cx, subscripts)?;
                }
                let subscripts = self.subscripts(cx, subscripts, position)?;
                cx.index(&array, &subscripts)?
            }
            ExprKind::Field(tuple, name) => {
                let tuple = self.operand(cx, tuple, position)?;
                field(cx, &tuple, name)?
            }
            ExprKind::Assign(assignment) => match self.assignment(cx, assignment, position) {
                Err(Stop::Failed(error)) => {
                    return Err(self.blame_declaration(cx, error, &assignment.place, position).into());
                }
                outcome => outcome.map(|()| Term::unit())?,
            },
            ExprKind::Block(block) => self.block(cx, block)?,
            ExprKind::If(branch) => self.eval_if(cx, branch, position)?,
            ExprKind::Match(code) => self.eval_match(cx, code, position)?,
            ExprKind::Loop(code) => self.eval_loop(cx, code, position)?,
            ExprKind::Jump(target, value) => {
                let value = self.eval_or_unit(cx, value.as_deref())?;
                return Err(Stop::Jumped(vec![Jump { target: *target, taken: cx.ir.bool(true), value }]));
            }
            ExprKind::Invalid(error) => return Err((**error).clone().into()),
        })
    }

    /// Evaluates an operand, and then moves the position back to that of its operation.
    fn operand(&mut self, cx: &mut Context, expr: &Expr, position: Position) -> Flow<Term> {
        let term = self.eval(cx, expr)?;
        cx.ir.position = position;
        Ok(term)
    }

    fn eval_or_unit(&mut self, cx: &mut Context, expr: Option<&Expr>) -> Flow<Term> {
        match expr {
            Some(expr) => self.eval(cx, expr),
            None => Ok(Term::unit()),
        }
    }

    pub(super) fn eval_all<'e>(
        &mut self,
        cx: &mut Context,
        exprs: impl IntoIterator<Item = &'e Expr>,
        position: Position,
    ) -> Flow<Vec<Term>> {
        cx.ir.position = position;
        exprs.into_iter().map(|expr| self.operand(cx, expr, position)).collect()
    }

    fn link(&mut self, cx: &mut Context, left: Term, link: &Link) -> Flow<Term> {
        if matches!(link.operator, "&&" | "||")
            && cx.rank(&left) == 0
            && let Ok(condition) = cx.condition(&left)
        {
            return self.short_circuit(cx, condition, link.operator, link.position, &link.operand);
        }
        let right = self.operand(cx, &link.operand, link.position)?;
        Ok(cx.call(link.operator, &[left, right])?)
    }

    /// An array literal. Nested literals whose rows have equal lengths are flattened into one array of higher rank.
    fn array(&mut self, cx: &mut Context, items: &[Expr], position: Position) -> Flow<Term> {
        let mut extents = vec![items.len()];
        let mut items: Vec<&Expr> = items.iter().collect();
        while let Some(length) = common_row_length(&items) {
            extents.push(length);
            items = items.into_iter().filter_map(as_row).flatten().collect();
            cx.spend(items.len())?;
        }
        let mut items = self.eval_all(cx, items, position)?;
        if let Some(element) = self.literal_elements.get(&position)
            && element.rank() == 0
        {
            if items.is_empty() {
                let shape = Term::tuple(Kind::Plain, extents.iter().map(|&n| Term::integer(n as i128)).collect())?;
                let zero = cx.zeros_of(element, &FxHashMap::default())?;
                return Ok(cx.call("fill", &[shape, zero])?);
            }
            for item in &mut items {
                if cx.rank(item) == 0 {
                    *item = cx.ascribe(item, element, &mut NamedExtents::default())?;
                }
            }
        }
        Ok(cx.literal(&extents, &items)?)
    }

    pub(super) fn range(&mut self, cx: &mut Context, range: &RangeExpr, position: Position) -> Flow<Range> {
        let mut part = |part: &Option<Expr>| part.as_ref().map(|part| self.operand(cx, part, position)).transpose();
        Ok(Range {
            start: part(&range.start)?,
            end: part(&range.end)?,
            step: part(&range.step)?,
            includes_end: range.includes_end,
        })
    }

    pub(super) fn subscripts(&mut self, cx: &mut Context, exprs: &[Expr], position: Position) -> Flow<Vec<Subscript>> {
        cx.ir.position = position;
        cx.spend(exprs.len())?;
        let mut subscripts = Vec::new();
        for expr in exprs {
            if let ExprKind::Range(range) = &expr.kind {
                subscripts.push(Subscript::Range(Box::new(self.range(cx, range, position)?)));
            } else {
                let term = self.operand(cx, expr, position)?;
                subscripts.extend(cx.subscripts_of(term));
            }
        }
        Ok(subscripts)
    }

    fn block(&mut self, cx: &mut Context, block: &Block) -> Flow<Term> {
        self.statements(cx, &block.statements)?;
        self.eval_or_unit(cx, block.value.as_ref())
    }

    pub(super) fn statements(&mut self, cx: &mut Context, statements: &[Statement]) -> Flow<()> {
        for statement in statements {
            if self.skips(statement) {
                continue;
            }
            let outcome = self.statement(cx, statement);
            if let Err(Stop::Failed(_)) = outcome {
                self.note_failure(statement);
            }
            outcome?;
        }
        Ok(())
    }

    fn statement(&mut self, cx: &mut Context, statement: &Statement) -> Flow<()> {
        match statement {
            Statement::Let { binding, value } => {
                self.propagate_declared(cx, value, binding.declared.as_ref())?;
                let value = self.eval(cx, value)?;
                self.bind(cx, std::slice::from_ref(binding), &[value])?;
            }
            Statement::Dropped(expr) => {
                let value = self.eval(cx, expr)?;
                self.note_discarded(cx, &value);
            }
            Statement::Braced(expr) => {
                if !self.eval(cx, expr)?.is_unit() {
                    reject!("this statement ends at its closing brace, so its value is lost; put it in parentheses");
                }
            }
        }
        Ok(())
    }
}
