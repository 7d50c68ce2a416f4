//! The op catalogue on a device, and the kernels under NVIDIA's compiler. `tests/cuda/run.sh` runs
//! them, on hardware or on the stand-in driver.

use std::sync::Arc;

use super::{Cuda, modules};
use crate::backend::memory::BufferType;
use crate::backend::{Backend, Layout, Operation, Plan, Program};
use crate::catalogue::{Case, Cases, cases, check_backend};
use crate::error::Result;
use crate::plan::Fusion;
use crate::tensor::DType::*;

/// The most values in all the operands of a small case.
const SMALL: usize = 12_000;

/// It does not let a case pass by falling back to the CPU.
struct Alone(Cuda);

impl Backend for Alone {
    fn description(&self) -> String {
        self.0.description()
    }

    fn buffer_type(&self) -> BufferType {
        self.0.buffer_type()
    }

    fn supports(&self, operation: &Operation) -> bool {
        // Beside an axis of length 0, there may be one that is too long for 32 bits.
        let is_empty = |layout: &Layout| layout.shape().elements() == 0;
        let supported = self.0.supports(operation);
        assert!(supported || operation.operands().iter().any(is_empty), "{operation} falls back");
        supported
    }

    fn fusion(&self) -> Fusion {
        self.0.fusion()
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        self.0.compile(plan)
    }
}

fn is_small(case: &Case) -> bool {
    case.operands.iter().map(|x| x.shape.iter().product::<usize>()).sum::<usize>() <= SMALL
}

macro_rules! families {
    ($($family:ident)*) => {
        families!(small, true, $($family)*);
        families!(large, false, $($family)*);
    };
    ($size:ident, $small:literal, $($family:ident)*) => {
        mod $size {
            use super::*;
            $(
                #[test]
                #[ignore = "needs a CUDA device or the stand-in; see tests/cuda/run.sh"]
                fn $family() {
                    let chosen = |c: &mut Cases| {
                        cases::$family::cases(c);
                        c.0.retain(|case| is_small(case) == $small);
                        assert!(!c.is_empty());
                    };
                    check_backend(chosen, Arc::new(Alone(Cuda::open(0).unwrap())));
                }
            )*
        }
    };
}

families!(attention conv elementwise indexing linalg loss norm quant reduce shape update);

#[test]
#[ignore = "needs NVIDIA's NVRTC; see tests/cuda/run.sh"]
fn nvrtc_makes_machine_code_of_every_kernel() {
    std::thread::scope(|threads| {
        for architecture in [75, 80, 90] {
            threads.spawn(move || {
                let types = [
                    F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, Q2_K, Q3_K,
                    IQ4_NL, IQ4_XS,
                ]
                .into_iter();
                let typed = types.map(|dtype| [dtype.code() as u32, 1]);
                let typed = typed
                    .flat_map(|values| [modules::GEMV.with(values), modules::SPLIT.with(values)]);
                // The variants are alike for every architecture.
                for module in
                    modules::ALL.iter().copied().chain(typed.filter(|_| architecture == 90))
                {
                    let image = modules::compile(module, architecture).unwrap();
                    assert_eq!(
                        image[0].to_le_bytes()[..4],
                        *b"\x7fELF",
                        "{:?}",
                        module.source.name
                    );
                }
            });
        }
    });
}
