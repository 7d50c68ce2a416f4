//! Attention, and its gradients.

use super::{elementwise, shape};
use crate::backend::gpu::script::{
    Argument, Arguments, FULL_BLOCKS, Grid, Guard, Kernel, MAX_COUNT, Module, Script,
};
use crate::backend::gpu::tensor::{Pointer, Rows, Tensor, View};
use crate::error::{Result, ensure};
use crate::graph::Attention;
use crate::tensor::{DType, Shape};

const ATTENTION: Module = Module::named("attention");
const ATTENTION_BACKWARD: Module = Module::named("attention_backward");

/// As in the kernels.
const SIDE: usize = 16;
const MET: usize = 64;
const COLUMNS: usize = 64;
pub const RUNNING: usize = 2;
const SUMMARY: usize = 3;

/// The kernels' struct of this name.
pub struct Scores {
    qkv: [Tensor; 3],
    mask: Rows,
    lengths: View,
    pages: Rows,
    batch: Shape,
    heads: usize,
    groups: usize,
    queries: usize,
    keys: usize,
    sequences: usize,
    mask_rows: usize,
    settings: Attention,
}

impl Scores {
    pub fn new(x: &[Tensor], flagged: &[Tensor], settings: Attention) -> Result<Self> {
        let [[queries, heads], [keys, groups]] =
            [x[0], x[1]].map(|x| [1, 2].map(|back| x.shape().length_from_end(back)));
        let batch = Shape::new(batch_of(&x[0]))?;
        let spread = |x: &Tensor, rest: &[usize]| {
            Shape::from_parts(&[&batch, rest]).map(|shape| x.broadcast_to(&shape))
        };
        let shared = |x: &Tensor| spread(x, &[groups, keys, x.shape().length_from_end(0)]);
        let mask = flagged.first().filter(|_| settings.mask);
        let longest = mask.filter(|_| settings.packed).map(|mask| mask.shape().length_from_end(0));
        let (mask_rows, columns) = longest.map_or((queries, keys), |longest| (longest, longest));
        let mask = Rows(mask.map(|mask| spread(mask, &[heads, mask_rows, columns])).transpose()?);
        let lengths = flagged.last().filter(|_| settings.length);
        let sequences = lengths.filter(|_| settings.packed).map_or(0, Tensor::count);
        let lengths = match lengths {
            Some(all) if settings.packed => all.along(|_| true),
            Some(each) if each.count() > 1 => spread(each, &[])?.along(|_| true),
            Some(one) => one.along(|_| false),
            None => View::NONE,
        };
        let rows = batch.elements().saturating_mul((heads * queries).max(groups * keys));
        ensure!(rows <= MAX_COUNT, Backend, "attention over {rows} rows is too large for a GPU");
        let qkv = [x[0], shared(&x[1])?, shared(&x[2])?];
        let pages = Rows(flagged.first().copied().filter(|_| settings.paged));
        Ok(Self {
            qkv,
            mask,
            lengths,
            pages,
            batch,
            heads,
            groups,
            queries,
            keys,
            sequences,
            mask_rows,
            settings,
        })
    }

    /// The queries of all the heads that share their keys.
    fn per_group(&self) -> usize {
        self.heads / self.groups.max(1) * self.queries
    }

    /// For blocks that own queries, and sum the columns of the widest of `x`.
    fn by_queries(&self, s: &Script, x: &[Tensor]) -> Result<Tiling> {
        Tiling::new(s, self.batch.elements() * self.groups, self.per_group(), x)
    }
}

/// How blocks share the rows of some matrices, and the columns of a result.
struct Tiling {
    each: usize,
    stretches: usize,
    tiles: usize,
    across: usize,
}

impl Tiling {
    fn new(s: &Script, matrices: usize, rows: usize, x: &[Tensor]) -> Result<Self> {
        let width = x.iter().map(|x| x.shape().length_from_end(0)).max().unwrap_or(0);
        ensure!(width <= COLUMNS << 15, Backend, "a head of {width} values is too large for a GPU");
        let tiles = |each| matrices * rows.div_ceil(each * SIDE);
        // Large tiles do more with each load, and small ones leave less of a device idle.
        let most = s.lowering.attention_rows();
        let each = if rows > most / 2 * SIDE && tiles(most) >= FULL_BLOCKS / 4 { most } else { 1 };
        let stretches = if width > COLUMNS { 2 } else { 1 };
        Ok(Self {
            each,
            stretches,
            tiles: tiles(each),
            across: width.div_ceil(stretches * COLUMNS),
        })
    }

    fn kernel(&self, module: Module, name: &'static std::ffi::CStr) -> Kernel {
        (module.with([self.each as u32, self.stretches as u32]), name)
    }

    fn grid(&self, parts: usize) -> Grid {
        Grid::blocks(self.tiles * parts, SIDE * SIDE).by(self.across)
    }
}

impl Argument for Scores {
    fn put(&self, to: &mut Arguments) {
        let size = self.qkv[0].shape().length_from_end(0).max(1) as f64;
        let scale = self.settings.scale.map_or(size.sqrt().recip() as f32, |scale| scale.get());
        self.qkv.iter().for_each(|x| x.rows().put(to));
        to.all(&[
            &self.mask,
            &self.lengths,
            &self.pages,
            &self.batch.elements(),
            &self.heads,
            &self.groups,
        ]);
        let Attention { causal, packed, window, .. } = self.settings;
        let window = window.map_or(MAX_COUNT, |window| MAX_COUNT.min(window as usize));
        to.all(&[&self.queries, &self.keys, &causal, &window, &packed, &self.sequences]);
        // The struct would otherwise end in padding.
        to.all(&[&self.mask_rows, &scale, &0u32]);
    }
}

/// The axes before the heads.
fn batch_of(x: &Tensor) -> &[usize] {
    &x.shape()[..x.shape().len().saturating_sub(3)]
}

pub fn attention(s: &mut Script, x: &[Tensor], settings: Attention, to: &Tensor) -> Result<()> {
    let (scores, guard) = (&Scores::new(x, &x[3..], settings)?, &Guard(None));
    let tiling = scores.by_queries(s, &x[2..3])?;
    let parts = (FULL_BLOCKS / tiling.tiles).min(scores.keys.div_ceil(MET)).max(1);
    let (kernel, grid) = (tiling.kernel(ATTENTION, c"attend"), tiling.grid(parts));
    if parts == 1 {
        return s.launch(kernel, grid, &[scores, &to.at, &Pointer::NULL, &parts, guard]);
    }
    let (rows, width) = to.shape().as_matrix();
    let sums = &s.temporary(DType::F32, &[parts, rows, width])?.at;
    let states = &s.temporary(DType::F32, &[parts, rows, RUNNING])?.at;
    s.launch(kernel, grid, &[scores, sums, states, &parts, guard])?;
    let (kernel, grid) = (tiling.kernel(ATTENTION, c"join_keys"), Grid::threads(rows * width));
    s.launch(kernel, grid, &[sums, states, &to.at, &rows, &width, &parts, guard])
}

pub fn backward(
    s: &mut Script,
    x: &[Tensor],
    settings: Attention,
    of_scores: bool,
    to: &Tensor,
) -> Result<()> {
    let (scores, gradient, guard) =
        (&Scores::new(x, &x[4..], settings)?, &x[3].rows(), &Guard(None));
    let summaries = &s.temporary(DType::F32, &[x[0].shape().as_matrix().0, SUMMARY])?.at;
    let tiling = scores.by_queries(s, &x[..1])?;
    let (kernel, grid) =
        (tiling.kernel(ATTENTION_BACKWARD, c"summarise_rows"), tiling.grid(1).by(1));
    s.launch(kernel, grid, &[scores, gradient, summaries, guard])?;

    if of_scores {
        let zero = s.temporary(DType::F32, &[])?;
        elementwise::constant(s, 0f32.to_bits(), &zero)?;
        shape::copy(s, &zero.broadcast_to(to.shape()), to)?;
    }
    let grid = if of_scores { grid } else { tiling.grid(1) };
    let kernel = tiling.kernel(ATTENTION_BACKWARD, c"query_grads");
    s.launch(kernel, grid, &[scores, gradient, summaries, &to.at, &of_scores, guard])?;
    if of_scores {
        return Ok(());
    }

    let stored = Tensor::dense(Pointer::NULL, DType::F32, batch_of(&x[1]))?;
    let (owners, stored) = (&stored.broadcast_to(&scores.batch), &stored.count());
    let of_k = to.at.plus(DType::F32.bytes(x[0].count()));
    let of_v = of_k.plus(DType::F32.bytes(x[1].count()));
    let tiling = Tiling::new(s, stored * scores.groups, scores.keys, &x[1..3])?;
    let (kernel, grid) = (tiling.kernel(ATTENTION_BACKWARD, c"key_grads"), tiling.grid(1));
    s.launch(kernel, grid, &[scores, gradient, summaries, owners, &of_k, &of_v, stored, guard])
}
