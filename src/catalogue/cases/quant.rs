//! Ops on quantized tensors.

use super::*;
use crate::DType::{IQ4_NL, IQ4_XS, Q2_K, Q3_K, Q4_0, Q4_1, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0};
use crate::catalogue::operand::blocks;

const QUANTIZED: [DType; 12] =
    [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, Q2_K, Q3_K, IQ4_NL, IQ4_XS];

/// Offsets cancel most of a sum, which magnifies its rounding.
const SUMS: Tolerance = Nmse(1e-10);

pub fn cases(c: &mut Cases) {
    for dtype in QUANTIZED {
        product_cases(c, dtype);
        moving_cases(c, dtype);
    }
    for dtype in [Q8_0, Q4_K] {
        arrangement_cases(c, dtype);
    }
    for dtype in [Q8_0, Q4_0] {
        quantizing_cases(c, dtype);
    }
    cache_cases(c);
}

/// Keys and values in q8_0, as `[keys, groups, size]`.
fn cache_cases(c: &mut Cases) {
    for (queries, size) in [(1, 32), (1, 64), (37, 64)] {
        let cache = || blocks(&[150, 2, size], Q8_0);
        c.close([floats(&[4, queries, size]), cache(), cache()], |s, [q, k, v]| {
            let (k, v) = (s.transpose(k, 0, 1)?, s.transpose(v, 0, 1)?);
            s.attention(q, k, v, crate::AttentionOptions::default().causal(true))
        });
    }
    let operands =
        [blocks(&[150, 2, 64], Q8_0), ints(&[2, 3], 0..150), blocks(&[2, 3, 2, 64], Q8_0)];
    c.exact(operands, |s, [cache, at, rows]| {
        s.set_rows(cache, at, rows).and_then(|all| s.cast(all, F32))
    });
}

/// Activations that eight bits hold exactly, with another scale in each strip.
pub(super) fn held(shape: &[usize]) -> Operand {
    ints(shape, -127..128).of(F32).map(|index, level| {
        let level = if index % 32 == index / 32 % 32 { 127f64.copysign(level) } else { level };
        level / f64::from(128 << (index / 32 % 3))
    })
}

fn product_cases(c: &mut Cases, dtype: DType) {
    let block = dtype.block_len();
    let few = [[1, block, 1], [1, 768, 200], [2, 512, 32], [7, 3 * block, 41], [1, 2304, 3]];
    for [m, k, n] in
        few.into_iter().chain([[9, block, 300], [10, 512, 9], [67, 256, 70], [1, 9216, 5]])
    {
        let w = blocks(&[n, k], dtype);
        c.close([held(&[m, k]), w.clone()], |s, [x, w]| s.linear(x, w)).within(SUMS);
        c.close([floats(&[m, n]), w], |s, [g, w]| s.matmul(g, w));
    }
    let w = || blocks(&[45, 512], dtype);
    c.close([floats(&[5, 512]), w()], |s, [x, w]| s.linear(x, w)).within(Nmse(1e-4));
    // A slice is never packed.
    c.close([held(&[5, 256]), w(), floats(&[3, 40])], |s, [x, w, g]| {
        let w = s.slice(w, 0, 2..42).and_then(|rows| s.slice(rows, 1, 256..))?;
        Ok((s.linear(x, w)?, s.matmul(g, w)?))
    })
    .within(SUMS);
    c.close([held(&[3, 512]), w(), floats(&[2, 45])], |s, [x, w, g]| {
        Ok((s.linear(x, w)?, s.matmul(g, w)?))
    })
    .within(SUMS)
    .note("one weight both ways");
}

fn arrangement_cases(c: &mut Cases, dtype: DType) {
    let shapes: [[&[usize]; 2]; 11] = [
        [&[256], &[256]],
        [&[5, 256], &[256]],
        [&[2, 3, 256], &[33, 256]],
        [&[3, 2, 256], &[3, 64, 256]],
        [&[2, 256], &[3, 33, 256]],
        [&[2, 1, 3, 256], &[3, 32, 256]],
        [&[403, 256], &[9, 256]],
        [&[0, 256], &[3, 256]],
        [&[3, 256], &[0, 256]],
        [&[3, 0], &[37, 0]],
        [&[2, 3, 0], &[2, 37, 0]],
    ];
    for [x, w] in shapes {
        c.close([held(x), blocks(w, dtype)], |s, [x, w]| s.linear(x, w)).within(SUMS);
        let mut g = x.to_vec();
        g[x.len() - 1] = w[w.len().saturating_sub(2)];
        c.close([held(&g), blocks(w, dtype)], |s, [g, w]| s.matmul(g, w)).within(SUMS);
    }
    let w = || blocks(&[41, 256], dtype);
    for form in Form::WRITABLE {
        c.close([held(&[5, 256]).of(F16).laid(form), w()], |s, [x, w]| s.linear(x, w)).within(SUMS);
    }
    c.close([held(&[1, 256]), w(), held(&[1, 41])], |s, [x, w, g]| {
        let w = s.broadcast_to(w, &[2, 41, 256])?;
        Ok((s.linear(x, w)?, s.matmul(g, w)?))
    })
    .within(SUMS)
    .note("one row by repeated weights");
    c.close([held(&[6, 256]).with(300, NAN), w()], |s, [x, w]| s.linear(x, w)).within(SUMS);
    c.exact([cycle(&[2, 256], &[0.0]), blocks(&[8, 256], dtype)], |s, [x, w]| s.linear(x, w))
        .within(Equal);

    for m in [1, 7] {
        for (transposed, [k, n]) in [(true, [256, 41]), (false, [41, 256])] {
            let operands = [held(&[m, k]), w(), floats(&[n]), floats(&[m, n])];
            c.close(operands, move |s, [x, w, bias, residual]| {
                let product = if transposed { s.linear(x, w) } else { s.matmul(x, w) }?;
                let pre = s.add(product, bias)?;
                let gated = s.silu(pre).and_then(|active| s.mul(active, residual))?;
                Ok((s.add(gated, residual)?, pre))
            })
            .within(SUMS);
        }
    }
    // Whatever has no kernel for blocks gets floats.
    c.close([w(), floats(&[256, 3])], |s, [w, b]| s.matmul(w, b));
    c.close([w(), floats(&[256])], |s, [w, b]| s.add(w, b));
    c.exact([w(), w()], |s, [a, b]| s.concat(&[a, b], 0));
    c.exact([w()], |s, [w]| s.cast(w, F16));
    c.exact([blocks(&[256], dtype), list(&[255, 3])], |s, [w, at]| s.get_rows(w, at));
    c.exact([floats(&[41, 256]), w()], |s, [target, w]| s.copy_into(target, w));
}

fn moving_cases(c: &mut Cases, dtype: DType) {
    for shape in [&[256][..], &[70, 512], &[0, 256], &[3, 0]] {
        c.exact([blocks(shape, dtype)], |s, [x]| s.cast(x, F32));
    }
    c.exact([blocks(&[5, 2, 256], dtype), ints(&[2, 3], 0..5)], |s, [x, at]| s.get_rows(x, at));
    c.exact([blocks(&[3, 5, 512], dtype), list(&[4, 0])], |s, [x, at]| {
        let view = s.transpose(x, 0, 1).and_then(|x| s.slice(x, 2, 256..))?;
        Ok((s.get_rows(view, at)?, s.reshape(view, &[-1, 256])?))
    });
    // A table that a product has packed.
    c.close([blocks(&[70, 256], dtype), ints(&[9], 0..70), held(&[256])], |s, [table, at, x]| {
        Ok((s.get_rows(table, at)?, s.linear(x, table)?))
    })
    .within(SUMS);
}

fn quantizing_cases(c: &mut Cases, dtype: DType) {
    for x in [floats(&[331, 128]), floats(&[3, 64]).of(BF16).laid(Form::Stepped), floats(&[0, 32])]
    {
        c.exact([x], move |s, [x]| s.cast(x, dtype));
    }
    c.exact([blocks(&[3, 256], Q6_K)], move |s, [x]| s.cast(x, dtype));
    for value in [NAN, INF, -1e7] {
        c.exact([floats(&[3, 64]).with(70, value)], move |s, [x]| s.cast(x, dtype))
            .fails(ErrorKind::DType, "cannot hold");
    }
}
