//! What stands behind a `Tannin::FFN::Result`, and keeps all that a backward needs.

use std::cell::OnceCell;

use magnus::prelude::*;
use magnus::typed_data::{Obj, Writebarrier};
use magnus::value::Opaque;
use magnus::{DataTypeFunctions, RClass, Ruby, TypedData, gc};
use tannin::{Array, FfnOutput};

use crate::entry::{define_class, method};
use crate::tensor::Tensor;
use crate::vm::Footprint;

#[derive(TypedData)]
#[magnus(class = "Tannin::Native::FFN::Result", free_immediately, mark, size, wb_protected)]
pub struct FfnResult {
    pub output: FfnOutput,
    /// Each is made when it is first read, and takes its share of the footprint with it.
    tensors: [OnceCell<Opaque<Obj<Tensor>>>; 3],
    footprint: Footprint,
}

impl DataTypeFunctions for FfnResult {
    fn mark(&self, marker: &gc::Marker) {
        self.tensors.iter().filter_map(OnceCell::get).for_each(|&tensor| marker.mark(tensor));
    }

    fn size(&self) -> usize {
        self.footprint.bytes()
    }
}

fn arrays(output: &FfnOutput) -> [&Array; 3] {
    [&output.pre, &output.hidden, &output.out]
}

impl FfnResult {
    pub fn new(ruby: &Ruby, output: FfnOutput) -> Self {
        let footprint = Footprint::default();
        footprint.set(ruby, arrays(&output).map(Array::nbytes).iter().sum());
        Self { output, tensors: Default::default(), footprint }
    }

    fn tensor<const PLACE: usize>(ruby: &Ruby, this: Obj<Self>) -> Obj<Tensor> {
        let tensor = this.tensors[PLACE].get_or_init(|| {
            let array = arrays(&this.output)[PLACE].clone();
            let tensor = ruby.obj_wrap(Tensor::counted_by(&this.footprint, array));
            this.writebarrier(tensor);
            tensor.into()
        });
        ruby.get_inner(*tensor)
    }
}

pub fn define(ruby: &Ruby, ffn: RClass) -> Result<(), magnus::Error> {
    let class = define_class::<FfnResult>(ruby, ffn, "Result")?;
    class.define_method("pre", method!(FfnResult::tensor::<0>, 0))?;
    class.define_method("hidden", method!(FfnResult::tensor::<1>, 0))?;
    class.define_method("out", method!(FfnResult::tensor::<2>, 0))
}
