//! Attention and the ops that lead up to it, by their definitions.

use std::ops::Range;

use super::linalg::dot;
use super::norm::{HIDDEN, log_softmax};
use super::reduce::sum;
use super::{Operand, Output};
use crate::error::Result;
use crate::graph::{Attention, PAGE_LEN, Pairing, Rope};
use crate::tensor::{Layout, Shape, TensorType};

pub fn causal_mask(x: &Operand, past: Option<usize>, out: &mut Output) -> Result<()> {
    let [keys, queries] = [0, 1].map(|back| x.shape().length_from_end(back));
    let past = past.map_or(keys as i128 - queries as i128, |past| past as i128);
    out.fill(|index| {
        let (query, key) = (index / keys % queries, index % keys);
        if key as i128 <= query as i128 + past { x.at(index) } else { HIDDEN }
    })
}

pub fn rope(
    x: &Operand,
    positions: &Operand,
    factors: Option<&Operand>,
    settings: Rope,
    out: &mut Output,
) -> Result<()> {
    let size = x.shape().length_from_end(0);
    let positions = positions.broadcast_to(Shape::new(&x.shape()[..x.shape().len() - 1])?);
    let [base, scale] = [settings.base, settings.scale].map(|value| f64::from(value.get()));
    let dims = settings.dims.unwrap_or(size);
    out.fill(|index| {
        let (row, column) = (index / size, index % size);
        if column >= dims {
            return x.at(index);
        }
        let (pair, is_first, apart) = match settings.pairing {
            Pairing::Halves => (column % (dims / 2), column < dims / 2, dims / 2),
            Pairing::Adjacent => (column / 2, column % 2 == 0, 1),
        };
        let factor = factors.map_or(1.0, |factors| factors.at(pair));
        let frequency = base.powf(-2.0 * pair as f64 / dims as f64) / factor;
        let (sin, cos) = (positions.at(row) * scale * frequency).sin_cos();
        let partner = if is_first { -x.at(index + apart) } else { x.at(index - apart) };
        x.at(index) * cos + partner * sin
    })
}

pub fn attention(operands: &[Operand], settings: Attention, out: &mut Output) -> Result<()> {
    let scores = Scores::new(operands, &operands[3..], settings)?;
    let (v, (rows, width)) = (&operands[2], out.shape().as_matrix());
    (0..rows).try_for_each(|row| {
        let terms = scores.shares(row).map(|(_, key, share)| (share, v, key));
        out.set_weighted_sum(row, width, terms)
    })
}

pub fn backward(
    operands: &[Operand],
    settings: Attention,
    of_scores: bool,
    out: &mut Output,
) -> Result<()> {
    let scores = Scores::new(operands, &operands[4..], settings)?;
    let [q, k, v, gradient] = [0, 1, 2, 3].map(|position| &operands[position]);
    let [[size, _], [width, keys]] = [q, v].map(|x| [0, 1].map(|at| x.shape().length_from_end(at)));
    let (of_k, of_v) = (q.shape().elements(), q.shape().elements() + k.shape().elements());

    out.fill(|_| 0.0)?;
    for row in 0..if size + width > 0 { q.shape().as_matrix().0 } else { 0 } {
        let dp = |key: usize| dot(gradient.row(row), v.row(key));
        let mean = sum(scores.shares(row).map(|(_, key, share)| share * dp(key)));
        for (place, key, share) in scores.shares(row) {
            let of_score = share * (dp(key) - mean);
            if of_scores {
                out.set(row * keys + place, of_score)?;
                continue;
            }
            let mut add = |start: usize, factor: f64, x: &Operand, row: usize| {
                (start..).zip(x.row(row)).try_for_each(|(index, x)| out.add(index, factor * x))
            };
            add(row * size, of_score * scores.scale, k, key)?;
            add(of_k + key * size, of_score * scores.scale, q, row)?;
            add(of_v + key * width, share, gradient, row)?;
        }
    }
    Ok(())
}

/// Which keys each query sees, and how much of each.
struct Scores<'a> {
    q: &'a Operand<'a>,
    k: &'a Operand<'a>,
    /// From a position along the axes before the queries' heads to one along the keys'.
    batch: Layout,
    mask: Option<Operand<'a>>,
    pages: Option<Operand<'a>>,
    lengths: Option<Operand<'a>>,
    scale: f64,
    settings: Attention,
}

impl<'a> Scores<'a> {
    fn new(operands: &'a [Operand], optional: &[Operand<'a>], settings: Attention) -> Result<Self> {
        let (q, k) = (&operands[0], &operands[1]);
        let [size, queries, heads] = [0, 1, 2].map(|back| q.shape().length_from_end(back));
        let [batch, its_batch] = [q, k].map(|x| &x.shape()[..x.shape().len().saturating_sub(3)]);
        let [rows, columns] = match settings.packed && settings.mask {
            true => [optional[0].shape().length_from_end(0); 2],
            false => [queries, k.shape().length_from_end(1)],
        };
        let all = Shape::from_parts(&[batch, &[heads, rows, columns]]);
        let batch = Shape::new(batch)?;
        Ok(Self {
            q,
            k,
            batch: Layout::dense(TensorType::new(q.dtype(), its_batch)?).broadcast_to(batch),
            mask: settings
                .mask
                .then(|| all.map(|all| optional[0].broadcast_to(all)))
                .transpose()?,
            pages: settings.paged.then(|| optional[0]),
            lengths: match optional.last().filter(|_| settings.length) {
                Some(each) if each.shape().elements() > 1 && !settings.packed => {
                    Some(each.broadcast_to(batch))
                }
                one => one.copied(),
            },
            scale: settings.scale.map_or((size.max(1) as f64).sqrt().recip(), |s| s.get().into()),
            settings,
        })
    }

    /// The tokens of the packed sequence that `query` is in, or none if it comes after the last.
    fn sequence(lengths: &Operand, query: usize, tokens: usize) -> Range<usize> {
        let mut all = (0..lengths.shape().elements()).scan(0, |end, index| {
            let start = std::mem::replace(end, tokens.min(*end + lengths.offset_at(index)));
            Some(start..*end)
        });
        all.find(|own| own.contains(&query)).unwrap_or(query..query)
    }

    /// For each key that a row of `q` sees: its place among the keys, its row of `k`, and its share.
    fn shares(&self, row: usize) -> impl Iterator<Item = (usize, usize, f64)> + Clone {
        let [[queries, heads], [keys, groups]] =
            [self.q, self.k].map(|x| [1, 2].map(|back| x.shape().length_from_end(back)));
        let (item, head, query) = (row / queries / heads, row / queries % heads, row % queries);
        let first = (self.batch.offset(item) * groups + head / (heads / groups)) * keys;
        let Attention { causal, packed, window, .. } = self.settings;
        let pages = self.pages.as_ref().map(|table| (table, table.shape().length_from_end(0)));
        let row_of = move |key: usize| {
            let paged = |(table, count): (&Operand, usize)| {
                table.offset_at(item * count + key / PAGE_LEN) * PAGE_LEN + key % PAGE_LEN
            };
            first + pages.map_or(key, paged)
        };
        let keys = pages.map_or(keys, |(_, count)| count * PAGE_LEN);
        let Range { start, end } = match &self.lengths {
            Some(lengths) if packed => Self::sequence(lengths, query, keys),
            lengths => {
                0..lengths.as_ref().map_or(keys, |lengths| keys.min(lengths.at(item) as usize))
            }
        };
        let position =
            query as i128 + if causal && !packed { end as i128 - queries as i128 } else { 0 };
        let is_near = move |&key: &usize| {
            let behind = position - key as i128;
            (!causal || behind >= 0) && window.is_none_or(|window| behind.abs() < window.into())
        };

        let added = move |key: usize| {
            self.mask.as_ref().map_or(0.0, |mask| {
                let [columns, rows] = [0, 1].map(|back| mask.shape().length_from_end(back));
                mask.at((row / queries * rows + query - start) * columns + key - start)
            })
        };
        let seen = (start..end).filter(is_near).filter(move |&key| added(key) != HIDDEN);
        let score =
            move |key| dot(self.q.row(row), self.k.row(row_of(key))) * self.scale + added(key);
        let logarithm = log_softmax(seen.clone().map(score));
        seen.map(move |key| (key, row_of(key), logarithm(score(key)).exp()))
    }
}
