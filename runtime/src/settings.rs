//! Reads lists of `key=value`, which target specs and build options both are.

use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::gpu::OLDEST_ARCHITECTURE;
use crate::memory::Size;
use crate::sched::MAX_THREADS;
use std::path::PathBuf;

/// The values of a key that turns something on or off.
pub const SWITCH: [(&str, bool); 2] = [("on", true), ("off", false)];

/// Stores the value of one key.
pub type Setter<T> = fn(&mut T, Setting) -> Result<()>;

/// Stores each `key=value` of `text` in `subject`. Error messages call a key a `noun`. A key that is repeated keeps its
/// last value, so that a caller can append to a list.
pub fn apply<T>(subject: &mut T, noun: &str, text: &str, keys: &[(&str, Setter<T>)]) -> Result<()> {
    for item in text.split(',').filter(|item| !item.trim().is_empty()) {
        let (key, value) = item.split_once('=').unwrap_or((item, ""));
        let setter = choose(noun, key, keys)?;
        setter(subject, Setting { key: key.trim(), value: value.trim() })?;
    }
    Ok(())
}

/// Looks up `word` among `choices`, ignoring case. If it is not there, the error lists them.
pub fn choose<T: Copy>(noun: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    let word = word.trim();
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
        Some(&(_, choice)) => Ok(choice),
        None => fail!(Argument, "unknown {noun} `{}`; the valid ones are {}", word.escape_debug(), names(choices)),
    }
}

fn names<T>(choices: &[(&str, T)]) -> String {
    choices.iter().map(|(name, _)| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    key: &'a str,
    value: &'a str,
}

impl Setting<'_> {
    fn expected(self, what: &str) -> Error {
        let Setting { key, value } = self;
        let found = if value.is_empty() { "has no value".into() } else { format!("is `{}`", value.escape_debug()) };
        Error::new(ErrorKind::Argument, format!("`{key}` {found}, but must be {what}"))
    }

    pub fn one_of<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        choose("value", self.value, choices).map_err(|_| self.expected(&format!("one of {}", names(choices))))
    }

    pub fn name(self) -> Result<String> {
        if self.value.is_empty() { Err(self.expected("the name of a `pub fn`")) } else { Ok(self.value.into()) }
    }

    pub fn file(self) -> Result<PathBuf> {
        if self.value.is_empty() { Err(self.expected("the name of a file")) } else { Ok(self.value.into()) }
    }

    pub fn folders(self) -> Result<Vec<PathBuf>> {
        if self.value.split(':').any(str::is_empty) {
            return Err(self.expected("a folder, or several with `:` between them"));
        }
        Ok(self.value.split(':').map(PathBuf::from).collect())
    }

    pub fn integer(self, least: usize, most: usize) -> Result<usize> {
        let number = self.value.parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| self.expected(&format!("an integer from {least} to {most}")))
    }

    pub fn size(self) -> Result<usize> {
        let bytes = Size::parse(self.value).map(|size| size.0).filter(|&bytes| bytes > 0);
        bytes.ok_or_else(|| self.expected("a positive size, such as `512M` or `2G`"))
    }

    /// Reads `sm_90` as 90.
    pub fn gpu_architecture(self) -> Result<u32> {
        let name = self.value.to_ascii_lowercase();
        match name.strip_prefix("sm_").map(str::parse) {
            Some(Ok(number @ OLDEST_ARCHITECTURE..)) => Ok(number),
            _ => Err(self.expected(&format!("`sm_{OLDEST_ARCHITECTURE}` or later, such as `sm_90`"))),
        }
    }

    /// Reads a list such as `0-3+8`.
    pub fn cpus(self) -> Result<Vec<usize>> {
        let mut cpus = Vec::new();
        for part in self.value.split('+') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match [first, last].map(|end| end.trim().parse::<usize>()) {
                [Ok(first), Ok(last)] if first <= last && last < MAX_THREADS => {
                    if cpus.iter().any(|cpu| (first..=last).contains(cpu)) {
                        return Err(self.expected("a list that names each CPU once"));
                    }
                    cpus.extend(first..=last);
                }
                _ => return Err(self.expected("a list of CPU numbers and ranges, such as `0-3+8`")),
            }
        }
        Ok(cpus)
    }
}
