//! The runtime that an exported library carries: where its archive is, and which of its symbols the library needs.

use super::Settings;
use crate::error::Result;
use crate::fail;
use crate::process::module;
use accel_runtime::isa::Architecture;
use std::fs;
use std::path::{self, PathBuf};

/// The functions of the C API that an exported library has too.
const SHARED_FUNCTIONS: [&str; 7] = [
    "acc_status_name",
    "acc_error_message",
    "acc_error_file",
    "acc_error_line",
    "acc_error_column",
    "acc_error_create",
    "acc_error_release",
];

/// The functions through which the glue calls the runtime.
pub const ENTRY_POINTS: [&str; 3] = ["call", "use_target", "release"];

/// A set of [`ENTRY_POINTS`] in `runtime/export/lib.rs`, with the code that they reach. Each can do all that those before
/// it can.
///
/// Libraries of any editions can be linked into one binary, and still share one runtime. For that, each library also refers
/// weakly to the editions that are larger than its own, and calls the largest that the binary has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edition {
    Basic,
    /// With sorts and Fourier transforms.
    Full,
    Gpu,
}

impl Edition {
    /// The editions that are larger than this one, in ascending order.
    pub fn larger_ones(self) -> impl Iterator<Item = Edition> {
        [Edition::Full, Edition::Gpu].into_iter().filter(move |&other| other > self)
    }

    pub fn symbol(self, function: &str) -> String {
        let edition = match self {
            Edition::Basic => "basic",
            Edition::Full => "full",
            Edition::Gpu => "gpu",
        };
        format!("{}_{edition}_{function}", accel_runtime::symbol_prefix!())
    }

    /// The symbols that this edition defines. They are made weak, since the runtimes of other libraries define them
    /// too.
    pub fn symbols(self) -> Vec<String> {
        let mut symbols = SHARED_FUNCTIONS.map(String::from).to_vec();
        symbols.extend(ENTRY_POINTS.map(|function| self.symbol(function)));
        symbols
    }
}

/// The absolute path of the archive, which is from the same build as this compiler.
pub fn find(settings: &Settings) -> Result<PathBuf> {
    let path = locate(settings)?;
    let archive = fs::read(&path).or_else(|cause| fail!(Argument, "cannot read {}: {cause}", path.display()))?;
    // An archive starts with the names of its symbols.
    let symbol = Edition::Basic.symbol("call");
    if !archive.windows(symbol.len()).any(|window| window == symbol.as_bytes()) {
        fail!(Unsupported, "{} is not the runtime of this build of Accel", path.display());
    }
    Ok(path)
}

/// Cargo leaves the archive beside the library and the command, and it is installed beside the library.
fn locate(settings: &Settings) -> Result<PathBuf> {
    if let Some(given) = &settings.runtime {
        return path::absolute(given).or_else(|cause| fail!(Argument, "cannot find {}: {cause}", given.display()));
    }
    let name = match settings.architecture {
        Architecture::HOST => "libaccel_export.a".into(),
        other => format!("libaccel_export_{}.a", other.name()),
    };
    let own = module::path().or_else(|cause| fail!(Unsupported, "cannot tell where Accel is installed: {cause}"))?;
    let candidates = ["", "../lib", "../lib64"].map(|folder| own.with_file_name(folder).join(&name));
    match candidates.into_iter().find(|path| path.is_file()) {
        Some(found) => Ok(found),
        None => {
            fail!(Unsupported, "exporting needs the runtime {name}, which was not installed with {}", own.display())
        }
    }
}
