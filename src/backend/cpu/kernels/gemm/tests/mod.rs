mod case;

use bytemuck::{cast_slice, cast_slice_mut};
use case::{Case, Guarded, stored};
use proptest::prelude::*;

use super::super::{Disjoint, Isa};
use super::split::{BLOCK_ROWS, PACKING_ROWS};
use super::*;
use crate::backend::cpu::Pool;
use crate::graph::Binary;
use crate::tensor::DType::{BF16, F16, F32};
use crate::tensor::Random;

fn check_all(dtype: DType, ms: &[usize], ks: &[usize], ns: &[usize]) {
    for &m in ms {
        for &k in ks {
            for (&n, transposed) in ns.iter().flat_map(|n| [(n, false), (n, true)]) {
                Case::new(stored(F32, m, k, false), stored(dtype, k, n, transposed), &[]).check();
            }
        }
    }
}

#[test]
fn every_remainder_of_rows_and_columns_is_right() {
    let names: Vec<_> = Isa::available().map(|isa| isa.name()).collect();
    println!("instruction sets under test: {names:?}");
    check_all(F32, &Vec::from_iter(0..=13), &[5], &Vec::from_iter(0..=66));
}

#[test]
fn every_remainder_of_the_depth_is_right() {
    check_all(F32, &[1, 2, 7, 8], &Vec::from_iter(0..=35), &[41]);
    check_all(F32, &[1, 2, 5, 9], &[DEPTH - 1, DEPTH, DEPTH + 1, 2 * DEPTH + 19], &[135]);
}

#[test]
fn pairs_of_bfloat16_are_right_and_a_row_has_the_same_bits_alone() {
    let Some(cpu) = Cpu::variants().find(|cpu| cpu.isa.has_bfloat16()) else {
        return eprintln!("SKIPPED: this CPU lacks AVX-512 BF16");
    };
    for (k, n) in [(2, 2), (6, 17), (66, 135), (2 * DEPTH, 33), (4 * DEPTH + 6, 64)] {
        let weights = stored(BF16, k, n, true);
        for m in [1, 2, 3, 5, 7, 8, 13, BLOCK_ROWS + 1] {
            for (dtype, transposed) in [(F32, false), (F16, false), (BF16, true)] {
                Case::new(stored(dtype, m, k, transposed), weights, &[]).check_in_pairs();
            }
        }
        let sliced = Matrix { strides: [1, k + 6], ..weights };
        Case::new(stored(F32, 3, k, false), sliced, &[]).check_in_pairs();
        let [mut alone, all] = [1, 9].map(|m| Case::new(stored(F32, m, k, false), weights, &[]));
        (alone.x, alone.w) = (Guarded::new(&all.x.bytes()[..4 * k]), Guarded::new(all.w.bytes()));
        alone.bias = Guarded::new(all.bias.bytes());
        let [[alone, _], [all, _]] =
            [alone, all].map(|case| case.run(Cpu { bfloat16: true, ..cpu }, Packed::Yes));
        assert_eq!(alone, all[..n]);
    }
}

#[test]
fn one_and_two_rows_are_right_across_groups_of_panels() {
    check_all(F32, &[1, 2], &[19], &[63, 64, 96, 127, 128, 129, 160, 255, 256, 300]);
}

#[test]
fn a_few_rows_by_dense_columns_are_right_whatever_lies_between_those() {
    for k in [3, 4, 7, 16, 37, DEPTH + 2, DEPTH + 21] {
        for (m, n, stride) in [(1, 70, k + 5), (2, 17, 2 * k), (3, 33, 2), (4, 64, 0), (5, 9, k)] {
            let columns = Matrix { dtype: F32, rows: k, columns: n, strides: [1, stride] };
            Case::new(stored(F32, m, k, false), columns, &[]).check();
        }
    }
}

#[test]
fn one_row_by_narrow_weights_from_memory_has_a_band_for_each_thread() {
    let (x, w) = (stored(F32, 1, 2000, false), stored(F32, 2000, 96, true));
    Case::new(x, w, &[]).check();
    Case::new(stored(F32, 7, 2000, false), w, &[]).check();
    for cpu in Cpu::variants() {
        let gemm = Gemm::new(cpu, Product::new(x, Weights::Matrix(w), [])).streaming();
        assert_eq!(gemm.width, cpu.pool.threads());
        assert!(w.columns.div_ceil(gemm.split(true).band) >= gemm.width);
    }
}

#[test]
fn sixteen_threads_share_out_the_columns_of_a_narrow_product_and_are_all_busy() {
    static POOL: Pool = Pool::new(16);
    for isa in Isa::available() {
        for (m, n) in [(1, 960), (8, 384), (32, 576), (128, 384), (128, 768), (256, 960)] {
            let (x, w) = (stored(F32, m, 1536, false), stored(F32, 1536, n, true));
            let product = Product::new(x, Weights::Matrix(w), []);
            let gemm = Gemm::new(Cpu { isa, pool: &POOL, bfloat16: false }, product).streaming();
            let Split { row_blocks, band, .. } = gemm.split(true);
            let case = format!("{}, {m} by {n}: {row_blocks} blocks, bands of {band}", isa.name());
            // With a block of rows for each thread, each would read all the weights.
            assert!(row_blocks <= 8, "{case}");
            assert!(row_blocks * n.div_ceil(band) >= 12, "{case}");
        }
    }
}

#[test]
fn blocks_of_rows_and_strips_of_columns_are_right() {
    check_all(F32, &[25, 49, BLOCK_ROWS + 1, 301, PACKING_ROWS + 1], &[70], &[1, 33, 210]);
    check_all(F32, &[50], &[DEPTH + 3], &[270]);
}

#[test]
fn sixteen_bit_weights_are_right_whether_the_tile_or_a_block_widens_them() {
    for dtype in [F16, BF16] {
        check_all(dtype, &[1, 2, 3, 4, 5, 7, 8, 50], &[0, 3, 67], &[1, 31, 32, 128, 171]);
        check_all(dtype, &[1, 4, 8, 27], &[DEPTH + 35], &[165]);
    }
}

#[test]
fn rows_that_have_to_be_copied_are_right_across_blocks() {
    for (dtype, transposed) in [(F32, true), (F16, false), (BF16, true)] {
        let several_bands = [(PACKING_ROWS + 1, 9, 583), (7, 70, 1100)];
        let sizes = [(BLOCK_ROWS + 37, 75, 70), (35, 2 * DEPTH + 5, 70), (3, 0, 5)];
        for (m, k, n) in sizes.into_iter().chain(several_bands) {
            Case::new(stored(dtype, m, k, transposed), stored(F32, k, n, true), &[]).check();
        }
    }
}

#[test]
fn many_small_products_are_shared_among_the_threads() {
    let (x, w) = (stored(F32, 5, 9, false), stored(F32, 9, 7, false));
    let batch = [BatchAxis { len: 50, strides: [45, 63] }, BatchAxis { len: 30, strides: [0, 9] }];
    Case::new(x, w, &batch).check();
    for cpu in Cpu::variants() {
        let gemm = Gemm::new(cpu, Product::new(x, Weights::Matrix(w), batch));
        assert_eq!(gemm.width, cpu.pool.threads());
    }
}

#[test]
fn evenly_spaced_rows_of_a_batch_become_one_matrix() {
    let (x, w) = (stored(F32, 1, 9, false), stored(F32, 9, 7, false));
    let batch = [(4, 10), (1, 77), (3, 40), (2, 121)];
    let batch = batch.map(|(len, stride)| BatchAxis { len, strides: [stride, 0] });
    let product = Product::new(x, Weights::Matrix(w), batch);
    assert_eq!((product.sizes(), product.batches()), ([12, 9, 7], 2));
    Case::new(x, w, &batch).check();
}

#[test]
fn a_row_gives_the_same_bits_whatever_rows_come_with_it_and_however_it_is_stored() {
    let (k, n) = (DEPTH + 40, 139);
    let halves = Case::new(stored(F32, 15, k, false), stored(BF16, k, n, true), &[]);
    let like = |mut case: Case, w: &[u8]| {
        case.x = Guarded::new(&halves.x.bytes()[..case.x.bytes().len()]);
        (case.w, case.bias) = (Guarded::new(w), Guarded::new(halves.bias.bytes()));
        case
    };
    let widened = cast_slice::<_, u16>(halves.w.bytes()).iter().map(|&bits| u32::from(bits) << 16);
    let widened = Vec::from_iter(widened);
    for cpu in Cpu::variants() {
        let [together, _] = halves.run(cpu, Packed::Yes);
        for m in 1..15 {
            let narrow = Case::new(stored(F32, m, k, false), stored(BF16, k, n, true), &[]);
            let wide = Case::dense(m, k, n, true);
            for some in [like(narrow, halves.w.bytes()), like(wide, cast_slice(&widened))] {
                assert!(some.run(cpu, Packed::Yes)[0] == together[..m * n]);
            }
        }
    }
}

#[test]
fn nan_and_infinity_stay_in_their_own_row_and_column() {
    let (m, k, n) = (8, 9, 21);
    let mut case = Case::dense(m, k, n, false);
    case.x.values_mut()[3 * k + 4] = f32::NAN;
    case.w.values_mut()[2 * n + 16] = f32::INFINITY;
    for (cpu, packed) in Cpu::variants().flat_map(|cpu| [(cpu, Packed::Yes), (cpu, Packed::No)]) {
        for (at, value) in case.run(cpu, packed)[0].iter().enumerate() {
            assert_eq!(value.is_nan(), at / n == 3);
            assert_eq!(value.is_finite(), at / n != 3 && at % n != 16);
        }
    }
}

#[test]
fn a_binary_stage_takes_each_kind_of_operand_on_either_side() {
    let (m, n, batch) = (8, 75, [BatchAxis { len: 3, strides: [40, 1] }]);
    let case = Case::new(stored(F32, m, 5, false), stored(F32, 5, n, false), &batch);
    let (full, row) = (case.residual.values(), case.bias.values());
    let others: [(Other, &dyn Fn(usize) -> f32); 4] = [
        (Other::Full(full), &|at| full[at]),
        (Other::Row(row), &|at| row[at % n]),
        (Other::Column(&row[..m]), &|at| row[at / n % m]),
        (Other::Column(&row[..1]), &|_| row[0]),
    ];
    let ops =
        [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div, Binary::Maximum, Binary::Minimum];
    let scalar = |a: f32, b: f32| [a + b, a - b, a * b, a / b, a.max(b), a.min(b)];
    for (cpu, swapped) in Cpu::variants().flat_map(|cpu| [(cpu, true), (cpu, false)]) {
        for (index, op) in ops.into_iter().enumerate() {
            for (other, value) in others {
                let [mut before, mut after] = [4 * full.len(); 2].map(Guarded::blank);
                let epilogue = [
                    Action::Store(Disjoint::new(before.values_mut())),
                    Action::Binary { op, other, swapped },
                    Action::Store(Disjoint::new(after.values_mut())),
                ];
                case.run_with(cpu, Packed::No, &epilogue);
                for (at, (&sum, &out)) in before.values().iter().zip(after.values()).enumerate() {
                    let (a, b) = if swapped { (value(at), sum) } else { (sum, value(at)) };
                    assert_eq!(out, scalar(a, b)[index], "{op:?} at {at}");
                }
            }
        }
    }
}

fn floats() -> impl Strategy<Value = DType> {
    prop::sample::select(&[F32, F16, BF16])
}

/// Repeated, dense or spaced along one axis, and overlapping or apart along the other.
fn strides() -> impl Strategy<Value = [usize; 2]> {
    let inner = prop::sample::select(&[0, 1, 1, 1, 3]);
    (inner, 0..200usize, any::<bool>()).prop_map(|(a, b, swap)| if swap { [a, b] } else { [b, a] })
}

proptest! {
    #[test]
    fn any_types_strides_and_batches_are_right(
        (m, k, n) in (prop_oneof![1..5usize, 0..40usize], 0..70usize, 0..150usize),
        (x, w) in ((floats(), strides()), (floats(), strides())),
        batch in prop::collection::vec((0..4usize, strides()), 0..3),
    ) {
        let x = Matrix { dtype: x.0, rows: m, columns: k, strides: x.1 };
        let w = Matrix { dtype: w.0, rows: k, columns: n, strides: w.1 };
        let batch = batch.into_iter().map(|(len, strides)| BatchAxis { len, strides });
        Case::new(x, w, &Vec::from_iter(batch)).check();
    }

    #[test]
    fn packed_weights_read_and_write_as_plain_bytes(
        (dtype, k, n, transposed) in (floats(), 0..70usize, 0..100usize, any::<bool>()),
        edits in prop::collection::vec((-0.2..1.1f64, 0.0..1.3f64, 0..4usize, any::<bool>()), 1..6),
    ) {
        for cpu in Cpu::variants() {
            let layout = PackedLayout::new(cpu, stored(dtype, k, n, transposed)).unwrap();
            let (mut plain, mut noise) = (vec![0u8; dtype.block_bytes() * k * n], Random::new(1));
            let mut packed = Guarded::new(&vec![0; layout.size()]);

            for &(a, b, skew, whole_values) in &edits {
                let grid = if whole_values { dtype.block_bytes() } else { 1 };
                let position = |share| (share * plain.len() as f64) as usize / grid * grid;
                let [start, end] = [a.min(b), a.max(b)].map(|at| position(at).min(plain.len()));
                // A skew leaves the source unaligned, as the middle of a string can be.
                let mut source = vec![0u32; k * n + 1];
                let data = &mut cast_slice_mut::<_, u8>(&mut source)[skew / 3..][..end - start];
                data.fill_with(|| (noise.uniform() * 256.0) as u8);
                plain[start..end].copy_from_slice(data);
                layout.write(packed.bytes_mut(), start, data);

                for from in [0, start] {
                    let mut read = vec![0; plain.len() - from];
                    layout.read(packed.bytes(), from, &mut read);
                    prop_assert!(read == plain[from..]);
                }
            }
        }
    }
}
