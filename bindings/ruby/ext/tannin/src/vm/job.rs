//! A call that one thread hands to another.
//!
//! It is not a channel, because channels park the thread that waits, and on macOS a thread that
//! has parked traps when it parks again in a forked child.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tannin::{Interrupt, Result, catch_panic};

pub struct Job<F, T> {
    pub interrupt: Interrupt,
    state: Mutex<State<F, T>>,
    answered: Condvar,
}

struct State<F, T> {
    call: Option<F>,
    outcome: Option<Result<T>>,
    /// The other thread has run the call, or declined it.
    answered: bool,
}

impl<F: FnOnce() -> Result<T>, T> Job<F, T> {
    pub fn new(call: F) -> Self {
        let state = Mutex::new(State { call: Some(call), outcome: None, answered: false });
        Self { interrupt: Interrupt::new(), state, answered: Condvar::new() }
    }

    pub fn run(&self) {
        let call = self.state().call.take();
        self.answer(call.map(|call| self.interrupt.watch(|| catch_panic(call))));
    }

    /// Leaves the call for the thread that waits.
    pub fn decline(&self) {
        self.answer(None);
    }

    /// Whether an answer has come, after a wait of at most `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let woken = self.answered.wait_timeout_while(self.state(), timeout, |now| !now.answered);
        woken.unwrap_or_else(PoisonError::into_inner).0.answered
    }

    /// What the call gave, if it has run.
    pub fn outcome(&self) -> Option<Result<T>> {
        self.state().outcome.take()
    }

    fn answer(&self, outcome: Option<Result<T>>) {
        let mut state = self.state();
        (state.outcome, state.answered) = (outcome, true);
        self.answered.notify_one();
    }

    fn state(&self) -> MutexGuard<'_, State<F, T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
