//! Tokenizers, chat templates, tool calls and schemas.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use tannin::text::{
    ChatOptions, ChatTemplate, Constraint, EncodeOptions, TokenTable, Tokenizer, ToolCallParser,
};
use tannin::{Interrupt, Random, Result};

use super::text;
use crate::faults::plainly;
use crate::{folder, seeds};

/// The tiny language model's.
const LOGITS: usize = 320;
const STOP: u32 = 2;
static TINY: LazyLock<Tokenizer> =
    LazyLock::new(|| Tokenizer::from_pretrained(seeds::fixture("models/llama")).unwrap());

/// A tokenizer's text files, each with its fixture.
const TEXT_FILES: [(&str, &str); 4] = [
    ("vocab.txt", "tokenizers/uncased.txt"),
    ("vocab.json", "tokenizers/vocab.json"),
    ("merges.txt", "tokenizers/merges.txt"),
    ("tokenizer_config.json", "models/bert/tokenizer_config.json"),
];

pub fn text_files() -> Vec<Vec<u8>> {
    let read = |path| fs::read(seeds::fixture(path)).unwrap();
    let mut all =
        Vec::from_iter((0..).zip(TEXT_FILES).map(|(at, own)| [vec![at], read(own.1)].concat()));
    all.push(
        "\x03\u{feff}{\"a\": [NaN, -Infinity, \"\\\"NaN\\\\\"],\r\n\"max_len\": Infinity}".into(),
    );
    all
}

/// The first byte says which file the others are.
pub fn text_file(bytes: &[u8]) -> Result<()> {
    let Some((&choice, content)) = bytes.split_first() else { return Ok(()) };
    let (chosen, folder) =
        (TEXT_FILES[usize::from(choice) % TEXT_FILES.len()].0, folder::scratch());
    let is_bpe = matches!(chosen, "vocab.json" | "merges.txt");
    for (name, fixture) in &TEXT_FILES[..3] {
        fs::copy(seeds::fixture(fixture), folder.join(name)).unwrap();
    }
    let config = if is_bpe { r#"{"model_type": "gpt2"}"# } else { r#"{"model_type": "bert"}"# };
    fs::write(folder.join("config.json"), config).unwrap();
    fs::write(folder.join(chosen), content).unwrap();
    exercise(&Tokenizer::from_pretrained(folder)?, "The cat's café")
}

pub fn definition(input: &Value) -> Result<()> {
    exercise(&Tokenizer::from_json(input["definition"].to_string())?, text(&input["text"]))
}

pub fn pretrained(input: &Value) -> Result<()> {
    let tokenizer = Tokenizer::from_pretrained(folder::write(&input["files"])?)?;
    plainly(tokenizer.save_pretrained(folder::scratch()));
    exercise(&tokenizer, text(&input["text"]))
}

fn exercise(tokenizer: &Tokenizer, text: &str) -> Result<()> {
    let some = Vec::from_iter((0..12).chain([70, 300, u32::MAX]));
    plainly(tokenizer.decode(&some, false));
    plainly(tokenizer.windows(Some("a"), text, 16, 3));
    let options = EncodeOptions { max_length: Some(25), ..EncodeOptions::default() };
    if let Some(mut pair) = plainly(tokenizer.tokenize(text, Some(text), &options)) {
        assert!(pair.offsets.iter().all(|bytes| text.get(bytes.clone()).is_some()));
        plainly(tokenizer.pad(&mut pair, 30));
    }
    let messages = serde_json::json!([{ "role": "user", "content": text }]);
    let template = ChatTemplate::new("<s>{{ messages[0].content }}", tokenizer);
    plainly(template.encode(tokenizer, &messages, &ChatOptions::default()));

    let ids = tokenizer.encode(text, true)?;
    tokenizer.decode(&ids, true)?;
    let mut stream = tokenizer.decode_stream(true).after(&some)?;
    ids.iter().take(20).try_for_each(|&id| stream.push(id).map(drop))?;
    stream.flush()?;
    plainly(TokenTable::new(tokenizer, tokenizer.vocab_size().min(LOGITS), &[]));
    Ok(())
}

pub fn template(input: &Value) -> Result<()> {
    let options = ChatOptions {
        tools: input.get("tools").cloned(),
        variables: input["variables"].as_object().cloned().unwrap_or_default(),
        ..ChatOptions::default()
    };
    let template = ChatTemplate::new(text(&input["source"]), &TINY);
    // A template may take 20 s, so here a hang is one that an interrupt does not stop.
    let (interrupt, (done, wait)) = (&Interrupt::new(), mpsc::channel::<()>());
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = wait.recv_timeout(Duration::from_millis(200));
            interrupt.raise();
        });
        let _done = done;
        interrupt.watch(|| template.encode(&TINY, &input["messages"], &options).map(drop))
    })
}

/// A reply gives the same however it is cut, and all of its text unless it has a call.
pub fn tool_calls(input: &Value) -> Result<()> {
    let (parser, reply) = (ToolCallParser::new(&input["tools"])?, text(&input["reply"]));
    let [whole, cut] = [vec![reply], reply.split("").collect()].map(|pieces| {
        let mut parser = parser.clone();
        let text: String = pieces.into_iter().map(|piece| parser.push(piece)).collect();
        let (rest, calls) = parser.finish();
        (text + &rest, calls)
    });
    assert_eq!(whole, cut);
    assert!(!whole.1.is_empty() || whole.0 == reply, "text was lost");
    Ok(())
}

/// Random tokens that the mask allows are accepted, and make JSON.
pub fn schema(schema: &Value) -> Result<()> {
    static TABLE: LazyLock<TokenTable> =
        LazyLock::new(|| TokenTable::new(&TINY, LOGITS, &[STOP]).unwrap());
    let (mut constraint, mut ids) = (Constraint::json_schema(&TABLE, schema)?, Vec::new());
    let mut random = Random::new(schema.to_string().len() as u64);
    while !constraint.is_finished() {
        let mut logits = [0.0; LOGITS].map(|_: f32| random.uniform());
        constraint.mask(&mut logits)?;
        let id = (0..LOGITS).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap();
        assert!(logits[id].is_finite(), "no token may come next");
        constraint.accept(id as u32).inspect_err(|error| {
            assert!(!error.to_string().contains("does not allow"), "{error}");
        })?;
        ids.push(id as u32);
        if ids.len() == 24 {
            return Ok(());
        }
    }
    let reply = TINY.decode(&ids, true)?;
    serde_json::from_str::<&serde_json::value::RawValue>(&reply).expect(&reply);
    Ok(())
}
