//! Carries an index through a reshape, dividing only among the axes that the reshape splits or joins.
//!
//! With `a` of shape `[k, m, n]`:
//!
//! ```text
//! generate([k, m * n], |i, j| a[i * m * n + j])    =>    generate([k, m * n], |i, j| a[i, j / n, j % n])
//! ```

use crate::analysis::Polynomial;
use crate::ir::{Function, Inst, Op, Value};
use crate::passes::rewrite::Rewriter;

/// A read by the row-major offset of the index of the `Generate` that it is in.
pub struct Reshape<'a> {
    /// Runs of axes with as many elements on both sides, the outermost first.
    groups: Vec<Group<'a>>,
}

struct Group<'a> {
    /// The indices and the extents of the `Generate`, on these axes.
    index: &'a [Value],
    extents: &'a [Value],
    /// The matching extents of the array that is read.
    source_extents: &'a [Value],
}

impl<'a> Reshape<'a> {
    pub fn of(f: &'a Function, read: Inst) -> Option<Self> {
        let Op::Index { array, index } = f.op(read) else { return None };
        let region = f.region_of(read);
        let Op::Generate { shape, .. } = f.owning_op(region)? else { return None };
        let mut own_index = f.parameters(region);
        let mut extents = &shape[..];
        let mut source_extents = f.shape(*array);
        let is_offset = index.len() != source_extents.len();
        if !is_offset || Polynomial::of(f, index[0]) != Polynomial::row_major(f, own_index, extents) {
            return None;
        }
        let size = |extents: &[Value]| {
            extents.iter().fold(Polynomial::number(1), |size, &extent| size.times(&Polynomial::of_factors(f, extent)))
        };
        let mut groups = Vec::new();
        while !source_extents.is_empty() {
            // Split off the fewest inner axes of each that have as many elements. The outermost axes take what is left.
            let source_axes = 1..source_extents.len();
            let mut splits = (1..extents.len()).rev().flat_map(|a| source_axes.clone().rev().map(move |b| (a, b)));
            let (axis, source_axis) =
                splits.find(|&(a, b)| size(&extents[a..]) == size(&source_extents[b..])).unwrap_or((0, 0));
            let group = Group {
                index: &own_index[axis..],
                extents: &extents[axis..],
                source_extents: &source_extents[source_axis..],
            };
            groups.insert(0, group);
            own_index = &own_index[..axis];
            extents = &extents[..axis];
            source_extents = &source_extents[..source_axis];
        }
        Some(Reshape { groups })
    }

    pub fn needs_division(&self) -> bool {
        self.groups.iter().any(|group| group.source_extents.len() > 1)
    }

    /// The index of the element that is read, with a subscript for each axis.
    pub fn index(&self, r: &mut Rewriter) -> Vec<Value> {
        let mut index = Vec::new();
        for group in &self.groups {
            let own_index = r.get_all(group.index);
            let extents = r.get_all(group.extents);
            let source_extents = r.get_all(group.source_extents);
            let offset = r.b.offset(&own_index, &extents);
            index.extend(r.b.unflatten(offset, &source_extents));
        }
        index
    }
}
