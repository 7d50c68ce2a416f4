//! The calls of the `toy` gem's ggml shim. They translate its reversed axes, byte strides, scratch
//! and graphs A and B, and the core does the rest.
//!
//! The doc comments of the exported items are the text of `include/tannin_toy.h`.
#![allow(clippy::too_many_arguments)]

mod axes;
mod missed;
mod pad;
mod values;

// The header lists the calls in this order.
mod session;

mod tensors;

mod mapped;

mod ops;

mod graphs;

mod backward;

mod nodes;

mod scratch;

mod transfer;

mod gguf;

mod files;

mod trace;

mod events;

use std::cell::LazyCell;

pub(super) use graphs::{compute, realize};
use rustc_hash::FxHashMap;

use super::handle::Kind;
use crate::session::{Session, Tensor};

/// A GGUF file that is open for reading.
pub struct tnn_gguf;

/// The metadata and the tensors of a GGUF file that is yet to be written.
pub struct tnn_gguf_writer;

impl Kind for tnn_gguf {
    const TAG: u64 = 14;
    const NAME: &str = "GGUF file";
    const OWNER: &str = Self::NAME;
}

impl Kind for tnn_gguf_writer {
    const TAG: u64 = 15;
    const NAME: &str = "GGUF writer";
    const OWNER: &str = Self::NAME;
}

/// It is made by the first of these calls that needs it.
pub(super) type LazyToy = LazyCell<Box<Toy>>;

/// What these calls keep beside a session.
#[derive(Default)]
pub(super) struct Toy {
    pub scratch: pad::Scratch,
    persistents: tensors::Persistents,
    attached: Option<mapped::Region>,
    graphs: graphs::Graphs,
    params: Vec<Tensor>,
    missed: missed::Missed,
    views: ops::RecentViews,
    /// The names that have been asked for.
    names: FxHashMap<Tensor, values::Text>,
}

impl Toy {
    pub fn follow_reset(&mut self, session: &Session) {
        self.graphs = graphs::Graphs::default();
        self.views = ops::RecentViews::default();
        self.params.retain(|&param| session.is_live(param));
        self.missed.follow_reset(session);
        self.names.retain(|&tensor, _| session.is_live(tensor));
    }
}
