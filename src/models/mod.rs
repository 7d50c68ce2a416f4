//! Models as they are published: a folder that transformers saved, or a GGUF file.
//!
//! ```no_run
//! use tannin::models::{Embedder, LoadOptions};
//!
//! let embedder = Embedder::from_pretrained("all-MiniLM-L6-v2", &LoadOptions::default())?;
//! let vectors = embedder.embed(&["one text", "and another"], None)?;
//! assert_eq!(*vectors.shape(), [2, 384]);
//! # Ok::<(), tannin::Error>(())
//! ```
//!
//! A setting or a tensor that would change the result is honoured, or refused by name. No model's
//! code is run, and no pickle is opened. Any number of threads can share what is loaded here.

mod activation;
mod adapter;
mod calibration;
pub(crate) mod decoders;
mod encoders;
mod gguf;
mod loader;
mod model;
mod pretrained;
pub(crate) mod runner;
mod scope;
mod sentence_transformers;
mod tasks;

use std::path::Path;

pub(crate) use adapter::Adapter;
pub use model::{Model, ModelInputs};
pub use tasks::{
    Answer, Classifier, Embedder, Entity, EntityRecognizer, Pipeline, QuestionAnswerer, Ranked,
    Reranker,
};

use crate::{DType, Result, Session};

/// Whether the model in a folder or a GGUF file is one that generates text. It reads no weights.
pub fn is_language_model(path: impl AsRef<Path>) -> Result<bool> {
    let pretrained::Pretrained { path, config, .. } = pretrained::Pretrained::open(path.as_ref())?;
    let embeds = path.join("modules.json").exists() || config.values.contains_key("pooling_type");
    Ok(!embeds && encoders::Family::named(config.get("model_type")?).is_none())
}

/// How a model is loaded. By default it runs on the CPU, with its own numbers.
#[derive(Debug, Clone)]
pub struct LoadOptions {
    pub(crate) device: String,
    quantize: Option<DType>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { device: "CPU".into(), quantize: None }
    }
}

impl LoadOptions {
    /// Whether the device computes in the host's memory. A GPU does not, and wants larger batches.
    pub(crate) fn is_on_host(&self) -> Result<bool> {
        Ok(Session::open(&self.device)?.buffer_type().is_host())
    }

    /// Runs the model on one of [`backend_names`](crate::backend_names).
    pub fn device(self, device: impl Into<String>) -> Self {
        Self { device: device.into(), ..self }
    }

    /// Turns the layers' float matrices into [`Q8_0`](DType::Q8_0) or [`Q4_0`](DType::Q4_0).
    ///
    /// For Q8_0 a pipeline first runs a few texts in float, to fit the rounding to the model. It
    /// keeps in 16 bits the matrices that 8 would upset.
    pub fn quantize(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { quantize: dtype.into(), ..self }
    }
}
