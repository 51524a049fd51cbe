//! Goes on after an error, for `accel check`.
//!
//! An error leaves the IR half built, so the walk starts afresh and skips the statement that failed. What that would
//! have declared is *poisoned*: a statement that uses it fails too, is not reported, and is skipped in turn.

use super::{Frame, Session};
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::ir::Position;
use crate::lang::ast::{ExprKind, Function, Local, Module, Statement};
use crate::lang::fault::Fault;
use crate::lang::{MAX_ERRORS, Sources};
use crate::ops::{Call, Context, Term};
use rustc_hash::FxHashSet;
use std::rc::Rc;

#[derive(Default)]
pub struct Findings {
    pub errors: Vec<(Fault, Vec<Call>)>,
    pub warnings: Vec<Fault>,
}

#[derive(Default)]
pub struct Recovery {
    /// The statements that failed in earlier walks, by the positions of their expressions.
    skipped: FxHashSet<Position>,
    poisoned: FxHashSet<Local>,
    /// The innermost statement that the last error ended.
    failed: Option<Position>,
    /// Whether the last error came from using a poisoned local.
    met_poison: bool,
    warnings: Vec<Fault>,
}

pub fn check(module: &Rc<Module>, sources: &Sources, entry: &Function) -> Findings {
    let mut findings = Findings::default();
    let mut skipped = FxHashSet::default();
    for _ in 0..MAX_ERRORS {
        let recovery = Some(Recovery { skipped, ..Recovery::default() }.into());
        let session = Rc::new(Session { module: module.clone(), recovery, ..Session::default() });
        let outcome = session.build(sources, entry);
        let recovery = session.recovery.as_ref().expect("it was just set").take();
        findings.warnings = recovery.warnings;
        let Err((fault, calls)) = outcome else { break };
        let is_too_large = fault.error.kind == ErrorKind::Limit;
        if !recovery.met_poison {
            findings.errors.push((fault, calls));
        }
        if is_too_large {
            break;
        }
        let Some(failed) = recovery.failed else { break };
        skipped = recovery.skipped;
        skipped.insert(failed);
    }
    findings
}

/// The position that identifies `statement` in [`Recovery::skipped`], or `None` if it can't be skipped.
fn key_of(statement: &Statement) -> Option<Position> {
    let (Statement::Let { value: expr, .. } | Statement::Dropped(expr) | Statement::Braced(expr)) = statement;
    match expr.kind {
        // Skipping a jump would change the type of the code around it.
        ExprKind::Jump(..) => None,
        _ => Some(expr.position),
    }
}

impl Frame {
    /// Whether `statement` failed in an earlier walk. If so, this poisons what it declares.
    pub(super) fn skips(&mut self, statement: &Statement) -> bool {
        let Some(recovery) = &self.session.recovery else { return false };
        let mut recovery = recovery.borrow_mut();
        let Some(key) = key_of(statement).filter(|key| recovery.skipped.contains(key)) else { return false };
        if let Statement::Let { binding, .. } = statement {
            for (_, scope) in &self.session.module.scopes {
                if (binding.pattern.position..key).contains(&scope.start) {
                    recovery.poisoned.insert(scope.start);
                    self.locals.insert(scope.start, Term::unit());
                }
            }
        }
        true
    }

    pub(super) fn note_failure(&self, statement: &Statement) {
        if let Some(recovery) = &self.session.recovery {
            let failed = &mut recovery.borrow_mut().failed;
            *failed = failed.or(key_of(statement));
        }
    }

    pub(super) fn require_not_poisoned(&self, local: Local) -> Result<()> {
        if let Some(recovery) = &self.session.recovery
            && recovery.borrow().poisoned.contains(&local)
        {
            recovery.borrow_mut().met_poison = true;
            fail!(Type, "this depends on an earlier error");
        }
        Ok(())
    }

    /// Warns if `value`, which a `;` drops, is not `()`.
    pub(super) fn note_discarded(&self, cx: &Context, value: &Term) {
        if let Some(recovery) = &self.session.recovery
            && !value.is_unit()
        {
            let message = format!(
                "this result, {}, is discarded, and no operation changes its arguments; assign it, or remove the `;`",
                cx.describe(value)
            );
            let error = Error::new(ErrorKind::Type, message);
            recovery.borrow_mut().warnings.push(Fault { error, position: cx.ir.position });
        }
    }
}
