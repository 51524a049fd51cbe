//! Builds and runs programs on arrays that tests can write down, compare and print.

pub use accel::testing::{Layout, Likeness, Tensor, run};

use accel::error::{Error, ErrorKind, Result};
use accel::jit::{Program, Target, parse_options};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{env, fmt};

const DEFAULT_CONFIGURATIONS: &str =
    "interp native:threads=1 native:threads=7 native/fusion=off native:threads=3,random_schedules=1";

/// What a build and a run give.
pub type Outcome = Result<Vec<Tensor>>;

/// A target, and options for everything that is built on it.
pub struct Configuration {
    spec: String,
    pub options: String,
    target: Arc<Target>,
}

impl Configuration {
    /// From `spec` or `spec/options`.
    pub fn new(name: &str) -> Configuration {
        let (spec, options) = name.split_once('/').unwrap_or((name, ""));
        let target = Target::new(spec).unwrap_or_else(|error| panic!("target {spec}: {error}"));
        Configuration { spec: spec.into(), options: options.into(), target }
    }

    /// Those that `ACCEL_TEST_TARGETS` lists, or the default ones.
    pub fn selected() -> Vec<Configuration> {
        let names = env::var("ACCEL_TEST_TARGETS").unwrap_or(DEFAULT_CONFIGURATIONS.into());
        names.split_whitespace().map(Configuration::new).collect()
    }

    /// The spec without its settings.
    pub fn backend(&self) -> &str {
        self.spec.split_once(':').map_or(&self.spec, |(backend, _)| backend)
    }

    /// The setting that makes its schedules random, if it has one.
    pub fn schedules(&self) -> Option<&str> {
        self.spec.split([':', ',']).find(|setting| setting.starts_with("random_schedules"))
    }

    pub fn build(&self, source: &str, options: &str) -> Result<Arc<Program>> {
        let all: Vec<_> = [options, &self.options].into_iter().filter(|options| !options.is_empty()).collect();
        without_panic(|| Program::build(&self.target, source, &parse_options(&all.join(","))?))
    }
}

impl fmt::Display for Configuration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}{}", self.spec, if self.options.is_empty() { "" } else { "/" }, self.options)
    }
}

/// Says which program is next, if `ACCEL_TEST_TRACE` asks. That survives a crash, as captured output does not.
pub fn trace(next: impl fmt::Display) {
    if env::var_os("ACCEL_TEST_TRACE").is_some() {
        std::io::Write::write_all(&mut std::io::stderr(), format!("{next}\n").as_bytes()).unwrap();
    }
}

/// A panic fails one program, and the test goes on to report which.
fn without_panic<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "panicked")))
}
