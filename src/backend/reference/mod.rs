//! The reference back end: one value at a time, in f64, rounded to f32 after each op.
//! It is what the other back ends are checked against, so it stays as plain as the definitions.

mod elementwise;
mod linalg;

use std::ffi::CStr;

use bytemuck::{cast_slice, cast_slice_mut};

use super::host::{HostBuffer, StepMemory, step_memory};
use super::{Backend, Bindings, Buffer, Program};
use crate::error::Result;
use crate::graph::Op;
use crate::plan::{Plan, Step, ValueId};
use crate::tensor::Shape;

pub struct Reference;

impl Backend for Reference {
    fn kind(&self) -> &'static CStr {
        c"ref"
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(HostBuffer::zeroed(bytes)?))
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        Ok(Box::new(Interpreter(plan)))
    }
}

struct Interpreter(Plan);

impl Program for Interpreter {
    fn plan(&self) -> &Plan {
        &self.0
    }

    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        for step in &self.0.steps {
            let memory = step_memory::<HostBuffer>(&self.0, step, bindings)?;
            run_step(&self.0, step, memory);
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Operand<'a> {
    values: &'a [f32],
    shape: &'a Shape,
}

fn run_step(plan: &Plan, step: &Step, mut memory: StepMemory) {
    let operand = |value: ValueId| {
        let position = step.reads().position(|read| read == value);
        Operand {
            values: cast_slice(memory.reads[position.expect("the step reads its operands")]),
            shape: &plan.values[value].ty.shape,
        }
    };
    let shape = &plan.values[step.result].ty.shape;
    let nth = |position: usize| operand(step.operands[position]);

    for index in 0..shape.elements() {
        let at = |operand| elementwise::broadcast_at(operand, shape, index);
        let mut store = |position: usize, value: f64| {
            if let Some(result) = &mut memory.results[position] {
                cast_slice_mut(result)[index] = value as f32;
            }
            f64::from(value as f32)
        };
        let head = match step.op {
            Op::MatMul { transposed } => linalg::matmul_at(nth(0), nth(1), transposed, index),
            Op::Unary(op) => elementwise::unary(op, at(nth(0))),
            Op::Binary(op) => elementwise::binary(op, at(nth(0)), at(nth(1))),
        };
        let mut value = store(0, head);
        for (position, stage) in step.epilogue.iter().enumerate() {
            let next = match (stage.op, stage.operand) {
                (Op::Unary(op), _) => elementwise::unary(op, value),
                (Op::Binary(op), Some(other)) => elementwise::binary(op, value, at(operand(other))),
                _ => unreachable!("only elementwise ops are fused"),
            };
            value = store(position + 1, next);
        }
    }
}
