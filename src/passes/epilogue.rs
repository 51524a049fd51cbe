//! Fuses a map into the scan before it, where nothing else reads the scan.

use super::rewrite::{Pass, Rewriter, rewrite};
use super::uses::{regions, update_between, users};
use crate::analysis::{is_heavy, reads_only_at};
use crate::ir::{Function, Inst, Op, Value};
use rustc_hash::FxHashMap;

pub fn run(f: &Function) -> Option<Function> {
    let mut scans = FxHashMap::default();
    for region in regions(f) {
        let candidates: Vec<Inst> =
            f.insts(region).iter().copied().filter(|&inst| matches!(f.op(inst), Op::Scan { .. })).collect();
        if candidates.is_empty() {
            continue;
        }
        let users = users(f, region);
        for scan in candidates {
            let mut all = f.results(scan).iter().filter_map(|result| users.get(result)).flatten();
            if let Some(&Some(map)) = all.next()
                && all.all(|&user| user == Some(map))
                && follows(f, scan, map)
            {
                scans.entry(map).or_insert(scan);
            }
        }
    }
    (!scans.is_empty()).then(|| rewrite(f, &mut Epilogue { scans, elements: FxHashMap::default() }))
}

fn follows(f: &Function, scan: Inst, map: Inst) -> bool {
    let Op::Generate { shape, body } = f.op(map) else { return false };
    f.op(scan).space() == Some(shape)
        && !f.region_contains(*body, &is_heavy)
        && f.yields(*body).iter().all(|&element| !f.is_array(element))
        && f.results(scan).iter().all(|&result| reads_only_at(f, map, result, f.parameters(*body)))
        && !update_between(f, scan, map)
}

struct Epilogue {
    /// By the map that follows.
    scans: FxHashMap<Inst, Inst>,
    elements: FxHashMap<Value, Value>,
}

impl Pass for Epilogue {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        match (old.op(inst), self.scans.get(&inst).copied()) {
            (Op::Index { array, .. }, _) if self.elements.contains_key(array) => {
                r.set_results(inst, &[self.elements[array]])
            }
            (Op::Scan { .. }, _) if self.scans.values().any(|&scan| scan == inst) => {}
            (Op::Generate { shape, body }, Some(scan)) => {
                let mut op = r.translate(self, scan);
                let old_finish = old.op(scan).regions()[2];
                let parameters = r.b.open_element(
                    &old.parameters(old_finish).iter().map(|&value| old.scalar(value)).collect::<Vec<_>>(),
                );
                let scanned = r.inline(self, old_finish, &parameters);
                self.elements.extend(old.results(scan).iter().copied().zip(scanned));
                let yields = r.inline(self, *body, &parameters[..shape.len()]);
                *op.regions_mut()[2] = r.b.close(yields);
                let results = r.b.push(op);
                r.set_results(inst, &results);
            }
            _ => r.copy(self, inst),
        }
    }
}
