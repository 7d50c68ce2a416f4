//! Reductions and top-k.

use super::*;
use crate::backend::{Axis, Op, Reduction};

pub fn cases(c: &mut Cases) {
    scan_cases(c);
    Reduction::ALL.iter().for_each(|&op| reduction_cases(c, op));
    sum_cases(c);
    let shapes = [&[][..], &[2, 3, 19], LARGE].into_iter().chain(EMPTY).map(floats);
    let others = (LENGTHS.map(|n| floats(&[n])).into_iter())
        .chain(Form::views().map(|form| floats(&[5, 19]).of(F16).laid(form)))
        .chain([NAN, -INF, 1e-30, 1e30].map(|odd| floats(&[67]).with(40, odd)));
    shapes.chain(others).for_each(|x| _ = c.close([x], |s, x| s.apply(Op::SumSquares, x)));
    top_k_cases(c);
}

fn reduction_cases(c: &mut Cases, op: Reduction) {
    let method = match op {
        Reduction::Sum => Session::sum,
        Reduction::Mean => Session::mean,
        Reduction::Max => Session::max,
        Reduction::Argmax => Session::argmax,
    };
    let adds = matches!(op, Reduction::Sum | Reduction::Mean);
    let mut add = |x, axes: &[isize]| {
        let (own, keep) = (axes.to_vec(), axes.len() == 2);
        let case = c.close([x], move |s, [x]| method(s, x, &own, keep));
        case.within(if adds { Tolerance::ROUNDING } else { Equal }).note((op, axes));
    };
    // Off centre, so that a sum does not cancel to less than its rounding.
    let some = |shape: &[usize]| floats(shape).map(|_, x| x - 3.0);

    add(some(&[]), &[]);
    for n in LENGTHS {
        add(some(&[3, n]), &[-1]);
        add(some(&[5, n]), &[0]);
        add(whole(&[3, n], I32), &[1]);
    }
    for subset in 1..32 {
        let axes: Vec<_> = (0..5).filter(|axis| subset >> axis & 1 == 1).collect();
        add(whole(&[2, 3, 4, 3, 19], if subset % 3 == 0 { I32 } else { F32 }), &axes);
    }
    add(some(&[3, 1, 5, 1, 7]), &[1, 2]);
    add(some(&[3, 1, 5]), &[1]);
    for axes in [&[0][..], &[1], &[]] {
        add(some(LARGE), axes);
        add(whole(LARGE, F32), axes);
        add(some(&[21, 67]).spoilt(149), axes);
        add(some(&[21, 67]).with(700, INF).with(1406, INF), axes);
        add(some(&[21, 67]).with(700, NAN).with(1406, NAN), axes);
        add(cycle(&[3, 19], &[-INF]), axes);
        Form::views().for_each(|form| add(some(&[5, 19]).laid(form), axes));
        HALVES.iter().for_each(|&dtype| add(some(&[5, 19]).of(dtype), axes));
    }
    add(some(&[300_007]).with(200_000, NAN).with(290_000, NAN), &[]);
    add(some(&[70_001, 3]), &[0]);
    add(some(&[70_001, 3]), &[1]);
    add(some(&[37, 41, 131]), &[0, 2]);
    add(some(&[0, 5]), &[1]);
    add(some(&[1 << 40, 0, 2]), &[2]);
    if adds {
        add(some(&[3, 0]), &[1]);
        add(some(&[0, 19]), &[0]);
        add(some(&[1 << 40, 0]), &[]);
        add(ints(&[3, 0], 0..1), &[1]);
    } else {
        add(ints(&[5, 67], i32::MAX - 50..i32::MAX), &[1]);
        add(list(&[i32::MIN; 19]), &[]);
        add(cycle(&[19], &[-0.0, 0.0]), &[]);
    }
}

fn sum_cases(c: &mut Cases) {
    let (min, max) = (i32::MIN, i32::MAX);
    let total = |s: &mut Session, [x]: [Tensor; 1]| s.sum(x, &[], false);
    // A running float32 total would be out by a hundredth.
    c.close([cycle(&[1_000_003], &[0.1])], total);
    c.exact([list(&[max - 3, 1, 2])], total);
    c.exact([list(&[max, max, min, min, 7])], total);
    c.exact([list(&[max - 3, 2, 2])], total).overflows();
    c.exact([list(&[min, -1])], total).overflows();
    c.exact([ints(LARGE, 20_000..30_000)], total).overflows();
    let column = ints(&[5, 67], 1..9).with(66, max);
    c.exact([column], |s, [x]| s.sum(x, &[0], false)).overflows();
    c.close([list(&[max; 19])], |s, [x]| s.mean(x, &[], false));
}

fn top_k_cases(c: &mut Cases) {
    let odd = cycle(&[2, 41], &[NAN, -INF, 0.0, INF, -0.0, 1.0, NAN]);
    for x in [whole(&[3, 67], F32), floats(&[5, 19]).of(F16), floats(&[2, 0]), odd] {
        c.exact([x], |s, [x]| Ok((s.argsort(x, -1, false)?, s.argsort(x, -1, true)?)));
    }
    let mut add = |x, k| _ = c.exact([x], move |s, [x]| s.top_k(x, k)).note(k);
    for n in LENGTHS {
        [0, 1, n / 2, n].into_iter().for_each(|k| add(whole(&[3, n], F32), k));
    }
    Form::views().for_each(|form| add(floats(&[2, 3, 2, 19]).laid(form), 4));
    HALVES.iter().for_each(|&dtype| add(floats(&[5, 67]).of(dtype), 9));
    [5, 67].into_iter().for_each(|k| add(floats(&[3, 67]).spoilt(7), k));
    add(cycle(&[19], &[-0.0, 0.0, -INF, -NAN, NAN]), 19);
    add(floats(LARGE), 7);
    add(floats(&[50_257]), 50);
    add(floats(&[2, 3001]), 3001);
    add(floats(&[3001]).map(|index, _| index as f64), 40);
    add(floats(&[0, 5]), 2);
    add(floats(&[1 << 40, 0]), 0);
}

fn scan_cases(c: &mut Cases) {
    for (product, reverse) in [(false, false), (false, true), (true, false), (true, true)] {
        let along = move |axis| {
            move |s: &mut Session, x: [Tensor; 1]| {
                s.apply(Op::Scan { product, axis: Axis::new(axis)?, reverse }, x)
            }
        };
        let mut add = |x, axis| _ = c.exact([x], along(axis)).note((product, reverse, axis));
        for axis in [0, 1, -1] {
            add(floats(&[3, 5, 67]).spoilt(101), axis);
            add(ints(&[3, 5, 7], -3..4), axis);
            add(between(LARGE, 0.9..1.1), axis);
            EMPTY.iter().for_each(|shape| add(floats(shape), axis));
        }
        Form::views().for_each(|form| add(floats(&[3, 5, 19]).laid(form), 1));
        add(flags(&[19]), 0);
        c.exact([list(&[2, i32::MAX, 2])], along(0)).overflows();
    }
}
