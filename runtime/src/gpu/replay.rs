//! Launches the trips of a loop over arrays as graphs.
//!
//! The host still steps through every trip, which is cheap, but defers the operations. When it flushes a sequence of
//! them, and has met the same kernels in the same order before, it launches a graph instead, in which it changes only
//! the arguments that differ. So nothing needs to be known of the loop, and each trip may take its own branches.

use super::driver::{Graph, Operation, Queue};
use crate::error::Result;

/// Making a graph costs about as much as launching its kernels this many times.
const OCCURRENCES_BEFORE_GRAPH: usize = 3;
/// Fewer operations are started as quickly one by one.
const MIN_OPERATIONS: usize = 3;
/// How many sequences are remembered. The one that was used least recently is forgotten first.
const MAX_SEQUENCES: usize = 16;

struct Sequence {
    operations: Vec<Operation>,
    occurrences: usize,
    graph: Option<Graph>,
}

#[derive(Default)]
pub struct Replay {
    pub deferred: Vec<Operation>,
    /// The most recently used comes last.
    sequences: Vec<Sequence>,
}

impl Replay {
    /// Queues the deferred operations.
    ///
    /// # Safety
    /// Their modules stay loaded for as long as `self` lasts, and they are safe to run.
    pub unsafe fn flush(&mut self, queue: &mut Queue) -> Result<()> {
        let operations = std::mem::take(&mut self.deferred);
        if operations.len() >= MIN_OPERATIONS {
            let sequence = self.sequence_like(&operations);
            sequence.occurrences += 1;
            if sequence.occurrences > OCCURRENCES_BEFORE_GRAPH {
                let graph = match &mut sequence.graph {
                    Some(graph) => graph,
                    none => none.insert(Graph::new(&operations)?),
                };
                return unsafe { queue.replay(graph, &operations) };
            }
        }
        operations.iter().try_for_each(|operation| unsafe { queue.submit(operation) })
    }

    fn sequence_like(&mut self, operations: &[Operation]) -> &mut Sequence {
        let is_alike = |known: &Sequence| {
            known.operations.len() == operations.len()
                && known.operations.iter().zip(operations).all(|(known, new)| known.resembles(new))
        };
        let sequence = match self.sequences.iter().rposition(is_alike) {
            Some(place) => self.sequences.remove(place),
            None => Sequence { operations: operations.to_vec(), occurrences: 0, graph: None },
        };
        if self.sequences.len() == MAX_SEQUENCES {
            self.sequences.remove(0);
        }
        self.sequences.push(sequence);
        self.sequences.last_mut().expect("one has just been added")
    }
}
