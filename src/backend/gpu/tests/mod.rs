//! What the tests of every driver share.

#[allow(clippy::duplicate_mod)]
#[path = "../../../../tests/common/mod.rs"]
pub mod common;
#[cfg(feature = "models")]
pub mod models;

use crate::backend::memory::BufferType;
use crate::backend::{Backend, Layout, Operation, Plan, Program};
use crate::catalogue::Case;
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

pub fn is_small(case: &Case) -> bool {
    case.operands.iter().map(|x| x.shape.iter().product::<usize>()).sum::<usize>() <= SMALL
}

/// Declares a test of each family's small cases and one of its large ones, and the tests of models.
/// They call the driver's own `adapt`, `$check` and `check_models`.
macro_rules! driver_tests {
    ($check:ident, $driver:literal, $needs:literal) => {
        #[cfg(feature = "models")]
        mod models {
            use super::*;
            driver_tests!($driver, $needs => encoders decoders minilm smollm2_in_q8_0);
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
                attention conv elementwise indexing linalg loss norm quant reduce routed shape
                update);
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
