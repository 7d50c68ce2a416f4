//! What gradients cost, when they are refused, and their values where finite differences cannot
//! tell. The catalogue checks the rest.

mod common;

use common::*;
use tannin::ErrorKind::{self, Argument, Shape, State};
use tannin::{AttentionOptions, DType, GradOptions, Result, Session, Tensor};

fn named(s: &mut Session, name: &str, shape: &[usize], values: &[f32]) -> Tensor {
    let tensor = input(s, shape, values);
    s.set_name(tensor, name).map(|()| tensor).unwrap()
}

fn computed(s: &mut Session, roots: &[Tensor]) -> Result<Vec<Vec<f32>>> {
    s.plan(roots).and_then(|plan| s.run(plan))?;
    Ok(roots.iter().map(|&root| read(s, root)).collect())
}

/// The gradients of the sum of `y`.
fn slopes(s: &mut Session, y: Tensor, wanted: &[Tensor]) -> Result<Vec<Vec<f32>>> {
    let gradients = s.sum(y, &[], false).and_then(|total| s.grad(total, wanted))?;
    computed(s, &gradients)
}

/// How many times a plan for `roots` runs `op`.
fn count(s: &mut Session, op: &str, roots: &[Tensor]) -> Result<usize> {
    let summary = s.plan(roots).and_then(|plan| s.summary(plan))?;
    Ok(summary.steps.iter().map(|step| step.ops.matches(op).count()).sum())
}

#[test]
fn the_gradient_of_a_norm_leaves_its_operands_alone() {
    on_each_backend(|s| {
        let (x, dy) = (input(s, &[2], &[3.0, 4.0]), input(s, &[2], &[1.0, 0.0]));
        let y = s.rms_norm(x, None, 0.0)?;
        let dx = s.grad_with(y, &[x], GradOptions::default().grad_output(dy))?;
        for _ in 0..2 {
            assert_close(&computed(s, &dx)?[0], &[0.181019, -0.135765], 1e-6);
        }
        Ok(())
    });
}

#[test]
fn a_fused_softmax_has_its_gradient() {
    on_each_backend(|s| {
        let x = input(s, &[2], &[0.0, 0.0]);
        let first = s.softmax(x, -1).and_then(|y| s.slice(y, 0, ..1))?;
        assert_eq!(slopes(s, first, &[x])?, [[0.25, -0.25]]);
        Ok(())
    });
}

#[test]
fn kinks_and_ties_follow_pytorch() {
    on_each_backend(|s| {
        let (x, other) = (input(s, &[3], &[-2.0, 0.0, 2.0]), input(s, &[3], &[0.0; 3]));
        let [relu, abs, maximum] = [s.relu(x)?, s.abs(x)?, s.maximum(x, other)?];
        assert_eq!(slopes(s, relu, &[x])?, [[0.0, 0.0, 1.0]]);
        assert_eq!(slopes(s, abs, &[x])?, [[-1.0, 0.0, 1.0]]);
        assert_eq!(slopes(s, maximum, &[x, other])?, [[0.0, 0.5, 1.0], [1.0, 0.5, 0.0]]);
        let top = s.max(abs, &[], false)?;
        assert_eq!(slopes(s, top, &[x])?, [[-0.5, 0.0, 0.5]]);

        let (base, exponent) = (input(s, &[2], &[0.0, 0.0]), input(s, &[2], &[0.0, 2.0]));
        let power = s.pow(base, exponent)?;
        assert_eq!(slopes(s, power, &[base, exponent])?, [[0.0, 0.0], [0.0, 0.0]]);
        let image = input(s, &[2, 2], &[1.0, 5.0, 5.0, 5.0]);
        let pooled = s.max_pool2d(image, [2, 2], [2, 2], [0, 0])?;
        assert_eq!(slopes(s, pooled, &[image])?, [[0.0, 1.0, 0.0, 0.0]]);
        Ok(())
    });
}

#[test]
fn keys_that_are_not_in_use_pass_no_nan_to_a_gradient() {
    on_each_backend(|s| {
        let q = input(s, &[1, 1], &[0.0]);
        let [k, v] = [[1.0, 3.0], [2.0, 6.0]].map(|[a, b]| input(s, &[3, 1], &[a, b, f32::NAN]));
        let length = s.scalar(2)?;
        let y = s.attention(q, k, v, AttentionOptions::default().length(length))?;
        // With equal shares, the slope along q is the covariance of keys and values.
        let expected = [vec![2.0], vec![0.0; 3], vec![0.5, 0.5, 0.0]];
        assert_eq!(slopes(s, y, &[q, k, v])?, expected);
        Ok(())
    });
}

#[test]
fn detach_stops_a_gradient_and_narrow_floats_get_float32_ones() {
    on_each_backend(|s| {
        let x = input(s, &[2], &[3.0, 5.0]);
        let narrow = s.cast(x, DType::F16)?;
        let y = s.detach(x).and_then(|same| s.mul(narrow, same))?;
        assert_eq!(slopes(s, y, &[x, narrow])?, [[3.0, 5.0], [3.0, 5.0]]);
        Ok(())
    });
}

#[test]
fn a_gradient_can_be_differentiated_where_its_ops_can() -> Result<()> {
    let s = &mut Session::new()?;
    let x = input(s, &[2], &[1.0, 2.0]);
    let cube = s.mul(x, x).and_then(|square| s.mul(square, x))?;
    let slope = s.sum(cube, &[], false).and_then(|total| s.grad(total, &[x]))?[0];
    assert_eq!(slopes(s, slope, &[x])?, [[6.0, 12.0]]);

    let slope = s.gelu(x).and_then(|y| s.sum(y, &[], false)).and_then(|y| s.grad(y, &[x]))?[0];
    assert_refused(slopes(s, slope, &[x]), Argument, &["gelu_grad", "has no gradient"]);

    let (image, w) = (s.reshape(x, &[1, 2])?, input(s, &[1, 1, 1], &[3.0]));
    let y = s.conv1d(image, w, None, Default::default()).and_then(|y| s.sum(y, &[], false))?;
    let penalty = s.grad(y, &[x]).and_then(|slope| s.add(slope[0], w))?;
    assert_eq!(slopes(s, penalty, &[w])?, [[4.0]]);
    Ok(())
}

#[test]
fn frozen_weights_cost_no_gradient_work() -> Result<()> {
    let s = &mut Session::new()?;
    let x = s.input(DType::F32, &[4, 8])?;
    let weights = [(); 3].map(|()| s.weight(DType::F32, &[8, 8]).unwrap());
    let y = weights.iter().try_fold(x, |x, &w| s.linear(x, w).and_then(|y| s.tanh(y)))?;
    let loss = s.mean(y, &[], false)?;
    // Three products forward, one for each weight, and one for each layer that is passed through.
    for (wanted, products) in [(&weights[..], 8), (&weights[2..], 4), (&weights[..1], 6)] {
        let gradients = s.grad(loss, wanted)?;
        assert_eq!(count(s, "matmul", &gradients)?, products);
    }
    Ok(())
}

#[test]
fn a_request_that_makes_no_sense_is_refused_and_leaves_nothing_behind() -> Result<()> {
    let s = &mut Session::new()?;
    let (x, unused) = (named(s, "x", &[2], &[1.0, 2.0]), named(s, "unused", &[3], &[0.0; 3]));
    let (y, ids) = (s.exp(x)?, s.argmax(x, &[], false)?);
    let [loss, rounded] = [s.sum(y, &[], false)?, s.cast(ids, DType::F32)?];
    let nodes = format!("{s:?}");

    assert_refused(s.grad(y, &[x]), Shape, &["not a single value", "sum"]);
    assert_refused(s.grad(loss, &[]), Argument, &["no gradient is asked for"]);
    assert_refused(s.grad(loss, &[ids]), ErrorKind::DType, &["int32"]);
    assert_refused(s.grad(loss, &[x, unused]), Argument, &["does not depend on 'unused'"]);
    assert_refused(s.grad(rounded, &[x]), Argument, &["only through integers"]);
    let seeded = GradOptions::default().grad_output(unused).stored(true);
    assert_refused(s.grad_with(y, &[x], seeded), Shape, &["'unused' [3]", "[2]"]);
    assert_eq!(format!("{s:?}"), nodes);

    s.resize(x, &[1, 2])?;
    s.grad(loss, &[x])?;
    assert_refused(s.resize(x, &[2]), Shape, &["a gradient was built for 'x'"]);
    s.resize(unused, &[1, 3])
}

#[test]
fn a_gradient_through_a_write_is_an_error_with_or_without_an_edge() -> Result<()> {
    let s = &mut Session::new()?;
    let (x, cache) = (named(s, "x", &[2], &[1.0, 2.0]), named(s, "cache", &[2], &[0.0; 2]));
    let before = s.mul(cache, x)?;
    let written = s.exp(x).and_then(|y| s.copy_into(cache, y))?;
    let stored = s.exp(x).and_then(|y| s.stored(y))?;
    for (read, phrase) in [(written, "overwritten"), (cache, "overwritten"), (stored, "stored")] {
        let y = s.add(read, x)?;
        assert_refused(slopes(s, y, &[x]), Argument, &[phrase, "no gradient", "detach"]);
    }
    assert_eq!(slopes(s, before, &[x])?, [[0.0, 0.0]]);
    let y = s.detach(written).and_then(|read| s.add(read, x))?;
    assert_eq!(slopes(s, y, &[x])?, [[1.0, 1.0]]);

    // A constant that replaces part of a result takes that part's gradient away.
    let (y, zero) = (s.exp(x)?, s.scalar(0.0)?);
    s.slice(y, 0, ..1).and_then(|part| s.copy_into(part, zero))?;
    assert_refused(slopes(s, y, &[x]), Argument, &["overwritten"]);
    Ok(())
}

#[test]
fn writes_come_after_all_the_gradients_or_else_the_plan_is_refused() {
    on_each_backend(|s| {
        let (a, b) = (named(s, "a", &[], &[2.0]), named(s, "b", &[], &[3.0]));
        let loss = s.mul(a, b)?;
        let gradients = s.grad(loss, &[a, b])?;
        let writes = [s.copy_into(a, gradients[0])?, s.copy_into(b, gradients[1])?];
        assert_eq!(computed(s, &writes)?, [[3.0], [2.0]]);

        let cleared = s.scalar(0.0).and_then(|zero| s.copy_into(b, zero))?;
        assert_refused(
            s.plan(&[loss, cleared, gradients[0]]),
            State,
            &["needs 'b'", "overwritten"],
        );
        assert_eq!(computed(s, &[cleared, loss, gradients[0]])?, [[0.0]; 3]);
        Ok(())
    });
}

#[test]
fn a_stored_backward_pass_computes_nothing_twice_and_notices_stale_weights() {
    on_each_backend(|s| {
        let (x, w) =
            (named(s, "x", &[1, 2], &[1.0, -1.0]), named(s, "w", &[2, 2], &[1.0, 0.0, 0.0, 1.0]));
        let y = s.linear(x, w).and_then(|pre| s.relu(pre))?;
        let dy = s.input(DType::F32, &[1, 2])?;
        let gradients =
            s.grad_with(y, &[x, w], GradOptions::default().grad_output(dy).stored(true))?;
        assert_eq!([count(s, "relu", &gradients)?, count(s, "matmul", &gradients)?], [0, 2]);
        s.realize(y)?;
        s.upload(dy, &[5.0f32, 7.0])?;
        assert_eq!(computed(s, &gradients).unwrap_err().kind(), State);

        s.compute()?;
        s.upload(dy, &[2.0f32, 3.0])?;
        assert_eq!(computed(s, &gradients)?, [vec![2.0, 0.0], vec![2.0, -2.0, 0.0, 0.0]]);
        s.upload(w, &[0.0f32; 4])?;
        assert_refused(computed(s, &gradients), State, &["'w'", "run the forward plan first"]);
        s.compute()?;
        assert_eq!(computed(s, &gradients)?[0], [0.0, 0.0]);
        Ok(())
    });
}

#[test]
fn a_write_cannot_hide_a_path_by_being_wanted_or_by_being_built_late() -> Result<()> {
    let s = &mut Session::new()?;
    let (w, cache) = (named(s, "w", &[], &[2.0]), named(s, "cache", &[], &[5.0]));
    let loss = s.mul(cache, w)?;
    let slope = s.grad(loss, &[w])?[0];
    let fill = s.scale(w, 3.0).and_then(|new| s.copy_into(cache, new))?;
    assert_refused(s.plan(&[fill, loss, slope]), Argument, &["reads 'cache'", "no gradient"]);
    assert_eq!(computed(s, &[slope, fill])?, [[5.0], [6.0]]);

    let later = s.add(cache, w)?;
    assert_refused(s.grad(later, &[w, cache]), Argument, &["reads 'cache'", "no gradient"]);
    Ok(())
}

#[test]
fn a_weight_stands_for_itself_after_a_step_of_descent_by_hand() -> Result<()> {
    let s = &mut Session::new()?;
    let (w, mut steps) = (input(s, &[], &[8.0]), Vec::new());
    for _ in 0..2 {
        let slope = s.mul(w, w).and_then(|loss| s.grad(loss, &[w]))?[0];
        let next = s.scale(slope, 0.25).and_then(|step| s.sub(w, step))?;
        steps.push(s.copy_into(w, next)?);
    }
    assert_eq!(computed(s, &steps)?[1], [2.0]);
    Ok(())
}

#[test]
fn a_plan_from_before_stored_gradients_cannot_overwrite_what_they_need() -> Result<()> {
    let s = &mut Session::new()?;
    let (x, w) = (named(s, "x", &[], &[1.0]), named(s, "w", &[], &[2.0]));
    let y = s.mul(x, w)?;
    let cleared = s.scalar(0.0).and_then(|zero| s.copy_into(w, zero))?;
    let loss = s.detach(cleared).and_then(|zero| s.add(y, zero))?;
    let early = s.plan(&[loss])?;
    s.run(early)?;
    let slopes = s.grad_with(loss, &[x], GradOptions::default().stored(true))?;
    assert_refused(computed(s, &slopes), State, &["run the forward plan first"]);
    assert_refused(s.run(early), State, &["'w'"]);
    Ok(())
}

#[test]
fn stored_gradients_never_mix_two_forward_passes() -> Result<()> {
    let s = &mut Session::new()?;
    let (x, w) = (named(s, "x", &[], &[1.0]), named(s, "w", &[], &[2.0]));
    let y = s.mul(x, w)?;
    let loss = s.mul(y, y)?;
    let slope = s.grad_with(loss, &[w], GradOptions::default().stored(true))?;
    computed(s, &[loss])?;
    assert_eq!(computed(s, &slope)?, [[4.0]]);
    computed(s, &[y])?;
    assert_refused(computed(s, &slope), State, &["run the forward plan first"]);

    let write = s.scalar(3.0).and_then(|three| s.copy_into(x, three))?;
    assert_refused(s.plan(&[y, write, loss]), State, &["need 'x'", "on the way"]);
    computed(s, &[write, loss])?;
    assert_eq!(computed(s, &slope)?, [[36.0]]);
    Ok(())
}

/// The forward and stored backward plans of the sum of `x * w`, and the gradient of `x`.
fn stored_passes(s: &mut Session, w: Tensor) -> Result<([tannin::PlanId; 2], Tensor)> {
    s.set_name(w, "w")?;
    let x = named(s, "x", &[], &[1.0]);
    let loss = s.mul(x, w).and_then(|y| s.sum(y, &[], false))?;
    let slope = s.grad_with(loss, &[x], GradOptions::default().stored(true))?[0];
    Ok(([s.plan(&[loss])?, s.plan(&[slope])?], slope))
}

#[test]
fn any_write_to_an_array_makes_stored_gradients_stale() -> Result<()> {
    use tannin::{Array, Optimizer, Sgd};
    let writes: [fn(&Array) -> Result<()>; 4] = [
        |array| array.assign(&Array::from_slice(&[], &[3.0f32])?),
        |array| array.bytes_mut().map(|mut bytes| bytes.copy_from_slice(&3f32.to_ne_bytes())),
        |array| {
            let other = &mut Session::new()?;
            other.bind(array, true).and_then(|w| other.upload(w, &[3.0f32]))
        },
        |array| {
            let other = &mut Session::new()?;
            let (w, gradient) = (other.bind(array, true)?, other.scalar(-1.0)?);
            let optimizer = Optimizer::new(Sgd::default(), 1.0, &[array.shape()])?;
            let step = optimizer.apply(other, &[w], &[gradient])?;
            other.realize(step).and_then(|()| other.compute())
        },
    ];
    for write in writes {
        let (s, array) = (&mut Session::new()?, Array::from_slice(&[], &[2.0f32])?);
        let w = s.bind(&array, false)?;
        let ([forward, backward], slope) = stored_passes(s, w)?;
        s.run(forward).and_then(|()| write(&array))?;
        for _ in 0..2 {
            assert_refused(s.run(backward), State, &["need 'w'", "run the forward plan first"]);
        }
        assert_refused(s.profile(backward), State, &["need 'w'"]);
        s.run(forward).and_then(|()| s.run(backward))?;
        assert_eq!(read(s, slope), [3.0]);
    }
    Ok(())
}

#[test]
fn only_a_write_to_their_own_part_of_a_buffer_makes_stored_gradients_stale() -> Result<()> {
    let (s, other) = (&mut Session::new()?, &mut Session::new()?);
    let [beside, w] = [s.weight(DType::F32, &[16])?, s.weight(DType::F32, &[2])?];
    let ([forward, backward], slope) = stored_passes(s, w)?;
    s.upload(w, &[2.0f32, 3.0]).and_then(|()| s.run(forward))?;
    let buffer = s.allocate_weights(None)?;
    let [before, within] = [60, 68].map(|offset| {
        let (weight, one) = (other.weight(DType::F32, &[]).unwrap(), other.scalar(1.0).unwrap());
        other.place(weight, &buffer, offset).unwrap();
        other.copy_into(weight, one).and_then(|write| other.plan(&[write])).unwrap()
    });
    s.upload(beside, &[1.0f32; 16]).and(other.run(before)).and(buffer.set_bytes(72, &[1]))?;
    s.run(backward)?;
    assert_eq!(read(s, slope), [5.0]);

    other.run(within)?;
    assert_refused(s.run(backward), State, &["need 'w'"]);
    s.run(forward).and(buffer.set_bytes(64, &[1]))?;
    assert_refused(s.run(backward), State, &["need 'w'"]);
    Ok(())
}

#[test]
fn a_plan_that_writes_an_array_and_then_reads_it_leaves_stored_gradients_fresh() -> Result<()> {
    let (s, array) = (&mut Session::new()?, tannin::Array::zeros(DType::F32, &[])?);
    let (w, three) = (s.bind(&array, true)?, s.scalar(3.0)?);
    let (write, loss) = (s.copy_into(w, three)?, s.mul(w, w)?);
    let slope = s.grad_with(loss, &[w], GradOptions::default().stored(true))?;
    let forward = s.plan(&[write, loss])?;
    // A profile's write goes to a copy, which the gradients would not read.
    s.profile(forward)?;
    assert_refused(computed(s, &slope), State, &["run the forward plan first"]);
    s.run(forward)?;

    // Neither planning a write nor profiling it is a write.
    let update = s.copy_into(w, slope[0]).and_then(|update| s.plan(&[update]))?;
    s.profile(update).and_then(|_| s.run(update))?;
    assert_eq!(floats(&array), [6.0]);
    Ok(())
}
