use serde_json::{Map, Value, json};
use tannin::ErrorKind;
use tannin::text::{Constraint, TokenTable, Tokenizer};

use crate::common::{assert_refused, floats, random};
use crate::{CONTROLS, byte_level, on_a_small_stack, sentence_piece};

/// More than either vocabulary has.
const LOGITS: usize = 300;
const STOP: u32 = 3;

fn table(tokenizer: &Tokenizer) -> TokenTable {
    TokenTable::new(tokenizer, LOGITS, &[1, STOP]).unwrap()
}

fn allowed(constraint: &mut Constraint) -> Vec<u32> {
    let mut logits = [0.5; LOGITS];
    constraint.mask(&mut logits).unwrap();
    assert!(logits.iter().all(|&logit| logit == 0.5 || logit == f32::NEG_INFINITY));
    (0..LOGITS as u32).filter(|&id| logits[id as usize] == 0.5).collect()
}

#[test]
fn a_random_model_writes_valid_json() {
    let schema = json!({
        "type": "object", "required": ["é", "n", "tags"], "additionalProperties": false,
        "properties": {
            "é": { "type": "string", "minLength": 2, "maxLength": 9, "description": "Any text" },
            "n": { "type": "integer", "minimum": -3, "maximum": 40 },
            "tags": { "type": "array", "maxItems": 2, "items": { "$ref": "#/$defs/tag" } },
        },
        "$defs": { "tag": { "enum": ["a b", "日本"] } },
    });
    for tokenizer in [byte_level(), sentence_piece()] {
        let table = table(&tokenizer);
        for seed in 0..20 {
            let mut constraint = Constraint::json_schema(&table, &schema).unwrap();
            let (mut ids, mut draws) = (Vec::new(), floats(&random(&[600], seed)).into_iter());
            while !constraint.is_finished() {
                let choices = allowed(&mut constraint);
                assert!(choices.iter().all(|&id| {
                    (CONTROLS.len()..tokenizer.vocab_size()).contains(&(id as usize))
                }));
                ids.push(choices[(draws.next().unwrap().abs() * 1e5) as usize % choices.len()]);
                constraint.accept(ids[ids.len() - 1]).unwrap();
            }
            assert_eq!(allowed(&mut constraint), [1, STOP]);
            constraint.accept(STOP).unwrap();

            let text = tokenizer.decode(&ids, true).unwrap();
            let reply: Value = serde_json::from_str(&text).expect(&text);
            let tags = reply["tags"].as_array().expect(&text);
            assert!((2..=9).contains(&reply["é"].as_str().expect(&text).chars().count()), "{text}");
            assert!((-3.0..=40.0).contains(&reply["n"].as_f64().expect(&text)), "{text}");
            assert!(tags.len() <= 2 && tags.iter().all(|tag| tag == "a b" || tag == "日本"));
        }
    }
}

#[test]
fn a_stop_may_come_once_the_text_is_complete_and_a_refusal_changes_nothing() {
    let tokenizer = byte_level();
    let id = |token| tokenizer.token_to_id(token).unwrap();
    let schema = json!({ "type": "integer" });
    let mut constraint = Constraint::json_schema(&table(&tokenizer), &schema).unwrap();
    for wrong in [STOP, 0, id("x"), 299, 300, u32::MAX] {
        assert_refused(constraint.accept(wrong), ErrorKind::Argument, &["does not allow"]);
    }
    assert_refused(constraint.mask(&mut [0.0; 7]), ErrorKind::Argument, &["300", "7"]);
    constraint.accept(id("4")).unwrap();
    let choices = allowed(&mut constraint);
    assert!(choices.contains(&STOP) && choices.contains(&id("2")) && !constraint.is_finished());
    constraint.accept(STOP).unwrap();
    assert!(constraint.is_finished() && constraint.accept(id("2")).is_err());
}

#[test]
fn whitespace_cannot_go_on() {
    let tokenizer = byte_level();
    let id = |token| tokenizer.token_to_id(token).unwrap();
    let mut constraint = Constraint::json_schema(&table(&tokenizer), &json!(true)).unwrap();
    constraint.accept(id("[")).unwrap();
    let spaces =
        (0..100).filter(|_| ["Ċ", "Ġ"].iter().any(|one| constraint.accept(id(one)).is_ok()));
    assert_eq!(spaces.count(), 21);
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused() {
    let chain = |len: usize| {
        let link = |at| (format!("{at}"), json!({ "$ref": format!("#/$defs/{}", at + 1) }));
        let links: Map<_, _> = (0..len).map(link).chain([(len.to_string(), json!({}))]).collect();
        json!({ "$ref": "#/$defs/0", "$defs": links })
    };
    let wide = |len: usize| {
        let all: Map<_, _> = (0..len).map(|at| (format!("p{at}"), json!({}))).collect();
        json!({ "type": "object", "properties": all })
    };
    let merged = |parts: usize, part: fn(usize) -> Value| json!({ "allOf": Vec::from_iter((0..parts).map(part)) });
    let required =
        |part| json!({ "required": Vec::from_iter((0..250).map(|at| format!("{part}.{at}"))) });
    let pattern = |at: usize| json!({ "type": "string", "pattern": at.to_string() });
    let mut doubling = chain(30);
    for link in doubling["$defs"].as_object_mut().unwrap().values_mut() {
        *link = if *link == json!({}) { pattern(1) } else { json!({ "allOf": [link, link] }) };
    }
    let endless =
        json!({ "type": "object", "required": ["a"], "properties": { "a": { "$ref": "#" } } });
    let refused = [
        (json!({ "type": "array", "uniqueItems": true }), "uniqueItems"),
        (json!({ "properties": { "a": { "minlength": 3 } } }), "#/properties/a"),
        (json!({ "$schema": "http://json-schema.org/draft-04/schema#", "if": {} }), "\"if\""),
        (json!({ "type": "string", "format": "colour" }), "colour"),
        (json!({ "type": "string", "pattern": "(?=a)" }), "regex"),
        (json!({ "$ref": "other.json" }), "other.json"),
        (json!({ "type": "integer", "minimum": 3, "maximum": 2 }), "nsatisfiable"),
        (json!({ "type": "string", "pattern": "^aaa$", "maxLength": 2 }), "nsatisfiable"),
        (json!({ "const": 9007199254740993u64 }), "2^53"),
        (json!({ "type": "array", "minItems": 1e12 }), "minItems"),
        (json!({ "type": "text" }), "text"),
        (json!(false), "nothing satisfies"),
        (json!("object"), "an object or a boolean"),
        (endless, "nothing satisfies"),
        (chain(5000), "too many"),
        (json!({ "$ref": "#/$defs/a/items", "$defs": { "a/items": {} } }), "not a part"),
        (wide(5000), "over 500"),
        (json!({ "const": wide(20_000) }), "over 1000 names"),
        (merged(8, required), "over 1000 names"),
        (merged(200, pattern), "over 16 patterns"),
        (doubling, "over 16 patterns"),
        (json!({ "type": "integer", "multipleOf": 16_777_216 }), "multipleOf"),
        (json!({ "allOf": [{ "multipleOf": 9973 }, { "multipleOf": 9967 }] }), "multipleOf"),
        (json!({ "patternProperties": wide(3000)["properties"] }), "over 100 patternProperties"),
        (json!({ "properties": { "a".repeat(5000): {} } }), "over 4096 bytes"),
        (json!({ "oneOf": [{ "type": "number" }, { "type": "integer" }] }), "use anyOf"),
    ];
    let deep = (0..62).fold(json!({}), |inner, _| json!({ "type": "array", "items": inner }));
    let dates = Map::from_iter((0..40).map(|at| (format!("{at}"), json!({ "format": "date" }))));
    let taken = [
        chain(99),
        wide(500),
        deep,
        json!({ "minItems": 9000, "maxItems": 10_000 }),
        merged(4, required),
        merged(4, pattern),
        json!({ "properties": dates }),
        json!({ "anyOf": [{ "multipleOf": 0.01 }, { "multipleOf": 3600 }] }),
    ];
    on_a_small_stack(move || {
        let table = table(&byte_level());
        for (schema, phrase) in refused {
            assert_refused(
                Constraint::json_schema(&table, &schema),
                ErrorKind::Argument,
                &[phrase],
            );
        }
        taken.iter().for_each(|schema| drop(Constraint::json_schema(&table, schema).unwrap()));
    });
}
