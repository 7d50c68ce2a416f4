//! Attention, and the ops that lead up to it.

use super::norm::{SoftmaxOptions, additive};
use crate::error::{Result, ensure};
use crate::graph::{Attention, Op, Pairing, Real, Rope};
use crate::session::{Session, Tensor};

/// The settings of [`Session::rope`].
#[derive(Debug, Clone, Copy)]
pub struct RopeOptions<T = Tensor> {
    rope: Rope,
    factors: Option<T>,
}

impl<T> Default for RopeOptions<T> {
    fn default() -> Self {
        let (base, scale) = (Real::new(10_000.0), Real::new(1.0));
        Self { rope: Rope { pairing: Pairing::Halves, dims: None, base, scale }, factors: None }
    }
}

impl<T> RopeOptions<T> {
    /// Sets which values make a pair; by default, [`Pairing::Halves`].
    pub fn pairing(self, pairing: Pairing) -> Self {
        Self { rope: Rope { pairing, ..self.rope }, ..self }
    }

    /// Rotates only the first `dims` values of each row, and passes the rest through.
    pub fn dims(self, dims: impl Into<Option<usize>>) -> Self {
        Self { rope: Rope { dims: dims.into(), ..self.rope }, ..self }
    }

    /// Sets the base of the frequencies, which is 10000 by default.
    pub fn base(self, base: f32) -> Self {
        Self { rope: Rope { base: Real::new(base), ..self.rope }, ..self }
    }

    /// Multiplies every position by `scale`.
    pub fn scale(self, scale: f32) -> Self {
        Self { rope: Rope { scale: Real::new(scale), ..self.rope }, ..self }
    }

    /// Divides the frequency of each pair by its factor in `[dims / 2]`, as Llama 3 does.
    pub fn factors(self, factors: impl Into<Option<T>>) -> Self {
        Self { factors: factors.into(), ..self }
    }

    pub(crate) fn try_map(self, tensor: impl Fn(T) -> Result<Tensor>) -> Result<RopeOptions> {
        Ok(RopeOptions { rope: self.rope, factors: self.factors.map(tensor).transpose()? })
    }
}

/// The settings of [`Session::attention`].
#[derive(Debug, Clone, Copy)]
pub struct AttentionOptions<T = Tensor> {
    scale: Option<f32>,
    causal: bool,
    mask: Option<T>,
    bias: Option<T>,
    length: Option<T>,
    sequences: Option<T>,
    pages: Option<T>,
    window: Option<usize>,
}

impl<T> Default for AttentionOptions<T> {
    fn default() -> Self {
        Self {
            scale: None,
            causal: false,
            mask: None,
            bias: None,
            length: None,
            sequences: None,
            pages: None,
            window: None,
        }
    }
}

impl<T> AttentionOptions<T> {
    /// Sets what scores are multiplied by; by default, one over the root of the head's size.
    pub fn scale(self, scale: impl Into<Option<f32>>) -> Self {
        Self { scale: scale.into(), ..self }
    }

    /// Hides from each query the keys after it. The last query stands at the last key in use.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Sets a mask that broadcasts to `[.., heads, queries, keys]`, of the kinds that
    /// [`SoftmaxOptions::mask`] takes.
    pub fn mask(self, mask: impl Into<Option<T>>) -> Self {
        Self { mask: mask.into(), ..self }
    }

    /// Sets floats that broadcast as the mask does, and are added to the scores.
    pub fn bias(self, bias: impl Into<Option<T>>) -> Self {
        Self { bias: bias.into(), ..self }
    }

    /// Sets how many of the keys are in use, as int32 data: one number, or one for each position along
    /// the axes before the heads. The rest of a cache is never read, and costs nothing.
    pub fn length(self, length: impl Into<Option<T>>) -> Self {
        Self { length: length.into(), ..self }
    }

    /// Sets a sliding window: a query sees only the keys that are less than `window` positions from
    /// it, and the others cost nothing. Unless it is causal, query `i` stands at key `i`.
    pub fn window(self, window: impl Into<Option<usize>>) -> Self {
        Self { window: window.into(), ..self }
    }

    /// Sets the lengths, as an int32 vector, of packed sequences: they lie end to end along the
    /// queries and the keys, and each sees only itself. A mask or a bias is then
    /// `[.., heads, longest, longest]`, and serves each from its first token. Tokens after the last
    /// sequence give zeros, and a sequence ends where the tokens do. There is no gradient.
    pub fn sequences(self, lengths: impl Into<Option<T>>) -> Self {
        Self { sequences: lengths.into(), ..self }
    }

    /// Makes the keys and values one paged cache `[groups, keys, size]` (Kwon and others, 2023).
    /// The int32 table has a row for each sequence, which names its pages of
    /// [`PAGE_LEN`](crate::PAGE_LEN) keys in order. It needs a [`length`](Self::length), which is
    /// kept within the row's pages, and takes no mask. There is no gradient.
    pub fn pages(self, table: impl Into<Option<T>>) -> Self {
        Self { pages: table.into(), ..self }
    }

    pub(crate) fn try_map(self, tensor: impl Fn(T) -> Result<Tensor>) -> Result<AttentionOptions> {
        let Self { scale, causal, mask, bias, length, sequences, pages, window } = self;
        let each = |x: Option<T>| x.map(&tensor).transpose();
        let (mask, bias, length, sequences) =
            (each(mask)?, each(bias)?, each(length)?, each(sequences)?);
        Ok(AttentionOptions {
            scale,
            causal,
            mask,
            bias,
            length,
            sequences,
            pages: each(pages)?,
            window,
        })
    }
}

pub fn rope(s: &mut Session, x: Tensor, positions: Tensor, options: RopeOptions) -> Result<Tensor> {
    s.apply(Op::Rope(options.rope), [x, positions].into_iter().chain(options.factors))
}

pub fn attention(
    s: &mut Session,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: AttentionOptions,
) -> Result<Tensor> {
    ensure!(
        options.length.is_none() || options.sequences.is_none(),
        Argument,
        "attention: packed sequences have lengths of their own; leave out the length"
    );
    let mask = additive(s, options.mask, options.bias)?;
    let (length, pages) = (options.length.or(options.sequences), options.pages);
    ensure!(
        pages.is_none() || options.length.is_some() && mask.is_none(),
        Argument,
        "attention: a paged cache needs a length, and takes no mask or bias"
    );
    let op = Op::Attention(Attention {
        scale: options.scale.map(Real::new),
        causal: options.causal,
        mask: mask.is_some(),
        length: length.is_some(),
        packed: options.sequences.is_some(),
        paged: pages.is_some(),
        window: options.window.map(|window| window.try_into().unwrap_or(u32::MAX)),
    });
    s.apply(op, [q, k, v].into_iter().chain(mask).chain(pages).chain(length))
}

pub fn capped_attention(
    s: &mut Session,
    [q, k, v]: [Tensor; 3],
    cap: f32,
    options: SoftmaxOptions,
) -> Result<Tensor> {
    let (heads, groups) = (s.shape(q)?.length_from_end(2), s.shape(k)?.length_from_end(2));
    ensure!(
        groups > 0 && heads.is_multiple_of(groups),
        Shape,
        "{groups} heads of keys cannot serve {heads} of queries; give a number that divides it"
    );
    // With an axis for the heads of a group, its keys and values broadcast over them.
    let grouped = |s: &mut Session, x, heads: usize| {
        s.unflatten(x, -3, &[groups as isize, (heads / groups) as isize])
    };
    let size = s.shape(q)?.length_from_end(0).max(1) as f64;
    let scale = options.scale.unwrap_or(size.sqrt().recip() as f32);
    let (q, k) = (grouped(s, q, heads)?, grouped(s, k, groups)?);
    let scores = s.linear(q, k).and_then(|scores| s.scale(scores, scale))?;
    let scores = s.soft_cap(scores, cap).and_then(|scores| s.flatten(scores, -4, -3))?;
    let shares = s.softmax_with(scores, options.scale(1.0))?;
    let (shares, v) = (grouped(s, shares, heads)?, grouped(s, v, groups)?);
    s.matmul(shares, v).and_then(|mixed| s.flatten(mixed, -4, -3))
}
