//! All that a run needs to go on, in one safetensors file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::order::Identity;
use super::{Generator, Optimizer};
use crate::backend::memory::{Array, multi_lock};
use crate::error::{Result, ensure, error};
use crate::formats::{self, Format, SaveOptions, TensorFile};
use crate::process::Reservation;
use crate::tensor::TensorType;

/// Begins every name and key that is the format's own.
const RESERVED: &str = "tannin.";
const VERSION_KEY: &str = "tannin.checkpoint";
const VERSION: u32 = 3;
/// The key of the optimizer's rule, and what the names of its state begin with.
const OPTIMIZER: &str = "tannin.optimizer";
/// The key of the names of the optimizer's weights, as a JSON list.
const TRAINED: &str = "tannin.optimizer.weights";
/// The key of the sizes of its groups, as a JSON list, if it has several.
const GROUPS: &str = "tannin.optimizer.groups";
const STEP: &str = "tannin.optimizer.step";
const WEIGHT_STEPS: &str = "tannin.optimizer.weight_steps";
const REACHED: &str = "tannin.optimizer.reached";
const GRADIENTS: &str = "tannin.optimizer.gradients";
const GENERATOR: &str = "tannin.generator";
/// What the names of the run's other state begin with.
const STATE: &str = "tannin.state.";

/// The arrays that make up a run, to save together and to load into again. A run that is resumed
/// with the same settings goes on bit for bit.
///
/// The file is safetensors. Weights have their own names, the optimizer's
/// [state](Optimizer::state) is under `tannin.optimizer.`, and the generator's is `tannin.generator`.
/// The metadata gives the format's version as `tannin.checkpoint`.
#[derive(Debug, Clone, Default)]
pub struct Checkpoint {
    weights: Vec<(String, Array)>,
    optimizer: Option<Optimizer>,
    trained: Option<Vec<String>>,
    generator: Option<Generator>,
    state: Vec<(String, Array)>,
}

impl Checkpoint {
    /// One with nothing in it yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a weight: the array itself, not its present value.
    pub fn weight(mut self, name: impl Into<String>, array: &Array) -> Self {
        self.weights.push((name.into(), array.clone()));
        self
    }

    /// Sets the optimizer.
    pub fn optimizer<'a>(self, optimizer: impl Into<Option<&'a Optimizer>>) -> Self {
        Self { optimizer: optimizer.into().cloned(), ..self }
    }

    /// Names the optimizer's weights, in its order. Its state goes by that order, so a file that
    /// was saved with another is refused. Without this, the weights are known by their arrays, or
    /// by their [names](crate::Session::set_name) in the session that trains them.
    pub fn trained(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { trained: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets the generator.
    pub fn generator<'a>(self, generator: impl Into<Option<&'a Generator>>) -> Self {
        Self { generator: generator.into().cloned(), ..self }
    }

    /// Adds an array that the run needs and the model does not, such as a scheduler's count or the
    /// position in the data. Its name in the file is `tannin.state.OWNER.NAME`.
    pub fn state(mut self, owner: &str, name: &str, array: &Array) -> Self {
        self.state.push((format!("{STATE}{owner}.{name}"), array.clone()));
        self
    }

    /// Writes the values as they are at one moment, between two steps, with the caller's own
    /// `metadata`. If that fails, or the process dies, a file that was at `path` is still whole.
    pub fn save(&self, path: impl AsRef<Path>, metadata: &[(&str, &str)]) -> Result<()> {
        let _memory = self.reserve()?;
        let arrays = self.arrays()?;
        metadata.iter().try_for_each(|(key, _)| check_unreserved(key))?;
        let version = VERSION.to_string();
        let rule = self.optimizer.as_ref().map(|optimizer| (OPTIMIZER, optimizer.rule().name()));
        let order = self.order()?.map(|names| serde_json::Value::from(names).to_string());
        let order = order.as_deref().map(|names| (TRAINED, names));
        let groups = self.groups();
        let groups = groups.as_deref().map(|sizes| (GROUPS, sizes));
        let own = [Some((VERSION_KEY, &*version)), rule, order, groups].into_iter().flatten();
        let keys = own.chain(metadata.iter().copied());
        let options = SaveOptions::default().format(Format::Safetensors);
        let options = keys.fold(options, |options, (key, value)| options.metadata(key, value));

        let values = multi_lock::snapshots(&Vec::from_iter(arrays.iter().map(|own| &own.1)))?;
        let tensors = Vec::from_iter(arrays.iter().map(|own| own.0.as_str()).zip(&values));
        formats::save(path, &tensors, &options)
    }

    /// Overwrites all the arrays from a file, or else none, and returns the caller's metadata.
    ///
    /// The file must have exactly these weights. Its optimizer and its generator are passed over
    /// if none is set here, and its [state](Self::state) goes with its optimizer. The learning rates
    /// are restored; the optimizer's other settings are not.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Vec<(String, String)>> {
        let _memory = self.reserve()?;
        let file = TensorFile::open(&path)?;
        let restored = self.check_format(&file).and_then(|version| {
            let order = self.check_state(&file).and_then(|()| self.check_order(&file))?;
            self.restore(&file, version)?;
            self.optimizer.iter().try_for_each(|own| own.order.set_if_unknown(order.clone()))
        });
        restored.map_err(|error| error.within(path.as_ref().display()))?;
        let own = file.metadata().iter().filter(|(key, _)| !key.starts_with(RESERVED));
        Ok(own.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect())
    }

    /// Reserves the memory that it takes to list, or to clone, all that is in it.
    pub(crate) fn reserve(&self) -> Result<Reservation> {
        let state = |own: &Optimizer| own.parameters.iter().map(|it| 1 + it.slots.len()).sum();
        let count =
            self.weights.len() + self.state.len() + self.optimizer.as_ref().map_or(0, state);
        Reservation::for_items(count, "for the checkpoint")
    }

    fn arrays(&self) -> Result<Vec<(String, Array)>> {
        self.weights.iter().try_for_each(|(name, _)| check_unreserved(name))?;
        let state = self.optimizer.iter().flat_map(Optimizer::state);
        let state = state.map(|(name, array)| (format!("{OPTIMIZER}.{name}"), array));
        let random = self.generator.iter().map(|own| (GENERATOR.into(), own.state().clone()));
        Ok(self.weights.iter().chain(&self.state).cloned().chain(state).chain(random).collect())
    }

    fn weight_names(&self) -> BTreeSet<&str> {
        self.weights.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The sizes of the optimizer's groups as JSON, if it has several.
    fn groups(&self) -> Option<String> {
        let sizes = self.optimizer.as_ref()?.group_sizes();
        (sizes.len() > 1).then(|| serde_json::Value::from(sizes).to_string())
    }

    /// The names of the optimizer's weights, if any is known. One that is not known is empty.
    fn order(&self) -> Result<Option<Vec<String>>> {
        let Some(optimizer) = &self.optimizer else { return Ok(None) };
        let (known, listed) = (optimizer.order.get()?, self.weight_names());
        if let Some(mut names) = self.trained.clone() {
            // A weight that is saved elsewhere may have a name all the same.
            for (name, own) in names.iter_mut().zip(known) {
                if name.is_empty() && !listed.contains(&*own.name) {
                    *name = own.name;
                }
            }
            return Ok(Some(names));
        }
        // An array with several names goes by the same one, in whatever order they were added.
        let named = self.weights.iter().map(|(name, array)| (array.buffer.id(), name));
        let by_storage: BTreeMap<_, _> = named.collect::<BTreeSet<_>>().into_iter().collect();
        let name = |own: Identity| match own.array.and_then(|id| by_storage.get(&id)) {
            Some(&name) => name.clone(),
            None => own.name,
        };
        let names: Vec<_> = known.into_iter().map(name).collect();
        Ok(names.iter().any(|name| !name.is_empty()).then_some(names))
    }

    /// Returns the file's version.
    fn check_format(&self, file: &TensorFile) -> Result<u32> {
        let version = text(file, VERSION_KEY).ok_or_else(|| {
            error!(Format, "this holds tensors, but is no checkpoint; load it as a plain file")
        })?;
        let known = version.parse().ok().filter(|version| (1..=VERSION).contains(version));
        let known = known.ok_or_else(|| {
            error!(
                Format,
                "this checkpoint has version {version:?}, and only 1 to {VERSION} are known; \
                 upgrade Tannin"
            )
        })?;
        let saved = text(file, OPTIMIZER).unwrap_or("no optimizer");
        if let Some(rule) = self.optimizer.as_ref().map(|optimizer| optimizer.rule().name()) {
            ensure!(saved == rule, Argument, "it has {saved}, not {rule}; load the weights alone");
            let groups = self.groups();
            let [saved, own] = [text(file, GROUPS), groups.as_deref()]
                .map(|sizes| sizes.map_or("one group".into(), |it| format!("groups of {it:.300}")));
            ensure!(
                text(file, GROUPS) == groups.as_deref(),
                Argument,
                "its optimizer has {saved}, and this one {own}; give it the same parameter groups"
            );
        }
        Ok(known)
    }

    /// A run that went on without its scheduler, or from another position in its data, would differ
    /// with no sign of it.
    fn check_state(&self, file: &TensorFile) -> Result<()> {
        let saved: BTreeSet<_> = file.names().filter_map(state_owner).collect();
        let own: BTreeSet<_> = self.state.iter().filter_map(|own| state_owner(&own.0)).collect();
        if let Some(owner) = own.difference(&saved).next() {
            return Err(error!(Argument, "it was saved with no {owner}; load it without one"));
        }
        match saved.difference(&own).next().filter(|_| self.optimizer.is_some()) {
            Some(owner) => Err(error!(
                Argument,
                "it was saved with a {owner}, and this run has none; \
                 add one before loading, or load the weights alone"
            )),
            None => Ok(()),
        }
    }

    /// Returns the weights that the file's optimizer trained, if it says.
    fn check_order(&self, file: &TensorFile) -> Result<Vec<Identity>> {
        let (Some(json), Some(_)) = (text(file, TRAINED), &self.optimizer) else {
            return Ok(Vec::new());
        };
        let saved: Vec<String> = serde_json::from_str(json).map_err(|_| {
            error!(Format, "its {TRAINED} is no list of names; load the weights alone")
        })?;
        if let Some(mut own) = self.order()? {
            let (listed, all) = (self.weight_names(), BTreeSet::from_iter(&saved));
            let in_file = |name: &str| file.info(name).is_some();
            // A weight that is not listed here is not the file's of that name.
            own.iter_mut()
                .filter(|own| in_file(own) && !listed.contains(own.as_str()))
                .for_each(String::clear);
            let fits = |(saved, own): (&String, &String)| match own.as_str() {
                _ if saved == own => true,
                "" => self.trained.is_none() || !in_file(saved),
                // A weight that is saved elsewhere may have been renamed, but may not have moved.
                _ => !in_file(saved) && !listed.contains(&**own) && !all.contains(own),
            };
            ensure!(
                saved.len() == own.len() && saved.iter().zip(&own).all(fits),
                Argument,
                "its optimizer trained {json:.300}, and this one trains {:.300}; \
                 give it the same weights in the same order",
                serde_json::Value::from(own).to_string()
            );
        }
        let arrays: BTreeMap<_, _> = self.weights.iter().map(|(name, own)| (name, own)).collect();
        Ok(saved.iter().map(|name| Identity::new(name, arrays.get(name).copied())).collect())
    }

    fn restore(&self, file: &TensorFile, version: u32) -> Result<()> {
        // An optimizer has accumulated gradients only from when it first needs them.
        if let (Some(optimizer), Some(_)) = (&self.optimizer, file.info(GRADIENTS)) {
            optimizer.gradients()?;
        }
        let arrays = self.arrays()?;
        let known: BTreeSet<_> = arrays.iter().map(|(name, _)| name.as_str()).collect();
        let counts = |name: &str| match name.starts_with(OPTIMIZER) {
            true => self.optimizer.is_some(),
            false => !name.starts_with(RESERVED),
        };
        if let Some(name) = file.names().find(|name| counts(name) && !known.contains(name)) {
            return Err(error!(Argument, "{name:?} has no place to go; load into what was saved"));
        }

        let values = arrays.iter().map(|(name, array)| {
            let ty = array.ty();
            let value = match file.info(name) {
                Some(_) => file.get(name)?,
                None => implied(file, version, name, ty)?,
            };
            value.ty().check_is(ty).map_err(|error| error.within(format_args!("{name:?}")))?;
            Ok((array, value.bytes()?))
        });
        multi_lock::assign(&values.collect::<Result<Vec<_>>>()?)
    }
}

fn text<'a>(file: &'a TensorFile, key: &str) -> Option<&'a str> {
    file.metadata_value(key).and_then(|value| value.as_str())
}

fn state_owner(name: &str) -> Option<&str> {
    name.strip_prefix(STATE)?.split('.').next()
}

/// The value of a tensor that the file does not hold, if it need not.
fn implied(file: &TensorFile, version: u32, name: &str, ty: TensorType) -> Result<Array> {
    match (name, version) {
        (GRADIENTS | REACHED, _) if file.info(GRADIENTS).is_none() => {
            Array::zeros(ty.dtype, &ty.shape)
        }
        // Version 1 has one count for all the weights.
        (WEIGHT_STEPS, 1) => {
            let steps = file.get(STEP)?.to_vec::<i32>()?.first().copied().unwrap_or(0);
            Array::from_fn(&ty.shape, |_| steps)
        }
        // There, a step that is under way is to update every weight.
        (REACHED, 1) => {
            let is_under_way = file.get(GRADIENTS)?.bytes()?.numbers().any(|value| value != 0.0);
            Array::from_fn(&ty.shape, |_| f32::from(is_under_way))
        }
        _ => Err(error!(Argument, "it lacks {name:?}; load into what was saved")),
    }
}

pub(crate) fn check_unreserved(name: &str) -> Result<()> {
    ensure!(
        !name.starts_with(RESERVED),
        Argument,
        "names that begin with {RESERVED:?} are the checkpoint's own; rename {name:?}"
    );
    Ok(())
}
