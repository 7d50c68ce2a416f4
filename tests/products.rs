//! A product's bits depend on its own row and column, and on nothing else.

mod common;

use common::*;
use proptest::prelude::*;
use tannin::{DType, Result, Session, Tensor};

/// How an operand lies in memory.
#[derive(Debug, Clone, Copy)]
enum Storage {
    Dense,
    Transposed,
    /// Every other value along the last axis.
    Spaced,
    /// Dense, in a weight, which a plan may pack.
    Weight,
}

/// `values`, which `dtype` holds exactly, stored in that way.
fn stored(s: &mut Session, values: Tensor, (dtype, how): (DType, Storage)) -> Result<Tensor> {
    let rank = s.shape(values)?.len();
    match how {
        Storage::Transposed if rank > 1 => {
            let copy = s.transpose(values, -1, -2).and_then(|x| s.cast(x, dtype))?;
            s.transpose(copy, -1, -2)
        }
        Storage::Spaced => {
            let column = s.unflatten(values, -1, &[-1, 1])?;
            let pairs = s.concat(&[column, column], -1).and_then(|x| s.cast(x, dtype))?;
            s.flatten(pairs, -2, -1).and_then(|x| s.slice_by(x, -1, .., 2))
        }
        Storage::Weight => {
            let copy = s.cast(values, dtype)?;
            s.realize(copy).and_then(|()| s.compute())?;
            let array = s.value(copy)?;
            s.bind(&array, false)
        }
        _ => s.cast(values, dtype),
    }
}

/// Random values that are rounded to `dtype`, as float32.
fn operand(s: &mut Session, shape: &[usize], seed: u64, dtype: DType) -> Result<Tensor> {
    let values = s.bind(&random(shape, seed), false)?;
    s.cast(values, dtype).and_then(|rounded| s.cast(rounded, DType::F32))
}

fn bits(s: &mut Session, root: Tensor) -> Result<Vec<u32>> {
    s.realize(root).and_then(|()| s.compute())?;
    Ok(read(s, root).into_iter().map(f32::to_bits).collect())
}

fn form() -> impl Strategy<Value = (DType, Storage)> {
    use Storage::*;
    let dtypes = prop::sample::select(&[DType::F32, DType::F32, DType::F16, DType::BF16]);
    (dtypes, prop::sample::select(&[Dense, Transposed, Spaced, Weight]))
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_part_of_a_product_has_the_bits_that_it_has_in_the_whole(
        (batch, m) in (1..4usize, prop_oneof![1..8usize, 1..150usize]),
        k in prop_oneof![1..100usize, 1020..1030usize, 2040..2100usize],
        (left, right) in (form(), form()),
        (all_rows, columns, is_batched) in (any::<bool>(), 0..3usize, any::<bool>()),
    ) {
        const N: usize = 35;
        let s = &mut Session::new()?;
        let a = operand(s, &[batch, m, k], 1, left.0)?;
        let b = operand(s, &[batch, k, N][usize::from(!is_batched || columns == 0)..], 2, right.0)?;
        let whole = s.matmul(a, b).and_then(|product| bits(s, product))?;

        // No columns stands for a vector.
        let (rows, width) = (if all_rows { m } else { 1 }, columns.max(1));
        let (a, b) = (s.slice(a, 1, -(rows as isize)..)?, s.slice(b, -1, -(width as isize)..)?);
        let b = if columns == 0 { s.reshape(b, &[-1])? } else { b };
        let (a, b) = (stored(s, a, left)?, stored(s, b, right)?);
        let product = s.matmul(a, b)?;
        let kept = |&at: &usize| at / N % m >= m - rows && at % N >= N - width;
        let expected: Vec<_> = (0..whole.len()).filter(kept).map(|at| whole[at]).collect();
        prop_assert_eq!(bits(s, product)?, &*expected);

        // Fused with a value for each place along the last axis, and then with a single one.
        let product = s.matmul(a, b)?;
        let bias = random(&[if columns == 0 { rows } else { width }], 3);
        let (row, factor) = (s.bind(&bias, false)?, input(s, &[], &[3.0]));
        let fused = s.sub(row, product).and_then(|x| s.mul(x, factor))?;
        let pairs = expected.iter().zip(floats(&bias).into_iter().cycle());
        let expected = pairs.map(|(&sum, bias)| ((bias - f32::from_bits(sum)) * 3.0).to_bits());
        prop_assert_eq!(bits(s, fused)?, expected.collect::<Vec<_>>());
    }
}

#[test]
fn a_long_product_by_a_vector_is_right() -> Result<()> {
    let (s, [m, k]) = (&mut Session::new()?, [700, 1500]);
    let (a, v) = (random(&[m, k], 1), random(&[k], 2));
    let (rows, column) = (floats(&a), floats(&v));
    let dot = |row: &[f32]| {
        row.iter().zip(&column).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()
    };
    let expected: Vec<_> = rows.chunks(k).map(|row| dot(row) as f32).collect();
    let (a, v) = (s.bind(&a, false)?, s.bind(&v, false)?);
    let product = s.matmul(a, v)?;
    s.realize(product).and_then(|()| s.compute())?;
    assert_close(&read(s, product), &expected, 1e-5);
    Ok(())
}
