//! Saving. The gem's tests have the cases that need a process of their own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use tannin::{
    Array, Bool, DType, ErrorKind, Format, Interrupt, Metadata, SaveOptions, TensorFile, f16,
};

use crate::common::assert_refused;
use crate::{numbers, open, scratch};

fn one() -> Array {
    Array::from_slice(&[1], &[1.0f32]).unwrap()
}

fn save_one(path: &Path) -> tannin::Result<()> {
    tannin::save(path, &[("w", &one())], &SaveOptions::default())
}

#[test]
fn tensors_come_back_in_the_order_given_and_each_is_aligned() {
    let odd = Array::from_slice(&[3], &[1.0, 2.0, 3.0].map(f16::from_f32)).unwrap();
    let (scalar, empty) =
        (Array::from_slice(&[], &[7]).unwrap(), Array::zeros(DType::F32, &[2, 0]).unwrap());
    let tensors = [("z", &odd), ("é \"\n", &scalar), ("a", &empty)];
    let path = scratch().join("m");
    for format in [Format::Gguf, Format::Safetensors] {
        let options = SaveOptions::default().format(format).metadata("step", "7");
        tannin::save(&path, &tensors, &options).unwrap();
        let file = TensorFile::open(&path).unwrap();
        assert!(file.names().eq(tensors.map(|(name, _)| name)));
        assert_eq!(file.format(), format);
        assert_eq!(file.metadata_value("step").and_then(Metadata::as_str), Some("7"));
        for (name, array) in tensors {
            let back = file.get(name).unwrap();
            assert!(back.dtype() == array.dtype() && back.is_close(array, 0.0, 0.0).unwrap());
        }
    }
    assert_eq!(fs::read(&path).unwrap().chunks(64).last().unwrap()[..4], 7i32.to_le_bytes());
}

#[test]
fn a_bool_takes_one_byte_in_a_file() {
    let mask = Array::from_slice(&[3], &[true, false, true].map(Bool::from)).unwrap();
    let (folder, options) = (scratch(), SaveOptions::default());
    for name in ["mask.safetensors", "mask.npy"] {
        let path = folder.join(name);
        tannin::save(&path, &[("mask", &mask)], &options).unwrap();
        let bytes = fs::read(&path).unwrap();
        assert_eq!(bytes[bytes.len() / 64 * 64..], [1, 0, 1]);
        let back = TensorFile::open(&path).unwrap().get("mask").unwrap();
        assert!(back.dtype() == DType::Bool && back.is_close(&mask, 0.0, 0.0).unwrap());
    }
    let saved = tannin::save(folder.join("mask.gguf"), &[("mask", &mask)], &options);
    assert_refused(saved, ErrorKind::DType, &["mask", "bool", "int32"]);
}

#[test]
fn gguf_keeps_quantized_blocks_and_every_type_of_metadata() {
    let (original, path) = (open("types.gguf"), scratch().join("m.GGUF"));
    let entries = original.metadata().iter().cloned();
    let options =
        entries.fold(SaveOptions::default(), |all, (key, value)| all.metadata(key, value));
    let [a, b] = ["Q4_0", "Q8_0"].map(|name| original.get(name).unwrap());
    tannin::save(&path, &[("a", &a), ("b", &b)], &options).unwrap();
    let copy = TensorFile::open(&path).unwrap();
    assert_eq!(copy.metadata(), original.metadata());
    assert_eq!(*copy.get("b").unwrap().bytes().unwrap(), *b.bytes().unwrap());
}

#[test]
fn an_empty_gguf_array_keeps_its_type() {
    let path = scratch().join("m.gguf");
    let options = SaveOptions::default().metadata("k", Metadata::EmptyArray(5));
    tannin::save(&path, &[], &options).unwrap();
    // After the key come the types of an array and of int32, and a length of 0.
    assert_eq!(fs::read(&path).unwrap()[32..49], *b"k\x09\0\0\0\x05\0\0\0\0\0\0\0\0\0\0\0");
    let file = TensorFile::open(&path).unwrap();
    assert_eq!(file.metadata_value("k"), Some(&Metadata::EmptyArray(5)));
}

#[test]
fn a_gguf_that_ggml_would_not_open_is_refused() {
    let path = scratch().join("m.gguf");
    let tensor = |name: &str, shape: &[usize]| {
        let array = Array::zeros(DType::F32, shape).unwrap();
        tannin::save(&path, &[(name, &array)], &SaveOptions::default())
    };
    let key =
        |key: &str, value| tannin::save(&path, &[], &SaveOptions::default().metadata(key, value));
    for (outcome, phrase) in [
        (tensor(&"é".repeat(32), &[1]), "its name has 64 bytes"),
        (tensor("a\0b", &[1]), "NUL"),
        (tensor("w", &[1; 5]), "5 axes"),
        (key("", Metadata::U8(1)), "empty key"),
        (key("a\0", Metadata::U8(1)), "NUL"),
        (key("k", Metadata::EmptyArray(13)), "no type 13"),
        (key("general.alignment", Metadata::U32(4)), "from 8"),
        (key("general.alignment", Metadata::U32(1 << 31)), "to 2097152"),
        (key("general.alignment", Metadata::I32(32)), "uint32"),
    ] {
        assert_refused(outcome, ErrorKind::Argument, &[phrase]);
    }
    assert!(!path.exists());
    tensor(&"n".repeat(63), &[1; 4]).and(key("general.alignment", Metadata::U32(8))).unwrap();
}

#[test]
fn a_save_has_one_moments_values_while_another_thread_steps() {
    let path = scratch().join("m.safetensors");
    let weights = [(); 2].map(|()| Array::zeros(DType::F32, &[1 << 16]).unwrap());
    let is_done = AtomicBool::new(false);
    let pairs = thread::scope(|scope| {
        scope.spawn(|| {
            let mut s = tannin::Session::new()?;
            let (one, mut steps) = (s.scalar(1.0)?, Vec::new());
            for weight in &weights {
                let w = s.bind(weight, true)?;
                steps.push(s.add(w, one).and_then(|next| s.copy_into(w, next))?);
            }
            let plan = s.plan(&steps)?;
            while !is_done.load(Ordering::Relaxed) {
                s.run(plan)?;
            }
            tannin::Result::<()>::Ok(())
        });
        let pair = |_| {
            tannin::save(
                &path,
                &[("a", &weights[0]), ("b", &weights[1])],
                &SaveOptions::default(),
            )?;
            let file = TensorFile::open(&path)?;
            Ok([numbers(&file.get("a")?)[0], numbers(&file.get("b")?)[0]])
        };
        let pairs: tannin::Result<Vec<_>> = (0..40).map(pair).collect();
        is_done.store(true, Ordering::Relaxed);
        pairs.unwrap()
    });
    assert!(pairs.iter().all(|[a, b]| a == b) && pairs[0] != pairs[39], "{pairs:?}");
}

#[test]
fn npy_takes_vectors_scalars_and_empty_arrays() {
    let path = scratch().join("x.npy");
    for shape in [&[][..], &[5], &[0, 2], &[2, 1, 3]] {
        let array = Array::from_fn(shape, |index| index as i32 - 2).unwrap();
        tannin::save(&path, &[("any", &array)], &SaveOptions::default()).unwrap();
        assert!(
            TensorFile::open(&path).unwrap().get("x").unwrap().is_close(&array, 0.0, 0.0).unwrap()
        );
    }
}

#[test]
fn a_refused_or_interrupted_save_leaves_the_old_file_and_no_other() {
    let (folder, one, plain) = (scratch(), one(), SaveOptions::default());
    let path = folder.join("m");
    fs::write(&path, "old").unwrap();
    let (quantized, freed) = (open("types.gguf").get("Q8_0").unwrap(), one.snapshot().unwrap());
    freed.free();
    let save = |format: Format, tensors: &[_], options: &SaveOptions| {
        tannin::save(&path, tensors, &options.clone().format(format))
    };
    let with = |key: &str, value: Metadata| plain.clone().metadata(key, value);
    let mixed = Metadata::Array(vec![Metadata::U8(1), "a".into()]);
    let deep = (0..17).fold(Metadata::U8(1), |inner, _| Metadata::Array(vec![inner]));
    let interrupt = Interrupt::new();
    interrupt.raise();
    use ErrorKind::{Argument, DType, Handle, Interrupted, Io};
    use Format::{Gguf, Npy, Safetensors};
    for (outcome, kind, phrase) in [
        (save_one(&path), Argument, "end the path with"),
        (save(Gguf, &[("w", &one), ("w", &one)], &plain), Argument, "\"w\" is given twice"),
        (save(Gguf, &[("w", &one), ("gone", &freed)], &plain), Handle, "\"gone\""),
        (save(Gguf, &[], &with("k", mixed)), Argument, "mixes types"),
        (save(Gguf, &[], &with("k", deep)), Argument, "nested over 16 deep"),
        (save(Gguf, &[], &with("general.alignment", Metadata::U32(3))), Argument, "power of two"),
        (save(Safetensors, &[], &with("k", Metadata::U8(1))), Argument, "\"k\" must be"),
        (save(Safetensors, &[("__metadata__", &one)], &plain), Argument, "reserves"),
        (save(Safetensors, &[("w", &quantized)], &plain), DType, "save it as GGUF"),
        (save(Npy, &[("w", &quantized)], &plain), DType, "npy cannot hold"),
        (save(Npy, &[("v", &one), ("w", &one)], &plain), Argument, "one tensor, not 2"),
        (save(Npy, &[("w", &one)], &with("k", "v".into())), Argument, "no metadata"),
        (interrupt.watch(|| save(Npy, &[("w", &one)], &plain)), Interrupted, "interrupted"),
        (save_one(&folder.join("absent/w.npy")), Io, "there is no folder"),
        (tannin::save(&folder, &[], &plain.clone().format(Gguf)), Io, "is a folder"),
    ] {
        assert_refused(outcome, kind, &[folder.to_str().unwrap(), phrase]);
    }
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_save_goes_through_a_link_and_keeps_the_permissions() {
    let folder = scratch();
    let (link, real) = (folder.join("link.gguf"), folder.join("real"));
    symlink("real", &link).unwrap();
    save_one(&link).unwrap();
    for mode in [0o600, 0o666] {
        fs::write(&real, "old").unwrap();
        fs::set_permissions(&real, Permissions::from_mode(mode)).unwrap();
        save_one(&link).unwrap();
        assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, mode);
        assert_eq!(numbers(&TensorFile::open(&real).unwrap().get("w").unwrap()), [1.0]);
    }
    assert!(link.is_symlink());
    fs::set_permissions(&real, Permissions::from_mode(0o444)).unwrap();
    assert_refused(save_one(&link), ErrorKind::Io, &["read-only"]);
}
