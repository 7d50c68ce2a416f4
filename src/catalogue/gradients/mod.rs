//! Every gradient, held to finite differences on the reference back end.

mod cases;

use std::sync::Arc;

use super::case::{Case, Cases};
use super::check;
use super::compare::Tolerance;
use super::device::TestDevice;
use super::operand::floats;
use super::tests::check_cpu;
use super::trial::Trial;
use crate::backend::reference::Reference;
use crate::backend::{Operation, Pooling, Unary};
use crate::{Array, DType, GradOptions, Result, Session, Tensor};

/// An axis of this length stands for one that varies, as a batch or a sequence does.
const N: usize = 3;

/// A case on the reference back end, with its gradients for a random seed.
struct Differentiated {
    session: Session,
    inputs: Vec<(Tensor, Array)>,
    result: Tensor,
    seed: Array,
    /// By position among the inputs.
    gradients: Vec<(usize, Tensor)>,
}

impl Differentiated {
    /// Builds it with `built_for` in place of [`N`], and then resizes it.
    fn new(case: &Case, built_for: usize, options: GradOptions) -> Result<Self> {
        let (mut s, mut inputs) = (Session::open("REF")?, Vec::new());
        for (operand, seed) in case.operands.iter().zip(0..) {
            let other = |&length: &usize| if length == N { built_for } else { length };
            let shape: Vec<_> = operand.shape.iter().map(other).collect();
            let value = Array::from_bytes(operand.dtype, &operand.shape, &operand.bytes(seed))?;
            inputs.push((s.input(operand.dtype, &shape)?, value));
        }
        let tensors: Vec<_> = inputs.iter().map(|input| input.0).collect();
        let result = (case.build)(&mut s, &tensors)?[0];
        let seed = s.shape(result).and_then(|shape| s.input(DType::F32, &shape))?;
        let places = (0..inputs.len()).filter(|&at| inputs[at].1.dtype() == DType::F32);
        let wanted: Vec<_> = places.clone().map(|at| tensors[at]).collect();
        let gradients =
            places.zip(s.grad_with(result, &wanted, options.grad_output(seed))?).collect();

        for (input, value) in &inputs {
            s.resize(*input, &value.shape()).and_then(|()| s.assign(*input, value))?;
        }
        let shape = s.shape(result)?;
        let value = Array::from_bytes(DType::F32, &shape, &floats(&shape).bytes(99))?;
        s.resize(seed, &shape).and_then(|()| s.assign(seed, &value))?;
        s.realize(result)?;
        Ok(Self { session: s, inputs, result, seed: value, gradients })
    }

    fn gradients(&mut self) -> Result<Vec<Vec<f32>>> {
        let (s, roots) = (&mut self.session, self.gradients.iter().map(|gradient| gradient.1));
        s.compute()?;
        s.plan(&roots.clone().collect::<Vec<_>>()).and_then(|plan| s.run(plan))?;
        roots.map(|root| s.value(root)?.to_vec()).collect()
    }

    /// The product of the result with the seed, when one value of an input is moved by `step`.
    fn moved(&mut self, position: usize, index: usize, step: f32) -> Result<f64> {
        let (s, (input, value)) = (&mut self.session, &self.inputs[position]);
        let mut values = value.to_vec::<f32>()?;
        values[index] += step;
        s.upload(*input, &values).and_then(|()| s.compute())?;
        let (result, seed) = (s.value(self.result)?.bytes()?, self.seed.bytes()?);
        s.assign(*input, value)?;
        // What is masked stays at minus infinity.
        let pairs = result.numbers().zip(seed.numbers()).filter(|(y, _)| y.is_finite());
        Ok(pairs.map(|(y, weight)| y * weight).sum())
    }
}

/// Where the gradients of `case` first differ from central differences.
fn first_error(case: &Case) -> Result<Option<String>> {
    const STEP: f32 = 1.0 / 256.0;
    let mut trial = Differentiated::new(case, N, GradOptions::default())?;
    for (gradient, (position, tensor)) in trial.gradients()?.iter().zip(trial.gradients.clone()) {
        assert_eq!(trial.session.shape(tensor)?, trial.inputs[position].1.shape(), "{case}");
        for (index, &found) in gradient.iter().enumerate() {
            let rise = trial.moved(position, index, STEP)? - trial.moved(position, index, -STEP)?;
            let expected = rise / f64::from(2.0 * STEP);
            if found.is_nan()
                || (f64::from(found) - expected).abs() > 1e-3 * expected.abs().max(1.0)
            {
                let place = format!("value {index} of operand {position}");
                return Ok(Some(format!("{case}\n    {place} has {found}, not {expected}")));
            }
        }
    }
    Ok(None)
}

#[test]
fn every_gradient_matches_finite_differences() {
    let error = |case: &Case| first_error(case).unwrap_or_else(|e| Some(format!("{case}: {e}")));
    let failures: Vec<_> = Cases::of(cases::cases).iter().filter_map(error).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_wrong_gradient_is_found() {
    let halved = |s: &mut Session, [x]: [Tensor; 1]| s.detach(x).and_then(|same| s.mul(x, same));
    let cases = Cases::of(|c| _ = c.close([floats(&[N])], halved));
    assert!(first_error(&cases[0]).unwrap().is_some());
}

#[test]
fn gradients_are_the_same_after_a_resize_and_from_stored_values() {
    for case in Cases::of(cases::cases).iter() {
        let gradients = |built_for, stored| {
            let built = Differentiated::new(case, built_for, GradOptions::default().stored(stored));
            built.and_then(|mut trial| trial.gradients()).unwrap_or_else(|e| panic!("{case}: {e}"))
        };
        let expected = gradients(N, false);
        for (built_for, stored) in [(1, false), (6, false), (N, true), (1, true), (6, true)] {
            assert_eq!(gradients(built_for, stored), expected, "{case} {built_for} {stored}");
        }
    }
}

/// The cases, each with its gradients as the roots.
fn with_gradients(c: &mut Cases) {
    for mut case in Cases::of(cases::cases).0 {
        let forward = case.build;
        case.tolerance = Tolerance::Nmse(1e-9);
        case.build = Box::new(move |s, x| {
            let mut wanted = x.to_vec();
            wanted.retain(|&x| s.dtype(x).is_ok_and(|dtype| dtype == DType::F32));
            let y = forward(s, x)?[0];
            s.sigmoid(y)
                .and_then(|seed| s.grad_with(y, &wanted, GradOptions::default().grad_output(seed)))
        });
        c.0.push(case);
    }
}

#[test]
fn gradients_match_the_reference_on_the_cpu_and_on_a_split_device() {
    check_cpu(with_gradients);
    let supports = |operation: &Operation| operation.to_string().len() % 2 == 1;
    check(with_gradients, &[vec![Arc::new(TestDevice::supporting(supports))]]);
}

#[test]
fn every_op_with_a_gradient_has_a_case() {
    let cases = Cases::of(cases::cases);
    let ops = cases.iter().flat_map(|case| Trial::new(case).ops(Arc::new(Reference)).unwrap());
    let names: Vec<_> = ops.map(|op| op.name()).collect();
    let unary = Unary::ALL.iter().filter(|op| !op.is_derivative()).map(|op| op.name());
    let others = "add sub mul div pow maximum minimum where matmul sum mean max softmax log_softmax \
                  causal_mask layer_norm rms_norm rope attention get_rows take_along index_add \
                  concat cast im2col conv1d conv2d cross_entropy dropout sum_squares";
    let pools = Pooling::ALL.iter().map(|op| op.name());
    for name in unary.chain(pools).chain(others.split_whitespace()) {
        assert!(names.contains(&name), "{name} has no case");
    }
}
