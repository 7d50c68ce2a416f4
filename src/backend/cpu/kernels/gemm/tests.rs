use bytemuck::{cast_slice, cast_slice_mut};
use proptest::prelude::*;

use super::*;
use crate::tensor::Random;

const GUARD: usize = 64;

/// Values between two runs of NaN, which show a stray write, and any stray read that is used.
struct Guarded(Vec<f32>);

impl Guarded {
    fn new(values: impl IntoIterator<Item = f32>) -> Self {
        Self([f32::NAN; GUARD].into_iter().chain(values).chain([f32::NAN; GUARD]).collect())
    }

    fn random(len: usize, random: &mut Random) -> Self {
        Self::new((0..len).map(|_| random.uniform() - 0.5))
    }

    fn blank(len: usize) -> Self {
        Self::new(vec![f32::NAN; len])
    }

    fn values(&self) -> &[f32] {
        let (before, rest) = self.0.split_at(GUARD);
        let (values, after) = rest.split_at(rest.len() - GUARD);
        assert!(before.iter().chain(after).all(|guard| guard.is_nan()), "a guard was overwritten");
        values
    }

    fn values_mut(&mut self) -> &mut [f32] {
        let end = self.0.len() - GUARD;
        &mut self.0[GUARD..end]
    }
}

struct Case {
    m: usize,
    matrix: Matrix,
    x: Guarded,
    w: Guarded,
    bias: Guarded,
    residual: Guarded,
}

impl Case {
    fn new(m: usize, k: usize, n: usize, transposed: bool) -> Self {
        let random = &mut Random::new((m * 31 + k * 17 + n) as u64);
        let [x, w, bias, residual] =
            [m * k, k * n, n, m * n].map(|len| Guarded::random(len, random));
        Self { m, matrix: Matrix { k, n, transposed }, x, w, bias, residual }
    }

    /// `pre = x w + bias` and `out = gelu(pre) + residual`, in one pass.
    fn run(&self, cpu: Cpu, packed: bool) -> [Vec<f32>; 2] {
        let layout = PackedLayout::new(cpu.isa, self.matrix);
        let mut panels = Guarded::blank(layout.bytes() / 4);
        layout.write(cpu, cast_slice_mut(panels.values_mut()), 0, cast_slice(self.w.values()));
        let weights = match packed {
            true => Weights::Packed(panels.values()),
            false => Weights::Plain(self.w.values()),
        };

        let gemm = Gemm::new(cpu, self.m, self.matrix);
        let results = self.m * self.matrix.n;
        let [mut pre, mut out, mut scratch] =
            [results, results, gemm.scratch_len()].map(Guarded::blank);
        let epilogue = [
            Action::Add(self.bias.values()),
            Action::Store(Disjoint::new(pre.values_mut())),
            Action::Gelu,
            Action::Add(self.residual.values()),
            Action::Store(Disjoint::new(out.values_mut())),
        ];
        gemm.run(self.x.values(), weights, &epilogue, scratch.values_mut());
        scratch.values();
        [pre.values().to_vec(), out.values().to_vec()]
    }

    fn exact(&self) -> [Vec<f64>; 2] {
        let (Matrix { k, n, transposed }, x, w) = (self.matrix, self.x.values(), self.w.values());
        let (bias, residual) = (self.bias.values(), self.residual.values());
        let (pre, out) = (0..self.m * n)
            .map(|at| {
                let (row, column) = (at / n, at % n);
                let weight = |i| w[if transposed { column * k + i } else { i * n + column }];
                let sum: f64 = (0..k).map(|i| x[row * k + i] as f64 * weight(i) as f64).sum();
                let pre = sum + bias[column] as f64;
                let tanh = (0.797_884_560_802_865_4 * (pre + 0.044715 * pre.powi(3))).tanh();
                (pre, pre / 2.0 * (1.0 + tanh) + residual[at] as f64)
            })
            .unzip();
        [pre, out]
    }

    /// Right on every instruction set, and the same bits whatever the threads and the layout.
    fn check(&self) {
        let (exact, tolerance) = (self.exact(), 1e-6 + 3e-8 * self.matrix.k as f64);
        let mut first = std::collections::HashMap::new();
        for (cpu, packed) in Cpu::variants().flat_map(|cpu| [(cpu, true), (cpu, false)]) {
            let (results, isa) = (self.run(cpu, packed), cpu.isa.name());
            let case = (isa, cpu.pool.threads(), packed, self.m, self.matrix);
            for (&value, exact) in results.iter().flatten().zip(exact.iter().flatten()) {
                assert!(
                    (value as f64 - exact).abs() < tolerance,
                    "{case:?}: {value} is not {exact}"
                );
            }
            assert!(
                *first.entry(isa).or_insert(results.clone()) == results,
                "{case:?}: bits differ"
            );
        }
    }
}

fn check_all(ms: &[usize], ks: &[usize], ns: &[usize]) {
    for &m in ms {
        for &k in ks {
            for &n in ns {
                Case::new(m, k, n, false).check();
                Case::new(m, k, n, true).check();
            }
        }
    }
}

#[test]
fn every_remainder_of_rows_and_columns_is_right() {
    let names: Vec<_> = super::super::Isa::available().map(|isa| isa.name()).collect();
    println!("instruction sets under test: {names:?}");
    check_all(&Vec::from_iter(0..=13), &[5], &Vec::from_iter(0..=66));
}

#[test]
fn every_remainder_of_the_depth_is_right() {
    check_all(&[1, 2, 7], &Vec::from_iter(0..=35), &[41]);
    check_all(&[1, 2, 5, 9], &[DEPTH - 1, DEPTH, DEPTH + 1, 2 * DEPTH + 19], &[135]);
}

#[test]
fn one_and_two_rows_are_right_across_groups_of_panels() {
    check_all(&[1, 2], &[19], &[63, 64, 96, 127, 128, 129, 160, 255, 256, 300]);
}

#[test]
fn blocks_of_rows_and_strips_of_columns_are_right() {
    check_all(&[25, 49, BLOCK_ROWS + 1, 301], &[70], &[1, 33, 210]);
    check_all(&[50], &[DEPTH + 3], &[270]);
}

#[test]
fn a_row_gives_the_same_bits_whatever_rows_come_with_it() {
    let (k, n) = (DEPTH + 40, 75);
    let all = Case::new(15, k, n, true);
    for cpu in Cpu::variants() {
        let [together, _] = all.run(cpu, true);
        for m in 1..all.m {
            let some = Case {
                x: Guarded::new(all.x.values()[..m * k].to_vec()),
                w: Guarded(all.w.0.clone()),
                bias: Guarded(all.bias.0.clone()),
                ..Case::new(m, k, n, true)
            };
            assert_eq!(some.run(cpu, true)[0], together[..m * n]);
        }
    }
}

#[test]
fn nan_and_infinity_stay_in_their_own_row_and_column() {
    let (m, k, n) = (8, 9, 21);
    let mut case = Case::new(m, k, n, false);
    case.x.values_mut()[3 * k + 4] = f32::NAN;
    case.w.values_mut()[2 * n + 16] = f32::INFINITY;
    for (cpu, packed) in Cpu::variants().flat_map(|cpu| [(cpu, true), (cpu, false)]) {
        for (at, value) in case.run(cpu, packed)[0].iter().enumerate() {
            assert_eq!(value.is_nan(), at / n == 3);
            assert_eq!(value.is_finite(), at / n != 3 && at % n != 16);
        }
    }
}

proptest! {
    #[test]
    fn packed_weights_read_and_write_as_plain_bytes(
        (k, n, transposed) in (0..40usize, 0..100usize, any::<bool>()),
        edits in prop::collection::vec((0.0..1.1f64, 0.0..1.3f64, 0..4usize, any::<bool>()), 1..6),
    ) {
        for cpu in Cpu::variants() {
            let layout = PackedLayout::new(cpu.isa, Matrix { k, n, transposed });
            let mut packed = Guarded::new(vec![0.0; layout.bytes() / 4]);
            let (mut plain, mut noise) = (vec![0u8; 4 * k * n], Random::new(1));

            for &(a, b, skew, whole_values) in &edits {
                let grid = if whole_values { 4 } else { 1 };
                let place = |share| (share * plain.len() as f64) as usize / grid * grid;
                let [start, end] = [a.min(b), a.max(b)].map(|at| place(at).min(plain.len()));
                // A skew leaves the source unaligned, as the middle of a string can be.
                let mut source = vec![0u32; k * n + 1];
                let data = &mut cast_slice_mut::<_, u8>(&mut source)[skew / 3..][..end - start];
                data.fill_with(|| (noise.uniform() * 256.0) as u8);
                plain[start..end].copy_from_slice(data);
                layout.write(cpu, cast_slice_mut(packed.values_mut()), start, data);

                for from in [0, start] {
                    let mut read = vec![0; plain.len() - from];
                    layout.read(cast_slice(packed.values()), from, &mut read);
                    prop_assert!(read == plain[from..]);
                }
            }
        }
    }
}
