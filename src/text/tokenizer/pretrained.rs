//! A tokenizer in a model's folder, as `transformers` reads and writes it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::class::Class;
use super::definition::{Definition, list_json, quote, vocab_json};
use super::frame::Template;
use super::settings::Settings;
use super::{LOADING, Tokenizer, added, cannot_load};
use crate::text::config::Config;
use crate::text::files::{self, as_text, blame, bytes_to_parse, damaged};
use crate::text::invalid;
use crate::{Error, ErrorKind, Reservation, Result, replace_file};

const CONFIG: &str = "tokenizer_config.json";
const TEMPLATE: &str = "chat_template.jinja";
/// `transformers` writes 1e30 for a `model_max_length` that it does not know.
const UNBOUNDED: f64 = 1e15;

pub fn read(folder: &Path) -> Result<(Definition, Settings)> {
    let read = |name| Config::read_or_empty(&folder.join(name));
    let (mut config, model) = (read(CONFIG)?, read("config.json")?);
    let mut numbered = Config::default();
    // That list took the place of these two files.
    if config.value("added_tokens_decoder").is_none() {
        config.values.extend(read("special_tokens_map.json")?.values);
        numbered = read("added_tokens.json")?;
    }
    read_chat_template(folder, &mut config)?;
    let file = read_text(folder, "tokenizer.json", |json| Definition::parse(json.as_bytes()))?;

    let unusable = |error| cannot_load(folder, error);
    let choose = || {
        let name = config.optional("tokenizer_class")?.or(model.optional("tokenizer_class")?);
        Class::choose(name, model.optional("model_type")?, file.as_ref())
    };
    let (class, has_file) = (choose().map_err(unusable)?, file.is_some());
    let mut definition = file.map_or_else(|| read_vocabulary(folder, class), Ok)?;
    let settings = configure(class, &config, &numbered, &mut definition, has_file);
    Ok((definition, settings.map_err(unusable)?))
}

/// Sets the `chat_template` of `config` from the files that hold one apart from it.
fn read_chat_template(folder: &Path, config: &mut Config) -> Result<()> {
    let read = |name| read_text(folder, name, |text| Ok(Value::from(text)));
    let template = match (read(TEMPLATE)?, read("additional_chat_templates/tool_use.jinja")?) {
        (default, Some(tool_use)) => Some(named_templates(default.into(), tool_use)),
        (None, None) if config.value("chat_template").is_none() => {
            Config::read_or_empty(&folder.join("chat_template.json"))?
                .value("chat_template")
                .cloned()
        }
        (default, None) => default,
    };
    config.values.extend(template.map(|template| ("chat_template".into(), template)));
    Ok(())
}

/// How a `tokenizer_config.json` holds a second chat template, for conversations with tools.
pub fn named_templates(default: Value, tool_use: Value) -> Value {
    json!([{ "name": "default", "template": default }, { "name": "tool_use", "template": tool_use }])
}

fn configure(
    class: Class,
    config: &Config,
    numbered: &Config,
    definition: &mut Definition,
    has_file: bool,
) -> Result<Settings> {
    if let Some(kind) = class.model().filter(|&kind| kind != definition.kind()) {
        let found = definition.kind();
        return Err(invalid(format!(
            "its tokenizer_class is for {kind}, and its tokenizer.json has a {found} model; \
             set tokenizer_class to PreTrainedTokenizerFast in {CONFIG}"
        )));
    }
    let unsupported = ["fix_mistral_regex", "fast_tokenizer_files"];
    if let Some(key) =
        unsupported.iter().find(|key| config.value(key).is_some_and(|value| value != false))
    {
        return Err(invalid(format!(
            "{key} in {CONFIG} is not supported; load its tokenizer.json with from_file"
        )));
    }
    let values = config.values.len() + numbered.values.len() + definition.added.len();
    let lists = config.values.iter().map(|(_, value)| bytes_to_parse(&value.to_string()));
    let _memory =
        (Reservation::for_items(values, LOADING)?, Reservation::new(lists.sum(), LOADING)?);

    let mut settings = Settings::of_file(definition);
    added::gather(class, config, numbered, definition, &mut settings)?;
    settings.template = class.rebuild(definition, config, &settings)?;
    // Where there is a tokenizer.json, its post-processor overrules these two settings.
    if settings.template.is_none() && !has_file {
        let adds = |flag, key| {
            Ok::<_, Error>(config.optional(flag)? == Some(true) && settings.token(key).is_some())
        };
        settings.template = Some(Template::each(
            adds("add_bos_token", "bos_token")?,
            adds("add_eos_token", "eos_token")?,
        ));
    }

    let key =
        if config.values.contains_key("model_max_length") { "model_max_length" } else { "max_len" };
    let length = config.optional::<f64>(key)?;
    settings.max_length =
        length.filter(|length| (1.0..UNBOUNDED).contains(length)).map(|length| length as usize);
    let inputs = config.optional("model_input_names")?;
    let has_types = |inputs: Vec<&str>| inputs.contains(&"token_type_ids");
    settings.uses_type_ids = Some(inputs.map_or(class == Class::Bert, has_types));
    settings.truncates_left =
        is_left(config, "truncation_side")?.unwrap_or(settings.truncates_left);
    let pads_left = settings.pads_left
        || matches!(class, Class::Llama | Class::Gemma) && definition.stages["padding"].is_null();
    settings.pads_left = is_left(config, "padding_side")?.unwrap_or(pads_left);
    settings.splits_special_tokens = config.optional("split_special_tokens")? == Some(true);
    for key in ["chat_template", "clean_up_tokenization_spaces"] {
        settings.others.extend(config.value(key).map(|value| (key.into(), value.clone())));
    }
    Ok(settings)
}

fn is_left(config: &Config, key: &str) -> Result<Option<bool>> {
    match config.optional(key)? {
        side @ (None | Some("left" | "right")) => Ok(side.map(|side| side == "left")),
        _ => Err(config.unsupported(key, r#"it should be "left" or "right""#)),
    }
}

/// What `parse` makes of a file's text, or `None` if there is no such file.
fn read_text<T>(
    folder: &Path,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<Option<T>> {
    let path = folder.join(name);
    let Some(bytes) = files::read(&path)? else { return Ok(None) };
    let _memory = Reservation::new(8 * bytes.len(), LOADING)?;
    as_text(&bytes)
        .and_then(parse)
        .map(Some)
        .map_err(blame(path.display(), &format!("a valid {name}")))
}

/// The files that came before `tokenizer.json`.
fn read_vocabulary(folder: &Path, class: Class) -> Result<Definition> {
    let lacks = |wanted: &str| {
        let has = |name: &&str| folder.join(name).exists();
        let folder = folder.display();
        let message = match [
            "sentencepiece.bpe.model",
            "tokenizer.model",
            "vocab.txt",
            "vocab.json",
        ]
        .into_iter()
        .find(has)
        {
            Some(name) if name.ends_with(".model") => format!(
                "{folder} has SentencePiece's {name} and no tokenizer.json; \
                 save the tokenizer again with transformers, which writes one"
            ),
            Some(name) if class == Class::Generic => format!(
                "{folder} has a {name}, and nothing says how to use it; \
                 name a tokenizer_class, such as BertTokenizer, in {CONFIG}"
            ),
            _ => format!(
                "{folder} has no tokenizer.json{wanted}; give the folder that the model was saved in"
            ),
        };
        invalid(message)
    };
    let (vocab, merges) = match class {
        Class::Bert | Class::DistilBert | Class::MpNet => (
            read_text(folder, "vocab.txt", tokens)?.ok_or_else(|| lacks(" and no vocab.txt"))?,
            None,
        ),
        Class::Roberta | Class::Gpt2 | Class::Qwen2 => {
            let vocab =
                read_text(folder, "vocab.json", ids)?.ok_or_else(|| lacks(" and no vocab.json"))?;
            (
                vocab,
                Some(
                    read_text(folder, "merges.txt", merges)?
                        .ok_or_else(|| lacks(" and no merges.txt"))?,
                ),
            )
        }
        _ => return Err(lacks("")),
    };
    Ok(Definition {
        vocab,
        merges,
        model: json!({ "type": class.model() }),
        ..Definition::default()
    })
}

/// The lines of a file, without the spaces at their ends or the blank lines at its own.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    let text = text.trim_ascii_end();
    text.split(if text.contains('\n') { '\n' } else { '\r' }).map(str::trim_ascii_end)
}

/// A token's id is the number of its line.
fn tokens(text: &str) -> Result<String> {
    if lines(text).next() == Some("") {
        return Err(invalid(
            "its first line is blank, which would shift every id; remove that line",
        ));
    }
    vocab_json(lines(text).map(str::trim_end))
}

fn ids(json: &str) -> Result<String> {
    let _memory = Reservation::new(bytes_to_parse(json), LOADING)?;
    serde_json::from_str::<FxHashMap<String, u32>>(json).map_err(damaged)?;
    Ok(json.into())
}

fn merges(text: &str) -> Result<String> {
    let lines = (1..)
        .zip(lines(text))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with("#version"));
    list_json(lines.map(|(number, line): (usize, _)| match line.split(' ').count() {
        2 => Ok(quote(line)),
        _ => Err(invalid(format!("line {number} is not two tokens with one space between them"))),
    }))
}

pub fn write(tokenizer: &Tokenizer, folder: &Path) -> Result<()> {
    let (pipeline, saving) = (&tokenizer.0, "to save the tokenizer");
    let added = pipeline.tokenizer.get_added_vocabulary();
    let stages = bytes_to_parse(&pipeline.definition.stages.to_string());
    let _lists = Reservation::new(4 * pipeline.definition.len() + stages, saving)?;
    let _tokens = Reservation::for_items(4 * added.len(), saving)?;

    let mut config = pipeline.settings.to_json(tokenizer.uses_type_ids());
    for (key, token) in &pipeline.settings.tokens {
        // A role would make any other token an added one, and so change the ids.
        if added.get_vocab().contains_key(token) && key.ends_with("_token") {
            config[key] = token.as_str().into();
        }
    }
    // With this list, even an empty one, the files of an earlier save are not read.
    config["added_tokens_decoder"] = json!({});
    let mut list = Vec::new();
    for (id, token) in BTreeMap::from_iter(added.get_added_tokens_decoder()) {
        let mut token = json!(token);
        config["added_tokens_decoder"][id.to_string()] = token.clone();
        token["id"] = json!(id);
        list.push(token);
    }

    let failed =
        |reason| Error::new(ErrorKind::Io, format!("cannot make the folder {folder:?}: {reason}"));
    fs::create_dir_all(folder).map_err(failed)?;
    replace_file(
        &folder.join("tokenizer.json"),
        pipeline.definition.to_json(list.into()).as_bytes(),
    )?;
    // One from an earlier save would overrule the template in the config.
    if let Some(template) = config["chat_template"].as_str()
        && folder.join(TEMPLATE).exists()
    {
        replace_file(&folder.join(TEMPLATE), template.as_bytes())?;
    }
    replace_file(&folder.join(CONFIG), format!("{config:#}\n").as_bytes())
}
