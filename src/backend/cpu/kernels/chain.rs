//! Several elementwise ops in one pass over memory. Each block of values goes through all of them
//! while it is in the first-level cache, by the functions that lone ops use, so no bit changes.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use bytemuck::{cast_slice_mut, pod_read_unaligned};

use super::elementwise::{self, Function, VALUE};
use super::simd::prefetch;
use super::walk::Walk;
use super::{Cpu, Disjoint, patch};
use crate::plan::MAX_INPUTS;

/// The values in a block. A *register* is scratch for one block.
const BLOCK: usize = 1024;

/// The values in a cache line.
const LINE: usize = 16;

/// From this many values, a chain would otherwise wait for memory in its first op and its last.
const UNCACHED: usize = 1 << 16;

pub enum Input {
    /// The result of an earlier op of the chain.
    Result(usize),
    /// An operand of the step, which the walk broadcasts to the shape of the results.
    Read(usize, Walk<1>),
    /// One of 16-bit floats, which is dense and has that shape.
    Halves(usize),
}

pub struct Instruction {
    pub function: Function,
    pub inputs: ArrayVec<Input, MAX_INPUTS>,
}

pub struct Chain {
    cpu: Cpu,
    pub instructions: Vec<Instruction>,
    /// The first registers hold gathered inputs. These hold each result that is not stored, and each
    /// operand that is one value throughout.
    result_registers: Vec<usize>,
    scalar_registers: Vec<Option<usize>>,
    registers: usize,
    /// The values in each result.
    len: usize,
    pub width: usize,
}

impl Chain {
    pub fn new(cpu: Cpu, instructions: Vec<Instruction>, len: usize) -> Self {
        let (mut registers, mut scalar_registers) = (MAX_INPUTS.., Vec::new());
        let mut last_uses: Vec<_> = (0..instructions.len()).collect();
        for (index, instruction) in instructions.iter().enumerate() {
            for input in &instruction.inputs {
                match input {
                    Input::Result(result) => last_uses[*result] = index,
                    Input::Halves(_) => scalar_registers.push(None),
                    Input::Read(_, walk) => {
                        scalar_registers
                            .push(walk.is_uniform().then(|| registers.next()).flatten());
                    }
                }
            }
        }
        let (mut result_registers, mut free) = (Vec::new(), Vec::new());
        for index in 0..instructions.len() {
            result_registers.extend(free.pop().or_else(|| registers.next()));
            let dead = (0..=index).filter(|&result| last_uses[result] == index);
            free.extend(dead.map(|result| result_registers[result]));
        }
        let width = elementwise::width(cpu, len.saturating_mul(instructions.len()));
        let registers = registers.start;
        Self { cpu, instructions, result_registers, scalar_registers, registers, len, width }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.width * self.registers * self.register_bytes()
    }

    fn register_bytes(&self) -> usize {
        self.len.min(BLOCK).next_multiple_of(LINE) * VALUE
    }

    /// `results` has the memory of those that are stored. It fails with the index of the first
    /// instruction that overflows anywhere, as if each had run alone.
    pub fn run(
        &self,
        reads: &[&[u8]],
        results: &[Option<Disjoint<u8>>],
        scratch: &mut [u8],
    ) -> Result<(), usize> {
        if self.len == 0 {
            return Ok(());
        }
        let (scratch, failed) =
            ((scratch, self.registers * self.register_bytes()), AtomicUsize::new(usize::MAX));
        self.cpu.with_scratch(
            self.len.div_ceil(BLOCK),
            self.width,
            scratch,
            |blocks, registers| {
                self.fill_scalars(reads, registers);
                let registers = Disjoint::new(registers);
                for first in blocks.map(|block| block * BLOCK) {
                    let block = first..self.len.min(first + BLOCK);
                    // SAFETY: the pool gives out each block once.
                    if let Err(index) = unsafe { self.run_block(reads, results, &registers, block) }
                    {
                        failed.fetch_min(index, Relaxed);
                    }
                }
            },
        );
        Some(failed.into_inner()).filter(|&index| index < usize::MAX).map_or(Ok(()), Err)
    }

    fn fill_scalars(&self, reads: &[&[u8]], registers: &mut [u8]) {
        let size = self.register_bytes();
        for (read, register) in reads.iter().zip(&self.scalar_registers) {
            if let Some(register) = register {
                let values = cast_slice_mut::<_, u32>(&mut registers[register * size..][..size]);
                values.fill(pod_read_unaligned(&read[..VALUE]));
            }
        }
    }

    /// Asks for a share of the block from byte `next`, so that memory works during op `index`.
    fn prefetch(
        &self,
        reads: &[&[u8]],
        results: &[Option<Disjoint<u8>>],
        next: usize,
        index: usize,
    ) {
        let line = |index: usize| index * (BLOCK / LINE) / self.instructions.len();
        let whole =
            reads.iter().filter(|read| read.len() == self.len * VALUE).map(|read| read.as_ptr());
        for start in whole.chain(results.iter().flatten().map(|result| result.start.cast_const())) {
            let block = start.wrapping_add(next).cast::<f32>();
            (line(index)..line(index + 1)).for_each(|at| prefetch(block.wrapping_add(at * LINE)));
        }
    }

    /// # Safety
    /// Nothing else may touch the `registers`, or this `block` of the results.
    unsafe fn run_block(
        &self,
        reads: &[&[u8]],
        results: &[Option<Disjoint<u8>>],
        registers: &Disjoint<u8>,
        block: Range<usize>,
    ) -> Result<(), usize> {
        let (bytes, size) = (block.start * VALUE..block.end * VALUE, self.register_bytes());
        let register = |index: usize| index * size..index * size + bytes.len();
        let home = |result: usize| {
            let value = self.instructions[result].function.result_bytes();
            let (memory, start) = match &results[result] {
                Some(stored) => (stored, block.start * value),
                None => (registers, self.result_registers[result] * size),
            };
            (memory, start..start + block.len() * value)
        };
        for (index, Instruction { function, inputs }) in self.instructions.iter().enumerate() {
            if self.len >= UNCACHED {
                self.prefetch(reads, results, bytes.end, index);
            }
            let mut operands = [&[][..]; MAX_INPUTS];
            // SAFETY: a result has a register of its own until its last use has ended, and the
            // gathered inputs and the scalars have theirs.
            unsafe {
                for (position, input) in inputs.iter().enumerate() {
                    operands[position] = match *input {
                        Input::Result(result) => {
                            let (memory, range) = home(result);
                            memory.read(range)
                        }
                        Input::Halves(read) => &reads[read][2 * block.start..2 * block.end],
                        Input::Read(read, ref walk) => match self.scalar_registers[read] {
                            Some(index) => registers.read(register(index)),
                            None if walk.is_dense() => &reads[read][bytes.clone()],
                            None => {
                                let to = registers.part(register(position));
                                patch::gather(self.cpu.isa, walk, reads[read], block.clone(), to)
                            }
                        },
                    };
                }
                let (memory, range) = home(index);
                function.apply(self.cpu.isa, &operands, memory.part(range)).map_err(|_| index)?;
            }
        }
        Ok(())
    }
}
