//! What the tests of every driver share.

#[allow(clippy::duplicate_mod)]
#[path = "../../../../tests/common/mod.rs"]
pub mod common;
#[cfg(feature = "models")]
pub mod models;

use std::cell::Cell;
use std::sync::Arc;

use crate::backend::memory::BufferType;
use crate::backend::{Backend, Layout, Operation, Plan, Program};
use crate::catalogue::{Case, Cases, cases, check_fusion};
use crate::error::Result;
use crate::plan::Fusion;

/// The most values in all the operands of a small case.
const SMALL: usize = 12_000;

/// A back end that does not let a case pass by falling back to the CPU, but for the ops it `lacks`.
pub struct Alone<B> {
    pub backend: B,
    pub lacks: fn(&Operation) -> bool,
}

impl<B: Backend> Backend for Alone<B> {
    fn description(&self) -> String {
        self.backend.description()
    }

    fn buffer_type(&self) -> BufferType {
        self.backend.buffer_type()
    }

    fn supports(&self, operation: &Operation) -> bool {
        // Beside an axis of length 0, there may be one that is too long for 32 bits.
        let is_empty = |layout: &Layout| layout.shape().elements() == 0;
        let supported = self.backend.supports(operation);
        let is_excused = (self.lacks)(operation) || operation.operands().iter().any(is_empty);
        assert!(supported || is_excused, "{operation} falls back");
        supported
    }

    fn fusion(&self) -> Fusion {
        self.backend.fusion()
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        self.backend.compile(plan)
    }
}

/// Registers `backend` under `name`, as one on which any op that falls back fails.
#[cfg(any(feature = "models", wgpu))]
pub fn strict(name: &'static str, backend: impl Backend) -> &'static str {
    crate::backend::register(name, Alone { backend, lacks: |_| false }).map(|()| name).unwrap()
}

thread_local!(pub static REPLAYS: Cell<usize> = const { Cell::new(0) });

/// A recording that fails only costs speed, so no other test would show that a driver refuses them.
pub fn a_training_step_is_recorded(driver: &str) -> Result<()> {
    let wgpu = if cfg!(target_vendor = "apple") { "metal" } else { "vulkan" };
    let s = &mut crate::Session::open(if driver == "cuda" { driver } else { wgpu })?;
    let [x, w] = [[24, 64], [32, 64]].map(|shape| common::random(&shape, 1));
    let (x, w) = (s.bind(&x, false)?, s.bind(&w, true)?);
    let y = s.linear(x, w).and_then(|y| s.gelu(y))?;
    let loss = s.softmax(y, -1).and_then(|p| s.mul(p, y)).and_then(|y| s.sum(y, &[0, 1], false))?;
    let gradient = s.grad(loss, &[w])?[0];
    let update = s.sub(w, gradient).and_then(|new| s.copy_into(w, new))?;
    s.realize(update)?;
    (0..20).try_for_each(|_| s.compute())?;
    assert!(REPLAYS.get() > 0, "every run was launched kernel by kernel");
    Ok(())
}

pub fn fusing_a_chain_changes_no_bit_and_no_error(backend: impl Backend) {
    let small = |c: &mut Cases| {
        cases::chain::cases(c);
        c.0.retain(is_small);
    };
    check_fusion(small, Arc::new(backend));
}

pub fn is_small(case: &Case) -> bool {
    case.operands.iter().map(|x| x.shape.iter().product::<usize>()).sum::<usize>() <= SMALL
}

/// Declares a test of each family's small cases and one of its large ones, and the tests of models.
/// They call the driver's own `adapt`, `$check` and `check_models`.
macro_rules! driver_tests {
    ($check:ident, $backend:ident, $driver:literal, $needs:literal) => {
        #[cfg(feature = "models")]
        mod models {
            use super::*;
            driver_tests!($driver, $needs => encoders decoders minilm smollm2_in_q8_0);
        }
        #[test]
        #[ignore = $needs]
        fn a_training_step_is_recorded() -> $crate::Result<()> {
            $crate::backend::gpu::tests::a_training_step_is_recorded($driver)
        }
        #[test]
        #[ignore = $needs]
        fn fusing_a_chain_changes_no_bit_and_no_error() -> $crate::Result<()> {
            $backend::open(0).map($crate::backend::gpu::tests::fusing_a_chain_changes_no_bit_and_no_error)
        }
        driver_tests!($check, $needs, small, true);
        driver_tests!($check, $needs, large, false);
    };
    ($driver:literal, $needs:literal => $($test:ident)*) => {$(
        #[test]
        #[ignore = $needs]
        fn $test() -> $crate::Result<()> {
            let name = concat!($driver, "-", stringify!($test));
            check_models(name, $crate::backend::gpu::tests::models::$test)
        }
    )*};
    ($check:ident, $needs:literal, $size:ident, $small:literal) => {
        mod $size {
            use super::*;
            driver_tests!($check, $needs, $small:
                attention chain conv decoding elementwise indexing linalg loss norm projection
                quant reduce routed shape update);
        }
    };
    ($check:ident, $needs:literal, $small:literal: $($family:ident)*) => {$(
        #[test]
        #[ignore = $needs]
        fn $family() {
            $check(|c| {
                $crate::catalogue::cases::$family::cases(c);
                c.0.retain(|case| $crate::backend::gpu::tests::is_small(case) == $small);
                assert!(!c.is_empty());
                adapt(stringify!($family), c);
            });
        }
    )*};
}
pub(super) use driver_tests;
