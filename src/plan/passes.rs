//! Joins the steps of one elementwise chain, which become the passes of one step.
//!
//! A pass is what one loop over memory can do: a few ops of one shape. So an op on a smaller operand
//! is computed once at its own size, and a long chain's registers stay in the first-level cache.
//! Each pass already has its memory, so a long chain reuses that of its dead temporaries.

use super::{Fusion, MAX_STAGES, Step, Tables};
use crate::error::Result;
use crate::fallible;
use crate::graph::Op;

pub(super) fn join(tables: &mut Tables, fusion: Fusion) -> Result<()> {
    if !tables.steps.windows(2).any(|pair| can_join(tables, fusion, &pair[0], &pair[1])) {
        return Ok(());
    }
    let lengths = chain_lengths(tables, fusion)?;
    let mut positions = fallible::collect(tables.values.iter().map(|_| None))?;
    let joined = fallible::with_capacity(lengths.len())?;
    let mut steps = std::mem::replace(&mut tables.steps, joined).into_iter();
    for length in lengths.into_iter().rev() {
        let passes = steps.by_ref().take(length);
        match length {
            1 => tables.steps.extend(passes),
            _ => tables.steps.push(of_passes(fallible::collect(passes)?, &mut positions)?),
        }
    }
    Ok(())
}

fn can_join(tables: &Tables, fusion: Fusion, step: &Step, next: &Step) -> bool {
    // A constant that is pinned, or that another back end reads, has a step to write it.
    let is_pass = |step: &Step| matches!(step.op, Op::Constant(_)) || tables.is_elementwise(step);
    fusion.of(step) >= Fusion::Chains
        && step.runner == next.runner
        && is_pass(step)
        && is_pass(next)
}

/// How many steps go into each joined one, from the last to the first. A step joins the chain after
/// it if it feeds that directly, or if it ended only because it was full.
fn chain_lengths(tables: &Tables, fusion: Fusion) -> Result<Vec<usize>> {
    let shape = |step: &Step| &tables.values[step.result].ty.shape;
    // By value: the latest chain to have read it directly, and through a view. Chains count from 1.
    let mut readers = fallible::zeroed::<[usize; 2]>(tables.values.len())?;
    let mut lengths = Vec::new();
    for (index, step) in tables.steps.iter().enumerate().rev() {
        let joins = tables.steps.get(index + 1).is_some_and(|next| {
            let [feeds, is_viewed] =
                [0, 1].map(|way| step.results().any(|own| readers[own][way] == lengths.len()));
            let is_cut = step.stages.len() == MAX_STAGES && shape(step) == shape(next);
            (feeds || is_cut) && !is_viewed && can_join(tables, fusion, step, next)
        });
        match lengths.last_mut().filter(|_| joins) {
            Some(length) => *length += 1,
            None => fallible::push(&mut lengths, 1)?,
        }
        for value in step.reads() {
            let base = tables.base(value);
            readers[base][usize::from(base != value)] = lengths.len();
        }
    }
    Ok(lengths)
}

/// `positions` is room for the position of each value among the step's results. It is left empty.
fn of_passes(passes: Vec<Step>, positions: &mut [Option<usize>]) -> Result<Step> {
    let first = &passes[0];
    let count: usize = passes.iter().map(|pass| 1 + pass.stages.len()).sum();
    let mut stages = fallible::with_capacity(count - 1)?;
    positions[first.result] = Some(0);
    for mut stage in passes.iter().flat_map(Step::ops).skip(1) {
        stage.inputs.iter_mut().for_each(|input| input.made = positions[input.value]);
        positions[stage.result] = Some(1 + stages.len());
        stages.push(stage);
    }
    passes.iter().flat_map(Step::results).for_each(|value| positions[value] = None);
    let step = Step::new(first.op, first.operands.clone(), first.result);
    let (runner, committed) = (first.runner, first.committed);
    Ok(Step { stages, runner, committed, passes: passes.into(), ..step })
}
