//! The op catalogue and the models on a device, and their shaders in Metal's language.
//! `make test-wgpu` runs these.

mod device;

use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashSet};
use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};
use wgpu::{Features, Limits, naga};

use super::device::WgpuDevice;
use super::shaders::{self, Traits, Variant};
use super::{Wgpu, adapters};
use crate::backend::gpu::driver::lock;
use crate::backend::gpu::tests::{Alone, driver_tests};
use crate::backend::{Op, Operation};
use crate::catalogue::{Cases, Tolerance, cases, check_backend};
use crate::tensor::DType;

/// These need float64.
fn lacks(operation: &Operation) -> bool {
    match operation.op() {
        Op::Scan { .. } => operation.result().dtype().is_float(),
        op => matches!(op, Op::Divmod { .. }),
    }
}

/// A GPU may take a subnormal float for zero. So where the operands of an elementwise op have one,
/// it becomes zero, and a result that small may be lost.
fn adapt(family: &str, cases: &mut Cases) {
    for case in cases.0.iter_mut().filter(|_| ["chain", "elementwise"].contains(&family)) {
        let is_subnormal = |x: f64| (x as f32).is_subnormal();
        let mut operands = case.operands.iter().zip(0..);
        if operands.any(|(x, seed)| x.dtype.values(&x.bytes(seed)).any(is_subnormal)) {
            let flush = move |_, x| if is_subnormal(x) { 0.0 } else { x };
            case.operands = case.operands.drain(..).map(|x| x.map(flush)).collect();
            if let Tolerance::Bits | Tolerance::Equal = case.tolerance {
                case.tolerance = Tolerance::Each(f32::MIN_POSITIVE.into());
            }
        }
    }
}

fn check(family: fn(&mut Cases)) {
    let backend = Wgpu::open(0).unwrap();
    let device = &backend.0.driver;
    check_backend(family, Arc::new(Alone { backend, lacks }));
    translate_all_of(device);
}

#[cfg(feature = "models")]
fn check_models(name: &'static str, test: fn(&str) -> crate::Result<()>) -> crate::Result<()> {
    test(crate::backend::gpu::tests::strict(name, Wgpu::open(0)?))?;
    Wgpu::open(0).map(|backend| translate_all_of(&backend.0.driver))
}

driver_tests!(check, Wgpu, "wgpu", "needs a GPU or a software driver; see make test-wgpu");

/// The first GPU again, as a device of its own that has less.
fn lesser(limits: impl FnOnce(Limits) -> Limits, features: Features) -> Wgpu {
    let adapter = &adapters::all().unwrap()[0].adapter;
    let gpu = WgpuDevice::open(adapter, limits(adapter.limits()), adapter.features() & features);
    Wgpu(Box::leak(Box::new(gpu.unwrap())))
}

#[test]
#[ignore = "needs a GPU or a software driver; see make test-wgpu"]
fn reductions_over_a_block_are_right_without_subgroups() {
    let some = |c: &mut Cases| {
        cases::loss::cases(c);
        cases::norm::cases(c);
        cases::routed::cases(c);
        c.0.retain(crate::backend::gpu::tests::is_small);
    };
    check_backend(some, Arc::new(Alone { backend: lesser(|own| own, Features::empty()), lacks }));
}

fn translate_to_metal(variant: &Variant, has_subgroups: bool) {
    let (name, traits) =
        (variant.shader().unwrap().name, Traits { has_subgroups, is_software: false });
    let (source, _) = variant.source(traits).unwrap();
    let module = naga::front::wgsl::parse_str(&source);
    let module = module.unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(&source)));
    let asked = if has_subgroups { Capabilities::SUBGROUP } else { Capabilities::empty() };
    let info = Validator::new(ValidationFlags::all(), asked).validate(&module);
    let info = info.unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(&source)));
    // That of macOS 11, the first to run on Apple's own chips.
    let options = naga::back::msl::Options { lang_version: (2, 3), ..Default::default() };
    let written = naga::back::msl::write_string(&module, &info, &options, &Default::default());
    let (metal, entries) = written.unwrap_or_else(|error| panic!("{name}: {error}"));
    assert!(matches!(entries.entry_point_names[..], [Ok(_)]), "{name}");
    assert!(metal.contains("kernel") && !metal.contains("double"), "{name}");
}

/// Every variant that the device has compiled, unless that has been done.
fn translate_all_of(device: &WgpuDevice) {
    static TAKEN: Mutex<FxHashSet<Variant>> = Mutex::new(FxHashSet::with_hasher(FxBuildHasher));
    for variant in device.pipelines.keys() {
        if lock(&TAKEN).insert(variant.clone()) {
            translate_to_metal(&variant, true);
        }
    }
}

#[test]
fn every_kernel_translates_to_metals_language() {
    let samples = shaders::samples().unwrap();
    assert!(samples.len() > 40);
    for variant in &samples {
        [false, true].into_iter().for_each(|subgroups| translate_to_metal(variant, subgroups));
    }
    // A new type needs a piece of WGSL, whether or not the catalogue has cases of it yet.
    let copy = samples.iter().find(|own| own.shader().unwrap().name == "copy_values").unwrap();
    for dtype in DType::ALL {
        translate_to_metal(&copy.with("x_dtype", dtype.code() as u32), false);
    }
}
