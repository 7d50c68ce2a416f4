//! Keeping a conversation's text from becoming control tokens.
//!
//! A template may cut and join its inputs, so it is not enough to look for whole tokens in them.
//! It is run a second time, on inputs with a marker wherever they could supply a piece of a control
//! token. A token with a marker inside it is not the template's own, and is encoded as text.

use rustc_hash::FxHashSet;
use serde_json::{Map, Value};

use super::sandbox::Program;
use crate::Result;
use crate::text::{Tokenizer, common_prefix, refusal};

/// The roles of which a template may build a control token, as in `'<|' + role + '|>'`.
const ROLES: [&str; 8] =
    ["system", "developer", "user", "assistant", "tool", "function", "ipython", "observation"];
/// Unicode's last plane is for private use.
const MARKERS: std::ops::RangeInclusive<char> = '\u{100000}'..='\u{10fffd}';
/// A template's literals that are longer are prose, and not something that it looks for.
const MAX_TAG: usize = 64;

/// Sorted strings, none of them empty.
struct Spellings<'a>(Vec<&'a str>);

impl<'a> Spellings<'a> {
    fn new(all: impl Iterator<Item = &'a str>) -> Self {
        let mut all: Vec<_> = all.filter(|one| !one.is_empty()).collect();
        all.sort_unstable();
        all.dedup();
        Self(all)
    }

    /// Those that begin with `prefix`.
    fn extending(&self, prefix: &str) -> &[&'a str] {
        let rest = &self.0[self.0.partition_point(|one| *one < prefix)..];
        &rest[..rest.partition_point(|one| one.starts_with(prefix))]
    }

    /// The longest one that `text` begins with.
    fn at_start(&self, mut text: &str) -> Option<&'a str> {
        loop {
            let before = *self.0[..self.0.partition_point(|one| *one <= text)].last()?;
            let shared = common_prefix(before.as_bytes(), text.as_bytes());
            if shared == before.len() {
                return Some(before);
            }
            text = &text[..text.floor_char_boundary(shared)];
        }
    }

    /// Whether `text` begins with one of them, or is the beginning of one.
    fn agrees_with(&self, text: &str) -> bool {
        self.at_start(text).is_some() || !self.extending(text).is_empty()
    }
}

pub struct Shield<'a> {
    tokenizer: &'a Tokenizer,
    program: &'a Program<'a>,
    controls: Spellings<'a>,
    /// The characters that control tokens begin with.
    firsts: Vec<char>,
    /// What the template may look for in a message, such as `</think>`. These get no marker, which
    /// would hide them from it. None can begin a control token.
    tags: Spellings<'a>,
    /// What completes a control token that one of the template's literals leaves open.
    tails: Spellings<'a>,
    marker: char,
}

impl<'a> Shield<'a> {
    pub fn new(
        tokenizer: &'a Tokenizer,
        program: &'a Program<'a>,
        inputs: &Map<String, Value>,
        text: &str,
    ) -> Result<Self> {
        let controls = Spellings::new(tokenizer.control_tokens().map(|token| token.1));
        let mut firsts: Vec<_> = controls.0.iter().filter_map(|one| one.chars().next()).collect();
        firsts.dedup();

        let pieces = program.literals.iter().flat_map(|literal| literal.split(['{', '%']));
        let ends = pieces.flat_map(|piece| {
            let starts = piece.rmatch_indices(&firsts[..]).map(|(at, _)| &piece[at..]);
            starts.take_while(|end| end.len() <= MAX_TAG)
        });
        let ends = Spellings::new(ends);
        let tags = Spellings::new(ends.0.iter().copied().filter(|end| !controls.agrees_with(end)));
        let tails = ends
            .0
            .iter()
            .flat_map(|end| controls.extending(end).iter().map(|control| &control[end.len()..]));
        let tails = Spellings::new(tails);

        let json = serde_json::to_string(inputs).unwrap_or_default();
        let used = text.chars().chain(json.chars()).filter(|symbol| MARKERS.contains(symbol));
        let used: FxHashSet<char> = used.collect();
        let marker =
            MARKERS.into_iter().find(|symbol| !used.contains(symbol)).ok_or_else(|| {
                refusal(
                    "the messages hold every private-use character of Unicode's last plane".into(),
                )
            })?;
        Ok(Self { tokenizer, program, controls, firsts, tags, tails, marker })
    }

    /// `text` is what the template made of `inputs` and of the special `tokens`.
    pub fn encode(
        &self,
        inputs: &Map<String, Value>,
        mut text: String,
        tokens: &Map<String, Value>,
    ) -> Result<Vec<u32>> {
        let marked = inputs.iter().map(|(name, value)| (name.clone(), self.mark(value))).collect();
        if *inputs != marked {
            let shadow = self.program.render(tokens, &marked, Some(self.marker))?;
            let (plain, broken) = self.settle(&shadow);
            // Markers can change what a template does, as when it counts characters. The true text
            // stands then, unless it has other control tokens.
            if plain == text || !self.find(&text).eq(self.find(&broken)) {
                text = broken;
            }
        }

        let ids = self.tokenizer.encode_without(&text, self.marker)?;
        // A normalizer can make a control token of other characters, and a marker cannot break a
        // token of one character.
        let unknown = self.tokenizer.unknown_id();
        let controls: FxHashSet<u32> = self.tokenizer.control_tokens().map(|one| one.0).collect();
        let found = ids.iter().filter(|&&id| Some(id) != unknown && controls.contains(&id));
        if found.count() > self.find(&text).count() {
            return Err(refusal(
                "a message has text that this tokenizer can only read as a control token; remove it"
                    .into(),
            ));
        }
        Ok(ids)
    }

    /// The control tokens in `text`, other than one of a single character that has a marker.
    fn find(&self, text: &'a str) -> impl Iterator<Item = &str> {
        text.match_indices(&self.firsts[..]).filter_map(move |(at, first)| {
            let is_marked = text[at + first.len()..].starts_with(self.marker);
            self.controls.at_start(&text[at..]).filter(|_| !is_marked)
        })
    }

    fn mark(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.mark_text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.mark(item)).collect(),
            Value::Object(members) => {
                let mark = |(key, value): (&String, &Value)| {
                    let is_role = key == "role" && ROLES.iter().any(|role| value == role);
                    (self.mark_text(key), if is_role { value.clone() } else { self.mark(value) })
                };
                Value::Object(members.iter().map(mark).collect())
            }
            other => other.clone(),
        }
    }

    fn mark_text(&self, text: &str) -> String {
        let (mut marked, mut done) = (String::with_capacity(text.len()), 0);
        let mut mark = |at| {
            marked.push_str(&text[done..at]);
            marked.push(self.marker);
            done = at;
        };
        let word = text.trim();
        // A word that the template itself has is one that it may compare with, or look up.
        if !word.is_empty()
            && (self.tails.agrees_with(word) || self.tails.agrees_with(&word.to_lowercase()))
            && !self.program.literals.contains(word)
        {
            mark(text.len() - text.trim_start().len());
        }
        for (at, first) in text.match_indices(&self.firsts[..]) {
            if self.tags.at_start(&text[at..]).is_none() {
                mark(at + first.len());
            }
        }
        marked + &text[done..]
    }

    /// `shadow` with no markers, and with only those that break a control token.
    fn settle(&self, shadow: &str) -> (String, String) {
        let plain = shadow.replace(self.marker, "");
        let (mut broken, mut end) = (String::with_capacity(plain.len()), 0);
        let mut at = 0;
        for piece in shadow.split(self.marker) {
            if at < end {
                broken.push(self.marker);
            }
            broken.push_str(piece);
            for (start, first) in piece.match_indices(&self.firsts[..]) {
                if let Some(control) = self.controls.at_start(&plain[at + start..]) {
                    end = end.max(at + start + control.len().max(first.len() + 1));
                }
            }
            at += piece.len();
        }
        (plain, broken)
    }
}
