//! Writes each group of loops as one primitive.

use super::consumers::Forwarded;
use super::optional::guarded;
use super::sinks::{Sink, element_of, leader, space_of};
use crate::ir::{Inst, Op, Operator, PermuteYields, Region, Scalar, Value};
use crate::passes::rewrite::{Pass, Rewriter};
use rustc_hash::FxHashMap;

pub(super) struct Merge {
    /// The new order of each region in which something merges.
    orders: FxHashMap<Region, Vec<Vec<Inst>>>,
    forwarded: Forwarded,
}

/// The old results of a group, each with what the merged loop yields for it.
#[derive(Default)]
struct Fields {
    results: Vec<Value>,
    yields: Vec<Value>,
}

impl Fields {
    fn extend(&mut self, results: &[Value], yields: &[Value]) {
        self.results.extend(results);
        self.yields.extend(yields);
    }
}

impl Merge {
    pub fn new(orders: FxHashMap<Region, Vec<Vec<Inst>>>) -> Self {
        Merge { orders, forwarded: Forwarded::default() }
    }

    fn emit_group(&mut self, r: &mut Rewriter, members: &[Inst]) {
        let old = r.old;
        let leader = leader(old, members);
        let outer_position = std::mem::replace(&mut r.b.position, old.position(leader));
        let space = r.get_all(space_of(old, leader));
        let (results, op) = match Sink::of(old, leader).expect("members are loops") {
            Sink::Store | Sink::Reduce => self.stores_and_reductions(r, members, space),
            Sink::Scan => self.scans(r, members, space),
            Sink::Scatter => self.scatters(r, members, space),
            Sink::Compact => self.compactions(r, members, space[0]),
        };
        self.forwarded.forget(&results);
        let merged = r.b.push(op);
        r.set_all(&results, &merged);
        r.b.position = outer_position;
    }

    // Each of the next four methods returns the members' old results, and the operation whose results replace them.

    fn stores_and_reductions(&mut self, r: &mut Rewriter, members: &[Inst], space: Vec<Value>) -> (Vec<Value>, Op) {
        let old = r.old;
        // A `Fold` yields the fields that it combines first, and then those that it stores.
        let mut fields = Fields::default();
        let mut stored = Fields::default();
        let index = r.b.open_indexed(space.len());
        for &member in members {
            let results = old.results(member);
            let yields = r.inline(self, element_of(old, member), &index);
            let folded = results.iter().take_while(|&&result| !old.is_array(result)).count();
            fields.extend(&results[..folded], &yields[..folded]);
            stored.extend(&results[folded..], &yields[folded..]);
            self.forwarded.set(&results[folded..], &yields[folded..]);
        }
        fields.extend(&stored.results, &stored.yields);
        let element = r.b.close(fields.yields);

        let mut operators = Vec::new();
        let mut seeds = Vec::new();
        let mut has_seed = false;
        for &member in members {
            let Op::Fold { seed, operator, .. } = old.op(member) else { continue };
            operators.push(operator);
            has_seed |= seed.is_some();
            match seed {
                Some(seed) => seeds.extend(r.get_all(seed)),
                None => seeds.extend(operator.identity.iter().flatten().map(|&neutral| r.b.literal(neutral))),
            }
        }
        if operators.is_empty() {
            return (fields.results, Op::Generate { shape: space, body: element });
        }
        let operator = side_by_side(r, self, &operators);
        (fields.results, Op::Fold { length: space[0], seed: has_seed.then_some(seeds), element, operator })
    }

    fn scans(&mut self, r: &mut Rewriter, members: &[Inst], shape: Vec<Value>) -> (Vec<Value>, Op) {
        let old = r.old;
        let Op::Scan { axis, direction, .. } = *old.op(leader(old, members)) else { unreachable!("a scan leads") };
        let mut operators = Vec::new();
        let mut scanned = Vec::new();
        let index = r.b.open_indexed(shape.len());
        for &member in members {
            if let Op::Scan { element, operator, .. } = old.op(member) {
                operators.push(operator);
                scanned.extend(r.inline(self, *element, &index));
            }
        }
        let types: Vec<Scalar> = shape.iter().chain(&scanned).map(|&value| r.b.scalar(value)).collect();
        let element = r.b.close(scanned);
        let operator = side_by_side(r, self, &operators);

        let mut fields = Fields::default();
        let parameters = r.b.open_element(&types);
        let (index, mut totals) = parameters.split_at(shape.len());
        for &member in members {
            let yields = match *old.op(member) {
                Op::Scan { element, finish, .. } => {
                    let (own, rest) = totals.split_at(old.yields(element).len());
                    totals = rest;
                    r.inline(self, finish, &[index, own].concat())
                }
                _ => r.inline(self, element_of(old, member), index),
            };
            fields.extend(old.results(member), &yields);
            self.forwarded.set(old.results(member), &yields);
        }
        let finish = r.b.close(fields.yields);
        (fields.results, Op::Scan { shape, axis, direction, element, operator, finish })
    }

    fn scatters(&mut self, r: &mut Rewriter, members: &[Inst], shape: Vec<Value>) -> (Vec<Value>, Op) {
        let old = r.old;
        let mut fields = Fields::default();
        let mut targets = Vec::new();
        let mut operators = Vec::new();
        let mut all_distinct = true;
        let index = r.b.open_indexed(shape.len());
        for &member in members {
            let Op::Permute { targets: own_targets, element, operator: Some(operator), distinct, .. } = old.op(member)
            else {
                unreachable!("only scatters with operators merge")
            };
            let yields = r.inline(self, *element, &index);
            // All the members agree on whether and where to update, so only the first one yields that.
            let skipped = if member == members[0] { 0 } else { PermuteYields::HEADER };
            fields.extend(old.results(member), &yields[skipped..]);
            targets.extend(r.get_all(own_targets));
            operators.push(operator);
            all_distinct &= distinct;
        }
        let element = r.b.close(fields.yields);
        let operator = Some(side_by_side(r, self, &operators));
        (fields.results, Op::Permute { targets, shape, element, operator, distinct: all_distinct, in_place: false })
    }

    fn compactions(&mut self, r: &mut Rewriter, members: &[Inst], length: Value) -> (Vec<Value>, Op) {
        let old = r.old;
        let mut fields = Fields::default();
        let index = r.b.open_indexed(1);
        for &member in members {
            let results = old.results(member);
            let element = element_of(old, member);
            let yields = if Sink::of(old, member) == Some(Sink::Compact) {
                let mut yields = r.inline(self, element, &index);
                let keep = yields.remove(0);
                if member == members[0] {
                    fields.yields.push(keep);
                }
                yields
            } else {
                // A map over the kept elements runs only for those.
                let keep = fields.yields[0];
                let zeros = results.iter().map(|&result| r.b.zero(old.scalar(result))).collect();
                guarded(r, keep, zeros, |r| r.inline(self, element, &index))
            };
            fields.extend(results, &yields);
            self.forwarded.set(results, &yields);
        }
        let element = r.b.close(fields.yields);
        (fields.results, Op::Compact { length, element })
    }
}

/// The operator that applies each of `operators` to its own fields.
pub(super) fn side_by_side(r: &mut Rewriter, pass: &mut impl Pass, operators: &[&Operator]) -> Operator {
    let old = r.old;
    let mut types = Vec::new();
    for operator in operators {
        types.extend(old.scalar_types(old.yields(operator.region)));
    }
    let parameters = r.b.open_element(&types.repeat(2));
    let (left, right) = parameters.split_at(types.len());
    let mut yields = Vec::new();
    for operator in operators {
        let fields = yields.len()..yields.len() + old.yields(operator.region).len();
        yields.extend(r.inline(pass, operator.region, &[&left[fields.clone()], &right[fields]].concat()));
    }
    let identities: Option<Vec<_>> = operators.iter().map(|operator| operator.identity.clone()).collect();
    Operator { region: r.b.close(yields), identity: identities.map(|parts| parts.concat()) }
}

impl Pass for Merge {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !self.forwarded.replaces(r, inst) {
            r.copy(self, inst);
        }
    }

    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        let Some(order) = self.orders.remove(&region) else { return r.copy_body(self, region) };
        for members in &order {
            match members[..] {
                [inst] => r.visit(self, inst),
                _ => self.emit_group(r, members),
            }
        }
        r.get_all(r.old.yields(region))
    }
}
