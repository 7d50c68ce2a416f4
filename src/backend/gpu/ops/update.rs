//! An optimizer's updates.

use super::optional;
use crate::backend::gpu::script::{Grid, Guard, Module, Script};
use crate::backend::gpu::tensor::Tensor;
use crate::error::{Result, ensure};

const UPDATE: Module = Module::named("update");

pub fn sgd(s: &mut Script, x: &[Tensor], nesterov: bool) -> Result<()> {
    let (count, (targets, given)) = (dense_count(x)?, x.split_at(x.len() - 2));
    let (weight, velocity) = (&targets[0].at, &optional(targets.get(1)));
    let (kernel, grid, guard) = ((UPDATE, c"sgd"), Grid::threads(count), &Guard(None));
    s.launch(
        kernel,
        grid,
        &[weight, velocity, &given[0].at, &given[1].at, &count, &nesterov, guard],
    )
}

/// With `decoupled` weight decay it is AdamW.
pub fn adam(s: &mut Script, x: &[Tensor], decoupled: bool) -> Result<()> {
    let (count, [weight, mean, square, gradient, numbers]) =
        (dense_count(x)?, &std::array::from_fn(|at| x[at].at));
    let (kernel, grid, guard) = ((UPDATE, c"adam"), Grid::fours(count), &Guard(None));
    s.launch(kernel, grid, &[weight, mean, square, gradient, numbers, &count, &decoupled, guard])
}

pub fn rmsprop(s: &mut Script, x: &[Tensor], velocity: bool, centered: bool) -> Result<()> {
    let (count, (targets, given)) = (dense_count(x)?, x.split_at(x.len() - 2));
    let velocity = &optional(targets.get(2).filter(|_| velocity));
    let mean = &optional(targets.last().filter(|_| centered));
    let [weight, square, gradient, numbers] = &[x[0].at, x[1].at, given[0].at, given[1].at];
    let (kernel, grid, guard) = ((UPDATE, c"rmsprop"), Grid::threads(count), &Guard(None));
    s.launch(kernel, grid, &[weight, square, velocity, mean, gradient, numbers, &count, guard])
}

fn dense_count(x: &[Tensor]) -> Result<usize> {
    ensure!(x.iter().all(|x| x.layout.is_dense()), Backend, "a GPU updates only dense weights");
    Ok(x[0].count())
}
