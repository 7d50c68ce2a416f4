//! Training.

// The header lists the calls in this order.
mod grad;

pub(super) mod generator;
mod optimizer;

mod checkpoint;
