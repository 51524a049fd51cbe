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
use crate::ir::{Function, Inst, Op, Value};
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

/// For the loops of the body of `inst` that have one, the reduction that makes a product with its rows.
type Products = FxHashMap<Inst, Inst>;

fn products_in_rows(f: &Function, inst: Inst) -> Option<Products> {
    let rows = Nest::of_generate(f, inst).filter(|_| !f.in_parallel(f.region_of(inst)))?;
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
    let makes_array = |inner: &Inst| f.results(*inner).iter().any(|&result| f.is_array(result));
    let is_regular =
        |&inner: &Inst| f.results(inner).iter().flat_map(|&r| f.shape(r)).all(|&n| !f.defined_in(n, rows.body));
    let suits = products.keys().any(makes_array)
        && f.insts(rows.body).iter().all(is_regular)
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
    /// The indices that lead those of each stored instruction's arrays, and the arrays.
    stored: FxHashMap<Inst, (Vec<Value>, Vec<Value>)>,
}

impl Stages<'_> {
    /// Opens a nest over `indices`, and emits the body up to that `place`.
    fn open(&mut self, r: &mut Rewriter, indices: &[Value], place: usize) {
        let index = r.b.open_indexed(indices.len());
        r.set_all(indices, &index);
        r.old.insts(self.rows.body)[..place].iter().for_each(|&inst| r.visit(self, inst));
    }

    fn close(&mut self, r: &mut Rewriter, indices: &[Value], extents: &[Value], insts: &[Inst]) {
        let old = r.old;
        let yields = r.get_all(&insts.iter().flat_map(|&inst| old.results(inst)).copied().collect::<Vec<_>>());
        let (body, shape) = (r.b.close(yields), r.get_all(extents));
        let mut arrays = r.b.push(Op::Generate { shape, body });
        for &inst in insts {
            self.stored.insert(inst, (indices.to_vec(), arrays.drain(..old.results(inst).len()).collect()));
        }
    }

    fn store_loops_before(&mut self, r: &mut Rewriter, place: usize) {
        let (old, rows) = (r.old, self.rows);
        let is_pending = |inst: &Inst| {
            let is_costly =
                old.contains(*inst, &is_loop) || old.results(*inst).iter().any(|&result| old.is_array(result));
            is_costly && !old.results(*inst).is_empty() && !self.stored.contains_key(inst)
        };
        let pending: Vec<Inst> = old.insts(rows.body)[..place].iter().copied().filter(is_pending).collect();
        if !pending.is_empty() {
            self.open(r, rows.indices, place);
            self.close(r, rows.indices, rows.extents, &pending);
        }
    }

    fn store_product(&mut self, r: &mut Rewriter, place: usize, reduction: Inst) {
        let (old, rows) = (r.old, self.rows);
        let columns = Nest::of(old, old.insts(rows.body)[place]).expect("a product has columns");
        let indices = [rows.indices, columns.indices].concat();
        self.open(r, &indices, place);
        let before = old.insts(columns.body).iter().take_while(|&&inst| inst != reduction);
        before.chain([&reduction]).for_each(|&inst| r.visit(&mut Verbatim, inst));
        r.b.position = old.position(columns.inst);
        self.close(r, &indices, &[rows.extents, columns.extents].concat(), &[reduction]);
    }
}

impl Pass for Stages<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some((indices, arrays)) = self.stored.get(&inst) else { return r.copy(self, inst) };
        let (index, mut results) = (r.get_all(indices), Vec::new());
        for &array in arrays {
            let shape = r.b.shape(array)[index.len()..].to_vec();
            results.push(match shape[..] {
                [] => r.b.index(array, &index),
                _ => r.b.generate(&shape, |b, inner| vec![b.index(array, &[&index, inner].concat())])[0],
            });
        }
        r.set_results(inst, &results);
    }
}
