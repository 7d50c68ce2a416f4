//! A plan compiled for the CPU: one kernel for each step, and the layout wanted of each leaf.

use arrayvec::ArrayVec;
use bytemuck::{cast_slice, cast_slice_mut};
use rustc_hash::FxHashMap;

use super::buffer::CpuBuffer;
use super::kernels::elementwise::{self, Broadcast};
use super::kernels::gemm::{Action, Gemm, Matrix, Weights};
use super::kernels::{Cpu, Disjoint};
use crate::backend::host::{StepMemory, step_memory};
use crate::backend::{Bindings, Program};
use crate::error::Result;
use crate::fallible;
use crate::graph::{Binary, Op, Unary};
use crate::plan::{MAX_STAGES, Place, Plan, Step, ValueId};

pub struct CpuProgram {
    cpu: Cpu,
    plan: Plan,
    kernels: Vec<Kernel>,
    /// Each leaf, with its matrix if the plan only ever multiplies by it, and always the same way.
    leaves: Vec<(ValueId, Option<Matrix>)>,
    scratch_bytes: usize,
    threaded: bool,
}

enum Kernel {
    Gemm(Gemm),
    Gelu,
    Add(Broadcast),
}

impl CpuProgram {
    pub fn compile(cpu: Cpu, plan: Plan) -> Result<Self> {
        let kernels = fallible::collect(plan.steps.iter().map(|step| pick(cpu, &plan, step)))?;
        let mut leaves = FxHashMap::default();
        let (mut scratch_bytes, mut threaded) = (0, false);

        for (step, kernel) in plan.steps.iter().zip(&kernels) {
            let (weights, width) = match kernel {
                Kernel::Gemm(gemm) => {
                    scratch_bytes = scratch_bytes.max(gemm.scratch_len() * size_of::<f32>());
                    (Some(gemm.weights), gemm.width)
                }
                _ => (None, elementwise::width(cpu, plan.values[step.result].ty.shape.elements())),
            };
            threaded |= width > 1;
            for (position, value) in step.reads().enumerate() {
                if plan.values[value].place == Place::Leaf {
                    let wanted = weights.filter(|_| position == WEIGHTS);
                    leaves.try_reserve(1).map_err(fallible::exhausted)?;
                    let agreed = leaves.entry(value).or_insert(wanted);
                    agreed.take_if(|matrix| Some(*matrix) != wanted);
                }
            }
        }
        let leaves = fallible::collect(leaves.into_iter())?;
        Ok(Self { cpu, plan, kernels, leaves, scratch_bytes, threaded })
    }
}

/// The position of the weights among a matmul's operands.
const WEIGHTS: usize = 1;

fn pick(cpu: Cpu, plan: &Plan, step: &Step) -> Kernel {
    let shape = |value: ValueId| plan.values[value].ty.shape;
    let operand = |position: usize| shape(step.operands[position]);
    match step.op {
        Op::MatMul { transposed } => {
            let ((m, n), (_, k)) = (shape(step.result).as_matrix(), operand(0).as_matrix());
            Kernel::Gemm(Gemm::new(cpu, m, Matrix { k, n, transposed }))
        }
        Op::Unary(Unary::Gelu) => Kernel::Gelu,
        Op::Binary(Binary::Add) => {
            Kernel::Add(Broadcast::new(&shape(step.result), [&operand(0), &operand(1)]))
        }
    }
}

impl Program for CpuProgram {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn arena_bytes(&self) -> usize {
        self.plan.arena_bytes + self.scratch_bytes
    }

    fn prepare(&mut self, bindings: &mut Bindings) -> Result<()> {
        if self.threaded {
            self.cpu.pool.start();
        }
        for &(value, wanted) in &self.leaves {
            bindings.buffer_mut::<CpuBuffer>(value)?.arrange(wanted)?;
        }
        Ok(())
    }

    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        for (step, kernel) in self.plan.steps.iter().zip(&self.kernels) {
            let packed = matches!(kernel, Kernel::Gemm(_))
                && self.plan.values[step.operands[WEIGHTS]].place == Place::Leaf
                && (bindings.buffer::<CpuBuffer>(step.operands[WEIGHTS])?).is_packed();
            let mut memory = step_memory::<CpuBuffer>(&self.plan, step, bindings)?;
            let read = |position: usize| cast_slice(memory.reads[position]);
            match (kernel, memory.results[0].as_deref_mut().map(cast_slice_mut)) {
                (Kernel::Gemm(gemm), _) => run_gemm(gemm, step, packed, &mut memory),
                (Kernel::Gelu, Some(out)) => elementwise::gelu(self.cpu, read(0), out),
                (Kernel::Add(axes), Some(out)) => {
                    elementwise::add(self.cpu, axes, [read(0), read(1)], out);
                }
                (_, None) => unreachable!("a step without an epilogue stores its result"),
            }
        }
        Ok(())
    }
}

fn run_gemm(gemm: &Gemm, step: &Step, packed: bool, memory: &mut StepMemory) {
    let mut reads = memory.reads.iter().map(|bytes| cast_slice::<u8, f32>(bytes));
    let mut read = || reads.next().expect("the step reads every operand");
    let (x, w) = (read(), read());
    let weights = if packed { Weights::Packed(w) } else { Weights::Plain(w) };

    let mut epilogue = ArrayVec::<Action, { 2 * MAX_STAGES + 1 }>::new();
    let stages = std::iter::once(step.op).chain(step.epilogue.iter().map(|stage| stage.op));
    for (op, result) in stages.zip(&mut memory.results) {
        epilogue.extend(match op {
            Op::MatMul { .. } => None,
            Op::Unary(Unary::Gelu) => Some(Action::Gelu),
            Op::Binary(Binary::Add) => Some(Action::Add(read())),
        });
        if let Some(out) = result {
            epilogue.push(Action::Store(Disjoint::new(cast_slice_mut(out))));
        }
    }
    gemm.run(x, weights, &epilogue, cast_slice_mut(memory.scratch));
}
