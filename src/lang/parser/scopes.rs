//! What is in scope at a point of the source: locals, and loops to jump out of.

use crate::ir::Position;
use crate::lang::ast::{Local, Mutability, Name};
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
    /// An upper bound on the number of jumps, which is zero only if there is none.
    pub count: usize,
    /// The value of [`Scopes::effects`] just before the first jump.
    pub first_effect: usize,
    /// How many of the open loops, counted from the outermost, all the jumps stay inside.
    loops_kept: usize,
}

impl Exits {
    pub const NONE: Exits = Exits { count: 0, first_effect: usize::MAX, loops_kept: usize::MAX };

    fn add(&mut self, more: Exits) {
        self.count += more.count;
        self.first_effect = self.first_effect.min(more.first_effect);
        self.loops_kept = self.loops_kept.min(more.loops_kept);
    }
}

#[derive(Default)]
pub struct Scopes {
    visible: FxHashMap<Name, Local>,
    /// Each declaration in an open scope, with the one that it hides.
    hidden: Vec<(Name, Option<Local>)>,
    /// The name of each local whose scope has ended, with the extent of that scope.
    pub closed: Vec<(Name, Range<Position>)>,
    mutable: FxHashSet<Local>,
    /// Where the innermost function or closure begins.
    pub function: Position,
    /// The open loops of the innermost function, outermost first.
    pub loops: Vec<OpenLoop>,
    /// The number of assignments and jumps so far.
    pub effects: usize,
}

impl Scopes {
    /// Opens a scope, and returns the mark to pass to [`Self::close`].
    pub fn open(&self) -> usize {
        self.hidden.len()
    }

    pub fn close(&mut self, scope: usize, end: Position) {
        for (name, hidden) in self.hidden.drain(scope..).rev() {
            let closed = match hidden {
                Some(local) => self.visible.insert(name.clone(), local),
                None => self.visible.remove(&name),
            };
            let local = closed.expect("the name was declared");
            self.closed.push((name, local..end));
        }
    }

    pub fn declare(&mut self, name: &Name, local: Local, mutability: Mutability) {
        let hidden = self.visible.insert(name.clone(), local);
        self.hidden.push((name.clone(), hidden));
        if mutability == Mutability::Mutable {
            self.mutable.insert(local);
        }
    }

    pub fn is_mutable(&self, local: Local) -> bool {
        self.mutable.contains(&local)
    }

    pub fn find(&self, name: &str) -> Option<Local> {
        self.visible.get(name).copied()
    }

    /// Records a jump out of all but the outermost `loops_kept` loops. Only the innermost loop is told now, and
    /// [`Self::close_loop`] passes it outwards.
    pub fn jump(&mut self, loops_kept: usize) {
        if let Some(innermost) = self.loops[loops_kept..].last_mut() {
            innermost.exits.add(Exits { count: 1, first_effect: self.effects, loops_kept });
        }
        self.effects += 1;
    }

    /// Closes the innermost loop, and returns the jumps that leave it.
    pub fn close_loop(&mut self) -> Exits {
        let exits = self.loops.pop().expect("a loop is open").exits;
        if exits.loops_kept < self.loops.len()
            && let Some(outer) = self.loops.last_mut()
        {
            outer.exits.add(exits);
        }
        exits
    }
}
