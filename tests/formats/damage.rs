//! Files that are damaged, or are something else.

use std::fs;
use std::os::unix::fs::{FileExt, symlink};

use tannin::{ErrorKind, Random, TensorFile};

use crate::common::assert_refused;
use crate::{fixture, scratch};

const SOUND: [&str; 3] = ["types.safetensors", "types.gguf", "big-fortran.npy"];

fn bytes(name: &str) -> Vec<u8> {
    fs::read(fixture(name)).unwrap()
}

#[track_caller]
fn assert_bad(content: impl AsRef<[u8]>, phrases: &[&str]) {
    let path = scratch().join("m.safetensors");
    fs::write(&path, content).unwrap();
    let phrases = [phrases, &[path.to_str().unwrap()]].concat();
    assert_refused(TensorFile::open(&path), ErrorKind::Format, &phrases);
}

#[test]
fn a_file_that_is_four_bytes_short_gives_both_sizes() {
    for whole in SOUND.map(bytes) {
        let (expected, actual) = (whole.len(), whole.len() - 4);
        let sizes = format!("truncated: it should have {expected} bytes, but has {actual}");
        assert_bad(&whole[..actual], &[&sizes]);
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_called_truncated() {
    for whole in SOUND.map(bytes) {
        (1..whole.len()).step_by(3).for_each(|len| assert_bad(&whole[..len], &["truncated"]));
    }
}

#[test]
fn another_kind_of_file_is_named() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
    assert_bad(pointer, &["Git LFS pointer"]);
    assert_bad("", &["empty"]);
    assert_bad("\u{feff}\n<!DOCTYPE HTML>\n<title>Sign in</title>", &["HTML page"]);
    assert_bad("Entry not found\n", &["text that begins \"Entry not found\""]);
    assert_bad(r#"{"model_type": "gpt2"}"#, &["JSON with no \"weight_map\""]);
    assert_bad(r#"{"weight_map": {"a"#, &["JSON", "truncated"]);
    assert_bad(b"\x80\x02}q\x00X\x01\x00\x00\x00", &["pickle"]);
    assert_bad(bytes("pickle.pt"), &["pickle"]);
    assert_bad(bytes("objects.npy"), &["pickle"]);
    assert_bad(bytes("records.npy"), &["records"]);
    assert_bad(bytes("archive.npz"), &["npz"]);
    assert_bad([0; 100], &["zeros"]);
    assert_bad(b"\x7fELF\x02\x01\x01\x00\x00", &["not safetensors, GGUF or npy", "7f, 45"]);
}

#[test]
fn a_path_that_is_no_file_is_named() {
    let link = scratch().join("link");
    symlink("gone", &link).unwrap();
    for (path, phrase) in [
        (fixture("absent"), "no such file"),
        (fixture(""), "a folder, not a file; name one in it, such as model.safetensors.index.json"),
        (link, "a link to gone, which does not exist"),
    ] {
        assert_refused(TensorFile::open(&path), ErrorKind::Io, &[path.to_str().unwrap(), phrase]);
    }
}

#[test]
fn a_safetensors_header_must_agree_with_the_data() {
    let entry = |name, shape, offsets| {
        format!(r#""{name}":{{"dtype":"F32","shape":{shape},"data_offsets":{offsets}}}"#)
    };
    let both = |offsets| format!("{},{}", entry("v", "[1]", "[0,4]"), entry("w", "[1]", offsets));
    for (entries, phrase) in [
        (entry("w", "[3]", "[0,8]"), "takes 12 bytes, but it has 8"),
        (entry("w", "[-2]", "[0,8]"), "no valid shape"),
        (entry("w", "[4294967296,4294967296]", "[0,0]"), "too large"),
        (entry("w", "[2]", "[8,0]"), "no valid data_offsets"),
        (entry("w", "[1]", "[18446744073709551610,18446744073709551614]"), "data_offsets"),
        (entry("w", "[1]", "[0,4]"), "should have"),
        (both("[2,6]"), "overlaps"),
        (both("[5,9]"), "gap"),
        ("\"w\":".into(), "not valid JSON"),
        (entry("w", "[2]", "[0,8]") + ",", "not valid JSON"),
        (entry("w", "[2]", "[0,8]") + "}{", "not valid JSON"),
        (both("[4,8]").replace("},", "}"), "not valid JSON"),
        (both("[4,8]").replace('v', "w"), "two tensors are named"),
    ] {
        let header = format!("{{{entries}}}");
        assert_bad([&header.len().to_le_bytes(), header.as_bytes(), &[0; 8]].concat(), &[phrase]);
    }
}

#[test]
fn a_gguf_header_must_agree_with_the_size_of_the_file() {
    let whole = bytes("types.gguf");
    let after = |word: &str| {
        whole.windows(word.len()).position(|part| part == word.as_bytes()).unwrap() + word.len()
    };
    let huge = &(1u64 << 60).to_le_bytes()[..];
    for (at, patch, phrase) in [
        (4, &[1][..], "version 1"),
        (4, &[0, 0, 0, 3], "big-endian"),
        (8, huge, "1152921504606846976 tensors"),
        (16, huge, "1152921504606846976 keys"),
        (24, huge, "truncated"),
        (after("words") + 8, huge, "1152921504606846976 values"),
        (after("words"), &[13], "unknown type 13"),
        (after("general.alignment") + 4, &[0], "general.alignment"),
        (after("Q8_K"), &[255; 4], "4294967295 axes"),
        (after("Q8_K") + 4, &[1], "whole blocks"),
        (after("Q8_K") + 12, huge, "too large"),
        (after("Q8_K") + 24, &[1], "not aligned"),
        (after("Q8_K") + 24, &[0; 8], "overlaps"),
        (after("Q8_K") + 24, huge, "truncated"),
        (after("Q4_0") - 3, b"8", "two tensors are named \"Q8_0\""),
    ] {
        assert_bad([&whole[..at], patch, &whole[at + patch.len()..]].concat(), &[phrase]);
    }
    let list_of_one_list = b"\x09\0\0\0\x01\0\0\0\0\0\0\0".repeat(100_000);
    assert_bad(
        [&whole[..after("words") + 4], &list_of_one_list].concat(),
        &["nested over 16 deep"],
    );
}

#[test]
fn a_shard_must_lie_in_the_folder_and_have_its_tensors() {
    let folder = scratch().join("model");
    fs::create_dir(&folder).unwrap();
    let outside = folder.with_file_name("outside");
    fs::copy(fixture("model-1.safetensors"), &outside).unwrap();
    symlink(&outside, folder.join("link")).unwrap();
    let open = |name: &str, shard: &str| {
        let index = serde_json::json!({ "weight_map": { name: shard } });
        fs::write(folder.join("index"), format!("\u{feff}{index}\r\n")).unwrap();
        TensorFile::open(folder.join("index"))
    };
    assert_eq!(open("a", "link").unwrap().tensors().len(), 1);
    for shard in ["../outside", outside.to_str().unwrap()] {
        assert_refused(open("a", shard), ErrorKind::Format, &["lie within it"]);
    }
    assert_refused(open("b", "link"), ErrorKind::Format, &["link: it lacks tensor \"b\""]);
    assert_refused(open("a", "index"), ErrorKind::Format, &["not a safetensors file"]);
    assert_refused(open("a", "absent"), ErrorKind::Io, &["absent: no such file"]);
}

#[test]
fn no_change_to_a_header_causes_a_panic_or_an_array_larger_than_its_file() {
    let (mut random, path) = (Random::new(1), scratch().join("m"));
    let mut below = |bound: usize| (random.uniform() * bound as f32) as usize % bound;
    let patches: [&[u8]; 8] =
        [&[0], &[255; 8], &[0; 8], &[9], b"99999999999999999", b"0", b"(", b"'"];
    for whole in SOUND.map(bytes) {
        let (copy, mut opened) = (fs::File::create(&path).unwrap(), 0);
        for _ in 0..3000 {
            let mut changed = whole.clone();
            for _ in 0..=below(3) {
                let (at, any) = (below(whole.len().min(1400) - 17), [below(256) as u8]);
                let patch = patches.get(below(12)).copied().unwrap_or(&any);
                changed[at..][..patch.len()].copy_from_slice(patch);
            }
            copy.write_all_at(&changed, 0).unwrap();
            let Ok(file) = TensorFile::open(&path) else { continue };
            opened += 1;
            for array in file.names().filter_map(|name| file.get(name).ok()) {
                assert!(array.bytes().unwrap().len() <= 4 * changed.len());
            }
        }
        assert!((1..3000).contains(&opened), "{opened} opened");
    }
}

#[test]
fn a_safetensors_header_may_begin_with_spaces() {
    let header = br#"  {"w":{"dtype":"I32","shape":[1],"data_offsets":[0,4]}}"#;
    let path = scratch().join("m.safetensors");
    fs::write(&path, [&header.len().to_le_bytes()[..], header, &[7, 0, 0, 0]].concat()).unwrap();
    assert_eq!(crate::numbers(&TensorFile::open(&path).unwrap().get("w").unwrap()), [7.0]);
}
