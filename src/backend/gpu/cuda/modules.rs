//! The kernels' source, compiled by NVRTC for each device when it is first needed.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};

use cudarc::driver::sys::{CUfunction, CUmodule};
use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};

use super::api;
use super::device::Handle;
use super::status::{Status, fetch};
use crate::backend::gpu::compiled::Compiled;
use crate::backend::gpu::script::{Kernel, Module};
use crate::error::{Result, error};

/// A file of the folder `kernels`.
#[derive(Clone, Copy)]
struct Source {
    name: &'static CStr,
    text: &'static CStr,
}

const fn terminated(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("a kernel's source has a NUL in it"),
    }
}

macro_rules! source {
    ($name:expr) => {
        Source {
            name: terminated(concat!($name, "\0")),
            text: terminated(concat!(include_str!(concat!("kernels/", $name)), "\0")),
        }
    };
}

macro_rules! modules {
    ($($name:literal $([$($macro:ident),*])?,)*) => {
        /// Each module's name, its source, and the macros that its values define.
        static MODULES: &[(&str, Source, &[&str])] =
            &[$(($name, source!(concat!($name, ".cu")), &[$($(stringify!($macro)),*)?])),*];
    };
}

modules! {
    "attention" [EACH, STRETCHES],
    "attention_backward" [EACH, STRETCHES],
    "cache",
    "chain",
    "conv",
    "decode" [DTYPE, LANES],
    "elementwise",
    "expand" [DTYPE],
    "gemv" [DTYPE, ROWS],
    "indexing",
    "linalg",
    "loss",
    "norm",
    "positions",
    "reduce",
    "routed",
    "shape",
    "sort",
    "split",
    "update",
}

/// Each module, with the values that make the most of its registers and shared memory.
#[cfg(test)]
pub fn all() -> impl Iterator<Item = Module> {
    MODULES.iter().map(|&(name, _, macros)| match macros {
        ["EACH", _] => Module::named(name).with([4, 2]),
        ["DTYPE"] => Module::named(name).with([8]),
        _ => Module::named(name).with([0, 8]),
    })
}

static HEADERS: [Source; 15] = [
    source!("blocks.cuh"),
    source!("chunks.cuh"),
    source!("epilogue.cuh"),
    source!("halves.cuh"),
    source!("math.cuh"),
    source!("moments.cuh"),
    source!("move.cuh"),
    source!("rope.cuh"),
    source!("rounding.cuh"),
    source!("scores.cuh"),
    source!("shares.cuh"),
    source!("threads.cuh"),
    source!("tiles.cuh"),
    source!("view.cuh"),
    source!("visible.cuh"),
];

/// What one device has loaded, by file and macros.
pub type Modules = Compiled<Module, Handle<CUmodule>>;

/// The device, which has this `architecture`, must be current.
pub fn function(all: &Modules, (module, name): Kernel, architecture: i32) -> Result<CUfunction> {
    let Handle(module) = all.get(&module, || {
        let image = compile(module, architecture)?;
        // SAFETY: the image is a whole cubin, or PTX with its NUL. It writes the module.
        let loaded = unsafe {
            fetch("load its kernels", |to| api::cuModuleLoadData(to, image.as_ptr().cast()))
        };
        loaded.map(Handle).map_err(|error| error.within(nvrtc()))
    })?;
    // SAFETY: it writes the function.
    unsafe { fetch("find a kernel", |to| api::cuModuleGetFunction(to, module, name.as_ptr())) }
}

/// Machine code if this NVRTC knows the architecture, since a driver refuses PTX that is newer than
/// itself. Otherwise PTX for the nearest one below. It is in words, to be aligned as ELF wants.
pub fn compile(Module { name, values }: Module, architecture: i32) -> Result<Vec<u64>> {
    const DOING: &str = "compile its kernels";
    let found = MODULES.iter().find(|module| module.0 == name);
    let (_, source, macros) = found.ok_or_else(|| error!(Internal, "there is no {name}.cu"))?;
    let nearest = nearest_known(architecture)?;
    let is_known = nearest == architecture;
    let target =
        format!("--gpu-architecture={}_{nearest}", if is_known { "sm" } else { "compute" });
    let defined = macros.iter().zip(values).map(|(name, value)| format!("-D{name}={value}"));
    // A block of 512 threads must fit the registers. A kernel's own launch bounds come before this.
    let options = defined.chain([target, "--std=c++17".into(), "--maxrregcount=128".into()]);
    let options: Vec<_> = options.map(|option| CString::new(option).unwrap_or_default()).collect();
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let (texts, names) = (HEADERS.map(|h| h.text.as_ptr()), HEADERS.map(|h| h.name.as_ptr()));

    // SAFETY: the lists have the lengths given, and hold C strings. Each size is asked for first.
    unsafe {
        let (text, name, count) = (source.text.as_ptr(), source.name.as_ptr(), texts.len() as i32);
        let create =
            |to| api::nvrtcCreateProgram(to, text, name, count, texts.as_ptr(), names.as_ptr());
        let unit = Unit(fetch(DOING, create)?);
        let compiled = api::nvrtcCompileProgram(unit.0, options.len() as i32, options.as_ptr());
        if let Err(error) = compiled.check(DOING) {
            let log = unit.read(api::nvrtcGetProgramLogSize, api::nvrtcGetProgramLog)?;
            let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
            return Err(error!(Backend, "{error}: {:.2000}", log.to_string_lossy().trim()));
        }
        match is_known {
            true => unit.read(api::nvrtcGetCUBINSize, api::nvrtcGetCUBIN),
            false => unit.read(api::nvrtcGetPTXSize, api::nvrtcGetPTX),
        }
    }
}

fn nearest_known(architecture: i32) -> Result<i32> {
    const DOING: &str = "list its architectures";
    // SAFETY: the first writes the count, and the second that many.
    let known = unsafe {
        let count = fetch(DOING, |to| api::nvrtcGetNumSupportedArchs(to))?;
        let mut known = vec![0; count as usize];
        api::nvrtcGetSupportedArchs(known.as_mut_ptr()).check(DOING).map(|()| known)?
    };
    known.into_iter().filter(|&known| known <= architecture).max().ok_or_else(|| {
        error!(Backend, "{} cannot compile for sm_{architecture}; install an older one", nvrtc())
    })
}

/// Its version and its file, for an error.
fn nvrtc() -> String {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: it writes the two numbers.
    unsafe { api::nvrtcVersion(&mut major, &mut minor) };
    format!("NVRTC {major}.{minor} ({})", api::NVRTC.path())
}

struct Unit(nvrtcProgram);

impl Unit {
    /// # Safety
    /// `get` must write no more than `size` says.
    unsafe fn read(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u64>> {
        const DOING: &str = "fetch its kernels";
        // SAFETY: the caller's promise.
        unsafe {
            let mut words = vec![0; fetch(DOING, |to| size(self.0, to))? / 8 + 1];
            get(self.0, words.as_mut_ptr().cast()).check(DOING).map(|()| words)
        }
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        // SAFETY: nothing else has the program.
        unsafe { api::nvrtcDestroyProgram(&mut self.0) };
    }
}

impl Status for nvrtcResult {
    fn check(self, doing: &str) -> Result<()> {
        match self {
            Self::NVRTC_SUCCESS => Ok(()),
            _ => Err(error!(Backend, "{} could not {doing}: {self:?}", nvrtc())),
        }
    }
}
