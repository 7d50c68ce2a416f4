//! The vocabulary in a GGUF file's metadata, as llama.cpp's converter writes it.

use std::borrow::Cow;
use std::path::Path;

use rustc_hash::FxHashSet;
use serde_json::{Value, json};
use tokenizers::AddedToken;
use tokenizers::normalizers::Precompiled;

use super::bounds::check_charsmap;
use super::definition::{Definition, MAX_PIECE, list_json, quote, vocab_json};
use super::frame::Template;
use super::pretrained::named_templates;
use super::settings::Settings;
use super::stages::{QWEN2_WORDS, Stages, cased_words};
use super::{LOADING, cannot_load};
use crate::text::files::damaged;
use crate::text::{invalid, push};
use crate::{Format, Metadata, Reservation, Result, TensorFile};

/// The types of token.
const NORMAL: i64 = 1;
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;
/// The memory for each token in the lists that are made here, beside its text.
const BYTES_PER_TOKEN: usize = 160;
/// GGUF's name for each role, in its own spelling.
const ROLES: [(&str, &str); 6] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("sep_token", "seperator"),
    ("pad_token", "padding"),
    ("mask_token", "mask"),
];
const CURE: &str = "load the tokenizer from the folder of the model that it was made from";

struct Vocabulary<'a> {
    file: &'a TensorFile,
    tokens: Vec<Cow<'a, str>>,
    types: Vec<i64>,
}

pub fn read(path: &Path) -> Result<(Definition, Settings)> {
    let source = path.display();
    if path.extension().is_some_and(|extension| extension == "json" || extension == "txt") {
        let cure = "give its folder, or load a tokenizer.json with from_file";
        return Err(invalid(format!("{source} is neither a folder nor a GGUF file; {cure}")));
    }
    let file = TensorFile::open(path)?;
    if file.format() != Format::Gguf {
        return Err(invalid(format!("{source} is not a GGUF file; give the folder that it is in")));
    }
    convert(&file).map_err(|error| cannot_load(path, error))
}

fn convert(file: &TensorFile) -> Result<(Definition, Settings)> {
    let mut this = Vocabulary { file, tokens: Vec::new(), types: Vec::new() };
    let kind =
        this.text("model").ok_or_else(|| invalid(format!("it has no vocabulary; {CURE}")))?;
    if !["bert", "gpt2", "llama", "t5"].contains(&kind) {
        return Err(invalid(format!("tokenizer.ggml.model {kind:?} is not supported; {CURE}")));
    }
    let tokens = this.list("tokens", Metadata::as_bytes)?;
    let bytes: usize = tokens.iter().map(|token| BYTES_PER_TOKEN + 16 * token.len()).sum();
    let _memory = Reservation::new(bytes, LOADING)?;
    this.tokens = tokens.into_iter().map(String::from_utf8_lossy).collect();
    this.types = match this.get("token_type") {
        Some(_) => this.for_each_token("token_type", Metadata::as_i64)?,
        None => vec![NORMAL; this.tokens.len()],
    };

    let (mut definition, mut settings) = (Definition::default(), Settings::default());
    let (stages, template) = match kind {
        "bert" => this.word_piece(&mut definition, &mut settings)?,
        "gpt2" => this.byte_level(&mut definition, &mut settings)?,
        "llama" => this.sentence_piece(&mut definition, &mut settings)?,
        _ => this.unigram(&mut definition, &mut settings)?,
    };
    definition.set_stages(stages);
    settings.template = Some(template);
    settings.uses_type_ids = Some(kind == "bert" && this.number("token_type_count") != Some(1));

    let mask = settings.token("mask_token");
    for (token, &class) in this.tokens.iter().zip(&this.types) {
        let has_role = || settings.tokens.iter().any(|role| role.1 == *token);
        if matches!(class, UNKNOWN | CONTROL | USER_DEFINED) || has_role() {
            // GGUF has no flags. In the models of these families, a mask takes the space before it.
            let strips = mask == Some(token) && (kind != "bert" || token == "<mask>");
            let added = AddedToken::from(&**token, class != USER_DEFINED || has_role());
            push(&mut definition.added, added.normalized(false).lstrip(strips))?;
        }
    }
    let value = |key: &str| file.metadata_value(key);
    let architecture = value("general.architecture").and_then(Metadata::as_str).unwrap_or("");
    let length = value(&format!("{architecture}.context_length")).and_then(Metadata::as_i64);
    settings.max_length = length.filter(|&length| length > 0).map(|length| length as usize);
    let [default, tool_use] = ["tokenizer.chat_template", "tokenizer.chat_template.tool_use"]
        .map(|key| value(key).and_then(Metadata::as_str).map(Value::from));
    let template = match tool_use {
        Some(tool_use) => Some(named_templates(default.into(), tool_use)),
        None => default,
    };
    settings.others.extend(template.map(|template| ("chat_template".into(), template)));
    Ok((definition, settings))
}

impl<'a> Vocabulary<'a> {
    fn get(&self, key: &str) -> Option<&'a Metadata> {
        self.file.metadata_value(&format!("tokenizer.ggml.{key}"))
    }

    fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    fn number(&self, key: &str) -> Option<i64> {
        self.get(key)?.as_i64()
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)
            .and_then(|value| if let Metadata::Bool(flag) = value { Some(*flag) } else { None })
    }

    fn list<T>(&self, key: &str, read: fn(&'a Metadata) -> Option<T>) -> Result<Vec<T>> {
        let wrong = || invalid(format!("its tokenizer.ggml.{key} is missing or of the wrong type"));
        let mut list = Vec::new();
        for item in self.get(key).and_then(Metadata::as_array).ok_or_else(wrong)? {
            push(&mut list, read(item).ok_or_else(wrong)?)?;
        }
        Ok(list)
    }

    fn for_each_token<T>(&self, key: &str, read: fn(&'a Metadata) -> Option<T>) -> Result<Vec<T>> {
        let (list, count) = (self.list(key, read)?, self.tokens.len());
        match list.len() {
            len if len == count => Ok(list),
            len => {
                Err(invalid(format!("its tokenizer.ggml.{key} has {len} items for {count} tokens")))
            }
        }
    }

    /// Gives each role the token that the file names, or else the first of the `usual` spellings
    /// that the vocabulary has.
    fn assign_roles(&self, settings: &mut Settings, usual: [&[&str]; 6]) -> Result<()> {
        for ((role, name), usual) in ROLES.into_iter().zip(usual) {
            // Some converters write -1, unsigned, for none.
            let id = self
                .number(&format!("{name}_token_id"))
                .filter(|id| (0..i32::MAX.into()).contains(id));
            let token = match id {
                Some(id) => Some(&**self.tokens.get(id as usize).ok_or_else(|| {
                    invalid(format!(
                        "its tokenizer.ggml.{name}_token_id {id} is past its last token"
                    ))
                })?),
                None => usual
                    .iter()
                    .copied()
                    .find(|usual| self.tokens.iter().any(|token| token == usual)),
            };
            settings.tokens.extend(token.map(|token| (role.into(), token.into())));
        }
        Ok(())
    }

    /// For an encoder, whose first token is its `cls_token`, and whose last may be its `sep_token`.
    fn assign_marks(settings: &mut Settings) {
        for (role, source) in [("cls_token", "bos_token"), ("sep_token", "eos_token")] {
            if let (None, Some(token)) = (settings.token(role), settings.token(source)) {
                settings.tokens.push((role.into(), token.into()));
            }
        }
    }

    /// The converter puts a mark before each word's first piece, and takes `##` off the others.
    fn word_piece(
        &mut self,
        definition: &mut Definition,
        settings: &mut Settings,
    ) -> Result<(Stages, Template)> {
        let is_bracketed = |token: &str| token.starts_with('[') && token.ends_with(']');
        let mut is_cased = false;
        for (token, &class) in self.tokens.iter_mut().zip(&self.types) {
            match token.strip_prefix('▁') {
                Some(word) => *token = word.to_owned().into(),
                None if class == NORMAL && !is_bracketed(token) => {
                    *token = format!("##{token}").into()
                }
                None => {}
            }
            is_cased |=
                class == NORMAL && token.len() == 1 && token.as_bytes()[0].is_ascii_uppercase();
        }
        definition.vocab = vocab_json(self.tokens.iter())?;
        let usual: [&[&str]; 6] = [
            &["[CLS]", "<s>"],
            &[],
            &["[UNK]"],
            &["[SEP]", "</s>"],
            &["[PAD]", "<pad>"],
            &["[MASK]", "<mask>"],
        ];
        self.assign_roles(settings, usual)?;
        Self::assign_marks(settings);
        // Few files say whether a text is lowercased, but only a cased vocabulary has capitals.
        let lowercase = self.flag("normalizer.lowercase").unwrap_or(!is_cased);
        let strip_accents = self.flag("normalizer.strip_accents");
        let stages =
            Stages::word_piece(settings.token("unk_token"), lowercase, strip_accents, true);
        let template = match settings.token("cls_token") {
            Some("<s>") => Template::Roberta { trim_offsets: true, add_prefix_space: false },
            _ => Template::bert(1),
        };
        Ok((stages, template))
    }

    fn byte_level(
        &self,
        definition: &mut Definition,
        settings: &mut Settings,
    ) -> Result<(Stages, Template)> {
        definition.vocab = vocab_json(self.tokens.iter())?;
        let merges = self.list("merges", Metadata::as_str)?;
        definition.merges = Some(list_json(merges.into_iter().map(quote).map(Ok))?);
        self.assign_roles(settings, [&[]; 6])?;

        // GGUF only names the way in which a text is split before its pairs are merged.
        let pre = self.text("pre");
        let is_llama = matches!(pre, Some("llama-bpe" | "llama3" | "llama-v3"));
        let is_tekken = matches!(pre, Some("tekken" | "pixtral"));
        let plain = Stages::byte_level(self.flag("add_space_prefix") == Some(true), None);
        let stages = match pre {
            Some("gpt-2" | "phi-2" | "roberta-bpe") => plain,
            Some("modern-bert" | "olmo" | "mpt") => plain.with_nfc(),
            Some("smollm" | "starcoder" | "refact") => plain.with_digits(),
            Some("qwen2" | "deepseek-r1-qwen") => {
                Stages::byte_level(false, Some(QWEN2_WORDS)).with_nfc()
            }
            _ if is_llama || matches!(pre, Some("smaug-bpe" | "dbrx")) => {
                let words = QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|");
                Stages::byte_level(false, Some(&words)).with_whole_words(is_llama)
            }
            _ if is_tekken => {
                Stages::byte_level(false, Some(&cased_words("", 1))).with_whole_words(true)
            }
            Some("gpt-4o") => {
                Stages::byte_level(false, Some(&cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", 3)))
            }
            Some(other) => {
                return Err(invalid(format!(
                    "tokenizer.ggml.pre {other:?} is not supported; {CURE}"
                )));
            }
            None => {
                return Err(invalid(format!(
                    "it has no tokenizer.ggml.pre to say how text is split; {CURE}"
                )));
            }
        };
        let template = match pre {
            Some("roberta-bpe") => {
                Template::Roberta { trim_offsets: true, add_prefix_space: false }
            }
            Some("modern-bert") => Template::bert(0),
            _ => return Ok((stages, self.ends(is_llama || is_tekken, false))),
        };
        Self::assign_marks(settings);
        Ok((stages, template))
    }

    /// SentencePiece has no list of merges. It joins the two neighbours whose union scores highest.
    fn sentence_piece(
        &self,
        definition: &mut Definition,
        settings: &mut Settings,
    ) -> Result<(Stages, Template)> {
        let scores = self.for_each_token("scores", Metadata::as_f64)?;
        let mut ranked: Vec<_> = (0..scores.len()).filter(|&id| self.types[id] == NORMAL).collect();
        ranked.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let known: FxHashSet<&str> = ranked.iter().map(|&id| &*self.tokens[id]).collect();
        if known.iter().any(|token| token.len() > MAX_PIECE) {
            return Err(invalid(format!("a token has over {MAX_PIECE} bytes")));
        }
        let halves = ranked
            .iter()
            .map(|&id| &*self.tokens[id])
            .flat_map(|token| token.char_indices().skip(1).map(|(at, _)| token.split_at(at)));
        let merges = halves.filter(|(left, right)| known.contains(left) && known.contains(right));
        definition.merges = Some(list_json(merges.map(|pair| Ok(json!(pair).to_string())))?);
        definition.vocab = vocab_json(self.tokens.iter())?;
        self.assign_roles(settings, [&["<s>"], &["</s>"], &["<unk>"], &[], &[], &[]])?;

        let prepends = self.flag("add_space_prefix") != Some(false);
        let stages = Stages::pieces_with_spaces(prepends, settings.token("unk_token"));
        Ok((stages, self.ends(true, false)))
    }

    fn unigram(
        &self,
        definition: &mut Definition,
        settings: &mut Settings,
    ) -> Result<(Stages, Template)> {
        let scores = self.for_each_token("scores", Metadata::as_f64)?;
        let pieces = self.tokens.iter().zip(scores).map(|piece| Ok(json!(piece).to_string()));
        definition.vocab = list_json(pieces)?;
        self.assign_roles(
            settings,
            [&["<s>"], &["</s>"], &["<unk>"], &[], &["<pad>"], &["<mask>"]],
        )?;
        let unk_id =
            self.tokens.iter().position(|token| Some(&**token) == settings.token("unk_token"));
        let stages = Stages::unigram(
            unk_id.ok_or_else(|| invalid("it has no tokenizer.ggml.unknown_token_id"))?,
            self.precompiled()?,
            self.flag("add_space_prefix") == Some(true),
            self.flag("remove_extra_whitespaces") == Some(true),
        );
        let is_encoder =
            self.flag("add_bos_token") == Some(true) && self.flag("add_eos_token") != Some(false);
        Ok((stages, if is_encoder { Template::xlm_roberta() } else { self.ends(false, true) }))
    }

    /// The normalizer of a SentencePiece model, if it has one.
    fn precompiled(&self) -> Result<Value> {
        const KEY: &str = "precompiled_charsmap";
        if self.get(KEY).is_none() {
            return Ok(Value::Null);
        }
        let bytes = self.list(KEY, |byte| byte.as_i64().map(|byte| byte as u8))?;
        check_charsmap(&bytes)?;
        let _memory = Reservation::new(16 * bytes.len(), LOADING)?;
        serde_json::to_value(Precompiled::from(&bytes).map_err(damaged)?).map_err(damaged)
    }

    /// The first and the last token round each text, where the file or else these defaults ask.
    fn ends(&self, bos: bool, eos: bool) -> Template {
        Template::each(
            self.flag("add_bos_token").unwrap_or(bos),
            self.flag("add_eos_token").unwrap_or(eos),
        )
    }
}
