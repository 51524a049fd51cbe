//! A module as bytes. The module itself belongs to one thread, but these can go to another, or wait for a later run.

use super::Code;
use crate::error::Result;
use crate::llvm::compile::internal;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;

impl Code {
    pub fn to_bitcode(&self) -> Vec<u8> {
        self.module.write_bitcode_to_memory().as_slice().to_vec()
    }

    pub fn from_bitcode(bitcode: &[u8]) -> Result<Code> {
        let buffer = MemoryBuffer::create_from_memory_range(bitcode, "accel");
        Code::with_module(|context| Module::parse_bitcode_from_buffer(&buffer, context).map_err(internal))
    }
}
