//! Every op by its name in the core, with the arguments that `Tannin::Ops` passes for it.

use std::ops::Bound;

use magnus::{IntoValue, RArray, Ruby, Value};
use tannin::{
    AttentionOptions, ConvOptions, CrossEntropyOptions, DType, Error, ErrorKind, Generator,
    GradOptions, LossReduction, Optimizer, Pairing, RopeOptions, Session, Shape, SoftmaxOptions,
    Tensor, Yarn,
};

use crate::argument::Argument;
use crate::error::Result;
use crate::model::Model;
use crate::number::fit;
use crate::op_table;
use crate::session::Node;

/// An op that holds no Ruby value any more, so that it can wait for the lock without the GVL.
pub type Op = Box<dyn FnOnce(&mut Session) -> tannin::Result<Nodes> + Send>;

/// What an op gives: a node, or an Array of them.
pub enum Nodes {
    One(Tensor),
    Many(Vec<Tensor>),
}

impl From<Tensor> for Nodes {
    fn from(node: Tensor) -> Self {
        Self::One(node)
    }
}

impl From<Vec<Tensor>> for Nodes {
    fn from(nodes: Vec<Tensor>) -> Self {
        Self::Many(nodes)
    }
}

impl IntoValue for Nodes {
    fn into_value_with(self, ruby: &Ruby) -> Value {
        match self {
            Self::One(node) => ruby.into_value(Node(node)),
            Self::Many(nodes) => ruby.into_value(ruby.ary_from_iter(nodes.into_iter().map(Node))),
        }
    }
}

/// An op with no body is the session's method of that name, with the same arguments.
macro_rules! ops {
    ($s:ident: $($name:ident($($argument:ident: $type:ty),*) $(=> $body:expr)?;)*) => {
        pub fn read(name: &str, arguments: RArray) -> Result<Op> {
            let mut positions = 0..;
            let mut next = || arguments.entry(positions.next().unwrap_or_default());
            match name {
                $(stringify!($name) => {
                    $(let $argument = <$type>::read(stringify!($argument), next()?)?;)*
                    Ok(Box::new(move |$s| {
                        ops!(@call $s.$name($($argument),*) $(=> $body)?).map(Nodes::from)
                    }))
                })*
                _ => op_table::read(name, arguments),
            }
        }
    };
    (@call $method:expr) => { $method };
    (@call $method:expr => $body:expr) => { $body };
}

ops! { s:
    stored(x: Tensor);
    scalar(number: f64, dtype: DType) => scalar(s, number, dtype);

    linear(x: Tensor, weight: Tensor);
    einsum(operands: Vec<Tensor>, equation: String) => s.einsum(&equation, &operands);

    softmax_with(
        x: Tensor, dim: isize, scale: f32, mask: Option<Tensor>, bias: Option<Tensor>, log: bool
    ) => {
        let options = SoftmaxOptions::default().axis(dim).scale(scale);
        s.softmax_with(x, options.mask(mask).bias(bias).log(log))
    };

    causal_mask(x: Tensor, past: Option<usize>);
    rope(
        x: Tensor, positions: Tensor,
        pairing: Pairing, dims: Option<usize>, base: f32, scale: f32, factors: Option<Tensor>
    ) => {
        let options = RopeOptions::default().pairing(pairing).dims(dims);
        s.rope(x, positions, options.base(base).scale(scale).factors(factors))
    };
    attention(
        x: Tensor, key: Tensor, value: Tensor, scale: Option<f32>, causal: bool,
        mask: Option<Tensor>, bias: Option<Tensor>, length: Option<Tensor>, window: Option<usize>
    ) => {
        let options = AttentionOptions::default().scale(scale).causal(causal).window(window);
        s.attention(x, key, value, options.mask(mask).bias(bias).length(length))
    };
    capped_attention(
        x: Tensor, key: Tensor, value: Tensor, cap: f32, scale: Option<f32>,
        mask: Option<Tensor>, bias: Option<Tensor>
    ) => {
        let options = SoftmaxOptions::default().scale(scale).mask(mask).bias(bias);
        s.capped_attention([x, key, value], cap, options)
    };
    yarn_factors(
        dims: usize, base: f64, factor: f64, original_context: usize, beta_fast: f64, beta_slow: f64
    ) => s.yarn_factors(Yarn::new(factor, original_context).betas(beta_fast, beta_slow), dims, base);
    alibi_slopes(heads: usize, max_bias: f64);

    index(x: Tensor, indices: Vec<Tensor>) => s.index(x, &indices);
    arange(count: usize);
    index_add(x: Tensor, index: Tensor, source: Tensor);
    set_rows(x: Tensor, index: Tensor, source: Tensor);

    slice(
        x: Tensor, dim: isize,
        start: Option<isize>, end: Option<isize>, exclusive: bool, step: usize
    ) => {
        let start = start.map_or(Bound::Unbounded, Bound::Included);
        let bound = if exclusive { Bound::Excluded } else { Bound::Included };
        s.slice_by(x, dim, (start, end.map_or(Bound::Unbounded, bound)), step)
    };
    broadcast_to(x: Tensor, shape: Shape) => s.broadcast_to(x, &shape);
    cast(x: Tensor, dtype: DType);
    concat(parts: Vec<Tensor>, dim: isize) => s.concat(&parts, dim);
    stack(parts: Vec<Tensor>, dim: isize) => s.stack(&parts, dim);

    conv1d(
        x: Tensor, weight: Tensor, bias: Option<Tensor>,
        stride: [usize; 1], padding: [usize; 1], dilation: [usize; 1], groups: usize
    ) => s.conv1d(x, weight, bias, sliding(stride, padding, dilation).groups(groups));
    conv2d(
        x: Tensor, weight: Tensor, bias: Option<Tensor>,
        stride: Pair, padding: Pair, dilation: Pair, groups: usize
    ) => s.conv2d(x, weight, bias, sliding(stride, padding, dilation).groups(groups));
    im2col(x: Tensor, kernel_size: Pair, stride: Pair, padding: Pair, dilation: Pair) => {
        s.im2col(x, kernel_size, sliding(stride, padding, dilation))
    };

    cross_entropy(x: Tensor, targets: Tensor, ignore_index: i32, reduction: LossReduction) => {
        let options = CrossEntropyOptions::default().ignore_index(ignore_index);
        s.cross_entropy(x, targets, options.reduction(reduction))
    };
    rand(shape: Shape, generator: Generator) => s.rand(&shape, &generator);
    randn(shape: Shape, generator: Generator) => s.randn(&shape, &generator);
    randint(low: i32, high: i32, size: Shape, generator: Generator) => {
        s.randint(low, high, &size, &generator)
    };
    randperm(n: usize, generator: Generator) => s.randperm(n, &generator);

    model(
        input_ids: Tensor, attention_mask: Option<Tensor>, token_type_ids: Option<Tensor>,
        weights: Vec<Tensor>, model: Model, generator: Option<Generator>
    ) => model.forward(s, &weights, (input_ids, attention_mask, token_type_ids), generator);

    grad(loss: Tensor, wanted: Vec<Tensor>, grad_output: Option<Tensor>, stored: bool) => {
        s.grad_with(loss, &wanted, GradOptions::default().grad_output(grad_output).stored(stored))
    };
    global_norm(tensors: Vec<Tensor>) => s.global_norm(&tensors);
    clip_grad_norm(gradients: Vec<Tensor>, max_norm: f32) => s.clip_grad_norm(&gradients, max_norm);

    minimize(optimizer: Optimizer, weights: Vec<Tensor>, loss: Tensor) => {
        optimizer.minimize(s, loss, &weights)
    };
    accumulate(optimizer: Optimizer, weights: Vec<Tensor>, loss: Tensor) => {
        optimizer.accumulate(s, loss, &weights)
    };
    step(optimizer: Optimizer, weights: Vec<Tensor>) => optimizer.step(s, &weights);
    step_with(optimizer: Optimizer, weights: Vec<Tensor>, gradients: Vec<Tensor>) => {
        optimizer.apply(s, &weights, &gradients)
    };
}

type Pair = [usize; 2];

fn sliding<const N: usize>(
    stride: [usize; N],
    padding: [usize; N],
    dilation: [usize; N],
) -> ConvOptions<N> {
    ConvOptions::default().stride(stride).padding(padding).dilation(dilation)
}

fn scalar(session: &mut Session, number: f64, dtype: DType) -> tannin::Result<Tensor> {
    match dtype {
        DType::F32 => session.scalar(fit::<f32>(number)?),
        DType::I32 => session.scalar(fit::<i32>(number)?),
        _ => Err(Error::new(ErrorKind::DType, format!("a scalar cannot be {dtype}; use float32"))),
    }
}
