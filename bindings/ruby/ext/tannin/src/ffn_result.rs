//! `Tannin::FFN::Result`, which keeps all that a backward needs.

use std::cell::OnceCell;

use magnus::prelude::*;
use magnus::typed_data::{Obj, Writebarrier};
use magnus::value::Opaque;
use magnus::{DataTypeFunctions, RClass, Ruby, TypedData, gc};
use tannin::{Array, ErrorKind, FfnOutput};

use crate::entry::{define_class, method};
use crate::error::{Result, refuse};
use crate::tensor::Tensor;
use crate::vm::Footprint;

#[derive(Default, TypedData)]
#[magnus(class = "Tannin::FFN::Result", free_immediately, mark, size, wb_protected)]
pub struct FfnResult {
    /// A copy that Marshal has made has none.
    output: OnceCell<FfnOutput>,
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
        Self { output: output.into(), tensors: Default::default(), footprint }
    }

    pub fn output(&self) -> Result<&FfnOutput> {
        let message = "this result is a copy that Marshal has made; give what forward returned";
        self.output.get().map_or_else(|| refuse(ErrorKind::Argument, message), Ok)
    }

    fn tensor<const INDEX: usize>(ruby: &Ruby, this: Obj<Self>) -> Result<Obj<Tensor>> {
        if let Some(&tensor) = this.tensors[INDEX].get() {
            return Ok(ruby.get_inner(tensor));
        }
        let array = arrays(this.output()?)[INDEX].clone();
        let tensor = ruby.obj_wrap(Tensor::counted_by(&this.footprint, array));
        Self::keep(this, INDEX, tensor);
        Ok(tensor)
    }

    fn keep(this: Obj<Self>, index: usize, tensor: Obj<Tensor>) {
        this.tensors[index].get_or_init(|| tensor.into());
        this.writebarrier(tensor);
    }

    fn marshal_load(this: Obj<Self>, tensors: [Obj<Tensor>; 3]) {
        tensors.into_iter().enumerate().for_each(|(index, own)| Self::keep(this, index, own));
    }

    fn initialize_copy(ruby: &Ruby, this: Obj<Self>, original: Obj<Self>) -> Result<()> {
        let [pre, hidden, out] = [Self::tensor::<0>, Self::tensor::<1>, Self::tensor::<2>];
        Self::marshal_load(
            this,
            [pre(ruby, original)?, hidden(ruby, original)?, out(ruby, original)?],
        );
        original.output.get().map(|output| this.output.set(output.clone()));
        Ok(())
    }
}

pub fn define(ruby: &Ruby, ffn: RClass) -> std::result::Result<(), magnus::Error> {
    let class = define_class::<FfnResult>(ruby, ffn, "Result")?;
    class.define_alloc_func::<FfnResult>();
    class.define_method("pre", method!(FfnResult::tensor::<0>, 0))?;
    class.define_method("hidden", method!(FfnResult::tensor::<1>, 0))?;
    class.define_method("out", method!(FfnResult::tensor::<2>, 0))?;
    class.define_method("marshal_load", method!(FfnResult::marshal_load, 1))?;
    class.define_method("initialize_copy", method!(FfnResult::initialize_copy, 1))
}
