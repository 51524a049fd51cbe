//! Every Rust integration test, in one binary because each link against LLVM is slow.

mod deferred;
mod derivatives;
mod differential;
mod exported;
mod front_end;
mod large;
mod mutations;
mod passes;
mod programs;
mod runs;
mod strided;
mod structure;
mod support;
