//! The writes to a KV cache in decoding, with the ropes and casts before them. On so few values a
//! launch takes longer than the work, so they all share one.

use arrayvec::ArrayVec;

use crate::backend::gpu::ops::positions::Rotation;
use crate::backend::gpu::ops::{Call, Peephole};
use crate::backend::gpu::script::{
    Argument, Arguments, Failure, Grid, Guard, Module, Script, WARP,
};
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::Result;
use crate::graph::Op;
use crate::tensor::DType;

const CACHE: Module = Module::named("cache");

/// As in the kernel.
const THREADS: usize = 512;
const WRITES: usize = 2;
const MOST_VALUES: usize = 2048;

/// Each row is compared with all the later ones.
const MOST_ROWS: usize = 32;

/// The kernel's struct of this name.
#[derive(Clone, Copy)]
struct Write {
    rows: Rotation,
    cache: Tensor,
    indices: Tensor,
}

impl Write {
    /// The `set_rows` that `calls` start with, after any rope and cast that serve only that. It also
    /// gives how many steps those are.
    fn of(peephole: &Peephole, calls: &[Call]) -> Result<Option<(Self, usize)>> {
        let rope = calls.first().filter(|own| matches!(own.operation.op, Op::Rope(_)));
        let mut count = usize::from(rope.is_some());
        let cast = calls.get(count).filter(|own| matches!(own.operation.op, Op::Cast(_)));
        count += usize::from(cast.is_some());
        let write = calls.get(count).filter(|own| own.operation.op == Op::SetRows);
        let Some(&[cache, indices, rows]) = write.map(|own| &own.x[..]) else { return Ok(None) };

        let source = cast.map_or(rows, |cast| cast.x[0]);
        let suits = cache.dtype().is_unquantized_float()
            && cast
                .is_none_or(|own| peephole.only_feeds(own, &rows) && rows.dtype() == cache.dtype())
            && rope.is_none_or(|own| peephole.only_feeds(own, &source))
            && (source.dtype() == DType::F32 || source.dtype() == cache.dtype())
            && source.layout.has_dense_rows()
            && source.count() == rows.count()
            && (1..=MOST_ROWS).contains(&indices.count())
            && (1..=MOST_VALUES).contains(&rows.count());
        let rows = rope.map_or(Ok(Rotation::none(&source)), Rotation::of)?;
        Ok(suits.then_some((Self { rows, cache, indices }, count + 1)))
    }
}

impl Argument for Write {
    fn put(&self, to: &mut Arguments) {
        let Self { rows, cache, indices } = self;
        to.all(&[rows, cache, &indices.at, &indices.count(), &(rows.x.count() / indices.count())]);
    }
}

/// Lowers the writes of a few rows that `peephole` starts with, and any rope before them. It gives how
/// many steps those are.
pub fn fill_cache(s: &mut Script, peephole: &Peephole) -> Result<usize> {
    let is_rope = matches!(peephole.calls[0].operation.op, Op::Rope(_));
    let queries =
        (is_rope && Write::of(peephole, peephole.calls)?.is_none()).then(|| &peephole.calls[0]);
    let rotation = queries.map(Rotation::of).transpose()?;
    let rotated = queries.map_or(Pointer::NULL, |own| own.to.at);
    let (mut writes, mut casts) = (ArrayVec::<Write, WRITES>::new(), ArrayVec::<_, WRITES>::new());
    let mut taken = usize::from(queries.is_some());
    while !writes.is_full()
        && let Some((write, count)) = Write::of(peephole, &peephole.calls[taken..])?
    {
        let all = || writes.iter().chain([&write]);
        let read = all().map(|own| &own.rows).chain(&rotation).flat_map(Rotation::operands);
        // An argument may be the very array that is written, and then has its type.
        let is_changed =
            |x: &Tensor| !peephole.is_computed(x.at) && x.dtype() == write.cache.dtype();
        let meets = |x: &Tensor| {
            let is_written = all().any(|own| peephole.overlap(own.cache.at, x.at));
            is_written || is_changed(x) || peephole.overlap(rotated, x.at)
        };
        if all().map(|own| own.rows.x.count()).sum::<usize>() > MOST_VALUES
            || all().any(|own| own.cache.dtype() != write.cache.dtype())
            || peephole.overlap(rotated, write.cache.at)
            || read.chain(all().map(|own| &own.indices)).any(meets)
        {
            break;
        }
        taken += count;
        casts.push(taken.saturating_sub(2));
        writes.push(write);
    }
    let Some(first) = writes.first().filter(|_| taken > 1) else { return Ok(0) };

    let nothing = Rotation::none(&Tensor::dense(Pointer::NULL, DType::F32, &[0])?);
    let second = writes.get(1).copied().unwrap_or(Write { rows: nothing, ..*first });
    let (rotation, dtype) = (rotation.unwrap_or(nothing), first.cache.dtype());
    let guard = Guard(Failure::of_cast(DType::F32, dtype));
    let threads =
        (first.rows.x.count() + second.rows.x.count()).next_multiple_of(WARP).min(THREADS);
    let grid = Grid::exactly([1 + rotation.pairs().div_ceil(threads), 1], threads);
    let steps = [0, 1].map(|at| casts.get(at).copied().unwrap_or(0));
    s.launch(
        (CACHE, c"fill_cache"),
        grid,
        &[&rotation, &rotated, first, &second, &steps[0], &steps[1], &guard],
    )?;
    Ok(taken)
}
