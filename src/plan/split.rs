//! Hands the steps that a back end lacks to the CPU, and copies values between their memories.

use super::{Location, Runner, Space, Step, Tables, Target, ValueId};
use crate::error::Result;
use crate::fallible;
use crate::graph::{Op, Operands, Window};

pub(super) fn assign(tables: &mut Tables, target: &Target) -> Result<()> {
    let Some(supports) = target.supports else { return Ok(()) };
    let mut whole = true;
    for index in 0..tables.steps.len() {
        if !supports(&tables.operation(&tables.steps[index])) {
            (tables.steps[index].runner, whole) = (Runner::Cpu, false);
        }
    }
    if whole || target.on_host {
        return Ok(());
    }
    spare_copies(tables)?;
    insert_transfers(tables)
}

fn space(step: &Step) -> Space {
    if step.runner == Runner::Cpu { Space::Host } else { Space::Own }
}

/// Moves light steps to the CPU too, where that takes fewer copies. They move in groups that are
/// joined by their values, since moving half of a chain gains nothing.
fn spare_copies(tables: &mut Tables) -> Result<()> {
    let is_light = |step: &Step| {
        let heavy = matches!(
            step.op,
            Op::MatMul { .. }
                | Op::RoutedLinear
                | Op::RoutedLinearBackward
                | Op::Attention(_)
                | Op::AttentionBackward { .. }
                | Op::Conv { .. }
        );
        step.runner == Runner::Backend && !heavy && !step.op.is_in_place()
    };
    let bases = |step: &Step| -> arrayvec::ArrayVec<ValueId, { crate::graph::MAX_OPERANDS + 1 }> {
        step.reads().chain(step.results()).map(|value| tables.base(value)).collect()
    };

    // A value is copied if it is touched in both spaces. Leaves and pins stay in the back end's.
    let resident = |location| usize::from(matches!(location, Location::Leaf | Location::Pinned));
    let mut touches = fallible::collect(tables.values.iter().map(|v| [resident(v.location), 0]))?;
    let mut groups = Groups(fallible::collect(0..tables.steps.len())?);
    let mut light_maker = fallible::collect(tables.values.iter().map(|_| None))?;
    for (index, step) in tables.steps.iter().enumerate() {
        bases(step).iter().for_each(|&base| touches[base][space(step) as usize] += 1);
        if is_light(step) {
            let makers = bases(step).into_iter().filter_map(|base| light_maker[base]);
            makers.for_each(|maker| groups.join(maker, index));
            light_maker[step.result] = Some(index);
        }
    }

    let mut members = fallible::collect((0..tables.steps.len()).map(|i| (groups.find(i), i)))?;
    members.retain(|&(_, index)| is_light(&tables.steps[index]));
    members.sort_unstable();
    let mut moved = Vec::new();
    for group in members.chunk_by(|a, b| a.0 == b.0) {
        let mut shift = |from: Space, to: Space| {
            let mut change = 0isize;
            for base in group.iter().flat_map(|&(_, index)| bases(&tables.steps[index])) {
                let counts = &mut touches[base];
                change -= isize::from(!counts.contains(&0));
                counts[from as usize] -= 1;
                counts[to as usize] += 1;
                change += isize::from(!counts.contains(&0));
            }
            change
        };
        if shift(Space::Own, Space::Host) < 0 {
            fallible::push(&mut moved, group)?;
        } else {
            shift(Space::Host, Space::Own);
        }
    }
    for &(_, index) in moved.into_iter().flatten() {
        tables.steps[index].runner = Runner::Cpu;
    }
    Ok(())
}

/// Disjoint sets of steps, each step pointing towards the first of its set.
struct Groups(Vec<usize>);

impl Groups {
    fn find(&mut self, mut step: usize) -> usize {
        while self.0[step] != step {
            self.0[step] = self.0[self.0[step]];
            step = self.0[step];
        }
        step
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}

/// A value crosses when it is first needed on the other side, and again only after a write.
fn insert_transfers(tables: &mut Tables) -> Result<()> {
    // By value: its up-to-date copy in the space that is not its home.
    let mut mirrors = fallible::collect(tables.values.iter().map(|_| None))?;
    for mut step in std::mem::take(&mut tables.steps) {
        let (here, written) = (space(&step), tables.base(step.result));
        let others: Operands<_> = step.writes().skip(1).map(|value| tables.base(value)).collect();
        for operand in &mut step.operands {
            let base = tables.base(*operand);
            if home(tables, base) == here {
                continue;
            }
            let mirror = match mirrors[base] {
                Some(mirror) => mirror,
                None => {
                    let mirror =
                        tables.add(base, tables.values[base].ty, Location::Unallocated(here))?;
                    transfer(tables, base, mirror)?;
                    *mirrors[base].insert(mirror)
                }
            };
            *operand = rebased(tables, *operand, mirror)?;
        }

        if let (Location::Unallocated(space), true) =
            (&mut tables.values[written].location, written == step.result)
        {
            *space = here;
        }
        if home(tables, written) != here {
            let mirror = match mirrors[written] {
                Some(mirror) => mirror,
                None => {
                    tables.add(written, tables.values[written].ty, Location::Unallocated(here))?
                }
            };
            mirrors[written] = Some(mirror);
            step.result = rebased(tables, step.result, mirror)?;
        }
        fallible::push(&mut tables.steps, step)?;
        for written in std::iter::once(written).chain(others) {
            mirrors[written].take_if(|_| home(tables, written) == here);
            mirrors[written].map_or(Ok(()), |mirror| transfer(tables, mirror, written))?;
        }
    }
    Ok(())
}

fn home(tables: &Tables, base: ValueId) -> Space {
    match tables.values[base].location {
        Location::Unallocated(space) => space,
        _ => Space::Own,
    }
}

fn transfer(tables: &mut Tables, from: ValueId, to: ValueId) -> Result<()> {
    let copy = Step::new(Op::Cast(tables.values[to].ty.dtype), [from].into_iter().collect(), to);
    fallible::push(&mut tables.steps, Step { runner: Runner::Transfer, ..copy })
}

/// `value` as it lies in `base`, a copy of its own base.
fn rebased(tables: &mut Tables, value: ValueId, base: ValueId) -> Result<ValueId> {
    let Location::View(index) = tables.values[value].location else { return Ok(base) };
    let window = Window { base, ..tables.windows[index] };
    fallible::push(&mut tables.windows, window)?;
    tables.add(value, window.layout.ty, Location::View(tables.windows.len() - 1))
}
