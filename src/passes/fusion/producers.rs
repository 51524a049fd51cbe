//! Decides which `Generate`s are computed where they are read, and which are stored.
//!
//! Consumers are decided before their producers, so each producer can be asked where it would end up: its *sites*.
//! Reads at the same index in the same place are one site, however many paths lead there. A producer fuses if it
//! has one site that reads each element once, or if recomputing it costs less than a trip through memory. One with
//! loops of its own needs a proof that no element is read twice, since a wrong guess would make the run quadratic.

use crate::analysis::access::{Indices, Pattern};
use crate::analysis::{MAX_UNROLLED_SIZE, is_injective, is_loop, region_cost, rounds, view_reads};
use crate::ir::{Function, Inst, Op, Reason, Region, UnaryOp, Value};
use crate::schedule::{Guard, Nest, Product};
use rustc_hash::{FxHashMap, FxHashSet};

/// About what it costs to store an element and load it again.
const ROUND_TRIP: u64 = 16;
/// An element up to this cost may be recomputed any number of times.
const TRIVIAL: u64 = 3;
/// A matrix product computes its factors once per tile, so they may cost this much.
const PACKED: u64 = 32;
/// No producer's code is copied more often than this.
const MAX_SITES: usize = 64;

/// A place where a producer is read.
#[derive(Clone, Default)]
struct Site {
    index: Vec<Pattern>,
    /// The loops and branches around it that the producer is not in, outermost first.
    path: Vec<Region>,
    /// Where the outermost of those is, or the read itself.
    anchor: Option<Inst>,
}

/// One of the places where the code of a region ends up.
#[derive(Clone, Default)]
struct Context {
    site: Site,
    arguments: Vec<(Value, Pattern)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Guest {
    Product,
    Loop,
}

struct Sites<'a> {
    f: &'a Function,
    reads: FxHashMap<Value, Vec<Inst>>,
    /// Arrays that are used whole.
    escaping: FxHashSet<Value>,
    /// The instructions that would like to update each array in place.
    updates: FxHashMap<Value, Vec<Inst>>,
    /// For each `Generate`, the updated arrays that it reads, itself or through others.
    sources: FxHashMap<Inst, FxHashSet<Value>>,
    /// Each instruction's place in the order of execution.
    order: Vec<usize>,
    /// The cost of an element of each `Generate`, if everything upstream of it fuses that can.
    costs: FxHashMap<Inst, u64>,
    /// The producers with loops that have fused into each consumer.
    guests: FxHashMap<Inst, Vec<Guest>>,
    /// Of the producers that fuse. `None` stands for more than `MAX_SITES`.
    sites: FxHashMap<Inst, Option<Vec<Site>>>,
    /// Those of them that might compute an element many times.
    repeated: FxHashSet<Inst>,
    stored: Vec<(Inst, Reason)>,
}

pub struct Decisions {
    /// The producers to fuse.
    pub delayed: FxHashSet<Inst>,
    /// Those that are only indexed and stay all the same, each with the reason.
    pub stored: Vec<(Inst, Reason)>,
}

/// Without `fusion`, only the producers whose shape differs from element to element fuse.
pub fn decide(f: &Function, fusion: bool) -> Decisions {
    let mut s = Sites {
        f,
        reads: FxHashMap::default(),
        escaping: f.yields(Function::ROOT).iter().copied().collect(),
        updates: FxHashMap::default(),
        sources: FxHashMap::default(),
        guests: FxHashMap::default(),
        order: vec![0; f.inst_count()],
        costs: FxHashMap::default(),
        sites: FxHashMap::default(),
        repeated: FxHashSet::default(),
        stored: Vec::new(),
    };
    let mut all = Vec::new();
    f.walk_region(Function::ROOT, &mut |inst| all.push(inst));
    all.iter().enumerate().for_each(|(place, &inst)| s.note(inst, place));
    if !s.updates.is_empty() {
        all.iter().for_each(|&inst| s.note_sources(inst));
    }
    s.decide_region(Function::ROOT, fusion);
    Decisions { delayed: s.sites.into_keys().collect(), stored: s.stored }
}

fn identities(index: &[Pattern]) -> Vec<u64> {
    index.iter().map(|subscript| subscript.identity).collect()
}

impl Sites<'_> {
    fn note(&mut self, inst: Inst, place: usize) {
        let (f, op) = (self.f, self.f.op(inst));
        self.order[inst.index()] = place;
        match op {
            Op::Index { array, .. } => self.reads.entry(*array).or_default().push(inst),
            _ => self.escaping.extend(
                op.operands().into_iter().chain(op.regions().into_iter().flat_map(|region| f.yields(region).to_vec())),
            ),
        }
        let updated = match op {
            Op::Update { array, .. } => std::slice::from_ref(array),
            Op::Permute { targets, .. } => targets,
            Op::Loop { init, .. } if f.contains(inst, &|op| matches!(op, Op::Update { .. } | Op::Permute { .. })) => {
                init
            }
            _ => &[],
        };
        updated.iter().for_each(|&array| self.updates.entry(array).or_default().push(inst));
        if let Op::Generate { body, .. } = *op {
            self.costs.insert(inst, self.upstream_cost(inst, body).saturating_add(region_cost(f, body)));
        }
    }

    /// What an element of the `Generate` `inst` would take on from the producers that it reads.
    fn upstream_cost(&self, inst: Inst, body: Region) -> u64 {
        let f = self.f;
        let sources: FxHashSet<Inst> = f.free_values(inst).iter().filter_map(|&value| f.producer(value)).collect();
        let mut total: u64 = 0;
        for source in sources {
            let Some(&cost) = self.costs.get(&source) else { continue };
            let is_stored = cost > TRIVIAL && self.broadcasts(body, source);
            // A read of a producer that fuses is replaced by it.
            total = total.saturating_add(if is_stored { 0 } else { cost.saturating_sub(1) });
        }
        total
    }

    /// Whether the `Generate` that has this `body` reads `source` only at subscripts that leave out one of its axes.
    fn broadcasts(&self, body: Region, source: Inst) -> bool {
        let f = self.f;
        let extents = f.owning_op(body).and_then(Op::space).unwrap_or_default();
        let leaves_out_axis = |subscripts: &[Value]| {
            let is_plain = |at: &Value| !f.defined_in(*at, body) || f.parameters(body).contains(at);
            let mut axes = f.parameters(body).iter().zip(extents);
            subscripts.iter().all(is_plain) && axes.any(|(at, &n)| !subscripts.contains(at) && f.integer(n) != Some(1))
        };
        !f.region_contains(body, &|op| {
            matches!(op, Op::Index { array, index } if f.producer(*array) == Some(source) && !leaves_out_axis(index))
        })
    }

    fn note_sources(&mut self, inst: Inst) {
        let (f, mut sources) = (self.f, FxHashSet::default());
        if matches!(f.op(inst), Op::Generate { .. }) {
            for value in f.free_values(inst) {
                // An input is copied before its update in any case.
                sources.extend((self.updates.contains_key(&value) && !f.is_input(value)).then_some(value));
                sources
                    .extend(f.producer(value).and_then(|producer| self.sources.get(&producer)).into_iter().flatten());
            }
            self.sources.insert(inst, sources);
        }
    }

    fn decide_region(&mut self, region: Region, fusion: bool) {
        let f = self.f;
        for &inst in f.insts(region).iter().rev() {
            f.op(inst).regions().into_iter().for_each(|nested| self.decide_region(nested, fusion));
            if let Op::Generate { shape, body } = f.op(inst)
                && !f.results(inst).is_empty()
                && f.results(inst).iter().all(|result| !self.escaping.contains(result))
            {
                if f.results(inst).iter().any(|&result| f.rank(result) > shape.len()) {
                    self.stored.push((inst, Reason::HasRows));
                    continue;
                }
                let sites = self.sites_of(inst);
                let ragged = shape.iter().any(|&extent| f.in_parallel(f.home(extent)));
                if !fusion && !ragged {
                    self.stored.push((inst, Reason::FusionIsOff));
                } else if let Some(reason) = self.reason_to_store(inst, *body, sites.as_deref(), ragged) {
                    self.stored.push((inst, reason));
                } else {
                    if f.region_contains(*body, &is_loop) {
                        let guest = if Product::find(f, inst).is_some() { Guest::Product } else { Guest::Loop };
                        for site in sites.iter().flatten() {
                            // A product in a branch leaves no room for another.
                            let guests = if site.path.len() > 1 { vec![guest, Guest::Loop] } else { vec![guest] };
                            site.anchor.inspect(|&anchor| self.guests.entry(anchor).or_default().extend(guests));
                        }
                    }
                    self.sites.insert(inst, sites);
                    if !self.is_read_once(inst) {
                        self.repeated.insert(inst);
                    }
                }
            }
        }
    }

    fn reason_to_store(&self, inst: Inst, body: Region, sites: Option<&[Site]>, ragged: bool) -> Option<Reason> {
        let f = self.f;
        let reads = view_reads(f, body);
        let (is_view, is_plain_view) = (reads.is_some(), reads.is_some_and(|reads| reads <= 1));
        let Some(sites) = sites else { return (!is_plain_view).then_some(Reason::ReadInTooManyPlaces) };
        if let Some(update) = sites.iter().find_map(|site| self.update_of_source(inst, site)) {
            return Some(Reason::SourceIsUpdated(f.position(update)));
        }
        if is_plain_view {
            return None;
        }
        let place = |site: &Site| f.position(site.anchor.unwrap_or(inst));
        let in_loops = sites.iter().filter(|site| !self.loop_indices(site).is_empty());
        let cost = if is_view { region_cost(f, body).min(TRIVIAL) } else { self.costs[&inst] };
        if cost > ROUND_TRIP && f.region_contains(body, &is_loop) && !self.is_read_once(inst) {
            return Some(Reason::ReadRepeatedly(in_loops.clone().next().map_or(f.position(inst), place)));
        }
        let is_shared = in_loops.clone().any(|site| sites.iter().any(|other| other.anchor != site.anchor));
        if is_shared && self.may_differ_between_copies(body, sites) {
            return Some(Reason::RoundsInManyWays);
        }
        if ragged {
            return None;
        }
        let mut repeating = in_loops.clone().filter(|site| self.rereads(site)).peekable();
        if let Some(&first) = repeating.peek() {
            let is_packed = |site: &Site| site.anchor.is_some_and(|anchor| Product::find(f, anchor).is_some());
            let fuses = cost <= TRIVIAL
                || region_cost(f, body) * sites.len() as u64 <= PACKED && sites.len() <= 2 && repeating.all(is_packed);
            return (!fuses).then(|| Reason::ReadRepeatedly(place(first)));
        }
        if let Some(site) = in_loops.clone().find(|site| cost > Self::bearable_cost(site)) {
            return Some(Reason::ReadRepeatedly(place(site)));
        }
        let copies = self.copies(in_loops.collect(), cost);
        if !sites.iter().all(|site| self.spares_products(inst, site)) {
            return Some(Reason::SparesProduct);
        }
        if let Some(site) = sites.iter().find(|site| cost > ROUND_TRIP && self.is_sequential(inst, site)) {
            return Some(Reason::ReadSequentially(place(site)));
        }
        let fuses = is_view || (copies as u64).saturating_sub(1).saturating_mul(cost) <= ROUND_TRIP;
        (!fuses).then_some(Reason::ReadInPlaces(copies))
    }

    /// How often `sites` would compute the same element, which has that `cost`.
    fn copies(&self, mut sites: Vec<&Site>, cost: u64) -> usize {
        let mut seen = FxHashSet::default();
        sites.retain(|site| seen.insert((self.loop_indices(site), identities(&site.index))));
        if cost.saturating_mul(sites.len() as u64) > MAX_UNROLLED_SIZE {
            return sites.len();
        }
        let loops: Vec<Indices> = sites.iter().map(|site| self.loop_indices(site)).collect();
        // Reads of different columns or planes, in one loop, share no element.
        let are_apart = |first: usize, second: usize| {
            let is_fixed = |subscript: &Pattern| subscript.any.iter().all(|index| !loops[first].contains(index));
            let differ = |(a, b): (&Pattern, &Pattern)| is_fixed(a) && is_fixed(b) && a.identity != b.identity;
            loops[first] == loops[second] && sites[first].index.iter().zip(&sites[second].index).any(differ)
        };
        let overlapping = |first: usize| (0..sites.len()).filter(|&second| !are_apart(first, second)).count();
        (0..sites.len()).map(overlapping).max().unwrap_or(0)
    }

    /// Whether copies of `body` could round differently. The order in which a fold combines its elements depends on
    /// the loop around it, and the host computes a reciprocal root exactly where a kernel refines an estimate.
    fn may_differ_between_copies(&self, body: Region, sites: &[Site]) -> bool {
        let f = self.f;
        let is_bracketed =
            |op: &Op| matches!(op, Op::Fold { operator, .. } | Op::Scan { operator, .. } if rounds(f, operator));
        // A fold that costs less is unrolled, in one order.
        if region_cost(f, body) > ROUND_TRIP && f.region_contains(body, &is_bracketed) {
            return true;
        }
        let has_lone_read = sites.iter().any(|site| self.loop_indices(site).is_empty());
        has_lone_read && f.region_contains(body, &|op| matches!(op, Op::Unary(UnaryOp::Rsqrt, _)))
    }

    /// Whether fusing `producer` at `site` leaves every matrix product one that can be blocked: its consumer must have no
    /// other kind of loop, and run it at that one's own column.
    fn spares_products(&self, producer: Inst, site: &Site) -> bool {
        let (f, Some(anchor)) = (self.f, site.anchor) else { return true };
        let guests = self.guests.get(&anchor).map_or(&[][..], Vec::as_slice);
        let Some(product) = Product::find(f, producer) else {
            let is_read_by_map = site.path.len() == 1 && Nest::of_generate(f, anchor).is_some();
            if !is_read_by_map && !site.path.is_empty() && self.may_become_product(producer) {
                return false;
            }
            let has_product = guests.contains(&Guest::Product) || Product::find(f, anchor).is_some();
            return !has_product || !f.region_contains(f.op(producer).regions()[0], &is_loop);
        };
        let Some(nest) = Nest::of_generate(f, anchor).filter(|nest| nest.extents.len() > 1) else { return false };
        let (row, column) = (nest.indices[nest.last_axis() - 1], nest.indices[nest.last_axis()]);
        let is_own = |index: Value| site.index.iter().rev().take(2).any(|subscript| subscript.is(index));
        let has_own_axes = is_own(row) && is_own(column);
        let (last, outer) = site.index.split_last().expect("a read has a subscript");
        let has_own_column = last.is(column) && outer.iter().all(|subscript| !subscript.any.contains(&column));
        let is_alone = guests.is_empty() && !nest.has_loops();
        let is_beside_products = !guests.contains(&Guest::Loop)
            && guests.len() < 2
            && (!nest.has_loops()
                || Product::find(f, anchor).is_some_and(|own| own.guard.is_none() && own.contractions.len() == 1));
        let is_simple = product.guard.is_none() && product.contractions.len() == 1;
        match site.path[..] {
            [_] if is_alone => has_own_axes || has_own_column && !outer.is_empty() && product.guard.is_none(),
            [_] => is_beside_products && has_own_axes && is_simple && nest.extents.len() == 2,
            [_, side] => is_alone && has_own_axes && is_simple && Guard::of(nest, side, nest.last_axis() - 1).is_some(),
            _ => false,
        }
    }

    /// Whether `producer` looks like a matrix product whose terms are still arrays. Those fuse in this round, so the
    /// next can tell.
    fn may_become_product(&self, producer: Inst) -> bool {
        let f = self.f;
        let Some(nest) = Nest::of_generate(f, producer).filter(|nest| nest.last_axis() > 0) else { return false };
        let nested = f.nested_insts(nest.body);
        if !nested.iter().any(|inst| self.sites.contains_key(inst)) {
            return false;
        }
        let (across, down) = (nest.along(nest.last_axis()), nest.along(nest.last_axis() - 1));
        let reads_terms = |&&inst: &&Inst| {
            matches!(*f.op(inst), Op::Index { array, .. } if !f.defined_in(array, nest.body))
                && f.region_of(inst) != nest.body
        };
        let reads = nested.iter().filter(reads_terms).map(|&read| (down.affects(f, read), across.affects(f, read)));
        let kinds: FxHashSet<(bool, bool)> = reads.collect();
        kinds.contains(&(true, false)) && kinds.contains(&(false, true)) && !kinds.contains(&(true, true))
    }

    /// Whether at `site` the elements of `producer` would be computed one after another, by one lane.
    fn is_sequential(&self, producer: Inst, site: &Site) -> bool {
        let owners = || site.path.iter().filter_map(|&region| self.f.owner(region)).map(|owner| self.f.op(owner));
        !self.f.in_parallel(self.f.region_of(producer))
            && owners().any(|op| matches!(op, Op::Loop { .. }))
            && !owners().any(Op::is_parallel)
    }

    /// The most that an element may cost, given that `site` might map many indices to it.
    fn bearable_cost(site: &Site) -> u64 {
        let any = |test: fn(&Pattern) -> bool| site.index.iter().any(test);
        match () {
            // A quotient and a remainder together are a reshape.
            _ if any(|index| index.is_quotient) != any(|index| index.is_remainder) => ROUND_TRIP,
            _ if any(|index| index.is_clamped) => 8 * ROUND_TRIP,
            _ => u64::MAX,
        }
    }

    /// An update after which fusing would read its array, so that it could not be made in place.
    fn update_of_source(&self, producer: Inst, site: &Site) -> Option<Inst> {
        let (f, anchor) = (self.f, site.anchor?);
        if self.updates.is_empty() {
            return None;
        }
        let mut end = 0;
        f.walk(anchor, &mut |inst| end = self.order[inst.index()]);
        let updates = self.sources[&producer].iter().flat_map(|source| &self.updates[source]).copied();
        updates.filter(|update| (self.order[producer.index()]..=end).contains(&self.order[update.index()])).min()
    }

    fn loop_indices(&self, site: &Site) -> Indices {
        let f = self.f;
        let indices = |&region: &Region| match f.owner(region).map(|owner| f.op(owner)) {
            Some(Op::Loop { .. }) => &f.parameters(region)[..1],
            Some(Op::Scan { shape, finish, .. }) if *finish == region => &f.parameters(region)[..shape.len()],
            _ => f.parameters(region),
        };
        site.path.iter().flat_map(indices).copied().collect()
    }

    /// Whether `site` may read an element many times: as a broadcast, a gather or a sliding window does.
    fn rereads(&self, site: &Site) -> bool {
        let loops = self.loop_indices(site);
        let count = |indices: &Indices| indices.iter().filter(|index| loops.contains(index)).count();
        loops.iter().any(|at| site.index.iter().all(|index| !index.any.contains(at)))
            || loops.last().is_some_and(|at| site.index.iter().all(|index| !index.computed.contains(at)))
            || site.index.iter().any(|index| count(&index.summed) > 1)
    }

    /// Whether each read of `producer` is sure to take no element twice, wherever that read ends up.
    fn is_read_once(&self, producer: Inst) -> bool {
        let (f, home) = (self.f, self.f.region_of(producer));
        self.reads_of(producer).all(|read| {
            let around = f.ancestors(f.region_of(read)).take_while(|&region| region != home);
            around.filter_map(|region| f.owner(region)).all(|owner| !self.repeated.contains(&owner))
                && is_injective(f, read, home)
        })
    }

    fn reads_of(&self, producer: Inst) -> impl Iterator<Item = Inst> {
        self.f.results(producer).iter().filter_map(|result| self.reads.get(result)).flatten().copied()
    }

    fn sites_of(&self, producer: Inst) -> Option<Vec<Site>> {
        let f = self.f;
        let (mut sites, mut seen) = (Vec::new(), FxHashSet::default());
        for read in self.reads_of(producer) {
            let Op::Index { index, .. } = f.op(read) else { unreachable!("reads are `Index`") };
            for context in self.contexts(f.region_of(read), f.region_of(producer))? {
                let mut known: FxHashMap<Value, Pattern> = context.arguments.into_iter().collect();
                let index: Vec<Pattern> = index.iter().map(|&at| Pattern::of(f, at, &mut known)).collect();
                if seen.insert((context.site.path.clone(), identities(&index))) {
                    sites.push(Site { index, anchor: context.site.anchor.or(Some(read)), path: context.site.path });
                }
            }
        }
        (sites.len() <= MAX_SITES).then_some(sites)
    }

    fn contexts(&self, region: Region, home: Region) -> Option<Vec<Context>> {
        let f = self.f;
        let Some(owner) = f.owner(region).filter(|_| region != home) else { return Some(vec![Context::default()]) };
        let outer = self.contexts(f.region_of(owner), home)?;
        let here = [Site { index: vec![], path: vec![region], anchor: Some(owner) }];
        let sites = match self.sites.get(&owner) {
            Some(sites) => sites.as_deref()?,
            None => &here[..],
        };
        let extended = outer.iter().flat_map(|context| {
            sites.iter().map(move |site| {
                let mut context = context.clone();
                context.site.path.extend(&site.path);
                context.site.anchor = context.site.anchor.or(site.anchor);
                let parameters = f.parameters(region);
                for (axis, &parameter) in parameters.iter().enumerate() {
                    let is_offset = site.index.len() != parameters.len();
                    let pattern = match site.index.first() {
                        Some(offset) if is_offset => offset.digit(axis, parameters.len()),
                        Some(_) => site.index[axis].clone(),
                        None => break,
                    };
                    context.arguments.push((parameter, pattern));
                }
                context
            })
        });
        Some(extended.take(MAX_SITES + 1).collect::<Vec<_>>()).filter(|contexts| contexts.len() <= MAX_SITES)
    }
}
