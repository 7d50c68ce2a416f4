//! The tokenizer classes of `transformers`.
//!
//! All but the generic one take only the vocabulary from a `tokenizer.json`, and build their own
//! stages from the settings in `tokenizer_config.json`.

use serde_json::Value;

use super::definition::Definition;
use super::frame::Template;
use super::settings::Settings;
use super::stages::{QWEN2_WORDS, Stages};
use crate::Result;
use crate::text::config::Config;
use crate::text::files::split_at_quotes;
use crate::text::invalid;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// It takes a `tokenizer.json` as it is.
    Generic,
    Bert,
    DistilBert,
    MpNet,
    Roberta,
    XlmRoberta,
    Camembert,
    Gpt2,
    Llama,
    Gemma,
    Qwen2,
}

use Class::*;

const CURE: &str = "to take its tokenizer.json as it is, load that with from_file, or set \
                    tokenizer_class to PreTrainedTokenizerFast in tokenizer_config.json";

impl Class {
    /// The class that `AutoTokenizer` chooses, from the one that the files `name` and the model's type.
    pub fn choose(
        name: Option<&str>,
        model_type: Option<&str>,
        file: Option<&Definition>,
    ) -> Result<Self> {
        let registered = model_type.and_then(Self::of_model);
        let Some(name) = name else {
            return match (registered, model_type) {
                (Some(class), _) => Ok(class),
                (None, None | Some("llama" | "smollm3")) => Ok(Generic),
                (None, Some(other)) => Err(invalid(format!(
                    "it names no tokenizer_class, and that of the model_type {other:?} is not supported; {CURE}"
                ))),
            };
        };
        let has_bytes =
            |key| file.is_some_and(|file| file.stages[key].to_string().contains("\"ByteLevel\""));
        match Self::named(name) {
            Some(Llama) if has_bytes("pre_tokenizer") || has_bytes("decoder") => Ok(Generic),
            _ if registered == Some(Generic) => Ok(Generic),
            // Models of this type are known to name the wrong class.
            _ if model_type == Some("qwen2") => Ok(Qwen2),
            class => class.ok_or_else(|| {
                invalid(format!("its tokenizer_class {name:?} is not supported; {CURE}"))
            }),
        }
    }

    fn named(name: &str) -> Option<Self> {
        let name = name.strip_suffix("Fast").unwrap_or(name);
        Some(match name.strip_suffix("Tokenizer").unwrap_or(name) {
            "PreTrained" | "TokenizersBackend" | "Bloom" => Generic,
            "Bert" | "Electra" | "MobileBert" | "SqueezeBert" => Bert,
            "DistilBert" => DistilBert,
            "MPNet" => MpNet,
            "Roberta" | "Bart" | "Longformer" => Roberta,
            "XLMRoberta" => XlmRoberta,
            "Camembert" => Camembert,
            "GPT2" => Gpt2,
            "Llama" => Llama,
            "Gemma" => Gemma,
            "Qwen2" => Qwen2,
            _ => return None,
        })
    }

    fn of_model(model_type: &str) -> Option<Self> {
        Some(match model_type {
            "modernbert" | "modernbert-decoder" | "xlm-roberta-xl" | "mistral" | "mixtral"
            | "phi3" | "granite" | "olmo2" | "olmo3" | "stablelm" | "gpt_bigcode" => Generic,
            "bert" | "distilbert" | "electra" | "nomic_bert" | "megatron-bert" => Bert,
            "mpnet" => MpNet,
            "roberta" | "bart" | "longformer" => Roberta,
            "xlm-roberta" | "gte" => XlmRoberta,
            "camembert" => Camembert,
            "gpt2" | "gpt_neo" | "gptj" | "opt" | "phi" | "starcoder2" => Gpt2,
            "gemma" | "gemma2" | "gemma3" | "gemma3_text" => Gemma,
            "qwen2" | "qwen2_moe" | "qwen3" | "qwen3_moe" => Qwen2,
            _ => return None,
        })
    }

    /// The kind of model that it builds, as a `tokenizer.json` names it.
    pub fn model(self) -> Option<&'static str> {
        match self {
            Generic => None,
            Bert | DistilBert | MpNet => Some("WordPiece"),
            Roberta | Gpt2 | Llama | Gemma | Qwen2 => Some("BPE"),
            XlmRoberta | Camembert => Some("Unigram"),
        }
    }

    /// Its special tokens where the files name none, in the order of [`ROLES`](super::added::ROLES).
    pub fn tokens(self) -> [&'static str; 7] {
        const END: &str = "<|endoftext|>";
        match self {
            Generic => [""; 7],
            Bert | DistilBert => ["", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"],
            MpNet => ["<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"],
            Roberta | XlmRoberta | Camembert => {
                ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"]
            }
            Gpt2 => [END, END, END, "", "", "", ""],
            Llama => ["<s>", "</s>", "<unk>", "", "", "", ""],
            Gemma => ["<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"],
            Qwen2 => ["", END, END, "", END, "", ""],
        }
    }

    /// Gives `definition` the class's own stages, and gives its post-processor if it has one.
    pub fn rebuild(
        self,
        definition: &mut Definition,
        config: &Config,
        settings: &Settings,
    ) -> Result<Option<Template>> {
        let prefix_space: Option<bool> = config.optional("add_prefix_space")?;
        let add_prefix_space = prefix_space == Some(true);
        let (stages, template) = match self {
            Generic => return Ok(None),
            Bert | DistilBert | MpNet => {
                let stages = Stages::word_piece(
                    settings.token("unk_token"),
                    config.optional("do_lower_case")? != Some(false),
                    config.optional("strip_accents")?,
                    config.optional("tokenize_chinese_chars")? != Some(false),
                );
                let template = match self {
                    MpNet => Template::Roberta { trim_offsets: true, add_prefix_space: false },
                    _ => Template::bert(1),
                };
                (stages, Some(template))
            }
            Roberta => {
                let trim_offsets = config.optional("trim_offsets")? != Some(false);
                let template = Template::Roberta { trim_offsets, add_prefix_space };
                (Stages::byte_level(add_prefix_space, None), Some(template))
            }
            XlmRoberta | Camembert => {
                let mut tokens = split_at_quotes(&definition.vocab).skip(1).step_by(2);
                let unk_id = match self {
                    Camembert => {
                        tokens.position(|token| Some(token) == settings.token("unk_token"))
                    }
                    _ => Some(3),
                };
                let normalizer = precompiled(&definition.stages["normalizer"]);
                let stages = Stages::unigram(
                    unk_id.unwrap_or(0),
                    normalizer,
                    prefix_space != Some(false),
                    true,
                );
                (stages, Some(Template::xlm_roberta()))
            }
            Gpt2 => (Stages::byte_level(add_prefix_space, None), None),
            Qwen2 => (Stages::byte_level(add_prefix_space, Some(QWEN2_WORDS)).with_nfc(), None),
            Gemma => (Stages::pieces_with_spaces(false, settings.token("unk_token")), None),
            Llama => {
                let scheme =
                    if config.optional("legacy")? == Some(true) { "always" } else { "first" };
                (
                    Stages::sentence_piece(if prefix_space == Some(false) {
                        "never"
                    } else {
                        scheme
                    }),
                    None,
                )
            }
        };
        definition.set_stages(stages);
        Ok(template)
    }
}

/// SentencePiece's own table of replacements, which is all that is kept of a normalizer.
fn precompiled(normalizer: &Value) -> Value {
    let mut all = normalizer["normalizers"].as_array().into_iter().flatten().chain([normalizer]);
    all.find(|one| one["type"] == "Precompiled").cloned().unwrap_or_default()
}
