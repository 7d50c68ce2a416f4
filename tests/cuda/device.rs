//! What must hold on any device, real or not.

use std::thread;

use tannin::{Array, DType, Device, ErrorKind, Ffn, FfnOptions, Result, Session};

use super::Layer;
use super::c_calls::session_new;
use super::common::*;

#[test]
#[ignore = "needs a CUDA device or the stand-in; see docs/gpu.md"]
fn a_device_is_listed_and_opens_by_each_of_its_names() -> Result<()> {
    Session::open("cuda")?;
    assert_eq!(tannin::backend_names()[..3], ["CPU", "REF", "CUDA0"]);
    let Device { description, buffer_type, free_bytes, total_bytes, .. } = Device::named("cuda")?;
    assert!(description.contains("sm_") && !buffer_type.is_host());
    assert!(0 < free_bytes && free_bytes <= total_bytes);
    for name in ["CUDA0", "cuda:0", "Cuda", "gpu"] {
        assert_eq!(Session::open(name)?.backend_name(), "cuda");
        assert_eq!(tannin::backend_key(name).unwrap(), "cuda0");
    }
    assert_refused(Session::open("cuda:99"), ErrorKind::Backend, &["'cuda:99'", "CUDA0"]);
    assert_refused(buffer_type.allocate(1 << 50), ErrorKind::Memory, &["1125899906842624 bytes"]);
    Layer::on("cuda")?.check(5, 0)
}

#[test]
#[ignore = "needs a CUDA device or the stand-in; see docs/gpu.md"]
fn a_c_session_of_kind_1_takes_the_device_and_kind_0_does_not() {
    assert_eq!(session_new(1), ["cuda", ""]);
    assert_eq!(session_new(0), ["cpu", ""]);
}

#[test]
#[ignore = "needs a CUDA device or the stand-in; see docs/gpu.md"]
fn sessions_on_several_threads_capture_and_replay_side_by_side() {
    let devices: Vec<_> = tannin::backend_names().split_off(2);
    thread::scope(|threads| {
        for (seed, device) in (0..4).zip(devices.iter().cycle()) {
            threads.spawn(move || {
                for rows in 1..8 {
                    let mut layer = Layer::on(device).unwrap();
                    (0..4).for_each(|run| layer.check(rows, 10 * seed + run).unwrap());
                }
            });
        }
    });
}

#[test]
#[ignore = "needs a CUDA device or the stand-in; see docs/gpu.md"]
fn a_product_in_tf32_is_near_the_true_one() -> Result<()> {
    if !super::standin::run_in_child(&[("TANNIN_CUDA_TF32", "1".into())]) {
        assert_close(&Layer::on("cuda")?.run(256, 0)?, &Layer::on("REF")?.run(256, 0)?, 1e-3);
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device or the stand-in; see docs/gpu.md"]
fn results_that_are_held_keep_their_values_through_later_replays() -> Result<()> {
    let (w1, w2) = (random(&[24, 50], 1), random(&[50, 24], 2));
    let block = |name| Ffn::with_options(&w1, &w2, FfnOptions::default().backend(name));
    let (mut on_device, mut exact) = (block("cuda")?, block("REF")?);
    let mut held = std::collections::VecDeque::new();
    for seed in 0..30 {
        let h = random(&[3, 24], seed);
        held.push_back((on_device.forward(&h)?.out, exact.forward(&h)?.out));
        if held.len() > seed as usize / 5 {
            let (found, expected) = held.pop_front().unwrap();
            assert_close(&floats(&found), &floats(&expected), 1e-5);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device or the stand-in; see docs/gpu.md"]
fn a_bad_index_that_the_plan_computes_stops_all_later_writes() -> Result<()> {
    let s = &mut Session::open("cuda")?;
    let (at, one) = (s.input(DType::I32, &[2])?, s.scalar(1)?);
    let (cache, other) = (s.weight(DType::F32, &[3])?, s.weight(DType::F32, &[2])?);
    let (rows, next) = (input(s, &[2], &[7.0, 8.0]), s.add(at, one)?);
    let writes = [s.set_rows(cache, next, rows)?, s.copy_into(other, rows)?];
    s.set_name(writes[0], "remember")?;
    let plan = s.plan(&writes)?;

    // Launched, captured, and replayed.
    for _ in 0..3 {
        s.upload(at, &[0, 2])?;
        assert_refused(s.run(plan), ErrorKind::Argument, &["remember", "index 3, at position 1"]);
        assert_eq!([read(s, cache), read(s, other)].concat(), [0.0; 5]);
    }
    s.upload(at, &[1, -1]).and_then(|()| s.run(plan))?;
    assert_eq!([read(s, cache), read(s, other)].concat(), [8.0, 0.0, 7.0, 7.0, 8.0]);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device or the stand-in; see docs/gpu.md"]
fn a_small_write_is_not_read_back_after_a_plan_has_changed_it() -> Result<()> {
    let s = &mut Session::open("cuda")?;
    let w = s.weight(DType::F32, &[2])?;
    let doubled = s.add(w, w).and_then(|sum| s.copy_into(w, sum))?;
    s.realize(doubled)?;
    for value in [1.0, 2.0, 3.0] {
        s.assign(w, &Array::from_slice(&[2], &[value, -value])?).and_then(|()| s.compute())?;
        assert_eq!(read(s, w), [2.0 * value, -2.0 * value]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device or the stand-in; see docs/gpu.md"]
fn of_two_writes_in_one_kernel_the_one_that_overflows_is_blamed_and_writes_nothing() -> Result<()> {
    let s = &mut Session::open("cuda")?;
    let (at, rows) = (s.input(DType::I32, &[1])?, s.input(DType::F32, &[2, 1, 2])?);
    let (first, mut caches) = (s.weight(DType::F16, &[1, 2])?, Vec::new());
    // After this the index has been checked.
    let mut roots = vec![s.get_rows(first, at)?];
    for (row, name) in [(0, "keys"), (1, "values")] {
        let (cache, own) = (s.weight(DType::F16, &[1, 2])?, s.slice(rows, 0, row..=row)?);
        let own = s.reshape(own, &[1, 2]).and_then(|own| s.cast(own, DType::F16))?;
        s.set_name(own, name)?;
        roots.push(s.set_rows(cache, at, own)?);
        caches.push(cache);
    }
    let plan = s.plan(&roots)?;
    s.upload(at, &[0])?;
    for (given, name, kept) in
        [([1.0, 1e6, 3.0, 1e6], "keys", [0.0; 2]), ([1.0, 2.0, 3.0, 1e6], "values", [1.0, 2.0])]
    {
        s.upload::<f32>(rows, &given)?;
        assert_refused(s.run(plan), ErrorKind::DType, &[name, "float16 cannot hold"]);
        for (&cache, expected) in caches.iter().zip([kept, [0.0; 2]]) {
            assert_eq!(Vec::from_iter(s.value(cache)?.bytes()?.numbers()), expected);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device or the stand-in; see docs/gpu.md"]
fn a_row_by_quantized_weights_has_the_same_bits_among_up_to_sixteen() -> Result<()> {
    let all = floats(&random(&[16, 2080], 0));
    let first_row = |rows: usize| -> Result<_> {
        let s = &mut Session::open("cuda")?;
        let x = input(s, &[rows, 2080], &all[..rows * 2080]);
        let w = s.bind(&random(&[7, 2080], 1), false).and_then(|w| s.cast(w, DType::Q8_0))?;
        let y = s.linear(x, w)?;
        s.realize(y).and_then(|()| s.compute()).map(|()| read(s, y)[..7].to_vec())
    };
    for rows in [3, 8, 16] {
        assert_eq!(first_row(rows)?, first_row(1)?);
    }
    Ok(())
}
