//! Fuzzes the target that `TANNIN_FUZZ_TARGET` names. Any input must give a result or a plain error.
//! Without that variable, it lists the targets.
#![no_main]

mod faults;
mod folder;
mod mutate;
mod seeds;
mod targets;

use std::sync::LazyLock;
use std::{env, process};

use mutate::Mutator;
use targets::{Input, TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("TANNIN_FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0)
    };
    TARGETS.iter().find(|target| target.name == name).expect("there is no such target")
});

libfuzzer_sys::fuzz_target!(
    init: {
        seeds::write(&TARGET);
        faults::watch();
    },
    |bytes: &[u8]| {
        faults::run(bytes, || TARGET.run(bytes))
    }
);

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, limit: usize, seed: u32| {
    static MUTATOR: LazyLock<Option<Mutator>> = LazyLock::new(|| match TARGET.input {
        Input::Bytes(..) => None,
        Input::Json(_, seeds) => Some(Mutator::new(&seeds(), TARGET.sources)),
    });
    let Some(mutator) = &*MUTATOR else { return libfuzzer_sys::fuzzer_mutate(bytes, size, limit) };
    let mut json = serde_json::from_slice(&bytes[..size]).unwrap_or_default();
    mutator.mutate(&mut json, seed);
    let text = json.to_string();
    if text.len() > limit {
        return size.min(limit);
    }
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
});
