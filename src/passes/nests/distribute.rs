//! Gives a matrix product that is written a row at a time a nest of its own.
//!
//! ```text
//! generate(m, |i| {                                     s = generate((m, n), |i, j| sum(q[i] * k[j]))
//!     s = generate(n, |j| sum(q[i] * k[j]))      =>     generate(m, |i| s[i] / sum(s[i]))
//!     s / sum(s) })
//! ```
//!
//! The body is cut into *stages*, each a nest over all rows. Fusion by tiles then brings the stages together again, for
//! as many rows at a time as the product needs to run at speed.

use super::tidy;
use crate::analysis::{has_essential_check, is_loop};
use crate::ir::{Builder, Function, Inst, Op, Value};
use crate::passes::rewrite::{Pass, Rewriter, Verbatim, rewrite};
use crate::schedule::{Contraction, Nest, Reduction, loops_in};
use rustc_hash::FxHashMap;

pub fn run(f: &Function) -> Option<Function> {
    let mut nests = FxHashMap::default();
    for inst in f.all_insts() {
        if let Some(products) = products_in_rows(f, inst) {
            nests.insert(inst, products);
        }
    }
    (!nests.is_empty()).then(|| tidy(rewrite(f, &mut Distribute(nests))))
}

/// The matrix products in the body of a nest over rows. Each key is a loop over columns, and its value is the reduction
/// inside that loop.
type Products = FxHashMap<Inst, Inst>;

fn products_in_rows(f: &Function, inst: Inst) -> Option<Products> {
    let rows = Nest::of_generate(f, inst)?;
    if f.is_in_element(inst) {
        return None;
    }
    let mut products = Products::default();
    for columns in f.insts(rows.body).iter().filter_map(|&inner| Nest::of(f, inner)) {
        if let [only] = loops_in(f, columns.body)[..]
            && matches!(f.op(columns.inst), Op::Generate { .. } | Op::Fold { .. })
            && columns.extents.iter().all(|&extent| !f.defined_in(extent, rows.body))
            && Reduction::of(f, only).is_some_and(|reduction| Contraction::is_latent(rows, columns, &reduction))
        {
            products.insert(columns.inst, only);
        }
    }
    // Where the row keeps no array, each lane can take a row, and that is as fast.
    let keeps_array = products.keys().any(|&columns| f.has_array(f.results(columns)));
    let has_same_shapes_in_all_rows = |&inner: &Inst| {
        let mut extents = f.results(inner).iter().flat_map(|&result| f.shape(result));
        extents.all(|&extent| !f.defined_in(extent, rows.body))
    };
    let suits = keeps_array
        && f.insts(rows.body).iter().all(has_same_shapes_in_all_rows)
        && !has_essential_check(f, inst)
        && !f.contains(inst, &Op::is_observable);
    suits.then_some(products)
}

struct Distribute(FxHashMap<Inst, Products>);

impl Pass for Distribute {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(products) = self.0.remove(&inst) else { return r.copy(self, inst) };
        let rows = Nest::of(r.old, inst).expect("it is a `Generate`");
        let mut stages = Stages { rows, stored: FxHashMap::default() };
        for (place, inner) in r.old.insts(rows.body).iter().enumerate() {
            if let Some(&reduction) = products.get(inner) {
                stages.store_loops_before(r, place);
                stages.store_product(r, place, reduction);
            }
        }
        let op = r.translate(&mut stages, inst);
        let results = r.b.push(op);
        r.set_results(inst, &results);
    }
}

/// Copies the body, with reads in place of what earlier stages have stored.
struct Stages<'a> {
    rows: Nest<'a>,
    stored: FxHashMap<Inst, Stored>,
}

/// The results of an instruction, as an earlier stage has stored them.
struct Stored {
    /// The old loop indices that are the leading subscripts of the arrays.
    indices: Vec<Value>,
    /// One for each result.
    arrays: Vec<Value>,
}

impl Stages<'_> {
    /// Opens a stage over `indices`, and emits the instructions of the body that precede `place`.
    fn open(&mut self, r: &mut Rewriter, indices: &[Value], place: usize) {
        let index = r.b.open_indexed(indices.len());
        r.set_all(indices, &index);
        for &inst in &r.old.insts(self.rows.body)[..place] {
            r.visit(self, inst);
        }
    }

    /// Closes the open stage, which stores the results of `insts`.
    fn close(&mut self, r: &mut Rewriter, indices: &[Value], extents: &[Value], insts: &[Inst]) {
        let old = r.old;
        let results: Vec<Value> = insts.iter().flat_map(|&inst| old.results(inst)).copied().collect();
        let yields = r.get_all(&results);
        let body = r.b.close(yields);
        let shape = r.get_all(extents);
        let mut all_arrays = r.b.push(Op::Generate { shape, body });
        for &inst in insts {
            let arrays = all_arrays.drain(..old.results(inst).len()).collect();
            self.stored.insert(inst, Stored { indices: indices.to_vec(), arrays });
        }
    }

    /// Emits a stage for the loops and arrays before `place`, which every later stage would otherwise compute again.
    fn store_loops_before(&mut self, r: &mut Rewriter, place: usize) {
        let old = r.old;
        let rows = self.rows;
        let is_pending = |&inst: &Inst| {
            let is_costly = old.contains(inst, &is_loop) || old.has_array(old.results(inst));
            is_costly && !old.results(inst).is_empty() && !self.stored.contains_key(&inst)
        };
        let pending: Vec<Inst> = old.insts(rows.body)[..place].iter().copied().filter(is_pending).collect();
        if !pending.is_empty() {
            self.open(r, rows.indices, place);
            self.close(r, rows.indices, rows.extents, &pending);
        }
    }

    /// Emits a stage over both the rows and the columns at `place`, which stores the results of `reduction`.
    fn store_product(&mut self, r: &mut Rewriter, place: usize, reduction: Inst) {
        let old = r.old;
        let rows = self.rows;
        let columns = Nest::of(old, old.insts(rows.body)[place]).expect("a product has columns");
        let indices = [rows.indices, columns.indices].concat();
        self.open(r, &indices, place);
        for &inst in old.insts(columns.body).iter().take_while(|&&inst| inst != reduction) {
            r.visit(&mut Verbatim, inst);
        }
        r.visit(&mut Verbatim, reduction);
        r.b.position = old.position(columns.inst);
        self.close(r, &indices, &[rows.extents, columns.extents].concat(), &[reduction]);
    }
}

/// The part of `array` that has these leading subscripts: an element, or a view of the remaining axes.
fn subarray(b: &mut Builder, array: Value, leading: &[Value]) -> Value {
    let shape = b.shape(array)[leading.len()..].to_vec();
    if shape.is_empty() {
        return b.index(array, leading);
    }
    b.generate(&shape, |b, inner| vec![b.index(array, &[leading, inner].concat())])[0]
}

impl Pass for Stages<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(Stored { indices, arrays }) = self.stored.get(&inst) else { return r.copy(self, inst) };
        let index = r.get_all(indices);
        let results: Vec<Value> = arrays.iter().map(|&array| subarray(&mut r.b, array, &index)).collect();
        r.set_results(inst, &results);
    }
}
