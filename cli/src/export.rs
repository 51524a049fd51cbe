//! `accel export`

use crate::failure::Failure;
use crate::program::read_sources;
use accel::export::{self, Entry, Settings};
use accel::jit::parse_options;
use accel::lang::Sources;
use std::path::{self, Path, PathBuf};
use std::{fs, io};

#[derive(clap::Args)]
pub struct Arguments {
    /// The source, or - for the standard input
    file: PathBuf,
    /// The folder for NAME.h and libNAME.a
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// What the library and its functions are called, if not after the file
    #[arg(long)]
    name: Option<String>,
    /// Export only this `pub fn`; may be repeated
    #[arg(long, value_name = "NAME")]
    entry: Vec<String>,
    /// Build options, such as math=strict,checks=off
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    options: String,
    /// Make libNAME.so instead
    #[arg(long)]
    shared: bool,
    /// Add code for NVIDIA GPUs, which NAME_use_target("ptx") selects
    #[arg(long)]
    ptx: bool,
    /// The processors to run on, if not those of this machine
    #[arg(long, value_parser = ["x86_64", "aarch64"])]
    cpu: Option<String>,
    /// Call the host for this `extern fn` although it has a fallback; may be repeated
    #[arg(long, value_name = "NAME")]
    foreign: Vec<String>,
    /// The C compiler that links the library
    #[arg(long, value_name = "PROGRAM")]
    cc: Option<PathBuf>,
    /// The runtime's archive, if not the one that was installed with this command
    #[arg(long, value_name = "FILE")]
    runtime: Option<PathBuf>,
    /// Write the source files that were read there, as a rule for make
    #[arg(long, value_name = "FILE")]
    depfile: Option<PathBuf>,
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let options = parse_options(&arguments.options)?;
    let settings = Settings {
        is_shared: arguments.shared,
        has_ptx: arguments.ptx,
        compiler: arguments.cc.clone(),
        runtime: arguments.runtime.clone(),
        ..Settings::parse(&arguments.cpu.as_ref().map(|cpu| format!("cpu={cpu}")).unwrap_or_default())?
    };
    let name = match &arguments.name {
        Some(name) => name.clone(),
        None if arguments.file == Path::new("-") => return Err(Failure::usage("the standard input needs a --name")),
        None => export::library_name_of(&arguments.file),
    };
    let sources = read_sources(&arguments.file, &options)?;
    let names: Vec<String> = arguments.entry.iter().chain(&options.entry).cloned().collect();
    let mut entries = Entry::from_sources(&sources, &names, &options)?;
    for foreign in &arguments.foreign {
        if !entries.iter().any(|entry| entry.mentions_foreign(foreign)) {
            return Err(Failure::usage(format!(
                "--foreign names `{foreign}`, but no entry point calls such an `extern fn`"
            )));
        }
    }
    for entry in &mut entries {
        entry.foreign.extend(arguments.foreign.iter().cloned());
    }
    export::export(&name, &entries, &arguments.out, &settings)?;
    if let Some(depfile) = &arguments.depfile {
        let library = arguments.out.join(format!("lib{name}.{}", if arguments.shared { "so" } else { "a" }));
        let header = arguments.out.join(format!("{name}.h"));
        write_rule(depfile, &[library, header], &sources)
            .map_err(|cause| Failure::new(format!("cannot write {}: {cause}", depfile.display())))?;
    }
    Ok(())
}

/// `make` knows a file by its spelling, so the products keep that of `--out`. The sources are absolute, since CMake reads
/// the rule in another folder. Each also gets an empty rule, so that `make` goes on when a module has been deleted.
fn write_rule(depfile: &Path, products: &[PathBuf], sources: &Sources) -> io::Result<()> {
    let targets: Vec<String> = products.iter().map(|product| escape_for_make(product)).collect();
    let mut files = Vec::new();
    for source in sources.paths() {
        files.push(escape_for_make(&path::absolute(source)?));
    }
    let mut rules = format!("{}: {}\n", targets.join(" "), files.join(" "));
    for file in &files {
        rules += &format!("{file}:\n");
    }
    fs::write(depfile, rules)
}

fn escape_for_make(path: &Path) -> String {
    path.to_string_lossy().replace(' ', "\\ ").replace('#', "\\#").replace(':', "\\:").replace('$', "$$")
}
