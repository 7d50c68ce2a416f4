//! A fast path for plain ASCII, which the usual stages only lowercase and split.
//!
//! The crate spends most of its time on Unicode's tables, and on the alignments of each word.

use tokenizers::{NormalizerWrapper as Normalizer, PreTokenizerWrapper as Stage};

use super::normalize::Prefixes;

/// The stages that the fast path stands in for.
#[derive(Clone, Copy)]
pub enum Ascii {
    Bert { lowercase: bool },
    Gpt2,
}

impl Ascii {
    pub fn new(normalizer: Option<&Normalizer>, pre_tokenizers: &[Stage]) -> Option<Self> {
        match (normalizer, pre_tokenizers) {
            (Some(Normalizer::BertNormalizer(rule)), [Stage::BertPreTokenizer(_)])
                if rule.clean_text =>
            {
                Some(Self::Bert { lowercase: rule.lowercase })
            }
            (None | Some(Normalizer::NFC(_)), [Stage::ByteLevel(rule)]) => {
                (rule.use_regex && !rule.add_prefix_space).then_some(Self::Gpt2)
            }
            _ => None,
        }
    }

    /// Whether `text` is plain, and can have no added token before or after it is normalized.
    pub fn takes(self, text: &str, added: &Prefixes) -> bool {
        let is_plain = |byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r');
        text.bytes().all(is_plain)
            && added.count(text.bytes()) == 0
            && added.count(text.bytes().map(|byte| self.normalize(byte))) == 0
    }

    fn normalize(self, byte: u8) -> u8 {
        match self {
            Self::Bert { .. } if byte < b' ' => b' ',
            Self::Bert { lowercase: true } => byte.to_ascii_lowercase(),
            _ => byte,
        }
    }

    /// The one character by which the vocabulary spells `byte`.
    pub fn spell(self, byte: u8) -> char {
        match self {
            Self::Gpt2 if byte <= b' ' => char::from_u32(0x100 + u32::from(byte)).unwrap_or(' '),
            _ => self.normalize(byte).into(),
        }
    }

    /// The start and the end of the first word of `text` from byte `from` on.
    pub fn next_word(self, text: &[u8], from: usize) -> Option<(usize, usize)> {
        let (start, len) = match self {
            Self::Bert { .. } => {
                let start = from + run(&text[from..], u8::is_ascii_whitespace);
                (start, run(&text[start..], u8::is_ascii_alphanumeric).max(1))
            }
            Self::Gpt2 => (from, gpt2_word(&text[from..])),
        };
        (start < text.len()).then_some((start, start + len))
    }
}

/// The length of the match of GPT-2's pattern at the start of `text`.
fn gpt2_word(text: &[u8]) -> usize {
    let endings = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"];
    if let Some(ending) = endings.iter().find(|ending| text.starts_with(ending.as_bytes())) {
        return ending.len();
    }
    let space = usize::from(text.first() == Some(&b' '));
    let kinds = [u8::is_ascii_alphabetic, u8::is_ascii_digit, u8::is_ascii_punctuation];
    if let Some(len) = kinds.map(|kind| run(&text[space..], kind)).into_iter().find(|&len| len > 0)
    {
        return space + len;
    }
    // The last of several spaces is left for the word after them.
    let spaces = run(text, u8::is_ascii_whitespace);
    spaces - usize::from(spaces > 1 && spaces < text.len())
}

fn run(text: &[u8], is_part: fn(&u8) -> bool) -> usize {
    text.iter().take_while(|byte| is_part(byte)).count()
}
