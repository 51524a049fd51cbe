//! What is in scope at a point of the source: locals, and loops to jump out of.

use crate::ir::Position;
use crate::lang::ast::{Local, Name};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

pub struct OpenLoop {
    pub position: Position,
    pub label: Option<Name>,
    /// Only `loop` has a value for `break` to give.
    pub takes_value: bool,
    pub exits: Exits,
}

/// The jumps that leave a loop.
#[derive(Clone, Copy)]
pub struct Exits {
    /// At least their number, and zero only if that is.
    pub count: usize,
    /// [`Scopes::effects`] just before the first.
    pub first_effect: usize,
    /// The number of loops that none of them leaves.
    stays: usize,
}

impl Exits {
    pub const NONE: Exits = Exits { count: 0, first_effect: usize::MAX, stays: usize::MAX };

    fn add(&mut self, more: Exits) {
        self.count += more.count;
        self.first_effect = self.first_effect.min(more.first_effect);
        self.stays = self.stays.min(more.stays);
    }
}

#[derive(Default)]
pub struct Scopes {
    visible: FxHashMap<Name, Local>,
    /// Each declaration in an open scope, with the one that it hides.
    hidden: Vec<(Name, Option<Local>)>,
    /// The locals whose scopes have ended, and where those were.
    pub closed: Vec<(Name, Range<Position>)>,
    mutable: FxHashSet<Local>,
    /// Where the innermost function or closure begins.
    pub function: Position,
    /// Those of the innermost function, outermost first.
    pub loops: Vec<OpenLoop>,
    /// The number of assignments and jumps so far.
    pub effects: usize,
}

impl Scopes {
    pub fn open(&self) -> usize {
        self.hidden.len()
    }

    pub fn close(&mut self, scope: usize, end: Position) {
        for (name, hidden) in self.hidden.drain(scope..).rev() {
            let closed = match hidden {
                Some(local) => self.visible.insert(name.clone(), local),
                None => self.visible.remove(&name),
            };
            self.closed.extend(closed.map(|local| (name, local..end)));
        }
    }

    pub fn declare(&mut self, name: &Name, local: Local, mutable: bool) {
        self.hidden.push((name.clone(), self.visible.insert(name.clone(), local)));
        self.mutable.extend(mutable.then_some(local));
    }

    pub fn is_mutable(&self, local: Local) -> bool {
        self.mutable.contains(&local)
    }

    pub fn find(&self, name: &str) -> Option<Local> {
        self.visible.get(name).copied()
    }

    /// Notes a jump out of all the loops but the outermost `stays`. Only the innermost is told now.
    pub fn jump(&mut self, stays: usize) {
        if let Some(innermost) = self.loops[stays..].last_mut() {
            innermost.exits.add(Exits { count: 1, first_effect: self.effects, stays });
        }
        self.effects += 1;
    }

    /// Closes the innermost loop, and returns the jumps that leave it.
    pub fn close_loop(&mut self) -> Exits {
        let exits = self.loops.pop().expect("a loop is open").exits;
        if let Some(outer) = self.loops.get_mut(exits.stays..).and_then(<[_]>::last_mut) {
            outer.exits.add(exits);
        }
        exits
    }
}
