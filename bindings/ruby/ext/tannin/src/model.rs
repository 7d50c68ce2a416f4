//! The core's trainable encoder, behind `Tannin::Model`.

use std::sync::Arc;

use magnus::prelude::*;
use magnus::{RArray, RClass, RModule, Ruby, Value};
use tannin::models::{self, ModelInputs};
use tannin::nn::Graph;
use tannin::{ErrorKind, Generator, Session};

use crate::argument::{Argument, must_be};
use crate::entry::{define_class, function, method};
use crate::error::Result;
use crate::tensor::{Tensor, arrays};
use crate::tokenizer::{Tokenizer, read_each, read_text};
use crate::{file, pipeline, vm};

/// The collector knows of its weights through their Parameters.
#[derive(Clone)]
#[magnus::wrap(class = "Tannin::Native::Model", free_immediately, wb_protected)]
pub struct Model(Arc<models::Model>);

impl Argument for Model {
    fn read(name: &str, value: Value) -> Result<Self> {
        <&Self>::try_convert(value)
            .cloned()
            .or_else(|_| must_be(ErrorKind::Argument, name, "a model", value))
    }
}

impl Model {
    fn new(
        ruby: &Ruby,
        path: Value,
        device: Value,
        quantize: Value,
        labels: Option<RArray>,
        seed: u64,
    ) -> Result<Self> {
        let (path, options) = (file::path(path)?, pipeline::options(device, quantize)?);
        let labels = labels.map(|labels| read_each(ruby, labels, read_text)).transpose()?;
        let core = vm::detachably(ruby, move || match labels {
            Some(labels) => models::Model::with_labels(path, &options, &labels, seed),
            None => models::Model::from_pretrained(path, &options),
        })?;
        Ok(Self(Arc::new(core)))
    }

    fn names(&self) -> Vec<String> {
        self.0.parameters().iter().map(|(name, _)| name.clone()).collect()
    }

    fn parameters(ruby: &Ruby, this: &Self, class: RClass) -> RArray {
        let all = this.0.parameters().iter().map(|(_, array)| array.clone()).collect();
        ruby.ary_from_iter(
            Tensor::many(ruby, all).into_iter().map(|own| ruby.obj_wrap_as(own, class)),
        )
    }

    fn labels(&self) -> Vec<String> {
        self.0.labels().to_vec()
    }

    fn max_length(&self) -> Result<usize> {
        Ok(self.0.max_length()?)
    }

    fn tokenizer(ruby: &Ruby, this: &Self) -> Tokenizer {
        Tokenizer::new(ruby, this.0.tokenizer().clone())
    }

    fn save(ruby: &Ruby, this: &Self, weights: RArray, folder: Value) -> Result<()> {
        let (core, weights, folder) = (&this.0, arrays(weights)?, file::path(folder)?);
        vm::interruptibly(ruby, || core.save_with(&Vec::from_iter(&weights), folder))
    }

    /// Adds the model to a trace's session.
    pub fn forward(
        &self,
        session: &mut Session,
        weights: &[tannin::Tensor],
        (ids, mask, types): (tannin::Tensor, Option<tannin::Tensor>, Option<tannin::Tensor>),
        dropout: Option<Generator>,
    ) -> tannin::Result<tannin::Tensor> {
        let graph = Graph::new(session);
        let [attention_mask, token_type_ids] =
            [mask, types].map(|own| own.map(|own| graph.lift(own)));
        let inputs = ModelInputs { input_ids: graph.lift(ids), attention_mask, token_type_ids };
        self.0.forward_with(weights, inputs, dropout.as_ref()).tensor()
    }
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    let class = define_class::<Model>(ruby, native, "Model")?;
    class.define_singleton_method("new", function!(Model::new, 5))?;
    class.define_method("names", method!(Model::names, 0))?;
    class.define_method("parameters", method!(Model::parameters, 1))?;
    class.define_method("labels", method!(Model::labels, 0))?;
    class.define_method("max_length", method!(Model::max_length, 0))?;
    class.define_method("tokenizer", method!(Model::tokenizer, 0))?;
    class.define_method("save", method!(Model::save, 2))
}
