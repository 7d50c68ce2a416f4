//! Attention and the ops that lead up to it, by their definitions.

use super::linalg::dot;
use super::norm::{HIDDEN, log_softmax};
use super::{Operand, Output};
use crate::error::Result;
use crate::graph::{Attention, Pairing, Rope};
use crate::tensor::Shape;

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
    let [q, k, v] = [0, 1, 2].map(|position| &operands[position]);
    let [size, queries, heads] = [0, 1, 2].map(|back| q.shape().length_from_end(back));
    let [width, keys, groups] = [0, 1, 2].map(|back| v.shape().length_from_end(back));
    let scale = settings.scale.map_or((size.max(1) as f64).sqrt().recip(), |s| s.get().into());

    let batch = &q.shape()[..q.shape().len().saturating_sub(3)];
    let batched = |lengths: &[usize]| Shape::from_parts(&[batch, lengths]);
    let k = &k.broadcast_to(batched(&[groups, keys, size])?);
    let v = &v.broadcast_to(batched(&[groups, keys, width])?);
    let mask = match settings.mask {
        true => Some(operands[3].broadcast_to(batched(&[heads, queries, keys])?)),
        false => None,
    };
    let lengths = match operands.last().filter(|_| settings.length) {
        Some(each) if each.shape().elements() > 1 => Some(each.broadcast_to(batched(&[])?)),
        one => one.copied(),
    };

    for row in 0..out.shape().as_matrix().0 {
        let (item, head, query) = (row / queries / heads, row / queries % heads, row % queries);
        let first_key = (item * groups + head / (heads / groups)) * keys;
        let used = lengths.as_ref().map_or(keys, |lengths| lengths.place_at(item));
        let reach = if settings.causal { (query + 1 + used).saturating_sub(queries) } else { used };

        let added = |key: usize| mask.as_ref().map_or(0.0, |mask| mask.at(row * keys + key));
        let seen = (0..reach).filter(|&key| added(key) != HIDDEN);
        let score = |key: usize| dot(q.row(row), k.row(first_key + key)) * scale + added(key);
        let logarithm = log_softmax(seen.clone().map(score));
        let terms = seen.map(|key| (logarithm(score(key)).exp(), v, first_key + key));
        out.set_weighted_sum(row, width, terms)?;
    }
    Ok(())
}
