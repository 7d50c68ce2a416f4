//! Copies plain weights into panels, at about the speed of a plain copy.

use std::ops::Range;

use rten_simd::ops::BitOps;

use super::super::simd::{Simd, prefetch};
use super::{Matrix, PANEL_VECTORS};

/// The f32 values in a cache line.
const LINE: usize = 16;

/// Packs rows `depth` and `columns` of the weights into `to`, one panel after another. The last
/// panel is as narrow as the columns left for it.
pub fn block<S: Simd>(
    simd: S,
    plain: &[f32],
    matrix: Matrix,
    depth: Range<usize>,
    columns: Range<usize>,
    to: &mut [f32],
) {
    let Matrix { k, n, transposed } = matrix;
    assert!(plain.len() == k * n && depth.end <= k && columns.end <= n);
    let to = &mut to[..depth.len() * columns.len()];
    if to.is_empty() {
        return;
    }
    let size = (depth.len(), columns.len());
    simd.enter(
        #[inline(always)]
        || match transposed {
            // SAFETY: the block lies within the weights, and `to` is as large as the block.
            true => unsafe {
                transposing(simd, &plain[columns.start * k + depth.start..], k, size, to)
            },
            false => copying(simd, &plain[depth.start * n + columns.start..], n, size, to),
        },
    );
}

/// From a source whose rows are the weights' rows.
#[inline(always)]
fn copying<S: Simd>(simd: S, from: &[f32], stride: usize, size: (usize, usize), to: &mut [f32]) {
    let (ops, panel, (depth, columns)) = (simd.f32(), PANEL_VECTORS * S::TRAITS.lanes, size);
    let (whole, narrow) = to.split_at_mut(columns / panel * panel * depth);
    for row in 0..depth {
        let parts = from[row * stride..][..columns].chunks_exact(panel);
        let rest = parts.remainder();
        for (index, part) in parts.enumerate() {
            // The hardware does not follow strides this long.
            prefetch(part.as_ptr().wrapping_add(8 * stride));
            let to = &mut whole[(index * depth + row) * panel..][..panel];
            let vectors = ops.load_many::<PANEL_VECTORS>(part);
            for (v, values) in vectors.into_iter().enumerate() {
                ops.store(values, &mut to[v * S::TRAITS.lanes..]);
            }
        }
        if !rest.is_empty() {
            narrow[row * rest.len()..][..rest.len()].copy_from_slice(rest);
        }
    }
}

/// From a source whose rows are the weights' columns.
///
/// # Safety
/// `from` must hold `columns` rows of `depth` values, `stride` apart, and `to` as many values.
#[inline(always)]
unsafe fn transposing<S: Simd>(
    simd: S,
    from: &[f32],
    stride: usize,
    (depth, columns): (usize, usize),
    to: &mut [f32],
) {
    let panel = PANEL_VECTORS * S::TRAITS.lanes;
    for (first, to) in (0..columns).step_by(panel).zip(to.chunks_mut(panel * depth)) {
        let (from, width) = (&from[first * stride..], panel.min(columns - first));
        let (fast_width, fast_depth) = (width - width % S::SQUARE, depth - depth % LINE);

        // A cache line of each source row at a time: at strides of 4 KiB the rows evict each other.
        for top in (0..fast_depth).step_by(LINE) {
            for left in (0..fast_width).step_by(S::SQUARE) {
                let corner = from.as_ptr().wrapping_add(left * stride + top);
                for down in (0..LINE).step_by(S::SQUARE) {
                    // SAFETY: the square is within the panel, which the caller vouches for.
                    unsafe {
                        let target = to.as_mut_ptr().add((top + down) * width + left);
                        simd.transpose(corner.add(down), stride, target, width);
                    }
                }
            }
        }
        for column in 0..width {
            let done = if column < fast_width { fast_depth } else { 0 };
            for row in done..depth {
                to[row * width + column] = from[column * stride + row];
            }
        }
    }
}
