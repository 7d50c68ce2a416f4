//! The reports on a plan, as Hashes of their fields. No plan means the default one.

use std::ops::ControlFlow;

use magnus::prelude::*;
use magnus::{IntoValue, RArray, RClass, RHash, Ruby, Value};
use tannin::{Comparison, PlanId, StepSummary};

use crate::argument::Argument;
use crate::convert;
use crate::entry::method;
use crate::error::Result;
use crate::session::{Node, Plan, Session};
use crate::tensor::Tensor;

/// Each value goes into the Hash as soon as it is made, where the collector can see it.
macro_rules! fields {
    ($ruby:ident, $hash:expr, { $($name:ident: $value:expr),* $(,)? }) => {{
        let hash: RHash = $hash;
        $(hash.aset($ruby.to_symbol(stringify!($name)), $value.into_value_with($ruby))?;)*
        Ok::<_, crate::error::Failure>(hash)
    }};
}

fn id(plan: Option<&Plan>) -> Option<PlanId> {
    plan.map(|plan| plan.0)
}

fn step(ruby: &Ruby, step: &StepSummary) -> Result<RHash> {
    fields!(ruby, ruby.hash_new(), {
        ops: step.ops.as_str(),
        backend: step.backend.as_str(),
        description: step.description.as_str(),
    })
}

fn comparison(ruby: &Ruby, node: Comparison) -> Result<RHash> {
    fields!(ruby, ruby.hash_new(), {
        text: node.to_string(),
        position: node.worst_values().map(|(position, ..)| position),
        node: Node(node.tensor),
        op: node.op,
        description: node.description,
        own: Tensor::new(ruby, node.own),
        other: Tensor::new(ruby, node.other),
        error: node.error,
    })
}

fn summary(ruby: &Ruby, this: &Session, plan: Option<&Plan>) -> Result<RHash> {
    let summary = this.0.slow(ruby, |s| s.summary(id(plan)))?;
    fields!(ruby, ruby.hash_new(), {
        text: summary.to_string(),
        steps: ruby.ary_try_from_iter(summary.steps.iter().map(|each| step(ruby, each)))?,
        fused: summary.fused,
        fallbacks: summary.fallbacks,
        copies: summary.copies,
        pins: summary.pins,
        arena_bytes: summary.arena_bytes,
        peak_live_bytes: summary.peak_live_bytes,
        unplanned_bytes: summary.unplanned_bytes,
        scratch_bytes: summary.scratch_bytes,
    })
}

fn to_dot(ruby: &Ruby, this: &Session, plan: Option<&Plan>) -> Result<String> {
    this.0.slow(ruby, |s| s.to_dot(id(plan)))
}

/// Runs `inspect` once the `inputs` have their `values`. Both happen under one lock, or another
/// thread's call could empty them.
fn with_inputs<T: Send>(
    ruby: &Ruby,
    this: &Session,
    inputs: Value,
    values: RArray,
    inspect: impl Fn(&mut tannin::Session) -> tannin::Result<T> + Sync,
) -> Result<T> {
    let inputs = Vec::<tannin::Tensor>::read("inputs", inputs)?;
    let values = values.into_iter().map(|value| Ok(<&Tensor>::try_convert(value)?.array.clone()));
    let values = values.collect::<Result<Vec<_>>>()?;
    this.0.slow(ruby, |s| {
        inputs.iter().zip(&values).try_for_each(|(&input, value)| s.assign(input, value))?;
        inspect(s)
    })
}

fn profile(
    ruby: &Ruby,
    this: &Session,
    plan: Option<&Plan>,
    inputs: Value,
    values: RArray,
) -> Result<RHash> {
    let profile = with_inputs(ruby, this, inputs, values, |s| s.profile(id(plan)))?;
    let steps = profile.steps.iter().map(|time| {
        fields!(ruby, step(ruby, &time.step)?, {
            start: time.start.as_secs_f64(),
            duration: time.duration.as_secs_f64(),
        })
    });
    fields!(ruby, ruby.hash_new(), {
        text: profile.to_string(),
        trace: profile.to_chrome_trace(),
        steps: ruby.ary_try_from_iter(steps)?,
        total: profile.total().as_secs_f64(),
    })
}

fn find_non_finite(
    ruby: &Ruby,
    this: &Session,
    plan: Option<&Plan>,
    inputs: Value,
    values: RArray,
) -> Result<Option<RHash>> {
    let found = with_inputs(ruby, this, inputs, values, |s| s.find_non_finite(id(plan)))?;
    let Some(found) = found else { return Ok(None) };
    let report = fields!(ruby, ruby.hash_new(), {
        text: found.to_string(),
        node: Node(found.tensor),
        op: found.op,
        description: found.description,
        position: found.position,
        value: found.value,
        operand: found.operand,
    });
    report.map(Some)
}

fn first_difference(
    ruby: &Ruby,
    this: &Session,
    plan: Option<&Plan>,
    device: Value,
    tolerance: Value,
) -> Result<Option<RHash>> {
    let (device, tolerance) =
        (convert::text(device)?, <Option<f64>>::read("tolerance", tolerance)?);
    let first = this.0.slow(ruby, |s| s.first_difference(id(plan), &device, tolerance))?;
    first.map(|node| comparison(ruby, node)).transpose()
}

/// Gathered first, since Ruby code that ran under the session's lock could wait for it for ever.
fn comparisons(ruby: &Ruby, this: &Session, plan: Option<&Plan>, device: Value) -> Result<RArray> {
    let (device, mut nodes) = (convert::text(device)?, Vec::new());
    this.0.slow(ruby, |s| {
        s.compare(id(plan), &device, |node| {
            nodes.push(node.clone());
            ControlFlow::Continue(())
        })
    })?;
    ruby.ary_try_from_iter(nodes.into_iter().map(|node| comparison(ruby, node)))
}

fn supports(ruby: &Ruby, this: &Session, node: &Node) -> Result<bool> {
    this.0.slow(ruby, |s| s.supports(node.0))
}

pub fn define(session: RClass) -> std::result::Result<(), magnus::Error> {
    session.define_method("summary", method!(summary, 1))?;
    session.define_method("to_dot", method!(to_dot, 1))?;
    session.define_method("profile", method!(profile, 3))?;
    session.define_method("find_non_finite", method!(find_non_finite, 3))?;
    session.define_method("first_difference", method!(first_difference, 3))?;
    session.define_method("comparisons", method!(comparisons, 2))?;
    session.define_method("supports", method!(supports, 1))
}
