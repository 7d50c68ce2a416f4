//! The crate's tokenizer, and what it takes to run it in steps.

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenizers::{
    DecoderWrapper, Model, ModelWrapper, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper, Tokenizer,
};

use super::ascii::Ascii;
use super::definition::{BYTES_PER_NODE, Definition};
use super::frame::Frame;
use super::normalize::{Prefixes, normalize};
use super::settings::Settings;
use super::{LOADING, bounds, prefix, statics};
use crate::text::files::{blame, bytes_to_parse, damaged};
use crate::text::{invalid, without_panics};
use crate::{Reservation, Result};

/// The memory to compile the regexes of a tokenizer.
const BYTES_FOR_REGEXES: usize = 8 << 20;

pub struct Pipeline {
    pub tokenizer: Tokenizer,
    /// In order, with no sequences.
    pub pre_tokenizers: Vec<PreTokenizerWrapper>,
    pub prefixes: Prefixes,
    pub ascii: Option<Ascii>,
    /// Where a text can be cut with no change to the tokens before the cut.
    pub separators: &'static [char],
    /// For a text and for a pair, without special tokens and with them.
    frames: [[Result<Frame>; 2]; 2],
    pub definition: Definition,
    pub settings: Settings,
}

impl Pipeline {
    pub fn new(definition: Definition, settings: Settings) -> Result<Self> {
        without_panics(|| Self::build(definition, settings))
    }

    fn build(mut definition: Definition, settings: Settings) -> Result<Self> {
        let stages = definition.stages.to_string();
        let bytes = BYTES_FOR_REGEXES + bytes_to_parse(&stages) + definition.bytes_to_build()?;
        let _memory = Reservation::new(bytes, LOADING)?;
        bounds::check_definition(&definition.stages)?;
        statics::initialize(&stages, &definition.added).map_err(damaged)?;

        let mut tokenizer = Tokenizer::new(definition.build_model()?);
        let normalizer = stage::<NormalizerWrapper>(&definition, "normalizer")?;
        tokenizer.with_normalizer(normalizer).map_err(damaged)?;
        tokenizer.with_decoder(stage::<DecoderWrapper>(&definition, "decoder")?);
        tokenizer.get_decoder().map_or(Ok(()), bounds::check_decoder)?;
        // The crate is about to normalize these, with no bound.
        let mut gain = 0;
        for token in definition.added.iter().filter(|token| token.normalized) {
            gain +=
                normalize(&tokenizer, &token.content)?.len().saturating_sub(token.content.len());
        }
        let _trie = Reservation::new(gain * BYTES_PER_NODE, LOADING)?;
        tokenizer.add_tokens(definition.added.iter().cloned()).map_err(damaged)?;
        tokenizer.set_encode_special_tokens(settings.splits_special_tokens);
        if let Some(template) = &settings.template {
            check_unknown_token(tokenizer.get_model())?;
            definition.stages["post_processor"] = template.post_processor(&settings, &tokenizer)?;
        }
        tokenizer
            .with_post_processor(stage::<PostProcessorWrapper>(&definition, "post_processor")?);
        let frames = [false, true].map(|pair| {
            [false, true].map(|special| without_panics(|| Frame::new(&tokenizer, pair, special)))
        });

        let pre_tokenizers = stage(&definition, "pre_tokenizer")?.as_ref().map_or(vec![], flatten);
        bounds::check_pre_tokenizers(&pre_tokenizers)?;
        let added = tokenizer.get_added_vocabulary();
        let spellings: Vec<_> =
            added.get_vocab().values().filter_map(|&id| added.simple_id_to_token(id)).collect();
        let separators =
            prefix::separators(&definition.stages["normalizer"], &pre_tokenizers, &spellings);
        let prefixes = Prefixes::new(spellings.into_iter());
        let ascii = Ascii::new(tokenizer.get_normalizer(), &pre_tokenizers);
        Ok(Self {
            tokenizer,
            pre_tokenizers,
            prefixes,
            ascii,
            separators,
            frames,
            definition,
            settings,
        })
    }

    pub fn frame(&self, is_pair: bool, add_special_tokens: bool) -> Result<&Frame> {
        let frame = &self.frames[usize::from(is_pair)][usize::from(add_special_tokens)];
        let faulty = |error| invalid(format!("the tokenizer's post_processor is faulty: {error}"));
        frame.as_ref().map_err(faulty)
    }
}

/// Runs stages whose damage may show only on some texts or ids.
pub fn run_stages<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    without_panics(call).map_err(blame("the tokenizer", "valid"))
}

fn stage<T: DeserializeOwned>(definition: &Definition, name: &str) -> Result<Option<T>> {
    let stage = Value::clone(&definition.stages[name]);
    serde_json::from_value(stage).map_err(|error| invalid(format!("in its {name}, {error}")))
}

fn flatten(stage: &PreTokenizerWrapper) -> Vec<PreTokenizerWrapper> {
    match stage {
        PreTokenizerWrapper::Sequence(all) => all.as_ref().iter().flat_map(flatten).collect(),
        one => vec![one.clone()],
    }
}

/// The crate would find it missing only at the first unknown word.
fn check_unknown_token(model: &ModelWrapper) -> Result<()> {
    match model {
        ModelWrapper::WordPiece(pieces) if pieces.token_to_id(&pieces.unk_token).is_none() => {
            let cure = "a vocab.txt has one token on each line, and nothing else";
            Err(invalid(format!(
                "its vocabulary lacks the unk_token {:?}; {cure}",
                pieces.unk_token
            )))
        }
        _ => Ok(()),
    }
}
