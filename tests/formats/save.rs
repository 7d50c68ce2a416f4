//! Saving. The gem's tests have the cases that need a process of their own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use tannin::{Array, DType, ErrorKind, Format, Interrupt, Metadata, SaveOptions, TensorFile, f16};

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
