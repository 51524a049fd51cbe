//! Collects what every thread does, and writes it out as each build, run or copy ends.

use super::Activity;
use super::event::{Event, Phase, now, quoted};
use super::file::ArrayFile;
use crate::process::environment::warn;
use crate::process::fork::{self, PerProcess};
use crate::process::lock;
use crate::sched::Observer;
use crossbeam_utils::CachePadded;
use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

/// Events are written out once this much text has gathered, so that a long run does not keep them all in memory.
const MAX_UNWRITTEN_BYTES: usize = 256 << 10;

/// The number of locks that the workers are spread over, so that they seldom wait for each other.
const SHARDS: usize = 32;

/// When an event is written to the file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flush {
    Now,
    WhenFull,
}

pub struct Timeline {
    path: PathBuf,
    state: PerProcess<State>,
}

#[derive(Default)]
struct State {
    /// Holds `None` once the file has failed.
    file: OnceLock<Mutex<Option<ArrayFile>>>,
    /// The latest stretch of each thread, in the shard that its id picks.
    stretches: [CachePadded<Mutex<Vec<Stretch>>>; SHARDS],
}

/// Adjacent pieces of a job that one thread has run in turn. An event for each would swamp the viewer.
struct Stretch {
    job: String,
    thread: i32,
    worker: usize,
    indices: Range<u64>,
    time: Range<u64>,
}

thread_local! {
    /// This thread's id, and the fork generation in which the timeline was told its name.
    static NAMED_THREAD: Cell<Option<(i32, usize)>> = const { Cell::new(None) };
    /// When this thread's current pieces started. It is a stack, since an action may run jobs of its own.
    static PIECE_STARTS: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

impl Timeline {
    pub fn new(path: PathBuf) -> Timeline {
        Timeline { path: std::path::absolute(&path).unwrap_or(path), state: PerProcess::default() }
    }

    /// Records a span of the calling thread that ends now.
    #[cold]
    pub fn span(&self, activity: Activity, name: &dyn Display, start: u64) {
        let phase = Phase::Slice { start, end: now() };
        let category = match activity {
            Activity::Build => "build",
            Activity::Run => "run",
            Activity::Kernel => "kernel",
            Activity::Copy => "copy",
        };
        for stretches in &self.state.get().stretches {
            lock(stretches).drain(..).for_each(|stretch| self.add_stretch(&stretch));
        }
        let event = Event { name, category, thread: self.thread_id(), phase, arguments: format_args!("") };
        // A kernel is always part of a run, whose end flushes the file.
        self.add(&event, if activity == Activity::Kernel { Flush::WhenFull } else { Flush::Now });
    }

    fn add_stretch(&self, Stretch { job, thread, worker, indices, time }: &Stretch) {
        let event = Event {
            name: job,
            category: "work",
            thread: *thread,
            phase: Phase::Slice { start: time.start, end: time.end },
            arguments: format_args!(r#""worker":{worker},"from":{},"to":{}"#, indices.start, indices.end),
        };
        self.add(&event, Flush::WhenFull);
    }

    fn add(&self, event: &Event, flush: Flush) {
        let complain = |cause: &_| warn(format_args!("cannot write the trace {:?}: {cause}", self.path));
        let json = event.to_json(std::process::id());
        let create = || Mutex::new(ArrayFile::create(&self.path).inspect_err(complain).ok());
        let mut slot = lock(self.state.get().file.get_or_init(create));
        let Some(file) = slot.as_mut() else { return };
        file.push(&json);
        let should_flush = flush == Flush::Now || file.unwritten_bytes() > MAX_UNWRITTEN_BYTES;
        if should_flush && file.flush().inspect_err(complain).is_err() {
            *slot = None;
        }
    }

    /// The calling thread's id. The first call in each thread and process also records the thread's name.
    fn thread_id(&self) -> i32 {
        if let Some((thread, generation)) = NAMED_THREAD.get()
            && generation == fork::generation()
        {
            return thread;
        }
        let mut name = [0u8; 16];
        // SAFETY: the kernel writes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        let thread = crate::process::thread::system_id();
        let name = quoted(&CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy());
        let arguments = format_args!(r#""name":{name}"#);
        self.add(
            &Event { name: &"thread_name", category: "", thread, phase: Phase::Metadata, arguments },
            Flush::WhenFull,
        );
        NAMED_THREAD.set(Some((thread, fork::generation())));
        thread
    }
}

impl Observer for Timeline {
    fn piece_started(&self, _job: &str, _worker: usize, _piece: Range<u64>) {
        // This fails only in a thread that is ending.
        let _ = PIECE_STARTS.try_with(|starts| starts.borrow_mut().push(now()));
    }

    fn piece_ended(&self, job: &str, worker: usize, piece: Range<u64>) {
        let Ok(Some(start)) = PIECE_STARTS.try_with(|starts| starts.borrow_mut().pop()) else { return };
        let end = now();
        let thread = self.thread_id();
        let mut stretches = lock(&self.state.get().stretches[thread as usize % SHARDS]);
        if let Some(index) = stretches.iter().position(|stretch| stretch.thread == thread) {
            let last = &mut stretches[index];
            if last.indices.end == piece.start && last.job == job {
                last.indices.end = piece.end;
                last.time.end = end;
                return;
            }
            self.add_stretch(&stretches.swap_remove(index));
        }
        stretches.push(Stretch { job: job.into(), thread, worker, indices: piece, time: start..end });
    }

    fn stolen(&self, job: &str, thief: usize, victim: usize) {
        let event = Event {
            name: &"steal",
            category: "steal",
            thread: self.thread_id(),
            phase: Phase::Instant(now()),
            arguments: format_args!(r#""kernel":{},"thief":{thief},"victim":{victim}"#, quoted(job)),
        };
        self.add(&event, Flush::WhenFull);
    }
}
