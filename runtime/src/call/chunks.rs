//! Runs an element-wise program on a device a chunk at a time, where its arrays are all on the host.
//!
//! A few threads each copy a chunk in, run it and copy it out. So copies in both directions and kernels overlap, and
//! the device needs room for only a few chunks.

use super::Callable;
use crate::array::{Array, overlap};
use crate::error::Result;
use crate::executable::Control;
use crate::memory::{COPYING_THREADS, Location};
use crate::process::thread;

/// The size of a chunk of the largest array. It takes ten times as long to copy as a run takes to start.
const CHUNK_BYTES: usize = 2 << 20;

impl Callable {
    /// The rows of a chunk, if the run should be made in chunks.
    pub(super) fn rows_per_chunk(&self, inputs: &[&Array], outputs: &[&Array]) -> Option<i64> {
        if !self.executable.runs_in_chunks() {
            return None;
        }
        let shape = outputs.first()?.layout().shape();
        let arrays = || inputs.iter().filter(|input| !input.is_scalar()).chain(outputs);
        let largest_bytes = arrays().map(|array| array.layout().bytes()).max()?;
        if largest_bytes < 2 * CHUNK_BYTES {
            return None;
        }
        let are_on_host = inputs.iter().chain(outputs).all(|array| array.location() == Location::Host);
        let have_one_shape = arrays().all(|array| array.layout().shape() == shape);
        if !are_on_host || !have_one_shape {
            return None;
        }
        // One chunk's results must not overwrite the inputs of another.
        for output in outputs {
            if inputs.iter().any(|input| !output.is_same_view(input) && overlap::between(input, output)) {
                return None;
            }
        }
        let row_bytes = largest_bytes / shape[0] as usize;
        Some((CHUNK_BYTES / row_bytes).max(1) as i64)
    }

    pub(super) fn run_in_chunks(
        &self,
        inputs: &[&Array],
        outputs: &[&Array],
        rows: i64,
        control: &Control,
    ) -> Result<()> {
        let whole = outputs[0].layout().shape();
        let chunks = (whole[0] as usize).div_ceil(rows as usize);
        thread::share("accel-chunks", COPYING_THREADS, chunks, |chunk| {
            let mut start = vec![0; whole.len()];
            let mut shape = whole.to_vec();
            start[0] = chunk as i64 * rows;
            shape[0] = rows.min(whole[0] - start[0]);
            let cut = |arrays: &[&Array]| -> Result<Vec<Array>> {
                arrays
                    .iter()
                    .map(|&array| if array.is_scalar() { Ok(array.clone()) } else { array.slice(&start, &shape) })
                    .collect()
            };
            let (inputs, outputs) = (cut(inputs)?, cut(outputs)?);
            self.run_arranged(&Vec::from_iter(&inputs), Some(&Vec::from_iter(&outputs)), control).map(drop)
        })
    }
}
