//! The suites that hold every back end that they find to the same results, as one program, so that
//! the GPU kit has one copy of the engine for them all.
//!
//! Some register back ends that others must not meet. So `run.sh` gives each module a process of
//! its own, and `cargo test` leaves this program out.
#![allow(clippy::duplicate_mod)]

#[path = "../aliasing.rs"]
mod aliasing;
#[path = "../autograd.rs"]
mod autograd;
mod experts;
#[path = "../ffn.rs"]
mod ffn;
#[path = "../functions.rs"]
mod functions;
#[path = "../fusion.rs"]
mod fusion;
#[path = "../graph.rs"]
mod graph;
#[path = "../optimizers.rs"]
mod optimizers;
#[path = "../positions.rs"]
mod positions;
#[path = "../quantized.rs"]
mod quantized;
#[path = "../storage.rs"]
mod storage;
#[path = "../transformer.rs"]
mod transformer;
#[path = "../views.rs"]
mod views;
