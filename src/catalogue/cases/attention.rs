//! Attention, causal masks and rotary embeddings.

use super::norm::mask;
use super::*;
use crate::backend::{Attention, Op};
use crate::{AttentionOptions, Pairing, RopeOptions};

pub fn cases(c: &mut Cases) {
    causal_mask_cases(c);
    rope_cases(c, Pairing::Halves);
    rope_cases(c, Pairing::Adjacent);
    for causal in [false, true] {
        let options = AttentionOptions::default().causal(causal);
        plain_cases(c, options);
        mask_cases(c, options);
        length_cases(c, options);
        degenerate_cases(c, options);
        window_cases(c, options);
        packed_cases(c, options);
        paged_cases(c, options);
        c.backward(3, |c| {
            plain_cases(c, options);
            length_cases(c, options);
            mask_cases(c, options);
            part_cases(c, options);
            window_cases(c, options);
        });
        gradient_cases(c, causal);
    }
}

fn causal_mask_cases(c: &mut Cases) {
    for past in [None, Some(0), Some(3), Some(usize::MAX)] {
        let mut add = |x| _ = c.exact([x], move |s, [x]| s.causal_mask(x, past)).note(past);
        let shapes = [&[1, 1][..], &[19, 19], &[2, 3, 5, 37], &[2, 19, 5], &[3, 257, 263]];
        shapes.iter().chain(&EMPTY).for_each(|shape| add(floats(shape).spoilt(5)));
        Form::views().for_each(|form| add(floats(&[2, 5, 19]).of(F16).laid(form)));
    }
}

fn rope_cases(c: &mut Cases, pairing: Pairing) {
    let options = RopeOptions::default().pairing(pairing);
    let mut add = |x, positions, options: RopeOptions| {
        c.close([x, positions], move |s, [x, at]| s.rope(x, at, options)).note(options);
    };
    let near = |shape: &[usize]| ints(shape, 0..50);
    LENGTHS.iter().for_each(|&pairs| add(floats(&[3, 2 * pairs]), near(&[3]), options));
    for positions in [&[][..], &[5], &[3, 1], &[2, 1, 1], &[2, 1, 5], &[2, 3, 5]] {
        add(floats(&[2, 3, 5, 38]), near(positions), options);
    }
    for dims in [0, 2, 16, 36] {
        add(floats(&[3, 5, 37]).spoilt(41), near(&[5]), options.dims(dims));
    }
    Form::views()
        .for_each(|form| add(floats(&[3, 5, 38]).laid(form), near(&[5]).laid(form), options));
    HALVES.iter().for_each(|&dtype| add(floats(&[38]).of(dtype), near(&[]), options));
    add(floats(&[5, 64]), near(&[5]), options.base(500_000.0).scale(0.25));
    add(floats(&[5, 64]), ints(&[5], -50..0), options.base(0.5));
    // An angle in float32 would be out by a hundredth of a radian.
    add(floats(&[5, 128]), ints(&[5], 100_000..131_072), options);
    add(floats(&[8, 331, 64]), ints(&[331], 0..2048), options);
    add(floats(&[331, 8, 64]), ints(&[331, 1], 0..2048), options);
    add(floats(&[2, 1200]), near(&[2]), options);
    EMPTY.iter().for_each(|shape| add(floats(shape), near(&[]), options.dims(0)));

    for (dims, dtype) in [(38, F32), (10, F16)] {
        let operands = [floats(&[3, 5, 38]), near(&[5]), between(&[dims / 2], 1.0..8.0).of(dtype)];
        c.close(operands, move |s, [x, at, f]| s.rope(x, at, options.dims(dims).factors(f)))
            .note(pairing);
    }
}

/// `q`, `k` and `v` for a batch of 2, with 4 heads of 19 in 2 groups, and values of 21.
fn heads(queries: usize, keys: usize) -> [Operand; 3] {
    [[2, 4, queries, 19], [2, 2, keys, 19], [2, 2, keys, 21]].map(|shape| floats(&shape))
}

/// `x [.., keys, width]`, with NaN and infinities in the rows that `hidden` picks by number.
fn spoil_rows(x: Operand, width: usize, hidden: impl Fn(usize) -> bool + 'static) -> Operand {
    x.map(move |index, x| if hidden(index / width) { [NAN, INF, -INF][index % 3] } else { x })
}

fn plain_cases(c: &mut Cases, options: AttentionOptions) {
    let mut add =
        |qkv| _ = c.close(qkv, move |s, [q, k, v]| s.attention(q, k, v, options)).note(options);
    let shapes: [[&[usize]; 3]; 18] = [
        [&[5, 19], &[7, 19], &[7, 3]],
        [&[3, 5, 19], &[7, 19], &[7, 19]],
        [&[3, 5, 19], &[3, 7, 19], &[3, 7, 19]],
        [&[2, 6, 5, 16], &[2, 1, 7, 16], &[2, 1, 7, 16]],
        [&[2, 6, 5, 16], &[3, 7, 16], &[3, 7, 16]],
        [&[2, 3, 4, 5, 8], &[2, 1, 2, 7, 8], &[2, 1, 2, 7, 9]],
        [&[2, 131, 64], &[2, 131, 64], &[2, 131, 64]],
        [&[2, 70, 24], &[1, 531, 24], &[1, 531, 24]],
        [&[8, 1, 64], &[2, 1031, 64], &[2, 1031, 64]],
        [&[1, 128], &[4099, 128], &[4099, 128]],
        [&[9, 300], &[11, 300], &[11, 270]],
        [&[2, 5, 19], &[2, 0, 19], &[2, 0, 7]],
        [&[2, 0, 19], &[2, 7, 19], &[2, 7, 7]],
        [&[2, 5, 19], &[2, 7, 19], &[2, 7, 0]],
        [&[2, 5, 0], &[2, 7, 0], &[2, 7, 3]],
        [&[0, 5, 19], &[1, 7, 19], &[1, 7, 3]],
        [&[0, 5, 19], &[0, 7, 19], &[0, 7, 3]],
        [&[1 << 40, 1, 0], &[1, 0, 0], &[1, 0, 0]],
    ];
    shapes.iter().for_each(|shapes| add(shapes.map(floats)));
    for n in LENGTHS {
        add(heads(1, n));
        add(heads(n, 17));
        add([[9, n], [11, n], [11, n]].map(|shape| floats(&shape)));
    }
    for queries in [1, 13] {
        let [q, k, v] = heads(queries, 37);
        Form::WRITABLE.iter().for_each(|&form| add(heads(queries, 37).map(|x| x.laid(form))));
        for (form, [a, b]) in [
            (Form::Whole, [F16, F16]),
            (Form::Sliced, [BF16, BF16]),
            (Form::Transposed, [F16, BF16]),
            (Form::Whole, [F32, F16]),
        ] {
            add([q.clone().of(b), k.clone().of(a).laid(form), v.clone().of(b).laid(form)]);
        }
        // Each must reach only the results that depend on it.
        add([q.clone().with(20, NAN), k.clone(), v.clone()]);
        add([q.clone(), k.clone().with(30 * 19, NAN), v.clone()]);
        add([q.clone(), k.clone(), v.clone().with(30 * 21 + 4, NAN)]);
        // A key that is seen counts, even where no key has any weight.
        let k = k.map(|index, x| if index % 19 == 0 { 1.0 } else { x });
        add([q.with(0, -INF), k, v.with(4, NAN)]);
    }
    scaled_cases(c, options.scale(0.0), 1e-11);
    scaled_cases(c, options.scale(-0.5), 1e-11);
}

fn scaled_cases(c: &mut Cases, options: AttentionOptions, tolerance: f64) {
    for queries in [1, 13] {
        let case = c.close(heads(queries, 150), move |s, [q, k, v]| s.attention(q, k, v, options));
        case.within(Nmse(tolerance)).note(options);
    }
}

/// Keys that are all alike, or of which one has all the weight. Their gradients cancel to noise.
fn degenerate_cases(c: &mut Cases, options: AttentionOptions) {
    for (queries, back) in [(1, 0), (1, 1), (13, 0), (13, 1)] {
        let qkv = heads(queries, 37).map(|x| x.laid(Form::Repeated(back)));
        c.close(qkv, move |s, [q, k, v]| s.attention(q, k, v, options)).note(options);
    }
    scaled_cases(c, options.scale(30.0), 1e-8);
}

fn mask_cases(c: &mut Cases, options: AttentionOptions) {
    let mut add = |[q, k, v]: [Operand; 3], mask| {
        c.close([q, k, v, mask], move |s, [q, k, v, m]| s.attention(q, k, v, options.mask(m)))
            .note(options);
    };
    for (queries, keys) in [(1, 37), (13, 37), (35, 150)] {
        for leading in [&[][..], &[queries], &[4, 1], &[2, 1, 1], &[2, 4, queries]] {
            add(heads(queries, keys), mask(&[leading, &[keys]].concat()));
        }
        add(heads(queries, keys), ints(&[queries, keys], 0..2));
        add(heads(queries, keys), mask(&[queries, keys]).of(BF16));
        // Padding at both ends, as models write it: hidden, or only made very unlikely.
        for low in [-INF, -1e30, f32::MIN.into()] {
            let padded = move |key, _| if (keys / 2..keys - 5).contains(&key) { 0.0 } else { low };
            add(heads(queries, keys), floats(&[keys]).map(padded));
        }
        // Some queries see nothing, and the rest only the last few keys.
        let late = move |index: usize, x| {
            if index / keys % 3 == 1 || index % keys < keys - 9 { -INF } else { x }
        };
        add(heads(queries, keys), floats(&[4, queries, keys]).map(late));

        let [q, k, v] = heads(queries, keys);
        let hidden = move |row: usize| row % keys % 3 == 1;
        let spoilt =
            [q.clone(), spoil_rows(k.clone(), 19, hidden), spoil_rows(v.clone(), 21, hidden)];
        add(spoilt, cycle(&[keys], &[0.0, -INF, 0.5]));
        add([q, k.with(19, NAN), v.with(5 * 21, NAN)], mask(&[4, queries, keys]));
    }
    Form::views().for_each(|form| add(heads(13, 37), mask(&[4, 13, 37]).laid(form)));
}

fn length_cases(c: &mut Cases, options: AttentionOptions) {
    let limited = move |s: &mut Session, [q, k, v, length]: [Tensor; 4]| {
        s.attention(q, k, v, options.length(length))
    };
    for (queries, dtype) in [(1, F32), (1, F16), (13, F32), (13, BF16)] {
        for used in [[0, 0], [1, 1], [67, 67], [150, 150], [5, 131], [64, 0]] {
            let [q, k, v] = heads(queries, 150);
            let unused = move |row: usize| row % 150 >= used[row / 300] as usize;
            let [k, v] =
                [(k, 19), (v, 21)].map(|(x, width)| spoil_rows(x, width, unused).of(dtype));
            let length = list(&used[..if used[0] == used[1] { 1 } else { 2 }]);
            let operands = [q.clone(), k.clone(), v.clone(), length.clone()];
            c.close(operands, limited).note((used, options));
            let case = c
                .close([q, k, v, mask(&[queries, 150]), length], move |s, [q, k, v, m, n]| {
                    s.attention(q, k, v, options.mask(m).length(n))
                });
            case.note((used, options));
        }
    }
    let [q, kv] = [floats(&[2, 3, 2, 5, 8]), floats(&[3, 1, 37, 8])];
    for shape in [&[][..], &[1, 1, 1, 1], &[3], &[2, 1], &[2, 3]] {
        c.close([q.clone(), kv.clone(), kv.clone(), ints(shape, 0..38)], limited).note(options);
    }
    let [q, kv] = [floats(&[8, 1, 64]), floats(&[2, 1500, 64])];
    c.close([q, kv.clone(), kv, list(&[1031])], limited).note(options);
    for stray in [-1, 38] {
        let [q, k, v] = heads(1, 37);
        c.close([q, k, v, list(&[5, stray])], move |s, [q, k, v, n]| {
            s.cast(n, I32).and_then(|computed| limited(s, [q, k, v, computed]))
        })
        .fails(ErrorKind::Argument, "out of range");
    }
}

fn window_cases(c: &mut Cases, options: AttentionOptions) {
    for (queries, keys, window) in
        [(1, 700, 300), (3, 150, 70), (150, 150, 9), (35, 150, 2), (150, 35, 65)]
    {
        let options = options.window(window);
        let [q, k, v] = heads(queries, keys);
        // Each must reach only the queries that are near it.
        let (k, v) = (k.with(19, NAN), v.with((keys - 1) * 21, NAN));
        c.close([q, k, v], move |s, [q, k, v]| s.attention(q, k, v, options)).note(options);
        let [q, k, v] = heads(queries, keys);
        let operands = [q, k, v, mask(&[queries, keys]), list(&[keys as i32 - 3, 20])];
        c.close(operands, move |s, [q, k, v, m, n]| {
            s.attention(q, k, v, options.mask(m).length(n))
        })
        .note(options);
    }
}

fn packed_cases(c: &mut Cases, options: AttentionOptions) {
    // The last three leave some tokens over, and ask for more than there are.
    let all: [(usize, &[i32]); 6] = [
        (150, &[1, 0, 70, 3, 33, 43]),
        (3, &[2, 1]),
        (70, &[70]),
        (37, &[5, 20]),
        (37, &[]),
        (37, &[30, 30, 30]),
    ];
    for ((tokens, lengths), window) in all.into_iter().flat_map(|own| [(own, None), (own, Some(4))])
    {
        let ([q, k, v], options) = (heads(tokens, tokens), options.window(window));
        let operands = [q.clone(), k.clone().with(0, NAN), v.clone().with(0, NAN), list(lengths)];
        c.close(operands, move |s, [q, k, v, n]| s.attention(q, k, v, options.sequences(n)))
            .note((lengths, options));
        c.close([q, k, v, mask(&[4, 70, 70]), list(lengths)], move |s, [q, k, v, m, n]| {
            s.attention(q, k, v, options.mask(m).sequences(n))
        })
        .note((lengths, options));
    }
    let [q, k, v] = heads(37, 37);
    c.close([q, k, v, mask(&[9, 9]), list(&[9, 10])], move |s, [q, k, v, m, n]| {
        s.cast(n, I32).and_then(|n| s.attention(q, k, v, options.mask(m).sequences(n)))
    })
    .fails(ErrorKind::Argument, "out of range");
}

fn paged_cases(c: &mut Cases, options: AttentionOptions) {
    let attend = |options: AttentionOptions| {
        move |s: &mut Session, [q, k, v, table, length]: [Tensor; 5]| {
            let table = s.cast(table, I32)?;
            s.attention(q, k, v, options.pages(table).length(length))
        }
    };
    for (queries, dtype, window) in
        [(1, F32, None), (1, F16, Some(300)), (2, F16, None), (70, F32, Some(9))]
    {
        // No sequence has page 1, or keys in the last, which is not whole.
        let cache = |width| {
            spoil_rows(floats(&[2, 650, width]), width, |row| row % 650 / 64 % 9 == 1).of(dtype)
        };
        let table = |pages: &[f64]| cycle(&[2, 9], pages);
        let operands = |table, lengths: &[i32]| {
            [floats(&[2, 4, queries, 32]), cache(32), cache(21), table, list(lengths)]
        };
        for lengths in [[570, 70], [64, 0], [-5, 1000]] {
            let pages = table(&[9.0, 0.0, 3.0, 4.0, 8.0, 2.0, 7.0, 5.0]);
            c.close(operands(pages, &lengths), attend(options.window(window)))
                .note((lengths, window, options));
        }
        c.close(operands(table(&[0.0, 10.0]), &[1, 1]), attend(options))
            .fails(ErrorKind::Argument, "out of range");
    }
}

/// So many queries for each matrix of keys that the way back sums them in parts.
fn part_cases(c: &mut Cases, options: AttentionOptions) {
    for [q, kv] in [[&[300, 8][..], &[70, 8]], [&[3, 4, 50, 9], &[2, 67, 9]]] {
        c.close([q, kv, kv].map(floats), move |s, [q, k, v]| s.attention(q, k, v, options));
    }
}

/// Gradients of the result that are strided or not finite, and the gradient of the scores.
fn gradient_cases(c: &mut Cases, causal: bool) {
    let settings = Attention {
        scale: None,
        causal,
        mask: true,
        length: false,
        packed: false,
        paged: false,
        window: None,
    };
    let mut add = |[q, k, v]: [Operand; 3], gradient, mask| {
        let case = c.close([q, k, v, gradient, mask], move |s, x| {
            let backward = |of_scores| Op::AttentionBackward { settings, of_scores };
            Ok((s.apply(backward(false), x)?, s.apply(backward(true), x)?))
        });
        case.note(causal);
    };
    let (dy, hides) = (floats(&[2, 4, 35, 21]), mask(&[4, 35, 70]));
    Form::views().for_each(|form| add(heads(35, 70), dy.clone().laid(form), hides.clone()));
    add(heads(35, 70), dy.clone().with(3 * 21 + 2, NAN), hides.clone());
    // Queries that see nothing give nothing, whatever they hold.
    let ([q, k, v], blind) = (heads(35, 70), |row: usize| row % 35 % 4 == 1);
    let hides = hides.map(move |index, x| if blind(index / 70) { -INF } else { x });
    add([spoil_rows(q, 19, blind), k, v], spoil_rows(dy, 21, blind), hides);
    add(heads(150, 9), floats(&[2, 4, 150, 21]), mask(&[9]));
}
