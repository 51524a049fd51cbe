//! The texts that make up a program: the one that the host names, and the modules that it reaches through `use`.
//!
//! This is the only place where the front end reads files. All that follows is a function of the [`Sources`], so they
//! can serve as the key of a cache.

use super::MAX_SOURCE_BYTES;
use super::fault::{Fault, fault};
use super::lexer::{Kind, Lexer};
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::ir::Position;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fs, iter};

/// How long a chain of modules may be in which each uses the next. Loading recurses on the caller's stack.
const MAX_MODULE_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sources {
    /// Indexed by [`Position::file`]. The main file, which the host names, is the first.
    pub(super) files: Vec<SourceFile>,
    /// The indices of the files, with each after the modules that it uses.
    pub(super) order: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SourceFile {
    /// The path as messages show it. It is empty for source that is given as a string.
    pub name: String,
    /// The name by which `use` loads the file. It is empty for the main file.
    pub module: String,
    pub text: String,
    pub imports: Vec<String>,
}

impl Sources {
    /// `text` has no folder of its own, so its modules come from `search_path` alone.
    pub fn from_text(text: &[u8], search_path: &[PathBuf]) -> Result<Sources> {
        Loader::load(None, text, search_path)
    }

    pub fn from_file(path: &Path, search_path: &[PathBuf]) -> Result<Sources> {
        let bytes = read(path).or_else(|cause| fail!(Argument, "cannot read {}: {cause}", path.display()))?;
        Loader::load(Some(path), &bytes, search_path)
    }

    /// The text of the main file.
    pub fn text(&self) -> &str {
        &self.files[0].text
    }

    /// The paths of the files that were read.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().filter(|file| !file.name.is_empty()).map(|file| Path::new(&file.name))
    }

    pub fn bytes(&self) -> usize {
        self.files.iter().map(|file| file.text.len()).sum()
    }
}

/// Reads a file, but at most one byte more than a source may have.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

struct Loader<'a> {
    sources: Sources,
    search_path: &'a [PathBuf],
    /// For each file, its path with all links resolved.
    canonical_paths: Vec<Option<PathBuf>>,
    /// The files that are being loaded, outermost first.
    open: Vec<usize>,
}

impl Loader<'_> {
    fn load(path: Option<&Path>, bytes: &[u8], search_path: &[PathBuf]) -> Result<Sources> {
        let sources = Sources { files: Vec::new(), order: Vec::new() };
        let mut loader = Loader { sources, search_path, canonical_paths: Vec::new(), open: Vec::new() };
        loader.add(path, "", bytes)?;
        Ok(loader.sources)
    }

    fn add(&mut self, path: Option<&Path>, module: &str, bytes: &[u8]) -> Result<()> {
        if self.sources.bytes() + bytes.len() > MAX_SOURCE_BYTES {
            fail!(Limit, "the source and its modules have more than {} MiB", MAX_SOURCE_BYTES >> 20);
        }
        let number = self.sources.files.len();
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let name = path.map(|path| path.display().to_string()).unwrap_or_default();
        let text = String::from_utf8_lossy(bytes).into_owned();
        self.sources.files.push(SourceFile { name, module: module.into(), text, imports: Vec::new() });
        self.canonical_paths.push(path.and_then(|path| path.canonicalize().ok()));
        if let Some(fault) = encoding_fault(bytes, number as u32) {
            return Err(self.sources.render(fault, &[]));
        }

        self.open.push(number);
        for (module, position) in imports(&self.sources.files[number].text, number as u32) {
            self.import(&module, path.and_then(Path::parent), position)?;
            self.sources.files[number].imports.push(module);
        }
        self.open.pop();
        self.sources.order.push(number as u32);
        Ok(())
    }

    fn import(&mut self, module: &str, beside: Option<&Path>, position: Position) -> Result<()> {
        let refuse = |error: Error| self.sources.render(Fault { error, position }, &[]);
        let path = self.find(module, beside).map_err(refuse)?;
        if self.is_loaded(module, &path).map_err(refuse)? {
            return Ok(());
        }
        let unreadable = |cause| Error::new(ErrorKind::Argument, format!("cannot read {}: {cause}", path.display()));
        let bytes = read(&path).map_err(unreadable).map_err(refuse)?;
        self.add(Some(&path), module, &bytes)
    }

    fn find(&self, module: &str, beside: Option<&Path>) -> Result<PathBuf> {
        let folders = beside.into_iter().chain(self.search_path.iter().map(PathBuf::as_path));
        let candidates: Vec<PathBuf> = folders.map(|folder| folder.join(format!("{module}.acc"))).collect();
        if let Some(found) = candidates.iter().find(|path| path.is_file()) {
            return Ok(found.clone());
        }
        if candidates.is_empty() {
            fail!(
                Type,
                "cannot find the module `{module}`: source that is given as a string reads no files, unless the option \
                 path=FOLDER says where"
            );
        }
        let tried: Vec<String> = candidates.iter().map(|path| path.display().to_string()).collect();
        fail!(Type, "cannot find the module `{module}`: there is no file {}", tried.join(" or "))
    }

    /// Whether this file is loaded already as `module`. Fails on a cycle, on too long a chain, or if another file has
    /// that name.
    fn is_loaded(&self, module: &str, path: &Path) -> Result<bool> {
        let files = &self.sources.files;
        let canonical = path.canonicalize().ok();
        let is_same_file = |number: usize| canonical.is_some() && self.canonical_paths[number] == canonical;
        if let Some(start) = self.open.iter().position(|&number| is_same_file(number)) {
            let cycle = self.open[start..].iter().chain(iter::once(&self.open[start]));
            let names: Vec<&str> = cycle.map(|&number| files[number].name.as_str()).collect();
            fail!(Type, "modules can't form a cycle: {} uses {}", names[0], names[1..].join(", which uses "));
        }
        if self.open.len() > MAX_MODULE_DEPTH {
            fail!(Limit, "modules use each other more than {MAX_MODULE_DEPTH} deep");
        }
        match files.iter().position(|file| file.module == module) {
            Some(number) if !is_same_file(number) => {
                fail!(Type, "two modules are called `{module}`: {} and {}", files[number].name, path.display())
            }
            found => Ok(found.is_some()),
        }
    }
}

/// The modules that `text` names in `use NAME;`. Whatever is malformed is left for the parser to report.
fn imports(text: &str, file: u32) -> Vec<(String, Position)> {
    let mut found = Vec::new();
    if !text.contains("use") {
        return found;
    }
    let mut lexer = Lexer::new(text, file);
    let mut follows_use = false;
    while let Some(token) = lexer.next_valid().filter(|token| token.kind != Kind::End) {
        if follows_use && token.kind == Kind::Name && lexer.clone().next().is_ok_and(|next| next.text == ";") {
            found.push((token.text.into(), token.position));
        }
        follows_use = token.kind == Kind::Name && token.text == "use";
    }
    found
}

/// Where `bytes` stop being UTF-8, if they do.
fn encoding_fault(bytes: &[u8], file: u32) -> Option<Fault> {
    let start = Position { file, line: 1, column: 1 };
    if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, ..] | [_, 0, ..]) {
        return Some(fault!(Syntax, start, "the source is UTF-16, but must be saved as UTF-8"));
    }
    if bytes.len() < 2 && file == 0 {
        // UTF-16 that is passed as a C string ends at its first zero byte, and so looks this short.
        return Some(fault!(
            Syntax,
            start,
            "the source is empty, or only one byte long; if it is UTF-16, save it as UTF-8"
        ));
    }
    let chunk = bytes.utf8_chunks().next()?;
    let good = chunk.valid();
    let bad = chunk.invalid().first()?;
    let before = good.rsplit('\n').next().unwrap_or_default();
    let line = 1 + good.matches('\n').count() as u32;
    let column = 1 + before.chars().count() as u32;
    let position = Position { file, line, column };
    Some(fault!(Syntax, position, "the byte {bad:#04x} is not valid UTF-8, which the source must be saved as"))
}
