//! Ops that take indices as data.

use super::*;
use crate::backend::{Op, Requirement};

/// The shape of a table, and that of some indices into it.
const PICKS: [(&[usize], &[usize]); 12] = [
    (&[7], &[19]),
    (&[7, 19], &[]),
    (&[7, 19], &[2, 3, 4]),
    (&[7, 2, 3, 5], &[2, 6]),
    (&[1, 67], &[5]),
    (&[97, 613], &[331]),
    (&[301, 2], &[2500]),
    (&[5, 3], &[70_001]),
    (&[3, 70_001], &[4]),
    (&[7, 19], &[0]),
    (&[0, 19], &[0]),
    (&[1 << 30, 0], &[3]),
];

pub fn cases(c: &mut Cases) {
    let lengths = LENGTHS.map(|n| [7, n]);
    for (table, picks) in
        PICKS.into_iter().chain(lengths.iter().map(|table| (&table[..], &[9][..])))
    {
        let rows = [picks, &table[1..]].concat();
        row_cases(c, floats(table).spoilt(11), ints(picks, 0..table[0] as i32), floats(&rows));
    }
    for form in Form::WRITABLE {
        for dtype in [F32, F16] {
            let [table, rows] = [&[7, 3, 19][..], &[2, 5, 3, 19]].map(|x| floats(x).laid(form));
            row_cases(c, table.of(dtype), ints(&[2, 5], 0..7).laid(form), rows);
        }
    }
    row_cases(c, floats(&[97, 613]).of(BF16), ints(&[331], 0..97), floats(&[331, 613]).of(F16));
    for back in 0..2 {
        let repeated = floats(&[7, 19]).laid(Form::Repeated(back));
        c.exact([repeated.clone(), ints(&[5], 0..7)], |s, [table, at]| s.get_rows(table, at));
        c.exact([floats(&[9, 19]), ints(&[7], 0..9), repeated], set_rows);
    }
    for to in DTYPES {
        c.exact([between(&[7, 19], -3e4..3e4).of(to), ints(&[5], 0..7)], |s, [x, at]| {
            s.get_rows(x, at)
        });
        for from in DTYPES {
            let rows = between(&[5, 19], -3e4..3e4).of(from);
            c.exact([whole(&[7, 19], to), ints(&[5], 0..7), rows], set_rows);
        }
    }
    c.exact([ints(&[7, 19], i32::MIN..i32::MAX), ints(&[5], 0..7)], |s, [x, at]| s.get_rows(x, at));
    c.exact([whole(&[7, 19], I32), list(&[2]), floats(&[1, 19]).with(18, NAN)], set_rows)
        .overflows();
    // The rows come from the target itself.
    c.exact([floats(&[4, 19]), list(&[1, 2, 3, 0])], |s, [x, at]| s.set_rows(x, at, x));
    // A tied embedding: the table is also a weight that a matmul may have packed.
    for dtype in [F32, F16, BF16] {
        c.close([floats(&[67, 37]).of(dtype), ints(&[41], 0..67)], |s, [table, at]| {
            s.get_rows(table, at).and_then(|rows| Ok((rows, s.linear(rows, table)?)))
        });
    }
    take_along_cases(c);
    scatter_along_cases(c);
    put_along_cases(c);
    stray_cases(c);

    let check = |s: &mut Session, x: [Tensor; 1]| s.apply(Op::Check(Requirement::Weights), x);
    c.exact([list(&[0])], check);
    c.exact([list(&[-1])], check).fails(ErrorKind::Argument, "finite weights");
}

fn set_rows(s: &mut Session, [target, indices, rows]: [Tensor; 3]) -> Result<Tensor> {
    s.set_rows(target, indices, rows)
}

#[track_caller]
fn row_cases(c: &mut Cases, table: Operand, indices: Operand, rows: Operand) {
    c.exact([table.clone(), indices.clone()], |s, [table, at]| s.get_rows(table, at)).note("get");
    let operands = [table, indices, rows];
    c.close(operands.clone(), |s, [base, at, rows]| s.index_add(base, at, rows)).note("add");
    c.exact(operands, set_rows).note("set");
}

fn take_along_cases(c: &mut Cases) {
    let mut add = |x, at| _ = c.exact([x, at], |s, [x, at]| s.take_along(x, at));
    LENGTHS.iter().for_each(|&k| add(floats(&[3, 19]).spoilt(5), ints(&[3, k], 0..19)));
    DTYPES.iter().for_each(|&dtype| add(whole(&[19], dtype), ints(&[7], 0..19)));
    for form in Form::views() {
        add(floats(&[2, 3, 5, 19]).laid(form), ints(&[2, 3, 5, 4], 0..19).laid(form));
    }
    add(floats(LARGE), ints(LARGE, 0..613));
    EMPTY.iter().for_each(|shape| add(floats(shape), ints(shape, 0..1)));
}

fn scatter_along_cases(c: &mut Cases) {
    let mut add = |base, at: Operand, form| {
        let values = floats(at.shape()).laid(form);
        c.close([base, at.laid(form), values], |s, x| s.apply(Op::ScatterAlong, x));
    };
    LENGTHS
        .iter()
        .for_each(|&k| add(floats(&[3, 19]).spoilt(5), ints(&[3, k], 0..19), Form::Whole));
    Form::views()
        .for_each(|form| add(floats(&[3, 5, 19]).laid(form), ints(&[3, 5, 4], 0..19), form));
    add(floats(&[2, 301]), ints(&[2, 1100], 0..301), Form::Whole);
    add(floats(LARGE), ints(LARGE, 0..613), Form::Whole);
    add(floats(&[3, 19]), ints(&[3, 0], 0..1), Form::Whole);
    EMPTY.iter().for_each(|shape| add(floats(shape), ints(shape, 0..1), Form::Whole));

    let scatter = |s: &mut Session, x: [Tensor; 3]| s.apply(Op::ScatterAlong, x);
    let beyond_floats = ints(&[3, 19], 1 << 24..1 << 30);
    c.exact([beyond_floats, ints(&[3, 67], 0..19), ints(&[3, 67], -99..99)], scatter);
    c.exact([list(&[0, i32::MAX - 1]), list(&[1, 1]), list(&[1, 1])], scatter).overflows();
}

fn put_along_cases(c: &mut Cases) {
    let mut add =
        |base, at, values| _ = c.exact([base, at, values], |s, x| s.apply(Op::PutAlong, x));
    for dtype in DTYPES {
        add(whole(&[3, 19], dtype), ints(&[3, 67], 0..19), whole(&[3, 67], I32));
    }
    // As floats, some of these integers are NaN.
    add(ints(&[3, 19], -99..0), ints(&[3, 7], 0..19), ints(&[3, 7], -1 << 23..0));
    for form in Form::views() {
        let [base, values] = [19, 4].map(|n| floats(&[3, 5, n]).laid(form));
        add(base, ints(&[3, 5, 4], 0..19).laid(form), values);
    }
    add(floats(LARGE), ints(LARGE, 0..613), floats(LARGE).spoilt(5));
    add(floats(&[3, 19]), ints(&[3, 0], 0..1), floats(&[3, 0]));
    EMPTY.iter().for_each(|shape| add(floats(shape), ints(shape, 0..1), floats(shape)));
}

/// Indices out of range, both known before the run and computed in it.
fn stray_cases(c: &mut Cases) {
    type Method = fn(&mut Session, [Tensor; 3]) -> Result<Tensor>;
    let methods: [Method; 5] = [
        |s, x| s.apply(Op::PutAlong, x),
        |s, [table, at, _]| s.get_rows(table, at),
        |s, [table, at, _]| s.take_along(table, at),
        |s, [table, at, rows]| s.index_add(table, at, rows),
        set_rows,
    ];
    for (which, method) in methods.into_iter().enumerate() {
        for stray in [-1, 7, i32::MAX, i32::MIN] {
            let operands = [floats(&[7]), list(&[0, 6, stray]), floats(&[3])];
            c.exact(operands.clone(), method)
                .fails(ErrorKind::Argument, "at position 2")
                .note(which);
            let computed = c.exact(operands, move |s, [table, at, rows]| {
                s.cast(at, I32).and_then(|at| method(s, [table, at, rows]))
            });
            computed.fails(ErrorKind::Argument, "at position 2").note(which);
        }
    }
}
