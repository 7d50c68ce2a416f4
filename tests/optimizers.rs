//! Optimizers against PyTorch, whose runs `fixtures/optimizers_pytorch.py` records, and dropout.

mod common;

use std::sync::LazyLock;

use common::device::TestDevice;
use common::*;
use serde_json::{Value, from_value};
use tannin::ErrorKind::{self, Argument, Shape};
use tannin::backend::{self, Op};
use tannin::{
    Adam, AdamW, Array, CrossEntropyOptions, DType, Generator, Interrupt, Optimizer, OptimizerRule,
    ParameterGroup, Result, RmsProp, Session, Sgd, Tensor,
};

static FIXTURE: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("fixtures/optimizers_pytorch.json")).unwrap()
});

fn given<T: tannin::Element>(name: &str, convert: fn(f64) -> T) -> Vec<T> {
    FIXTURE[name].as_array().unwrap().iter().map(|x| convert(x.as_f64().unwrap())).collect()
}

struct Classifier {
    x: Tensor,
    labels: Tensor,
    weights: [Tensor; 3],
    loss: Tensor,
}

impl Classifier {
    fn new(s: &mut Session) -> Result<Self> {
        let (x, labels) = (s.input(DType::F32, &[6, 4])?, s.input(DType::I32, &[6])?);
        let weights =
            [("w1", &[5, 4][..]), ("bias", &[5]), ("w2", &[3, 5])].map(|(name, shape)| {
                let weight = s.weight(DType::F32, shape).unwrap();
                s.upload(weight, &given(name, |x| x as f32)).map(|()| weight).unwrap()
            });
        let pre = s.linear(x, weights[0]).and_then(|y| s.add(y, weights[1]))?;
        let logits = s.gelu(pre).and_then(|hidden| s.linear(hidden, weights[2]))?;
        let loss = s.cross_entropy(logits, labels, CrossEntropyOptions::default())?;
        let model = Self { x, labels, weights, loss };
        model.feed(s, 0..6).map(|()| model)
    }

    fn feed(&self, s: &mut Session, rows: std::ops::Range<usize>) -> Result<()> {
        s.resize(self.x, &[rows.len(), 4]).and(s.resize(self.labels, &[rows.len()]))?;
        s.upload(self.x, &given("x", |x| x as f32)[4 * rows.start..4 * rows.end])?;
        s.upload(self.labels, &given("labels", |x| x as i32)[rows])
    }

    fn optimizer(&self, s: &mut Session, run: &Value) -> Result<Optimizer> {
        optimizer_of(run, &self.weights.map(|weight| s.shape(weight).unwrap()))?.without_decay(1)
    }

    fn values(&self, s: &mut Session) -> Vec<f32> {
        self.weights.iter().flat_map(|&weight| read(s, weight)).collect()
    }
}

/// That of a run in one of the fixtures.
fn optimizer_of(run: &Value, shapes: &[tannin::Shape]) -> Result<Optimizer> {
    let number = |name: &str| run[name].as_f64();
    let eps = number("eps").unwrap_or(1e-8);
    let [first, second] = from_value(run["betas"].clone()).unwrap_or([0.9, 0.999]);
    let [penalty, momentum] = ["weight_decay", "momentum"].map(|name| number(name).unwrap_or(0.0));
    // Such a run has only its rule, a max_norm and its weights.
    let has_defaults = run.as_object().unwrap().len() == 3;
    let rule: OptimizerRule = match run["rule"].as_str().unwrap() {
        "SGD" => (Sgd::default().nesterov(run["nesterov"] == true))
            .momentum(momentum)
            .weight_decay(penalty)
            .into(),
        "AdamW" if has_defaults => AdamW::default().into(),
        "Adam" if has_defaults => Adam::default().into(),
        "RMSprop" if has_defaults => RmsProp::default().into(),
        "AdamW" => AdamW::default().betas(first, second).eps(eps).weight_decay(penalty).into(),
        "Adam" => Adam::default().betas(first, second).eps(eps).weight_decay(penalty).into(),
        _ => (RmsProp::default().alpha(number("alpha").unwrap_or(0.99)).eps(eps))
            .weight_decay(penalty)
            .momentum(momentum)
            .centered(run["centered"] == true)
            .into(),
    };
    let optimizer = Optimizer::new(rule, 0.1, shapes)?;
    number("max_norm").map_or(Ok(optimizer.clone()), |most| optimizer.with_max_norm(most as f32))
}

/// The built-in back ends, a card that runs everything, and one that leaves updates to the CPU.
static BACKENDS: LazyLock<[&str; 4]> = LazyLock::new(|| {
    backend::register("ALL", TestDevice::supporting(|_| true)).unwrap();
    backend::register("READS", TestDevice::supporting(|op| !op.op().is_in_place())).unwrap();
    ["CPU", "REF", "ALL", "READS"]
});

type Step = Box<dyn Fn(&mut Session, &Classifier) -> Result<()>>;

/// Holds each run of the fixture to the steps that `build` makes.
fn follows_pytorch(build: fn(&mut Session, &Classifier, &Optimizer) -> Result<Step>) {
    for backend in *BACKENDS {
        for run in FIXTURE["runs"].as_array().unwrap() {
            let s = &mut Session::open(backend).unwrap();
            let model = Classifier::new(s).unwrap();
            let optimizer = model.optimizer(s, run).unwrap();
            let step = build(s, &model, &optimizer).unwrap();
            for done in 0..20 {
                optimizer.set_lr(0.1 * 0.9f64.powi(done)).and_then(|()| step(s, &model)).unwrap();
            }
            println!("{backend} {run}");
            assert_close(
                &model.values(s),
                &from_value::<Vec<_>>(run["weights"].clone()).unwrap(),
                5e-6,
            );
            assert_eq!(optimizer.steps().unwrap(), 20);
            assert!(s.stats().misses <= 3, "a schedule needs no new plan");
        }
    }
}

#[test]
fn minimizing_follows_pytorch() {
    follows_pytorch(|s, model, optimizer| {
        optimizer.minimize(s, model.loss, &model.weights).and_then(|step| s.realize(step))?;
        Ok(Box::new(|s, _| s.compute()))
    });
}

#[test]
fn applying_given_gradients_follows_pytorch() {
    follows_pytorch(|s, model, optimizer| {
        let gradients = s.grad(model.loss, &model.weights)?;
        optimizer.apply(s, &model.weights, &gradients).and_then(|step| s.realize(step))?;
        Ok(Box::new(|s, _| s.compute()))
    });
}

#[test]
fn two_half_batches_accumulate_to_pytorchs_whole_one() {
    follows_pytorch(|s, model, optimizer| {
        let half = s.scale(model.loss, 0.5)?;
        let add = optimizer.accumulate(s, half, &model.weights).and_then(|add| s.plan(&[add]))?;
        let step = optimizer.step(s, &model.weights).and_then(|step| s.plan(&[step]))?;
        Ok(Box::new(move |s, model| {
            for rows in [0..3, 3..6] {
                model.feed(s, rows).and_then(|()| s.run(add))?;
            }
            s.run(step)
        }))
    });
}

fn run_once(s: &mut Session, root: Tensor) -> Result<()> {
    s.realize(root).and_then(|()| s.compute())
}

/// Takes a step for a loss, which uses the weights that are flagged.
type Descend = fn(&mut Session, &Optimizer, Tensor, &[Tensor], &[bool]) -> Result<()>;

/// The bytes of a weight and of its state.
fn bytes_of(s: &mut Session, optimizer: &Optimizer, weight: Tensor, at: usize) -> Vec<u8> {
    let state =
        optimizer.state().into_iter().filter(|(name, _)| name.starts_with(&format!("{at}.")));
    let arrays = state.map(|(_, array)| array).chain([s.value(weight).unwrap()]);
    arrays.flat_map(|array| array.bytes().unwrap().to_vec()).collect()
}

/// Holds `descend` to the runs that `fixtures/idle_weights_pytorch.py` records.
fn skips_weights_as_pytorch_does(descend: Descend) -> Result<()> {
    let fixture: Value =
        serde_json::from_str(include_str!("fixtures/idle_weights_pytorch.json")).unwrap();
    let start: [[f32; 2]; 3] = from_value(fixture["start"].clone()).unwrap();
    let steps: Vec<[Option<f32>; 3]> = from_value(fixture["factors"].clone()).unwrap();
    for backend in *BACKENDS {
        for run in fixture["runs"].as_array().unwrap() {
            println!("{backend} {run}");
            let s = &mut Session::open(backend)?;
            let weights = start.map(|values| input(s, &[2], &values));
            let optimizer = optimizer_of(run, &[s.shape(weights[0])?; 3])?;
            for factors in &steps {
                let mut loss = s.scalar(0.0)?;
                for (&w, &factor) in weights.iter().zip(factors) {
                    let Some(factor) = factor else { continue };
                    let squares = s.mul(w, w).and_then(|all| s.sum(all, &[], false))?;
                    loss = s.scale(squares, factor).and_then(|term| s.add(loss, term))?;
                }
                let before = [0, 1, 2].map(|at| bytes_of(s, &optimizer, weights[at], at));
                descend(s, &optimizer, loss, &weights, &factors.map(|own| own.is_some()))?;
                for at in (0..3).filter(|&at| factors[at].is_none()) {
                    assert_eq!(bytes_of(s, &optimizer, weights[at], at), before[at]);
                }
            }
            let expected: Vec<f32> = from_value(run["weights"].clone()).unwrap();
            assert_close(&weights.map(|w| read(s, w)).concat(), &expected, 2e-6);
            assert_eq!(optimizer.steps()?, steps.len() as u64);
        }
    }
    Ok(())
}

#[test]
fn minimize_counts_steps_for_each_weight_as_pytorch_does() -> Result<()> {
    skips_weights_as_pytorch_does(|s, optimizer, loss, weights, _| {
        optimizer.minimize(s, loss, weights).and_then(|step| run_once(s, step))
    })
}

#[test]
fn a_step_leaves_alone_what_no_accumulate_has_reached() -> Result<()> {
    skips_weights_as_pytorch_does(|s, optimizer, loss, weights, _| {
        optimizer.accumulate(s, loss, weights).and_then(|add| run_once(s, add))?;
        optimizer.step(s, weights).and_then(|step| run_once(s, step))
    })
}

#[test]
fn a_frozen_weight_counts_no_steps_even_if_it_was_reached() -> Result<()> {
    skips_weights_as_pytorch_does(|s, optimizer, loss, weights, used| {
        let mut unused = (0..3).filter(|&at| !used[at]);
        let frozen = unused.try_fold(optimizer.clone(), Optimizer::with_frozen)?;
        optimizer.accumulate(s, loss, weights).and_then(|add| run_once(s, add))?;
        optimizer.reached()?.assign(&Array::from_slice(&[3], &[1.0f32; 3])?)?;
        frozen.step(s, weights).and_then(|step| run_once(s, step))
    })
}

#[test]
fn a_part_of_the_gradients_that_is_not_all_zero_counts_as_reached() {
    on_each_backend(|s| {
        let parts = [[0.0, -0.0], [0.0, -1e-30], [1e-44, -1e-44], [0.0, f32::NAN]];
        let mut weights = parts.map(|_| input(s, &[2], &[8.0; 2])).to_vec();
        weights.push(s.weight(DType::F32, &[0])?);
        let shapes: Vec<_> = weights.iter().map(|&weight| s.shape(weight).unwrap()).collect();
        let optimizer = Optimizer::new(Sgd::default().weight_decay(1.0), 0.5, &shapes)?;
        optimizer.gradients()?.assign(&Array::from_slice(&[8], parts.as_flattened())?)?;
        optimizer.step(s, &weights).and_then(|step| run_once(s, step))?;
        assert_eq!([0, 1, 2, 3].map(|at| read(s, weights[at])[0]), [8.0, 4.0, 4.0, 4.0]);
        Ok(())
    });
}

#[test]
fn an_update_takes_one_more_step_for_each_weight_and_finds_no_infinity() -> Result<()> {
    let steps_for = |count: usize| -> Result<usize> {
        let s = &mut Session::new()?;
        let weights: Vec<_> = (0..count).map(|_| input(s, &[], &[1.0])).collect();
        let rule = AdamW::default().betas(0.0, 0.9);
        let optimizer = Optimizer::new(rule, 0.1, &vec![s.shape(weights[0])?; count])?;
        let one = input(s, &[], &[1.0]);
        let step = optimizer.with_frozen(0)?.apply(s, &weights, &vec![one; count])?;
        s.realize(step)?;
        assert!(s.find_non_finite(None)?.is_none());
        Ok(s.summary(None)?.steps.len())
    };
    assert_eq!(steps_for(42)? - steps_for(2)?, 40);
    Ok(())
}

#[test]
fn weights_that_come_in_another_order_than_before_are_refused() -> Result<()> {
    let s = &mut Session::new()?;
    let [a, b] = [1.0, 2.0].map(|value| input(s, &[], &[value]));
    let optimizer = Optimizer::new(AdamW::default(), 0.1, &[s.shape(a)?; 2])?;
    optimizer.step(s, &[a, b])?;
    assert_refused(optimizer.step(s, &[b, a]), Argument, &["weight 1", "same order"]);
    Ok(())
}

#[test]
fn each_group_has_its_own_rate_and_state() -> Result<()> {
    let s = &mut Session::new()?;
    let weights = [8.0; 3].map(|value| input(s, &[], &[value]));
    let (shapes, one) = ([s.shape(weights[0])?; 2], s.scalar(1.0)?);
    let plain = ParameterGroup::new(Sgd::default(), 1.0, &shapes);
    let heavy = ParameterGroup::new(Sgd::default().momentum(0.5), 2.0, &shapes[..1]);
    let optimizer = Optimizer::from_groups(&[plain, heavy])?;
    optimizer.apply(s, &weights, &[one; 3]).and_then(|step| run_once(s, step))?;
    assert_refused(optimizer.set_lr(0.5), ErrorKind::State, &["different rates, [1.0, 2.0]"]);
    assert_refused(optimizer.set_group_lrs(&[0.5]), Argument, &["1 rates for 2 groups"]);
    optimizer.set_group_lrs(&[0.5, 1.0]).and_then(|()| s.compute())?;
    assert_eq!(weights.map(|weight| read(s, weight)[0]), [6.5, 6.5, 4.5]);

    let other = ParameterGroup::new(Adam::default(), 1.0, &shapes);
    assert_refused(Optimizer::from_groups(&[plain, other]), Argument, &["adam", "sgd"]);
    assert_refused(Optimizer::from_groups(&[]), Argument, &["nothing to train"]);
    Ok(())
}

#[test]
fn clipping_scales_all_gradients_alike_and_only_down() {
    on_each_backend(|s| {
        let both = [input(s, &[1], &[3.0]), input(s, &[2], &[0.0, -4.0])];
        for (max_norm, expected) in [(1.0, [0.6, 0.0, -0.8]), (9.0, [3.0, 0.0, -4.0])] {
            let clipped = s.clip_grad_norm(&both, max_norm).and_then(|all| s.concat(&all, 0))?;
            s.realize(clipped).and_then(|()| s.compute())?;
            assert_close(&read(s, clipped), &expected, 1e-6);
        }
        Ok(())
    });
}

#[test]
fn a_loss_that_reads_the_weights_is_computed_before_they_change() {
    on_each_backend(|s| {
        let (w, unused) = (input(s, &[], &[3.0]), input(s, &[], &[1.0]));
        let loss = s.mul(w, w)?;
        let optimizer = Optimizer::new(Sgd::default().weight_decay(1.0), 0.25, &[s.shape(w)?; 2])?;
        let step = optimizer.minimize(s, loss, &[w, unused])?;
        s.plan(&[step, loss]).and_then(|plan| s.run(plan))?;
        assert_eq!([loss, w, unused].map(|tensor| read(s, tensor)[0]), [9.0, 0.75, 1.0]);
        assert_eq!(s.value(step)?.to_vec::<i32>()?, [1]);
        Ok(())
    });
}

#[test]
fn an_update_that_has_begun_finishes_in_spite_of_an_interrupt() -> Result<()> {
    static INTERRUPT: LazyLock<Interrupt> = LazyLock::new(Interrupt::new);
    // It updates one weight, and leaves the others to the CPU.
    let mut device = TestDevice::supporting(|operation| {
        *operation.op() == Op::AdamW && **operation.result().shape() == [5, 4]
    });
    device.tamper = |_, result| {
        INTERRUPT.raise();
        result
    };
    backend::register("RAISES", device)?;
    let mut outcomes = Vec::new();
    for (backend, interrupt) in [("CPU", &Interrupt::new()), ("RAISES", &INTERRUPT)] {
        let s = &mut Session::open(backend)?;
        let model = Classifier::new(s)?;
        let optimizer = model.optimizer(s, &FIXTURE["runs"][3])?;
        let step = optimizer.minimize(s, model.loss, &model.weights)?;
        let later = s.exp(model.weights[0])?;
        let plan = s.plan(&[step, later])?;
        assert_eq!(interrupt.watch(|| s.run(plan)).is_err(), backend == "RAISES");
        assert_eq!(optimizer.steps()?, 1);
        let (_, counts) = optimizer.state().pop().unwrap();
        assert_eq!(counts.to_vec::<i32>()?, [1; 3]);
        outcomes.push(model.values(s));
    }
    assert_close(&outcomes[0], &outcomes[1], 1e-6);
    Ok(())
}

#[test]
fn a_bad_label_changes_no_weight_and_takes_no_step() {
    on_each_backend(|s| {
        let model = Classifier::new(s)?;
        let (optimizer, before) = (model.optimizer(s, &FIXTURE["runs"][3])?, model.values(s));
        optimizer.minimize(s, model.loss, &model.weights).and_then(|step| s.realize(step))?;
        s.upload(model.labels, &[0, 1, -100, 3, 0, 0])?;
        assert_refused(s.compute(), Argument, &["cross_entropy", "class 3", "below 3"]);
        assert_eq!((model.values(s), optimizer.steps()?), (before, 0));
        Ok(())
    });
}

#[test]
fn wrong_settings_and_weights_are_refused_and_leave_no_write_behind() -> Result<()> {
    let s = &mut Session::new()?;
    let Classifier { weights: [w1, bias, w2], loss, .. } = Classifier::new(s)?;
    let shapes = [s.shape(w1)?, s.shape(w2)?];
    let rules: [(OptimizerRule, &str); 5] = [
        (RmsProp::default().alpha(1.0).into(), "alpha is 1"),
        (Sgd::default().nesterov(true).into(), "momentum above 0"),
        (Sgd::default().momentum(-1.0).into(), "momentum is -1"),
        (AdamW::default().betas(0.9, 1.0).into(), "below 1"),
        (AdamW::default().eps(f64::NAN).into(), "eps is NaN"),
    ];
    for (rule, phrase) in rules {
        assert_refused(Optimizer::new(rule, 0.1, &shapes), Argument, &[phrase]);
    }
    let optimizer = Optimizer::new(AdamW::default(), 0.1, &shapes)?;
    assert_refused(optimizer.set_lr(-1.0), Argument, &["lr is -1"]);
    assert_refused(optimizer.clone().with_max_norm(0.0), Argument, &["max_norm"]);

    let (narrow, nodes) = (s.weight(DType::F16, &[3, 5])?, format!("{s:?}"));
    assert_refused(optimizer.minimize(s, loss, &[w1]), Argument, &["2 weights, not 1"]);
    assert_refused(optimizer.minimize(s, loss, &[w1, w1]), Argument, &["given twice"]);
    assert_refused(optimizer.minimize(s, loss, &[w1, bias]), Shape, &["[5]", "[3, 5]"]);
    assert_refused(optimizer.minimize(s, loss, &[w1, narrow]), ErrorKind::DType, &["float32"]);
    assert_refused(optimizer.apply(s, &[w1, w2], &[w1, bias]), Shape, &["as its gradient"]);
    assert_eq!(format!("{s:?}"), nodes);
    optimizer.minimize(s, loss, &[w1, w2]).and_then(|step| s.realize(step))?;
    s.compute()
}

#[test]
fn dropout_is_fair_differs_on_each_run_and_repeats_from_its_seed() -> Result<()> {
    const COUNT: usize = 40_000;
    let runs = |backend, seed| -> Result<Vec<Vec<f32>>> {
        let (s, generator) = (&mut Session::open(backend)?, Generator::new(seed)?);
        let x = input(s, &[COUNT], &[3.0; COUNT]);
        let [y, other] = [s.dropout(x, 0.25, &generator)?, s.dropout(x, 0.25, &generator)?];
        let slope = s.sum(y, &[], false).and_then(|total| s.grad(total, &[x]))?[0];
        let (plan, mut masks) = (s.plan(&[y, other, slope])?, Vec::new());
        for _ in 0..2 {
            s.run(plan)?;
            let tripled: Vec<_> = read(s, slope).iter().map(|slope| slope * 3.0).collect();
            assert_eq!(read(s, y), tripled);
            masks.extend([read(s, y), read(s, other)]);
        }
        Ok(masks)
    };
    let mut masks = runs("CPU", 7)?;
    assert_eq!(masks, runs("REF", 7)?);
    masks.extend(runs("CPU", 7 + (1 << 32))?);
    masks.push([&masks[0][1..], &masks[0][..1]].concat());
    // Independent masks both drop one place in 16. Each bound is five standard deviations.
    for (at, mask) in masks.iter().enumerate() {
        assert!(mask.iter().all(|&x| x == 0.0 || x == 4.0));
        assert!(mask.iter().filter(|&&x| x == 0.0).count().abs_diff(COUNT / 4) < 433);
        for other in &masks[..at] {
            let both = mask.iter().zip(other).filter(|&(a, b)| a + b == 0.0).count();
            assert!(both.abs_diff(COUNT / 16) < 242, "{both}");
        }
    }
    Ok(())
}
