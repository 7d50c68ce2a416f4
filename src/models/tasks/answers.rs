//! Finding the answer to a question in a text.

use std::ops::Range;
use std::path::Path;

use super::inference::{Inference, check_head};
use super::words::{continues, trimmed};
use crate::models::LoadOptions;
use crate::models::encoders::{Encoder, Head};
use crate::models::pretrained::Pretrained;
use crate::text::Encoding;
use crate::{Error, ErrorKind, Result};

/// The tokens in a window and in an overlap of two, with which such models are trained.
const WINDOW: usize = 384;
const OVERLAP: usize = 128;
const MAX_ANSWER_TOKENS: usize = 15;

/// Some whole words of a context.
#[derive(Debug, Clone, PartialEq)]
pub struct Answer {
    /// The probability of its start times that of its end.
    pub score: f32,
    /// Its bytes in the context.
    pub span: Range<usize>,
}

/// Extractive question answering.
pub struct QuestionAnswerer {
    pub(super) inference: Inference,
}

impl QuestionAnswerer {
    /// Loads a folder.
    pub fn from_pretrained(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let from = Pretrained::open(path.as_ref())?;
        let encoder = Encoder::new(&from.config)?;
        check_head(&encoder, Head::Span)?;
        if encoder.labels.len() != 2 {
            return Err(from
                .config
                .refusal("its head needs two labels, for an answer's start and end"));
        }
        Ok(Self { inference: Inference::new(from, encoder, options, |x| x.clone())? })
    }

    /// The likeliest answer in a context of any length.
    pub fn answer(&self, question: &str, context: &str) -> Result<Answer> {
        let refuse = |message: String| Error::new(ErrorKind::Argument, message);
        let (inference, length) = (&self.inference, self.inference.max_length.min(WINDOW));
        let asked = inference.tokenizer.tokenize(question, Some(""), &Default::default())?;
        let room = length.saturating_sub(asked.ids.len());
        if asked.sequences.iter().all(Option::is_none) {
            return Err(refuse("the question is empty".into()));
        } else if room < length / 8 + 1 {
            let (tokens, most) = (asked.ids.len(), length - length / 8 - 1);
            return Err(refuse(format!(
                "the question has {tokens} tokens, and the limit is {most}; shorten it"
            )));
        }
        let overlap =
            Some(OVERLAP.min(length / 2)).filter(|&usual| usual < room).unwrap_or(room / 2);
        let windows = inference.tokenizer.windows(Some(question), context, length, overlap)?;
        let mut best: Option<Answer> = None;
        inference.run(windows.into_iter().map(Ok), |window, logits| {
            let own = best_in(window, logits, context);
            best =
                [own, best.take()].into_iter().flatten().max_by(|a, b| a.score.total_cmp(&b.score));
            Ok(())
        })?;
        best.ok_or_else(|| refuse("the context is empty".into()))
    }
}

/// `logits` has a start and an end for each token.
fn best_in(window: &Encoding, logits: &[f32], context: &str) -> Option<Answer> {
    let in_context = |sequence: &Option<u8>| *sequence == Some(1);
    let (first, last) = (
        window.sequences.iter().position(in_context)?,
        window.sequences.iter().rposition(in_context)?,
    );
    // The first token stands for no answer, and takes its share of the probability.
    let log_sum = |side: usize| {
        let all = (0..first.min(1)).chain(first..=last).map(|at| logits[2 * at + side]);
        let max = all.clone().fold(f32::MIN, f32::max);
        max + all.map(|logit| (logit - max).exp()).sum::<f32>().ln()
    };
    let spans = (first..=last)
        .flat_map(|start| (start..=last).take(MAX_ANSWER_TOKENS).map(move |end| (start, end)));
    let logit = |&(start, end): &(usize, usize)| logits[2 * start] + logits[2 * end + 1];
    let best = spans.reduce(|best, span| if logit(&span) > logit(&best) { span } else { best })?;

    let starts_word = |&at: &usize| {
        !continues(context, window.words[at - 1], window.words[at], window.offsets[at].start)
    };
    let start = (first + 1..=best.0).rfind(starts_word).unwrap_or(first);
    let end = (best.1 + 1..=last).find(starts_word).map_or(last, |next| next - 1);
    let span = trimmed(context, window.offsets[start].start..window.offsets[end].end);
    Some(Answer { score: (logit(&best) - log_sum(0) - log_sum(1)).exp(), span })
}
