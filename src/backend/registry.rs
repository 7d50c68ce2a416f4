//! The back ends that a session can open, by name.

use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::Backend;
use super::cpu::Cpu;
#[cfg(feature = "cuda")]
use super::gpu::cuda::{self, Cuda};
#[cfg(wgpu)]
use super::gpu::wgpu::{self, Wgpu};
use super::memory::BufferType;
use super::reference::Reference;
use crate::error::{Result, ensure, error};

/// A list that only grows, and so needs no lock that a fork could leave held.
pub struct Entry {
    /// C strings, so that the C interface can hand them out for good.
    pub name: &'static CStr,
    pub kind: &'static CStr,
    source: Source,
    next: OnceBox<Entry>,
}

enum Source {
    BuiltIn(fn() -> Result<Arc<dyn Backend>>),
    Gpu(&'static Driver, usize),
    Registered(Arc<dyn Backend>),
}

/// The GPUs of one kind, which are numbered from 0.
struct Gpus {
    kind: &'static CStr,
    /// Or else why there is none.
    driver: Result<Driver, &'static str>,
    entries: OnceBox<Vec<Entry>>,
}

/// Each of these starts the driver's library.
struct Driver {
    count: fn() -> Result<usize>,
    has_hardware: fn() -> bool,
    open: fn(usize) -> Result<Arc<dyn Backend>>,
}

#[cfg(feature = "cuda")]
const CUDA: Result<Driver, &str> = Ok(Driver {
    count: cuda::count,
    has_hardware: || cuda::count().is_ok(),
    open: |number| Ok(Arc::new(Cuda::open(number)?)),
});
#[cfg(not(feature = "cuda"))]
const CUDA: Result<Driver, &str> = Err("this library was built without the feature `cuda`");

#[cfg(wgpu)]
const WGPU: Result<Driver, &str> = Ok(Driver {
    count: wgpu::count,
    has_hardware: wgpu::has_hardware,
    open: |number| Ok(Arc::new(Wgpu::open(number)?)),
});
#[cfg(not(wgpu))]
const WGPU: Result<Driver, &str> = Err("this library was built without the feature `wgpu`");

const IS_APPLE: bool = cfg!(target_vendor = "apple");

/// The best first.
static GPUS: [Gpus; 3] = [
    Gpus::new(c"cuda", CUDA),
    Gpus::new(c"metal", if IS_APPLE { WGPU } else { Err("Metal is only on Apple's systems") }),
    Gpus::new(c"vulkan", if IS_APPLE { Err("Apple's systems have Metal instead") } else { WGPU }),
];

/// The name of the best real GPU.
const ANY_GPU: &str = "gpu";

static BUILT_IN: [Entry; 2] = [
    Entry::new(c"CPU", c"cpu", Source::BuiltIn(|| Ok(Arc::new(Cpu::from_environment()?)))),
    Entry::new(c"REF", c"ref", Source::BuiltIn(|| Ok(Arc::new(Reference)))),
];
static REGISTERED: OnceBox<Entry> = OnceBox::new();

/// A back end that can be opened, and the memory that it computes in.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Device {
    /// What [`Session::open`](crate::Session::open) takes.
    pub name: String,
    /// A line for people to read.
    pub description: String,
    /// The kind of memory that it computes in.
    pub buffer_type: BufferType,
    /// How many bytes of that were free just now.
    pub free_bytes: u64,
    /// How many there are.
    pub total_bytes: u64,
}

impl Entry {
    const fn new(name: &'static CStr, kind: &'static CStr, source: Source) -> Self {
        Self { name, kind, source, next: OnceBox::new() }
    }

    pub fn backend(&self) -> Result<Arc<dyn Backend>> {
        match &self.source {
            Source::BuiltIn(open) => open(),
            Source::Gpu(driver, number) => (driver.open)(*number),
            Source::Registered(backend) => Ok(Arc::clone(backend)),
        }
    }

    pub fn device(&self) -> Result<Device> {
        let backend = self.backend()?;
        let (description, buffer_type) = (backend.description(), backend.buffer_type());
        let (free_bytes, total_bytes) = buffer_type.free_and_total();
        let name = self.name.to_string_lossy().into();
        Ok(Device { name, description, buffer_type, free_bytes, total_bytes })
    }

    fn answers_to(&self, name: &str) -> bool {
        self.name.to_bytes().eq_ignore_ascii_case(spelled_out(name).as_bytes())
    }
}

impl Device {
    /// The back end of this name, in any case.
    pub fn named(name: &str) -> Result<Self> {
        find(name)?.device()
    }
}

impl Gpus {
    const fn new(kind: &'static CStr, driver: Result<Driver, &'static str>) -> Self {
        Self { kind, driver, entries: OnceBox::new() }
    }

    /// Those that `name` is one of, which this machine may not have.
    fn named(name: &str) -> Option<&'static Self> {
        let kind = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':');
        GPUS.iter().find(|gpus| gpus.kind.to_bytes().eq_ignore_ascii_case(kind.as_bytes()))
    }

    /// At least one. It starts their library.
    fn entries(&'static self) -> Result<&'static [Entry]> {
        let driver = self.driver.as_ref().map_err(|why| error!(Backend, "{why}"))?;
        let (count, name) = ((driver.count)()?, self.kind.to_string_lossy().to_ascii_uppercase());
        let entry = |number| {
            Entry::new(for_good(&format!("{name}{number}")), self.kind, Source::Gpu(driver, number))
        };
        Ok(self.entries.get_or_init(|| Box::new((0..count).map(entry).collect())))
    }
}

/// All of them. It starts the library of each kind of GPU that the machine has.
pub fn entries() -> impl Iterator<Item = &'static Entry> {
    let gpus = GPUS.iter().flat_map(|gpus| gpus.entries().unwrap_or_default());
    BUILT_IN.iter().chain(gpus).chain(registered())
}

/// How many GPUs there are of one kind. It starts no library of another.
#[cfg(feature = "toy")]
pub fn count_of(kind: &str) -> usize {
    Gpus::named(kind).and_then(|gpus| gpus.entries().ok()).map_or(0, <[_]>::len)
}

fn registered() -> impl Iterator<Item = &'static Entry> {
    std::iter::successors(REGISTERED.get(), |entry| entry.next.get())
}

/// It starts no library beyond the first that has one.
fn best_gpu() -> Result<&'static Entry> {
    let mut reasons = Vec::new();
    for gpus in &GPUS {
        let why = match (gpus.entries(), &gpus.driver) {
            (Ok([first, ..]), Ok(driver)) if (driver.has_hardware)() => return Ok(first),
            (Ok(_), _) => "it is only a software driver".into(),
            (Err(why), _) => why.to_string(),
        };
        reasons.push(format!("{}: {why}", gpus.kind.to_string_lossy()));
    }
    Err(error!(Backend, "{}", reasons.join(". ")))
}

/// "CUDA0" is also written "cuda:0" and "cuda", and other GPUs likewise.
fn spelled_out(name: &str) -> Cow<'_, str> {
    match name.split_once(':') {
        Some((kind, number)) if number.parse::<u32>().is_ok() => [kind, number].concat().into(),
        None if Gpus::named(name).is_some_and(|gpus| gpus.kind.count_bytes() == name.len()) => {
            format!("{name}0").into()
        }
        _ => name.into(),
    }
}

/// Whether `name` is a back end's, here or on a machine with more GPUs. It starts none of those.
fn names_backend(name: &str) -> bool {
    name.eq_ignore_ascii_case(ANY_GPU)
        || Gpus::named(name).is_some()
        || BUILT_IN.iter().chain(registered()).any(|entry| entry.answers_to(name))
}

/// The one form, in lower case, of all the ways to write a back end's name, if `name` is one. It
/// takes any GPU to exist, and starts one only to learn which `"gpu"` is.
pub fn backend_key(name: &str) -> Option<String> {
    let best = name.eq_ignore_ascii_case(ANY_GPU).then(best_gpu).and_then(Result::ok);
    let name = best.map_or(name.into(), |entry| entry.name.to_string_lossy());
    names_backend(&name).then(|| spelled_out(&name).to_ascii_lowercase())
}

fn for_good(text: &str) -> &'static CStr {
    Box::leak(CString::new(text).unwrap_or_default().into_boxed_c_str())
}

/// The names that [`Session::open`](crate::Session::open) accepts on this machine.
pub fn backend_names() -> Vec<String> {
    entries().map(|entry| entry.name.to_string_lossy().into()).collect()
}

/// Every back end on this machine, in the order of [`backend_names`].
pub fn devices() -> Result<Vec<Device>> {
    entries().map(Entry::device).collect()
}

/// Finding a back end starts no other's library, which a process that forks later would lose.
pub fn find(name: &str) -> Result<&'static Entry> {
    let gpus = match name.eq_ignore_ascii_case(ANY_GPU) {
        true => match best_gpu() {
            Ok(best) => return Ok(best),
            Err(why) => Err(why),
        },
        false => Gpus::named(name).map_or(Ok(&[][..]), Gpus::entries),
    };
    let mut known = BUILT_IN.iter().chain(gpus.clone().unwrap_or_default()).chain(registered());
    known.find(|entry| entry.answers_to(name)).ok_or_else(|| {
        let reason = gpus.err().map(|why| format!(" ({why})")).unwrap_or_default();
        let known = backend_names().join(", ");
        error!(Backend, "there is no back end named '{name:.100}' here{reason}; use one of {known}")
    })
}

/// Makes `backend` available to the whole process under `name`, which is of letters, digits, `-`
/// and `_`. Its kind is the name in lower case, less any digits at the end.
pub fn register(name: &str, backend: impl Backend) -> Result<()> {
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)),
        Argument,
        "'{name:.100}' cannot name a back end; start with a letter, then use letters, digits, - or _"
    );
    let taken = || error!(Argument, "a back end is already named '{name}'; choose another name");
    if names_backend(name) {
        return Err(taken());
    }
    let kind = name.trim_end_matches(|c: char| c.is_ascii_digit()).to_ascii_lowercase();
    let source = Source::Registered(Arc::new(backend));
    let (mut entry, mut link) =
        (Box::new(Entry::new(for_good(name), for_good(&kind), source)), &REGISTERED);
    while let Err(refused) = link.set(entry) {
        let earlier = link.get().filter(|earlier| !earlier.answers_to(name)).ok_or_else(taken)?;
        (entry, link) = (refused, &earlier.next);
    }
    Ok(())
}
