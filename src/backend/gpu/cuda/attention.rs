//! Attention with one query for each head, as in decoding. The rest has the shared kernels.

use super::Cuda;
use crate::backend::gpu::ops::Call;
use crate::backend::gpu::ops::attention::{RUNNING, Scores};
use crate::backend::gpu::queue::{COUNTERS, FAULT_BYTES};
use crate::backend::gpu::script::{Grid, Guard, Module, Script, WARP};
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::Result;
use crate::graph::Op;
use crate::tensor::DType;

pub const DECODE: Module = Module::named("decode");

/// As in the kernel.
const THREADS: usize = 512;
const DEPTH: usize = 4;
const PART_KEYS: usize = 512;
const MOST_PARTS: usize = 8;

/// Decoding's scratch is eight times its result, so a huge batch has the shared kernels.
const MOST_HEADS: usize = 1 << 14;

/// Lowers `call` if it is such attention, and says whether it is.
pub fn attention(cuda: &Cuda, s: &mut Script, call: &Call) -> Result<bool> {
    let (Op::Attention(settings), [q, k, v, rest @ ..]) = (call.operation.op, &call.x[..]) else {
        return Ok(false);
    };
    let ((rows, size), dtype) = (call.to.shape().as_matrix(), k.dtype());
    // A thread takes 16 bytes of a key.
    let each = 16 / dtype.block_bytes().min(16);
    let is_plain = |x: &Tensor| {
        x.dtype() == dtype && x.layout.has_dense_rows() && x.shape().length_from_end(0) == size
    };
    let is_decoding = q.shape().length_from_end(1) == 1 && (1..=MOST_HEADS).contains(&rows);
    let fits = (1..=each * WARP).contains(&size) && size % each == 0;
    if !(is_decoding && fits && dtype.is_unquantized_float() && is_plain(k) && is_plain(v)) {
        return Ok(false);
    }
    // Pages may be named more than once.
    let keys = if settings.paged { usize::MAX } else { k.shape().length_from_end(1).max(1) };
    let (lanes, parts) = ((size / each).next_power_of_two(), keys.div_ceil(PART_KEYS));
    let blocks = (2 * cuda.gpu.driver.processors).min(COUNTERS);
    let threads = (keys.div_ceil(DEPTH).min(THREADS) * lanes).next_multiple_of(WARP).min(THREADS);
    let grid = Grid::exactly([rows, (blocks / rows).clamp(1, parts.min(MOST_PARTS))], threads);

    let joined = if parts > 1 { rows } else { 0 };
    let sums = &s.temporary(DType::F32, &[joined, MOST_PARTS, size])?.at;
    let states = &s.temporary(DType::F32, &[joined, MOST_PARTS, RUNNING])?.at;
    let (scores, to, guard) = (&Scores::new(&call.x, rest, settings)?, &call.to.at, &Guard(None));
    let [k_stride, v_stride] = &[k, v].map(|x| x.layout.strides()[x.shape().len() - 2]);
    let kernel = (DECODE.with([dtype.code() as u32, lanes as u32]), c"attend_one");
    let counters = &Pointer::FAULT.plus(FAULT_BYTES);
    s.launch(kernel, grid, &[scores, to, sums, states, counters, k_stride, v_stride, guard])?;
    Ok(true)
}
