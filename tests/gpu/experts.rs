//! Routed products with enough rows that a GPU sorts them by expert.

#[path = "../common/mod.rs"]
mod common;

use common::llama::weight;
use common::*;
use tannin::{DType, ErrorKind, Result, Session};

const ROWS: usize = 140;

/// Of seven experts, whose weights lie transposed or not.
fn routed(s: &mut Session, dtype: DType, transposed: bool, chosen: &[i32]) -> Result<Vec<f32>> {
    let shape = if transposed { [7, 45, 67] } else { [7, 67, 45] };
    let stored = weight(s, &shape, 1).and_then(|w| s.cast(w, dtype))?;
    let w = if transposed { s.transpose(stored, 1, 2)? } else { stored };
    let (x, given) = (weight(s, &[ROWS, 45], 2)?, s.input(DType::I32, &[ROWS, 1])?);
    s.upload(given, chosen)?;
    // Computed, so that it is the device that must find a stray.
    let experts = s.abs(given)?;
    let y = s.routed_linear(x, w, experts, None)?;
    s.realize(y).and_then(|()| s.compute()).map(|()| read(s, y))
}

#[test]
fn an_expert_may_have_no_row_one_row_or_more_than_a_tile() {
    let mut chosen = Vec::from_iter((0..ROWS).map(|row| [3, 1, 3, 6, 3][row % 5]));
    chosen[77] = 4;
    on_each_backend(|s| {
        for (dtype, transposed) in [(DType::F32, true), (DType::F16, false), (DType::BF16, true)] {
            let expected = routed(&mut Session::open("REF")?, dtype, transposed, &chosen)?;
            assert_close(&routed(s, dtype, transposed, &chosen)?, &expected, 1e-6);
        }
        Ok(())
    });
}

#[test]
fn an_expert_that_does_not_exist_is_named() {
    let mut chosen = [0; ROWS];
    chosen[90] = 1 << 30;
    on_each_backend(|s| {
        let refused = routed(s, DType::F32, false, &chosen);
        assert_refused(refused, ErrorKind::Argument, &["at position 90"]);
        Ok(())
    });
}
