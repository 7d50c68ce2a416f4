//! Files of tensors. Those in `fixtures/files` were written by Python's libraries.

mod changes;
#[path = "../common/mod.rs"]
mod common;
mod damage;
mod limits;
mod read;
mod save;

use std::path::{Path, PathBuf};
use std::{fs, thread};

use tannin::{Array, TensorFile};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/files").join(name)
}

fn open(name: &str) -> TensorFile {
    TensorFile::open(fixture(name)).unwrap()
}

/// An empty folder for the test that is running, with an awkward name.
fn scratch() -> PathBuf {
    let name = format!("dossier é {}", thread::current().name().unwrap());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn numbers(array: &Array) -> Vec<f64> {
    array.bytes().unwrap().numbers().collect()
}
