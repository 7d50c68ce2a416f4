//! The op catalogue and the models on a device, and the kernels under NVIDIA's compiler.
//! `tests/gpu/run.sh` runs them, on hardware or on the stand-in driver.

use std::sync::Arc;

use super::attention::DECODE;
use super::gemv::GEMV;
use super::split::EXPAND;
use super::{Cuda, api, modules};
use crate::backend::gpu::tests::{Alone, driver_tests};
use crate::catalogue::{Cases, Operand, Tolerance, check_backend};
use crate::tensor::DType;

/// Tensor cores round their sums toward zero, so the errors of a long product do not cancel. Under
/// more than 16 rows, quantized weights are rounded to float16.
fn adapt(family: &str, cases: &mut Cases) {
    for case in cases.0.iter_mut().filter(|_| family == "projection") {
        if let (Tolerance::Nmse(most), &[_, (17..), _]) = (case.tolerance, case.operands[0].shape())
        {
            // A gate adds its own error, and a bfloat16 result often rounds the other way.
            case.tolerance = Tolerance::Nmse((4.0 * most).max(2e-7));
        }
    }
    for case in cases.0.iter_mut().filter(|_| ["linalg", "quant"].contains(&family)) {
        if let ([x, w, ..], Tolerance::Nmse(most)) = (&case.operands[..], case.tolerance)
            && w.dtype.is_quantized()
            && x.shape.last() == w.shape.last()
            && x.shape.iter().rev().skip(1).product::<usize>() > 16
        {
            case.tolerance = Tolerance::Nmse(most.max(1e-7));
        }
        let is_long = |x: &Operand| x.dtype != DType::F32 && x.shape.iter().any(|&len| len > 512);
        if let (Tolerance::Nmse(most), true) = (case.tolerance, case.operands.iter().any(is_long)) {
            case.tolerance = Tolerance::Nmse(most.max(1e-9));
        }
    }
}

fn check(family: fn(&mut Cases)) {
    check_backend(family, Arc::new(Alone { backend: Cuda::open(0).unwrap(), lacks: |_| false }));
}

#[cfg(feature = "models")]
fn check_models(name: &'static str, test: fn(&str) -> crate::Result<()>) -> crate::Result<()> {
    test(crate::backend::gpu::tests::strict(name, Cuda::open(0)?))
}

driver_tests!(check, Cuda, "cuda", "needs a CUDA device or the stand-in; see docs/gpu.md");

#[test]
#[ignore = "needs NVIDIA's NVRTC; see tests/cuda/emulate.sh"]
fn nvrtc_makes_machine_code_of_every_kernel() {
    assert!(api::NVRTC.load([13, 12]).unwrap());
    std::thread::scope(|threads| {
        for architecture in [75, 80, 90] {
            threads.spawn(move || {
                let types = DType::ALL.into_iter().filter(|own| own.is_float());
                let typed = types.flat_map(|dtype| {
                    let other = if dtype.is_quantized() { EXPAND } else { DECODE };
                    [GEMV, other].map(|module| module.with([dtype.code() as u32, 1]))
                });
                // The variants are alike for every architecture.
                for module in modules::all().chain(typed.filter(|_| architecture == 90)) {
                    let image = modules::compile(module, architecture).unwrap();
                    assert_eq!(image[0].to_le_bytes()[..4], *b"\x7fELF", "{}", module.name);
                }
            });
        }
    });
}
