//! The native half of the gem. It translates values and errors; keywords and sugar are in Ruby.
#![allow(missing_docs)] // magnus generates the one public function.
#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod argument;
mod borrow;
mod buffer;
mod bytes;
mod cache;
mod convert;
mod counting;
mod creation;
mod device;
mod eager;
mod entry;
mod error;
mod ffn;
mod ffn_result;
mod file;
mod function;
mod guards;
mod gvl_policy;
mod handle;
mod inspect;
mod llm;
mod locked;
mod lora;
mod memory_view;
mod metadata;
mod model;
mod nested;
mod number;
mod op_table;
mod ops;
mod packed;
mod pipeline;
mod session;
mod tensor;
mod tokenizer;
mod trace_key;
mod train;
mod vm;

use magnus::prelude::*;
use magnus::{Error, Ruby};

#[magnus::init(name = "tannin")]
fn init(ruby: &Ruby) -> Result<(), Error> {
    let tannin = ruby.define_module("Tannin")?;
    let native = tannin.define_module("Native")?;
    tannin.const_set("VERSION", ruby.str_new(env!("CARGO_PKG_VERSION")))?;
    device::define(native)?;
    tensor::define(ruby, tannin, native)?;
    creation::define(native)?;
    counting::define(native)?;
    bytes::define(ruby, tannin, native)?;
    memory_view::define(ruby, native)?;
    buffer::define(ruby, tannin, native)?;
    file::define(ruby, native)?;
    session::define(ruby, native)?;
    op_table::define(ruby, native)?;
    cache::define(ruby, native)?;
    function::define(ruby, native)?;
    eager::define(ruby, native)?;
    guards::define(native)?;
    trace_key::define(native)?;
    train::define(ruby, native)?;
    tokenizer::define(ruby, native)?;
    pipeline::define(ruby, native)?;
    model::define(ruby, native)?;
    llm::define(ruby, native)?;
    lora::define(ruby, native)?;
    ffn::define(ruby, tannin, native)
}
