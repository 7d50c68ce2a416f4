//! Saving a run and going on with it.

mod common;

use std::path::{Path, PathBuf};

use common::*;
use tannin::ErrorKind::{Argument, Format, Shape};
use tannin::{
    AdamW, Array, Checkpoint, DType, Generator, LossReduction, Optimizer, PlanId, Result,
    SaveOptions, Session, Sgd, Tensor,
};

/// A linear layer behind a dropout, which takes two batches for each step.
struct Run {
    session: Session,
    weight: Array,
    optimizer: Optimizer,
    generator: Generator,
    plans: [PlanId; 2],
}

impl Run {
    fn new(seed: u64) -> Result<Self> {
        let (mut s, weight) = (Session::open("REF")?, random(&[3, 8], seed));
        let optimizer = Optimizer::new(AdamW::default(), 0.01, &[weight.shape()])?;
        let (generator, w) = (Generator::new(seed)?, s.bind(&weight, true)?);
        let (x, y) = (s.bind(&random(&[4, 8], 100), false)?, s.bind(&random(&[4, 3], 101), false)?);
        let guess = s.dropout(x, 0.5, &generator).and_then(|x| s.linear(x, w))?;
        let loss = s.mse_loss(guess, y, LossReduction::Mean)?;
        let roots = [optimizer.accumulate(&mut s, loss, &[w])?, optimizer.step(&mut s, &[w])?];
        let plans = [s.plan(&roots[..1])?, s.plan(&roots[1..])?];
        Ok(Self { session: s, weight, optimizer, generator, plans })
    }

    fn feed(&mut self, batches: std::ops::Range<usize>) -> Result<()> {
        let mut plans = batches.flat_map(|batch| self.plans[..1 + batch % 2].to_vec());
        plans.try_for_each(|plan| self.session.run(plan))
    }

    fn checkpoint(&self) -> Checkpoint {
        let weights = Checkpoint::new().weight("w", &self.weight);
        weights.optimizer(&self.optimizer).generator(&self.generator)
    }
}

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.ckpt"))
}

/// Seven batches in, halfway through a step, and at a rate that is not the first.
fn halfway() -> Result<Run> {
    let mut run = Run::new(1)?;
    run.optimizer.set_lr(0.02).and_then(|()| run.feed(0..7)).map(|()| run)
}

fn assert_resumes(path: &Path, tolerance: f32) -> Result<()> {
    let (mut original, mut resumed) = (halfway()?, Run::new(2)?);
    assert_eq!(resumed.checkpoint().load(path)?, [("epoch".into(), "3".into())]);
    original.feed(7..20).and(resumed.feed(7..20))?;
    assert_close(&floats(&resumed.weight), &floats(&original.weight), tolerance);
    assert_eq!((resumed.optimizer.steps()?, resumed.optimizer.lr()?), (10, 0.02));
    Ok(())
}

#[test]
fn a_resumed_run_goes_on_bit_for_bit() -> Result<()> {
    halfway()?.checkpoint().save(scratch("resumed"), &[("epoch", "3")])?;
    assert_resumes(&scratch("resumed"), 0.0)
}

/// The file was saved as in the test above. It must never be written again.
#[test]
fn a_checkpoint_of_version_1_still_resumes() -> Result<()> {
    assert_resumes(Path::new("tests/fixtures/checkpoint_v1.safetensors"), 1e-6)
}

/// The same holds for this one.
#[test]
fn a_checkpoint_of_version_2_still_resumes() -> Result<()> {
    assert_resumes(Path::new("tests/fixtures/checkpoint_v2.safetensors"), 1e-6)
}

#[test]
fn version_1_gives_each_weight_the_one_count_and_finishes_its_step() -> Result<()> {
    let run = Run::new(2)?;
    run.checkpoint().load("tests/fixtures/checkpoint_v1.safetensors")?;
    let (_, counts) =
        run.optimizer.state().into_iter().find(|own| own.0 == "weight_steps").unwrap();
    assert_eq!((counts.to_vec::<i32>()?, floats(run.optimizer.reached()?)), (vec![3], vec![1.0]));
    Ok(())
}

/// Two weights of one shape, named `a` and `b`, and an optimizer for them.
struct Pair {
    session: Session,
    arrays: [Array; 2],
    weights: [Tensor; 2],
    optimizer: Optimizer,
}

impl Pair {
    fn new() -> Result<Self> {
        let (mut session, arrays) = (Session::new()?, [1, 2].map(|seed| random(&[], seed)));
        let weights = [session.bind(&arrays[0], true)?, session.bind(&arrays[1], true)?];
        let optimizer = Optimizer::new(AdamW::default(), 0.1, &[arrays[0].shape(); 2])?;
        Ok(Self { session, arrays, weights, optimizer })
    }

    /// Accumulates `factor` as the gradient of one weight.
    fn accumulate(&mut self, position: usize, factor: f32) -> Result<()> {
        let (s, weights) = (&mut self.session, self.weights);
        let loss = s.scale(weights[position], factor)?;
        let root = self.optimizer.accumulate(s, loss, &weights)?;
        s.realize(root).and_then(|()| s.compute())
    }

    fn step(&mut self) -> Result<()> {
        let root = self.optimizer.step(&mut self.session, &self.weights)?;
        self.session.realize(root).and_then(|()| self.session.compute())
    }

    fn checkpoint(&self) -> Checkpoint {
        let [a, b] = &self.arrays;
        Checkpoint::new().weight("a", a).weight("b", b).optimizer(&self.optimizer)
    }
}

#[test]
fn each_weights_count_and_whether_it_was_reached_are_resumed() -> Result<()> {
    let (mut original, mut resumed) = (Pair::new()?, Pair::new()?);
    for position in [0, 0, 1] {
        original.accumulate(position, 1.0).and_then(|()| original.step())?;
    }
    original.accumulate(1, 0.0).and_then(|()| original.checkpoint().save(scratch("pair"), &[]))?;
    resumed.accumulate(0, 1.0).and_then(|()| resumed.checkpoint().load(scratch("pair")))?;
    let before = original.arrays.each_ref().map(floats);
    original.step().and(resumed.step())?;
    let after = resumed.arrays.each_ref().map(floats);
    assert_eq!(after, original.arrays.each_ref().map(floats));
    assert!(after[0] == before[0] && after[1] != before[1]);
    Ok(())
}

#[test]
fn weights_in_another_order_are_refused_by_the_load_or_by_the_first_step() -> Result<()> {
    let (mut saved, path) = (Pair::new()?, scratch("order"));
    saved.accumulate(0, 1.0).and_then(|()| saved.step())?;
    saved.checkpoint().save(&path, &[])?;

    let (mut early, mut late) = (Pair::new()?, Pair::new()?);
    early.weights.reverse();
    late.weights.reverse();
    early.step()?;
    assert_refused(early.checkpoint().load(&path), Argument, &[r#"["b","a"]"#, "same order"]);
    assert_eq!(floats(&early.arrays[0]), floats(&random(&[], 1)));
    late.checkpoint().load(&path)?;
    assert_refused(late.step(), Argument, &["same order"]);

    // A session's own weights are known by their names.
    let mut named = Pair::new()?;
    for (weight, name) in named.weights.iter_mut().zip(["b", "a"]) {
        *weight = named.session.weight(DType::F32, &[])?;
        named.session.set_name(*weight, name)?;
    }
    named.step()?;
    assert_refused(named.checkpoint().load(&path), Argument, &["same order"]);
    Ok(())
}

#[test]
fn the_weights_load_without_the_rest() -> Result<()> {
    let (run, weight, path) = (halfway()?, Array::zeros(DType::F32, &[3, 8])?, scratch("weights"));
    run.checkpoint().save(&path, &[])?;
    Checkpoint::new().weight("w", &weight).load(&path)?;
    assert_eq!(floats(&weight), floats(&run.weight));
    Ok(())
}

#[test]
fn a_file_that_does_not_fit_is_refused_and_changes_nothing() -> Result<()> {
    let (run, path) = (Run::new(2)?, scratch("misfit"));
    halfway()?.checkpoint().save(&path, &[])?;
    let other = random(&[8, 3], 3);
    let [sgd, wide] = [
        Optimizer::new(Sgd::default(), 0.1, &[run.weight.shape()])?,
        Optimizer::new(AdamW::default(), 0.1, &[other.shape()])?,
    ];
    assert_refused(run.checkpoint().weight("b", &other).load(&path), Argument, &["lacks \"b\""]);
    assert_refused(Checkpoint::new().load(&path), Argument, &["misfit.ckpt", "\"w\" has no place"]);
    assert_refused(run.checkpoint().optimizer(&sgd).load(&path), Argument, &["adamw, not sgd"]);
    assert_refused(run.checkpoint().optimizer(&wide).load(&path), Shape, &["0.exp_avg", "[8, 3]"]);
    assert_refused(run.checkpoint().save(&path, &[("tannin.x", "")]), Argument, &["rename"]);

    let plain = SaveOptions::default().format(tannin::Format::Safetensors);
    let newer = plain.clone().metadata("tannin.checkpoint", "4");
    for (options, phrase) in [(plain, "no checkpoint"), (newer, "upgrade Tannin")] {
        tannin::save(&path, &[("w", &random(&[3, 8], 9))], &options)?;
        assert_refused(run.checkpoint().load(&path), Format, &[phrase]);
    }
    assert_eq!((floats(&run.weight), run.optimizer.steps()?), (floats(&random(&[3, 8], 2)), 0));
    Ok(())
}

#[test]
fn a_save_beside_a_running_trainer_sees_whole_steps() -> Result<()> {
    // Every weight falls by exactly 1 at each step.
    let weights: Vec<_> = (0..40).map(|_| Array::zeros(DType::F32, &[]).unwrap()).collect();
    let optimizer = Optimizer::new(Sgd::default(), 1.0, &[weights[0].shape(); 40])?;
    let s = &mut Session::new()?;
    let bound = weights.iter().map(|weight| s.bind(weight, true)).collect::<Result<Vec<_>>>()?;
    let one = s.scalar(1.0)?;
    optimizer.apply(s, &bound, &[one; 40]).and_then(|step| s.realize(step))?;
    let all = Checkpoint::new().optimizer(&optimizer);
    let all = (weights.iter().zip(0..)).fold(all, |all, (w, at)| all.weight(format!("{at}"), w));

    std::thread::scope(|scope| {
        let saver = scope.spawn(|| {
            for _ in 0..10 {
                all.save(scratch("busy"), &[])?;
                let file = tannin::TensorFile::open(scratch("busy"))?;
                let steps = file.get("tannin.optimizer.step")?.to_vec::<i32>()?[0];
                for at in 0..40 {
                    assert_eq!(floats(&file.get(&format!("{at}"))?), [-steps as f32]);
                }
            }
            Ok(())
        });
        while !saver.is_finished() {
            s.compute()?;
        }
        saver.join().unwrap()
    })
}
