//! Runs that go on in the background.

use super::{Array, Program};
use crate::error::Result;
use crate::fail;
use crate::memory::Fence;
use crate::process::{fork, lock, panic, thread};
use accel_runtime::call::check;
use accel_runtime::executable::Control;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

/// A run on a thread of its own. Dropping it cancels the run and waits, since the arrays may be borrowed.
pub struct Task {
    program: Arc<Program>,
    progress: Arc<Progress>,
    /// This is only `None` while the task is dropped.
    thread: Option<JoinHandle<()>>,
    /// The fork generation in which the task began. It tells a forked child that the thread is not its own.
    generation: usize,
}

#[derive(Default)]
struct Progress {
    control: Control,
    outcome: OnceLock<Result<Vec<Array>>>,
    waiting: Mutex<()>,
    finished: Condvar,
}

impl Task {
    /// Checks the arrays and starts the run, which writes into `outputs` if there are any and else makes new ones.
    pub fn start(program: &Arc<Program>, inputs: &[&Array], outputs: Option<&[&Array]>) -> Result<Task> {
        check::inputs(&program.signature().inputs, inputs)?;
        if let Some(outputs) = outputs {
            check::outputs(&program.signature().outputs, outputs)?;
        }

        let fences = fences(program, inputs.iter().chain(outputs.unwrap_or_default()).copied())?;
        let keep = |arrays: &[&Array]| arrays.iter().copied().cloned().collect::<Vec<_>>();
        let (inputs, outputs) = (keep(inputs), outputs.map(keep));
        let progress = Arc::new(Progress::default());
        let run = {
            let (program, progress) = (program.clone(), progress.clone());
            move || {
                let outcome = panic::catch(|| {
                    for fence in fences {
                        fence.wait(&|| progress.control.poll())?;
                    }
                    run(&program, inputs, outputs, &progress.control)
                });
                let _waiters_are_asleep = progress.waiting.lock();
                progress.outcome.get_or_init(|| outcome);
                progress.finished.notify_all();
            }
        };
        let thread = Some(thread::spawn("accel-run", run)?);
        Ok(Task { program: program.clone(), progress, thread, generation: fork::generation() })
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Whether the run has ended by the time that `timeout` has passed.
    pub fn wait(&self, timeout: Duration) -> bool {
        let Progress { outcome, waiting, finished, .. } = &*self.progress;
        if self.is_inherited() {
            return true;
        }
        if outcome.get().is_none() && !timeout.is_zero() {
            let guard = lock(waiting);
            drop(finished.wait_timeout_while(guard, timeout, |()| outcome.get().is_none()));
        }
        outcome.get().is_some()
    }

    /// Asks the run to end with `ErrorKind::Cancelled`. It may still finish first.
    pub fn cancel(&self) {
        self.progress.control.cancelled.store(1, Relaxed);
    }

    /// Waits for the outputs.
    pub fn result(&self) -> Result<&[Array]> {
        self.wait(Duration::MAX);
        match self.progress.outcome.get() {
            Some(outcome) => outcome.as_deref().map_err(Clone::clone),
            None => fail!(Cancelled, "the run was started before a fork, and goes on only in the parent process"),
        }
    }

    fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }
}

/// A fence for the work that the calling thread has queued on each device that the run will use.
fn fences<'a>(program: &'a Program, arrays: impl Iterator<Item = &'a Array>) -> Result<Vec<Box<dyn Fence>>> {
    let mut pools = vec![program.target().pool()];
    for pool in arrays.filter_map(Array::device) {
        if !pools.iter().any(|known| Arc::ptr_eq(known, pool)) {
            pools.push(pool);
        }
    }
    let mut fences = Vec::new();
    for pool in pools {
        fences.extend(pool.allocator().fence()?);
    }
    Ok(fences)
}

fn run(program: &Program, inputs: Vec<Array>, outputs: Option<Vec<Array>>, control: &Control) -> Result<Vec<Array>> {
    let inputs = Vec::from_iter(&inputs);
    let Some(outputs) = outputs else { return program.run_checked(&inputs, control) };
    program.run_checked_into(&inputs, &Vec::from_iter(&outputs), control)?;
    Ok(outputs)
}

impl Drop for Task {
    fn drop(&mut self) {
        self.cancel();
        match self.thread.take() {
            Some(thread) if !self.is_inherited() => _ = thread.join(),
            inherited => std::mem::forget(inherited),
        }
    }
}
