//! Views, writes, and indices that arrive as data.

mod common;

use common::*;
use tannin::{DType, ErrorKind, Result, Session, Tensor};

const SIX: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

fn indices(s: &mut Session, values: &[i32]) -> Result<Tensor> {
    let tensor = s.input(DType::I32, &[values.len()])?;
    s.upload(tensor, values).map(|()| tensor)
}

#[test]
fn a_view_of_a_leaf_reads_and_writes_as_its_elements_without_a_plan() {
    on_each_backend(|s| {
        let x = input(s, &[2, 3], &SIX);
        let (turned, odd) = (s.transpose(x, 0, -1)?, s.slice_by(x, 1, .., 2)?);
        assert_eq!(read(s, turned), [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
        s.upload(odd, &[10.0f32, 12.0, 13.0, 15.0])?;
        s.set_bytes(turned, 12, &14.0f32.to_ne_bytes())?;
        assert_eq!(read(s, x), [10.0, 1.0, 12.0, 13.0, 14.0, 15.0]);

        let mut bytes = [0; 6];
        s.get_bytes(turned, 2, &mut bytes)?;
        assert_eq!(bytes, bytemuck::cast_slice::<f32, u8>(&[10.0, 13.0])[2..]);
        Ok(())
    });
}

#[test]
fn pinning_a_view_pins_its_base_even_when_a_resize_turns_a_copy_into_a_view() {
    on_each_backend(|s| {
        let x = input(s, &[2, 3], &SIX);
        let base = s.neg(x)?;
        let flat = s.transpose(base, 0, 1).and_then(|turned| s.reshape(turned, &[-1]))?;
        let total = s.sum(flat, &[], false)?;
        s.set_output(flat)?;
        s.realize(total)?;
        s.compute()?;
        assert_eq!(read(s, flat), [0.0, -3.0, -1.0, -4.0, -2.0, -5.0]);
        assert_refused(s.value(base), ErrorKind::State, &["temporary"]);

        s.resize(x, &[1, 6])?;
        s.upload(x, &SIX)?;
        s.compute()?;
        assert_eq!([read(s, flat), read(s, base)], [SIX.map(|x| -x); 2]);
        Ok(())
    });
}

#[test]
fn reads_and_writes_of_one_storage_keep_the_order_of_the_roots() {
    on_each_backend(|s| {
        let (cache, new) = (s.weight(DType::F32, &[2])?, input(s, &[], &[7.0]));
        let (before, after) = (s.neg(cache)?, s.neg(cache)?);
        let write = s.slice(cache, 0, -1..).and_then(|slot| s.copy_into(slot, new))?;
        s.copy_into(cache, new)?; // No root needs it, so it never runs.
        let plan = s.plan(&[before, write, after])?;
        s.run(plan)?;
        assert_eq!([read(s, before), read(s, after)], [[0.0, 0.0], [0.0, -7.0]]);
        Ok(())
    });
}

#[test]
fn a_write_may_read_what_it_overwrites() {
    on_each_backend(|s| {
        let x = input(s, &[6], &SIX);
        let (tail, head) = (s.slice(x, 0, 1..)?, s.slice(x, 0, ..-1)?);
        let shift = s.copy_into(tail, head)?;
        s.realize(shift)?;
        s.compute()?;
        s.compute()?;
        assert_eq!(read(s, x), [0.0, 0.0, 0.0, 1.0, 2.0, 3.0]);
        Ok(())
    });
}

#[test]
fn a_write_that_could_not_land_is_refused() -> Result<()> {
    let mut s = Session::new()?;
    let (x, one) = (input(&mut s, &[2, 3], &SIX), s.scalar(1.0)?);
    let repeated = s.broadcast_to(x, &[2, 2, 3])?;
    let copied = s.transpose(x, 0, 1).and_then(|turned| s.reshape(turned, &[6]))?;
    let result = s.neg(x)?;
    let (stored, part) = (s.stored(result)?, s.slice(result, 0, 1..)?);
    assert_refused(s.copy_into(repeated, one), ErrorKind::Argument, &["copy_into", "broadcast"]);
    assert_refused(s.upload(repeated, &[0.0f32; 12]), ErrorKind::Argument, &["broadcast"]);
    assert_refused(s.copy_into(copied, one), ErrorKind::Argument, &["would be lost"]);
    assert_refused(s.copy_into(stored, one), ErrorKind::Argument, &["another plan's"]);
    assert_refused(s.upload(part, &[0.0f32; 3]), ErrorKind::Argument, &["computed"]);
    assert_refused(s.copy_into(x, repeated), ErrorKind::Shape, &["[2, 2, 3]", "[2, 3]"]);
    Ok(())
}

#[test]
fn a_write_of_a_float_that_no_integer_holds_changes_nothing() {
    on_each_backend(|s| {
        let (target, x) = (indices(s, &[1, 2])?, input(s, &[2], &[5.0, f32::NAN]));
        let write = s.copy_into(target, x)?;
        s.realize(write)?;
        assert_refused(s.compute(), ErrorKind::DType, &["int32"]);
        assert_eq!(s.value(target)?.to_vec::<i32>()?, [1, 2]);
        Ok(())
    });
}

#[test]
fn a_stored_view_reads_the_last_result_without_computing_or_writing() {
    on_each_backend(|s| {
        let x = input(s, &[2, 3], &SIX);
        let row = s.neg(x).and_then(|y| s.slice(y, 0, 1..))?;
        let again = s.stored(row).and_then(|kept| s.abs(kept))?;
        let plans = [s.plan(&[row])?, s.plan(&[again])?];
        s.run(plans[0])?;
        s.upload(x, &[9.0f32; 6])?;
        s.run(plans[1])?;
        assert_eq!(read(s, again), [3.0, 4.0, 5.0]);
        Ok(())
    });
}

#[test]
fn a_stored_copy_stays_one_when_a_resize_would_let_it_be_a_view() {
    on_each_backend(|s| {
        let x = input(s, &[2, 3], &SIX);
        let merged = s.transpose(x, 0, 1).and_then(|turned| s.reshape(turned, &[-1]))?;
        let again = s.stored(merged).and_then(|kept| s.neg(kept))?;
        let plans = [s.plan(&[merged])?, s.plan(&[again])?];
        s.resize(x, &[1, 3])?;
        s.upload(x, &[1.0f32, 2.0, 3.0])?;
        s.run(plans[0])?;
        s.upload(x, &[9.0f32; 3])?;
        s.run(plans[1])?;
        assert_eq!(read(s, again), [-1.0, -2.0, -3.0]);
        Ok(())
    });
}

#[test]
fn a_bad_index_is_an_error_that_names_the_op_and_then_a_good_one_works() {
    on_each_backend(|s| {
        let (table, rows) = (input(s, &[3, 2], &SIX), indices(s, &[0, 3])?);
        s.set_name(rows, "tokens")?;
        let picked = s.get_rows(table, rows)?;
        s.realize(picked)?;
        assert_refused(s.compute(), ErrorKind::Argument, &["get_rows", "'tokens'", "index 3"]);
        s.upload(rows, &[2, 0])?;
        s.compute()?;
        s.upload(rows, &[-1, 0])?;
        assert_refused(s.compute(), ErrorKind::Argument, &["index -1", "below 3"]);
        assert_eq!(read(s, picked), [4.0, 5.0, 0.0, 1.0]);
        Ok(())
    });
}

#[test]
fn input_indices_are_checked_before_the_first_write_and_computed_ones_when_they_are_known() {
    on_each_backend(|s| {
        let (cache, row) = (s.weight(DType::F32, &[2])?, input(s, &[1], &[7.0]));
        let (good, bad) = (indices(s, &[1])?, indices(s, &[0, 0, 2])?);
        let (write, strided) = (s.set_rows(cache, good, row)?, s.slice_by(bad, 0, .., 2)?);
        let early = s.get_rows(write, strided)?;
        s.realize(early)?;
        assert_refused(s.compute(), ErrorKind::Argument, &["index 2, at position 1"]);
        assert_eq!(read(s, cache), [0.0, 0.0]);

        let late = s.add(good, good).and_then(|twice| s.get_rows(cache, twice))?;
        s.set_name(late, "late")?;
        s.realize(late)?;
        assert_refused(s.compute(), ErrorKind::Argument, &["get_rows 'late'", "index 2"]);
        assert_refused(s.value(late), ErrorKind::State, &["compute it first"]);
        Ok(())
    });
}

#[test]
fn an_index_is_checked_once_however_often_it_is_repeated() {
    on_each_backend(|s| {
        let (table, rows) = (input(s, &[6], &SIX), indices(s, &[0, 6])?);
        let picked = s.broadcast_to(rows, &[1 << 46, 2]).and_then(|all| s.get_rows(table, all))?;
        let plan = s.function(&[], &[picked])?.plan();
        assert_refused(s.run(plan), ErrorKind::Argument, &["index 6, at position 1"]);
        s.upload(rows, &[0, 5])?;
        assert_refused(s.run(plan), ErrorKind::Memory, &[]);
        Ok(())
    });
}

#[test]
fn views_follow_a_resize_or_report_the_conflict() -> Result<()> {
    let mut s = Session::new()?;
    let x = s.input(DType::F32, &[2, 5, 6])?;
    let heads = s.unflatten(x, -1, &[-1, 3])?;
    let (rows, last, fifth) =
        (s.flatten(heads, 0, 1)?, s.slice(x, 1, -1..)?, s.slice(x, 1, 4..=4)?);
    s.resize(x, &[7, 4, 9])?;
    assert_eq!(*s.shape(rows)?, [28, 3, 3]);
    assert_eq!(*s.shape(last)?, [7, 1, 9]);
    assert_refused(s.shape(fifth), ErrorKind::Shape, &["slice", "4..5", "0..4"]);
    Ok(())
}

#[test]
fn impossible_views_are_refused() -> Result<()> {
    let mut s = Session::new()?;
    let (x, shape) = (s.input(DType::F32, &[2, 3])?, ErrorKind::Shape);
    assert_refused(s.reshape(x, &[4, -1]), shape, &["reshape", "6 values", "[4, -1]"]);
    assert_refused(s.reshape(x, &[0, -1]), shape, &["6 values"]);
    assert_refused(s.reshape(x, &[-1, -1]), shape, &["only one"]);
    assert_refused(s.reshape(x, &[isize::MAX, isize::MAX]), shape, &["6 values"]);
    assert_refused(s.unflatten(x, 0, &[1; 8]), shape, &["2 values"]);
    assert_refused(s.permute(x, &[0]), shape, &["2 axes"]);
    assert_refused(s.permute(x, &[1, -1]), ErrorKind::Argument, &["twice"]);
    assert_refused(s.transpose(x, 0, -3), shape, &["no axis -3"]);
    assert_refused(s.slice(x, isize::MIN, ..), shape, &["no axis"]);
    assert_refused(s.slice(x, 1, isize::MIN..), shape, &["0..3"]);
    assert_refused(s.slice(x, 1, ..=isize::MAX), shape, &["0..3"]);
    assert_refused(s.slice_by(x, 1, .., 0), ErrorKind::Argument, &["step"]);
    assert_refused(s.flatten(x, 1, 0), ErrorKind::Argument, &["after the last"]);
    assert_refused(s.broadcast_to(x, &[3]), shape, &["[2, 3]", "[3]"]);
    let one = s.slice_by(x, 0, .., usize::MAX)?;
    assert_eq!(*s.shape(one)?, [1, 3]);
    Ok(())
}
