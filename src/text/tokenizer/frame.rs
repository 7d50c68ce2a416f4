//! The last stage of encoding: truncating the texts' tokens, and putting special tokens round them.

use std::ops::Range;

use serde_json::{Value, json};
use tokenizers::{PostProcessorWrapper, Tokenizer};

use super::encode::Token;
use super::settings::Settings;
use super::{ENCODING, Encoding, refusal, translate};
use crate::text::{invalid, reserve};
use crate::{Reservation, Result};

/// The memory for one token of an [`Encoding`].
pub const BYTES_PER_TOKEN: usize = 40;
/// Ids that stand for the tokens of the two texts.
const TEXTS: [u32; 2] = [u32::MAX, u32::MAX - 1];

/// What a post-processor makes of a text or of a pair. It only puts tokens round theirs, so it is
/// asked once, with one token standing in for each text.
pub struct Frame {
    /// Each with its type id.
    slots: Vec<(Slot, u32)>,
    /// For each time that spaces are trimmed from offsets, whether the tokenizer adds a first one.
    trims: Vec<bool>,
}

#[derive(Clone, Copy)]
enum Slot {
    Special(u32),
    Text(usize),
}

impl Frame {
    pub fn new(tokenizer: &Tokenizer, is_pair: bool, add_special_tokens: bool) -> Result<Self> {
        let stand_in = |index: usize| {
            let token = tokenizers::Token::new(TEXTS[index], String::new(), (0, 0));
            tokenizers::Encoding::from_tokens(vec![token], index as u32)
        };
        let framed = tokenizer
            .post_process(stand_in(0), is_pair.then(|| stand_in(1)), add_special_tokens)
            .map_err(translate)?;
        let slot =
            |&id| TEXTS.iter().position(|&text| text == id).map_or(Slot::Special(id), Slot::Text);
        let slots = framed.get_ids().iter().map(slot).zip(framed.get_type_ids().to_vec()).collect();
        Ok(Self { slots, trims: tokenizer.get_post_processor().map_or(vec![], trims) })
    }

    /// Whether its special tokens mark a second text as such.
    pub fn has_types(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot, (Slot::Special(_), 1..)))
    }

    fn len(&self, texts: [usize; 2]) -> usize {
        self.slots
            .iter()
            .map(|slot| if let Slot::Text(index) = slot.0 { texts[index] } else { 1 })
            .sum()
    }

    /// How many of `max_length` tokens are left for the texts.
    pub fn room(&self, max_length: usize) -> Result<usize> {
        let special = self.len([0, 0]);
        max_length.checked_sub(special).ok_or_else(|| {
            refusal(format!(
                "max_length must hold the {special} special tokens, and is {max_length}"
            ))
        })
    }

    pub fn ids(&self, text: &[u32]) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        reserve(&mut ids, self.len([text.len(), 0]))?;
        for (slot, _) in &self.slots {
            match slot {
                Slot::Special(id) => ids.push(*id),
                Slot::Text(_) => ids.extend(text),
            }
        }
        Ok(ids)
    }

    pub fn apply(&self, texts: [&str; 2], tokens: [&[Token]; 2]) -> Result<Encoding> {
        let len = self.len(tokens.map(<[_]>::len));
        let _memory = Reservation::new(len * BYTES_PER_TOKEN, ENCODING)?;
        let mut out = Encoding {
            ids: Vec::with_capacity(len),
            type_ids: Vec::with_capacity(len),
            offsets: Vec::with_capacity(len),
            words: Vec::with_capacity(len),
            sequences: Vec::with_capacity(len),
        };
        for &(slot, type_id) in &self.slots {
            let mut push = |id, offsets, word, sequence| {
                out.ids.push(id);
                out.type_ids.push(type_id);
                out.offsets.push(offsets);
                out.words.push(word);
                out.sequences.push(sequence);
            };
            match slot {
                Slot::Special(id) => push(id, 0..0, None, None),
                Slot::Text(text) => {
                    for (index, token) in tokens[text].iter().enumerate() {
                        let offsets = self.offsets(texts[text], token, index == 0);
                        push(token.id, offsets, Some(token.word), Some(text as u8));
                    }
                }
            }
        }
        Ok(out)
    }

    /// The crate trims a byte for each space. This trims a character, as it does under Python.
    fn offsets(&self, text: &str, token: &Token, is_first: bool) -> Range<usize> {
        let mut end = text.ceil_char_boundary(token.end as usize);
        let mut start = text.floor_char_boundary(token.start as usize).min(end);
        let [leading, trailing] = token.spaces.map(|count| count as usize);
        for &adds_space in &self.trims {
            if !(adds_space && leading == 1 && (is_first || start == 0)) {
                start += text[start..end].chars().take(leading).map(char::len_utf8).sum::<usize>();
            }
            if trailing > 0
                && let Some((offset, _)) = text[..end].char_indices().nth_back(trailing - 1)
            {
                end = offset.max(start);
            }
        }
        start..end
    }
}

fn trims(processor: &PostProcessorWrapper) -> Vec<bool> {
    match processor {
        PostProcessorWrapper::Sequence(all) => all.as_ref().iter().flat_map(trims).collect(),
        PostProcessorWrapper::ByteLevel(rule) if rule.trim_offsets => vec![rule.add_prefix_space],
        PostProcessorWrapper::Roberta(rule) if rule.trim_offsets => vec![rule.add_prefix_space],
        _ => vec![],
    }
}

/// How many tokens each text of a pair keeps. The longer gives way until the two are as long, and
/// keeps an odd token.
pub fn longest_first([first, second]: [usize; 2], room: usize) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    let longer = first.max(second).min(room - shorter);
    if first > second { [longer, shorter] } else { [shorter, longer] }
}

/// A post-processor whose special tokens are named by their roles.
#[derive(Clone)]
pub enum Template {
    /// The slots of a pair, with their type ids. `A` and `B` are the texts, and the others are keys
    /// such as `cls_token`. The first `single` of them serve a text alone.
    Slots {
        slots: Vec<(&'static str, u32)>,
        single: usize,
    },
    Roberta {
        trim_offsets: bool,
        add_prefix_space: bool,
    },
}

impl Template {
    /// `[CLS] A [SEP] B [SEP]`, where the second text is of type `second`.
    pub fn bert(second: u32) -> Self {
        let (cls, sep) = ("cls_token", "sep_token");
        let slots = vec![(cls, 0), ("A", 0), (sep, 0), ("B", second), (sep, second)];
        Self::Slots { slots, single: 3 }
    }

    /// `<s> A </s> </s> B </s>`.
    pub fn xlm_roberta() -> Self {
        let slots = ["bos_token", "A", "eos_token", "eos_token", "B", "eos_token"];
        Self::Slots { slots: slots.map(|slot| (slot, 0)).into(), single: 3 }
    }

    /// Each text between the first and the last token, of which either may be left out.
    pub fn each(bos: bool, eos: bool) -> Self {
        let around = |text, type_id| {
            let slots = [bos.then_some("bos_token"), Some(text), eos.then_some("eos_token")];
            slots.into_iter().flatten().map(move |slot| (slot, type_id))
        };
        let slots: Vec<_> = around("A", 0).chain(around("B", 1)).collect();
        Self::Slots { single: slots.len() / 2, slots }
    }

    pub fn post_processor(&self, settings: &Settings, tokenizer: &Tokenizer) -> Result<Value> {
        let special = |key: &str| {
            let found =
                settings.token(key).and_then(|token| Some((token, tokenizer.token_to_id(token)?)));
            found.ok_or_else(|| invalid(format!("it needs a {key}, and has none")))
        };
        match *self {
            Self::Roberta { trim_offsets, add_prefix_space } => Ok(json!({
                "type": "RobertaProcessing", "sep": special("sep_token")?, "cls": special("cls_token")?,
                "trim_offsets": trim_offsets, "add_prefix_space": add_prefix_space,
            })),
            Self::Slots { ref slots, single } => {
                let (mut pair, mut tokens) = (Vec::new(), json!({}));
                for &(slot, type_id) in slots {
                    pair.push(if matches!(slot, "A" | "B") {
                        json!({ "Sequence": { "id": slot, "type_id": type_id } })
                    } else {
                        let (token, id) = special(slot)?;
                        tokens[token] = json!({ "id": token, "ids": [id], "tokens": [token] });
                        json!({ "SpecialToken": { "id": token, "type_id": type_id } })
                    });
                }
                Ok(json!({
                    "type": "TemplateProcessing", "single": pair[..single], "pair": pair,
                    "special_tokens": tokens,
                }))
            }
        }
    }
}
