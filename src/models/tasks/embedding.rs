//! Texts to vectors.

use std::path::Path;

use super::inference::{Inference, check_head};
use super::pooling::Pooling;
use super::projection::Projection;
use crate::models::LoadOptions;
use crate::models::encoders::{Encoder, Head};
use crate::models::pretrained::Pretrained;
use crate::models::sentence_transformers::SentenceTransformers;
use crate::{Array, DType, Error, ErrorKind, Result};

/// So many texts go through the modules after pooling at a time, which bounds the memory.
const CHUNK: usize = 1024;

/// Makes the vectors that sentence-transformers makes. A text's vector has the same bits whatever
/// is embedded beside it.
pub struct Embedder {
    pub(super) inference: Inference,
    pooling: Pooling,
    projection: Projection,
    settings: SentenceTransformers,
}

impl Embedder {
    /// Loads a folder or a GGUF file. A model with no modules of its own gives its tokens' mean.
    pub fn from_pretrained(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let settings = SentenceTransformers::read(path.as_ref())?;
        let from = Pretrained::open(&settings.transformer)?;
        let encoder = Encoder::new(&from.config)?;
        let (pooling, later) = match settings.modules.as_deref() {
            Some([first, later @ ..]) if first.kind == "Pooling" => {
                (Pooling::new(&first.config)?, later)
            }
            Some([first, ..]) => return Err(first.unsupported()),
            Some([]) | None => check_head(&encoder, Head::None)
                .and(Pooling::of_gguf(&from.config))
                .map(|own| (own, &[][..]))?,
        };
        settings.settings.expect("model_type", "SentenceTransformer")?;

        let (encoder, is_gguf) = (encoder.with_head(Head::None, Vec::new()), from.is_gguf);
        let (width, max_tokens) = (pooling.outputs(encoder.outputs()?), encoder.max_tokens()?);
        // GGUF does not say whether to normalize, and llama.cpp does.
        let projection =
            Projection::new(later, width, is_gguf, settings.settings.optional("truncate_dim")?)?;
        let mut inference = Inference::new(from, encoder, options, |x| x.clone())?;
        inference.follow(&settings, max_tokens)?;
        inference.finite(&projection.apply(Array::from_fn(&[1, width], |_| 1.0f32)?)?)?;
        Ok(Self { inference, pooling, projection, settings })
    }

    /// The length of a vector.
    pub fn dimensions(&self) -> usize {
        self.projection.outputs
    }

    /// One of the model's own prompts, such as `"query"`.
    pub fn prompt(&self, name: &str) -> Result<&str> {
        self.settings.prompt(Some(name))?.ok_or_else(|| {
            let all: Vec<_> =
                self.settings.prompts().into_iter().flatten().flat_map(|all| all.keys()).collect();
            Error::new(
                ErrorKind::Argument,
                format!("the model has no prompt named {name:?}; it has {all:?}"),
            )
        })
    }

    /// `[texts, dimensions]`. The `prompt`, or else the model's default one, goes before each text.
    /// A text is cut at the model's length.
    pub fn embed(&self, texts: &[impl AsRef<str>], prompt: Option<&str>) -> Result<Array> {
        let prompt = prompt.or(self.settings.prompt(None)?).unwrap_or_default();
        let skipped = if self.pooling.include_prompt { 0 } else { self.prompt_length(prompt)? };
        let vectors = Array::zeros(DType::F32, &[texts.len(), self.dimensions()])?;
        for (index, texts) in texts.chunks(CHUNK).enumerate() {
            let mut pooled = Vec::new();
            let sequences = texts.iter().map(|text| match prompt {
                "" => self.inference.tokenize(text.as_ref(), None),
                _ => self.inference.tokenize(&[prompt, text.as_ref()].concat(), None),
            });
            self.inference.run(sequences, |_, hidden| {
                self.pooling.pool(hidden, self.inference.outputs, skipped, &mut pooled);
                Ok(())
            })?;
            let pooled = Array::from_slice(&[texts.len(), pooled.len() / texts.len()], &pooled)?;
            let offset = index * CHUNK * self.dimensions() * size_of::<f32>();
            vectors.set_bytes(offset, &self.inference.finite(&self.projection.apply(pooled)?)?)?;
        }
        Ok(vectors)
    }

    /// The tokens in all of `texts`, as they would be embedded with no prompt.
    pub fn count_tokens(&self, texts: &[impl AsRef<str>]) -> Result<usize> {
        texts.iter().map(|text| Ok(self.inference.tokenize(text.as_ref(), None)?.ids.len())).sum()
    }

    /// The tokens up to the end of the prompt.
    fn prompt_length(&self, prompt: &str) -> Result<usize> {
        let sequences = self.inference.tokenize(prompt, None)?.sequences;
        Ok(sequences.iter().rposition(Option::is_some).map_or(0, |last| last + 1))
    }
}
