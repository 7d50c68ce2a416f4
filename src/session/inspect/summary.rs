//! A plan in words and numbers.

use std::fmt;

use super::text;
use crate::backend::executable::Granularity;
use crate::error::Result;
use crate::graph::NodeId;
use crate::plan::{Location, Runner, Space, Step, Tables};
use crate::process::Reservation;
use crate::session::{PlanId, Session};

/// What a plan runs, where, and in how much memory. It prints as a report.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Summary {
    /// The steps, in the order in which they run.
    pub steps: Vec<StepSummary>,
    /// The ops that ride on another op's step.
    pub fused: usize,
    /// The steps that run on the CPU in place of the session's back end.
    pub fallbacks: usize,
    /// The copies between the back end's memory and the host's.
    pub copies: usize,
    /// The roots and pins that the plan computes, by name.
    pub pins: Vec<String>,
    /// The bytes that its temporaries take.
    pub arena_bytes: usize,
    /// The most bytes of temporaries that are alive at once, which no arena could go below.
    pub peak_live_bytes: usize,
    /// What the temporaries would take with no fusion and no reuse.
    pub unplanned_bytes: usize,
    /// The working memory that its kernels use besides, if weights can be packed.
    pub scratch_bytes: usize,
}

/// One step of a plan.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StepSummary {
    /// Its op and any that are fused with it, such as `"matmul+add+gelu"`. A copy between
    /// memories is `"copy to host"` or `"copy to device"`.
    pub ops: String,
    /// The kind of back end that runs it.
    pub backend: String,
    /// Its result and its operands, by name and shape.
    pub description: String,
}

pub fn summary(s: &mut Session, plan: Option<PlanId>) -> Result<Summary> {
    let (key, owners) = s.trace_plan(plan)?;
    let executable = s.compile(&key, Granularity::Whole)?;
    let tables = executable.plan.tables();
    let _memory = Reservation::for_items(tables.values.len(), "for the summary")?;
    let count = |runner| tables.steps.iter().filter(|step| step.runner == runner).count();
    let results = tables.steps.iter().flat_map(Step::results);
    let pins = results.filter(|&value| tables.values[value].location == Location::Pinned);
    Ok(Summary {
        steps: tables.steps.iter().map(|step| summarize(s, tables, &owners, step)).collect(),
        fused: tables.steps.iter().map(|step| step.stages.len()).sum(),
        fallbacks: count(Runner::Cpu),
        copies: count(Runner::Transfer),
        pins: pins.map(|value| text::label(&s.graph, owners[value])).collect(),
        arena_bytes: tables.footprint.arenas.iter().sum(),
        peak_live_bytes: tables.footprint.peak,
        unplanned_bytes: tables.footprint.unplanned,
        scratch_bytes: executable.scratch_bytes,
    })
}

pub fn summarize(s: &Session, tables: &Tables, owners: &[NodeId], step: &Step) -> StepSummary {
    let named = |value: usize| {
        let value = &tables.values[value];
        format!("{} {}", text::label(&s.graph, owners[value.origin]), value.ty.shape)
    };
    let result = step.last_result();
    let stages = step.stages.iter().map(|stage| stage.op.name());
    let ops = match (step.runner, tables.values[result].location) {
        (Runner::Transfer, Location::Arena(Space::Host, _)) => "copy to host".into(),
        (Runner::Transfer, _) => "copy to device".into(),
        _ => [step.op.name()].into_iter().chain(stages).collect::<Vec<_>>().join("+"),
    };
    let results = step.results().skip(step.main_result());
    let mut description = results.map(named).collect::<Vec<_>>().join(", ");
    if tables.computes_a_node(step) && step.reads().next().is_some() {
        description += &format!(" <- {}", step.reads().map(named).collect::<Vec<_>>().join(", "));
    }
    let backend = if step.runner == Runner::Cpu { "cpu" } else { s.backend_name() };
    StepSummary { ops, backend: backend.into(), description }
}

/// Writes a line for each step, after whatever `lead` gives for it.
pub(super) fn write_steps<'a>(
    f: &mut fmt::Formatter<'_>,
    steps: impl Iterator<Item = &'a StepSummary> + Clone,
    lead: impl Fn(usize) -> String,
) -> fmt::Result {
    let widest = |len: fn(&StepSummary) -> usize| steps.clone().map(len).max().unwrap_or(0);
    // One long chain must not widen every line.
    let (first, second) =
        (widest(|step| step.backend.len()), widest(|step| step.ops.len()).min(48));
    for (index, StepSummary { ops, backend, description }) in steps.enumerate() {
        writeln!(f, "{}  {backend:first$}  {ops:second$}  {description}", lead(index))?;
    }
    Ok(())
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_steps(f, self.steps.iter(), |index| format!("{:4}", index + 1))?;
        write!(f, "steps: {}, with {} more op(s) fused", self.steps.len(), self.fused)?;
        if self.fallbacks > 0 {
            write!(f, "; {} on the CPU instead, with {} copies", self.fallbacks, self.copies)?;
        }
        let [arena, peak, unplanned, scratch] =
            [self.arena_bytes, self.peak_live_bytes, self.unplanned_bytes, self.scratch_bytes]
                .map(text::size);
        writeln!(f, "\npins: {}", self.pins.join(", "))?;
        writeln!(f, "arena: {arena} (peak live {peak}, unplanned {unplanned}); scratch: {scratch}")
    }
}
