//! From the hidden states of a text's tokens to one vector.

use crate::Result;
use crate::text::config::Config;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    First,
    Max,
    Mean,
    /// The sum over the root of the count.
    RootMean,
    /// Each token counts as much as its position, from 1.
    WeightedMean,
    Last,
}

/// Each mode's name, and the flag that older files have for it, in the order of their results.
const MODES: [(Mode, &str, &str); 6] = [
    (Mode::First, "cls", "pooling_mode_cls_token"),
    (Mode::Max, "max", "pooling_mode_max_tokens"),
    (Mode::Mean, "mean", "pooling_mode_mean_tokens"),
    (Mode::RootMean, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Mode::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Mode::Last, "lasttoken", "pooling_mode_lasttoken"),
];

pub(super) struct Pooling {
    /// Their results are joined.
    modes: Vec<Mode>,
    pub include_prompt: bool,
}

impl Pooling {
    /// From the settings of sentence-transformers' module.
    pub fn new(config: &Config) -> Result<Self> {
        if config.values.is_empty() {
            return Err(config.refusal("it is missing or empty; download the model's whole folder"));
        }
        let known =
            ["pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension"];
        config.only(&[&known[..], &MODES.map(|mode| mode.2)].concat())?;
        let mut modes = Vec::new();
        if let Some(names) = config.optional::<Vec<&str>>("pooling_mode")? {
            for name in names {
                let unknown = || {
                    config.unsupported(
                        "pooling_mode",
                        format_args!("Tannin has {}", MODES.map(|mode| mode.1).join(", ")),
                    )
                };
                modes.push(MODES.iter().find(|mode| mode.1 == name).ok_or_else(unknown)?.0);
            }
        } else {
            for (mode, _, flag) in MODES {
                modes.extend(config.or(flag, false)?.then_some(mode));
            }
        }
        modes.extend(modes.is_empty().then_some(Mode::Mean));
        Ok(Self { modes, include_prompt: config.or("include_prompt", true)? })
    }

    /// The one that a GGUF file names, or else the mean.
    pub fn of_gguf(config: &Config) -> Result<Self> {
        let mode = match config.or("pooling_type", 0usize)? {
            0 | 1 => Mode::Mean,
            2 => Mode::First,
            3 => Mode::Last,
            _ => return Err(config.unsupported("pooling_type", "it is not a model for embedding")),
        };
        Ok(Self { modes: vec![mode], include_prompt: true })
    }

    pub fn outputs(&self, width: usize) -> usize {
        self.modes.len() * width
    }

    /// Adds to `out` the vector of the `hidden` rows, less the first few, which are `skipped`.
    pub fn pool(&self, hidden: &[f32], width: usize, skipped: usize, out: &mut Vec<f32>) {
        let tokens = hidden.len() / width;
        let skipped = skipped.min(tokens - 1);
        let (rows, count) =
            (hidden.chunks_exact(width).zip(1..).skip(skipped), (tokens - skipped) as f32);
        for &mode in &self.modes {
            let start = out.len();
            out.resize(start + width, if mode == Mode::Max { f32::MIN } else { 0.0 });
            let vector = &mut out[start..];
            for (row, position) in rows.clone() {
                let share = match mode {
                    Mode::Max => {
                        vector.iter_mut().zip(row).for_each(|(max, x)| *max = max.max(*x));
                        continue;
                    }
                    Mode::First if position == skipped + 1 => 1.0,
                    Mode::Last if position == tokens => 1.0,
                    Mode::First | Mode::Last => continue,
                    Mode::Mean => count.recip(),
                    Mode::RootMean => count.sqrt().recip(),
                    Mode::WeightedMean => {
                        (2 * position) as f32 / (count * (skipped + 1 + tokens) as f32)
                    }
                };
                vector.iter_mut().zip(row).for_each(|(sum, x)| *sum += share * x);
            }
        }
    }
}
