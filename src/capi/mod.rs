//! The C interface. It translates handles, pointers and errors, and decides nothing else.
//!
//! The doc comments of the exported items are the text of `include/tannin.h`.
#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]
#![allow(clippy::manual_dangling_ptr, reason = "cbindgen can translate a cast, but not a call")]

mod handle;
mod number;
mod pointer;
mod slots;
mod table;

// The header lists the calls in this order.
mod errors;

mod session;

mod device;
mod graph;
mod ops;
mod plan;
mod transfer;

mod buffer;
mod place;

mod array;
mod counting;
mod function;
mod interrupt;

mod file;
mod metadata;

mod train;

#[cfg(feature = "models")]
mod tokenizer;

#[cfg(feature = "models")]
mod pipeline;

#[cfg(feature = "models")]
mod llm;

mod inspect;
mod verify;

/// cbindgen:ignore
#[cfg(feature = "toy")]
mod toy;

/// Stands for an optional operand that is absent. NULL never does: it means that a call failed.
pub const TNN_NONE: *mut tnn_tensor = 1 as *mut tnn_tensor;

/// Stands, in a call that inspects a plan, for the one that tnn_realize made.
pub const TNN_DEFAULT_PLAN: *mut tnn_plan = 1 as *mut tnn_plan;

/// Stands, where a call allows it, for an integer or a double that is left to the library.
pub const TNN_AUTO: i64 = i64::MIN;

/// A graph, its tensors' storage and its plans. Threads that share a session take turns.
pub struct tnn_session;

/// A node of a session's graph. It lives until the session is freed or, unless it is a weight,
/// reset.
pub struct tnn_tensor;

/// A list of roots to compute. It lives until it is freed, or its session is freed or reset.
pub struct tnn_plan;

/// What it takes to update some weights of a session in place: a rule, its state, the learning rate
/// and the count of steps.
pub struct tnn_optimizer;

/// The random state of dropout, tnn_rand and tnn_randn, which any number of sessions can share.
pub struct tnn_generator;

/// All that makes up a run of training, to save together and to load into again.
pub struct tnn_checkpoint;

/// Memory for weights, which any number of sessions and back ends can use without a copy. Plans
/// that only read it run side by side; a write, by a caller or a plan, has it alone.
pub struct tnn_buffer;

/// A tensor's value, which belongs to no session. It can live on the host and on each device: it
/// moves when it is first needed somewhere, and that copy is kept until a write makes it stale.
pub struct tnn_array;

/// A pretrained model and its tokenizer, ready for one task. Threads use it side by side.
#[cfg(feature = "models")]
pub struct tnn_pipeline;

/// A language model. Threads use it side by side, and their requests are batched.
#[cfg(feature = "models")]
pub struct tnn_llm;

/// A language model's reply, while it is being written and afterwards.
#[cfg(feature = "models")]
pub struct tnn_reply;

/// A file of tensors that is open for reading. It holds no descriptor.
pub struct tnn_file;

/// A vocabulary, and the rules that turn text into its ids. Threads use one side by side.
#[cfg(feature = "models")]
pub struct tnn_tokenizer;
