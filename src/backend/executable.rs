//! A whole plan, compiled: programs of the back end and of the CPU, and the copies between them.

use rustc_hash::FxHashSet;

use super::bindings::Bindings;
use super::cpu::Cpu;
use super::host::Preference;
use super::{Backend, Program};
use crate::error::Result;
use crate::fallible;
use crate::plan::{
    GraphKey, Indices, Operation, Options, Place, Plan, Runner, Step, Tables, Target, ValueId,
};
use crate::process::interrupt;

pub struct Executable {
    pub plan: Plan,
    /// Each with whether its first step is [committed](Step::committed).
    parts: Vec<(Part, bool)>,
    /// What its kernels need, if every leaf is laid out as they prefer.
    pub scratch_bytes: usize,
    /// One for each leaf that the plan reads on the host.
    pub requests: Vec<LayoutRequest>,
    /// The leaves that it writes.
    pub mutated: Vec<ValueId>,
    /// Indices that are known before the run.
    pub known_indices: Vec<KnownIndices>,
}

enum Part {
    Program(Box<dyn Program>),
    Transfer { from: ValueId, to: ValueId },
}

/// The layout of a leaf that suits all the steps that read it.
pub struct LayoutRequest {
    pub value: ValueId,
    pub layout: Preference,
    /// The scratch that those need if it cannot be packed after all.
    pub scratch_if_plain: usize,
}

pub struct KnownIndices {
    pub value: ValueId,
    pub indices: Indices,
    /// The result of the first step that uses them so.
    pub user: ValueId,
}

/// How many steps go into one part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grain {
    Whole,
    /// One, so that each can be timed or looked at.
    Step,
}

impl Executable {
    pub fn new(
        key: &GraphKey,
        backend: &dyn Backend,
        options: Options,
        grain: Grain,
    ) -> Result<Self> {
        let supports = |operation: &Operation| backend.supports(operation);
        let target = Target {
            supports: (!backend.supports_all()).then_some(&supports),
            fusion: backend.fusion(),
            on_host: backend.buffer_type().is_host(),
        };
        let plan = Plan::new(key, &target, options)?;
        let tables = plan.tables();
        let (mut parts, mut needs, mut first) = (Vec::new(), Needs::new(tables)?, 0);

        let together = |a: &Step, b: &Step| a.runner == b.runner && a.runner != Runner::Transfer;
        for steps in tables.steps.chunk_by(|a, b| grain == Grain::Whole && together(a, b)) {
            let own = plan.part(first..first + steps.len());
            first += steps.len();
            let program = match steps[0].runner {
                Runner::Backend => backend.compile(own)?,
                Runner::Cpu => Cpu::from_environment()?.compile(own)?,
                Runner::Transfer => {
                    let (from, to) = (steps[0].operands[0], steps[0].result);
                    fallible::push(&mut parts, (Part::Transfer { from, to }, steps[0].committed))?;
                    continue;
                }
            };
            for (index, step) in steps.iter().enumerate() {
                needs.add(tables, step, &*program, index);
            }
            fallible::push(&mut parts, (Part::Program(program), steps[0].committed))?;
        }

        let (requests, scratch_bytes) = needs.settle(target.on_host)?;
        let (mutated, known_indices) = effects(&plan)?;
        Ok(Self { plan, parts, scratch_bytes, requests, mutated, known_indices })
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    /// Keeps later plans from packing the leaves that this one needs plain, which its next run
    /// would have to undo. Memory that others are reading is left as it is.
    pub fn claim_plain(&mut self, bindings: &mut Bindings) -> Result<()> {
        for request in
            self.requests.iter().filter(|request| matches!(request.layout, Preference::Plain))
        {
            let (slot, range) = bindings.locate(request.value)?;
            let host = bindings.slot_mut(slot).ok().and_then(|memory| memory.host_mut());
            host.map_or(Ok(()), |host| host.keep_plain(range))?;
        }
        Ok(())
    }

    pub fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        (0..self.parts()).try_for_each(|part| self.run_part(part, bindings))
    }

    pub fn run_part(&mut self, part: usize, bindings: &mut Bindings) -> Result<()> {
        bindings.busy_with = None;
        let (part, committed) = &mut self.parts[part];
        if !*committed {
            interrupt::check()?;
        }
        match part {
            Part::Program(program) => program.run(bindings),
            Part::Transfer { from, to } => bindings.transfer(*from, *to),
        }
    }
}

/// What the steps so far ask of memory.
struct Needs {
    /// By value.
    requests: Vec<Option<LayoutRequest>>,
    scratch_bytes: usize,
}

impl Needs {
    fn new(tables: &Tables) -> Result<Self> {
        Ok(Self {
            requests: fallible::collect(tables.values.iter().map(|_| None))?,
            scratch_bytes: 0,
        })
    }

    /// Counts in `step`, which is number `index` of `program`.
    fn add(&mut self, tables: &Tables, step: &Step, program: &dyn Program, index: usize) {
        let mut packed = false;
        for (position, read) in step.reads().enumerate() {
            let value = tables.base(read);
            if tables.values[value].place != Place::Leaf {
                continue;
            }
            let whole = read == value || {
                let (view, all) = (tables.layout(read), tables.values[value].ty.bytes());
                view.span() == all && view.ty.bytes() == all
            };
            let wanted = match whole && position < step.operands.len() {
                true => program.preference(index, position),
                false => Preference::Plain,
            };
            let request = LayoutRequest { value, layout: Preference::Any, scratch_if_plain: 0 };
            let request = self.requests[value].get_or_insert(request);
            if let Preference::Packed(_) = wanted {
                request.scratch_if_plain =
                    request.scratch_if_plain.max(program.scratch_bytes(index, false));
                packed = true;
            }
            request.layout = wanted.and(std::mem::replace(&mut request.layout, Preference::Any));
        }
        self.scratch_bytes = self.scratch_bytes.max(program.scratch_bytes(index, packed));
    }

    fn settle(self, on_host: bool) -> Result<(Vec<LayoutRequest>, usize)> {
        let (mut requests, mut scratch_bytes) = (Vec::new(), self.scratch_bytes);
        for request in self.requests.into_iter().flatten() {
            if !matches!(request.layout, Preference::Packed(_)) {
                scratch_bytes = scratch_bytes.max(request.scratch_if_plain);
            }
            if on_host {
                fallible::push(&mut requests, request)?;
            }
        }
        Ok((requests, scratch_bytes))
    }
}

/// The leaves that `plan` writes, and the indices that it reads from what it has not yet written.
fn effects(plan: &Plan) -> Result<(Vec<ValueId>, Vec<KnownIndices>)> {
    let tables = plan.tables();
    let mut written = fallible::zeroed::<bool>(tables.values.len())?;
    let (mut mutated, mut known, mut seen) = (Vec::new(), Vec::new(), FxHashSet::default());
    for step in &tables.steps {
        if let Some(indices) = Indices::of_step(tables, step) {
            let value = tables.values[step.operands[indices.operand]].origin;
            seen.try_reserve(1).map_err(fallible::exhausted)?;
            let base = tables.base(value);
            let is_stored = matches!(tables.values[base].place, Place::Leaf | Place::Pinned);
            if is_stored && !written[base] && seen.insert((value, indices)) {
                let user = tables.values[step.result].origin;
                fallible::push(&mut known, KnownIndices { value, indices, user })?;
            }
        }
        for base in step.writes().map(|value| tables.base(value)) {
            let first_time = !std::mem::replace(&mut written[base], true);
            if first_time && tables.values[base].place == Place::Leaf {
                fallible::push(&mut mutated, base)?;
            }
        }
    }
    Ok((mutated, known))
}
