//! The stages and models of the usual tokenizers, as a `tokenizer.json` spells them.

use serde_json::{Value, json};

/// How Qwen2 splits a text before its pairs are merged.
pub const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// How Tekken and GPT-4o split a text: also where a capital follows a small letter. A word may have
/// an `ending`, and a number has up to so many `digits`.
pub fn cased_words(ending: &str, digits: usize) -> String {
    let (lead, upper, lower) =
        (r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]");
    let words = format!("{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}");
    format!(
        r"{words}|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
}

/// A model's settings, and the stages round it.
pub struct Stages {
    pub model: Value,
    pub normalizer: Value,
    pub pre_tokenizer: Value,
    pub decoder: Value,
}

impl Stages {
    /// BERT's.
    pub fn word_piece(
        unk_token: Option<&str>,
        lowercase: bool,
        strip_accents: Option<bool>,
        handle_chinese_chars: bool,
    ) -> Self {
        Self {
            model: json!({
                "type": "WordPiece", "unk_token": unk_token.unwrap_or("[UNK]"),
                "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
            }),
            normalizer: json!({
                "type": "BertNormalizer", "clean_text": true, "lowercase": lowercase,
                "strip_accents": strip_accents, "handle_chinese_chars": handle_chinese_chars,
            }),
            pre_tokenizer: json!({ "type": "BertPreTokenizer" }),
            decoder: json!({ "type": "WordPiece", "prefix": "##", "cleanup": true }),
        }
    }

    /// GPT-2's byte-level BPE, which splits by its own pattern unless given one for the `words`.
    pub fn byte_level(add_prefix_space: bool, words: Option<&str>) -> Self {
        let bytes = json!({
            "type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": true,
            "use_regex": words.is_none(),
        });
        let split = |words| {
            let pattern = json!({ "Regex": words });
            let split = json!({ "type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false });
            sequence([split, bytes.clone()])
        };
        let pre_tokenizer = words.map_or(bytes.clone(), split);
        Self {
            model: json!({ "type": "BPE" }),
            normalizer: Value::Null,
            pre_tokenizer,
            decoder: bytes,
        }
    }

    /// Llama's SentencePiece BPE, which falls back on bytes.
    pub fn sentence_piece(prepend_scheme: &str) -> Self {
        let mut decoders = vec![
            json!({ "type": "Replace", "pattern": { "String": "▁" }, "content": " " }),
            json!({ "type": "ByteFallback" }),
            json!({ "type": "Fuse" }),
        ];
        if prepend_scheme != "never" {
            decoders.push(json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 }));
        }
        Self {
            model: json!({ "type": "BPE", "fuse_unk": true, "byte_fallback": true }),
            normalizer: Value::Null,
            pre_tokenizer: metaspace(prepend_scheme, false),
            decoder: json!({ "type": "Sequence", "decoders": decoders }),
        }
    }

    /// The same as SentencePiece itself has it: a text, and what follows each added token, may get a
    /// space before it even if it has one.
    pub fn pieces_with_spaces(prepends: bool, unk_token: Option<&str>) -> Self {
        let mut this = Self::sentence_piece(if prepends { "always" } else { "never" });
        let prepend = prepends.then(|| json!({ "type": "Prepend", "prepend": "▁" }));
        let replace = json!({ "type": "Replace", "pattern": { "String": " " }, "content": "▁" });
        let normalizers = Vec::from_iter(prepend.into_iter().chain([replace]));
        this.model["unk_token"] = unk_token.into();
        let normalizer = json!({ "type": "Sequence", "normalizers": normalizers });
        Self { normalizer, pre_tokenizer: Value::Null, ..this }
    }

    /// XLM-RoBERTa's SentencePiece Unigram. Unless it `squeezes` them, each space is a word's start.
    pub fn unigram(
        unk_id: usize,
        normalizer: Value,
        add_prefix_space: bool,
        squeezes: bool,
    ) -> Self {
        let spaces = metaspace(if add_prefix_space { "always" } else { "never" }, true);
        let words = sequence([json!({ "type": "WhitespaceSplit" }), spaces.clone()]);
        Self {
            model: json!({ "type": "Unigram", "unk_id": unk_id, "byte_fallback": false }),
            normalizer,
            pre_tokenizer: if squeezes { words } else { spaces.clone() },
            decoder: spaces,
        }
    }

    pub fn with_nfc(self) -> Self {
        Self { normalizer: json!({ "type": "NFC" }), ..self }
    }

    /// Takes a word that is a token as that, whatever its pairs would merge to.
    pub fn with_whole_words(self, ignore_merges: bool) -> Self {
        Self { model: json!({ "type": "BPE", "ignore_merges": ignore_merges }), ..self }
    }

    /// Makes each digit a word.
    pub fn with_digits(self) -> Self {
        let digits = json!({ "type": "Digits", "individual_digits": true });
        Self { pre_tokenizer: sequence([digits, self.pre_tokenizer]), ..self }
    }
}

fn sequence(pre_tokenizers: [Value; 2]) -> Value {
    json!({ "type": "Sequence", "pretokenizers": pre_tokenizers })
}

fn metaspace(prepend_scheme: &str, split: bool) -> Value {
    json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend_scheme, "split": split })
}
