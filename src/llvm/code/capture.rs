//! Closures: a nested function may use its parent's values, which are then passed to it in memory.

use super::{Code, Reg};
use rustc_hash::FxHashMap;

impl Code {
    /// Rewrites the finished function `child` to read the values that it uses from other functions out of the words
    /// that `environment`, one of its parameters, points to. Returns those values, which are scalars and pointers.
    pub fn capture(&self, child: Reg, environment: Reg) -> Vec<Reg> {
        let uses = child.foreign_uses();
        let mut captured: Vec<Reg> = Vec::new();
        let mut places = FxHashMap::default();
        for found in &uses {
            places.entry(found.value).or_insert_with(|| {
                captured.push(found.value);
                captured.len() - 1
            });
        }
        self.move_to(child.entry());
        let types: Vec<_> = captured.iter().map(|value| value.ty()).collect();
        let loaded = self.at_entry(|| self.load_words(environment, &types));
        for found in uses {
            self.replace(found, loaded[places[&found.value]]);
        }
        captured
    }
}
