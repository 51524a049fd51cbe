//! `for`, `while` and `loop`.
//!
//! A loop carries the variables from outside that its body assigns. If the body can jump out, the loop also carries
//! whether it is still running, and ends at the top of the next trip.
//!
//! The body is built on two guesses: that arrays keep their extents, and that each `None` has its final type. If the
//! values for the next trip prove either wrong, the body is dropped and built again.

use super::flow::{Jump, Outcome, any_taken};
use super::{Flow, Frame, reject};
use crate::error::Result;
use crate::ir::{Position, UnaryOp, Value};
use crate::lang::ast::{self, Expr, ExprKind, Local, Target};
use crate::ops::{Context, Loop, Progression, Range, Term};
use std::collections::BTreeSet;

/// What a `for` runs through.
enum Sequence {
    Integers(Progression),
    /// The elements or rows of an array, and their number.
    Items(Term, Value),
}

impl Sequence {
    fn count(&self) -> Value {
        match self {
            Sequence::Integers(integers) => integers.count,
            Sequence::Items(_, count) => *count,
        }
    }

    fn at(&self, cx: &mut Context, k: Value) -> Result<Term> {
        match self {
            Sequence::Integers(integers) => Ok(integers.at(cx, k).into()),
            Sequence::Items(array, _) => cx.index(array, &[Term::from(k).into()]),
        }
    }
}

/// What is known of a loop before its body is built.
struct Header<'a> {
    code: &'a ast::Loop,
    position: Position,
    sequence: Option<Sequence>,
    /// The variables that the loop carries.
    variables: BTreeSet<Local>,
}

struct Body {
    open_loop: Loop,
    /// The carried values for the next trip.
    next: Vec<Term>,
    /// The jumps that leave the loop.
    jumps: Vec<Jump>,
}

impl Frame {
    pub(super) fn eval_loop(&mut self, cx: &mut Context, code: &ast::Loop, position: Position) -> Flow<Term> {
        let sequence = match &code.over {
            Some((_, values)) => Some(self.sequence(cx, values)?),
            None => None,
        };
        cx.ir.position = position;
        cx.spend(code.writes.len())?;
        let written = self.session.module.writes[code.writes.clone()].iter().copied();
        let variables: BTreeSet<Local> = written.filter(|&local| local < position).collect();
        let mut init = Vec::new();
        for &local in &variables {
            self.require_not_poisoned(local)?;
            init.push(self.locals[&local].clone());
        }
        if code.leaves_early {
            let is_running = cx.ir.bool(true);
            init.push(is_running.into());
        }

        let header = Header { code, position, sequence, variables };
        let depth = cx.ir.depth();
        loop {
            let body = self.build_body(cx, &header, &init)?;
            if init.iter().zip(&body.next).any(|(first, next)| first.has_none_typed_by(next)) {
                cx.abandon_regions(depth);
                for (first, next) in init.iter_mut().zip(&body.next) {
                    *first = cx.infer_none_types(first, next)?;
                }
                continue;
            }
            let resized = body.open_loop.unexpected_resizes(cx, &body.next);
            if resized.is_empty() {
                let outcome = finish(cx, &header, body)?;
                return self.resume(cx, outcome);
            }
            cx.abandon_regions(depth);
            self.session.resizes.borrow_mut().entry(position).or_default().add(resized);
        }
    }

    /// Builds the body once. Its region is left open, and the variables keep the values that they had before the loop.
    fn build_body(&mut self, cx: &mut Context, header: &Header, init: &[Term]) -> Result<Body> {
        let &Header { code, position, ref sequence, ref variables } = header;
        let resizes = self.session.resizes.borrow().get(&position).cloned().unwrap_or_default();
        let trips = sequence.as_ref().map(Sequence::count);
        let mut open_loop = Loop::begin(cx, trips, init, |leaf, axis| resizes.includes(leaf, axis))?;
        let mut before = Vec::new();
        for (&local, carried) in variables.iter().zip(&open_loop.carried) {
            before.push(self.locals.insert(local, carried.clone()).expect("the variable is declared"));
        }
        let Outcome { jumps, mut changes, .. } =
            self.eval_scope(cx, position, Some(Target::Continue(position)), |frame, cx| {
                frame.trip(cx, code, sequence.as_ref(), &mut open_loop)
            })?;
        cx.ir.position = position;

        let mut next = Vec::new();
        for (&local, before) in variables.iter().zip(before) {
            let unchanged = self.locals.insert(local, before).expect("the variable is declared");
            next.push(changes.remove(&local).unwrap_or(unchanged));
        }
        if code.leaves_early {
            let leaves = any_taken(cx, &jumps);
            next.push(cx.ir.unary(UnaryOp::Not, leaves).into());
        }
        Ok(Body { open_loop, next, jumps })
    }

    fn sequence(&mut self, cx: &mut Context, values: &Expr) -> Flow<Sequence> {
        if let ExprKind::Range(range) = &values.kind {
            cx.ir.position = values.position;
            let range = self.range(cx, range, values.position)?;
            return Ok(Sequence::Integers(cx.progression(&range)?));
        }
        let array = self.eval(cx, values)?;
        if let Some(range) = cx.range_of(&array) {
            return Ok(Sequence::Integers(cx.progression(&range)?));
        }
        if cx.rank(&array) == 0 {
            reject!("`for` runs over a range such as 0..n, or an array, not {}", cx.describe(&array));
        }
        let count = cx.call("extent", &[array.clone(), Term::integer(0)])?;
        let range = Range { start: Some(Term::integer(0)), end: Some(count), ..Default::default() };
        Ok(Sequence::Items(array, cx.progression(&range)?.count))
    }

    /// Evaluates one trip. If the loop may leave early, its last carried value says whether it is still running.
    fn trip(
        &mut self,
        cx: &mut Context,
        code: &ast::Loop,
        sequence: Option<&Sequence>,
        open_loop: &mut Loop,
    ) -> Flow<Term> {
        let running = if code.leaves_early { open_loop.carried.last().cloned() } else { None };
        if let Some(running) = &running
            && code.condition.is_none()
        {
            open_loop.proceed_while(cx, running)?;
        }
        if let (Some((pattern, _)), Some(sequence)) = (&code.over, sequence) {
            let item = sequence.at(cx, open_loop.counter)?;
            self.destructure(cx, pattern, &item)?;
        }
        self.statements(cx, &code.prelude)?;
        if let Some(condition) = &code.condition {
            let holds = match running {
                Some(running) => {
                    self.short_circuit(cx, cx.condition(&running)?, "&&", condition.position, condition)?
                }
                None => self.eval(cx, condition)?,
            };
            open_loop.proceed_while(cx, &holds)?;
        }
        self.eval(cx, &code.body).map(|_| Term::unit())
    }
}

/// Ends the loop. The values of its jumps leave it as further results, and so do flags that say which was taken.
fn finish(cx: &mut Context, header: &Header, body: Body) -> Result<Outcome> {
    let Header { code, position, variables, .. } = header;
    let Body { open_loop, next, mut jumps } = body;
    // A jump needs no flag if it is the only one, nor does the `break` of this loop.
    let own_break = Target::Break(*position);
    let has_flags = jumps.len() > 1;
    let mut last: Vec<Term> = jumps.iter().map(|jump| jump.value.clone()).collect();
    for jump in &jumps {
        if has_flags && jump.target != own_break {
            last.push(jump.taken.into());
        }
    }

    let mut results = open_loop.end(cx, &next, &last)?.into_iter();
    let mut result = || results.next().expect("the loop gives all that it was given");
    let changes = variables.iter().map(|&local| (local, result())).collect();
    let running = if code.leaves_early { cx.condition(&result())? } else { cx.ir.bool(true) };
    for jump in &mut jumps {
        jump.value = result();
    }
    for jump in jumps.iter_mut().filter(|jump| jump.target != own_break) {
        jump.taken = if has_flags { cx.condition(&result())? } else { cx.ir.unary(UnaryOp::Not, running) };
    }
    let fallthrough = if code.endless { None } else { Some(Term::unit()) };
    let mut outcome = Outcome { fallthrough, jumps, changes };
    outcome.land_jump_to(Some(own_break));
    Ok(outcome)
}
