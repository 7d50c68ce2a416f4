//! Plans are found again, bounded in number, and share their memory.

mod common;

use common::*;
use tannin::{DType, ErrorKind, Result, Session, Tensor};

fn counters(s: &Session) -> (u64, u64, usize) {
    (s.stats().hits, s.stats().misses, s.stats().plans)
}

/// Three times a temporary copy of a vector of ones.
fn triple(s: &mut Session) -> Result<(Tensor, Tensor)> {
    let x = input(s, &[1], &[1.0]);
    let root = s.concat(&[x], 0).and_then(|copy| s.scale(copy, 3.0))?;
    s.realize(root)?;
    Ok((x, root))
}

fn run_at(s: &mut Session, (x, root): (Tensor, Tensor), len: usize) -> Result<()> {
    s.resize(x, &[len])?;
    s.upload(x, &vec![1.0f32; len])?;
    s.compute()?;
    assert_eq!(read(s, root), vec![3.0; len]);
    Ok(())
}

#[test]
fn the_least_recently_used_plan_goes_first() -> Result<()> {
    let s = &mut Session::new()?;
    s.set_plan_capacity(2)?;
    let graph = triple(s)?;
    for (len, expected) in [
        (1, (1, 1, 1)),
        (2, (1, 2, 2)),
        (1, (2, 2, 2)),
        (3, (2, 3, 2)),
        (1, (3, 3, 2)),
        (2, (3, 4, 2)),
    ] {
        run_at(s, graph, len)?;
        assert_eq!(counters(s), expected);
    }
    assert_refused(s.set_plan_capacity(0), ErrorKind::Argument, &["at least 1"]);
    Ok(())
}

#[test]
fn the_cache_is_bounded_by_default_and_plans_share_one_arena() -> Result<()> {
    let s = &mut Session::new()?;
    let graph = triple(s)?;
    (1..=160).chain(1..=160).try_for_each(|len| run_at(s, graph, len))?;
    assert_eq!(counters(s), (161, 160, 160));
    assert_eq!((s.stats().arena_bytes, s.stats().bytes), (640, 3 * 640));
    (161..=1100).try_for_each(|len| run_at(s, graph, len))?;
    assert_eq!(s.stats().plans, 1024);
    Ok(())
}

#[test]
fn an_evicted_plan_is_built_again_when_its_handle_is_run() -> Result<()> {
    let s = &mut Session::new()?;
    s.set_plan_capacity(1)?;
    let x = input(s, &[1], &[20.0]);
    let roots = [s.add(x, x)?, s.gelu(x)?];
    let plans = [s.plan(&roots[..1])?, s.plan(&roots[1..])?];
    plans.iter().try_for_each(|&plan| s.run(plan))?;
    assert_eq!(roots.map(|root| read(s, root)), [[40.0], [20.0]]);
    assert_eq!(counters(s), (0, 4, 1));
    Ok(())
}

#[test]
fn a_graph_built_again_finds_its_plan_and_memory_stays_flat() -> Result<()> {
    let s = &mut Session::new()?;
    let w = s.weight(DType::F32, &[2, 2])?;
    s.upload(w, &[1.0f32, 2.0, 3.0, 4.0])?;
    let mut bytes = None;
    for round in 0..100 {
        s.reset();
        let x = input(s, &[1, 2], &[round as f32, 1.0]);
        let y = s.matmul(x, w)?;
        s.realize(y)?;
        s.compute()?;
        assert_eq!(read(s, y), [round + 3, 2 * round + 4].map(|value| value as f32));
        assert_eq!(s.stats().bytes, *bytes.get_or_insert(s.stats().bytes));
    }
    assert_eq!(counters(s), (199, 1, 1));
    Ok(())
}

#[test]
fn graphs_that_differ_in_wiring_orientation_or_pins_get_plans_of_their_own() -> Result<()> {
    let s = &mut Session::new()?;
    let (a, b) =
        (input(s, &[2, 2], &[1.0, 2.0, 3.0, 4.0]), input(s, &[2, 2], &[0.0, 1.0, 0.0, 0.0]));
    let (product, transposed) = (s.matmul(a, b)?, s.linear(a, b)?);
    let cases = [
        (s.add(product, a)?, [1.0, 3.0, 3.0, 7.0]),
        (s.add(product, b)?, [0.0, 2.0, 0.0, 3.0]),
        (s.add(transposed, a)?, [3.0, 2.0, 7.0, 4.0]),
    ];
    for (root, expected) in cases {
        s.realize(root)?;
        s.compute()?;
        assert_eq!(read(s, root), expected);
    }
    s.set_output(transposed)?;
    s.compute()?;
    assert_eq!(read(s, transposed), [2.0, 0.0, 4.0, 0.0]);
    assert_eq!(s.stats().misses, 4);
    Ok(())
}

#[test]
fn live_sessions_of_different_shapes_do_not_disturb_each_other() -> Result<()> {
    let mut sessions = [Session::new()?, Session::new()?];
    let graphs = [triple(&mut sessions[0])?, triple(&mut sessions[1])?];
    for turn in 0..6 {
        run_at(&mut sessions[turn % 2], graphs[turn % 2], [5, 900][turn % 2])?;
    }
    assert_eq!(read(&mut sessions[0], graphs[0].1), [3.0; 5]);
    Ok(())
}
