//! An encoder to train.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::LoadOptions;
use super::encoders::{Batch, Encoder, Head};
use super::loader::{Loaded, cast};
use super::pretrained::{Pretrained, create_folder};
use super::scope::{Role, Scope, Weights};
use super::sentence_transformers::{Files, SentenceTransformers};
use crate::nn::Var;
use crate::text::Tokenizer;
use crate::{
    Array, DType, Error, ErrorKind, Generator, Result, SaveOptions, Session, Tensor, replace_file,
};

/// An encoder with its weights under transformers' names, to be called in any graph.
pub struct Model {
    encoder: Encoder,
    weights: Loaded,
    tokenizer: Tokenizer,
    /// sentence-transformers' files, which a saved copy needs in order to embed as this one does.
    companions: Files,
}

/// A padded batch.
#[derive(Debug, Clone)]
pub struct ModelInputs<'g> {
    /// int32 `[sequences, longest]`.
    pub input_ids: Var<'g>,
    /// Of that shape: 0 or false at padding. Without it, every token is real.
    pub attention_mask: Option<Var<'g>>,
    /// Of that shape: 1 in the second text of a pair.
    pub token_type_ids: Option<Var<'g>>,
}

impl Model {
    /// Loads a folder or a GGUF file, with the head that it has, if any.
    pub fn from_pretrained(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Self::load(path.as_ref(), options, None)
    }

    /// Loads one to classify texts. Unless it has a head for just these labels, it gets a new one,
    /// whose values follow from `seed`.
    pub fn with_labels(
        path: impl AsRef<Path>,
        options: &LoadOptions,
        labels: &[String],
        seed: u64,
    ) -> Result<Self> {
        if labels.is_empty() || labels.iter().collect::<HashSet<_>>().len() < labels.len() {
            return Err(Error::new(
                ErrorKind::Argument,
                "give at least one label, and each only once",
            ));
        }
        Self::load(path.as_ref(), options, Some((labels, seed)))
    }

    fn load(path: &Path, options: &LoadOptions, head: Option<(&[String], u64)>) -> Result<Self> {
        let settings = SentenceTransformers::read(path)?;
        let from = Pretrained::open(&settings.transformer)?;
        let (encoder, tokenizer) =
            (Encoder::new(&from.config)?, Tokenizer::from_pretrained(&from.path)?);
        let head =
            head.filter(|(labels, _)| encoder.head != Head::Sequence || encoder.labels != *labels);
        let (encoder, companions) = match head {
            Some((labels, _)) => {
                (encoder.with_head(Head::Sequence, labels.to_vec()), Files::default())
            }
            None if encoder.head == Head::None => {
                (encoder.with_head(Head::None, Vec::new()), settings.files(path)?)
            }
            None => (encoder, settings.files(path)?),
        };
        let (weights, _) = encoder.load(from, options, true, head.map(|(_, seed)| seed))?;
        Ok(Self { encoder, weights, tokenizer, companions })
    }

    /// Its weights, by name. They are float32 unless quantized, and an optimizer can write them.
    pub fn parameters(&self) -> &[(String, Array)] {
        &self.weights.all
    }

    /// A name for each logit. A model with no head has none.
    pub fn labels(&self) -> &[String] {
        &self.encoder.labels
    }

    /// The model's own.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The most tokens in a sequence.
    pub fn max_length(&self) -> Result<usize> {
        Ok(self.encoder.max_tokens()?.min(self.tokenizer.max_length().unwrap_or(usize::MAX)))
    }

    /// Its head's logits, for each sequence or each token, or with no head the hidden states. With
    /// a generator it drops out, as in training.
    pub fn forward<'g>(&self, inputs: ModelInputs<'g>, dropout: Option<&Generator>) -> Var<'g> {
        let weights =
            self.parameters().iter().map(|(_, array)| inputs.input_ids.lift(array).tensor());
        match weights.collect::<Result<Vec<_>>>() {
            Ok(weights) => self.forward_with(&weights, inputs, dropout),
            Err(error) => inputs.input_ids.apply(|_, _| Err(error)),
        }
    }

    /// [`forward`](Self::forward), with these nodes in place of the [`parameters`](Self::parameters).
    pub fn forward_with<'g>(
        &self,
        weights: &[Tensor],
        inputs: ModelInputs<'g>,
        dropout: Option<&Generator>,
    ) -> Var<'g> {
        let ModelInputs { input_ids, attention_mask, token_type_ids } = inputs;
        let names = self.parameters().iter().map(|(name, _)| name.as_str());
        let weights = Nodes(names.zip(weights.iter().copied()).collect());
        let result = self.check(&input_ids, [&attention_mask, &token_type_ids]).and_then(|()| {
            let batch = Batch::padded(input_ids.clone(), token_type_ids, attention_mask)?;
            self.encoder.forward(&Scope::new(&weights, dropout), &batch)
        });
        result.unwrap_or_else(|error| input_ids.apply(|_, _| Err(error)))
    }

    fn check(&self, ids: &Var, others: [&Option<Var>; 2]) -> Result<()> {
        let (shape, most) = (ids.shape()?, self.encoder.max_tokens()?);
        let fault = match *shape {
            [_, longest] if longest > most => {
                format!("has {longest} tokens in a row, and the model takes {most}; truncate them")
            }
            [_, (1..)]
                if others
                    .into_iter()
                    .flatten()
                    .all(|other| other.shape().is_ok_and(|own| own == shape)) =>
            {
                return Ok(());
            }
            _ => format!(
                "has shape {shape}; give it, its mask and its type ids as [sequences, tokens]"
            ),
        };
        Err(Error::new(ErrorKind::Shape, format!("input_ids {fault}")))
    }

    /// Writes a folder that Tannin and transformers both load, with the weights of one moment.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let weights: Vec<_> = self.parameters().iter().map(|(_, array)| array).collect();
        self.save_with(&weights, folder)
    }

    /// [`save_pretrained`](Self::save_pretrained), with these arrays for the parameters.
    pub fn save_with(&self, weights: &[&Array], folder: impl AsRef<Path>) -> Result<()> {
        let (folder, mut config) = (folder.as_ref(), self.encoder.config.values.clone());
        let weights =
            Array::snapshot_all(weights)?.into_iter().map(|array| cast(array, DType::F32));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let named: Vec<_> =
            self.parameters().iter().map(|(name, _)| name.as_str()).zip(&weights).collect();
        config.retain(|key, _| !matches!(key.as_str(), "_name_or_path" | "torch_dtype"));
        config.insert("dtype".into(), "float32".into());

        create_folder(folder)?;
        crate::save(
            folder.join("model.safetensors"),
            &named,
            &SaveOptions::default().metadata("format", "pt"),
        )?;
        self.tokenizer.save_pretrained(folder)?;
        self.companions.save(folder)?;
        replace_file(
            &folder.join("config.json"),
            format!("{:#}\n", serde_json::Value::Object(config)).as_bytes(),
        )
    }
}

/// Weights that are in a session already.
struct Nodes<'a>(HashMap<&'a str, Tensor>);

impl Weights for Nodes<'_> {
    fn tensor(&self, s: &mut Session, name: &str, shape: &[usize], _: Role) -> Result<Tensor> {
        let fits = |&node: &Tensor| s.shape(node).is_ok_and(|own| *own == *shape);
        self.0.get(name).copied().filter(fits).ok_or_else(|| {
            Error::new(
                ErrorKind::Shape,
                format!("the model needs a weight {name} of shape {shape:?}"),
            )
        })
    }
}
