//! The one table of ops. From a row follow the op's method on a session and on a
//! [`Var`](crate::nn::Var), its C call, and its Ruby methods and their signatures.

/// Calls the macro `$then` with the table. A row's comment is the op's text in every language.
///
/// - A `unary` or `binary` row ends with the op's definition in float64, which the reference
///   computes. It has a formula in each other back end, and a rule in `autograd/`.
/// - `comparisons` have formulas too, and give bool.
/// - `primitive` ops are one node or little more, and a function of the same name in `session/ops/`.
/// - `composed` ops are a function of the same name in `session/ops/composed/`.
///
/// A row of the last two has its operands, in brackets those that may be left out, and after a
/// semicolon its settings with any defaults in Ruby. Then come what follows `tnn_` in its C call if
/// that is not its name, what it [gives](crate::Gives), and the name of any second result.
macro_rules! with_op_table {
    ($($then:ident)::+ $(, $context:ident)?) => {
        $($then)::+! {
            $($context)?
            unary {
                /// `-x`, of floats or integers.
                neg => Neg: |x| -x,
                /// The magnitude, of floats or integers.
                abs => Abs: |x| x.abs(),
                /// `e^x`.
                exp => Exp: |x| x.exp(),
                /// The natural logarithm.
                log => Log: |x| x.ln(),
                /// The logarithm to base 2.
                log2 => Log2: |x| x.log2(),
                /// The logarithm to base 10.
                log10 => Log10: |x| x.log10(),
                /// `log(1 + x)`, which stays accurate near 0.
                log1p => Log1p: |x| x.ln_1p(),
                /// `e^x - 1`, which stays accurate near 0.
                expm1 => Expm1: |x| x.exp_m1(),
                /// The sine.
                sin => Sin: |x| x.sin(),
                /// The cosine.
                cos => Cos: |x| x.cos(),
                /// The arc tangent, from -pi / 2 to pi / 2.
                atan => Atan: |x| x.atan(),
                /// The error function.
                erf => Erf: |x| erf(x),
                /// The greatest whole number that is not above `x`.
                floor => Floor: |x| x.floor(),
                /// The least whole number that is not below `x`.
                ceil => Ceil: |x| x.ceil(),
                /// The nearest whole number. Halves go to the even one.
                round => Round: |x| x.round_ties_even(),
                /// 1 above 0, -1 below it, and otherwise 0.
                sign => Sign: |x| f64::from(x > 0.0) - f64::from(x < 0.0),
                /// The square root.
                sqrt => Sqrt: |x| x.sqrt(),
                /// `1 / sqrt(x)`.
                rsqrt => Rsqrt: |x| x.sqrt().recip(),
                /// The hyperbolic tangent.
                tanh => Tanh: |x| x.tanh(),
                /// `1 / (1 + e^-x)`.
                sigmoid => Sigmoid: |x| sigmoid(x),
                /// `max(x, 0)`. NaN stays NaN.
                relu => Relu: |x| maximum(x, 0.0),
                /// `log(1 + e^x)`, without overflow.
                softplus => Softplus: |x| maximum(x, 0.0) + (-x.abs()).exp().ln_1p(),
                /// `x / (1 + e^-x)`.
                silu => Silu: |x| x / (1.0 + (-x).exp()),
                /// GELU in its tanh form.
                gelu => Gelu:
                    |x| 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
                /// GELU in its exact form, `x / 2 * (1 + erf(x / sqrt 2))`.
                gelu_erf => GeluErf: |x| 0.5 * x * (1.0 + erf(x / SQRT_2)),
            }
            binary {
                /// `a + b`. Like all elementwise ops, it broadcasts as NumPy does. Two int32 give
                /// int32, and an overflow makes the compute fail. A pair with a float gives float32.
                add => Add: |a, b| a + b,
                /// `a - b`.
                sub => Sub: |a, b| a - b,
                /// `a * b`, value by value.
                mul => Mul: |a, b| a * b,
                /// `a / b`, in float32 even for integers.
                div => Div: |a, b| a / b,
                /// `a` to the power `b`, in float32 even for integers.
                pow => Pow: |a, b| a.powf(b),
                /// The greater of each pair, or NaN if either is.
                maximum => Maximum: |a, b| maximum(a, b),
                /// The lesser of each pair, or NaN if either is.
                minimum => Minimum: |a, b| -maximum(-a, -b),
            }
            comparisons {
                /// Whether `a == b`, as bool.
                equal => Eq "eq": |a, b| (a == b).into(),
                /// Whether `a != b`, as bool.
                not_equal => Ne "ne": |a, b| (a != b).into(),
                /// Whether `a < b`, as bool.
                less => Lt "lt": |a, b| (a < b).into(),
                /// Whether `a <= b`, as bool.
                less_equal => Le "le": |a, b| (a <= b).into(),
                /// Whether `a > b`, as bool.
                greater => Gt "gt": |a, b| (a > b).into(),
                /// Whether `a >= b`, as bool.
                greater_equal => Ge "ge": |a, b| (a >= b).into(),
            }
            primitive {
                /// The ordinary product, as NumPy has it: `a [.., m, k]` times `b [.., k, n]` gives
                /// `[.., m, n]`, with the leading axes broadcast. Either may be a vector, a view, or
                /// of a 16-bit type; none of that costs a copy.
                matmul(a, b) "mm" -> Values,
                /// `a` where `condition` is true or not 0, and `b` elsewhere.
                select(condition, a, b) "where" -> ByHand,
                /// `x * factor`, in float32.
                scale(x; factor: Real) -> ByHand,

                /// `e^x` over its sum along `dim`. Where all are minus infinity, the result is zeros.
                softmax(x; dim: Axis) "softmax_nd" -> ByHand,
                /// The logarithm of `softmax`, without its underflow.
                log_softmax(x; dim: Axis) "log_softmax_nd" -> ByHand,
                /// `(x - mean) / sqrt(variance + eps) * weight + bias`, along the last axis, which
                /// `weight` and `bias` are as long as.
                layer_norm(x [weight, bias]; eps: Real) -> ByHand,
                /// `x / sqrt(mean(x^2) + eps) * weight`, likewise.
                rms_norm(x [weight]; eps: Real) -> ByHand,

                /// The rows of `x [rows, ..]` that the int32 `index` names, as `[..index, ..]`. A row
                /// is one position along the first axis. In this op and all others, an index that is
                /// negative or too large makes the compute fail.
                get_rows(x, index) -> ByHand,
                /// From each row of `x [.., n]`, the values that `index [.., k]` names.
                take_along(x, index) -> ByHand,
                /// The `k` greatest floats along the last axis, greatest first, and their `indices`
                /// as int32. NaN is the greatest, and of equal values the first wins.
                top_k(x; k: Count) "top_k_nd" -> ByHand + indices,

                /// The same values in the same order under `shape`, in which one length may be left
                /// open as -1. It is a view where strides can express it, and otherwise a copy.
                ///
                /// A view copies nothing. It stands for part of the storage of its base, and shows
                /// whatever that holds when the view is used.
                reshape(x; shape: Wholes) "reshape_nd" -> ByHand,
                /// A `reshape` that merges a run of axes, both ends included. The others follow a
                /// resize.
                flatten(x; start_dim: Axis = 0, end_dim: Axis = -1) -> Values,
                /// A `reshape` that splits one axis into `sizes`. The others follow a resize.
                unflatten(x; dim: Axis, sizes: Wholes) -> Values,
                /// A view whose axis `i` is axis `dims[i]` of `x`.
                permute(x; dims: Axes) "permute_nd" -> ByHand,
                /// A view in which two axes are swapped.
                transpose(x; dim0: Axis, dim1: Axis) "transpose_nd" -> Values,
                /// A view of `x` through which no gradient passes.
                detach(x) -> Values,
                /// Overwrites `target`, or what it is a view of, with `source` broadcast and cast to
                /// fit.
                ///
                /// The write is a node, whose result is `target`. It happens when a plan reaches it,
                /// so make it a root or an operand. Whatever the plan runs earlier sees the old
                /// values, and whatever it runs later the new ones.
                copy_into(target, source) -> ByHand,

                /// The greatest value in each window of `x [.., height, width]`, or NaN if there is
                /// one. Padding, at most half the window, never wins.
                max_pool2d(x; kernel_size: Pair, stride: Pair, padding: Pair) -> ByHand,
                /// The mean of each window, likewise. Padding counts as zeros.
                avg_pool2d(x; kernel_size: Pair, stride: Pair, padding: Pair) -> ByHand,

                /// `x` with each value set to 0 with probability `p`, and the others divided by
                /// `1 - p`. Each run draws a new mask, and so advances the generator.
                dropout(x; p: Real, generator: Generator) -> ByHand,
            }
            composed {
                /// Whether both of two bools are true.
                logical_and(a, b) -> Operator,
                /// Whether either of two bools is true.
                logical_or(a, b) -> Operator,
                /// Whether just one of two bools is true.
                logical_xor(a, b) -> Operator,
                /// Whether a bool is false.
                logical_not(x) -> Operator,
                /// Whether `x` is NaN, as bool.
                isnan(x) -> Bool,
                /// Whether `x` is neither NaN nor infinite, as bool.
                isfinite(x) -> Bool,
                /// `x * x`.
                square(x) -> Values,
                /// `x`, raised to `min` and then lowered to `max`. One of the two may be left out.
                clamp(x [min, max]) -> Values,
                /// `value` where the bool `mask` is true, and `x` elsewhere.
                masked_fill(x, mask, value) -> Values,
                /// `x` above 0, and `negative_slope * x` elsewhere.
                leaky_relu(x; negative_slope: Real = 0.01) -> Values,
                /// `x` above 0, and `alpha * (e^x - 1)` elsewhere.
                elu(x; alpha: Real = 1.0) -> Values,
                /// `cap * tanh(x / cap)`, which keeps logits within the cap.
                soft_cap(x; cap: Real) -> Values,
                /// `x` at a `weight` of 0, `other` at 1, and the straight line through them.
                lerp(x, other, weight) -> Values,
                /// `a / b`, rounded down. Two int32 give int32, and then a `b` of 0 makes the compute
                /// fail.
                floor_divide(a, b) -> Values,
                /// What `floor_divide` leaves over, which has the sign of `b`.
                remainder(a, b) -> Values,

                /// Zeros, with the shape and the type of `x`.
                zeros_like(x) -> Values,
                /// Ones, with the shape and the type of `x`.
                ones_like(x) -> Values,
                /// One `value` everywhere, with the shape and the type of `x`.
                full_like(x, value) -> Values,
                /// A view without those of the axes `dim`, or of all, whose length is now 1.
                squeeze(x; dim: Axes = ALL) -> Values,
                /// A view with a new axis of length 1, which is number `dim` of the result.
                unsqueeze(x; dim: Axis = 0) -> Values,
                /// Matrices with zeros above a `diagonal`, which counts up from the main one.
                tril(x; diagonal: Whole = 0) -> Values,
                /// Matrices with zeros below a `diagonal`, which counts up from the main one.
                triu(x; diagonal: Whole = 0) -> Values,
                /// The sum of the products of two vectors of one length.
                dot(a, b) -> Values,
                /// The matrix of the products of two vectors.
                outer(a, b) -> Values,
                /// `linear` by a mixture of experts, at the cost of those that are chosen. `weight` is
                /// `[experts, n, k]` and `bias` is `[experts, n]`. With int32 `experts [.., chosen]`,
                /// `x` is `[.., k]` or `[.., chosen, k]`, and the result is `[.., chosen, n]`.
                routed_linear(x, weight, experts [bias]) -> Values,

                /// A view of `length` positions along `dim`, from `start`.
                narrow(x; dim: Axis, start: Whole, length: Count) "narrow_nd" -> Values,
                /// A view repeated to fill `sizes`, where -1 keeps the length that an axis has now.
                expand(x; sizes: Wholes) "expand_nd" -> ByHand,
                /// Copies of `x` side by side, so many along each axis. More `sizes` add leading axes.
                repeat(x; sizes: Wholes) "repeat_nd" -> ByHand,
                /// Each position along one axis `dim`, or with none each value, `repeats` times in a row.
                repeat_interleave(x; repeats: Count, dim: Axes = ALL) "repeat_interleave_nd" -> Values,
                /// `x` in reverse order along `dims`, or with none along all.
                flip(x; dims: Axes = ALL) "flip_nd" -> ByHand,
                /// `x` moved along each of `dims` by its shift, where what leaves at one end enters at
                /// the other. With no `dims`, the values move in row-major order.
                roll(x; shifts: Wholes, dims: Axes = ALL) "roll_nd" -> Values,
                /// `x` with more positions. `pad` has how many go before and after, for the last axis
                /// first. Constant padding is `value` or 0, and cuts positions off if it is negative.
                pad(x [value]; pad: Wholes, mode: Padding = CONSTANT) "pad_nd" -> ByHand,
                /// The matrix that has a vector as its `diagonal`, or that diagonal of a matrix.
                diag(x; diagonal: Whole = 0) -> Values,
                /// For each int32 class in `x`, a row of int32 that is 1 at the class and 0 elsewhere.
                one_hot(x; num_classes: Count) -> Values,
                /// A copy of `x` in which each value of `src`, or a single one, is put at the position
                /// along `dim` that the int32 `index` has for it. Of repeats, the last stays.
                scatter(x, index, src; dim: Axis) "scatter_nd" -> ByHand,
                /// As `scatter`, for values that are added there. Repeats add up. Int32 with
                /// int32 gives int32, and an overflow makes the compute fail.
                scatter_add(x, index, src; dim: Axis) "scatter_add_nd" -> ByHand,

                /// Normalises each channel of `x [batch, channels, ..]`, and then applies `weight` and
                /// `bias`. With `training` it takes the batch's mean and variance, and writes to any
                /// running ones, moving them by `momentum` of the way. Without, it takes those.
                batch_norm(x [running_mean, running_var, weight, bias];
                    training: Flag = false, momentum: Real = 0.1, eps: Real = 1e-5) -> ByHand,
                /// Normalises each of `num_groups` runs of channels in each item of
                /// `x [batch, channels, ..]`, and then applies each channel's `weight` and `bias`.
                group_norm(x [weight, bias]; num_groups: Count, eps: Real = 1e-5) -> ByHand,
                /// The transpose of `conv2d`, which spreads each pixel of `x [.., channels, height,
                /// width]` over a window. `weight` is `[channels, filters / groups, rows, columns]`.
                /// `output_padding`, which is less than the stride, adds positions at the end.
                conv_transpose2d(x, weight [bias];
                    stride: Pair = [1, 1], padding: Pair = [0, 0], output_padding: Pair = [0, 0],
                    groups: Count = 1, dilation: Pair = [1, 1]) -> Values,
                /// `x [batch, channels, ..]` resampled to `size`, or by `scale_factor`. Either has one
                /// number for each axis after the channels, or one for all.
                interpolate(x; size: Wholes = Vec::new(), scale_factor: Factors = Vec::new(),
                    mode: Interpolation = NEAREST, align_corners: Flag = false) -> Values,
                /// The means of `output_size` windows that cover `x [.., height, width]` evenly.
                adaptive_avg_pool2d(x; output_size: Pair) -> Values,

                /// Floats from the uniform distribution on [0, 1), in the shape that `x` has after
                /// any resize. Each run draws new ones, and so advances the generator.
                rand_like(x; generator: Generator) -> ByHand,
                /// As `rand_like`, from the standard normal distribution.
                randn_like(x; generator: Generator) -> ByHand,
                /// Floats that are 1 with the probabilities `x`, and otherwise 0. One that is not
                /// from 0 to 1 makes the compute fail.
                bernoulli(x; generator: Generator) -> ByHand,
                /// From each row of weights in `x [.., n]`, `num_samples` int32 positions, each drawn in
                /// proportion to its weight, and with `replacement` perhaps again. The compute fails
                /// if a weight is negative or not finite, or if too few are above 0.
                multinomial(x; num_samples: Count, replacement: Flag, generator: Generator) -> ByHand,

                /// `cross_entropy` with a `weight` for each class, by which a mean over int32 classes
                /// goes too, and with `label_smoothing` of each target spread over all the classes.
                cross_entropy_with(logits, targets [weight]; reduction: Loss = MEAN,
                    ignore_index: Whole = -100, label_smoothing: Real = 0.0) -> ByHand,
                /// The squared differences of two tensors of the same shape.
                mse_loss(x, target; reduction: Loss = MEAN) -> Values,
                /// The absolute differences of two tensors of the same shape.
                l1_loss(x, target; reduction: Loss = MEAN) -> Values,
                /// Half the squared differences up to `delta`, and a straight line beyond it.
                huber_loss(x, target; reduction: Loss = MEAN, delta: Real = 1.0) -> Values,
                /// The divergence of the probabilities `target` from those whose logarithms are
                /// `x`. With `log_target`, both are logarithms.
                kl_div(x, target; reduction: Loss = MEAN, log_target: Flag = false) -> Values,
                /// Minus the log-probabilities `x [.., classes]` at the int32 classes `target`. A
                /// row whose class is `ignore_index` is left out, of the mean too.
                nll_loss(x, target; reduction: Loss = MEAN, ignore_index: Whole = -100) -> Values,
                /// The cross-entropy of the sigmoid of `logits` against probabilities of the same
                /// shape. It is finite for any finite logit.
                binary_cross_entropy_with_logits(logits, target; reduction: Loss = MEAN) -> Values,

                /// The sum over the axes `dim`, or over all if none is given. With `keepdim` they
                /// stay, with length 1. The other reductions take those two likewise.
                sum(x; dim: Axes = ALL, keepdim: Keep = false) "sum_nd" -> Values,
                /// The mean, in float32.
                mean(x; dim: Axes = ALL, keepdim: Keep = false) "mean_nd" -> Values,
                /// The greatest value, or NaN if there is one.
                max(x; dim: Axes = ALL, keepdim: Keep = false) "max_nd" -> Values,
                /// The least value, or NaN if there is one.
                min(x; dim: Axes = ALL, keepdim: Keep = false) "min_nd" -> Values,
                /// The first index of the `max`, as int32. Over several axes, indices are counted
                /// in row-major order.
                argmax(x; dim: Axes = ALL, keepdim: Keep = false) "argmax_nd" -> Values,
                /// The first index of the `min`, likewise.
                argmin(x; dim: Axes = ALL, keepdim: Keep = false) "argmin_nd" -> Values,
                /// Whether any value is true or not 0, which none of no values is.
                any(x; dim: Axes = ALL, keepdim: Keep = false) "any_nd" -> Bool,
                /// Whether every value is true or not 0, which all of no values are.
                all(x; dim: Axes = ALL, keepdim: Keep = false) "all_nd" -> Bool,
                /// The product. Integers give int32, and an overflow makes the compute fail.
                prod(x; dim: Axes = ALL, keepdim: Keep = false) "prod_nd" -> Values,
                /// The middle value or the lesser of the two, or NaN if there is one.
                median(x; dim: Axes = ALL, keepdim: Keep = false) "median_nd" -> Values,
                /// Each value plus all before it along `dim`. Integers and bools give int32.
                cumsum(x; dim: Axis) "cumsum_nd" -> Values,
                /// Each value times all before it along `dim`, likewise.
                cumprod(x; dim: Axis) "cumprod_nd" -> Values,
                /// The variance: the squares about the mean, over their count less `correction`.
                var(x; dim: Axes = ALL, keepdim: Keep = false, correction: Real = 1.0)
                    "var_nd" -> Values,
                /// The standard deviation, which is the root of `var`.
                std(x; dim: Axes = ALL, keepdim: Keep = false, correction: Real = 1.0)
                    "std_nd" -> Values,
                /// `log(sum(e^x))`, without overflow.
                logsumexp(x; dim: Axes = ALL, keepdim: Keep = false) "logsumexp_nd" -> Values,
                /// The `p`-norm, for `p` from 1 to infinity. At zero its gradient is zero.
                norm(x; p: Real = 2.0, dim: Axes = ALL, keepdim: Keep = false) "norm_nd" -> Values,
                /// `x` over its `p`-norm along `dim`, or over `eps` if that is greater.
                normalize(x; p: Real = 2.0, dim: Axis = 1, eps: Real = 1e-12) "normalize_nd" -> Values,
                /// The cosine of the angle between `a` and `b` along `dim`. A norm below `eps`
                /// counts as `eps`.
                cosine_similarity(a, b; dim: Axis = 1, eps: Real = 1e-8) "cosine_similarity_nd" -> Values,
                /// The indices that would sort `x` along `dim`, as int32. NaN is the greatest,
                /// and equal values keep their order.
                argsort(x; dim: Axis = -1, descending: Flag = false) "argsort_nd" -> Values,
                /// The values in the order of `argsort`, and its `indices`.
                sort(x; dim: Axis = -1, descending: Flag = false) "sort_nd" -> Values + indices,
                /// The `k` greatest values along `dim`, greatest first, and their `indices`. Without
                /// `largest`, the least, least first.
                topk(x; k: Count, dim: Axis = -1, largest: Flag = true) "topk_nd" -> Values + indices,
            }
        }
    };
}
pub(crate) use with_op_table;

/// Calls the macro `$then` with every row, each in the form of a composed one.
macro_rules! with_op_signatures {
    ($then:ident) => {
        $crate::op_table::with_op_table!(crate::op_table::with_op_signatures, $then);
    };
    (
        $then:ident
        unary { $($(#[doc = $u_doc:literal])* $unary:ident => $u_op:ident: $u_is:expr,)* }
        binary { $($(#[doc = $b_doc:literal])* $binary:ident => $b_op:ident: $b_is:expr,)* }
        comparisons { $($(#[doc = $c_doc:literal])* $comparison:ident => $c_op:ident $c_name:literal: $c_is:expr,)* }
        primitive { $($primitive:tt)* }
        composed { $($composed:tt)* }
    ) => {
        $then! {
            $($(#[doc = $b_doc])* $binary(a, b) -> Values,)*
            $($(#[doc = $c_doc])* $comparison(a, b) -> Operator,)*
            $($(#[doc = $u_doc])* $unary(x) -> Values,)*
            $($primitive)*
            $($composed)*
        }
    };
}
pub(crate) use with_op_signatures;

/// The name of a row's C call.
macro_rules! symbol {
    ($name:ident) => {
        concat!("tnn_", stringify!($name))
    };
    ($name:ident $in_c:literal) => {
        concat!("tnn_", $in_c)
    };
}
pub(crate) use symbol;

/// The type in Rust of a kind of setting, under the name that it has where this is used.
macro_rules! setting_type {
    (Real) => {
        f32
    };
    (Whole) => {
        i32
    };
    (Loss) => {
        LossReduction
    };
    (Axis) => {
        isize
    };
    (Axes) => {
        &[isize]
    };
    (Count) => {
        usize
    };
    (Pair) => {
        [usize; 2]
    };
    (Wholes) => {
        &[isize]
    };
    (Factors) => {
        &[f64]
    };
    (Padding) => {
        Padding
    };
    (Interpolation) => {
        Interpolation
    };
    (Generator) => {
        &Generator
    };
    (Flag) => {
        bool
    };
    (Keep) => {
        bool
    };
}
pub(crate) use setting_type;
