//! Products with routed experts. The rows are sorted by their expert, and each expert that has any
//! runs one GEMM, so the work goes by the rows and not by the experts that there are.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::gemm::{Action, Gemm, Matrix, Operands, Packed, Product, Weights};
use super::kernels::indexing::GetRows;
use super::kernels::walk::Axis;
use super::kernels::{Cpu, Disjoint, elementwise};
use super::program::Kernel;
use crate::backend::StepMemory;
use crate::error::Result;
use crate::graph::Op;
use crate::plan::Operation;
use crate::tensor::{DType, Layout};

struct Routed {
    cpu: Cpu,
    /// `[experts, n, k]`.
    weight: Layout,
    rows: usize,
    /// Whether the result is the gradient of the weight.
    backward: bool,
    /// For rows of `k` values, and of `n`.
    gathers: [GetRows; 2],
    width: usize,
    gemm_scratch: usize,
}

pub fn routed_linear(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let (weight, rows) = (operation.operands[0], operation.operands[1].shape().elements());
    let (n, k) = (weight.shape()[1], weight.shape()[2]);
    let gather = |len| GetRows::new(len, &[Axis { len, strides: [1, 1] }], [DType::F32; 2]);
    let mut routed = Routed {
        cpu,
        weight,
        rows,
        backward: operation.op == Op::RoutedLinearBackward,
        gathers: [k, n].map(gather),
        width: elementwise::width(cpu, rows.saturating_mul(k.max(n))),
        gemm_scratch: 0,
    };
    // An expert may get any number of the rows.
    for count in (1..=rows).take_while(|_| n > 0 && k > 0) {
        let gemm = routed.gemm(count);
        routed.width = routed.width.max(gemm.width);
        routed.gemm_scratch = routed.gemm_scratch.max(gemm.scratch_len(false));
    }
    Box::new(routed)
}

impl Routed {
    /// That of an expert with `count` rows. Making it allocates nothing.
    fn gemm(&self, count: usize) -> Gemm {
        let ([n, k], strides) = (self.sizes(), self.weight.strides());
        let x = Matrix::dense(DType::F32, count, k);
        let (left, right) = if self.backward {
            (Matrix::dense(DType::F32, count, n).transposed(), x)
        } else {
            let (dtype, strides) = (self.weight.dtype(), [strides[2], strides[1]]);
            (x, Matrix { dtype, rows: k, columns: n, strides })
        };
        Gemm::new(self.cpu, Product::new(left, Weights::Matrix(right), []))
    }

    fn sizes(&self) -> [usize; 2] {
        [1, 2].map(|axis| self.weight.shape()[axis])
    }

    /// The values in each part of the scratch, in whole cache lines.
    fn parts(&self) -> [usize; 6] {
        let ([n, k], rows) = (self.sizes(), self.rows);
        let lens = [self.gemm_scratch, rows * k, rows * n, rows, rows, self.weight.shape()[0]];
        lens.map(|len| if n == 0 || k == 0 { 0 } else { len.next_multiple_of(16) })
    }

    fn multiply(
        &self,
        count: usize,
        [x, weights]: [&[u8]; 2],
        out: &mut [u32],
        scratch: &mut [u32],
    ) {
        let epilogue = &[Action::Store(Disjoint::new(cast_slice_mut(out)))];
        let operands = Operands { x, weights, packed: Packed::No, epilogue };
        self.gemm(count).run(operands, cast_slice_mut(scratch));
    }
}

/// A stable counting sort. It lists the rows in `order`, says where each went in `ranks`, and gives
/// the ranks of each expert's rows.
fn sort<'a>(
    experts: &[u32],
    [order, ranks]: [&mut [u32]; 2],
    ends: &'a mut [u32],
) -> impl Iterator<Item = Range<usize>> + use<'a> {
    ends.fill(0);
    experts.iter().for_each(|&expert| ends[expert as usize] += 1);
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for (row, &expert) in experts.iter().enumerate() {
        let rank = &mut ends[expert as usize];
        (order[*rank as usize], ranks[row]) = (row as u32, *rank);
        *rank += 1;
    }
    ends.iter().scan(0, |start, &end| Some(std::mem::replace(start, end as usize)..end as usize))
}

impl Kernel for Routed {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (out, reads) = (cast_slice_mut::<_, u32>(memory.take_result()), memory.reads);
        let ([n, k], rows, cpu) = (self.sizes(), self.rows, self.cpu);
        if rows == 0 || n == 0 || k == 0 {
            out.fill(0);
            return Ok(());
        }
        let mut free = cast_slice_mut::<_, u32>(memory.scratch);
        let [scratch, x, y, order, ranks, ends] = self
            .parts()
            .map(|len| free.split_off_mut(..len).expect("the scratch was sized for it"));
        let (x, y) = (&mut x[..rows * k], &mut y[..rows * n]);
        let ends = &mut ends[..self.weight.shape()[0]];
        let groups = sort(cast_slice(reads[1]), [order, ranks], ends);

        self.gathers[0].run(cpu, reads[2], &order[..rows], x);
        if self.backward {
            self.gathers[1].run(cpu, reads[3], &order[..rows], y);
            for (own, out) in groups.zip(out.chunks_mut(n * k)) {
                let operands = [&y[own.start * n..], &x[own.start * k..]].map(cast_slice);
                match own.len() {
                    0 => out.fill(0),
                    count => self.multiply(count, operands, out, scratch),
                }
            }
            return Ok(());
        }
        for (expert, own) in groups.enumerate().filter(|(_, own)| !own.is_empty()) {
            let weight = &reads[0][self.weight.dtype().bytes(expert * self.weight.strides()[0])..];
            let (x, y) = (cast_slice(&x[own.start * k..]), &mut y[own.start * n..own.end * n]);
            self.multiply(own.len(), [x, weight], y, scratch);
        }
        self.gathers[1].run(cpu, cast_slice(y), &ranks[..rows], out);
        Ok(())
    }

    fn width(&self) -> usize {
        self.width
    }

    fn scratch_bytes(&self) -> usize {
        self.parts().iter().sum::<usize>() * size_of::<f32>()
    }
}
