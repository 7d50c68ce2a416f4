//! Weights that files keep in another form than a decoder uses.

use super::settings::Settings;
use crate::models::loader::{cast, transform};
use crate::models::pretrained::Tensors;
use crate::{Array, DType, Result};

/// A tensor's name without the modules that only hold the decoder.
pub(in crate::models) fn own_name(mut name: &str) -> &str {
    let holders = ["base_model.", "model.", "language_model.", "transformer."];
    while let Some(rest) = holders.iter().find_map(|holder| name.strip_prefix(holder)) {
        name = rest;
    }
    name
}

/// Whether a tensor is only a table that the model computes, or serves images.
pub(in crate::models) fn is_spare(name: &str) -> bool {
    [".attn.bias", ".attn.masked_bias", ".inv_freq"].iter().any(|end| name.ends_with(end))
        || ["vision_tower.", "multi_modal_projector."].iter().any(|start| name.starts_with(start))
}

pub(super) fn read(
    model: &Settings,
    is_gguf: bool,
    tensors: &mut Tensors,
    name: &str,
    shape: &[usize],
) -> Result<Array> {
    let rotated = name.contains(".q_proj.") || name.contains(".k_proj.");
    match (model.model_type, is_gguf, shape) {
        ("llama" | "mistral" | "smollm3", true, _) if rotated => {
            halves_first(&tensors.take(name, shape)?, model.head_size)
        }
        ("gemma3_text", false, _) if name.ends_with("norm.weight") => {
            transform(tensors.take(name, shape)?, |x| x + 1.0)
        }
        ("gpt2", false, &[outputs, inputs]) if name.starts_with("h.") => {
            transform(tensors.take(name, &[inputs, outputs])?, |x| x.transpose(0, 1))
        }
        (_, false, &[count, outputs, inputs]) => experts(tensors, name, [count, outputs, inputs]),
        _ => tensors.take(name, shape),
    }
}

/// llama.cpp's converter puts the two rows of each pair that rotates side by side.
fn halves_first(weight: &Array, head_size: usize) -> Result<Array> {
    let (shape, half) = (weight.shape(), head_size / 2);
    let (moved, old) = (Array::zeros(weight.dtype(), &shape)?, weight.bytes()?);
    let size = old.len() / shape[0].max(1);
    for (row, bytes) in old.chunks_exact(size.max(1)).enumerate() {
        let within = row % head_size;
        moved.set_bytes((row - within + within % 2 * half + within / 2) * size, bytes)?;
    }
    Ok(moved)
}

/// One projection of all the experts, which are stored one by one or with gate and up together.
fn experts(
    tensors: &mut Tensors,
    name: &str,
    shape @ [count, outputs, inputs]: [usize; 3],
) -> Result<Array> {
    let (all, kind) = name.trim_end_matches(".weight").rsplit_once('.').unwrap_or_default();
    let (whole, both) = (format!("{all}.{kind}"), format!("{all}.gate_up_proj"));
    if tensors.info(&whole).is_some() {
        return tensors.take(&whole, &shape);
    } else if kind != "down_proj" && tensors.info(&both).is_some() {
        let (shape, half) = ([count, 2 * outputs, inputs], outputs as isize);
        return match kind {
            "gate_proj" => transform(tensors.read(&both, &shape)?, |x| x.slice(1, ..half)),
            _ => transform(tensors.take(&both, &shape)?, |x| x.slice(1, half..)),
        };
    }
    let each = (0..count)
        .map(|expert| tensors.take(&format!("{all}.{expert}.{kind}.weight"), &shape[1..]));
    let each = each.collect::<Result<Vec<_>>>()?;
    let stacked = Array::zeros(each.first().map_or(DType::F32, Array::dtype), &shape)?;
    for (expert, weight) in each.into_iter().enumerate() {
        let bytes = cast(weight, stacked.dtype())?.bytes()?;
        stacked.set_bytes(expert * bytes.len(), &bytes)?;
    }
    Ok(stacked)
}
