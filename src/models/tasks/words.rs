//! From tokens back to whole words of a text.

use std::ops::Range;

/// Tokens that share a word's number are one word, but for Chinese and Japanese, which have no
/// spaces for a tokenizer to number words by.
pub(super) fn continues(
    text: &str,
    previous: Option<u32>,
    word: Option<u32>,
    start: usize,
) -> bool {
    let is_unspaced = |symbol| matches!(symbol, '\u{3000}'..='\u{9FFF}' | '\u{F900}'..='\u{FAFF}' | '\u{FF00}'..='\u{FFEF}' | '\u{20000}'..='\u{3FFFF}');
    let (before, after) = text.split_at(text.floor_char_boundary(start));
    word.is_some()
        && word == previous
        && !after.starts_with(is_unspaced)
        && !before.ends_with(is_unspaced)
}

/// `span` without the whitespace that some tokenizers count as part of a token.
pub(super) fn trimmed(text: &str, span: Range<usize>) -> Range<usize> {
    let end = text.ceil_char_boundary(span.end);
    let own = text[text.floor_char_boundary(span.start.min(end))..end].trim_start();
    end - own.len()..end - own.len() + own.trim_end().len()
}
