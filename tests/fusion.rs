//! Chains of elementwise ops that change type, or that can fail, are one step too. So is a
//! quantized product with what surrounds it in a decoder.

mod common;

use common::*;
use tannin::{DType, ErrorKind, Result, Session, Tensor};

/// More than one block, and enough for a second thread.
const LEN: usize = 40_001;

/// `x` cut to an integer, squared, taken through float16 and bfloat16, and doubled.
fn chain(s: &mut Session, x: Tensor) -> Result<[Tensor; 2]> {
    let whole = s.cast(x, DType::I32)?;
    let square = s.mul(whole, whole)?;
    let half = s.cast(square, DType::F16)?;
    let coarse = s.cast(half, DType::BF16)?;
    for (tensor, name) in [(whole, "whole"), (square, "square"), (half, "half")] {
        s.set_name(tensor, name)?;
    }
    Ok([half, s.add(coarse, coarse)?])
}

#[test]
fn casts_and_integer_ops_are_one_step_that_stores_a_narrow_pin() -> Result<()> {
    let s = &mut Session::new()?;
    let x = input(s, &[LEN], &Vec::from_iter((0..LEN).map(|at| (at % 13) as f32 + 0.75)));
    let [half, root] = chain(s, x)?;
    s.set_output(half)?;
    s.realize(root)?;
    s.compute()?;

    assert_eq!(s.summary(None)?.steps.len(), 1);
    let squares = || (0..LEN).map(|at| (at % 13 * (at % 13)) as f32);
    assert_eq!(
        s.value(half)?.to_vec::<tannin::f16>()?,
        Vec::from_iter(squares().map(tannin::f16::from_f32))
    );
    assert_eq!(read(s, root), Vec::from_iter(squares().map(|square| 2.0 * square)));
    Ok(())
}

#[test]
fn an_error_names_the_first_op_that_fails_anywhere() -> Result<()> {
    // The first value fails at a later op than the last does.
    for (last, phrases) in [
        (1.0, ["half", "float16 cannot hold"]),
        (50_000.0, ["square", "does not fit int32"]),
        (3e9, ["whole", "int32 cannot hold"]),
    ] {
        let (s, mut values) = (&mut Session::new()?, vec![1.0; LEN]);
        (values[0], values[LEN - 1]) = (300.0, last);
        let x = input(s, &[LEN], &values);
        let [_, root] = chain(s, x)?;
        s.realize(root)?;
        assert_refused(s.compute(), ErrorKind::DType, &phrases);
    }
    Ok(())
}

#[test]
fn a_decoders_norms_gate_and_ropes_join_its_products() -> Result<()> {
    let s = &mut Session::new()?;
    let (root, _) = decoder::layer(s, 1, 0.5)?;
    s.realize(root)?;
    s.compute()?;
    assert_eq!(
        Vec::from_iter(s.summary(None)?.steps.into_iter().map(|step| step.ops)),
        [
            "rms_norm+matmul+rope+rope+cast",
            "set_rows",
            "cast",
            "set_rows",
            "attention",
            "matmul+add",
            "rms_norm+matmul+silu+matmul+mul",
            "matmul+add",
        ]
    );
    // Each value is 32, so attention adds 512. The gate and what it multiplies are both 16.
    let expected = 1.0 + 512.0 + 16.0 * 16.0 * 16.0;
    assert!(read(s, root).iter().all(|y| (y / expected - 1.0).abs() < 2e-3));
    Ok(())
}

#[test]
fn keys_that_overflow_in_a_products_step_leave_the_cache_as_it_was() -> Result<()> {
    for tokens in [1, 70] {
        let s = &mut Session::new()?;
        let (root, keys) = decoder::layer(s, tokens, 2000.0)?;
        s.realize(root)?;
        assert_refused(s.compute(), ErrorKind::DType, &["rope", "float16 cannot hold"]);
        assert!(keys.bytes()?.iter().all(|&byte| byte == 0));
    }
    Ok(())
}
