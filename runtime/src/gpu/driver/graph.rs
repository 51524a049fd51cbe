//! A chain of launches and fills that the driver starts with one call.

use super::{Address, During, Entry, Queue};
use crate::error::Result;
use cust::sys::{self, CUgraph, CUgraphExec, CUgraphNode};
use smallvec::SmallVec;
use std::ptr;

#[derive(Clone, PartialEq)]
pub enum Operation {
    Launch { entry: Entry, blocks: u32, words: Vec<u64> },
    Zero { to: Address, bytes: usize },
}

impl Operation {
    /// Whether a graph's node for this can be changed into one for `other`.
    pub fn resembles(&self, other: &Operation) -> bool {
        match (self, other) {
            (Operation::Launch { entry: ours, .. }, Operation::Launch { entry: theirs, .. }) => ours == theirs,
            _ => self == other,
        }
    }
}

/// Passes the driver's description of a launch to `call`. Its pointers are valid only during that call.
fn with_kernel_params<T>(
    entry: Entry,
    blocks: u32,
    words: &[u64],
    call: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T,
) -> T {
    let mut arguments: SmallVec<[_; 32]> = words.iter().map(ptr::from_ref).collect();
    call(&sys::CUDA_KERNEL_NODE_PARAMS {
        func: entry.raw,
        gridDimX: blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: entry.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        kernelParams: arguments.as_mut_ptr().cast(),
        extra: ptr::null_mut(),
    })
}

/// It is made, used and dropped with the context entered, and while the modules of its entries are loaded.
pub struct Graph {
    graph: CUgraph,
    /// Null only while the graph is being made.
    executable: CUgraphExec,
    nodes: Vec<(CUgraphNode, Operation)>,
}

impl Graph {
    pub fn new(operations: &[Operation]) -> Result<Graph> {
        let doing = "making a graph";
        let mut graph = ptr::null_mut();
        let mut context = ptr::null_mut();
        // SAFETY, for all these calls: the driver stores a handle, and copies the descriptions.
        unsafe { sys::cuCtxGetCurrent(&mut context) }.during(doing)?;
        unsafe { sys::cuGraphCreate(&mut graph, 0) }.during(doing)?;
        let mut made = Graph { graph, executable: ptr::null_mut(), nodes: Vec::new() };
        for operation in operations {
            let (before, count) = made.nodes.last().map_or((ptr::null(), 0), |last| (&raw const last.0, 1));
            let mut node = ptr::null_mut();
            let status = match *operation {
                Operation::Launch { entry, blocks, ref words } => {
                    with_kernel_params(entry, blocks, words, |launch| unsafe {
                        sys::cuGraphAddKernelNode(&mut node, graph, before, count, launch)
                    })
                }
                Operation::Zero { to, bytes } => {
                    let fill = sys::CUDA_MEMSET_NODE_PARAMS {
                        dst: to,
                        pitch: bytes,
                        value: 0,
                        elementSize: 1,
                        width: bytes,
                        height: 1,
                    };
                    unsafe { sys::cuGraphAddMemsetNode(&mut node, graph, before, count, &fill, context) }
                }
            };
            status.during(doing)?;
            made.nodes.push((node, operation.clone()));
        }
        let mut executable = ptr::null_mut();
        unsafe { sys::cuGraphInstantiate_v2(&mut executable, graph, ptr::null_mut(), ptr::null_mut(), 0) }
            .during(doing)?;
        made.executable = executable;
        Ok(made)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handles are alive. The driver keeps what a queued launch still needs.
        unsafe {
            if !self.executable.is_null() {
                sys::cuGraphExecDestroy(self.executable);
            }
            sys::cuGraphDestroy(self.graph);
        }
    }
}

/// The callers of both functions promise that the modules stay loaded, and that the operations are safe to run.
impl Queue<'_> {
    pub unsafe fn submit(&mut self, operation: &Operation) -> Result<()> {
        match *operation {
            Operation::Launch { entry, blocks, ref words } => unsafe { self.launch(entry, blocks, words) },
            Operation::Zero { to, bytes } => unsafe { self.zero(to, bytes) },
        }
    }

    /// Each of the operations resembles that of its node.
    pub unsafe fn replay(&mut self, graph: &mut Graph, operations: &[Operation]) -> Result<()> {
        for ((node, old), new) in graph.nodes.iter_mut().zip(operations) {
            if let Operation::Launch { entry, blocks, ref words } = *new
                && new != old
            {
                let update =
                    |launch: &_| unsafe { sys::cuGraphExecKernelNodeSetParams(graph.executable, *node, launch) };
                with_kernel_params(entry, blocks, words, update).during("updating a graph")?;
                *old = new.clone();
            }
        }
        unsafe { sys::cuGraphLaunch(graph.executable, self.stream_for_kernels()) }.during("launching a graph")
    }
}
