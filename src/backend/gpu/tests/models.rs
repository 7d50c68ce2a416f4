//! Every encoder and decoder on a device, against the CPU.

use std::path::{Path, PathBuf};
use std::{env, fs, process, thread};

use serde_json::{Value, json};

use super::common::{assert_close, floats};
use crate::generate::{GenerateOptions, Llm, LlmOptions};
use crate::models::{Embedder, LoadOptions};
use crate::{DType, Result, SaveOptions, TensorFile};

/// From the repository's root, or from the kit's.
const FIXTURES: &str = "bindings/ruby/test/fixtures";

const TEXTS: [&str; 3] = ["A man is eating food.", "", "Why is the sky blue, and the sea as well?"];

/// A folder that goes when this does.
struct Scratch(PathBuf);

impl Scratch {
    fn new(name: &str) -> Self {
        let own = format!("tannin-gpu-{}-{:?}-{name}", process::id(), thread::current().id());
        let path = env::temp_dir().join(own);
        fs::create_dir_all(&path).map(|()| Self(path)).unwrap()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(Path::new(FIXTURES).join(folder)).unwrap().map(|entry| entry.unwrap().path())
}

fn name_of(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// The tiny encoder of this name, as Python saved it.
fn encoder(name: &str) -> Result<Scratch> {
    let [shared, cases] = ["shared", "expected"].map(|file| {
        let text = fs::read_to_string(format!("{FIXTURES}/encoders/{file}.jsonl")).unwrap();
        Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
    });
    let (folder, tensors) =
        (Scratch::new(name), TensorFile::open(format!("{FIXTURES}/encoders/shared.safetensors"))?);
    let case = cases.iter().find(|case| case["name"] == format!("{name} embedding")).unwrap();
    for (file, line) in case["files"].as_object().unwrap() {
        let path = folder.0.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match &shared[line.as_u64().unwrap() as usize] {
            Value::String(text) => fs::write(path, text).unwrap(),
            names => {
                let names = names.as_object().unwrap();
                let arrays = names.values().map(|key| tensors.get(key.as_str().unwrap()));
                let arrays = arrays.collect::<Result<Vec<_>>>()?;
                let named = Vec::from_iter(names.keys().map(String::as_str).zip(&arrays));
                crate::save(path, &named, &SaveOptions::default())?;
            }
        }
    }
    Ok(folder)
}

fn check_embeddings(path: &Path, device: &str) -> Result<()> {
    let embed = |device| {
        Embedder::from_pretrained(path, &LoadOptions::default().device(device))?.embed(&TEXTS, None)
    };
    assert_close(&floats(&embed(device)?), &floats(&embed("CPU")?), 2e-5);
    Ok(())
}

fn load(path: &Path, device: &str, quantize: Option<DType>, context: usize) -> Result<Llm> {
    let load = LoadOptions::default().device(device).quantize(quantize);
    Llm::from_pretrained(path, &LlmOptions { load, context: Some(context), ..Default::default() })
}

fn greedy(tokens: usize) -> GenerateOptions {
    GenerateOptions {
        max_tokens: Some(tokens),
        temperature: Some(0.0),
        ignore_eos: true,
        ..Default::default()
    }
}

/// The folder of a real model, which the variable names.
fn downloaded(variable: &str) -> Option<PathBuf> {
    let folder = env::var_os(variable).map(PathBuf::from);
    if folder.is_none() {
        // Past the harness, which would keep it.
        let skip = format!("SKIPPED: {variable} names no model\n");
        std::io::Write::write_all(&mut std::io::stderr(), skip.as_bytes()).unwrap();
    }
    folder
}

/// The mean Kullback-Leibler divergence of rows of `width` logits, in nats.
fn divergence(expected: &[f32], found: &[f32], width: usize) -> f64 {
    let logarithms = |row: &[f32]| {
        let total = row.iter().map(|&x| f64::from(x).exp()).sum::<f64>().ln();
        Vec::from_iter(row.iter().map(|&x| f64::from(x) - total))
    };
    let rows = expected.chunks(width).zip(found.chunks(width));
    let terms = rows.flat_map(|(p, q)| logarithms(p).into_iter().zip(logarithms(q)));
    terms.map(|(p, q)| p.exp() * (p - q)).sum::<f64>() / (expected.len() / width) as f64
}

pub fn encoders(device: &str) -> Result<()> {
    for name in ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert"] {
        println!("{name}");
        check_embeddings(&encoder(name)?.0, device)?;
    }
    Ok(())
}

pub fn decoders(device: &str) -> Result<()> {
    let models = Vec::from_iter(entries("decoders").filter(|own| own.join("config.json").exists()));
    assert!(models.len() >= 16);
    for name in models.iter().map(|model| name_of(model)) {
        println!("{name}");
        let folder = Scratch::new(name);
        let vocabulary =
            entries("models/llama").filter(|own| name_of(own).starts_with("tokenizer"));
        for file in vocabulary.chain(entries(format!("decoders/{name}"))) {
            fs::copy(&file, folder.0.join(name_of(&file))).unwrap();
        }
        // The reply goes on into a second page of the cache, if the model has the positions.
        let context = if name == "gpt2" { 64 } else { 68 };
        let ids = Vec::from_iter((0..context as u32 - 6).map(|at| 3 + at * 37 % 300));
        let run = |device| -> Result<_> {
            let llm = load(&folder.0, device, None, context)?;
            Ok((floats(&llm.logits(&ids)?), llm.generate_ids(&ids, &greedy(6))?.reply()?.ids))
        };
        let (found, expected) = (run(device)?, run("CPU")?);
        assert_close(&found.0, &expected.0, 2e-4);
        assert_eq!(found.1, expected.1);
    }
    Ok(())
}

pub fn minilm(device: &str) -> Result<()> {
    downloaded("TANNIN_TEST_MINILM").map_or(Ok(()), |folder| check_embeddings(&folder, device))
}

pub fn smollm2_in_q8_0(device: &str) -> Result<()> {
    let Some(folder) = downloaded("TANNIN_TEST_SMOLLM2") else { return Ok(()) };
    let cpu = load(&folder, "CPU", Some(DType::Q8_0), 128)?;
    let question = json!([{"role": "user", "content": "What is the capital of France?"}]);
    let expected = cpu.chat(&question, &greedy(7))?.reply()?;
    assert_eq!(expected.text, "The capital of France is Paris.");

    let gpu = load(&folder, device, Some(DType::Q8_0), 128)?;
    assert_eq!(gpu.chat(&question, &greedy(7))?.reply()?.ids, expected.ids);
    let load_options = LoadOptions::default().device(device).quantize(DType::Q8_0);
    let (context, cache) = (Some(128), Some(DType::Q8_0));
    let options = LlmOptions { load: load_options, context, cache, ..Default::default() };
    let reply = Llm::from_pretrained(&folder, &options)?.chat(&question, &greedy(7))?.reply()?;
    assert_eq!(reply.text, expected.text, "with a quantized cache");
    // The CPU rounds its activations to eight bits, so the unquantized model is the better judge.
    let exact = floats(&load(&folder, "CPU", None, 128)?.logits(&expected.ids)?);
    let [on_cpu, on_gpu] = [cpu, gpu].map(|llm| {
        let logits = llm.logits(&expected.ids).unwrap();
        divergence(&exact, &floats(&logits), logits.shape()[1])
    });
    println!("the divergence is {on_gpu} on the GPU, and {on_cpu} on the CPU");
    assert!(on_gpu < 0.01 && on_gpu < 2.0 * on_cpu);
    Ok(())
}
