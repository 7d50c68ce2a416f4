// An optimizer's updates, as `Op::Sgd`, `Op::AdamW`, `Op::Adam` and `Op::RmsProp` define them.

#template updating
#use guard
// The scaled gradient, with an L2 penalty. With no decay, an infinite weight makes no NaN.
fn grad(i: u32, decay: f32) -> f32 {
  let scaled = gradient_float(i) * numbers_float(0u);
  if is_zero(decay) { return scaled; }
  return scaled + decay * weight_float(i);
}

fn run() {
  if tripped() { return; }
  for (var i = grid_thread; i < count; i += grid_threads) {
    update(i, numbers_float(1u), numbers_float(2u));
  }
}

#kernel sgd 256
#takes weight: words, velocity: words, gradient: words, numbers: words, count: u32, nesterov: const
#use updating
fn update(i: u32, decay: f32, rate: f32) {
  var change = grad(i, decay);
  if velocity_given != 0u {
    let moved = numbers_float(3u) * velocity_float(i) + change;
    velocity_put_float(i, moved);
    change = select(moved, change + numbers_float(3u) * moved, nesterov != 0u);
  }
  weight_put_float(i, weight_float(i) - rate * change);
}

#kernel adam 256
#takes weight: words, mean: words, square: words, gradient: words, numbers: words, count: u32
#takes decoupled: const
#use updating
fn update(i: u32, decay: f32, rate: f32) {
  let g = grad(i, select(decay, 0.0, decoupled != 0u));
  let m = mean_float(i) + numbers_float(3u) * settled(g - mean_float(i));
  let s = numbers_float(4u) * square_float(i) + numbers_float(5u) * g * g;
  let kept = select(1.0, decay, decoupled != 0u) * weight_float(i);
  weight_put_float(i, kept - rate * m / (sqrt(s) * numbers_float(6u) + numbers_float(7u)));
  mean_put_float(i, m);
  square_put_float(i, s);
}

#kernel rmsprop 256
#takes weight: words, square: words, velocity: words, mean: words, gradient: words, numbers: words
#takes count: u32
#use updating
fn update(i: u32, decay: f32, rate: f32) {
  let g = grad(i, decay);
  var variance = numbers_float(3u) * square_float(i) + numbers_float(4u) * g * g;
  square_put_float(i, variance);
  if mean_given != 0u {
    let centre = mean_float(i) + numbers_float(4u) * settled(g - mean_float(i));
    mean_put_float(i, centre);
    variance = of_rank(max(rank_of(variance - centre * centre), SIGN));
  }
  var change = g / (sqrt(variance) + numbers_float(6u));
  if velocity_given != 0u {
    change += numbers_float(5u) * velocity_float(i);
    velocity_put_float(i, change);
  }
  weight_put_float(i, weight_float(i) - rate * change);
}
