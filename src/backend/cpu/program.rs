//! A plan compiled for the CPU: one kernel for each kind of pass. Most steps are one pass.

use super::kernels::Cpu;
use super::pool::{Pool, Stream, Throttle, Timing};
use super::{
    attention, chain, conv, elementwise, indexing, linalg, loss, norm, projection, reduce, routed,
    shape, update,
};
use crate::backend::{Bindings, Program};
use crate::backend::{Preference, StepMemory};
use crate::error::Result;
use crate::fallible;
use crate::graph::Op;
use crate::plan::{Plan, Step};
use crate::process::interrupt;

/// A step that streams no more bytes than this is over too soon to be worth cutting into time slices.
const BRIEF: usize = 32 << 20;

/// One pass, with everything decided that its layouts allow.
pub trait Kernel: Send + Sync {
    /// It allocates nothing, unless it fails.
    fn run(&self, memory: StepMemory) -> Result<()>;

    /// The threads that it uses.
    fn width(&self) -> usize;

    fn scratch_bytes(&self) -> usize {
        0
    }

    /// The same, if the operand that it prefers packed is packed.
    fn scratch_bytes_if_packed(&self) -> usize {
        self.scratch_bytes()
    }

    fn preference(&self, _operand: usize) -> &Preference {
        &Preference::Plain
    }

    /// The operand that it reads once from memory, if that is what it waits for.
    fn streamed(&self) -> Option<usize> {
        None
    }
}

pub struct CpuProgram {
    plan: Plan,
    kernels: Vec<Box<dyn Kernel>>,
    /// By pass: which of those runs it.
    kinds: Vec<usize>,
    /// By step: the number of its first pass.
    first_passes: Vec<usize>,
    /// What its steps have streamed, in order, as the last run found it.
    streams: Vec<Stream>,
    pool: &'static Pool,
    throttle: Option<Throttle>,
}

impl CpuProgram {
    pub fn compile(cpu: Cpu, plan: Plan) -> Result<Self> {
        let (models, kinds) = plan.kinds()?;
        let streams = outgrows_cache(&plan);
        let kernels = models.into_iter().map(|step| pick(cpu, streams, &plan, step));
        let kernels = fallible::collect(kernels)?;
        if kernels.iter().any(|kernel| kernel.width() > 1) {
            cpu.pool.start();
        }
        let streams = kinds.iter().filter_map(|&kind| kernels[kind].streamed());
        let streams = fallible::collect((0..streams.count()).map(|_| Stream::default()))?;
        let throttle = cpu.pool.throttle(kinds.iter().map(|&kind| kernels[kind].width()));
        let mut passes = 0;
        let first_passes = fallible::collect(plan.steps().iter().map(|step| {
            passes += step.passes().len();
            passes - step.passes().len()
        }))?;
        Ok(Self { plan, kernels, kinds, first_passes, streams, pool: cpu.pool, throttle })
    }

    /// Those of the passes of a step.
    fn kernels_of(&self, step: usize) -> impl Iterator<Item = &dyn Kernel> {
        let kinds =
            &self.kinds[self.first_passes[step]..][..self.plan.steps()[step].passes().len()];
        kinds.iter().map(|&kind| &*self.kernels[kind])
    }
}

/// Whether the weights and inputs of `plan` are more than the cores' own caches keep between runs.
fn outgrows_cache(plan: &Plan) -> bool {
    const CACHED: usize = 8 << 20;
    plan.leaf_bytes() > CACHED
}

fn pick(cpu: Cpu, streams: bool, plan: &Plan, step: &Step) -> Box<dyn Kernel> {
    let operation = &plan.operation(step);
    match step.op {
        Op::Constant(number) => elementwise::constant(number),
        _ if step.is_projection || linalg::multiplies_integers(operation) => {
            projection::projection(cpu, streams, plan.tables(), step)
        }
        Op::MatMul { transposed } => {
            linalg::matmul(cpu, streams, transposed, operation, &step.stages)
        }
        _ if !step.stages.is_empty() => chain::chain(cpu, plan.tables(), step),
        Op::Unary(_) => elementwise::map::<1>(cpu, operation),
        Op::Binary(_) | Op::Divmod { .. } => elementwise::map::<2>(cpu, operation),
        Op::Where => elementwise::map::<3>(cpu, operation),
        Op::Reduce { op, axes, .. } => reduce::reduce(cpu, op, axes, operation),
        Op::RoutedLinear | Op::RoutedLinearBackward => routed::routed_linear(cpu, operation),
        Op::Scan { product, axis, reverse } => reduce::scan(cpu, product, axis, reverse, operation),
        Op::TopK(_) => reduce::top_k(cpu, true, operation),
        Op::Argsort { descending } => reduce::top_k(cpu, descending, operation),
        Op::Softmax { scale, log } => norm::softmax(cpu, scale.get(), log, operation),
        Op::Norm(settings) => norm::norm(cpu, settings, operation),
        Op::CausalMask(past) => attention::causal_mask(cpu, past, operation),
        Op::Rope(settings) => attention::rope(cpu, settings, operation),
        Op::Attention(settings) => attention::attention(cpu, settings, operation),
        Op::GetRows => indexing::get_rows(cpu, operation),
        Op::TakeAlong => indexing::take_along(cpu, operation),
        Op::IndexAdd => indexing::index_add(cpu, operation),
        Op::SetRows => indexing::set_rows(cpu, operation),
        Op::Concat(axis) => shape::concat(cpu, axis, operation),
        Op::Cast(_) | Op::Check(_) => shape::cast(cpu, operation),
        Op::CopyInto => shape::copy_into(cpu, operation),
        Op::Im2col(kernel, sliding) => conv::im2col(cpu, kernel, sliding, operation),
        Op::Conv { spatial, sliding, groups } => {
            conv::conv(cpu, spatial, sliding, groups, operation)
        }
        Op::Pool(op, kernel, sliding) | Op::PoolBackward(op, kernel, sliding) => {
            conv::pool(cpu, op, kernel, sliding, operation)
        }
        Op::CrossEntropy(ignored) | Op::CrossEntropyBackward(ignored) => {
            loss::cross_entropy(cpu, ignored, operation)
        }
        Op::Dropout(probability) => elementwise::dropout(cpu, probability.get(), operation),
        Op::Random(distribution) => elementwise::random(cpu, distribution, operation),
        Op::RandInt(bounds) => elementwise::randint(bounds),
        Op::Advance => elementwise::advance(),
        Op::SumSquares => reduce::sum_squares(cpu, operation),
        Op::NormBackward(settings) => norm::backward(cpu, settings, operation),
        Op::AttentionBackward { settings, of_scores } => {
            attention::backward(cpu, settings, of_scores, operation)
        }
        Op::SliceAdd { axis, start, step } => shape::slice_add(cpu, axis, start, step, operation),
        Op::ScatterAlong | Op::PutAlong => indexing::scatter_along(cpu, operation),
        Op::Col2im(kernel, sliding) => conv::col2im(cpu, kernel, sliding, operation),
        Op::Sgd { .. } | Op::AdamW | Op::Adam | Op::RmsProp { .. } => {
            update::update(cpu, operation)
        }
    }
}

impl Program for CpuProgram {
    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        let (timing, mut seen) = (self.throttle.as_mut().map(Throttle::start), 0);
        for (step, &first) in self.plan.steps().iter().zip(&self.first_passes) {
            for (pass, &kind) in step.passes().iter().zip(&self.kinds[first..]) {
                let kernel = &self.kernels[kind];
                let memory = bindings.step_memory(pass, |operand| kernel.preference(operand))?;
                let weights = kernel.streamed().map(|operand| memory.reads[operand]);
                if let Some(weights) = weights {
                    self.streams[seen] = Stream::new(weights, kernel.width());
                    seen = if seen + 1 < self.streams.len() { seen + 1 } else { 0 };
                    self.pool.expect(self.streams[seen]);
                }
                let is_brief = weights.is_some_and(|weights| weights.len() <= BRIEF);
                let mode = interrupt::abandonable(pass.must_finish() || is_brief);
                let outcome = kernel.run(memory);
                interrupt::finished(mode).and(outcome)?;
            }
        }
        timing.into_iter().for_each(Timing::finish);
        Ok(())
    }

    fn scratch_bytes(&self, step: usize, packed: bool) -> usize {
        let bytes = if packed { Kernel::scratch_bytes_if_packed } else { Kernel::scratch_bytes };
        self.kernels_of(step).map(bytes).max().unwrap_or(0)
    }

    fn preference(&self, step: usize, operand: usize) -> Preference {
        self.kernels[self.kinds[self.first_passes[step]]].preference(operand).clone()
    }
}
