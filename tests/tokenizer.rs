//! What only Rust sees of the tokenizer. The gem's tests hold its tokens to `transformers`.
#![cfg(feature = "models")]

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
