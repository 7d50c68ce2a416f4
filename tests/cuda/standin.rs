//! The controls of the stand-in driver, and a process for each test that uses them.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, mem, thread};

/// Declares tests that each run in a process of their own, with these variables set.
macro_rules! isolated {
    ($($(#[env($($name:literal = $value:expr),*)])? fn $test:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "needs the stand-in driver; see docs/gpu.md"]
        fn $test() -> tannin::Result<()> {
            match $crate::standin::run_in_child(&[$($(($name, $value.into())),*)?]) {
                true => Ok(()),
                false => $body,
            }
        }
    )*};
}
pub(crate) use isolated;

/// Runs the test at hand in a new process, which must pass and print nothing. False in that process.
pub fn run_in_child(variables: &[(&str, PathBuf)]) -> bool {
    if env::var_os("TANNIN_TEST_CHILD").is_some() {
        return false;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--ignored", "--nocapture", "--exact", thread::current().name().unwrap()]);
    child.env("TANNIN_TEST_CHILD", "1").env("STANDIN_VERBOSE", "1").env_remove("STANDIN_DEVICES");
    let output = child.envs(variables.iter().cloned()).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(out.contains("1 passed") && errors.is_empty(), "{out}{errors}");
    // Past the harness, which would keep it.
    for skip in out.lines().filter(|line| line.contains("SKIPPED")) {
        std::io::stderr().write_all(format!("{skip}\n").as_bytes()).unwrap();
    }
    true
}

/// The stand-in's libraries.
const FILES: [&str; 3] = ["libcuda.so.1", "libnvrtc.so.13", "libcublas.so.13"];

/// A folder of links, each with its name and its target.
fn folder<'a>(name: &str, links: impl Iterator<Item = (&'a str, PathBuf)>) -> PathBuf {
    let folder = PathBuf::from(env::var_os("TANNIN_STANDIN").unwrap()).join(name);
    fs::create_dir_all(&folder).unwrap();
    for (file, target) in links {
        // It is there already after an earlier run.
        let _ = std::os::unix::fs::symlink(target, folder.join(file));
    }
    folder
}

/// A folder with all of the stand-in's libraries but one.
pub fn without(missing: &str) -> PathBuf {
    let kept = FILES.into_iter().filter(|file| !file.starts_with(&format!("lib{missing}.")));
    folder(&format!("lacking-{missing}"), kept.map(|file| (file, "../libstandin.so".into())))
}

/// A folder with all of them, and under their unversioned names a library of no use.
pub fn with_decoys() -> PathBuf {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap();
    let decoys = ["libcuda.so", "libnvrtc.so", "libcublas.so"].map(|file| (file, libc.into()));
    folder("decoys", FILES.map(|file| (file, "../libstandin.so".into())).into_iter().chain(decoys))
}

/// # Safety
/// `F` must be the function's type.
pub unsafe fn function<F>(name: &CStr) -> F {
    // SAFETY: the caller's promise. The library is never closed.
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let found = libc::dlsym(library, name.as_ptr());
        assert!(!library.is_null() && !found.is_null(), "there is no stand-in");
        mem::transmute_copy(&found)
    }
}

pub fn count(name: &CStr) -> u64 {
    // SAFETY: this is its type.
    unsafe { function::<extern "C" fn(*const c_char) -> u64>(c"standin_count")(name.as_ptr()) }
}

/// By how much `work` moves each of these counters.
pub fn counted<const N: usize>(
    names: [&CStr; N],
    work: impl FnOnce() -> tannin::Result<()>,
) -> [u64; N] {
    let before = names.map(count);
    work().unwrap();
    std::array::from_fn(|at| count(names[at]) - before[at])
}

pub fn control(name: &CStr, value: c_int) {
    // SAFETY: every control that is not a counter has this type.
    unsafe { function::<extern "C" fn(c_int)>(name)(value) }
}
