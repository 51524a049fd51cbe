use super::*;
use crate::error::ErrorKind;
use crate::fail;
use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};
use tempfile::tempdir;

const CAPACITY: u64 = 1 << 20;

/// What a new process would have.
fn cache(folder: &Path) -> Cache<Vec<u8>> {
    Cache { loaded: Shared::default(), disk: Some(Disk { folder: folder.into(), capacity: CAPACITY, build: b"one" }) }
}

fn code_of(key: u32) -> Vec<u8> {
    key.to_le_bytes().repeat(5000)
}

/// Gets the right code, and tells whether that took a compilation.
fn compiles(cache: &Cache<Vec<u8>>, key: u32) -> bool {
    let compiled = Cell::new(false);
    let compile = || {
        compiled.set(true);
        Ok(code_of(key))
    };
    assert!(*cache.get(&key, compile, |code| Ok(code.to_vec())).unwrap() == code_of(key));
    compiled.get()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "accel")).collect()
}

#[test]
fn live_code_is_shared_and_failures_are_forgotten() {
    let cache = Cache { loaded: Shared::default(), disk: None };
    let get = |key: &[&[u8]], code: Result<Vec<u8>>| cache.get(key, || code, |code| Ok(code[0]));
    assert_eq!(get(&[b"a", b"b"], (|| fail!(Limit, "no"))()).unwrap_err().kind, ErrorKind::Limit);
    let first = get(&[b"a", b"b"], Ok(vec![1])).unwrap();
    assert_eq!([get(&[b"a", b"b"], Ok(vec![2])), get(&[b"ab", b""], Ok(vec![3]))].map(|got| *got.unwrap()), [1, 3]);
    drop(first);
    assert_eq!(*get(&[b"a", b"b"], Ok(vec![4])).unwrap(), 4);
}

#[test]
fn keys_and_joined_parts_keep_their_boundaries() {
    let keys = [(0u64, 128u32), (128, 0), (1, 0), (0, 1), (1 << 63, 0), (u64::MAX, 1), (127, 1), (255, 0)];
    assert_eq!(keys.iter().map(key::bytes_of).collect::<std::collections::HashSet<_>>().len(), keys.len());
    let parts: [&[u8]; 3] = [b"one", b"", b"three"];
    assert_eq!(split(&join(&parts)), parts);
}

#[test]
fn the_disk_serves_the_same_key_and_build_only() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("new/accel");
    assert_eq!([1, 1, 2].map(|key| compiles(&cache(&folder), key)), [true, false, true]);
    assert!(entries(&folder).iter().chain([&folder]).all(|path| path.metadata().unwrap().mode() & 0o077 == 0));

    let mut upgraded = cache(&folder);
    upgraded.disk.as_mut().unwrap().build = b"two";
    assert!(compiles(&upgraded, 1));
    assert!(build_id::build_id().unwrap().len() >= 8);
}

#[test]
fn a_damaged_entry_is_replaced() {
    let (folder, other) = (tempdir().unwrap(), tempdir().unwrap());
    let (folder, other) = (folder.path(), other.path());
    assert!(compiles(&cache(folder), 1) && compiles(&cache(other), 2));
    let path = &entries(folder)[0];
    let good = fs::read(path).unwrap();
    let flipped = [0, 9, 30, good.len() - 1].map(|at| [&good[..at], &[!good[at]], &good[at + 1..]].concat());
    let cut = [0, 5, good.len() - 1].map(|length| good[..length].to_vec());
    let misplaced = fs::read(&entries(other)[0]).unwrap();
    for bad in flipped.into_iter().chain(cut).chain([misplaced, [&good[..], b"more"].concat()]) {
        fs::write(path, bad).unwrap();
        assert!(compiles(&cache(folder), 1) && !compiles(&cache(folder), 1));
    }
}

#[test]
fn code_that_does_not_load_is_compiled_again() {
    let folder = tempdir().unwrap();
    assert!(compiles(&cache(folder.path()), 1));
    let load = |code: &[u8]| if code == b"new" { Ok(code.to_vec()) } else { fail!(Device, "stale") };
    assert_eq!(*cache(folder.path()).get(&1u32, || Ok(b"new".into()), load).unwrap(), b"new");
}

#[test]
fn what_others_can_write_is_not_used() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    assert!(compiles(&cache(folder), 1));
    fs::set_permissions(&entries(folder)[0], Permissions::from_mode(0o666)).unwrap();
    assert!(compiles(&cache(folder), 1));
    for mode in [0o770, 0o1777] {
        fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
        assert!(compiles(&cache(folder), 1) && compiles(&cache(folder), 2) && entries(folder).len() == 1);
    }
}

#[test]
fn a_folder_that_takes_no_entries_costs_only_time() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    assert!(compiles(&cache(folder), 1));
    let path = &entries(folder)[0];
    assert!(compiles(&cache(&path.join("below a file")), 1));

    fs::set_permissions(folder, Permissions::from_mode(0o500)).unwrap();
    assert!(!compiles(&cache(folder), 1) && compiles(&cache(folder), 2));
    fs::set_permissions(folder, Permissions::from_mode(0o700)).unwrap();

    fs::remove_file(path).and_then(|()| fs::create_dir(path)).unwrap();
    let files = fs::read_dir(folder).unwrap().count();
    assert!(compiles(&cache(folder), 1) && compiles(&cache(folder), 1));
    assert_eq!(fs::read_dir(folder).unwrap().count(), files, "a draft was left");
}

#[test]
fn eviction_keeps_the_cap_and_spares_what_is_used_or_not_ours() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    let [foreign, abandoned] = ["notes.accel", "1-2.accel-draft"].map(|name| folder.join(name));
    for path in [&foreign, &abandoned] {
        File::create(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    }
    for key in 0..200 {
        assert!(compiles(&cache(folder), key) && !compiles(&cache(folder), 0));
        assert!(entries(folder).iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= CAPACITY);
    }
    assert!(entries(folder).len() > 40 && foreign.exists() && !abandoned.exists());
    assert!(!compiles(&cache(folder), 199) && compiles(&cache(folder), 1));
}

/// The test runs itself as each racer. There are more keys than fit, so the racers write and evict all the time.
#[test]
fn racing_processes_get_right_answers_though_some_are_killed() {
    const FOLDER: &str = "RACE_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        println!("\nracing");
        return (0..200).for_each(|round| _ = compiles(&cache(folder.as_ref()), round % 70));
    }
    let folder = tempdir().unwrap();
    let racers = [(); 8].map(|()| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["racing_processes", "--nocapture"]).env(FOLDER, folder.path()).stdout(Stdio::piped());
        command.spawn().unwrap()
    });
    for (index, mut racer) in racers.into_iter().enumerate() {
        let mut lines = BufReader::new(racer.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "racing"));
        let is_victim = index < 4;
        if is_victim {
            std::thread::sleep(Duration::from_millis(5));
            racer.kill().unwrap();
        }
        assert!(racer.wait().unwrap().code().map_or(is_victim, |code| code == 0));
    }
    (0..70).for_each(|key| _ = compiles(&cache(folder.path()), key));
}
