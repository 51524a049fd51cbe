//! Events in the JSON trace format of Chrome and Perfetto.

use std::fmt::{self, Display, Write};

/// Nanoseconds on a clock that all processes of the machine share, so that their traces line up.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the struct is ours.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub struct Event<'a> {
    pub name: &'a dyn Display,
    pub category: &'a str,
    pub thread: i32,
    pub phase: Phase,
    /// The members of a JSON object.
    pub arguments: fmt::Arguments<'a>,
}

pub enum Phase {
    Slice { start: u64, end: u64 },
    Instant(u64),
    Metadata,
}

impl Event<'_> {
    pub fn to_json(&self, process: u32) -> String {
        let Event { name, category, thread, phase, arguments } = self;
        let phase = match *phase {
            Phase::Slice { start, end } => format!(r#""X","ts":{},"dur":{}"#, micros(start), micros(end - start)),
            Phase::Instant(time) => format!(r#""i","s":"t","ts":{}"#, micros(time)),
            Phase::Metadata => r#""M""#.into(),
        };
        let name = quoted(&name.to_string());
        format!(
            r#"{{"name":{name},"cat":"{category}","pid":{process},"tid":{thread},"ph":{phase},"args":{{{arguments}}}}}"#
        )
    }
}

fn micros(nanoseconds: u64) -> String {
    format!("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000)
}

pub fn quoted(text: &str) -> String {
    let mut json = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => json.extend(['\\', character]),
            ..' ' => _ = write!(json, "\\u{:04x}", character as u32),
            _ => json.push(character),
        }
    }
    json + "\""
}
