//! The CPU back end: packed weights, vector kernels and a thread pool.

mod attention;
mod chain;
mod conv;
mod elementwise;
mod indexing;
mod kernels;
mod linalg;
mod loss;
mod norm;
mod pool;
mod program;
mod projection;
mod quant;
mod reduce;
mod routed;
mod shape;
mod update;

use std::fs::File;

pub use kernels::{Cpu, Isa};
use once_cell::race::OnceBox;
use pool::MAX_THREADS;
pub use pool::Pool;
use program::CpuProgram;

use super::{Backend, Program};
use crate::error::{Result, error};
use crate::plan::{Fusion, Operation, Plan};
use crate::process::{is_set, performance_cores, setting};

static CONFIGURED: OnceBox<(Isa, Pool, bool)> = OnceBox::new();

impl Cpu {
    /// The process's pool, instruction set and precision. The first call that succeeds fixes them.
    pub fn from_environment() -> Result<Self> {
        let configured = CONFIGURED.get_or_try_init(|| -> Result<_> {
            let isa = choose_isa(setting("TANNIN_ISA"))?;
            let threads = choose_threads(setting("TANNIN_NUM_THREADS"))?;
            let bfloat16 = is_set("TANNIN_CPU_BF16")?;
            Ok(Box::new((isa, choose_pool(threads, setting("TANNIN_SIMULATION_LOG"))?, bfloat16)))
        });
        configured.map(Self::with)
    }

    /// The same if they are fixed already. A program may set its environment until its first session.
    fn configured() -> Option<Self> {
        CONFIGURED.get().map(Self::with)
    }

    fn with((isa, pool, bfloat16): &'static (Isa, Pool, bool)) -> Self {
        Self { isa: *isa, pool, bfloat16: *bfloat16 }
    }
}

fn choose_isa(asked: Option<String>) -> Result<Isa> {
    let wanted =
        |isa: &Isa| (asked.as_ref()).is_none_or(|name| name.eq_ignore_ascii_case(isa.name()));
    Isa::available().find(wanted).ok_or_else(|| {
        let known: Vec<_> = Isa::available().map(Isa::name).collect();
        let (asked, known) = (asked.unwrap_or_default(), known.join(", "));
        error!(Backend, "TANNIN_ISA is '{asked}', but this CPU runs only {known}")
    })
}

fn choose_threads(asked: Option<String>) -> Result<usize> {
    let Some(asked) = asked else {
        return Ok(performance_cores().min(MAX_THREADS));
    };
    let threads = asked.parse().ok().filter(|n| (1..=MAX_THREADS).contains(n));
    threads.ok_or_else(|| {
        error!(
            Backend,
            "TANNIN_NUM_THREADS is '{asked}'; unset it, or give a number from 1 to {MAX_THREADS}"
        )
    })
}

/// Only `benches/simulation.py` asks for a `log`.
fn choose_pool(threads: usize, log: Option<String>) -> Result<Pool> {
    let Some(path) = log else { return Ok(Pool::new(threads)) };
    let log = File::create_new(&path).map_err(|why| {
        error!(Backend, "TANNIN_SIMULATION_LOG is '{path}': {why}; unset it, or name a new file")
    })?;
    Ok(Pool::simulated(threads, log))
}

impl Backend for Cpu {
    fn description(&self) -> String {
        let rounding = if self.bfloat16 && self.isa.has_bfloat16() { " with bf16" } else { "" };
        format!("{}{rounding} on {} thread(s)", self.isa.name(), self.pool.threads())
    }

    fn supports(&self, _: &Operation) -> bool {
        true
    }

    fn supports_all(&self) -> bool {
        true
    }

    fn fusion(&self) -> Fusion {
        Fusion::Projections
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        Ok(Box::new(CpuProgram::compile(*self, plan)?))
    }
}
