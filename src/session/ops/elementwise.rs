//! Elementwise ops. They broadcast as NumPy does. Int32 with int32 gives int32, and an overflow is
//! an error; int32 with a float gives float32. A bool counts as the int32 0 or 1.

use crate::error::Result;
use crate::graph::{Binary, Number, Op, Unary};
use crate::session::{Session, Tensor};

macro_rules! methods {
    ($family:ident $operands:tt: $($(#[$doc:meta])* $name:ident => $op:ident,)*) => {
        $(methods!(@one $family $op $(#[$doc])* $name $operands);)*
    };
    (@one $family:ident $op:ident $(#[$doc:meta])* $name:ident($($operand:ident),*)) => {
        $(#[$doc])*
        pub fn $name(&mut self, $($operand: Tensor),*) -> Result<Tensor> {
            self.apply(Op::$family($family::$op), [$($operand),*])
        }
    };
}

impl Session {
    /// A constant with no axes, from an `f32` or an `i32`. Its value is part of the plan; for one
    /// that changes, declare an input.
    pub fn scalar(&mut self, value: impl Into<Number>) -> Result<Tensor> {
        self.apply(Op::Constant(value.into()), [])
    }

    /// `x * factor`.
    pub fn scale(&mut self, x: Tensor, factor: f32) -> Result<Tensor> {
        self.node(x)?;
        self.scalar(factor).and_then(|factor| self.mul(x, factor))
    }

    /// `a` where `condition` is true or not 0, and `b` elsewhere. NumPy calls it `where`.
    pub fn select(&mut self, condition: Tensor, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.apply(Op::Where, [condition, a, b])
    }

    methods! { Binary(a, b):
        /// The sum, with NumPy's broadcasting.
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
        /// Whether `a == b`, as bool.
        equal => Eq,
        /// Whether `a != b`, as bool.
        not_equal => Ne,
        /// Whether `a < b`, as bool.
        less => Lt,
        /// Whether `a <= b`, as bool.
        less_equal => Le,
        /// Whether `a > b`, as bool.
        greater => Gt,
        /// Whether `a >= b`, as bool.
        greater_equal => Ge,
    }

    methods! { Unary(x):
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
}
