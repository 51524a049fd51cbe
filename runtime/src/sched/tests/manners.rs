use super::jobs::check_job;
use super::{gang, on_every_worker, wait_until};
use crate::error::ErrorKind;
use crate::sched::{Config, Gang, available_cpus};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, fs, thread};

/// A line of the kernel's account of a thread, which is given as a path under /proc.
fn status(thread: &str, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{thread}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

fn own(field: &str) -> String {
    status("thread-self", field).unwrap()
}

/// Runs the current test again in a process without the other tests, and there calls `body`.
fn alone(body: impl FnOnce()) {
    const MARK: &str = "ACCEL_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        return body();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

#[test]
fn workers_are_named_and_block_signals() {
    let before = own("SigBlk");
    on_every_worker(&gang(3), |worker| {
        if worker > 0 {
            assert_eq!(own("Name"), format!("accel-{worker}"));
            let mask = u64::from_str_radix(&own("SigBlk"), 16).unwrap();
            let blocked = [libc::SIGINT, libc::SIGTERM, libc::SIGALRM, libc::SIGSEGV].map(|n| mask >> (n - 1) & 1);
            assert_eq!(blocked, [1, 1, 1, 0]);
        }
    });
    assert_eq!(own("SigBlk"), before);
}

#[test]
fn idle_workers_sleep_and_end_with_the_gang() {
    let (gang, workers) = (gang(3), Mutex::new(Vec::new()));
    on_every_worker(&gang, |worker| workers.lock().unwrap().extend((worker > 0).then(|| own("Pid"))));
    let workers = workers.into_inner().unwrap();
    wait_until(|| workers.iter().all(|worker| status(worker, "State").unwrap().starts_with('S')));
    on_every_worker(&gang, |_| ());
    thread::spawn(|| drop(gang)).join().unwrap();
    wait_until(|| workers.iter().all(|worker| status(worker, "State").is_none()));
}

#[test]
fn workers_are_pinned_and_callers_are_not() {
    let cpus: Vec<_> = core_affinity::get_core_ids().unwrap().iter().map(|core| core.id).cycle().take(3).collect();
    let gang = Gang::new(Config { cpus: Some(cpus.clone()), ..Config::default() }).unwrap();
    assert_eq!(gang.threads(), 3);
    let (caller, before) = (thread::current().id(), own("Cpus_allowed_list"));
    on_every_worker(&gang, |worker| {
        let expected = if thread::current().id() == caller { before.clone() } else { cpus[worker].to_string() };
        assert_eq!(own("Cpus_allowed_list"), expected);
    });
    check_job(&gang, 0..20, 1, || check_job(&gang, 0..20, 1, || ()));
}

#[test]
fn the_affinity_mask_limits_the_default() {
    let confined = || core_affinity::set_for_current(core_affinity::get_core_ids().unwrap()[0]).then(available_cpus);
    assert_eq!(thread::spawn(confined).join().unwrap(), Some(1));
}

#[test]
fn impossible_gangs_are_refused() {
    for (threads, cpus) in [(0, None), (usize::MAX, None), (1, Some(vec![])), (1, Some(vec![1 << 20]))] {
        let error = Gang::new(Config { threads, cpus, ..Config::default() }).err().unwrap();
        assert_eq!(error.kind, ErrorKind::Argument);
    }
}

#[test]
fn a_thread_that_cannot_start_is_an_error() {
    alone(|| {
        let used: u64 = own("VmSize").trim_end_matches(" kB").parse().unwrap();
        let room = (used << 10) + (40 << 20);
        // SAFETY: the argument is valid.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: room, rlim_max: room }) }, 0);
        let error = Gang::new(Config { threads: 100, ..Config::default() }).err().unwrap();
        assert!(error.kind == ErrorKind::Memory && error.message.starts_with("cannot start a thread"));
        check_job(&gang(2), 0..10, 1, || ());
    });
}

#[test]
fn a_child_forked_in_the_middle_of_a_job_has_workers() {
    alone(|| {
        let (unused, gang, done) = (Mutex::new(Some(gang(2))), gang(3), AtomicBool::new(false));
        let in_child = || {
            on_every_worker(&gang, |_| check_job(&gang, 0..50, 1, || ()));
            drop(unused.lock().unwrap().take());
        };
        // SAFETY: the child only uses the gang and the allocator, and leaves by `_exit`.
        let fork = |_| unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(in_child)).is_err().into());
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            status
        };
        let started = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    check_job(&gang, 0..100, 1, || started.store(true, SeqCst));
                }
            });
            wait_until(|| started.load(SeqCst));
            let statuses: Vec<_> = (0..20).map(fork).collect();
            done.store(true, SeqCst);
            assert_eq!(statuses, [0; 20]);
        });
    });
}
