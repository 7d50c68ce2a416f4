//! One product with random operands, run every way and checked against float64.

use std::collections::HashMap;

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use memmap2::MmapMut;

use super::super::super::Disjoint;
use super::super::*;
use crate::graph::{Binary, Unary};
use crate::tensor::Random;

/// A multiple of every page size.
const FENCE: usize = 64 << 10;
const GUARD: usize = 256;
/// Repeated, this is a NaN in every float type.
const BLANK: u8 = 0xff;

/// Bytes that end where reading faults, since a tile drops stray lanes without a trace. Before
/// them is a run of NaN, which shows a stray write, and any stray read that is used.
pub struct Guarded {
    map: MmapMut,
    range: Range<usize>,
}

impl Guarded {
    pub fn blank(len: usize) -> Self {
        let end = (GUARD + len).next_multiple_of(FENCE);
        let mut map = MmapMut::map_anon(end + FENCE).unwrap();
        map[end - len - GUARD..end].fill(BLANK);
        // SAFETY: these pages are the map's own, and no test means to touch them.
        let status =
            unsafe { libc::mprotect(map.as_mut_ptr().add(end).cast(), FENCE, libc::PROT_NONE) };
        assert_eq!(status, 0);
        Self { map, range: end - len..end }
    }

    pub fn new(bytes: &[u8]) -> Self {
        let mut guarded = Self::blank(bytes.len());
        guarded.bytes_mut().copy_from_slice(bytes);
        guarded
    }

    pub fn random(dtype: DType, len: usize, random: &mut Random) -> Self {
        let mut guarded = Self::blank(len);
        for bytes in guarded.bytes_mut().chunks_mut(dtype.block_bytes()) {
            let value = random.uniform() - 0.5;
            match dtype {
                DType::F16 => bytes.copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
                DType::BF16 => bytes.copy_from_slice(&bf16::from_f32(value).to_ne_bytes()),
                _ => bytes.copy_from_slice(&value.to_ne_bytes()),
            }
        }
        guarded
    }

    pub fn bytes(&self) -> &[u8] {
        let guard = &self.map[self.range.start - GUARD..self.range.start];
        assert!(guard == [BLANK; GUARD], "a guard was overwritten");
        &self.map[self.range.clone()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.range.clone()]
    }

    pub fn values(&self) -> &[f32] {
        cast_slice(self.bytes())
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        cast_slice_mut(self.bytes_mut())
    }
}

pub struct Case {
    matrices: [Matrix; 2],
    /// Where both operands start at each position of the batch, in values.
    starts: Vec<[usize; 2]>,
    product: Product,
    pub x: Guarded,
    pub w: Guarded,
    pub bias: Guarded,
    pub residual: Guarded,
}

pub fn stored(dtype: DType, rows: usize, columns: usize, transposed: bool) -> Matrix {
    let strides = if transposed { [1, rows] } else { [columns, 1] };
    Matrix { dtype, rows, columns, strides }
}

impl Case {
    /// `batch` is innermost first.
    pub fn new(x: Matrix, w: Matrix, batch: &[BatchAxis]) -> Self {
        let mut starts = vec![[0, 0]];
        for &BatchAxis { len, strides } in batch {
            let shifted =
                |i| starts.iter().map(move |[x, w]| [x + i * strides[0], w + i * strides[1]]);
            starts = (0..len).flat_map(shifted).collect();
        }
        let random = &mut Random::new((x.rows * 31 + x.columns * 17 + w.columns) as u64);
        let last = starts.last().copied().unwrap_or_default();
        let [values, weights] = [(x, last[0]), (w, last[1])].map(|(matrix, last)| {
            let len = if matrix.span() == 0 {
                0
            } else {
                last * matrix.dtype.block_bytes() + matrix.span()
            };
            Guarded::random(matrix.dtype, len, random)
        });
        let [bias, residual] = [1, starts.len() * x.rows]
            .map(|rows| Guarded::random(DType::F32, 4 * rows * w.columns, random));
        let product = Product::new(x, Weights::Matrix(w), batch.iter().copied());
        Self { matrices: [x, w], starts, product, x: values, w: weights, bias, residual }
    }

    pub fn dense(m: usize, k: usize, n: usize, transposed: bool) -> Self {
        Self::new(stored(DType::F32, m, k, false), stored(DType::F32, k, n, transposed), &[])
    }

    /// Runs with the weights packed, if asked and if they can be.
    pub fn run_with(&self, cpu: Cpu, packed: Packed, epilogue: &[Action]) {
        let gemm = Gemm::in_pairs(cpu, &self.product);
        assert_eq!(gemm.is_some(), cpu.bfloat16);
        let gemm = gemm.unwrap_or_else(|| Gemm::new(cpu, self.product.clone()));
        // Half of the cases are shared out as though their weights came from memory.
        let gemm = if self.matrices[1].columns.is_multiple_of(2) { gemm.streaming() } else { gemm };
        let panels = gemm.packed_layout().filter(|_| packed != Packed::No).map(|layout| {
            let layout = if packed == Packed::Yes { layout } else { layout.transposed() };
            let mut panels = Guarded::blank(layout.size());
            layout.write(panels.bytes_mut(), 0, self.w.bytes());
            panels
        });
        let (x, weights) = (self.x.bytes(), panels.as_ref().unwrap_or(&self.w).bytes());
        let packed = if panels.is_some() { packed } else { Packed::No };
        let mut scratch = Guarded::blank(4 * gemm.scratch_len(packed == Packed::Yes));
        gemm.run(Operands { x, weights, packed, epilogue }, scratch.values_mut());
        scratch.bytes();
    }

    /// `pre = x w + bias` and `out = gelu(pre) + residual`, in one pass.
    pub fn run(&self, cpu: Cpu, packed: Packed) -> [Vec<f32>; 2] {
        let [mut pre, mut out] = [self.residual.bytes().len(); 2].map(Guarded::blank);
        let add = |other| Action::Binary { op: Binary::Add, other, swapped: false };
        let epilogue = [
            add(Other::Row(self.bias.values())),
            Action::Store(Disjoint::new(pre.values_mut())),
            Action::Unary(Unary::Gelu),
            add(Other::Full(self.residual.values())),
            Action::Store(Disjoint::new(out.values_mut())),
        ];
        self.run_with(cpu, packed, &epilogue);
        [pre.values().to_vec(), out.values().to_vec()]
    }

    fn exact(&self, rounds: bool) -> [Vec<f64>; 2] {
        let ([x, w], bias, residual) = (self.matrices, self.bias.values(), self.residual.values());
        let [values, weights] = [(x, &self.x), (w, &self.w)]
            .map(|(Matrix { dtype, .. }, all)| Vec::from_iter(dtype.values(all.bytes())));
        let round = |value: f64| if rounds { bf16::from_f32(value as f32).to_f64() } else { value };
        let (pre, out) = (0..residual.len())
            .map(|at| {
                let (row, column) = (at / w.columns, at % w.columns);
                let (start, row) = (self.starts[row / x.rows], row % x.rows);
                let term = |i: usize| {
                    round(values[start[0] + row * x.strides[0] + i * x.strides[1]])
                        * weights[start[1] + i * w.strides[0] + column * w.strides[1]]
                };
                let pre = (0..x.columns).map(term).sum::<f64>() + bias[column] as f64;
                let tanh = (0.797_884_560_802_865_4 * (pre + 0.044715 * pre.powi(3))).tanh();
                (pre, pre / 2.0 * (1.0 + tanh) + residual[at] as f64)
            })
            .unzip();
        [pre, out]
    }

    /// Right on every instruction set, and the same bits whatever the threads and the packing.
    pub fn check(&self) {
        self.check_on(Cpu::variants(), &[Packed::Yes, Packed::No, Packed::Transposed], false);
    }

    /// The same with `x` rounded to bfloat16, on the instruction sets that can multiply that.
    pub fn check_in_pairs(&self) {
        let able = Cpu::variants().filter(|cpu| cpu.isa.has_bfloat16());
        self.check_on(
            able.map(|cpu| Cpu { bfloat16: true, ..cpu }),
            &[Packed::Yes, Packed::No],
            true,
        );
    }

    fn check_on(&self, cpus: impl Iterator<Item = Cpu>, forms: &[Packed], rounds: bool) {
        let (exact, tolerance) =
            (self.exact(rounds), 1e-6 + 3e-8 * self.matrices[0].columns as f64);
        let mut first = HashMap::new();
        for (cpu, packed) in cpus.flat_map(|cpu| forms.iter().map(move |&packed| (cpu, packed))) {
            let (results, isa) = (self.run(cpu, packed), cpu.isa.name());
            let case = (isa, cpu.pool.threads(), packed, &self.product);
            for (&value, exact) in results.iter().flatten().zip(exact.iter().flatten()) {
                // A stride of 0 repeats one term, so its sums grow large and its errors add up.
                let error = (value as f64 - exact).abs() / exact.abs().max(1.0);
                assert!(error < tolerance, "{case:?}: {value} is not {exact}");
            }
            assert!(
                *first.entry(isa).or_insert(results.clone()) == results,
                "{case:?}: bits differ"
            );
        }
    }
}
