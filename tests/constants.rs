//! A constant array gives what any other would, though plans keep its memory and take no lock.

mod common;

use common::device::TestDevice;
use common::*;
use tannin::backend::{self, Op};
use tannin::{Array, DType, ErrorKind, Result, Session};

const ROWS: usize = 40;
const WIDTH: usize = 64;

/// Small integers, whose sums are exact.
fn weights() -> Array {
    Array::from_fn(&[ROWS, WIDTH], |at| (at * 7 % 11) as f32 - 5.0).unwrap()
}

fn row_sums() -> Vec<f32> {
    floats(&weights()).chunks(WIDTH).map(|row| row.iter().sum()).collect()
}

fn times_ones(s: &mut Session, weights: &Array) -> Result<tannin::Tensor> {
    let (x, w) = (input(s, &[1, WIDTH], &[1.0; WIDTH]), s.bind(weights, true)?);
    s.linear(x, w)
}

#[test]
fn it_keeps_its_value_whatever_happens_to_it_or_to_its_source() -> Result<()> {
    let source = weights();
    let constant = source.constant()?;
    let s = &mut Session::new()?;
    let y = times_ones(s, &constant)?;
    s.realize(y)?;

    source.set_bytes(0, &[0; 4 * WIDTH])?;
    source.free();
    constant.free();
    assert_refused(constant.assign(&weights()), ErrorKind::Argument, &["read-only"]);
    assert_refused(constant.bytes_mut(), ErrorKind::Argument, &["read-only"]);
    let w = s.bind(&constant, true)?;
    assert_refused(s.set_bytes(w, 0, &[0; 4]), ErrorKind::Argument, &["read-only"]);
    let write = s.add(w, w).and_then(|doubled| s.copy_into(w, doubled));
    assert_refused(
        write.and_then(|write| s.plan(&[write])).and_then(|plan| s.run(plan)),
        ErrorKind::Argument,
        &["read-only"],
    );

    s.compute()?;
    assert_eq!((read(s, y), floats(&constant)), (row_sums(), floats(&weights())));
    let copy = constant.snapshot()?;
    copy.set_bytes(0, &9.0f32.to_ne_bytes())?;
    assert_eq!((floats(&copy)[0], floats(&constant)[0]), (9.0, -5.0));
    Ok(())
}

#[test]
fn plans_that_read_it_plain_in_part_and_packed_take_turns_in_any_order() {
    let all = floats(&weights());
    let column_sums = Vec::from_iter((0..WIDTH).map(|at| all[at..].iter().step_by(WIDTH).sum()));
    let negated = Vec::from_iter(all[3 * WIDTH..5 * WIDTH].iter().map(|value| -value));
    for (dtype, first) in
        [DType::F32, DType::F16].into_iter().flat_map(|of| (0..4).map(move |at| (of, at)))
    {
        on_each_backend(|s| {
            let cast = s.bind(&weights(), false).and_then(|w| s.cast(w, dtype))?;
            s.realize(cast).and(s.compute())?;
            let constant = s.value(cast)?.constant()?;
            let (w, ones) = (s.bind(&constant, false)?, input(s, &[1, ROWS], &[1.0; ROWS]));
            let mut cases = [
                (times_ones(s, &constant)?, row_sums()),
                (s.matmul(ones, w)?, column_sums.clone()),
                (s.sum(w, &[1], false)?, row_sums()),
                (s.slice(w, 0, 3..5).and_then(|rows| s.neg(rows))?, negated.clone()),
            ];
            cases.rotate_left(first);
            let mut plans = Vec::new();
            for round in 0..2 {
                for (at, (root, expected)) in cases.iter().enumerate() {
                    if round == 0 {
                        plans.push(s.plan(&[*root])?);
                    }
                    s.run(plans[at])?;
                    assert_eq!(read(s, *root), *expected, "{dtype}, from {first}, case {at}");
                }
            }
            Ok(())
        });
    }
}

#[test]
fn threads_that_all_meet_it_first_get_the_same() -> Result<()> {
    let constant = weights().constant()?;
    let compute = || {
        let s = &mut Session::new()?;
        let y = times_ones(s, &constant)?;
        s.realize(y).and(s.compute()).map(|()| read(s, y))
    };
    std::thread::scope(|scope| {
        for thread in [(); 4].map(|()| scope.spawn(compute)) {
            assert_eq!(thread.join().unwrap()?, row_sums());
        }
        Ok(())
    })
}

#[test]
fn it_crosses_to_a_device_once_for_all_sessions() -> Result<()> {
    let device = TestDevice::supporting(|operation| matches!(operation.op(), Op::MatMul { .. }));
    let (card, constant) = (device.card.clone(), weights().constant()?);
    backend::register("constant_card", device)?;
    let uploads = [(); 2].map(|()| {
        let s = &mut Session::open("constant_card").unwrap();
        let y = times_ones(s, &constant).unwrap();
        card.take_transfers();
        s.realize(y).and(s.compute()).and(s.compute()).unwrap();
        assert_eq!(read(s, y), row_sums());
        card.take_transfers()[0]
    });
    assert!(uploads[0] > 0 && uploads[1] == 0, "{uploads:?}");
    Ok(())
}
