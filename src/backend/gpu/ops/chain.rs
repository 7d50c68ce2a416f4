//! Elementwise ops of one shape, alone or fused. A thread takes its values through all of them, so
//! a result that nothing else reads never reaches memory.

use std::ops::Range;

use arrayvec::ArrayVec;

use crate::backend::gpu::script::{Argument, Arguments, Failure, Grid, Guard, Module, Script};
use crate::backend::gpu::tensor::{Tensor, View};
use crate::error::Result;
use crate::graph::Op;
use crate::plan::MAX_INPUTS;
use crate::tensor::DType;

const CHAIN: Module = Module::named("chain");

/// The most that one launch takes, as in the kernels.
const INSTRUCTIONS: usize = 16;
pub const TENSORS: usize = 8;

/// The kernels number an operand's sources: the results, then the tensors, then this.
const CONSTANT: usize = INSTRUCTIONS + TENSORS;

#[derive(Clone)]
pub struct Instruction {
    pub op: Op,
    /// That of its first operand.
    pub dtype: DType,
    pub operands: ArrayVec<Source, MAX_INPUTS>,
    /// It is at null if it is not stored.
    pub to: Tensor,
}

#[derive(Clone, Copy)]
pub enum Source {
    /// The result of an earlier instruction.
    Result(usize),
    /// It has been broadcast to the results.
    Read(Tensor),
    Constant(u32),
}

/// The kernels' `Chain`: the instructions of one launch, and what they read.
struct Part<'a> {
    chain: &'a [Instruction],
    range: Range<usize>,
    reads: Vec<Tensor>,
}

/// `to` may have any strides, and may be one of the operands.
pub fn one(s: &mut Script, op: Op, x: &[Tensor], to: &Tensor) -> Result<()> {
    let operands = x.iter().map(|x| Source::Read(x.broadcast_to(to.shape()))).collect();
    launch(s, &[Instruction { op, dtype: x[0].dtype(), operands, to: *to }], 0..1)
}

/// A chain that is too much for one launch is cut, and what crosses a cut lies in scratch. It fails
/// with the number of the first instruction that fails anywhere, as its position.
pub fn all(s: &mut Script, chain: &[Instruction]) -> Result<()> {
    let (mut chain, mut last_uses) = (chain.to_vec(), vec![0; chain.len()]);
    for (index, instruction) in chain.iter().enumerate() {
        instruction.results_read().for_each(|result| last_uses[result] = index);
    }
    // Each temporary, with the last instruction that reads it.
    let (mut start, mut temporaries) = (0, Vec::<(Tensor, usize)>::new());
    while start < chain.len() {
        let fits = |&end: &usize| {
            let is_stored = |&at: &usize| chain[at].is_stored() || last_uses[at] >= end;
            let stores = (start..end).filter(is_stored).count();
            Part::new(&chain, start..end).reads.len() + stores <= TENSORS
        };
        let ends = start + 2..=chain.len().min(start + INSTRUCTIONS);
        let end = ends.rev().find(fits).unwrap_or(start + 1);
        for (Instruction { to, .. }, &last) in chain[start..end].iter_mut().zip(&last_uses[start..])
        {
            if to.at.is_null() && last >= end {
                let is_free = |own: &mut (Tensor, _)| own.1 < start && own.0.dtype() == to.dtype();
                let free = temporaries.extract_if(.., is_free).next();
                *to = free.map_or_else(|| s.temporary(to.dtype(), to.shape()), |own| Ok(own.0))?;
                temporaries.push((*to, last));
            }
        }
        launch(s, &chain, start..end)?;
        start = end;
    }
    Ok(())
}

fn launch(s: &mut Script, chain: &[Instruction], range: Range<usize>) -> Result<()> {
    let (own, first) = (&chain[range.clone()], range.start);
    // Float64 takes many registers, and wgpu has none.
    let divides = own.iter().any(|own| matches!(own.op, Op::Divmod { .. }));
    let kernel = (CHAIN, if divides { c"chain_with_divmod" } else { c"chain" });
    let (count, failure) = (own[0].to.count(), own.iter().find_map(Instruction::failure));
    let (part, may_fail) = (Part::new(chain, range), failure.is_some());
    s.launch(kernel, Grid::fours(count), &[&part, &count, &first, &may_fail, &Guard(failure)])
}

impl Instruction {
    /// What it means if this fails, where it can.
    pub fn failure(&self) -> Option<Failure> {
        match (self.op, self.dtype) {
            (Op::Cast(to), from) => Failure::of_cast(from, to),
            (Op::Divmod { .. }, DType::I32) => Some(Failure::Division),
            (Op::Unary(_), DType::I32) => Some(Failure::Arithmetic),
            (Op::Binary(op), DType::I32) if !op.compares() => Some(Failure::Arithmetic),
            _ => None,
        }
    }

    fn is_stored(&self) -> bool {
        !self.to.at.is_null()
    }

    fn results_read(&self) -> impl Iterator<Item = usize> {
        self.operands.iter().filter_map(|source| match *source {
            Source::Result(result) => Some(result),
            _ => None,
        })
    }

    /// The kernels' `Kind`, and the number that completes it.
    fn code(&self) -> [u32; 2] {
        let is_integer = u32::from(self.dtype == DType::I32);
        match self.op {
            Op::Unary(op) => [is_integer, op as u32],
            Op::Binary(op) => [2 + is_integer, op as u32],
            Op::Where => [4, 0],
            Op::Cast(to) => [5, to.code().cast_unsigned()],
            Op::Divmod { remainder } => [6, remainder.into()],
            _ => unreachable!("no other op is in a chain"),
        }
    }
}

impl<'a> Part<'a> {
    fn new(chain: &'a [Instruction], range: Range<usize>) -> Self {
        let mut part = Self { chain, range: range.clone(), reads: Vec::new() };
        for &source in chain[range].iter().flat_map(|own| &own.operands) {
            if let Source::Read(x) = part.within(source)
                && part.slot(&x) == part.reads.len()
            {
                part.reads.push(x);
            }
        }
        part
    }

    /// `source` as this launch finds it.
    fn within(&self, source: Source) -> Source {
        match source {
            Source::Result(at) if at < self.range.start => Source::Read(self.chain[at].to),
            Source::Result(at) => Source::Result(at - self.range.start),
            _ => source,
        }
    }

    /// The position of `x` among the reads, or else their number.
    fn slot(&self, x: &Tensor) -> usize {
        self.reads.iter().take_while(|own| (own.at, own.layout) != (x.at, x.layout)).count()
    }
}

impl Argument for Part<'_> {
    fn put(&self, to: &mut Arguments) {
        let own = &self.chain[self.range.clone()];
        let stores = own.iter().filter(|own| own.is_stored()).map(|own| &own.to);
        let mut tensors = self.reads.iter().chain(stores);
        for _ in 0..TENSORS {
            tensors.next().map_or(View::NONE, |x| x.along(|_| true)).put(to);
        }

        to.only_read = self.reads.len();

        let (mut instructions, mut store) = ([[0; 12]; INSTRUCTIONS], self.reads.len());
        for (index, instruction) in own.iter().enumerate() {
            let [a, b, c] = std::array::from_fn(|at| {
                match instruction.operands.get(at).map(|&source| self.within(source)) {
                    Some(Source::Result(result)) => [result as u32, 0],
                    Some(Source::Read(x)) => [(INSTRUCTIONS + self.slot(&x)) as u32, 0],
                    Some(Source::Constant(bits)) => [CONSTANT as u32, bits],
                    None => [CONSTANT as u32, 0],
                }
            });
            let mut later = own.iter().skip(index + 2).flat_map(Instruction::results_read);
            let is_kept = later.any(|result| result == self.range.start + index);
            let how = [instruction.dtype.code().cast_unsigned(), is_kept.into()];
            let bytes = if instruction.is_stored() { instruction.to.dtype().bytes(1) } else { 0 };
            let stored = [bytes as u32, store as u32];
            instructions[index] = bytemuck::cast([instruction.code(), how, a, b, c, stored]);
            store += usize::from(instruction.is_stored());
        }
        instructions.as_flattened().iter().for_each(|word: &u32| word.put(to));
        to.all(&[&self.reads.len(), &own.len()]);
    }
}
