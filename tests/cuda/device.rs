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
