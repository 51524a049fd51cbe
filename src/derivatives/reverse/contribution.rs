//! Additions to an array that are yet to be made.
//!
//! A contribution stands for a nest of loops and guards around `adjoint[index] += value`. It starts as the adjoint of a
//! single read, and gains a level as the sweep leaves each region around that read. Its values belong to those regions,
//! which are closed by then, so they serve only as the pattern from which a [`Replay`] makes code.

use super::replay::{Replay, Stored};
use crate::ir::{Builder, Inst, Value};
use rustc_hash::FxHashMap;

#[derive(Clone)]
pub struct Contribution {
    /// Outermost first.
    pub levels: Vec<Level>,
    /// A subscript for each axis, or else one row-major offset.
    pub index: Vec<Value>,
    pub value: Value,
    /// The values of open regions that its code uses.
    pub needs: Vec<Value>,
    /// The values of closed regions that its code reads from tables. It computes the others again.
    pub stored: FxHashMap<Value, Stored>,
    /// Whether its code repeats reads of the function, which are safe only after the same checks.
    pub repeats_reads: bool,
}

/// One layer of the nest around an addition.
#[derive(Clone, Copy)]
pub enum Level {
    Loop(Loop),
    /// The addition is made only if this condition holds.
    Guard(Value),
    /// A check to repeat, because a read further in relies on it.
    Check(Inst),
}

#[derive(Clone, Copy)]
pub struct Loop {
    pub index: Value,
    pub extent: Value,
    /// The true extent of a [padded](super::ragged) loop, which depends on outer levels. `extent` is then its maximum.
    pub limit: Option<Value>,
}

impl Level {
    pub fn loops(index: &[Value], shape: &[Value]) -> Vec<Level> {
        index.iter().zip(shape).map(|(&index, &extent)| Level::Loop(Loop { index, extent, limit: None })).collect()
    }
}

/// Pairs of a loop's index and the value to substitute for it.
pub type Bindings = Vec<(Value, Value)>;

pub fn bind(loops: &[Loop], indices: &[Value]) -> Bindings {
    loops.iter().map(|a_loop| a_loop.index).zip(indices.iter().copied()).collect()
}

pub fn extents(loops: &[Loop]) -> Vec<Value> {
    loops.iter().map(|a_loop| a_loop.extent).collect()
}

/// What to compute inside the levels of a contribution.
pub struct Query<'a> {
    /// What each loop's index is.
    pub bindings: &'a [(Value, Value)],
    /// How many of the levels to enter.
    pub depth: usize,
    /// The result where a guard fails.
    pub otherwise: &'a [Value],
}

/// Emits the code inside all the levels that a [`Query`] enters.
pub type Innermost<'a> = &'a mut dyn FnMut(&mut Builder, &mut Replay) -> Vec<Value>;

impl Contribution {
    pub fn of_element(index: Vec<Value>, value: Value) -> Self {
        let needs = [&index[..], &[value]].concat();
        Contribution { levels: Vec::new(), index, value, needs, stored: FxHashMap::default(), repeats_reads: false }
    }

    /// Adds each element of `array` at its own index.
    pub fn of_array(b: &mut Builder, array: Value) -> Self {
        Self::of_subarray(b, array, &[], 0)
    }

    /// Adds each `array[i, ..]` at the index `[outer, i + shift, ..]`.
    pub fn of_subarray(b: &mut Builder, array: Value, outer: &[Value], shift: i64) -> Self {
        let shape = b.shape(array).to_vec();
        let inner = b.open_indexed(shape.len());
        let value = b.index(array, &inner);
        let shifted = b.add_constant(inner[0], shift);
        b.close(Vec::new());
        let index = [outer, &[shifted], &inner[1..]].concat();
        let levels = Level::loops(&inner, &shape);
        let needs = [&shape[..], outer, &[array]].concat();
        Contribution { levels, needs, ..Contribution::of_element(index, value) }
    }

    /// Makes it depend on `condition`, a value of an open region.
    pub fn guard(&mut self, condition: Value) {
        self.levels.insert(0, Level::Guard(condition));
        self.needs.push(condition);
    }

    pub fn loops(&self) -> Vec<Loop> {
        let mut loops = Vec::new();
        for level in &self.levels {
            if let Level::Loop(a_loop) = level {
                loops.push(*a_loop);
            }
        }
        loops
    }

    pub fn replay(&self, bindings: &[(Value, Value)]) -> Replay<'_> {
        Replay::new(&self.stored, bindings)
    }

    /// Emits the guards and checks, and `innermost` inside them.
    pub fn evaluate(&self, b: &mut Builder, query: Query, innermost: Innermost) -> Vec<Value> {
        enter(b, &mut self.replay(query.bindings), &self.levels[..query.depth], query.otherwise, innermost)
    }

    /// What it adds at these indices of its loops.
    pub fn term(&self, b: &mut Builder, bindings: &[(Value, Value)]) -> Value {
        let query = Query { bindings, depth: self.levels.len(), otherwise: &[b.zero(b.scalar(self.value))] };
        self.evaluate(b, query, &mut |b, replay| vec![replay.value(b, self.value)])[0]
    }
}

fn enter(
    b: &mut Builder,
    replay: &mut Replay,
    levels: &[Level],
    otherwise: &[Value],
    innermost: Innermost,
) -> Vec<Value> {
    for (depth, level) in levels.iter().enumerate() {
        let condition = match *level {
            Level::Loop(Loop { limit: None, .. }) => continue,
            Level::Check(check) => {
                replay.copy(b, check);
                continue;
            }
            Level::Loop(Loop { index, limit: Some(limit), .. }) => {
                let (index, limit) = (replay.value(b, index), replay.value(b, limit));
                b.less(index, limit)
            }
            Level::Guard(condition) => replay.value(b, condition),
        };
        let inside = |b: &mut Builder| enter(b, replay, &levels[depth + 1..], otherwise, innermost);
        return b.branch(condition, inside, |_| otherwise.to_vec());
    }
    innermost(b, replay)
}
