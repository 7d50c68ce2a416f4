//! The first inputs of each target: the tests' fixtures, and the files in `fuzz/seeds`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Map, Value, json};

use crate::folder::{describe, describe_text};
use crate::targets::{Input, Target};

const TEXT: &str = "The cat's 2048 \t\r\n Crème, İ ﬁ 東京は 👩‍👧! [CLS]a <mask> b</s> <|im_end|>";

pub fn root(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn fixture(path: &str) -> PathBuf {
    root("bindings/ruby/test/fixtures").join(path)
}

/// Into the folder `TANNIN_FUZZ_CORPUS`, if that is set.
pub fn write(target: &Target) {
    let Some(corpus) = env::var_os("TANNIN_FUZZ_CORPUS") else { return };
    let seeds = match target.input {
        Input::Bytes(_, seeds) => seeds(),
        Input::Json(_, seeds) => seeds().iter().map(|seed| seed.to_string().into()).collect(),
    };
    // Mutations of inputs that are refused at once would test little.
    let refusals = Vec::from_iter(seeds.iter().filter_map(|seed| target.run(seed).err()));
    eprintln!("{} of {} seeds are refused", refusals.len(), seeds.len());
    assert!(2 * refusals.len() < seeds.len(), "{refusals:#?}");
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).unwrap();
    }
}

fn entries(folder: PathBuf, end: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut all = Vec::from_iter(all.filter(|path| path.to_str().unwrap().ends_with(end)));
    all.sort();
    all
}

fn lines(path: PathBuf) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The files at `paths`, as one folder.
fn folder(paths: impl IntoIterator<Item = PathBuf>) -> Value {
    let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    paths.into_iter().map(|path| (name(&path), describe(&path))).collect()
}

fn map(files: &Value, content: impl Fn(&Value) -> Value) -> Value {
    files.as_object().unwrap().iter().map(|(name, own)| (name.clone(), content(own))).collect()
}

pub fn written(name: &str) -> Vec<Value> {
    lines(root(&format!("fuzz/seeds/{name}.jsonl")))
}

pub fn files(extension: &str) -> Vec<Vec<u8>> {
    let paths = entries(root("tests/fixtures/files"), extension);
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

pub fn tokenizer_folders() -> Vec<Value> {
    let content = |own: &Value| match own.as_str() {
        Some(name) => describe(&fixture("tokenizers").join(name)),
        None => own.clone(),
    };
    let cases = lines(fixture("tokenizers/expected.jsonl"));
    cases
        .iter()
        .map(|case| json!({ "files": map(&case["files"], content), "text": TEXT }))
        .collect()
}

pub fn definitions() -> Vec<Value> {
    let names = ["bert", "llama", "pairs", "unigram"];
    let whole = names.map(|name| describe(&fixture(&format!("tokenizers/{name}.json"))));
    let all = whole.into_iter().chain(written("definitions"));
    all.map(|definition| json!({ "definition": definition, "text": TEXT })).collect()
}

pub fn vocabularies() -> Vec<Value> {
    let paths = entries(fixture("tokenizers"), ".gguf").into_iter();
    paths.map(|path| json!({ "files": folder([path]), "text": TEXT })).collect()
}

pub fn templates() -> Vec<Value> {
    let cases = describe(&root("tests/fixtures/chat.json"));
    let sources = cases["expected"].as_object().unwrap().keys();
    let seeds = sources.map(|source| json!({ "source": source, "messages": cases["messages"] }));
    seeds.chain(written("templates")).collect()
}

pub fn encoders() -> Vec<Value> {
    let shared = lines(fixture("encoders/shared.jsonl"));
    let shapes = describe(&fixture("encoders/shared.safetensors"));
    let content = |line: &Value| match &shared[line.as_u64().unwrap() as usize] {
        Value::String(text) => describe_text(text),
        keys => {
            json!({ "tensors": map(keys, |key| shapes["tensors"][key.as_str().unwrap()].clone()) })
        }
    };
    let seed =
        |case: &Value| json!({ "files": map(&case["files"], content), "task": case["task"] });
    lines(fixture("encoders/expected.jsonl")).iter().map(seed).collect()
}

pub fn decoders() -> Vec<Value> {
    let folders = entries(fixture("decoders"), "").into_iter();
    let configs =
        folders.flat_map(|own| ["config.json", "config_v4.json"].map(|name| own.join(name)));
    let seed = |config: PathBuf| {
        let mut files = folder([config.with_file_name("model.safetensors")]);
        files["config.json"] = describe(&config);
        files["generation_config.json"] =
            json!({ "eos_token_id": [2], "do_sample": true, "top_k": 5, "temperature": 0.5 });
        files
    };
    configs.filter(|config| config.exists()).map(seed).collect()
}

pub fn gguf_models() -> Vec<Value> {
    let decoders = entries(fixture("decoders"), "").into_iter().map(|own| entries(own, ".gguf"));
    let decoders = decoders.filter(|parts| !parts.is_empty()).map(|parts| (parts, "generation"));
    let encoders = ["bert", "distilbert", "modernbert", "roberta"].into_iter().flat_map(|name| {
        let parts = vec![fixture(&format!("encoders/{name}.gguf"))];
        ["embedding", "text-classification"].map(|task| (parts.clone(), task))
    });
    let seed = |(parts, task)| json!({ "files": folder(parts), "task": task });
    decoders.chain(encoders).map(seed).collect()
}

pub fn adapters() -> Vec<Value> {
    let peft = folder(entries(fixture("decoders/peft_llama"), ""));
    let mut single = peft["adapter_model.safetensors"].clone();
    single["metadata"]["adapter_config.json"] = peft["adapter_config.json"].clone();
    let oldest = describe(&fixture("adapter-1/adapter.safetensors"));
    let alone = |file| Value::Object(Map::from_iter([("adapter_model.safetensors".into(), file)]));
    vec![peft, alone(single), alone(oldest)]
}

pub fn checkpoints() -> Vec<Value> {
    let path = |version| root(&format!("tests/fixtures/checkpoint_v{version}.safetensors"));
    (1..=3).map(|version| describe(&path(version))).collect()
}
