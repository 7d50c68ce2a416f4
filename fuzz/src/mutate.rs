//! Mutations that keep JSON valid. Changes to its bytes would seldom get past the syntax.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tannin::Random;

const INTEGERS: [i64; 18] = [
    -1,
    0,
    0,
    1,
    1,
    2,
    3,
    7,
    64,
    255,
    1024,
    9999,
    1 << 16,
    1 << 24,
    (1 << 31) - 1,
    1 << 31,
    (1 << 32) - 1,
    i64::MAX,
];
const REALS: [f64; 10] = [0.0, -1.0, 0.5, 1.0, 0.1, 1e-7, 1e-40, 1e9, 3e38, 1e300];
const SYMBOLS: [&str; 12] =
    ["", " ", "\n", "\0", "é", "▁", "Ġ", "東", "\u{301}", "\u{fdfa}", "😀", "9999999999"];

#[derive(Default)]
pub struct Mutator {
    /// The values that the seeds have under each key.
    values: BTreeMap<String, Vec<Value>>,
    /// The strings in the parser's source, which are the keys and the words that it knows.
    words: Vec<String>,
    texts: Vec<String>,
}

struct Dice(Random);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        (self.0.uniform() * bound as f32) as usize % bound.max(1)
    }

    fn pick<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        &all[self.below(all.len())]
    }

    /// Some of `text`, which as a rule begins and ends where a word does.
    fn span(&mut self, text: &str) -> std::ops::Range<usize> {
        let is_edge = |symbol: char| !symbol.is_alphanumeric();
        let mut edges = vec![0, text.len()];
        edges.extend(text.match_indices(is_edge).flat_map(|(at, own)| [at, at + own.len()]));
        edges.sort_unstable();
        edges.dedup();
        let (first, most) = (self.below(edges.len()), *self.pick(&[1, 2, 2, 6, 20]));
        edges[first]..edges[(first + self.below(most)).min(edges.len() - 1)]
    }
}

impl Mutator {
    pub fn new(seeds: &[Value], sources: &[&str]) -> Self {
        let (mut this, mut words) = (Self::default(), BTreeSet::new());
        seeds.iter().for_each(|seed| this.learn("", seed));
        sources.iter().for_each(|source| read_words(&crate::seeds::root(source), &mut words));
        this.words = words.into_iter().collect();
        this
    }

    fn learn(&mut self, key: &str, value: &Value) {
        let known = self.values.entry(key.into()).or_default();
        if known.len() < 200 && !known.contains(value) {
            known.push(value.clone());
            self.texts.extend(value.as_str().map(String::from));
        }
        match value {
            Value::Object(all) => all.iter().for_each(|(key, item)| self.learn(key, item)),
            Value::Array(all) => all.iter().for_each(|item| self.learn(&format!("{key}[]"), item)),
            _ => {}
        }
    }

    pub fn mutate(&self, json: &mut Value, seed: u32) {
        self.descend("", json, &mut Dice(Random::new(seed.into())));
    }

    /// It picks a child at each level, so a long vocabulary gets no more changes than one setting.
    fn descend(&self, key: &str, value: &mut Value, dice: &mut Dice) {
        let goes_on = dice.below(if key.is_empty() { 12 } else { 4 }) > 0;
        match value {
            Value::Object(all) if goes_on && !all.is_empty() => {
                let at = dice.below(all.len());
                let (key, item) = all.iter_mut().nth(at).unwrap();
                self.descend(key, item, dice);
            }
            Value::Array(all) if goes_on && !all.is_empty() => {
                let at = dice.below(all.len());
                self.descend(&format!("{key}[]"), &mut all[at], dice);
            }
            _ => self.change(key, value, dice),
        }
    }

    fn change(&self, key: &str, value: &mut Value, dice: &mut Dice) {
        match (dice.below(8), value) {
            (0, value) => *value = self.any(key, dice),
            (1, Value::Object(all)) if !all.is_empty() => {
                let key = all.keys().nth(dice.below(all.len())).unwrap().clone();
                all.shift_remove(&key);
            }
            (2 | 3, Value::Object(all)) => {
                let other = self.values.get(key).map(|known| dice.pick(known));
                let other = other.and_then(Value::as_object);
                let member = other.and_then(|own| own.iter().nth(dice.below(own.len())));
                all.extend(member.map(|(key, item)| (key.clone(), item.clone())));
            }
            (_, Value::Object(all)) => {
                // GGUF's keys begin with the architecture's name.
                let start = all.get("general.architecture").and_then(Value::as_str);
                let start = start.map(|own| *dice.pick(&[own, own, "tokenizer.ggml"]));
                let word = dice.pick(&self.words);
                let key = start.map_or(word.clone(), |start| format!("{start}.{word}"));
                all.insert(key.clone(), self.any(&key, dice));
            }
            (1 | 2, Value::Array(all)) => all.truncate(dice.below(all.len())),
            (3, Value::Array(all)) if !all.is_empty() => drop(all.remove(dice.below(all.len()))),
            // Long lists find what grows too fast, or recurses.
            (4, Value::Array(all)) if (1..9).contains(&all.len()) => {
                *all = vec![all.clone(); *dice.pick(&[2, 30, 300])].concat();
            }
            (_, Value::Array(all)) => {
                all.insert(dice.below(all.len() + 1), self.any(&format!("{key}[]"), dice));
            }
            (_, Value::String(text)) => self.edit(text, dice),
            (_, Value::Bool(flag)) => *flag ^= true,
            (1, value) if value.is_i64() => {
                *value = json!(value.as_i64().map(|own| own.wrapping_add(*dice.pick(&[-1, 1]))));
            }
            (_, value) if value.is_i64() => *value = json!(dice.pick(&INTEGERS)),
            (_, value) if value.is_f64() => *value = json!(dice.pick(&REALS)),
            (_, value) => *value = self.any(key, dice),
        }
    }

    fn edit(&self, text: &mut String, dice: &mut Dice) {
        let (span, other) = (dice.span(text), dice.pick(&self.texts));
        let piece = match dice.below(8) {
            0 => dice.pick(&SYMBOLS).to_string(),
            1 => dice.pick(&INTEGERS).to_string(),
            2 => dice.pick(&self.words).clone(),
            3 => text[span.clone()].repeat(*dice.pick(&[0, 2, 2, 9, 70])),
            4 => {
                let (mut bytes, len) = (text.clone().into_bytes(), text.len());
                bytes.resize(len + 16, 0);
                let len = libfuzzer_sys::fuzzer_mutate(&mut bytes, len, len + 16);
                return *text = String::from_utf8_lossy(&bytes[..len]).into();
            }
            _ => other[dice.span(other)].into(),
        };
        text.replace_range(span, &piece);
    }

    fn any(&self, key: &str, dice: &mut Dice) -> Value {
        match (dice.below(16), self.values.get(key)) {
            (0..10, Some(known)) => dice.pick(known).clone(),
            (0..4 | 10, _) => json!(dice.pick(&INTEGERS)),
            (4 | 5 | 11, _) => json!(dice.pick(&REALS)),
            (6 | 7 | 12, _) => json!(dice.pick(&self.words)),
            (13, _) => json!([self.any(key, dice)]),
            _ => dice.pick(&[json!(null), json!(true), json!(false), json!(""), json!({})]).clone(),
        }
    }
}

fn read_words(path: &Path, words: &mut BTreeSet<String>) {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.for_each(|entry| read_words(&entry.unwrap().path(), words));
    }
    let source = fs::read_to_string(path).unwrap();
    let strings = source.lines().flat_map(|line| line.split('"').skip(1).step_by(2));
    words.extend(strings.filter(|word| !word.contains(' ')).map(String::from));
}
