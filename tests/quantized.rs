//! Quantized tensors: their bytes against Python's `gguf`, and what they may be used for.

mod common;

use common::{assert_refused, floats, input, on_each_backend, random, read};
use serde_json::Value;
use tannin::DType::{F32, I32, Q4_0, Q4_K, Q8_0};
use tannin::{Array, DType, ErrorKind, Result, Session, Tensor};

fn fixture(case: &str, field: &str) -> Vec<u8> {
    let all: Value = serde_json::from_str(include_str!("fixtures/quantized_gguf.json")).unwrap();
    let hex = all[case][field].as_str().unwrap();
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn computed(s: &mut Session, root: Tensor) -> Result<Array> {
    let plan = s.plan(&[root])?;
    s.run(plan)?;
    s.value(root)
}

fn cast(s: &mut Session, array: &Array, dtype: DType) -> Result<Array> {
    let result = s.bind(array, false).and_then(|x| s.cast(x, dtype))?;
    computed(s, result)
}

#[test]
fn blocks_have_the_values_that_gguf_gives_them() {
    on_each_backend(|s| {
        for name in [
            "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k", "q2_k", "q3_k",
            "iq4_nl", "iq4_xs",
        ] {
            let (blocks, values) = (fixture(name, "blocks"), fixture(name, "values"));
            let array = Array::from_bytes(name.parse()?, &[values.len() / 4], &blocks)?;
            assert!(*cast(s, &array, F32)?.bytes()? == values, "{name}");
            assert!(array.is_close(&Array::from_bytes(F32, &array.shape(), &values)?, 0.0, 0.0)?);
        }
        Ok(())
    });
}

#[test]
fn floats_become_the_blocks_that_gguf_makes_of_them() {
    let values = fixture("quantized", "floats");
    on_each_backend(|s| {
        let array = Array::from_bytes(F32, &[values.len() / 128, 32], &values)?;
        for dtype in [Q8_0, Q4_0] {
            assert_eq!(*cast(s, &array, dtype)?.bytes()?, fixture("quantized", dtype.name()));
        }
        Ok(())
    });
}

#[test]
fn rounding_the_activations_costs_what_the_manual_says() -> Result<()> {
    let s = &mut Session::open("CPU")?;
    let w = cast(s, &random(&[96, 576], 1), Q4_0)?;
    let (exact, x) = (cast(s, &w, F32)?, s.bind(&random(&[9, 576], 2), false)?);
    let [found, expected] = [w, exact].map(|w| {
        let product = s.bind(&w, false).and_then(|w| s.linear(x, w)).unwrap();
        floats(&computed(s, product).unwrap())
    });
    let error: f32 = found.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
    let relative = (error / expected.iter().map(|b| b * b).sum::<f32>()).sqrt();
    assert!((0.004..0.007).contains(&relative), "{relative}");
    Ok(())
}

#[test]
fn a_row_has_the_same_bits_alone_as_among_others_that_are_not_finite() -> Result<()> {
    let s = &mut Session::open("CPU")?;
    let w = cast(s, &random(&[70, 64], 1), Q8_0).and_then(|w| s.bind(&w, false))?;
    let mut values = floats(&random(&[6, 64], 2));
    (values[3], values[2 * 64 + 40]) = (f32::NAN, f32::INFINITY);
    let (all, one) = (input(s, &[6, 64], &values), input(s, &[64], &values[64..128]));
    let [all, one] =
        [s.linear(all, w)?, s.linear(one, w)?].map(|y| floats(&computed(s, y).unwrap()));
    assert_eq!(all[70..140], one);
    for (row, values) in all.chunks(70).enumerate() {
        assert!(values.iter().all(|value| value.is_nan() == matches!(row, 0 | 2)), "row {row}");
    }
    Ok(())
}

#[test]
fn a_weight_that_a_product_has_packed_still_reads_and_writes_as_blocks() -> Result<()> {
    let s = &mut Session::open("CPU")?;
    let (old, new) = (cast(s, &random(&[70, 64], 1), Q4_0)?, cast(s, &random(&[70, 64], 2), Q4_0)?);
    let (w, x) = (s.weight(Q4_0, &[70, 64])?, s.bind(&random(&[64], 3), false)?);
    let (y, expected) = (s.linear(x, w)?, s.bind(&new, false).and_then(|new| s.linear(x, new))?);
    s.assign(w, &old)?;
    computed(s, y)?;
    assert_eq!(*s.value(w)?.bytes()?, *old.bytes()?);

    let second_blocks = s.slice(w, 1, 32..)?;
    let blocks = Vec::from_iter(old.bytes()?.chunks(36).flat_map(|row| &row[18..]).copied());
    assert_eq!(*s.value(second_blocks)?.bytes()?, blocks);

    s.assign(w, &new)?;
    computed(s, y).and(computed(s, expected))?;
    assert_eq!(read(s, y), read(s, expected));
    Ok(())
}

#[test]
fn whatever_would_break_up_a_block_is_refused() -> Result<()> {
    let s = &mut Session::open("CPU")?;
    assert_refused(Array::zeros(Q4_K, &[2, 576]), ErrorKind::Shape, &["q4_k", "256", "[2, 576]"]);
    assert_refused(s.weight(Q8_0, &[]), ErrorKind::Shape, &["q8_0", "32"]);
    assert_refused(Array::from_bytes(Q8_0, &[64], &[0; 64]), ErrorKind::Shape, &["68 bytes"]);

    let (w, x) = (s.input(Q8_0, &[64, 64])?, s.input(F32, &[64, 64])?);
    assert_refused(s.resize(w, &[64, 48]), ErrorKind::Shape, &["32"]);
    let views = [
        s.transpose(w, 0, 1),
        s.slice(w, 1, 16..48),
        s.slice(w, 1, ..16),
        s.slice_by(w, 1, .., 2),
        s.reshape(w, &[-1, 16]),
    ];
    for view in views {
        assert_refused(view, ErrorKind::DType, &["q8_0", "blocks of 32", "float32"]);
    }
    let (narrow, indices) = (s.slice(x, 1, ..48)?, s.input(I32, &[64])?);
    assert_refused(s.cast(narrow, Q4_0), ErrorKind::Shape, &["q4_0", "[64, 48]"]);
    assert_refused(s.cast(x, Q4_K), ErrorKind::DType, &["q4_k", "q8_0 or q4_0"]);
    assert_refused(s.copy_into(w, x), ErrorKind::DType, &["q8_0", "cannot write"]);
    assert_refused(s.set_rows(w, indices, x), ErrorKind::DType, &["q8_0", "cannot write"]);
    assert_refused(s.upload(w, &[0.0; 4096]), ErrorKind::DType, &["quantized", "bytes"]);
    Ok(())
}
