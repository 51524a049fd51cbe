//! Names this version of the runtime by a hash of its source.
//!
//! An exported library refers to its runtime by that name. So libraries from one version share a runtime, those from
//! different versions keep their own, and none can be linked with a runtime that would misread its plans.

use rustc_hash::FxHasher;
use std::hash::Hasher;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let mut hasher = FxHasher::default();
    hash_folder(Path::new("src"), &mut hasher)?;
    let prefix = format!("accel_runtime_{:016x}", hasher.finish());
    let definition = format!(
        "/// How the symbols of this version of the runtime begin.
        #[macro_export]
        macro_rules! symbol_prefix {{ () => {{ {prefix:?} }}; }}"
    );
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("symbol_prefix.rs"), definition)
}

fn hash_folder(folder: &Path, hasher: &mut FxHasher) -> io::Result<()> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    paths.sort();
    for path in paths {
        if path.is_dir() {
            hash_folder(&path, hasher)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            hasher.write(&fs::read(path)?);
        }
    }
    Ok(())
}
