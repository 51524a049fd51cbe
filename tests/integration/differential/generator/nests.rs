//! Loop nests over numbers, in the many ways that people spell products, convolutions and gathers.

use super::operators::small;
use super::types::{Kind, Type};
use super::{Generator, Production, list, require};
use accel::ir::Scalar;

pub const PRODUCTIONS: &[(usize, Production)] = &[
    (2, accumulated_product),
    (1, product_in_loops),
    (1, two_products),
    (1, two_contracted_axes),
    (1, batched_product),
    (1, triangular_product),
    (1, image_to_columns),
    (1, row_at_a_time),
    (1, against_totals),
    (2, window),
    (1, planes),
    (2, gathered_sum),
];

/// Around the sizes of register blocks and of the blocks of a sum. Sums of so many small products are exact.
const INNER_EXTENTS: [usize; 11] = [3, 1, 0, 2, 4, 7, 16, 17, 33, 130, 300];

/// A matrix that may be stored transposed.
struct Matrix {
    name: String,
    is_transposed: bool,
}

impl Matrix {
    fn at(&self, row: &str, column: &str) -> String {
        let (first, second) = if self.is_transposed { (column, row) } else { (row, column) };
        format!("{}[{first}, {second}]", self.name)
    }
}

/// Whether sums of small products of that type are exact.
pub fn has_exact_products(ty: Type) -> bool {
    !matches!(ty, Type::Pair(_)) && !matches!(ty.part(), Scalar::Bool | Scalar::F16)
}

fn matrix_shape(kind: &Kind) -> Option<[usize; 2]> {
    require(has_exact_products(kind.ty))?;
    kind.shape[..].try_into().ok()
}

impl Generator {
    /// The extent of a loop that runs for each index of `shape`, if there is room for one.
    pub fn inner_extent(&mut self, shape: &[usize]) -> Option<usize> {
        let preferred = self.choose.pick(&INNER_EXTENTS);
        [preferred, 17, 4, 2].into_iter().find(|&extent| extent <= preferred && self.fits(&[shape, &[extent]].concat()))
    }

    pub fn counters<const N: usize>(&mut self) -> [String; N] {
        [(); N].map(|()| self.name("k_"))
    }

    /// A value whose products, and their sums, don't round.
    pub fn factor(&mut self, ty: Type, shape: &[usize]) -> String {
        let kind = Kind::new(ty, shape);
        let value = self.value(&kind);
        if !ty.part().is_float() {
            return value;
        }
        let confined = small(&kind, &value);
        let is_stored = kind.is_array() && !self.choose.one_in(3);
        self.bind(&kind, if is_stored { format!("compute({confined})") } else { confined })
    }

    /// A value for products that a loop adds up in order. They may round, unless they may also fuse with the sum.
    fn ordered_factor(&mut self, ty: Type, shape: &[usize]) -> String {
        if self.is_strict { self.value_of(ty, shape) } else { self.factor(ty, shape) }
    }

    fn matrix(
        &mut self,
        ty: Type,
        [rows, columns]: [usize; 2],
        make: fn(&mut Self, Type, &[usize]) -> String,
    ) -> Matrix {
        let is_transposed = self.choose.one_in(2);
        Matrix { name: make(self, ty, &if is_transposed { [columns, rows] } else { [rows, columns] }), is_transposed }
    }

    /// Element `[i, j]` of a product of two new matrices, as a fold.
    fn dot(&mut self, ty: Type, [m, n, depth]: [usize; 3], [i, j]: &[String; 2]) -> String {
        let [a, b] = [[m, depth], [depth, n]].map(|shape| self.matrix(ty, shape, Self::factor));
        if self.choose.one_in(2) {
            let [k] = self.counters();
            return format!("sum(generate({}, |{k}| {} * {}))", self.extent(depth), a.at(i, &k), b.at(&k, j));
        }
        format!("sum({} * {})", a.at(i, ".."), b.at("..", j))
    }

    /// The numbers below `extent`, or those of them that `bound` chooses, in either order.
    fn inner_range(&mut self, extent: usize, bound: &str) -> String {
        let n = self.extent(extent);
        match self.choose.below(8) {
            0..=3 => format!("0..{n}"),
            4 => format!("{n} - 1..-1 by -1"),
            5 => format!("0..min({bound} + 1, {n})"),
            6 => format!("{bound}..{n}"),
            _ => format!("1..{n} by 2"),
        }
    }

    fn triangle(&mut self, [i, j]: &[String; 2]) -> String {
        let guards = ["$j <= $i", "$j < $i", "$i <= $j", "$j > $i + 2", "$i + $j < 9", "abs($i - $j) <= 2", "$i != $j"];
        self.choose.pick(&guards).replace("$i", i).replace("$j", j)
    }

    /// An input of indices below `extent`, in one of the types that gathers treat differently.
    fn gather_indices(&mut self, shape: &[usize], extent: usize) -> String {
        let ty = self.choose.pick(&[Scalar::I64, Scalar::U32, Scalar::I32, Scalar::U64]);
        let indices = self.some_indices(shape.iter().product(), extent);
        self.input_of(ty, shape, &indices)
    }
}

fn accumulated_product(g: &mut Generator, kind: &Kind) -> Option<String> {
    let [m, n] = matrix_shape(kind)?;
    let (depth, [i, j, k], total) = (g.inner_extent(&kind.shape)?, g.counters(), g.name("t"));
    let [a, b] = [[m, depth], [depth, n]].map(|shape| g.matrix(kind.ty, shape, Generator::ordered_factor));
    let first = if g.choose.one_in(2) { format!("{}[{i}, {j}]", g.value(kind)) } else { g.value(&kind.element()) };
    let bound = g.choose.pick(&[&i, &j]);
    let (range, operator) = (g.inner_range(depth, bound), g.choose.pick(&["+=", "+=", "-="]));
    let step = format!("{total} {operator} {} * {};", a.at(&i, &k), b.at(&k, &j));
    let body = format!("{{ var {total} = {first}; for {k} in {range} {{ {step} }} {total} }}");
    Some(format!("generate({}, |{i}, {j}| {body})", g.shape(&kind.shape)))
}

/// As in C, with the three loops in any order.
fn product_in_loops(g: &mut Generator, kind: &Kind) -> Option<String> {
    let [m, n] = matrix_shape(kind)?;
    let (depth, index, product) = (g.inner_extent(&kind.shape)?, g.counters(), g.name("t"));
    let [a, b] = [[m, depth], [depth, n]].map(|shape| g.matrix(kind.ty, shape, Generator::ordered_factor));
    let [i, j, k] = &index;
    let mut nest = format!("{product}[{i}, {j}] += {} * {};", a.at(i, k), b.at(k, j));
    let order = g.choose.pick(&[[0, 1, 2], [0, 2, 1], [2, 0, 1], [1, 0, 2], [1, 2, 0], [2, 1, 0]]);
    for place in (0..3).rev() {
        let bound = if place > 0 { &index[order[place - 1]] } else { "1" };
        let range = g.inner_range([m, n, depth][order[place]], bound);
        nest = format!("for {} in {range} {{ {nest} }}", index[order[place]]);
    }
    Some(format!("{{ var {product} = {}; {nest} {product} }}", g.steady_value(kind)))
}

fn two_products(g: &mut Generator, kind: &Kind) -> Option<String> {
    let ([m, n], index) = (matrix_shape(kind)?, g.counters());
    let depth = g.inner_extent(&[m, n, 2])?;
    let other_depth = if g.choose.one_in(2) { g.inner_extent(&[m, n, 2])? } else { depth };
    let [first, second] = [depth, other_depth].map(|depth| g.dot(kind.ty, [m, n, depth], &index));
    let operator = g.choose.pick(&["+", "-"]);
    Some(format!("generate({}, |{}| {first} {operator} {second})", g.shape(&kind.shape), list(&index)))
}

fn two_contracted_axes(g: &mut Generator, kind: &Kind) -> Option<String> {
    let ([m, n], [i, j, p, q]) = (matrix_shape(kind)?, g.counters());
    let outer = g.inner_extent(&[m, n])?.min(17);
    let inner = g.inner_extent(&[m, n, outer])?;
    let (a, b) = (g.factor(kind.ty, &[m, outer, inner]), g.factor(kind.ty, &[outer, inner, n]));
    let (term, outer, inner) = (format!("{a}[{i}, {p}, {q}] * {b}[{p}, {q}, {j}]"), g.extent(outer), g.extent(inner));
    let total = match g.choose.below(4) {
        0 => format!("fold_all(+, 0, {a}[{i}] * {b}[.., .., {j}])"),
        1 => format!("sum(sum({a}[{i}] * {b}[.., .., {j}]))"),
        2 => format!("fold_all(+, 0, generate(({inner}, {outer}), |{q}, {p}| {term}))"),
        _ => format!("sum(generate({outer}, |{p}| sum(generate({inner}, |{q}| {term}))))"),
    };
    Some(format!("generate({}, |{i}, {j}| {total})", g.shape(&kind.shape)))
}

fn batched_product(g: &mut Generator, kind: &Kind) -> Option<String> {
    let &[batch, m, n] = &kind.shape[..] else { return None };
    require(has_exact_products(kind.ty))?;
    let (depth, [h, i, j]) = (g.inner_extent(&kind.shape)?, g.counters());
    let a = g.factor(kind.ty, &[batch, m, depth]);
    let b = match g.choose.one_in(2) {
        true => g.factor(kind.ty, &[depth, n]),
        false => format!("{}[{h}]", g.factor(kind.ty, &[batch, depth, n])),
    };
    Some(match g.choose.one_in(2) {
        true => format!("generate({}, |{h}| matmul({a}[{h}], {b}))", g.extent(batch)),
        false => format!("generate({}, |{h}, {i}, {j}| sum({a}[{h}, {i}] * {b}[.., {j}]))", g.shape(&kind.shape)),
    })
}

fn triangular_product(g: &mut Generator, kind: &Kind) -> Option<String> {
    let ([m, n], index) = (matrix_shape(kind)?, g.counters());
    let (depth, [i, j]) = (g.inner_extent(&kind.shape)?, &index);
    let element = if g.choose.one_in(3) {
        let [a, b] = [[m, depth], [depth, n]].map(|shape| g.matrix(kind.ty, shape, Generator::factor));
        let cut = format!("min({}, {})", g.choose.pick(&[i, j]), g.extent(depth));
        let range = if g.choose.one_in(2) { format!("{cut}..") } else { format!("..{cut}") };
        format!("sum({} * {})", a.at(i, &range), b.at(&range, j))
    } else {
        let (guard, dot) = (g.triangle(&index), g.dot(kind.ty, [m, n, depth], &index));
        format!("if {guard} {{ {dot} }} else {{ {}[{i}, {j}] }}", g.value(kind))
    };
    Some(format!("generate({}, |{i}, {j}| {element})", g.shape(&kind.shape)))
}

/// A convolution as a product with a matrix of patches, whose indices are quotients and remainders.
fn image_to_columns(g: &mut Generator, kind: &Kind) -> Option<String> {
    let ([filters, pixels], [p, q]) = (matrix_shape(kind)?, g.counters());
    let (side, channels, stride) = (g.choose.pick(&[3, 2, 1]), g.choose.pick(&[1, 2, 3]), g.choose.pick(&[1, 1, 2]));
    let depth = channels * side * side;
    require(pixels > 0 && g.fits(&[filters, pixels, depth]))?;
    let width = g.choose.pick(&(1..=pixels).rev().filter(|&width| pixels.is_multiple_of(width)).collect::<Vec<_>>());
    let [rows, columns] = [pixels / width, width].map(|extent| (extent - 1) * stride + side);
    let (weights, image) = (g.factor(kind.ty, &[filters, depth]), g.factor(kind.ty, &[channels, rows, columns]));
    let (side, width) = (g.extent(side), g.extent(width));
    let row = format!("{q} / {width} * {stride} + {p} / {side} % {side}");
    let pixel = format!("{image}[{p} / ({side} * {side}), {row}, {q} % {width} * {stride} + {p} % {side}]");
    Some(match g.choose.one_in(2) {
        true => format!("matmul({weights}, transpose(generate({}, |{q}, {p}| {pixel})))", g.shape(&[pixels, depth])),
        false => format!("matmul({weights}, generate({}, |{p}, {q}| {pixel}))", g.shape(&[depth, pixels])),
    })
}

/// As attention is written: a row of one product is reduced, changed, and multiplied again.
fn row_at_a_time(g: &mut Generator, kind: &Kind) -> Option<String> {
    let ([m, n], [i, j, k]) = (matrix_shape(kind)?, g.counters());
    require(kind.ty.is_real())?;
    let keys = g.inner_extent(&[m, n, 2])?.max(1);
    let (depth, [scores, weights]) = (g.inner_extent(&[m, keys, 2])?, [(); 2].map(|()| g.name("t")));
    let dot = g.dot(kind.ty, [m, keys, depth], &[i.clone(), k.clone()]);
    let values = g.matrix(kind.ty, [keys, n], Generator::factor);
    let (m, n, keys) = (g.extent(m), g.extent(n), g.extent(keys));
    let row = format!("generate({n}, |{j}| sum({weights} * {}))", values.at("..", &j));
    let scale = if g.choose.one_in(2) { format!(" - sum({weights})") } else { String::new() };
    let first = format!("let {scores} = generate({keys}, |{k}| {dot});");
    Some(format!(
        "generate({m}, |{i}| {{ {first} let {weights} = (maximum({scores}) - {scores}) % 16; {row}{scale} }})"
    ))
}

/// Each element meets the total of its row or its column.
fn against_totals(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (_, [i, j]) = (matrix_shape(kind)?, g.counters());
    let (table, longest) = (g.factor(kind.ty, &kind.shape), kind.shape[0].max(kind.shape[1]));
    // The interpreter computes the totals again for each element.
    require(g.fits(&[kind.size(), longest]))?;
    let (row, column) = (format!("sum({table}[{i}])"), format!("sum({table}[.., {j}])"));
    let totals = g.choose.pick(&[row.clone(), column.clone(), format!("{row} - {column}")]);
    Some(format!("generate({}, |{i}, {j}| {table}[{i}, {j}] - {totals})", g.shape(&kind.shape)))
}

/// A stencil whose taps are a loop. A third axis holds channels.
fn window(g: &mut Generator, kind: &Kind) -> Option<String> {
    require((1..=3).contains(&kind.rank()) && has_exact_products(kind.ty))?;
    let sides = vec![g.choose.pick(&[3, 2, 5, 1, 9]); kind.rank().min(2)];
    require(g.fits(&[kind.size(), sides.iter().product()]))?;
    let (array, weights) = (g.factor(kind.ty, &kind.shape), g.factor(kind.ty, &sides));
    let boundary = match g.choose.pick(&["Clamp", "Mirror", "Wrap", "3"]) {
        edge if kind.size() > 0 => edge,
        _ => "0",
    };
    let (side, counters) = (g.extent(sides[0]), g.counters::<2>());
    let (counters, [around, total]) = (&counters[..sides.len()], [(); 2].map(|()| g.name("t")));
    let sign = g.choose.pick(&["", "-"]);
    let mut offsets: Vec<String> = counters.iter().map(|counter| format!("{sign}({counter} - {side} / 2)")).collect();
    offsets.resize(kind.rank(), "0".into());
    let mut taps = format!("{weights}[{}] * {around}[{}]", list(counters), list(offsets));
    let body = if g.choose.one_in(2) {
        taps = format!("{total} += {taps};");
        for counter in counters.iter().rev() {
            taps = format!("for {counter} in 0..{side} {{ {taps} }}");
        }
        format!("{{ var {total} = {}; {taps} {total} }}", g.value(&kind.element()))
    } else {
        format!("fold_all(+, 0, generate({}, |{}| {taps}))", g.shape(&sides), list(counters))
    };
    Some(format!("stencil(|{around}| {body}, {boundary}, {array})"))
}

/// A loop over the innermost axis that works on whole planes.
fn planes(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array() && has_exact_products(kind.ty))?;
    let (depth, [k], total) = (g.inner_extent(&kind.shape)?.min(17), g.counters(), g.name("t"));
    let stack = g.ordered_factor(kind.ty, &kind.with_new_axis(kind.rank(), depth).shape);
    let weights = g.ordered_factor(kind.ty, &[depth]);
    let step = format!("{total} += {stack}[{}{k}] * {weights}[{k}];", ".., ".repeat(kind.rank()));
    Some(format!(
        "{{ var {total} = {}; for {k} in 0..{} {{ {step} }} {total} }}",
        g.steady_value(kind),
        g.extent(depth)
    ))
}

/// A sparse matrix, with rows of one length or of many, times a vector or a matrix.
fn gathered_sum(g: &mut Generator, kind: &Kind) -> Option<String> {
    require((1..=2).contains(&kind.rank()) && has_exact_products(kind.ty) && kind.shape[0] > 0)?;
    let (rows, length, [i, j, k]) = (kind.shape[0], g.inner_extent(&kind.shape)?.min(17), g.counters());
    let columns = g.any_extent(&kind.shape[1..])?.max(1);
    let (index, across) =
        if kind.rank() == 1 { (i.clone(), String::new()) } else { (list([&i, &j]), format!(", {j}")) };
    let dense = g.factor(kind.ty, &kind.with_extent(0, columns).shape);
    let total = if rows * length < 1 << 13 && g.choose.one_in(2) {
        let (entries, at) = (g.factor(kind.ty, &[rows * length]), g.gather_indices(&[rows * length], columns));
        let starts = g.offsets(rows, 0, rows * length, 0);
        let (start, end) = (format!("i64({starts}[{i}])"), format!("i64({starts}[{i} + 1])"));
        format!("sum(generate({end} - {start}, |{k}| {entries}[{start} + {k}] * {dense}[{at}[{start} + {k}]{across}]))")
    } else {
        let (entries, at) = (g.factor(kind.ty, &[rows, length]), g.gather_indices(&[rows, length], columns));
        format!("sum(generate({}, |{k}| {entries}[{i}, {k}] * {dense}[{at}[{i}, {k}]{across}]))", g.extent(length))
    };
    Some(format!("generate({}, |{index}| {total})", g.shape(&kind.shape)))
}
