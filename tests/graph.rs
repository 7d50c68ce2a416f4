//! Shape rules, resizing and handles.

mod common;

use common::*;
use tannin::{DType, ErrorKind, Session};

#[test]
fn a_bad_matmul_names_both_operands_and_the_session_goes_on() {
    on_each_backend(|s| {
        let (a, b) = (input(s, &[2, 3], &[1.0; 6]), input(s, &[2, 4], &[2.0; 8]));
        s.set_name(a, "a")?;
        let phrases = ["matmul", "'a' [2, 3]", "input #1 [2, 4]"];
        assert_refused(s.matmul(a, b), ErrorKind::Shape, &phrases);
        assert_refused(s.linear(a, b), ErrorKind::Shape, &phrases);
        assert_refused(s.add(a, b), ErrorKind::Shape, &["add", "[2, 3]", "[2, 4]"]);
        let gram = s.linear(a, a)?;
        s.realize(gram)?;
        s.compute()?;
        assert_eq!(read(s, gram), [3.0; 4]);
        Ok(())
    });
}

#[test]
fn ranks_sizes_and_types_are_checked() -> tannin::Result<()> {
    let mut s = Session::new()?;
    assert_refused(s.input(DType::F32, &[1; 9]), ErrorKind::Shape, &["at most 8"]);
    assert_refused(s.weight(DType::F32, &[1 << 40, 1 << 40]), ErrorKind::Memory, &["too large"]);
    assert_refused(s.input(DType::F32, &[0, usize::MAX]), ErrorKind::Memory, &["too large"]);
    let (scalar, cube) = (s.input(DType::F32, &[])?, s.input(DType::F32, &[2, 2, 2])?);
    let (wide, indices) = (s.input(DType::F32, &[1 << 30, 1])?, s.input(DType::I32, &[2])?);
    assert_refused(s.matmul(scalar, wide), ErrorKind::Shape, &["at least one axis"]);
    let more = s.input(DType::F32, &[3, 2, 2])?;
    assert_refused(s.matmul(cube, more), ErrorKind::Shape, &["[2, 2, 2]", "[3, 2, 2]"]);
    assert_refused(s.linear(wide, wide), ErrorKind::Memory, &["matmul", "too large"]);
    assert_refused(s.gelu(indices), ErrorKind::DType, &["gelu", "int32"]);
    Ok(())
}

#[test]
fn broadcasting_follows_numpy() {
    on_each_backend(|s| {
        let a = input(s, &[2, 1, 1, 1, 2], &[1.0, 2.0, 3.0, 4.0]);
        let b = input(s, &[3, 1], &[10.0, 20.0, 30.0]);
        let sum = s.add(a, b)?;
        s.realize(sum)?;
        s.compute()?;
        assert_eq!(*s.shape(sum)?, [2, 1, 1, 3, 2]);
        let expected = [11, 12, 21, 22, 31, 32, 13, 14, 23, 24, 33, 34];
        assert_eq!(read(s, sum), expected.map(|value| value as f32));
        Ok(())
    });
}

#[test]
fn empty_axes_give_empty_results_or_zeros() {
    on_each_backend(|s| {
        let (x, w) = (input(s, &[2, 0], &[]), input(s, &[0, 3], &[]));
        let (endless, none) = (input(s, &[1 << 40, 0], &[]), input(s, &[0, 0], &[]));
        let roots = [s.matmul(x, w)?, s.matmul(endless, none)?, s.linear(none, endless)?];
        let plan = s.plan(&roots)?;
        s.run(plan)?;
        assert_eq!(roots.map(|root| read(s, root)), [vec![0.0; 6], vec![], vec![]]);
        Ok(())
    });
}

#[test]
fn a_resize_asks_for_a_new_write_and_a_new_compute() {
    on_each_backend(|s| {
        let (x, other) = (input(s, &[2], &[1.0, 2.0]), input(s, &[], &[5.0]));
        let (sum, unaffected) = (s.add(x, other)?, s.add(other, other)?);
        let plan = s.plan(&[sum, unaffected])?;
        s.run(plan)?;
        s.resize(x, &[2])?;
        assert_eq!(read(s, sum), [6.0, 7.0]);

        s.resize(x, &[3])?;
        assert_eq!(*s.shape(sum)?, [3]);
        assert_refused(s.value(sum), ErrorKind::State, &["compute it first"]);
        assert_refused(s.run(plan), ErrorKind::State, &["upload it first"]);
        assert_eq!(read(s, unaffected), [10.0]);
        s.upload(x, &[0.0f32, 1.0, 2.0])?;
        s.run(plan)?;
        assert_eq!(read(s, sum), [5.0, 6.0, 7.0]);
        assert_refused(s.resize(sum, &[1]), ErrorKind::Argument, &["not an input"]);
        Ok(())
    });
}

#[test]
fn a_conflict_is_reported_only_by_the_plans_that_contain_it_until_it_is_mended() {
    on_each_backend(|s| {
        let (a, b) = (input(s, &[2], &[1.0; 2]), input(s, &[2], &[2.0; 2]));
        let (both, alone) = (s.add(a, b)?, s.add(a, a)?);
        let further = s.add(both, a)?;
        let plans = [s.plan(&[further])?, s.plan(&[alone])?];
        s.resize(a, &[3])?;
        s.upload(a, &[1.0f32; 3])?;
        assert_refused(s.run(plans[0]), ErrorKind::Shape, &["add", "[3]", "[2]"]);
        assert_refused(s.gelu(both), ErrorKind::Shape, &["[3]", "[2]"]);
        s.run(plans[1])?;

        s.resize(b, &[3])?;
        s.upload(b, &[2.0f32; 3])?;
        s.run(plans[0])?;
        assert_eq!(read(s, further), [4.0; 3]);
        Ok(())
    });
}

#[test]
fn foreign_stale_and_freed_handles_are_errors() -> tannin::Result<()> {
    let (mut s, mut other) = (Session::new()?, Session::new()?);
    let (x, twin) = (input(&mut s, &[1], &[1.0]), input(&mut other, &[1], &[2.0]));
    let w = s.weight(DType::I32, &[1])?;
    s.upload(w, &[7])?;
    assert_refused(s.add(x, twin), ErrorKind::Handle, &["another session"]);
    let (freed, plan) = (s.plan(&[x])?, s.plan(&[x])?);
    assert_refused(other.run(plan), ErrorKind::Handle, &["another session"]);
    s.free_plan(freed)?;
    assert_refused(s.run(freed), ErrorKind::Handle, &["freed"]);

    s.reset();
    let successor = input(&mut s, &[1], &[3.0]);
    s.plan(&[successor])?;
    assert_refused(s.value(x), ErrorKind::Handle, &["reset"]);
    assert_refused(s.run(plan), ErrorKind::Handle, &["reset"]);
    assert_eq!(s.value(w)?.to_vec::<i32>()?, [7]);
    Ok(())
}
