//! Reductions. Their calls follow from the op table.

use std::ffi::c_int;

/// A flag of tnn_sum_nd and its like: the reduced axes stay, with length 1.
pub const TNN_KEEP_AXES: c_int = 1;
