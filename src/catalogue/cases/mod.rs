//! The cases, in a file for each family of ops.

pub mod attention;
pub mod chain;
pub mod conv;
pub mod decoding;
pub mod elementwise;
pub mod indexing;
pub mod linalg;
pub mod loss;
pub mod norm;
pub mod projection;
pub mod quant;
pub mod reduce;
pub mod routed;
pub mod shape;
pub mod update;

use super::case::Cases;
use super::compare::Tolerance::{self, Each, Equal, Nmse};
use super::operand::{Form, INF, NAN, Operand, between, cycle, flags, floats, ints, list};
use crate::DType::{self, BF16, Bool, F16, F32, I32};
use crate::{ErrorKind, Result, Session, Tensor};

/// Row lengths below, at and above the widths of vectors and of unrolled loops.
const LENGTHS: [usize; 12] = [1, 2, 3, 7, 8, 15, 16, 17, 33, 64, 67, 131];

/// Enough values to share among threads, in rows that no vector divides.
const LARGE: &[usize] = &[331, 613];

/// Shapes without values. A loop over the first axis of the last would never end.
const EMPTY: [&[usize]; 3] = [&[0, 5], &[3, 0], &[1 << 40, 0]];

const HALVES: [DType; 2] = [F16, BF16];
const DTYPES: [DType; 4] = [F32, I32, F16, BF16];

pub fn all(c: &mut Cases) {
    attention::cases(c);
    chain::cases(c);
    conv::cases(c);
    decoding::cases(c);
    elementwise::cases(c);
    indexing::cases(c);
    linalg::cases(c);
    loss::cases(c);
    norm::cases(c);
    projection::cases(c);
    quant::cases(c);
    reduce::cases(c);
    routed::cases(c);
    shape::cases(c);
    update::cases(c);
}

/// Whole numbers, with many repeats. Every type holds them, and their sums are exact.
fn whole(shape: &[usize], dtype: DType) -> Operand {
    ints(shape, -9..10).of(dtype)
}
