//! Finds a value that no case of a `match` takes, as in Maranget's "Warnings for pattern matching".
//!
//! The cases are the rows of a table, and the parts of the subject are its columns. The values of one column are split
//! into classes that each pattern takes either whole or not at all, and the rows that take a class go on to the next.

use crate::error::Result;
use crate::ir::{Element, Scalar};
use crate::ops::{Context, Kind, Term};
use std::ops::RangeInclusive;

/// The values that a pattern is sure to match.
#[derive(Clone)]
pub(super) enum Cover {
    Anything,
    /// No value is sure to match, as with a float or a constant that only the run knows.
    Unknown,
    /// `false` and `true` are 0 and 1.
    Integers(RangeInclusive<i128>),
    Fields(Vec<Cover>),
    Variant(usize, Box<Cover>),
    Either(Vec<Cover>),
}

/// The covers of one case, with the columns reversed so that the next one can be popped.
type Row<'c> = Vec<&'c Cover>;

/// A pattern for some values that `subject` might have and that no case covers.
pub(super) fn uncovered(cx: &mut Context, cases: &[Cover], subject: &Term) -> Result<Option<String>> {
    let rows = cases.iter().map(|cover| vec![cover]).collect();
    Ok(search(cx, rows, &[subject])?.and_then(|mut example| example.pop()))
}

/// Looks for values of `columns` that no row covers, and returns a pattern for each column if there are any.
fn search(cx: &mut Context, rows: Vec<Row>, columns: &[&Term]) -> Result<Option<Vec<String>>> {
    cx.spend(rows.len() * columns.len())?;
    if rows.iter().any(|row| row.iter().all(|cover| matches!(cover, Cover::Anything))) {
        return Ok(None);
    }
    let Some((&column, rest)) = columns.split_last() else { return Ok(Some(Vec::new())) };
    let mut table = Table { heads: Vec::new(), rest };
    for mut row in rows {
        let head = row.pop().expect("a row has a cover for each column");
        table.add(head, &row);
    }
    let is_tested = table.heads.iter().any(|(head, _)| !matches!(head, Cover::Anything | Cover::Unknown));
    cx.descend(|cx| {
        if is_tested {
            if let Some(Element::Real(scalar)) = cx.element_type(column)
                && !scalar.is_float()
            {
                return table.search_integers(cx, scalar);
            }
            if column.as_enum().is_some() {
                return table.search_variants(cx, column);
            }
            if column.as_tuple().is_some() {
                return table.search_fields(cx, column);
            }
        }
        table.search_class(cx, &[], |_| None, |_| "_".into())
    })
}

struct Table<'a> {
    /// For each row, its cover for the column that is being split, and its covers for the `rest`.
    heads: Vec<(&'a Cover, Row<'a>)>,
    rest: &'a [&'a Term],
}

impl<'a> Table<'a> {
    fn add(&mut self, head: &'a Cover, tail: &Row<'a>) {
        match head {
            Cover::Either(alternatives) => alternatives.iter().for_each(|head| self.add(head, tail)),
            _ => self.heads.push((head, tail.clone())),
        }
    }

    /// Specialises the table to one class of values of the split column, and searches that. The `parts` of the class
    /// become new columns. If a cover takes the class, `specialise` gives its covers for those parts. `show` writes the
    /// class as a pattern, given a pattern for each part.
    fn search_class(
        &self,
        cx: &mut Context,
        parts: &[Term],
        specialise: impl Fn(&'a Cover) -> Option<&'a [Cover]>,
        show: impl FnOnce(Vec<String>) -> String,
    ) -> Result<Option<Vec<String>>> {
        cx.spend(self.heads.len())?;
        let mut rows = Vec::new();
        for (head, tail) in &self.heads {
            let mut row = tail.clone();
            match (head, specialise(head)) {
                (Cover::Anything, _) => row.extend(parts.iter().map(|_| *head)),
                (_, Some(covers)) => row.extend(covers.iter().rev()),
                (_, None) => continue,
            }
            rows.push(row);
        }
        let columns: Vec<&Term> = self.rest.iter().copied().chain(parts.iter().rev()).collect();
        let Some(mut example) = search(cx, rows, &columns)? else { return Ok(None) };
        let shown = show(example.drain(self.rest.len()..).rev().collect());
        example.push(shown);
        Ok(Some(example))
    }

    fn search_fields(&self, cx: &mut Context, tuple: &Term) -> Result<Option<Vec<String>>> {
        let specialise = |head: &'a Cover| if let Cover::Fields(covers) = head { Some(&covers[..]) } else { None };
        let show = |fields: Vec<String>| match tuple.as_tuple().map(|tuple| &tuple.kind) {
            Some(Kind::Record(record)) => {
                let named = record.fields.iter().zip(fields).map(|(name, field)| format!("{name}: {field}"));
                format!("{} {{ {} }}", record.name, named.collect::<Vec<_>>().join(", "))
            }
            _ => format!("({})", fields.join(", ")),
        };
        self.search_class(cx, tuple.components(), specialise, show)
    }

    fn search_variants(&self, cx: &mut Context, value: &Term) -> Result<Option<Vec<String>>> {
        let tagged = value.as_enum().expect("the column is an enum");
        for (number, payload) in tagged.payloads.iter().enumerate().filter(|(_, payload)| !payload.is_unknown()) {
            let specialise = |head: &'a Cover| match head {
                Cover::Variant(own, payload) if *own == number => Some(std::slice::from_ref(&**payload)),
                _ => None,
            };
            let path = tagged.enumeration.path(number);
            let show = |fields: Vec<String>| match fields[0].as_str() {
                _ if payload.is_unit() => path,
                "_" => format!("{path}(..)"),
                named if !named.starts_with('(') => named.into(),
                listed => path + listed,
            };
            if let Some(example) = self.search_class(cx, std::slice::from_ref(payload), specialise, show)? {
                return Ok(Some(example));
            }
        }
        Ok(None)
    }

    fn search_integers(&self, cx: &mut Context, scalar: Scalar) -> Result<Option<Vec<String>>> {
        let (least, greatest) = scalar.range();
        // No range begins or ends between two neighbouring starts, so each start stands for a whole class.
        let mut starts = vec![least, 0];
        for (head, _) in &self.heads {
            if let Cover::Integers(range) = head {
                starts.extend([*range.start(), range.end().saturating_add(1)]);
            }
        }
        starts.retain(|start| (least..=greatest).contains(start));
        // A small number makes the better example.
        starts.sort_by_key(|&start| (start < 0, start.abs()));
        starts.dedup();
        for start in starts {
            let specialise = |head: &'a Cover| match head {
                Cover::Integers(range) if range.contains(&start) => Some(&[][..]),
                _ => None,
            };
            let show = |_| if scalar == Scalar::Bool { (start == 1).to_string() } else { start.to_string() };
            if let Some(example) = self.search_class(cx, &[], specialise, show)? {
                return Ok(Some(example));
            }
        }
        Ok(None)
    }
}
