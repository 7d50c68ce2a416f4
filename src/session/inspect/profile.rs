//! The time that each step takes.

use std::fmt;
use std::time::{Duration, Instant};

use super::summary::{StepSummary, write_steps};
use super::text::quoted;
use crate::backend::executable::{Executable, Grain};
use crate::error::Result;
use crate::session::route::Route;
use crate::session::run::follow;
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

impl Session {
    /// Runs a plan, and times each step. It is a real compute: writes happen, and results can be
    /// read afterwards. Compute once before, or the times include the first touch of memory.
    pub fn profile(&mut self, plan: impl Into<Option<PlanId>>) -> Result<Profile> {
        let (outline, owners) = self.trace_plan(plan.into())?;
        let mut executable = Executable::new(&outline, &*self.backend, self.options, Grain::Step)?;
        let route = Route::new(owners, &executable, &self.store)?;
        let mut ends = Vec::with_capacity(executable.parts());
        follow(&self.graph, &mut self.store, &route, &mut executable, |executable, bindings| {
            let start = Instant::now();
            (0..executable.parts()).try_for_each(|part| {
                executable.run_part(part, bindings).map(|()| ends.push(start.elapsed()))
            })
        })?;

        let tables = executable.plan.tables();
        let starts = [Duration::ZERO].into_iter().chain(ends.iter().copied());
        let steps = tables.steps.iter().zip(starts.zip(&ends)).map(|(step, (start, &end))| {
            let step = self.summarize(tables, &route.owners, step);
            StepTime { step, start, duration: end - start }
        });
        Ok(Profile { steps: steps.collect() })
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
