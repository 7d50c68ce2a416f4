//! Cross-entropy.

use crate::backend::gpu::script::{Grid, Guard, Module, Script};
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::Result;
use crate::tensor::DType;

const LOSS: Module = Module::named("loss");

/// With a third operand, it is the gradient.
pub fn cross_entropy(s: &mut Script, x: &[Tensor], ignored: i32, to: &Tensor) -> Result<()> {
    let ((rows, n), logits) = (x[0].shape().as_matrix(), &x[0].at);
    let [classes, weights] = &match x[1].dtype() {
        DType::I32 => [x[1].at, Pointer::NULL],
        _ => [Pointer::NULL, x[1].at],
    };
    let grid = Grid::rows(rows, n);
    match x.get(2) {
        None => s.launch(
            (LOSS, c"cross_entropy"),
            grid,
            &[logits, classes, weights, &to.at, &rows, &n, &ignored, &Guard(None)],
        ),
        Some(gradient) => s.launch(
            (LOSS, c"cross_entropy_backward"),
            grid,
            &[logits, classes, weights, &gradient.at, &to.at, &rows, &n, &ignored],
        ),
    }
}
