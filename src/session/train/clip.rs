//! Clipping gradients by their global norm, as the optimizer uses it.

pub(super) use crate::session::ops::clip::{check_max_norm, clip_factor};
