//! The tokens that one run of a decoder reads, and the cache that holds those before them.

use crate::AttentionOptions;
use crate::models::scope::join_heads;
use crate::nn::Var;

pub(crate) struct Pass<'g> {
    /// int32 `[sequences, tokens]`, like the next.
    pub ids: Var<'g>,
    pub positions: Var<'g>,
    pub kept: Kept<'g>,
    /// Without one, each sequence is whole.
    pub cache: Option<Paged<'g>>,
}

/// The tokens whose logits are wanted.
pub(crate) enum Kept<'g> {
    All,
    Last,
    /// By their indices among all the tokens.
    Some(Var<'g>),
}

/// A paged KV cache.
pub(crate) struct Paged<'g> {
    /// Each layer's keys and values, as `[slots, groups, head size]`.
    pub layers: Vec<[Var<'g>; 2]>,
    /// The slot of each of the pass's tokens.
    pub slots: Var<'g>,
    /// The pages of each sequence, and its length after the pass.
    pub pages: Var<'g>,
    pub lengths: Var<'g>,
}

impl<'g> Pass<'g> {
    /// Causal attention, from `[sequences, tokens, heads, size]` to `[sequences, tokens, width]`.
    pub fn attend(
        &self,
        layer: usize,
        [q, k, v]: [Var<'g>; 3],
        scale: f32,
        window: Option<usize>,
    ) -> Var<'g> {
        let options = AttentionOptions::default().causal(true).scale(scale).window(window);
        let ([k, v], options) = match &self.cache {
            Some(Paged { layers, slots, pages, lengths }) => {
                let [keys, values] = &layers[layer];
                (
                    [store(keys, slots, k), store(values, slots, v)],
                    options.pages(pages).length(lengths),
                )
            }
            None => ([k, v], options),
        };
        let [q, k, v] = [q, k, v].map(|x| x.transpose(-3, -2));
        join_heads(&q.attention(k, v, options))
    }

    /// The rows that are kept. After the last attention, nothing needs the others.
    pub fn keep(&self, x: Var<'g>) -> Var<'g> {
        match &self.kept {
            Kept::All => x,
            Kept::Last => x.slice(1, -1..).flatten(0, 1),
            Kept::Some(indices) => x.flatten(0, 1).get_rows(indices),
        }
    }
}

/// `cache` with `rows` in its `slots`. A write converts floats itself, but does not quantize them.
pub(crate) fn store<'g>(cache: &Var<'g>, slots: &Var<'g>, rows: Var<'g>) -> Var<'g> {
    match cache.dtype() {
        Ok(dtype) if dtype.is_quantized() => cache.set_rows(slots, rows.cast(dtype)),
        _ => cache.set_rows(slots, rows),
    }
}
