//! A file that is open for reading.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::contents::Contents;
use super::sniff::{self, Kind};
use super::{
    Format, Header, Metadata, TensorInfo, check_room, damaged, exhausted, gguf, index, npy,
    safetensors,
};
use crate::backend::memory::{Array, Mapping};
use crate::error::{Result, ensure, error};
use crate::process::interrupt;

/// A safetensors, GGUF or npy file, or the shards that a safetensors index lists.
///
/// Opening reads and checks the header alone, and [`get`](Self::get) reads a tensor into memory of
/// its own. The file may meanwhile be removed or replaced. If it is written in place, `get` fails.
pub struct TensorFile {
    contents: Arc<Contents>,
    format: Format,
    header: Header,
    positions: HashMap<String, usize>,
    key_positions: HashMap<String, usize>,
}

impl TensorFile {
    /// Opens a file, and tells its format by its content.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Contents::open(path).and_then(Self::read).map_err(|error| error.within(path.display()))
    }

    /// Opens a GGUF file that can then be [mapped](Self::map).
    pub(crate) fn open_gguf(path: &Path) -> Result<Self> {
        let opened = Contents::open_mappable(path).and_then(Self::read).and_then(|file| {
            let format = file.format;
            ensure!(format == Format::Gguf, Format, "its format is {format}; give a GGUF file");
            Ok(file)
        });
        opened.map_err(|error| error.within(path.display()))
    }

    pub(crate) fn map(&self) -> Result<Mapping> {
        self.contents.map().map_err(|error| error.within(self.contents.path.display()))
    }

    /// The file's size in bytes.
    pub(crate) fn size(&self) -> usize {
        self.contents.size()
    }

    fn read(contents: Arc<Contents>) -> Result<Self> {
        let (format, header) = contents.read(|file| {
            Ok(match sniff::kind(file)? {
                Kind::Safetensors => (Format::Safetensors, safetensors::read(file, &contents)?),
                Kind::Json => (Format::Safetensors, index::read(file, &contents.path)?),
                Kind::Gguf => (Format::Gguf, gguf::read(file, &contents)?),
                Kind::Npy => (Format::Npy, npy::read(file, &contents)?),
            })
        })?;
        let key_positions = by_name("keys", header.metadata.iter().map(|(key, _)| key.as_str()))?;
        let positions = by_name("tensors", header.tensors.iter().map(TensorInfo::name))?;
        Ok(Self { contents, format, header, positions, key_positions })
    }

    /// The format that the content showed.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Every tensor, in the order of the header.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.header.tensors
    }

    /// The names of the [`tensors`](Self::tensors).
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.tensors().iter().map(TensorInfo::name)
    }

    /// The tensor of that name, if there is one.
    pub fn info(&self, name: &str) -> Option<&TensorInfo> {
        self.position(name).map(|position| &self.tensors()[position])
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// A new array with a tensor's value. It may outlive this, and no write to it reaches the file.
    ///
    /// float64 becomes float32, and bool and the other integers become int32; a value that does not
    /// fit is an error. Other types stay as they are.
    pub fn get(&self, name: &str) -> Result<Array> {
        let (ty, pages) = self.require(name)?.read()?;
        Ok(Array::over(ty, pages))
    }

    /// The keys and their values, in the order of the header.
    pub fn metadata(&self) -> &[(String, Metadata)] {
        &self.header.metadata
    }

    /// The value of one key of the [`metadata`](Self::metadata), if there is one.
    pub fn metadata_value(&self, key: &str) -> Option<&Metadata> {
        self.key_position(key).map(|position| &self.metadata()[position].1)
    }

    pub(crate) fn key_position(&self, key: &str) -> Option<usize> {
        self.key_positions.get(key).copied()
    }

    pub(crate) fn require(&self, name: &str) -> Result<&TensorInfo> {
        self.info(name).ok_or_else(|| {
            let near = self.names().find(|own| own.ends_with(name) || name.ends_with(own));
            let hint = match near.or_else(|| self.names().next()) {
                Some(own) => format!("it has {}, such as {own:?}", self.tensors().len()),
                None => "it has none".into(),
            };
            let path = self.contents.path.display();
            error!(Argument, "{path}: no tensor is named {name:?}; {hint}")
        })
    }
}

/// The position of each of `names`, which must differ.
fn by_name<'a>(
    what: &str,
    names: impl ExactSizeIterator<Item = &'a str>,
) -> Result<HashMap<String, usize>> {
    let mut positions = HashMap::new();
    check_room(3 * names.len() * size_of::<(String, usize)>())?;
    positions.try_reserve(names.len()).map_err(exhausted)?;
    for (position, name) in names.enumerate() {
        interrupt::check().and_then(|()| check_room(name.len()))?;
        if positions.insert(name.into(), position).is_some() {
            return Err(damaged(format_args!("two {what} are named {name:?}")));
        }
    }
    Ok(positions)
}

impl fmt::Debug for TensorFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, count) = (&self.contents.path, self.tensors().len());
        write!(f, "TensorFile({path:?}, {}, {count} tensors)", self.format)
    }
}
