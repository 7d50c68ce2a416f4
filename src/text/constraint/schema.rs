//! Checking a JSON Schema for what llguidance would ignore, or would recurse too deeply on.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde_json::{Map, Value, json};

use crate::text::{children, measure_json, refusal};
use crate::{Error, Reservation, Result};

const MAX_BYTES: usize = 1 << 20;
/// llguidance recurses for each level of a chain of `$ref`s, and for each property of an object.
const MAX_CHAIN: usize = 100;
const MAX_PROPERTIES: usize = 500;
/// It merges the schemas that apply to one value. The time for their regexes grows exponentially.
const MAX_MERGED_NAMES: usize = 2 * MAX_PROPERTIES;
const MAX_MERGED_PATTERNS: usize = 16;
/// It searches the remainders of a `multipleOf`, and multiplies those that it merges in 32 bits.
const MAX_MERGED_BITS: usize = 15;
/// It compares each of an object's `patternProperties` with every other.
const MAX_PATTERN_PROPERTIES: usize = 100;
/// Each part's path is kept.
const MAX_PATH: usize = 4096;
/// It spells out each item that an array must have, or may have.
const MAX_ITEMS: u64 = 10_000;
/// It keeps a constant as a float.
const MAX_INTEGER: u128 = 1 << 53;
/// Between two of JSON's tokens: one space, or a new line and its indent.
const WHITESPACE: &str = r" |\n[ \t]{0,20}";

/// Keywords that constrain, and hold no schema.
const ASSERTIONS: &str = "type required minItems maxItems minProperties maxProperties minLength \
    maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf";
/// Keywords that constrain nothing.
const ANNOTATIONS: &str = "$schema $comment title description default examples example deprecated \
    readOnly writeOnly contentMediaType contentEncoding discriminator";

pub fn unusable(reason: impl Display) -> Error {
    refusal(format!("the schema cannot be enforced: {reason}"))
}

/// The schema as llguidance is to see it, and the memory to compile it.
pub fn prepare(schema: &Value) -> Result<(Value, Reservation)> {
    let bytes = measure_json([schema], "the schema", MAX_BYTES)?;
    let memory = Reservation::new((16 << 20) + 256 * bytes, "to compile the schema")?;
    let mut schema = if *schema == true { json!({}) } else { schema.clone() };
    let mut survey = Survey::default();
    survey.visit(&mut schema, "#")?;

    let mut chain = 0;
    for target in &survey.targets {
        // llguidance reads escapes as they are, and so could follow it to another part.
        chain +=
            survey.reach.get(target).filter(|_| !target.contains(['%', '~'])).ok_or_else(|| {
                unusable(format!(
                    "the $ref {target:?} is not a part of it, such as \"#/$defs/name\""
                ))
            })?;
    }
    if chain > MAX_CHAIN {
        return Err(unusable("too many of its $refs lead to other $refs; write some out in place"));
    }
    let limits: [(Count, _, _); 3] = [
        (names, MAX_MERGED_NAMES, "names of properties"),
        (patterns, MAX_MERGED_PATTERNS, "patterns and formats"),
        (divisor_bits, MAX_MERGED_BITS, "bits (four digits) of multipleOf"),
    ];
    for (count, limit, what) in limits {
        if (Merger { root: &schema, count, known: BTreeMap::new() }).most(&schema) > limit {
            return Err(unusable(format!("over {limit} {what} may apply to one value; use fewer")));
        }
    }
    let mut finite = BTreeSet::new();
    while let Some(target) = survey.targets.iter().find(|target| {
        !finite.contains(target.as_str())
            && schema.pointer(&target[1..]).is_some_and(|part| can_end(part, &finite))
    }) {
        finite.insert(target.as_str());
    }
    if !can_end(&schema, &finite) {
        return Err(unusable("nothing satisfies it"));
    }
    schema["x-guidance"] = json!({ "whitespace_pattern": WHITESPACE });
    Ok((schema, memory))
}

#[derive(Default)]
struct Survey {
    /// For the path of each subschema, how many levels down its deepest `$ref` is, or 0.
    reach: BTreeMap<String, usize>,
    targets: BTreeSet<String>,
    pattern_properties: usize,
}

impl Survey {
    /// Checks the keywords of `schema`, removes its annotations, and gives its reach.
    fn visit(&mut self, schema: &mut Value, path: &str) -> Result<usize> {
        let fault = |reason: &str| Err(unusable(format!("at {path:.200}, {reason}")));
        let mut reach = 0;
        self.pattern_properties += len(&schema["patternProperties"]);
        if path.len() > MAX_PATH {
            return fault(&format!("the names on the way have over {MAX_PATH} bytes"));
        } else if self.pattern_properties > MAX_PATTERN_PROPERTIES {
            return fault(&format!(
                "there are over {MAX_PATTERN_PROPERTIES} patternProperties so far"
            ));
        } else if let Value::Object(members) = schema {
            members.retain(|key, value| {
                let is_idle =
                    key == "uniqueItems" && *value == false || key == "$id" && path == "#";
                !(is_idle || key.starts_with("x-") || is_among(ANNOTATIONS, key))
            });
        } else if !schema.is_boolean() {
            return fault("there must be an object or a boolean");
        }
        for (key, value) in schema.as_object_mut().into_iter().flatten() {
            let mut visit = |part: &mut Value, name: &str| {
                let below = self.visit(part, &format!("{path}/{key}{name}"))?;
                reach = reach.max(if below > 0 { below + 1 } else { 0 });
                Ok::<_, Error>(())
            };
            match (key.as_str(), value) {
                ("$ref", Value::String(target)) => {
                    self.targets.insert(target.clone());
                    reach = reach.max(1);
                }
                ("properties", Value::Object(all)) if all.len() > MAX_PROPERTIES => {
                    return fault(&format!("there are over {MAX_PROPERTIES} properties"));
                }
                ("required" | "prefixItems" | "items", Value::Array(all))
                    if all.len() > MAX_PROPERTIES =>
                {
                    return fault(&format!("{key} has over {MAX_PROPERTIES} entries"));
                }
                ("minItems" | "maxItems" | "minProperties" | "maxProperties", count)
                    if count.as_f64() > Some(MAX_ITEMS as f64) =>
                {
                    return fault(&format!("{key} is over {MAX_ITEMS}"));
                }
                (
                    "properties" | "patternProperties" | "$defs" | "definitions",
                    Value::Object(all),
                ) => {
                    // As in a $ref, so that no two parts have one path.
                    let step =
                        |name: &str| format!("/{}", name.replace('~', "~0").replace('/', "~1"));
                    all.iter_mut().try_for_each(|(name, part)| visit(part, &step(name)))?;
                }
                ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(all)) => {
                    (0..).zip(all).try_for_each(|(at, part)| visit(part, &format!("/{at}")))?;
                }
                ("items" | "additionalItems" | "additionalProperties", part) => visit(part, "")?,
                ("const" | "enum", value) if is_inexact(value) => {
                    return fault(&format!("{key} has an integer beyond 2^53"));
                }
                ("const" | "enum", _) => {}
                _ if is_among(ASSERTIONS, key) => {}
                _ => return fault(&format!("the keyword {key:?} is unsupported or malformed")),
            }
        }
        self.reach.insert(path.into(), reach);
        Ok(reach)
    }
}

/// How many of something one schema has by itself.
type Count = fn(&Value) -> usize;

fn len(value: &Value) -> usize {
    value.as_object().map(Map::len).or(value.as_array().map(Vec::len)).unwrap_or(0)
}

fn names(schema: &Value) -> usize {
    fn widest(constant: &Value) -> usize {
        let own = constant.as_object().map_or(0, Map::len);
        children(constant).map(widest).fold(own, usize::max)
    }
    let constants = widest(&schema["const"]) + widest(&schema["enum"]);
    len(&schema["properties"]) + len(&schema["required"]) + constants
}

fn patterns(schema: &Value) -> usize {
    ["pattern", "format"].iter().filter(|&key| schema.get(key).is_some()).count()
}

fn divisor_bits(schema: &Value) -> usize {
    let divisor = schema["multipleOf"].as_f64().unwrap_or(1.0).abs();
    let decimals = divisor.to_string().split_once('.').map_or(0, |(_, decimals)| decimals.len());
    (divisor.max(1.0) * 10f64.powi(decimals as i32)).log2().ceil() as usize
}

/// Adds up a count over the schemas that can apply to one value.
struct Merger<'a> {
    root: &'a Value,
    count: Count,
    /// For each target of a `$ref`.
    known: BTreeMap<&'a str, usize>,
}

impl<'a> Merger<'a> {
    /// A bound on the sum, for a value under `schema` and for any value inside that.
    fn most(&mut self, schema: &'a Value) -> usize {
        if !schema.is_object() {
            return 0;
        }
        let listed = children(&schema["properties"]).chain(children(&schema["prefixItems"]));
        let tuple = schema["items"].as_array().into_iter().flatten();
        let others = ["items", "additionalItems", "additionalProperties"].map(|key| &schema[key]);
        let inner = self.widest(listed.chain(tuple).chain(others));
        let mut sum = inner.max((self.count)(schema));
        for key in ["anyOf", "oneOf", "patternProperties"] {
            sum = sum.saturating_add(self.widest(children(&schema[key])));
        }
        sum = children(&schema["allOf"]).fold(sum, |sum, part| sum.saturating_add(self.most(part)));
        sum.saturating_add(schema["$ref"].as_str().map_or(0, |target| self.referred(target)))
    }

    fn widest(&mut self, parts: impl Iterator<Item = &'a Value>) -> usize {
        parts.map(|part| self.most(part)).max().unwrap_or(0)
    }

    fn referred(&mut self, target: &'a str) -> usize {
        if !self.known.contains_key(target) {
            // A schema adds nothing to itself.
            self.known.insert(target, 0);
            let most = self.root.pointer(&target[1..]).map_or(0, |part| self.most(part));
            self.known.insert(target, most);
        }
        self.known[target]
    }
}

fn is_among(words: &str, key: &str) -> bool {
    words.split(' ').any(|word| word == key)
}

fn is_inexact(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_i128().is_some_and(|n| n.unsigned_abs() > MAX_INTEGER),
        Value::Array(items) => items.iter().any(is_inexact),
        Value::Object(members) => members.values().any(is_inexact),
        _ => false,
    }
}

/// Whether a value under `schema` can end, if those under the `finite` targets can. One that must
/// hold itself cannot.
fn can_end(schema: &Value, finite: &BTreeSet<&str>) -> bool {
    let ends = |part: &Value| can_end(part, finite);
    let list = |key| schema[key].as_array().into_iter().flatten();
    let any = |key| schema[key].is_null() || list(key).any(ends);
    let mut required = list("required").filter_map(Value::as_str);
    *schema != false
        && schema["$ref"].as_str().is_none_or(|target| finite.contains(target))
        && list("allOf").all(ends)
        && any("anyOf")
        && any("oneOf")
        && (schema["type"] != "object" || required.all(|name| ends(&schema["properties"][name])))
        && (schema["type"] != "array"
            || schema["minItems"].as_u64().unwrap_or(0) <= list("prefixItems").count() as u64
            || ends(&schema["items"]))
}
