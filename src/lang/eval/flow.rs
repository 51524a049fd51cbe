//! Branches and jumps.
//!
//! The IR has no jumps. After `if c { return x; }` the other arm simply stays open, as a [`Guard`], and the rest of
//! the function is built inside it. Only a jump that leaves a loop, or an arm that it does not always leave, needs a
//! flag.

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
    /// Whether it is this jump that happens.
    pub taken: Value,
    pub value: Term,
}

/// The ways in which a piece of code may end.
#[derive(Default)]
pub struct Outcome {
    /// Its value, if it may end without a jump.
    pub onward: Option<Term>,
    /// At most one per target.
    pub jumps: Vec<Jump>,
    /// The new values of the variables from outside it.
    pub changes: BTreeMap<Local, Term>,
}

impl Outcome {
    fn of_value(value: Term) -> Outcome {
        Outcome { onward: Some(value), ..Outcome::default() }
    }

    fn of_jumps(jumps: Vec<Jump>) -> Outcome {
        Outcome { jumps, ..Outcome::default() }
    }

    /// In code that always jumps, makes the jump to `target` the ordinary end.
    pub fn arrive(&mut self, target: Option<Target>) {
        if let Some(k) = self.jumps.iter().position(|jump| Some(jump.target) == target) {
            self.onward = Some(self.jumps.remove(k).value);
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
    jumped: Outcome,
    /// The length of the journal before the branch.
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

/// The outcomes of a branch's arms in their order, from that of `arm` and that of the other.
fn in_order(arm: Arm, own: Outcome, other: Outcome) -> [Outcome; 2] {
    match arm {
        Arm::Then => [own, other],
        Arm::Otherwise => [other, own],
    }
}

impl Frame {
    pub(super) fn assign(&mut self, local: Local, value: Term) {
        if let Some(old) = self.locals.insert(local, value) {
            self.journal.push((local, old));
        }
    }

    /// Runs `work`, the code from `start` on, up to an end that jumps to `target` arrive at too. Closes the guards
    /// that it opens, and leaves the variables as they were.
    pub(super) fn enclosed(
        &mut self,
        cx: &mut Context,
        start: Position,
        target: Option<Target>,
        work: impl FnOnce(&mut Self, &mut Context) -> Flow<Term>,
    ) -> Result<Outcome> {
        let (mark, outer_guards) = (self.journal.len(), self.guards.len());
        let mut outcome = match work(self, cx) {
            Ok(value) => Outcome::of_value(value),
            Err(Stop::Left(jumps)) => Outcome::of_jumps(jumps),
            Err(Stop::Failed(error)) => return Err(error),
        };
        outcome.arrive(target);
        for guard in self.guards.split_off(outer_guards).into_iter().rev() {
            self.undo(guard.mark, start, &mut outcome);
            guard.branch.leave(cx, guard.open);
            let mut jumped = guard.jumped;
            jumped.arrive(target);
            jumped.changes.retain(|&local, _| local < start);
            cx.ir.position = guard.position;
            outcome = self.join(cx, guard.branch, in_order(guard.open, outcome, jumped))?;
        }
        self.undo(mark, start, &mut outcome);
        Ok(outcome)
    }

    /// Moves the assignments since `mark` to `outcome`, as far as anything after it can see them.
    fn undo(&mut self, mark: usize, start: Position, outcome: &mut Outcome) {
        let goes_on = outcome.onward.is_some() || outcome.jumps.iter().any(|jump| jump.target != Target::Return);
        for (local, old) in self.journal.drain(mark..).rev() {
            let new = self.locals.insert(local, old).expect("the variable was assigned");
            if goes_on && local < start {
                outcome.changes.entry(local).or_insert(new);
            }
        }
    }

    /// Carries on after code that ended with `outcome`.
    pub(super) fn resume(&mut self, cx: &mut Context, outcome: Outcome) -> Flow<Term> {
        let Outcome { onward, mut jumps, changes } = outcome;
        for (local, value) in changes {
            self.assign(local, value);
        }
        let jumps_away = any_taken(cx, &jumps);
        if let [only] = &mut jumps[..] {
            only.taken = cx.ir.bool(true);
        }
        let Some(value) = onward else { return Err(Stop::Left(jumps)) };
        if !jumps.is_empty() {
            let branch = Branch::new(cx, jumps_away);
            self.guard(cx, branch, cx.ir.position, Arm::Otherwise, Outcome::of_jumps(jumps));
        }
        Ok(value)
    }

    fn guard(&mut self, cx: &mut Context, mut branch: Branch, position: Position, open: Arm, jumped: Outcome) {
        branch.enter(cx, open);
        self.guards.push(Guard { branch, position, open, jumped, mark: self.journal.len() });
    }

    fn arm(&mut self, cx: &mut Context, branch: &mut Branch, arm: Arm, start: Position, code: Code) -> Result<Outcome> {
        branch.enter(cx, arm);
        let outcome = self.enclosed(cx, start, None, code)?;
        branch.leave(cx, arm);
        cx.ir.position = start;
        Ok(outcome)
    }

    pub(super) fn branch(&mut self, cx: &mut Context, code: &If, position: Position) -> Flow<Term> {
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
        let otherwise = match (&then.onward, otherwise) {
            (None, otherwise) => {
                self.guard(cx, branch, position, Arm::Otherwise, then);
                return otherwise.map_or(Ok(Term::unit()), |otherwise| otherwise(self, cx));
            }
            (_, Some(otherwise)) => self.arm(cx, &mut branch, Arm::Otherwise, position, otherwise)?,
            (Some(value), None) if value.is_unit() => Outcome::of_value(Term::unit()),
            (Some(value), None) => reject!("this `if` gives {}, so it needs an `else`", cx.describe(value)),
        };
        if otherwise.onward.is_none() {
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
        if evaluated.onward.as_ref().is_some_and(|right| cx.condition(right).is_err()) {
            // Element by element, nothing is skipped.
            branch.dissolve(cx);
            let right = self.resume(cx, evaluated)?;
            return Ok(cx.call(operator, &[left.into(), right])?);
        }
        let skipped = Outcome::of_value(cx.ir.bool(operator == "||").into());
        let outcome = self.join(cx, branch, in_order(arm, evaluated, skipped))?;
        self.resume(cx, outcome)
    }

    /// The outcome of a branch, from those of its arms.
    fn join(&mut self, cx: &mut Context, branch: Branch, arms: [Outcome; 2]) -> Result<Outcome> {
        let goes_on = arms.iter().any(|arm| arm.onward.is_some());
        let locals: BTreeSet<Local> = arms.iter().flat_map(|arm| arm.changes.keys()).copied().collect();
        let only_second = arms[1].jumps.iter().filter(|jump| arms[0].jump_to(jump.target).is_none());
        let targets: Vec<Target> = arms[0].jumps.iter().chain(only_second).map(|jump| jump.target).collect();
        cx.spend(targets.len().pow(2))?;

        let choice = |pick: &dyn Fn(&Outcome) -> Option<Term>| -> Choice { arms.each_ref().map(pick) };
        let mut choices = vec![choice(&|arm| arm.onward.clone())];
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
        Ok(Outcome { onward: goes_on.then_some(value), changes, jumps })
    }
}
