//! The session's method for every op: first the rows of the op table, then by family those that
//! fit no row. An op of more than one line is a function in its family's file.

use std::ops::RangeBounds;

use super::{
    AttentionOptions, ConvOptions, CrossEntropyOptions, Interpolation, LossReduction, Padding,
    RopeOptions, SoftmaxOptions, Yarn, attention, clip, composed, conv, elementwise, loss, norm,
    positions, shape,
};
use crate::error::Result;
use crate::graph::{Binary, Number, Op, Unary, View};
use crate::op_table::{setting_type, with_op_table};
use crate::session::{Generator, Session, Tensor};
use crate::tensor::{DType, Distribution, Shape};

mod primitive {
    pub use super::super::{conv::*, elementwise::*, indexing::*, linalg::*, norm::*, shape::*};
}

/// Makes a method of each function, given its path and its signature without the session. After
/// `=>` comes a method that converts an argument on the way.
macro_rules! methods {
    ($(
        $(#[$doc:meta])*
        $family:ident::$name:ident($($arg:tt: $type:ty $(=> $convert:ident)?),* $(,)?) -> $gives:ty;
    )*) => {$(
        $(#[$doc])*
        #[allow(unused_parens, clippy::too_many_arguments)]
        pub fn $name(&mut self, $($arg: $type),*) -> Result<$gives> {
            let add = |s: &mut Self| $family::$name(s, $($arg $(.$convert())?),*);
            methods!(@ $family $name, self, add)
        }
    )*};
    (@ composed $name:ident, $s:expr, $add:ident) => { composed::composing($s, stringify!($name), $add) };
    // Its node names it in any error.
    (@ $family:ident $name:ident, $s:expr, $add:ident) => { $add($s) };
}

/// Makes a method of each row of the op table.
macro_rules! from_table {
    (
        unary { $($(#[$u_doc:meta])* $unary:ident => $u_op:ident: $u_is:expr,)* }
        binary { $($binary:tt)* }
        comparisons { $($comparisons:tt)* }
        $($section:ident { $(
            $(#[doc = $doc:literal])*
            $name:ident(
                $($operand:ident),* $([$($optional:ident),*])?
                $(; $($setting:ident: $kind:ident $(= $default:expr)?),*)?
            ) $($in_c:literal)? -> $gives:ident $(+ $second:ident)?,
        )* })*
    ) => {
        $($(#[$u_doc])* pub fn $unary(&mut self, x: Tensor) -> Result<Tensor> {
            elementwise::unary(self, Unary::$u_op, x)
        })*
        from_table!(@ $($binary)* $($comparisons)*);
        methods! {$($(
            $(#[doc = $doc])*
            $section::$name(
                $($operand: Tensor,)*
                $($($optional: impl Into<Option<Tensor>> => into,)*)?
                $($($setting: setting_type!($kind),)*)?
            ) -> (Tensor $(, from_table!($second))?);
        )*)*}
    };
    (@ $($(#[$doc:meta])* $name:ident => $op:ident $($in_c:literal)?: $is:expr,)*) => {
        $($(#[$doc])* pub fn $name(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
            self.apply(Op::Binary(Binary::$op), [a, b])
        })*
    };
    ($second:ident) => { Tensor };
}

impl Session {
    with_op_table!(from_table);

    // Constants and random values.

    /// A constant with no axes, from an `f32` or an `i32`. Its value is part of the plan; for one
    /// that changes, declare an input.
    pub fn scalar(&mut self, value: impl Into<Number>) -> Result<Tensor> {
        self.apply(Op::Constant(value.into()), [])
    }

    /// Float32 values from the uniform distribution on [0, 1). Each run draws new ones, and so
    /// advances the generator.
    pub fn rand(&mut self, shape: &[usize], from: &Generator) -> Result<Tensor> {
        elementwise::random(self, Op::Random(Distribution::Uniform), shape, from)
    }

    /// As [`rand`](Self::rand), from the standard normal distribution.
    pub fn randn(&mut self, shape: &[usize], from: &Generator) -> Result<Tensor> {
        elementwise::random(self, Op::Random(Distribution::Normal), shape, from)
    }

    methods! {
        /// Int32 values from `low` up to `high`, which is left out, each as likely as any other.
        composed::randint(low: i32, high: i32, shape: &[usize], from: &Generator) -> Tensor;

        /// The `count` integers from 0, as int32 in a random order.
        composed::randperm(count: usize, from: &Generator) -> Tensor;

        /// The int32 vector of the `count` integers from 0.
        composed::arange(count: usize) -> Tensor;

        /// `steps` evenly spaced values, with `start` and `stop` at the ends.
        composed::linspace(start: f32, stop: f32, steps: usize) -> Tensor;

        /// A float32 matrix with ones on its diagonal.
        composed::eye(rows: usize, columns: usize) -> Tensor;
    }

    // Views, casts, joins and splits.

    /// A view of `range` along `axis`. Negative positions count from the end, so `-1..` is the last.
    /// A range that leaves the axis is an error.
    pub fn slice(
        &mut self,
        x: Tensor,
        axis: isize,
        range: impl RangeBounds<isize>,
    ) -> Result<Tensor> {
        self.slice_by(x, axis, range, 1)
    }

    /// A view of `x` repeated to fill `shape`, by NumPy's rule. It cannot be written.
    pub fn broadcast_to(&mut self, x: Tensor, shape: &[usize]) -> Result<Tensor> {
        self.view(x, View::Broadcast(Shape::new(shape)?))
    }

    /// A view of the storage in which `x` lies. Its rows are `stride` elements apart, and the first
    /// starts `offset` elements after `x` does. It cannot be written if they overlap.
    pub(crate) fn strided(
        &mut self,
        x: Tensor,
        shape: Shape,
        stride: usize,
        offset: usize,
    ) -> Result<Tensor> {
        self.view(x, View::Strided { shape, stride, offset })
    }

    /// A dense copy of `x` as `dtype`. Floats round to the nearest, and go towards zero to become
    /// integers. Whatever is not 0 becomes true. A number that the type cannot hold makes the
    /// compute fail, so none turns into infinity. Only [`Q8_0`](DType::Q8_0) and
    /// [`Q4_0`](DType::Q4_0) can be quantized to.
    pub fn cast(&mut self, x: Tensor, dtype: DType) -> Result<Tensor> {
        self.apply(Op::Cast(dtype), [x])
    }

    methods! {
        /// A [`slice`](Self::slice) that takes every `step`-th position.
        shape::slice_by(x: Tensor, axis: isize, range: impl RangeBounds<isize>, step: usize)
            -> Tensor;

        /// `parts` joined along `axis`. If their types differ, the result is float32, or for int32
        /// and bool, int32.
        shape::concat(parts: &[Tensor], axis: isize) -> Tensor;

        /// `parts`, which have one shape, joined along a new `axis`.
        composed::stack(parts: &[Tensor], axis: isize) -> Tensor;

        /// Views of consecutive parts of `x`, whose `sizes` add up to the length of `axis`.
        composed::split(x: Tensor, sizes: &[usize], axis: isize) -> Vec<Tensor>;

        /// Views of at most `chunks` parts of `x`, which have one length along `axis` but for the
        /// last.
        composed::chunk(x: Tensor, chunks: usize, axis: isize) -> Vec<Tensor>;

        /// A view of each position of `x` along `axis`, without that axis.
        composed::unbind(x: Tensor, axis: isize) -> Vec<Tensor>;
    }

    /// The lengths into which [`chunk`](Self::chunk) cuts an axis.
    #[doc(hidden)] // For the Ruby gem, whose views are made one at a time.
    pub fn chunk_sizes(length: usize, chunks: usize) -> Result<Vec<usize>> {
        composed::chunk_sizes(length, chunks)
    }

    pub(crate) fn length_along(&mut self, x: Tensor, axis: isize) -> Result<usize> {
        composed::measure(self, x, axis).map(|(_, length)| length)
    }

    // Indexing.

    /// A copy of `base` with each of `rows` added to the row that its index names. Repeats add up.
    pub fn index_add(&mut self, base: Tensor, indices: Tensor, rows: Tensor) -> Result<Tensor> {
        self.apply(Op::IndexAdd, [base, indices, rows])
    }

    /// Overwrites the rows of `target` that `indices` name; of repeats, the last stays. It is a
    /// write, like [`copy_into`](Self::copy_into), and its result is all of `target`.
    pub fn set_rows(&mut self, target: Tensor, indices: Tensor, rows: Tensor) -> Result<Tensor> {
        self.apply(Op::SetRows, [target, indices, rows])
    }

    methods! {
        /// `x` at an int32 index for each of its leading axes. The `indices` broadcast against each
        /// other, and their shape takes the place of those axes.
        composed::index(x: Tensor, indices: &[Tensor]) -> Tensor;
    }

    // Matrix products and convolutions.

    /// [`matmul`](Self::matmul) by the transpose: `x [.., k]` and `w [.., n, k]` give `[.., n]`.
    /// If `w` is quantized, the CPU first rounds `x` to eight bits, 32 values at a time.
    pub fn linear(&mut self, x: Tensor, w: Tensor) -> Result<Tensor> {
        self.apply(Op::MatMul { transposed: true }, [x, w])
    }

    methods! {
        /// The sums of products that `equation` describes, such as `"bij,bjk->bik"`, in NumPy's and
        /// PyTorch's notation. The operands are multiplied from left to right.
        composed::einsum(equation: &str, operands: &[Tensor]) -> Tensor;

        /// `x [.., channels, length]` and `weight [filters, channels / groups, size]` give
        /// `[.., filters, positions]`, plus `bias [filters]`.
        conv::conv1d(
            x: Tensor, weight: Tensor, bias: impl Into<Option<Tensor>>, options: ConvOptions<1>
        ) -> Tensor;

        /// `x [.., channels, height, width]` and
        /// `weight [filters, channels / groups, rows, columns]` give
        /// `[.., filters, positions down, positions across]`, plus `bias [filters]`.
        conv::conv2d(
            x: Tensor, weight: Tensor, bias: impl Into<Option<Tensor>>, options: ConvOptions<2>
        ) -> Tensor;

        /// Every window of `x [.., channels, height, width]` as a column, as PyTorch's `unfold` has
        /// it: `[.., channels * rows * columns, positions]`. Groups make no difference.
        conv::im2col(x: Tensor, kernel: [usize; 2], options: ConvOptions<2>) -> Tensor;
    }

    // Softmax and attention.

    /// Scores `[.., queries, keys]`, with minus infinity where a key comes after its query. `past`
    /// is the number of keys before the first query; by default, the keys less the queries.
    pub fn causal_mask(&mut self, x: Tensor, past: impl Into<Option<usize>>) -> Result<Tensor> {
        self.apply(Op::CausalMask(past.into()), [x])
    }

    methods! {
        /// [`softmax`](Self::softmax) with a scale, a mask and a bias.
        norm::softmax_with(x: Tensor, options: SoftmaxOptions) -> Tensor;

        /// Rotary embedding: rotates pair `i` of each row of `x` by `position * base^(-2i / dims)`.
        ///
        /// The int32 `positions` broadcast to the axes of `x` before the last. So give `[T]` for
        /// `[heads, T, size]`, and `[T, 1]` for `[T, heads, size]`.
        attention::rope(x: Tensor, positions: Tensor, options: RopeOptions) -> Tensor;

        /// `softmax(q k' * scale + bias) v`, without ever storing all the scores.
        ///
        /// `q [.., heads, queries, size]`, `k [.., groups, keys, size]` and
        /// `v [.., groups, keys, n]` give `[.., heads, queries, n]`. Each run of `heads / groups`
        /// heads shares its keys and values. A hidden key counts for nothing even if it holds NaN,
        /// and a query that sees no key gives zeros.
        attention::attention(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions) -> Tensor;

        /// `softmax(soft_cap(q k' * scale) + bias) v`, in the shapes of
        /// [`attention`](Self::attention) with an axis of heads. It is two products and a softmax,
        /// so it stores the scores.
        attention::capped_attention([q, k, v]: [Tensor; 3], cap: f32, options: SoftmaxOptions)
            -> Tensor;

        /// The [factors](super::RopeOptions::factors) with which a rope of `dims` and `base` is
        /// `yarn`.
        positions::yarn_factors(yarn: Yarn, dims: usize, base: f64) -> Tensor;

        /// ALiBi's slopes (Press et al., 2022), as `[heads, 1, 1]`. Times minus the distance from
        /// query to key, they are attention's [bias](super::AttentionOptions::bias). `max_bias` is
        /// usually 8.
        positions::alibi_slopes(heads: usize, max_bias: f64) -> Tensor;
    }

    // Losses and gradient clipping.

    methods! {
        /// The cross-entropy of `logits [.., classes]`, without storing their softmax. `targets`
        /// are int32 classes `[..]`, or float probabilities `[.., classes]`.
        loss::cross_entropy(logits: Tensor, targets: Tensor, options: CrossEntropyOptions)
            -> Tensor;

        /// The root of the sum of the squares of all the values of all of `tensors`.
        clip::global_norm(tensors: &[Tensor]) -> Tensor;

        /// `gradients`, all scaled down alike if their [global norm](Self::global_norm) is above
        /// `max_norm`. An [`Optimizer`](crate::Optimizer) can do this without a pass of its own.
        clip::clip_grad_norm(gradients: &[Tensor], max_norm: f32) -> Vec<Tensor>;
    }
}
