//! Encoders: the architectures, and the heads that they can have.

mod batch;
mod bert;
mod distilbert;
mod modernbert;
mod mpnet;
mod roberta;

pub(crate) use batch::Batch;

use super::LoadOptions;
use super::loader::{Loaded, Loader};
use super::pretrained::Pretrained;
use super::scope::Scope;
use crate::nn::{Graph, Var};
use crate::text::config::Config;
use crate::{Result, Session};

const FAMILIES: [&Family; 7] = [
    &bert::BERT,
    &distilbert::DISTILBERT,
    &roberta::ROBERTA,
    &roberta::XLM_ROBERTA,
    &roberta::CAMEMBERT,
    &mpnet::MPNET,
    &modernbert::MODERNBERT,
];

/// The layers of any head, those of pretraining included.
const HEADS: [&str; 11] = [
    "pooler",
    "classifier",
    "pre_classifier",
    "qa_outputs",
    "head",
    "cls",
    "lm_head",
    "decoder",
    "vocab_transform",
    "vocab_layer_norm",
    "vocab_projector",
];

type Hidden = for<'g> fn(&Config, &Scope, &Batch<'g>) -> Result<Var<'g>>;
type Logits = for<'g> fn(&Encoder, &Scope, &Batch<'g>, Var<'g>) -> Result<Var<'g>>;

/// An architecture.
#[derive(Clone, Copy)]
pub(crate) struct Family {
    model_type: &'static str,
    /// What transformers' classes for it begin with.
    class: &'static str,
    /// What the names of its weights begin with, in a model that has a head.
    prefix: &'static str,
    /// The key of the hidden states' width.
    width: &'static str,
    /// The positions that no token can have.
    unused_positions: fn(&Config) -> Result<usize>,
    /// From tokens to their hidden states.
    hidden: Hidden,
    /// From those to the logits of a head.
    logits: Logits,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Head {
    /// The result is the hidden states.
    None,
    /// Logits for each sequence.
    Sequence,
    /// Logits for each token.
    Token,
    /// For each token, the logits that an answer starts and ends there.
    Span,
}

impl Head {
    /// What transformers' class for it ends with.
    fn suffix(self) -> &'static str {
        match self {
            Self::None => "Model",
            Self::Sequence => "ForSequenceClassification",
            Self::Token => "ForTokenClassification",
            Self::Span => "ForQuestionAnswering",
        }
    }

    /// The one that a model was saved with. A head of pretraining counts as none.
    pub fn of(config: &Config) -> Result<Self> {
        let classes: Vec<&str> = config.or("architectures", Vec::new())?;
        let Some(class) = classes.first() else { return Ok(Self::None) };
        let heads =
            [Self::None, Self::Sequence, Self::Token, Self::Span].map(|head| (head.suffix(), head));
        let pretraining = ["ForMaskedLM", "ForPreTraining"].map(|suffix| (suffix, Self::None));
        let found =
            heads.into_iter().chain(pretraining).find(|(suffix, _)| class.ends_with(suffix));
        found.map(|(_, head)| head).ok_or_else(|| {
            let supported = "Tannin has base models, and heads that classify or answer questions";
            config.unsupported("architectures", supported)
        })
    }
}

/// What a model computes, apart from its weights.
#[derive(Clone)]
pub(crate) struct Encoder {
    family: &'static Family,
    pub config: Config,
    pub head: Head,
    /// A name for each logit.
    pub labels: Vec<String>,
}

impl Family {
    pub fn named(model_type: &str) -> Option<&'static Self> {
        FAMILIES.into_iter().find(|family| family.model_type == model_type)
    }
}

impl Encoder {
    /// The model as it was saved, with its own head.
    pub fn new(config: &Config) -> Result<Self> {
        let family = Family::named(config.get("model_type")?).ok_or_else(|| {
            let all = FAMILIES.map(|family| family.model_type).join(", ");
            config.unsupported("model_type", format_args!("Tannin's encoders are {all}"))
        })?;
        if config.section("auto_map")?.values.keys().any(|key| key.starts_with("AutoModel")) {
            return Err(config.unsupported("auto_map", "Tannin runs no model's own code"));
        }
        config.expect("is_decoder", false).and(config.expect("is_causal", false))?;
        config.expect("add_cross_attention", false)?;
        config.section("pruned_heads")?.only(&[])?;
        let head = Head::of(config)?;
        let labels = if head == Head::None { Vec::new() } else { labels(config)? };
        Ok(Self { family, config: config.clone(), head, labels })
    }

    /// The same model under another head.
    pub fn with_head(mut self, head: Head, labels: Vec<String>) -> Self {
        let values = &mut self.config.values;
        let outdated = [
            "id2label",
            "label2id",
            "num_labels",
            "_num_labels",
            "problem_type",
            "sentence_transformers",
            "sbert_ce_default_activation_function",
        ];
        values.retain(|key, _| !outdated.contains(&key.as_str()));
        let class = format!("{}{}", self.family.class, head.suffix());
        values.insert("architectures".into(), vec![class].into());
        if !labels.is_empty() {
            let numbered = || labels.iter().map(String::as_str).enumerate();
            values.insert(
                "id2label".into(),
                numbered().map(|(id, name)| (id.to_string(), name)).collect(),
            );
            values.insert("label2id".into(), numbered().map(|(id, name)| (name, id)).collect());
        }
        Self { head, labels, ..self }
    }

    /// The most tokens in a sequence.
    pub fn max_tokens(&self) -> Result<usize> {
        let positions: usize = self.config.get("max_position_embeddings")?;
        Ok(positions.saturating_sub((self.family.unused_positions)(&self.config)?))
    }

    /// The length of the result's last axis.
    pub fn outputs(&self) -> Result<usize> {
        if self.head == Head::None {
            self.config.get(self.family.width)
        } else {
            Ok(self.labels.len())
        }
    }

    pub fn forward<'g>(&self, w: &Scope, batch: &Batch<'g>) -> Result<Var<'g>> {
        match self.hidden(w, batch)? {
            hidden if self.head == Head::None => Ok(hidden),
            hidden => (self.family.logits)(self, w, batch, hidden),
        }
    }

    /// The states that any head is given.
    pub fn hidden<'g>(&self, w: &Scope, batch: &Batch<'g>) -> Result<Var<'g>> {
        let w = if self.head == Head::None { w } else { &w.at(self.family.prefix) };
        (self.family.hidden)(&self.config, w, batch)
    }

    /// Its weights, and its multiply-adds for one token. With a `seed`, the head may be new.
    pub fn load(
        &self,
        from: Pretrained,
        options: &LoadOptions,
        trainable: bool,
        seed: Option<u64>,
    ) -> Result<(Loaded, u64)> {
        let (mut tensors, prefix) = (from.tensors, format!("{}.", self.family.prefix));
        tensors.rename(|name| {
            match name.strip_prefix(&prefix).unwrap_or(name).rsplit_once('.') {
                Some((layer, "gamma")) => format!("{layer}.weight"),
                Some((layer, "beta")) => format!("{layer}.bias"),
                _ => name.strip_prefix(&prefix).unwrap_or(name).into(),
            }
        })?;
        if seed.is_some() {
            tensors.discard(|name| name.starts_with("classifier."));
        }
        let is_head =
            |name: &str| name.split('.').next().is_some_and(|layer| HEADS.contains(&layer));
        let loader = Loader::new(tensors, options)?.naming(&prefix, &is_head).trainable(trainable);
        let loader = loader.fresh(seed, self.config.or("initializer_range", 0.02)?);
        let mut session = Session::new()?;
        self.forward(&Scope::new(&loader, None), &Batch::packed(&Graph::new(&mut session)))?
            .tensor()?;
        loader.finish(|name| {
            is_head(name) || name.ends_with(".position_ids") || name.ends_with(".token_type_ids")
        })
    }

    /// The last layer of a head, under the name that most families give it.
    fn last_layer<'g>(&self, w: &Scope, hidden: Var<'g>, dropout: f32) -> Var<'g> {
        match self.head {
            Head::Span => w.at("qa_outputs").linear(&hidden, self.labels.len(), true),
            _ => self.classifier(&w.at("classifier"), hidden, dropout),
        }
    }

    fn classifier<'g>(&self, w: &Scope, x: Var<'g>, dropout: f32) -> Var<'g> {
        w.linear(&w.dropout(x, dropout), self.labels.len(), true)
    }
}

fn labels(config: &Config) -> Result<Vec<String>> {
    const MAX_LABELS: usize = 1 << 20;
    let names = config.section("id2label")?;
    if !names.values.is_empty() {
        return (0..names.values.len())
            .map(|id| names.get::<&str>(&id.to_string()).map(Into::into))
            .collect();
    }
    match config.or("num_labels", 2)? {
        count @ 1..=MAX_LABELS => Ok((0..count).map(|id| format!("LABEL_{id}")).collect()),
        _ => Err(config.unsupported("num_labels", format_args!("the limit is {MAX_LABELS}"))),
    }
}
