//! Files of tensors.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::{env, fs};

use serde_json::{Value, json};
use tannin::{
    AdamW, Array, Checkpoint, DType, Format, Generator, Optimizer, ParameterGroup, Result, RmsProp,
    SaveOptions, TensorFile,
};

use crate::faults::plainly;
use crate::folder;

/// What has opened can be saved and read back.
pub fn tensors(bytes: &[u8]) -> Result<()> {
    // The shards that an index names are here too.
    let path = env::temp_dir().join("input");
    fs::write(&path, bytes).unwrap();
    let file = TensorFile::open(&path)?;
    let read = |name| Some((name, plainly(file.get(name))?));
    let tensors: Vec<(&str, Array)> = file.names().filter_map(read).collect();

    let mut options = SaveOptions::default().format(file.format());
    for (key, value) in file.metadata().iter().filter(|_| file.format() != Format::Npy) {
        options = options.metadata(key, value.clone());
    }
    let named: Vec<_> = tensors.iter().map(|(name, array)| (*name, array)).collect();
    tannin::save(&path, &named, &options)?;
    let again = TensorFile::open(&path).unwrap();
    assert_eq!(again.tensors().len(), tensors.len());
    for (name, array) in &tensors {
        let copy = again.get(name).unwrap();
        assert_eq!((copy.dtype(), copy.shape()), (array.dtype(), array.shape()));
        assert_eq!(*copy.bytes().unwrap(), *array.bytes().unwrap());
    }
    Ok(())
}

unsafe extern "C" {
    safe fn tnn_last_error() -> *const c_char;
    fn tnn_read_i32_file(path: *const c_char, offset: c_int, n: c_int, to: *mut c_long) -> c_int;
    fn tnn_read_f32_file(path: *const c_char, offset: c_int, n: c_int, to: *mut f64) -> c_int;
    fn tnn_gguf_load(path: *const c_char) -> *mut c_void;
    safe fn tnn_gguf_free(g: *mut c_void);
    safe fn tnn_gguf_n_tensors(g: *mut c_void) -> c_int;
    safe fn tnn_gguf_is_native_layout(g: *mut c_void) -> c_int;
    safe fn tnn_gguf_tensor_name(g: *mut c_void, index: c_int) -> *const c_char;
    safe fn tnn_gguf_tensor_ne(g: *mut c_void, index: c_int, dim: c_int) -> c_int;
    fn tnn_gguf_read_f32_to_doubles(g: *mut c_void, index: c_int, to: *mut f64, n: usize) -> c_int;
}

/// The bytes as one of toy's corpus files, and as its GGUF file.
pub fn toy(bytes: &[u8]) -> Result<()> {
    const ROOM: usize = 512;
    let path = env::temp_dir().join("input");
    fs::write(&path, bytes).unwrap();
    let path = CString::new(path.to_str().unwrap()).unwrap();
    let (path, offset) = (path.as_ptr(), bytes.last().map_or(0, |&last| last.into()));
    let words = bytes.get(offset..).unwrap_or_default().as_chunks().0.iter().take(ROOM);
    let expected = Vec::from_iter(words.map(|&word| c_long::from(i32::from_ne_bytes(word))));
    let (mut integers, mut reals) = ([0; ROOM], [0.0; ROOM]);
    // SAFETY: the path is a C string, and each list has the room that its call is told of.
    unsafe {
        let count = tnn_read_i32_file(path, offset as c_int, ROOM as c_int, integers.as_mut_ptr());
        assert_eq!(integers[..count as usize], expected);
        assert_eq!(
            tnn_read_f32_file(path, offset as c_int, ROOM as c_int, reals.as_mut_ptr()),
            count
        );

        let file = tnn_gguf_load(path);
        let check = || {
            let message = CStr::from_ptr(tnn_last_error()).to_string_lossy();
            assert!(!message.contains("internal error"), "{message}");
        };
        check();
        tnn_gguf_is_native_layout(file);
        for index in 0..tnn_gguf_n_tensors(file) {
            tnn_gguf_tensor_name(file, index);
            let lengths = (0..4).map(|dim| tnn_gguf_tensor_ne(file, index, dim) as usize);
            let count = lengths.fold(1, usize::saturating_mul).min(ROOM);
            tnn_gguf_read_f32_to_doubles(file, index, reals.as_mut_ptr(), count);
            check();
        }
        tnn_gguf_free(file);
    }
    Ok(())
}

/// It is loaded into the runs that the fixtures were saved from. What loads can be saved again.
pub fn checkpoint(file: &Value) -> Result<()> {
    let path = folder::write(&json!({ "run.safetensors": file }))?.join("run.safetensors");
    let floats = |shape: &[usize]| Array::zeros(DType::F32, shape);
    let (w, weight, bias) = (floats(&[3, 8])?, floats(&[3, 3])?, floats(&[3])?);
    let adamw = Optimizer::new(AdamW::default(), 0.1, &[w.shape()])?;
    let rmsprop = Optimizer::from_groups(&[
        ParameterGroup::new(RmsProp::default().momentum(0.5), 0.1, &[weight.shape()]),
        ParameterGroup::new(RmsProp::default().centered(true), 0.1, &[bias.shape()]),
    ])?;
    let first = Checkpoint::new().weight("w", &w);
    let mut second = Checkpoint::new().weight("weight", &weight).weight("bias", &bias);
    second = second.weight("seen", &floats(&[])?);
    let state: [(_, _, &[usize]); 5] = [
        ("scheduler", "last_epoch", &[]),
        ("scheduler", "base_lrs", &[4]),
        ("loader", "seed", &[2]),
        ("loader", "epoch", &[]),
        ("loader", "rows_used", &[]),
    ];
    let mut whole = second.clone().optimizer(&rmsprop).trained(["weight", "bias"]);
    for (owner, name, shape) in state {
        whole = whole.state(owner, name, &Array::zeros(DType::I32, shape)?);
    }
    let generator = Generator::new(0)?;
    for run in [first.clone().optimizer(&adamw).generator(&generator), whole, first, second] {
        if plainly(run.load(&path)).is_some() {
            run.save(path.with_extension("again"), &[]).unwrap();
        }
    }
    Ok(())
}
