//! Shows where time goes: a timeline (`ACCEL_TRACE`), time per kernel, and names for `perf` (`ACCEL_PERF_MAP`).
//!
//! A back end gives its gang the [`observer`], launches through a [`Profile`], and calls [`name_code`] as it loads.
//! A feature that is switched off costs only the load of a flag.

mod event;
mod file;
mod perf;
mod profile;
#[cfg(test)]
mod tests;
mod timeline;

pub use perf::name_code;
pub use profile::{KernelTime, Profile};

use crate::process::environment::variable;
use crate::sched::Observer;
use once_cell::race::OnceBox;
use std::fmt::Display;
use std::sync::Arc;
use timeline::Timeline;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Build,
    Run,
    Kernel,
    Copy,
}

#[inline]
fn timeline() -> Option<&'static Arc<Timeline>> {
    static TIMELINE: OnceBox<Option<Arc<Timeline>>> = OnceBox::new();
    let open = || variable("ACCEL_TRACE").map(|path| Arc::new(Timeline::new(path.into())));
    TIMELINE.get_or_init(|| Box::new(open())).as_ref()
}

/// Does `work`, which shows in the timeline under `name`.
#[inline]
pub fn span<T>(activity: Activity, name: impl Display, work: impl FnOnce() -> T) -> T {
    let started = timeline().map(|timeline| (timeline, event::now()));
    let result = work();
    if let Some((timeline, start)) = started {
        timeline.span(activity, &name, start);
    }
    result
}

/// Shows what each worker of a gang does, if there is a timeline.
pub fn observer() -> Option<Arc<dyn Observer>> {
    timeline().map(|timeline| timeline.clone() as _)
}
