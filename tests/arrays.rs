//! Values that belong to no session.

mod common;

use common::*;
use tannin::Bool;
use tannin::{Array, DType, ErrorKind, Random, Shape};

#[test]
fn an_array_keeps_its_values_shape_and_type() -> tannin::Result<()> {
    let array = Array::from_slice(&[2, 1], &[7, -8])?;
    assert_eq!(
        (array.dtype(), array.shape(), array.nbytes()),
        (DType::I32, Shape::new(&[2, 1])?, 8)
    );
    assert_eq!(array.to_vec::<i32>()?, [7, -8]);
    assert_eq!(floats(&Array::from_bytes(DType::F32, &[], &1.5f32.to_ne_bytes())?), [1.5]);
    assert_eq!(floats(&Array::zeros(DType::F32, &[3])?), [0.0; 3]);
    assert_refused(array.to_vec::<f32>(), ErrorKind::DType, &["int32"]);
    Ok(())
}

#[test]
fn numbers_of_other_types_are_converted_or_refused() -> tannin::Result<()> {
    assert_eq!(floats(&Array::from_numbers(DType::F32, &[2], [0u8, 255])?), [0.0, 255.0]);
    let sound = Array::from_numbers(DType::I32, &[1, 2], [i16::MIN, i16::MAX])?;
    assert_eq!(sound.to_vec::<i32>()?, [-32768, 32767]);
    let half = Array::from_numbers(DType::F16, &[2], [1u16, u16::MAX]);
    assert_refused(half, ErrorKind::DType, &["index 1", "65535", "float16"]);
    assert_refused(Array::from_numbers(DType::I32, &[1], [0.5]), ErrorKind::DType, &["0.5"]);
    assert_refused(Array::from_numbers(DType::F32, &[3], [1i8]), ErrorKind::Shape, &["3", "1"]);
    assert_refused(
        Array::from_numbers(DType::Q8_0, &[32], [1i8; 32]),
        ErrorKind::DType,
        &["convert that"],
    );
    Ok(())
}

#[test]
fn data_that_does_not_fit_is_refused() {
    assert_refused(Array::from_slice(&[2, 2], &[1.0f32; 3]), ErrorKind::Shape, &["4", "3"]);
    assert_refused(Array::from_bytes(DType::F32, &[2], &[0; 7]), ErrorKind::Shape, &["8", "7"]);
    assert_refused(Array::zeros(DType::F32, &[1 << 48]), ErrorKind::Memory, &["out of memory"]);
    assert_refused(Shape::from_signed(&[2, -1]), ErrorKind::Shape, &["[2, -1]"]);
    assert_refused("float8".parse::<DType>(), ErrorKind::DType, &["float8", "float32, int32"]);
    assert_refused(DType::from_code(99), ErrorKind::DType, &["99", "26 (int32)"]);
}

#[test]
fn random_values_have_the_moments_of_their_distributions() {
    let moments = |draw: fn(&mut Random) -> f32| {
        let mut random = Random::new(1);
        let values: Vec<f64> = (0..200_000).map(|_| draw(&mut random).into()).collect();
        [1, 2, 4].map(|power| (values.iter().map(|x| x.powi(power)).sum::<f64>() / 2e5) as f32)
    };
    assert_close(&moments(Random::uniform), &[1.0 / 2.0, 1.0 / 3.0, 1.0 / 5.0], 0.005);
    assert_close(&moments(Random::normal), &[0.0, 1.0, 3.0], 0.08);
}

#[test]
fn a_seed_gives_the_published_splitmix64_sequence() {
    let mut random = Random::new(0);
    for top_24_bits in [0xe220a8, 0x6e789e, 0x06c45d] {
        assert_eq!(random.uniform(), top_24_bits as f32 / 16_777_216.0);
    }
}

#[test]
fn a_mask_holds_bools_and_gives_its_indices() -> tannin::Result<()> {
    let mask = Array::from_slice(&[2, 2], &[true, false, false, true].map(Bool::from))?;
    assert_eq!((mask.dtype(), mask.to_vec::<i32>()?), (DType::Bool, vec![1, 0, 0, 1]));
    assert_eq!(mask.flat_nonzero()?.to_vec::<i32>()?, [0, 3]);
    Ok(())
}

#[test]
fn several_arrays_are_assigned_at_one_moment_or_not_at_all() -> tannin::Result<()> {
    let (a, b) = (Array::from_slice(&[1], &[1.0f32])?, Array::from_slice(&[1], &[2.0f32])?);
    let before = Array::snapshot_all(&[&a, &b])?;
    Array::assign_all(&[(&a, &b), (&b, &a)])?;
    let wide = Array::zeros(DType::F32, &[2])?;
    assert_refused(Array::assign_all(&[(&a, &b), (&b, &wide)]), ErrorKind::Shape, &["[2]"]);
    assert_eq!([&a, &b, &before[0], &before[1]].map(floats), [[2.0], [1.0], [1.0], [2.0]]);
    Ok(())
}
