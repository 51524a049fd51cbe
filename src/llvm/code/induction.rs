//! Shows LLVM's strength reduction only the loops where it pays.
//!
//! That pass takes a quarter of the code generator's time if it sees every counter. It improves only innermost loops,
//! but it analyses those around them too, and gives them further counters which mostly end up on the stack. A counter
//! that passes through `freeze` on its way round the loop is no induction variable to LLVM, and costs no instruction.
//!
//! ```text
//! row  = phi [0, entry], [next, latch]         row  = phi [0, entry], [same, latch]
//! ...an inner loop...                     =>   ...an inner loop...
//! next = add row, 1                            next = add row, 1
//!                                              same = freeze next
//! ```

use super::{Block, Code, Reg};
use rustc_hash::{FxHashMap, FxHashSet};

/// The jump that starts another iteration of a loop.
struct BackEdge {
    latch: Block,
    header: Block,
}

impl Code {
    /// Hides the counters of every loop that contains another. The module must be in SSA form.
    pub fn hide_outer_counters(&self) {
        for function in self.defined_functions() {
            let (back_edges, predecessors) = (back_edges(function), predecessors(function));
            let headers: FxHashSet<Block> = back_edges.iter().map(|edge| edge.header).collect();
            for edge in &back_edges {
                if has_inner_loop(edge, &headers, &predecessors) {
                    self.hide_counters(edge);
                }
            }
        }
    }

    fn hide_counters(&self, edge: &BackEdge) {
        self.move_before(edge.latch.terminator());
        for phi in edge.header.insts().take_while(|inst| inst.is_phi()) {
            if phi.ty() == self.int_type(64)
                && let Some(next) = phi.incoming_from(edge.latch)
                && next.value.binary_parts().is_some()
            {
                self.replace(next, self.freeze(next.value));
            }
        }
    }
}

fn predecessors(function: Reg) -> FxHashMap<Block, Vec<Block>> {
    let mut predecessors: FxHashMap<Block, Vec<Block>> = FxHashMap::default();
    for block in function.blocks() {
        for successor in block.successors() {
            predecessors.entry(successor).or_default().push(block);
        }
    }
    predecessors
}

/// The edges that lead a depth-first search back to a block on its path. All our control flow is reducible.
fn back_edges(function: Reg) -> Vec<BackEdge> {
    let entry = function.entry();
    let mut path = vec![(entry, entry.successors())];
    let mut is_on_path = FxHashMap::from_iter([(entry, true)]);
    let mut edges = Vec::new();
    while let Some((block, successors)) = path.last_mut() {
        let block = *block;
        let Some(successor) = successors.next() else {
            is_on_path.insert(block, false);
            path.pop();
            continue;
        };
        match is_on_path.get(&successor) {
            Some(true) => edges.push(BackEdge { latch: block, header: successor }),
            Some(false) => {}
            None => {
                is_on_path.insert(successor, true);
                path.push((successor, successor.successors()));
            }
        }
    }
    edges
}

/// Whether one of the other `headers` lies between the two ends of `edge`.
fn has_inner_loop(edge: &BackEdge, headers: &FxHashSet<Block>, predecessors: &FxHashMap<Block, Vec<Block>>) -> bool {
    let mut seen = FxHashSet::from_iter([edge.header]);
    let mut pending = vec![edge.latch];
    while let Some(block) = pending.pop() {
        if seen.insert(block) {
            if headers.contains(&block) {
                return true;
            }
            pending.extend(predecessors.get(&block).into_iter().flatten());
        }
    }
    false
}
