//! The block behind `Tannin::FFN`.

use magnus::prelude::*;
use magnus::{DataTypeFunctions, RArray, RHash, RModule, Ruby, TypedData, Value};
use tannin::{Array, FfnGradients, FfnOptions, FfnWeights};

use crate::entry::{define_class, function, method};
use crate::error::Result;
use crate::ffn_result::{self, FfnResult};
use crate::locked::Locked;
use crate::tensor::Tensor;
use crate::{convert, vm};

#[derive(TypedData)]
#[magnus(class = "Tannin::Native::FFN", free_immediately, size, wb_protected)]
struct Ffn(Locked<tannin::Ffn>);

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
        let [b1, b2] = [b1, b2].map(|bias| bias.map(|bias| &*bias.array));
        let options = FfnOptions::default().b1(b1).b2(b2).backend(&device);
        let work = vm::copying(w1.array.nbytes() + w2.array.nbytes());
        let block =
            vm::run(ruby, work, || tannin::Ffn::with_options(&w1.array, &w2.array, options))?;
        Ok(Self(Locked::new(ruby, block, tannin::Ffn::stats)))
    }

    fn forward(ruby: &Ruby, this: &Self, h: &Tensor) -> Result<FfnResult> {
        let h = &h.array;
        let output = this.0.measured(ruby, work(h, 1), |block| block.forward(h))?;
        Ok(FfnResult::new(ruby, output))
    }

    /// The gradients of `h`, `w1`, `b1`, `w2` and `b2`.
    fn backward(ruby: &Ruby, this: &Self, result: &FfnResult, d_out: &Tensor) -> Result<RArray> {
        let (output, d_out) = (result.output()?, &d_out.array);
        let FfnGradients { h, w1, b1, w2, b2, .. } =
            this.0.measured(ruby, work(d_out, 2), |block| block.backward(output, d_out))?;
        let gradients = [Some(h), Some(w1), b1, Some(w2), b2];
        Ok(ruby.ary_from_iter(gradients.map(|array| array.map(|array| Tensor::new(ruby, array)))))
    }

    fn assign(
        ruby: &Ruby,
        this: &Self,
        w1: Option<&Tensor>,
        w2: Option<&Tensor>,
        b1: Option<&Tensor>,
        b2: Option<&Tensor>,
    ) -> Result<()> {
        let values @ [w1, w2, b1, b2] = [w1, w2, b1, b2].map(|value| Some(&*value?.array));
        let weights = FfnWeights::default().w1(w1).w2(w2).b1(b1).b2(b2);
        let bytes = values.into_iter().flatten().map(Array::nbytes).sum();
        this.0.run(ruby, vm::copying(bytes), |block| block.assign(weights))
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

/// Measures a call that has as much to do as `forwards` forwards on `h`.
fn work(h: &Array, forwards: u64) -> impl Fn(&mut tannin::Ffn) -> tannin::Result<u64> {
    move |block| Ok(vm::work_on(block.backend_name(), block.work(h).saturating_mul(forwards)))
}

pub fn define(
    ruby: &Ruby,
    tannin: RModule,
    native: RModule,
) -> std::result::Result<(), magnus::Error> {
    let class = define_class::<Ffn>(ruby, native, "FFN")?;
    ffn_result::define(ruby, tannin.define_class("FFN", ruby.class_object())?)?;
    class.define_singleton_method("new", function!(Ffn::new, 5))?;
    class.define_method("forward", method!(Ffn::forward, 1))?;
    class.define_method("backward", method!(Ffn::backward, 2))?;
    class.define_method("assign", method!(Ffn::assign, 4))?;
    class.define_method("device", method!(Ffn::device, 0))?;
    class.define_method("stats", method!(Ffn::stats, 0))?;
    class.define_method("free", method!(Ffn::free, 0))
}
