//! Arrays on the host and on devices, and graphs that are called on them.

mod common;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use common::device::{Card, TestDevice};
use common::*;
use tannin::{Array, BufferType, DType, ErrorKind, Function, Result, Session, Workspace, backend};

fn array(shape: &[usize], values: &[f32]) -> Array {
    Array::from_slice(shape, values).unwrap()
}

fn card(name: &str) -> Arc<Card> {
    let device = TestDevice::supporting(|_| true);
    let card = device.card.clone();
    backend::register(name, device).unwrap();
    card
}

/// `x w`, for a row `x` and a shared `w`.
struct Product(Session, Function, Workspace);

impl Product {
    fn new(backend: &str, w: &Array) -> Result<Self> {
        let mut s = Session::open(backend)?;
        let (x, w) = (s.input(DType::F32, &[1, w.shape()[0]])?, s.bind(w, false)?);
        let product = s.matmul(x, w)?;
        let function = s.function(&[x], &[product])?;
        Ok(Self(s, function, Workspace::new()))
    }

    fn call(&mut self, x: &Array) -> Result<Array> {
        Ok(self.0.call(&self.1, std::slice::from_ref(x), &self.2)?.remove(0))
    }
}

#[test]
fn a_value_moves_once_and_results_stay_on_the_device_until_read() -> Result<()> {
    let (card, w) = (card("once"), array(&[2, 2], &[1.0, 2.0, 3.0, 4.0]));
    let (mut first, mut second) = (Product::new("once", &w)?, Product::new("once", &w)?);
    let x = array(&[1, 2], &[1.0, 1.0]);
    assert_eq!(card.take_transfers(), [0, 0]);
    first.call(&x)?;
    assert_eq!(card.take_transfers(), [2, 0]);

    let twice = second.call(&first.call(&x)?)?;
    assert_eq!(card.take_transfers(), [0, 0]);
    assert!(!twice.is_in(&BufferType::host())? && x.is_in(first.0.buffer_type())?);
    assert_eq!([floats(&twice), floats(&twice)], [[22.0, 32.0]; 2]);
    first.call(&twice)?;
    assert_eq!(card.take_transfers(), [0, 1]);
    Ok(())
}

#[test]
fn every_kind_of_write_makes_the_other_copies_stale() -> Result<()> {
    let ([a, b], w) = (["stale0", "stale1"].map(card), array(&[1, 1], &[1.0]));
    let mut products = ["stale0", "stale1", "CPU"].map(|name| Product::new(name, &w).unwrap());
    let one = array(&[1, 1], &[1.0]);
    let mut all_see = |value: f32| {
        products
            .iter_mut()
            .for_each(|product| assert_eq!(floats(&product.call(&one).unwrap()), [value]));
        [a.take_transfers(), b.take_transfers()]
    };
    all_see(1.0);
    assert_eq!(all_see(1.0), [[0, 1]; 2]);
    w.assign(&array(&[1, 1], &[2.0]))?;
    assert_eq!(all_see(2.0), [[1, 1]; 2]);
    w.set_bytes(0, &3.0f32.to_ne_bytes())?;
    all_see(3.0);
    w.bytes_mut()?.copy_from_slice(&4.0f32.to_ne_bytes());
    all_see(4.0);

    let mut s = Session::open("stale0")?;
    let own = s.bind(&w, true)?;
    s.add(own, own).and_then(|doubled| s.copy_into(own, doubled))?;
    let double = s.function(&[], &[])?;
    for _ in 0..3 {
        s.call(&double, &[], &Workspace::new())?;
    }
    assert!(a.take_transfers() == [0, 0] && !w.is_in(&BufferType::host())?);
    all_see(32.0);
    Ok(())
}

#[test]
fn snapshots_and_bytes_outlast_packing_writes_and_free() -> Result<()> {
    let values: Vec<_> = (0..140).map(|i| i as f32).collect();
    let (w, x) = (array(&[2, 70], &values), array(&[1, 2], &[0.0, 1.0]));
    let (early, bytes) = (w.snapshot()?, w.bytes()?);
    assert_eq!(bytes.as_ptr(), w.bytes()?.as_ptr(), "reading takes no copy");
    let mut product = Product::new("CPU", &w)?;
    let result = product.call(&x)?;
    let packed = w.snapshot()?;

    w.bytes_mut()?[4 * 70..].fill(0);
    assert_eq!((floats(&product.call(&x)?), &floats(&w)[..70]), (vec![0.0; 70], &values[..70]));
    w.free();
    w.free();
    assert!(w.is_freed() && !early.is_freed());
    assert_refused(product.call(&x), ErrorKind::Handle, &["freed"]);
    assert_refused(w.to_vec::<f32>(), ErrorKind::Handle, &["freed"]);
    assert_refused(w.assign(&early), ErrorKind::Handle, &["freed"]);
    assert_eq!([floats(&early), floats(&packed)], [&values[..]; 2]);
    assert_eq!(
        (bytemuck::cast_slice(&bytes), floats(&result)),
        (&values[..], values[70..].to_vec())
    );
    Ok(())
}

#[test]
fn a_packed_array_is_right_as_an_argument_too() -> Result<()> {
    let w = random(&[70, 70], 1);
    let (expected, mut product) =
        (floats(&w).iter().map(|x| -x).collect::<Vec<_>>(), Product::new("CPU", &w)?);
    product.call(&random(&[1, 70], 2))?;
    let mut s = Session::new()?;
    let x = s.input(DType::F32, &[])?;
    let negated = s.neg(x)?;
    let function = s.function(&[x], &[negated])?;
    assert_eq!(floats(&s.call(&function, &[w], &Workspace::new())?[0]), expected);
    Ok(())
}

#[test]
fn reads_and_writes_happen_in_the_order_in_which_they_were_built() {
    on_each_backend(|s| {
        let (state, x) = (array(&[2], &[1.0, 2.0]), s.input(DType::F32, &[2])?);
        let w = s.bind(&state, true)?;
        let before = s.neg(w)?;
        s.copy_into(w, x)?;
        let (after, last) = (s.neg(w)?, s.slice(x, 0, 1..)?);
        let function = s.function(&[x], &[after, before, w, last, x, after])?;
        let results = s.call(&function, &[array(&[2], &[5.0, 6.0])], &Workspace::new())?;
        state.assign(&array(&[2], &[0.0; 2]))?;
        let expected: [&[f32]; 6] =
            [&[-5.0, -6.0], &[-1.0, -2.0], &[5.0, 6.0], &[6.0], &[5.0, 6.0], &[-5.0, -6.0]];
        assert_eq!(results.iter().map(floats).collect::<Vec<_>>(), expected);
        Ok(())
    });
}

#[test]
fn sessions_that_share_a_workspace_hold_nothing_and_its_memory_is_reused() -> Result<()> {
    let (workspace, x) = (Workspace::new(), random(&[1000], 1));
    let mut results = Vec::new();
    for _ in 0..20 {
        let mut s = Session::new()?;
        let input = s.input(DType::F32, &[1000])?;
        let same = s.concat(&[input], 0).and_then(|y| s.concat(&[y], 0))?;
        let function = s.function(&[input], &[same])?;
        results = s.call(&function, std::slice::from_ref(&x), &workspace)?;
        assert_eq!(s.stats().bytes, 0);
    }
    // One arena, on a cache line.
    assert_eq!(workspace.bytes(), 4032);
    workspace.clear();
    assert_eq!((workspace.bytes(), floats(&results[0])), (0, floats(&x)));
    Ok(())
}

#[test]
fn a_function_refuses_what_it_cannot_honour() -> Result<()> {
    let (mut s, workspace, constant) = (Session::new()?, Workspace::new(), array(&[1], &[1.0]));
    let (x, w) = (s.input(DType::F32, &[1])?, s.bind(&constant, false)?);
    assert_refused(s.function(&[w], &[w]), ErrorKind::Argument, &["not an input"]);
    assert_refused(s.function(&[x, x], &[x]), ErrorKind::Argument, &["twice"]);
    let same = s.function(&[x], &[x])?;
    assert_refused(s.call(&same, &[], &workspace), ErrorKind::Argument, &["1 arguments, not 0"]);
    let integers = Array::zeros(DType::I32, &[1])?;
    assert_refused(s.call(&same, &[integers], &workspace), ErrorKind::DType, &["int32"]);

    s.copy_into(w, x)?;
    let overwrite = s.function(&[x], &[])?;
    let refused = s.call(&overwrite, &[array(&[1], &[2.0])], &workspace);
    assert_refused(refused, ErrorKind::Argument, &["read-only"]);
    s.copy_into(x, w)?;
    assert_refused(s.function(&[x], &[x]), ErrorKind::Argument, &["never see"]);
    assert_eq!(floats(&constant), [1.0]);
    Ok(())
}

#[test]
fn closeness_follows_numpy() -> Result<()> {
    let close =
        |a: f32, b: f32| array(&[1], &[a]).is_close(&array(&[1], &[b]), 0.125, 1.0).unwrap();
    assert!(close(10.0, 8.0) && !close(10.5, 8.0) && close(f32::INFINITY, f32::INFINITY));
    assert!(!close(f32::NAN, f32::NAN) && !close(1.0, f32::INFINITY));
    assert!(!array(&[1], &[1.0]).is_close(&array(&[], &[1.0]), 0.0, 0.0)?);
    Ok(())
}

#[test]
fn threads_see_whole_values_while_another_writes() -> Result<()> {
    card("busy");
    let (w, x) = (Array::zeros(DType::F32, &[3, 80])?, array(&[1, 3], &[1.0; 3]));
    std::thread::scope(|scope| {
        for backend in ["CPU", "CPU", "busy"] {
            let (mut product, x, w) = (Product::new(backend, &w).unwrap(), &x, &w);
            scope.spawn(move || {
                for _ in 0..300 {
                    for seen in [floats(&product.call(x).unwrap()), floats(w)] {
                        assert!(seen.iter().all(|&value| value == seen[0]));
                    }
                }
            });
        }
        (0..300).try_for_each(|round| w.assign(&array(&[3, 80], &[round as f32; 240])))
    })
}

#[test]
fn writers_who_take_turns_do_not_keep_a_reader_out() -> Result<()> {
    const ENOUGH: usize = 2000;
    let (w, writes) = (Array::zeros(DType::F32, &[1])?, AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while writes.fetch_add(1, Relaxed) < ENOUGH {
                    let _held = w.bytes_mut().unwrap();
                    std::thread::sleep(Duration::from_millis(1));
                }
            });
        }
        while writes.load(Relaxed) < 10 {
            std::thread::yield_now();
        }
        (0..5).try_for_each(|_| w.bytes().map(drop))?;
        assert!(writes.swap(ENOUGH, Relaxed) < ENOUGH);
        Ok(())
    })
}

#[test]
fn an_output_that_a_resize_makes_a_view_is_still_right() -> Result<()> {
    let mut s = Session::new()?;
    let (x, bias) = (s.input(DType::F32, &[2, 3])?, s.input(DType::F32, &[1, 3])?);
    // For one row, neither the flattening nor the gradient's sum has anything to move.
    let doubled = s.add(x, x).and_then(|sum| s.transpose(sum, 0, 1))?;
    let flat = s.reshape(doubled, &[-1])?;
    let squares = s.add(x, bias).and_then(|sum| s.mul(sum, sum))?;
    let loss = s.sum(squares, &[0, 1], false)?;
    let gradient = s.grad(loss, &[bias])?[0];
    let (function, workspace) = (s.function(&[x, bias], &[flat, gradient])?, Workspace::new());
    let mut call = |rows, values| -> Result<Vec<_>> {
        let arguments = [array(&[rows, 3], values), array(&[1, 3], &[1.0, 2.0, 3.0])];
        Ok(s.call(&function, &arguments, &workspace)?.iter().map(floats).collect())
    };
    for _ in 0..2 {
        let both = call(2, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
        assert_eq!(both, [&[2.0, 8.0, 4.0, 10.0, 6.0, 12.0][..], &[14.0, 22.0, 30.0]]);
        assert_eq!(call(1, &[1.0, 2.0, 3.0])?, [[2.0, 4.0, 6.0], [4.0, 8.0, 12.0]]);
    }
    Ok(())
}
