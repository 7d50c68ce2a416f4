//! Training: graph B as graph A, its gradients, and an optimizer's steps.

use std::collections::hash_map::Entry;
use std::ffi::c_int;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Toy;
use super::axes::{ranked_like, reshaped};
use super::graphs::{compute_b, live, on_session};
use super::tensors::as_int;
use super::{trace, values};
use crate::capi::errors::{or_code, status};
use crate::capi::graph::build;
use crate::capi::table::{self, Open};
use crate::capi::{tnn_session, tnn_tensor};
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::graph::Op;
use crate::session::{GradOptions, Session, Tensor};

#[derive(Default)]
pub struct Training {
    pub losses: Vec<Tensor>,
    gradients: FxHashMap<Tensor, Tensor>,
    /// Each AdamW step, with its two moments.
    moments: Vec<(Tensor, [Tensor; 2])>,
    /// The settings that an op takes, as they have been computed from toy's.
    settings: FxHashMap<(Op, Tensor), Tensor>,
}

/// Those of `tensors` that are `needed`, each of them once.
fn among(needed: &[Tensor], tensors: &[Tensor]) -> Vec<Tensor> {
    let tensors: FxHashSet<_> = tensors.iter().collect();
    needed.iter().filter(|tensor| tensors.contains(tensor)).copied().collect()
}

fn check_unrealized(open: &Open) -> Result<()> {
    let graphs = &open.toy.graphs;
    ensure!(
        !graphs.b.is_empty() && graphs.plan_b.is_none(),
        State,
        "make this call between tnn_build_backward and tnn_realize_backward"
    );
    Ok(())
}

/// An update of `operands[0]`, whose settings `translate` makes from the `N` values of `hp`.
fn step<const N: usize>(
    open: &mut Open,
    op: Op,
    operands: &[*mut tnn_tensor],
    hp: *mut tnn_tensor,
    translate: fn(&mut Session, [Tensor; N], Tensor) -> Result<Vec<Tensor>>,
) -> Result<Tensor> {
    let operands = operands.iter().map(|&t| open.tensor(t));
    let (mut operands, hp, s) =
        (operands.collect::<Result<Vec<_>>>()?, open.tensor(hp)?, &mut *open.session);
    for position in 1..operands.len() {
        operands[position] = ranked_like(s, operands[position], operands[0])?;
    }
    let known = &mut open.toy.graphs.training.settings;
    if let Entry::Vacant(entry) = known.entry((op, hp)) {
        let flat = reshaped(s, hp, &[N]).map_err(|error| error.within("hp"))?;
        let mut given = [flat; N];
        for (place, value) in (0..).zip(&mut given) {
            *value = s.slice(flat, 0, place..=place)?;
        }
        let one = s.scalar(1.0).and_then(|one| s.reshape(one, &[1]))?;
        let settings = translate(s, given, one)?;
        entry.insert(s.concat(&settings, 0)?);
    }
    s.apply(op, operands.into_iter().chain([known[&(op, hp)]]))
}

/// Marks a tensor as one whose gradient tnn_build_backward makes. A persistent keeps the mark.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_set_param(t: *mut tnn_tensor) {
    status(|| {
        table::with(t, |open| live(open, t).and_then(|t| fallible::push(&mut open.toy.params, t)))
    });
}

/// Marks a single value as the loss, and pins it. Several losses are added up.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_set_loss(t: *mut tnn_tensor) {
    status(|| {
        table::with(t, |open| {
            let loss = open.tensor(t)?;
            open.session.set_output(loss)?;
            fallible::push(&mut open.toy.graphs.training.losses, loss)
        })
    });
}

/// Replaces graph B with graph A and the gradients of its params. As in ggml, what is read from a
/// cache counts as a constant. It is an error if one would pass through the result of a write.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_build_backward(s: *mut tnn_session) -> c_int {
    on_session(s, |open| {
        let (s, Toy { graphs, params, .. }) = (&mut *open.session, &mut ***open.toy);
        let roots = graphs.roots_of_a(s)?;
        let needed = s.needed_by(&roots)?;
        let [losses, params] = [&graphs.training.losses, params].map(|t| among(&needed, t));
        ensure!(!losses.is_empty(), State, "graph A has no loss; mark one with tnn_set_loss");
        ensure!(!params.is_empty(), State, "graph A has no param; mark one with tnn_set_param");

        let loss = losses[1..].iter().try_fold(losses[0], |sum, &loss| s.add(sum, loss))?;
        let found =
            s.differentiate(loss, &params, GradOptions::default().detaching_leaves(), true)?;
        graphs.plan_b.take().map_or(Ok(()), |old| s.free_plan(old))?;
        graphs.b = roots.into_iter().chain(found.iter().copied().flatten()).collect();
        let pairs = params.into_iter().zip(found);
        graphs.training.gradients = pairs.filter_map(|(param, its)| Some((param, its?))).collect();
        Ok(())
    })
}

/// The gradient of a param, or NULL if it has none. Each tnn_compute_backward computes it anew.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tensor_grad(s: *mut tnn_session, t: *mut tnn_tensor) -> *mut tnn_tensor {
    build(s, |open| {
        open.toy.graphs.training.gradients.get(&open.tensor(t)?).copied().ok_or_else(|| {
            error!(
                State,
                "this tensor has no gradient; mark it with tnn_set_param, make the loss depend on \
                 it, and call tnn_build_backward"
            )
        })
    })
}

/// An AdamW step, in place on `w`, `m` and `v`. Its result is `w`. `hp` holds lr, beta1, beta2,
/// eps, weight decay, 1 / (1 - beta1^t) and 1 / (1 - beta2^t).
#[unsafe(no_mangle)]
pub extern "C" fn tnn_opt_step_adamw(
    s: *mut tnn_session,
    w: *mut tnn_tensor,
    grad: *mut tnn_tensor,
    m: *mut tnn_tensor,
    v: *mut tnn_tensor,
    hp: *mut tnn_tensor,
) -> *mut tnn_tensor {
    build(s, |open| {
        let step = step(open, Op::AdamW, &[w, m, v, grad], hp, |s, hp, one| {
            let [lr, beta1, beta2, eps, decay, first, second] = hp;
            let kept = s.mul(lr, decay).and_then(|lost| s.sub(one, lost))?;
            let (rate, a, c) = (s.mul(lr, first)?, s.sub(one, beta1)?, s.sub(one, beta2)?);
            Ok(vec![one, kept, rate, a, beta2, c, s.sqrt(second)?, eps])
        })?;
        let moments = [open.tensor(m)?, open.tensor(v)?];
        fallible::push(&mut open.toy.graphs.training.moments, (step, moments)).map(|()| step)
    })
}

/// w = w * (1 - lr * wd) - lr * grad, in place. `hp` holds lr and wd.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_opt_step_sgd(
    s: *mut tnn_session,
    w: *mut tnn_tensor,
    grad: *mut tnn_tensor,
    hp: *mut tnn_tensor,
) -> *mut tnn_tensor {
    let op = Op::Sgd { velocity: false, nesterov: false };
    build(s, |open| {
        step(open, op, &[w, grad], hp, |s, [lr, decay], one| {
            Ok(vec![one, decay, lr, s.sub(one, one)?])
        })
    })
}

/// Makes `t` a further root of graph B, after the gradients. NULL is as for tnn_add_to_graph.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_extend_backward_graph(s: *mut tnn_session, t: *mut tnn_tensor) -> c_int {
    on_session(s, |open| {
        open.toy.missed.note_root(t);
        let root = live(open, t)?;
        check_unrealized(open).and_then(|()| fallible::push(&mut open.toy.graphs.b, root))
    })
}

/// Pins every tensor of graph B that the caller could have a handle to, and returns their number.
/// No result needs it.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_pin_all_graph_b_nodes(s: *mut tnn_session) -> c_int {
    or_code(|| {
        table::with(s, |open| {
            check_unrealized(open)?;
            let needed = open.session.needed_by(&open.toy.graphs.b)?;
            needed.iter().try_for_each(|&tensor| open.session.set_output(tensor))?;
            as_int(needed.len())
        })
    })
}

/// Realizes graph B.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_realize_backward(s: *mut tnn_session) -> c_int {
    on_session(s, |open| {
        let _span = trace::Span::new("realize_backward");
        if open.toy.graphs.plan_b.is_none() {
            check_unrealized(open)?;
            open.toy.graphs.plan_b = Some(open.session.plan(&open.toy.graphs.b)?);
        }
        Ok(())
    })
}

/// Zeroes `m` and `v` of every AdamW step in graph B.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_graph_reset(s: *mut tnn_session) -> c_int {
    on_session(s, |open| {
        let graphs = &open.toy.graphs;
        graphs.realized_b()?;
        let needed: FxHashSet<_> = open.session.needed_by(&graphs.b)?.into_iter().collect();
        let steps = graphs.training.moments.iter().filter(|(step, _)| needed.contains(step));
        steps.flat_map(|step| step.1).try_for_each(|moment| values::clear(open.session, moment))
    })
}

/// Checks that graph B is realized. Gradients never accumulate, so there is nothing to reset.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_graph_reset_grads_only(s: *mut tnn_session) -> c_int {
    on_session(s, |open| open.toy.graphs.realized_b().map(drop))
}

/// Runs graph B: forward, backward and the steps. The loss is the one from before the steps.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_compute_backward(s: *mut tnn_session) -> c_int {
    on_session(s, |open| compute_b(open, "compute_backward"))
}
