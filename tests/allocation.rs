//! A replay allocates nothing. The count is the whole process's, so this file has one test.
#![allow(unsafe_code)]

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use common::*;
use tannin::{
    AdamW, AttentionOptions, CrossEntropyOptions, DType, Generator, Optimizer, ParameterGroup,
    Result, Session,
};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it hands everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_in(work: impl FnOnce() -> Result<()>) -> usize {
    let before = ALLOCATIONS.load(SeqCst);
    work().unwrap();
    ALLOCATIONS.load(SeqCst) - before
}

fn in_training_steps(s: &mut Session, groups: usize) -> Result<usize> {
    let (ids, generator) = (s.input(DType::I32, &[9])?, Generator::new(0)?);
    let weights @ [table, gain] = [s.weight(DType::F32, &[50, 16])?, s.weight(DType::F32, &[16])?];
    let x = s.get_rows(table, ids).and_then(|x| s.layer_norm(x, gain, None, 1e-5))?;
    let x = s.attention(x, x, x, AttentionOptions::default().causal(true))?;
    let x = s.gelu(x).and_then(|x| s.dropout(x, 0.1, &generator))?;
    let logits = s.linear(x, table)?;
    let loss = s.cross_entropy(logits, ids, CrossEntropyOptions::default())?;
    let shapes = [s.shape(table)?, s.shape(gain)?];
    let groups = shapes.chunks(shapes.len() / groups);
    let groups = Vec::from_iter(groups.map(|own| ParameterGroup::new(AdamW::default(), 0.1, own)));
    let optimizer = Optimizer::from_groups(&groups)?.with_max_norm(1.0)?;
    optimizer.minimize(s, loss, &weights).and_then(|step| s.realize(step))?;
    Ok(allocations_in(|| {
        (0..5).try_for_each(|_| {
            optimizer.set_group_lrs(&[0.02; 2][..groups.len()]).and(optimizer.set_lr(0.01))?;
            s.upload(ids, &[7; 9]).and(s.compute())
        })
    }))
}

#[test]
fn a_replay_allocates_nothing_from_the_first_compute_on() {
    for rows in [1, 40] {
        on_each_backend(|s: &mut Session| {
            let (d_model, d_ff) = (96, 900);
            let shapes = [[rows, d_model], [d_ff, d_model], [d_ff, d_model], [rows, 1]];
            let leaves = shapes.map(|shape| s.input(DType::F32, &shape).unwrap());
            let values = shapes.map(|shape| floats(&random(&shape, 0)));
            let [h, w1, w2, column] = leaves;

            // Packed and plain weights, fused and lone ops, pins and temporaries, and two plans.
            let pre = s.linear(h, w1)?;
            let hidden = s.add(pre, column).and_then(|x| s.gelu(x))?;
            let constant = s.bind(&random(&[d_model, d_model], 1).constant()?, false)?;
            let out = s.matmul(hidden, w2).and_then(|x| s.linear(x, constant))?;
            let out = s.add(out, h)?;
            let doubled = s.add(w2, w2)?;
            s.set_output(pre)?;
            let other = s.plan(&[doubled])?;
            assert!(allocations_in(|| s.realize(out)) > 0, "the counter is not counting");
            // That has packed `w2`, so the other plan has to make room for a plain copy.
            s.upload(w2, &values[2]).and(s.run(other))?;
            // A worker allocates as it starts, on its own thread.
            std::thread::sleep(std::time::Duration::from_millis(300));

            let mut result = vec![0.0f32; rows * d_model];
            let replays = allocations_in(|| {
                for _ in 0..5 {
                    (leaves.iter().zip(&values)).try_for_each(|(&t, data)| s.upload(t, data))?;
                    s.compute()?;
                    s.run(other)?;
                    s.download(out, &mut result)?;
                }
                Ok(())
            });
            assert_eq!([replays, in_training_steps(s, 1)?, in_training_steps(s, 2)?], [0; 3]);
            decoder::layer(s, rows, 0.5).and_then(|(root, _)| s.realize(root))?;
            assert_eq!(allocations_in(|| s.compute()), 0);
            Ok(())
        });
    }
}
