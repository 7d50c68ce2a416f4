//! The registry, back ends of a user's own, the split of a graph, and comparison.

mod common;

use std::ops::ControlFlow;
use std::sync::Arc;

use common::device::{CAPACITY, Card, TestDevice};
use common::*;
use tannin::backend::{self, Backend, Bindings, Op, Operation, Plan, Program, Unary};
use tannin::{Array, BufferType, DType, Device, ErrorKind, Result, Session, Tensor};

fn open(name: &str, device: TestDevice) -> (Session, Arc<Card>) {
    let card = device.card.clone();
    backend::register(name, device).unwrap();
    (Session::open(name).unwrap(), card)
}

fn lacking_abs() -> TestDevice {
    TestDevice::supporting(|operation| operation.op().name() != "abs")
}

/// Each step, after the back end that runs it.
fn steps(s: &mut Session) -> Vec<String> {
    let steps = s.summary(None).unwrap().steps;
    steps.iter().map(|step| format!("{} {}", step.backend, step.ops)).collect()
}

/// The copies to the card and from it in one compute of `root`.
fn transfers(s: &mut Session, card: &Card, root: Tensor) -> Result<[usize; 2]> {
    s.realize(root)?;
    card.take_transfers();
    s.compute()?;
    let counted = card.take_transfers();
    assert_eq!(s.summary(None)?.copies, counted[0] + counted[1]);
    Ok(counted)
}

#[test]
fn a_registered_back_end_is_listed_with_its_memory_and_opens_by_name() -> Result<()> {
    backend::register("Card0", lacking_abs())?;
    assert_eq!(Session::open("card:0")?.backend_name(), "card");
    assert_refused(Session::open("card1"), ErrorKind::Backend, &["'card1'", "CPU, REF", "Card0"]);
    for taken in ["CARD0", "cpu", "cuda7"] {
        assert_refused(backend::register(taken, lacking_abs()), ErrorKind::Argument, &["already"]);
    }
    for bad in ["", "0", "a b", "a\0"] {
        assert_refused(
            backend::register(bad, lacking_abs()),
            ErrorKind::Argument,
            &["cannot name"],
        );
    }

    let (card, cpu) = (Device::named("CARD0")?, tannin::devices()?.remove(0));
    assert_eq!((&*card.description, card.buffer_type.name()), ("a pretend card", "device"));
    assert_eq!((card.free_bytes, card.total_bytes), (CAPACITY as u64 / 2, CAPACITY as u64));
    assert!(cpu.name == "CPU" && cpu.buffer_type.is_host());
    assert!(0 < cpu.free_bytes && cpu.free_bytes <= cpu.total_bytes);
    Ok(())
}

#[test]
fn what_a_back_end_lacks_runs_on_the_cpu_and_the_summary_says_so() -> Result<()> {
    let (mut s, card) = open("split", lacking_abs());
    let (x, w) =
        (input(&mut s, &[1, 2], &[1.0, -2.0]), input(&mut s, &[2, 2], &[1.0, 2.0, 3.0, 4.0]));
    let product = s.matmul(x, w)?;
    let size = s.abs(product)?;
    let out = s.matmul(size, w)?;
    assert!(s.supports(product)? && !s.supports(size)? && s.supports(x)?);

    assert_eq!(transfers(&mut s, &card, out)?, [1, 1]);
    assert_eq!(read(&mut s, out), [23.0, 34.0]);
    let expected =
        ["split matmul", "split copy to host", "cpu abs", "split copy to device", "split matmul"];
    assert_eq!(steps(&mut s), expected);
    assert!(s.summary(None)?.to_string().contains("1 on the CPU instead, with 2 copies"));
    assert_eq!(s.to_dot(None)?.matches("orange").count(), 1);
    Ok(())
}

#[test]
fn a_value_crosses_once_however_many_steps_and_views_use_it() -> Result<()> {
    let (mut s, card) = open("once", lacking_abs());
    let x = input(&mut s, &[2, 2], &[1.0, -2.0, 3.0, -4.0]);
    let turned = s.transpose(x, 0, 1)?;
    let (a, b) = (s.abs(x)?, s.abs(turned)?);
    let (first, second) = (s.matmul(a, b)?, s.matmul(b, a)?);
    let out = s.add(first, second)?;
    assert_eq!(transfers(&mut s, &card, out)?, [2, 1]);
    assert_eq!(read(&mut s, out), [15.0, 25.0, 25.0, 45.0]);
    Ok(())
}

#[test]
fn light_ops_between_two_that_fall_back_go_with_them_but_a_matmul_does_not() -> Result<()> {
    let (mut s, card) = open("light", lacking_abs());
    let x = input(&mut s, &[1, 1], &[-3.0]);
    let size = s.abs(x)?;
    let light = s.scale(size, 2.0).and_then(|y| s.neg(y)).and_then(|y| s.abs(y))?;
    assert_eq!(transfers(&mut s, &card, light)?, [1, 1]);
    assert_eq!(read(&mut s, light), [6.0]);

    let heavy = s.matmul(size, size).and_then(|y| s.abs(y))?;
    assert_eq!(transfers(&mut s, &card, heavy)?, [2, 2]);
    assert_eq!(read(&mut s, heavy), [9.0]);
    Ok(())
}

#[test]
fn device_buffers_serve_only_the_back_ends_of_their_card() -> Result<()> {
    let device = lacking_abs();
    let ((mut first, card), (mut second, _)) =
        (open("twin0", device.clone()), open("twin1", device));
    let weights = [first.weight(DType::F32, &[3])?, first.weight(DType::F32, &[2])?];
    let buffer = first.allocate_weights(None)?;
    first.upload(weights[1], &[5.0f32, 6.0])?;
    assert_eq!(card.allocations.load(std::sync::atomic::Ordering::Relaxed), 1);

    let shared = second.weight(DType::F32, &[2])?;
    second.place(shared, &buffer, 64)?;
    let negated = second.neg(shared)?;
    assert_eq!(transfers(&mut second, &card, negated)?, [0, 0]);
    assert_eq!(read(&mut second, negated), [-5.0, -6.0]);

    for mut stranger in [Session::new()?, open("twin2", lacking_abs()).0] {
        let w = stranger.weight(DType::F32, &[2])?;
        assert_refused(stranger.place(w, &buffer, 0), ErrorKind::Backend, &["device memory"]);
    }
    assert_refused(first.allocate_weights(&BufferType::host()), ErrorKind::Backend, &["host"]);
    first.weight(DType::F32, &[CAPACITY])?;
    assert_refused(first.allocate_weights(None), ErrorKind::Memory, &["the card is full"]);
    Ok(())
}

/// A small block, and its nodes from the first computed one on.
fn block(s: &mut Session) -> Result<[Tensor; 4]> {
    let (x, w) = (random(&[5, 19], 1), random(&[19, 19], 2));
    let (x, w) = (input(s, &[5, 19], &floats(&x)), input(s, &[19, 19], &floats(&w)));
    let product = s.matmul(x, w)?;
    let hidden = s.tanh(product)?;
    let sum = s.add(hidden, x)?;
    let out = s.softmax(sum, -1)?;
    s.set_name(hidden, "hidden")?;
    s.realize(out)?;
    Ok([product, hidden, sum, out])
}

#[test]
fn a_planted_wrong_kernel_is_found_from_either_side() -> Result<()> {
    let mut device = TestDevice::supporting(|_| true);
    device.tamper = |operation, result| {
        let mut values = floats(&result);
        if *operation.op() == Op::Unary(Unary::Tanh) {
            values[2 * 19 + 7] += 0.01;
        }
        Array::from_slice(&result.shape(), &values).unwrap()
    };
    for (mut s, other) in [(open("faulty", device).0, "CPU"), (Session::new()?, "faulty")] {
        let [_, hidden, ..] = block(&mut s)?;
        let found = s.first_difference(None, other, None)?.expect("the fault is found");
        assert_eq!((found.tensor, found.op), (hidden, "tanh"));
        let (position, own, other_value) = found.worst_values().unwrap();
        assert!(position == [2, 7] && ((own - other_value).abs() - 0.01).abs() < 1e-5);
        assert!(found.to_string().starts_with("'hidden' = tanh(matmul #2 float32 [5, 19])"));
        assert!(s.first_difference(None, other, 0.1)?.is_none());
    }
    Ok(())
}

#[test]
fn compare_shows_every_node_even_if_fused_until_it_is_stopped() -> Result<()> {
    let mut s = Session::new()?;
    let nodes = block(&mut s)?;
    for wanted in [2, 4, 9] {
        let mut seen = Vec::new();
        s.compare(None, "REF", |node| {
            assert_close(&floats(&node.own), &floats(&node.other), 1e-5);
            seen.push(node.tensor);
            if seen.len() == wanted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        assert_eq!(seen, nodes[..wanted.min(4)]);
    }
    assert_refused(s.first_difference(None, "nope", None), ErrorKind::Backend, &["CPU, REF"]);
    assert_refused(s.first_difference(None, "REF", f64::NAN), ErrorKind::Argument, &["tolerance"]);
    Ok(())
}

#[test]
fn compare_leaves_the_state_of_the_session_alone() -> Result<()> {
    let mut s = Session::new()?;
    let (count, one) = (s.weight(DType::F32, &[1])?, s.scalar(1.0)?);
    let step = s.add(count, one).and_then(|next| s.copy_into(count, next))?;
    s.realize(step)?;
    s.compute()?;
    let mut last = Vec::new();
    s.compare(None, "REF", |node| {
        last = floats(&node.other);
        ControlFlow::Continue(())
    })?;
    assert_eq!((last, read(&mut s, count)), (vec![2.0], vec![1.0]));
    Ok(())
}

/// A back end on the host with one kernel, which works on the session's memory where it lies.
struct Negator;
struct Negations(Plan);

impl Backend for Negator {
    fn supports(&self, operation: &Operation) -> bool {
        *operation.op() == Op::Unary(Unary::Neg) && operation.operands()[0].is_dense()
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        Ok(Box::new(Negations(plan)))
    }
}

impl Program for Negations {
    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        self.0.steps().iter().try_for_each(|step| {
            bindings.with_host(step, |operands, result| {
                let x: &[f32] = bytemuck::cast_slice(operands[0]);
                assert!(!x.contains(&13.0), "unlucky");
                bytemuck::cast_slice_mut(result).iter_mut().zip(x).for_each(|(y, x)| *y = -x);
            })
        })
    }
}

#[test]
fn a_host_back_end_shares_memory_with_the_cpu_and_may_even_panic() -> Result<()> {
    backend::register("negator", Negator)?;
    let mut s = Session::open("negator")?;
    let w = s.weight(DType::F32, &[2, 2])?;
    let buffer = s.allocate_weights(None)?;
    let out = s.neg(w).and_then(|x| s.matmul(x, w)).and_then(|x| s.relu(x))?;
    s.realize(out)?;
    assert_eq!(steps(&mut s), ["negator neg", "cpu matmul+relu"]);

    s.upload(w, &[13.0f32; 4])?;
    assert_refused(tannin::catch_panic(|| s.compute()), ErrorKind::Internal, &["unlucky"]);
    assert_refused(s.value(out), ErrorKind::State, &["compute it first"]);
    buffer.set_bytes(0, bytemuck::cast_slice(&[1.0f32, -2.0, 3.0, 4.0]))?;
    s.compute()?;
    assert_eq!(read(&mut s, out), [5.0, 10.0, 0.0, 0.0]);
    Ok(())
}
