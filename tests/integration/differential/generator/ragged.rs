//! Vectors whose length depends on the element, through each operation that must store them.

use super::scope::Block;
use super::types::{Kind, Type};
use super::{Generator, Production, require};
use accel::ir::Scalar;

pub const PRODUCTIONS: &[(usize, Production)] = &[(10, folded_segments), (4, padded_rows), (4, joined_segments)];

/// A vector that has a name, and a bound on its length.
struct Segment {
    name: String,
    ty: Type,
    most: usize,
}

impl Generator {
    /// A part of an array of `most` elements, taken through a few operations.
    fn segment(&mut self, ty: Type, most: usize) -> Segment {
        let whole = self.hoisted(|g| g.value_of(ty, &[most]));
        let [first, second] = [(); 2].map(|()| format!("i64({})", self.index(most + 1)));
        let name = self.name("t");
        self.statement(format!("let {name} = {whole}[min({first}, {second})..max({first}, {second})];"));
        let mut segment = Segment { name, ty, most };
        for _ in 0..=self.choose.below(3) {
            let (expression, most) = self.transformed(&segment);
            segment = Segment { name: self.name("t"), ty, most };
            self.statement(format!("let {} = {expression};", segment.name));
        }
        segment
    }

    /// An expression of the segment, and a bound on its length.
    fn transformed(&mut self, segment: &Segment) -> (String, usize) {
        let Segment { name: v, ty, most } = segment;
        let (element, vector) = (Kind::new(*ty, &[]), Kind::new(*ty, &[*most]));
        let expression = match self.choose.below(10) {
            0 if ty.is_ordered() => format!("sort({v})"),
            1 => format!("sort_by_key(iota(size({v})) * 5 % 3, {v}).1"),
            2 => {
                let x = self.variable(&element);
                format!("filter({}, {v})", self.closure(*most, vec![x], |g| g.value_of(Scalar::Bool, &[])))
            }
            3 => {
                let operator = self.operator(*ty, *most);
                let scan = self.choose.pick(&["scanl1", "scanr1"]);
                format!("{scan}({}, {})", operator.function, operator.confine(&vector, v))
            }
            4 => {
                let operator = self.commutative_operator(*ty, *most + 1);
                let confined = operator.confine(&vector, v);
                format!("permute({}, {confined}, iota(size({v})) / 3, {confined})", operator.function)
            }
            5 if self.fits(&[2, *most]) => return (format!("concat(reverse({v}), compute({v}))"), 2 * most),
            6 => format!("stencil(|x| x[-2], {}, {v})", self.choose.pick(&["Clamp", "Wrap", "Mirror"])),
            7 => format!("if {} {{ {v} }} else {{ drop(1, {v}) }}", self.value_of(Scalar::Bool, &[])),
            8 if self.fits(&[3, *most]) => self.changed_in_a_loop(segment),
            _ => format!("scatter({v}, reverse(iota(size({v}))), {v}, iota(size({v})) % 3 != 1)"),
        };
        (expression, *most)
    }

    fn changed_in_a_loop(&mut self, segment: &Segment) -> String {
        self.block(Block::branch(), |g| {
            let (local, k) = (g.name("t"), g.name("t"));
            g.statement(format!("var {local} = {};", segment.name));
            let body = g.block(Block::loop_body(3, vec![]), |g| match g.choose.below(3) {
                0 => format!("if {k} < size({local}) {{ {local}[{k}] = {}; }}", g.value_of(segment.ty, &[])),
                1 => format!("{local}[..size({local}) / 2] = reverse({local})[..size({local}) / 2];"),
                _ => format!("{local} = compact(iota(size({local})) % 4 != {k}, reverse({local}));"),
            });
            g.statement(format!("for {k} in 0..3 {body}"));
            local
        })
    }
}

fn folded_segments(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let most = g.any_extent(&kind.shape)?;
    let fold = g.index_closure(&kind.shape, |g| {
        let segment = g.segment(kind.ty, most);
        g.fold_vector(kind.ty, segment.most, segment.name)
    });
    Some(format!("generate({}, {fold})", g.shape(&kind.shape)))
}

/// Only the run can tell that the rows have one length.
fn padded_rows(g: &mut Generator, kind: &Kind) -> Option<String> {
    let &[rows, columns] = &kind.shape[..] else { return None };
    // Where no row is computed, the result has no columns.
    require(rows > 0 && !g.may_be_in_empty_generate())?;
    let row = g.index_closure(&[rows], |g| {
        let (segment, padding) = (g.segment(kind.ty, columns), g.leaf(&Kind::new(kind.ty, &[columns])));
        format!("take({}, concat({}, {padding}))", g.extent(columns), segment.name)
    });
    Some(format!("generate({}, {row})", g.extent(rows)))
}

fn joined_segments(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.rank() == 1 && !g.in_element_function())?;
    let count = g.any_extent(&[2])?;
    let most = g.any_extent(&[2, count])?;
    let part = g.index_closure(&[count], |g| g.segment(kind.ty, most).name);
    let (count, length) = (g.extent(count), g.extent(kind.size()));
    Some(format!("take({length}, concat(flat_map({part}, iota({count})).0, {}))", g.leaf(kind)))
}
