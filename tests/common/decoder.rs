//! A layer of a decoder with quantized weights, as `Llm` runs it.

use tannin::nn::{Graph, NONE, Var};
use tannin::{Array, AttentionOptions, DType, Result, RopeOptions, Session, Tensor};

pub const WIDTH: usize = 64;

/// The result for `tokens` rows of ones, and the cache of keys. Every weight of a key is `key_weight`.
pub fn layer(s: &mut Session, tokens: usize, key_weight: f32) -> Result<(Tensor, Array)> {
    let matrix = |rows, value: &dyn Fn(usize) -> f32| {
        let mut s = Session::new()?;
        let floats = s.bind(&Array::from_fn(&[rows, WIDTH], |at| value(at / WIDTH))?, false)?;
        let blocks = s.cast(floats, DType::Q8_0)?;
        s.realize(blocks).and_then(|()| s.compute()).and_then(|()| s.value(blocks))
    };
    let qkv = matrix(3 * WIDTH, &|row| if row / WIDTH == 1 { key_weight } else { 0.5 })?;
    let [out, gate, up, down] = [(); 4].map(|()| matrix(WIDTH, &|_| 0.25));
    let [keys, values] = [(); 2].map(|()| Array::zeros(DType::F16, &[tokens, 2, WIDTH / 2]));
    let (graph, keys) = (Graph::new(s), keys?);

    let x = graph.lift(&Array::from_fn(&[tokens, WIDTH], |_| 1.0f32)?);
    let at = graph.lift(&Array::from_fn(&[tokens], |at| at as i32)?);
    let weights = [qkv, out?, gate?, up?, down?].map(|matrix| graph.lift(&matrix));
    let y = forward(&x, &at, weights, [graph.lift(&keys), graph.lift(&values?)]);
    Ok((y.tensor()?, keys))
}

/// The rows `x` are at the positions `at`. A row of a cache has two heads.
pub fn forward<'g>(
    x: &Var<'g>,
    at: &Var<'g>,
    [qkv, out, gate, up, down]: [Var<'g>; 5],
    [keys, values]: [Var<'g>; 2],
) -> Var<'g> {
    let qkv = x.rms_norm(NONE, 1e-5).linear(qkv).unflatten(1, &[6, -1]);
    let [q, k, v] = [0..2, 2..4, 4..6].map(|heads| qkv.slice(1, heads));
    let [q, k] = [q, k].map(|x| x.rope(at.unsqueeze(1), RopeOptions::default()));
    let (k, v) = (keys.set_rows(at, k), values.set_rows(at, v));
    let [q, k, v] = [q, k, v].map(|x| x.transpose(0, 1));
    let attended = q.attention(k, v, AttentionOptions::default()).transpose(0, 1).flatten(1, 2);
    let x = attended.linear(out) + x;
    let normed = x.rms_norm(NONE, 1e-5);
    (normed.linear(gate).silu() * normed.linear(up)).linear(down) + x
}
