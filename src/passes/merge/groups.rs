//! Finds the groups of loops that merge, and an order for a region's instructions in which each group is one.
//!
//! The instructions are taken in order and added to a dependence graph, whose nodes are groups. A loop joins the
//! group with which it shares the most data, of those that the [`Rule`] accepts and from which no path leads to it
//! through another node. So the graph stays acyclic.
//!
//! Besides the flow of values there are two kinds of edge. Whatever follows a check may rely on it. And a scatter stays
//! after the readers of its targets, which it could otherwise not update in place.

use super::rule::Rule;
use super::sinks::{Sink, element_of, space_of};
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

// The next two limits keep the time linear in the size of a region.
/// For each of its arrays, a loop considers only this many of the latest groups that touch it.
const MAX_CANDIDATES: usize = 32;
/// A loop follows at most this many edges in all, to show that joining a group makes no cycle.
const MAX_SEARCH_STEPS: usize = 4096;

/// Which loops take part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Folds, alone or one per row. Plain maps have yet to fuse, so they count as the arrays that they read.
    Reductions,
    AllLoops,
}

/// The instructions of `region` in their new order. Each item is a group of loops, or any one instruction.
pub(super) fn of_region(rule: &mut Rule, region: Region, scope: Scope) -> Vec<Vec<Inst>> {
    let function = rule.function;
    let mut order = Vec::new();
    for stretch in function.insts(region).split_inclusive(|&inst| is_barrier(function, inst, scope)) {
        let ends_in_barrier = stretch.last().is_some_and(|&last| is_barrier(function, last, scope));
        let (movable, barrier) = stretch.split_at(stretch.len() - usize::from(ends_in_barrier));
        let loops = movable.iter().filter(|&&inst| takes_part(function, inst, scope)).count();
        if loops >= 2 {
            let mut graph = Graph::default();
            for &inst in movable {
                graph.add(rule, inst, scope);
                rule.learn_from(inst);
            }
            order.extend(graph.in_order(movable));
        } else {
            order.extend(movable.iter().map(|&inst| vec![inst]));
        }
        order.extend(barrier.iter().map(|&inst| vec![inst]));
    }
    order
}

/// Nothing moves across the exit of a loop, or across an update whose readers are not plain to see.
fn is_barrier(function: &Function, inst: Inst, scope: Scope) -> bool {
    match function.op(inst) {
        Op::Update { .. } | Op::While(_) => true,
        Op::Permute { .. } => scope == Scope::Reductions,
        Op::Loop { .. } | Op::If { .. } => function.has_array(function.results(inst)),
        _ => false,
    }
}

fn takes_part(function: &Function, inst: Inst, scope: Scope) -> bool {
    let is_in_scope = match Sink::of(function, inst) {
        None => false,
        Some(_) if scope == Scope::AllLoops => true,
        Some(Sink::Store) => function.region_contains(element_of(function, inst), &|op| matches!(op, Op::Fold { .. })),
        Some(sink) => sink == Sink::Reduce,
    };
    is_in_scope && !function.results(inst).is_empty()
}

type NodeId = usize;

#[derive(Default)]
struct Node {
    members: Vec<Inst>,
    predecessors: Vec<NodeId>,
    successors: Vec<NodeId>,
}

#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    node_of: FxHashMap<Inst, NodeId>,
    last_check: Option<NodeId>,
    /// The nodes that use each array.
    readers: FxHashMap<Value, Vec<NodeId>>,
    /// The groups of loops that read or make each array.
    touching: FxHashMap<Value, Vec<NodeId>>,
    /// For the maps that have yet to fuse, the data that they will make their consumers read.
    origins: FxHashMap<Value, Vec<Value>>,
}

impl Graph {
    fn add(&mut self, rule: &Rule, inst: Inst, scope: Scope) {
        let function = rule.function;
        let free = function.free_values(inst);
        let predecessors = self.predecessors(function, inst, &free);
        let data = self.shared_data(function, inst, &free);
        let takes_part = takes_part(function, inst, scope);
        let group = if takes_part { self.best_group(rule, inst, &data, &predecessors) } else { None };
        let node = group.unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        });

        self.nodes[node].members.push(inst);
        self.node_of.insert(inst, node);
        for predecessor in predecessors {
            if predecessor != node {
                self.nodes[node].predecessors.push(predecessor);
                self.nodes[predecessor].successors.push(node);
            }
        }
        if function.results(inst).is_empty() {
            self.last_check = Some(node);
        }
        for &array in free.iter().filter(|&&value| function.is_array(value)) {
            self.readers.entry(array).or_default().push(node);
        }
        if takes_part {
            for &array in data.iter().chain(function.results(inst)) {
                let groups = self.touching.entry(array).or_default();
                if !groups.iter().rev().take(MAX_CANDIDATES).any(|&group| group == node) {
                    groups.push(node);
                }
            }
        } else if Sink::of(function, inst) == Some(Sink::Store) && !data.is_empty() {
            for &result in function.results(inst) {
                self.origins.insert(result, data.clone());
            }
        }
    }

    fn predecessors(&self, function: &Function, inst: Inst, free: &[Value]) -> Vec<NodeId> {
        let mut predecessors = Vec::from_iter(self.last_check);
        for &value in free {
            if let Some(producer) = function.producer(function.defining_value(value)) {
                predecessors.extend(self.node_of.get(&producer));
            }
        }
        if let Op::Permute { targets, .. } = function.op(inst) {
            for target in targets {
                predecessors.extend(self.readers.get(target).into_iter().flatten());
            }
        }
        predecessors.sort_unstable();
        predecessors.dedup();
        predecessors
    }

    /// What `inst` could share with another loop: the arrays that it reads from memory. A fold that reads none computes
    /// from its index alone, so its length stands in for them.
    fn shared_data(&self, function: &Function, inst: Inst, free: &[Value]) -> Vec<Value> {
        let mut data = Vec::new();
        for &value in free {
            let is_literal = matches!(function.producing_op(value), Some(Op::Vector(_)));
            match self.origins.get(&value) {
                Some(origins) => data.extend(origins),
                None if function.is_array(value) && !is_literal => data.push(value),
                None => {}
            }
        }
        if data.is_empty() && Sink::of(function, inst) == Some(Sink::Reduce) {
            data.extend(space_of(function, inst));
        }
        data.sort_unstable();
        data.dedup();
        data
    }

    /// The group that `inst` can join and shares the most bytes per element with. The latest wins a tie.
    fn best_group(&self, rule: &Rule, inst: Inst, data: &[Value], predecessors: &[NodeId]) -> Option<NodeId> {
        let mut saved_bytes: FxHashMap<NodeId, usize> = FxHashMap::default();
        for array in data {
            for &group in self.touching.get(array).into_iter().flatten().rev().take(MAX_CANDIDATES) {
                *saved_bytes.entry(group).or_default() += rule.function.scalar(*array).bytes();
            }
        }
        let mut candidates: Vec<NodeId> = saved_bytes.keys().copied().collect();
        candidates.sort_by_key(|group| Reverse((saved_bytes[group], *group)));
        let mut steps_left = MAX_SEARCH_STEPS;
        candidates.into_iter().find(|&group| {
            !self.may_lead_to(group, predecessors, &mut steps_left) && rule.accepts(&self.nodes[group].members, inst)
        })
    }

    /// Whether a path of at least one edge leads from `start` to any of the sorted `goals`, or the search gave up.
    fn may_lead_to(&self, start: NodeId, goals: &[NodeId], steps_left: &mut usize) -> bool {
        let mut seen = FxHashSet::default();
        let mut pending = vec![start];
        while let Some(node) = pending.pop() {
            for &successor in &self.nodes[node].successors {
                if *steps_left == 0 || goals.binary_search(&successor).is_ok() {
                    return true;
                }
                *steps_left -= 1;
                if seen.insert(successor) {
                    pending.push(successor);
                }
            }
        }
        false
    }

    /// The order nearest to that of `insts`: a group stands where its last member did, unless it is needed earlier.
    fn in_order(mut self, insts: &[Inst]) -> Vec<Vec<Inst>> {
        let mut order = Vec::new();
        for inst in insts {
            let wanted = self.node_of[inst];
            if self.nodes[wanted].members.last() != Some(inst) {
                continue;
            }
            // A depth-first walk emits the predecessors first. Taking a node's lists marks it as visited.
            let mut pending = vec![wanted];
            while let Some(&node) = pending.last() {
                let predecessors = std::mem::take(&mut self.nodes[node].predecessors);
                if predecessors.is_empty() {
                    pending.pop();
                    let members = std::mem::take(&mut self.nodes[node].members);
                    if !members.is_empty() {
                        order.push(members);
                    }
                }
                pending.extend(predecessors.into_iter().rev());
            }
        }
        order
    }
}
