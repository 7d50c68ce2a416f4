//! When the environment is read. The test changes it, so it has a process to itself.
#![allow(unsafe_code)]

mod common;

use common::*;
use tannin::{Array, DType, ErrorKind, Result, Session};

#[test]
fn the_first_session_reads_the_number_of_threads_even_after_a_large_copy() -> Result<()> {
    let array = Array::zeros(DType::F32, &[1 << 18])?;
    array.assign(&Array::from_fn(&[1 << 18], |_| 1.0f32)?)?;
    // SAFETY: no other thread uses the environment.
    unsafe { std::env::set_var("TANNIN_NUM_THREADS", "many") };
    assert_refused(Session::new(), ErrorKind::Backend, &["TANNIN_NUM_THREADS is 'many'"]);
    Ok(())
}
