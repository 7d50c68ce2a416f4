//! What a trainer keeps: `Native::Optimizer` and `Native::Generator`, and checkpoints of them.

use magnus::prelude::*;
use magnus::{DataTypeFunctions, RArray, RModule, Ruby, TypedData, Value};
use tannin::{
    Adam, AdamW, Checkpoint, ErrorKind, OptimizerRule, ParameterGroup, Reservation, RmsProp, Sgd,
    Shape,
};

use crate::argument::{Argument, must_be};
use crate::entry::{define_class, function, method};
use crate::error::Result;
use crate::tensor::Tensor;
use crate::vm::{self, Footprint};
use crate::{convert, file};

#[magnus::wrap(class = "Tannin::Native::Generator", free_immediately, wb_protected)]
pub struct Generator(pub tannin::Generator);

impl Generator {
    fn new(seed: Value) -> Result<Self> {
        Ok(Self(tannin::Generator::new(convert::count("seed", seed)? as u64)?))
    }

    fn reseed(ruby: &Ruby, this: &Self, seed: Value) -> Result<()> {
        let seed = convert::count("seed", seed)? as u64;
        vm::run(ruby, 0, || this.0.reseed(seed))
    }
}

impl Argument for tannin::Generator {
    fn read(_: &str, value: Value) -> Result<Self> {
        Ok(<&Generator>::try_convert(value)?.0.clone())
    }
}

#[magnus::wrap(class = "Tannin::Native::Rule", free_immediately, wb_protected)]
struct Rule(OptimizerRule);

impl Rule {
    fn sgd(momentum: Value, weight_decay: Value, nesterov: Value) -> Result<Self> {
        let rule = Sgd::default()
            .momentum(f64::read("momentum", momentum)?)
            .weight_decay(f64::read("weight_decay", weight_decay)?)
            .nesterov(bool::read("nesterov", nesterov)?);
        Ok(Self(rule.into()))
    }

    fn adamw(betas: Value, eps: Value, weight_decay: Value) -> Result<Self> {
        let ([first, second], eps, decay) = Self::adam_settings(betas, eps, weight_decay)?;
        Ok(Self(AdamW::default().betas(first, second).eps(eps).weight_decay(decay).into()))
    }

    fn adam(betas: Value, eps: Value, weight_decay: Value) -> Result<Self> {
        let ([first, second], eps, decay) = Self::adam_settings(betas, eps, weight_decay)?;
        Ok(Self(Adam::default().betas(first, second).eps(eps).weight_decay(decay).into()))
    }

    fn adam_settings(betas: Value, eps: Value, decay: Value) -> Result<([f64; 2], f64, f64)> {
        let [first, second] = Vec::read("betas", betas)?[..] else {
            return must_be(ErrorKind::Argument, "betas", "an Array of two numbers", betas);
        };
        Ok(([first, second], f64::read("eps", eps)?, f64::read("weight_decay", decay)?))
    }

    fn rmsprop(
        alpha: Value,
        eps: Value,
        weight_decay: Value,
        momentum: Value,
        centered: Value,
    ) -> Result<Self> {
        let rule = RmsProp::default()
            .alpha(f64::read("alpha", alpha)?)
            .eps(f64::read("eps", eps)?)
            .weight_decay(f64::read("weight_decay", weight_decay)?)
            .momentum(f64::read("momentum", momentum)?)
            .centered(bool::read("centered", centered)?);
        Ok(Self(rule.into()))
    }
}

#[derive(TypedData)]
#[magnus(class = "Tannin::Native::Optimizer", free_immediately, size, wb_protected)]
struct Optimizer {
    core: tannin::Optimizer,
    weights: usize,
    /// All but the gradients, which their own tensor counts.
    footprint: Footprint,
}

impl DataTypeFunctions for Optimizer {
    fn size(&self) -> usize {
        self.footprint.bytes()
    }
}

impl Argument for tannin::Optimizer {
    fn read(_: &str, value: Value) -> Result<Self> {
        <&Optimizer>::try_convert(value)?.cloned()
    }
}

impl Optimizer {
    /// Each of the `groups` is a rule, a rate and the shapes of its weights.
    fn new(ruby: &Ruby, groups: RArray, max_norm: Value, no_decay: Vec<usize>) -> Result<Self> {
        let groups = groups.into_iter().map(|group| {
            let (rule, lr, shapes) = <(&Rule, Value, Value)>::try_convert(group)?;
            Ok((rule.0, f64::read("lr", lr)?, Vec::<Shape>::read("shapes", shapes)?))
        });
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let weights = groups.iter().map(|(.., shapes)| shapes.len()).sum();
        let _memory = Reservation::for_items(weights, "for the optimizer")?;
        let groups: Vec<_> = groups
            .iter()
            .map(|(rule, lr, shapes)| ParameterGroup::new(*rule, *lr, shapes))
            .collect();
        let core = vm::run(ruby, vm::MIDDLING, || tannin::Optimizer::from_groups(&groups))?;
        let max_norm = Option::read("max_norm", max_norm)?;
        let core = max_norm.into_iter().try_fold(core, tannin::Optimizer::with_max_norm)?;
        let core = no_decay.into_iter().try_fold(core, tannin::Optimizer::without_decay)?;
        let footprint = Footprint::default();
        footprint.set(ruby, core.state().iter().map(|(_, array)| array.nbytes()).sum());
        Ok(Self { core, weights, footprint })
    }

    fn reserve(&self) -> Result<Reservation> {
        Ok(Reservation::for_items(self.weights, "for the optimizer")?)
    }

    fn cloned(&self) -> Result<tannin::Optimizer> {
        self.reserve().map(|_memory| self.core.clone())
    }

    /// The same optimizer, for one step that leaves the weights at `positions` alone.
    fn with_frozen(&self, positions: Vec<usize>) -> Result<Self> {
        let core = positions.into_iter().try_fold(self.cloned()?, tannin::Optimizer::with_frozen);
        Ok(Self { core: core?, weights: self.weights, footprint: Footprint::default() })
    }

    /// Each is the shortest decimal that stands for the float32, so that 0.01 comes back as 0.01.
    fn rates(ruby: &Ruby, this: &Self) -> Result<Vec<f64>> {
        let rates = vm::run(ruby, 0, || this.core.group_lrs())?;
        Ok(rates.into_iter().map(|lr| lr.to_string().parse().unwrap_or(lr.into())).collect())
    }

    fn set_rates(ruby: &Ruby, this: &Self, rates: Value) -> Result<()> {
        let rates = Vec::read("lr", rates)?;
        vm::run(ruby, 0, || this.core.set_group_lrs(&rates))
    }

    fn set_lr(ruby: &Ruby, this: &Self, lr: Value) -> Result<()> {
        let lr = f64::read("lr", lr)?;
        vm::run(ruby, 0, || this.core.set_lr(lr))
    }

    fn steps(ruby: &Ruby, this: &Self) -> Result<u64> {
        vm::run(ruby, 0, || this.core.steps())
    }

    fn has_gradients(&self) -> Result<bool> {
        let _memory = self.reserve()?;
        Ok(self.core.state().last().is_some_and(|(name, _)| name == "gradients"))
    }

    fn gradients(ruby: &Ruby, this: &Self, class: magnus::RClass) -> Result<Value> {
        let array = vm::run(ruby, vm::MIDDLING, || this.core.gradients().cloned())?;
        Ok(ruby.obj_wrap_as(Tensor::new(ruby, array), class).as_value())
    }

    fn reached(ruby: &Ruby, this: &Self, class: magnus::RClass) -> Result<Value> {
        let array = vm::run(ruby, vm::MIDDLING, || this.core.reached().cloned())?;
        Ok(ruby.obj_wrap_as(Tensor::new(ruby, array), class).as_value())
    }
}

#[magnus::wrap(class = "Tannin::Native::Checkpoint", free_immediately, wb_protected)]
struct Run(Checkpoint);

impl Run {
    /// Each of the `weights` is a name and a tensor, and each of `state` has an owner before those.
    fn new(
        weights: RArray,
        optimizer: Option<&Optimizer>,
        trained: RArray,
        generator: Option<&Generator>,
        state: RArray,
    ) -> Result<Self> {
        let _memory = Reservation::for_items(weights.len() + trained.len(), "for the checkpoint")?;
        let mut checkpoint = Checkpoint::new()
            .optimizer(optimizer.map(|optimizer| &optimizer.core))
            .trained(trained.to_vec::<String>()?)
            .generator(generator.map(|generator| &generator.0));
        for pair in weights {
            let (name, tensor) = <(String, &Tensor)>::try_convert(pair)?;
            checkpoint = checkpoint.weight(name, &tensor.array);
        }
        for entry in state {
            let (owner, name, tensor) = <(String, String, &Tensor)>::try_convert(entry)?;
            checkpoint = checkpoint.state(&owner, &name, &tensor.array);
        }
        Ok(Self(checkpoint))
    }

    fn save(ruby: &Ruby, this: &Self, path: Value, metadata: Vec<(String, String)>) -> Result<()> {
        let path = file::path(path)?;
        let metadata: Vec<_> = metadata.iter().map(|(key, text)| (&**key, &**text)).collect();
        vm::interruptibly(ruby, || this.0.save(path, &metadata))
    }

    fn load(ruby: &Ruby, this: &Self, path: Value) -> Result<Vec<(String, String)>> {
        let path = file::path(path)?;
        vm::interruptibly(ruby, || this.0.load(path))
    }
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    let generator = define_class::<Generator>(ruby, native, "Generator")?;
    generator.define_singleton_method("new", function!(Generator::new, 1))?;
    generator.define_method("reseed", method!(Generator::reseed, 1))?;

    let rule = define_class::<Rule>(ruby, native, "Rule")?;
    rule.define_singleton_method("sgd", function!(Rule::sgd, 3))?;
    rule.define_singleton_method("adamw", function!(Rule::adamw, 3))?;
    rule.define_singleton_method("adam", function!(Rule::adam, 3))?;
    rule.define_singleton_method("rmsprop", function!(Rule::rmsprop, 5))?;

    let optimizer = define_class::<Optimizer>(ruby, native, "Optimizer")?;
    optimizer.define_singleton_method("new", function!(Optimizer::new, 3))?;
    optimizer.define_method("with_frozen", method!(Optimizer::with_frozen, 1))?;
    optimizer.define_method("rates", method!(Optimizer::rates, 0))?;
    optimizer.define_method("set_rates", method!(Optimizer::set_rates, 1))?;
    optimizer.define_method("set_lr", method!(Optimizer::set_lr, 1))?;
    optimizer.define_method("steps", method!(Optimizer::steps, 0))?;
    optimizer.define_method("gradients?", method!(Optimizer::has_gradients, 0))?;
    optimizer.define_method("gradients", method!(Optimizer::gradients, 1))?;
    optimizer.define_method("reached", method!(Optimizer::reached, 1))?;

    let checkpoint = define_class::<Run>(ruby, native, "Checkpoint")?;
    checkpoint.define_singleton_method("new", function!(Run::new, 5))?;
    checkpoint.define_method("save", method!(Run::save, 2))?;
    checkpoint.define_method("load", method!(Run::load, 1))
}
