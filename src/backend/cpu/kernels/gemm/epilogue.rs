//! What is done to a finished tile before it leaves the core.

use rten_simd::ops::BitOps;

use super::super::batch::Batch;
use super::super::simd::Simd;
use super::super::{Disjoint, math};
use crate::graph::{Binary, Unary};

/// The columns of the widest tile of any instruction set.
const MAX_COLUMNS: usize = 128;

pub enum Action<'a> {
    Unary(Unary),
    /// `other` is the right operand, unless `swapped`.
    Binary {
        op: Binary,
        other: Other<'a>,
        swapped: bool,
    },
    /// Writes the values as they now are into a matrix as large as the result.
    Store(Disjoint<'a>),
}

/// The operand of a binary op that is not the product.
#[derive(Clone, Copy)]
pub enum Other<'a> {
    /// As many values as the result.
    Full(&'a [f32]),
    /// One row, for every row.
    Row(&'a [f32]),
    /// One value for each row, starting again when they run out.
    Column(&'a [f32]),
    /// One value for each column, starting again when they run out.
    Cycle(&'a [f32]),
}

/// Where a tile lies in a result whose rows are `n` long.
#[derive(Clone, Copy)]
pub struct Rect {
    pub n: usize,
    pub row: usize,
    pub column: usize,
    pub columns: usize,
}

impl Action<'_> {
    /// Whether it suits a result of `rows` by `n`.
    pub(super) fn fits(&self, rows: usize, n: usize) -> bool {
        match self {
            Self::Unary(_) => true,
            Self::Binary { other: Other::Full(values), .. } => values.len() == rows * n,
            Self::Binary { other: Other::Row(values), .. } => values.len() == n,
            Self::Binary { other: Other::Column(values) | Other::Cycle(values), .. } => {
                !values.is_empty()
            }
            Self::Store(target) => target.len == rows * n,
        }
    }

    /// Does the arithmetic on a tile that is `across` vectors wide. It is one call, so that every
    /// variant of the tile shares this code.
    #[inline(always)]
    pub(in super::super) fn apply<S: Simd>(
        &self,
        simd: S,
        at: Rect,
        sums: &mut [S::F32],
        across: usize,
    ) {
        simd.enter(
            #[inline(always)]
            move || match *self {
                Self::Unary(op) => math::unary(simd, op, sums),
                Self::Binary { op, other, swapped } => {
                    for (row, sums) in (at.row..).zip(sums.chunks_mut(across)) {
                        other.combine(simd, op, swapped, Rect { row, ..at }, sums);
                    }
                }
                Self::Store(_) => unreachable!("a tile stores itself"),
            },
        );
    }
}

impl Other<'_> {
    /// Applies `op` to one row of a tile.
    #[inline(always)]
    fn combine<S: Simd>(self, simd: S, op: Binary, swapped: bool, at: Rect, sums: &mut [S::F32]) {
        let (ops, lanes) = (simd.f32(), S::TRAITS.lanes);
        let gathered: [f32; MAX_COLUMNS];
        let (values, repeated) = match self {
            Self::Cycle(cycle) => {
                gathered = std::array::from_fn(|index| cycle[(at.column + index) % cycle.len()]);
                (&gathered[..at.columns], 0.0)
            }
            Self::Full(all) => (&all[at.row * at.n + at.column..][..at.columns], 0.0),
            Self::Row(row) => (&row[at.column..][..at.columns], 0.0),
            Self::Column(column) => (&[][..], column[at.row % column.len()]),
        };
        let mut parts = values.chunks(lanes);
        for sum in sums {
            let other = match parts.next() {
                Some(part) => Batch::<S, 1> { simd, start: 0, len: part.len() }.load(part, 0.0)[0],
                None => ops.splat(repeated),
            };
            let (a, b) = if swapped { (other, *sum) } else { (*sum, other) };
            *sum = math::binary(simd, op, a, b);
        }
    }
}
