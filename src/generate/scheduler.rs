//! Sharing one engine among the threads of a process.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use once_cell::race::OnceBox;

use super::engine::{BATCH, Engine};
use super::llm::Loaded;
use super::request::Request;
use crate::{Error, ErrorKind, Interrupt, Result, Shared};

/// How often a thread that waits for another's step looks at its interrupt.
const POLL: Duration = Duration::from_millis(5);

/// What a model is doing in this process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LlmStats {
    /// Requests that have a cache.
    pub running: usize,
    /// Requests that wait for one.
    pub waiting: usize,
    /// Runs of the model so far.
    pub steps: u64,
    /// The bytes of the pages that the KV cache has used so far.
    pub cache_bytes: usize,
}

pub(super) struct Scheduler {
    process: u32,
    /// That of a forked child, since threads that are gone may have left this one half changed.
    next: OnceBox<Arc<Self>>,
    model: Arc<Loaded>,
    engine: Shared<Engine>,
    board: Mutex<Board>,
    changed: Condvar,
}

/// What threads can see and change while a step runs.
#[derive(Default)]
struct Board {
    arrivals: Vec<Request>,
    stats: LlmStats,
    /// How often the engine has been let go.
    turns: u64,
}

impl Scheduler {
    pub fn new(model: Arc<Loaded>) -> Arc<Self> {
        let (process, engine) = (std::process::id(), Shared::new(Engine::new(model.clone())));
        Arc::new(Self {
            process,
            next: OnceBox::new(),
            model,
            engine,
            board: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    pub fn is_of_this_process(&self) -> bool {
        self.process == std::process::id()
    }

    /// This one, or after a fork the child's own, which starts empty.
    pub fn current(self: &Arc<Self>) -> &Arc<Self> {
        match self.is_of_this_process() {
            true => self,
            false => self.next.get_or_init(|| Box::new(Self::new(self.model.clone()))).current(),
        }
    }

    pub fn stats(&self) -> LlmStats {
        let board = self.board();
        LlmStats { waiting: board.stats.waiting + board.arrivals.len(), ..board.stats }
    }

    pub fn submit(&self, request: Request) -> Result<()> {
        self.tidy();
        let mut board = self.board();
        board.arrivals.retain(|request| !request.has_ended());
        let (stats, queue) = (board.stats, self.model.queue);
        // While some wait for the budget, the batch takes no more.
        let batch = if stats.waiting > 0 { stats.running } else { BATCH };
        if stats.running + stats.waiting + board.arrivals.len() >= batch.saturating_add(queue) {
            let message =
                format!("the model is busy, and its queue of {queue} is full; try again later");
            return Err(Error::new(ErrorKind::State, message));
        }
        board.arrivals.push(request);
        Ok(())
    }

    /// Runs steps, or waits for those of another thread, until `is_done`.
    pub fn run_until(&self, is_done: impl Fn() -> bool) -> Result<()> {
        if !self.is_of_this_process() {
            let message = "this reply was begun before the process forked; ask again in the child";
            return Err(Error::new(ErrorKind::State, message));
        }
        loop {
            let turns = self.board().turns;
            if is_done() {
                return Ok(());
            }
            Interrupt::check()?;
            if !self.with_engine(|engine| if is_done() { Ok(()) } else { engine.step() })? {
                drop(
                    self.changed
                        .wait_timeout_while(self.board(), POLL, |board| board.turns == turns),
                );
            }
        }
    }

    /// Frees what cancelled requests hold, and starts others. If a step is running, its end will.
    pub fn tidy(&self) {
        drop(self.with_engine(|_| Ok(())));
    }

    /// Whether the engine was free.
    fn with_engine(&self, work: impl FnOnce(&mut Engine) -> Result<()>) -> Result<bool> {
        let Some(mut engine) = self.engine.try_lock()? else { return Ok(false) };
        drop(self.settle(&mut engine));
        let outcome = work(&mut engine);
        let mut board = self.settle(&mut engine);
        drop(engine);
        board.turns += 1;
        self.changed.notify_all();
        outcome.map(|()| true)
    }

    /// Takes in the arrivals, and drops what has ended.
    fn settle(&self, engine: &mut Engine) -> MutexGuard<'_, Board> {
        let mut board = self.board();
        engine.waiting.extend(board.arrivals.drain(..));
        engine.retire();
        engine.admit();
        let (running, waiting) = (engine.running.len(), engine.waiting.len());
        board.stats =
            LlmStats { running, waiting, steps: engine.steps, cache_bytes: engine.cache.bytes() };
        board
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
