//! What all the programs on one device share.

use super::cufft;
use super::driver::{DeviceMemory, Gpu, StreamHandle};
use crate::error::Result;
use crate::memory::Pool;
use std::sync::Arc;

pub struct Resources {
    pub(super) gpu: Arc<Gpu>,
    pub(super) pool: Arc<Pool>,
    pub(super) fft_plans: Arc<cufft::Plans>,
}

impl Resources {
    /// All work goes to `stream` if there is one. This replaces the thread's CUDA context, so it needs a helper thread.
    pub fn open(ordinal: i32, stream: Option<StreamHandle>) -> Result<Arc<Resources>> {
        let gpu = Arc::new(Gpu::open(ordinal, stream)?);
        let pool = Pool::new(DeviceMemory::new(&gpu));
        let fft_plans = Arc::new(cufft::Plans::new(&gpu));
        pool.set_external_cache(&fft_plans);
        Ok(Arc::new(Resources { gpu, pool, fft_plans }))
    }

    /// The device's memory.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// The compute capability, as in `sm_90`.
    pub fn architecture(&self) -> u32 {
        self.gpu.architecture
    }

    pub fn description(&self) -> String {
        let Gpu { ordinal, name, architecture, multiprocessors, .. } = &*self.gpu;
        format!("ptx: GPU {ordinal}, {name}, sm_{architecture}, {multiprocessors} multiprocessors")
    }
}
