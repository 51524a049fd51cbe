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

/// About what it costs to store an element and load it again, in the units of [`region_cost`].
const ROUND_TRIP_COST: u64 = 16;
/// An element up to this cost may be recomputed any number of times.
const TRIVIAL_COST: u64 = 3;
/// A matrix product computes its factors only once per tile, as it packs them, so they may cost this much in all.
const MAX_PACKED_COST: u64 = 32;
/// A producer may fuse into this many factors, as in the product of a matrix with its own transpose.
const MAX_PACKED_SITES: usize = 2;
/// A clamped subscript repeats the elements at the edges. A producer that costs more than this is stored instead.
const MAX_CLAMPED_COST: u64 = 8 * ROUND_TRIP_COST;
/// Bounds the growth of the code: only a plain view is copied to more sites than this.
const MAX_SITES: usize = 64;

/// A place where a producer is read.
#[derive(Clone, Default)]
struct Site {
    index: Vec<Pattern>,
    /// The loops and branches around the read that the producer is not in, outermost first.
    path: Vec<Region>,
    /// The instruction that owns the outermost of those regions, or else the read itself.
    anchor: Option<Inst>,
}

/// One of the places where the code of a region ends up, once the producers around it have fused.
#[derive(Clone, Default)]
struct Context {
    site: Site,
    /// The subscripts that replace the indices of those producers.
    arguments: Vec<(Value, Pattern)>,
}

/// The kind of loop that a fused producer brings into its consumer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FusedLoop {
    Product,
    Other,
}

struct Analysis<'a> {
    f: &'a Function,
    is_fusion_on: bool,
    /// The `Index` instructions that read each array.
    reads: FxHashMap<Value, Vec<Inst>>,
    /// The values that have some other use than to be indexed.
    escaping: FxHashSet<Value>,
    /// The instructions that would like to update each array in place.
    updates: FxHashMap<Value, Vec<Inst>>,
    /// For each `Generate`, the updated arrays that it reads, itself or through other `Generate`s.
    updated_sources: FxHashMap<Inst, FxHashSet<Value>>,
    /// Each instruction's place in the order of execution.
    order: Vec<usize>,
    /// The cost of an element of each `Generate`, if everything upstream of it fuses that can.
    costs: FxHashMap<Inst, u64>,
    /// The loops that producers have brought into each consumer so far.
    fused_loops: FxHashMap<Inst, Vec<FusedLoop>>,
    /// The sites of each producer that fuses. `None` stands for more than `MAX_SITES`.
    sites: FxHashMap<Inst, Option<Vec<Site>>>,
    /// The producers that fuse, and might then compute an element many times.
    repeated: FxHashSet<Inst>,
    stored: Vec<(Inst, Reason)>,
}

pub struct Decisions {
    /// The producers to fuse.
    pub delayed: FxHashSet<Inst>,
    /// The producers that are only indexed but are stored all the same, each with the reason.
    pub stored: Vec<(Inst, Reason)>,
}

/// With fusion off, only the producers whose shape differs from element to element fuse.
pub fn decide(f: &Function, is_fusion_on: bool) -> Decisions {
    let mut analysis = Analysis {
        f,
        is_fusion_on,
        reads: FxHashMap::default(),
        escaping: f.yields(Function::ROOT).iter().copied().collect(),
        updates: FxHashMap::default(),
        updated_sources: FxHashMap::default(),
        fused_loops: FxHashMap::default(),
        order: vec![0; f.inst_count()],
        costs: FxHashMap::default(),
        sites: FxHashMap::default(),
        repeated: FxHashSet::default(),
        stored: Vec::new(),
    };
    let insts = f.all_insts();
    for (place, &inst) in insts.iter().enumerate() {
        analysis.order[inst.index()] = place;
        analysis.record_uses(inst);
        analysis.record_cost(inst);
    }
    if !analysis.updates.is_empty() {
        for &inst in &insts {
            analysis.record_updated_sources(inst);
        }
    }
    analysis.decide_region(Function::ROOT);
    Decisions { delayed: analysis.sites.into_keys().collect(), stored: analysis.stored }
}

/// A key that is equal for indices that compute the same thing.
fn identities(index: &[Pattern]) -> Vec<u64> {
    index.iter().map(|subscript| subscript.identity).collect()
}

impl Analysis<'_> {
    fn record_uses(&mut self, inst: Inst) {
        let f = self.f;
        let op = f.op(inst);
        if let Op::Index { array, .. } = op {
            self.reads.entry(*array).or_default().push(inst);
        } else {
            self.escaping.extend(op.operands());
            for region in op.regions() {
                self.escaping.extend(f.yields(region));
            }
        }

        let is_update = |op: &Op| matches!(op, Op::Update { .. } | Op::Permute { .. });
        let updated = match op {
            Op::Update { array, .. } => std::slice::from_ref(array),
            Op::Permute { targets, .. } => targets,
            Op::Loop { init, .. } if f.contains(inst, &is_update) => init,
            _ => &[],
        };
        for &array in updated {
            self.updates.entry(array).or_default().push(inst);
        }
    }

    fn record_cost(&mut self, inst: Inst) {
        if let Op::Generate { body, .. } = *self.f.op(inst) {
            let cost = self.upstream_cost(inst, body).saturating_add(region_cost(self.f, body));
            self.costs.insert(inst, cost);
        }
    }

    /// The cost that an element of the `Generate` `inst` would take on from the producers that it reads.
    fn upstream_cost(&self, inst: Inst, body: Region) -> u64 {
        let f = self.f;
        let sources: FxHashSet<Inst> = f.free_values(inst).iter().filter_map(|&value| f.producer(value)).collect();
        let mut total: u64 = 0;
        for source in sources {
            let Some(&cost) = self.costs.get(&source) else { continue };
            let is_stored = cost > TRIVIAL_COST && self.broadcasts(body, source);
            if !is_stored {
                // The producer's element replaces a read, which cost 1.
                total = total.saturating_add(cost.saturating_sub(1));
            }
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
            subscripts.iter().all(is_plain)
                && axes.any(|(index, &extent)| !subscripts.contains(index) && f.integer(extent) != Some(1))
        };
        !f.region_contains(body, &|op| {
            matches!(op, Op::Index { array, index } if f.producer(*array) == Some(source) && !leaves_out_axis(index))
        })
    }

    fn record_updated_sources(&mut self, inst: Inst) {
        let f = self.f;
        if !matches!(f.op(inst), Op::Generate { .. }) {
            return;
        }
        let mut sources = FxHashSet::default();
        for value in f.free_values(inst) {
            // An input is copied before its update in any case.
            if self.updates.contains_key(&value) && !f.is_input(value) {
                sources.insert(value);
            }
            if let Some(producer) = f.producer(value)
                && let Some(indirect) = self.updated_sources.get(&producer)
            {
                sources.extend(indirect);
            }
        }
        self.updated_sources.insert(inst, sources);
    }

    /// Goes backwards, so that consumers are decided before their producers.
    fn decide_region(&mut self, region: Region) {
        let f = self.f;
        for &inst in f.insts(region).iter().rev() {
            for nested in f.op(inst).regions() {
                self.decide_region(nested);
            }
            if let Op::Generate { shape, body } = f.op(inst)
                && !f.results(inst).is_empty()
                && f.results(inst).iter().all(|result| !self.escaping.contains(result))
            {
                self.decide_producer(inst, shape, *body);
            }
        }
    }

    fn decide_producer(&mut self, producer: Inst, shape: &[Value], body: Region) {
        let f = self.f;
        if f.results(producer).iter().any(|&result| f.rank(result) > shape.len()) {
            self.stored.push((producer, Reason::HasRows));
            return;
        }
        let sites = self.sites_of(producer);
        if let Some(reason) = self.reason_to_store(producer, shape, body, sites.as_deref()) {
            self.stored.push((producer, reason));
            return;
        }
        if f.region_contains(body, &is_loop) {
            self.record_fused_loops(producer, sites.as_deref().unwrap_or_default());
        }
        self.sites.insert(producer, sites);
        if !self.is_read_once(producer) {
            self.repeated.insert(producer);
        }
    }

    fn record_fused_loops(&mut self, producer: Inst, sites: &[Site]) {
        let kind = if Product::find(self.f, producer).is_some() { FusedLoop::Product } else { FusedLoop::Other };
        for site in sites {
            let Some(consumer) = site.anchor else { continue };
            let fused_loops = self.fused_loops.entry(consumer).or_default();
            fused_loops.push(kind);
            // A product in a branch leaves no room for another, so it also counts as a loop of another kind.
            if site.path.len() > 1 {
                fused_loops.push(FusedLoop::Other);
            }
        }
    }

    /// The rules of fusion, of which the first that applies decides. `None` means that `producer` fuses.
    fn reason_to_store(&self, producer: Inst, shape: &[Value], body: Region, sites: Option<&[Site]>) -> Option<Reason> {
        let f = self.f;
        let is_ragged = shape.iter().any(|&extent| f.in_parallel(f.defining_region(extent)));
        if !self.is_fusion_on && !is_ragged {
            return Some(Reason::FusionIsOff);
        }

        // A view only moves elements. A plain one has at most one read, so copying it does not multiply the code.
        let reads = view_reads(f, body);
        let is_view = reads.is_some();
        let is_plain_view = reads.is_some_and(|reads| reads <= 1);
        let Some(sites) = sites else {
            return if is_plain_view { None } else { Some(Reason::ReadInTooManyPlaces) };
        };
        if let Some(update) = sites.iter().find_map(|site| self.update_of_source(producer, site)) {
            return Some(Reason::SourceIsUpdated(f.position(update)));
        }
        if is_plain_view {
            return None;
        }

        let position_of = |site: &Site| f.position(site.anchor.unwrap_or(producer));
        let sites_in_loops = sites.iter().filter(|site| !self.loop_indices(site).is_empty());
        let cost = if is_view { region_cost(f, body).min(TRIVIAL_COST) } else { self.costs[&producer] };
        if cost > ROUND_TRIP_COST && f.region_contains(body, &is_loop) && !self.is_read_once(producer) {
            let position = sites_in_loops.clone().next().map_or(f.position(producer), position_of);
            return Some(Reason::ReadRepeatedly(position));
        }
        let is_shared = sites_in_loops.clone().any(|site| sites.iter().any(|other| other.anchor != site.anchor));
        if is_shared && self.may_differ_between_copies(body, sites) {
            return Some(Reason::RoundsInManyWays);
        }
        if is_ragged {
            return None;
        }

        let mut rereading_sites = sites_in_loops.clone().filter(|site| self.rereads(site)).peekable();
        if let Some(&first) = rereading_sites.peek() {
            if cost <= TRIVIAL_COST {
                return None;
            }
            let is_in_product = |site: &Site| site.anchor.is_some_and(|anchor| Product::find(f, anchor).is_some());
            let is_cheap_factor = region_cost(f, body) * sites.len() as u64 <= MAX_PACKED_COST
                && sites.len() <= MAX_PACKED_SITES
                && rereading_sites.all(is_in_product);
            return if is_cheap_factor { None } else { Some(Reason::ReadRepeatedly(position_of(first))) };
        }
        if let Some(site) = sites_in_loops.clone().find(|site| cost > Self::max_cost_at(site)) {
            return Some(Reason::ReadRepeatedly(position_of(site)));
        }
        if !sites.iter().all(|site| self.keeps_products_blockable(producer, site)) {
            return Some(Reason::WouldUnblockProduct);
        }
        if cost > ROUND_TRIP_COST
            && let Some(site) = sites.iter().find(|site| self.is_sequential(producer, site))
        {
            return Some(Reason::ReadSequentially(position_of(site)));
        }

        let copies = self.copies(sites_in_loops.collect(), cost);
        let recomputed_cost = (copies as u64).saturating_sub(1).saturating_mul(cost);
        if is_view || recomputed_cost <= ROUND_TRIP_COST { None } else { Some(Reason::ReadInPlaces(copies)) }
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
        let are_disjoint = |first: usize, second: usize| {
            let is_fixed = |subscript: &Pattern| subscript.any.iter().all(|index| !loops[first].contains(index));
            let differ = |(a, b): (&Pattern, &Pattern)| is_fixed(a) && is_fixed(b) && a.identity != b.identity;
            loops[first] == loops[second] && sites[first].index.iter().zip(&sites[second].index).any(differ)
        };
        let overlapping = |first: usize| (0..sites.len()).filter(|&second| !are_disjoint(first, second)).count();
        (0..sites.len()).map(overlapping).max().unwrap_or(0)
    }

    /// Whether copies of `body` could round differently. The order in which a fold combines its elements depends on
    /// the loop around it, and the host computes a reciprocal root exactly where a kernel refines an estimate.
    fn may_differ_between_copies(&self, body: Region, sites: &[Site]) -> bool {
        let f = self.f;
        let depends_on_order =
            |op: &Op| matches!(op, Op::Fold { operator, .. } | Op::Scan { operator, .. } if rounds(f, operator));
        // A fold that costs less is unrolled, in one order.
        if region_cost(f, body) > ROUND_TRIP_COST && f.region_contains(body, &depends_on_order) {
            return true;
        }
        let is_read_outside_loops = sites.iter().any(|site| self.loop_indices(site).is_empty());
        is_read_outside_loops && f.region_contains(body, &|op| matches!(op, Op::Unary(UnaryOp::Rsqrt, _)))
    }

    fn fused_loops_of(&self, consumer: Inst) -> &[FusedLoop] {
        self.fused_loops.get(&consumer).map_or(&[], Vec::as_slice)
    }

    /// Whether every matrix product can still be blocked once `producer` has fused at `site`. The nest that a product
    /// ends up in must have no other kind of loop.
    fn keeps_products_blockable(&self, producer: Inst, site: &Site) -> bool {
        let f = self.f;
        let Some(consumer) = site.anchor else { return true };
        if let Some(product) = Product::find(f, producer) {
            return self.is_blockable_in(&product, consumer, site);
        }
        let is_read_by_map = site.path.len() == 1 && Nest::of_generate(f, consumer).is_some();
        if !is_read_by_map && !site.path.is_empty() && self.may_become_product(producer) {
            return false;
        }
        let consumer_has_product =
            self.fused_loops_of(consumer).contains(&FusedLoop::Product) || Product::find(f, consumer).is_some();
        !consumer_has_product || !f.region_contains(f.op(producer).regions()[0], &is_loop)
    }

    /// Whether `product` can still be blocked once it has fused into `consumer`, which reads it at `site`.
    fn is_blockable_in(&self, product: &Product, consumer: Inst, site: &Site) -> bool {
        let f = self.f;
        let Some(nest) = Nest::of_generate(f, consumer) else { return false };
        if nest.extents.len() < 2 {
            return false;
        }
        let row_axis = nest.last_axis() - 1;
        let row = nest.indices[row_axis];
        let column = nest.indices[nest.last_axis()];

        // The consumer's row and column are the last two subscripts of the read, in either order.
        let is_among_last_two = |index: Value| site.index.iter().rev().take(2).any(|subscript| subscript.is(index));
        let shares_both_axes = is_among_last_two(row) && is_among_last_two(column);
        // The consumer's column is the last of several subscripts, and has no part in the others.
        let (last, outer) = site.index.split_last().expect("a read has a subscript");
        let shares_column =
            last.is(column) && !outer.is_empty() && outer.iter().all(|subscript| !subscript.any.contains(&column));

        let is_simple = |product: &Product| product.guard.is_none() && product.contractions.len() == 1;
        let fused_loops = self.fused_loops_of(consumer);
        let is_only_loop = fused_loops.is_empty() && !nest.has_loops();
        match site.path[..] {
            // The read stands directly in the consumer's body.
            [_] if is_only_loop => shares_both_axes || (shares_column && product.guard.is_none()),
            [_] => {
                let has_room = matches!(fused_loops, [] | [FusedLoop::Product]);
                let own_loops_suit = !nest.has_loops() || Product::find(f, consumer).is_some_and(|own| is_simple(&own));
                has_room && own_loops_suit && shares_both_axes && is_simple(product) && nest.extents.len() == 2
            }
            // The read is one region deeper, which must be a branch that cuts out a triangle.
            [_, side] => {
                is_only_loop && shares_both_axes && is_simple(product) && Guard::of(nest, side, row_axis).is_some()
            }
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
        let by_column = nest.along(nest.last_axis());
        let by_row = nest.along(nest.last_axis() - 1);
        let mut has_row_factor = false;
        let mut has_column_factor = false;
        for inst in nested {
            let reads_outer_array = matches!(*f.op(inst), Op::Index { array, .. } if !f.defined_in(array, nest.body));
            if !reads_outer_array || f.region_of(inst) == nest.body {
                continue;
            }
            match (by_row.affects(f, inst), by_column.affects(f, inst)) {
                (true, true) => return false,
                (true, false) => has_row_factor = true,
                (false, true) => has_column_factor = true,
                (false, false) => {}
            }
        }
        has_row_factor && has_column_factor
    }

    /// Whether at `site` the elements of `producer` would be computed one after another, by one lane.
    fn is_sequential(&self, producer: Inst, site: &Site) -> bool {
        let owners = || site.path.iter().filter_map(|&region| self.f.owning_op(region));
        !self.f.is_in_element(producer)
            && owners().any(|op| matches!(op, Op::Loop { .. }))
            && !owners().any(Op::is_parallel)
    }

    /// The most that an element may cost, given that `site` might map many indices to it.
    fn max_cost_at(site: &Site) -> u64 {
        let has_quotient = site.index.iter().any(|subscript| subscript.is_quotient);
        let has_remainder = site.index.iter().any(|subscript| subscript.is_remainder);
        // Either alone repeats elements, but a quotient and a remainder together are a reshape.
        if has_quotient != has_remainder {
            ROUND_TRIP_COST
        } else if site.index.iter().any(|subscript| subscript.is_clamped) {
            MAX_CLAMPED_COST
        } else {
            u64::MAX
        }
    }

    /// An update of an array that `producer` reads, between the producer and the end of its consumer at `site`. Fusing
    /// would keep the old array alive, so that the update could not be made in place.
    fn update_of_source(&self, producer: Inst, site: &Site) -> Option<Inst> {
        let consumer = site.anchor?;
        if self.updates.is_empty() {
            return None;
        }
        let start = self.order[producer.index()];
        let mut end = 0;
        self.f.walk(consumer, &mut |inst| end = self.order[inst.index()]);
        let updates = self.updated_sources[&producer].iter().flat_map(|source| &self.updates[source]).copied();
        updates.filter(|update| (start..=end).contains(&self.order[update.index()])).min()
    }

    /// The indices of the loops on the path to `site`, outermost first.
    fn loop_indices(&self, site: &Site) -> Indices {
        let f = self.f;
        let indices = |&region: &Region| match f.owning_op(region) {
            Some(Op::Loop { .. }) => &f.parameters(region)[..1],
            Some(Op::Scan { shape, finish, .. }) if *finish == region => &f.parameters(region)[..shape.len()],
            _ => f.parameters(region),
        };
        site.path.iter().flat_map(indices).copied().collect()
    }

    /// Whether `site` may read an element many times.
    fn rereads(&self, site: &Site) -> bool {
        let loops = self.loop_indices(site);
        let is_unused = |index: &Value| site.index.iter().all(|subscript| !subscript.any.contains(index));
        let is_indirect = |index: &Value| site.index.iter().all(|subscript| !subscript.computed.contains(index));
        let sums_indices = |subscript: &Pattern| subscript.summed.iter().filter(|at| loops.contains(at)).count() > 1;
        let is_broadcast = loops.iter().any(is_unused);
        let is_gather = loops.last().is_some_and(is_indirect);
        let is_sliding_window = site.index.iter().any(sums_indices);
        is_broadcast || is_gather || is_sliding_window
    }

    /// Whether each read of `producer` is sure to take no element twice, wherever that read ends up.
    fn is_read_once(&self, producer: Inst) -> bool {
        let f = self.f;
        let home = f.region_of(producer);
        self.reads_of(producer).all(|read| {
            let around = f.ancestors(f.region_of(read)).take_while(|&region| region != home);
            let is_repeated = around.filter_map(|region| f.owner(region)).any(|owner| self.repeated.contains(&owner));
            !is_repeated && is_injective(f, read, home)
        })
    }

    fn reads_of(&self, producer: Inst) -> impl Iterator<Item = Inst> {
        self.f.results(producer).iter().filter_map(|result| self.reads.get(result)).flatten().copied()
    }

    /// The distinct sites of `producer`, or `None` if there are more than `MAX_SITES`.
    fn sites_of(&self, producer: Inst) -> Option<Vec<Site>> {
        let f = self.f;
        let mut sites = Vec::new();
        let mut seen = FxHashSet::default();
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

    /// The places inside `home` where the code of `region` ends up, or `None` if there are more than `MAX_SITES`.
    fn contexts(&self, region: Region, home: Region) -> Option<Vec<Context>> {
        let f = self.f;
        let owner = match f.owner(region) {
            Some(owner) if region != home => owner,
            _ => return Some(vec![Context::default()]),
        };
        let outer_contexts = self.contexts(f.region_of(owner), home)?;
        // The body of a producer that fuses goes to each of its sites. Any other region stays where it is.
        let in_place = [Site { index: vec![], path: vec![region], anchor: Some(owner) }];
        let sites = match self.sites.get(&owner) {
            Some(sites) => sites.as_deref()?,
            None => &in_place[..],
        };
        if outer_contexts.len() * sites.len() > MAX_SITES {
            return None;
        }
        let mut contexts = Vec::new();
        for outer in &outer_contexts {
            for site in sites {
                contexts.push(outer.entering(site, f.parameters(region)));
            }
        }
        Some(contexts)
    }
}

impl Context {
    /// The context inside a region with these `parameters`, whose code ends up at `site`.
    fn entering(&self, site: &Site, parameters: &[Value]) -> Context {
        let mut context = self.clone();
        context.site.path.extend(&site.path);
        context.site.anchor = context.site.anchor.or(site.anchor);
        if site.index.is_empty() {
            return context;
        }
        let is_offset = site.index.len() != parameters.len();
        for (axis, &parameter) in parameters.iter().enumerate() {
            let pattern =
                if is_offset { site.index[0].digit(axis, parameters.len()) } else { site.index[axis].clone() };
            context.arguments.push((parameter, pattern));
        }
        context
    }
}
