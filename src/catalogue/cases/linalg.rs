//! Matrix products, and the ops that can be fused to them.

use super::elementwise::{binary, unary};
use super::*;
use crate::backend::{Binary, Unary};

/// `[m, k, n]`: part tiles, several blocks along each axis, enough work for threads, and nothing.
const SIZES: [[usize; 3]; 17] = [
    [1, 1, 1],
    [1, 67, 131],
    [2, 33, 300],
    [3, 1, 17],
    [5, 19, 1],
    [6, 16, 32],
    [7, 17, 33],
    [13, 64, 47],
    [1, 1100, 531],
    [2, 2051, 70],
    [9, 1031, 67],
    [101, 67, 131],
    [403, 35, 19],
    [0, 5, 3],
    [3, 5, 0],
    [3, 0, 37],
    [1 << 40, 0, 0],
];

pub fn cases(c: &mut Cases) {
    plain_cases(c);
    batch_cases(c);
    epilogue_cases(c);
}

/// Both `a [.., m, k]` times `[.., k, n]`, and times the transpose of `[.., n, k]`.
#[track_caller]
fn products(c: &mut Cases, a: Operand, [k, n]: [usize; 2], b: impl Fn(&[usize]) -> Operand) {
    c.close([a.clone(), b(&[k, n])], |s, [a, b]| s.matmul(a, b)).note("matmul");
    c.close([a, b(&[n, k])], |s, [a, b]| s.linear(a, b)).note("linear");
}

fn plain_cases(c: &mut Cases) {
    for [m, k, n] in SIZES {
        for (dtype, form) in
            [(F32, Form::Whole), (F32, Form::Offset), (F16, Form::Whole), (BF16, Form::Offset)]
        {
            products(c, floats(&[m, k]), [k, n], |shape| floats(shape).of(dtype).laid(form));
        }
    }
    for m in 1..=14 {
        products(c, floats(&[m, 21]), [21, 45], floats);
    }
    // Long aligned rows, and values far beyond float16's range, one row after another.
    for dtype in [F32, F16, BF16] {
        for m in [1, 2] {
            c.close([floats(&[m, 584]), floats(&[41 / m, 584]).of(dtype)], |s, [a, b]| {
                s.linear(a, b)
            });
            c.close([floats(&[m, 4616]), floats(&[3, 4616]).of(dtype)], |s, [a, b]| s.linear(a, b));
        }
        // A huge value under a weight of zero must not hide its neighbours.
        for huge in [1e7, 1e13, -1e30] {
            let b = floats(&[41, 37]).map(|index, x| if index % 37 == 0 { 0.0 } else { x });
            c.close([floats(&[13, 37]).with(74, huge), b.of(dtype)], |s, [a, b]| s.linear(a, b));
        }
        products(c, floats(&[17, 8]), [8, 523], |shape| floats(shape).of(dtype));
        for scale in [1e-30, 1e6, 1e35] {
            let a = floats(&[13, 37]).map(move |index, x| x * scale * (1 + index / 37) as f64);
            products(c, a, [37, 41], |shape| floats(shape).of(dtype));
        }
    }
    for n in LENGTHS {
        products(c, floats(&[7, n]), [n, n], floats);
    }
    for m in [1, 13] {
        for (form, dtype) in
            Form::views().flat_map(|form| [F32, F16, BF16].map(|dtype| (form, dtype)))
        {
            products(c, floats(&[m, 37]).of(dtype).laid(form), [37, 41], floats);
            products(c, floats(&[m, 37]), [37, 41], |shape| floats(shape).of(dtype).laid(form));
        }
        for dtype in HALVES {
            products(c, floats(&[m, 37]).of(dtype), [37, 41], |shape| floats(shape).of(dtype));
            products(c, floats(&[m, 64]).of(dtype), [64, 48], |shape| floats(shape).of(dtype));
        }
        products(c, floats(&[m, 37]).spoilt(101), [37, 41], floats);
        for dtype in [F32, F16, BF16] {
            products(c, floats(&[m, 37]), [37, 41], |shape| floats(shape).of(dtype).spoilt(211));
        }
        products(c, whole(&[m, 37], F32).with(5, 0), [37, 41], |shape| floats(shape).spoilt(211));
    }
    let transposed = floats(&[101, 1031]).of(F16).laid(Form::Transposed);
    products(c, transposed, [1031, 35], |shape| floats(shape).laid(Form::Stepped));

    // One leaf in two roles, which no single packing suits.
    c.close([floats(&[37, 37])], |s, [x]| s.matmul(x, x));
    c.close([floats(&[5, 37]), floats(&[37, 37])], |s, [x, w]| {
        Ok((s.matmul(x, w)?, s.linear(x, w)?))
    });
    c.close([floats(&[5, 37]), floats(&[41, 37])], |s, [x, w]| {
        s.transpose(w, 0, 1).and_then(|transposed| Ok((s.matmul(x, transposed)?, s.linear(x, w)?)))
    });
}

fn batch_cases(c: &mut Cases) {
    let batches: [(&[usize], &[usize]); 9] = [
        (&[3], &[3]),
        (&[3], &[]),
        (&[], &[3]),
        (&[2, 3], &[1, 1]),
        (&[2, 1], &[3]),
        (&[2, 3], &[2, 1]),
        (&[2, 1, 2, 1], &[2, 1, 3]),
        (&[0], &[1]),
        (&[1 << 30, 0], &[]),
    ];
    for (left, right) in batches {
        for m in [1, 7] {
            products(c, floats(&[left, &[m, 19]].concat()), [19, 35], |b| {
                floats(&[right, b].concat())
            });
        }
    }
    for form in Form::views().chain([Form::Repeated(2)]) {
        let a = floats(&[2, 3, 7, 19]).laid(form);
        products(c, a.clone(), [19, 35], floats);
        products(c, a, [19, 35], |b| floats(&[&[3], b].concat()).of(F16).laid(form));
    }
    products(c, floats(&[6, 67, 33]), [33, 67], |b| floats(&[&[6], b].concat()));
    products(c, floats(&[700, 3, 17]), [17, 9], |b| floats(&[&[700], b].concat()));
    products(c, floats(&[2, 3, 0]), [0, 5], |b| floats(&[&[2], b].concat()));

    // Vectors.
    products(c, floats(&[19]), [19, 35], floats);
    products(c, floats(&[19]).laid(Form::Stepped), [19, 35], |b| floats(&[&[2, 3], b].concat()));
    for left in [&[67][..], &[5, 67], &[2, 3, 5, 67], &[4001, 67]] {
        products(c, floats(left), [67, 1], |_| floats(&[67]));
        products(c, floats(left), [67, 1], |_| floats(&[67]).of(BF16).laid(Form::Stepped));
    }
}

fn epilogue_cases(c: &mut Cases) {
    // Whole numbers make the product exact, so the ops after it see the same ties and zeros.
    let small = |shape: &[usize]| whole(shape, F32).map(|_, x| x / 8.0);
    for m in [1, 7] {
        let [x, w] = [small(&[m, 19]), small(&[37, 19])];
        for &op in Unary::ALL {
            let apply = move |s: &mut Session, [x, w]: [Tensor; 2]| {
                s.linear(x, w).and_then(|y| unary(s, op, y))
            };
            c.close([x.clone(), w.clone()], apply).within(Each(1e-6)).note(op);
            c.close([x.clone(), w.clone().spoilt(97)], apply).within(Each(1e-6)).note(op);
        }
        for (&op, swapped) in Binary::ALL.iter().flat_map(|op| [(op, false), (op, true)]) {
            for other in [&[][..], &[37], &[m, 37], &[m, 1]] {
                let operands = [x.clone(), w.clone(), small(other).spoilt(11)];
                let case = c.close(operands, move |s, [x, w, other]| {
                    let y = s.linear(x, w)?;
                    if swapped { binary(s, op, other, y) } else { binary(s, op, y, other) }
                });
                case.within(Each(1e-37)).note((op, swapped));
            }
        }
    }

    // More stages than one step takes, with one of them pinned, over every way to find a tile.
    let sizes: [(&[usize], &[usize]); 10] = [
        (&[1, 9001], &[1, 9001]),
        (&[211, 1031], &[1, 1031]),
        (&[2, 3, 7, 67], &[3, 1, 67]),
        (&[1, 1100], &[300, 1100]),
        (&[9, 1031], &[67, 1031]),
        (&[101, 67], &[131, 67]),
        (&[3, 0], &[37, 0]),
        (&[2, 3, 7, 19], &[35, 19]),
        (&[2, 3, 7, 19], &[3, 35, 19]),
        (&[6, 67, 33], &[6, 67, 33]),
    ];
    for (x, w) in sizes {
        let n = w[w.len() - 2];
        let residual = [&x[..x.len() - 1], &[n]].concat();
        for (dtype, form) in [(F32, Form::Whole), (F32, Form::Offset), (F16, Form::Whole)] {
            let operands =
                [floats(x), floats(w).of(dtype).laid(form), floats(&[n]), floats(&residual)];
            c.close(operands, |s, [x, w, bias, residual]| {
                let pre = s.linear(x, w).and_then(|y| s.add(y, bias))?;
                s.set_output(pre)?;
                let hidden = s.gelu(pre).and_then(|y| s.scale(y, 0.5))?;
                Ok((s.sub(residual, hidden).and_then(|y| s.relu(y))?, pre))
            });
        }
    }
    c.close([floats(&[5, 19]), floats(&[19]), floats(&[5])], |s, [a, v, bias]| {
        s.matmul(a, v).and_then(|y| s.add(y, bias))
    });
    c.close([floats(&[19]), floats(&[3, 19, 5]), floats(&[3, 5])], |s, [v, b, other]| {
        s.matmul(v, b).and_then(|y| s.mul(y, other))
    });
    c.close([floats(&[2, 5, 19]), floats(&[19]), floats(&[5])], |s, [a, v, bias]| {
        s.matmul(a, v).and_then(|y| s.add(y, bias))
    });
}
