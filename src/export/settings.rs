//! What kind of library to make, and with which tools.

use crate::error::Result;
use accel_runtime::isa::Architecture;
use accel_runtime::settings::{SWITCH, Setter, apply};
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct Settings {
    pub architecture: Architecture,
    pub is_shared: bool,
    /// Whether the library can run on NVIDIA GPUs too.
    pub has_ptx: bool,
    /// The C compiler, unless it is the usual one for the architecture.
    pub compiler: Option<PathBuf>,
    /// The runtime's archive, unless it is the one that was installed with this library.
    pub runtime: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings { architecture: Architecture::HOST, is_shared: false, has_ptx: false, compiler: None, runtime: None }
    }
}

impl Settings {
    /// Reads `cpu=aarch64,library=shared`.
    pub fn parse(text: &str) -> Result<Settings> {
        const KINDS: [(&str, bool); 2] = [("static", false), ("shared", true)];
        let keys: &[(&str, Setter<Settings>)] = &[
            ("cpu", |settings, setting| setting.one_of(&Architecture::NAMED).map(|cpu| settings.architecture = cpu)),
            ("library", |settings, setting| setting.one_of(&KINDS).map(|is_shared| settings.is_shared = is_shared)),
            ("ptx", |settings, setting| setting.one_of(&SWITCH).map(|on| settings.has_ptx = on)),
            ("cc", |settings, setting| setting.file().map(|file| settings.compiler = Some(file))),
            ("runtime", |settings, setting| setting.file().map(|file| settings.runtime = Some(file))),
        ];
        let mut settings = Settings::default();
        apply(&mut settings, "setting", text, keys)?;
        Ok(settings)
    }
}
