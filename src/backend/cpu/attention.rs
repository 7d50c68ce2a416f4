//! Attention, rotary embedding and the causal mask: from layouts to kernels.

use arrayvec::ArrayVec;
use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::Cpu;
use super::kernels::attention::{AttentionBackward, Floats, FusedAttention, Operands};
use super::kernels::rope::Rotary;
use super::kernels::softmax::CausalMask;
use super::kernels::walk::{Axis, Walk};
use super::norm::rows_of;
use super::program::Kernel;
use crate::backend::StepMemory;
use crate::error::Result;
use crate::graph::{Attention, PAGE_LEN, Real, Rope};
use crate::plan::Operation;
use crate::tensor::{DType, Layout, MAX_RANK};

pub fn causal_mask(cpu: Cpu, past: Option<usize>, operation: &Operation) -> Box<dyn Kernel> {
    let shape = operation.result().shape();
    let [queries, keys] = [1, 0].map(|back| shape.length_from_end(back));
    Box::new(CausalMask { cpu, elements: shape.elements(), queries, keys, past })
}

impl Kernel for CausalMask {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        self.run(cast_slice(memory.reads[0]), cast_slice_mut(memory.take_result()));
        Ok(())
    }

    fn width(&self) -> usize {
        self.width()
    }
}

pub fn rope(cpu: Cpu, settings: Rope, operation: &Operation) -> Box<Rotary> {
    let ([x, positions], out) = ([0, 1].map(|i| &operation.operands()[i]), operation.result());
    let axis = |back| {
        let strides = [stride(x, back), stride(positions, back - 1), stride(out, back)];
        Axis { len: x.shape().length_from_end(back), strides }
    };
    let mut axes: ArrayVec<_, MAX_RANK> = (1..x.shape().len()).rev().map(axis).collect();
    // The axes that repeat a position go innermost, so that their rows share its sines.
    axes.sort_by_key(|axis| axis.strides[1] == 0);
    Box::new(Rotary::new(cpu, Walk::new(&axes), x.shape().length_from_end(0), settings))
}

impl Kernel for Rotary {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (out, reads) = (cast_slice_mut(memory.take_result()), memory.reads);
        let (factors, scratch) =
            (reads.get(2).copied().map(cast_slice), cast_slice_mut(memory.scratch));
        self.run(cast_slice(reads[0]), cast_slice(reads[1]), factors, out, scratch);
        Ok(())
    }

    fn width(&self) -> usize {
        self.width()
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_len().saturating_mul(size_of::<f32>())
    }
}

pub fn attention(cpu: Cpu, settings: Attention, operation: &Operation) -> Box<dyn Kernel> {
    let operands = operation.operands();
    let (kernel, dtypes) = (fused(cpu, settings, operands), [1, 2].map(|i| operands[i].dtype()));
    Box::new(AttentionStep { kernel, settings, dtypes })
}

pub fn backward(
    cpu: Cpu,
    settings: Attention,
    of_scores: bool,
    operation: &Operation,
) -> Box<dyn Kernel> {
    let [q, k, gradient] = [0, 1, 3].map(|i| &operation.operands()[i]);
    let [mut owners, mut sharers] = [const { ArrayVec::<_, MAX_RANK>::new_const() }; 2];
    let mut step = 1;
    for back in 2..q.shape().len() {
        let own = k.shape().length_from_end(back);
        let len = if back == 2 { own } else { q.shape().length_from_end(back) };
        if own == len { &mut owners } else { &mut sharers }
            .insert(0, Axis { len, strides: [step] });
        step *= len;
    }
    let kernel = AttentionBackward {
        forward: fused(cpu, settings, operation.operands()),
        owners: Walk::new(&owners),
        sharers: Walk::new(&sharers),
        gradient_rows: rows_of(gradient.shape(), [gradient.strides()]),
        of_scores,
    };
    Box::new(BackwardStep { kernel, settings })
}

/// The mask or the pages, and the lengths, which come last of all `operands` if at all.
fn optional<T>(settings: Attention, operands: &[T]) -> [Option<&T>; 2] {
    let mask = operands.iter().nth_back(settings.length.into());
    [mask.filter(|_| settings.mask || settings.paged), operands.last().filter(|_| settings.length)]
}

fn fused(cpu: Cpu, settings: Attention, operands: &[Layout]) -> FusedAttention {
    let ([q, k, v], [mask, lengths]) =
        ([0, 1, 2].map(|i| &operands[i]), optional(settings, operands));
    let (pages, mask) = if settings.paged { (mask, None) } else { (None, mask) };
    let of_mask = |back| mask.map_or(0, |mask| stride(mask, back));
    let of_pages = |back| pages.map_or(0, |pages| stride(pages, back));
    let (sequences, lengths) = if settings.packed { (lengths, None) } else { (None, lengths) };
    let of_lengths = |back| lengths.map_or(0, |lengths| stride(lengths, back));

    let [all_heads, queries, key_size] = [2, 1, 0].map(|back| q.shape().length_from_end(back));
    let [groups, keys, value_size] = [2, 1, 0].map(|back| v.shape().length_from_end(back));
    let heads = all_heads.checked_div(groups).unwrap_or(0);
    let batch = (3..q.shape().len()).rev().map(|back| {
        let [q_step, k, v] = [q, k, v].map(|layout| stride(layout, back));
        let strides = [q_step, k, v, of_mask(back) + of_pages(back - 2), of_lengths(back - 3)];
        Axis { len: q.shape().length_from_end(back), strides }
    });
    let strides = [heads * stride(q, 2), stride(k, 2), stride(v, 2), heads * of_mask(2), 0];
    let axes: ArrayVec<_, MAX_RANK> = batch.chain([Axis { len: groups, strides }]).collect();

    FusedAttention {
        cpu,
        groups: Walk::new(&axes),
        heads,
        queries,
        keys: pages.map_or(keys, |pages| pages.shape().length_from_end(0).saturating_mul(PAGE_LEN)),
        key_size,
        value_size,
        q_strides: [stride(q, 2), stride(q, 1)],
        mask_strides: [of_mask(2), of_mask(1)],
        k_strides: [stride(k, 1), stride(k, 0)],
        v_strides: [stride(v, 1), stride(v, 0)],
        scale: settings.scale.map_or((key_size as f64).sqrt().recip() as f32, Real::get),
        causal: settings.causal,
        paged_groups: settings.paged.then_some(groups),
        window: settings.window.map(|window| window as usize),
        sequences: sequences.map(|all| all.shape()[0]),
    }
}

struct AttentionStep {
    kernel: FusedAttention,
    settings: Attention,
    /// Of `k` and `v`.
    dtypes: [DType; 2],
}

impl Kernel for AttentionStep {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (out, reads) = (cast_slice_mut(memory.take_result()), memory.reads);
        let operands = operands(self.settings, self.dtypes, reads);
        let scratch = cast_slice_mut(memory.scratch);
        self.kernel.run(&operands, out, scratch);
        Ok(())
    }

    fn width(&self) -> usize {
        self.kernel.width()
    }

    fn scratch_bytes(&self) -> usize {
        self.kernel.scratch_len().saturating_mul(size_of::<f32>())
    }
}

struct BackwardStep {
    kernel: AttentionBackward,
    settings: Attention,
}

impl Kernel for BackwardStep {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (out, reads) = (cast_slice_mut(memory.take_result()), memory.reads);
        let operands = operands(self.settings, [DType::F32; 2], reads);
        let scratch = cast_slice_mut(memory.scratch);
        self.kernel.run(&operands, cast_slice(reads[3]), out, scratch);
        Ok(())
    }

    fn width(&self) -> usize {
        self.kernel.width()
    }

    fn scratch_bytes(&self) -> usize {
        self.kernel.scratch_len().saturating_mul(size_of::<f32>())
    }
}

fn operands<'a>(settings: Attention, [k, v]: [DType; 2], reads: &[&'a [u8]]) -> Operands<'a> {
    let [mask, lengths] = optional(settings, reads).map(Option::<&&[u8]>::copied);
    Operands {
        q: cast_slice(reads[0]),
        k: floats(k, reads[1]),
        v: floats(v, reads[2]),
        mask: mask.filter(|_| settings.mask).map(cast_slice),
        pages: mask.filter(|_| settings.paged).map(cast_slice),
        lengths: lengths.map(cast_slice),
    }
}

fn floats(dtype: DType, bytes: &[u8]) -> Floats<'_> {
    match dtype {
        DType::F16 => Floats::F16(cast_slice(bytes)),
        DType::BF16 => Floats::BF16(cast_slice(bytes)),
        DType::Q8_0 => Floats::Q8(bytes),
        _ => Floats::F32(cast_slice(bytes)),
    }
}

/// The stride of the axis `back` places before the last, or 0 where the operand broadcasts.
fn stride(layout: &Layout, back: usize) -> usize {
    layout.axes().rev().nth(back).map_or(0, |(len, stride)| if len == 1 { 0 } else { stride })
}
