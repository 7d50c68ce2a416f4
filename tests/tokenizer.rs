//! What only Rust sees of the tokenizer. The gem's tests hold its tokens to `transformers`.
#![cfg(feature = "models")]

mod common;

use common::assert_refused;
use serde_json::{Value, json};
use tannin::ErrorKind;
use tannin::text::{CharIndex, EncodeOptions, Tokenizer};

fn tiny(name: &str) -> Tokenizer {
    let root = env!("CARGO_MANIFEST_DIR");
    Tokenizer::from_pretrained(format!("{root}/bindings/ruby/test/fixtures/tokenizers/{name}.gguf"))
        .unwrap()
}

#[test]
fn offsets_are_bytes_of_whole_characters_even_where_a_token_is_part_of_one() {
    let (text, options) = ("é\u{a0}<mask> 東", EncodeOptions::default());
    let encoding = tiny("roberta").tokenize(text, None, &options).unwrap();
    let pieces: Vec<_> = encoding.offsets.iter().map(|bytes| &text[bytes.clone()]).collect();
    assert_eq!(pieces, ["", "é", "é", "<mask>", "", "東", "東", "東", ""]);
    assert_eq!(CharIndex::new(text).unwrap().range(encoding.offsets[5].clone()), 9..10);
}

#[test]
fn a_stream_on_another_thread_gives_each_character_once_it_is_whole() {
    let tokenizer = tiny("llama");
    let ids = tokenizer.encode("the東", false).unwrap();
    let mut stream = tokenizer.decode_stream(true);
    let decode = move || ids.iter().map(|&id| stream.push(id).unwrap()).collect::<Vec<_>>();
    assert_eq!(std::thread::spawn(decode).join().unwrap(), ["the", "", "", "東"]);
}

#[test]
fn damaged_stages_are_refused_as_they_load_or_as_they_run() {
    let chain = |key: &str, step: Value, len| json!({ "type": "Sequence", key: vec![step; len] });
    let tenfold =
        json!({ "type": "Replace", "pattern": { "String": "a" }, "content": "a".repeat(10) });
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true });
    let table = |base64: &str| json!({ "type": "Precompiled", "precompiled_charsmap": base64 });
    let text = json!({ "Sequence": { "id": "A", "type_id": 0 } });
    let long = json!({
        "type": "TemplateProcessing", "single": vec![text; 3000], "pair": [], "special_tokens": {},
    });
    for (key, stage, phrase) in [
        ("normalizer", chain("normalizers", tenfold.clone(), 20), "1024 times"),
        ("normalizer", table("/P///w=="), "cut short"),
        ("normalizer", table(&format!("AAAAAGFh{}", "YWFh".repeat(99))), "over 256 bytes"),
        ("normalizer", table("AAAAAA=="), "valid"),
        ("pre_tokenizer", chain("pretokenizers", bytes, 40), "over 2 that are ByteLevel"),
        (
            "pre_tokenizer",
            chain("pretokenizers", json!({ "type": "Whitespace" }), 9999),
            "64 steps",
        ),
        ("pre_tokenizer", json!({ "type": "FixedLength", "length": 0 }), "not valid"),
        ("post_processor", long, "over 64 items"),
        ("decoder", chain("decoders", tenfold, 20), "1024 times"),
        (
            "decoder",
            chain("decoders", json!({ "type": "BPEDecoder", "suffix": "" }), 40),
            "1024 times",
        ),
        ("decoder", json!({ "type": "Strip", "content": "a", "start": 1, "stop": 1 }), "not valid"),
    ] {
        // A token that is added and normalized goes through the normalizer as the file loads.
        for content in ["b", "ba"] {
            let added = json!({
                "id": 1, "content": content, "special": false, "normalized": true,
                "single_word": false, "lstrip": false, "rstrip": false,
            });
            let model = json!({ "vocab": { "a": 0 }, "unk_token": "a" });
            let json = json!({ "model": model, "added_tokens": [added], key: stage }).to_string();
            let round_trip = |own: Tokenizer| own.decode(&own.encode("a", true)?, true);
            let outcome = Tokenizer::from_json(json).and_then(round_trip);
            assert_refused(outcome, ErrorKind::Format, &[phrase]);
        }
    }
}
