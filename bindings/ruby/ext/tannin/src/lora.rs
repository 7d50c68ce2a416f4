//! The core's training of adapters, behind `Tannin::LoRA`.

use magnus::prelude::*;
use magnus::{DataTypeFunctions, RArray, RModule, Ruby, TypedData, Value};
use tannin::generate::{self, LoraOptions, messages_from_json};

use crate::argument::Argument;
use crate::entry::{define_class, function, method};
use crate::error::Result;
use crate::llm::Llm;
use crate::tokenizer::{read_each, read_text};
use crate::{file, vm};

#[derive(TypedData)]
#[magnus(class = "Tannin::Native::LoRA", free_immediately, size, wb_protected)]
struct Lora(generate::Lora, vm::Footprint);

impl DataTypeFunctions for Lora {
    fn size(&self) -> usize {
        self.1.bytes()
    }
}

impl Lora {
    fn new(
        ruby: &Ruby,
        llm: &Llm,
        rank: Value,
        alpha: Value,
        targets: RArray,
        lr: Value,
        seed: u64,
    ) -> Result<Self> {
        let (rank, alpha, lr) =
            (usize::read("rank", rank)?, Option::read("alpha", alpha)?, f64::read("lr", lr)?);
        let (core, options) = (
            &llm.core,
            LoraOptions { rank, alpha, targets: read_each(ruby, targets, read_text)?, lr, seed },
        );
        let lora = vm::interruptibly(ruby, || generate::Lora::new(core, &options))?;
        let footprint = vm::Footprint::default();
        // Each value has AdamW's two moments.
        footprint.set(ruby, 3 * size_of::<f32>() * lora.numel());
        Ok(Self(lora, footprint))
    }

    fn train(ruby: &Ruby, this: &Self, messages: Value) -> Result<f32> {
        let messages = read_text(messages)?;
        vm::interruptibly(ruby, || this.0.train(&messages_from_json(&messages)?))
    }

    fn loss(ruby: &Ruby, this: &Self, messages: Value) -> Result<f32> {
        let messages = read_text(messages)?;
        vm::repeatable(ruby, || this.0.loss(&messages_from_json(&messages)?))
    }

    fn check(ruby: &Ruby, this: &Self, messages: Value) -> Result<()> {
        let messages = read_text(messages)?;
        vm::repeatable(ruby, || this.0.check(&messages_from_json(&messages)?))
    }

    fn set_lr(ruby: &Ruby, this: &Self, lr: Value) -> Result<()> {
        let lr = f64::read("lr", lr)?;
        vm::run(ruby, 0, || this.0.optimizer().set_lr(lr))
    }

    fn numel(&self) -> usize {
        self.0.numel()
    }

    fn to_llm(ruby: &Ruby, this: &Self) -> Result<Llm> {
        let core = vm::repeatable(ruby, || this.0.to_llm())?;
        Ok(Llm::wrap(ruby, core, size_of::<f32>() * this.0.numel()))
    }

    fn save(ruby: &Ruby, this: &Self, path: Value) -> Result<()> {
        let path = file::path(path)?;
        vm::interruptibly(ruby, || this.0.save(path))
    }
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    let class = define_class::<Lora>(ruby, native, "LoRA")?;
    class.define_singleton_method("new", function!(Lora::new, 6))?;
    class.define_method("train", method!(Lora::train, 1))?;
    class.define_method("loss", method!(Lora::loss, 1))?;
    class.define_method("check", method!(Lora::check, 1))?;
    class.define_method("set_lr", method!(Lora::set_lr, 1))?;
    class.define_method("numel", method!(Lora::numel, 0))?;
    class.define_method("to_llm", method!(Lora::to_llm, 0))?;
    class.define_method("save", method!(Lora::save, 1))
}
