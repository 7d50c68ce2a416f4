//! The modules of sentence-transformers that come after pooling.

use crate::models::LoadOptions;
use crate::models::activation;
use crate::models::loader::{Loaded, Loader};
use crate::models::pretrained::Tensors;
use crate::models::runner::Runner;
use crate::models::scope::{Scope, width};
use crate::models::sentence_transformers::Module;
use crate::nn::{Graph, Var};
use crate::text::config::Config;
use crate::{Array, DType, Result, Session};

type Layer = for<'g> fn(&Config, &Scope, &Var<'g>) -> Result<Var<'g>>;

pub(super) struct Projection {
    pub outputs: usize,
    runner: Runner,
}

impl Projection {
    /// For vectors of `inputs` values. Of the result, only the first `kept` values stay.
    pub fn new(
        modules: &[Module],
        inputs: usize,
        normalizes: bool,
        kept: Option<usize>,
    ) -> Result<Self> {
        let mut session = Session::new()?;
        let graph = Graph::new(&mut session);
        let (mut x, mut layers) = (graph.input(DType::F32, &[1, inputs]), Vec::new());
        for module in modules {
            let config = &module.config;
            config.expect("module_input_name", "sentence_embedding")?;
            config.expect("module_output_name", "sentence_embedding")?;
            let (layer, tensors): (Layer, _) = match module.kind.as_str() {
                "Dropout" => continue,
                "Normalize" => (normalize, Tensors::new(&module.folder, Vec::new())?),
                "Dense" => (dense, Tensors::in_folder(&module.folder)?),
                "LayerNorm" => (layer_norm, Tensors::in_folder(&module.folder)?),
                _ => return Err(module.unsupported()),
            };
            let loader = Loader::new(tensors, &LoadOptions::default())?;
            x = layer(config, &Scope::new(&loader, None), &x)?;
            x.tensor()?;
            layers.push((layer, config.clone(), loader.finish(|_| false)?.0));
        }
        layers
            .extend(normalizes.then(|| (normalize as Layer, Config::default(), Loaded::default())));
        let outputs = width(&x).min(kept.unwrap_or(usize::MAX));
        let runner = Runner::new("CPU", move |graph| {
            let x = graph.input(DType::F32, &[1, inputs]);
            let y = layers.iter().try_fold(x.clone(), |x, (layer, config, weights)| {
                layer(config, &Scope::new(weights, None), &x)
            })?;
            graph.function(&[&x], &[&y.slice(1, ..outputs as isize)])
        });
        Ok(Self { outputs, runner })
    }

    pub fn apply(&self, pooled: Array) -> Result<Array> {
        self.runner.call(&[pooled])
    }
}

fn normalize<'g>(_: &Config, _: &Scope, x: &Var<'g>) -> Result<Var<'g>> {
    Ok(x.normalize(2.0, 1, 1e-12))
}

fn layer_norm<'g>(_: &Config, w: &Scope, x: &Var<'g>) -> Result<Var<'g>> {
    Ok(w.at("norm").layer_norm(x, 1e-5, true))
}

fn dense<'g>(config: &Config, w: &Scope, x: &Var<'g>) -> Result<Var<'g>> {
    let activation = activation::of_pytorch(config, "activation_function")?.unwrap_or(|x| x.tanh());
    let outputs = config.get("out_features")?;
    let y = activation(&w.at("linear").linear(x, outputs, config.or("bias", true)?));
    Ok(match config.or("use_residual", false)? {
        true if outputs == width(x) => y + x,
        true => y + w.at("residual").linear(x, outputs, false),
        false => y,
    })
}
