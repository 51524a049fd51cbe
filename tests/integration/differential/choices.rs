//! The source of every decision that the generator makes.
//!
//! Decisions are recorded as a tree with a node per expression, and 0 always picks the simplest alternative. Any tree
//! replays to a valid program, so shrinking edits the tree and knows nothing of the language.

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, count: usize) -> usize {
        (self.word() % count as u64) as usize
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Tree {
    pub choices: Vec<usize>,
    pub children: Vec<Tree>,
}

pub struct Choices {
    /// Absent in a replay, where a choice that the script lacks is 0.
    random: Option<Random>,
    /// For each open node: the script, and what has been chosen so far.
    open: Vec<(Tree, Tree)>,
}

impl Choices {
    pub fn random(seed: u64) -> Self {
        Choices { random: Some(Random(Random(seed).word())), open: vec![Default::default()] }
    }

    pub fn replay(script: Tree) -> Self {
        Choices { random: None, open: vec![(script, Tree::default())] }
    }

    pub fn finish(mut self) -> Tree {
        self.open.remove(0).1
    }

    pub fn open(&mut self) {
        let (script, chosen) = self.open.last_mut().unwrap();
        let child = script.children.get_mut(chosen.children.len()).map(std::mem::take).unwrap_or_default();
        self.open.push((child, Tree::default()));
    }

    pub fn close(&mut self) {
        let (_, child) = self.open.pop().unwrap();
        self.open.last_mut().unwrap().1.children.push(child);
    }

    pub fn below(&mut self, count: usize) -> usize {
        let (script, chosen) = self.open.last_mut().unwrap();
        let choice = match &mut self.random {
            Some(random) => random.below(count),
            None => script.choices.get(chosen.choices.len()).map_or(0, |&choice| choice.min(count - 1)),
        };
        chosen.choices.push(choice);
        choice
    }

    /// True once in `times`. False is the simpler.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn weighted<T: Clone>(&mut self, items: &[(usize, T)]) -> T {
        let choice = self.below(items.iter().map(|(weight, _)| weight).sum());
        items.iter().flat_map(|(weight, item)| std::iter::repeat_n(item, *weight)).nth(choice).unwrap().clone()
    }
}
