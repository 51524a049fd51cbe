//! Binds a program to the foreign functions of a target, which also decides where the fallbacks run.
//!
//! ```text
//! if registered(f) { foreign(f, x) } else { fallback }    =>    foreign(f, x), or fallback if the target lacks f
//! ```

use super::prune;
use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Callback, Function, Inst, Op};
use std::sync::Arc;

/// Gives each `Foreign` its callback, and replaces each `Registered` with a constant. Returns `None` if there are none.
pub fn link(function: &Function, find: impl FnMut(&str) -> Option<Callback>) -> Result<Option<Function>> {
    let is_foreign = |inst| matches!(function.op(inst), Op::Registered(_) | Op::Foreign { .. });
    let Some(linked) = rewrite_if(function, is_foreign, &mut Link { find }) else { return Ok(None) };
    let linked = prune::run(&linked);
    for inst in linked.all_insts() {
        if let Op::Foreign { function: foreign, .. } = linked.op(inst)
            && foreign.callback.is_none()
        {
            let name = &foreign.name;
            let message =
                format!("the foreign function `{name}` is not registered for this target and has no fallback");
            return Err(Error::new(ErrorKind::Unsupported, message).at(linked.location(inst)));
        }
    }
    Ok(Some(linked))
}

struct Link<F> {
    find: F,
}

impl<F: FnMut(&str) -> Option<Callback>> Pass for Link<F> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let results = match r.old.op(inst) {
            Op::Registered(name) => vec![r.b.bool((self.find)(name).is_some())],
            Op::Foreign { .. } => {
                let mut op = r.translate(self, inst);
                if let Op::Foreign { function: foreign, .. } = &mut op {
                    Arc::make_mut(foreign).callback = (self.find)(&foreign.name);
                }
                r.b.push(op)
            }
            _ => return r.copy(self, inst),
        };
        r.set_results(inst, &results);
    }
}
