//! Runs named passes in order.
//!
//! A pass is a pure function from IR to IR, which returns `None` if it finds nothing to do. Its result is verified in
//! debug builds, so that malformed IR is blamed on the pass that made it, and is then pruned, so that no pass has to
//! clean up after itself or look past dead code.

use super::{Abilities, prune};
use crate::error::{Error, Result};
use crate::ir::{Function, verify};
use crate::options::Options;

/// All that a pass may depend on, besides the function.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub options: &'a Options,
    pub abilities: Abilities,
}

#[derive(Clone, Copy)]
pub struct NamedPass {
    pub name: &'static str,
    transform: fn(&Function, Context) -> Option<Function>,
    is_enabled: fn(Context) -> bool,
    max_rounds: usize,
    is_pruned: bool,
}

/// A pass that is always enabled, and runs once.
pub const fn pass(name: &'static str, transform: fn(&Function, Context) -> Option<Function>) -> NamedPass {
    NamedPass { name, transform, is_enabled: |_| true, max_rounds: 1, is_pruned: true }
}

impl NamedPass {
    pub const fn when(self, is_enabled: fn(Context) -> bool) -> Self {
        NamedPass { is_enabled, ..self }
    }

    /// Runs again for as long as it changes something, but at most `max_rounds` times in all.
    pub const fn repeated(self, max_rounds: usize) -> Self {
        NamedPass { max_rounds, ..self }
    }

    /// Skips the pruning, for a pass whose result means more than pruning preserves, such as the order of its updates.
    pub const fn unpruned(self) -> Self {
        NamedPass { is_pruned: false, ..self }
    }

    pub fn run(&self, mut function: Function, context: Context) -> Result<Function> {
        if !(self.is_enabled)(context) {
            return Ok(function);
        }
        for _ in 0..self.max_rounds {
            let Some(changed) = (self.transform)(&function, context) else { break };
            if cfg!(debug_assertions) {
                verify(&changed).map_err(|error| Error::new(error.kind, format!("after `{}`: {error}", self.name)))?;
            }
            function = if self.is_pruned { prune::run(&changed) } else { changed };
        }
        Ok(function)
    }
}
