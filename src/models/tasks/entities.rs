//! Named entities.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use super::inference::{Inference, check_head};
use super::words::{continues, trimmed};
use super::{Ranked, ranked};
use crate::Result;
use crate::models::LoadOptions;
use crate::models::encoders::{Encoder, Head};
use crate::models::pretrained::Pretrained;

/// Some whole words that name one thing.
#[derive(Debug, Clone, PartialEq)]
pub struct Entity {
    /// Its index among the [`groups`](EntityRecognizer::groups).
    pub group: usize,
    /// The mean of its words' probabilities.
    pub score: f32,
    /// Its bytes in the text.
    pub span: Range<usize>,
}

/// Labels a word as its first token is labelled, as transformers' strategy `first` does.
pub struct EntityRecognizer {
    pub(super) inference: Inference,
    groups: Vec<String>,
}

struct Word {
    number: Option<u32>,
    span: Range<usize>,
    label: Ranked,
}

impl EntityRecognizer {
    /// Loads a folder.
    pub fn from_pretrained(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let from = Pretrained::open(path.as_ref())?;
        let encoder = Encoder::new(&from.config)?;
        check_head(&encoder, Head::Token)?;
        let groups =
            encoder.labels.iter().map(|label| split_label(label).1).filter(|&group| group != "O");
        let groups = BTreeSet::from_iter(groups).into_iter().map(Into::into).collect();
        Ok(Self { inference: Inference::new(from, encoder, options, |x| x.softmax(-1))?, groups })
    }

    /// The kinds of entity, such as `"PER"`: the labels without `B-` or `I-`, sorted.
    pub fn groups(&self) -> &[String] {
        &self.groups
    }

    /// The entities of a text of any length, in order.
    pub fn recognize(&self, text: &str) -> Result<Vec<Entity>> {
        let (words, mut entities) = (self.words(text)?, Vec::new());
        let tag = |word: &Word| split_label(&self.inference.labels[word.label.index]);
        let goes_on = |a: &Word, b: &Word| {
            let ((before, group), (prefix, next)) = (tag(a), tag(b));
            group == next
                && !matches!(prefix, "B" | "S" | "U")
                && !matches!(before, "E" | "L" | "S" | "U")
        };
        for words in words.chunk_by(goes_on) {
            let span = trimmed(text, words[0].span.start..words[words.len() - 1].span.end);
            let (_, group) = tag(&words[0]);
            if let Ok(group) = self.groups.binary_search_by(|own| own.as_str().cmp(group))
                && !span.is_empty()
            {
                let score =
                    words.iter().map(|word| word.label.score).sum::<f32>() / words.len() as f32;
                entities.push(Entity { group, score, span });
            }
        }
        Ok(entities)
    }

    /// Windows overlap by a quarter. A token is labelled in the one where it is further from an edge.
    fn words(&self, text: &str) -> Result<Vec<Word>> {
        let (inference, margin) = (&self.inference, self.inference.max_length / 8);
        let windows = inference.tokenizer.windows(None, text, inference.max_length, 2 * margin)?;
        let (count, mut seen, mut words) = (windows.len(), 0, Vec::<Word>::new());
        inference.run(windows.into_iter().map(Ok), |window, rows| {
            let tokens: Vec<_> =
                (0..window.ids.len()).filter(|&at| window.sequences[at].is_some()).collect();
            seen += 1;
            let (head, tail) =
                (if seen > 1 { margin } else { 0 }, if seen < count { margin } else { 0 });
            for &at in &tokens[head..tokens.len() - tail] {
                let (number, span) = (window.words[at], window.offsets[at].clone());
                match words.last_mut() {
                    // The bytes of one character may be several tokens.
                    Some(last)
                        if span.start < last.span.end
                            || continues(text, last.number, number, span.start) =>
                    {
                        last.span.end = span.end;
                    }
                    _ => {
                        let scores = &rows[at * inference.outputs..][..inference.outputs];
                        words.push(Word { number, span, label: ranked(scores.iter().copied())[0] });
                    }
                }
            }
            Ok(())
        })?;
        Ok(words)
    }
}

/// A label's letter in the BIO scheme or its kin, and its group.
fn split_label(label: &str) -> (&str, &str) {
    let parts = label.split_once('-');
    parts
        .filter(|(prefix, _)| matches!(*prefix, "B" | "I" | "E" | "L" | "S" | "U"))
        .unwrap_or(("I", label))
}
