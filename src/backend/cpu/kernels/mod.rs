//! The CPU kernels. They see slices and sizes, and each is written once for every instruction set.
#![allow(unsafe_code)]

mod activation_grad;
pub mod attention;
mod batch;
mod cache;
mod cast;
pub mod chain;
pub mod elementwise;
mod fold;
mod gelu;
pub mod gemm;
pub mod heads;
pub mod indexing;
pub mod loss;
mod math;
pub mod norm;
pub mod overflow;
mod patch;
pub mod pow;
pub mod quant;
pub mod reduce;
pub mod rope;
mod rows;
pub mod scan;
mod simd;
pub mod softmax;
mod special;
#[cfg(test)]
mod tests;
pub mod top_k;
pub mod transfer;
mod transpose;
pub mod update;
pub mod walk;
mod widen;
pub mod windows;

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::AtomicU32;

use bytemuck::Pod;
pub use cache::fitted;
pub use simd::{Isa, prefetch};

use super::pool::Pool;

/// The values of a norm or a rope that are worth another thread.
const ROW_OP_GRAIN: usize = 12 << 10;

/// What a kernel runs on.
#[derive(Clone, Copy)]
pub struct Cpu {
    pub isa: Isa,
    pub pool: &'static Pool,
    /// Whether what multiplies bfloat16 weights may be rounded to that type too.
    pub bfloat16: bool,
}

impl Cpu {
    /// Every instruction set that this machine has, on one thread and on three.
    #[cfg(test)]
    pub fn variants() -> impl Iterator<Item = Self> {
        static POOLS: [Pool; 2] = [Pool::new(1), Pool::new(3)];
        let on = |isa| POOLS.iter().map(move |pool| Self { isa, pool, bfloat16: false });
        Isa::available().flat_map(on)
    }

    /// A large copy is shared out as the rows of a product are, so that each thread moves the
    /// bytes that are in its own cache, or soon will be.
    pub fn copy(from: &[u8], to: &mut [u8]) {
        const GRAIN: usize = 32 << 10;
        let Some(cpu) = Self::configured().filter(|_| to.len() >= 2 * GRAIN) else {
            return to.copy_from_slice(from);
        };
        cpu.for_each_part(cpu.width(to.len(), GRAIN), to, GRAIN / 2, |offset, part| {
            part.copy_from_slice(&from[offset..][..part.len()]);
        });
    }

    /// How many threads a job deserves, if one thread is worth waking for `grain` of `work`.
    fn width(self, work: usize, grain: usize) -> usize {
        (work / grain).clamp(1, self.pool.threads())
    }

    /// Splits `out` at multiples of `chunk`, and calls `task` with each part and its offset.
    fn for_each_part<T: Send>(
        self,
        width: usize,
        out: &mut [T],
        chunk: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let out = Disjoint::new(out);
        self.pool.run(out.len.div_ceil(chunk), width, &|units, _| {
            let part = units.start * chunk..out.len.min(units.end * chunk);
            // SAFETY: the pool gives out each unit once, so the parts do not overlap.
            task(part.start, unsafe { out.part(part) });
        });
    }

    /// As [`Pool::run`], but `task` gets `len` values of `scratch` that are its thread's own.
    fn with_scratch<T: Send>(
        self,
        units: usize,
        width: usize,
        (scratch, len): (&mut [T], usize),
        task: impl Fn(Range<usize>, &mut [T]) + Sync,
    ) {
        let (stride, scratch) = (scratch_stride(scratch, width, len), Disjoint::new(scratch));
        self.pool.run(units, width, &|units, thread| {
            // SAFETY: no two running tasks have the same thread index.
            task(units, unsafe { scratch.part(thread * stride..thread * stride + len) });
        });
    }
}

/// How far apart the threads' parts of `scratch` lie, if each needs `least` values. They are spread
/// evenly, so that a thread finds the same cache lines from step to step, and none from another core.
fn scratch_stride<T>(scratch: &[T], width: usize, least: usize) -> usize {
    let line = 64 / size_of::<T>();
    if width == 1 { least } else { (scratch.len() / width / line * line).max(least) }
}

/// Cuts slices of these lengths from the front of `scratch`.
fn carve<const N: usize>(mut scratch: &mut [f32], lengths: [usize; N]) -> [&mut [f32]; N] {
    lengths.map(|length| scratch.split_off_mut(..length).expect("the scratch that was asked for"))
}

/// A slice that several threads write at once, each to elements that no other touches.
pub struct Disjoint<'a, T = f32> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: every access is unsafe, and its caller answers for keeping the threads apart.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(values: &'a mut [T]) -> Self {
        Self { len: values.len(), start: values.as_mut_ptr(), borrow: PhantomData }
    }

    /// # Safety
    /// Nothing else may touch `range` while the result lives.
    unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }

    /// # Safety
    /// Nothing may write `range` while the result lives.
    unsafe fn read(&self, range: Range<usize>) -> &'a [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds by the assertion, and unchanging by the caller's promise.
        unsafe { std::slice::from_raw_parts(self.start.add(range.start), range.len()) }
    }
}

impl<'a> Disjoint<'a> {
    /// So many values of another type, from `start`.
    fn view<U: Pod>(&self, start: usize, len: usize) -> Disjoint<'a, U> {
        const { assert!(align_of::<U>() <= align_of::<f32>()) };
        assert!(start <= self.len && len * size_of::<U>() <= (self.len - start) * size_of::<f32>());
        Disjoint { start: self.start.wrapping_add(start).cast(), len, borrow: PhantomData }
    }
}

impl<'a> Disjoint<'a, u32> {
    /// # Safety
    /// While the result lives, the value may be used only in this way.
    unsafe fn atomic(&self, index: usize) -> &'a AtomicU32 {
        assert!(index < self.len);
        // SAFETY: in bounds by the assertion, and only atomic by the caller's promise.
        unsafe { AtomicU32::from_ptr(self.start.add(index)) }
    }
}
