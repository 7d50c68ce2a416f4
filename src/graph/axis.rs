//! Axes as the caller names them. They are resolved anew at every rank, since a resize may change it.

use std::fmt;

use super::rules::Operand;
use crate::error::{Result, ensure};
use crate::tensor::MAX_RANK;

/// One axis, counted from the first, or from the last if negative.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Axis(i8);

impl Axis {
    pub(crate) fn new(axis: isize) -> Result<Self> {
        ensure!(
            (-(MAX_RANK as isize)..MAX_RANK as isize).contains(&axis),
            Shape,
            "there is no axis {axis}; a tensor has at most {MAX_RANK}"
        );
        Ok(Self(axis as i8))
    }

    /// Its position among `rank` axes.
    pub fn index(self, rank: usize) -> usize {
        if self.0 < 0 { rank.wrapping_add_signed(self.0.into()) } else { self.0 as usize }
    }

    /// Its position in `x`, if `x` has it.
    pub(super) fn of(self, x: &Operand) -> Result<usize> {
        let rank = x.shape().len();
        ensure!(
            self.index(rank) < rank,
            Shape,
            "{x} has no axis {self:?}; count its {rank} axes from 0, or from -1 at the end"
        );
        Ok(self.index(rank))
    }
}

impl fmt::Debug for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Some axes, or all of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Axes(
    /// A bit for each axis from `-MAX_RANK` up. With none set, all axes are meant.
    u16,
);

impl Axes {
    pub(crate) fn new(axes: &[isize]) -> Result<Self> {
        let mut bits = 0;
        for &axis in axes {
            let bit = 1 << (Axis::new(axis)?.0 + MAX_RANK as i8);
            ensure!(bits & bit == 0, Argument, "axis {axis} is given twice; give each once");
            bits |= bit;
        }
        Ok(Self(bits))
    }

    /// Whether they include the axis at position `axis` among `rank`.
    pub fn contains(self, axis: usize, rank: usize) -> bool {
        self.0 == 0 || self.listed().any(|listed| listed.index(rank) == axis)
    }

    pub(super) fn listed(self) -> impl Iterator<Item = Axis> {
        let set = (0..u16::BITS as i8).filter(move |bit| self.0 >> bit & 1 == 1);
        set.map(|bit| Axis(bit - MAX_RANK as i8))
    }
}

impl fmt::Debug for Axes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => f.write_str("all"),
            _ => f.debug_list().entries(self.listed()).finish(),
        }
    }
}

/// Checks that `axes` are different axes of `x`.
pub(super) fn check_distinct(axes: impl Iterator<Item = Axis>, x: &Operand) -> Result<()> {
    let mut seen = [false; MAX_RANK];
    for axis in axes {
        let index = axis.of(x)?;
        let again = std::mem::replace(&mut seen[index], true);
        ensure!(!again, Argument, "axis {index} of {x} is given twice; give each once");
    }
    Ok(())
}
