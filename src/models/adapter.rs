//! LoRA (Hu and others, 2021): a change of low rank beside some of a frozen model's layers.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::decoders::{Decoder, is_spare, own_name};
use super::loader::cast;
use super::pretrained::{Tensors, create_folder, missing};
use crate::nn::Var;
use crate::text::config::{Config, refusal};
use crate::{
    Array, DType, Error, ErrorKind, Format, Metadata, Random, Result, SaveOptions, TensorFile,
    replace_file,
};

const SETTINGS: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";

#[derive(Debug, Clone)]
pub(crate) struct Adapter {
    /// By the layer's name: `A [rank, inputs]` and `B [outputs, rank]`.
    layers: BTreeMap<String, [Array; 2]>,
    /// What the change is multiplied by.
    scale: f32,
}

impl Adapter {
    /// A new one for the layers whose names end in one of the `targets`, or with none for all but
    /// the head and any routers. It changes nothing yet.
    pub fn new(
        model: &Decoder,
        rank: usize,
        alpha: f32,
        targets: &[String],
        seed: u64,
    ) -> Result<Self> {
        let refuse = |message: String| Err(Error::new(ErrorKind::Argument, message));
        let is_target =
            |name: &str, target: &String| name == target || name.ends_with(&format!(".{target}"));
        if let Some(target) = targets
            .iter()
            .find(|target| !model.linear_layers().any(|(name, _)| is_target(name, target)))
        {
            let example = model.linear_layers().next().map_or("", |(name, _)| name);
            return refuse(format!(
                "no layer is named {target:?}; give the end of a name such as {example}"
            ));
        } else if !(1..=model.settings.width).contains(&rank) || !alpha.is_normal() {
            return refuse(format!(
                "the rank must be from 1 to {}, and alpha a number other than 0",
                model.settings.width
            ));
        }
        let (mut random, mut layers) = (Random::new(seed), BTreeMap::new());
        for (name, weight) in model.linear_layers() {
            let is_usual = targets.is_empty() && name != "lm_head" && !name.ends_with(".gate");
            if is_usual || targets.iter().any(|target| is_target(name, target)) {
                let (outputs, inputs) = (weight.shape()[0], weight.shape()[1]);
                let a = Array::from_fn(&[rank, inputs], |_| {
                    (2.0 * random.uniform() - 1.0) / (inputs as f32).sqrt()
                })?;
                layers.insert(name.into(), [a, Array::zeros(DType::F32, &[outputs, rank])?]);
            }
        }
        Ok(Self { layers, scale: alpha / rank as f32 })
    }

    /// From PEFT's folder, or from one file, which may have the settings in its metadata.
    pub fn load(path: &Path, model: &Decoder) -> Result<Self> {
        let (config, mut tensors) = open(path)?;
        let mut layers = BTreeMap::new();
        for (name, weight) in model.linear_layers() {
            let Some(rank) =
                tensors.info(&format!("{name}.lora_A")).and_then(|a| a.shape().first().copied())
            else {
                continue;
            };
            let mut take = |part, shape: [usize; 2]| {
                cast(tensors.take(&format!("{name}.lora_{part}"), &shape)?, DType::F32)
            };
            let both = take('A', [rank, weight.shape()[1]])
                .and_then(|a| Ok([a, take('B', [weight.shape()[0], rank])?]));
            layers.insert(name.into(), both?);
        }
        tensors.discard(is_spare);
        tensors.check_all_taken()?;
        let Some(config) = config else { return Ok(Self { layers, scale: 1.0 }) };

        config.expect("peft_type", "LORA").and(config.expect("use_dora", false))?;
        ["layer_replication", "alora_invocation_tokens", "arrow_config"]
            .into_iter()
            .try_for_each(|key| config.expect(key, ()))?;
        config
            .section("rank_pattern")?
            .only(&[])
            .and(config.section("alpha_pattern")?.only(&[]))?;
        // These start from a changed base model.
        if config
            .values
            .get("init_lora_weights")
            .and_then(Value::as_str)
            .is_some_and(|how| !["gaussian", "eva", "orthogonal"].contains(&how))
        {
            return Err(config.unsupported("init_lora_weights", "convert it to plain LoRA in PEFT"));
        }
        let rank = config.or("r", 8usize)?;
        if let Some([a, _]) = layers.values().find(|[a, _]| a.shape()[0] != rank) {
            let own = a.shape()[0];
            return Err(config.refusal(format_args!(
                "r is {rank}, and the weights have a rank of {own}; check that both files are one \
                 adapter's"
            )));
        }
        let rank = rank as f32;
        let divisor = if config.or("use_rslora", false)? { rank.sqrt() } else { rank };
        Ok(Self { layers, scale: config.or("lora_alpha", 8.0)? / divisor })
    }

    /// What it adds to the result of the layer `name` for `x`, if it changes that layer.
    pub fn change<'g>(&self, name: &str, x: &Var<'g>) -> Option<Var<'g>> {
        let [a, b] = self.layers.get(name)?;
        Some((x.linear(a) * self.scale).linear(b))
    }

    pub fn parameters(&self) -> Vec<&Array> {
        self.layers.values().flatten().collect()
    }

    /// Another with the present values.
    pub fn snapshot(&self) -> Result<Self> {
        let values = Array::snapshot_all(&self.parameters())?;
        let pairs = values.chunks_exact(2).map(|pair| [pair[0].clone(), pair[1].clone()]);
        Ok(Self { layers: self.layers.keys().cloned().zip(pairs).collect(), scale: self.scale })
    }

    /// Writes PEFT's folder, or one file if `path` ends in `.safetensors`.
    pub fn save(&self, path: &Path, model: &Decoder) -> Result<()> {
        let holder = if model.settings.model_type == "gpt2" { "transformer." } else { "model." };
        let full = |name: &str| format!("{}{name}", if name == "lm_head" { "" } else { holder });
        let names = self.layers.keys().flat_map(|name| {
            ['A', 'B'].map(|part| format!("base_model.model.{}.lora_{part}.weight", full(name)))
        });
        let (names, values) = (Vec::from_iter(names), Array::snapshot_all(&self.parameters())?);
        let tensors: Vec<_> = names.iter().map(String::as_str).zip(&values).collect();
        let rank = values.first().map_or(1, |a| a.shape()[0]);
        let settings = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "r": rank,
            "lora_alpha": self.scale * rank as f32,
            "fan_in_fan_out": model.settings.model_type == "gpt2",
            "target_modules": Vec::from_iter(self.layers.keys().map(|name| full(name))),
        });
        let options = SaveOptions::default().format(Format::Safetensors).metadata("format", "pt");
        if path.is_file() || path.extension().is_some_and(|extension| extension == "safetensors") {
            if path.exists() {
                open(path).map_err(|_| {
                    refusal(path, "it exists and is not an adapter; give another path")
                })?;
            }
            return crate::save(path, &tensors, &options.metadata(SETTINGS, settings.to_string()));
        }
        create_folder(path)?;
        crate::save(path.join(WEIGHTS), &tensors, &options)?;
        replace_file(&path.join(SETTINGS), format!("{settings:#}\n").as_bytes())
    }
}

/// An adapter's settings, which the oldest files lack, and its tensors under the layers' names.
fn open(path: &Path) -> Result<(Option<Config>, Tensors)> {
    let weights = if path.is_dir() { path.join(WEIGHTS) } else { path.into() };
    let file = TensorFile::open(&weights)?;
    let is_peft = file.names().any(|name| name.ends_with(".weight"));
    let config = match file.metadata_value(SETTINGS).and_then(Metadata::as_str) {
        Some(text) => Some(Config::new(
            path,
            serde_json::from_str(text).map_err(|reason| refusal(path, reason))?,
        )),
        None if is_peft => Config::read(&weights.with_file_name(SETTINGS))?,
        None => None,
    };
    if file.format() != Format::Safetensors || !file.names().any(|name| name.contains(".lora_A")) {
        return Err(refusal(path, "it is not an adapter; give a LoRA that Tannin or PEFT saved"));
    } else if is_peft && config.is_none() {
        return Err(missing(weights.parent().unwrap_or(path), SETTINGS));
    }
    let mut tensors = Tensors::new(&weights, vec![file])?;
    tensors.rename(|name| own_name(name).trim_end_matches(".weight").into())?;
    Ok((config, tensors))
}
