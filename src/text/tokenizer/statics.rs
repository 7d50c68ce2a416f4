//! The crate's lazy statics.
//!
//! A thread that finds another at work on one parks, and after a fork it would wait for ever. So
//! those that a tokenizer will use are made as it loads, by one thread, while no fork can happen.

use std::sync::atomic::{AtomicBool, Ordering};

use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::byte_level::ByteLevel as ByteNormalizer;
use tokenizers::pre_tokenizers::{byte_level::ByteLevel, whitespace::Whitespace};
use tokenizers::{AddedToken, AddedVocabulary, Decoder, Normalizer, PreTokenizer, Result};

use crate::without_forks;

type Make = fn() -> Result<()>;

/// `stages` is the JSON of the tokenizer's stages. Compiling every regex would double the time that
/// a small tokenizer takes to load.
pub fn initialize(stages: &str, added: &[AddedToken]) -> Result<()> {
    static DONE: [AtomicBool; 4] = [const { AtomicBool::new(false) }; 4];
    let groups: [(bool, Make); 4] = [
        (stages.contains("\"ByteLevel\""), byte_level),
        (stages.contains("\"Whitespace\""), || Whitespace.pre_tokenize(&mut "a".into())),
        (added.iter().any(|token| token.single_word), || find(|token| token.single_word(true))),
        (added.iter().any(|token| token.lstrip || token.rstrip), || {
            find(|token| token.lstrip(true).rstrip(true))
        }),
    ];
    for ((is_used, make), done) in groups.into_iter().zip(&DONE) {
        if is_used && !done.load(Ordering::Acquire) {
            without_forks(make)?;
            done.store(true, Ordering::Release);
        }
    }
    Ok(())
}

fn byte_level() -> Result<()> {
    ByteNormalizer::new().normalize(&mut "a".into())?;
    ByteLevel::default().pre_tokenize(&mut "a".into())?;
    ByteLevel::default().decode(vec!["a".into()]).map(drop)
}

/// Finds an added token that has some flags set.
fn find(flags: fn(AddedToken) -> AddedToken) -> Result<()> {
    let (mut added, normalizer) = (AddedVocabulary::new(), None::<&ByteNormalizer>);
    added.add_tokens([flags(AddedToken::from("b", true))], &BPE::default(), normalizer)?;
    added.extract_and_normalize(normalizer, "a b a");
    Ok(())
}
