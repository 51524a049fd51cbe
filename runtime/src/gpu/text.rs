//! The code of a program's kernels, as the compiler hands it over.

use crate::error::Result;
use crate::fail;
use serde::{Deserialize, Serialize};

/// A module of PTX for each of a program's kernels and sorts.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProgramText {
    /// For each distinct module its versions, that for the oldest architecture first. The driver can compile a version
    /// for any later architecture, so there is another only where a newer one gains something.
    pub modules: Vec<Vec<ModuleText>>,
    /// For each kernel of the plan, and then for each sort, its place in `modules`.
    pub module_of: Vec<usize>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ModuleText {
    /// The oldest architecture that can run it, as in `sm_90`.
    pub architecture: u32,
    pub text: String,
    pub entry_points: Vec<EntryPoint>,
    /// Whether its threads ask for memory as they run.
    pub uses_scratch: bool,
}

impl ProgramText {
    /// The newest version of each of the `modules` that a device of that architecture can run.
    pub fn versions_for(&self, architecture: u32) -> Result<Vec<&ModuleText>> {
        let mut chosen = Vec::new();
        for versions in &self.modules {
            match versions.iter().rfind(|version| version.architecture <= architecture) {
                Some(version) => chosen.push(version),
                None => fail!(Device, "the program has no code for a GPU as old as sm_{architecture}"),
            }
        }
        Ok(chosen)
    }
}

/// The kernels that a module may have. A module has each at most once.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryPoint {
    Serial,
    Map,
    Tiles,
    Fold,
    LookBack,
    Lines,
    Compact,
    Rows,
    Segments,
    LongSegments,
    Product,
    SmallProduct,
    Permute,
    Histogram,
    UpdateCopies,
    MergeCopies,
    SortShortRows,
    SortCount,
    SortSweep,
}

impl EntryPoint {
    /// Its name in the PTX, which profilers show.
    pub fn symbol(self) -> &'static str {
        match self {
            EntryPoint::Serial => "serial",
            EntryPoint::Map => "map",
            EntryPoint::Tiles => "tiles",
            EntryPoint::Fold => "fold",
            EntryPoint::LookBack => "look_back",
            EntryPoint::Lines => "lines",
            EntryPoint::Compact => "compact",
            EntryPoint::Rows => "rows",
            EntryPoint::Segments => "segments",
            EntryPoint::LongSegments => "long_segments",
            EntryPoint::Product => "product",
            EntryPoint::SmallProduct => "small_product",
            EntryPoint::Permute => "permute",
            EntryPoint::Histogram => "histogram",
            EntryPoint::UpdateCopies => "update_copies",
            EntryPoint::MergeCopies => "merge_copies",
            EntryPoint::SortShortRows => "sort_short_rows",
            EntryPoint::SortCount => "sort_count",
            EntryPoint::SortSweep => "sort_sweep",
        }
    }
}
