//! The cases whose gradients are checked, with respect to each float32 operand.

use super::N;
use crate::backend::{Binary, Op, Real, Unary};
use crate::catalogue::case::Cases;
use crate::catalogue::cases::elementwise::{binary, unary};
use crate::catalogue::operand::{Operand, between, floats, ints, list};
use crate::{
    AttentionOptions, ConvOptions, CrossEntropyOptions, DType, Interpolation, LossReduction,
    Padding, Pairing, RopeOptions, Session, SoftmaxOptions, Tensor,
};

pub fn cases(c: &mut Cases) {
    for family in [
        elementwise,
        linalg,
        reduce,
        norm,
        attention,
        indexing,
        shape,
        conv,
        loss,
        composed,
        second,
    ] {
        family(c);
    }
}

/// Values that are far from 0 and from each other, so that no step crosses a kink.
fn apart(shape: &[usize], shift: f64) -> Operand {
    floats(shape).map(move |index, _| ((index * 37 % 101) as f64 - 50.5 + shift) / 25.0)
}

fn positive(shape: &[usize]) -> Operand {
    between(shape, 0.5..2.0)
}

fn elementwise(c: &mut Cases) {
    for &op in Unary::ALL.iter().filter(|op| !op.is_derivative()) {
        let x = match op {
            Unary::Log | Unary::Log2 | Unary::Log10 | Unary::Log1p => positive(&[N, 7]),
            Unary::Sqrt | Unary::Rsqrt => positive(&[N, 7]),
            Unary::Round => apart(&[N, 7], 0.5),
            _ => apart(&[N, 7], 0.0),
        };
        c.close([x], move |s, [x]| unary(s, op, x)).note(op);
    }
    let pairs: [[&[usize]; 2]; 5] = [
        [&[N, 4], &[N, 4]],
        [&[], &[N, 4]],
        [&[2, N, 4], &[4]],
        [&[N, 1], &[1, 4]],
        [&[N], &[N, N]],
    ];
    for &op in Binary::ALL.iter().filter(|op| !op.compares()) {
        for [a, b] in pairs {
            let operands = match op {
                Binary::Div | Binary::Pow => [positive(a), positive(b)],
                _ => [apart(a, 0.0), apart(b, 10.5)],
            };
            c.close(operands, move |s, [a, b]| binary(s, op, a, b)).note(op);
        }
    }
    c.close([floats(&[N, 4])], |s, [x]| s.scalar(3.0).and_then(|three| s.pow(x, three)));
    c.close([floats(&[N, 4]), ints(&[4], 1..5)], |s, [x, n]| s.div(x, n));
    c.close([floats(&[N, 4])], |s, [x]| s.mul(x, x).and_then(|square| s.sub(square, x)));
    c.close([ints(&[N, 1], 0..2), floats(&[4]), floats(&[N, 4])], |s, [c, a, b]| s.select(c, a, b));
    c.close([floats(&[N, 7]), list(&[1, 2, 4, 8])], |s, [x, key]| {
        s.apply(Op::Dropout(Real::new(0.4)), [x, key])
    });
}

fn linalg(c: &mut Cases) {
    let lefts: [&[usize]; 5] = [&[4], &[N, 4], &[2, N, 4], &[N, 2, 5, 4], &[1, N, 4]];
    for a in lefts {
        for b in [&[4][..], &[4, 4], &[2, 4, 4], &[N, 1, 4, 4]] {
            c.close([floats(a), floats(b)], |s, [a, b]| s.matmul(a, b));
            c.close([floats(a), floats(b)], |s, [a, b]| s.linear(a, b));
        }
    }
    c.close([floats(&[N, 4]), floats(&[4, 5])], |s, [a, b]| s.matmul(a, b));
    c.close([floats(&[N, 2, 4]), floats(&[5, 4])], |s, [a, b]| {
        s.transpose(a, 0, 1).and_then(|a| s.linear(a, b))
    });
    c.close([floats(&[N, 4])], |s, [x]| s.linear(x, x));
    c.close([floats(&[N, 4]), floats(&[5, 4]).of(DType::F16)], |s, [x, w]| s.linear(x, w));
}

fn reduce(c: &mut Cases) {
    for reduce in [Session::sum, Session::mean, Session::max] {
        for axes in [&[][..], &[0], &[1], &[-1], &[0, 2]] {
            for keep in [false, true] {
                let x = apart(&[2, N, 4], 0.0);
                c.close([x], move |s, [x]| reduce(s, x, axes, keep)).note((axes, keep));
            }
        }
        c.close([floats(&[])], move |s, [x]| reduce(s, x, &[], false));
    }
    c.close([apart(&[N, 7], 0.0)], |s, [x]| Ok(s.top_k(x, 2)?.0));
    c.close([floats(&[N, 4]), floats(&[5])], |s, both| s.global_norm(&both));
}

fn norm(c: &mut Cases) {
    for log in [false, true] {
        let along = if log { Session::log_softmax } else { Session::softmax };
        (0..2).for_each(|axis| _ = c.close([floats(&[N, 5])], move |s, [x]| along(s, x, axis)));
        for mask in [floats(&[5]), floats(&[2, 1, 5]), list(&[1, 0, 1, 1, 0])] {
            c.close([floats(&[2, N, 5]), mask], move |s, [x, mask]| {
                s.softmax_with(x, SoftmaxOptions::default().scale(0.7).mask(mask).log(log))
            });
        }
    }
    for (x, factor) in [(&[2, N, 5][..], &[5][..]), (&[5], &[1, 5]), (&[N, 5], &[1, 5])] {
        let [x, factor] = [x, factor].map(floats);
        c.close([x.clone()], |s, [x]| s.layer_norm(x, None, None, 1e-5));
        c.close([x.clone()], |s, [x]| s.rms_norm(x, None, 0.1));
        c.close([x.clone(), factor.clone()], |s, [x, bias]| s.layer_norm(x, None, bias, 0.1));
        c.close([x.clone(), factor.clone()], |s, [x, weight]| s.rms_norm(x, weight, 1e-6));
        c.close([x, factor.clone(), factor], |s, [x, w, b]| s.layer_norm(x, w, b, 1e-5));
    }
}

fn attention(c: &mut Cases) {
    for past in [None, Some(0)] {
        c.close([floats(&[2, N, 7])], move |s, [x]| s.causal_mask(x, past));
    }
    for pairing in [Pairing::Halves, Pairing::Adjacent] {
        let factors = list(&[1, 4]);
        c.close([floats(&[2, N, 6]), ints(&[N], 0..50), factors], move |s, [x, at, factors]| {
            let options = RopeOptions::default().pairing(pairing).dims(4).base(100.0).scale(0.5);
            s.cast(factors, DType::F32).and_then(|by| s.rope(x, at, options.factors(by)))
        });
    }
    let heads: [[&[usize]; 2]; 5] =
        [[&[], &[]], [&[4], &[2]], [&[2], &[]], [&[N, 2], &[1, 2]], [&[2, 2], &[2, 1]]];
    for (causal, [own, shared]) in [false, true].into_iter().flat_map(|c| heads.map(|h| (c, h))) {
        let options = AttentionOptions::default().causal(causal);
        let [q, k, v] = [(own, [N, 4]), (shared, [5, 4]), (shared, [5, 2])]
            .map(|(heads, rows)| floats(&[heads, &rows].concat()));
        c.close([q.clone(), k.clone(), v.clone()], move |s, [q, k, v]| {
            s.attention(q, k, v, options)
        });
        for mask in [floats(&[N, 5]), list(&[1, 0, 1, 1, 0])] {
            let operands = [q.clone(), k.clone(), v.clone(), mask, list(&[4])];
            c.close(operands, move |s, [q, k, v, mask, length]| {
                s.attention(q, k, v, options.scale(0.8).mask(mask).length(length))
            });
        }
    }
    // Heads that are views of one projection, as a model has them.
    c.close([floats(&[N, 12])], |s, [x]| {
        let heads = s.unflatten(x, -1, &[6, 2]).and_then(|x| s.transpose(x, 0, 1))?;
        let [q, k, v] = [0, 2, 4].map(|first| s.slice(heads, 0, first..first + 2));
        let y = s.attention(q?, k?, v?, AttentionOptions::default().causal(true))?;
        s.transpose(y, 0, 1).and_then(|y| s.flatten(y, 1, 2))
    });
}

/// Each must follow a resize of `N`, as its gradient must.
fn composed(c: &mut Cases) {
    let ops: [fn(&mut Session, Tensor) -> crate::Result<Tensor>; 14] = [
        |s, x| s.cumsum(x, 0),
        |s, x| s.cumprod(x, 0),
        |s, x| s.prod(x, &[0], true),
        |s, x| s.median(x, &[0], false),
        |s, x| s.topk(x, 1, 0, false).map(|both| both.0),
        |s, x| s.flip(x, &[0, 1]),
        |s, x| s.roll(x, &[2], &[0]),
        |s, x| s.repeat(x, &[2, 1]),
        |s, x| s.repeat_interleave(x, 2, &[0]),
        |s, x| s.pad(x, None, &[1, -1, 2, 1], Padding::Constant),
        |s, x| s.pad(x, None, &[2, 1, 1, 2], Padding::Replicate),
        |s, x| s.sum(x, &[1], false).and_then(|vector| s.diag(vector, -1)),
        |s, x| s.einsum("ij,kj->ki", &[x, x]),
        |s, x| s.scalar(0.37).and_then(|by| s.remainder(x, by)),
    ];
    for (which, op) in ops.into_iter().enumerate() {
        c.close([apart(&[N, 4], 0.0)], move |s, [x]| op(s, x)).note(which);
    }
    let positions = ints(&[N, 2], 0..1).map(|index, _| (index % 4) as f64);
    for op in [Session::scatter, Session::scatter_add] {
        let operands = [floats(&[N, 4]), positions.clone(), floats(&[N, 2])];
        c.close(operands, move |s, [x, at, values]| op(s, x, at, values, 1));
    }
    let operands = [floats(&[N, 5]), floats(&[4, 2, 5]), positions, floats(&[4, 2])];
    c.close(operands, |s, [x, weight, experts, bias]| s.routed_linear(x, weight, experts, bias));

    let image = || [floats(&[N, 4, 2, 5]), floats(&[4]), floats(&[4])];
    c.close(image(), |s, [x, w, b]| s.batch_norm(x, None, None, w, b, true, 0.1, 0.1));
    c.close(image(), |s, [x, w, b]| s.group_norm(x, w, b, 2, 0.1));
    c.close([floats(&[N, 2, 2, 5])], |s, [x]| {
        s.interpolate(x, &[4, 2], &[], Interpolation::Linear, false)
    });
    // The second has more channels than pixels.
    for image in [[2, 2, N, 1], [N, 8, 2, 1]] {
        let operands = [floats(&image), floats(&[image[1], 1, 2, 4]), floats(&[2])];
        c.close(operands, |s, [x, w, b]| {
            s.conv_transpose2d(x, w, b, [2, 1], [1, 0], [1, 0], 2, [1, 1])
        });
    }
}

fn indexing(c: &mut Cases) {
    c.close([floats(&[4, 2, 5]), ints(&[N, 2], 0..4)], |s, [table, at]| s.get_rows(table, at));
    c.close([floats(&[N, 4]), ints(&[N, 5], 0..4)], |s, [x, at]| s.take_along(x, at));
    c.close([floats(&[2, 5]), ints(&[N], 0..2), floats(&[N, 5])], |s, [base, at, rows]| {
        s.index_add(base, at, rows)
    });
    // A table that is the output's weight too.
    c.close([floats(&[4, 5]), ints(&[N], 0..4)], |s, [table, at]| {
        s.get_rows(table, at).and_then(|rows| s.linear(rows, table))
    });
}

fn shape(c: &mut Cases) {
    let views: [fn(&mut Session, Tensor) -> crate::Result<Tensor>; 11] = [
        |s, x| s.reshape(x, &[5, -1]),
        |s, x| s.flatten(x, 0, 1),
        |s, x| s.unflatten(x, 0, &[2, 2]),
        |s, x| s.permute(x, &[-1, 0, 1]),
        |s, x| s.transpose(x, 0, -1).and_then(|x| s.reshape(x, &[-1])),
        |s, x| s.slice(x, 1, -1..),
        |s, x| s.slice(x, 0, 1..3),
        |s, x| s.slice(x, 0, 2..2),
        |s, x| s.slice_by(x, -1, -4.., 2),
        |s, x| s.cast(x, DType::F32),
        |s, x| s.concat(&[x; 8], 1),
    ];
    for (number, view) in views.into_iter().enumerate() {
        c.close([floats(&[4, N, 5])], move |s, [x]| view(s, x)).note(number);
    }
    c.close([floats(&[4, 1])], |s, [x]| s.broadcast_to(x, &[2, 4, 5]));
    c.close([floats(&[2, N]), floats(&[2, 4]), floats(&[2, N])], |s, parts| s.concat(&parts, -1));
}

fn conv(c: &mut Cases) {
    let plane = ConvOptions::default().stride([2, 1]).padding([1, 2]).dilation([1, 2]);
    let line = ConvOptions::default().stride([2]).padding([1]).dilation([2]);
    for (batch, groups) in [(&[][..], 1), (&[N], 2), (&[2, N], 4)] {
        let x = |image: &[usize]| floats(&[batch, &[4], image].concat());
        let operands = [x(&[4, 5]), floats(&[4, 4 / groups, 2, 4]), floats(&[4])];
        c.close(operands, move |s, [x, w, b]| s.conv2d(x, w, b, plane.groups(groups)));
        let operands = [x(&[7]), floats(&[8, 4 / groups, 2]), floats(&[8])];
        c.close(operands, move |s, [x, w, b]| s.conv1d(x, w, b, line.groups(groups)));
    }
    c.close([floats(&[2, N, 4]), floats(&[5, 2, 1, 1])], |s, [x, w]| {
        s.conv2d(x, w, None, ConvOptions::default())
    });
    // With a stride of 1, the image's gradient is a convolution too.
    for groups in [1, 2, 4] {
        let same = ConvOptions::default().padding([1, 0]).dilation([2, 1]).groups(groups);
        let operands = [floats(&[N, 4, 7, 8]), floats(&[8, 4 / groups, 2, 4])];
        c.close(operands, move |s, [x, w]| s.conv2d(x, w, None, same));
        let line = ConvOptions::default().padding([1]).groups(groups);
        let operands = [floats(&[N, 4, 19]), floats(&[4, 4 / groups, 4])];
        c.close(operands, move |s, [x, w]| s.conv1d(x, w, None, line));
    }
    // More filters than positions.
    c.close([floats(&[N, 4, 4, 2]), floats(&[12, 2, 2, 2])], |s, [x, w]| {
        s.conv2d(x, w, None, ConvOptions::default().groups(2))
    });
    c.close([floats(&[N, 2, 4, 5])], move |s, [x]| s.im2col(x, [2, 2], plane));
    for pool in [Session::max_pool2d, Session::avg_pool2d] {
        c.close([apart(&[N, 5, 6], 0.0)], move |s, [x]| pool(s, x, [2, 2], [2, 2], [0, 0]));
        c.close([apart(&[N, 5, 6], 0.0)], move |s, [x]| pool(s, x, [3, 2], [2, 1], [1, 1]));
    }
}

/// Gradients of gradients, which exist where those are made of ops that have one.
fn second(c: &mut Cases) {
    c.close([floats(&[N, 2, 4, 5]), floats(&[4, 2, 2, 2])], |s, [x, w]| {
        let y = s.conv2d(x, w, None, ConvOptions::default())?;
        let loss = s.topk(y, 2, -1, true).and_then(|(best, _)| s.global_norm(&[best]))?;
        s.grad(loss, &[x, w]).and_then(|gradients| s.global_norm(&gradients))
    });
    c.close([floats(&[N, 4]), floats(&[4, 2]), floats(&[2])], |s, [x, w, bias]| {
        let hidden = s.matmul(x, w).and_then(|y| s.add(y, bias))?;
        let joined = s.concat(&[hidden, x], -1).and_then(|y| s.tanh(y))?;
        let loss = s.mean(joined, &[0], false).and_then(|y| s.global_norm(&[y]))?;
        s.grad(loss, &[x, w, bias]).and_then(|gradients| s.global_norm(&gradients))
    });
}

fn loss(c: &mut Cases) {
    for by in [LossReduction::Mean, LossReduction::Sum, LossReduction::None] {
        let options = CrossEntropyOptions::default().reduction(by).ignore_index(1);
        for targets in [ints(&[2, N], 0..5).with(2, 1), between(&[2, N, 5], 0.1..0.5)] {
            c.close([floats(&[2, N, 5]), targets], move |s, [x, t]| s.cross_entropy(x, t, options));
        }
        for loss in [Session::mse_loss, Session::binary_cross_entropy_with_logits] {
            c.close([floats(&[N, 4]), between(&[N, 4], 0.0..1.0)], move |s, [x, t]| {
                loss(s, x, t, by)
            });
        }
    }
}
