//! Makes the files of a library, with the C compiler and the `objcopy` and `ar` that belong to it.
//!
//! The library is two relocatable objects. `program.o` has the glue and the kernels. `runtime.o` has the part of the
//! runtime that its edition reaches, with Rust's standard library and the unwinder. Only the symbols that the two are meant
//! to offer stay global, so nothing in them can clash with the rest of an application.

use super::Settings;
use super::runtime::Edition;
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use accel_runtime::isa::Architecture;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};
use tempfile::TempDir;

/// A library with foreign functions gets a copy of `accel.h`, which declares their arguments.
const MAIN_HEADER: &str = include_str!("../../include/accel.h");

/// All that goes into a library.
pub struct Contents<'a> {
    pub name: &'a str,
    pub header: String,
    pub needs_main_header: bool,
    pub glue: String,
    pub objects: Vec<&'a [u8]>,
    /// The functions that the header declares and the glue defines.
    pub public: Vec<String>,
    pub edition: Edition,
}

pub struct Toolchain<'a> {
    compiler: PathBuf,
    runtime: PathBuf,
    is_shared: bool,
    folder: &'a Path,
    /// Where the tools run. It is inside `folder`, so that a finished file can be moved there in one step.
    scratch: TempDir,
}

impl<'a> Toolchain<'a> {
    pub fn new(settings: &Settings, runtime: PathBuf, folder: &'a Path) -> Result<Toolchain<'a>> {
        let compiler = match (&settings.compiler, settings.architecture) {
            (Some(given), _) if given.components().count() > 1 => path::absolute(given).unwrap_or(given.clone()),
            (Some(given), _) => given.clone(),
            (None, Architecture::HOST) => "cc".into(),
            (None, other) => format!("{}-linux-gnu-gcc", other.name()).into(),
        };
        let scratch = fs::create_dir_all(folder).and_then(|()| TempDir::with_prefix_in(".accel-", folder));
        let scratch = scratch.map_err(|cause| unwritable(folder, cause))?;
        Ok(Toolchain { compiler, runtime, is_shared: settings.is_shared, folder, scratch })
    }

    pub fn build(&self, contents: &Contents) -> Result<()> {
        let mut products = vec![format!("{}.h", contents.name)];
        self.write(&products[0], &contents.header)?;
        if contents.needs_main_header {
            self.write("accel.h", MAIN_HEADER)?;
            products.push("accel.h".into());
        }
        self.link_program(contents)?;
        self.link_runtime(contents.edition)?;
        let library = if self.is_shared { self.make_shared(contents.name)? } else { self.make_archive(contents.name)? };
        products.push(library);
        for product in products {
            let to = self.folder.join(&product);
            fs::rename(self.scratch.path().join(product), &to).map_err(|cause| unwritable(&to, cause))?;
        }
        Ok(())
    }

    fn link_program(&self, contents: &Contents) -> Result<()> {
        self.write("glue.c", &contents.glue)?;
        let mut objects = Vec::new();
        for (number, object) in contents.objects.iter().enumerate() {
            objects.push(format!("kernel_{number}.o"));
            self.write(&objects[number], object)?;
        }
        let flags = ["-std=c99", "-O2", "-fPIC", "-r", "-nostdlib", "-o", "program.o", "glue.c"];
        self.run(Command::new(&self.compiler).args(flags).args(objects))?;
        self.write("public", contents.public.join("\n") + "\n")?;
        self.run(self.tool("objcopy")?.args(["--keep-global-symbols=public", "program.o"])).map(drop)
    }

    fn link_runtime(&self, edition: Edition) -> Result<()> {
        let mut link = Command::new(&self.compiler);
        let mut trim = self.tool("objcopy")?;
        for symbol in &edition.symbols() {
            link.args(["-u", symbol]);
            trim.args([format!("--keep-global-symbol={symbol}"), format!("--weaken-symbol={symbol}")]);
        }
        link.args(["-r", "-nostdlib", "-Wl,--gc-sections,--force-group-allocation", "-o", "runtime.o"]);
        self.run(link.arg(&self.runtime).arg("-lgcc_eh"))?;
        self.run(trim.args(["--strip-unneeded", "--remove-section=.llvmbc", "--remove-section=.llvmcmd", "runtime.o"]))
            .map(drop)
    }

    fn make_archive(&self, name: &str) -> Result<String> {
        let file = format!("lib{name}.a");
        self.run(self.tool("ar")?.args(["rcsD", &file, "program.o", "runtime.o"]))?;
        Ok(file)
    }

    fn make_shared(&self, name: &str) -> Result<String> {
        let file = format!("lib{name}.so");
        let mut link = Command::new(&self.compiler);
        link.args(["-shared", "-o", &file, &format!("-Wl,-soname,{file}"), "program.o", "runtime.o"]);
        self.run(link.args(["-Wl,--as-needed", "-lpthread", "-lm", "-ldl"]))?;
        Ok(file)
    }

    /// A command for the tool of that name. The compiler knows which one suits its architecture.
    fn tool(&self, name: &str) -> Result<Command> {
        let path = self.run(Command::new(&self.compiler).arg(format!("-print-prog-name={name}")))?;
        Ok(Command::new(path.trim_end()))
    }

    /// Runs `command` in the scratch folder, and returns its standard output.
    fn run(&self, command: &mut Command) -> Result<String> {
        let program = command.get_program().display().to_string();
        let output = match command.current_dir(self.scratch.path()).stdin(Stdio::null()).output() {
            Ok(output) => output,
            Err(cause) => fail!(Unsupported, "exporting needs a C toolchain, but `{program}` cannot be run: {cause}"),
        };
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            fail!(Unsupported, "`{program}` failed with {}:\n{}", output.status, complaint.trim_end());
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        fs::write(self.scratch.path().join(name), bytes).map_err(|cause| unwritable(self.folder, cause))
    }
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    Error::new(ErrorKind::Argument, format!("cannot write to {}: {cause}", path.display()))
}
