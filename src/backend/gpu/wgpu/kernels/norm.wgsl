// Ops that normalise rows. A block takes a row.

// The softmax of the `n` values that `score` gives for a row. Every thread of the block takes part.
#template shares
#use exponential
#use logarithm
#use block_sum
#use block_max
struct Shares { top: f32, total: f32 }

fn shares_of(row: vec2u, n: u32) -> Shares {
  var own = rank_of(minus_infinity());
  for (var i = thread; i < n; i += THREADS) { own = max(own, rank_of(score(row, i))); }
  var top = of_rank(block_max(own));
  // A row that is all hidden gives zeros.
  var sum = f32(is_minus_infinity(top));
  top = select(top, 0.0, is_minus_infinity(top));
  for (var i = thread; i < n; i += THREADS) { sum += exponential(score(row, i) - top); }
  return Shares(top, block_sum(sum));
}

fn share(shares: Shares, value: f32) -> f32 {
  return exponential(value - shares.top) / shares.total;
}
fn log_share(shares: Shares, value: f32) -> f32 {
  return settled(value - shares.top) - logarithm(shares.total);
}

#kernel softmax 128
#takes x: rows, mask: rows, to: words, rows: u32, scale: f32, is_log: const
#use shares
// `row` is where it starts in `x` and in the mask.
fn score(row: vec2u, i: u32) -> f32 {
  let more = mask_float(row.y + i * mask_step);
  return settled(select(settled(x_float(row.x + i) * scale) + more, more, is_minus_infinity(more)));
}

fn run() {
  for (var row = block; row < rows; row += blocks) {
    let starts = vec2u(x_offset(row), mask_offset(row));
    let shares = shares_of(starts, x_length);
    for (var i = thread; i < x_length; i += THREADS) {
      let value = score(starts, i);
      let result = select(share(shares, value), log_share(shares, value), is_log != 0u);
      to_put_float(row * x_length + i, result);
    }
  }
}

// There is no float64. So that a huge or tiny value costs no accuracy, a row is first multiplied by
// `unit`, a power of two. So that a large mean costs none, `rest` is what its first sum left out.
#template moments
#use division
#use block_max
#use block_sums
struct Moments { unit: f32, mean: f32, rest: f32, scale: f32 }

fn deviation(moments: Moments, value: f32) -> f32 {
  return settled(settled(value * moments.unit) - moments.mean);
}
fn normal(moments: Moments, value: f32) -> f32 {
  return settled(deviation(moments, value) - moments.rest) * moments.scale;
}

fn moments_of(start: u32) -> Moments {
  let n = f32(x_length);
  var top = magnitude_of(square_root(eps));
  for (var i = thread; i < x_length; i += THREADS) {
    top = max(top, x_word(start + i) & MAGNITUDE);
  }
  var moments =
    Moments(float_of((254u - clamp(block_max(top) >> 23u, 1u, 253u)) << 23u), 0.0, 0.0, 0.0);
  if is_centred != 0u {
    var sum = 0.0;
    for (var i = thread; i < x_length; i += THREADS) {
      sum += deviation(moments, x_float(start + i));
    }
    moments.mean = block_sums(vec4f(sum)).x / n;
  }
  var sums = vec4f();
  for (var i = thread; i < x_length; i += THREADS) {
    let apart = deviation(moments, x_float(start + i));
    sums += vec4f(apart, apart * apart, 0.0, 0.0);
  }
  sums = block_sums(sums) / n;
  moments.rest = select(0.0, sums.x, is_centred != 0u);
  let variance = of_rank(max(rank_of(sums.y - moments.rest * moments.rest), SIGN));
  let least = select(max(settled(eps * moments.unit) * moments.unit, 1e-37), 0.0, is_zero(eps));
  moments.scale = divide(1.0, square_root(variance + least));
  return moments;
}

fn weighted(value: f32, i: u32) -> f32 {
  return select(value, value * weight_float(i), weight_given != 0u);
}

#kernel normalise 128
#takes x: rows, weight: words, bias: words, is_centred: const, eps: f32, to: words, rows: u32
#use moments
fn run() {
  for (var row = block; row < rows; row += blocks) {
    let start = x_offset(row);
    let moments = moments_of(start);
    for (var i = thread; i < x_length; i += THREADS) {
      let value = weighted(normal(moments, x_float(start + i)), i);
      to_put_float(row * x_length + i, value + bias_float(i));
    }
  }
}

#kernel normalise_backward 128
#takes x: rows, gradient: rows, weight: words, to: words, rows: u32, is_centred: const, eps: f32
#use moments
fn run() {
  for (var row = block; row < rows; row += blocks) {
    let start = x_offset(row);
    let grads = gradient_offset(row);
    let moments = moments_of(start);
    var sums = vec4f();
    for (var i = thread; i < x_length; i += THREADS) {
      let grad = settled(weighted(gradient_float(grads + i), i));
      sums += vec4f(grad, grad * normal(moments, x_float(start + i)), 0.0, 0.0);
    }
    sums = block_sums(sums) / f32(x_length);
    for (var i = thread; i < x_length; i += THREADS) {
      let grad =
        settled(weighted(gradient_float(grads + i), i)) - select(0.0, sums.x, is_centred != 0u);
      let scaled = (grad - normal(moments, x_float(start + i)) * sums.y) * moments.scale;
      to_put_float(row * x_length + i, settled(scaled) * moments.unit);
    }
  }
}
