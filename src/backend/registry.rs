//! The back ends that a session can open, by name.

use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::Backend;
use super::cpu::Cpu;
#[cfg(feature = "cuda")]
use super::cuda::{self, Cuda};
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
    #[cfg(feature = "cuda")]
    Cuda(usize),
    Registered(Arc<dyn Backend>),
}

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
            #[cfg(feature = "cuda")]
            Source::Cuda(number) => Ok(Arc::new(Cuda::open(*number)?)),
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

/// All of them. It starts CUDA, if the machine has it.
pub fn entries() -> impl Iterator<Item = &'static Entry> {
    BUILT_IN.iter().chain(cuda_entries().unwrap_or_default()).chain(registered())
}

fn registered() -> impl Iterator<Item = &'static Entry> {
    std::iter::successors(REGISTERED.get(), |entry| entry.next.get())
}

#[cfg(not(feature = "cuda"))]
fn cuda_entries() -> Result<&'static [Entry]> {
    Err(error!(Backend, "this library was built without the feature `cuda`"))
}

#[cfg(feature = "cuda")]
fn cuda_entries() -> Result<&'static [Entry]> {
    static DEVICES: OnceBox<Vec<Entry>> = OnceBox::new();
    let entry =
        |number| Entry::new(for_good(&format!("CUDA{number}")), c"cuda", Source::Cuda(number));
    let count = cuda::count()?;
    Ok(DEVICES.get_or_init(|| Box::new((0..count).map(entry).collect())))
}

/// "CUDA0" is also written "cuda:0" and "cuda".
fn spelled_out(name: &str) -> Cow<'_, str> {
    match name.split_once(':') {
        Some((kind, number)) if number.parse::<u32>().is_ok() => [kind, number].concat().into(),
        None if name.eq_ignore_ascii_case("cuda") => "cuda0".into(),
        _ => name.into(),
    }
}

/// Whether `name` is that of a CUDA device, which this machine may not have.
fn names_cuda(name: &str) -> bool {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':').eq_ignore_ascii_case("cuda")
}

/// Whether `name` is a back end's, here or on a machine with more GPUs. It does not start CUDA.
fn names_backend(name: &str) -> bool {
    names_cuda(name) || BUILT_IN.iter().chain(registered()).any(|entry| entry.answers_to(name))
}

/// The one form, in lower case, of all the ways to write a back end's name, if `name` is one. It
/// does not start CUDA, and so takes any CUDA device to exist.
pub fn backend_key(name: &str) -> Option<String> {
    names_backend(name).then(|| spelled_out(name).to_ascii_lowercase())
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

/// Finding any other back end does not start CUDA, which a process that forks later would lose.
pub fn find(name: &str) -> Result<&'static Entry> {
    let devices = if names_cuda(name) { cuda_entries() } else { Ok(&[][..]) };
    let mut known = BUILT_IN.iter().chain(devices.clone().unwrap_or_default()).chain(registered());
    known.find(|entry| entry.answers_to(name)).ok_or_else(|| {
        let reason = devices.err().map(|why| format!(" ({why})")).unwrap_or_default();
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
