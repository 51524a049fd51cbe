//! Launches the trips of a loop over arrays as graphs.
//!
//! The host still steps through every trip, which is cheap, but holds the operations back. When it lets a sequence of
//! them go, and has met the same kernels in the same order before, it launches a graph instead, in which it changes only
//! the arguments that differ. So nothing needs to be known of the loop, and each trip may take its own branches.

use super::driver::{Graph, Operation, Queue};
use crate::error::Result;

/// Making a graph costs about as much as launching its kernels this many times.
const SIGHTINGS_BEFORE_GRAPH: usize = 3;
/// Fewer operations are started as quickly one by one.
const MIN_OPERATIONS: usize = 3;
const MAX_SEQUENCES: usize = 16;

struct Sequence {
    operations: Vec<Operation>,
    sightings: usize,
    graph: Option<Graph>,
}

#[derive(Default)]
pub struct Replay {
    pub held_back: Vec<Operation>,
    /// The one that was met last comes last.
    sequences: Vec<Sequence>,
}

impl Replay {
    /// Queues the operations that were held back.
    ///
    /// # Safety
    /// Their modules stay loaded for as long as `self` lasts, and they are safe to run.
    pub unsafe fn release(&mut self, queue: &mut Queue) -> Result<()> {
        let operations = std::mem::take(&mut self.held_back);
        if operations.len() >= MIN_OPERATIONS {
            let sequence = self.sequence_like(&operations);
            sequence.sightings += 1;
            if sequence.sightings > SIGHTINGS_BEFORE_GRAPH {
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
            None => Sequence { operations: operations.to_vec(), sightings: 0, graph: None },
        };
        if self.sequences.len() == MAX_SEQUENCES {
            self.sequences.remove(0);
        }
        self.sequences.push(sequence);
        self.sequences.last_mut().expect("one has just been added")
    }
}
