//! The ops, by family.
#![allow(clippy::too_many_arguments)]

// The header lists the calls in this order.
mod linalg;

mod elementwise;

mod reduce;

mod norm;

mod attention;

mod indexing;

mod shape;

mod conv;

mod loss;

mod table;
