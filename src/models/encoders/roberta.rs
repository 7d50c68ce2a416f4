//! RoBERTa (Liu and others, 2019) and its multilingual kin: BERT, with positions that count on from
//! the padding token's id.

use super::{Batch, Encoder, Family, Head, bert};
use crate::Result;
use crate::models::scope::{Scope, width};
use crate::nn::Var;
use crate::text::config::Config;

pub(super) const ROBERTA: Family = Family {
    model_type: "roberta",
    class: "Roberta",
    prefix: "roberta",
    width: "hidden_size",
    unused_positions: |config| Ok(pad_id(config)? + 1),
    hidden: |config, w, batch| bert::hidden(config, w, batch, &positions(batch, pad_id(config)?)),
    logits,
};
pub(super) const XLM_ROBERTA: Family =
    Family { model_type: "xlm-roberta", class: "XLMRoberta", ..ROBERTA };
pub(super) const CAMEMBERT: Family =
    Family { model_type: "camembert", class: "Camembert", ..ROBERTA };

fn pad_id(config: &Config) -> Result<usize> {
    config.or("pad_token_id", 1)
}

/// A padding token is not counted, even one that a text spells out.
pub(super) fn positions<'g>(batch: &Batch<'g>, pad_id: usize) -> Var<'g> {
    let real = batch.ids.not_equal(pad_id as i32);
    real.select(batch.running_count(&real), 0) + pad_id as i32
}

pub(super) fn logits<'g>(
    model: &Encoder,
    w: &Scope,
    batch: &Batch<'g>,
    hidden: Var<'g>,
) -> Result<Var<'g>> {
    let dropout = bert::head_dropout(&model.config)?;
    if model.head != Head::Sequence {
        return Ok(model.last_layer(w, hidden, dropout));
    }
    let x = w.at("classifier.dense").linear(
        &w.dropout(batch.first(&hidden), dropout),
        width(&hidden),
        true,
    );
    Ok(model.classifier(&w.at("classifier.out_proj"), x.tanh(), dropout))
}
