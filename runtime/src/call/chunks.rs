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

/// Of the widest array. It takes ten times as long to copy as a run takes to start.
const CHUNK_BYTES: usize = 2 << 20;

impl Callable {
    /// The rows of a chunk, if the run should be made in chunks.
    pub(super) fn rows_per_chunk(&self, inputs: &[&Array], outputs: &[&Array]) -> Option<i64> {
        let arrays = || inputs.iter().filter(|input| !input.is_scalar()).chain(outputs);
        let shape = outputs.first().filter(|_| self.executable.runs_in_chunks())?.layout().shape();
        let bytes = arrays().map(|array| array.layout().bytes()).max()?;
        // One chunk's results must not reach the inputs of another.
        let is_apart =
            |output: &&Array| inputs.iter().all(|input| output.is_same_view(input) || !overlap::between(input, output));
        let suits = bytes >= 2 * CHUNK_BYTES
            && arrays().all(|array| array.location() == Location::Host && array.layout().shape() == shape)
            && inputs.iter().all(|input| input.location() == Location::Host)
            && outputs.iter().all(is_apart);
        suits.then(|| (CHUNK_BYTES / (bytes / shape[0] as usize)).max(1) as i64)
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
            let (mut start, mut shape) = (vec![0; whole.len()], whole.to_vec());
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
