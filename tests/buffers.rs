//! Buffers, and the weights that are placed in them.
#![allow(unsafe_code)]

mod common;

use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::cast_slice;
use common::*;
use tannin::{Buffer, BufferType, DType, ErrorKind, GradOptions, Result, Session, Tensor};

const K: usize = 5;
const N: usize = 70;

fn counting(len: usize) -> Vec<f32> {
    (0..len).map(|i| i as f32).collect()
}

/// A session whose root is the column sums of a weight `[K, N]` at `offset` of `buffer`.
fn summing(backend: &str, buffer: &Buffer, offset: usize) -> Result<(Session, Tensor, Tensor)> {
    let mut s = Session::open(backend)?;
    let (ones, w) = (input(&mut s, &[1, K], &[1.0; K]), s.weight(DType::F32, &[K, N])?);
    s.place(w, buffer, offset)?;
    let sums = s.matmul(ones, w)?;
    s.realize(sums)?;
    Ok((s, w, sums))
}

fn computed((s, _, root): &mut (Session, Tensor, Tensor)) -> Vec<f32> {
    s.compute().unwrap();
    read(s, *root)
}

fn column_sums(w: &[f32]) -> Vec<f32> {
    (0..N).map(|column| (0..K).map(|row| w[row * N + column]).sum()).collect()
}

#[test]
fn a_weight_is_an_array_that_other_sessions_share() {
    on_each_backend(|s| {
        let (ones, w) = (input(s, &[1, K], &[1.0; K]), s.weight(DType::F32, &[K, N])?);
        let (sums, mut values) = (s.matmul(ones, w)?, counting(K * N));
        s.upload(w, &values).and(s.realize(sums)).and(s.compute())?;
        let (bytes, array) = (s.stats().bytes, s.array(w)?);
        assert_eq!((floats(&array), s.stats().bytes), (values.clone(), bytes));
        assert_eq!(s.bind(&array, true)?, w);

        let other = &mut Session::new()?;
        let same = other.bind(&array, true)?;
        let negate = other.neg(same).and_then(|negated| other.copy_into(same, negated))?;
        other.realize(negate).and(other.compute()).and(s.compute())?;
        values.iter_mut().for_each(|value| *value = -*value);
        assert_eq!(read(s, sums), column_sums(&values));
        s.upload(w, &[2.0f32; K * N])?;
        assert_eq!(read(other, same), [2.0; K * N]);
        assert_refused(s.array(ones), ErrorKind::Argument, &["not a weight"]);
        Ok(())
    });
}

#[test]
fn a_weight_moves_to_a_buffer_only_once_no_one_else_has_its_array() -> Result<()> {
    let s = &mut Session::new()?;
    let w = s.weight(DType::F32, &[3])?;
    let array = s.array(w)?;
    array.set_bytes(4, &7f32.to_ne_bytes())?;
    assert_eq!((s.allocate_weights(None)?.size(), s.placement(w)?), (0, None));
    drop(array);
    let buffer = s.allocate_weights(None)?;
    assert_eq!((s.placement(w)?, s.stats().bytes), (Some((buffer, 0)), 12));
    assert_eq!(read(s, w), [0.0, 7.0, 0.0]);
    assert_refused(s.array(w), ErrorKind::Argument, &["lies in a buffer"]);
    Ok(())
}

#[test]
fn a_write_to_a_weights_array_makes_stored_gradients_stale_even_if_it_then_moves() -> Result<()> {
    let s = &mut Session::new()?;
    let (x, w) = (input(s, &[1], &[3.0]), s.weight(DType::F32, &[1])?);
    let loss = s.mul(x, w).and_then(|y| s.mul(y, y))?;
    let gradients = s.grad_with(loss, &[x], GradOptions::default().stored(true))?;
    let (forward, backward) = (s.plan(&[loss])?, s.plan(&gradients)?);
    s.run(forward)?;
    s.array(w)?.set_bytes(0, &2f32.to_ne_bytes())?;
    s.allocate_weights(None)?;
    assert_refused(s.run(backward), ErrorKind::State, &["has been written since"]);
    s.run(forward).and(s.run(backward))?;
    assert_eq!(read(s, gradients[0]), [24.0]);
    Ok(())
}

#[test]
fn one_call_places_the_unplaced_weights_and_keeps_their_values() -> Result<()> {
    for buffer_type in [BufferType::host(), BufferType::pinned_host()] {
        let (mut s, earlier) = (Session::new()?, BufferType::host().allocate(8)?);
        let ones = input(&mut s, &[1, K], &[1.0; K]);
        let shapes: [&[usize]; 3] = [&[3], &[2], &[K, N]];
        let [untouched, placed, packed] = shapes.map(|shape| s.weight(DType::F32, shape).unwrap());
        s.place(placed, &earlier, 0)?;
        s.upload(packed, &counting(K * N))?;
        let sums = s.matmul(ones, packed)?;
        s.realize(sums)?;

        let buffer = s.allocate_weights(&buffer_type)?;
        assert_eq!(buffer.buffer_type().name(), buffer_type.name());
        assert_eq!(buffer.size(), 64 + (4 * K * N).next_multiple_of(64));
        assert_eq!(s.placement(untouched)?, Some((buffer.clone(), 0)));
        assert_eq!(s.placement(packed)?, Some((buffer, 64)));
        assert_eq!((s.placement(placed)?, s.placement(ones)?), (Some((earlier, 0)), None));
        s.compute()?;
        assert_eq!(read(&mut s, sums), column_sums(&counting(K * N)));
        assert_eq!(s.allocate_weights(None)?.size(), 0);

        s.reset();
        assert_eq!(
            (read(&mut s, untouched), read(&mut s, packed)),
            (vec![0.0; 3], counting(K * N))
        );
    }
    Ok(())
}

#[test]
fn a_buffer_reads_and_writes_any_range_through_its_packed_weights() -> Result<()> {
    let (offsets, buffer) = ([4, 12 + 4 * K * N], BufferType::host().allocate(8 * K * N + 20)?);
    let mut sessions = offsets.map(|offset| summing("CPU", &buffer, offset).unwrap());
    let mut plain = counting(buffer.size() / 4);
    buffer.set_bytes(0, cast_slice(&plain))?;

    // From inside one weight, over the gap, to inside the next, and not on whole values.
    let (range, negated) = (1001..2003, plain.iter().map(|x| -x).collect::<Vec<_>>());
    let patch = &cast_slice::<_, u8>(&negated)[range.clone()];
    buffer.set_bytes(range.start, patch)?;
    bytemuck::cast_slice_mut(&mut plain)[range].copy_from_slice(patch);

    let mut all = vec![0; buffer.size() - 3];
    buffer.get_bytes(3, &mut all)?;
    assert!(all == cast_slice::<_, u8>(&plain)[3..]);
    for (session, offset) in sessions.iter_mut().zip(offsets) {
        assert_eq!(computed(session), column_sums(&plain[offset / 4..]));
    }
    assert_refused(buffer.get_bytes(usize::MAX, &mut all), ErrorKind::Argument, &["past the end"]);
    assert_refused(buffer.set_bytes(4, &all), ErrorKind::Argument, &["past the end"]);
    Ok(())
}

#[test]
fn one_buffer_serves_sessions_and_back_ends_that_want_different_layouts() -> Result<()> {
    let buffer = BufferType::host().allocate(4 * (K * N + 1))?;
    let mut plain = counting(K * N + 1);
    buffer.set_bytes(0, cast_slice(&plain))?;
    let mut sessions = Vec::new();
    // The same bytes packed, then shared, then overlapped by other bytes, then needed plain.
    for (backend, offset) in [("CPU", 0), ("CPU", 0), ("CPU", 4), ("REF", 0)] {
        sessions.push((summing(backend, &buffer, offset)?, offset / 4));
        plain[9] += 100.0;
        let (writer, w, _) = &mut sessions[0].0;
        writer.set_bytes(*w, 36, &plain[9].to_ne_bytes())?;
        for (session, start) in &mut sessions {
            assert_eq!(computed(session), column_sums(&plain[*start..]));
        }
    }
    Ok(())
}

#[test]
fn borrowed_memory_is_used_where_it_lies_and_released_last() -> Result<()> {
    let (mut values, keeper) = (counting(K * N), Arc::new(()));
    let bytes = NonNull::from(bytemuck::cast_slice_mut::<_, u8>(&mut values));
    // SAFETY: `values` outlives the session, and is touched only between its calls.
    let buffer = unsafe { Buffer::borrowed(bytes, true, keeper.clone()) };
    let mut session = summing("CPU", &buffer, 0)?;
    drop(buffer);
    assert_eq!(computed(&mut session), column_sums(&counting(K * N)));

    // SAFETY: as above.
    unsafe { bytes.cast::<f32>().write(1000.0) };
    assert_eq!(computed(&mut session)[0], 1700.0);
    session.0.set_bytes(session.1, 4, &7.0f32.to_ne_bytes())?;
    assert_eq!(Arc::strong_count(&keeper), 2);
    drop(session);
    assert_eq!(Arc::strong_count(&keeper), 1);
    assert_eq!((&values[..2], &values[2..]), (&[1000.0, 7.0][..], &counting(K * N)[2..]));
    Ok(())
}

#[test]
fn a_read_only_buffer_refuses_every_write_before_anything_changes() -> Result<()> {
    let buffer = Buffer::sharing(Arc::new(cast_slice::<f32, u8>(&[1.0, 2.0]).to_vec()));
    let mut s = Session::new()?;
    let (fixed, free) = (s.weight(DType::F32, &[2])?, s.weight(DType::F32, &[2])?);
    s.place(fixed, &buffer, 0)?;
    s.set_name(fixed, "fixed")?;
    let writes = [s.copy_into(free, fixed)?, s.copy_into(fixed, free)?];
    let plan = s.plan(&writes)?;
    assert_refused(s.run(plan), ErrorKind::Argument, &["'fixed'", "read-only"]);
    assert_refused(s.upload(fixed, &[0.0f32; 2]), ErrorKind::Argument, &["'fixed'", "read-only"]);
    assert_refused(buffer.set_bytes(0, &[0]), ErrorKind::Argument, &["read-only"]);
    assert_eq!((read(&mut s, fixed), read(&mut s, free)), (vec![1.0, 2.0], vec![0.0; 2]));
    Ok(())
}

#[test]
fn a_bad_placement_is_refused() -> Result<()> {
    let (mut s, buffer) = (Session::new()?, BufferType::host().allocate(32)?);
    let [a, b] = [(); 2].map(|()| s.weight(DType::F32, &[2]).unwrap());
    let x = s.input(DType::F32, &[2])?;
    s.place(a, &buffer, 8)?;
    let mistakes = [
        (x, 0, "not a weight"),
        (a, 16, "placed already"),
        (b, 28, "past the end"),
        (b, usize::MAX, "past the end"),
        (b, 18, "aligned"),
        (b, 4, "overlap"),
        (b, 8, "overlap"),
        (b, 12, "overlap"),
    ];
    for (tensor, offset, phrase) in mistakes {
        assert_refused(s.place(tensor, &buffer, offset), ErrorKind::Argument, &[phrase]);
    }
    assert_refused(BufferType::host().allocate(usize::MAX), ErrorKind::Memory, &["out of memory"]);
    s.place(b, &buffer, 0)
}

#[test]
fn plans_on_several_threads_never_see_half_of_a_write() -> Result<()> {
    const LEN: usize = 5000;
    const ROUNDS: usize = 300;
    let buffers = [(); 2].map(|()| BufferType::host().allocate(4 * LEN).unwrap());
    // Each thread adds 1 to both weights, which it declares in its own order.
    let work = |order: [usize; 2]| {
        let mut s = Session::new()?;
        let mut roots = Vec::new();
        for buffer in order.map(|index| &buffers[index]) {
            let (w, one) = (s.weight(DType::F32, &[LEN])?, s.scalar(1.0)?);
            s.place(w, buffer, 0)?;
            roots.push(s.add(w, one).and_then(|next| s.copy_into(w, next))?);
        }
        let gap = s.sub(roots[0], roots[1])?;
        let (writing, reading) = (s.plan(&roots)?, s.stored(roots[0])?);
        s.realize(gap)?;
        for round in 0..ROUNDS {
            if round % 2 == 0 { s.compute() } else { s.run(writing) }?;
            let seen = read(&mut s, reading);
            assert!(seen.iter().all(|&x| x == seen[0]) && read(&mut s, gap) == [0.0; LEN]);
        }
        Ok::<_, tannin::Error>(())
    };
    std::thread::scope(|scope| {
        for order in [[0, 1], [1, 0], [0, 1]] {
            scope.spawn(move || work(order).unwrap());
        }
    });
    let mut last = [0; 4];
    buffers[1].get_bytes(4 * (LEN - 1), &mut last)?;
    assert_eq!(f32::from_ne_bytes(last), 3.0 * ROUNDS as f32);
    Ok(())
}
