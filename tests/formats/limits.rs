//! Headers that are long, and the limits on them.

use std::fs::{self, File};

use tannin::{Array, DType, ErrorKind, Interrupt, Metadata, SaveOptions, TensorFile};

use crate::common::assert_refused;
use crate::scratch;

/// Opens a file of `size` bytes, which are zeros after `start`.
fn open_sparse(start: &[&[u8]], size: u64) -> tannin::Result<TensorFile> {
    let path = scratch().join("m");
    fs::write(&path, start.concat()).unwrap();
    File::options().write(true).open(&path).unwrap().set_len(size).unwrap();
    TensorFile::open(path)
}

#[test]
fn a_header_that_claims_too_much_is_refused_before_it_is_read() {
    let (gguf, long) = (b"GGUF\x03\0\0\0", |number: u64| number.to_le_bytes());
    let key = [&gguf[..], &long(0), &long(1), &long(1), b"k"].concat();
    let cases: [(&[&[u8]], _); 4] = [
        (&[gguf, &long((1 << 21) + 1), &long(0)], "over 2097152 tensors"),
        (&[&key, b"\x09\0\0\0\0\0\0\0", &long(1 << 24)], "over 16777216 items"),
        (&[&key, b"\x08\0\0\0", &long(1 << 30)], "the limit is 1073741824"),
        (&[&long(100_000_001), b"{"], "the limit is 100000000"),
    ];
    for (start, phrase) in cases {
        assert_refused(open_sparse(start, 2 << 30), ErrorKind::Format, &[phrase]);
    }
}

#[test]
fn an_index_has_limits_on_its_shards_and_on_one_value() {
    let path = scratch().join("index.json");
    let entries: Vec<_> = (0..=1 << 14).map(|number| format!(r#""{number}":"{number}""#)).collect();
    fs::write(&path, format!(r#"{{"weight_map":{{{}}}}}"#, entries.join(","))).unwrap();
    assert_refused(TensorFile::open(&path), ErrorKind::Format, &["over 16384 shards"]);
    fs::write(&path, format!(r#"{{"list":[{}0]}}"#, "0,".repeat(1 << 21))).unwrap();
    assert_refused(TensorFile::open(&path), ErrorKind::Format, &["the limit is 1048576 items"]);
}

#[test]
fn long_strings_and_lists_come_back_and_their_reading_can_be_interrupted() {
    let (folder, text) = (scratch(), "[é,\"\n{".repeat(600_000));
    let words = Metadata::Array((0..50_000).map(|number| number.to_string().into()).collect());
    let interrupt = Interrupt::new();
    interrupt.raise();
    for (name, value) in
        [("m.safetensors", text.clone().into()), ("m.gguf", text.into()), ("m.gguf", words)]
    {
        let (path, metadata) =
            (folder.join(name), vec![("k".into(), value), ("l".into(), "".into())]);
        tannin::save(&path, &[], &SaveOptions::default().with_metadata(metadata.clone())).unwrap();
        assert!(TensorFile::open(&path).unwrap().metadata() == metadata);
        assert_refused(interrupt.watch(|| TensorFile::open(&path)), ErrorKind::Interrupted, &[]);
    }
}

#[test]
fn a_save_that_could_not_be_opened_again_is_refused() {
    let (path, one) = (scratch().join("m.safetensors"), Array::zeros(DType::F32, &[]).unwrap());
    let many = tannin::save(&path, &vec![("w", &one); (1 << 21) + 1], &SaveOptions::default());
    assert_refused(many, ErrorKind::Argument, &["the limit is 2097152"]);
    let long = SaveOptions::default().metadata("k", "x".repeat(100_000_000));
    assert_refused(tannin::save(&path, &[], &long), ErrorKind::Argument, &["over 100000000 bytes"]);
}
