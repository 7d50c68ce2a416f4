//! Shape rules of attention, and of the ops that lead up to it.

use super::norm::{check_mask, check_scale};
use super::rules::{Operand, floats, reverse};
use super::{Attention, Operands, Rope};
use crate::error::{Result, ensure};
use crate::tensor::{Shape, TensorType};

pub(super) fn causal_mask(x: &Operand) -> Result<TensorType> {
    x.check_float()?;
    x.split::<2>("queries, keys")?;
    Ok(floats(*x.shape()))
}

pub(super) fn rope(
    x: &Operand,
    positions: &Operand,
    factors: Option<&Operand>,
    Rope { dims, base, scale, .. }: Rope,
) -> Result<TensorType> {
    x.check_float().and(positions.check_integer()).and(check_scale(scale))?;
    ensure!(
        base.get() > 0.0 && base.get().is_finite(),
        Argument,
        "the base is {base:?}; give a positive one, such as 10000"
    );
    let (rows, [size]) = x.split("head size")?;
    positions.check_fits(rows, format_args!("the rows of {x}"))?;
    let dims = dims.unwrap_or(size);
    ensure!(
        dims <= size && dims.is_multiple_of(2),
        Shape,
        "cannot rotate {dims} values in each row of {x}; give an even number, at most {size}"
    );
    if let Some(factors) = factors {
        factors.check_float()?;
        let pairs = dims / 2;
        ensure!(
            **factors.shape() == [pairs],
            Shape,
            "{factors} must have one factor for each pair that rotates; give it as [{pairs}]"
        );
    }
    Ok(floats(*x.shape()))
}

pub(super) fn attention(operands: &[Operand], settings: Attention) -> Result<TensorType> {
    let ([q, k, v], mut optional) = ([0, 1, 2].map(|i| &operands[i]), operands[3..].iter());
    q.check_float().and(k.check_float()).and(v.check_float())?;
    settings.scale.map_or(Ok(()), check_scale)?;
    let (heads, [queries, size]) = q.split("heads, queries, head size")?;
    let (shared, [keys, key_size]) = k.split("heads, keys, head size")?;
    let (value_heads, [values, value_size]) = v.split("heads, keys, head size")?;
    ensure!(size == key_size, Shape, "{q} and {k} differ in their last axis; make them equal");
    ensure!(
        (shared, keys) == (value_heads, values),
        Shape,
        "{k} and {v} differ before their last axis; give one value for each key"
    );

    let grouped = match (heads.split_last(), shared.split_last()) {
        (Some((&own, batch)), Some((&groups, its_batch))) if shared.len() <= heads.len() => {
            let mut pairs = its_batch.iter().rev().zip(batch.iter().rev());
            own.is_multiple_of(groups) && pairs.all(|(its, full)| its == full || *its == 1)
        }
        _ => shared.is_empty(),
    };
    ensure!(
        grouped,
        Shape,
        "{k} cannot serve {q}; give both as [.., heads, length, head size], with the queries' \
         heads a multiple of the keys', and the keys' other axes the same or 1"
    );
    ensure!(settings.window != Some(0), Argument, "a window of 0 sees nothing; give 1 or more");
    if let Some(mask) = settings.mask.then(|| optional.next()).flatten() {
        let longest = mask.shape().length_from_end(0);
        let scores = if settings.packed { [longest; 2] } else { [queries, keys] };
        check_mask(mask, &Shape::from_parts(&[heads, &scores])?)?;
    }
    let batch = &heads[..heads.len().saturating_sub(1)];
    if let Some(pages) = settings.paged.then(|| optional.next()).flatten() {
        pages.check_integer()?;
        ensure!(
            pages.split::<1>("pages")?.0 == batch && shared.len() <= 1,
            Shape,
            "{pages} cannot place the keys of {q} in {k}; give a row of pages for each sequence, \
             and one cache [groups, keys, head size]"
        );
    }
    if let Some(length) = optional.next() {
        length.check_integer()?;
        if settings.packed {
            ensure!(
                length.shape().len() == 1 && queries == keys,
                Shape,
                "{length} cannot cut {q} and {k} into sequences; give a vector of lengths, and as \
                 many keys as queries"
            );
        } else if length.shape().elements() != 1 {
            length.check_fits(batch, format_args!("the axes of {q} before its heads"))?;
        }
    }
    Shape::from_parts(&[heads, &[queries, value_size]]).map(floats)
}

pub(super) fn backward(x: &[Operand], settings: Attention, of_scores: bool) -> Result<TensorType> {
    let forward: Operands<_> = x[..3].iter().chain(&x[4..]).copied().collect();
    reverse(attention(&forward, settings)?, &x[0], &x[3])?;
    match of_scores {
        true => x[0].shape().with_length(x[0].shape().len() - 1, x[1].shape().length_from_end(1)),
        false => Shape::new(&[x[..3].iter().map(|x| x.shape().elements()).sum()]),
    }
    .map(floats)
}
