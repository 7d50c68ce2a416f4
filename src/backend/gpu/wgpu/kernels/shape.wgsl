// Copies and conversions.

// Rounded to the nearest even, as the host does. WGSL's `pack2x16float` may round either way.
#template narrowing
fn without_bits(value: u32, dropped: u32) -> u32 {
  return (value + (1u << (dropped - 1u)) - 1u + ((value >> dropped) & 1u)) >> dropped;
}

fn half_of(bits: u32) -> u32 {
  let sign = (bits >> 16u) & 0x8000u;
  let size = bits & MAGNITUDE;
  if size > INFINITE { return sign | 0x7e00u | ((bits >> 13u) & 0x3ffu); }
  if size >= (113u << 23u) { return sign | min(without_bits(size - (112u << 23u), 13u), 0x7c00u); }
  return sign | without_bits(mantissa_of(size), min(126u - (size >> 23u), 31u));
}

fn brain_of(bits: u32) -> u32 {
  return select(without_bits(bits, 16u), (bits >> 16u) | 0x40u, (bits & MAGNITUDE) > INFINITE);
}

// Between the bits of a float32 and those of any type that is not quantized.
#template conversion
#use dtypes
#use narrowing
fn to_float32(dtype: u32, bits: u32) -> u32 {
  if dtype == I32 { return bitcast<u32>(f32(i32(bits))); }
  if dtype == BOOL { return select(0u, ONE, bits != 0u); }
  if dtype != F16 { return select(bits, bits << 16u, dtype == BF16); }
  // A GPU may give one NaN for all. The host keeps the bits.
  let nan = ((bits & 0x8000u) << 16u) | NOT_A_NUMBER | ((bits & 0x3ffu) << 13u);
  return select(bitcast<u32>(unpack2x16float(bits).x), nan, (bits & 0x7fffu) > 0x7c00u);
}

// Whether a value is no int32, or is finite and would become infinite, in this type.
fn overflows(dtype: u32, bits: u32) -> bool {
  let size = bits & MAGNITUDE;
  if dtype == I32 { return size >= 0x4f000000u && bits != 0xcf000000u; }
  // These are the least magnitudes that round to infinity.
  return is_narrow(dtype) && size >= select(0x7f7f8000u, 0x477ff000u, dtype == F16)
    && size < INFINITE;
}

fn from_float32(dtype: u32, bits: u32) -> u32 {
  if is_narrow(dtype) { return select(brain_of(bits), half_of(bits), dtype == F16); }
  if dtype == BOOL { return u32((bits & MAGNITUDE) != 0u); }
  return select(bits, u32(i32(float_of(bits))), dtype == I32);
}

// One value, from `x` of any type to `to` of any that is not quantized. The indices are row-major.
#template move_value
#use values(x)
#use conversion
fn move_value(source: u32, destination: u32) {
  let at = x_offset(source);
  var bits: u32;
  if x_dtype == to_dtype {
    if is_narrow(x_dtype) { bits = x_half(at); } else { bits = x_word(at); }
  } else {
    if x_dtype == F16 { bits = to_float32(F16, x_half(at)); } else { bits = bits_of(x_load(at)); }
    if overflows(to_dtype, bits) {
      fail(source, 0u);
      return;
    }
    bits = from_float32(to_dtype, bits);
  }
  let place = to_offset(destination);
  if is_narrow(to_dtype) { to_put_half(place, bits); } else { to_put(place, bits); }
}

#template copy
#takes x: view, to: written_view, count: u32
#use guard
#use move_value
fn run() {
  if tripped() { return; }
  for (var i = grid_thread; i < count; i += grid_threads) { move_value(i, i); }
}

#kernel copy_values 256
#use copy

#kernel narrow_floats 256
#use copy

// The same where both have one 4-byte type.
#kernel copy_words 256
#takes x: view, to: view, count: u32
#use guard
fn run() {
  if tripped() { return; }
  for (var i = grid_thread; i < count; i += grid_threads) { to_put(to_offset(i), x_element(i)); }
}

// A thread makes a block of Q8_0 or Q4_0.
#kernel quantize 256
#takes x: words, to: halves, dtype: const, count: u32
#use guard
#use dtypes
#use narrowing
#use division
fn quantized_byte(at: u32, inverse: f32) -> u32 {
  let quant = settled(x_float(at) * inverse);
  if dtype == Q8_0 { return u32(i32(quant) + i32(2.0 * settled(quant - trunc(quant)))) & 255u; }
  let quants = vec2f(quant, settled(x_float(at + 16u) * inverse));
  let nibbles = min(vec2u(quants + 8.5), vec2u(15u));
  return nibbles.x | (nibbles.y << 4u);
}

fn run() {
  const PAIRS = select(8u, 16u, dtype == Q8_0);
  if tripped() { return; }
  for (var number = grid_thread; number < count; number += grid_threads) {
    // As integers, magnitudes keep their order, and NaN is the greatest.
    var extreme = x_word(32u * number);
    for (var i = 1u; i < 32u; i++) {
      let bits = x_word(32u * number + i);
      extreme = select(extreme, bits, (bits & MAGNITUDE) > (extreme & MAGNITUDE));
    }
    let top = float_of(select(extreme, extreme & MAGNITUDE, dtype == Q8_0));
    let scale = divide(top, select(-8.0, 127.0, dtype == Q8_0));
    let stored = half_of(bits_of(scale));
    if (stored & 0x7c00u) == 0x7c00u {
      fail(number, extreme);
      continue;
    }
    let inverse = select(divide(1.0, scale), 0.0, is_zero(scale));
    // On the host such a scale is subnormal. Its inverse is infinite, and its quants are zeros.
    let vanishes = is_zero(scale) && (extreme & MAGNITUDE) > 4u;
    to_put_half(number * (PAIRS + 1u), stored);
    for (var pair = 0u; pair < PAIRS; pair++) {
      let at = 32u * number + 2u * pair;
      let both = quantized_byte(at, inverse) | (quantized_byte(at + 1u, inverse) << 8u);
      to_put_half(number * (PAIRS + 1u) + 1u + pair, select(both, 0u, vanishes));
    }
  }
}
