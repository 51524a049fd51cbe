//! The reverse of a scan.

use super::{Adjoints, Sweep};
use crate::analysis::field_op;
use crate::derivatives::arrays::{Lines, pick};
use crate::derivatives::rules::{Ties, keeping_zero};
use crate::ir::expr::{Expr, Formula};
use crate::ir::{BinaryOp, Builder, CompareOp, Direction, Inst, Op, Operator, Value};
use crate::passes::rewrite::Verbatim;

impl Sweep<'_, '_> {
    /// The adjoint of each running total is its own, and what comes back from the next one through the operator. That
    /// is a scan in the opposite direction: of sums if the operator is one, and otherwise of affine maps.
    pub(super) fn reverse_scan(&mut self, inst: Inst) {
        let old = self.r.old;
        let Op::Scan { shape, axis, direction, element, operator, finish } = old.op(inst) else {
            unreachable!("a scan")
        };
        let (shape, fields) = (self.r.get_all(shape), self.activity.fields(old, operator));
        let lines = Lines { shape: &shape, axis: *axis, direction: *direction };
        let scanned = &old.parameters(*finish)[shape.len()..];
        let mut own: Vec<Vec<Value>> = vec![Vec::new(); scanned.len()];
        let mut totals: Vec<Option<Value>> = vec![None; scanned.len()];
        for (&result, kept) in old.results(inst).iter().zip(old.yields(*finish)) {
            let field = scanned.iter().position(|field| field == kept).expect("a front end's scan only picks fields");
            own[field].extend(self.take(result));
            totals[field] = Some(self.r.get(result));
        }
        let own_adjoints = |b: &mut Builder, index: &[Value]| -> Vec<Value> {
            let sum = |&field: &usize| {
                let terms: Vec<Value> = own[field].iter().map(|&adjoint| b.index(adjoint, index)).collect();
                terms
                    .into_iter()
                    .reduce(|sum, term| b.add(sum, term))
                    .unwrap_or_else(|| b.zero(old.scalar(scanned[field])))
            };
            fields.iter().map(sum).collect()
        };
        let elements = pick(old.yields(*element), &fields);

        if fields.iter().all(|&field| field_op(old, operator.region, field) == Some(BinaryOp::Add)) {
            let sums = lines.reversed().scan(&mut self.r.b, BinaryOp::Add, &mut |b, index| own_adjoints(b, index));
            return self.in_parallel(&shape, |sweep, index| {
                sweep.run_again(*element, index);
                sweep.add_elements(&elements, &sums.iter().copied().map(Some).collect::<Vec<_>>(), index);
                sweep.sweep_region(*element);
            });
        }
        let totals = totals.into_iter().collect::<Option<Vec<Value>>>().unwrap_or_else(|| {
            let scalars: Vec<_> = scanned.iter().map(|&field| old.scalar(field)).collect();
            let (element, operator) =
                (self.r.element(&mut Verbatim, *element), self.r.operator(&mut Verbatim, operator));
            lines.push_scan(&mut self.r.b, element, operator, &scalars)
        });
        let scan = GeneralScan { lines, operator, fields: &fields, totals: &totals };

        let index = self.r.b.open_indexed(shape.len());
        let next = lines.reversed().previous(&mut self.r.b, &index).1;
        let next_element = self.r.inline(&mut Verbatim, *element, &next);
        let matrix = self.transposed_jacobian(&scan, &index, &next_element);
        let offsets = own_adjoints(&mut self.r.b, &index);
        let adjoints = scan_affine_maps(&mut self.r.b, lines.reversed(), offsets, matrix);

        self.in_parallel(&shape, |sweep, index| {
            sweep.run_again(*element, index);
            let seeds: Vec<Value> = adjoints.iter().map(|&adjoints| sweep.r.b.index(adjoints, index)).collect();
            let (has_previous, previous) = lines.previous(&mut sweep.r.b, index);
            let own_element = sweep.r.get_all(old.yields(*element));
            sweep.reverse_branch(has_previous, &[], &mut |sweep, has_previous| {
                if !has_previous {
                    return sweep.add_all(&elements, &seeds);
                }
                let step = Step { index: &previous, element: &own_element };
                let [_, by_element] =
                    sweep.through_operator(&scan, step, &seeds.iter().copied().map(Some).collect::<Vec<_>>());
                sweep.add_elements(&elements, &by_element, &[]);
            });
            sweep.sweep_region(*element);
        });
    }

    /// Sweeps through one step of `scan`, and returns the adjoints of the active fields of its total and its element.
    fn through_operator(&mut self, scan: &GeneralScan, step: Step, seeds: &[Option<Value>]) -> [Vec<Option<Value>>; 2] {
        let (old, region) = (self.r.old, scan.operator.region);
        let total: Vec<Value> = scan.totals.iter().map(|&totals| self.r.b.index(totals, step.index)).collect();
        let (left, right) = old.parameters(region).split_at(total.len());
        let (arguments, sides) = match scan.lines.direction {
            Direction::Left => ([&total[..], step.element].concat(), [left, right]),
            Direction::Right => ([step.element, &total[..]].concat(), [right, left]),
        };
        let outer = std::mem::replace(&mut self.ties, Ties::First);
        self.run_again(region, &arguments);
        self.add_elements(&pick(old.yields(region), scan.fields), seeds, &[]);
        self.sweep_region(region);
        self.ties = outer;
        sides.map(|side| pick(side, scan.fields).into_iter().map(|parameter| self.take(parameter)).collect())
    }

    /// By field of the total at `index`, and then of the next total: the derivative of the second by the first.
    fn transposed_jacobian(&mut self, scan: &GeneralScan, index: &[Value], next_element: &[Value]) -> Matrix {
        let count = scan.fields.len();
        let mut matrix = vec![vec![None; count]; count];
        for column in 0..count {
            let (mut seeds, yes) = (vec![None; count], self.r.b.bool(true));
            seeds[column] = Some(self.r.b.convert(self.r.b.scalar(scan.totals[scan.fields[column]]), yes));
            let step = Step { index, element: next_element };
            // What the operator captures gets its share later, from the true adjoints.
            let (_, [by_total, _]) = self.nested(Adjoints::new(), |sweep| sweep.through_operator(scan, step, &seeds));
            for (row, entry) in by_total.into_iter().enumerate() {
                matrix[row][column] = entry;
            }
        }
        matrix
    }
}

struct GeneralScan<'a> {
    lines: Lines<'a>,
    operator: &'a Operator,
    /// The active ones.
    fields: &'a [usize],
    /// The running totals of every field.
    totals: &'a [Value],
}

/// The operator, applied to the total at `index` and the `element` that follows it.
#[derive(Clone, Copy)]
struct Step<'a> {
    index: &'a [Value],
    element: &'a [Value],
}

/// By row. A missing entry is zero.
type Matrix = Vec<Vec<Option<Value>>>;

impl Lines<'_> {
    fn reversed(self) -> Self {
        Lines { direction: if self.direction == Direction::Left { Direction::Right } else { Direction::Left }, ..self }
    }

    /// Whether the scan comes to `index` from another place, and that place, or else `index` itself.
    fn previous(self, b: &mut Builder, index: &[Value]) -> (Value, Vec<Value>) {
        let (step, first, clamp) = match self.direction {
            Direction::Left => (-1, b.i64(0), BinaryOp::Max),
            Direction::Right => (1, b.add_constant(self.shape[self.axis], -1), BinaryOp::Min),
        };
        let (mut previous, neighbour) = (index.to_vec(), b.add_constant(index[self.axis], step));
        previous[self.axis] = b.binary(clamp, neighbour, first);
        (b.compare(CompareOp::Ne, index[self.axis], first), previous)
    }
}

/// Closes the open element, and solves `z = offsets + matrix * z_previous` along the `lines`. Each row of `matrix` has
/// the type of its offset.
fn scan_affine_maps(b: &mut Builder, lines: Lines, offsets: Vec<Value>, matrix: Matrix) -> Vec<Value> {
    // Only the entries that some product of such matrices can have are scanned.
    let count = offsets.len();
    let mut has: Vec<Vec<bool>> = matrix.iter().map(|row| row.iter().map(Option::is_some).collect()).collect();
    let cells = || (0..count).flat_map(|row| (0..count).map(move |column| (row, column)));
    for middle in 0..count {
        for (row, column) in cells() {
            has[row][column] |= has[row][middle] && has[middle][column];
        }
    }
    let entries: Vec<(usize, usize)> = cells().filter(|&(row, column)| has[row][column]).collect();
    let mut elements = offsets;
    for &(row, column) in &entries {
        elements.push(matrix[row][column].unwrap_or_else(|| b.zero(b.scalar(elements[row]))));
    }
    let fields = b.scalar_types(&elements);
    let element = b.close(elements);

    let parameters = b.open_element(&fields.repeat(2));
    let formula = Formula::new(b, ());
    let parameters: Vec<Expr> = parameters.into_iter().map(|parameter| formula.expr(parameter)).collect();
    let (left, right) = parameters.split_at(fields.len());
    let (earlier, later) = if lines.direction == Direction::Left { (left, right) } else { (right, left) };
    let place = |row, column| entries.binary_search(&(row, column)).ok().map(|place| count + place);
    // A row of the later matrix, times the column of the earlier map that `column` locates.
    let product = |row: usize, column: &dyn Fn(usize) -> Option<usize>| {
        let pairs = (0..count).filter_map(|middle| Some((later[place(row, middle)?], earlier[column(middle)?])));
        let terms = pairs.map(|(one, other)| {
            let other = other.convert(one.scalar());
            keeping_zero(one, keeping_zero(other, one * other))
        });
        terms.reduce(|sum, term| sum + term)
    };
    let mut composed = Vec::new();
    for (row, &offset) in later[..count].iter().enumerate() {
        composed.push(product(row, &Some).map_or(offset, |carried| offset + carried).value);
    }
    for &(row, column) in &entries {
        composed.push(product(row, &|middle| place(middle, column)).unwrap_or(later[row].constant(0)).value);
    }
    let operator = Operator { region: b.close(composed), identity: None };
    let mut solutions = lines.push_scan(b, element, operator, &fields);
    solutions.truncate(count);
    solutions
}
