//! What a trainer keeps from step to step. It is held in arrays, so any number of sessions and plans
//! can share it.

mod checkpoint;
mod generator;
mod optimizer;
mod order;
mod own_weights;
mod rule;
mod steps;

pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::check_unreserved;
pub use generator::Generator;
pub use optimizer::{Optimizer, ParameterGroup};
pub use rule::{Adam, AdamW, OptimizerRule, RmsProp, Sgd};
