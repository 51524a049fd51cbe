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
    /// In the reverse of the program's order.
    pub producers: Vec<Inst>,
    /// In the order of `producers`, so the links by which a member is read come before those by which it reads.
    pub links: Vec<Link>,
    /// How many outer axes the members share. On those, each reads only at its own index.
    pub shared_axes: usize,
    /// Whether the next axis is cut into tiles.
    pub is_tiled: bool,
}

/// How a group would be divided. The fields are as in [`Group`].
struct Division {
    shared_axes: usize,
    is_tiled: bool,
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
    /// The axis after the shared ones may also be cut into tiles.
    Tiles,
}

pub struct Finder<'a> {
    pub f: &'a Function,
    pub intervals: &'a Intervals,
    pub processor: &'a Processor,
    pub grain: Grain,
}

impl Finder<'_> {
    /// All the groups of the function, keyed by their consumers.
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
        let f = self.f;
        let users = users(f, region);
        let mut consumer_of: FxHashMap<Inst, Inst> = FxHashMap::default();
        let mut product_counts: FxHashMap<Inst, usize> = FxHashMap::default();
        for &producer in f.insts(region).iter().rev().filter(|&&inst| Nest::of_generate(f, inst).is_some()) {
            // A producer that the region yields is needed whole.
            let uses = f.results(producer).iter().filter_map(|result| users.get(result)).flatten();
            let Some(mut readers) = uses.copied().collect::<Option<Vec<Inst>>>() else { continue };
            readers.sort_unstable();
            readers.dedup();

            // All the readers must be one consumer, or have moved into it.
            let mut consumers = readers.iter().map(|reader| *consumer_of.get(reader).unwrap_or(reader));
            let Some(consumer) = consumers.next() else { continue };
            if consumers.any(|other| other != consumer) {
                continue;
            }
            let product_count = product_counts.entry(consumer).or_default();
            if *product_count >= MAX_PRODUCTS {
                groups.remove(&consumer);
                consumer_of.insert(producer, consumer);
                continue;
            }

            let links: Option<Vec<Link>> = readers.iter().map(|&reader| Link::of(f, producer, reader)).collect();
            let Some(links) = links else { continue };
            if update_between(f, producer, consumer) {
                continue;
            }
            let earlier_links = groups.get(&consumer).map_or(&[][..], |group| &group.links);
            let all_links: Vec<&Link> = earlier_links.iter().chain(&links).collect();
            let Some(Division { shared_axes, is_tiled }) = self.division(&all_links) else { continue };

            let group =
                groups.entry(consumer).or_insert(Group { producers: vec![], links: vec![], shared_axes, is_tiled });
            group.shared_axes = shared_axes;
            group.is_tiled = is_tiled;
            group.producers.push(producer);
            group.links.extend(links);
            if Product::find(f, producer).is_some() {
                *product_count += 1;
            }
            consumer_of.insert(producer, consumer);
        }
    }

    /// How a group with these links would be divided, or `None` if it should not be a group.
    fn division(&self, links: &[&Link]) -> Option<Division> {
        let f = self.f;
        let members: FxHashSet<Inst> = links.iter().flat_map(|link| [link.producer, link.reader]).collect();
        let members: Vec<Nest> = members.into_iter().filter_map(|member| Nest::of(f, member)).collect();
        let mut shared_axes = links.iter().map(|link| link.shared_axes(f)).min()?;
        let mut has_product = false;
        for member in &members {
            // A product needs many rows at a time, so its innermost row axis can't be shared.
            if let Some(product) = Product::find(f, member.inst)
                && let Some(&row_axis) = product.row_axes.last()
            {
                shared_axes = shared_axes.min(row_axis);
                has_product = true;
            }
        }
        let is_in_rows = self.is_in_rows(links, shared_axes);
        if self.grain == Grain::Rows {
            return (is_in_rows && !has_product).then_some(Division { shared_axes, is_tiled: false });
        }

        let tiled_axis = shared_axes;
        let can_tile = |member: &Nest| {
            if member.extents.len() <= tiled_axis || f.contains(member.inst, &Op::is_observable) {
                return false;
            }
            let tiles_product_rows =
                Product::find(f, member.inst).is_some_and(|product| product.row_axes.contains(&tiled_axis));
            tiles_product_rows || reads_by_rows(*member, tiled_axis)
        };
        // Tiles compute only the rows that are read, so they could skip a producer's check.
        let can_read_from_tile = |link: &&Link| {
            link.reach(f, self.intervals, tiled_axis).is_some() && !has_essential_check(f, link.producer)
        };
        let is_tiled = members.iter().all(can_tile) && links.iter().all(can_read_from_tile);
        (is_tiled || is_in_rows).then_some(Division { shared_axes, is_tiled })
    }

    /// Whether each member works on a row at each index of the shared axes, or else finishes the totals of rows, as the
    /// division of a mean does. Other plain maps are left to `merge_loops`.
    fn is_in_rows(&self, links: &[&Link], shared_axes: usize) -> bool {
        let f = self.f;
        if shared_axes == 0 {
            return false;
        }
        let has_rows = |member: Nest| {
            member.extents.len() > shared_axes
                || member.yields_rows()
                || f.region_contains(member.body, &Op::is_parallel)
        };
        let finishes_rows = |member: Nest| {
            let sources = f.free_values(member.inst).into_iter().filter_map(|value| f.producer(value));
            let mut sources = sources.filter_map(|source| Nest::of_generate(f, source));
            links.iter().any(|link| link.producer == member.inst)
                && sources.any(|source| source.extents == member.extents && source.has_loops())
        };
        let members = links.iter().flat_map(|link| [link.producer, link.reader]);
        let mut members = members.filter_map(|inst| Nest::of(f, inst));
        members.all(|member| (has_rows(member) || finishes_rows(member)) && reads_by_rows(member, 0))
    }

    /// Whether the producers may store more than fits in a tile, and are worth keeping in the cache.
    fn is_large(&self, links: &[&Link], shared_axes: usize) -> bool {
        let f = self.f;
        let may_exceed_tile = |array: Value| match f.constant_size(&f.shape(array)[shared_axes..]) {
            Some(size) => size.saturating_mul(f.scalar(array).bytes() as i64) > self.processor.tile_bytes(),
            None => true,
        };
        // A vector that stands beside a matrix is small, so only the arrays of the greatest rank count.
        let reader_ranks = links.iter().flat_map(|link| f.results(link.reader)).map(|&array| f.rank(array));
        let greatest_rank = reader_ranks.max().unwrap_or(0);
        let has_product = links.iter().any(|link| Product::find(f, link.producer).is_some());
        let counts = |array: Value| has_product || f.rank(array) >= greatest_rank;
        let mut stored = links.iter().flat_map(|link| f.results(link.producer));
        stored.any(|&array| may_exceed_tile(array) && counts(array))
    }
}

/// Whether no read has the index of `axis` on a later axis. A fold down columns is better left to walk whole rows.
fn reads_by_rows(member: Nest, axis: usize) -> bool {
    let own_index = member.indices[axis];
    let reads_column =
        |op: &Op| matches!(op, Op::Index { index, .. } if index.iter().skip(axis + 1).any(|&at| at == own_index));
    !member.f.region_contains(member.body, &reads_column)
}

impl Link {
    /// Returns `None` unless `reader` is a `Generate` that only reads the producer, with a subscript for each axis.
    fn of(f: &Function, producer: Inst, reader: Inst) -> Option<Link> {
        Nest::of_generate(f, reader)?;
        let arrays = f.results(producer);
        let mut reads = Vec::new();
        let mut has_other_use = false;
        f.walk(reader, &mut |inst| match f.op(inst) {
            Op::Index { array, index } if arrays.contains(array) => {
                has_other_use |= index.len() != f.rank(*array);
                reads.push(index.clone());
            }
            _ => has_other_use |= used_whole(f, inst).any(|array| arrays.contains(&array)),
        });
        if has_other_use { None } else { Some(Link { producer, reader, reads }) }
    }

    /// On how many outer axes the reader reads only at its own index.
    fn shared_axes(&self, f: &Function) -> usize {
        let [producer, reader] = [self.producer, self.reader].map(|inst| Nest::of(f, inst).expect("both are nests"));
        let common_prefix = |a: &[Value], b: &[Value]| a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let mut shared_axes = common_prefix(producer.extents, reader.extents);
        for read in &self.reads {
            shared_axes = shared_axes.min(common_prefix(read, reader.indices));
        }
        shared_axes
    }

    /// For each read, the least and the greatest distance from the reader's own index on `axis`. A clamp to the
    /// producer's extent is ignored. Returns `None` if some read does not move in step with that index.
    pub fn reach(&self, f: &Function, intervals: &Intervals, axis: usize) -> Option<Vec<Footprint>> {
        let reader = Nest::of(f, self.reader)?;
        let extent = f.shape(f.results(self.producer)[0])[axis];
        let mut footprints = Vec::new();
        for read in &self.reads {
            let subscript = unclamped(f, read[axis], extent);
            let (stride, offset) = Polynomial::of(f, subscript).linear_in(reader.indices[axis])?;
            if stride.as_number() != Some(1) || !intervals.is_far_from_overflow(subscript) {
                return None;
            }
            footprints.push(Footprint::of(f, intervals, &offset, &|atom| f.defined_in(atom, reader.body))?);
        }
        Some(footprints)
    }
}
