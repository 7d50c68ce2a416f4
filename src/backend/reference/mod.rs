//! The reference back end: one value at a time, in f64, rounded after each op.
//! It is what the other back ends are checked against, so it stays as plain as the definitions.

use super::array::Array;
use super::{Backend, Bindings, Program};
use crate::error::{Result, ensure, error};
use crate::plan::{Operation, Plan};

pub struct Reference;

impl Backend for Reference {
    fn description(&self) -> String {
        "plain float64 arithmetic, for checking other back ends".into()
    }

    fn supports(&self, _: &Operation) -> bool {
        true
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        Ok(Box::new(Interpreter(plan)))
    }
}

struct Interpreter(Plan);

impl Program for Interpreter {
    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        for step in self.0.steps() {
            let operation = self.0.operation(step);
            bindings
                .with_host(step, |operands, result| compute(&operation, operands, result))??;
        }
        Ok(())
    }
}

/// What the reference back end makes of `operation`, given the values of its operands. The result
/// of an op that works in place is its first operand as the op leaves it.
pub fn evaluate(operation: &Operation, operands: &[Array]) -> Result<Array> {
    let (wanted, given) = (operation.operands.len(), operands.len());
    ensure!(given == wanted, Argument, "{operation} takes {wanted} operands, not {given}");
    let mut dense = operation.clone();
    let mut copies = Vec::new();
    for (layout, operand) in dense.operands.iter_mut().zip(operands) {
        operand.check_type(layout.ty)?;
        *layout = super::Layout::dense(layout.ty);
        copies.push(operand.on_host()?);
    }
    dense.result = super::Layout::dense(dense.result.ty);
    let bytes: Vec<_> = copies.iter().filter_map(Array::as_host).collect();
    if let Some(indices) = dense.indices() {
        indices.check(bytemuck::cast_slice(bytes[indices.operand]), 0)?;
    }
    Array::filled_by(dense.result.ty, |result| {
        if dense.op.is_in_place() {
            result.copy_from_slice(bytes[0]);
        }
        compute(&dense, &bytes, result)
    })
}

fn compute(operation: &Operation, _operands: &[&[u8]], _result: &mut [u8]) -> Result<()> {
    Err(error!(Backend, "the reference back end cannot compute {operation}"))
}
