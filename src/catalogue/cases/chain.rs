//! Elementwise ops that are fused with each other.

use super::elementwise::{EDGES, PAIRS, binary, unary};
use super::*;
use crate::Random;
use crate::backend::{Binary, Unary};

pub fn cases(c: &mut Cases) {
    layout_cases(c);
    rounding_cases(c);
    cast_cases(c);
    cut_cases(c);
    error_cases(c);
    constant_cases(c);
    (0..24).for_each(|seed| random_case(c, seed));
}

/// Each op is exact, and so is any chain of them.
fn layout_cases(c: &mut Cases) {
    let mut add = |x: Operand, other: Operand| {
        let case = c.close([x, other], |s, [x, other]| {
            let doubled = s.sub(x, other).and_then(|y| s.scale(y, 2.0))?;
            let (is_less, square) = (s.less(doubled, other)?, s.mul(doubled, doubled)?);
            s.set_output(square)?;
            let root = s.abs(doubled).and_then(|y| s.sqrt(y))?;
            let chosen = s.select(is_less, root, square).and_then(|y| s.mul(y, is_less))?;
            Ok((s.add(chosen, x)?, square))
        });
        case.within(Equal);
    };
    LENGTHS.iter().chain(&[1023, 1024, 1025, 2064]).for_each(|&n| add(floats(&[n]), floats(&[n])));
    EMPTY.iter().for_each(|shape| add(floats(shape), floats(&[])));
    PAIRS.iter().for_each(|(other, x)| add(floats(x), floats(other)));
    Form::views()
        .for_each(|form| add(floats(&[3, 15, 19]).laid(form), floats(&[15, 1]).laid(form)));
    add(floats(LARGE).laid(Form::Transposed), floats(LARGE).laid(Form::Sliced));
    [F16, I32, Bool].into_iter().for_each(|dtype| add(floats(&[5, 19]), flags(&[5, 19]).of(dtype)));

    for (dtype, n) in [F16, BF16].into_iter().flat_map(|dtype| [1, 37, 2064].map(|n| (dtype, n))) {
        add(floats(&[n]).of(dtype), floats(&[n]).of(dtype));
    }
    c.close([floats(&[1030]), floats(&[])], |s, [x, by]| {
        let rest = s.add(x, x).and_then(|y| s.remainder(y, by))?;
        s.neg(rest)
    });

    // More ops than one pass takes, with every result alive until the end.
    c.exact([floats(&[3, 613])], |s, [x]| {
        let terms = (1..100).map(|factor| s.scale(x, factor as f32)).collect::<Result<Vec<_>>>()?;
        terms.into_iter().rev().try_fold(x, |rest, term| s.sub(term, rest))
    });
    // An overflow is an error wherever it stands in a chain.
    let operands = || [whole(&[613], I32).with(600, i32::MAX), list(&[2])];
    c.exact(operands(), |s, [a, b]| s.add(a, b).and_then(|y| s.maximum(y, b))).overflows();
    c.exact(operands(), |s, [a, b]| s.maximum(a, b).and_then(|y| s.mul(y, b))).overflows();
}

/// Each op between a product and a sum, with which a compiler might merge it.
fn rounding_cases(c: &mut Cases) {
    for ops in Unary::ALL.chunks(4) {
        let case = c.close([between(&[613], 0.5..1.5), between(&[613], 0.5..0.7)], |s, [x, y]| {
            let mut term = |sum, &op| {
                let term = s.mul(x, y).and_then(|product| unary(s, op, product))?;
                s.add(term, sum)
            };
            ops.iter().try_fold(x, &mut term)
        });
        case.note(ops);
    }
    c.exact([floats(&[613]), floats(&[613])], |s, [x, y]| {
        let sum = s.mul(x, y).and_then(|product| s.add(product, x))?;
        let (three, rest) = (s.scalar(3.0)?, s.sub(sum, x)?);
        s.div(rest, three)
    });
}

/// From each type to each other one, and back.
fn cast_cases(c: &mut Cases) {
    const ALL: [DType; 5] = [F32, I32, F16, BF16, Bool];
    for from in ALL {
        let build = move |s: &mut Session, [x]: [Tensor; 1]| {
            let mut roots = Vec::new();
            for dtype in ALL.into_iter().filter(|&own| own != from) {
                let between = s.cast(x, dtype)?;
                roots.extend(s.cast(between, from).map(|back| [back, between])?);
            }
            Ok(roots)
        };
        let some = if from == Bool { flags(&[67]) } else { between(&[67], -999.0..999.0).of(from) };
        c.exact([some], build).note(from);
    }
    for dtype in HALVES {
        let odd = || cycle(&[67], &EDGES).map(|_, x| if x.abs() == 3e38 { 65_504.0 } else { x });
        c.exact([odd()], move |s, [x]| s.cast(x, dtype).and_then(|y| s.cast(y, F32)));
        // These start between two words.
        c.exact([floats(&[67]).of(dtype)], |s, [x]| {
            let y = s.narrow(x, 0, 1, 66)?;
            s.add(y, y)
        });
    }
}

/// A GPU's launch takes fewer ops and tensors than a pass may have.
fn cut_cases(c: &mut Cases) {
    for count in [7, 8, 9, 40] {
        let reads = move |s: &mut Session, [x, all]: [Tensor; 2]| {
            (0..count).try_fold(x, |y, at| s.narrow(all, 0, at, 1).and_then(|row| s.sub(row, y)))
        };
        c.exact([floats(&[3, 67]), floats(&[40, 67])], reads).note(count);
        let stores = move |s: &mut Session, [x]: [Tensor; 1]| {
            let mut sums = vec![x];
            (0..count)
                .try_for_each(|_| s.add(sums[sums.len() - 1], x).map(|sum| sums.push(sum)))?;
            Ok(sums.split_off(1))
        };
        c.exact([floats(&[3, 67])], stores).note(count);
    }
    // Together, these windows are more than one buffer of the smallest device.
    for is_computed in [false, true] {
        c.exact([floats(&[1500])], move |s, [x]| {
            let x = if is_computed { s.neg(x)? } else { x };
            let first = s.narrow(x, 0, 0, 300)?;
            (1..6).try_fold(first, |y, at| s.narrow(x, 0, 230 * at, 300).and_then(|x| s.sub(x, y)))
        });
    }
    // Results of every type wait across some cuts, while others come and go.
    for shape in [&[3, 67][..], LARGE] {
        c.exact([whole(shape, F32)], |s, [x]| {
            let held = [I32, F16, BF16, Bool].map(|dtype| s.cast(x, dtype));
            let mut y = s.sub(held[0].clone()?, x)?;
            for part in held {
                let before = y;
                y = (0..9).try_fold(y, |y, _| s.sub(x, y))?;
                y = s.add(y, part?).and_then(|y| s.add(y, before))?;
            }
            Ok(y)
        });
    }
}

/// The first op that fails anywhere is named, with its own error, in whichever launch it is.
fn error_cases(c: &mut Cases) {
    for padding in [0, 13, 20, 70] {
        for (last, phrase) in [(1.0, "'half'"), (50_000.0, "'square'"), (3e9, "'whole'")] {
            let x = cycle(&[613], &[1.0]).with(0, 300).with(612, last);
            let case = c.exact([x], move |s, [x]| {
                let whole =
                    (0..padding).try_fold(x, |y, _| s.abs(y)).and_then(|y| s.cast(y, I32))?;
                let square = s.mul(whole, whole)?;
                let half = s.cast(square, F16)?;
                for (tensor, name) in [(whole, "whole"), (square, "square"), (half, "half")] {
                    s.set_name(tensor, name)?;
                }
                s.add(half, x)
            });
            case.fails(ErrorKind::DType, phrase).note(padding);
        }
    }
    // Beyond the last value, a thread's zeros would overflow and divide by zero.
    c.exact([ints(&[67], -9..-1)], |s, [x]| {
        let least = s.scalar(i32::MIN)?;
        s.sub(x, least).and_then(|y| s.floor_divide(y, x))
    });
}

/// A constant is in no memory, whichever ops read it, and through whichever view.
fn constant_cases(c: &mut Cases) {
    c.exact([whole(&[3, 8], F32), whole(&[5, 8], F32)], |s, [x, w]| {
        let [two, three] = [s.scalar(2.0)?, s.scalar(3.0)?];
        let y = s.linear(x, w).and_then(|y| s.mul(y, two))?;
        let column = s.broadcast_to(three, &[3, 1])?;
        let wider = s.concat(&[y, column], 1).and_then(|y| s.sub(two, y))?;
        let row = s.scalar(2).and_then(|at| s.get_rows(wider, at))?;
        Ok(vec![s.sum(column, &[0], false)?, s.mul(wider, column)?, row, s.cast(three, F16)?])
    });
    c.exact([flags(&[67])], |s, [flags]| {
        let [least, nan] = [s.scalar(f32::NEG_INFINITY)?, s.scalar(f32::NAN)?];
        s.select(flags, least, nan)
    });
}

/// Forty exact ops on earlier results of any type and shape. Some are roots.
fn random_case(c: &mut Cases, seed: u64) {
    const OPS: [Binary; 6] =
        [Binary::Add, Binary::Sub, Binary::Maximum, Binary::Minimum, Binary::Lt, Binary::Eq];
    let operands = [
        whole(&[5, 19], F32),
        whole(&[19, 5], F32).laid(Form::Stepped),
        whole(&[5, 19], F16),
        whole(&[5, 19], I32),
        whole(&[19], BF16),
        whole(&[5, 1], F32),
    ];
    let case = c.close(operands, move |s, mut leaves| {
        leaves[1] = s.transpose(leaves[1], 0, 1)?;
        let (mut nodes, mut roots, mut random) = (leaves.to_vec(), Vec::new(), Random::new(seed));
        let mut below = |count: usize| (random.uniform() * count as f32) as usize % count;
        for _ in 0..40 {
            let (a, [b, other]) =
                (nodes[nodes.len() - 1], [(); 2].map(|()| nodes[below(nodes.len())]));
            let made = match below(10) {
                0 => s.cast(a, DTYPES[below(DTYPES.len())]),
                1 => s.select(b, a, other),
                2 => s.neg(a),
                3 => s.scalar(below(9) as i32).and_then(|number| s.sub(number, a)),
                op => binary(s, OPS[op - 4], b, a),
            }?;
            nodes.push(made);
            roots.extend((below(8) == 0).then_some(made));
        }
        Ok([roots, nodes.split_off(nodes.len() - 1)].concat())
    });
    case.within(Equal).note(seed);
}
