//! Computes and waits that are cut short.

mod common;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use common::*;
use tannin::{Array, DType, ErrorKind, Interrupt, Result, Shared, without_waiting};

fn interrupted_soon<R>(call: impl FnOnce() -> R) -> R {
    let interrupt = Interrupt::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(50));
            interrupt.raise();
        });
        interrupt.watch(call)
    })
}

#[test]
fn one_endless_step_can_be_interrupted_and_the_session_goes_on() {
    on_each_backend(|s| {
        // Hours of arithmetic on little memory, so this test ends only if the interrupt works.
        let (x, count) = (input(s, &[1, 1], &[2.0]), s.weight(DType::F32, &[])?);
        let wide = s.broadcast_to(x, &[1 << 14, 1 << 20])?;
        let (product, one) = (s.linear(wide, wide)?, s.scalar(1.0)?);
        let counted = s.add(count, one).and_then(|next| s.copy_into(count, next))?;
        let total = s.max(product, &[], false)?;
        let plan = s.plan(&[counted, total])?;
        assert!(s.work(plan)? >= 1 << 48);
        assert_refused(interrupted_soon(|| s.run(plan)), ErrorKind::Interrupted, &["interrupted"]);
        assert_refused(s.value(total), ErrorKind::State, &["compute it first"]);

        let square = s.matmul(x, x)?;
        s.realize(square)?;
        assert!(s.work(None)? < 1 << 14);
        s.compute()?;
        assert_eq!([read(s, square), read(s, count)], [[4.0], [1.0]]);
        Ok(())
    });
}

#[test]
fn one_endless_sum_can_be_interrupted() -> Result<()> {
    let s = &mut tannin::Session::new()?;
    let x = input(s, &[1, 1], &[2.0]);
    // One result from hours of arithmetic, so there are no units of work to stop between.
    let row = s.broadcast_to(x, &[1, 1 << 44])?;
    let product = s.linear(row, row)?;
    let plan = s.plan(&[product])?;
    assert_refused(interrupted_soon(|| s.run(plan)), ErrorKind::Interrupted, &["interrupted"]);
    Ok(())
}

#[test]
fn a_deadline_stops_a_compute_only_once_it_has_passed() -> Result<()> {
    let (s, interrupt) = (&mut tannin::Session::new()?, Interrupt::new());
    let x = input(s, &[1, 1], &[3.0]);
    let square = s.matmul(x, x)?;
    s.realize(square)?;
    let now = Instant::now();
    interrupt.watch_until(Some(now + Duration::from_secs(3600)), || s.compute())?;
    assert_eq!((read(s, square), interrupt.is_raised()), (vec![9.0], false));

    let late = interrupt.watch_until(Some(now), || s.compute());
    assert_refused(late, ErrorKind::Interrupted, &["interrupted"]);
    assert!(interrupt.is_raised());
    Ok(())
}

#[test]
fn filling_a_large_array_can_be_interrupted() {
    let interrupt = Interrupt::new();
    let raise_at_once = |index| {
        assert!(index < 1 << 17);
        interrupt.raise();
        0
    };
    let filled = interrupt.watch(|| Array::from_fn(&[1 << 20], raise_at_once));
    assert_refused(filled, ErrorKind::Interrupted, &["interrupted"]);
}

#[test]
fn a_watched_compute_gives_the_same_bits() -> Result<()> {
    let ffn = &mut tannin::Ffn::new(&random(&[100, 700], 1), &random(&[700, 100], 2))?;
    let h = random(&[300, 100], 3);
    let watched = Interrupt::new().watch(|| ffn.forward(&h))?;
    assert_eq!(floats(&watched.out), floats(&ffn.forward(&h)?.out));
    Ok(())
}

#[test]
fn a_wait_can_be_interrupted_or_declined() -> Result<()> {
    let (shared, array) = (Shared::new(()), Array::zeros(DType::F32, &[1])?);
    let ((held, holding), (done, finished)) = (mpsc::channel(), mpsc::channel::<()>());
    thread::scope(|scope| {
        let (shared, array) = (&shared, &array);
        scope.spawn(move || {
            let (_turn, mut bytes) = (shared.lock().unwrap(), array.bytes_mut().unwrap());
            assert_refused(array.bytes(), ErrorKind::State, &["middle of writing"]);
            held.send(()).unwrap();
            let _ = finished.recv();
            bytes.copy_from_slice(&7.0f32.to_ne_bytes());
        });
        holding.recv().unwrap();
        assert!(without_waiting(|| shared.lock()).is_none());
        assert!(without_waiting(|| array.bytes()).is_none());
        assert_refused(
            interrupted_soon(|| shared.lock()),
            ErrorKind::Interrupted,
            &["interrupted"],
        );
        assert_refused(
            interrupted_soon(|| array.bytes_mut()),
            ErrorKind::Interrupted,
            &["interrupted"],
        );
        drop(done);
        assert_eq!(floats(array), [7.0]);
    });
    assert!(without_waiting(|| shared.lock()).is_some());
    Ok(())
}
