//! Products of a few rows. Those of the same rows share a launch, which for one row also applies the
//! norm before them.

use std::iter;

use arrayvec::ArrayVec;

use super::Cuda;
use crate::backend::gpu::ops::linalg::{self, Epilogue, LINALG};
use crate::backend::gpu::ops::{Call, Peephole, norm, shape};
use crate::backend::gpu::script::{Argument, Arguments, Grid, Module, Script, WARP};
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::Result;
use crate::graph::Op;
use crate::tensor::DType;

pub const GEMV: Module = Module::named("gemv");

/// As in the kernel.
const COLUMNS: usize = 4;
const MATRICES: usize = 3;
const MOST_WARPS: usize = 16;
const PARTIALS: usize = 2048;
const ROW_BYTES: usize = 36 << 10;

/// The most rows that a block takes. To read quantized weights twice is faster than to expand them.
const ROWS: usize = 8;
const QUANTIZED_ROWS: usize = 2 * ROWS;
/// Blocks along y take the items, in groups of rows.
const MOST_ITEMS: usize = u16::MAX as usize / 2;
/// How many times longer than wide float32 weights may be.
const LONGEST: usize = 16;
/// A matrix's rows are cut into up to 16 tasks each, until it has about this many.
const TASKS: usize = 2048;
/// From this many, an SM takes two blocks. One cannot keep memory busy, but leaves room for the next
/// kernel to start.
const MANY_WEIGHTS: usize = 4 << 20;
/// The bytes of weights that a launch asks for before it may start.
const PREFETCHED: usize = 16 << 20;

/// `b` is `[items, n, k]`.
pub struct Matrix {
    b: Tensor,
    epilogue: Epilogue,
}

impl Matrix {
    /// If this product is one for a GEMV.
    pub fn of(
        [a, b]: [&Tensor; 2],
        [items, m, n, k]: [usize; 4],
        epilogue: &Epilogue,
    ) -> Result<Option<Self>> {
        let most = if b.dtype().is_quantized() { QUANTIZED_ROWS } else { ROWS };
        // cuBLAS needs a copy of mixed types. In float32 it is better only for long, narrow weights.
        let beats_blas = b.dtype() != a.dtype() || (b.dtype() == DType::F32 && k <= LONGEST * n);
        let suits =
            beats_blas && m <= most && k > 0 && items <= MOST_ITEMS && linalg::has_dense_rows(b);
        let b = b.reshaped(&[items, n, k])?.filter(|_| suits);
        Ok(b.map(|b| Self { b, epilogue: epilogue.clone() }))
    }

    fn columns(&self) -> usize {
        self.b.shape()[1]
    }

    fn units(&self) -> usize {
        self.columns().div_ceil(COLUMNS)
    }

    fn rounds(&self) -> usize {
        self.b.shape()[2].div_ceil(chunk_of(self.b.dtype()).0 * WARP)
    }

    /// How often a unit is cut in two. That fixes the order of its sums, so it depends on neither the
    /// rows nor the other matrices.
    fn halvings(&self) -> u32 {
        let tasks = (TASKS / (self.b.shape()[0] * self.units())).clamp(1, MOST_WARPS);
        tasks.min(self.rounds().next_power_of_two()).ilog2()
    }
}

/// The values that a thread loads at once, and whether it multiplies integers, as in the kernel.
fn chunk_of(dtype: DType) -> (usize, bool) {
    match dtype {
        DType::F32 => (4, false),
        DType::F16 | DType::BF16 => (8, false),
        DType::Q2_K | DType::Q3_K | DType::IQ4_NL | DType::IQ4_XS => (16, false),
        _ => (32, true),
    }
}

/// Whether a block's shared memory holds a row of `k` values for such weights.
fn holds_row(dtype: DType, k: usize) -> bool {
    if chunk_of(dtype).1 { k + k / 2 <= ROW_BYTES } else { DType::F32.bytes(k) <= ROW_BYTES }
}

/// Lowers the products that `peephole` starts with, and a norm before them. It gives how many steps
/// those are.
pub fn join(cuda: &Cuda, s: &mut Script, peephole: &Peephole) -> Result<usize> {
    let is_norm = |call: &&Call| matches!(call.operation.op, Op::Norm(_));
    let norm = peephole.calls.first().filter(is_norm);
    let (mut matrices, mut rows) = (ArrayVec::<Matrix, MATRICES>::new(), None::<Tensor>);
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    if let Some(Call { x, to, .. }) = norm {
        reads.extend(x.iter().map(|x| x.at));
        writes.push(to.at);
    }
    for call in peephole.calls[usize::from(norm.is_some())..].iter().take(MATRICES) {
        let Op::MatMul { transposed } = call.operation.op else { break };
        let ([a, b], sizes) = linalg::operands(&call.x, transposed, &call.to)?;
        let found = Matrix::of([&a, &b], sizes, &call.epilogue)?;
        let Some(mut matrix) = found.filter(|_| sizes[0] == 1 && call.to.count() > 0) else {
            break;
        };
        let is_alike = |own: &Matrix| own.b.dtype() == b.dtype() && own.b.shape()[2] == sizes[3];
        let has_rows = match norm {
            Some(Call { x, to, .. }) => {
                let is_one = [x[0].shape().as_matrix().0, sizes[1]] == [1, 1];
                is_one && to.is_all_of(&a) && holds_row(b.dtype(), sizes[3])
            }
            None => rows.unwrap_or(a).is_all_of(&a),
        };
        if !has_rows || !matrices.iter().all(is_alike) {
            break;
        }

        // What the matrix before has made is in the same thread's registers.
        let before = matrices.last().filter(|own| own.columns() == matrix.columns());
        let earlier = before.map(|own| own.epilogue.result());
        for stage in &mut matrix.epilogue.stages {
            stage.other.take_if(|own| Some(own.at) == earlier && own.count() == call.to.count());
        }
        let others = matrix.epilogue.stages.iter().filter_map(|stage| stage.other);
        let own_reads = others.chain([b]).chain(norm.is_none().then_some(a)).map(|x| x.at);
        let (own_reads, own_writes) = (Vec::from_iter(own_reads), matrix.epilogue.stored());
        let meets = |all: &[Pointer], at| all.iter().any(|&own| peephole.overlap(own, at));
        if own_reads.iter().chain(&own_writes).any(|&at| meets(&writes, at))
            || own_writes.iter().any(|&at| meets(&reads, at))
        {
            break;
        }
        reads.extend(own_reads);
        writes.extend(own_writes);
        matrices.push(matrix);
        rows = Some(a);
    }
    let Some(a) = rows else { return Ok(0) };
    products(cuda, s, &a, norm, &matrices).map(|()| usize::from(norm.is_some()) + matrices.len())
}

/// `a` has the values of `[items, m, k]`. If there is a `norm`, it makes them.
pub fn products(
    cuda: &Cuda,
    s: &mut Script,
    a: &Tensor,
    norm: Option<&Call>,
    matrices: &[Matrix],
) -> Result<()> {
    let (b, is_ready) = (&matrices[0].b, a.dtype() == DType::F32 && a.layout.is_dense());
    let (dtype, items, k) = (b.dtype(), b.shape()[0], b.shape()[2]);
    let (m, (_, is_integer)) = (a.count() / (items * k), chunk_of(dtype));
    let a = if is_ready { *a } else { shape::dense(s, a, DType::F32)? };
    let rows = match m {
        1 if !is_integer || holds_row(dtype, k) => 1,
        ..=4 => 4,
        _ => ROWS,
    };
    let [quants, factors] =
        if is_integer && rows > 1 { rounded(s, &a)? } else { [Pointer::NULL; 2] };

    let groups = m.div_ceil(rows);
    let shares = Shares::new(cuda, matrices, rows, items * groups);
    let preparing =
        if rows == 1 && (is_integer || norm.is_some()) { k.div_ceil(4 * WARP) } else { 0 };
    let threads = shares.tasks.max(preparing).min(MOST_WARPS) * WARP;
    let grid = Grid::exactly([shares.blocks, items * groups], threads);

    let (floats, normalised) = norm.map_or((a.at, Pointer::NULL), |own| (own.x[0].at, own.to.at));
    let norm = norm.map_or(norm::Weights::NONE, norm::Weights::of);
    s.launch(
        (GEMV.with([dtype.code() as u32, rows as u32]), c"gemv"),
        grid,
        &[&floats, &quants, &factors, &norm, &normalised, &shares, &groups, &m, &k],
    )
}

/// Dense float32 in eight bits: a byte for each value, and two factors for every 16.
fn rounded(s: &mut Script, x: &Tensor) -> Result<[Pointer; 2]> {
    let count = x.count();
    let quants = s.temporary(DType::I32, &[count / 4])?.at;
    let factors = s.temporary(DType::F32, &[count / 16, 2])?.at;
    s.launch((LINALG, c"round_strips"), Grid::fours(count), &[&x.at, &quants, &factors, &count])?;
    Ok([quants, factors])
}

/// How blocks share some matrices, as the kernel's `Matrices`.
struct Shares<'a> {
    matrices: &'a [Matrix],
    /// The blocks along x, and the tasks of each.
    blocks: usize,
    tasks: usize,
    /// The rows of weights that each prefetches.
    prefetched: usize,
}

impl<'a> Shares<'a> {
    /// For blocks of so many `rows`, with `across` of them along y.
    fn new(cuda: &Cuda, matrices: &'a [Matrix], rows: usize, across: usize) -> Self {
        let weights: usize = matrices.iter().map(|own| own.b.count()).sum();
        let resident = if rows == 1 && weights >= MANY_WEIGHTS { 2 } else { 1 };
        let tasks_in = |blocks| -> usize {
            matrices.iter().map(|own| own.units().div_ceil(blocks) << own.halvings()).sum()
        };
        // As many blocks as run at once, unless the sums of their tasks would not fit.
        let wave = (cuda.gpu.driver.processors * resident / across).max(1);
        let mut most = wave;
        while tasks_in(most) * rows * COLUMNS > PARTIALS {
            most += wave;
        }
        let needed = |own: &Matrix| own.units().div_ceil(own.units().div_ceil(most));
        let (blocks, b) = (matrices.iter().map(needed).fold(1, usize::max), &matrices[0].b);
        let prefetched = PREFETCHED / (blocks * across * b.dtype().bytes(b.shape()[2]));
        Self { matrices, blocks, tasks: tasks_in(blocks), prefetched }
    }
}

impl Argument for Shares<'_> {
    fn put(&self, to: &mut Arguments) {
        let (mut first_task, mut left) = (0, self.prefetched);
        // Those beyond the count repeat the first, and start after the last task.
        for own in self.matrices.iter().chain(iter::repeat(&self.matrices[0])).take(MATRICES) {
            let (b, units, halvings) = (&own.b, own.units().div_ceil(self.blocks), own.halvings());
            let (rounds, prefetched) =
                (own.rounds().div_ceil(1 << halvings), left.min(units * COLUMNS));
            let [item, row] = [0, 1].map(|axis| b.dtype().bytes(b.layout.strides()[axis]) as u64);
            to.all(&[&b.at, &item, &row, &own.columns(), &units, &halvings, &rounds]);
            to.all(&[&first_task, &prefetched, &own.epilogue]);
            (first_task, left) = (first_task + (units << halvings), left - prefetched);
        }
        to.all(&[&self.matrices.len(), &self.tasks]);
    }
}
