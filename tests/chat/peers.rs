//! Comparisons with the Python of `make peers`. bindings/ruby/test/full/chat_peers_test.rb runs them.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tannin::text::{ChatOptions, ChatTemplate, Constraint, TokenTable, Tokenizer};

fn path(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}")).into()
}

fn python(command: &str, input: Value) -> Value {
    let mut child = Command::new(path("PYTHON"));
    child.args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/chat_python.py"), command]);
    let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
#[ignore = "needs transformers, SmolLM2 and llama.cpp"]
fn llama_cpp_s_templates_give_the_prompts_of_transformers() {
    let (model, folder) = (path("SMOLLM2"), path("LLAMA_CPP").join("models/templates"));
    let tokenizer = Tokenizer::from_pretrained(&model).unwrap();
    let cases = python("templates", json!([model, folder]));
    let (mut names, mut refused, mut differing) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    let mut equal = BTreeSet::new();
    for case in cases.as_array().unwrap() {
        let name = case["template"].as_str().unwrap();
        let template = match name {
            "" => tokenizer.chat_template().unwrap(),
            _ => {
                ChatTemplate::new(&std::fs::read_to_string(folder.join(name)).unwrap(), &tokenizer)
            }
        };
        let options = ChatOptions {
            tools: case.get("tools").cloned(),
            add_generation_prompt: case["add_generation_prompt"] == true,
            variables: case["variables"].as_object().cloned().unwrap_or_default(),
        };
        names.insert(name);
        match (template.render(&case["messages"], &options), case["text"].as_str()) {
            (Ok(text), Some(expected)) => {
                let ids = template.encode(&tokenizer, &case["messages"], &options).unwrap();
                // A prompt with the time in it is held to the same length only.
                let is_timed = case["is_timed"] == true && text.len() == expected.len();
                if is_timed || text == expected && json!(ids) == case["ids"] {
                    equal.insert(name);
                } else {
                    let at = text.chars().zip(expected.chars()).take_while(|(a, b)| a == b).count();
                    let near = |text: &str| -> String {
                        text.chars().skip(at.saturating_sub(40)).take(120).collect()
                    };
                    differing.push(format!("{name}: {:?} for {:?}", near(&text), near(expected)));
                }
            }
            (Err(error), Some(_)) => {
                println!("{name} is refused: {error}");
                refused.insert(name);
            }
            // Tannin fills in the content of a call and quotes its arguments, if a template needs it.
            // It also prints a filtered list as JSON, where Python has only a generator.
            (_, None) if case["error"].to_string().contains("type generator") => {}
            (Ok(_), None) if !case["messages"].to_string().contains("tool_calls") => {
                differing.push(format!("{name}: only transformers says {}", case["error"]));
            }
            (_, None) => {}
        }
    }
    assert!(differing.is_empty(), "{differing:#?}");
    // One is SmolLM2's own.
    let count = equal.difference(&refused).count() - 1;
    println!(
        "{count} of {} equal; neither renders {:?}",
        names.len() - 1,
        &(&names - &equal) - &refused
    );
    assert!(count >= 75);
}

#[test]
#[ignore = "needs jsonschema, SmolLM2 and llama.cpp"]
fn random_replies_satisfy_python_s_validator() {
    let (schemas, mut replies, mut state) = (python("schemas", json!(null)), Vec::new(), 1u64);
    for model in [path("SMOLLM2"), path("LLAMA_CPP").join("models/ggml-vocab-llama-spm.gguf")] {
        let tokenizer = Tokenizer::from_pretrained(&model).unwrap();
        let (len, start) = (tokenizer.vocab_size() + 7, Instant::now());
        let table = TokenTable::new(&tokenizer, len, &[2]).unwrap();
        let (building, mut steps) = (start.elapsed(), Vec::new());
        // Single bytes and punctuation are favoured, so that replies end and characters are split.
        let favour = |id| {
            let text = tokenizer.decode(&[id], false).unwrap();
            let is_short = text.chars().count() == 1 && !text.contains(char::is_alphabetic);
            if text.contains(['"', ']', '}']) || id == 2 {
                0.003
            } else {
                0.002 * f32::from(is_short)
            }
        };
        let bias: Vec<f32> = (0..len as u32).map(favour).collect();
        for schema in schemas.as_array().unwrap().iter().flat_map(|schema| [schema; 20]) {
            let (mut constraint, mut ids) =
                (Constraint::json_schema(&table, schema).unwrap(), vec![]);
            while !constraint.is_finished() && ids.len() < 400 {
                let draw = |bias: &f32| {
                    state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
                    bias + (state >> 40) as f32 / (1 << 24) as f32
                };
                let mut logits: Vec<f32> = bias.iter().map(draw).collect();
                let start = Instant::now();
                constraint.mask(&mut logits).unwrap();
                let masking = start.elapsed();
                let id = (0..len).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32;
                let start = Instant::now();
                constraint.accept(id).unwrap();
                steps.push(masking + start.elapsed());
                ids.push(id);
            }
            if constraint.is_finished() {
                replies.push(json!([schema, tokenizer.decode(&ids, true).unwrap()]));
            }
        }
        steps.sort();
        let mean = steps.iter().sum::<Duration>() / steps.len() as u32;
        let [median, late] = [50, 95].map(|percent| steps[steps.len() * percent / 100]);
        println!(
            "{len} tokens: table {building:?}; a step {mean:?}, median {median:?}, p95 {late:?}"
        );
    }
    println!("{} replies ended", replies.len());
    assert!(replies.len() > 30 * schemas.as_array().unwrap().len());
    assert_eq!(python("validate", replies.into()), json!([]));
}
