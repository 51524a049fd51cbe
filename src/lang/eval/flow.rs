//! Branches and jumps.
//!
//! The IR has no jumps. When one arm of a branch always jumps, the other arm stays open as a [`Guard`], and the code
//! that follows is built inside it:
//!
//! ```text
//! if c { return x; }          if c { x } else {
//! let y = g(x);         =>        let y = g(x);
//! y + 1                           y + 1
//!                             }
//! ```
//!
//! Only a jump that leaves a loop, or that an arm takes on some paths but not all, needs a flag that says whether it
//! was taken. Assignments are recorded in [`Frame::undo_log`], and are undone at the end of each arm and collected in
//! its [`Outcome`].

use super::{Flow, Frame, Stop, reject};
use crate::error::Result;
use crate::ir::{Position, Value};
use crate::lang::ast::{Expr, If, Local, Target};
use crate::ops::{Arm, Branch, Choice, Context, Term};
use std::collections::{BTreeMap, BTreeSet};

/// Builds an arm of a branch.
type Code<'a> = &'a dyn Fn(&mut Frame, &mut Context) -> Flow<Term>;

#[derive(Clone)]
pub struct Jump {
    pub target: Target,
    /// The run-time condition that this jump is the one taken.
    pub taken: Value,
    pub value: Term,
}

/// The ways in which a piece of code may end.
#[derive(Default)]
pub struct Outcome {
    /// The value with which it reaches its end, or `None` if it always jumps.
    pub fallthrough: Option<Term>,
    /// The jumps that it may take, at most one for each target.
    pub jumps: Vec<Jump>,
    /// The new values of the variables from outside it.
    pub changes: BTreeMap<Local, Term>,
}

impl Outcome {
    fn of_value(value: Term) -> Outcome {
        Outcome { fallthrough: Some(value), ..Outcome::default() }
    }

    fn of_jumps(jumps: Vec<Jump>) -> Outcome {
        Outcome { jumps, ..Outcome::default() }
    }

    /// The code has reached `target`, so a jump there becomes its ordinary end. This is for code that always jumps.
    pub fn land_jump_to(&mut self, target: Option<Target>) {
        if let Some(k) = self.jumps.iter().position(|jump| Some(jump.target) == target) {
            self.fallthrough = Some(self.jumps.remove(k).value);
        }
    }

    fn jump_to(&self, target: Target) -> Option<&Jump> {
        self.jumps.iter().find(|jump| jump.target == target)
    }
}

/// A branch of which one arm has jumped, while the other is open for the code that follows.
pub struct Guard {
    branch: Branch,
    position: Position,
    open: Arm,
    /// The outcome of the arm that is not `open`.
    jumped: Outcome,
    /// The length of the undo_log before the branch.
    mark: usize,
}

/// Whether any of `jumps` is taken.
pub fn any_taken(cx: &mut Context, jumps: &[Jump]) -> Value {
    let mut any = cx.ir.bool(false);
    for jump in jumps {
        any = cx.ir.or(any, jump.taken);
    }
    any
}

/// Orders the outcome of `arm` and that of the other arm as `[then, otherwise]`.
fn in_order(arm: Arm, own: Outcome, other: Outcome) -> [Outcome; 2] {
    match arm {
        Arm::Then => [own, other],
        Arm::Otherwise => [other, own],
    }
}

impl Frame {
    pub(super) fn assign(&mut self, local: Local, value: Term) {
        if let Some(old) = self.locals.insert(local, value) {
            self.undo_log.push((local, old));
        }
    }

    /// Runs `work`, which evaluates the code that begins at `start`, and returns how that code ends. A jump to `target`
    /// counts as reaching the end. The guards that `work` opens are closed, and the variables get their old values
    /// back.
    pub(super) fn eval_scope(
        &mut self,
        cx: &mut Context,
        start: Position,
        target: Option<Target>,
        work: impl FnOnce(&mut Self, &mut Context) -> Flow<Term>,
    ) -> Result<Outcome> {
        let mark = self.undo_log.len();
        let outer_guards = self.guards.len();
        let mut outcome = match work(self, cx) {
            Ok(value) => Outcome::of_value(value),
            Err(Stop::Jumped(jumps)) => Outcome::of_jumps(jumps),
            Err(Stop::Failed(error)) => return Err(error),
        };
        outcome.land_jump_to(target);
        for guard in self.guards.split_off(outer_guards).into_iter().rev() {
            self.undo(guard.mark, start, &mut outcome);
            guard.branch.leave(cx, guard.open);
            let mut jumped = guard.jumped;
            jumped.land_jump_to(target);
            jumped.changes.retain(|&local, _| local < start);
            cx.ir.position = guard.position;
            outcome = self.join(cx, guard.branch, in_order(guard.open, outcome, jumped))?;
        }
        self.undo(mark, start, &mut outcome);
        Ok(outcome)
    }

    /// Undoes the assignments since `mark`. Those that later code can see, which are the ones to variables from before
    /// `start`, are recorded in `outcome`.
    fn undo(&mut self, mark: usize, start: Position, outcome: &mut Outcome) {
        let stays_in_function =
            outcome.fallthrough.is_some() || outcome.jumps.iter().any(|jump| jump.target != Target::Return);
        for (local, old) in self.undo_log.drain(mark..).rev() {
            let new = self.locals.insert(local, old).expect("the variable was assigned");
            if stays_in_function && local < start {
                outcome.changes.entry(local).or_insert(new);
            }
        }
    }

    /// Continues after code that ended with `outcome`. If that may have jumped, what follows is built under a guard.
    pub(super) fn resume(&mut self, cx: &mut Context, outcome: Outcome) -> Flow<Term> {
        let Outcome { fallthrough, mut jumps, changes } = outcome;
        for (local, value) in changes {
            self.assign(local, value);
        }
        let jumps_away = any_taken(cx, &jumps);
        if let [only] = &mut jumps[..] {
            only.taken = cx.ir.bool(true);
        }
        let Some(value) = fallthrough else { return Err(Stop::Jumped(jumps)) };
        if !jumps.is_empty() {
            let branch = Branch::new(cx, jumps_away);
            self.guard(cx, branch, cx.ir.position, Arm::Otherwise, Outcome::of_jumps(jumps));
        }
        Ok(value)
    }

    fn guard(&mut self, cx: &mut Context, mut branch: Branch, position: Position, open: Arm, jumped: Outcome) {
        branch.enter(cx, open);
        self.guards.push(Guard { branch, position, open, jumped, mark: self.undo_log.len() });
    }

    fn arm(&mut self, cx: &mut Context, branch: &mut Branch, arm: Arm, start: Position, code: Code) -> Result<Outcome> {
        branch.enter(cx, arm);
        let outcome = self.eval_scope(cx, start, None, code)?;
        branch.leave(cx, arm);
        cx.ir.position = start;
        Ok(outcome)
    }

    pub(super) fn eval_if(&mut self, cx: &mut Context, code: &If, position: Position) -> Flow<Term> {
        let condition = self.eval(cx, &code.condition)?;
        let condition = cx.condition(&condition)?;
        let then = |frame: &mut Frame, cx: &mut Context| frame.eval(cx, &code.then);
        match &code.otherwise {
            Some(otherwise) => {
                self.choose(cx, condition, position, &then, Some(&|frame, cx| frame.eval(cx, otherwise)))
            }
            None => self.choose(cx, condition, position, &then, None),
        }
    }

    /// Builds an `if` from its condition and the code of its arms.
    pub(super) fn choose(
        &mut self,
        cx: &mut Context,
        condition: Value,
        position: Position,
        then: Code,
        otherwise: Option<Code>,
    ) -> Flow<Term> {
        if self.session.is_library
            && let Some(known) = cx.ir.constant(condition)
        {
            let live = if known.is_true() { Some(then) } else { otherwise };
            return live.map_or(Ok(Term::unit()), |live| live(self, cx));
        }
        let mut branch = Branch::new(cx, condition);
        let then = self.arm(cx, &mut branch, Arm::Then, position, then)?;
        let otherwise = match (&then.fallthrough, otherwise) {
            (None, otherwise) => {
                self.guard(cx, branch, position, Arm::Otherwise, then);
                return otherwise.map_or(Ok(Term::unit()), |otherwise| otherwise(self, cx));
            }
            (_, Some(otherwise)) => self.arm(cx, &mut branch, Arm::Otherwise, position, otherwise)?,
            (Some(value), None) if value.is_unit() => Outcome::of_value(Term::unit()),
            (Some(value), None) => reject!("this `if` gives {}, so it needs an `else`", cx.describe(value)),
        };
        if otherwise.fallthrough.is_none() {
            self.guard(cx, branch, position, Arm::Then, otherwise);
            return self.resume(cx, then);
        }
        let outcome = self.join(cx, branch, [then, otherwise])?;
        self.resume(cx, outcome)
    }

    /// `left && right` or `left || right`, where `left` is one `bool`.
    pub(super) fn short_circuit(
        &mut self,
        cx: &mut Context,
        left: Value,
        operator: &str,
        position: Position,
        right: &Expr,
    ) -> Flow<Term> {
        let mut branch = Branch::new(cx, left);
        let arm = if operator == "&&" { Arm::Then } else { Arm::Otherwise };
        let evaluated = self.arm(cx, &mut branch, arm, position, &|frame, cx| frame.eval(cx, right))?;
        if evaluated.fallthrough.as_ref().is_some_and(|right| cx.condition(right).is_err()) {
            // The right operand is not one `bool`, so the operator applies element by element and skips nothing.
            branch.speculate(cx);
            let right = self.resume(cx, evaluated)?;
            return Ok(cx.call(operator, &[left.into(), right])?);
        }
        let skipped = Outcome::of_value(cx.ir.bool(operator == "||").into());
        let outcome = self.join(cx, branch, in_order(arm, evaluated, skipped))?;
        self.resume(cx, outcome)
    }

    /// The outcome of a branch, from those of its arms.
    fn join(&mut self, cx: &mut Context, branch: Branch, arms: [Outcome; 2]) -> Result<Outcome> {
        let falls_through = arms.iter().any(|arm| arm.fallthrough.is_some());
        let locals: BTreeSet<Local> = arms.iter().flat_map(|arm| arm.changes.keys()).copied().collect();
        let mut targets: Vec<Target> = arms[0].jumps.iter().map(|jump| jump.target).collect();
        for jump in &arms[1].jumps {
            if arms[0].jump_to(jump.target).is_none() {
                targets.push(jump.target);
            }
        }
        cx.spend(targets.len().pow(2))?;

        // The branch has these results: the value, each changed variable, and a flag and a value for each target.
        let choice = |pick: &dyn Fn(&Outcome) -> Option<Term>| -> Choice { arms.each_ref().map(pick) };
        let mut choices = vec![choice(&|arm| arm.fallthrough.clone())];
        for local in &locals {
            choices.push(choice(&|arm| arm.changes.get(local).or(self.locals.get(local)).cloned()));
        }
        let never = cx.ir.bool(false);
        for &target in &targets {
            choices.push(choice(&|arm| Some(arm.jump_to(target).map_or(never, |jump| jump.taken).into())));
            choices.push(choice(&|arm| arm.jump_to(target).map(|jump| jump.value.clone())));
        }

        let mut results = branch.join(cx, &choices)?.into_iter();
        let mut next = || results.next().expect("there is a result per choice");
        let value = next();
        let changes = locals.into_iter().map(|local| (local, next())).collect();
        let mut jumps = Vec::new();
        for target in targets {
            jumps.push(Jump { target, taken: cx.condition(&next())?, value: next() });
        }
        Ok(Outcome { fallthrough: falls_through.then_some(value), changes, jumps })
    }
}
