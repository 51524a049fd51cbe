//! A folder of entries, which any number of processes share without locks.
//!
//! An entry is written under another name and then renamed, so it appears whole. It is not synced, and the checksum
//! catches what a power cut leaves. Its modification time is that of its last use, and the least recently used are
//! evicted.

use super::{build_id::build_id, entry};
use crate::memory::Size;
use crate::process::environment::variable;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const DEFAULT_CAPACITY: u64 = 256 << 20;
/// Sizes are rounded up to blocks of this many bytes, as most file systems do.
const BLOCK: u64 = 4096;
/// This file grows by a byte for each block written, so that the folder need only be listed once in a while.
const TALLY: &str = "accel.tally";
const ENTRY_SUFFIX: &str = ".accel";
/// A draft is an entry that is still being written.
const DRAFT_SUFFIX: &str = ".accel-draft";
/// A draft that is older than this has lost its writer, and is removed.
const ABANDONED: Duration = Duration::from_secs(600);

pub struct Disk {
    pub folder: PathBuf,
    /// The most bytes that the entries may take together.
    pub capacity: u64,
    /// The library's build ID, which is part of every key.
    pub build: &'static [u8],
}

/// An entry that was found in the folder. The least recently used sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Listed {
    used: SystemTime,
    bytes: u64,
    path: PathBuf,
}

impl Disk {
    pub fn from_environment() -> Option<Disk> {
        let absolute = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let folder = match variable("ACCEL_CACHE_DIR") {
            Some(value) if value.eq_ignore_ascii_case("off") => return None,
            // The host may change its working directory later.
            Some(value) => std::path::absolute(value).ok()?,
            None => {
                let user_cache = match absolute("XDG_CACHE_HOME") {
                    Some(folder) => folder,
                    None => absolute("HOME")?.join(".cache"),
                };
                user_cache.join("accel")
            }
        };
        let size = variable("ACCEL_CACHE_SIZE").and_then(|value| Size::parse(value.to_str()?.trim()));
        Some(Disk { folder, capacity: size.map_or(DEFAULT_CAPACITY, |size| size.0 as u64), build: build_id()? })
    }

    pub fn read(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.check_folder().ok()?;
        let (label, path) = self.locate(key);
        let mut file = open(&path, OpenOptions::new().read(true)).ok()?;
        // The folder may have been swapped since it was checked, but no other user can make a file that this user owns.
        let metadata = file.metadata().ok()?;
        if !metadata.is_file() || !is_private(&metadata) || metadata.len() > self.capacity {
            return None;
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let code = entry::unpack(&bytes, &label)?.to_vec();
        // This fails in a read-only cache, which can still be used.
        let _ = file.set_modified(SystemTime::now());
        Some(code)
    }

    pub fn write(&self, key: &[u8], code: &[u8]) -> io::Result<()> {
        let (label, path) = self.locate(key);
        let bytes = entry::pack(&label, code);
        let size = (bytes.len() as u64).next_multiple_of(BLOCK);
        if size > self.capacity / 2 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        self.check_folder()?;
        self.make_room(size)?;

        let thread = crate::process::thread::system_id();
        // Containers that share the folder may number their threads alike.
        let moment = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let draft = self.folder.join(format!("{thread}-{moment}{DRAFT_SUFFIX}"));
        let mut file = open(&draft, OpenOptions::new().write(true).create_new(true))?;
        let written = file.write_all(&bytes).and_then(|()| fs::rename(&draft, path));
        if written.is_err() {
            let _ = fs::remove_file(&draft);
        }
        written
    }

    /// The entry's label, which is its whole key, and its file.
    fn locate(&self, key: &[u8]) -> (Vec<u8>, PathBuf) {
        let label = entry::join(&[self.build, key]);
        let name = format!("{:016x}{ENTRY_SUFFIX}", entry::hash(&label));
        (label, self.folder.join(name))
    }

    /// Entries are machine code, so whoever can write them can run anything as this user.
    fn check_folder(&self) -> io::Result<()> {
        if is_private(&fs::metadata(&self.folder)?) { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }

    /// Each eviction frees an eighth of the capacity beyond `size`, and the next is due when that has been written.
    fn make_room(&self, size: u64) -> io::Result<()> {
        let slack = self.capacity / 8;
        let mut tally = open(&self.folder.join(TALLY), OpenOptions::new().append(true).create(true))?;
        if tally.metadata()?.len().saturating_mul(BLOCK).saturating_add(size) <= slack {
            return tally.write_all(&vec![b'.'; (size / BLOCK) as usize]);
        }
        tally.set_len(0)?;
        self.evict_down_to(self.capacity - slack - size)
    }

    /// Keeps the most recently used entries that fit in `room`. Files that are not ours are neither counted nor touched.
    fn evict_down_to(&self, mut room: u64) -> io::Result<()> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.folder)?.flatten() {
            let Ok(metadata) = file.metadata() else { continue };
            let (name, used) = (file.file_name(), metadata.modified()?);
            let name = name.to_string_lossy();
            if name.strip_suffix(ENTRY_SUFFIX).is_some_and(is_hash) {
                entries.push(Listed { used, bytes: metadata.len().next_multiple_of(BLOCK), path: file.path() });
            } else if name.ends_with(DRAFT_SUFFIX) && used.elapsed().is_ok_and(|age| age > ABANDONED) {
                let _ = fs::remove_file(file.path());
            }
        }
        entries.sort_unstable();
        while let Some(newest) = entries.pop_if(|entry| entry.bytes <= room) {
            room -= newest.bytes;
        }
        for entry in entries {
            // Another process may have removed it already.
            let _ = fs::remove_file(entry.path);
        }
        Ok(())
    }
}

fn is_hash(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Opens a file without following a symbolic link, or waiting for the other end of a pipe.
fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

fn is_private(file: &Metadata) -> bool {
    const WRITABLE_BY_OTHERS: u32 = libc::S_IWGRP | libc::S_IWOTH;
    // SAFETY: has no preconditions.
    file.uid() == unsafe { libc::geteuid() } && file.mode() & WRITABLE_BY_OTHERS == 0
}
