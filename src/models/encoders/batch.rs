//! The sequences that an encoder reads: packed end to end for inference, or padded for training.
//!
//! Every layer but attention works on each token by itself, so an architecture need not know which.

use crate::models::scope::join_heads;
use crate::nn::{Graph, Var};
use crate::text::Encoding;
use crate::{Array, AttentionOptions, DType, Result};

pub(crate) struct Batch<'g> {
    /// `[tokens]`, or `[sequences, longest]` if padded, like the next.
    pub ids: Var<'g>,
    pub type_ids: Var<'g>,
    /// Each token's position in its sequence. They broadcast to the ids.
    pub positions: Var<'g>,
    /// 0, 1, 2 and so on, up to the length of the longest sequence.
    pub arange: Var<'g>,
    layout: Layout<'g>,
}

enum Layout<'g> {
    /// For each sequence its length and its first token, and for each token its sequence.
    Packed { lengths: Var<'g>, starts: Var<'g>, owners: Var<'g> },
    /// Whether each token is real.
    Padded { mask: Option<Var<'g>> },
}

impl<'g> Batch<'g> {
    /// Inputs for the arrays that [`pack`](Self::pack) makes.
    pub fn packed(graph: &'g Graph) -> Self {
        let [ids, type_ids, positions, arange, lengths, starts, owners] =
            std::array::from_fn(|_| graph.input(DType::I32, &[1]));
        Self {
            ids,
            type_ids,
            positions,
            arange,
            layout: Layout::Packed { lengths, starts, owners },
        }
    }

    /// Those of a [`packed`](Self::packed) batch.
    pub fn inputs(&self) -> Vec<&Var<'g>> {
        let mut all = vec![&self.ids, &self.type_ids, &self.positions, &self.arange];
        if let Layout::Packed { lengths, starts, owners } = &self.layout {
            all.extend([lengths, starts, owners]);
        }
        all
    }

    /// An array for each of the [`inputs`](Self::inputs).
    pub fn pack(sequences: &[Encoding], with_types: bool) -> Result<Vec<Array>> {
        let [mut ids, mut types, mut positions, mut lengths, mut starts, mut owners] =
            [const { Vec::new() }; 6];
        for (owner, sequence) in (0..).zip(sequences) {
            starts.push(ids.len() as i32);
            lengths.push(sequence.ids.len() as i32);
            ids.extend(sequence.ids.iter().map(|&id| id as i32));
            types
                .extend(sequence.type_ids.iter().map(|&id| if with_types { id as i32 } else { 0 }));
            positions.extend(0..sequence.ids.len() as i32);
            owners.resize(ids.len(), owner);
        }
        let arange = (0..lengths.iter().copied().max().unwrap_or(0)).collect();
        let all = [ids, types, positions, arange, lengths, starts, owners];
        all.iter().map(|values| Array::from_slice(&[values.len()], values)).collect()
    }

    pub fn padded(ids: Var<'g>, type_ids: Option<Var<'g>>, mask: Option<Var<'g>>) -> Result<Self> {
        let longest = ids.shape()?.last().copied().unwrap_or(0);
        let arange = ids.lift(Array::from_fn(&[longest], |index| index as i32)?);
        let (type_ids, mask) =
            (type_ids.unwrap_or_else(|| ids.lift(0)), mask.map(|mask| mask.cast(DType::Bool)));
        Ok(Self {
            ids,
            type_ids,
            positions: arange.clone(),
            arange,
            layout: Layout::Padded { mask },
        })
    }

    /// Attention within each sequence, from `[.., heads, tokens, size]` to `[.., tokens, width]`.
    pub fn attend(&self, [q, k, v]: [Var<'g>; 3], options: AttentionOptions<&Var<'g>>) -> Var<'g> {
        join_heads(&match &self.layout {
            Layout::Packed { lengths, .. } => q.attention(k, v, options.sequences(lengths)),
            Layout::Padded { mask } => {
                let mask = mask.as_ref().map(|mask| mask.unsqueeze(1).unsqueeze(1));
                q.attention(k, v, options.mask(mask.as_ref()))
            }
        })
    }

    /// The row of each sequence's first token.
    pub fn first(&self, x: &Var<'g>) -> Var<'g> {
        match &self.layout {
            Layout::Packed { starts, .. } => x.get_rows(starts),
            Layout::Padded { .. } => x.slice(1, ..1).flatten(0, 1),
        }
    }

    /// The mean of each sequence's rows.
    pub fn mean(&self, x: &Var<'g>) -> Var<'g> {
        match &self.layout {
            Layout::Packed { lengths, owners, .. } => {
                self.first(x).zeros_like().index_add(owners, x) / lengths.unsqueeze(1)
            }
            Layout::Padded { mask: None } => x.mean(&[1], false),
            Layout::Padded { mask: Some(mask) } => {
                let mask = mask.unsqueeze(2);
                mask.select(x, 0.0).sum(&[1], false) / mask.sum(&[1], false)
            }
        }
    }

    /// For each token, how many of its sequence up to and with it are `counted`.
    pub fn running_count(&self, counted: &Var<'g>) -> Var<'g> {
        let each = counted.cast(DType::I32);
        let so_far = each.cumsum(-1);
        match &self.layout {
            Layout::Packed { starts, owners, .. } => {
                &so_far - (&so_far - each).get_rows(starts).get_rows(owners)
            }
            Layout::Padded { .. } => so_far,
        }
    }
}
