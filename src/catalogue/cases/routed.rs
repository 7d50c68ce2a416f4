//! Products with routed experts.

use super::*;

pub fn cases(c: &mut Cases) {
    products(c);
    c.backward(2, products);
    for dtype in HALVES {
        c.close([floats(&[5, 19]), floats(&[3, 7, 19]).of(dtype), ints(&[5, 2], 0..3)], routed);
    }
    for stray in [-1, 3] {
        let case = c.close([floats(&[2, 4]), floats(&[3, 5, 4]), list(&[0, stray])], routed);
        case.fails(ErrorKind::Argument, "at position 1");
    }
}

fn routed(s: &mut Session, [x, weight, experts]: [Tensor; 3]) -> Result<Tensor> {
    s.routed_linear(x, weight, experts, None)
}

fn products(c: &mut Cases) {
    // Rows, experts, n and k. Some experts get no row, one row, or more than a block of k.
    for [rows, experts, n, k] in [
        [1, 8, 67, 131],
        [7, 9, 17, 3],
        [150, 4, 70, 33],
        [1100, 1, 5, 3],
        [2, 2, 3, 1100],
        [0, 3, 4, 5],
        [3, 2, 0, 5],
        [3, 2, 4, 0],
    ] {
        let chosen = ints(&[rows, 2], 0..experts as i32);
        c.close([floats(&[rows, k]), floats(&[experts, n, k]), chosen], routed);
    }
    for form in Form::views() {
        let [x, weight] = [&[5, 2, 19], &[3, 7, 19]].map(|shape| floats(shape).laid(form));
        c.close([x, weight, ints(&[5, 2], 0..3).laid(form)], routed);
    }
}
