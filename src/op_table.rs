//! The one table of elementwise ops. From a row follow the op's variant, its method on a session and
//! on a [`Var`](crate::nn::Var), its C call, and its Ruby method and signature.

/// Calls the macro `$then` with the table. A row's comment is the op's text in every language.
///
/// - `unary` and `binary` ops have a formula in each back end, and a rule in `autograd/`.
/// - `comparisons` have formulas too, and give bool.
/// - `logic` ops are composed of those, in `session/ops/logic.rs`.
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
            logic {
                /// Whether both of two bools are true.
                logical_and(a, b),
                /// Whether either of two bools is true.
                logical_or(a, b),
                /// Whether just one of two bools is true.
                logical_xor(a, b),
                /// Whether a bool is false.
                logical_not(x),
            }
        }
    };
}
pub(crate) use with_op_table;

/// Calls the macro `$then` with each row's comment and `name(operands) gives_bool,`.
macro_rules! with_op_signatures {
    ($then:ident) => {
        $crate::op_table::with_op_table!(crate::op_table::with_op_signatures, $then);
    };
    (
        $then:ident
        unary { $($(#[doc = $u_doc:literal])* $unary:ident => $u_op:ident,)* }
        binary { $($(#[doc = $b_doc:literal])* $binary:ident => $b_op:ident,)* }
        comparisons { $($(#[doc = $c_doc:literal])* $comparison:ident => $c_op:ident $c_name:literal,)* }
        logic { $($(#[doc = $l_doc:literal])* $logic:ident $operands:tt,)* }
    ) => {
        $then! {
            $($(#[doc = $b_doc])* $binary(a, b) false,)*
            $($(#[doc = $c_doc])* $comparison(a, b) true,)*
            $($(#[doc = $l_doc])* $logic $operands true,)*
            $($(#[doc = $u_doc])* $unary(x) false,)*
        }
    };
}
pub(crate) use with_op_signatures;
