//! The search for where a NaN or an infinity comes from.

use std::fmt;

use super::dry_run::{Stepper, dry_runs};
use super::text;
use crate::error::Result;
use crate::graph::Op;
use crate::plan::Step;
use crate::session::{PlanId, Session, Tensor};

/// The first node to produce a NaN or an infinity. It prints as a report.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NonFinite {
    /// The node.
    pub tensor: Tensor,
    /// The name of its op.
    pub op: &'static str,
    /// Its name, its op, and the names and types of its operands.
    pub description: String,
    /// The position along each axis of the first such value.
    pub position: Vec<usize>,
    /// That value.
    pub value: f32,
    /// The name of an operand that held one already, as the caller wrote it.
    pub operand: Option<String>,
}

pub fn find_non_finite(s: &mut Session, plan: Option<PlanId>) -> Result<Option<NonFinite>> {
    let (traced, backend) = (s.trace_plan(plan)?, s.backend.clone());
    let [dry_run] = dry_runs(s, &traced, [&*backend], false)?;
    dry_run.run(&s.graph, |mut stepper| {
        while let Some(step) = stepper.upcoming()? {
            if let Some(found) = run_and_examine(s, &mut stepper, step)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    })
}

fn run_and_examine(s: &Session, stepper: &mut Stepper, step: &Step) -> Result<Option<NonFinite>> {
    let before =
        step.op.is_in_place().then(|| stepper.bindings.get(step.result)?.bytes()).transpose()?;
    stepper.advance()?;
    let result = stepper.bindings.get(step.result)?.bytes()?;
    if result.numbers().all(f64::is_finite) {
        return Ok(None);
    }

    let (mut masks, mut operand) = (matches!(step.op, Op::Constant(_) | Op::CausalMask(_)), None);
    for &value in &step.operands[step.op.targets()..] {
        let values = stepper.bindings.get(value)?.bytes()?;
        masks |= values.numbers().any(|x| x == f64::NEG_INFINITY);
        if operand.is_none() && values.numbers().any(|x| x.is_nan() || x == f64::INFINITY) {
            operand = Some(text::label(&s.graph, stepper.node(value)));
        }
    }
    let mut old = before.iter().flat_map(|before| before.numbers());
    let found = result.numbers().enumerate().find(|&(_, x)| {
        let unchanged = old.next().is_some_and(|old| old.to_bits() == x.to_bits());
        !(x.is_finite() || unchanged || (masks && x == f64::NEG_INFINITY))
    });
    let id = stepper.node(step.result);
    Ok(found.map(|(index, value)| NonFinite {
        tensor: s.handle_of(id),
        op: s.graph[id].kind(),
        description: text::description(&s.graph, id),
        position: text::position(&stepper.bindings.tables.values[step.result].ty.shape, index),
        value: value as f32,
        operand,
    }))
}

impl fmt::Display for NonFinite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {} at {:?}", self.description, self.value, self.position)?;
        self.operand.iter().try_for_each(|name| write!(f, "; {name} was not finite already"))
    }
}
