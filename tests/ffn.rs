//! The FFN block, against PyTorch and against the reference back end.

mod common;

use common::*;
use tannin::{Array, DType, ErrorKind, Ffn, FfnOptions, FfnWeights};

fn pytorch(name: &str) -> Array {
    let all: serde_json::Value =
        serde_json::from_str(include_str!("fixtures/ffn_pytorch.json")).unwrap();
    let shape: Vec<usize> = serde_json::from_value(all[name]["shape"].clone()).unwrap();
    let values: Vec<f32> = serde_json::from_value(all[name]["values"].clone()).unwrap();
    Array::from_slice(&shape, &values).unwrap()
}

fn ffn([w1, w2, b1, b2]: &[Array; 4], backend: &str) -> tannin::Result<Ffn> {
    Ffn::with_options(w1, w2, FfnOptions::default().b1(b1).b2(b2).backend(backend))
}

fn weights(d_model: usize, d_ff: usize) -> [Array; 4] {
    [
        random(&[d_model, d_ff], 1),
        random(&[d_ff, d_model], 2),
        random(&[d_ff], 3),
        random(&[d_model], 4),
    ]
}

#[test]
fn all_three_results_match_pytorch() {
    for backend in &tannin::backend_names() {
        let mut block = ffn(&["w1", "w2", "b1", "b2"].map(pytorch), backend).unwrap();
        let result = block.forward(&pytorch("h")).unwrap();
        for (value, name) in [(result.pre, "pre"), (result.hidden, "hidden"), (result.out, "out")] {
            assert_eq!(value.shape(), pytorch(name).shape());
            assert_close(&floats(&value), &floats(&pytorch(name)), 1e-5);
        }
    }
}

#[test]
fn the_gradients_of_an_earlier_forward_match_pytorch() -> tannin::Result<()> {
    for backend in &tannin::backend_names() {
        let mut block = ffn(&weights(10, 19), backend)?;
        let [w1, w2, b1, b2] = ["w1", "w2", "b1", "b2"].map(pytorch);
        block.assign(FfnWeights::default().w1(&w1).w2(&w2).b1(&b1).b2(&b2))?;
        let batched = |name| Array::from_slice(&[7, 1, 10], &floats(&pytorch(name)));
        let h = batched("h")?;
        let result = block.forward(&h)?;
        h.assign(&random(&[7, 1, 10], 5))?;
        block.forward(&random(&[2, 10], 6))?;

        let d = block.backward(&result, &batched("d_out")?)?;
        assert_eq!([d.h.shape(), d.w1.shape(), d.w2.shape()], [h.shape(), w1.shape(), w2.shape()]);
        let found = [d.h, d.w1, d.b1.unwrap(), d.w2, d.b2.unwrap()];
        for (value, name) in found.iter().zip(["d_h", "d_w1", "d_b1", "d_w2", "d_b2"]) {
            assert_close(&floats(value), &floats(&pytorch(name)), 2e-5);
        }
    }
    Ok(())
}

#[test]
fn a_backward_refuses_a_result_that_is_stale_or_foreign() -> tannin::Result<()> {
    let ([w1, w2, b1, _], h) = (weights(4, 6), random(&[4], 5));
    let [mut block, mut other] = [Ffn::new(&w1, &w2)?, Ffn::new(&w1, &w2)?];
    let result = block.forward(&h)?;
    assert_refused(other.backward(&result, &h), ErrorKind::Handle, &["another block's"]);
    assert_refused(block.backward(&result, &b1), ErrorKind::Shape, &["d_out", "[4]", "[6]"]);
    let new = FfnWeights::default().w1(&w1);
    assert_refused(block.assign(new.b1(&b1)), ErrorKind::Argument, &["without b1"]);
    assert_refused(block.assign(new.w2(&w1)), ErrorKind::Shape, &["w2"]);
    assert!(block.backward(&result, &h)?.b1.is_none());
    block.assign(new)?;
    assert_refused(block.backward(&result, &h), ErrorKind::State, &["were replaced"]);
    Ok(())
}

#[test]
fn a_backward_on_a_device_moves_only_the_gradient_that_it_is_given() -> tannin::Result<()> {
    let device = device::TestDevice::supporting(|_| true);
    tannin::backend::register("TRAINER", device.clone())?;
    let mut block = ffn(&weights(4, 6), "TRAINER")?;
    let result = block.forward(&random(&[3, 4], 5))?;
    device.card.take_transfers();
    block.backward(&result, &random(&[3, 4], 6))?;
    assert_eq!(device.card.take_transfers(), [1, 0]);
    Ok(())
}

#[test]
fn a_block_with_a_residual_matches_pytorch() {
    on_each_backend(|s| {
        let [h, w1, b1, w2, b2] =
            ["h", "w1", "b1", "w2", "b2"].map(pytorch).map(|a| input(s, &a.shape(), &floats(&a)));
        let pre = s.matmul(h, w1).and_then(|x| s.add(x, b1))?;
        let out = s.gelu(pre).and_then(|x| s.matmul(x, w2)).and_then(|x| s.add(x, b2))?;
        let root = s.add(h, out)?;
        s.realize(root)?;
        s.compute()?;
        assert_close(&read(s, root), &floats(&pytorch("with_residual")), 1e-5);
        Ok(())
    });
}

#[test]
fn any_shape_of_h_works_and_a_known_one_is_a_hit() {
    let weights = weights(200, 1100);
    let [mut cpu, mut reference] = ["cpu", "ref"].map(|backend| ffn(&weights, backend).unwrap());
    let shapes: [&[usize]; 8] =
        [&[37, 200], &[1, 200], &[37, 200], &[0, 200], &[200], &[2, 3, 200], &[1, 200], &[1, 200]];
    for (seed, shape) in shapes.into_iter().enumerate() {
        let h = random(shape, seed as u64);
        let (ours, exact) = (cpu.forward(&h).unwrap(), reference.forward(&h).unwrap());
        assert_eq!(*ours.out.shape(), *shape);
        assert_close(&floats(&ours.pre), &floats(&exact.pre), 1e-5);
        assert_close(&floats(&ours.hidden), &floats(&exact.hidden), 1e-5);
        assert_close(&floats(&ours.out), &floats(&exact.out), 1e-5);
    }
    let stats = cpu.stats();
    assert_eq!((stats.hits, stats.misses, stats.plans), (3, 5, 5));
}

#[test]
fn results_outlive_later_forwards_and_the_block_itself() {
    let mut block = ffn(&weights(8, 24), "cpu").unwrap();
    let kept: Vec<_> = (0..100)
        .map(|seed| block.forward(&random(&[1 + seed as usize % 3, 8], seed)).unwrap())
        .map(|result| ([&result.pre, &result.hidden, &result.out].map(floats), result))
        .collect();
    drop(block);
    for (at_first, result) in kept {
        assert_eq!([&result.pre, &result.hidden, &result.out].map(floats), at_first);
    }
}

#[test]
fn the_memory_of_large_results_is_used_again_but_not_for_small_ones() {
    // No other test has results near this size, though all share the allocator.
    let (mut block, h) = (ffn(&weights(2, 24), "cpu").unwrap(), random(&[30_000, 2], 0));
    let address = |array: &Array| array.with_bytes(|bytes| bytes.as_ptr()).unwrap();
    let mut addresses = std::collections::HashSet::new();
    // Each takes the place that the system would give to a new mapping.
    let mut fillers = Vec::new();
    for _ in 0..20 {
        let result = block.forward(&h).unwrap();
        addresses.extend([&result.pre, &result.hidden].map(address));
        drop(result);
        fillers.push(Array::zeros(DType::F32, &[30_000, 24]).unwrap());
    }
    assert!(addresses.len() < 10, "{} blocks were used", addresses.len());
    assert!(!addresses.contains(&address(&block.forward(&random(&[1, 2], 0)).unwrap().pre)));

    let stats = block.stats();
    assert_eq!(stats.bytes - stats.arena_bytes, 4 * (2 * 2 * 24 + 24 + 2));
}

#[test]
fn bad_weights_and_inputs_are_named_and_change_nothing() {
    let good = weights(4, 6);
    let with = |index: usize, array: Array| {
        let mut weights = good.clone();
        weights[index] = array;
        ffn(&weights, "cpu")
    };
    assert_refused(with(1, random(&[4, 6], 0)), ErrorKind::Shape, &["w1 [4, 6]", "w2 [4, 6]"]);
    assert_refused(with(1, random(&[6, 5], 0)), ErrorKind::Shape, &["w2 [6, 5]"]);
    assert_refused(with(0, random(&[24], 0)), ErrorKind::Shape, &["w1 [24]"]);
    assert_refused(with(2, random(&[1], 0)), ErrorKind::Shape, &["b1", "[6]", "[1]"]);
    let integers = |shape| Array::zeros(DType::I32, shape).unwrap();
    assert_refused(with(3, integers(&[4])), ErrorKind::DType, &["b2", "int32"]);
    assert_refused(ffn(&good, "tpu"), ErrorKind::Backend, &["tpu", "CPU, REF"]);

    let (mut block, h) = (ffn(&good, "cpu").unwrap(), random(&[2, 4], 0));
    let before = floats(&block.forward(&h).unwrap().out);
    assert_refused(block.forward(&random(&[2, 5], 0)), ErrorKind::Shape, &["[2, 5]", "[T, 4]"]);
    assert_refused(block.forward(&random(&[], 0)), ErrorKind::Shape, &["[T, 4]"]);
    assert_refused(block.forward(&integers(&[3, 4])), ErrorKind::DType, &["h", "int32"]);
    assert_eq!(floats(&block.forward(&h).unwrap().out), before);
    assert_eq!(block.stats().misses, 1);
}

#[test]
fn a_backward_refuses_values_that_were_written_after_their_forward() -> tannin::Result<()> {
    let mut ffn = Ffn::new(&random(&[2, 3], 1), &random(&[3, 2], 2))?;
    let (h, d_out) = (random(&[1, 2], 3), random(&[1, 2], 4));
    let [written, mut replaced, kept] = [(); 3].map(|()| ffn.forward(&h).unwrap());
    let expected = floats(&ffn.backward(&kept, &d_out)?.w1);

    written.pre.assign(&random(&[1, 3], 5))?;
    replaced.hidden = random(&[1, 3], 5);
    for (result, name) in [(written, "pre"), (replaced, "hidden")] {
        assert_refused(
            ffn.backward(&result, &d_out),
            tannin::ErrorKind::State,
            &[name, "forward again"],
        );
    }
    // The input is kept as it was, and nothing reads the output.
    h.assign(&d_out).and(kept.out.assign(&d_out))?;
    assert_eq!(floats(&ffn.backward(&kept, &d_out)?.w1), expected);
    Ok(())
}
