//! Models written on `nn::Var`. Expected values are worked out by hand.

mod common;

use common::*;
use tannin::nn::{Embedding, Graph, LayerNorm, Linear, Module, NONE, RmsNorm, Var};
use tannin::{
    Array, AttentionOptions, DType, ErrorKind, LossReduction, Optimizer, Random, Result, Session,
    Sgd, Workspace,
};

fn array(shape: &[usize], values: &[f32]) -> Array {
    Array::from_slice(shape, values).unwrap()
}

/// What `model` makes of `x`, as floats.
fn evaluate(x: &Array, model: impl for<'g> Fn(&Var<'g>) -> Var<'g>) -> Result<Vec<f32>> {
    let mut session = Session::new()?;
    let graph = Graph::new(&mut session);
    let input = graph.input(x.dtype(), &x.shape());
    let function = graph.function(&[&input], &[&model(&input).cast(DType::F32)])?;
    session.call(&function, std::slice::from_ref(x), &Workspace::new())?[0].to_vec()
}

#[test]
fn operators_take_values_references_arrays_and_numbers() -> Result<()> {
    let (x, other) = (array(&[3], &[1.0, -2.0, 4.0]), array(&[3], &[10.0, 20.0, 30.0]));
    assert_eq!(evaluate(&x, |x| (x * 2.0 + 1).relu() * x - &other)?, [-7.0, -20.0, 6.0]);
    assert_eq!(evaluate(&x, |x| 8.0 / x - (1.0 - -x))?, [6.0, -3.0, -3.0]);
    assert_eq!(evaluate(&x, |x| x.greater(0) & !x.equal(4) | x.less(-1))?, [1.0, 1.0, 0.0]);
    assert_eq!(evaluate(&x, |x| (x.less(2) ^ x.less(0)).select(&other, x))?, [10.0, -2.0, 4.0]);
    Ok(())
}

#[test]
fn methods_pass_on_their_operands_and_settings_in_order() -> Result<()> {
    let x = array(&[2, 3], &[1.0, 5.0, 3.0, 6.0, 2.0, 4.0]);
    assert_eq!(evaluate(&x, |x| x.transpose(0, 1).slice(0, 1..).sum(&[1], false))?, [7.0, 7.0]);
    assert_eq!(evaluate(&x, |x| x.top_k(1).0.concat(&[x.top_k(1).1], 1))?, [5.0, 1.0, 6.0, 0.0]);
    let bias = array(&[3], &[10.0, 20.0, 30.0]);
    let normed = evaluate(&x, |x| x.slice(0, ..1).layer_norm(NONE, &bias, 4.0 / 3.0))?;
    assert_eq!(normed, [9.0, 21.0, 30.0]);

    // Each query sees just the other key, and so takes its value.
    let others = Array::from_slice(&[2, 2], &[0, 1, 1, 0])?;
    let swapped = evaluate(&x, |x| {
        let (head, mask) = (x.unflatten(0, &[1, -1]), x.lift(&others));
        head.attention(&head, &head, AttentionOptions::default().mask(&mask))
    });
    assert_eq!(swapped?, [6.0, 2.0, 4.0, 1.0, 5.0, 3.0]);
    Ok(())
}

#[test]
fn the_first_error_is_carried_through_operands_options_and_gradients() {
    let (x, wrong) = (array(&[1, 2, 3], &[0.0; 6]), array(&[4, 4], &[0.0; 16]));
    let refuses = |model: &dyn for<'g> Fn(&Var<'g>, Var<'g>) -> Var<'g>| {
        let outcome = evaluate(&x, |x| model(x, x.linear(&wrong)));
        assert_refused(outcome, ErrorKind::Shape, &["matmul", "[4, 4]"]);
    };
    refuses(&|_, bad| bad.gelu().reshape(&[7]) * 2.0);
    refuses(&|x, bad| x + (1.0 - bad));
    refuses(&|x, bad| x.rms_norm(Some(bad), 1e-5));
    refuses(&|x, bad| x.attention(x, x, AttentionOptions::default().mask(&bad)));
    refuses(&|x, bad| bad.grad(&[x]).remove(0));
}

#[test]
fn a_value_of_another_graph_and_a_use_while_the_session_is_lent_are_errors() -> Result<()> {
    let (mut own, mut other) = (Session::new()?, Session::new()?);
    let (own, other) = (Graph::new(&mut own), Graph::new(&mut other));
    let (x, foreign) = (own.input(DType::F32, &[2]), other.input(DType::F32, &[2]));
    assert_refused((&x + foreign).tensor(), ErrorKind::Handle, &["another session"]);
    assert_refused(x.apply(|_, _| x.exp().tensor()).tensor(), ErrorKind::State, &["lent"]);
    assert_eq!(format!("{:?}", x.exp()), "Var(float32 [2])");
    Ok(())
}

#[test]
fn layers_compute_what_pytorch_defines() -> Result<()> {
    let (x, weight) = (array(&[1, 2], &[3.0, -1.0]), array(&[2], &[2.0, 10.0]));
    let (matrix, bias) = (array(&[2, 2], &[1.0, 2.0, 3.0, 4.0]), Some(array(&[2], &[0.5, 0.25])));
    let linear = Linear { weight: matrix.clone(), bias: bias.clone() };
    assert_eq!(evaluate(&x, |x| linear.forward(x))?, [1.5, 5.25]);
    let layer_norm = LayerNorm { weight: weight.clone(), bias, eps: 12.0 };
    assert_eq!(evaluate(&x, |x| layer_norm.forward(x))?, [1.5, -4.75]);
    let rms_norm = RmsNorm { weight, eps: 11.0 };
    assert_eq!(evaluate(&x, |x| rms_norm.forward(x))?, [1.5, -2.5]);
    let (embedding, tokens) = (Embedding { weight: matrix }, Array::from_slice(&[2], &[1, 0])?);
    assert_eq!(evaluate(&tokens, |x| embedding.forward(x))?, [3.0, 4.0, 1.0, 2.0]);
    Ok(())
}

#[test]
fn a_new_linear_layer_fills_its_range() -> Result<()> {
    let parameters = Linear::new(16, 200, &mut Random::new(1))?.parameters();
    let shapes = parameters.iter().map(|(name, array)| format!("{name} {}", array.shape()));
    assert_eq!(Vec::from_iter(shapes), ["weight [200, 16]", "bias [200]"]);
    for values in parameters.iter().map(|(_, array)| floats(array)) {
        assert!(values.iter().all(|value| value.abs() <= 0.25));
        assert!(values.iter().any(|&x| x < -0.2) && values.iter().any(|&x| x > 0.2));
    }
    Ok(())
}

#[test]
fn a_step_of_training_changes_the_layers_own_arrays() -> Result<()> {
    let layer = Linear { weight: array(&[1, 2], &[1.0, 2.0]), bias: Some(array(&[1], &[0.0])) };
    let weights = Vec::from_iter(layer.parameters().into_iter().map(|(_, array)| array));
    let optimizer =
        Optimizer::new(Sgd::default(), 0.25, &Vec::from_iter(weights.iter().map(Array::shape)))?;

    let mut session = Session::new()?;
    let graph = Graph::new(&mut session);
    let x = graph.input(DType::F32, &[1, 2]);
    let loss = layer.forward(&x).mse_loss(array(&[1, 1], &[4.0]), LossReduction::Mean);
    let slope = loss.grad(&[&x]).remove(0);
    loss.minimize(&optimizer, &weights).tensor()?;
    let step = graph.function(&[&x], &[&loss, &slope])?;

    // The error is 3 + 2 - 4 = 1, and so the gradient of the prediction is 2.
    let results = session.call(&step, &[array(&[1, 2], &[3.0, 1.0])], &Workspace::new())?;
    assert_eq!(Vec::from_iter(results.iter().map(floats)), [vec![1.0], vec![2.0, 4.0]]);
    assert_eq!(Vec::from_iter(weights.iter().map(floats)), [vec![-0.5, 1.5], vec![-0.5]]);
    Ok(())
}
