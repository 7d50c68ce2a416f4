//! Attention for many rows. A unit of work takes a few [`Strip`]s through the blocks of keys.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::super::simd::{Simd, with_simd};
use super::block_mask::{BlockMask, Row};
use super::strip::Strip;
use super::{FusedAttention, Group, Job, KEYS, MAX_LANES, carve};

/// The most strips in a unit of work. They use each block in turn, while it is in cache.
const STRIPS: usize = 4;

/// The lengths of the pieces of a thread's scratch, in the order that [`attend`] names them.
fn pieces(of: &FusedAttention) -> [usize; 7] {
    let (strip, [key, value]) = (2 * of.cpu.isa.traits().lanes, of.padded_sizes());
    let [queries, values] = [key, value].map(|size| STRIPS * strip * size);
    let staging = strip * key.max(value).max(KEYS);
    [queries, values, strip * KEYS, strip * KEYS, staging, KEYS * key, KEYS * value]
}

/// Where a packed sequence ends: among the tokens, and among the units of work of a group.
type End = [usize; 2];

/// The values of scratch for the end of each sequence, and of the tokens that follow the last.
fn table_len(of: &FusedAttention) -> usize {
    let ends = of.sequences.map_or(0, |count| count.saturating_add(1));
    ends.next_multiple_of(MAX_LANES).saturating_mul(size_of::<End>() / size_of::<f32>())
}

pub(super) fn scratch_len(of: &FusedAttention) -> usize {
    of.width().saturating_mul(pieces(of).iter().sum()).saturating_add(table_len(of))
}

/// Fills the start of `table`, and gives that. It is empty unless sequences are packed.
fn find_ends<'a>(job: &Job, unit_rows: usize, table: &'a mut [f32]) -> &'a [End] {
    let (Some(count), Some(lengths)) = (job.of.sequences, job.operands.lengths) else { return &[] };
    let ends: &mut [End] = &mut bytemuck::cast_slice_mut(table)[..=count];
    let lengths = lengths[..count].iter().map(|&length| length as usize);
    let mut last = [0, 0];
    for (end, length) in ends.iter_mut().zip(lengths.chain([usize::MAX])) {
        let length = length.min(job.of.queries - last[0]);
        last = [last[0] + length, last[1] + (length * job.of.heads).div_ceil(unit_rows)];
        *end = last;
    }
    ends
}

pub(super) fn run(job: &Job, longest: usize, scratch: &mut [f32]) {
    let (of, strip) = (job.of, 2 * job.of.cpu.isa.traits().lanes);
    let (width, groups, strips) = (of.width_for(longest), of.groups.len, of.rows().div_ceil(strip));
    let unit_rows = strip * (groups * strips / (6 * width)).clamp(1, STRIPS);
    let (table, scratch) = scratch.split_at_mut(table_len(of));
    let ends = find_ends(job, unit_rows, table);
    let group_units = ends.last().map_or(of.rows().div_ceil(unit_rows), |end| end[1]);

    let scratch = (scratch, pieces(of).iter().sum());
    of.cpu.with_scratch(groups * group_units, width, scratch, |units, scratch| {
        for unit in units {
            let (group, own) = (unit / group_units, unit % group_units);
            let (group, index) = if ends.is_empty() {
                // Later rows see more keys. Taking from both ends in turn evens out any run of units.
                (job.group(group), if own % 2 == 0 { group_units - 1 - own / 2 } else { own / 2 })
            } else {
                let sequence = ends.partition_point(|end| end[1] <= own);
                let [start, earlier] = ends[..sequence].last().copied().unwrap_or_default();
                let tokens = start..ends[sequence][0];
                let keys = if sequence + 1 < ends.len() { tokens.len() } else { 0 };
                (job.part(group, tokens, keys), own - earlier)
            };
            let rows = index * unit_rows..(group.queries * of.heads).min((index + 1) * unit_rows);
            // SAFETY: the pool gives out each unit once.
            with_simd!(of.cpu.isa, simd => simd.enter(#[inline(always)] || unsafe {
                attend(simd, job, &group, rows, scratch);
            }));
        }
    });
}

/// # Safety
/// No other thread may have these `rows` of this `group`.
#[inline(always)]
unsafe fn attend<S: Simd>(
    simd: S,
    job: &Job,
    group: &Group,
    rows: Range<usize>,
    scratch: &mut [f32],
) {
    let (of, across) = (job.of, Strip::<S>::ROWS);
    let rows: ArrayVec<Row, { STRIPS * 2 * MAX_LANES }> = job.rows(group, rows).collect();
    let [mut queries, mut values, scores, transposed, staging, k_room, v_room] =
        carve(scratch, pieces(of));
    let [key_size, value_size] = of.padded_sizes();

    let mut strips = ArrayVec::<Strip<S>, STRIPS>::new();
    for rows in rows.chunks(across) {
        let (own_queries, own_values);
        (own_queries, queries) = queries.split_at_mut(across * key_size);
        (own_values, values) = values.split_at_mut(across * value_size);
        for (index, row) in rows.iter().enumerate() {
            job.read_query(simd, row, &mut staging[index * key_size..][..key_size]);
        }
        strips.push(Strip::new(simd, rows, staging, [own_queries, own_values]));
    }

    for block in job.blocks(rows[0].start..rows[rows.len() - 1].end) {
        let mut block_masks = [const { None }; STRIPS];
        for (block_mask, strip) in block_masks.iter_mut().zip(&strips) {
            *block_mask = BlockMask::of(strip.rows, job.operands.mask, &block);
        }
        if block_masks.iter().all(Option::is_none) {
            continue;
        }
        let (k, v) = (group.k.read(simd, &block, k_room), group.v.read(simd, &block, v_room));
        for (strip, block_mask) in strips.iter_mut().zip(&block_masks) {
            let Some(block_mask) = block_mask else { continue };
            let scores = &mut scores[..block_mask.keys.len() * across];
            strip.score(block_mask, k, of.key_size, scores);
            strip.hide(block_mask, scores, staging, transposed);
            strip.weigh(scores);
            strip.accumulate(block_mask, v, of.value_size, scores);
        }
    }
    for strip in &strips {
        // SAFETY: the caller's promise.
        unsafe { strip.finish(job, staging) };
    }
}
