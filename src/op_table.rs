//! The one table of ops. From a row follow the op's method on a session and on a
//! [`Var`](crate::nn::Var), its C call, and its Ruby methods and their signatures.

/// Calls the macro `$then` with the table. A row's comment is the op's text in every language.
///
/// - `unary` and `binary` ops have a formula in each back end, and a rule in `autograd/`.
/// - `comparisons` have formulas too, and give bool.
/// - `composed` ops are a function of the same name in `session/ops/composed/`.
///
/// A composed row has its operands, in brackets those that may be left out, and after a semicolon
/// its settings with their defaults in Ruby. Then come any suffix of its C call, what it
/// [gives](crate::Gives), and the name of any second result.
macro_rules! with_op_table {
    ($($then:ident)::+ $(, $context:ident)?) => {
        $($then)::+! {
            $($context)?
            unary {
                /// `-x`, of floats or integers.
                neg => Neg,
                /// The magnitude, of floats or integers.
                abs => Abs,
                /// `e^x`.
                exp => Exp,
                /// The natural logarithm.
                log => Log,
                /// The logarithm to base 2.
                log2 => Log2,
                /// The logarithm to base 10.
                log10 => Log10,
                /// `log(1 + x)`, which stays accurate near 0.
                log1p => Log1p,
                /// `e^x - 1`, which stays accurate near 0.
                expm1 => Expm1,
                /// The sine.
                sin => Sin,
                /// The cosine.
                cos => Cos,
                /// The error function.
                erf => Erf,
                /// The greatest whole number that is not above `x`, as a float.
                floor => Floor,
                /// The least whole number that is not below `x`, as a float.
                ceil => Ceil,
                /// The nearest whole number, as a float. Halves go to the even one.
                round => Round,
                /// 1 above 0, -1 below it, and otherwise 0, as a float.
                sign => Sign,
                /// The square root.
                sqrt => Sqrt,
                /// `1 / sqrt(x)`.
                rsqrt => Rsqrt,
                /// The hyperbolic tangent.
                tanh => Tanh,
                /// `1 / (1 + e^-x)`.
                sigmoid => Sigmoid,
                /// `max(x, 0)`. NaN stays NaN.
                relu => Relu,
                /// `log(1 + e^x)`, without overflow.
                softplus => Softplus,
                /// `x / (1 + e^-x)`.
                silu => Silu,
                /// GELU in its tanh form.
                gelu => Gelu,
                /// GELU in its exact form, `x / 2 * (1 + erf(x / sqrt 2))`.
                gelu_erf => GeluErf,
            }
            binary {
                /// `a + b`. Like all elementwise ops, it broadcasts as NumPy does. Two int32 give
                /// int32, and an overflow makes the compute fail. A pair with a float gives float32.
                add => Add,
                /// `a - b`.
                sub => Sub,
                /// `a * b`, value by value.
                mul => Mul,
                /// `a / b`, in float32 even for integers.
                div => Div,
                /// `a` to the power `b`, in float32 even for integers.
                pow => Pow,
                /// The greater of each pair, or NaN if either is.
                maximum => Maximum,
                /// The lesser of each pair, or NaN if either is.
                minimum => Minimum,
            }
            comparisons {
                /// Whether `a == b`, as bool.
                equal => Eq "eq",
                /// Whether `a != b`, as bool.
                not_equal => Ne "ne",
                /// Whether `a < b`, as bool.
                less => Lt "lt",
                /// Whether `a <= b`, as bool.
                less_equal => Le "le",
                /// Whether `a > b`, as bool.
                greater => Gt "gt",
                /// Whether `a >= b`, as bool.
                greater_equal => Ge "ge",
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
                /// `x` at a `weight` of 0, `other` at 1, and the straight line through them.
                lerp(x, other, weight) -> Values,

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
                sum(x; dim: Axes = ALL, keepdim: Keep = false) "_nd" -> Values,
                /// The mean, in float32.
                mean(x; dim: Axes = ALL, keepdim: Keep = false) "_nd" -> Values,
                /// The greatest value, or NaN if there is one.
                max(x; dim: Axes = ALL, keepdim: Keep = false) "_nd" -> Values,
                /// The least value, or NaN if there is one.
                min(x; dim: Axes = ALL, keepdim: Keep = false) "_nd" -> Values,
                /// The first index of the `max`, as int32. Over several axes, indices are counted
                /// in row-major order.
                argmax(x; dim: Axes = ALL, keepdim: Keep = false) "_nd" -> Values,
                /// The first index of the `min`, likewise.
                argmin(x; dim: Axes = ALL, keepdim: Keep = false) "_nd" -> Values,
                /// Whether any value is true or not 0, which none of no values is.
                any(x; dim: Axes = ALL, keepdim: Keep = false) "_nd" -> Bool,
                /// Whether every value is true or not 0, which all of no values are.
                all(x; dim: Axes = ALL, keepdim: Keep = false) "_nd" -> Bool,
                /// The variance: the squares about the mean, over their count less `correction`.
                var(x; dim: Axes = ALL, keepdim: Keep = false, correction: Real = 1.0)
                    "_nd" -> Values,
                /// The standard deviation, which is the root of `var`.
                std(x; dim: Axes = ALL, keepdim: Keep = false, correction: Real = 1.0)
                    "_nd" -> Values,
                /// `log(sum(e^x))`, without overflow.
                logsumexp(x; dim: Axes = ALL, keepdim: Keep = false) "_nd" -> Values,
                /// The `p`-norm, for `p` from 1 to infinity. At zero its gradient is zero.
                norm(x; p: Real = 2.0, dim: Axes = ALL, keepdim: Keep = false) "_nd" -> Values,
                /// `x` over its `p`-norm along `dim`, or over `eps` if that is greater.
                normalize(x; p: Real = 2.0, dim: Axis = 1, eps: Real = 1e-12) "_nd" -> Values,
                /// The cosine of the angle between `a` and `b` along `dim`. A norm below `eps`
                /// counts as `eps`.
                cosine_similarity(a, b; dim: Axis = 1, eps: Real = 1e-8) "_nd" -> Values,
                /// The indices that would sort floats along `dim`, as int32. NaN is the greatest,
                /// and equal values keep their order.
                argsort(x; dim: Axis = -1, descending: Flag = false) "_nd" -> Values,
                /// The values in the order of `argsort`, and its `indices`.
                sort(x; dim: Axis = -1, descending: Flag = false) "_nd" -> Values + indices,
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
        unary { $($(#[doc = $u_doc:literal])* $unary:ident => $u_op:ident,)* }
        binary { $($(#[doc = $b_doc:literal])* $binary:ident => $b_op:ident,)* }
        comparisons { $($(#[doc = $c_doc:literal])* $comparison:ident => $c_op:ident $c_name:literal,)* }
        composed { $($composed:tt)* }
    ) => {
        $then! {
            $($(#[doc = $b_doc])* $binary(a, b) -> Values,)*
            $($(#[doc = $c_doc])* $comparison(a, b) -> Operator,)*
            $($(#[doc = $u_doc])* $unary(x) -> Values,)*
            $($composed)*
        }
    };
}
pub(crate) use with_op_signatures;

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
    (Flag) => {
        bool
    };
    (Keep) => {
        bool
    };
}
pub(crate) use setting_type;
