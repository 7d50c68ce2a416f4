//! What encoders are used for, from text to result.

mod answers;
mod classification;
mod embedding;
mod entities;
mod inference;
mod pooling;
mod projection;
mod reranking;
mod words;

use std::path::Path;

pub use answers::{Answer, QuestionAnswerer};
pub use classification::Classifier;
pub use embedding::Embedder;
pub use entities::{Entity, EntityRecognizer};
pub use reranking::Reranker;

use super::LoadOptions;
use crate::{Error, ErrorKind, Result};

/// A label or a document, and its score.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ranked {
    /// Its index among the labels or the documents.
    pub index: usize,
    /// Higher is better.
    pub score: f32,
}

/// Best first. Equal scores keep their order.
fn ranked(scores: impl IntoIterator<Item = f32>) -> Vec<Ranked> {
    let mut all: Vec<_> = (0..).zip(scores).map(|(index, score)| Ranked { index, score }).collect();
    all.sort_by(|a, b| b.score.total_cmp(&a.score));
    all
}

/// A model for a task that is chosen by name.
#[non_exhaustive]
pub enum Pipeline {
    /// `"embedding"`.
    Embedding(Box<Embedder>),
    /// `"reranking"`.
    Reranking(Reranker),
    /// `"text-classification"`.
    Classification(Classifier),
    /// `"ner"`.
    Entities(EntityRecognizer),
    /// `"question-answering"`.
    Answers(QuestionAnswerer),
}

macro_rules! accessors {
    ($($name:ident: $variant:ident($type:ident) $task:literal,)*) => {$(
        #[doc = concat!("The [`", stringify!($type), "`] that it is, or else an error.")]
        pub fn $name(&self) -> Result<&$type> {
            match self {
                Self::$variant(own) => Ok(own),
                _ => Err(Error::new(ErrorKind::Argument, concat!("this needs a pipeline for ", $task))),
            }
        }
    )*};
}

impl Pipeline {
    accessors! {
        embedder: Embedding(Embedder) "embedding",
        reranker: Reranking(Reranker) "reranking",
        classifier: Classification(Classifier) "text-classification",
        recognizer: Entities(EntityRecognizer) "ner",
        answerer: Answers(QuestionAnswerer) "question-answering",
    }

    /// Loads a folder or a GGUF file for one of the tasks above.
    pub fn from_pretrained(
        task: &str,
        path: impl AsRef<Path>,
        options: &LoadOptions,
    ) -> Result<Self> {
        Ok(match task {
            "embedding" => Self::Embedding(Embedder::from_pretrained(path, options)?.into()),
            "reranking" => Self::Reranking(Reranker::from_pretrained(path, options)?),
            "text-classification" => {
                Self::Classification(Classifier::from_pretrained(path, options)?)
            }
            "ner" => Self::Entities(EntityRecognizer::from_pretrained(path, options)?),
            "question-answering" => {
                Self::Answers(QuestionAnswerer::from_pretrained(path, options)?)
            }
            _ => {
                let all = "embedding, reranking, text-classification, ner or question-answering";
                return Err(Error::new(
                    ErrorKind::Argument,
                    format!("there is no task {task:?}; use {all}"),
                ));
            }
        })
    }

    /// A classifier's labels, or a recognizer's groups. Other tasks have none.
    pub fn labels(&self) -> &[String] {
        match self {
            Self::Classification(own) => own.labels(),
            Self::Entities(own) => own.groups(),
            _ => &[],
        }
    }

    /// The bytes of its weights.
    pub fn bytes(&self) -> usize {
        self.inference().bytes
    }

    /// About the multiply-adds for each token.
    pub fn work(&self) -> u64 {
        self.inference().work
    }

    fn inference(&self) -> &inference::Inference {
        match self {
            Self::Embedding(own) => &own.inference,
            Self::Reranking(own) => &own.inference,
            Self::Classification(own) => &own.inference,
            Self::Entities(own) => &own.inference,
            Self::Answers(own) => &own.inference,
        }
    }
}
