//! Attention for a few rows, with the lanes along a head. The time goes on reading the keys and
//! values, so all the rows of a group share one pass over them. If groups are few, their keys are
//! cut into *spans* for the threads to share, and the spans' results are merged in order.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::super::Disjoint;
use super::super::simd::{Simd, with_simd};
use super::super::softmax::{self, FLOOR};
use super::super::widen::Float;
use super::block::{Block, Floats, Source};
use super::block_mask::{BlockMask, Row};
use super::tile::{Product, dots};
use super::{FusedAttention, Group, Job, KEYS, MAX_LANES, carve};

/// The units of work that spans aim for. Results depend on it, so it is not the thread count.
const UNITS: usize = 128;
/// A span costs its start and its merging, so it has at least this many blocks, unless that would
/// leave too few units.
const SPAN_BLOCKS: usize = 4;
const FEW_UNITS: usize = 16;
/// The values whose merging is worth another thread.
const MERGE_GRAIN: usize = 2 << 10;

fn spans(of: &FusedAttention, length: usize) -> usize {
    // Sequences in a paged cache come and go, and must not change each other's bits.
    let (groups, blocks) = (of.paged_groups.unwrap_or(of.groups.len), length.div_ceil(KEYS));
    let long = UNITS.div_ceil(groups).min(blocks / SPAN_BLOCKS);
    long.max(blocks.min(FEW_UNITS / groups)).max(1)
}

/// What some rows have gathered from some keys.
struct Partial<'a> {
    max: &'a mut [f32],
    sum: &'a mut [f32],
    /// `[rows, padded value size]`.
    values: &'a mut [f32],
}

impl<'a> Partial<'a> {
    fn pieces(of: &FusedAttention) -> [usize; 3] {
        [MAX_LANES, MAX_LANES, of.rows() * of.padded_sizes()[1]]
    }

    fn len(of: &FusedAttention) -> usize {
        Self::pieces(of).iter().sum()
    }

    fn within(of: &FusedAttention, scratch: &'a mut [f32]) -> Self {
        let [max, sum, values] = carve(scratch, Self::pieces(of));
        Self { max, sum, values }
    }

    #[inline(always)]
    fn row(&mut self, row: usize, size: usize) -> &mut [f32] {
        &mut self.values[row * size..][..size]
    }

    /// Brings what `row` has gathered down to `max`, if that is greater than its own.
    #[inline(always)]
    fn raise(&mut self, row: usize, size: usize, max: f32) {
        if max > self.max[row] && self.sum[row] != 0.0 {
            let fading = (self.max[row] - max).exp();
            self.sum[row] *= fading;
            self.row(row, size).iter_mut().for_each(|value| *value *= fading);
        }
        self.max[row] = self.max[row].max(max);
    }
}

/// The lengths of the pieces of a thread's scratch: a [`Partial`], and what [`attend`] needs.
fn pieces(of: &FusedAttention) -> [usize; 5] {
    let (rows, [key, value]) = (of.rows(), of.padded_sizes());
    [Partial::len(of), rows * key, rows * KEYS, rows * KEYS, KEYS * key.max(value)]
}

/// The values that hold the spans' results until they are merged.
fn shared_len(of: &FusedAttention, spans: usize) -> usize {
    if spans > 1 { of.groups.len * spans * Partial::len(of) } else { 0 }
}

pub(super) fn scratch_len(of: &FusedAttention) -> usize {
    let own = of.width().saturating_mul(pieces(of).iter().sum());
    own.saturating_add(shared_len(of, spans(of, of.keys)))
}

pub(super) fn run(job: &Job, longest: usize, scratch: &mut [f32]) {
    let (of, most) = (job.of, spans(job.of, longest));
    let (shared, scratch) = scratch.split_at_mut(shared_len(of, most));
    let (partials, partial_len) = (Disjoint::new(shared), Partial::len(of));

    let (width, own) = (of.width_for(longest), pieces(of).iter().sum());
    of.cpu.with_scratch(of.groups.len * most, width, (scratch, own), |units, scratch| {
        let [own, queries, products, weights, room] = carve(scratch, pieces(of));
        for unit in units {
            let (group, index) = (job.group(unit / most), unit % most);
            let end = group.first.end;
            let start =
                job.rows(&group, 0..1).fold(end, |end, row| end.min(row.start)) / KEYS * KEYS;
            // A group that is shorter than the longest leaves its last spans empty.
            let (blocks, spans) = ((end - start).div_ceil(KEYS), spans(of, end - start));
            let edge = |index: usize| start + blocks * index / spans * KEYS;
            let keys = edge(index)..end.min(edge(index + 1));
            let partial = match most {
                1 => &mut *own,
                // SAFETY: the pool gives out each unit once.
                _ => unsafe { partials.part(unit * partial_len..(unit + 1) * partial_len) },
            };
            let scratch = [&mut *queries, products, weights, room];
            with_simd!(of.cpu.isa, simd => simd.enter(#[inline(always)] || {
                attend(simd, job, &group, keys, Partial::within(of, partial), scratch);
                if most == 1 {
                    // SAFETY: this unit is the whole group.
                    unsafe { finish(simd, job, &group, Partial::within(of, partial)) };
                }
            }));
        }
    });
    if most == 1 {
        return;
    }

    let (rows, size) = (of.groups.len * of.rows(), of.padded_sizes()[1]);
    let width = width.min(of.cpu.width(rows * most * size, MERGE_GRAIN));
    of.cpu.with_scratch(rows, width, (scratch, size), |units, values| {
        with_simd!(of.cpu.isa, simd => simd.enter(#[inline(always)] || {
            for (group, index) in units.map(|unit| (unit / of.rows(), unit % of.rows())) {
                let sum = merge(of, &shared[group * most * partial_len..], most, index, values);
                for row in job.rows(&job.group(group), index..index + 1) {
                    // SAFETY: the pool gives out each row once.
                    unsafe { job.finish(simd, &row, values, sum) };
                }
            }
        }));
    });
}

/// Evaluates `$body` with the block that [`read`] gives, or with one of 16-bit floats in place.
macro_rules! with_block {
    ($simd:ident, $source:expr, $keys:ident, $room:expr, $block:ident => $body:block) => {
        match $source.all {
            Floats::F16(all) if fits(&$source, $room) => {
                let $block = $source.in_place(all, $keys);
                $body
            }
            Floats::BF16(all) if fits(&$source, $room) => {
                let $block = $source.in_place(all, $keys);
                $body
            }
            _ => {
                let $block = read($simd, &$source, $keys, $room);
                $body
            }
        }
    };
}

#[inline(always)]
fn attend<S: Simd>(
    simd: S,
    job: &Job,
    group: &Group,
    keys: Range<usize>,
    mut partial: Partial,
    [queries, products, weights, room]: [&mut [f32]; 4],
) {
    let (of, [key_size, size]) = (job.of, job.of.padded_sizes());
    // Each later block is prefetched as the one before it is read.
    if let Some(first) = job.blocks(keys.clone()).next().filter(|first| !first.is_empty()) {
        group.k.prefetch(&first);
        group.v.prefetch(&first);
    }
    let rows: ArrayVec<Row, MAX_LANES> = job.rows(group, 0..of.rows()).collect();
    for (index, row) in rows.iter().enumerate() {
        job.read_query(simd, row, &mut queries[index * key_size..][..key_size]);
    }
    partial.max.fill(FLOOR);
    partial.sum.fill(0.0);
    partial.values.fill(0.0);

    for block in job.blocks(keys) {
        let Some(block_mask) = BlockMask::of(&rows, job.operands.mask, &block) else { continue };
        let keys = &block_mask.keys;
        with_block!(simd, group.k, keys, &mut room[..KEYS * key_size], k => {
            dots(simd, (queries, key_size), (k, keys), products);
        });

        for (index, row) in rows.iter().enumerate() {
            let end = row.end.clamp(keys.start, keys.end) - keys.start;
            let start = row.start.saturating_sub(keys.start).min(end);
            let (scores, later) = weights[index * KEYS..][..keys.len()].split_at_mut(end);
            let (earlier, scores) = scores.split_at_mut(start);
            let mask = block_mask.mask.map(|mask| &mask[row.mask + keys.start + start..]);
            let max = softmax::scores(simd, &products[index * KEYS + start..], 1.0, mask, scores);
            partial.raise(index, size, max);
            partial.sum[index] += softmax::exponentiate(simd, scores, partial.max[index], true);
            earlier.fill(0.0);
            later.fill(0.0);
        }

        let room = &mut room[..KEYS * size];
        if block_mask.doubtful().is_empty() {
            with_block!(simd, group.v, keys, room, v => {
                accumulate(simd, weights, (v, size), keys, partial.values);
            });
        } else {
            let v = read(simd, &group.v, keys, room);
            if block_mask.needs_care(simd, v, size) {
                for (index, row) in rows.iter().enumerate() {
                    let own = (&weights[index * KEYS..], partial.row(index, size), 1);
                    block_mask.add_seen(simd, row, (v, size), own);
                }
            } else {
                accumulate(simd, weights, (v, size), keys, partial.values);
            }
        }
    }
}

/// A block of float32 whose rows are as long as those of `room`.
#[inline(always)]
fn read<'a, S: Simd>(
    simd: S,
    source: &Source<'a>,
    keys: &Range<usize>,
    room: &'a mut [f32],
) -> Block<'a> {
    match source.all {
        Floats::F32(all) if fits(source, room) => source.in_place(all, keys),
        _ => source.copy(simd, keys, room),
    }
}

fn fits(source: &Source, room: &[f32]) -> bool {
    source.has_dense_rows() && source.size == room.len() / KEYS
}

/// Adds `weights`, which is `[rows, KEYS]`, times the values of `keys` to `sums`.
#[inline(always)]
fn accumulate<S: Simd, T: Float>(
    simd: S,
    weights: &[f32],
    (v, size): (Block<T>, usize),
    keys: &Range<usize>,
    sums: &mut [f32],
) {
    let (a, a_strides, b, b_stride) = (weights, [KEYS, 1], v.from(keys.start), v.stride);
    let (ahead, rows, depth) = (v.ahead, weights.len() / KEYS, keys.len());
    Product { a, a_strides, b, b_stride, ahead, rows, depth, columns: size, adds: true }
        .run(simd, sums);
}

/// Stores the rows of a `group` that was one span.
///
/// # Safety
/// No other thread may finish this group.
#[inline(always)]
unsafe fn finish<S: Simd>(simd: S, job: &Job, group: &Group, all: Partial) {
    let size = job.of.padded_sizes()[1];
    for (index, row) in job.rows(group, 0..job.of.rows()).enumerate() {
        // SAFETY: the caller's promise.
        unsafe { job.finish(simd, &row, &all.values[index * size..], all.sum[index]) };
    }
}

/// Adds up one `row` of the first `spans` of `partials`, in order, into `values`. It gives the sum
/// of their weights.
#[inline(always)]
fn merge(
    of: &FusedAttention,
    partials: &[f32],
    spans: usize,
    row: usize,
    values: &mut [f32],
) -> f32 {
    let [sums_at, sums_len, _] = Partial::pieces(of);
    let spans = partials.chunks_exact(Partial::len(of)).take(spans);
    let (max, mut all) = (spans.clone().fold(FLOOR, |max, span| max.max(span[row])), 0.0);
    values.fill(0.0);
    for span in spans {
        let (sum, own) = (span[sums_at + row], &span[sums_at + sums_len + row * values.len()..]);
        let fading = if max > span[row] { (span[row] - max).exp() } else { 1.0 };
        all += sum * fading;
        values.iter_mut().zip(own).for_each(|(value, own)| *value += own * fading);
    }
    all
}
