//! A parallel operation seen as a loop: a space, an element that is computed at each index, and a sink.

use crate::ir::{Function, Inst, Op, Region, Value};

/// What a loop does with its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sink {
    Store,
    Reduce,
    Scan,
    Scatter,
    Compact,
}

impl Sink {
    pub fn of(function: &Function, inst: Inst) -> Option<Sink> {
        match function.op(inst) {
            Op::Generate { .. } => Some(Sink::Store),
            Op::Fold { .. } => Some(Sink::Reduce),
            Op::Scan { .. } => Some(Sink::Scan),
            Op::Permute { .. } => Some(Sink::Scatter),
            Op::Compact { .. } => Some(Sink::Compact),
            _ => None,
        }
    }
}

/// The region that a loop runs at each index.
pub(super) fn element_of(function: &Function, inst: Inst) -> Region {
    function.op(inst).regions()[0]
}

pub(super) fn index_of(function: &Function, inst: Inst) -> &[Value] {
    function.parameters(element_of(function, inst))
}

pub(super) fn space_of(function: &Function, inst: Inst) -> &[Value] {
    function.op(inst).space().expect("a loop has a space")
}

/// The member whose sink decides which primitive `members` merge as. Stores go along with any other.
pub(super) fn leader(function: &Function, members: &[Inst]) -> Inst {
    let other = members.iter().find(|&&member| Sink::of(function, member) != Some(Sink::Store));
    *other.unwrap_or(&members[0])
}
