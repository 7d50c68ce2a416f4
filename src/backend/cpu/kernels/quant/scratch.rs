//! The scratch of an integer product. Each thread's share starts with a *slot*, which holds a
//! rounded block of rows that others may read, and the rest is its own.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::super::heads::Table;
use super::super::{Cpu, Disjoint, carve, scratch_stride};
use super::round::Rounded;

/// The f32 values in a cache line.
const LINE: usize = 16;

/// The lengths of a slot and of the fields of an [`Own`], as f32 values.
#[derive(Clone, Copy)]
pub struct Lengths {
    pub slot: usize,
    pub sums: usize,
    pub gate: usize,
    pub normed: usize,
    pub table: usize,
    pub panel: usize,
}

pub struct Scratch<'a> {
    all: Disjoint<'a>,
    /// From one thread's share to the next.
    stride: usize,
    parts: [usize; 7],
}

/// What one thread keeps.
pub struct Own<'a> {
    pub thread: usize,
    /// Which block of rows is in its slot, counted from 1 through the whole batch.
    pub held: &'a mut usize,
    pub sums: &'a mut [f32],
    pub gate: &'a mut [f32],
    pub normed: &'a mut [f32],
    pub table: Table<'a>,
    pub panel: &'a mut [u8],
}

impl Lengths {
    /// That of one thread's share.
    pub fn total(self) -> usize {
        self.parts().iter().sum()
    }

    /// After the slot comes a line that says what the thread holds there, and in its table.
    fn parts(self) -> [usize; 7] {
        let Self { slot, sums, gate, normed, table, panel } = self;
        [slot, LINE, sums, gate, normed, table, panel].map(|len| len.next_multiple_of(LINE))
    }
}

impl<'a> Scratch<'a> {
    /// For `width` threads, which start by holding nothing.
    pub fn new(all: &'a mut [f32], width: usize, lengths: Lengths) -> Self {
        let (stride, parts) = (scratch_stride(all, width, lengths.total()), lengths.parts());
        for share in all.chunks_exact_mut(stride).take(width) {
            share[parts[0]..][..LINE].fill(0.0);
        }
        Self { all: Disjoint::new(all), stride, parts }
    }

    /// The first so many `strips` in the slot of a `thread`.
    pub fn slot(&self, thread: usize, strips: usize) -> Disjoint<'a, Rounded> {
        self.all.view(thread * self.stride, strips)
    }

    /// As the pool's `run`, but `task` gets what its thread keeps.
    pub fn share_out(
        &self,
        cpu: Cpu,
        (units, width): (usize, usize),
        task: impl Fn(Range<usize>, &mut Own) + Sync,
    ) {
        let [slot, parts @ ..] = self.parts;
        cpu.pool.run(units, width, &|units, thread| {
            let start = thread * self.stride + slot;
            // SAFETY: no two running tasks have the same thread index.
            let rest = unsafe { self.all.part(start..start + parts.iter().sum::<usize>()) };
            let [marks, sums, gate, normed, values, panel] = carve(rest, parts);
            let [held, table, ..] = cast_slice_mut(marks) else { unreachable!("it is a line") };
            let (table, panel) = (Table { held: table, values }, cast_slice_mut(panel));
            task(units, &mut Own { thread, held, sums, gate, normed, table, panel });
        });
    }
}
