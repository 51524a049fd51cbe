//! Links the parts of LLVM that Accel uses, in place of `llvm-sys`.
//!
//! That crate would link every part, and the static constructors of each back end would stay in the library. It would
//! also copy LLVM into its own archive. Here only the names of LLVM's archives are recorded, so `scripts/package` can
//! link the compiled crates again with another build of LLVM.
//!
//! This is a crate of its own because the system libraries of a dependency come last on the linker's command line,
//! after all the Rust code that refers to them.
