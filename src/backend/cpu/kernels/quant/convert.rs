//! Between blocks and float32.

use once_cell::race::OnceBox;

use super::super::elementwise::{self, CHUNK};
use super::super::indexing::Fetch;
use super::super::simd::{Simd, with_simd};
use super::super::{Cpu, Isa};
use super::with_type;
use crate::error::Result;
use crate::tensor::DType;
use crate::tensor::blocks::{self, STRIP};

/// Blocks that only a function can read, since they may be packed.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub dtype: DType,
    pub fetch: Fetch<'a>,
}

impl Source<'_> {
    /// Fills `out` with the values from index `first`. Both are whole blocks.
    pub(super) fn read(self, isa: Isa, first: usize, out: &mut [f32]) {
        const AT_ONCE: usize = 256;
        let mut buffer = [0; DType::Q8_0.bytes(AT_ONCE)];
        for (out, first) in out.chunks_mut(AT_ONCE).zip((first..).step_by(AT_ONCE)) {
            let blocks = &mut buffer[..self.dtype.bytes(out.len())];
            (self.fetch)(self.dtype.bytes(first), blocks);
            dequantize(isa, self.dtype, blocks, out);
        }
    }

    /// Fills the rows of `out`, of `len` values each. `start` gives the index where each begins.
    pub fn expand(
        self,
        cpu: Cpu,
        len: usize,
        start: impl Fn(usize) -> usize + Sync,
        out: &mut [f32],
    ) {
        cpu.for_each_part(elementwise::width(cpu, out.len()), out, CHUNK, |mut at, mut out| {
            while !out.is_empty() {
                let (stretch, rest) = out.split_at_mut(out.len().min(len - at % len));
                self.read(cpu.isa, start(at / len) + at % len, stretch);
                (at, out) = (at + stretch.len(), rest);
            }
        });
    }
}

fn dequantize(isa: Isa, dtype: DType, blocks: &[u8], out: &mut [f32]) {
    with_type!(dtype, DTYPE => with_simd!(isa, simd => simd.enter(#[inline(always)] || {
        for (index, out) in out.as_chunks_mut::<STRIP>().0.iter_mut().enumerate() {
            *out = blocks::strip(DTYPE, blocks, index);
        }
    })));
}

pub fn quantize(cpu: Cpu, dtype: DType, values: &[f32], out: &mut [u8]) -> Result<()> {
    let (width, failure) = (elementwise::width(cpu, values.len()), OnceBox::new());
    cpu.for_each_part(width, out, dtype.bytes(CHUNK), |offset, out| {
        let values = &values[offset / dtype.block_bytes() * STRIP..];
        with_simd!(cpu.isa, simd => simd.enter(#[inline(always)] || {
            if let Err(error) = blocks::quantize(dtype, values, out) {
                failure.get_or_init(|| Box::new(error));
            }
        }));
    });
    failure.get().cloned().map_or(Ok(()), Err)
}
