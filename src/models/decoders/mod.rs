//! Decoders: language models that predict each token from those before it.

mod gpt2;
mod llama;
mod pass;
mod rope;
mod settings;
mod stored;

use std::path::Path;

pub(crate) use pass::{Kept, Paged, Pass, store};
pub(crate) use settings::Settings;
pub(super) use stored::{is_spare, own_name};

use super::loader::{Loaded, Loader};
use super::pretrained::Pretrained;
use super::scope::{Role, Scope};
use super::{Adapter, LoadOptions};
use crate::nn::{Graph, Var};
use crate::text::config::Config;
use crate::{Array, DType, Result, Session};

/// A decoder with its weights.
pub(crate) struct Decoder {
    pub settings: Settings,
    /// How its makers would have it generate.
    pub generation: Config,
    pub is_gguf: bool,
    weights: Loaded,
}

impl Decoder {
    /// `context` is the most tokens that a text will have, if the caller has chosen.
    pub fn load(path: &Path, options: &LoadOptions, context: Option<usize>) -> Result<Self> {
        let Pretrained { config, mut tensors, is_gguf, .. } = Pretrained::open(path)?;
        let settings = Settings::new(&config, context)?;
        let mut generation = match is_gguf {
            true => config.section("generation_config")?,
            // Older models have these settings among the others.
            false => Config::read(&path.join("generation_config.json"))?
                .unwrap_or_else(|| config.clone()),
        };
        if generation.optional::<Vec<usize>>("eos_token_id")?.is_none() {
            generation.values.extend(
                config
                    .values
                    .get_key_value("eos_token_id")
                    .map(|(key, ids)| (key.clone(), ids.clone())),
            );
        }

        tensors.rename(|name| stored::own_name(name).into())?;
        // transformers uses a head that is stored, even if the settings call it tied.
        let settings = Settings {
            tied: settings.tied && tensors.info("lm_head.weight").is_none(),
            ..settings
        };
        let read = |tensors: &mut _, name: &str, shape: &[usize]| {
            stored::read(&settings, is_gguf, tensors, name, shape)
        };
        // A router is small, and a wrong choice of expert costs much.
        let is_router = |name: &str| name.ends_with(".mlp.gate.weight");
        let loader = Loader::new(tensors, options)?.naming("", &is_router).reading(&read);
        let mut session = Session::new()?;
        let graph = Graph::new(&mut session);
        let [ids, positions] = [(); 2].map(|()| graph.input(DType::I32, &[1, 1]));
        let pass = Pass { ids, positions, kept: Kept::All, cache: None };
        logits(&settings, &Scope::new(&loader, None), &pass).tensor()?;
        let (weights, _) = loader.finish(is_spare)?;
        Ok(Self { settings, generation, is_gguf, weights: weights.constant()? })
    }

    /// Those of the token after each of the pass's that is kept.
    pub fn logits<'g>(&self, pass: &Pass<'g>, adapter: Option<&Adapter>) -> Var<'g> {
        logits(&self.settings, &Scope::new(&self.weights, None).adapted(adapter), pass)
    }

    pub fn bytes(&self) -> usize {
        self.weights.bytes()
    }

    /// The type of its embeddings, which as a rule is that of the rest.
    pub fn dtype(&self) -> DType {
        self.weights.all[0].1.dtype()
    }

    /// The name and the weight of each layer that an adapter can change.
    pub fn linear_layers(&self) -> impl Iterator<Item = (&str, &Array)> {
        let matrices = self.weights.all.iter().filter(|(_, weight)| weight.shape().len() == 2);
        let named =
            matrices.filter_map(|(name, weight)| Some((name.strip_suffix(".weight")?, weight)));
        let tied = self.settings.tied.then(|| ("lm_head", &self.weights.all[0].1));
        named.filter(|(name, _)| !["embed_tokens", "wte", "wpe"].contains(name)).chain(tied)
    }
}

fn logits<'g>(model: &Settings, w: &Scope, pass: &Pass<'g>) -> Var<'g> {
    let is_gpt2 = model.model_type == "gpt2";
    let table = w.at(if is_gpt2 { "wte.weight" } else { "embed_tokens.weight" });
    let role = if model.tied { Role::Matrix } else { Role::Table };
    let table = table.weight(&pass.ids, &[model.vocabulary, model.width], role);
    let hidden = if is_gpt2 { gpt2::hidden } else { llama::hidden }(
        model,
        w,
        pass,
        table.get_rows(&pass.ids),
    );
    let logits = match model.tied {
        true => w.at("lm_head").adapt(&hidden, hidden.linear(&table)),
        false => w.at("lm_head").linear(&hidden, model.vocabulary, false),
    };
    model.logit_cap.map_or(logits.clone(), |cap| logits.soft_cap(cap))
}
