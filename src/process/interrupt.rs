//! Calls that the host can cut short.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::error::{Result, ensure, error};

/// How often a watched wait looks at its interrupt.
pub(crate) const POLL: Duration = Duration::from_millis(1);

/// A way to stop a long compute, or a wait, from another thread. Clones are the same interrupt.
#[derive(Debug, Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Patient,
    Watched,
    /// Watched, and at work on a result that may be left half made.
    Abandonable,
    Impatient {
        refused: bool,
    },
}

/// The interrupt that a thread watches, and the time after which it raises that itself.
struct Watch {
    interrupt: Interrupt,
    deadline: Option<Instant>,
}

thread_local! {
    // The mode has no destructor, so ordinary calls still work as a thread ends.
    static MODE: Cell<Mode> = const { Cell::new(Mode::Patient) };
    static WATCHED: RefCell<Option<Watch>> = const { RefCell::new(None) };
}

/// Runs its closure when dropped, as in a panic.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Keeps the thread in a mode until it is dropped.
pub(crate) struct InMode {
    outer: Mode,
}

impl InMode {
    fn enter(mode: Mode) -> Self {
        Self { outer: MODE.replace(mode) }
    }
}

impl Drop for InMode {
    fn drop(&mut self) {
        MODE.set(self.outer);
    }
}

impl Interrupt {
    /// One that has not been raised.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops the calls that [watch](Self::watch) this, now and from now on. A signal handler may
    /// call it.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether it has been raised.
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails if this thread [watches](Self::watch) one that has been raised. Long work of your own
    /// can call it, to be stopped as a compute is.
    pub fn check() -> Result<()> {
        check()
    }

    /// Runs `call`. Once this is raised, any compute in it, and any wait for a session, an array or
    /// a buffer, ends, as a rule within milliseconds, with an
    /// [`Interrupted`](crate::ErrorKind::Interrupted) error.
    ///
    /// The results of that compute are unreadable. Each of its writes has happened whole or not at
    /// all, as has an [`Optimizer`](crate::Optimizer)'s step, and the session goes on working.
    pub fn watch<R>(&self, call: impl FnOnce() -> R) -> R {
        self.watch_until(None, call)
    }

    /// As [`watch`](Self::watch), but a `deadline` raises it too, with no need of another thread. The
    /// clock is read only in waits and between a plan's steps, so a step that has begun is finished.
    pub fn watch_until<R>(&self, deadline: Option<Instant>, call: impl FnOnce() -> R) -> R {
        let mut outer = WATCHED.replace(Some(Watch { interrupt: self.clone(), deadline }));
        let _restore = Finally(|| WATCHED.set(outer.take()));
        let _mode = InMode::enter(Mode::Watched);
        call()
    }
}

impl Watch {
    fn is_over(&self) -> bool {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            self.interrupt.raise();
        }
        self.interrupt.is_raised()
    }
}

/// Runs `call`, or gives `None` if it would have had to wait for another thread. A compute waits
/// before it begins or not at all. This is for a caller that holds a lock which that thread may
/// need, such as an interpreter's.
pub fn without_waiting<R>(call: impl FnOnce() -> R) -> Option<R> {
    let _mode = InMode::enter(Mode::Impatient { refused: false });
    let result = call();
    (MODE.get() != Mode::Impatient { refused: true }).then_some(result)
}

fn is_watched() -> bool {
    matches!(MODE.get(), Mode::Watched | Mode::Abandonable)
}

/// Fails if this thread watches an interrupt that has been raised.
#[inline]
pub(crate) fn check() -> Result<()> {
    let raised = |watched: &Option<Watch>| watched.as_ref().is_some_and(Watch::is_over);
    ensure!(
        !(is_watched() && WATCHED.with_borrow(raised)),
        Interrupted,
        "the call was interrupted"
    );
    Ok(())
}

/// For a thread that is about to wait: whether it has to ask again every [`POLL`].
pub(crate) fn must_poll() -> Result<bool> {
    if let Mode::Impatient { .. } = MODE.get() {
        MODE.set(Mode::Impatient { refused: true });
        return Err(error!(State, "another thread is using this; try again"));
    }
    check().map(|()| is_watched())
}

/// Lets a kernel cut its work short, until it has [`finished`]. That never happens to one that
/// `must_finish`, so a write happens whole or not at all.
#[inline]
pub(crate) fn abandonable(must_finish: bool) -> Option<InMode> {
    (!must_finish && is_watched()).then(|| InMode::enter(Mode::Abandonable))
}

/// Fails if work that was [`abandonable`] may have been cut short.
#[inline]
pub(crate) fn finished(mode: Option<InMode>) -> Result<()> {
    mode.map_or(Ok(()), |_| check())
}

/// The interrupt that may cut short the work at hand, if any.
#[inline]
pub(crate) fn abandoned_by() -> Option<Interrupt> {
    let own = |watched: &Option<Watch>| watched.as_ref().map(|watch| watch.interrupt.clone());
    (MODE.get() == Mode::Abandonable).then(|| WATCHED.with_borrow(own)).flatten()
}

/// `items`, cut short by an interrupt from [`abandoned_by`]. It is for a loop within one unit of
/// work whose length no memory bounds, such as one along a broadcast axis.
#[inline(always)]
pub(crate) fn until_raised<I: Iterator>(
    interrupt: Option<&Interrupt>,
    items: I,
) -> impl Iterator<Item = I::Item> {
    items.take_while(move |_| !interrupt.is_some_and(Interrupt::is_raised))
}
