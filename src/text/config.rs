//! Settings from a JSON file, with errors that name the file and the key.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::{invalid, read_json};
use crate::{Error, Result};

/// More than any model has, and few enough to refuse a damaged file quickly.
const MAX_LAYERS: usize = 1024;

#[derive(Debug, Clone, Default)]
pub(crate) struct Config {
    path: PathBuf,
    pub values: Map<String, Value>,
}

/// A type that a setting can have.
pub(crate) trait Setting<'a>: Sized {
    const KIND: &'static str;

    fn read(value: &'a Value) -> Option<Self>;
}

macro_rules! settings {
    ($($type:ty, $kind:literal, $read:expr;)*) => {$(
        impl<'a> Setting<'a> for $type {
            const KIND: &'static str = $kind;

            fn read(value: &'a Value) -> Option<Self> {
                ($read as fn(&'a Value) -> Option<Self>)(value)
            }
        }
    )*};
}

settings! {
    bool, "true or false", Value::as_bool;
    usize, "a whole number below 2^31", |value| i32::try_from(value.as_u64()?).ok().map(|n| n as usize);
    f32, "a number", |value| value.as_f64().map(|number| number as f32);
    f64, "a number", Value::as_f64;
    &'a str, "a string", Value::as_str;
    &'a Map<String, Value>, "an object", Value::as_object;
}

impl<'a, T: Setting<'a>> Setting<'a> for Vec<T> {
    const KIND: &'static str = "a list of the usual kind";

    /// One value stands for a list of it.
    fn read(value: &'a Value) -> Option<Self> {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), |all| all)
            .iter()
            .map(T::read)
            .collect()
    }
}

/// The error for a model's file that Tannin cannot use.
pub(crate) fn refusal(path: &Path, reason: impl Display) -> Error {
    invalid(format!("{}: {reason}", path.display()))
}

impl Config {
    pub fn new(path: &Path, values: Map<String, Value>) -> Self {
        Self { path: path.into(), values }
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        match read_json(path)? {
            Some(Value::Object(values)) => Ok(Some(Self::new(path, values))),
            Some(_) => {
                Err(invalid(format!("{} is not a JSON object; download it again", path.display())))
            }
            None => Ok(None),
        }
    }

    pub fn read_or_empty(path: &Path) -> Result<Self> {
        Ok(Self::read(path)?.unwrap_or_else(|| Self::new(path, Map::new())))
    }

    pub fn refusal(&self, reason: impl Display) -> Error {
        refusal(&self.path, reason)
    }

    /// The error for a setting whose value would change the result in a way that Tannin lacks.
    pub fn unsupported(&self, key: &str, supported: impl Display) -> Error {
        let value = self.values.get(key).unwrap_or(&Value::Null);
        self.refusal(format_args!(
            "{key} is {value:.80}, which is not supported; {supported}",
            value = value.to_string()
        ))
    }

    /// `None` if it is absent or null.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    /// The [`value`](Self::value), which must be of this type.
    pub fn optional<'a, T: Setting<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let read = |value| {
            T::read(value)
                .ok_or_else(|| self.unsupported(key, format_args!("it should be {}", T::KIND)))
        };
        self.value(key).map(read).transpose()
    }

    pub fn get<'a, T: Setting<'a>>(&'a self, key: &str) -> Result<T> {
        self.optional(key)?
            .ok_or_else(|| self.refusal(format_args!("it has no setting named {key}")))
    }

    pub fn or<'a, T: Setting<'a>>(&'a self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    /// The settings in an object, or none.
    pub fn section(&self, key: &str) -> Result<Self> {
        Ok(Self::new(&self.path, self.optional::<&Map<_, _>>(key)?.cloned().unwrap_or_default()))
    }

    /// A number of layers.
    pub fn layers(&self, key: &str) -> Result<usize> {
        let count = self.get(key)?;
        let limit = || self.unsupported(key, format_args!("the limit is {MAX_LAYERS}"));
        (count <= MAX_LAYERS).then_some(count).ok_or_else(limit)
    }

    /// Refuses any value but the one that Tannin implements.
    pub fn expect(&self, key: &str, only: impl Into<Value>) -> Result<()> {
        let only = only.into();
        match self.values.get(key) {
            // Python writes a whole float with its point, or without.
            Some(value)
                if !value.is_null()
                    && *value != only
                    && value.as_f64().is_none_or(|own| Some(own) != only.as_f64()) =>
            {
                Err(self.unsupported(key, format_args!("Tannin runs it only with {only}")))
            }
            _ => Ok(()),
        }
    }

    /// Refuses any setting that is not `known`, unless it is empty.
    pub fn only(&self, known: &[&str]) -> Result<()> {
        let is_set =
            |value: &Value| !value.is_null() && value.as_object().is_none_or(|all| !all.is_empty());
        match self
            .values
            .iter()
            .find(|(key, value)| !known.contains(&key.as_str()) && is_set(value))
        {
            Some((key, _)) => Err(self.unsupported(key, "it could change the result")),
            None => Ok(()),
        }
    }
}
