//! The time that each step takes.

use std::fmt;
use std::time::{Duration, Instant};

use super::summary::{StepSummary, summarize, write_steps};
use super::text::quoted;
use crate::backend::bindings::{Address, Slot};
use crate::backend::executable::{Executable, Granularity};
use crate::error::Result;
use crate::fallible;
use crate::graph::{Graph, Tape};
use crate::process::Reservation;
use crate::session::run::{Route, Run};
use crate::session::store::Store;
use crate::session::{PlanId, Session};

/// One run of a plan, timed. It prints as a table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Profile {
    /// The steps, in the order in which they ran.
    pub steps: Vec<StepTime>,
}

/// One step of a [`Profile`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StepTime {
    /// What ran.
    pub step: StepSummary,
    /// When it began, counted from the start of the run.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
}

/// Unless it `writes`, the leaves stay as they are.
pub fn run_timed(s: &mut Session, plan: Option<PlanId>, writes: bool) -> Result<Profile> {
    let (key, owners) = s.trace_plan(plan)?;
    let mut executable = s.compile(&key, Granularity::Step)?;
    let mut route = Route::new(&s.graph, owners, &executable, &s.store)?;
    let (buffer_type, first_extra) = (s.buffer_type().clone(), s.store.slots.len());
    let originals = match writes {
        true => Vec::new(),
        false => divert_writes(&s.graph, &mut route, &executable, first_extra)?,
    };
    let slots = ExtraSlots::new(&mut s.store, originals.len())?;

    let _memory = Reservation::for_items(executable.plan.tables().values.len(), "for the profile")?;
    let mut ends = fallible::with_capacity(executable.parts().len())?;
    let mut run = Run::begin(&s.graph, slots.0, &route, &executable)?;
    let mut bindings = run.bindings();
    for (index, (&value, original)) in executable.mutated.iter().zip(originals).enumerate() {
        let Address::Slot { slot, offset } = original else { continue };
        let range = offset..offset + bindings.tables.values[value].ty.bytes();
        let copy = bindings.slot(Slot::Session(slot))?.duplicate(range, &buffer_type)?;
        bindings.slots[first_extra + index] = Some(copy);
    }
    let start = Instant::now();
    for part in executable.parts() {
        let outcome = executable.run(part..part + 1, &mut bindings);
        outcome.map_err(|error| route.blame(&s.graph, &bindings, error))?;
        ends.push(start.elapsed());
    }
    drop(bindings);
    run.finish()?;
    drop(slots);

    let tables = executable.plan.tables();
    let starts = [Duration::ZERO].into_iter().chain(ends.iter().copied());
    let steps = tables.steps.iter().zip(starts.zip(&ends)).map(|(step, (start, &end))| {
        let step = summarize(s, tables, &route.owners, step);
        StepTime { step, start, duration: end - start }
    });
    Ok(Profile { steps: steps.collect() })
}

/// Points each leaf that the plan writes at a slot of its own, counted from `first`, and returns
/// where those leaves are.
fn divert_writes(
    graph: &Graph,
    route: &mut Route,
    executable: &Executable,
    first: usize,
) -> Result<Vec<Address>> {
    route.buffers.iter_mut().chain(&mut route.weights).for_each(|(_, written)| *written = false);

    // A result that follows a write does not match the real leaf, so gradients may not use both.
    let mut mismatched = Vec::new();
    for (at, &node) in route.changes.iter().enumerate().filter(|(_, id)| graph[**id].is_writable())
    {
        let follows = |tape: &Tape| route.changes[at..].contains(&graph.base(tape.result));
        if graph.tapes.iter().any(|tape| tape.saves(node) && follows(tape)) {
            fallible::push(&mut mismatched, node)?;
        }
    }
    route.changes.retain(|&node| !graph[node].is_writable());
    route.changes.extend(mismatched);

    fallible::collect(executable.mutated.iter().enumerate().map(|(index, &value)| {
        std::mem::replace(
            &mut route.addresses[value],
            Address::Slot { slot: first + index, offset: 0 },
        )
    }))
}

/// Empty slots after those of the nodes, which go even if a back end panics.
struct ExtraSlots<'a>(&'a mut Store);

impl<'a> ExtraSlots<'a> {
    fn new(store: &'a mut Store, count: usize) -> Result<Self> {
        let extra = Self(store);
        (0..count).try_for_each(|_| fallible::push(&mut extra.0.slots, None)).map(|()| extra)
    }
}

impl Drop for ExtraSlots<'_> {
    fn drop(&mut self) {
        self.0.slots.truncate(self.0.records.len());
    }
}

impl Profile {
    /// The time of all the steps.
    pub fn total(&self) -> Duration {
        self.steps.iter().map(|step| step.duration).sum()
    }

    /// JSON in the Trace Event Format, which Perfetto and `chrome://tracing` open.
    pub fn to_chrome_trace(&self) -> String {
        let events = self.steps.iter().map(|StepTime { step, start, duration }| {
            let [name, backend, about] =
                [&step.ops, &step.backend, &step.description].map(|s| quoted(s));
            let [start, duration] = [*start, *duration].map(microseconds);
            format!(
                "{{\"name\":{name},\"cat\":{backend},\"ph\":\"X\",\"ts\":{start:.3},\
                 \"dur\":{duration:.3},\"pid\":1,\"tid\":1,\"args\":{{\"description\":{about}}}}}"
            )
        });
        format!("{{\"traceEvents\":[\n{}\n]}}\n", events.collect::<Vec<_>>().join(",\n"))
    }
}

fn microseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = microseconds(self.total());
        write_steps(f, self.steps.iter().map(|time| &time.step), |index| {
            let time = microseconds(self.steps[index].duration);
            format!("{time:10.1} us {:5.1}%", 100.0 * time / total.max(1e-3))
        })?;
        writeln!(f, "{total:10.1} us in all")
    }
}
