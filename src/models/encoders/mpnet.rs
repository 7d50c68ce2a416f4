//! MPNet (Song and others, 2020): RoBERTa without token types, and with T5's relative bias.

use super::bert::{self, Names, Stack};
use super::{Batch, Family, roberta};
use crate::models::scope::Scope;
use crate::nn::Var;
use crate::text::config::Config;
use crate::{Array, DType, Result};

const PAD_ID: usize = 1;
/// Keys that are this far from a query or further share a bucket.
const FAR: i32 = 128;

pub(super) const MPNET: Family = Family {
    model_type: "mpnet",
    class: "MPNet",
    prefix: "mpnet",
    width: "hidden_size",
    unused_positions: |_| Ok(PAD_ID + 1),
    hidden,
    logits: roberta::logits,
};

fn hidden<'g>(config: &Config, w: &Scope, batch: &Batch<'g>) -> Result<Var<'g>> {
    let qkv = ["attention.attn.q", "attention.attn.k", "attention.attn.v"];
    let attended = ["attention.attn.o", "attention.LayerNorm"];
    let stack = Stack::new(config, Names { qkv, attended, ..bert::NAMES })?;
    let embeddings = stack.embed(config, w, batch, &roberta::positions(batch, PAD_ID))?;

    let buckets = Array::from_fn(&[2 * FAR as usize + 1], |index| bucket(index as i32 - FAR))?;
    let shape = [config.or("relative_attention_num_buckets", 32)?, stack.heads];
    let by_distance =
        w.at("encoder.relative_attention_bias").embedding(&embeddings.lift(buckets), shape);
    let distances = (&batch.arange - batch.arange.unsqueeze(1)).clamp(-FAR, FAR) + FAR;
    // One dense copy serves every layer.
    let bias = by_distance.get_rows(distances).permute(&[2, 0, 1]).cast(DType::F32);
    Ok(stack.forward(w, batch, &embeddings, Some(&bias)))
}

/// On each side, eight buckets of one key, and then eight that each end `sqrt 2` times further off.
fn bucket(ahead: i32) -> i32 {
    let distance = ahead.abs();
    let own = if distance < 8 { distance } else { 15.min(2 + distance.pow(2).ilog2() as i32) };
    if ahead > 0 { 16 + own } else { own }
}
