//! The process's one trace, in the format that Perfetto and `chrome://tracing` open.

use std::ffi::{c_char, c_int, c_long};
use std::path::{self, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use once_cell::race::OnceBox;

use crate::capi::errors::{or_code, status};
use crate::capi::pointer;
use crate::error::{Result, ensure, error};
use crate::process::{Shared, SharedGuard};
use crate::session::{PlanId, Session};
use crate::{fallible, formats};

const MAX_EVENTS: usize = 1 << 20;

static ACTIVE: AtomicBool = AtomicBool::new(false);
static CAPTURES_OPS: AtomicBool = AtomicBool::new(false);

struct Trace {
    path: PathBuf,
    opened: i64,
    /// Each with its start and its duration.
    events: Vec<(Box<str>, i64, i64)>,
}

impl Trace {
    fn write(&self) -> Result<()> {
        let written = formats::replace(&self.path, |out| {
            out.write(b"[")?;
            for (index, (name, start, duration)) in self.events.iter().enumerate() {
                let (name, ts) = (serde_json::Value::from(&**name), start - self.opened);
                let timing = match duration {
                    0 => format!(r#""ph":"i","ts":{ts}"#),
                    _ => format!(r#""ph":"X","ts":{ts},"dur":{duration}"#),
                };
                out.write(if index == 0 { b"\n" } else { b",\n" })?;
                out.write(format!(r#"{{{timing},"name":{name},"pid":1,"tid":1}}"#).as_bytes())?;
            }
            out.write(b"\n]\n")
        });
        written.map_err(|error| error.within(format_args!("cannot save {}", self.path.display())))
    }
}

fn current() -> Result<SharedGuard<'static, Option<Trace>>> {
    static TRACE: OnceBox<Shared<Option<Trace>>> = OnceBox::new();
    TRACE.get_or_init(|| Box::new(Shared::new(None))).lock_briefly()
}

/// Microseconds, counted from 1, since 0 stands for no trace.
fn now() -> i64 {
    static EPOCH: OnceBox<Instant> = OnceBox::new();
    EPOCH.get_or_init(|| Box::new(Instant::now())).elapsed().as_micros() as i64 + 1
}

fn now_if_active() -> i64 {
    if ACTIVE.load(Relaxed) { now() } else { 0 }
}

/// Drops an event that began before the trace did, and any for which there is no room.
fn record(name: &str, start: i64, end: i64) {
    if let Ok(Some(trace)) = current().as_deref_mut()
        && (trace.opened..=end).contains(&start)
        && trace.events.len() < MAX_EVENTS
    {
        let _ = fallible::push(&mut trace.events, (name.into(), start, end - start));
    }
}

/// Records the time until it is dropped.
pub struct Span(&'static str, i64);

impl Span {
    pub fn new(name: &'static str) -> Self {
        Self(name, now_if_active())
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if self.1 != 0 {
            record(self.0, self.1, now());
        }
    }
}

/// Runs a plan, or the default one, as a span. Its steps become spans too if that is asked for.
pub fn run(session: &mut Session, plan: Option<PlanId>, name: &'static str) -> Result<()> {
    let span = Span::new(name);
    if span.1 == 0 || !CAPTURES_OPS.load(Relaxed) {
        return match plan {
            Some(plan) => session.run(plan),
            None => session.compute(),
        };
    }
    let profile = session.run_timed(plan, true)?;
    let begun = now() - profile.total().as_micros() as i64;
    for time in &profile.steps {
        let [start, end] = [time.start, time.start + time.duration].map(|t| t.as_micros() as i64);
        record(&time.step.ops, begun + start, begun + end);
    }
    Ok(())
}

/// # Safety
/// `name` must be a C string, or NULL.
unsafe fn record_for_caller(name: *const c_char, start: Option<i64>) {
    let end = now_if_active();
    if end != 0 {
        status(|| {
            // SAFETY: the caller's promise.
            let name = unsafe { pointer::text("name", name) }?;
            record(&name, start.unwrap_or(end), end);
            Ok(())
        });
    }
}

/// Starts the process's trace, and replaces the file at `path` with an empty one. The library adds
/// spans of its own as it realizes, computes, uploads and downloads. It is -1 if a trace is open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_trace_open(path: *const c_char) -> c_int {
    or_code(|| {
        let mut current = current()?;
        ensure!(current.is_none(), Handle, "a trace is open already; close it first");
        // SAFETY: the caller passes a C string.
        let path = path::absolute(unsafe { pointer::path(path) }?);
        let path = path.map_err(|reason| error!(Io, "{reason}"))?;
        let trace = Trace { path, opened: now(), events: Vec::new() };
        trace.write()?;
        *current = Some(trace);
        ACTIVE.store(true, Relaxed);
        Ok(0)
    })
}

/// Ends the trace, and writes its first 1,048,576 events as a JSON array.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_trace_close() {
    status(|| {
        let mut current = current()?;
        ACTIVE.store(false, Relaxed);
        current.take().map_or(Ok(()), |trace| trace.write())
    });
}

/// 1 while a trace is open, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_trace_active() -> c_int {
    ACTIVE.load(Relaxed).into()
}

/// The time in microseconds, for tnn_trace_end, or 0 if no trace is open. It records nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_trace_begin(name: *const c_char) -> c_long {
    let _ = name;
    now_if_active()
}

/// Records a span from `start` until now. The name is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_trace_end(name: *const c_char, start: c_long) {
    // SAFETY: the caller passes a C string.
    unsafe { record_for_caller(name, Some(start)) }
}

/// Records an instant.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_trace_mark(name: *const c_char) {
    // SAFETY: the caller passes a C string.
    unsafe { record_for_caller(name, None) }
}

/// Sets whether a traced compute records each step, under the names of Tannin's ops.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_trace_set_op_capture(on: c_int) {
    CAPTURES_OPS.store(on != 0, Relaxed);
}

/// 1 if it does, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_trace_op_capture_active() -> c_int {
    CAPTURES_OPS.load(Relaxed).into()
}
