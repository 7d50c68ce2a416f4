//! A whole plan, compiled: programs of the back end and of the CPU, and the copies between them.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::bindings::{Arenas, Bindings, grow};
use super::cpu::Cpu;
use super::memory::{BufferType, Packing, Preference};
use super::{Backend, Program};
use crate::error::{Result, catch_panic};
use crate::fallible;
use crate::plan::{
    GraphKey, Indices, Location, Operation, Options, Plan, Runner, Step, Tables, Target, ValueId,
};
use crate::process::interrupt;

pub struct Executable {
    pub plan: Plan,
    /// That of its graph key.
    pub work: u64,
    parts: Vec<Part>,
    /// What its kernels need, if every leaf is packed as they prefer.
    pub scratch_bytes: usize,
    /// The leaves on the host that it would like packed.
    pub prepacks: Vec<Prepack>,
    /// The leaves that it writes.
    pub mutated: Vec<ValueId>,
    /// Indices that are known before the run.
    pub known_indices: Vec<KnownIndices>,
}

struct Part {
    kind: PartKind,
    /// Whether its first step is [committed](Step::committed).
    committed: bool,
}

enum PartKind {
    OnHost(Box<dyn Program>),
    OnDevice(Box<dyn Program>),
    Transfer { from: ValueId, to: ValueId },
}

/// A leaf, and the form that suits all the steps that read it.
#[derive(Clone)]
pub struct Prepack {
    pub value: ValueId,
    pub packing: Arc<dyn Packing>,
    /// The scratch that those need if it is not in that form after all.
    pub scratch_otherwise: usize,
}

pub struct KnownIndices {
    pub value: ValueId,
    pub indices: Indices,
    /// The result of the first step that uses them so.
    pub user: ValueId,
}

/// How many steps go into one part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Granularity {
    Whole,
    /// One, so that each can be timed or looked at.
    Step,
}

impl Executable {
    pub fn new(
        key: &GraphKey,
        backend: &dyn Backend,
        options: Options,
        granularity: Granularity,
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
        for steps in
            tables.steps.chunk_by(|a, b| granularity == Granularity::Whole && together(a, b))
        {
            let own = plan.part(first..first + steps.len());
            first += steps.len();
            let part = |kind| Part { kind, committed: steps[0].committed };
            let program = match steps[0].runner {
                Runner::Backend => backend.compile(own)?,
                Runner::Cpu => Cpu::from_environment()?.compile(own)?,
                Runner::Transfer => {
                    let (from, to) = (steps[0].operands[0], steps[0].result);
                    fallible::push(&mut parts, part(PartKind::Transfer { from, to }))?;
                    continue;
                }
            };
            for (index, step) in steps.iter().enumerate() {
                needs.add(tables, step, &*program, index);
            }
            let on_host = target.on_host || steps[0].runner == Runner::Cpu;
            let kind =
                if on_host { PartKind::OnHost(program) } else { PartKind::OnDevice(program) };
            fallible::push(&mut parts, part(kind))?;
        }

        let (mutated, known_indices) = effects(&plan)?;
        let (prepacks, scratch_bytes) = needs.finish(target.on_host, &mutated)?;
        Ok(Self { plan, work: key.work, parts, scratch_bytes, prepacks, mutated, known_indices })
    }

    pub fn parts(&self) -> Range<usize> {
        0..self.parts.len()
    }

    /// Makes room for the temporaries and the scratch, on a back end that computes in `device`.
    pub fn grow_arenas(&self, arenas: &mut Arenas, device: &BufferType) -> Result<()> {
        let ([own, on_host], host) = (self.plan.tables().footprint.arenas, BufferType::host());
        let needs = [(own, device), (on_host, &host), (self.scratch_bytes, &host)];
        arenas.iter_mut().zip(needs).try_for_each(|(arena, (bytes, of))| grow(arena, bytes, of))
    }

    /// Runs some of its [`parts`](Self::parts).
    pub fn run(&mut self, parts: Range<usize>, bindings: &mut Bindings) -> Result<()> {
        let mut parts = self.parts[parts].iter_mut().peekable();
        while let Some(part) = parts.next() {
            begin(part.committed, bindings)?;
            match &mut part.kind {
                PartKind::Transfer { from, to } => bindings.transfer(*from, *to)?,
                PartKind::OnHost(program) => program.run(bindings)?,
                PartKind::OnDevice(program) => {
                    // The CPU's steps touch no memory of a device, so they need not wait for one.
                    let next = parts.next_if(|next| matches!(next.kind, PartKind::OnHost(_)));
                    submit(&mut **program, next, bindings)?;
                }
            }
        }
        Ok(())
    }
}

fn begin(committed: bool, bindings: &mut Bindings) -> Result<()> {
    bindings.busy_with = None;
    if committed { Ok(()) } else { interrupt::check() }
}

/// Runs a device's `program`, and meanwhile the `next` part.
fn submit(
    program: &mut dyn Program,
    next: Option<&mut Part>,
    bindings: &mut Bindings,
) -> Result<()> {
    // Not even a panic may come between a submit and its wait.
    let started = program.submit(bindings).and_then(|()| match next {
        Some(Part { kind: PartKind::OnHost(meanwhile), committed }) => {
            begin(*committed, bindings).and_then(|()| catch_panic(|| meanwhile.run(bindings)))
        }
        _ => Ok(()),
    });
    let culprit = bindings.busy_with.take();
    program.wait(bindings)?;
    bindings.busy_with = culprit;
    started
}

/// What the steps so far ask of memory.
struct Needs {
    /// By value: what suits all of its readers, and the scratch that they need without that.
    leaves: Vec<(Preference, usize)>,
    scratch_bytes: usize,
}

impl Needs {
    fn new(tables: &Tables) -> Result<Self> {
        let leaves = fallible::collect(tables.values.iter().map(|_| (Preference::Any, 0)))?;
        Ok(Self { leaves, scratch_bytes: 0 })
    }

    /// Counts in `step`, which is number `index` of `program`.
    fn add(&mut self, tables: &Tables, step: &Step, program: &dyn Program, index: usize) {
        let if_plain = program.scratch_bytes(index, false);
        let (mut any_packed, mut any_refused) = (false, false);
        for (position, read) in step.reads().enumerate() {
            let wanted = match position < step.packable() {
                true => program.preference(index, position),
                false => Preference::Plain,
            };
            let (value, wishes) = (tables.base(read), matches!(wanted, Preference::Packed(_)));
            if tables.values[value].location != Location::Leaf {
                any_refused |= wishes;
                continue;
            }
            let whole = read == value || {
                let (view, all) = (tables.layout(read), tables.values[value].ty.bytes());
                view.span() == all && view.ty.bytes() == all
            };
            let wanted = if whole { wanted } else { Preference::Plain };
            let (so_far, scratch) = &mut self.leaves[value];
            match (&*so_far, &wanted) {
                (_, Preference::Any) => {}
                (Preference::Any, _) => *so_far = wanted.clone(),
                (Preference::Packed(first), _) if wanted.accepts(&**first) => {}
                _ => *so_far = Preference::Plain,
            }
            if let (Preference::Packed(first), Preference::Packed(own)) = (&*so_far, &wanted)
                && own.same_as(&**first)
            {
                (*scratch, any_packed) = (if_plain.max(*scratch), true);
            } else {
                any_refused |= wishes;
            }
        }
        let is_packed = any_packed && !any_refused;
        let own = program.scratch_bytes(index, true).max(if is_packed { 0 } else { if_plain });
        self.scratch_bytes = self.scratch_bytes.max(own);
    }

    fn finish(mut self, on_host: bool, mutated: &[ValueId]) -> Result<(Vec<Prepack>, usize)> {
        mutated.iter().for_each(|&value| self.leaves[value].0 = Preference::Plain);
        let mut prepacks = Vec::new();
        for (value, (preference, scratch_otherwise)) in self.leaves.into_iter().enumerate() {
            match preference {
                Preference::Packed(packing) if on_host => {
                    fallible::push(&mut prepacks, Prepack { value, packing, scratch_otherwise })?;
                }
                _ => self.scratch_bytes = self.scratch_bytes.max(scratch_otherwise),
            }
        }
        Ok((prepacks, self.scratch_bytes))
    }
}

impl Prepack {
    /// The scratch that its readers need, unless the form that it is `found` in is theirs.
    pub fn scratch(&self, found: Option<&dyn Packing>) -> Option<usize> {
        (!found.is_some_and(|found| self.packing.same_as(found))).then_some(self.scratch_otherwise)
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
            let is_stored =
                matches!(tables.values[base].location, Location::Leaf | Location::Pinned);
            if is_stored && !written[base] && seen.insert((value, indices)) {
                let user = tables.values[step.result].origin;
                fallible::push(&mut known, KnownIndices { value, indices, user })?;
            }
        }
        for base in step.writes().map(|value| tables.base(value)) {
            let first_time = !std::mem::replace(&mut written[base], true);
            if first_time && tables.values[base].location == Location::Leaf {
                fallible::push(&mut mutated, base)?;
            }
        }
    }
    Ok((mutated, known))
}
