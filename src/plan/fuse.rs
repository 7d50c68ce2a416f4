//! Groups ops into steps.
//!
//! An op only ever joins the step just before it. Nothing is reordered, so reads and writes keep
//! the order that the outline gave them.

use super::outline::Entry;
use super::{Outline, Stage, Step, ValueId};
use crate::error::Result;
use crate::fallible;
use crate::graph::{Binary, Op};

pub(super) fn steps(outline: &Outline, fuse: bool) -> Result<Vec<Step>> {
    let mut steps: Vec<Step> = Vec::new();
    for (result, entry) in outline.entries.iter().enumerate() {
        let Some(op) = entry.op else { continue };
        if fuse
            && let Some(step) = steps.last_mut()
            && let Some(stage) = as_stage(&outline.entries, step, result)
        {
            step.epilogue.push(stage);
        } else {
            let (operands, epilogue) = (entry.operands.clone(), Default::default());
            fallible::push(&mut steps, Step { op, operands, result, epilogue })?;
        }
    }
    Ok(steps)
}

/// The op that computes `result` as a further stage of `step`, if it can be one.
fn as_stage(entries: &[Entry], step: &Step, result: ValueId) -> Option<Stage> {
    let (entry, flowing) = (&entries[result], step.last_result());
    let (op, shape) = (entry.op?, entry.ty.shape);
    let position = entry.operands.iter().position(|&value| value == flowing)?;
    let open = matches!(step.op, Op::MatMul { .. }) && !step.epilogue.is_full();
    if !open || shape != entries[flowing].ty.shape {
        return None;
    }
    let operand = match op {
        Op::MatMul { .. } => return None,
        Op::Unary(_) => None,
        // Addition commutes, so the flowing value may be on either side.
        Op::Binary(Binary::Add) => {
            let other = entry.operands[1 - position];
            let (rows, columns) = shape.as_matrix();
            let fits =
                [(1, columns), (rows, columns)].contains(&entries[other].ty.shape.as_matrix());
            if !fits || step.results().any(|value| value == other) {
                return None;
            }
            Some(other)
        }
    };
    Some(Stage { op, operand, result })
}
