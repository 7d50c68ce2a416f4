//! A model's settings and tensors under transformers' names, from a folder or a GGUF file.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::gguf;
use super::loader::transform;
use crate::text::config::{Config, refusal};
use crate::{Array, DType, Error, ErrorKind, Format, Result, TensorFile, TensorInfo};

pub(crate) struct Pretrained {
    pub path: PathBuf,
    pub config: Config,
    pub tensors: Tensors,
    pub is_gguf: bool,
}

/// Tensors that are still in their files.
pub(crate) struct Tensors {
    path: PathBuf,
    files: Vec<TensorFile>,
    /// By the name that it is asked for: its file, and its place there.
    places: BTreeMap<String, (usize, usize)>,
}

impl Pretrained {
    pub fn open(path: &Path) -> Result<Self> {
        if is_hub_name(path) {
            let cure =
                "only Ruby downloads a model by its name, so download it and give its folder";
            let message = format!("{}: no such file or folder; {cure}", path.display());
            return Err(Error::new(ErrorKind::Io, message));
        } else if !path.is_dir() {
            let partial = |what| {
                refusal(
                    path,
                    format_args!("it holds only {what}; give the model's folder, or a GGUF file"),
                )
            };
            if path.ends_with("config.json") && path.is_file() {
                return Err(partial("settings"));
            }
            let file = TensorFile::open(path)?;
            if file.format() != Format::Gguf {
                return Err(partial("weights"));
            }
            let (config, tensors) = gguf::open(path, file)?;
            return Ok(Self { path: path.into(), config, tensors, is_gguf: true });
        }
        let config = Config::read(&path.join("config.json"))?.ok_or_else(|| {
            missing(path, "config.json; give a folder that transformers saved, or a GGUF file")
        })?;
        if config.value("quantization_config").is_some() {
            let advice = "load the float model with the quantize option, or a GGUF file";
            return Err(config.unsupported("quantization_config", advice));
        }
        Ok(Self { path: path.into(), config, tensors: Tensors::in_folder(path)?, is_gguf: false })
    }
}

/// Whether `path` is like `owner/model`, and there is no folder `owner`.
fn is_hub_name(path: &Path) -> bool {
    let parts = Vec::from_iter(path.components());
    matches!(parts[..], [Component::Normal(owner), Component::Normal(_)] if !Path::new(owner).exists())
}

/// The error for a folder that lacks a file.
pub(crate) fn missing(folder: &Path, what: &str) -> Error {
    Error::new(ErrorKind::Io, format!("{} has no {what}", folder.display()))
}

pub(super) fn failure(action: &str, path: &Path, reason: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot {action} {}: {reason}", path.display()))
}

pub(super) fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).map_err(|reason| failure("create", path, reason))
}

impl Tensors {
    pub fn new(path: &Path, files: Vec<TensorFile>) -> Result<Self> {
        let mut places = BTreeMap::new();
        for (index, file) in files.iter().enumerate() {
            for (place, name) in file.names().enumerate() {
                if places.insert(name.to_owned(), (index, place)).is_some() {
                    return Err(refusal(path, format_args!("two tensors are named {name}")));
                }
            }
        }
        Ok(Self { path: path.into(), files, places })
    }

    pub fn in_folder(folder: &Path) -> Result<Self> {
        let paths =
            ["model.safetensors", "model.safetensors.index.json"].map(|name| folder.join(name));
        let Some(path) = paths.iter().find(|path| path.symlink_metadata().is_ok()) else {
            let what =
                "model.safetensors, and Tannin opens no pickle; save the model as safetensors";
            return Err(missing(folder, what));
        };
        Self::new(path, vec![TensorFile::open(path)?])
    }

    /// Gives each tensor the name that `rename` makes of its own.
    pub fn rename(&mut self, rename: impl Fn(&str) -> String) -> Result<()> {
        for (old, place) in std::mem::take(&mut self.places) {
            if let Some(other) = self.places.insert(rename(&old), place) {
                let other = self.at(other).name();
                return Err(
                    self.refusal(format_args!("{old} and {other} are the same weight; keep one"))
                );
            }
        }
        Ok(())
    }

    /// Forgets the tensors whose names are `unwanted`.
    pub fn discard(&mut self, unwanted: impl Fn(&str) -> bool) {
        self.places.retain(|name, _| !unwanted(name));
    }

    pub fn info(&self, name: &str) -> Option<&TensorInfo> {
        self.places.get(name).map(|&place| self.at(place))
    }

    pub fn has_quantized(&self) -> bool {
        self.places.values().any(|&place| self.at(place).dtype().is_some_and(DType::is_quantized))
    }

    /// [`read`](Self::read)s a weight, and forgets it.
    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Array> {
        self.read(name, shape).inspect(|_| _ = self.places.remove(name))
    }

    /// A weight, which must have this shape.
    pub fn read(&self, name: &str, shape: &[usize]) -> Result<Array> {
        let Some(&(file, place)) = self.places.get(name) else {
            return Err(self.refusal(format_args!("it has no tensor named {name}")));
        };
        let info = self.at((file, place));
        let (own, stored) = (info.name(), info.stored_type());
        if info.dtype().is_none_or(|dtype| matches!(dtype, DType::I32 | DType::Bool)) {
            return Err(self.refusal(format_args!(
                "{own} is stored as {stored}, which is not supported; give the model with float \
                 weights, or a GGUF file in {}",
                DType::ALL.map(DType::name).into_iter().skip(3).collect::<Vec<_>>().join(", ")
            )));
        } else if shape.len() == 2 && shape.split_first() == Some((&1, info.shape())) {
            // llama.cpp's quantizer writes a matrix of one row as a vector.
            return transform(self.files[file].get(own)?, |row| row.unsqueeze(0));
        } else if info.shape() != shape {
            return Err(self.refusal(format_args!(
                "{own} has shape {:?}, and the settings call for {shape:?}; check that they are \
                 this model's",
                info.shape()
            )));
        }
        self.files[file].get(own)
    }

    /// Refuses a tensor that nothing has taken, since the model would be wrong without it.
    pub fn check_all_taken(&self) -> Result<()> {
        self.places.values().next().map_or(Ok(()), |&place| {
            let name = self.at(place).name();
            Err(self.refusal(format_args!(
                "it has the tensor {name}, which its architecture does not use here; the results \
                 would be wrong without it"
            )))
        })
    }

    pub fn refusal(&self, reason: impl std::fmt::Display) -> Error {
        refusal(&self.path, reason)
    }

    fn at(&self, (file, place): (usize, usize)) -> &TensorInfo {
        &self.files[file].tensors()[place]
    }
}
