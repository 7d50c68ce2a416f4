//! Living in someone else's process: its threads, its forks, its signals and its loader.

mod arena;
mod caller;
mod cores;
mod environment;
mod float;
mod fork;
mod headroom;
mod host;
pub(crate) mod interrupt;
mod memory;
mod reservation;
mod shared;

pub use arena::thread_has_arena;
pub use caller::Caller;
pub(crate) use cores::performance_cores;
pub(crate) use environment::{is_set, setting};
pub(crate) use float::StandardFloats;
pub use fork::without_forks;
pub use headroom::{has_room_for, has_room_for_thread};
pub use host::without_signals;
pub(crate) use host::{file_size_limit, fork_count, spawn_background};
pub(crate) use memory::{HUGE_PAGE, free_and_total_memory, give_back_pages, prefer_huge_pages};
pub use reservation::Reservation;
pub use shared::{Shared, SharedGuard};
