//! Living in someone else's process: its threads, its forks, its signals and its loader.

mod float;
mod host;
mod shared;

pub(crate) use float::StandardFloats;
pub(crate) use host::{fork_count, spawn_background};
pub use shared::{Shared, Turn};
