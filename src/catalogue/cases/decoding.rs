//! The runs of ops that read a prompt or decode a token, at the sizes for which a back end may join them or have
//! kernels of their own.

use super::norm::mask;
use super::quant::held;
use super::*;
use crate::DType::{Q2_K, Q4_K, Q8_0};
use crate::catalogue::operand::blocks;
use crate::{AttentionOptions, Pairing, RopeOptions};

pub fn cases(c: &mut Cases) {
    for dtype in [F32, F16, Q8_0, Q4_K, Q2_K] {
        product_cases(c, dtype);
    }
    for dtype in [F32, F16, BF16] {
        cache_cases(c, dtype);
        attention_cases(c, dtype);
    }
    prefill_cases(c);
    // Rows for a quantized cache are cast in blocks.
    let operands = [blocks(&[6, 2, 64], Q8_0), list(&[3]), floats(&[1, 2, 64])];
    c.exact(operands, |s, [cache, slots, rows]| {
        let (first, rows) = (s.get_rows(cache, slots)?, s.cast(rows, Q8_0)?);
        Ok((first, s.set_rows(cache, slots, rows)?))
    });
}

fn product_cases(c: &mut Cases, dtype: DType) {
    let weights = |n, k| match dtype.is_quantized() {
        true => blocks(&[n, k], dtype),
        false => floats(&[n, k]).of(dtype),
    };
    // A norm makes 1 and -1 of these, so that eight bits hold its result as they hold its gains.
    let (signs, exact) = (|shape: &[usize]| cycle(shape, &[4, -4, -4, 4]), Nmse(1e-10));
    let ragged = if dtype.is_quantized() { 768 } else { 131 };
    for [m, k, n] in [[1, 256, 9], [1, ragged, 70], [3, 256, 9], [11, 256, 6], [1, 4352, 3]] {
        let operands = |x| [x, held(&[k]), weights(n, k), weights(n, k), weights(n + 5, k)];
        let gated = |s: &mut Session, x, [gate, up]: [Tensor; 2]| {
            let gate = s.linear(x, gate).and_then(|y| s.silu(y))?;
            s.linear(x, up).and_then(|y| s.mul(gate, y))
        };
        c.close(operands(held(&[m, k])), move |s, [x, _, gate, up, other]| {
            Ok((gated(s, x, [gate, up])?, s.linear(x, other)?))
        })
        .within(exact);
        c.close(operands(signs(&[m, k])), move |s, [x, gain, gate, up, _]| {
            let x = s.rms_norm(x, gain, 0.0)?;
            Ok((gated(s, x, [gate, up])?, x))
        })
        .within(exact);
        // The second product reads the first's result, but at other places.
        c.close(operands(held(&[m, k])), |s, [x, _, first, _, other]| {
            let corner = s.linear(x, first).and_then(|y| s.flatten(y, 0, 1))?;
            let corner = s.slice(corner, 0, -1..)?;
            s.linear(x, other).and_then(|y| s.add(y, corner))
        })
        .within(exact);
    }
    for form in [Form::Whole, Form::Offset] {
        let bias = if dtype.is_quantized() { cycle(&[256], &[0]) } else { floats(&[256]) };
        let x = signs(&[1, 256]).map(|_, x| x + 3.0);
        let [x, gain, bias] = [x, held(&[256]), bias].map(|own| own.laid(form));
        // The norm's operand is dead by the product, whose result may take its place.
        c.close([x, gain, bias, weights(256, 256)], move |s, [x, gain, bias, w]| {
            let x = s.neg(x).and_then(|x| s.layer_norm(x, gain, bias, 0.0))?;
            let y = s.linear(x, w)?;
            let y = if form == Form::Whole { y } else { s.add(y, x)? };
            s.flip(y, &[1])
        })
        .within(exact);
    }
    // A huge value, in a strip of its own that has no weight, must not swallow the others.
    if dtype == Q8_0 {
        let x = held(&[17, 64]).map(|at, x| if at % 64 < 32 { 2e9 } else { x / 1024.0 });
        let w = floats(&[5, 64]).map(|at, x| if at % 64 < 32 { 0.0 } else { x });
        c.close([x, w], |s, [x, w]| s.cast(w, Q8_0).and_then(|w| s.linear(x, w))).within(exact);
    }
    // Too long a row for a block's shared memory.
    c.close([held(&[1, 25_600]), weights(2, 25_600)], |s, [x, w]| s.linear(x, w))
        .within(Nmse(1e-9));
    c.close([floats(&[1, 256]).with(77, NAN), weights(3, 256)], |s, [x, w]| {
        s.rms_norm(x, None, 1e-5).and_then(|x| s.linear(x, w))
    });
}

fn cache_cases(c: &mut Cases, dtype: DType) {
    // Four heads of queries, two of keys and two of values lie side by side in a token's row.
    let fill = |options: RopeOptions| {
        move |s: &mut Session, [qkv, at, slots, keys, values]: [Tensor; 5]| {
            // Once the slots have been checked, the writes come one after the other.
            let first = s.get_rows(keys, slots)?;
            let qkv = s.neg(qkv)?;
            let [q, k, v] = [0..4, 4..6, 6..8].map(|heads| s.slice(qkv, 1, heads));
            let (q, k) = (s.rope(q?, at, options)?, s.rope(k?, at, options)?);
            let (keys, values) = (s.set_rows(keys, slots, k)?, s.set_rows(values, slots, v?)?);
            // An operand must end with the reference's bits, which rotated keys need not have.
            Ok(vec![first, q, keys, values, s.get_rows(keys, slots)?, s.copy_into(keys, values)?])
        }
    };
    // An angle's last bit may round a key the other way.
    let tolerance = Nmse(if dtype == F32 { 1e-11 } else { 1e-6 });
    for (slots, size) in [(&[3][..], 64), (&[4, 0, 4], 18), (&[5, 1], 7), (&[0, 1, 2, 3, 5], 128)] {
        let operands = |qkv: Operand| {
            let cache = || whole(&[6, 2, size], dtype);
            [qkv, ints(&[slots.len(), 1], 0..9000), list(slots), cache(), cache()]
        };
        let (qkv, options) =
            (floats(&[slots.len(), 8, size]), RopeOptions::default().dims(size / 2 * 2));
        c.close(operands(qkv.clone()), fill(options)).within(tolerance);
        let partly = options.dims(4).pairing(Pairing::Adjacent);
        c.close(operands(qkv.clone().with(7 * size, NAN)), fill(partly)).within(tolerance);
        // A chain takes in the cast of the keys, and the values have their type already.
        c.exact(operands(qkv.clone()), move |s, [qkv, _, slots, keys, values]| {
            let (first, all) = (s.get_rows(keys, slots)?, s.cast(qkv, dtype)?);
            let k = s.slice(qkv, 1, 4..6).and_then(|k| s.scale(k, 1.5))?;
            let v = s.slice(all, 1, 6..8)?;
            Ok(vec![all, first, s.set_rows(keys, slots, k)?, s.set_rows(values, slots, v)?])
        });
        for head in [5, 7].into_iter().filter(|_| dtype == F16) {
            c.close(operands(qkv.clone().with(head * size, 1e6)), fill(options))
                .fails(ErrorKind::DType, "float16");
        }
    }
}

fn attention_cases(c: &mut Cases, dtype: DType) {
    let options = AttentionOptions::default().causal(true);
    let heads = |keys, size| {
        let cache = floats(&[2, 1, keys, size]).of(dtype);
        [floats(&[2, 3, 1, size]), cache.clone(), cache]
    };
    let plain = move |s: &mut Session, [q, k, v]: [Tensor; 3]| s.attention(q, k, v, options);
    for [keys, size] in [[0, 8], [1, 8], [37, 64], [19, 96], [700, 64], [5000, 8], [300, 256]] {
        c.close(heads(keys, size), plain);
    }
    for form in Form::WRITABLE {
        c.close(heads(37, 8).map(|x| x.laid(form)), plain);
    }
    let [q, k, v] = heads(37, 8);
    c.close([q.clone().with(9, NAN), k.clone().with(37 * 8, NAN), v.clone()], plain);
    c.close([q.clone(), k.clone(), v.clone().with(20, NAN)], plain);
    let spoil = |x: Operand| x.map(|index, x| if index / 8 % 37 % 3 == 1 { NAN } else { x });
    let hides = mask(&[3, 1, 37]).map(|index, x| if index % 37 % 3 == 1 { -INF } else { x });
    c.close([q, spoil(k), spoil(v), hides], move |s, [q, k, v, m]| {
        s.attention(q, k, v, options.mask(m))
    });

    // No sequence has page 1.
    let cache = floats(&[1, 640, 8]).map(|index, x| if index / 8 / 64 == 1 { NAN } else { x });
    let pages = cycle(&[2, 20], &[9, 0, 3, 4, 8, 2, 7, 5, 6]);
    for (lengths, window) in [([570, 70], None), ([0, 1280], None), ([1100, 64], Some(600))] {
        let [q, cache] = [floats(&[2, 3, 1, 8]), cache.clone().of(dtype)];
        let operands = [q, cache.clone(), cache, pages.clone().of(I32), list(&lengths)];
        c.close(operands, move |s, [q, k, v, table, length]| {
            s.attention(q, k, v, options.window(window).pages(table).length(length))
        })
        .note((lengths, window));
    }
}

/// Several queries over a float16 cache.
fn prefill_cases(c: &mut Cases) {
    let heads = |[queries, keys, size]: [usize; 3]| {
        let cache = floats(&[2, keys, size]).of(F16);
        [floats(&[4, queries, size]), cache.clone(), cache]
    };
    let causal = AttentionOptions::default().causal(true);
    for options in [AttentionOptions::default(), causal, causal.window(9)] {
        let mut add = |qkv| {
            c.close(qkv, move |s, [q, k, v]| s.attention(q, k, v, options)).note(options);
        };
        let all = [[2, 0, 8], [3, 19, 64], [13, 37, 8], [35, 20, 24], [5, 9, 128], [41, 150, 96]];
        all.into_iter().for_each(|sizes| add(heads(sizes)));
        let [q, k, v] = heads([13, 37, 8]);
        // Each must reach only the queries that see it.
        add([q.clone(), k.clone().with(30 * 8, NAN), v.clone().with(70 * 8, NAN)]);
        add([q.clone().with(9, NAN), k.clone(), v.clone().with(30 * 8, INF)]);
        // Queries that float16 cannot hold.
        let first_is = |value| move |at: usize, x| if at.is_multiple_of(8) { value } else { x };
        for huge in [1e5, 1e15] {
            add([q.clone().map(first_is(huge)), k.clone().map(first_is(0.0)), v.clone()]);
        }
        add([q.map(|_, x| x * 1e-9), k.map(|_, x| x * 1e4), v]);
    }
    let ([q, k, v], hides) = (heads([13, 37, 8]), mask(&[4, 13, 37]));
    c.close([q, k, v, hides], move |s, [q, k, v, m]| s.attention(q, k, v, causal.mask(m)));
    let [q, k, v] = heads([37, 37, 8]);
    c.close([q, k, v, list(&[5, 20])], move |s, [q, k, v, n]| {
        s.attention(q, k, v, causal.sequences(n))
    });
    // Enough queries for a large device, over pages.
    let [q, k, v] = heads([540, 640, 8]);
    c.close(
        [q, k, v, list(&[9, 0, 3, 4, 8, 2, 7, 5, 6]), list(&[570])],
        move |s, [q, k, v, table, n]| s.attention(q, k, v, causal.pages(table).length(n)),
    );
}
