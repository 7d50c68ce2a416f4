//! A device's names, its limits and its failures.
#![allow(unsafe_code)]

use std::process::Command;
use std::sync::Arc;
use std::{env, thread};

use wgpu::{Features, Limits};

use super::lesser;
use crate::backend::gpu::driver::Driver;
use crate::backend::gpu::tests::common::llama::{Llama, text, weight};
use crate::backend::gpu::tests::common::{
    assert_close, assert_refused, floats, input, random, read,
};
use crate::backend::gpu::tests::{is_small, strict};
use crate::backend::gpu::wgpu::Wgpu;
use crate::backend::gpu::wgpu::adapters::{self, API};
use crate::backend::{self, Backend};
use crate::catalogue::{Cases, cases, check_backend};
use crate::{Array, DType, Device, ErrorKind, Ffn, FfnOptions, Result, Session, Workspace};

/// `gelu(x wᵀ)` for some rows, and whether any step of it fell back.
fn layer(backend: &str, rows: usize) -> Result<(Vec<f32>, bool)> {
    let s = &mut Session::open(backend)?;
    let (x, w) = (weight(s, &[rows, 96], 0)?, weight(s, &[70, 96], 1)?);
    let y = s.linear(x, w).and_then(|y| s.gelu(y))?;
    let plan = s.plan(&[y])?;
    s.run(plan)?;
    Ok((read(s, y), s.summary(plan)?.fallbacks > 0))
}

fn check_layer(backend: &str) -> Result<()> {
    assert_close(&layer(backend, 5)?.0, &layer("REF", 5)?.0, 1e-5);
    Ok(())
}

/// The losses of a few steps of training, and then the logits of a prompt.
fn trained(backend: &str) -> Result<[Vec<f32>; 2]> {
    let mut model = Llama::new(backend, None)?;
    let (pass, loss) = model.training(70)?;
    let step = |_| model.run(&pass, &text()[..70], 0).map(|_| read(&mut model.session, loss)[0]);
    Ok([(0..4).map(step).collect::<Result<_>>()?, model.prompt(9)?])
}

fn check_training(backend: &str) -> Result<()> {
    let ([losses, logits], expected) = (trained(backend)?, trained("CPU")?);
    assert!(losses[3] < losses[0] - 0.5, "{losses:?}");
    assert_close(&losses, &expected[0], 1e-4);
    assert_close(&logits, &expected[1], 2e-3);
    Ok(())
}

/// Runs the test at hand in a new process, with one variable changed. False in that process.
fn run_in_child(variable: &str, value: &str) -> bool {
    if env::var_os("TANNIN_TEST_CHILD").is_some() {
        return false;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--ignored", "--exact", thread::current().name().unwrap()]);
    let output = child.env("TANNIN_TEST_CHILD", "1").env(variable, value).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}");
    true
}

macro_rules! on_a_device {
    ($(fn $test:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "needs a GPU or a software driver; see make test-wgpu"]
        fn $test() -> Result<()> $body
    )*};
}

on_a_device! {
    fn a_device_is_listed_and_opens_by_each_of_its_names() {
        let (kind, first) = (API.to_lowercase(), format!("{}0", API.to_uppercase()));
        Session::open(API)?;
        assert!(crate::backend_names().contains(&first));
        for name in [&first, &kind, &format!("{kind}:0")] {
            assert_eq!(Session::open(name)?.backend_name(), kind);
            assert_eq!(crate::backend_key(name), Some(first.to_lowercase()));
        }
        let Device { description, buffer_type, free_bytes, total_bytes, .. } = Device::named(API)?;
        let features = Wgpu::open(0)?.0.driver.connection.device.features();
        println!("{first} is {description}; subgroups: {}", features.contains(Features::SUBGROUP));
        assert!(!description.is_empty() && !buffer_type.is_host());
        assert!(0 < free_bytes && free_bytes <= total_bytes);
        assert_refused(Session::open(&format!("{kind}:99")), ErrorKind::Backend, &[&first]);
        let other = if kind == "metal" { "vulkan" } else { "metal" };
        assert_refused(Session::open(other), ErrorKind::Backend, &["Apple's systems"]);
        check_layer(API)
    }

    fn the_name_gpu_never_means_a_software_driver() {
        match Session::open("gpu") {
            Ok(own) => assert!(own.backend_name() == "cuda" || adapters::has_hardware()),
            refused => {
                assert!(!adapters::has_hardware());
                assert_refused(refused, ErrorKind::Backend, &["only a software driver"]);
            }
        }
        Ok(())
    }

    fn a_software_driver_is_not_listed_unasked() {
        if !run_in_child("TANNIN_SOFTWARE_GPU", "") && !adapters::has_hardware() {
            assert_refused(Session::open(API), ErrorKind::Backend, &["TANNIN_SOFTWARE_GPU=1"]);
        }
        Ok(())
    }

    fn wgpus_own_variable_hides_every_device() {
        if !run_in_child("WGPU_BACKEND", "none") {
            assert_refused(Session::open(API), ErrorKind::Backend, &["WGPU_BACKEND", "CPU, REF"]);
        }
        Ok(())
    }

    fn work_on_the_host_loads_no_driver() {
        if !cfg!(target_os = "linux") {
            println!("SKIPPED: only Linux lists the libraries of a process");
        } else if !run_in_child("TANNIN_SOFTWARE_GPU", "1") {
            let is_loaded =
                || std::fs::read_to_string("/proc/self/maps").unwrap().contains("libvulkan");
            check_layer("CPU")?;
            assert!(crate::backend_key(API).is_some() && !is_loaded());
            assert!(Session::open(API).is_ok() && is_loaded());
        }
        Ok(())
    }

    fn the_ffn_block_agrees_and_results_that_are_held_keep_their_values() {
        let (w1, w2) = (random(&[24, 50], 1), random(&[50, 24], 2));
        let block = |name| Ffn::with_options(&w1, &w2, FfnOptions::default().backend(name));
        let (mut on_device, mut exact) =
            (block(strict("ffn-alone", Wgpu::open(0)?))?, block("CPU")?);
        let mut held = Vec::new();
        for seed in 0..20 {
            let h = random(&[if seed < 15 { 3 } else { 40 }, 24], seed);
            held.push((on_device.forward(&h)?.out, exact.forward(&h)?.out));
        }
        held.iter()
            .for_each(|(found, expected)| assert_close(&floats(found), &floats(expected), 1e-5));
        Ok(())
    }

    fn a_transformer_trains_as_on_the_cpu_and_nothing_falls_back() {
        check_training(strict("training-alone", Wgpu::open(0)?))
    }

    fn a_function_keeps_its_recording_wherever_its_arguments_and_results_lie() {
        let backend = lesser(|own| own, Features::all());
        let device = &backend.0.driver;
        let (s, workspace) = (&mut Session::open(strict("recording", backend))?, Workspace::new());
        let x = s.input(DType::F32, &[3, 1])?;
        // More launches than one pass takes. The sums keep the additions apart.
        let y = (0..149).try_fold(x, |y, _| s.add(y, x).and_then(|y| s.sum(y, &[1], true)))?;
        let (function, mut held) = (s.function(&[x], &[y])?, Vec::new());
        let mut calls = |values: std::ops::Range<usize>| {
            for value in values {
                let argument = Array::from_slice(&[3, 1], &[value as f32; 3]).unwrap();
                held.extend(s.call(&function, &[argument], &workspace).unwrap());
            }
            device.recordings.load(std::sync::atomic::Ordering::Relaxed)
        };
        assert_eq!([calls(0..3), calls(3..20)], [3, 3]);
        for (value, result) in held.iter().enumerate() {
            assert_eq!(floats(result), [150.0 * value as f32; 3]);
        }
        Ok(())
    }

    fn a_chain_is_one_step_and_one_shader_whatever_its_constants_are() {
        let backend = lesser(|own| own, Features::all());
        let (device, name) = (&backend.0.driver, strict("one-shader", backend));
        for factor in [2.0, 3.0, -1.0] {
            let s = &mut Session::open(name)?;
            let (x, one) = (input(s, &[3], &[-1.0, 0.0, 0.5]), s.scalar(1.0)?);
            let y = s.scale(x, factor).and_then(|y| s.add(y, one)).and_then(|y| s.relu(y))?;
            let y = s.mul(y, x).and_then(|y| s.exp(y))?;
            s.realize(y).and_then(|()| s.compute())?;
            let expected = [-1.0, 0.0, 0.5f32].map(|x| ((x * factor + 1.0).max(0.0) * x).exp());
            assert_close(&read(s, y), &expected, 1e-6);
            assert_eq!(s.summary(None)?.steps.len(), 1);
        }
        let mut compiled = Vec::from_iter(device.pipelines.keys().iter().map(|own| own.shader().unwrap().name));
        compiled.sort_unstable();
        assert_eq!(compiled, ["chain", "end_pass"]);
        Ok(())
    }

    fn sessions_on_several_threads_run_side_by_side() {
        thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| (0..30).try_for_each(|_| check_layer(API)).unwrap());
            }
        });
        Ok(())
    }

    fn bytes_are_written_and_read_at_any_offset() {
        let backend = lesser(|own| Limits { max_buffer_size: 1024, ..own }, Features::all());
        let (buffer, mut expected) = (backend.buffer_type().allocate(5001)?, vec![0; 5001]);
        for (offset, size) in [(1, 2), (3, 2), (4, 4), (1022, 5), (7, 4000), (4999, 2), (2048, 0)] {
            let bytes = Vec::from_iter((0..size).map(|at| (offset + 7 * at) as u8));
            expected[offset..][..size].copy_from_slice(&bytes);
            buffer.set_bytes(offset, &bytes)?;
            let mut found = vec![0; 5000];
            buffer.get_bytes(1, &mut found)?;
            assert_eq!(found, expected[1..]);
        }
        Ok(())
    }

    fn a_model_trains_whose_arena_is_many_buffers_on_a_device_with_few_bindings() {
        let small = |own| Limits {
            max_buffer_size: 128 << 10,
            max_storage_buffer_binding_size: 64 << 10,
            max_storage_buffers_per_shader_stage: 9,
            ..own
        };
        check_training(strict("small-buffers", lesser(small, Features::empty())))
    }

    fn weights_in_one_allocation_may_lie_across_buffers() {
        let backend = lesser(|own| Limits { max_buffer_size: 64 << 10, ..own }, Features::all());
        let logits = |backend| {
            let mut model = Llama::new(backend, Some(DType::F16))?;
            assert!(model.session.allocate_weights(None)?.size() > 3 * (64 << 10));
            let (prompt, pass) = (model.prompt(40)?, model.pass(1)?);
            model.run(&pass, &text()[40..41], 40).map(|next| [prompt, next].concat())
        };
        assert_close(&logits(strict("split-weights", backend))?, &logits("CPU")?, 2e-3);
        Ok(())
    }

    fn chains_and_moves_are_exact_across_buffers() {
        let some = |c: &mut Cases| {
            cases::chain::cases(c);
            cases::shape::cases(c);
            cases::update::cases(c);
            c.0.retain(is_small);
        };
        let backend = lesser(|own| Limits { max_buffer_size: 2048, ..own }, Features::all());
        check_backend(some, Arc::new(backend));
        Ok(())
    }

    fn an_op_on_a_tensor_too_large_to_bind_falls_back_visibly() {
        let small = |own| Limits { max_storage_buffer_binding_size: 32 << 10, ..own };
        backend::register("small-bindings", lesser(small, Features::all()))?;
        for (rows, falls_back) in [(5, false), (100, true)] {
            let (found, fell_back) = layer("small-bindings", rows)?;
            assert_close(&found, &layer("REF", rows)?.0, 1e-5);
            assert_eq!(fell_back, falls_back);
        }
        Ok(())
    }

    fn a_bad_index_that_the_plan_computes_stops_all_later_writes() {
        let s = &mut Session::open(API)?;
        let (at, one) = (s.input(DType::I32, &[3])?, s.scalar(1)?);
        let (cache, other) = (s.weight(DType::F32, &[3])?, s.weight(DType::F32, &[3])?);
        let (rows, next) = (input(s, &[3], &[7.0, 8.0, 9.0]), s.add(at, one)?);
        let writes = [s.set_rows(cache, next, rows)?, s.copy_into(other, rows)?];
        let plan = s.plan(&writes)?;
        for _ in 0..3 {
            s.upload(at, &[0, 8, 2])?;
            assert_refused(s.run(plan), ErrorKind::Argument, &["index 9, at position 1"]);
            assert_eq!([read(s, cache), read(s, other)].concat(), [0.0; 6]);
        }
        s.upload(at, &[1, -1, 0]).and_then(|()| s.run(plan))?;
        assert_eq!([read(s, cache), read(s, other)].concat(), [8.0, 9.0, 7.0, 7.0, 8.0, 9.0]);
        Ok(())
    }

    fn a_long_loop_gives_the_right_sums_or_an_error() {
        let s = &mut Session::open(API)?;
        let ones = s.input(DType::I32, &[100_000])?;
        s.upload(ones, &vec![1; 100_000])?;
        let sums = s.cumsum(ones, 0)?;
        match s.realize(sums).and_then(|()| s.compute()) {
            Ok(()) => assert_eq!(s.value(sums)?.to_vec::<i32>()?, Vec::from_iter(1..=100_000)),
            refused => assert_refused(refused, ErrorKind::Backend, &["cut a long loop short"]),
        }
        check_layer(API)
    }

    fn want_of_memory_is_an_error_that_the_device_survives() {
        let Device { buffer_type, total_bytes, .. } = Device::named(API)?;
        for size in [total_bytes as usize + 1, 1 << 50] {
            let phrases = [&format!("allocate {size} bytes"), "out of memory"];
            assert_refused(buffer_type.allocate(size), ErrorKind::Memory, &phrases);
        }
        check_layer(API)
    }

    fn wgpus_errors_and_panics_become_errors_that_the_device_survives() {
        let backend = lesser(|own| own, Features::all());
        let device = &backend.0.driver;
        let useless = || Ok(device.connection.buffer(4, wgpu::BufferUsages::empty()));
        assert_refused(device.enter(useless), ErrorKind::Backend, &["could not", "usage"]);
        let beyond = || device.connection.readable(4).map(|own| own.slice(..8).size());
        assert_refused(device.enter(beyond), ErrorKind::Internal, &["out of range"]);
        check_layer(strict("survivor", backend))
    }

    fn a_lost_device_says_so_from_then_on() {
        // It is destroyed, it reports an error that no call has asked for, or it drops some work.
        type Spoil = fn(&Wgpu);
        let ways: [(_, _, Spoil); 3] = [
            ("destroyed", "Destroyed", |own| own.0.driver.connection.device.destroy()),
            ("astray", "usage", |own| {
                _ = own.0.driver.connection.buffer(4, wgpu::BufferUsages::empty())
            }),
            ("forgetful", "did not finish", |own| {
                let fault =
                    crate::backend::gpu::driver::lock(&own.0.idle_queues)[0].fault_address();
                // SAFETY: the record has this many bytes, and no run is using it.
                unsafe { own.0.driver.zero(fault, crate::backend::gpu::queue::FAULT_BYTES) }
                    .unwrap();
            }),
        ];
        for (name, reason, spoil) in ways {
            let backend = lesser(|own| own, Features::all());
            let (same, s) = (Wgpu(backend.0), &mut Session::open(strict(name, backend))?);
            let y = weight(s, &[5], 0).and_then(|x| s.neg(x))?;
            s.realize(y).and_then(|()| s.compute())?;
            spoil(&same);
            for _ in 0..2 {
                assert_refused(
                    s.compute(),
                    ErrorKind::Backend,
                    &["lost", reason, "process restarts"],
                );
            }
            assert_refused(same.buffer_type().allocate(4), ErrorKind::Backend, &["lost"]);
        }
        check_layer(API)
    }

    fn a_forked_child_gets_an_error_from_the_gpu_and_keeps_the_cpu() {
        let mut model = Llama::new(API, None)?;
        let pass = model.pass(3)?;
        let run = |model: &mut Llama| model.run(&pass, &text()[..3], 0);
        let expected = run(&mut model).and_then(|_| run(&mut model))?;
        // SAFETY: the child ends without unwinding further.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                assert_refused(run(&mut model), ErrorKind::Backend, &["forked"]);
                drop(model);
                assert_refused(Session::open(API), ErrorKind::Backend, &["forked", "CPU, REF"]);
                check_layer("CPU").unwrap();
            }));
            // SAFETY: it ends the process.
            unsafe { libc::_exit(outcome.is_err().into()) };
        }
        let mut status = -1;
        // SAFETY: it writes the status.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!((status, run(&mut model)?), (0, expected));
        Ok(())
    }
}
