//! Helpers that the integration tests share. Each test file uses some of them.
#![allow(dead_code)]

pub mod decoder;
pub mod device;
pub mod llama;

use std::fmt::Debug;

use tannin::{Array, DType, Device, ErrorKind, Random, Result, Session, Tensor};

pub fn random(shape: &[usize], seed: u64) -> Array {
    let mut random = Random::new(seed);
    Array::from_fn(shape, |_| random.normal() / 8.0).unwrap()
}

pub fn floats(array: &Array) -> Vec<f32> {
    array.to_vec().unwrap()
}

pub fn read(session: &mut Session, tensor: Tensor) -> Vec<f32> {
    floats(&session.value(tensor).unwrap())
}

/// A written input.
pub fn input(session: &mut Session, shape: &[usize], values: &[f32]) -> Tensor {
    let tensor = session.input(DType::F32, shape).unwrap();
    session.upload(tensor, values).unwrap();
    tensor
}

/// Leaves out the cards that other tests have registered, since those count their transfers.
pub fn on_each_backend(test: impl Fn(&mut Session) -> Result<()>) {
    let devices = tannin::devices().unwrap().into_iter();
    for Device { name, .. } in devices.filter(|found| found.description != device::DESCRIPTION) {
        println!("on {name}");
        test(&mut Session::open(&name).unwrap()).unwrap();
    }
}

#[track_caller]
pub fn assert_close(values: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(values.len(), expected.len());
    for (value, expected) in values.iter().zip(expected) {
        assert!((value - expected).abs() <= tolerance, "{value} is not {expected}");
    }
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, kind: ErrorKind, phrases: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "`{error}` lacks `{phrase}`");
    }
}
