//! What the catalogue cannot reach: the engines that this CPU would not choose, and parts of blocks.

use bytemuck::{cast_slice, cast_slice_mut};

use super::super::gemm::{Action, Matrix, Operands, Packed, Product, Weights};
use super::super::{Cpu, Disjoint};
use super::dot::Engine;
use super::{Fused, FusedOperands, Interleaved, Linear};
use crate::backend::memory::{HostMemory, Packing};
use crate::tensor::DType::{
    self, F32, IQ4_NL, IQ4_XS, Q2_K, Q3_K, Q4_0, Q4_1, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0,
};
use crate::tensor::{Random, blocks};

const QUANTIZED: [DType; 12] =
    [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, Q2_K, Q3_K, IQ4_NL, IQ4_XS];

fn multiply(linear: &Linear, x: &[f32], weights: &[u8], len: usize) -> Vec<f32> {
    let mut out = vec![0.0; len];
    let mut scratch = HostMemory::zeroed(4 * linear.scratch_len(false)).unwrap();
    let epilogue = &[Action::Store(Disjoint::new(&mut out))];
    let operands = Operands { x: cast_slice(x), weights, packed: Packed::No, epilogue };
    linear.run(operands, FusedOperands::default(), cast_slice_mut(scratch.bytes_mut().unwrap()));
    out
}

#[test]
fn every_engine_multiplies_the_most_extreme_quants_exactly() {
    let ([m, k, n], random) = ([5, 256, 35], &mut Random::new(1));
    let quant = |i: usize| match i / k {
        0 => 127.0,
        1 => -127.0,
        _ if i.is_multiple_of(32) => 127.0,
        _ => (i * i % 255) as f32 - 127.0,
    };
    let x = Vec::from_iter((0..m * k).map(quant));
    for dtype in QUANTIZED {
        let mut weights = blocks::arbitrary(dtype, n * k, random);
        for (row, byte) in weights.chunks_mut(dtype.bytes(k)).zip([0xff, 0x80, 0x7f, 0]) {
            for block in row.chunks_mut(dtype.block_bytes()) {
                block[blocks::fields(dtype).1].fill(byte);
            }
        }
        let values = Vec::from_iter(dtype.values(&weights));
        let matrix = Matrix::dense(dtype, n, k).transposed();
        let product = Product::new(Matrix::dense(F32, m, k), Weights::Matrix(matrix), []);

        for cpu in Cpu::variants() {
            let engines =
                [Engine::basic(cpu.isa), Engine::best(cpu.isa, 1), Engine::best(cpu.isa, m)];
            let [basic, for_one, for_many] = engines.map(|engine| {
                let mut linear = Linear::new(cpu, product.clone(), matrix, Fused::default());
                linear.engine = engine;
                multiply(&linear, &x, &weights, m * n)
            });
            assert_eq!([&for_one, &for_many], [&basic; 2], "{dtype} on {}", cpu.isa.name());
            for (index, &found) in basic.iter().enumerate() {
                let terms =
                    (0..k).map(|i| f64::from(x[index / n * k + i]) * values[index % n * k + i]);
                let (sum, size) = terms.fold((0.0, 0.0), |(s, t), term| (s + term, t + term.abs()));
                assert!(
                    (f64::from(found) - sum).abs() <= 1e-6 * size,
                    "{dtype}: {found} is not {sum}"
                );
            }
        }
    }
}

#[test]
fn threads_that_share_the_rounded_rows_give_the_bits_of_one_thread() {
    let random = &mut Random::new(3);
    for (dtype, [m, k, n]) in [(Q8_0, [70, 672, 67]), (Q4_K, [9, 2304, 130])] {
        let x = Vec::from_iter((0..m * k).map(|_| random.uniform() - 0.5));
        let (weights, matrix) =
            (blocks::arbitrary(dtype, n * k, random), Matrix::dense(dtype, n, k).transposed());
        let product = Product::new(Matrix::dense(F32, m, k), Weights::Matrix(matrix), []);
        let mut alone = Vec::new();
        for cpu in Cpu::variants() {
            let linear = Linear::new(cpu, product.clone(), matrix, Fused::default());
            assert_eq!(linear.rounds_first, cpu.pool.threads() > 1);
            let out = multiply(&linear, &x, &weights, m * n);
            match cpu.pool.threads() {
                1 => alone = out,
                _ => assert!(out == alone, "{dtype} on {}", cpu.isa.name()),
            }
        }
    }
}

#[test]
fn any_range_of_interleaved_bytes_reads_and_writes_as_though_it_were_plain() {
    let ([n, k], random) = ([134, 1536], &mut Random::new(2));
    for (cpu, dtype) in Cpu::variants().flat_map(|cpu| QUANTIZED.map(|dtype| (cpu, dtype))) {
        let (layout, mut plain) =
            (Interleaved::new(cpu, dtype, n, k), blocks::arbitrary(dtype, n * k, random));
        let mut packed = vec![0; layout.size()];
        layout.write(&mut packed, 0, &plain);
        assert_ne!(packed, plain);
        for turn in 0..40 {
            let start = (random.uniform() * plain.len() as f32) as usize;
            let range = start..plain.len().min(start + 2 * turn * turn * turn);
            let mut piece = vec![0; range.len()];
            layout.read(&packed, start, &mut piece);
            assert_eq!(piece, plain[range.clone()]);
            plain[range.clone()].reverse();
            layout.write(&mut packed, start, &plain[range]);
        }
        let mut all = vec![0; plain.len()];
        layout.read(&packed, 0, &mut all);
        assert!(all == plain, "{dtype} on {}", cpu.isa.name());
    }
}
