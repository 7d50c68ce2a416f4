//! Rotary embedding, with the ways in which models stretch it over longer texts.

use std::f64::consts::TAU;

use crate::nn::Var;
use crate::text::config::Config;
use crate::{Array, Result, RopeOptions, Yarn};

/// Far more than any model's head.
const MAX_DIMS: usize = 1 << 16;

pub(super) struct Rope {
    base: f32,
    dims: usize,
    /// What each pair's frequency is divided by.
    factors: Option<Array>,
    /// What each value of a head is multiplied by afterwards.
    gains: Option<Array>,
    /// The most tokens that it serves, if that differs from what the model's settings say.
    pub reach: Option<usize>,
}

impl Rope {
    /// Gemma has a rope for each kind of layer, so for it `slides` says which this is for.
    pub fn new(
        config: &Config,
        slides: Option<bool>,
        head_size: usize,
        context: Option<usize>,
    ) -> Result<Self> {
        let own = parameters(config, slides)?;
        let base = own.or(
            "rope_theta",
            config.or(
                if slides == Some(true) { "rope_local_base_freq" } else { "rope_theta" },
                1e4,
            )?,
        )?;
        let share: f32 =
            own.or("partial_rotary_factor", config.or("partial_rotary_factor", 1.0)?)?;
        let dims = own.or("dimension_count", (head_size as f32 * share) as usize)?;
        if dims > head_size || head_size > MAX_DIMS {
            return Err(
                config.refusal(format_args!("it rotates {dims} values of a head of {head_size}"))
            );
        }
        let longest: usize = config.get("max_position_embeddings")?;
        let key = "original_max_position_embeddings";
        let original = own.or(key, config.or(key, longest)?)?;
        let stretch = f64::from(own.or("factor", longest as f32 / original as f32)?);
        let each = |divisor: &dyn Fn(usize) -> f64| {
            Some((0..dims / 2).map(|pair| divisor(pair) as f32).collect())
        };

        let key = if own.values.contains_key("rope_type") { "rope_type" } else { "type" };
        let is_long = own.values.contains_key("long_factor");
        let (factors, gain, reach): (Option<Vec<f32>>, _, _) = match own.or(key, "default")? {
            "default" => (own.optional("factors")?, 1.0, None),
            "linear" => (each(&|_| stretch), 1.0, None),
            "llama3" => {
                let [low, high] =
                    [own.get::<f32>("low_freq_factor")?, own.get("high_freq_factor")?]
                        .map(f64::from);
                let divisor = |pair| {
                    let turns = original as f64
                        * f64::from(base).powf(-2.0 * pair as f64 / dims as f64)
                        / TAU;
                    let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                    1.0 / ((1.0 - kept) / stretch + kept)
                };
                (each(&divisor), 1.0, None)
            }
            // One set of factors has to serve all of a cache, so the context chooses, as in llama.cpp.
            "longrope" | "su" | "yarn" if is_long => {
                let is_short = context.is_none_or(|context| context <= original);
                let gain = (1.0 + stretch.max(1.0).ln() / (original as f64).ln()).sqrt();
                let factors = own.get(if is_short { "short_factor" } else { "long_factor" })?;
                (
                    Some(factors),
                    own.or("attention_factor", gain as f32)?,
                    is_short.then_some(original),
                )
            }
            "yarn" => {
                own.expect("truncate", true).and(own.expect("extrapolation_factor", 1))?;
                ["mscale", "mscale_all_dim", "yarn_log_multiplier"]
                    .into_iter()
                    .try_for_each(|key| own.expect(key, ()))?;
                let [fast, slow] =
                    [own.or("beta_fast", 32.0f32)?, own.or("beta_slow", 1.0)?].map(f64::from);
                let yarn = Yarn::new(stretch, original).betas(fast, slow);
                let gain = own.or("attention_factor", yarn.attention_factor().max(1.0) as f32)?;
                let reach = longest.max((original as f64 * stretch) as usize);
                (each(&|pair| yarn.divisor(pair, dims as f64, base.into())), gain, Some(reach))
            }
            _ => {
                return Err(
                    own.unsupported(key, "Tannin has default, linear, llama3, yarn and longrope")
                );
            }
        };
        let factors = factors.map(|all| Array::from_slice(&[all.len()], &all)).transpose()?;
        let gains = (gain != 1.0)
            .then(|| Array::from_fn(&[head_size], |at| if at < dims { gain } else { 1.0 }));
        Ok(Self { base, dims, factors, gains: gains.transpose()?, reach })
    }

    pub fn apply<'g>(&self, x: &Var<'g>, positions: &Var<'g>) -> Var<'g> {
        let factors = self.factors.as_ref().map(|factors| x.lift(factors));
        let rotated = x.rope(
            positions,
            RopeOptions::default().base(self.base).dims(self.dims).factors(factors.as_ref()),
        );
        self.gains.as_ref().map_or(rotated.clone(), |gains| rotated * gains)
    }
}

/// Older files have `rope_scaling`, which for Gemma concerns only the layers that do not slide.
fn parameters(config: &Config, slides: Option<bool>) -> Result<Config> {
    let (old, new) = (config.section("rope_scaling")?, config.section("rope_parameters")?);
    match slides {
        Some(true) => new.section("sliding_attention"),
        _ if !old.values.is_empty() => Ok(old),
        Some(false) => new.section("full_attention"),
        None if new.values.values().any(|value| value.is_object()) => {
            Err(config
                .unsupported("rope_parameters", "this family has one rope for all its layers"))
        }
        None => Ok(new),
    }
}
