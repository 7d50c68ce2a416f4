//! What can be read and written, and when.

mod common;

use common::*;
use tannin::{DType, ErrorKind, Session};

#[test]
fn inputs_survive_a_compute() {
    on_each_backend(|s| {
        let (a, b) = (input(s, &[1], &[1.0]), input(s, &[1], &[10.0]));
        let sum = s.add(a, b)?;
        s.realize(sum)?;
        for _ in 0..2 {
            s.compute()?;
            assert_eq!([sum, a, b].map(|t| read(s, t)), [[11.0], [1.0], [10.0]]);
        }
        Ok(())
    });
}

#[test]
fn gelu_is_precise_where_a_table_would_not_be() {
    on_each_backend(|s| {
        let x = input(s, &[2], &[1.0, 8.082]);
        let y = s.gelu(x)?;
        s.realize(y)?;
        s.compute()?;
        assert_close(&read(s, y), &[0.841192, 8.082], 1e-5);
        Ok(())
    });
}

#[test]
fn a_temporary_cannot_be_read_until_it_is_pinned_and_computed() {
    on_each_backend(|s| {
        let (x, w) = (input(s, &[1, 2], &[1.0, 2.0]), input(s, &[2, 1], &[3.0, 4.0]));
        let product = s.matmul(x, w)?;
        s.set_name(product, "product")?;
        let root = s.gelu(product)?;
        assert_refused(s.compute(), ErrorKind::State, &["realize"]);
        s.realize(root)?;
        assert_refused(s.value(root), ErrorKind::State, &["compute it first"]);
        s.compute()?;
        assert_refused(s.value(product), ErrorKind::State, &["'product'", "set_output"]);

        s.set_output(product)?;
        assert_refused(s.value(product), ErrorKind::State, &["compute it first"]);
        assert_eq!(read(s, root), [11.0]);
        s.compute()?;
        assert_eq!(read(s, product), [11.0]);
        assert_refused(s.upload(product, &[0.0f32]), ErrorKind::Argument, &["is computed"]);
        Ok(())
    });
}

#[test]
fn weights_start_as_zeros_and_inputs_must_be_written() {
    on_each_backend(|s| {
        let (x, w) = (s.input(DType::F32, &[3])?, s.weight(DType::F32, &[3])?);
        s.set_name(x, "x")?;
        assert_eq!(read(s, w), [0.0; 3]);
        let sum = s.add(x, w)?;
        s.realize(sum)?;
        assert_refused(s.compute(), ErrorKind::State, &["'x'", "upload"]);
        assert_refused(s.value(x), ErrorKind::State, &["'x'", "upload"]);
        s.upload(x, &[1.0f32, 2.0, 3.0])?;
        s.compute()?;
        assert_eq!(read(s, sum), [1.0, 2.0, 3.0]);
        Ok(())
    });
}

#[test]
fn a_first_partial_write_leaves_zeros_and_a_later_one_leaves_the_rest() {
    on_each_backend(|s| {
        let x = input(s, &[4], &[9.0; 4]);
        s.resize(x, &[3])?;
        s.set_bytes(x, 4, &5f32.to_ne_bytes())?;
        assert_eq!(read(s, x), [0.0, 5.0, 0.0]);
        s.set_bytes(x, 0, &7f32.to_ne_bytes())?;
        assert_eq!(read(s, x), [7.0, 5.0, 0.0]);
        Ok(())
    });
}

#[test]
fn a_packed_weight_reads_back_and_no_write_leaves_it_stale() {
    for transposed in [false, true] {
        let (mut s, k, n) = (Session::new().unwrap(), 5, 70);
        let mut values: Vec<_> = (0..k * n).map(|i| i as f32).collect();
        let x = input(&mut s, &[1, k], &[1.0; 5]);
        let w = input(&mut s, &if transposed { [n, k] } else { [k, n] }, &values);
        let y = if transposed { s.linear(x, w) } else { s.matmul(x, w) }.unwrap();
        s.realize(y).unwrap();

        for (at, value) in [(0, -1.0f32), (349, 0.5), (123, 1e4)] {
            values[at] = value;
            s.set_bytes(w, 4 * at, &value.to_ne_bytes()).unwrap();
            s.compute().unwrap();
            let weight = |i, j| values[if transposed { j * k + i } else { i * n + j }];
            let sums: Vec<f32> = (0..n).map(|j| (0..k).map(|i| weight(i, j)).sum()).collect();
            assert_eq!(read(&mut s, y), sums);
            assert_eq!(read(&mut s, w), values);
        }
    }
}

#[test]
fn plans_that_use_one_weight_in_different_ways_all_see_its_value() {
    on_each_backend(|s| {
        let (x, w) = (input(s, &[1, 2], &[1.0, 10.0]), input(s, &[2, 2], &[1.0, 2.0, 3.0, 4.0]));
        let roots = [s.linear(x, w)?, s.matmul(x, w)?, s.add(w, w)?, s.linear(w, w)?];
        let expected: [&[f32]; 4] =
            [&[21.0, 43.0], &[31.0, 42.0], &[2.0, 4.0, 6.0, 8.0], &[5.0, 11.0, 11.0, 25.0]];
        for (root, expected) in roots.into_iter().zip(expected).cycle().take(8) {
            s.realize(root)?;
            s.compute()?;
            assert_eq!(read(s, root), expected);
        }
        Ok(())
    });
}

#[test]
fn a_packed_input_can_be_resized_to_another_shape_of_the_same_size() {
    on_each_backend(|s| {
        let counting = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
        let (x, w) = (input(s, &[3], &[1.0; 3]), input(s, &[2, 3], &counting));
        let y = s.linear(x, w)?;
        s.realize(y)?;
        s.compute()?;
        assert_eq!(read(s, y), [6.0, 15.0]);
        s.resize(w, &[3, 2])?;
        s.upload(w, &counting)?;
        s.resize(x, &[2])?;
        s.upload(x, &[1.0f32; 2])?;
        s.compute()?;
        assert_eq!(read(s, y), [3.0, 7.0, 11.0]);
        Ok(())
    });
}

#[test]
fn another_plan_reads_a_stored_result_without_computing_it_again() {
    on_each_backend(|s| {
        let x = input(s, &[1, 2], &[1.0, 2.0]);
        let doubled = s.add(x, x)?;
        let leaf = s.stored(doubled)?;
        let square = s.linear(leaf, leaf)?;
        let (first, second) = (s.plan(&[doubled])?, s.plan(&[square])?);
        assert_refused(s.run(second), ErrorKind::State, &["compute it first"]);

        s.run(first)?;
        let held = s.value(doubled)?;
        s.upload(x, &[0.0f32, 0.0])?;
        s.run(second)?;
        assert_eq!(read(s, square), [20.0]);
        assert_eq!([read(s, leaf), floats(&held)], [[2.0, 4.0]; 2]);
        assert_eq!([s.stored(x)?, s.stored(leaf)?], [x, leaf]);
        assert_refused(s.plan(&[doubled, square]), ErrorKind::State, &["two plans"]);
        Ok(())
    });
}

#[test]
fn wrong_counts_types_and_ranges_are_refused_and_lose_nothing() {
    on_each_backend(|s| {
        let x = input(s, &[2], &[1.0, 2.0]);
        assert_refused(s.upload(x, &[0.0f32; 3]), ErrorKind::Shape, &["upload", "[2]", "has 3"]);
        assert_refused(s.download(x, &mut [0.0f32]), ErrorKind::Shape, &["download", "has 1"]);
        assert_refused(s.upload(x, &[0, 0]), ErrorKind::DType, &["float32", "int32"]);
        assert_refused(s.assign(x, &random(&[1, 2], 0)), ErrorKind::Shape, &["[2]", "[1, 2]"]);
        for offset in [5, 8, usize::MAX] {
            assert_refused(s.set_bytes(x, offset, &[0; 4]), ErrorKind::Argument, &["8 bytes"]);
            assert_refused(s.get_bytes(x, offset, &mut [0; 4]), ErrorKind::Argument, &["8 bytes"]);
        }
        assert_eq!(read(s, x), [1.0, 2.0]);
        Ok(())
    });
}

#[test]
fn a_result_too_large_for_memory_is_an_error_and_the_session_goes_on() {
    on_each_backend(|s| {
        let tall = s.weight(DType::F32, &[1 << 24, 1])?;
        let huge = s.linear(tall, tall)?;
        assert_refused(s.realize(huge), ErrorKind::Memory, &["matmul #1", "out of memory"]);
        let x = input(s, &[], &[2.0]);
        let sum = s.add(x, x)?;
        s.realize(sum)?;
        s.compute()?;
        assert_eq!(read(s, sum), [4.0]);
        Ok(())
    });
}

#[test]
fn a_compute_that_runs_out_of_memory_leaves_no_result_readable_and_no_memory_held() {
    on_each_backend(|s| {
        let (small, column) = (input(s, &[1], &[2.0]), input(s, &[1, 1], &[3.0]));
        let roots = [s.add(small, small)?, s.gelu(column)?, s.linear(column, column)?];
        let plan = s.plan(&roots)?;
        s.run(plan)?;
        s.resize(column, &[1 << 23, 1])?;
        s.set_bytes(column, 0, &[])?;
        let before = s.stats().bytes;
        assert_refused(s.run(plan), ErrorKind::Memory, &["out of memory"]);
        assert_refused(s.value(roots[0]), ErrorKind::State, &["compute it first"]);
        assert!(s.stats().bytes <= before);

        s.resize(column, &[1, 1])?;
        s.upload(column, &[20.0f32])?;
        s.run(plan)?;
        assert_eq!(roots.map(|root| read(s, root)), [[4.0], [20.0], [400.0]]);
        Ok(())
    });
}
