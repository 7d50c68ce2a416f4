use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::super::Cpu;
use super::super::overflow::Overflow;
use super::super::reduce::Reduce;
use super::super::top_k::TopK;
use super::super::walk::{Axis, Walk};
use super::{offsets, scrambled};
use crate::graph::Reduction::{self, Argmax, Max, Mean, Sum};
use crate::tensor::{DType, Element};

/// The axes of a dense tensor that are kept, and those that have their bit set in `reduced`.
fn split(shape: &[usize], reduced: usize) -> [Vec<Axis<1>>; 2] {
    let axis = |i: usize| Axis { len: shape[i], strides: [shape[i + 1..].iter().product()] };
    [0, 1].map(|bit| (0..shape.len()).filter(|i| reduced >> i & 1 == bit).map(axis).collect())
}

/// The bits of the results, on which all instruction sets and numbers of threads must agree.
fn reduce<T: Element + Pod>(
    op: Reduction,
    axes: &[Vec<Axis<1>>; 2],
    x: &[T],
) -> Result<Vec<u32>, Overflow> {
    let kernel = Reduce::new(Walk::new(&axes[0]), Walk::new(&axes[1]));
    let mut all = Cpu::variants().map(|cpu| {
        let mut out = vec![0; axes[0].iter().map(|axis| axis.len).product()];
        let mut scratch = vec![u64::MAX; kernel.scratch_bytes() / 8];
        let (bytes, scratch) = (cast_slice_mut(&mut out), cast_slice_mut(&mut scratch));
        kernel.run(cpu, (op, T::DTYPE == DType::I32), cast_slice(x), bytes, scratch).map(|()| out)
    });
    let first = all.next().unwrap();
    assert!(all.all(|other| other == first));
    first
}

#[test]
fn every_set_of_axes_reduces_as_a_plain_loop_does() {
    for shape in [&[33_003, 3][..], &[2, 50_001], &[130, 1100], &[7, 300, 5, 19], &[40, 17, 100, 2]]
    {
        let integers: Vec<_> =
            scrambled(shape.iter().product(), 5000).map(|x| x as i32 - 4000).collect();
        let floats: Vec<_> = integers.iter().map(|&x| x as f32).collect();
        for axes in (0..1 << shape.len()).map(|reduced| split(shape, reduced)) {
            let (positions, mut sums, mut best, mut first) =
                (offsets(&axes[1]), vec![], vec![], vec![]);
            for [start] in offsets(&axes[0]) {
                let mut values = positions.iter().map(|[at]| integers[start + at]);
                let greatest = values.clone().max().unwrap();
                sums.push(values.clone().sum::<i32>());
                best.push(greatest);
                first.push(values.position(|value| value == greatest).unwrap() as u32);
            }
            for (op, expected) in [(Sum, sums), (Max, best)] {
                let as_floats: Vec<_> = expected.iter().map(|&x| (x as f32).to_bits()).collect();
                assert!(
                    reduce(op, &axes, &integers).unwrap() == cast_slice::<_, u32>(&expected),
                    "{shape:?}"
                );
                assert!(reduce(op, &axes, &floats).unwrap() == as_floats, "{shape:?}");
            }
            assert!(reduce(Argmax, &axes, &integers).unwrap() == first, "{shape:?}");
            assert!(reduce(Argmax, &axes, &floats).unwrap() == first, "{shape:?}");
        }
    }
}

#[test]
fn a_sum_of_millions_loses_nothing_and_a_mean_does_not_overflow() {
    let all = split(&[3_000_000], 1);
    assert_eq!(reduce(Sum, &all, &vec![0.1f32; 3_000_000]), Ok(vec![300_000f32.to_bits()]));
    assert_eq!(reduce(Mean, &all, &vec![3e38f32; 3_000_000]), Ok(vec![3e38f32.to_bits()]));
}

#[test]
fn only_the_total_of_integers_has_to_fit() {
    assert_eq!(reduce(Sum, &split(&[3], 1), &[i32::MAX, 5, -6]), Ok(vec![i32::MAX as u32 - 1]));
    assert_eq!(reduce(Sum, &split(&[3], 1), &[i32::MAX, 5, -4]), Err(Overflow));
}

#[test]
fn the_first_nan_is_greatest_and_the_zeros_tie() {
    let x = [f32::INFINITY, -f32::NAN, f32::NAN, -1.0, -0.0, 0.0];
    assert_eq!(reduce(Argmax, &split(&[2, 3], 2), &x), Ok(vec![1, 1]));
    assert!(f32::from_bits(reduce(Max, &split(&[2, 3], 2), &x).unwrap()[0]).is_nan());
}

#[test]
fn top_k_agrees_with_a_stable_sort() {
    for (rows, len, k) in [(3, 50_000, 40), (700, 90, 1), (5, 1000, 1000), (2, 999, 400), (4, 5, 2)]
    {
        let mut x: Vec<_> = scrambled(rows * len, 3000).map(|x| x as f32 - 2000.0).collect();
        // A rising row makes a candidate of every value.
        x[..len].sort_by(f32::total_cmp);
        x[len + 3] = f32::NAN;
        let sorted = |row: &[f32]| {
            let mut positions: Vec<_> = (0..len as u32).collect();
            positions.sort_by(|&a, &b| row[b as usize].total_cmp(&row[a as usize]));
            positions.into_iter().take(k)
        };
        let (expected, kernel) = (
            x.chunks(len).flat_map(sorted).collect::<Vec<_>>(),
            TopK { rows, len, k, descending: true },
        );
        for cpu in Cpu::variants() {
            let (mut out, mut scratch) =
                (vec![0; rows * k], vec![0u64; kernel.scratch_bytes(cpu) / 8]);
            kernel.run(cpu, &x, &mut out, cast_slice_mut(&mut scratch));
            assert!(out == expected, "{k} of {rows} x {len}");
        }
    }
}
