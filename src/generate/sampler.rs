//! From logits to a token. The filters apply in transformers' order.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, Sum};

use super::GenerateOptions;
use crate::text::Constraint;
use crate::{Error, ErrorKind, Random, Result};

pub(super) struct Sampler {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    penalty: f32,
    /// The tokens that the penalty applies to.
    seen: HashSet<u32>,
    constraint: Option<Constraint>,
    random: Random,
    logits: Vec<f32>,
    /// One for each token, if there is no top-k.
    weights: Vec<f32>,
    /// Each with its logit, and later its weight.
    candidates: Vec<(f32, u32)>,
}

impl Sampler {
    pub fn new(options: &GenerateOptions, prompt: &[u32], constraint: Option<Constraint>) -> Self {
        let (temperature, penalty) =
            (options.temperature.unwrap_or(0.0), options.repetition_penalty.unwrap_or(1.0));
        // Forked workers start with the same hash keys.
        let any_seed = || RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        Self {
            temperature,
            top_k: if temperature == 0.0 {
                1
            } else {
                options.top_k.filter(|&count| count > 0).unwrap_or(usize::MAX)
            },
            top_p: options.top_p.unwrap_or(1.0),
            min_p: options.min_p.unwrap_or(0.0),
            penalty,
            seen: prompt.iter().copied().filter(|_| penalty != 1.0).collect(),
            constraint,
            random: Random::new(options.seed.unwrap_or_else(any_seed)),
            logits: Vec::new(),
            weights: Vec::new(),
            candidates: Vec::new(),
        }
    }

    pub fn sample(&mut self, logits: &[f32]) -> Result<u32> {
        let logits = if self.penalty == 1.0 && self.constraint.is_none() {
            logits
        } else {
            logits.clone_into(&mut self.logits);
            for &id in &self.seen {
                let logit = &mut self.logits[id as usize];
                *logit = if *logit < 0.0 { *logit * self.penalty } else { *logit / self.penalty };
            }
            self.constraint
                .as_mut()
                .map_or(Ok(()), |constraint| constraint.mask(&mut self.logits))?;
            &self.logits
        };
        let takes_all = self.top_k >= logits.len();
        let count = if takes_all { 1 } else { self.top_k };
        greatest(logits, count, f32::NEG_INFINITY, &mut self.candidates);
        if self.candidates.is_empty() || self.candidates.iter().any(|(logit, _)| !logit.is_finite())
        {
            let message = "the logits are not finite, so the model or its adapter is damaged";
            return Err(Error::new(ErrorKind::Format, message));
        }
        let max = self.candidates.iter().fold(f32::MIN, |max, own| max.max(own.0));
        let exponent = |logit: f32| (logit - max) / self.temperature;
        let id = if self.top_k == 1 {
            self.candidates[0].1
        } else if takes_all {
            self.weights.clear();
            self.weights.extend(logits.iter().copied().map(exponent));
            Exp {}.map_mut(&mut self.weights);
            let whole = Sum::new(&self.weights).dispatch().into();
            self.gather(whole);
            self.draw(whole)
        } else {
            self.candidates.iter_mut().for_each(|(logit, _)| *logit = exponent(*logit).exp());
            self.draw(total(&self.candidates))
        };
        self.seen.extend((self.penalty != 1.0).then_some(id));
        self.constraint.as_mut().map_or(Ok(()), |constraint| constraint.accept(id)).map(|()| id)
    }

    /// Whether a schema allows nothing more.
    pub fn is_finished(&mut self) -> bool {
        self.constraint.as_mut().is_some_and(Constraint::is_finished)
    }

    /// Makes candidates of the tokens whose weights the filters may keep. As a rule those are few, so
    /// it lowers a floor until they have top-p's share of the `whole`.
    fn gather(&mut self, whole: f64) {
        let floors = [1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8].into_iter();
        let floors = floors.filter(|&floor| self.top_p < 1.0 && floor > self.min_p);
        for floor in floors.chain([self.min_p.next_down().max(0.0)]) {
            greatest(&self.weights, usize::MAX, floor, &mut self.candidates);
            if total(&self.candidates) >= whole * f64::from(self.top_p) {
                break;
            }
        }
    }

    /// `whole` is the weight of all that top-k has left.
    fn draw(&mut self, whole: f64) -> u32 {
        let all = &mut self.candidates;
        if self.top_p < 1.0 {
            all.sort_unstable_by(best_first);
            all.truncate(1 + reaching(all, whole * f64::from(self.top_p)));
        }
        all.retain(|own| own.0 >= self.min_p && own.0 > 0.0);
        all[reaching(all, total(all) * f64::from(self.random.uniform()))].1
    }
}

fn total(all: &[(f32, u32)]) -> f64 {
    all.iter().map(|own| f64::from(own.0)).sum()
}

fn best_first(a: &(f32, u32), b: &(f32, u32)) -> std::cmp::Ordering {
    b.0.total_cmp(&a.0).then(a.1.cmp(&b.1))
}

/// The index at which the sum of the weights reaches `sum`, or else the last.
fn reaching(all: &[(f32, u32)], mut sum: f64) -> usize {
    let reached = |own: &(f32, u32)| {
        sum -= f64::from(own.0);
        sum <= 0.0
    };
    all.iter().position(reached).unwrap_or(all.len() - 1)
}

/// Fills `found` with the `count` greatest logits above `floor`, and their ids. NaN counts as
/// infinity.
fn greatest(logits: &[f32], count: usize, mut floor: f32, found: &mut Vec<(f32, u32)>) {
    const RUN: usize = 32;
    let trim = |found: &mut Vec<_>| {
        found.sort_unstable_by(best_first);
        found.truncate(count);
    };
    found.clear();
    for (run, first) in logits.chunks(RUN).zip((0..).step_by(RUN)) {
        // Most runs have nothing new, which this finds on vectors.
        if !run.iter().fold(true, |all, &logit| all & (logit <= floor)) {
            let each = run.iter().map(|&logit| if logit.is_nan() { f32::INFINITY } else { logit });
            found.extend(each.zip(first..).filter(|&(logit, _)| logit > floor));
            if found.len() / 2 >= count {
                trim(found);
                floor = found[count - 1].0;
            }
        }
    }
    if found.len() > count {
        trim(found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each token is drawn from probabilities 0.1, 0.4, 0.2, 0.25 and 0.05.
    fn shares(options: GenerateOptions) -> Vec<f32> {
        let logits = [0.1f32, 0.4, 0.2, 0.25, 0.05].map(f32::ln);
        let mut counts = vec![0.0; 5];
        for seed in 0..20_000 {
            let options = GenerateOptions { seed: Some(seed), ..options.clone() };
            counts[Sampler::new(&options, &[1], None).sample(&logits).unwrap() as usize] += 5e-5;
        }
        counts
    }

    #[test]
    fn each_filter_gives_its_distribution() {
        for (json, weights) in [
            (r#"{"temperature": 0}"#, [0.0, 1.0, 0.0, 0.0, 0.0]),
            (r#"{"temperature": 1}"#, [0.1, 0.4, 0.2, 0.25, 0.05]),
            (r#"{"temperature": 0.5}"#, [0.01, 0.16, 0.04, 0.0625, 0.0025]),
            (r#"{"temperature": 1, "top_k": 2}"#, [0.0, 0.4, 0.0, 0.25, 0.0]),
            (r#"{"temperature": 1, "top_p": 0.7}"#, [0.0, 0.4, 0.2, 0.25, 0.0]),
            (r#"{"temperature": 1, "top_p": 0}"#, [0.0, 1.0, 0.0, 0.0, 0.0]),
            (r#"{"temperature": 1, "min_p": 0.2}"#, [0.1, 0.4, 0.2, 0.25, 0.0]),
            (r#"{"temperature": 1, "min_p": 1}"#, [0.0, 1.0, 0.0, 0.0, 0.0]),
            (r#"{"temperature": 1, "top_p": 0.9, "min_p": 0.55}"#, [0.0, 0.4, 0.0, 0.25, 0.0]),
            (r#"{"temperature": 1, "top_p": 0.7, "top_k": 3}"#, [0.0, 0.4, 0.0, 0.25, 0.0]),
            (r#"{"temperature": 1, "repetition_penalty": 2}"#, [0.1, 0.16, 0.2, 0.25, 0.05]),
        ] {
            let (found, sum) =
                (shares(GenerateOptions::from_json(json).unwrap()), weights.iter().sum::<f32>());
            let is_near = |(found, weight): (&f32, f32)| {
                (found - weight / sum).abs() < 0.012 && (*found == 0.0) == (weight == 0.0)
            };
            assert!(found.iter().zip(weights).all(is_near), "{json}: {found:?}");
        }
    }

    #[test]
    fn top_p_keeps_what_a_sort_of_all_the_tokens_would() {
        // Token `id` has the weight 1 / (rank + 1)^2, and the last ranks are hidden.
        let rank = |id: usize| id * 7919 % 5000;
        let weight = |rank: usize| if rank < 4000 { (rank as f64 + 1.0).powi(-2) } else { 0.0 };
        let logits: Vec<_> = (0..5000).map(|id| weight(rank(id)).ln() as f32).collect();
        for top_p in [0.5, 0.95, 0.99, 0.997] {
            let mut left = top_p * (0..5000).map(weight).sum::<f64>();
            let last = (0..).find(|&rank| (left -= weight(rank), left <= 0.0).1).unwrap();
            let json = format!(r#"{{"temperature": 1, "top_p": {top_p}}}"#);
            let mut sampler = Sampler::new(&GenerateOptions::from_json(&json).unwrap(), &[], None);
            sampler.sample(&logits).unwrap();
            let kept = sampler.candidates.iter().map(|own| rank(own.1 as usize));
            assert_eq!(Vec::from_iter(kept), Vec::from_iter(0..=last));
        }
    }

    #[test]
    fn the_greatest_are_those_of_a_sort_and_nan_is_an_error() {
        let mut logits: Vec<f32> = (0..5000u32).map(|id| (id * 7919 % 1009) as f32).collect();
        let mut sorted: Vec<_> = logits.iter().copied().zip(0..).collect();
        sorted.sort_by(|a, b| b.0.total_cmp(&a.0));
        for count in [1, 50, 700] {
            let mut found = Vec::new();
            greatest(&logits, count, f32::NEG_INFINITY, &mut found);
            assert_eq!(found, sorted[..count]);
        }
        logits[4321] = f32::NAN;
        assert!(Sampler::new(&GenerateOptions::default(), &[], None).sample(&logits).is_err());
    }
}
