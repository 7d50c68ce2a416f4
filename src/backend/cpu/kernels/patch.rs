//! Copies a patch of values between any strides, and so lets other kernels see only dense slices.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::{ptr, slice};

use super::Isa;
use super::simd::{Simd, with_simd};
use super::walk::{Patch, Walk};

/// The values that a [`Buffer`] holds. A few buffers fit the first-level cache together.
pub(super) const BLOCK: usize = 1024;

/// Room on the stack for one block of values of any type.
#[repr(align(64))]
pub(super) struct Buffer(MaybeUninit<[u32; BLOCK]>);

impl Buffer {
    #[inline(always)]
    pub const fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    /// The values, of `size` bytes each, that `block` covers in `from`, which is its tensor `side`.
    /// They are copied here only if they are not dense where they are.
    #[inline]
    pub fn gather<'a, const N: usize>(
        &'a mut self,
        isa: Isa,
        (from, size): (&'a [u8], usize),
        block: &Patch<N>,
        side: usize,
    ) -> &'a [u8] {
        let bytes = block.len() * size;
        if block.is_dense(side) {
            return &from[block.at[side] * size..][..bytes];
        }
        let to = self.room(bytes);
        // SAFETY: `to` is borrowed exclusively, and a dense copy fills all of it.
        unsafe {
            copy(isa, size, from, to, block.beside_dense(side));
            &*to
        }
    }

    pub fn zeros(&mut self, bytes: usize) -> &mut [u8] {
        let to = self.room(bytes);
        // SAFETY: `to` is borrowed exclusively, and is filled first.
        unsafe {
            to.cast::<u8>().write_bytes(0, bytes);
            &mut *to
        }
    }

    fn room(&mut self, bytes: usize) -> *mut [u8] {
        assert!(bytes <= size_of::<Self>());
        ptr::slice_from_raw_parts_mut(self.0.as_mut_ptr().cast(), bytes)
    }
}

impl<const N: usize> Patch<N> {
    /// Pieces that fit a [`Buffer`], in row-major order. Long rows go singly, to be read in position.
    pub(super) fn blocks(self) -> impl Iterator<Item = Self> {
        let single = self.rows.len == 1 || self.columns.len >= BLOCK / 8;
        self.pieces(if single { 1 } else { BLOCK / self.columns.len }, BLOCK)
    }

    /// Pieces that fit a [`Buffer`] and use whole cache lines along both axes.
    pub(super) fn tiles(self) -> impl Iterator<Item = Self> {
        self.pieces(BLOCK.isqrt(), BLOCK.isqrt())
    }
}

/// The 4-byte values at some `positions` of a walk through `from`. They are copied into `to` only if
/// they are not dense where they are.
pub(super) fn gather<'a>(
    isa: Isa,
    walk: &Walk<1>,
    from: &'a [u8],
    positions: Range<usize>,
    to: &'a mut [u8],
) -> &'a [u8] {
    let mut done = 0;
    for patch in walk.patches(positions.clone()) {
        if patch.len() == positions.len() && patch.is_dense(0) {
            return &from[4 * patch.at[0]..][..to.len()];
        }
        // SAFETY: `to` is borrowed exclusively.
        unsafe { copy(isa, 4, from, &raw mut to[4 * done..], patch.beside_dense(0)) };
        done += patch.len();
    }
    to
}

/// Copies `patch` from its first tensor to its second. Values have `size` bytes: 2 or 4.
///
/// # Safety
/// `to` must be writable, and nothing else may touch the patch's positions in it.
pub(super) unsafe fn copy(isa: Isa, size: usize, from: &[u8], to: *mut [u8], patch: Patch<2>) {
    assert!(patch.span(0).end * size <= from.len() && patch.span(1).end * size <= to.len());
    assert!((from.as_ptr().addr() | to.addr()) & (size - 1) == 0);
    let from = from.as_ptr();
    // The fast paths want the target's dense axis along each row.
    let upright =
        patch.columns.strides[1] == 1 || patch.rows.strides[1] != 1 || patch.rows.len == 1;
    let patch = if upright { patch } else { patch.transposed() };
    // SAFETY: in bounds and aligned by the assertions, and exclusive by the caller's promise.
    with_simd!(isa, simd => simd.enter(#[inline(always)] || unsafe {
        match size {
            2 => copy_as::<_, u16>(simd, from.cast(), to.cast(), patch),
            _ => copy_as::<_, u32>(simd, from.cast(), to.cast(), patch),
        }
    }));
}

/// # Safety
/// The patch must be in bounds on both sides, and nothing else may touch its positions in `to`.
#[inline(always)]
unsafe fn copy_as<S: Simd, T: Copy>(simd: S, from: *const T, to: *mut T, patch: Patch<2>) {
    let Patch { rows, columns, .. } = patch;
    // SAFETY: the caller's promise; every access is to a position of the patch.
    unsafe {
        match columns.strides {
            // A loop is only worth starting along the longer axis.
            _ if columns.len < 8 && columns.len < rows.len => {
                for piece in patch.pieces(256, columns.len) {
                    one_by_one(from, to, piece.transposed());
                }
            }
            [stride @ (0 | 1), 1] => {
                for row in 0..rows.len {
                    let [source, target] = patch.position(row, 0);
                    let (from, to) = (from.add(source), to.add(target));
                    match stride {
                        0 => slice::from_raw_parts_mut(to.cast(), columns.len)
                            .fill(MaybeUninit::new(*from)),
                        _ => from.copy_to_nonoverlapping(to, columns.len),
                    }
                }
            }
            [stride, 1] if size_of::<T>() == 4 && rows.strides[0] == 1 && rows.len >= S::SQUARE => {
                for tile in patch.pieces(16, 16) {
                    for square in tile.pieces(S::SQUARE, S::SQUARE) {
                        if square.len() < S::SQUARE * S::SQUARE {
                            one_by_one(from, to, square);
                            continue;
                        }
                        let (from, to) = (from.add(square.at[0]), to.add(square.at[1]));
                        simd.transpose(from.cast(), stride, to.cast(), rows.strides[1]);
                    }
                }
            }
            _ => patch.pieces(32, 128).for_each(|piece| one_by_one(from, to, piece)),
        }
    }
}

/// # Safety
/// As for [`copy_as`].
#[inline(never)]
unsafe fn one_by_one<T: Copy>(from: *const T, to: *mut T, patch: Patch<2>) {
    for row in 0..patch.rows.len {
        for column in 0..patch.columns.len {
            let [source, target] = patch.position(row, column);
            // SAFETY: the caller's promise.
            unsafe { to.add(target).write(from.add(source).read()) };
        }
    }
}
