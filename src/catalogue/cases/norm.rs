//! Softmax, layer norm and RMS norm.

use super::*;
use crate::SoftmaxOptions;
use crate::backend::{Norm, Op, Real};

pub fn cases(c: &mut Cases) {
    softmax_cases(c, false);
    softmax_cases(c, true);
    norm_cases(c);
    gradient_cases(c, false);
    gradient_cases(c, true);
}

/// A mask to add, which hides about a third of the positions.
pub(super) fn mask(shape: &[usize]) -> Operand {
    floats(shape).map(|_, x| if x < -0.4 { -INF } else { x })
}

/// What every op on rows must cope with.
fn rows() -> impl Iterator<Item = Operand> {
    let shapes = [&[19][..], &[2, 3, 2, 2, 19], LARGE, &[2, 50_257]].into_iter().chain(EMPTY);
    (shapes.map(floats))
        .chain(LENGTHS.map(|n| floats(&[3, n])))
        .chain(Form::WRITABLE.map(|form| floats(&[3, 5, 19]).laid(form)))
        .chain([floats(&[3, 5, 19]).laid(Form::Repeated(1)), floats(&[13, 67]).spoilt(149)])
        .chain(HALVES.map(|dtype| floats(&[5, 19]).of(dtype)))
}

fn softmax_cases(c: &mut Cases, log: bool) {
    let options = SoftmaxOptions::default().log(log);
    let extremes = [
        between(&[5, 67], -200.0..200.0),
        between(&[5, 67], -10_010.0..-10_000.0),
        cycle(&[2, 19], &[3e38, 1e38, 0.0]),
        floats(&[3, 19]).map(|index, x| if index / 19 == 1 { -INF } else { x }),
        cycle(&[3, 19], &[-INF]).with(18, NAN).with(20, 1),
    ];
    for x in rows().chain(extremes) {
        c.close([x], move |s, [x]| s.softmax_with(x, options)).note(log);
    }
    let along = if log { Session::log_softmax } else { Session::softmax };
    for axis in 0..4 {
        c.close([floats(&[3, 4, 5, 19])], move |s, [x]| along(s, x, axis)).note((log, axis));
    }
    for scale in [0.125, -3.0, 0.0] {
        let masked = move |s: &mut Session, [x, mask]: [Tensor; 2]| {
            s.softmax_with(x, options.scale(scale).mask(mask))
        };
        let mut add = |x, mask| _ = c.close([x, mask], masked).note((log, scale));
        for shape in [&[19][..], &[5, 19], &[3, 1, 19], &[2, 1, 5, 19], &[2, 3, 5, 19]] {
            add(floats(&[2, 3, 5, 19]), mask(shape));
            add(floats(&[2, 3, 5, 19]), ints(shape, 0..2));
        }
        LENGTHS.iter().for_each(|&n| add(floats(&[5, n]), mask(&[5, n])));
        Form::views()
            .for_each(|form| add(floats(&[3, 5, 19]).laid(form), mask(&[5, 19]).laid(form)));
        add(floats(&[5, 19]), mask(&[5, 19]).of(F16));
        add(floats(&[5, 19]), cycle(&[5, 19], &[f32::MIN]).with(3, 0).with(30, 0));
        // NaN and infinities that are hidden, and then some that are not.
        add(floats(&[5, 21]).spoilt(3), cycle(&[21], &[0.0, -INF, 0.5]));
        add(floats(&[5, 21]).spoilt(3), cycle(&[21], &[-INF]));
        add(floats(&[5, 21]).with(23, NAN), cycle(&[5, 21], &[0.0, -INF, 0.5]).with(63, NAN));
        c.close([floats(&[5, 67])], move |s, [x]| s.softmax_with(x, options.scale(scale)));
    }
    c.close([floats(LARGE), mask(&LARGE[1..])], move |s, [x, m]| {
        s.softmax_with(x, options.mask(m))
    });
}

fn norm_cases(c: &mut Cases) {
    let both = |eps| {
        move |s: &mut Session, [x]: [Tensor; 1]| {
            Ok((s.layer_norm(x, None, None, eps)?, s.rms_norm(x, None, eps)?))
        }
    };
    rows().for_each(|x| _ = c.close([x], both(1e-5)));
    for eps in [0.0, 1e-12, 1e-6, 1e-3, 1.0] {
        for size in [1e-6, 1e-3, 1.0, 1e6] {
            c.close([floats(&[3, 67]).map(move |_, x| x * size)], both(eps)).note((eps, size));
        }
        c.close([cycle(&[2, 19], &[0.0])], both(eps)).note(eps);
    }
    // The mean square less the squared mean would be out by a tenth.
    c.close([floats(&[3, 613]).map(|_, x| x + 1000.0)], both(1e-5)).within(Nmse(1e-7));

    let mut add = |x: Operand, factor: Operand| {
        c.close([x.clone(), factor.clone(), factor.clone()], |s, [x, weight, bias]| {
            Ok((s.layer_norm(x, weight, bias, 1e-5)?, s.rms_norm(x, weight, 1e-6)?))
        });
        c.close([x, factor], |s, [x, factor]| {
            Ok((s.layer_norm(x, factor, None, 1e-5)?, s.layer_norm(x, None, factor, 1e-5)?))
        });
    };
    LENGTHS.iter().for_each(|&n| add(floats(&[3, n]), floats(&[n])));
    Form::WRITABLE
        .iter()
        .for_each(|&form| add(floats(&[5, 19]).laid(form), floats(&[19]).laid(form)));
    HALVES.iter().for_each(|&dtype| add(floats(&[5, 19]), floats(&[1, 19]).of(dtype)));
    add(floats(&[5, 67]), floats(&[67]).spoilt(13));
    add(floats(LARGE), floats(&LARGE[1..]));
}

fn gradient_cases(c: &mut Cases, centred: bool) {
    let op = move |eps, weight| {
        Op::NormBackward(Norm { centred, eps: Real::new(eps), weight, bias: false })
    };
    // With this much eps, even the shortest rows have a gradient that does not cancel.
    for x in rows() {
        let (dy, weight) = (floats(x.shape()), floats(&x.shape()[x.shape().len() - 1..]));
        c.close([x, dy, weight], move |s, [x, dy, weight]| {
            Ok((s.apply(op(0.5, false), [x, dy])?, s.apply(op(0.5, true), [x, dy, weight])?))
        })
        .note(centred);
    }
    let mut add = |x: Operand, dy, tolerance| {
        let operands = [x, dy, floats(&[67]).of(F16)];
        c.close(operands, move |s, x| s.apply(op(0.0, true), x)).within(tolerance).note(centred);
    };
    let (x, rounding) = (floats(&[5, 67]), Tolerance::ROUNDING);
    Form::views().for_each(|form| add(x.clone(), x.clone().laid(form), rounding));
    for size in [1e-25, 1e-6, 1e6, 1e25] {
        add(x.clone().map(move |_, x| x * size), x.clone(), rounding);
    }
    add(x.clone(), x.clone().with(70, NAN), rounding);
    add(x.clone().map(|_, x| x + 1000.0), x, Nmse(1e-7));
}
