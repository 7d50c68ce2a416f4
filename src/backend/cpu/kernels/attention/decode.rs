//! Attention for a few rows, with the lanes along a head. The time goes on reading the keys and
//! values, so all the rows of a group share one pass over them. If groups are few, their keys are
//! cut into *spans* for the threads to share, and whichever ends a group's last merges them in order.

use std::ops::Range;
use std::sync::atomic::Ordering::AcqRel;

use arrayvec::ArrayVec;
use bytemuck::cast_slice_mut;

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

/// The lengths of what the threads share: for each group a count of the spans that have ended, and
/// then their results.
fn shared(of: &FusedAttention, spans: usize) -> [usize; 2] {
    let results = of.groups.len.saturating_mul(spans * Partial::len(of));
    [of.groups.len.next_multiple_of(MAX_LANES), results]
}

pub(super) fn scratch_len(of: &FusedAttention) -> usize {
    let own = of.width().saturating_mul(pieces(of).iter().sum());
    shared(of, spans(of, of.keys)).into_iter().fold(own, usize::saturating_add)
}

pub(super) fn run(job: &Job, longest: usize, scratch: &mut [f32]) {
    let (of, most) = (job.of, spans(job.of, longest));
    let (common, scratch) = scratch.split_at_mut(shared(of, most).iter().sum());
    let [counts, partials] = carve(common, shared(of, most));
    counts.fill(0.0);
    let (counts, partials) = (Disjoint::new(cast_slice_mut(counts)), Disjoint::new(partials));
    let partial_len = Partial::len(of);

    // A sequence's groups lie side by side in a paged cache, so a thread takes one span of them all.
    let together = of.paged_groups.unwrap_or(1);
    let (width, own) = (of.width_for(longest), pieces(of).iter().sum());
    of.cpu.with_scratch(of.groups.len * most, width, (scratch, own), |units, scratch| {
        let [merged, queries, products, weights, room] = carve(scratch, pieces(of));
        for unit in units {
            let number = unit / (together * most) * together + unit % together;
            let (group, index) = (job.group(number), unit / together % most);
            let keys = span(job, &group, index);
            let all = number * most * partial_len..(number + 1) * most * partial_len;
            let start = all.start + index * partial_len;
            let scratch = [&mut *queries, products, weights, room];
            // SAFETY: the pool gives out each unit once, and counts are only used as atomics. Only
            // the last of a group's spans to end goes on, when nothing writes their results any more.
            with_simd!(of.cpu.isa, simd => simd.enter(#[inline(always)] || unsafe {
                let partial = Partial::within(of, partials.part(start..start + partial_len));
                attend(simd, job, &group, keys, partial, scratch);
                if counts.atomic(number).fetch_add(1, AcqRel) as usize + 1 == most {
                    finish(simd, job, &group, merge(of, partials.read(all), merged));
                }
            }));
        }
    });
}

/// The keys in one span of a `group`. One that is shorter than the longest leaves its last spans empty.
fn span(job: &Job, group: &Group, index: usize) -> Range<usize> {
    let end = group.first.end;
    let start = job.rows(group, 0..1).fold(end, |end, row| end.min(row.start)) / KEYS * KEYS;
    let (blocks, spans) = ((end - start).div_ceil(KEYS), spans(job.of, end - start));
    let edge = |index: usize| start + blocks * index / spans * KEYS;
    edge(index)..end.min(edge(index + 1))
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

/// Stores the rows of a `group`.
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

/// Adds up the results of a group's `spans`, in order, in `room`.
#[inline(always)]
fn merge<'a>(of: &FusedAttention, spans: &[f32], room: &'a mut [f32]) -> Partial<'a> {
    let ([sums_at, sums_len, _], size) = (Partial::pieces(of), of.padded_sizes()[1]);
    let (spans, mut all) = (spans.chunks_exact(Partial::len(of)), Partial::within(of, room));
    all.sum.fill(0.0);
    all.values.fill(0.0);
    for row in 0..of.rows() {
        let max = spans.clone().fold(FLOOR, |max, span| max.max(span[row]));
        for span in spans.clone() {
            let (sum, own) = (span[sums_at + row], &span[sums_at + sums_len + row * size..]);
            let fading = if max > span[row] { (span[row] - max).exp() } else { 1.0 };
            all.sum[row] += sum * fading;
            all.row(row, size).iter_mut().zip(own).for_each(|(value, own)| *value += own * fading);
        }
    }
    all
}
