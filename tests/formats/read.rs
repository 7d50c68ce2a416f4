//! Sound files.

use std::fs;

use tannin::{DType, ErrorKind, Format, Metadata, TensorFile};

use crate::common::assert_refused;
use crate::{fixture, numbers, open, scratch};

const GRID: [f64; 6] = [-3.0, -2.0, -1.0, 0.0, 1.0, 100.0];

#[track_caller]
fn assert_holds(file: &TensorFile, name: &str, dtype: DType, shape: &[usize], values: &[f64]) {
    let (info, array) = (file.info(name).unwrap(), file.get(name).unwrap());
    assert_eq!((info.dtype(), info.shape()), (Some(dtype), shape), "{name}");
    assert_eq!((array.dtype(), &*array.shape(), &*numbers(&array)), (dtype, shape, values));
}

#[test]
fn floats_and_signed_integers_load_as_float32_int32_or_themselves() {
    for file in [open("types.safetensors"), open("types.gguf")] {
        for (name, dtype) in
            [("float32", DType::F32), ("float64", DType::F32), ("float16", DType::F16)]
                .into_iter()
                .chain(["int8", "int16", "int32", "int64"].map(|name| (name, DType::I32)))
        {
            assert_holds(&file, name, dtype, &[2, 3], &GRID);
            assert_eq!(file.info(name).unwrap().stored_type(), name);
        }
    }
}

#[test]
fn safetensors_has_further_types_and_shapes_and_strings_for_metadata() {
    let file = open("types.safetensors");
    for name in ["uint8", "uint16", "uint32", "uint64"] {
        assert_holds(&file, name, DType::I32, &[2, 3], &GRID.map(|value| value + 130.0));
    }
    assert_holds(&file, "bfloat16", DType::BF16, &[2, 3], &GRID);
    assert_holds(&file, "bool", DType::Bool, &[2, 3], &[0.0, 0.0, 0.0, 0.0, 1.0, 1.0]);
    assert_holds(&file, "scalar", DType::F32, &[], &[2.5]);
    assert_holds(&file, "empty", DType::F32, &[0, 3], &[]);
    assert_holds(&file, "infinite", DType::F32, &[1], &[f64::NEG_INFINITY]);
    assert_eq!(file.metadata(), [("author".into(), "Zoë".into())]);
}

#[test]
fn a_tensor_that_cannot_be_read_is_listed_and_says_why() {
    let file = open("types.safetensors");
    let info = file.info("float8").unwrap();
    assert_eq!((info.dtype(), info.stored_type(), info.shape()), (None, "F8_E4M3", &[2, 3][..]));
    assert_refused(file.get("float8"), ErrorKind::DType, &["types.safetensors", "F8_E4M3"]);
    assert_refused(file.get("wide integer"), ErrorKind::DType, &["wide integer", "2147483648"]);
    assert_refused(file.get("wide float"), ErrorKind::DType, &["1e300", "float32"]);
    assert_refused(file.get("h.scalar"), ErrorKind::Argument, &["\"h.scalar\"", "\"scalar\""]);
    assert_refused(open("types.gguf").get("Q8_K"), ErrorKind::DType, &["Q8_K, is not supported"]);
    assert_refused(open("complex.npy").get("complex"), ErrorKind::DType, &["<c8"]);
}

#[test]
fn quantized_tensors_stay_quantized_and_have_the_values_that_python_gives_them() {
    let file = open("types.gguf");
    let types = [
        ("BF16", DType::BF16),
        ("Q8_0", DType::Q8_0),
        ("Q4_0", DType::Q4_0),
        ("Q5_1", DType::Q5_1),
    ];
    for (name, dtype) in types {
        let values = numbers(&file.get(&format!("{name} values")).unwrap());
        assert_holds(&file, name, dtype, &[2, 64], &values);
    }
}

#[test]
fn gguf_metadata_keeps_its_types_and_its_order() {
    use Metadata::*;
    let expected = [
        ("general.architecture", "test".into()),
        ("general.alignment", U32(64)),
        ("uint8", U8(u8::MAX)),
        ("int8", I8(i8::MIN)),
        ("uint16", U16(u16::MAX)),
        ("int16", I16(i16::MIN)),
        ("uint32", U32(u32::MAX)),
        ("int32", I32(i32::MIN)),
        ("uint64", U64(u64::MAX)),
        ("int64", I64(i64::MIN)),
        ("float32", F32(0.5)),
        ("float64", F64(0.1)),
        ("bool", Bool(true)),
        ("words", Array(vec!["é".into(), "".into(), "🙂".into()])),
        ("nested", Array(vec![Array(vec![I32(1), I32(2)]), Array(vec![I32(3)])])),
        ("not utf-8", Bytes(vec![0xff, 0xfe])),
    ];
    assert_eq!(open("types.gguf").metadata(), expected.map(|(key, value)| (key.into(), value)));
}

#[test]
fn gguf_of_version_2_and_of_any_alignment_loads() {
    let text = |text: &str| [&text.len().to_le_bytes(), text.as_bytes()].concat();
    let words = |words: &[u32]| bytemuck::cast_slice(words).to_vec();
    let path = scratch().join("m");
    for alignment in [1, 24, 4096] {
        let key = [text("general.alignment"), words(&[4, alignment])].concat();
        let tensor = [text("w"), words(&[1, 2, 0, 26, 0, 0])].concat();
        let mut bytes = [b"GGUF".to_vec(), words(&[2, 1, 0, 1, 0]), key, tensor].concat();
        bytes.resize(bytes.len().next_multiple_of(alignment as usize), 0);
        fs::write(&path, [bytes, words(&[7, 8])].concat()).unwrap();
        assert_holds(&TensorFile::open(&path).unwrap(), "w", DType::I32, &[2], &[7.0, 8.0]);
    }
}

#[test]
fn npy_loads_in_either_byte_order_and_either_order_of_axes() {
    let counting: Vec<_> = (0..24).map(f64::from).collect();
    let cubes = [
        ("plain", DType::F32),
        ("version-3", DType::F32),
        ("big-half", DType::F16),
        ("big-short", DType::I32),
        ("fortran", DType::I32),
        ("big-fortran", DType::F32),
    ];
    for (name, dtype) in cubes {
        assert_holds(&open(&format!("{name}.npy")), name, dtype, &[2, 3, 4], &counting);
    }
    assert_holds(&open("scalar.npy"), "scalar", DType::F32, &[], &[2.5]);
    assert_holds(&open("empty.npy"), "empty", DType::I32, &[0, 3], &[]);
}

#[test]
fn an_index_joins_its_shards() {
    let file = open("model.safetensors.index.json");
    assert_eq!(file.names().collect::<Vec<_>>(), ["a", "b"]);
    assert_holds(&file, "a", DType::F32, &[2, 3], &GRID.map(|value| value + 1.0));
    assert_holds(&file, "b", DType::F32, &[2, 3], &GRID);
    let metadata = [("total_size".into(), "48".into()), ("format".into(), "pt".into())];
    assert_eq!(file.metadata(), metadata);
}

#[test]
fn the_content_tells_the_format_whatever_the_name() {
    let path = scratch().join("model.bin");
    for (name, format) in [
        ("types.safetensors", Format::Safetensors),
        ("types.gguf", Format::Gguf),
        ("plain.npy", Format::Npy),
    ] {
        fs::copy(fixture(name), &path).unwrap();
        assert_eq!(TensorFile::open(&path).unwrap().format(), format);
    }
    // These lengths of a header begin as a pickle, as JSON and as gzip do.
    for len in [0x0280usize, 0x7b, 0x8b1f] {
        fs::write(&path, [&len.to_le_bytes(), format!("{:len$}", "{}").as_bytes()].concat())
            .unwrap();
        assert_eq!(TensorFile::open(&path).unwrap().format(), Format::Safetensors);
    }
}
