//! Work on short vectors and on single rows: sums of vectors, rows that loops update, and periodic reads.

use super::nests::has_exact_products;
use super::types::Kind;
use super::updates::shifted;
use super::{Generator, Production, list, require};

pub const PRODUCTIONS: &[(usize, Production)] = &[
    (2, sum_of_vectors),
    (1, components),
    (3, updated_rows),
    (1, accumulated_line),
    (1, fixed_read),
    (1, rolled),
    (1, periodic),
];

impl Generator {
    /// The vector that element `j` of `count` makes, with `length` components. They share a total, or are listed.
    fn made_vector(&mut self, kind: &Kind, [count, length]: [usize; 2], j: &str) -> String {
        let (table, shared) = (self.factor(kind.ty, &[count, length]), self.name("t"));
        let vector = match self.choose.below(3) {
            0 => format!("{table}[{j}, ..{length}] * {shared}"),
            1 => format!("generate({length}, |c_| {table}[{j}, {length} - 1 - c_] - {shared})"),
            _ => format!("[{}]", list((0..length).map(|c| format!("{table}[{j}, {c}] + {shared}")))),
        };
        format!("{{ let {shared} = sum({table}[{j}]); {vector} }}")
    }
}

/// As forces are added up, for one body or for each of many.
fn sum_of_vectors(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (&length, outer) = kind.shape.split_last()?;
    require((1..=9).contains(&length) && outer.len() <= 1 && has_exact_products(kind.ty))?;
    let (count, [i, j]) = (g.inner_extent(&[kind.size(), length])?.max(1), g.counters());
    let mut vector = g.made_vector(kind, [count, length], &j);
    if let [rows] = *outer {
        vector = format!("({vector} - {}[{i}])", g.factor(kind.ty, &[rows]));
    }
    let total = format!("sum(generate({}, |{j}| {vector}), 0)", g.extent(count));
    Some(match *outer {
        [rows] => format!("generate({}, |{i}| {total})", g.extent(rows)),
        _ => total,
    })
}

/// The columns of an array of short vectors, each by itself.
fn components(g: &mut Generator, kind: &Kind) -> Option<String> {
    let &[count] = &kind.shape[..] else { return None };
    let (length, [j], vectors) = (g.choose.pick(&[3, 2, 5]), g.counters(), g.name("t"));
    require(count > 0 && has_exact_products(kind.ty) && g.fits(&[count, length, length]))?;
    let vector = g.made_vector(kind, [count, length], &j);
    let [first, second] = [(); 2].map(|()| format!("{vectors}[.., {}]", g.choose.below(length)));
    Some(format!("{{ let {vectors} = generate({}, |{j}| {vector}); {first} - reverse({second}) }}", g.extent(count)))
}

/// Each element takes a row through a few steps, of which each updates a part that shrinks.
fn updated_rows(g: &mut Generator, kind: &Kind) -> Option<String> {
    let &[m, n] = &kind.shape[..] else { return None };
    require(n >= 3 && has_exact_products(kind.ty) && g.fits(&[m, n, 3]))?;
    let ([i, s, j], [row, end], table) = (g.counters(), [(); 2].map(|()| g.name("t")), g.value(kind));
    let (m, n, offsets) = (g.extent(m), g.extent(n), [(); 2].map(|()| g.choose.pick(&[1, 0, -1, 1])));
    let skipped = if g.choose.one_in(4) { format!("{i} % 3") } else { s.clone() };
    let operator = g.assignment_operator();
    let step = if g.choose.one_in(2) {
        let terms = offsets.map(|by| format!("{row}[{}..{}]", 1 + by, shifted(&end, by)));
        format!("{row}[1..{end}] {operator} {};", g.mixture(kind.ty, &terms))
    } else {
        let terms = offsets.map(|by| format!("{row}[{}]", shifted(&j, by)));
        let range = if g.choose.one_in(3) { format!("{end} - 1..0 by -1") } else { format!("1..{end}") };
        format!("for {j} in {range} {{ {row}[{j}] {operator} {}; }}", g.mixture(kind.ty, &terms))
    };
    let steps = format!("for {s} in 0..{} {{ let {end} = max({n} - 1 - {skipped}, 1); {step} }}", g.extent(3));
    Some(format!("generate({m}, |{i}| {{ var {row} = generate({n}, |{j}| {table}[{i}, {j}]); {steps} {row} }})"))
}

fn rolled(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.is_array())?;
    let (array, (_, axis)) = (g.value(kind), g.any_axis(kind.rank()));
    let shift = if g.choose.one_in(3) { g.integer() } else { g.choose.pick(&["1", "-1", "5", "-40"]).into() };
    Some(format!("roll({array}, {shift}{axis})"))
}

/// Neighbours on a periodic axis, by remainders.
fn periodic(g: &mut Generator, kind: &Kind) -> Option<String> {
    let (&extent, outer) = kind.shape.split_last()?;
    require(extent > 0 && outer.len() <= 1 && has_exact_products(kind.ty))?;
    let (array, [i, j], n) = (g.value(kind), g.counters(), g.extent(extent));
    let row = if outer.is_empty() { String::new() } else { format!("{i}, ") };
    let terms = [(); 2].map(|()| {
        let distance = g.choose.pick(&[1, 2, 0, 9, 40]);
        match g.choose.below(3) {
            0 => format!("{array}[{row}({j} + {distance}) % {n}]"),
            1 => format!("{array}[{row}({j} + {n} - {}) % {n}]", distance.min(extent)),
            _ => format!("{array}[{row}mod_floor({j} - {distance}, {n})]"),
        }
    });
    Some(format!("generate({}, |{row}{j}| {})", g.shape(&kind.shape), g.mixture(kind.ty, &terms)))
}

/// A loop that adds to one part of a row or a column again and again.
fn accumulated_line(g: &mut Generator, kind: &Kind) -> Option<String> {
    let &[m, n] = &kind.shape[..] else { return None };
    require(m > 0 && n > 0 && has_exact_products(kind.ty))?;
    let (steps, [i, k], array) = (g.inner_extent(&kind.shape)?.min(17), g.counters(), g.name("t"));
    let is_row = g.choose.one_in(2);
    let (lines, length) = if is_row { (m, n) } else { (n, m) };
    let (first, table) = (g.steady_value(kind), g.value_of(kind.ty, &[steps, length]));
    let triangle = format!("..min({i} + 1, {})", g.extent(length));
    let part = g.choose.pick(&[triangle, "1..".into(), "..".into()]);
    let line = |at: &str| if is_row { format!("{array}[{at}, {part}]") } else { format!("{array}[{part}, {at}]") };
    let read = line(if g.choose.one_in(4) { "0" } else { &i });
    let step = format!("{} = {};", line(&i), g.mixture(kind.ty, &[read, format!("{table}[{k}, {part}]")]));
    let (lines, steps) = (g.extent(lines), g.extent(steps));
    Some(format!("{{ var {array} = {first}; for {i} in 0..{lines} {{ for {k} in 0..{steps} {{ {step} }} }} {array} }}"))
}

/// Every trip reads an element that one of them may write.
fn fixed_read(g: &mut Generator, kind: &Kind) -> Option<String> {
    let &[n] = &kind.shape[..] else { return None };
    require(n >= 3 && has_exact_products(kind.ty))?;
    let ([j], array, first, fixed) = (g.counters(), g.name("t"), g.steady_value(kind), g.index(n));
    let (other, n) = (if g.choose.one_in(4) { "1".into() } else { fixed.clone() }, g.extent(n));
    let range = g.choose.pick(&[format!("0..{n}"), format!("{n} - 2..0 by -1"), format!("2..{n} by 2")]);
    let terms = [&j, &fixed, &other].map(|at| format!("{array}[{at}]"));
    let mut step = format!("{array}[{j}] = {};", g.mixture(kind.ty, &terms));
    if g.choose.one_in(3) {
        step = format!("if {j} % 3 != 1 {{ {step} }}");
    }
    Some(format!("{{ var {array} = {first}; for {j} in {range} {{ {step} }} {array} }}"))
}
