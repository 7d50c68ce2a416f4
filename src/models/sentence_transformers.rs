//! What sentence-transformers' files say of a model: its modules, prompts and length.

use std::fs;
use std::path::{Component, Path, PathBuf};

use serde_json::{Map, Value, json};

use super::pretrained::{create_folder, failure};
use crate::text::config::{Config, Setting, refusal};
use crate::text::read_json;
use crate::{Error, Result, replace_file};

const MODULES: &str = "modules.json";
const SETTINGS: &str = "config_sentence_transformers.json";
/// What the first module's settings have been named after.
const FAMILIES: [&str; 5] = ["bert", "roberta", "distilbert", "camembert", "xlm-roberta"];

pub(crate) struct SentenceTransformers {
    /// Where the transformer's own files are.
    pub transformer: PathBuf,
    /// Those after the transformer. It is `None` for a model that has no list of them.
    pub modules: Option<Vec<Module>>,
    pub settings: Config,
    pub max_length: Option<usize>,
    pub lowercase: bool,
    /// The modules as their file has them.
    list: Option<Value>,
}

pub(crate) struct Module {
    /// The name of its class.
    pub kind: String,
    pub folder: PathBuf,
    pub config: Config,
}

impl SentenceTransformers {
    /// Of a folder or a file, which need have none of it.
    pub fn read(path: &Path) -> Result<Self> {
        let list = path.join(MODULES);
        let Some(all) = path.is_dir().then(|| read_json(&list)).transpose()?.flatten() else {
            let (transformer, settings) = (path.into(), Config::new(path, Map::new()));
            return Ok(Self {
                transformer,
                modules: None,
                settings,
                max_length: None,
                lowercase: false,
                list: None,
            });
        };
        let entries = Vec::<&Map<_, _>>::read(&all)
            .ok_or_else(|| refusal(&list, "it is no list of modules"))?;
        let modules =
            entries.into_iter().map(|entry| Module::read(path, &Config::new(&list, entry.clone())));
        let mut modules = modules.collect::<Result<Vec<_>>>()?;
        if modules.first().is_none_or(|first| first.kind != "Transformer") {
            let first = modules.first().map_or("missing", |first| &first.kind);
            return Err(refusal(
                &list,
                format_args!("its first module is {first}; Tannin needs a Transformer"),
            ));
        }
        let transformer = modules.remove(0).folder;
        let own = transformer_settings(&transformer)?;
        let this = Self {
            transformer,
            modules: Some(modules),
            settings: Config::read_or_empty(&path.join(SETTINGS))?,
            max_length: own.optional("max_seq_length")?,
            lowercase: own.or("do_lower_case", false)?,
            list: Some(all),
        };
        match this.prompt(None)? {
            Some(_) => Ok(this),
            None => {
                Err(this.settings.unsupported("default_prompt_name", "it is not among the prompts"))
            }
        }
    }

    /// The prompt of that name, or with no name the default one, which may be empty.
    pub fn prompt(&self, name: Option<&str>) -> Result<Option<&str>> {
        let Some(name) = name.or(self.settings.optional("default_prompt_name")?) else {
            return Ok(Some(""));
        };
        let own = self.prompts()?.and_then(|prompts| prompts.get(name)?.as_str());
        // sentence-transformers gives every model these two.
        Ok(own.or(matches!(name, "query" | "document").then_some("")))
    }

    pub fn prompts(&self) -> Result<Option<&Map<String, Value>>> {
        self.settings.optional("prompts")
    }

    /// The files that say all this, for a folder that has the transformer at its top.
    pub fn files(&self, folder: &Path) -> Result<Files> {
        let (Some(modules), Some(mut list)) = (&self.modules, self.list.clone()) else {
            return Ok(Files::default());
        };
        list[0]["path"] = "".into();
        let own = modules.iter().filter(|module| module.folder != folder).flat_map(|module| {
            ["config.json", "model.safetensors"].map(|name| (module.folder.join(name), folder))
        });
        let settings = settings_files(&self.transformer).map(|path| (path, &*self.transformer));
        let mut files = vec![(MODULES.into(), format!("{list:#}\n").into_bytes())];
        for (path, top) in own.chain(settings).chain([(folder.join(SETTINGS), folder)]) {
            if path.is_file() {
                let bytes = fs::read(&path).map_err(|reason| failure("read", &path, reason))?;
                files.push((path.strip_prefix(top).expect("it was joined").into(), bytes));
            }
        }
        Ok(Files(files))
    }
}

/// Paths within a model's folder, and their bytes.
#[derive(Default)]
pub(crate) struct Files(Vec<(PathBuf, Vec<u8>)>);

impl Files {
    /// Writes them, and removes the settings of any model that was in the folder before.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let earlier = [MODULES, SETTINGS]
            .map(|name| folder.join(name))
            .into_iter()
            .chain(settings_files(folder));
        for path in earlier.filter(|path| {
            path.exists() && !self.0.iter().any(|(own, _)| folder.join(own) == *path)
        }) {
            fs::remove_file(&path).map_err(|reason| failure("remove", &path, reason))?;
        }
        self.0.iter().try_for_each(|(path, bytes)| {
            let path = folder.join(path);
            create_folder(path.parent().unwrap_or(folder)).and_then(|()| replace_file(&path, bytes))
        })
    }
}

impl Module {
    pub fn unsupported(&self) -> Error {
        let order =
            "Tannin runs a Transformer, a Pooling, and then any Dense, LayerNorm and Normalize";
        refusal(&self.folder, format_args!("a module {} is not supported here; {order}", self.kind))
    }

    fn read(model: &Path, entry: &Config) -> Result<Self> {
        let (class, path): (&str, &str) = (entry.get("type")?, entry.or("path", "")?);
        if !class.starts_with("sentence_transformers.") {
            return Err(entry.unsupported("type", "Tannin runs no model's own code"));
        } else if !Path::new(path)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(entry.unsupported("path", "a module must be inside its model's folder"));
        }
        let (kind, folder) =
            (class.rsplit('.').next().unwrap_or_default().into(), model.join(path));
        // At the top, config.json is the transformer's.
        let config = match path.is_empty() {
            true => Config::new(model, Map::new()),
            false => Config::read_or_empty(&folder.join("config.json"))?,
        };
        Ok(Self { kind, config, folder })
    }
}

fn settings_files(transformer: &Path) -> [PathBuf; 5] {
    FAMILIES.map(|family| transformer.join(format!("sentence_{family}_config.json")))
}

fn transformer_settings(folder: &Path) -> Result<Config> {
    let found = settings_files(folder).iter().find_map(|path| Config::read(path).transpose());
    let own = found.transpose()?.unwrap_or_default();
    own.only(&[
        "max_seq_length",
        "do_lower_case",
        "transformer_task",
        "modality_config",
        "module_output_name",
        "unpad_inputs",
    ])?;
    let output = match own.or("transformer_task", "feature-extraction")? {
        "feature-extraction" => "last_hidden_state",
        "sequence-classification" => "logits",
        _ => {
            return Err(
                own.unsupported("transformer_task", "Tannin extracts features, or classifies")
            );
        }
    };
    own.expect(
        "modality_config",
        json!({ "text": { "method": "forward", "method_output_name": output } }),
    )?;
    Ok(own)
}
