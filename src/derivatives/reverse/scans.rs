//! The reverse of a scan: another scan, in the opposite direction.
//!
//! A running total is both a result and an operand of the next step. So its adjoint `z[k]` is the adjoint `dy[k]` of
//! that result, plus what comes back from the next total through the operator's Jacobian `J`:
//!
//! ```text
//! y[k] = op(y[k - 1], x[k])    →    z[k] = dy[k] + transpose(J[k + 1]) * z[k + 1]
//! ```
//!
//! If the operator is a sum then `J` is the identity, and this is a scan of sums. Otherwise it is a scan of affine
//! maps.

use super::Sweep;
use crate::analysis::field_op;
use crate::derivatives::arrays::{ScanSpace, pick};
use crate::derivatives::rules::{Ties, with_strong_zero};
use crate::ir::expr::{Expr, Formula};
use crate::ir::{BinaryOp, Builder, CompareOp, Direction, Inst, Op, Operator, Region, Scalar, Value};
use crate::passes::rewrite::Verbatim;

impl Sweep<'_, '_> {
    pub(super) fn reverse_scan(&mut self, inst: Inst) {
        let old = self.r.old;
        let Op::Scan { shape, axis, direction, element, operator, finish } = old.op(inst) else {
            unreachable!("a scan")
        };
        let shape = self.r.get_all(shape);
        let fields = self.activity.fields(old, operator);
        let space = ScanSpace { shape: &shape, axis: *axis, direction: *direction };
        let scanned = &old.parameters(*finish)[shape.len()..];
        let scalars = old.scalar_types(scanned);

        // A field may be several of the results, or none of them.
        let mut adjoints: Vec<Vec<Value>> = vec![Vec::new(); scanned.len()];
        let mut totals: Vec<Option<Value>> = vec![None; scanned.len()];
        for (&result, yielded) in old.results(inst).iter().zip(old.yields(*finish)) {
            let field =
                scanned.iter().position(|field| field == yielded).expect("a front end's scan only picks fields");
            adjoints[field].extend(self.take(result));
            totals[field] = Some(self.r.get(result));
        }
        let result_adjoints = |b: &mut Builder, index: &[Value]| -> Vec<Value> {
            fields.iter().map(|&field| sum_of_elements(b, &adjoints[field], index, scalars[field])).collect()
        };

        if fields.iter().all(|&field| field_op(old, operator.region, field) == Some(BinaryOp::Add)) {
            let sums = space.reversed().scan(&mut self.r.b, BinaryOp::Add, &mut |b, index| result_adjoints(b, index));
            let sums: Vec<Option<Value>> = sums.into_iter().map(Some).collect();
            return self.in_parallel(&shape, |sweep, index| {
                sweep.run_again(*element, index);
                sweep.add_elements(&pick(old.yields(*element), &fields), &sums, index);
                sweep.sweep_region(*element);
            });
        }

        // The Jacobian needs the totals of every field, so scan again if the results lack some.
        let totals = totals.into_iter().collect::<Option<Vec<Value>>>().unwrap_or_else(|| {
            let element = self.r.element(&mut Verbatim, *element);
            let operator = self.r.operator(&mut Verbatim, operator);
            space.push_scan(&mut self.r.b, element, operator, &scalars)
        });
        let scan = GeneralScan { space, element: *element, operator, fields: &fields, totals: &totals };

        let index = self.r.b.open_indexed(shape.len());
        let (_, next) = space.reversed().previous(&mut self.r.b, &index);
        let next_element = self.r.inline(&mut Verbatim, *element, &next);
        let matrix = self.transposed_jacobian(&scan, &index, &next_element);
        let offsets = result_adjoints(&mut self.r.b, &index);
        let total_adjoints = scan_affine_maps(&mut self.r.b, space.reversed(), offsets, matrix);

        self.in_parallel(&shape, |sweep, index| sweep.reverse_scan_element(&scan, &total_adjoints, index));
    }

    /// Sweeps through the element at `index`, given the adjoints of the running totals.
    fn reverse_scan_element(&mut self, scan: &GeneralScan, total_adjoints: &[Value], index: &[Value]) {
        let yields = self.r.old.yields(scan.element);
        let active_yields = pick(yields, scan.fields);
        self.run_again(scan.element, index);
        let seeds = self.r.b.index_all(total_adjoints, index);
        let (has_previous, previous) = scan.space.previous(&mut self.r.b, index);
        let element = self.r.get_all(yields);
        self.reverse_branch(has_previous, &[], &mut |sweep, has_previous| {
            // The first total is the element itself.
            if !has_previous {
                return sweep.add_all(&active_yields, &seeds);
            }
            let step = Step { index: &previous, element: &element };
            let seeds: Vec<Option<Value>> = seeds.iter().copied().map(Some).collect();
            let [_, by_element] = sweep.through_operator(scan, step, &seeds);
            sweep.add_elements(&active_yields, &by_element, &[]);
        });
        self.sweep_region(scan.element);
    }

    /// Sweeps through one step of `scan`, and returns the adjoints of the active fields of its total and its element.
    fn through_operator(&mut self, scan: &GeneralScan, step: Step, seeds: &[Option<Value>]) -> [Vec<Option<Value>>; 2] {
        let old = self.r.old;
        let region = scan.operator.region;
        let total = self.r.b.index_all(scan.totals, step.index);
        let (left, right) = old.parameters(region).split_at(total.len());
        let (arguments, sides) = match scan.space.direction {
            Direction::Left => ([&total[..], step.element].concat(), [left, right]),
            Direction::Right => ([step.element, &total[..]].concat(), [right, left]),
        };
        let outer = std::mem::replace(&mut self.ties, Ties::First);
        self.run_again(region, &arguments);
        self.add_elements(&pick(old.yields(region), scan.fields), seeds, &[]);
        self.sweep_region(region);
        self.ties = outer;
        sides.map(|side| self.take_each(&pick(side, scan.fields)))
    }

    /// Entry `[row][column]` is the derivative of field `column` of the next total by field `row` of that at `index`.
    fn transposed_jacobian(&mut self, scan: &GeneralScan, index: &[Value], next_element: &[Value]) -> Matrix {
        let count = scan.fields.len();
        let mut matrix = vec![vec![None; count]; count];
        for column in 0..count {
            let truth = self.r.b.bool(true);
            let one = self.r.b.convert(self.r.b.scalar(scan.totals[scan.fields[column]]), truth);
            let mut seeds = vec![None; count];
            seeds[column] = Some(one);
            let step = Step { index, element: next_element };
            // What the operator captures gets its share later, from the true adjoints.
            let (_, [by_total, _]) = self.with_fresh_adjoints(|sweep| sweep.through_operator(scan, step, &seeds));
            for (row, entry) in by_total.into_iter().enumerate() {
                matrix[row][column] = entry;
            }
        }
        matrix
    }
}

/// The sum of the elements of `arrays` at `index`.
fn sum_of_elements(b: &mut Builder, arrays: &[Value], index: &[Value], scalar: Scalar) -> Value {
    let terms = b.index_all(arrays, index);
    let sum = terms.into_iter().reduce(|sum, term| b.add(sum, term));
    sum.unwrap_or_else(|| b.zero(scalar))
}

/// A scan whose operator is not a sum.
struct GeneralScan<'a> {
    space: ScanSpace<'a>,
    element: Region,
    operator: &'a Operator,
    /// The active fields.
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

/// A list of rows. A missing entry is zero.
type Matrix = Vec<Vec<Option<Value>>>;

impl ScanSpace<'_> {
    fn reversed(self) -> Self {
        let direction = if self.direction == Direction::Left { Direction::Right } else { Direction::Left };
        ScanSpace { direction, ..self }
    }

    /// Whether an index precedes `index` in the scan, and that index. At the start of a line it is `index` itself.
    fn previous(self, b: &mut Builder, index: &[Value]) -> (Value, Vec<Value>) {
        let (step, first, clamp) = match self.direction {
            Direction::Left => (-1, b.i64(0), BinaryOp::Max),
            Direction::Right => (1, b.add_constant(self.shape[self.axis], -1), BinaryOp::Min),
        };
        let mut previous = index.to_vec();
        let neighbour = b.add_constant(index[self.axis], step);
        previous[self.axis] = b.binary(clamp, neighbour, first);
        (b.compare(CompareOp::Ne, index[self.axis], first), previous)
    }
}

/// The rows and columns, in row-major order, at which a product of such matrices may be other than zero. This is the
/// transitive closure of the matrix's own entries, by Warshall's algorithm.
fn possible_entries(matrix: &Matrix) -> Vec<(usize, usize)> {
    let count = matrix.len();
    let mut is_possible: Vec<Vec<bool>> = matrix.iter().map(|row| row.iter().map(Option::is_some).collect()).collect();
    let all_entries = || (0..count).flat_map(|row| (0..count).map(move |column| (row, column)));
    for middle in 0..count {
        for (row, column) in all_entries() {
            is_possible[row][column] |= is_possible[row][middle] && is_possible[middle][column];
        }
    }
    all_entries().filter(|&(row, column)| is_possible[row][column]).collect()
}

/// Closes the open element, and solves `z = offsets + matrix * z_previous` along the `space`. Each row of `matrix` has
/// the type of its offset.
fn scan_affine_maps(b: &mut Builder, space: ScanSpace, offsets: Vec<Value>, matrix: Matrix) -> Vec<Value> {
    let count = offsets.len();
    let entries = possible_entries(&matrix);
    let mut elements = offsets;
    for &(row, column) in &entries {
        elements.push(matrix[row][column].unwrap_or_else(|| b.zero(b.scalar(elements[row]))));
    }
    let fields = b.scalar_types(&elements);
    let element = b.close(elements);
    let operator = compose_affine_maps(b, space.direction, &fields, &entries);
    let mut solutions = space.push_scan(b, element, operator, &fields);
    solutions.truncate(count);
    solutions
}

/// The operator that composes two affine maps. The `fields` of a map are its offsets, followed by its matrix's
/// `entries`.
fn compose_affine_maps(
    b: &mut Builder,
    direction: Direction,
    fields: &[Scalar],
    entries: &[(usize, usize)],
) -> Operator {
    let count = fields.len() - entries.len();
    let parameters = b.open_element(&fields.repeat(2));
    let formula = Formula::new(b, ());
    let parameters: Vec<Expr> = parameters.into_iter().map(|parameter| formula.expr(parameter)).collect();
    let (left, right) = parameters.split_at(fields.len());
    let (earlier, later) = if direction == Direction::Left { (left, right) } else { (right, left) };
    let field_of = |row, column| entries.binary_search(&(row, column)).ok().map(|place| count + place);
    // A row of the later matrix times a column of the earlier map. `column` gives the field of each row of that column.
    let dot_product = |row: usize, column: &dyn Fn(usize) -> Option<usize>| {
        let mut sum: Option<Expr> = None;
        for middle in 0..count {
            let (Some(later_field), Some(earlier_field)) = (field_of(row, middle), column(middle)) else { continue };
            let one = later[later_field];
            let other = earlier[earlier_field].convert(one.scalar());
            let term = with_strong_zero(one, with_strong_zero(other, one * other));
            sum = match sum {
                Some(sum) => Some(sum + term),
                None => Some(term),
            };
        }
        sum
    };
    let mut composed = Vec::new();
    for (row, &offset) in later[..count].iter().enumerate() {
        // Offset `k` is field `k`.
        let carried = dot_product(row, &Some);
        composed.push(carried.map_or(offset, |carried| offset + carried).value);
    }
    for &(row, column) in entries {
        let entry = dot_product(row, &|middle| field_of(middle, column));
        composed.push(entry.unwrap_or(later[row].constant(0)).value);
    }
    Operator { region: b.close(composed), identity: None }
}
