//! The block behind `Tannin::FFN`.

use magnus::prelude::*;
use magnus::{DataTypeFunctions, RHash, RModule, Ruby, TypedData, Value};
use tannin::FfnOptions;

use crate::entry::{function, method};
use crate::error::Result;
use crate::held::Held;
use crate::tensor::Tensor;
use crate::{convert, vm};

#[derive(TypedData)]
#[magnus(class = "Tannin::Native::FFN", free_immediately, size, wb_protected)]
struct Ffn(Held<tannin::Ffn>);

impl DataTypeFunctions for Ffn {
    fn size(&self) -> usize {
        self.0.footprint.bytes()
    }
}

impl Ffn {
    fn new(
        ruby: &Ruby,
        w1: &Tensor,
        w2: &Tensor,
        b1: Option<&Tensor>,
        b2: Option<&Tensor>,
        device: Value,
    ) -> Result<Self> {
        let device = convert::text(device)?;
        let [b1, b2] = [b1, b2].map(|bias| bias.map(|bias| &bias.array));
        let options = FfnOptions::default().b1(b1).b2(b2).backend(&device);
        let work = vm::copying(w1.array.nbytes() + w2.array.nbytes());
        let block =
            vm::run(ruby, work, || tannin::Ffn::with_options(&w1.array, &w2.array, options))?;
        Ok(Self(Held::new(ruby, block, tannin::Ffn::stats)))
    }

    fn forward(ruby: &Ruby, this: &Self, h: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
        let work =
            |block: &mut tannin::Ffn| Ok(vm::work_on(block.backend_name(), block.work(&h.array)));
        let result = this.0.measured(ruby, work, |block| block.forward(&h.array))?;
        Ok([result.pre, result.hidden, result.out].map(|array| Tensor::new(ruby, array)).into())
    }

    fn device(ruby: &Ruby, this: &Self) -> Result<String> {
        this.0.quick(ruby, |block| Ok(block.backend_name().into()))
    }

    fn stats(ruby: &Ruby, this: &Self) -> Result<RHash> {
        this.0.stats(ruby)
    }

    fn free(ruby: &Ruby, this: &Self) -> Result<()> {
        this.0.free(ruby)
    }
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    let class = native.define_class("FFN", ruby.class_object())?;
    class.define_singleton_method("new", function!(Ffn::new, 5))?;
    class.define_method("forward", method!(Ffn::forward, 1))?;
    class.define_method("device", method!(Ffn::device, 0))?;
    class.define_method("stats", method!(Ffn::stats, 0))?;
    class.define_method("free", method!(Ffn::free, 0))
}
