//! A label for each text.

use std::path::Path;

use super::inference::{Inference, check_head};
use super::{Ranked, ranked};
use crate::Result;
use crate::models::LoadOptions;
use crate::models::activation::Activation;
use crate::models::encoders::{Encoder, Head};
use crate::models::pretrained::Pretrained;

/// Gives the scores of transformers' pipeline: a softmax over the labels, a sigmoid for each if
/// there is one or if several can hold, or the values themselves for a regression.
pub struct Classifier {
    pub(super) inference: Inference,
}

impl Classifier {
    /// Loads a folder or a GGUF file.
    pub fn from_pretrained(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let from = Pretrained::open(path.as_ref())?;
        let encoder = Encoder::new(&from.config)?;
        check_head(&encoder, Head::Sequence)?;
        let finish: Activation = match (from.config.or("problem_type", "")?, encoder.labels.len()) {
            ("regression", _) => |x| x.clone(),
            ("multi_label_classification", _) | (_, 1) => |x| x.sigmoid(),
            _ => |x| x.softmax(-1),
        };
        Ok(Self { inference: Inference::new(from, encoder, options, finish)? })
    }

    /// The names of the labels.
    pub fn labels(&self) -> &[String] {
        &self.inference.labels
    }

    /// The `top_k` best labels of each text, or of each pair of texts. They are cut at the model's
    /// length.
    pub fn classify<'a>(
        &self,
        texts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
        top_k: usize,
    ) -> Result<Vec<Vec<Ranked>>> {
        let sequences = texts.into_iter().map(|(text, pair)| self.inference.tokenize(text, pair));
        let mut all = Vec::new();
        self.inference.run(sequences, |_, scores| {
            all.push(ranked(scores.iter().copied()).iter().take(top_k).copied().collect());
            Ok(())
        })?;
        Ok(all)
    }
}
