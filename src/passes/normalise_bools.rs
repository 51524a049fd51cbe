//! Makes every true `bool` in the inputs a 1.
//!
//! Any byte but 0 in a `bool` input is true. Reading an element makes that 1, but a copy or a sort moves bytes as they
//! are. So an input that is used whole is replaced by an array of its elements.
//!
//! ```text
//! sort(flags)    =>    sort(generate(n, |i| flags[i]))
//! ```

use super::rewrite::{Pass, Rewriter, rewrite};
use crate::analysis::used_whole;
use crate::ir::{Function, Region, Scalar, Value};
use rustc_hash::FxHashSet;

pub fn run(function: &Function) -> Option<Function> {
    let mut whole: FxHashSet<Value> = function.yields(Function::ROOT).iter().copied().collect();
    function.walk_region(Function::ROOT, &mut |inst| whole.extend(used_whole(function, inst)));
    let mut inputs = function.parameters(Function::ROOT).to_vec();
    inputs
        .retain(|&input| function.scalar(input) == Scalar::Bool && function.is_array(input) && whole.contains(&input));
    if inputs.is_empty() {
        return None;
    }
    Some(rewrite(function, &mut ReadBools { inputs }))
}

struct ReadBools {
    /// Emptied at the start of the root, which is the first region to be copied.
    inputs: Vec<Value>,
}

impl Pass for ReadBools {
    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        for input in std::mem::take(&mut self.inputs) {
            let bytes = r.get(input);
            let shape = r.get_all(r.old.shape(input));
            let elements = r.b.generate(&shape, |b, index| vec![b.index(bytes, index)]);
            r.set(input, elements[0]);
        }
        r.copy_body(self, region)
    }
}
