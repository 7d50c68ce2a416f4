//! Elementwise ops.

use super::*;
use crate::backend::{Binary, Distribution, Op, Real, Unary};

/// Values at which functions overflow, underflow or change their formula.
pub const EDGES: [f64; 23] = [
    0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.0, 3.0, -3.0, 1e-40, 1e-20, -1e-20, 1e-4, 20.0, -20.0, 88.5,
    -87.0, 200.0, 3e38, -3e38, INF, -INF, NAN,
];

/// Pairs of shapes that broadcast against each other.
pub const PAIRS: [(&[usize], &[usize]); 14] = [
    (&[], &[]),
    (&[], &[5, 19]),
    (&[19], &[5, 19]),
    (&[5, 1], &[5, 19]),
    (&[5, 1], &[1, 19]),
    (&[1, 3, 4, 19], &[2, 3, 4, 19]),
    (&[2, 1, 4, 19], &[2, 3, 4, 19]),
    (&[2, 3, 1, 19], &[2, 3, 4, 19]),
    (&[2, 3, 4, 1], &[2, 3, 4, 19]),
    (&[2, 1, 2, 1, 2, 1, 2, 1], &[3, 1, 2, 1, 2, 1, 3]),
    (&[613], LARGE),
    (&[331, 1], LARGE),
    (&[70_001, 1], &[3]),
    (&[1, 1], &[1 << 40, 0]),
];

pub fn cases(c: &mut Cases) {
    for value in [1.5, -0.0, f32::NAN, f32::NEG_INFINITY] {
        c.exact([], move |s, []| s.scalar(value)).note(value);
    }
    c.exact([], |s, []| s.scalar(i32::MIN + 1));
    c.exact([floats(&[5, 19])], |s, [x]| s.scale(x, 0.3));
    Unary::ALL.iter().for_each(|&op| unary_cases(c, op));
    Binary::ALL.iter().for_each(|&op| binary_cases(c, op));
    integer_cases(c);
    divmod_cases(c);
    select_cases(c);
    bool_cases(c);
    dropout_cases(c);
    random_cases(c);
}

pub fn unary(s: &mut Session, op: Unary, x: Tensor) -> Result<Tensor> {
    s.apply(Op::Unary(op), [x])
}

pub fn binary(s: &mut Session, op: Binary, a: Tensor, b: Tensor) -> Result<Tensor> {
    s.apply(Op::Binary(op), [a, b])
}

fn unary_cases(c: &mut Cases, op: Unary) {
    let tolerance = match op {
        Unary::Neg | Unary::Abs | Unary::Sqrt => Tolerance::Bits,
        Unary::Relu => Equal,
        Unary::Gelu | Unary::GeluErf => Each(1e-6),
        // Each passes through zero.
        Unary::SiluGrad | Unary::GeluGrad | Unary::GeluErfGrad => Each(2e-7),
        // A result below the normal floats may be lost, even before it is multiplied by `x`.
        _ => Each(1e-35),
    };
    let mut add = |x| _ = c.close([x], move |s, [x]| unary(s, op, x)).within(tolerance).note(op);
    LENGTHS.iter().for_each(|&n| add(floats(&[n])));
    [&[][..], &[2, 3, 2, 3, 5], LARGE].iter().chain(&EMPTY).for_each(|shape| add(floats(shape)));
    Form::views().for_each(|form| add(floats(&[3, 5, 19]).laid(form)));
    HALVES.iter().for_each(|&dtype| add(floats(&[5, 19]).of(dtype)));
    add(between(&[4001], -12.0..12.0));
    add(between(&[4001], -110.0..110.0));
    add(between(&[4001], -100.0..88.0).map(|_, x| x.exp()));
    add(cycle(&[3 * EDGES.len()], &EDGES));
}

fn binary_cases(c: &mut Cases, op: Binary) {
    let tolerance = match op {
        Binary::Pow => Each(1e-37),
        Binary::Maximum | Binary::Minimum => Equal,
        _ => Tolerance::Bits,
    };
    let mut add = |a, b| {
        c.close([a, b], move |s, [a, b]| binary(s, op, a, b)).within(tolerance).note(op);
    };
    // Comparisons need ties.
    let some = |shape: &[usize]| if op.compares() { whole(shape, F32) } else { floats(shape) };
    LENGTHS.iter().for_each(|&n| add(some(&[n]), some(&[n])));
    EMPTY.iter().for_each(|shape| add(some(shape), some(shape)));
    add(some(LARGE), some(LARGE));
    add(cycle(&[EDGES.len(), 1], &EDGES), cycle(&[EDGES.len()], &EDGES));
    add(cycle(&[EDGES.len()], &EDGES), cycle(&[EDGES.len(), 1], &EDGES));
    for (a, b) in [(I32, I32), (I32, F32), (F16, I32), (F16, BF16), (BF16, F32)] {
        add(whole(&[5, 19], a), whole(&[19], b));
    }
    // The walk over the operands is the same for all, so a few ops stand for the rest.
    let count = if matches!(op, Binary::Sub | Binary::Lt) { PAIRS.len() } else { 5 };
    for (a, b) in &PAIRS[..count] {
        add(some(a), some(b));
        add(some(b), some(a));
    }
    for form in Form::views() {
        add(some(&[3, 5, 19]).laid(form), some(&[3, 5, 19]));
        add(whole(&[5, 19], I32).laid(Form::Sliced), whole(&[3, 5, 19], I32).laid(form));
    }
    match op {
        Binary::Sub => add(some(LARGE).laid(Form::Transposed), some(LARGE).laid(Form::Sliced)),
        Binary::Pow => add(between(&[4001], 0.0..100.0), between(&[4001], -15.0..15.0)),
        _ => {}
    }
}

fn divmod_cases(c: &mut Cases) {
    for op in [Session::floor_divide, Session::remainder] {
        let apply = move |s: &mut Session, [a, b]: [Tensor; 2]| op(s, a, b);
        let mut add = |a, b| _ = c.close([a, b], apply).within(Equal);
        PAIRS[..5].iter().for_each(|(a, b)| add(floats(a), floats(b)));
        add(floats(LARGE), floats(&[613]).of(F16));
        add(cycle(&[EDGES.len(), 1], &EDGES), cycle(&[EDGES.len()], &EDGES));
        add(ints(&[67, 1], i32::MIN + 1..i32::MAX), list(&[1, -1, 7, -7, i32::MAX, i32::MIN]));
        Form::views().for_each(|form| add(whole(&[3, 5, 19], I32).laid(form), ints(&[19], 1..5)));
        c.exact([whole(&[67], I32), ints(&[67], 1..5).with(40, 0)], apply).overflows();
    }
    c.exact([list(&[i32::MIN]), list(&[-1])], |s, [a, b]| s.floor_divide(a, b)).overflows();
}

fn integer_cases(c: &mut Cases) {
    let (min, max) = (i32::MIN, i32::MAX);
    for op in [Unary::Neg, Unary::Abs] {
        let apply = move |s: &mut Session, [x]: [Tensor; 1]| unary(s, op, x);
        c.exact([ints(&[5, 19], -max..max).with(3, max).with(94, -max)], apply).note(op);
        c.exact([whole(&[5, 19], I32).laid(Form::Stepped)], apply).note(op);
        for at in [0, 40, 66] {
            c.exact([whole(&[67], I32).with(at, min)], apply).overflows().note((op, at));
        }
    }
    // Each op with operands that only just fit, and with some that only just do not.
    for (op, [a, b], [over_a, over_b]) in [
        (Binary::Add, [max - 1, 1], [max, 1]),
        (Binary::Add, [min + 1, -1], [min, -1]),
        (Binary::Sub, [-1, min], [0, min]),
        (Binary::Sub, [min + 1, 1], [min, 1]),
        (Binary::Mul, [46_340, 46_341], [46_341, 46_341]),
        (Binary::Mul, [-65_536, 32_768], [65_536, 65_536]),
        (Binary::Mul, [min, 1], [min, -1]),
    ] {
        let apply = move |s: &mut Session, [a, b]: [Tensor; 2]| binary(s, op, a, b);
        for at in [0, 40, 66] {
            let operand = |value| whole(&[67], I32).with(at, value);
            c.exact([a, b].map(operand), apply).note((op, a, b));
            c.exact([over_a, over_b].map(operand), apply).overflows().note((op, over_a, over_b));
        }
    }
    let last = LARGE[0] * LARGE[1] - 1;
    c.exact([whole(LARGE, I32).with(last, max), list(&[1])], |s, [a, b]| s.add(a, b)).overflows();
    // These are neighbours that a float32 cannot tell apart.
    let near = || ints(&[67], max - 4..max);
    for &op in
        Binary::ALL.iter().filter(|op| op.compares()).chain(&[Binary::Maximum, Binary::Minimum])
    {
        c.exact([near(), near()], move |s, [a, b]| binary(s, op, a, b)).note(op);
    }
}

fn select_cases(c: &mut Cases) {
    let mut add =
        |condition, a, b| _ = c.exact([condition, a, b], |s, [c, a, b]| s.select(c, a, b));
    let flags = |shape: &[usize]| ints(shape, -1..2);
    LENGTHS.iter().for_each(|&n| add(flags(&[n]), floats(&[n]).spoilt(3), floats(&[n])));
    for (a, b) in PAIRS {
        add(flags(a), floats(b), floats(&[]));
        add(flags(b), floats(a), floats(b));
    }
    for form in Form::views() {
        add(flags(&[5, 19]).laid(form), floats(&[3, 5, 19]).laid(form), floats(&[5, 1]).laid(form));
    }
    for dtype in DTYPES {
        add(flags(&[5, 19]).of(dtype), ints(&[19], i32::MIN..i32::MAX), whole(&[5, 1], dtype));
    }
    add(cycle(&[EDGES.len()], &EDGES), floats(&[EDGES.len()]), floats(&[3, 1]));
    add(flags(&[67]).with(5, i32::MIN), floats(&[67]), floats(&[67]));
}

fn bool_cases(c: &mut Cases) {
    for &op in Binary::ALL.iter().filter(|&&op| op != Binary::Pow) {
        for other in [flags(&[19]), whole(&[19], I32), whole(&[19], F16)] {
            let operands = [flags(&[5, 19]).laid(Form::Stepped), other];
            c.exact(operands, move |s, [a, b]| binary(s, op, a, b)).within(Equal).note(op);
        }
    }
    for op in [Session::logical_and, Session::logical_or, Session::logical_xor] {
        c.exact([flags(&[5, 1]), flags(&[67])], move |s, [a, b]| op(s, a, b));
    }
    c.exact([flags(&[67])], |s, [x]| Ok((s.logical_not(x)?, s.neg(x)?)));
    for [a, b] in [[F32; 2], [Bool; 2], [Bool, I32], [F16, Bool]] {
        let operands = [flags(&[5, 19]), whole(&[19], a), whole(&[5, 1], b)];
        c.exact(operands, |s, [c, a, b]| s.select(c, a, b));
    }
    for x in [flags(&[19, 2]), flags(&[3, 0]), cycle(&[19, 2], &[0.0, -0.0, NAN, 1.0, 0.0])] {
        c.exact([x], |s, [x]| Ok((s.any(x, &[1], false)?, s.all(x, &[1], true)?)));
    }
    c.exact([flags(&[19, 2])], |s, [x]| Ok((s.sum(x, &[1], false)?, s.max(x, &[1], false)?)));
    c.exact([flags(&[5, 19]), list(&[4, 0, 4])], |s, [x, rows]| s.get_rows(x, rows));
    c.exact([flags(&[19]), list(&[4, 0, 18])], |s, [x, indices]| s.take_along(x, indices));
    c.exact([flags(&[19]), whole(&[3], I32)], |s, [a, b]| {
        Ok((s.concat(&[a, a], 0)?, s.concat(&[a, b], 0)?))
    });
}

fn random_cases(c: &mut Cases) {
    for bounds in [[0, 1], [-3, 7], [i32::MIN, i32::MAX]] {
        let operands = [floats(&[5, 67]), ints(&[4], i32::MIN..i32::MAX)];
        c.exact(operands, move |s, x| s.apply(Op::RandInt(bounds), x)).note(bounds);
    }
    // Libraries of mathematics may differ in a logarithm's last bit.
    for (of, tolerance) in [(Distribution::Uniform, Equal), (Distribution::Normal, Each(1e-9))] {
        for shape in [&[][..], &[67], LARGE].iter().chain(&EMPTY) {
            let operands = [floats(shape), ints(&[4], i32::MIN..i32::MAX)];
            c.close(operands, move |s, x| s.apply(Op::Random(of), x)).within(tolerance).note(of);
        }
    }
}

fn dropout_cases(c: &mut Cases) {
    let mut add = |x, probability| {
        let op = Op::Dropout(Real::new(probability));
        c.exact([x, ints(&[4], i32::MIN..i32::MAX)], move |s, x| s.apply(op, x)).note(probability);
    };
    LENGTHS.iter().for_each(|&n| add(floats(&[n]), 0.5));
    [&[][..], LARGE].iter().chain(&EMPTY).for_each(|shape| add(floats(shape), 0.1));
    Form::views().for_each(|form| add(floats(&[5, 19]).of(F16).laid(form), 0.3));
    [0.0, 0.9, 1.0].into_iter().for_each(|probability| add(floats(&[67]).spoilt(5), probability));
    for count in [[0, 0], [i32::MAX, 3], [-1, 3], [-1, -1]] {
        c.exact([list(&[[5, 6], count].concat())], |s, key| s.apply(Op::Advance, key)).note(count);
    }
}
