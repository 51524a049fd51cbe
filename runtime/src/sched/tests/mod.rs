//! Tests on real threads. None depends on timing: where one thread must get ahead, the other waits for it.

mod jobs;
mod manners;
mod model;
mod ordered;
mod steps;

use super::{Config, Gang, Job, Schedule};
use std::ops::ControlFlow::Continue;
use std::ops::Range;
use std::sync::Barrier;
use std::thread;

pub fn gang(threads: usize) -> Gang {
    Gang::new(Config { threads, cpus: None, schedule: Schedule::Steal }).unwrap()
}

fn job(range: Range<u64>, grain: u64) -> Job<'static> {
    Job { name: "test", range, grain }
}

/// Returns only if all the gang's threads come to the job.
pub fn on_every_worker(gang: &Gang, action: impl Fn(usize) + Sync) {
    let everyone = Barrier::new(gang.threads());
    let flow = gang.run(job(0..gang.threads() as u64, 1), &|_, worker| {
        everyone.wait();
        action(worker);
        Continue(())
    });
    assert!(flow.is_continue());
}

fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::sleep(std::time::Duration::from_micros(200));
    }
}
