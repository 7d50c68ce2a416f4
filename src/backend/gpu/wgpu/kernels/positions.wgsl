// The ops that tell attention of positions.

#kernel causal_mask 256
#takes x: words, to: words, count: u32, queries: u32, keys: u32, past: u32
fn run() {
  for (var i = grid_thread; i < count; i += grid_threads) {
    let is_seen = i32(i % keys) - i32(i / keys % queries) <= i32(past);
    to_put(i, select(SIGN | INFINITE, x_word(i), is_seen));
  }
}

// Magnitudes with 64 bits of mantissa, in integers: `digits / 2^64 * 2^exponent`.
#template real
#use wide
struct Real { digits: vec2u, exponent: i32 }

fn real_of_float(bits: u32) -> Real {
  return Real(vec2u(0u, mantissa_of(bits) << 8u), i32((bits >> 23u) & 255u) - 126);
}

fn real_of_float64(bits: vec2u) -> Real {
  return Real(wide_shift(bits, 11) | vec2u(0u, SIGN), i32((bits.y >> 20u) & 0x7ffu) - 1022);
}

fn real_of_whole(x: u32) -> Real {
  let unused = countLeadingZeros(x);
  return Real(vec2u(0u, x << unused), 32 - i32(unused));
}

// By long division, a byte at a time.
fn reciprocal_of_float(bits: u32) -> Real {
  var digits = vec2u();
  var rest = LEAST_NORMAL - 1u;
  for (var i = 0u; i < 8u; i++) {
    rest = (rest << 8u) | 255u;
    digits = wide_shift(digits, 8) | vec2u(rest / mantissa_of(bits), 0u);
    rest %= mantissa_of(bits);
  }
  return Real(digits, 127 - i32((bits >> 23u) & 255u));
}

fn real_product(a: Real, b: Real) -> Real {
  var digits = wide_product(a.digits.y, b.digits.y);
  digits = wide_sum(digits, vec2u(wide_product(a.digits.x, b.digits.y).y, 0u));
  digits = wide_sum(digits, vec2u(wide_product(a.digits.y, b.digits.x).y, 0u));
  let is_short = i32(digits.y < SIGN);
  return Real(wide_shift(digits, is_short), a.exponent + b.exponent - is_short);
}

// The angle has 64 bits, since a late position rotates a pair many thousands of times. A thread
// takes one column of a few rows, which share its frequency.
#kernel rope 256
#takes x: rows, positions: view, factors: words, count: u32, dims: u32, adjacent: u32
#takes pair_count: u32, scale: u64, ratio: u64, to: words
#use real
#use circle
const ROWS = 8u;

// In turns for each position. Each pair's is `ratio` times that of the one before.
fn frequency_of(pair: u32, factor: u32) -> Real {
  var frequency = real_product(Real(vec2u(0x4e441529u, 0xa2f9836eu), -2), real_of_float64(scale));
  if factors_given != 0u { frequency = real_product(frequency, reciprocal_of_float(factor)); }
  var power = real_of_float64(ratio);
  for (var bits = pair; bits != 0u; bits /= 2u) {
    if bits % 2u == 1u { frequency = real_product(frequency, power); }
    power = real_product(power, power);
  }
  return frequency;
}

fn run() {
  let rows = count / x_length;
  for (var item = grid_thread; item < (rows + ROWS - 1u) / ROWS * x_length; item += grid_threads) {
    let column = item % x_length;
    let top = item / x_length * ROWS;
    if column >= dims {
      for (var row = top; row < min(top + ROWS, rows); row++) {
        to_put(row * x_length + column, x_word(x_offset(row) + column));
      }
      continue;
    }
    let apart = select(dims / 2u, 1u, adjacent != 0u);
    let pair = select(column % apart, column / 2u, adjacent != 0u);
    let is_first = select(column < apart, column % 2u == 0u, adjacent != 0u);
    let factor = select(ONE, factors_word(pair), factors_given != 0u);
    let frequency = frequency_of(pair, factor);
    for (var row = top; row < min(top + ROWS, rows); row++) {
      let position = positions_element(row);
      var size = real_of_whole(u32(abs(i32(position))));
      if positions_dtype != I32 { size = real_of_float(position); }
      let angle = real_product(frequency, size);
      let both = circle(wide_shift(angle.digits, angle.exponent));
      let is_backward = ((position ^ factor ^ scale.y) >= SIGN) != is_first;
      let at = x_offset(row) + column;
      let partner = x_float(select(at - apart, at + apart, is_first));
      let rotated = x_float(at) * both.x + select(partner, -partner, is_backward) * both.y;
      let is_undefined = is_zero(float_of(factor)) || is_nan(float_of(factor))
        || (positions_dtype != I32 && (position & MAGNITUDE) >= INFINITE);
      to_put(row * x_length + column, select(bits_of(rotated), NOT_A_NUMBER, is_undefined));
    }
  }
}
