//! The gradients of the feed-forward block, from the values that a forward has kept.

use super::{Ffn, FfnOutput, check_float};
use crate::backend::memory::Array;
use crate::error::{Result, ensure};
use crate::graph::{Op, Unary};
use crate::session::{Function, Session, Tensor};
use crate::tensor::{DType, TensorType};

/// The results of one [`Ffn::backward`], each shaped like what it is the gradient of.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FfnGradients {
    /// That of the input.
    pub h: Array,
    /// That of the first matrix.
    pub w1: Array,
    /// That of the first bias, if there is one.
    pub b1: Option<Array>,
    /// That of the second matrix.
    pub w2: Array,
    /// That of the second bias, if there is one.
    pub b2: Option<Array>,
}

impl Ffn {
    /// The gradients for the forward that gave `result`, given `d_out`, that of its `out`. It reads
    /// `pre` and `hidden` where they lie, and computes neither again. Other forwards may have come
    /// in between, but no [`assign`](Self::assign), and no write to those two.
    pub fn backward(&mut self, result: &FfnOutput, d_out: &Array) -> Result<FfnGradients> {
        let (block, version) = result.origin;
        ensure!(
            block == self.session.id,
            Handle,
            "FFN: this result is another block's; give it to the one whose forward made it"
        );
        ensure!(
            version == self.version,
            State,
            "FFN: the weights were replaced after this forward; call backward before that, \
             or run the forward again"
        );
        let buffer_type = self.session.buffer_type();
        let [pre, hidden] = [&result.pre, &result.hidden].map(|own| own.memory_in(buffer_type));
        // Those are snapshots, so no write after this check can show in them.
        result.check_unwritten()?;
        let kept = result.pre.shape();
        let shape = kept.with_length(kept.len() - 1, self.d_model)?;
        check_float("d_out", d_out, &shape)?;
        let d_out = d_out.memory_in(buffer_type);
        let function = match &mut self.backward {
            Some(function) => function,
            none => none.insert(self.session.atomically(|s| build(s, self.parameters))?),
        };

        let (rows, d_ff) = kept.as_matrix();
        let matrix = |columns| TensorType::new(DType::F32, &[rows, columns]);
        let (narrow, wide) = (&matrix(self.d_model)?, &matrix(d_ff)?);
        let arguments =
            [(narrow, result.h.clone()), (wide, pre?), (wide, hidden?), (narrow, d_out?)];
        let arguments = arguments.into_iter().map(|(ty, memory)| Ok((ty, memory, 0)));
        let mut gradients =
            self.session.call_on(function, arguments, Some(&self.workspace))?.into_iter();
        let [Some(w1), b1, Some(w2), b2] =
            self.parameters.map(|own| own.and_then(|_| gradients.next()))
        else {
            unreachable!("a block has both matrices")
        };
        let h = gradients.next().expect("it comes last").reshaped(&shape)?;
        Ok(FfnGradients { h, w1, b1, w2, b2 })
    }
}

impl FfnOutput {
    fn check_unwritten(&self) -> Result<()> {
        let kept = [("pre", &self.pre), ("hidden", &self.hidden)];
        for ((name, array), own) in kept.into_iter().zip(&self.buffers) {
            ensure!(
                array.buffer.id() == *own && array.version() == 0,
                State,
                "FFN: {name} was written after this forward; write to a snapshot of it, \
                 or run the forward again"
            );
        }
        Ok(())
    }
}

/// From `h`, `pre`, `hidden` and the gradient of `out`, each as a matrix, to the gradients of the
/// `parameters` that there are, and then that of `h`.
fn build(s: &mut Session, parameters: [Option<Tensor>; 4]) -> Result<Function> {
    let [Some(w1), b1, Some(w2), b2] = parameters else {
        unreachable!("a block has both matrices")
    };
    let (d_model, d_ff) = s.shape(w1)?.as_matrix();
    let mut rows = |width| s.input(DType::F32, &[0, width]);
    let inputs @ [h, pre, hidden, d_out] =
        [rows(d_model)?, rows(d_ff)?, rows(d_ff)?, rows(d_model)?];

    let derivative = s.apply(Op::Unary(Unary::GeluGrad), [pre])?;
    let d_pre = s.linear(d_out, w2).and_then(|d_hidden| s.mul(d_hidden, derivative))?;
    let d_h = s.linear(d_pre, w1)?;
    let mut layer = |x, dy, bias: Option<Tensor>| -> Result<_> {
        let matrix = s.transpose(x, 0, 1).and_then(|x| s.matmul(x, dy))?;
        Ok((matrix, bias.map(|_| s.sum(dy, &[0], false)).transpose()?))
    };
    let layers = [layer(h, d_pre, b1)?, layer(hidden, d_out, b2)?];

    let gradients = layers.iter().flat_map(|&(matrix, bias)| [Some(matrix), bias]).flatten();
    s.function(&inputs, &Vec::from_iter(gradients.chain([d_h])))
}
