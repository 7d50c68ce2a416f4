//! Ops that only move values.

use super::*;
use crate::backend::{Axis, Op};

/// Floats at which a narrower type rounds to even, only just holds them, or underflows.
const ROUNDINGS: [f64; 12] = [
    -0.0,
    1.0 + 1.0 / 2048.0,
    1.0 + 3.0 / 2048.0,
    1.0 + 1.0 / 256.0,
    1.0 + 3.0 / 256.0,
    65_400.0,
    6e-8,
    2.9e-8,
    1e-40,
    INF,
    -INF,
    NAN,
];

pub fn cases(c: &mut Cases) {
    cast_cases(c);
    concat_cases(c);
    copy_cases(c);
    slice_add_cases(c);
    for form in Form::views() {
        c.exact([floats(&[3, 5, 19]).laid(form)], |s, [x]| s.reshape(x, &[19, -1]));
    }
    let orders = [[0, 2, 1, 3], [0, 1, 3, 2], [3, 0, 1, 2], [1, 3, 0, 2], [2, 3, 1, 0]];
    for (order, dtype) in orders.into_iter().flat_map(|order| [(order, F32), (order, F16)]) {
        c.exact([floats(&[3, 17, 9, 35]).of(dtype)], move |s, [x]| {
            s.permute(x, &order).and_then(|x| s.flatten(x, 0, -1))
        })
        .note(order);
    }
}

fn cast_cases(c: &mut Cases) {
    for to in DTYPES {
        let mut add = |x| _ = c.exact([x], move |s, [x]| s.cast(x, to)).note(to);
        for from in DTYPES {
            let some = |shape: &[usize]| between(shape, -3e3..3e3).of(from);
            [&[][..], &[7], &[131], &[2, 3, 2, 3, 2, 5]]
                .iter()
                .chain(&EMPTY)
                .for_each(|x| add(some(x)));
            Form::views().for_each(|form| add(some(&[3, 17, 19]).laid(form)));
            if to != I32 && from != I32 {
                add(cycle(&[3 * ROUNDINGS.len()], &ROUNDINGS).of(from));
            }
        }
        add(between(LARGE, -3e3..3e3));
        add(between(LARGE, -3e3..3e3).of(to).laid(Form::Transposed));
        // The last rounds one way through a float32, and another way directly.
        if to != F16 {
            let x = ints(&[67], i32::MIN..i32::MAX);
            add(x.with(0, i32::MAX).with(66, (1 << 30) + (1 << 22) + 1));
        }
        Form::views().for_each(|form| add(flags(&[3, 17, 19]).laid(form)));
    }
    for from in DTYPES {
        c.exact([whole(&[5, 19], from).laid(Form::Stepped)], |s, [x]| s.cast(x, Bool));
    }
    c.exact([cycle(&[ROUNDINGS.len()], &ROUNDINGS)], |s, [x]| s.cast(x, Bool));
    for (to, most, beyond) in [(F16, 65_519.99, 65_520.0), (BF16, 3.396e38, 3.3962e38)] {
        let narrow = move |s: &mut Session, [x]: [Tensor; 1]| s.cast(x, to);
        for (at, sign) in [(0, 1.0), (40, -1.0), (66, 1.0)] {
            c.exact([floats(&[67]).with(at, sign * most)], narrow);
            let x = floats(&[67]).with(at, sign * beyond);
            c.exact([x], narrow).fails(ErrorKind::DType, to.name());
        }
    }
    for from in [I32, BF16] {
        let x = whole(&[5, 19], from).with(94, 70_000).laid(Form::Sliced);
        c.exact([x], |s, [x]| s.cast(x, F16)).fails(ErrorKind::DType, "float16");
    }
    let to_int = |s: &mut Session, [x]: [Tensor; 1]| s.cast(x, I32);
    c.exact([cycle(&[19], &[-0.9, 0.9, 2.5, -2_147_483_648.0, 2_147_483_520.0])], to_int);
    for stray in [NAN, INF, -INF, 2_147_483_648.0, -2_147_483_904.0] {
        for at in [0, 40, 66] {
            c.exact([floats(&[67]).with(at, stray)], to_int).overflows().note((stray, at));
        }
    }
    for dtype in [F32, F16, BF16] {
        let x = floats(LARGE).of(dtype).with(200_000, INF).laid(Form::Sliced);
        c.exact([x], to_int).overflows();
    }
}

fn concat_cases(c: &mut Cases) {
    let mut add = |parts: [Operand; 3], axis| {
        _ = c.exact(parts, move |s, parts| s.concat(&parts, axis)).note(axis)
    };
    for axis in 0..4 {
        let part = |length| {
            let mut shape = [2, 3, 5, 19];
            shape[axis as usize] = length;
            floats(&shape).spoilt(13)
        };
        add([1, 17, 4].map(part), axis);
        add([0, 3, 0].map(part), axis - 4);
        Form::views().for_each(|form| add([part(3).laid(form), part(1), part(2).laid(form)], axis));
    }
    for dtypes in [[I32; 3], [F16; 3], [BF16; 3], [F16, I32, BF16]] {
        add(dtypes.map(|dtype| whole(&[5, 19], dtype)), 1);
    }
    for axis in [0, 1] {
        add([floats(LARGE), floats(LARGE).laid(Form::Transposed), floats(LARGE)], axis);
        EMPTY.iter().for_each(|shape| add([shape; 3].map(|shape| floats(shape)), axis));
    }
    c.exact([floats(&[19])], |s, parts| s.concat(&parts, 0));
    c.exact([floats(&[3, 1]), floats(&[3, 2])], |s, parts| s.concat(&parts.repeat(16), 1));
}

fn copy_cases(c: &mut Cases) {
    let copy = |s: &mut Session, [target, source]: [Tensor; 2]| s.copy_into(target, source);
    let mut add = |target, source| _ = c.exact([target, source], copy);
    for form in Form::WRITABLE.into_iter().chain([Form::Whole]) {
        for source in [&[][..], &[19], &[5, 1], &[3, 1, 19]] {
            add(floats(&[3, 5, 19]).laid(form), floats(source));
        }
        Form::views()
            .for_each(|its| add(floats(&[3, 17, 19]).laid(form), floats(&[3, 17, 19]).laid(its)));
        for (to, from) in DTYPES.into_iter().flat_map(|to| DTYPES.map(|from| (to, from))) {
            add(whole(&[5, 19], to).laid(form), between(&[5, 19], -3e3..3e3).of(from));
        }
        add(whole(LARGE, F16).laid(form), floats(LARGE).spoilt(1001));
    }
    EMPTY.iter().for_each(|shape| add(floats(shape), floats(&[])));
    c.exact([whole(&[67], I32), floats(&[67]).with(66, NAN)], copy).overflows();

    c.exact([whole(&[67], F16), floats(&[67]).with(66, 7e4)], copy).fails(ErrorKind::DType, "16");
    c.exact([flags(&[5, 19]).laid(Form::Stepped), whole(&[19], F32)], copy);
    c.exact([whole(&[5, 19], F16).laid(Form::Stepped), flags(&[19])], copy);

    // The source is the target's own storage; and reads come before and after the write.
    c.exact([floats(&[19, 19])], |s, [x]| s.transpose(x, 0, 1).and_then(|t| s.copy_into(x, t)));
    c.exact([floats(&[131])], |s, [x]| {
        let (to, from) = (s.slice(x, 0, 1..)?, s.slice(x, 0, ..-1)?);
        s.copy_into(to, from)
    });
    c.exact([whole(&[37, 19], F32), whole(&[19], F32)], |s, [w, x]| {
        let before = s.linear(x, w)?;
        Ok((before, s.copy_into(w, x).and_then(|w| s.linear(x, w))?))
    })
    .within(Equal);
}

fn slice_add_cases(c: &mut Cases) {
    // Sums that take over each other's memory, but for one that is read again.
    c.backward(1, |c| {
        c.close(
            [floats(&[9, 19]), ints(&[4], 0..9), ints(&[9, 3], 0..19)],
            |s, [x, rows, positions]| {
                let mut total =
                    s.take_along(x, positions).and_then(|part| s.sum(part, &[], false))?;
                for start in 0..6 {
                    let part = s.slice(x, 0, start..start + 4)?;
                    let both = s.get_rows(x, rows).and_then(|rows| s.mul(rows, part))?;
                    total = s.add(total, both)?;
                }
                s.take_along(x, positions)
                    .and_then(|last| s.sum(last, &[], false))
                    .and_then(|last| s.mul(total, last))
            },
        );
    });
    c.exact([floats(&[7, 19]), floats(&[2, 19])], |s, [base, part]| {
        let op = Op::SliceAdd { axis: Axis::new(0)?, start: 1, step: 1 };
        let first = s.apply(op, [base, part])?;
        let own = s.slice(first, 0, 2..4)?;
        let second = s.apply(op, [first, own])?;
        let third = s.apply(op, [second, part])?;
        s.sub(third, second)
    });
    let mut add = |base, part, slice @ (axis, start, step)| {
        c.exact([base, part], move |s, x| {
            s.apply(Op::SliceAdd { axis: Axis::new(axis)?, start, step }, x)
        })
        .note(slice);
    };
    LENGTHS.iter().for_each(|&n| add(floats(&[3, n + 5]), floats(&[3, n]), (-1, 2, 1)));
    for axis in 0..3 {
        for (start, step, count) in
            [(0, 1, 7), (2, 2, 3), (-3, 1, 2), (7, 1, 0), (1, usize::MAX, 1)]
        {
            let (mut base, mut part) = ([3, 5, 19], [3, 5, 19]);
            (base[axis], part[axis]) = (7, count);
            add(floats(&base).spoilt(11), floats(&part).spoilt(7), (axis as isize, start, step));
        }
    }
    for form in Form::views() {
        add(floats(&[3, 7, 19]).laid(form), floats(&[3, 2, 19]).laid(form), (1, 4, 1));
    }
    add(floats(&[5, 19]).of(F16), floats(&[2, 19]).of(BF16), (0, 1, 3));
    add(floats(LARGE), floats(&[331, 300]), (1, 13, 2));
    add(floats(LARGE), floats(&[300, 613]), (0, -310, 1));
    EMPTY.iter().for_each(|shape| add(floats(shape), floats(shape), (1, 0, 1)));
}
