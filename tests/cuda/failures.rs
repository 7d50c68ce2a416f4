//! Machines and devices that let the back end down. Nothing may be printed in any of these.
#![allow(unsafe_code)]

use std::env;
use std::ffi::{c_int, c_void};

use tannin::{Device, ErrorKind, Result, Session};

use super::Layer;
use super::c_calls::session_new;
use super::common::*;
use super::standin::{control, count, function, isolated, with_decoys, without};

fn check_absent(reason: &str) -> Result<()> {
    assert_refused(Session::open("cuda:0"), ErrorKind::Backend, &[reason, "use one of CPU, REF"]);
    assert_eq!(tannin::devices()?.len(), 2);
    let [fallback, why] = session_new(1);
    assert!(fallback == "cpu" && why.contains(reason), "{fallback}: {why}");
    Layer::on("CPU")?.check(5, 0)
}

/// As [`check_absent`], unless this machine has NVIDIA's own library to fall back on.
fn check_missing(library: &str, reason: &str) -> Result<()> {
    let installed = std::process::Command::new("/sbin/ldconfig").arg("-p").output().unwrap().stdout;
    if String::from_utf8_lossy(&installed).contains(&format!("lib{library}.so")) {
        println!("SKIPPED: lib{library} is installed, so it cannot be missing");
        return Ok(());
    }
    check_absent(reason)
}

isolated! {
    #[env("LD_LIBRARY_PATH" = without("cuda"))]
    fn without_a_driver_there_is_the_cpu() {
        check_missing("cuda", "driver (libcuda.so.1) was not found")
    }

    #[env("LD_LIBRARY_PATH" = without("cublas"))]
    fn a_missing_cublas_is_named() {
        check_missing("cublas", "cuBLAS (libcublas.so.12 or .13) was not found")
    }

    #[env("LD_LIBRARY_PATH" = without("nvrtc"))]
    fn a_missing_nvrtc_is_named() {
        check_missing("nvrtc", "NVRTC (libnvrtc.so.12 or .13) was not found")
    }

    #[env("LD_LIBRARY_PATH" = with_decoys())]
    fn an_unversioned_library_does_not_hide_a_versioned_one() {
        Layer::on("cuda")?.check(20, 0)
    }

    #[env("STANDIN_DEVICES" = "0")]
    fn a_driver_without_devices_says_so() {
        check_absent("finds no device")
    }

    #[env("STANDIN_DRIVER_VERSION" = "12080")]
    fn libraries_that_are_too_new_for_the_driver_are_refused_at_once() {
        check_absent("NVRTC is from CUDA 13, and the driver only from 12 (/")
    }

    #[env("STANDIN_CUBLAS_VERSION" = "11")]
    fn a_cublas_that_is_too_old_is_named_with_its_path() {
        check_absent(&format!("cuBLAS is from CUDA 11 ({}/lib", env::var("TANNIN_STANDIN").unwrap()))
    }

    #[env("STANDIN_VERBOSE" = "0")]
    fn a_run_whose_capture_is_spoilt_is_launched_and_captured_later() {
        let mut layer = Layer::on("cuda")?;
        control(c"standin_spoil_captures", 2);
        (0..6).try_for_each(|seed| layer.check(20, seed))?;
        assert_eq!([c"captures", c"graph_launches"].map(count), [3, 3]);
        Ok(())
    }

    #[env("TANNIN_CUDA_TF32" = "yes")]
    fn a_bad_setting_is_named() {
        assert_refused(Session::open("cuda"), ErrorKind::Backend, &["TANNIN_CUDA_TF32 is 'yes'"]);
        Ok(())
    }

    #[env("STANDIN_VERBOSE" = "0")]
    fn whichever_allocation_fails_the_session_goes_on() {
        let mut refusals = 0;
        for after in 0..8 {
            // This also gives the driver whatever memory was kept.
            assert!(Device::named("cuda")?.buffer_type.allocate(1 << 40).is_err());
            assert_eq!(count(c"live_allocations"), if after > 0 { 2 } else { 0 });
            control(c"standin_fail_allocation", after);
            let mut refused = |error: tannin::Error| {
                assert_eq!(error.kind(), ErrorKind::Memory, "{error}");
                assert!(error.to_string().contains("could not allocate"), "{error}");
                refusals += 1;
            };
            let mut layer = Layer::on("cuda").map_err(&mut refused).or_else(|()| Layer::on("cuda"))?;
            layer.run(5, 0).err().map(refused);
            control(c"standin_fail_allocation", -1);
            (0..3).try_for_each(|seed| layer.check(5, seed))?;
        }
        assert!(refusals >= 4, "only {refusals} allocations failed");
        assert_eq!(count(c"refusals"), 0);
        Ok(())
    }

    #[env("STANDIN_VERBOSE" = "0")]
    fn a_device_that_has_failed_for_good_says_so_and_the_other_works() {
        let mut layer = Layer::on("cuda:0")?;
        layer.check(5, 0)?;
        control(c"standin_poison", 0);
        for _ in 0..2 {
            assert_refused(layer.session.compute(), ErrorKind::Backend, &["the process restarts"]);
        }
        drop(layer);
        Layer::on("cuda:1")?.check(5, 0)
    }

    fn a_forked_child_gets_an_error_from_cuda_and_keeps_the_cpu() {
        let mut layer = Layer::on("cuda")?;
        (0..3).try_for_each(|seed| layer.check(5, seed))?;
        // SAFETY: no other thread is at work, and the child ends without unwinding further.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                assert_refused(layer.run(5, 0), ErrorKind::Backend, &["forked"]);
                assert_refused(layer.session.compute(), ErrorKind::Backend, &["forked"]);
                drop(layer);
                check_absent("forked").unwrap();
            }));
            // SAFETY: it ends the process.
            unsafe { libc::_exit(outcome.is_err().into()) };
        }
        let mut status = -1;
        // SAFETY: it writes the status.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        layer.check(5, 9)
    }

    fn the_hosts_thread_is_left_without_our_context() {
        Layer::on("cuda")?.check(5, 0)?;
        let mut context = std::ptr::dangling_mut();
        // SAFETY: this is its type.
        let ask: extern "C" fn(&mut *mut c_void) -> c_int = unsafe { function(c"cuCtxGetCurrent") };
        assert_eq!((ask(&mut context), context), (0, std::ptr::null_mut()));
        Ok(())
    }
}
