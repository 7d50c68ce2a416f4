//! Optimizers, which here remember the weights that they were made for.

use std::ffi::c_int;
use std::sync::Arc;

use crate::capi::errors::{or_code, or_null, status};
use crate::capi::handle::Handle;
use crate::capi::slots::Slots;
use crate::capi::table::{self, Open};
use crate::capi::{array, number, pointer, tnn_array, tnn_optimizer, tnn_session, tnn_tensor};
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::process::Reservation;
use crate::session::{Adam, AdamW, Optimizer, OptimizerRule, RmsProp, Sgd, Tensor};

/// A flag of tnn_optimizer_new_sgd: the momentum has Nesterov's form.
pub const TNN_NESTEROV: c_int = 32;

/// A flag of tnn_optimizer_new_rmsprop: it divides by the gradient's standard deviation.
pub const TNN_CENTERED: c_int = 64;

#[derive(Clone)]
pub struct Trainer {
    pub optimizer: Optimizer,
    pub weights: Vec<Tensor>,
    session: Handle,
}

static TRAINERS: Slots<Arc<Trainer>> = Slots::new();

/// A clone, so that no optimizer's lock is held while a session's is awaited.
pub fn import(o: *mut tnn_optimizer) -> Result<Arc<Trainer>> {
    TRAINERS.with(o, |trainer, _| Ok(Arc::clone(trainer)))
}

/// # Safety
/// `weights` must hold `count` handles.
unsafe fn make(
    s: *mut tnn_session,
    weights: *const *mut tnn_tensor,
    count: usize,
    rule: OptimizerRule,
    lr: f64,
) -> Result<*mut tnn_optimizer> {
    let trainer = table::with(s, |open| {
        // SAFETY: the caller's promise.
        let weights = unsafe { open.tensors("weights", weights, count) }?;
        let _memory = Reservation::for_items(weights.len(), "for the optimizer")?;
        let shapes = weights.iter().map(|&weight| open.session.shape(weight));
        let optimizer = Optimizer::new(rule, lr, &shapes.collect::<Result<Vec<_>>>()?)?;
        optimizer.adopt(open.session, &weights)?;
        Ok(Trainer { optimizer, weights, session: open.own })
    })?;
    TRAINERS.insert(|| Ok(Arc::new(trainer)))
}

fn configure(
    o: *mut tnn_optimizer,
    change: impl FnOnce(&mut Optimizer) -> Result<()>,
) -> Result<()> {
    TRAINERS.with(o, |trainer, _| change(&mut Arc::make_mut(trainer).optimizer))
}

/// Guards a call that adds a step to the session of the weights.
fn build(
    o: *mut tnn_optimizer,
    add: impl FnOnce(&mut Open, &Optimizer, &[Tensor]) -> Result<Tensor>,
) -> *mut tnn_tensor {
    or_null(|| {
        let trainer = import(o)?;
        table::with_own(trainer.session, |open| {
            let step = add(open, &trainer.optimizer, &trainer.weights)?;
            open.own.part(step.serial)
        })
    })
}

/// Makes an optimizer that trains `count` TNN_F32 weights by stochastic gradient descent, with
/// PyTorch's arithmetic. `flags` is 0 or TNN_NESTEROV. The caller frees it with tnn_optimizer_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_optimizer_new_sgd(
    s: *mut tnn_session,
    weights: *const *mut tnn_tensor,
    count: usize,
    lr: f64,
    momentum: f64,
    weight_decay: f64,
    flags: c_int,
) -> *mut tnn_optimizer {
    or_null(|| {
        let nesterov = number::flag(flags, TNN_NESTEROV, "TNN_NESTEROV")?;
        let rule = Sgd::default().momentum(momentum).weight_decay(weight_decay).nesterov(nesterov);
        // SAFETY: the caller passes `count` handles.
        unsafe { make(s, weights, count, rule.into(), lr) }
    })
}

/// The same for Adam with decoupled weight decay. PyTorch's defaults, from `beta1` on, are 0.9,
/// 0.999, 1e-8 and 0.01. As there, each weight counts its own updates.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_optimizer_new_adamw(
    s: *mut tnn_session,
    weights: *const *mut tnn_tensor,
    count: usize,
    lr: f64,
    beta1: f64,
    beta2: f64,
    eps: f64,
    weight_decay: f64,
) -> *mut tnn_optimizer {
    let rule = AdamW::default().betas(beta1, beta2).eps(eps).weight_decay(weight_decay);
    // SAFETY: the caller passes `count` handles.
    or_null(|| unsafe { make(s, weights, count, rule.into(), lr) })
}

/// The same for Adam, whose weight decay is added to the gradient, and is 0 by PyTorch's default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_optimizer_new_adam(
    s: *mut tnn_session,
    weights: *const *mut tnn_tensor,
    count: usize,
    lr: f64,
    beta1: f64,
    beta2: f64,
    eps: f64,
    weight_decay: f64,
) -> *mut tnn_optimizer {
    let rule = Adam::default().betas(beta1, beta2).eps(eps).weight_decay(weight_decay);
    // SAFETY: the caller passes `count` handles.
    or_null(|| unsafe { make(s, weights, count, rule.into(), lr) })
}

/// The same for RMSprop. PyTorch's defaults, from `lr` on, are 0.01, 0.99, 1e-8, 0 and 0. `flags`
/// is 0 or TNN_CENTERED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_optimizer_new_rmsprop(
    s: *mut tnn_session,
    weights: *const *mut tnn_tensor,
    count: usize,
    lr: f64,
    alpha: f64,
    eps: f64,
    weight_decay: f64,
    momentum: f64,
    flags: c_int,
) -> *mut tnn_optimizer {
    or_null(|| {
        let centered = number::flag(flags, TNN_CENTERED, "TNN_CENTERED")?;
        let rule = RmsProp::default().alpha(alpha).eps(eps).weight_decay(weight_decay);
        let rule = rule.momentum(momentum).centered(centered);
        // SAFETY: the caller passes `count` handles.
        unsafe { make(s, weights, count, rule.into(), lr) }
    })
}

/// Makes an optimizer with parameter groups. Each of `count` optimizers, which have one kind of rule
/// and different weights of one session, gives a group its weights, settings and learning rate. They
/// must not have made a step, and can be freed at once. The caller frees the new one too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_optimizer_new_groups(
    groups: *const *mut tnn_optimizer,
    count: usize,
) -> *mut tnn_optimizer {
    or_null(|| {
        let (mut parts, mut weights) = (Vec::new(), Vec::new());
        // SAFETY: the caller passes `count` handles.
        for &group in unsafe { pointer::slice("groups", groups, count) }? {
            let part = import(group)?;
            part.weights.iter().try_for_each(|&weight| fallible::push(&mut weights, weight))?;
            fallible::push(&mut parts, part)?;
        }
        let optimizer = Optimizer::joined(&fallible::collect(parts.iter().map(|x| &x.optimizer))?)?;
        let session = parts[0].session;
        table::with_own(session, |open| optimizer.adopt(open.session, &weights))?;
        TRAINERS.insert(|| Ok(Arc::new(Trainer { optimizer, weights, session })))
    })
}

/// Frees an optimizer's handle. The steps that it built go on working. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_free(o: *mut tnn_optimizer) {
    TRAINERS.free(o);
}

/// Makes the steps that are built from now clip their gradients, as tnn_clip_grad_norm does.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_set_max_norm(o: *mut tnn_optimizer, max_norm: f64) -> c_int {
    status(|| configure(o, |optimizer| optimizer.set_max_norm(max_norm as f32)))
}

/// Leaves one of an optimizer's weights without weight decay, in the steps that are built from now.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_skip_decay(
    o: *mut tnn_optimizer,
    weight: *mut tnn_tensor,
) -> c_int {
    status(|| {
        let trainer = import(o)?;
        let weight = table::with_own(trainer.session, |open| open.tensor(weight))?;
        let position = trainer.weights.iter().position(|&own| own == weight).ok_or_else(|| {
            error!(Argument, "the optimizer does not train this tensor; give one of its weights")
        })?;
        // While it is shared, a change would copy it.
        drop(trainer);
        configure(o, |optimizer| optimizer.skip_decay(position))
    })
}

/// Adds one step down the gradient of `loss` to the graph. A weight that the loss does not depend
/// on is left alone.
///
/// Like the three calls below, it returns a node to make a root of, whose value is the count of
/// steps. A run computes the loss and every gradient before it changes a weight, and then changes
/// them all, even if it is interrupted. Pin the loss to read it.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_minimize(
    o: *mut tnn_optimizer,
    loss: *mut tnn_tensor,
) -> *mut tnn_tensor {
    build(o, |open, optimizer, weights| {
        optimizer.minimize(open.session, open.tensor(loss)?, weights)
    })
}

/// Adds one step with the given gradients: one for each weight, in their order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_optimizer_apply(
    o: *mut tnn_optimizer,
    gradients: *const *mut tnn_tensor,
    count: usize,
) -> *mut tnn_tensor {
    build(o, |open, optimizer, weights| {
        // SAFETY: the caller passes `count` handles.
        let gradients = unsafe { open.tensors("gradients", gradients, count) }?;
        optimizer.apply(open.session, weights, &gradients)
    })
}

/// Adds a node whose runs add the gradient of `loss` to tnn_optimizer_gradients. It changes no
/// weight.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_accumulate(
    o: *mut tnn_optimizer,
    loss: *mut tnn_tensor,
) -> *mut tnn_tensor {
    build(o, |open, optimizer, weights| {
        optimizer.accumulate(open.session, open.tensor(loss)?, weights)
    })
}

/// Adds one step with tnn_optimizer_gradients, which it then sets to zero. A weight is left alone if
/// no accumulation has reached it since the last step, and its part of the gradients is all zero.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_step(o: *mut tnn_optimizer) -> *mut tnn_tensor {
    build(o, |open, optimizer, weights| optimizer.step(open.session, weights))
}

/// The accumulated gradients themselves: one TNN_F32 vector with no gaps, in the order of the
/// weights. Between the plan that accumulates and the one that steps it can be written, as by an
/// all-reduce. The caller frees the handle with tnn_array_free, which leaves the gradients alone.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_gradients(o: *mut tnn_optimizer) -> *mut tnn_array {
    or_null(|| array::lend(import(o)?.optimizer.gradients()?))
}

/// For each weight, how many accumulations have reached it since the last step: one TNN_F32 vector.
/// Ranks whose losses use different weights all-reduce it as they do the gradients. The caller frees
/// the handle with tnn_array_free.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_reached(o: *mut tnn_optimizer) -> *mut tnn_array {
    or_null(|| array::lend(import(o)?.optimizer.reached()?))
}

/// Sets the learning rate of all of an optimizer's steps, from their next run on. It is data, so a
/// schedule needs no new plan. It is refused while parameter groups have different rates.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_set_lr(o: *mut tnn_optimizer, lr: f64) -> c_int {
    status(|| import(o)?.optimizer.set_lr(lr))
}

/// The learning rate, which is kept as a float, or a negative error code. With parameter groups, it
/// is that of the first.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_lr(o: *mut tnn_optimizer) -> f64 {
    or_code(|| Ok(import(o)?.optimizer.lr()?.into()))
}

/// tnn_optimizer_set_lr, with one of `count` rates for each parameter group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_optimizer_set_group_lrs(
    o: *mut tnn_optimizer,
    rates: *const f64,
    count: usize,
) -> c_int {
    // SAFETY: the caller passes `count` rates.
    status(|| import(o)?.optimizer.set_group_lrs(unsafe { pointer::slice("rates", rates, count) }?))
}

/// Stores the learning rate of each parameter group in `rates`, which has room for `capacity`.
/// Returns the number of groups, or a negative error code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_optimizer_group_lrs(
    o: *mut tnn_optimizer,
    rates: *mut f64,
    capacity: usize,
) -> i64 {
    or_code(|| {
        let own = import(o)?.optimizer.group_lrs()?;
        let count = own.len();
        ensure!(count <= capacity, Argument, "{count} groups need that capacity, not {capacity}");
        // SAFETY: the caller has room for `capacity` rates.
        let rates = unsafe { pointer::slice_mut("rates", rates, count) }?;
        rates.iter_mut().zip(own).for_each(|(to, rate)| *to = rate.into());
        Ok(count as i64)
    })
}

/// How many updates an optimizer has made, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_optimizer_steps(o: *mut tnn_optimizer) -> i64 {
    or_code(|| Ok(import(o)?.optimizer.steps()? as i64))
}
