//! An optimizer's updates.

use super::*;
use crate::backend::Op;

pub fn cases(c: &mut Cases) {
    let shapes = [&[][..], &[2, 3, 19], LARGE].into_iter().chain(EMPTY);
    for shape in shapes.chain(LENGTHS.iter().map(std::slice::from_ref)) {
        add(c, shape, floats(shape), floats(shape));
    }
    for form in Form::views() {
        add(c, &[5, 19], floats(&[5, 19]).laid(Form::Offset), floats(&[5, 19]).laid(form));
    }
    add(c, &[5, 67], floats(&[5, 67]).spoilt(17), floats(&[5, 67]).spoilt(13));
    // State that is still zero, with gradients that are too.
    let (zeros, some) = (cycle(&[67], &[0.0]), cycle(&[67], &[0.0, 1e-6, -3.0]));
    for eps in [1e-8, 0.0] {
        let settings = cycle(&[8], &[1.0, 1.0, 0.01, 0.1, 0.999, 0.001, 31.6, eps]);
        c.close([floats(&[67]), zeros.clone(), zeros.clone(), some.clone(), settings], adamw);
    }
}

fn adamw(s: &mut Session, operands: [Tensor; 5]) -> Result<Tensor> {
    s.apply(Op::AdamW, operands)
}

#[track_caller]
fn add(c: &mut Cases, shape: &[usize], weight: Operand, gradient: Operand) {
    let (w, g) = (|| weight.clone(), || gradient.clone());
    for decay in [0.0, 0.1] {
        let settings = || cycle(&[4], &[0.5, decay, 0.3, 0.9]);
        let sgd = |velocity, nesterov| Op::Sgd { velocity, nesterov };
        c.close([w(), g(), settings()], move |s, x| s.apply(sgd(false, false), x)).note(decay);
        for nesterov in [false, true] {
            c.close([w(), floats(shape), g(), settings()], move |s, x| {
                s.apply(sgd(true, nesterov), x)
            })
            .note((decay, nesterov));
        }
        let settings = cycle(&[8], &[0.5, decay, 0.3, 0.1, 0.95, 0.05, 1.7, 0.01]);
        let operands = [w(), floats(shape), between(shape, 0.0..2.0), g(), settings];
        c.close(operands, |s, x| s.apply(Op::Adam, x)).note(decay);

        // The square is well above the mean's, so that their difference keeps its digits.
        let (square, mean) = (|| between(shape, 1.0..2.0), || between(shape, -0.5..0.5));
        let settings = || cycle(&[7], &[0.5, decay, 0.3, 0.95, 0.05, 0.9, 0.01]);
        let rule = |velocity, centered| Op::RmsProp { velocity, centered };
        c.close([w(), square(), g(), settings()], move |s, x| s.apply(rule(false, false), x));
        for centered in [false, true] {
            let operands = [w(), square(), mean(), g(), settings()];
            c.close(operands, move |s, x| s.apply(rule(!centered, centered), x)).note(centered);
        }
        let operands = [w(), square(), floats(shape), mean(), g(), settings()];
        c.close(operands, move |s, x| s.apply(rule(true, true), x));
    }
    let settings = cycle(&[8], &[0.5, 0.9, 0.3, 0.1, 0.95, 0.05, 1.7, 0.01]);
    c.close([w(), floats(shape), between(shape, 0.0..2.0), g(), settings], adamw);
}
