//! Recognises folds down the columns of a matrix, which left alone would jump a row at each read.

use super::{Contraction, Variation, Variety, is_heavy};
use crate::ir::{Function, Inst, Op};

/// The one fold in the `Generate` `inst`, if it reads along an outer axis of an array that is as large as all the
/// indices together. Its operator has an identity, and it stores nothing.
pub fn column_fold(f: &Function, inst: Inst) -> Option<Inst> {
    let Op::Generate { body, .. } = *f.op(inst) else { return None };
    let mut heavy = f.insts(body).iter().copied().filter(|&inst| f.contains(inst, &is_heavy));
    let fold = heavy.next().filter(|_| heavy.next().is_none())?;
    let Op::Fold { length, element, ref operator, .. } = *f.op(fold) else { return None };
    if operator.identity.is_none()
        || f.region_contains(element, &is_heavy)
        || f.insts(body).iter().any(|&inst| f.results(inst).iter().any(|&result| f.is_array(result)))
        || Contraction::find(f, inst).is_some()
    {
        return None;
    }
    let variations: Vec<Variation> =
        f.parameters(body).iter().map(|&index| Variation::of(f, body, index, false)).collect();
    let (across, down) = (variations.last()?, Variation::of(f, element, f.parameters(element)[0], false));
    let reads_column = |op: &Op| {
        let Op::Index { index, .. } = op else { return false };
        across.variety(index[0]) == Variety::Stride(1)
            && !matches!(down.variety(index[0]), Variety::Stride(-7..=7))
            && variations.iter().all(|variation| variation.varies(index[0]))
    };
    (!across.varies(length) && f.region_contains(element, &reads_column)).then_some(fold)
}
