//! Copies a block of a matrix into the form that tiles read, at about the speed of a plain copy.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};
use half::{bf16, f16};
use rten_simd::ops::BitOps;

use super::super::simd::{Simd, prefetch};
use super::super::transpose::{self, MAX_HALVES};
use super::super::widen::Float;
use super::product::with_float;
use super::{LINE, Matrix, PANEL_VECTORS};

#[derive(Clone, Copy)]
pub enum Form {
    /// One panel after another. The last is as narrow as the columns left for it.
    Panels,
    /// Row-major.
    Rows,
}

/// Like [`block`], from any float type to float32.
#[inline(always)]
pub fn widened<S: Simd>(
    simd: S,
    from: &[u8],
    matrix: Matrix,
    part: [Range<usize>; 2],
    form: Form,
    to: &mut [f32],
) {
    with_float!(matrix.dtype, T => block::<S, T, f32>(simd, cast_slice(from), matrix, part, form, to))
}

/// Copies some rows and columns of `matrix` to the start of `to`.
pub fn block<S: Simd, A: Becomes<B>, B>(
    simd: S,
    from: &[A],
    matrix: Matrix,
    [rows, columns]: [Range<usize>; 2],
    form: Form,
    to: &mut [B],
) {
    let to = &mut to[..rows.len() * columns.len()];
    if to.is_empty() {
        return;
    }
    let from = &from[matrix.offset(rows.start, columns.start)..];
    let ([down, across], rows, columns) = (matrix.strides, rows.len(), columns.len());
    simd.enter(
        #[inline(always)]
        move || {
            let (height, width) = match form {
                Form::Panels => (rows, panel::<S>()),
                // The panels of a single row are that row.
                Form::Rows => (1, columns),
            };
            if matrix.has_dense_rows() {
                for (index, to) in to.chunks_mut(height * columns).enumerate() {
                    copying(simd, &from[index * down..], down, [height, columns], to);
                }
            } else {
                for (index, to) in to.chunks_mut(rows * width).enumerate() {
                    gathering(simd, &from[index * width * across..], matrix.strides, rows, to);
                }
            }
        },
    );
}

const fn panel<S: Simd>() -> usize {
    PANEL_VECTORS * S::TRAITS.lanes
}

/// Fills panels from a source whose rows are dense.
#[inline(always)]
fn copying<S: Simd, A: Becomes<B>, B>(
    simd: S,
    from: &[A],
    stride: usize,
    [rows, columns]: [usize; 2],
    to: &mut [B],
) {
    let panel = panel::<S>();
    let (whole, narrow) = to.split_at_mut(columns / panel * panel * rows);
    for row in 0..rows {
        let parts = from[row * stride..][..columns].chunks_exact(panel);
        let rest = parts.remainder();
        for (index, part) in parts.enumerate() {
            // The hardware does not follow strides this long.
            prefetch(part.as_ptr().wrapping_add(8 * stride).cast());
            let to = &mut whole[(index * rows + row) * panel..][..panel];
            // SAFETY: both slices are a panel wide.
            unsafe { A::row(simd, part.as_ptr(), to.as_mut_ptr()) };
        }
        for (to, value) in narrow[row * rest.len()..].iter_mut().zip(rest) {
            *to = value.one();
        }
    }
}

/// Fills a row-major matrix of `rows` from any source, and quickly if its columns are dense.
#[inline(always)]
fn gathering<S: Simd, A: Becomes<B>, B>(
    simd: S,
    from: &[A],
    [down, across]: [usize; 2],
    rows: usize,
    to: &mut [B],
) {
    let columns = to.len() / rows;
    let [height, width] = A::patch::<S>(columns);
    assert!((rows - 1) * down + (columns - 1) * across < from.len());
    if down != 1 || rows < height || columns < width {
        for column in 0..columns {
            for row in 0..rows {
                to[row * columns + column] = from[column * across + row * down].one();
            }
        }
        return;
    }
    // The hardware does not follow so many short streams, so each band asks for the next.
    let band = panel::<S>();
    for first in (0..columns).step_by(band) {
        // The last patch along each axis overlaps the one before it.
        for top in (0..rows).step_by(height).map(|top| top.min(rows - height)) {
            for left in (first..columns.min(first + band)).step_by(width) {
                let left = left.min(columns - width);
                let source = from.as_ptr().wrapping_add(left * across + top);
                for column in band..band + width {
                    prefetch(source.wrapping_add(column * across).cast());
                }
                // SAFETY: the patch is within the matrix, which is within both slices.
                unsafe {
                    let target = to.as_mut_ptr().add(top * columns + left);
                    A::transpose(simd, width, source, across, target, columns);
                }
            }
        }
    }
}

/// A type that is copied, or widened, to `To`. `i16` stands for either 16-bit float left as it is.
pub trait Becomes<To>: Pod + Sync {
    fn one(self) -> To;

    /// # Safety
    /// A panel's width of values must be in bounds at both pointers.
    unsafe fn row<S: Simd>(simd: S, from: *const Self, to: *mut To);

    /// The rows and columns that [`transpose`](Self::transpose) writes, if there are so many `columns`.
    fn patch<S: Simd>(_columns: usize) -> [usize; 2] {
        [panel::<S>(); 2]
    }

    /// Fills a patch of this `width` from a source whose rows are its columns. The strides count values.
    ///
    /// # Safety
    /// Both patches must be in bounds, and apart.
    unsafe fn transpose<S: Simd>(
        simd: S,
        width: usize,
        from: *const Self,
        stride: usize,
        to: *mut To,
        step: usize,
    );
}

impl Becomes<f32> for f32 {
    #[inline(always)]
    fn one(self) -> f32 {
        self
    }

    #[inline(always)]
    unsafe fn row<S: Simd>(simd: S, from: *const f32, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { f32::store_pair(simd, f32::load_pair(simd, from), to) }
    }

    /// A cache line of each source row at a time: at strides of 4 KiB the rows evict each other.
    fn patch<S: Simd>(columns: usize) -> [usize; 2] {
        [LINE, if columns >= S::TRAITS.lanes { S::TRAITS.lanes } else { S::SQUARE }]
    }

    #[inline(always)]
    unsafe fn transpose<S: Simd>(
        simd: S,
        width: usize,
        from: *const f32,
        stride: usize,
        to: *mut f32,
        step: usize,
    ) {
        if width > S::SQUARE {
            for row in (0..LINE).step_by(4) {
                // SAFETY: these four rows are within the patch.
                unsafe {
                    let four = simd.load_transposed(
                        #[inline(always)]
                        |lane| from.add(lane * stride + row),
                    );
                    for (row, vector) in (row..).zip(four) {
                        simd.f32().store_ptr(vector, to.add(row * step));
                    }
                }
            }
            return;
        }
        for row in (0..LINE).step_by(S::SQUARE) {
            // SAFETY: the square is within the patch.
            unsafe { simd.transpose(from.add(row), stride, to.add(row * step), step) };
        }
    }
}

impl Becomes<i16> for i16 {
    #[inline(always)]
    fn one(self) -> i16 {
        self
    }

    #[inline(always)]
    unsafe fn row<S: Simd>(simd: S, from: *const i16, to: *mut i16) {
        // SAFETY: the caller's promise; one vector of these is a panel wide.
        unsafe { simd.i16().store_ptr(simd.i16().load_ptr(from), to) }
    }

    #[inline(always)]
    unsafe fn transpose<S: Simd>(
        simd: S,
        _: usize,
        from: *const i16,
        stride: usize,
        to: *mut i16,
        step: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe { transpose::halves(simd, from, stride, to, step) }
    }
}

macro_rules! widens {
    ($($half:ty),*) => {$(
        impl Becomes<f32> for $half {
            #[inline(always)]
            fn one(self) -> f32 {
                self.to_f32()
            }

            #[inline(always)]
            unsafe fn row<S: Simd>(simd: S, from: *const Self, to: *mut f32) {
                // SAFETY: the caller's promise.
                unsafe { f32::store_pair(simd, Self::load_pair(simd, from), to) }
            }

            #[inline(always)]
            unsafe fn transpose<S: Simd>(
                simd: S,
                _: usize,
                from: *const Self,
                stride: usize,
                to: *mut f32,
                step: usize,
            ) {
                let mut square = std::mem::MaybeUninit::<[Self; MAX_HALVES * MAX_HALVES]>::uninit();
                let (square, side) = (square.as_mut_ptr().cast::<Self>(), panel::<S>());
                // SAFETY: the caller's promise; `square` holds a patch, and is written first.
                unsafe {
                    transpose::halves(simd, from.cast(), stride, square.cast(), side);
                    for row in 0..side {
                        Self::row(simd, square.add(row * side), to.add(row * step));
                    }
                }
            }
        }
    )*};
}
widens!(f16, bf16);
