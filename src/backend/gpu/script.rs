//! What a plan comes to on a device: launches and products, in order, without addresses.

use std::ffi::CStr;

use super::ops::Peephole;
use super::ops::linalg::Epilogue;
use super::queue::Fault;
use super::tensor::{Pointer, Tensor};
use crate::error::{Error, Result, ensure, error};
use crate::plan::Indices;
use crate::tensor::{DType, blocks};

/// The most elements that a tensor may have or span, since kernels count in 32 bits.
pub const MAX_COUNT: usize = i32::MAX as usize;

pub const WARP: usize = 32;
const BLOCK: usize = 256;
/// The side of a tile of a product, as in the kernels.
pub const TILE: usize = 64;
/// Work is cut finer until it has about this many blocks: those of a large device.
pub const FULL_BLOCKS: usize = 264;
/// Enough to fill any device. Kernels loop over what is left.
const MAX_BLOCKS: usize = 1 << 15;

/// The choices that lowering leaves to a driver.
pub trait Lowering {
    /// A matrix product. `a` and `b` have the values of `[items, m, k]` and `[items, n, k]`, under
    /// any shapes that end in `k`.
    fn product(
        &self,
        s: &mut Script,
        operands: [&Tensor; 2],
        items_m_n_k: [usize; 4],
        epilogue: &Epilogue,
    ) -> Result<()>;

    /// Lowers the first steps of `peephole` in a way of its own, if it has one, and gives how many.
    /// A kernel for several fails with the number of the guilty one as its position.
    fn join(&self, _: &mut Script, _: &Peephole) -> Result<usize> {
        Ok(0)
    }

    /// The most rows that one thread of attention can own, which shared memory bounds.
    fn attention_rows(&self) -> usize;

    /// Fails if the driver lacks the kernel, or the launch is beyond the device's limits.
    fn admit(&self, _launch: &Launch) -> Result<()> {
        Ok(())
    }
}

pub struct Script<'a> {
    pub lowering: &'a dyn Lowering,
    pub commands: Vec<Command>,
    pub scratch_bytes: usize,
    /// For the whole script, and with that by the step at hand.
    scratch_kept: usize,
    scratch_used: usize,
}

pub enum Command {
    Launch(Launch),
    #[cfg(feature = "cuda")]
    Multiply(super::cuda::Gemm),
}

/// A file of a driver's kernels, and the numbers that specialise it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Module {
    pub name: &'static str,
    pub values: [u32; 2],
}

/// Where a kernel is, and its name. It takes the same parameters on every driver.
pub type Kernel = (Module, &'static CStr);

pub struct Launch {
    pub kernel: Kernel,
    pub grid: Grid,
    pub arguments: Arguments,
}

/// The shared kernels loop over whatever their grid leaves, so a driver may give a block other `threads`.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: [u32; 2],
    pub threads: u32,
}

/// A kernel's parameters, laid out as C would, with gaps for the addresses.
#[derive(Default)]
pub struct Arguments {
    pub bytes: Vec<u8>,
    /// Where each gap is, and what goes there.
    pub pointers: Vec<(usize, Pointer)>,
    /// The kernel is known not to write through the first so many of those.
    pub only_read: usize,
    failure: Option<Failure>,
    launch: usize,
    too_large: bool,
}

/// A Rust value that stands for a kernel's parameter. Structs are their fields in order, so none
/// may end in padding.
pub trait Argument {
    fn put(&self, to: &mut Arguments);
}

/// A kernel's `Guard`, and what it means if that kernel fails.
pub struct Guard(pub Option<Failure>);

#[derive(Clone, Copy)]
pub enum Failure {
    Index(Indices),
    Arithmetic,
    Division,
    Conversion(DType),
    Quantizing(DType),
}

impl Module {
    pub const fn named(name: &'static str) -> Self {
        Self { name, values: [0; 2] }
    }

    pub fn with<const N: usize>(mut self, values: [u32; N]) -> Self {
        self.values[..N].copy_from_slice(&values);
        self
    }
}

impl Command {
    pub fn launch(&self) -> Option<&Launch> {
        match self {
            Self::Launch(launch) => Some(launch),
            #[cfg(feature = "cuda")]
            Self::Multiply(_) => None,
        }
    }

    /// What it means if this fails, where it can.
    pub fn failure(&self) -> Option<Failure> {
        self.launch()?.arguments.failure
    }
}

impl<'a> Script<'a> {
    pub fn new(lowering: &'a dyn Lowering) -> Self {
        Self { lowering, commands: Vec::new(), scratch_bytes: 0, scratch_kept: 0, scratch_used: 0 }
    }

    /// Frees the scratch of the step before.
    pub fn begin_step(&mut self) {
        self.scratch_used = self.scratch_kept;
    }

    /// Makes the temporaries so far last until the end.
    pub fn keep_temporaries(&mut self) {
        self.scratch_kept = self.scratch_used;
    }

    /// A dense tensor that lasts until the end of the step.
    pub fn temporary(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let layout = Tensor::dense(Pointer::NULL, dtype, shape)?.layout;
        let x = Tensor::new(Pointer::SCRATCH.base, self.scratch_used, layout);
        ensure!(x.count() <= MAX_COUNT, Backend, "{} is too large for a GPU", x.layout);
        self.scratch_used += x.layout.span().next_multiple_of(256);
        self.scratch_bytes = self.scratch_bytes.max(self.scratch_used);
        Ok(x)
    }

    /// Does nothing for a grid without blocks.
    pub fn launch(&mut self, kernel: Kernel, grid: Grid, given: &[&dyn Argument]) -> Result<()> {
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        let mut arguments = Arguments { launch: self.commands.len(), ..Arguments::default() };
        arguments.all(given);
        ensure!(!arguments.too_large, Backend, "a size is too large for a GPU");
        let launch = Launch { kernel, grid, arguments };
        self.lowering.admit(&launch).and_then(|()| self.push(Command::Launch(launch)))
    }

    pub fn push(&mut self, command: Command) -> Result<()> {
        crate::fallible::push(&mut self.commands, command)
    }
}

impl Grid {
    /// For a kernel that does not loop over what its grid leaves.
    #[cfg(feature = "cuda")]
    pub fn exactly(blocks: [usize; 2], threads: usize) -> Self {
        Self { blocks: blocks.map(|count| count as u32), threads: threads as u32 }
    }

    /// A block of `threads` for each of `count` items.
    pub fn blocks(count: usize, threads: usize) -> Self {
        Self { blocks: [count.min(MAX_BLOCKS) as u32, 1], threads: threads as u32 }
    }

    /// A thread for each of `count` items.
    pub fn threads(count: usize) -> Self {
        Self::blocks(count.div_ceil(BLOCK), count.next_multiple_of(WARP).min(BLOCK))
    }

    /// A thread for every four of `count` items.
    pub fn fours(count: usize) -> Self {
        Self::threads(count.div_ceil(4))
    }

    /// A warp for each of `count` items.
    pub fn warps(count: usize) -> Self {
        Self::threads(count.min(MAX_COUNT) * WARP)
    }

    /// A block for each row, with a thread for every few of its `length` values.
    pub fn rows(count: usize, length: usize) -> Self {
        Self::blocks(count, length.div_ceil(4).next_multiple_of(WARP).clamp(WARP, 2 * BLOCK))
    }

    /// A block for each tile of `items` matrices of `m` by `n`.
    pub fn tiles([items, m, n]: [usize; 3]) -> Self {
        Self::blocks(items * m.div_ceil(TILE) * n.div_ceil(TILE), BLOCK)
    }

    /// With `count` blocks along y for each one along x.
    pub fn by(self, count: usize) -> Self {
        Self { blocks: [self.blocks[0], count as u32], ..self }
    }
}

impl Arguments {
    pub fn all(&mut self, arguments: &[&dyn Argument]) {
        arguments.iter().for_each(|argument| argument.put(self));
    }

    fn scalar(&mut self, bytes: &[u8]) {
        self.bytes.resize(self.bytes.len().next_multiple_of(bytes.len()), 0);
        self.bytes.extend_from_slice(bytes);
    }
}

macro_rules! scalars {
    ($($type:ty)*) => {$(
        impl Argument for $type {
            fn put(&self, to: &mut Arguments) {
                to.scalar(&self.to_ne_bytes());
            }
        }
    )*};
}

scalars!(i32 u32 i64 u64 f32 f64);

/// As `unsigned`.
impl Argument for usize {
    fn put(&self, to: &mut Arguments) {
        to.too_large |= *self > MAX_COUNT;
        (*self as u32).put(to);
    }
}

/// As `unsigned`.
impl Argument for bool {
    fn put(&self, to: &mut Arguments) {
        u32::from(*self).put(to);
    }
}

impl Argument for Pointer {
    fn put(&self, to: &mut Arguments) {
        0u64.put(to);
        to.pointers.push((to.bytes.len() - 8, *self));
    }
}

impl Argument for Guard {
    fn put(&self, to: &mut Arguments) {
        to.failure = self.0;
        to.all(&[&Pointer::FAULT, &(to.launch as u64 + 1)]);
    }
}

impl Failure {
    /// What it means if a cast fails, where it can.
    pub fn of_cast(from: DType, to: DType) -> Option<Self> {
        to.can_overflow_from(from).then_some(Self::Conversion(to))
    }

    /// The error that the host gives for the same values.
    pub fn explain(self, Fault { position, value, .. }: Fault) -> Error {
        let on_host = match self {
            Self::Arithmetic => return Error::integer_overflow(),
            Self::Division => return Error::integer_division(),
            Self::Conversion(dtype) => return Error::cast_overflow(dtype),
            Self::Index(indices) => indices.check(&[value as i32], position),
            Self::Quantizing(dtype) => {
                let values = [f32::from_bits(value); blocks::STRIP];
                blocks::quantize(dtype, &values, &mut vec![0; dtype.block_bytes()])
            }
        };
        on_host.err().unwrap_or_else(|| error!(Internal, "a kernel refused a good value"))
    }
}
