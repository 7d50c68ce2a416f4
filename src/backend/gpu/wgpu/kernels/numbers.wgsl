// Arithmetic that WGSL does not promise.
//
// A compiler may reorder floats, and assume that none is infinite or NaN; Metal's does. So such
// values are found and made by their bits, through a zero that the compiler cannot see. Subnormal
// floats count as zeros, as on most GPUs.

#template numbers
const SIGN = 0x80000000u;
const MAGNITUDE = 0x7fffffffu;
const INFINITE = 0x7f800000u;
const NOT_A_NUMBER = 0x7fc00000u;
const LEAST_NORMAL = 0x00800000u;
const ONE = 0x3f800000u;

var<private> zero: u32;

fn bits_of(x: f32) -> u32 { return bitcast<u32>(x) ^ zero; }
fn float_of(bits: u32) -> f32 { return bitcast<f32>(bits ^ zero); }
fn magnitude_of(x: f32) -> u32 { return bits_of(x) & MAGNITUDE; }
fn is_nan(x: f32) -> bool { return magnitude_of(x) > INFINITE; }
fn is_zero(x: f32) -> bool { return magnitude_of(x) < LEAST_NORMAL; }
fn minus_infinity() -> f32 { return float_of(SIGN | INFINITE); }
fn is_minus_infinity(x: f32) -> bool { return bits_of(x) == (SIGN | INFINITE); }
fn mantissa_of(bits: u32) -> u32 { return (bits & (LEAST_NORMAL - 1u)) | LEAST_NORMAL; }

// `x`, rounded here, and not merged with what comes next. An exclusive or would cancel against the
// next one of those above.
fn settled(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | zero); }

// Orders floats as integers. NaN is the greatest, and the two zeros are equal.
fn rank_of(x: f32) -> u32 {
  let bits = bits_of(x);
  let rank = select(bits | SIGN, ~bits, bits > SIGN);
  return select(rank, 0xffffffffu, (bits & MAGNITUDE) > INFINITE);
}

fn of_rank(rank: u32) -> f32 { return float_of(select(~rank, rank ^ SIGN, rank >= SIGN)); }

#template exponential
// NaN gives the limit.
fn bounded(x: f32, limit: f32) -> f32 {
  return float_of((bits_of(x) & SIGN) | min(magnitude_of(x), bitcast<u32>(limit)));
}

fn power_of_two(n: i32) -> f32 { return bitcast<f32>(u32(n + 127) << 23u); }

// For `n` from -252 to 252.
fn times_power_of_two(x: f32, n: i32) -> f32 {
  return settled(x * power_of_two(n / 2)) * power_of_two(n - n / 2);
}

// WGSL's `exp` is accurate only near zero. The first part of log 2 is short enough to be exact.
fn exponential(x: f32) -> f32 {
  let near = bounded(x, 110.0);
  let n = round(near * 1.44269504);
  let rest = settled(near - n * 0.693359375) + n * 2.12194440e-4;
  return select(times_power_of_two(exp(rest), i32(n)), x, is_nan(x));
}

#template logarithm
const LOG_OF_TWO = 0.693147181;

// The logarithm of (1 + s) / (1 - s), for `s` up to 0.18.
fn log_of_ratio(s: f32) -> f32 {
  let t = s * s;
  return 2.0 * s * (1.0 + t * (1.0 / 3.0 + t * (1.0 / 5.0 + t * (1.0 / 7.0 + t / 9.0))));
}

// The nearest power of two's exponent, and the natural logarithm of the rest.
fn log_parts(magnitude: u32) -> vec2f {
  const ROOT_HALF = 0x3f3504f3u;
  let moved = magnitude + (ONE - ROOT_HALF);
  let rest = float_of((moved & (LEAST_NORMAL - 1u)) + ROOT_HALF);
  return vec2f(f32(i32(moved >> 23u) - 127), log_of_ratio(settled(rest - 1.0) / (rest + 1.0)));
}

// To the base in which 2 and e have these logarithms.
fn log_to_base(x: f32, of_two: f32, of_e: f32) -> f32 {
  if is_zero(x) { return minus_infinity(); }
  if bits_of(x) >= INFINITE {
    return float_of(select(NOT_A_NUMBER, INFINITE, bits_of(x) == INFINITE));
  }
  let parts = log_parts(bits_of(x));
  return parts.x * of_two + parts.y * of_e;
}

fn logarithm(x: f32) -> f32 { return log_to_base(x, LOG_OF_TWO, 1.0); }

// These two round as IEEE does. Each mends the GPU's estimate by its exact remainder.
#template division
fn divide(a: f32, b: f32) -> f32 {
  let sign = (bits_of(a) ^ bits_of(b)) & SIGN;
  let x = magnitude_of(a);
  let y = magnitude_of(b);
  let grows = x == INFINITE || y < LEAST_NORMAL;
  let vanishes = y == INFINITE || x < LEAST_NORMAL;
  if max(x, y) > INFINITE || (grows && vanishes) { return float_of(NOT_A_NUMBER); }
  if grows || vanishes { return float_of(sign | select(0u, INFINITE, grows)); }

  let bottom = i32(mantissa_of(y));
  let is_less = u32(mantissa_of(x) < mantissa_of(y));
  let top = mantissa_of(x) << is_less;
  var quotient = i32(f32(top) / f32(bottom) * 8388608.0);
  quotient += i32(round(f32(i32(top << 23u) - quotient * bottom) / f32(bottom)));
  let twice_rest = 2 * (i32(top << 23u) - quotient * bottom);
  quotient += i32(twice_rest > bottom) - i32(twice_rest < -bottom);
  let exponent = i32(x >> 23u) - i32(y >> 23u) + 127 - i32(is_less);
  let bits = min((u32(clamp(exponent, 1, 255) - 1) << 23u) + u32(quotient), INFINITE);
  return float_of(sign | select(bits, 0u, exponent < 1));
}

fn square_root(x: f32) -> f32 {
  let bits = bits_of(x);
  if is_zero(x) { return float_of(bits & SIGN); }
  if bits >= INFINITE { return float_of(select(NOT_A_NUMBER, INFINITE, bits == INFINITE)); }
  let shift = 24u - (bits >> 23u) % 2u;
  let square = i32(mantissa_of(bits) << shift);
  var root = i32(sqrt(f32(mantissa_of(bits)) * f32(1u << shift)));
  root += i32(round(f32(square - root * root) / f32(2 * root)));
  let rest = square - root * root;
  root += i32(rest > root) - i32(rest <= -root);
  return float_of(((((bits >> 23u) + 127u) / 2u - 1u) << 23u) + u32(root));
}

// Integers of 64 bits, the low word first.
#template wide
fn wide_sum(a: vec2u, b: vec2u) -> vec2u { return a + b + vec2u(0u, u32(a.x + b.x < a.x)); }

fn wide_product(a: u32, b: u32) -> vec2u {
  let low = (a & 0xffffu) * (b & 0xffffu);
  let first = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
  let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
  return vec2u(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

// The low 64 bits.
fn wide_times(a: vec2u, b: vec2u) -> vec2u {
  return wide_product(a.x, b.x) + vec2u(0u, a.x * b.y + a.y * b.x);
}

// To the left if `by` is positive.
fn wide_shift(x: vec2u, by: i32) -> vec2u {
  let far = u32(abs(by));
  let near = far % 32u;
  if far >= 64u { return vec2u(); }
  if by >= 0 {
    let moved = vec2u(x.x << near, (x.y << near) | ((x.x >> 1u) >> (31u - near)));
    return select(moved, vec2u(0u, moved.x), far >= 32u);
  }
  let moved = vec2u((x.x >> near) | ((x.y << 1u) << (31u - near)), x.y >> near);
  return select(moved, vec2u(moved.y, 0u), far >= 32u);
}

fn widened(x: i32) -> vec2u { return vec2u(u32(x), u32(x >> 31u)); }

#template circle
// The cosine and the sine, up to an eighth of a turn.
fn small_circle(angle: f32) -> vec2f {
  let t = angle * angle;
  let cosine =
    1.0 - t / 2.0 * (1.0 - t / 12.0 * (1.0 - t / 30.0 * (1.0 - t / 56.0 * (1.0 - t / 90.0))));
  let sine = angle * (1.0 - t / 6.0 * (1.0 - t / 20.0 * (1.0 - t / 42.0 * (1.0 - t / 72.0))));
  return vec2f(cosine, sine);
}

// The same of any fraction of a turn, in 64 bits.
fn circle(phase: vec2u) -> vec2f {
  let quarter = (phase.y + 0x20000000u) >> 30u;
  let rest = f32(i32(phase.y - (quarter << 30u))) + f32(phase.x) / 4294967296.0;
  let near = small_circle(settled(rest) * (6.283185307179586 / 4294967296.0));
  let rotated = select(near, vec2f(-near.y, near.x), quarter % 2u == 1u);
  return select(rotated, -rotated, quarter >= 2u);
}
