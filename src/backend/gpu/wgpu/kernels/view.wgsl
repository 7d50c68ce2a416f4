// The kinds of tensor parameter. Each gives the parameter X some functions whose names begin with
// its own. No tensor has 2^31 elements or spans as many, so indices are 32-bit.

// The numbers of `DType::code`.
#template dtypes
const F32 = 0u;
const F16 = 1u;
const Q8_0 = 8u;
const I32 = 26u;
const BF16 = 30u;
const BOOL = 1000u;

fn is_narrow(dtype: u32) -> bool { return dtype == F16 || dtype == BF16; }

// A pointer, which may be null. Then it reads zeros, and writes nothing.
#template words(X)
#takes $X: address
#use {{bound $X_given}}($X)
#use accessors($X)

#template bound_0(X)
fn $X_raw(at: u32) -> u32 { return 0u; }
fn $X_put_raw(at: u32, bits: u32) {}

// All are bound for writing, since one buffer cannot be bound both ways in a dispatch.
#template bound_1(X)
@group(0) @binding($X_binding) var<storage, read_write> $X_bound: array<u32>;
fn $X_raw(at: u32) -> u32 { return $X_bound[at]; }
fn $X_put_raw(at: u32, bits: u32) { $X_bound[at] = bits; }

// A pointer to 16-bit values that are written. Another thread may have the rest of the word.
#template halves(X)
#takes $X: address
#use atomic_bound($X)

#template atomic_bound(X)
#use accessors($X)
@group(0) @binding($X_binding) var<storage, read_write> $X_bound: array<atomic<u32>>;
fn $X_raw(at: u32) -> u32 { return atomicLoad(&$X_bound[at]); }
fn $X_put_raw(at: u32, bits: u32) { atomicStore(&$X_bound[at], bits); }

fn $X_put_half(index: u32, bits: u32) {
  let at = $X_at / 2u + index;
  atomicAnd(&$X_bound[at / 2u], 0xffff0000u >> (at % 2u * 16u));
  atomicOr(&$X_bound[at / 2u], bits << (at % 2u * 16u));
}

#template accessors(X)
fn $X_word(index: u32) -> u32 { return $X_raw($X_at / 4u + index); }
fn $X_float(index: u32) -> f32 { return bitcast<f32>($X_word(index)); }
fn $X_put(index: u32, bits: u32) { $X_put_raw($X_at / 4u + index, bits); }
fn $X_put_float(index: u32, value: f32) { $X_put(index, bitcast<u32>(value)); }

fn $X_half(index: u32) -> u32 {
  let at = $X_at / 2u + index;
  return ($X_raw(at / 2u) >> (at % 2u * 16u)) & 0xffffu;
}

// Axes run from the innermost, and those that follow each other in memory are merged, so a dense
// tensor costs no division.
#template axes(X)
#takes $X_dtype: const, $X_rank: u32, $X_lengths: array, $X_strides: array
#use dtypes
// Where the element with this row-major index lies.
fn $X_offset(index: u32) -> u32 {
  var rest = index;
  var at = 0u;
  var axis = 0u;
  for (; axis + 1u < $X_rank; axis++) {
    let length = argument($X_lengths + axis);
    at += rest % length * argument($X_strides + axis);
    rest /= length;
  }
  return at + rest * argument($X_strides + axis);
}

#template view(X)
#takes $X: words, $X: axes
// For a type of four bytes, by row-major index.
fn $X_element(index: u32) -> u32 { return $X_word($X_offset(index)); }

// One whose pointer is not used.
#template strides(X)
#takes $X_unused: u64, $X: axes

// One of any type that is written.
#template written_view(X)
#takes $X: halves, $X: axes

// A tensor by the rows along its last axis. An offset is that of a row.
#template rows(X)
#takes $X: view, $X_length: u32, $X_step: u32

// Gives X its values as floats, by offset. `X_load` gives one, and `X_four` four neighbours, which
// in a quantized type start at a multiple of four. `X_RUNS` such runs share their `X_factors`.
#template values(X)
#use {{dtype $X_dtype}}($X)

// The four values from `at` in the row at `start`, with zeros beyond its end.
#template runs(X)
#use values($X)
#use within
fn $X_strided_run(start: u32, at: u32) -> vec4f {
  var run = vec4f();
  for (var i = at; i < min(at + 4u, $X_length); i++) { run[i - at] = $X_load(start + i * $X_step); }
  return run;
}

fn $X_dense_run(start: u32, at: u32) -> vec4f {
  if at >= $X_length { return vec4f(); }
  return within($X_four(start + at), $X_length - at);
}

fn $X_run(start: u32, at: u32) -> vec4f {
  if $X_step == 1u { return $X_dense_run(start, at); }
  return $X_strided_run(start, at);
}

#template within
fn within(run: vec4f, count: u32) -> vec4f {
  return select(vec4f(), run, vec4u(0u, 1u, 2u, 3u) < vec4u(count));
}

#template unscaled(X, R)
const $X_RUNS = $R;
fn $X_factors(at: u32) -> vec2f { return vec2f(); }
fn $X_scaled(at: u32, factors: vec2f) -> vec4f { return $X_four(at); }

#template four_loads(X)
#use unscaled($X, 1u)
fn $X_four(at: u32) -> vec4f {
  return vec4f($X_load(at), $X_load(at + 1u), $X_load(at + 2u), $X_load(at + 3u));
}

#template dtype_float32(X)
#use four_loads($X)
fn $X_load(at: u32) -> f32 { return $X_float(at); }

#template dtype_int32(X)
#use four_loads($X)
fn $X_load(at: u32) -> f32 { return f32(i32($X_word(at))); }

#template dtype_bool(X)
#use four_loads($X)
fn $X_load(at: u32) -> f32 { return f32($X_word(at) != 0u); }

// The four bytes from an even offset.
#template bytes(X)
fn $X_bytes(offset: u32) -> u32 {
  let at = $X_at + offset;
  let first = $X_raw(at / 4u);
  if at % 4u == 0u { return first; }
  return (first >> 16u) | ($X_raw(at / 4u + 1u) << 16u);
}

// P widens a pair.
#template sixteen_bits(X, P)
#use bytes($X)
#use unscaled($X, 2u)
fn $X_load(at: u32) -> f32 { return $P($X_half(at)).x; }
fn $X_four(at: u32) -> vec4f { return vec4f($P($X_bytes(2u * at)), $P($X_bytes(2u * at + 4u))); }

#template dtype_float16(X)
#use sixteen_bits($X, unpack2x16float)

#template dtype_bfloat16(X)
#use sixteen_bits($X, brain_pair)
#use brain_pair

#template brain_pair
fn brain_pair(bits: u32) -> vec2f { return bitcast<vec2f>(vec2u(bits << 16u, bits & 0xffff0000u)); }
