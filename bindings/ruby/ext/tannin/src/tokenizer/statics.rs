//! The crate's lazy statics.
//!
//! A thread that finds another at work on one parks, and after a fork it would wait for ever. So
//! they are all made at once under the GVL, which keeps out both other callers and forks.

use std::sync::atomic::{AtomicBool, Ordering};

use magnus::Ruby;
use tokenizers::Result;

use super::{decode, encode, load};

/// It has each part that keeps a static.
const TOKENIZER: &str = r#"{
    "added_tokens": [{"id": 1, "content": "b", "single_word": true, "lstrip": true, "rstrip": true,
                      "normalized": false, "special": false}],
    "normalizer": {"type": "ByteLevel"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
        {"type": "Whitespace"},
        {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false}]},
    "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false},
    "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}
}"#;

pub fn initialize(_gvl: &Ruby) -> Result<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.load(Ordering::Relaxed) {
        let pipeline = load::load(TOKENIZER.as_bytes())?;
        let _memory = tannin::Reservation::new(load::BYTES_FOR_REGEXES, load::LOADING)?;
        decode::decode(&pipeline, &encode::encode(&pipeline, "a b a", false)?, false)?;
        DONE.store(true, Ordering::Relaxed);
    }
    Ok(())
}
