//! Finds the stored producers that can be computed a part at a time, inside the one consumer that needs them.

use crate::analysis::access::{Footprint, unclamped};
use crate::analysis::{Intervals, Polynomial, has_essential_check, used_whole};
use crate::ir::{Function, Inst, Op, Region, Value};
use crate::passes::uses::{regions, update_between, users};
use crate::schedule::{Nest, Processor, Product};
use rustc_hash::{FxHashMap, FxHashSet};

/// A longer chain of matrix products is left in stages. Each tile would go through the weights of them all, which pushes
/// its rows out of the cache, and as kernels of their own, equal stages share their code.
const MAX_PRODUCTS: usize = 6;

/// A consumer, and the producers that move into it.
pub struct Group {
    /// From the last to the first.
    pub producers: Vec<Inst>,
    pub links: Vec<Link>,
    /// How many outer axes they share. On those, each reads only at its own index.
    pub shared_axes: usize,
    /// Whether the next axis is cut into tiles.
    pub is_tiled: bool,
}

/// How one member of a group reads another.
pub struct Link {
    pub producer: Inst,
    pub reader: Inst,
    /// The subscripts of each read.
    reads: Vec<Vec<Value>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grain {
    /// Only whole rows are shared, and no matrix product takes part.
    Rows,
    Tiles,
}

pub struct Finder<'a> {
    pub f: &'a Function,
    pub intervals: &'a Intervals,
    pub processor: &'a Processor,
    pub grain: Grain,
}

impl Finder<'_> {
    /// By their consumers.
    pub fn groups(&self) -> FxHashMap<Inst, Group> {
        let mut groups: FxHashMap<Inst, Group> = FxHashMap::default();
        for region in regions(self.f).into_iter().filter(|&region| !self.f.in_parallel(region)) {
            self.find_in(region, &mut groups);
        }
        // A small producer joins a group for the sake of those before it, so only a whole group can be judged.
        groups.retain(|&consumer, group| {
            let links: Vec<&Link> = group.links.iter().collect();
            let pays = self.is_large(&links, group.shared_axes);
            group.is_tiled &= self.processor.decides(consumer, "tile", pays);
            group.is_tiled || self.is_in_rows(&links, group.shared_axes)
        });
        groups
    }

    fn find_in(&self, region: Region, groups: &mut FxHashMap<Inst, Group>) {
        let (f, users) = (self.f, users(self.f, region));
        let mut consumer_of: FxHashMap<Inst, Inst> = FxHashMap::default();
        let mut products_before: FxHashMap<Inst, usize> = FxHashMap::default();
        for &producer in f.insts(region).iter().rev().filter(|&&inst| Nest::of_generate(f, inst).is_some()) {
            let uses = f.results(producer).iter().filter_map(|result| users.get(result)).flatten();
            let Some(mut readers) = uses.copied().collect::<Option<Vec<Inst>>>() else { continue };
            readers.sort_unstable();
            readers.dedup();
            let consumers: FxHashSet<Inst> =
                readers.iter().map(|reader| *consumer_of.get(reader).unwrap_or(reader)).collect();
            let [consumer] = consumers.into_iter().collect::<Vec<_>>()[..] else { continue };
            let products = products_before.entry(consumer).or_default();
            if *products >= MAX_PRODUCTS {
                groups.remove(&consumer);
                consumer_of.insert(producer, consumer);
                continue;
            }
            let links: Option<Vec<Link>> = readers.iter().map(|&reader| Link::of(f, producer, reader)).collect();
            let Some(links) = links.filter(|_| !update_between(f, producer, consumer)) else { continue };
            let earlier = groups.get(&consumer).map_or(&[][..], |group| &group.links);
            let Some((shared_axes, is_tiled)) = self.sharing(&earlier.iter().chain(&links).collect::<Vec<_>>()) else {
                continue;
            };
            let group =
                groups.entry(consumer).or_insert(Group { producers: vec![], links: vec![], shared_axes, is_tiled });
            (group.shared_axes, group.is_tiled) = (shared_axes, is_tiled);
            group.producers.push(producer);
            *products += usize::from(Product::find(f, producer).is_some());
            group.links.extend(links);
            consumer_of.insert(producer, consumer);
        }
    }

    /// How many axes a group with these links would share, and whether it would tile the next. `None` if it should not
    /// be a group.
    fn sharing(&self, links: &[&Link]) -> Option<(usize, bool)> {
        let f = self.f;
        let members: FxHashSet<Inst> = links.iter().flat_map(|link| [link.producer, link.reader]).collect();
        let members: Vec<Nest> = members.into_iter().filter_map(|member| Nest::of(f, member)).collect();
        let mut axes = links.iter().map(|link| link.shared_axes(f)).min()?;
        // A product needs many rows at a time.
        let last_rows: Vec<usize> =
            members.iter().filter_map(|member| Product::find(f, member.inst)?.row_axes.last().copied()).collect();
        axes = last_rows.iter().fold(axes, |axes, &row_axis| axes.min(row_axis));
        let is_in_rows = self.is_in_rows(links, axes);
        if self.grain == Grain::Rows {
            return (is_in_rows && last_rows.is_empty()).then_some((axes, false));
        }
        let can_tile = |member: &Nest| {
            let is_product = Product::find(f, member.inst).is_some_and(|product| product.row_axes.contains(&axes));
            let is_observable = f.contains(member.inst, &Op::is_observable);
            member.extents.len() > axes && (is_product || reads_by_rows(*member, axes)) && !is_observable
        };
        let is_tiled = members.iter().all(can_tile)
            && links
                .iter()
                .all(|link| link.reach(f, self.intervals, axes).is_some() && !has_essential_check(f, link.producer));
        (is_tiled || is_in_rows).then_some((axes, is_tiled))
    }

    /// Whether the members each have a row to make or to read at an index of the shared axes, or finish what such a one
    /// has reduced, as a mean does. Other plain maps are left to `merge_loops`.
    fn is_in_rows(&self, links: &[&Link], axes: usize) -> bool {
        let f = self.f;
        let has_rows = |member: Nest| {
            member.extents.len() > axes || member.yields_rows() || f.region_contains(member.body, &Op::is_parallel)
        };
        let finishes_rows = |member: Nest| {
            let sources = f.free_values(member.inst).into_iter().filter_map(|value| f.producer(value));
            let mut sources = sources.filter_map(|source| Nest::of_generate(f, source));
            links.iter().any(|link| link.producer == member.inst)
                && sources.any(|source| source.extents == member.extents && source.has_loops())
        };
        let members = links.iter().flat_map(|link| [link.producer, link.reader]);
        axes > 0
            && members
                .filter_map(|inst| Nest::of(f, inst))
                .all(|member| (has_rows(member) || finishes_rows(member)) && reads_by_rows(member, 0))
    }

    /// Whether the producers may store more than fits in a tile, and are worth keeping in the cache.
    fn is_large(&self, links: &[&Link], axes: usize) -> bool {
        let f = self.f;
        let may_be_large = |&array: &Value| {
            let bytes = f
                .constant_size(&f.shape(array)[axes..])
                .map(|size| size.saturating_mul(f.scalar(array).bytes() as i64));
            bytes.is_none_or(|bytes| bytes > self.processor.tile_bytes())
        };
        // A vector that stands beside a matrix is small.
        let most_axes = links.iter().flat_map(|link| f.results(link.reader)).map(|&array| f.rank(array)).max();
        let stored = links.iter().flat_map(|link| f.results(link.producer));
        let has_product = links.iter().any(|link| Product::find(f, link.producer).is_some());
        stored.into_iter().any(|array| may_be_large(array) && (Some(f.rank(*array)) >= most_axes || has_product))
    }
}

/// Whether `axis` is nowhere the inner axis of a read. A fold down columns is better left to walk whole rows.
fn reads_by_rows(member: Nest, axis: usize) -> bool {
    let own = member.indices[axis];
    !member.f.region_contains(
        member.body,
        &|op| matches!(op, Op::Index { index, .. } if index.iter().skip(axis + 1).any(|&subscript| subscript == own)),
    )
}

impl Link {
    /// `None` if `reader` is no `Generate`, or has another use for the producer than to read it by axes.
    fn of(f: &Function, producer: Inst, reader: Inst) -> Option<Link> {
        let (arrays, mut reads) = (f.results(producer), Some(Vec::new()));
        Nest::of_generate(f, reader)?;
        f.walk(reader, &mut |inst| match f.op(inst) {
            Op::Index { array, index } if arrays.contains(array) && index.len() == f.rank(*array) => {
                reads.iter_mut().for_each(|reads| reads.push(index.clone()))
            }
            Op::Index { array, .. } if arrays.contains(array) => reads = None,
            _ if used_whole(f, inst).any(|array| arrays.contains(&array)) => reads = None,
            _ => {}
        });
        Some(Link { producer, reader, reads: reads? })
    }

    /// On how many outer axes the reader reads only at its own index.
    fn shared_axes(&self, f: &Function) -> usize {
        let [made, reader] = [self.producer, self.reader].map(|inst| Nest::of(f, inst).expect("both are nests"));
        let common = |a: &[Value], b: &[Value]| a.iter().zip(b).take_while(|(a, b)| a == b).count();
        self.reads
            .iter()
            .map(|read| common(read, reader.indices))
            .fold(common(made.extents, reader.extents), usize::min)
    }

    /// For each read, how far from the reader's own index on `axis` it reaches, clamps to the producer aside.
    pub fn reach(&self, f: &Function, intervals: &Intervals, axis: usize) -> Option<Vec<Footprint>> {
        let reader = Nest::of(f, self.reader)?;
        let extent = f.shape(f.results(self.producer)[0])[axis];
        let reach = |read: &Vec<Value>| {
            let subscript = unclamped(f, read[axis], extent);
            let (stride, offset) = Polynomial::of(f, subscript).linear_in(reader.indices[axis])?;
            (stride.as_number() == Some(1) && intervals.is_far_from_overflow(subscript)).then_some(())?;
            Footprint::of(f, intervals, &offset, &|atom| f.defined_in(atom, reader.body))
        };
        self.reads.iter().map(reach).collect()
    }
}
