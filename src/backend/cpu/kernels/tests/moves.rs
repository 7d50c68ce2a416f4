use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::super::indexing::{self, GetRows, SetRows};
use super::super::transfer::Transfer;
use super::super::walk::{Axis, Walk};
use super::super::{Cpu, elementwise};
use super::{offsets, scrambled};
use crate::graph::{Binary, Unary};
use crate::tensor::DType::{self, BF16, F16, F32, I32};

/// Shapes with the strides of two tensors, of which the second has no repeats. Between them they
/// take every path of the copy, and the larger ones are shared among threads.
const CASES: &[(&[usize], [&[usize]; 2])] = &[
    (&[], [&[], &[]]),
    (&[3, 0, 5], [&[1, 3, 3], &[0, 5, 1]]),
    (&[50_001], [&[1], &[1]]),
    (&[50_001], [&[0], &[2]]),
    (&[17_001, 3], [&[0, 1], &[3, 1]]),
    (&[17_001, 3], [&[1, 17_001], &[3, 1]]),
    (&[3, 17_001], [&[1, 3], &[17_001, 1]]),
    (&[21, 2500], [&[1, 21], &[2500, 1]]),
    (&[21, 2500], [&[2501, 1], &[2503, 1]]),
    (&[203, 261], [&[1, 205], &[263, 1]]),
    (&[203, 261], [&[261, 1], &[1, 203]]),
    (&[203, 261], [&[600, 2], &[800, 3]]),
    (&[37, 29, 53], [&[0, 1, 0], &[1537, 53, 1]]),
    (&[37, 29, 53], [&[53, 0, 1], &[1537, 53, 1]]),
    (&[37, 29, 53], [&[1, 37, 1073], &[1537, 53, 1]]),
    (&[5, 1, 7, 2, 3], [&[2, 9, 10, 1, 70], &[42, 42, 6, 3, 1]]),
];

/// Small whole numbers, which every type holds exactly, as values of `dtype`.
fn encode(dtype: DType, values: &[u32]) -> Vec<u16> {
    let halves = |&value: &u32| match dtype {
        F32 => bytemuck::cast::<_, [u16; 2]>(value as f32),
        I32 => bytemuck::cast(value),
        F16 => [f16::from_f32(value as f32).to_bits(), 0],
        _ => [bf16::from_f32(value as f32).to_bits(), 0],
    };
    values
        .iter()
        .flat_map(|value| halves(value).into_iter().take(dtype.block_bytes() / 2))
        .collect()
}

/// [`encode`], in memory that is aligned for any type.
struct Values(Vec<u32>, usize);

impl Values {
    fn new(dtype: DType, values: &[u32]) -> Self {
        Self(
            bytemuck::pod_collect_to_vec(&encode(dtype, values)),
            values.len() * dtype.block_bytes(),
        )
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.0)[..self.1]
    }
}

/// Values for the whole span of tensor `side`.
fn filling<const N: usize>(positions: &[[usize; N]], side: usize, bound: u64) -> Vec<u32> {
    scrambled(positions.iter().map(|at| at[side] + 1).max().unwrap_or(0), bound).collect()
}

#[test]
fn a_transfer_converts_each_value_and_leaves_the_gaps_alone() {
    for &(shape, strides) in CASES {
        let (axes, positions) = (Axis::all(shape, strides), offsets(&Axis::all(shape, strides)));
        let (source, before) = (filling(&positions, 0, 251), filling(&positions, 1, 7));
        let mut after = before.clone();
        positions.iter().for_each(|&[from, to]| after[to] = source[from]);
        for types in [[F32, F32], [F16, F16], [F32, BF16], [F16, F32], [BF16, I32], [I32, F16]] {
            let (mut from, mut expected) =
                (Values::new(types[0], &source), Values::new(types[1], &after));
            for cpu in Cpu::variants() {
                let mut to = Values::new(types[1], &before);
                Transfer::new(&axes, types).run(cpu, from.bytes(), to.bytes()).unwrap();
                assert!(to.bytes() == expected.bytes(), "{shape:?} by {strides:?} as {types:?}");
            }
        }
    }
}

#[test]
fn an_elementwise_op_pairs_the_right_values_whatever_their_strides() {
    for &(shape, strides) in CASES {
        let (axes, positions) = (Axis::all(shape, strides), offsets(&Axis::all(shape, strides)));
        let (a, b) = (filling(&positions, 0, 1000), filling(&positions, 1, 997));
        let expected: Vec<_> = positions.iter().map(|&[i, j]| a[i] as f32 - b[j] as f32).collect();
        let (mut a, mut b) = (Values::new(F32, &a), Values::new(F32, &b));
        for cpu in Cpu::variants() {
            let mut out = vec![f32::NAN; positions.len()];
            let (operands, sub) =
                ([&*a.bytes(), b.bytes()], elementwise::Function::FloatBinary(Binary::Sub));
            elementwise::run(cpu, &Walk::new(&axes), operands, cast_slice_mut(&mut out), sub)
                .unwrap();
            assert!(out == expected, "{shape:?} by {strides:?}");
        }
    }
}

#[test]
fn a_unary_op_writes_nothing_past_a_partial_vector() {
    for cpu in Cpu::variants() {
        for len in 0..140 {
            let (x, mut out) = ([20f32; 160], [-1f32; 160]);
            let (x, part) = (cast_slice(&x[..len]), cast_slice_mut(&mut out[..len]));
            elementwise::float_unary(cpu.isa, Unary::Gelu, [x], part).unwrap();
            assert_eq!(out, std::array::from_fn(|i| if i < len { 20.0 } else { -1.0 }));
        }
    }
}

/// The rows of a table, their length, and how many indices there are.
const TABLES: [[usize; 3]; 4] = [[50, 1, 60_000], [40, 37, 1500], [4, 9001, 7], [3, 0, 2]];

#[test]
fn rows_are_fetched_from_strided_and_from_packed_tables() {
    for ([rows, len, count], dtype) in
        TABLES.into_iter().flat_map(|table| [(table, F32), (table, F16)])
    {
        let values: Vec<_> = scrambled(rows * len, 251).collect();
        let indices: Vec<_> = scrambled(count, rows as u64).collect();
        let mut table = Values::new(dtype, &values);
        let table = &*table.bytes();
        for [stride, step] in [[len, 1], [1, rows]] {
            let kernel = GetRows::new(stride, &[Axis { len, strides: [step, 1] }], [dtype, F32]);
            let row = |&index: &u32| (0..len).map(move |i| index as usize * stride + i * step);
            let expected: Vec<_> =
                indices.iter().flat_map(row).map(|at| (values[at] as f32).to_bits()).collect();
            for cpu in Cpu::variants() {
                let mut out = vec![1; count * len];
                kernel.run(cpu, table, &indices, &mut out);
                assert!(out == expected, "{rows} x {len} of {dtype} by {stride}");
                if step == 1 {
                    let fetch = |at, to: &mut [u8]| to.copy_from_slice(&table[at..][..to.len()]);
                    out.fill(1);
                    kernel.run_through(cpu, &fetch, &indices, &mut out);
                    assert!(out == expected, "{rows} x {len} of {dtype}, packed");
                }
            }
        }
    }
}

#[test]
fn of_repeated_rows_the_last_is_set_and_all_are_added_in_order() {
    for [rows, len, count] in TABLES {
        let indices: Vec<_> = scrambled(count, rows as u64 - 1).collect();
        let source: Vec<_> = scrambled(count * len, 999).map(|x| x as f32 / 7.0).collect();
        let base: Vec<_> = scrambled(rows * len, 99).map(|x| x as f32).collect();
        let (mut set, mut added) = (base.clone(), base.clone());
        for (at, value) in source.iter().enumerate() {
            let position = indices[at / len] as usize * len + at % len;
            (set[position], added[position]) = (*value, added[position] + value);
        }
        let kernel = SetRows {
            row: Transfer::new(&[Axis { len, strides: [1, 1] }], [F32, F32]),
            sources: Walk::new(&[Axis { len: count, strides: [len] }]),
            stride: len,
        };
        for cpu in Cpu::variants() {
            let mut out = base.clone();
            kernel.run(cpu, cast_slice(&source), &indices, cast_slice_mut(&mut out)).unwrap();
            assert!(out == set, "set {count} of {rows} x {len}");
            indexing::index_add(cpu, &base, &indices, &source, &mut out);
            assert!(out == added, "add {count} to {rows} x {len}");
        }
    }
}
