//! Convolutions, im2col and pooling.

use super::*;
use crate::ConvOptions;

/// A kernel's size, and its stride, padding and dilation.
const WINDOWS: [[[usize; 2]; 4]; 10] = [
    [[1, 1], [1, 1], [0, 0], [1, 1]],
    [[1, 1], [2, 2], [0, 0], [1, 1]],
    [[1, 1], [1, 1], [2, 1], [1, 1]],
    [[3, 3], [1, 1], [0, 0], [1, 1]],
    [[3, 3], [1, 1], [1, 1], [1, 1]],
    [[3, 3], [2, 2], [1, 1], [1, 1]],
    [[2, 5], [1, 3], [0, 2], [1, 1]],
    [[3, 2], [2, 1], [4, 3], [2, 3]],
    [[4, 4], [5, 50], [0, 1], [1, 1]],
    [[11, 21], [1, 1], [1, 1], [1, 1]],
];

pub fn cases(c: &mut Cases) {
    for [kernel, stride, padding, dilation] in WINDOWS {
        let options = ConvOptions::default().stride(stride).padding(padding).dilation(dilation);
        for x in [floats(&[2, 3, 9, 19]).spoilt(97), floats(&[1, 10, 37])] {
            c.exact([x], move |s, [x]| s.im2col(x, kernel, options)).note((kernel, options));
        }
        c.backward(1, |c| col2im_case(c, &[2, 3, 9, 19], kernel, options));
        let line = ConvOptions::default()
            .stride([stride[1]])
            .padding([padding[1]])
            .dilation([dilation[1]]);
        for (filters, groups) in [(7, 1), (4, 2), (6, 6), (12, 6)] {
            let weight = floats(&[filters, 6 / groups, kernel[0], kernel[1]]);
            conv2d(c, [floats(&[2, 6, 9, 19]), weight, floats(&[filters])], options.groups(groups));
            let operands =
                [&[2, 6, 37][..], &[filters, 6 / groups, kernel[1]], &[filters]].map(floats);
            let line = line.groups(groups);
            c.close(operands, move |s, [x, w, b]| s.conv1d(x, w, b, line)).note(line);
        }
    }
    conv_cases(c);
    pool_cases(c);
    halving_cases(c);
    c.backward(1, |c| {
        pool_cases(c);
        halving_cases(c);
        for shape in [&[2, 5, 61, 67][..], &[0, 3, 5, 7], &[1 << 30, 0, 5, 7], &[2, 0, 7]] {
            col2im_case(c, shape, [2, 3], ConvOptions::default().padding([1, 1]));
        }
    });
}

/// Windows of 2x2 that tile the image, with ties and NaN.
fn halving_cases(c: &mut Cases) {
    for shape in [[3, 2, 2], [67, 14, 14], [41, 28, 70], [1, 4, 1024], [1, 2, 1026], [0, 2, 2]] {
        for x in [whole(&shape, F32), floats(&shape).spoilt(3)] {
            c.close([x], |s, [x]| s.max_pool2d(x, [2, 2], [2, 2], [0, 0])).within(Equal);
        }
    }
}

/// The gradient of one use of the image is the base that the other's is added to.
#[track_caller]
fn col2im_case(c: &mut Cases, shape: &[usize], kernel: [usize; 2], options: ConvOptions<2>) {
    let case = c.close([floats(shape)], move |s, [x]| {
        let (a, b) = (s.im2col(x, kernel, options)?, s.im2col(x, kernel, options)?);
        s.mul(a, b)
    });
    case.note((kernel, options));
}

/// With the bias, and without.
#[track_caller]
fn conv2d(c: &mut Cases, operands: [Operand; 3], options: ConvOptions<2>) {
    let case = c.close(operands, move |s, [x, weight, bias]| {
        Ok((s.conv2d(x, weight, bias, options)?, s.conv2d(x, weight, None, options)?))
    });
    case.note(options);
}

fn conv_cases(c: &mut Cases) {
    let same = ConvOptions::default().padding([1, 1]);
    let shapes: [(&[usize], [usize; 4], usize); 10] = [
        (&[3, 5, 7], [4, 3, 3, 3], 1),
        (&[2, 2, 3, 5, 7], [4, 3, 3, 3], 1),
        (&[3, 41, 67], [17, 3, 3, 3], 1),
        (&[131, 5, 7], [19, 131, 3, 3], 1),
        (&[2, 16, 41, 37], [16, 1, 3, 3], 16),
        (&[2, 37, 9, 11], [101, 37, 1, 1], 1),
        (&[0, 3, 5, 7], [4, 3, 3, 3], 1),
        (&[3, 5, 7], [0, 3, 3, 3], 1),
        (&[2, 0, 5, 7], [4, 0, 3, 3], 1),
        (&[3, 0, 7], [4, 3, 2, 3], 1),
    ];
    for (x, weight, groups) in shapes {
        conv2d(c, [x, &weight, &weight[..1]].map(floats), same.groups(groups));
    }
    let operands = || [&[2, 4, 5, 19][..], &[6, 4, 3, 3], &[6]].map(floats);
    for dtype in [F32, F16] {
        let weight = floats(&[8, 1, 3, 5]).of(dtype);
        conv2d(c, [floats(&[3, 4, 31, 29]).spoilt(997), weight, floats(&[8])], same.groups(4));
    }
    Form::views().for_each(|form| conv2d(c, operands().map(|x| x.laid(form)), same));
    HALVES.iter().for_each(|&dtype| conv2d(c, operands().map(|x| x.of(dtype)), same));
    let [x, weight, bias] = operands();
    conv2d(c, [x.clone().spoilt(131), weight.clone(), bias.clone()], same);
    conv2d(c, [x, weight.spoilt(71), bias], same);

    let plain = ConvOptions::default();
    for n in LENGTHS {
        let operands = [floats(&[3, n + 2]), floats(&[5, 3, 3]).of(F16)];
        c.close(operands, move |s, [x, w]| s.conv1d(x, w, None, plain));
    }
    c.close([floats(&[5, 9001]), floats(&[7, 5, 5])], move |s, [x, w]| s.conv1d(x, w, None, plain));
    for shape in [&[2, 5, 61, 67][..], &[0, 3, 5, 7], &[1 << 30, 0, 5, 7], &[2, 0, 7]] {
        c.exact([floats(shape)], move |s, [x]| s.im2col(x, [2, 3], same));
    }
}

fn pool_cases(c: &mut Cases) {
    let mut add = |x: Operand, window @ [kernel, stride, padding]: [[usize; 2]; 3]| {
        c.close([x.clone()], move |s, [x]| s.max_pool2d(x, kernel, stride, padding))
            .within(Equal)
            .note(("max", window));
        c.close([x], move |s, [x]| s.avg_pool2d(x, kernel, stride, padding)).note(("mean", window));
    };
    let (halving, overlapping) = ([[2, 2], [2, 2], [0, 0]], [[3, 3], [2, 2], [1, 1]]);
    for window in [
        halving,
        overlapping,
        [[1, 1], [1, 1], [0, 0]],
        [[3, 3], [1, 1], [1, 1]],
        [[2, 5], [3, 1], [1, 2]],
        [[4, 2], [1, 7], [2, 0]],
        [[9, 37], [1, 1], [0, 0]],
        [[12, 40], [2, 3], [6, 20]],
    ] {
        // Below zero, where padding would win if it could.
        add(between(&[2, 3, 9, 37], -2.0..-1.0), window);
        add(floats(&[2, 9, 37]).spoilt(59), window);
        add(ints(&[9, 37], 0..3).of(F32), window);
    }
    LENGTHS.iter().for_each(|&n| add(floats(&[5, n]), overlapping));
    Form::views().for_each(|form| add(floats(&[2, 2, 2, 6, 19]).of(F16).laid(form), halving));
    add(cycle(&[5, 19], &[-INF]), overlapping);
    add(floats(&[2, 13, 91, 93]), overlapping);
    add(floats(&[1 << 30, 0, 4, 4]), halving);
    // Nearly all of this window is padding, which must cost nothing.
    add(between(&[3, 3], 1.0..2.0), [[1 << 30; 2], [1 << 30; 2], [1 << 29; 2]]);
}
