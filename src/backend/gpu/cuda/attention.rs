//! Attention in decoding, and over float16 keys and values. The rest has the shared kernels.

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
const PREFILL: Module = Module::named("prefill");

/// As in decode.cu.
const THREADS: usize = 512;
const DEPTH: usize = 4;
const PART_KEYS: usize = 512;
const MOST_PARTS: usize = 8;

/// As in prefill.cu.
const WARPS: usize = 4;
const OWNED: usize = 16;
const STRETCH: usize = 64;

/// Decoding's scratch is eight times its result, so a huge batch has the shared kernels.
const MOST_HEADS: usize = 1 << 14;
/// Up to this many, one warp going through the keys is faster than blocks that share them.
const FEW_KEYS: usize = 256;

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
    if rows * size == 0 || !dtype.is_float() || !is_plain(k) || !is_plain(v) || size % each > 0 {
        return Ok(false);
    }
    let (scores, to, guard) = (&Scores::new(&call.x, rest, settings)?, &call.to.at, &Guard(None));
    let [k_stride, v_stride] = &[k, v].map(|x| x.layout.strides()[x.shape().len() - 2]);
    // Pages may be named more than once.
    let keys = if settings.paged { usize::MAX } else { k.shape().length_from_end(1).max(1) };
    let processors = cuda.gpu.driver.processors;

    if q.shape().length_from_end(1) == 1 && size <= each * WARP && rows <= MOST_HEADS {
        let (lanes, parts) = ((size / each).next_power_of_two(), keys.div_ceil(PART_KEYS));
        let sharers = ((2 * processors).min(COUNTERS) / rows).clamp(1, parts.min(MOST_PARTS));
        let threads = (keys.div_ceil(DEPTH).min(THREADS) * lanes).next_multiple_of(WARP);
        let grid = Grid::exactly([rows, sharers], threads.min(THREADS));
        let joined = if parts > 1 { rows } else { 0 };
        let sums = &s.temporary(DType::F32, &[joined, MOST_PARTS, size])?.at;
        let states = &s.temporary(DType::F32, &[joined, MOST_PARTS, RUNNING])?.at;
        let kernel = (DECODE.with([dtype.code() as u32, lanes as u32]), c"attend_one");
        let counters = &Pointer::FAULT.plus(FAULT_BYTES);
        s.launch(kernel, grid, &[scores, to, sums, states, counters, k_stride, v_stride, guard])?;
        return Ok(true);
    }

    let is_aligned = |x: &Tensor| {
        let mut strides = x.layout.axes().rev().skip(1).filter(|axis| axis.0 > 1);
        x.at.offset.is_multiple_of(16) && strides.all(|axis| axis.1 % each == 0)
    };
    let has_cores = dtype == DType::F16 && cuda.gpu.driver.architecture >= 80;
    let is_busy = rows >= OWNED * processors || keys <= FEW_KEYS;
    if !(has_cores && is_busy && size <= 2 * STRETCH && is_aligned(k) && is_aligned(v)) {
        return Ok(false);
    }
    let blocks = rows / scores.per_group() * scores.per_group().div_ceil(WARPS * OWNED);
    let kernel = (PREFILL.with([size.div_ceil(STRETCH) as u32]), c"attend_halves");
    let grid = Grid::exactly([blocks, 1], WARPS * WARP);
    s.launch(kernel, grid, &[scores, to, k_stride, v_stride, guard]).map(|()| true)
}
