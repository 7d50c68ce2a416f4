//! The ops. Each is a function in its family's file, and `methods` makes it a method of a session.
//! Axes count from 0, or from -1 at the end. Float16 and bfloat16 operands give float32 results.

mod attention;
pub(super) mod clip;
mod composed;
mod conv;
mod counting;
mod elementwise;
mod indexing;
mod linalg;
mod loss;
mod methods;
mod norm;
mod positions;
mod shape;
mod table;

pub use attention::{AttentionOptions, RopeOptions};
pub use composed::{Interpolation, Padding};
pub use conv::ConvOptions;
pub use loss::{CrossEntropyOptions, LossReduction};
pub use norm::SoftmaxOptions;
pub use positions::Yarn;
pub use table::{Gives, OP_TABLE, Setting, TableOp};
