//! A whole plan, compiled: programs of the back end and of the CPU, and the copies between them.

use rustc_hash::FxHashSet;

use super::bindings::Bindings;
use super::cpu::Cpu;
use super::host::Preference;
use super::{Backend, Program};
use crate::error::Result;
use crate::fallible;
use crate::plan::{Indices, Options, Outline, Place, Plan, Runner, Step, Target, ValueId};
use crate::process::interrupt;

pub struct Executable {
    pub plan: Plan,
    parts: Vec<Part>,
    pub scratch_bytes: usize,
    /// The leaves that the plan reads, each with the layout that suits all its steps.
    pub layouts: Vec<(ValueId, Preference)>,
    /// The leaves that it writes.
    pub mutated: Vec<ValueId>,
    /// Indices that are known before the run.
    pub known_indices: Vec<KnownIndices>,
}

enum Part {
    Program(Box<dyn Program>),
    Transfer { from: ValueId, to: ValueId },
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
        outline: &Outline,
        backend: &dyn Backend,
        options: Options,
        grain: Grain,
    ) -> Result<Self> {
        let target = Target {
            supports: &|operation| backend.supports(operation),
            fuses: backend.fuses(),
            on_host: backend.buffer_type().is_host(),
        };
        let plan = Plan::new(outline, &target, options)?;
        let tables = plan.tables();
        let mut wishes = fallible::collect(tables.values.iter().map(|_| None::<Preference>))?;
        let (mut parts, mut scratch_bytes, mut first) = (Vec::new(), 0, 0);

        let together = |a: &Step, b: &Step| a.runner == b.runner && a.runner != Runner::Transfer;
        for steps in tables.steps.chunk_by(|a, b| grain == Grain::Whole && together(a, b)) {
            let own = plan.part(first..first + steps.len());
            first += steps.len();
            let program = match steps[0].runner {
                Runner::Backend => backend.compile(own)?,
                Runner::Cpu => Cpu::from_environment()?.compile(own)?,
                Runner::Transfer => {
                    let (from, to) = (steps[0].operands[0], steps[0].result);
                    fallible::push(&mut parts, Part::Transfer { from, to })?;
                    continue;
                }
            };
            for (index, step) in steps.iter().enumerate() {
                for (position, value) in step.reads().enumerate() {
                    let base = tables.base(value);
                    if tables.values[base].place != Place::Leaf {
                        continue;
                    }
                    let (layout, all) = (tables.layout(value), tables.values[base].ty);
                    let whole = layout.span() == all.bytes() && layout.ty.bytes() == all.bytes();
                    let wish = match whole && position < step.operands.len() {
                        true => program.preference(index, position),
                        false => Preference::Plain,
                    };
                    wishes[base] = Some(wishes[base].take().unwrap_or(Preference::Any).and(wish));
                }
            }
            scratch_bytes = scratch_bytes.max(program.scratch_bytes());
            fallible::push(&mut parts, Part::Program(program))?;
        }

        let mut layouts = Vec::new();
        for (value, wish) in wishes.into_iter().enumerate().filter(|_| target.on_host) {
            wish.map_or(Ok(()), |wish| fallible::push(&mut layouts, (value, wish)))?;
        }
        let (mutated, known_indices) = effects(&plan)?;
        Ok(Self { plan, parts, scratch_bytes, layouts, mutated, known_indices })
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    pub fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        (0..self.parts()).try_for_each(|part| self.run_part(part, bindings))
    }

    pub fn run_part(&mut self, part: usize, bindings: &mut Bindings) -> Result<()> {
        bindings.busy_with = None;
        interrupt::check()?;
        match &mut self.parts[part] {
            Part::Program(program) => program.run(bindings),
            Part::Transfer { from, to } => bindings.transfer(*from, *to),
        }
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
            if !written[tables.base(value)] && seen.insert((value, indices)) {
                let user = tables.values[step.result].origin;
                fallible::push(&mut known, KnownIndices { value, indices, user })?;
            }
        }
        for base in step.results().map(|value| tables.base(value)) {
            let first_time = !std::mem::replace(&mut written[base], true);
            if first_time && tables.values[base].place == Place::Leaf {
                fallible::push(&mut mutated, base)?;
            }
        }
    }
    Ok((mutated, known))
}
