use super::*;
use crate::sched::{Config, Gang, Job, Schedule};
use serde_json::Value;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use tempfile::tempdir;

const AWKWARD: &str = "a \"name\"\\ with\nlines\t\u{1} and ünï€ode";

fn events(path: &Path, category: &str) -> Vec<Value> {
    let all: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    all.into_iter().filter(|event| event["cat"] == category).collect()
}

#[test]
fn the_file_is_whole_after_each_span_and_names_stay_text() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("trace.json");
    std::fs::write(&path, "an older and longer trace".repeat(1000)).unwrap();
    let timeline = Timeline::new(path.clone());
    for count in 1..4 {
        timeline.span(Activity::Run, &AWKWARD, event::now());
        let runs = events(&path, "run");
        assert!(runs.len() == count && runs.iter().all(|run| run["name"] == AWKWARD && run["dur"].is_number()));
    }
    assert_eq!(events(&path, "")[0]["name"], "thread_name");
    assert_eq!(perf::line(0xabc, 16, "two\nlines"), "abc 10 two lines\n");
}

#[test]
fn a_second_writer_gets_a_file_of_its_own() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let timelines = [(); 2].map(|()| Timeline::new(path.clone()));
    timelines.iter().enumerate().for_each(|(index, timeline)| timeline.span(Activity::Copy, &index, event::now()));
    assert_eq!(events(&path, "copy")[0]["name"], "0");
    assert_eq!(events(&folder.path().join(format!("trace.{}.json", std::process::id())), "copy")[0]["name"], "1");
}

#[test]
fn workers_show_each_index_once_in_few_slices_and_their_steals() {
    const PIECES: usize = 1000;
    let folder = tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let timeline = Arc::new(Timeline::new(path.clone()));
    let mut gang = Gang::new(Config { threads: 2, cpus: None, schedule: Schedule::Steal }).unwrap();
    gang.set_observer(timeline.clone());

    // The first piece lasts until more than the other worker's share is done.
    let (done, start) = (AtomicUsize::new(0), event::now());
    let _ = gang.run(Job { name: AWKWARD, range: 0..PIECES as u64, grain: 1 }, &|piece, _| {
        while piece.start == 0 && done.load(SeqCst) <= PIECES / 2 {
            std::thread::yield_now();
        }
        done.fetch_add(1, SeqCst);
        ControlFlow::Continue(())
    });
    timeline.span(Activity::Run, &"run", start);

    let work = events(&path, "work");
    let bound = |slice: &Value, name| slice["args"][name].as_u64().unwrap();
    let mut indices: Vec<_> = work.iter().flat_map(|slice| bound(slice, "from")..bound(slice, "to")).collect();
    indices.sort_unstable();
    assert!(indices.into_iter().eq(0..PIECES as u64) && work.len() < PIECES / 4);
    assert!(work.iter().any(|slice| slice["tid"] != work[0]["tid"]));
    assert_eq!(events(&path, "steal")[0]["args"]["kernel"], AWKWARD);
}

#[test]
fn a_profile_counts_only_while_it_is_on() {
    let profile = Profile::new(["first", "second"]);
    let launch = || profile.time(1, || std::thread::sleep(std::time::Duration::from_micros(100)));
    let launches = || profile.kernels().map(|kernel| kernel.launches).collect::<Vec<_>>();
    launch();
    assert_eq!(launches(), [0, 0]);
    profile.switch(true);
    launch();
    launch();
    profile.switch(false);
    launch();
    let second = profile.kernels().nth(1).unwrap();
    assert!(launches() == [0, 2] && second.name == c"second" && second.nanoseconds >= 200_000);
    profile.switch(true);
    assert_eq!(launches(), [0, 0]);
}
