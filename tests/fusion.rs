//! A chain of elementwise ops is one step, whatever its length, shapes and types, and even if it can
//! fail. So is a quantized product with what surrounds it in a decoder.

mod common;

use std::ops::ControlFlow;

use common::*;
use proptest::prelude::*;
use tannin::{DType, ErrorKind, Result, Session, Tensor};

/// More than one block, and enough for a second thread.
const LEN: usize = 40_001;

fn on_each_that_fuses(test: impl Fn(&str) -> Result<()>) {
    for backend in tannin::backend_names().iter().filter(|&name| name != "REF") {
        println!("on {backend}");
        test(backend).unwrap();
    }
}

/// `x` cut to an integer, squared, taken through float16 and bfloat16, and doubled.
fn chain(s: &mut Session, x: Tensor) -> Result<[Tensor; 2]> {
    let whole = s.cast(x, DType::I32)?;
    let square = s.mul(whole, whole)?;
    let half = s.cast(square, DType::F16)?;
    let coarse = s.cast(half, DType::BF16)?;
    for (tensor, name) in [(whole, "whole"), (square, "square"), (half, "half")] {
        s.set_name(tensor, name)?;
    }
    Ok([half, s.add(coarse, coarse)?])
}

#[test]
fn casts_and_integer_ops_are_one_step_that_stores_a_narrow_pin() {
    on_each_that_fuses(|backend| {
        let s = &mut Session::open(backend)?;
        let x = input(s, &[LEN], &Vec::from_iter((0..LEN).map(|at| (at % 13) as f32 + 0.75)));
        let [half, root] = chain(s, x)?;
        s.set_output(half)?;
        s.realize(root)?;
        s.compute()?;

        assert_eq!(s.summary(None)?.steps.len(), 1);
        let squares = || (0..LEN).map(|at| (at % 13 * (at % 13)) as f32);
        assert_eq!(
            s.value(half)?.to_vec::<tannin::f16>()?,
            Vec::from_iter(squares().map(tannin::f16::from_f32))
        );
        assert_eq!(read(s, root), Vec::from_iter(squares().map(|square| 2.0 * square)));
        Ok(())
    });
}

#[test]
fn an_error_names_the_first_op_that_fails_anywhere() {
    on_each_that_fuses(|backend| {
        // The first value fails at a later op than the last does.
        for (last, phrases) in [
            (1.0, ["half", "float16 cannot hold"]),
            (50_000.0, ["square", "does not fit int32"]),
            (3e9, ["whole", "int32 cannot hold"]),
        ] {
            let (s, mut values) = (&mut Session::open(backend)?, vec![1.0; LEN]);
            (values[0], values[LEN - 1]) = (300.0, last);
            let x = input(s, &[LEN], &values);
            let [_, root] = chain(s, x)?;
            s.realize(root)?;
            assert_refused(s.compute(), ErrorKind::DType, &phrases);
            let compared = s.compare(None, "REF", |_| ControlFlow::Continue(()));
            assert_refused(compared, ErrorKind::DType, &phrases);
        }
        Ok(())
    });
}

fn steps(s: &mut Session) -> Result<Vec<String>> {
    Ok(s.summary(None)?.steps.into_iter().map(|step| step.ops).collect())
}

/// An input of values from 0 up to 1, and those values.
fn ramp(s: &mut Session, shape: &[usize]) -> (Tensor, Vec<f32>) {
    let values = Vec::from_iter((0..shape.iter().product()).map(|at| (at % 17) as f32 / 17.0));
    (input(s, shape, &values), values)
}

#[test]
fn ops_on_smaller_operands_are_in_the_one_step_in_any_order_and_write_their_pins() {
    on_each_that_fuses(|backend| {
        const N: usize = 301;
        for rows in [0, 1, 3, N] {
            for (small_first, pins) in [(false, false), (false, true), (true, false), (true, true)]
            {
                let s = &mut Session::open(backend)?;
                let [(x, xs), (g, gs), (m, ms)] =
                    [&[rows, N][..], &[N], &[rows, 1]].map(|shape| ramp(s, shape));
                let (one, shift) = (s.scalar(1.0)?, s.exp(m)?);
                let (centred, sum) = (s.sub(x, shift)?, s.add(g, one)?);
                let gain = s.sqrt(sum)?;
                let root = if small_first { s.mul(gain, centred) } else { s.mul(centred, gain) }?;
                if pins {
                    [one, sum, centred].into_iter().try_for_each(|pin| s.set_output(pin))?;
                }
                s.realize(root).and(s.compute())?;

                assert_eq!(steps(s)?.len(), 1);
                let differences = || (0..rows * N).map(|at| xs[at] - ms[at / N].exp());
                let products =
                    differences().zip(gs.iter().cycle()).map(|(x, g)| x * (g + 1.0).sqrt());
                assert_close(&read(s, root), &Vec::from_iter(products), 1e-5);
                if pins {
                    assert_eq!(read(s, one), [1.0]);
                    assert_eq!(read(s, sum), Vec::from_iter(gs.iter().map(|g| g + 1.0)));
                    assert_close(&read(s, centred), &Vec::from_iter(differences()), 1e-5);
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_computed_scalar_is_in_the_step_and_a_later_step_can_read_a_small_result() {
    on_each_that_fuses(|backend| {
        let s = &mut Session::open(backend)?;
        let x = input(s, &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        let (g, t) = (input(s, &[3], &[1.0, 2.0, 3.0]), input(s, &[], &[4.0]));
        let gain = s.sqrt(t).and_then(|scale| s.mul(g, scale))?;
        let scaled = s.neg(x).and_then(|x| s.mul(x, gain))?;
        let root = s.sum(scaled, &[0], false).and_then(|total| s.sub(total, gain))?;
        s.realize(root).and(s.compute())?;
        assert_eq!(steps(s)?, ["sqrt+mul+neg+mul", "sum", "sub"]);
        assert_eq!(read(s, root), [-5.0 * 2.0 - 2.0, -7.0 * 4.0 - 4.0, -9.0 * 6.0 - 6.0]);
        Ok(())
    });
}

#[test]
fn an_error_names_the_first_op_that_fails_in_any_pass() {
    on_each_that_fuses(|backend| {
        for (small, large, name) in
            [(3e9, 3e9, "narrow"), (1.0, 3e9, "wide"), (7e4, 7e4, "product")]
        {
            let s = &mut Session::open(backend)?;
            let (g, x) = (input(s, &[2], &[1.0, small]), input(s, &[3, 2], &[large; 6]));
            let (narrow, wide) = (s.cast(g, DType::I32)?, s.cast(x, DType::I32)?);
            let product =
                (0..100).try_fold(wide, |x, _| s.neg(x)).and_then(|x| s.mul(narrow, x))?;
            for (tensor, name) in [(narrow, "narrow"), (wide, "wide"), (product, "product")] {
                s.set_name(tensor, name)?;
            }
            s.realize(product)?;
            assert_eq!(steps(s)?.len(), 1);
            assert_refused(s.compute(), ErrorKind::DType, &[name, "int32"]);
        }
        Ok(())
    });
}

/// Adds 1 to `g` and then `g` to `x`, so many times. Returns each `x`.
fn running_sums(
    s: &mut Session,
    mut x: Tensor,
    mut g: Tensor,
    count: usize,
) -> Result<Vec<Tensor>> {
    let add = |_| {
        g = s.scalar(1.0).and_then(|one| s.add(g, one))?;
        x = s.add(x, g)?;
        Ok(x)
    };
    (0..count).map(add).collect()
}

#[test]
fn a_long_chain_is_one_step_whose_memory_does_not_grow_with_its_length() {
    on_each_that_fuses(|backend| {
        for small in [[1, 50], [30, 50]] {
            let memory = |count: usize| -> Result<usize> {
                let s = &mut Session::open(backend)?;
                let x = input(s, &[30, 50], &Vec::from_iter((0..1500).map(|at| at as f32)));
                let g = input(s, &small, &vec![0.0; small[0] * 50]);
                let sums = running_sums(s, x, g, count)?;
                s.set_output(sums[199])?;
                s.realize(sums[count - 1]).and(s.compute())?;
                for count in [200, count] {
                    let expected = (0..1500).map(|at| (at + count * (count + 1) / 2) as f32);
                    assert_eq!(read(s, sums[count - 1]), Vec::from_iter(expected));
                }
                let summary = s.summary(None)?;
                assert_eq!((summary.steps.len(), summary.fused), (1, 2 * count - 1));
                Ok(summary.arena_bytes + summary.scratch_bytes)
            };
            assert_eq!(memory(512)?, memory(4096)?);
        }
        Ok(())
    });
}

#[test]
fn every_result_of_a_long_chain_can_be_pinned_or_compared() {
    on_each_that_fuses(|backend| {
        let s = &mut Session::open(backend)?;
        let (x, g) = (input(s, &[3, 2], &[0.0; 6]), input(s, &[2], &[0.0; 2]));
        let sums = running_sums(s, x, g, 500)?;
        s.realize(sums[499]).and(s.compute())?;
        let mut compared = 0;
        s.compare(None, "REF", |node| {
            assert_eq!(node.worst, None, "{node}");
            compared += usize::from(node.op == "add");
            ControlFlow::Continue(())
        })?;
        assert_eq!(compared, 1000);

        sums.iter().try_for_each(|&sum| s.set_output(sum))?;
        s.realize(sums[499]).and(s.compute())?;
        assert_eq!(steps(s)?.len(), 1);
        for (count, sum) in (1..).zip(sums) {
            assert_eq!(read(s, sum), [(count * (count + 1) / 2) as f32; 6]);
        }
        Ok(())
    });
}

type Build = fn(&mut Session, Tensor, Tensor) -> Result<Tensor>;

const OPS: [Build; 4] =
    [Session::add, |s, a, b| s.sub(b, a), Session::maximum, |s, a, _| s.tanh(a)];

proptest! {
    /// Each move is an op, its two operands counted back from the newest node, and whether to pin it.
    #[test]
    fn a_graph_of_random_broadcasts_is_one_step_with_the_bits_of_each_op_run_alone(
        lengths in [0..4usize, 1..9usize, 1..70usize],
        leaves in prop::collection::vec((0..4usize, any::<[bool; 3]>()), 1..6),
        moves in prop::collection::vec((0..4usize, [0..3usize, 0..12], any::<bool>()), 1..100),
    ) {
        let (s, alone) = (&mut Session::new()?, &mut Session::new()?);
        let mut nodes = Vec::new();
        for (seed, (first_axis, is_full)) in (0..).zip(leaves) {
            let length = |axis: usize| if is_full[axis] { lengths[axis] } else { 1 };
            let values = random(&Vec::from_iter((first_axis..3).map(length)), seed);
            nodes.push((s.bind(&values, false)?, values, false));
        }
        for &(op, operands, pin) in &moves {
            let [a, b] = operands.map(|back| &nodes[nodes.len() - 1 - back % nodes.len()]);
            let (x, y) = (alone.bind(&a.1, false)?, alone.bind(&b.1, false)?);
            let expected = OPS[op](alone, x, y)?;
            alone.realize(expected).and(alone.compute())?;
            nodes.push((OPS[op](s, a.0, b.0)?, alone.value(expected)?, pin));
        }
        // The root needs every pin, since a plan computes nothing else.
        let (mut root, pins) = (nodes[nodes.len() - 1].0, nodes.iter().filter(|node| node.2));
        for (pin, ..) in pins.clone() {
            s.set_output(*pin)?;
            root = s.add(root, *pin)?;
        }
        s.realize(root).and(s.compute())?;

        prop_assert_eq!(steps(s)?.len(), 1);
        for (pin, expected, _) in pins {
            prop_assert_eq!(&*s.value(*pin)?.bytes()?, &*expected.bytes()?);
        }
    }
}

#[test]
fn the_summary_of_a_very_long_chain_prints() -> Result<()> {
    let s = &mut Session::new()?;
    let x = input(s, &[2, 2], &[1.0; 4]);
    let root = (0..20_000).try_fold(x, |x, _| s.gelu(x)).and_then(|x| s.softmax(x, -1))?;
    s.realize(root)?;
    let text = s.summary(None)?.to_string();
    let lengths = Vec::from_iter(text.lines().map(str::len));
    assert!(lengths[0] > 5 * 20_000 && lengths[1] < 200, "{lengths:?}");
    Ok(())
}

#[test]
fn a_decoders_norms_gate_and_ropes_join_its_products() -> Result<()> {
    let s = &mut Session::new()?;
    let (root, _) = decoder::layer(s, 1, 0.5)?;
    s.realize(root)?;
    s.compute()?;
    assert_eq!(
        steps(s)?,
        [
            "rms_norm+matmul+rope+rope+cast",
            "set_rows",
            "cast",
            "set_rows",
            "attention",
            "matmul+add",
            "rms_norm+matmul+silu+matmul+mul",
            "matmul+add",
        ]
    );
    // Each value is 32, so attention adds 512. The gate and what it multiplies are both 16.
    let expected = 1.0 + 512.0 + 16.0 * 16.0 * 16.0;
    assert!(read(s, root).iter().all(|y| (y / expected - 1.0).abs() < 2e-3));
    Ok(())
}

#[test]
fn keys_that_overflow_in_a_products_step_leave_the_cache_as_it_was() -> Result<()> {
    for tokens in [1, 70] {
        let s = &mut Session::new()?;
        let (root, keys) = decoder::layer(s, tokens, 2000.0)?;
        s.realize(root)?;
        assert_refused(s.compute(), ErrorKind::DType, &["rope", "float16 cannot hold"]);
        assert!(keys.bytes()?.iter().all(|&byte| byte == 0));
    }
    Ok(())
}
