//! The derivatives that can't be taken.

use super::activity::Activity;
use crate::error::{Error, ErrorKind};
use crate::ir::{Function, Op, Position};

/// Why a derivative can't be taken, and where.
pub struct Refusal {
    pub position: Position,
    pub error: Error,
}

impl Refusal {
    pub(super) fn new(position: Position, kind: ErrorKind, message: String) -> Self {
        Refusal { position, error: Error::new(kind, message) }
    }
}

pub fn refuse_active_foreign_calls(f: &Function, activity: &Activity) -> Result<(), Refusal> {
    let mut refusal = None;
    for &outer in &activity.slice {
        f.walk(outer, &mut |inst| match f.op(inst) {
            Op::Foreign { function, .. } if activity.has_active_result(f, inst) => {
                let message = format!(
                    "the foreign function `{}` has no derivative. Give it one with custom_jvp or custom_vjp, give it a \
                     fallback, or put its arguments in stop_gradient",
                    function.name
                );
                refusal.get_or_insert(Refusal::new(f.position(inst), ErrorKind::Unsupported, message));
            }
            _ => {}
        });
    }
    refusal.map_or(Ok(()), Err)
}

/// The rows of a Jacobian are elements, so a foreign call in a rule can end up in an element function.
pub fn refuse_nested_foreign_calls(f: &Function) -> Result<(), Refusal> {
    for inst in f.all_insts() {
        if let Op::Foreign { function, .. } = f.op(inst)
            && f.is_in_element(inst)
        {
            let message = format!(
                "the foreign function `{}` can't be called for each row or column of a Jacobian. Call jvp or vjp in a \
                 `for` loop instead",
                function.name
            );
            return Err(Refusal::new(f.position(inst), ErrorKind::Unsupported, message));
        }
    }
    Ok(())
}
