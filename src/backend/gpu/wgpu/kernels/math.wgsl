// The elementwise functions, under the names of their Rust twins. WGSL's own are too inexact.

#template unary
#use exponential
#use logarithm
#use division
#use wide
#use circle
#use special

fn unary_neg(x: f32) -> f32 { return float_of(bits_of(x) ^ SIGN); }
fn unary_abs(x: f32) -> f32 { return float_of(magnitude_of(x)); }
fn unary_exp(x: f32) -> f32 { return exponential(x); }
fn unary_log(x: f32) -> f32 { return logarithm(x); }
fn unary_log2(x: f32) -> f32 { return log_to_base(x, 1.0, 1.44269504); }
fn unary_log10(x: f32) -> f32 { return log_to_base(x, 0.301029996, 0.434294482); }
fn unary_log1p(x: f32) -> f32 { return log_of_one_plus(x); }
fn unary_expm1(x: f32) -> f32 { return exponential_less_one(x); }
fn unary_sin(x: f32) -> f32 { return any_circle(x).y; }
fn unary_cos(x: f32) -> f32 { return any_circle(x).x; }
fn unary_floor(x: f32) -> f32 { return floor(x); }
fn unary_ceil(x: f32) -> f32 { return ceil(x); }
fn unary_round(x: f32) -> f32 { return round(x); }
fn unary_sign(x: f32) -> f32 { return select(signed_as(x, 1.0), 0.0, is_zero(x) || is_nan(x)); }
fn unary_sqrt(x: f32) -> f32 { return square_root(x); }
fn unary_rsqrt(x: f32) -> f32 { return divide(1.0, square_root(x)); }
fn unary_sigmoid(x: f32) -> f32 { return sigmoid(x); }
fn unary_relu(x: f32) -> f32 { return of_rank(max(rank_of(x), SIGN)); }
fn unary_softplus(x: f32) -> f32 { return unary_relu(x) + log_of_one_plus(exponential(-abs(x))); }
fn unary_silu(x: f32) -> f32 { return x * sigmoid(x); }
fn unary_gelu(x: f32) -> f32 { return x * sigmoid(gelu_inner(bounded(x, 100.0))); }
fn unary_gelu_erf(x: f32) -> f32 { return x * normal_share(x); }

fn unary_atan(x: f32) -> f32 {
  let size = abs(bounded(x, 1e20));
  let inner = min(size, 1.0) / max(size, 1.0);
  let is_far = inner > 0.41421356;
  let s = select(inner, (inner - 1.0) / (inner + 1.0), is_far);
  let t = s * s;
  let tail = 1.0 / 9.0 - t * (1.0 / 11.0 - t * (1.0 / 13.0 - t / 15.0));
  let near = s * (1.0 - t * (1.0 / 3.0 - t * (1.0 / 5.0 - t * (1.0 / 7.0 - t * tail))));
  let angle = settled(near + select(0.0, 0.785398163, is_far));
  return unless_nan(x, signed_as(x, select(angle, 1.570796327 - angle, size > 1.0)));
}

fn unary_erf(x: f32) -> f32 {
  let size = abs(bounded(x, 10.0));
  let t = size * size;
  let tail = 1.0 / 216.0 - t * (1.0 / 1320.0 - t / 9360.0);
  let near = 1.128379167 * size * (1.0 - t * (1.0 / 3.0 - t * (0.1 - t * (1.0 / 42.0 - t * tail))));
  return unless_nan(x, signed_as(x, select(1.0 - erf_tail(size), near, size < 0.5)));
}

fn unary_tanh(x: f32) -> f32 {
  let grown = exponential_less_one(2.0 * abs(bounded(x, 20.0)));
  return unless_nan(x, signed_as(x, grown / (grown + 2.0)));
}

// Beyond 100 a slope is 0 or 1, and its formula would overflow.
fn unary_silu_grad(x: f32) -> f32 {
  let near = bounded(x, 100.0);
  return unless_nan(x, sigmoid(near) * (1.0 + near * sigmoid(-near)));
}

fn unary_gelu_grad(x: f32) -> f32 {
  let near = bounded(x, 100.0);
  let inner = gelu_inner(near);
  let slope = GELU_SCALE * (1.0 + 3.0 * GELU_CUBE * near * near);
  return unless_nan(x, sigmoid(inner) * (1.0 + near * slope * sigmoid(-inner)));
}

fn unary_gelu_erf_grad(x: f32) -> f32 {
  let near = bounded(x, 100.0);
  return unless_nan(x, normal_share(near) + 0.39894228 * near * exponential(-0.5 * near * near));
}

#template special
const GELU_SCALE = 1.59576912;
const GELU_CUBE = 0.044715;

fn unless_nan(x: f32, y: f32) -> f32 { return select(y, x, is_nan(x)); }
fn signed_as(x: f32, size: f32) -> f32 {
  return float_of((bits_of(x) & SIGN) | magnitude_of(size));
}
fn gelu_inner(x: f32) -> f32 { return GELU_SCALE * (x + GELU_CUBE * x * x * x); }

fn sigmoid(x: f32) -> f32 {
  let small = exponential(float_of(bits_of(x) | SIGN));
  return select(1.0, small, bits_of(x) >= SIGN) / (1.0 + small);
}

fn log_of_one_plus(x: f32) -> f32 {
  let is_near = magnitude_of(x) < bitcast<u32>(0.29f);
  return select(logarithm(settled(1.0 + x)), log_of_ratio(x / (2.0 + x)), is_near);
}

fn exponential_less_one(x: f32) -> f32 {
  let tail = 1.0 + x / 5.0 * (1.0 + x / 6.0 * (1.0 + x / 7.0 * (1.0 + x / 8.0)));
  let near = x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * tail)));
  return select(settled(exponential(x)) - 1.0, near, magnitude_of(x) < bitcast<u32>(0.5f));
}

// 1 - erf x, from 0. The polynomial is a least-squares fit, out by 1.3e-7 at most up to 10, and by
// 10.3 the result is zero.
fn erf_tail(x: f32) -> f32 {
  let t = 1.0 / (1.0 + 0.5 * x);
  let u = settled(t - 0.5);
  let high =
    -0.171870977 + u * (-0.103142507 + u * (0.0954708233 + u * (0.0490112714 - u * 0.0601087064)));
  let fit = 0.510791361 + u * (0.68716085 + u * (0.558939159 + u * (0.14574942 + u * high)));
  return exponential(-x * x) * t * fit;
}

// The share of the standard normal distribution that lies below `x`.
fn normal_share(x: f32) -> f32 {
  let tail = 0.5 * erf_tail(abs(bounded(x, 15.0)) * 0.70710678);
  return select(1.0 - tail, tail, bits_of(x) >= SIGN);
}

// The cosine and the sine. Of the turns in a radian, only the 64 bits that count at the size of `x`
// are multiplied by it (Payne and Hanek, 1983).
fn any_circle(x: f32) -> vec2f {
  let size = magnitude_of(x);
  if size >= INFINITE { return vec2f(float_of(NOT_A_NUMBER)); }
  if size < bitcast<u32>(0.5f) { return small_circle(x); }
  var turns =
    array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
  let first = (size >> 23u) - 118u;
  let at = first / 32u;
  let high = wide_shift(vec2u(turns[at + 1u], turns[at]), i32(first % 32u)).y;
  let low = wide_shift(vec2u(turns[at + 2u], turns[at + 1u]), i32(first % 32u)).y;
  let both = circle(wide_times(vec2u(low, high), vec2u(mantissa_of(size), 0u)));
  return vec2f(both.x, select(both.y, -both.y, bits_of(x) >= SIGN));
}

// A comparison gives the bits of a bool.
#template binary
#use exponential
#use logarithm
#use division

fn binary_add(a: f32, b: f32) -> f32 { return a + b; }
fn binary_sub(a: f32, b: f32) -> f32 { return a - b; }
fn binary_mul(a: f32, b: f32) -> f32 { return a * b; }
fn binary_div(a: f32, b: f32) -> f32 { return divide(a, b); }
fn binary_maximum(a: f32, b: f32) -> f32 { return of_rank(max(rank_of(a), rank_of(b))); }
fn binary_minimum(a: f32, b: f32) -> f32 {
  return select(b, a, is_nan(a) || (!is_nan(b) && rank_of(a) < rank_of(b)));
}

fn holds(a: f32, b: f32, by_rank: bool) -> f32 {
  return float_of(u32(by_rank && !is_nan(a) && !is_nan(b)));
}
fn binary_eq(a: f32, b: f32) -> f32 { return holds(a, b, rank_of(a) == rank_of(b)); }
fn binary_ne(a: f32, b: f32) -> f32 { return float_of(u32(is_nan(a) || rank_of(a) != rank_of(b))); }
fn binary_lt(a: f32, b: f32) -> f32 { return holds(a, b, rank_of(a) < rank_of(b)); }
fn binary_le(a: f32, b: f32) -> f32 { return holds(a, b, rank_of(a) <= rank_of(b)); }
fn binary_gt(a: f32, b: f32) -> f32 { return binary_lt(b, a); }
fn binary_ge(a: f32, b: f32) -> f32 { return binary_le(b, a); }

fn binary_pow(a: f32, b: f32) -> f32 {
  let base = magnitude_of(a);
  let power = bounded(b, 1e12);
  if is_zero(b) || bits_of(a) == ONE || (base == ONE && magnitude_of(b) == INFINITE) { return 1.0; }
  if is_nan(a) || is_nan(b) { return float_of(NOT_A_NUMBER); }
  let is_whole = floor(power) == power;
  let sign = select(0u, bits_of(a) & SIGN, is_whole && floor(0.5 * power) != 0.5 * power);
  if is_zero(a) || base == INFINITE || magnitude_of(b) == INFINITE {
    return float_of(sign | select(0u, INFINITE, (base > ONE) == (bits_of(b) < SIGN)));
  }
  if bits_of(a) >= SIGN && !is_whole { return float_of(NOT_A_NUMBER); }

  // Half of the power's bits times an exponent is exact.
  let parts = log_parts(base);
  let high = float_of(bits_of(power) & 0xfffff000u);
  let whole = settled(high * parts.x);
  let rest = settled(settled(power - high) * parts.x + power * parts.y / LOG_OF_TWO);
  let n = round(clamp(whole + rest, -200.0, 200.0));
  let fraction = clamp(settled(whole - n) + rest, -1.0, 1.0);
  return float_of(sign | bits_of(times_power_of_two(exp2(fraction), i32(n))));
}

// These fail, at position `at`, if the result is no int32.
#template integers
#use wide

fn narrowed(x: vec2u, at: u32) -> i32 {
  if x.y != widened(i32(x.x)).y { fail(at, 0u); }
  return i32(x.x);
}

fn negated(x: i32) -> vec2u { return wide_sum(~widened(x), vec2u(1u, 0u)); }

fn unary_neg_integer(x: i32, at: u32) -> i32 { return narrowed(negated(x), at); }
fn unary_abs_integer(x: i32, at: u32) -> i32 {
  return narrowed(select(widened(x), negated(x), x < 0), at);
}
fn binary_add_integers(a: i32, b: i32, at: u32) -> i32 {
  return narrowed(wide_sum(widened(a), widened(b)), at);
}
fn binary_sub_integers(a: i32, b: i32, at: u32) -> i32 {
  return narrowed(wide_sum(widened(a), negated(b)), at);
}
fn binary_mul_integers(a: i32, b: i32, at: u32) -> i32 {
  return narrowed(wide_times(widened(a), widened(b)), at);
}
fn binary_maximum_integers(a: i32, b: i32, at: u32) -> i32 { return max(a, b); }
fn binary_minimum_integers(a: i32, b: i32, at: u32) -> i32 { return min(a, b); }
fn binary_eq_integers(a: i32, b: i32, at: u32) -> i32 { return i32(a == b); }
fn binary_ne_integers(a: i32, b: i32, at: u32) -> i32 { return i32(a != b); }
fn binary_lt_integers(a: i32, b: i32, at: u32) -> i32 { return i32(a < b); }
fn binary_le_integers(a: i32, b: i32, at: u32) -> i32 { return i32(a <= b); }
fn binary_gt_integers(a: i32, b: i32, at: u32) -> i32 { return i32(a > b); }
fn binary_ge_integers(a: i32, b: i32, at: u32) -> i32 { return i32(a >= b); }
