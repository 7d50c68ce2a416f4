//! The C interface. It translates handles, pointers and errors, and decides nothing else.
//!
//! The doc comments of the exported items are the text of `include/tannin.h`.
#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]

mod handle;
mod pointer;
mod table;

// The header lists the calls in this order.
mod errors;

mod session;

mod graph;
mod plan;
mod transfer;

/// A graph, its tensors' storage and its plans. Threads that share a session take turns.
pub struct tnn_session;

/// A node of a session's graph. It lives until the session is freed or, unless it is a weight,
/// reset.
pub struct tnn_tensor;

/// A list of roots to compute. It lives until it is freed, or its session is freed or reset.
pub struct tnn_plan;
