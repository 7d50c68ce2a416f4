//! Ordering documents by how well they answer a query.

use std::path::Path;

use super::inference::{Inference, check_head};
use super::{Ranked, ranked};
use crate::Result;
use crate::models::encoders::{Encoder, Head};
use crate::models::pretrained::Pretrained;
use crate::models::sentence_transformers::SentenceTransformers;
use crate::models::{LoadOptions, activation};

/// A cross-encoder, with the scores of sentence-transformers' `CrossEncoder`.
pub struct Reranker {
    pub(super) inference: Inference,
    prompt: String,
}

impl Reranker {
    /// Loads a folder or a GGUF file, whose model gives one score for a pair.
    pub fn from_pretrained(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let settings = SentenceTransformers::read(path.as_ref())?;
        let from = Pretrained::open(&settings.transformer)?;
        let (encoder, config) = (Encoder::new(&from.config)?, &from.config);
        check_head(&encoder, Head::Sequence)?;
        if let Some(module) = settings.modules.iter().flatten().next() {
            return Err(module.unsupported());
        } else if encoder.labels.len() != 1 {
            let reason = "it has several labels, and a reranker has one; use text-classification";
            return Err(config.refusal(reason));
        }
        let finish = activation::of_pytorch(&settings.settings, "activation_fn")?
            .or(activation::of_pytorch(&config.section("sentence_transformers")?, "activation_fn")?)
            .or(activation::of_pytorch(config, "sbert_ce_default_activation_function")?)
            // GGUF names no activation, and llama.cpp gives the logit.
            .unwrap_or(if from.is_gguf { |x| x.clone() } else { |x| x.sigmoid() });
        let max_tokens = encoder.max_tokens()?;
        let mut inference = Inference::new(from, encoder, options, finish)?;
        inference.follow(&settings, max_tokens)?;
        Ok(Self { inference, prompt: settings.prompt(None)?.unwrap_or_default().into() })
    }

    /// All the documents, best first. A pair is cut at the model's length, its longer text first.
    pub fn rank(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<Ranked>> {
        let (query, mut scores) = ([&self.prompt, query].concat(), Vec::new());
        let pairs = documents
            .iter()
            .map(|document| self.inference.tokenize(&query, Some(document.as_ref())));
        self.inference.run(pairs, |_, score| {
            scores.push(score[0]);
            Ok(())
        })?;
        Ok(ranked(scores))
    }
}
