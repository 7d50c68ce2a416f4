// The quantized types, read where they lie, bit for bit as the host finds them. Each gives the
// quants of four values, and the step and the least value that sixteen share.

#template unpacking
const NIBBLES = 0x0f0f0f0fu;
const PAIRS = 0x03030303u;
const LOW_BITS = 0x01010101u;

fn each_byte(bytes: u32) -> vec4u {
  return (vec4u(bytes) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u);
}

// The product spreads four bits over four bytes.
fn fifth_bits(bits: u32, at: u32) -> u32 {
  return (((bits >> (at % 32u)) & 15u) * 0x02040810u) & 0x10101010u;
}

// What indices of the IQ4 types stand for. The table is signed bytes.
fn iq4_levels(bytes: u32) -> vec4f {
  let index = each_byte(bytes);
  let is_odd = (index & vec4u(4u)) != vec4u();
  let low = select(vec4u(0xbfad9881u), vec4u(0xf6eaddcfu), is_odd);
  let high = select(vec4u(0x26190d01u), vec4u(0x71594535u), is_odd);
  let top = select(low, high, index >= vec4u(8u)) << (24u - index % 4u * 8u);
  return vec4f(bitcast<vec4i>(top) >> vec4u(24u));
}

// A block has V values in B bytes. L says whether it has a least value.
#template quantized(X, V, B, L)
#use unpacking
#use bytes($X)
const $X_RUNS = 4u;

fn $X_block(at: u32) -> u32 { return at / $V * $B; }
fn $X_byte(offset: u32) -> u32 { return ($X_half(offset / 2u) >> (offset % 2u * 8u)) & 255u; }
fn $X_scale(offset: u32) -> f32 { return unpack2x16float($X_half(offset / 2u)).x; }

// Of 32 values in the 16 bytes from `offset`: the low halves, and then the high ones.
fn $X_nibbles(offset: u32, at: u32) -> u32 {
  return ($X_bytes(offset + at % 16u) >> (at % 32u / 16u * 4u)) & NIBBLES;
}

fn $X_scaled(at: u32, factors: vec2f) -> vec4f {
  let values = factors.x * $X_levels($X_block(at), at % $V);
  return select(values, values + factors.y, $L);
}

fn $X_factors(at: u32) -> vec2f { return $X_own_factors($X_block(at), at % $V); }
fn $X_four(at: u32) -> vec4f { return $X_scaled(at, $X_factors(at)); }
fn $X_load(at: u32) -> f32 { return $X_four(at & ~3u)[at & 3u]; }

#template one_scale(X, B)
#use quantized($X, 32u, $B, false)
fn $X_own_factors(start: u32, at: u32) -> vec2f { return vec2f($X_scale(start), 0.0); }

#template scale_and_least(X, B)
#use quantized($X, 32u, $B, true)
fn $X_own_factors(start: u32, at: u32) -> vec2f { return unpack2x16float($X_bytes(start)); }

#template dtype_q8_0(X)
#use one_scale($X, 34u)
fn $X_levels(start: u32, at: u32) -> vec4f {
  let top = vec4u($X_bytes(start + 2u + at)) << vec4u(24u, 16u, 8u, 0u);
  return vec4f(bitcast<vec4i>(top) >> vec4u(24u));
}

#template dtype_q4_0(X)
#use one_scale($X, 18u)
fn $X_levels(start: u32, at: u32) -> vec4f {
  return vec4f(vec4i(each_byte($X_nibbles(start + 2u, at))) - 8);
}

#template dtype_q4_1(X)
#use scale_and_least($X, 20u)
fn $X_levels(start: u32, at: u32) -> vec4f { return vec4f(each_byte($X_nibbles(start + 4u, at))); }

#template dtype_q5_0(X)
#use one_scale($X, 22u)
fn $X_levels(start: u32, at: u32) -> vec4f {
  let quants = $X_nibbles(start + 6u, at) | fifth_bits($X_bytes(start + 2u), at);
  return vec4f(vec4i(each_byte(quants)) - 16);
}

#template dtype_q5_1(X)
#use scale_and_least($X, 24u)
fn $X_levels(start: u32, at: u32) -> vec4f {
  return vec4f(each_byte($X_nibbles(start + 8u, at) | fifth_bits($X_bytes(start + 4u), at)));
}

#template dtype_iq4_nl(X)
#use one_scale($X, 18u)
fn $X_levels(start: u32, at: u32) -> vec4f { return iq4_levels($X_nibbles(start + 2u, at)); }

// Eight strips of 32, each with a scale and a minimum of six bits. Two share the bytes from
// `offset`.
#template strips(X, B)
#use quantized($X, 256u, $B, true)
fn $X_own_factors(start: u32, at: u32) -> vec2f {
  let packed = vec3u($X_bytes(start + 4u), $X_bytes(start + 8u), $X_bytes(start + 12u));
  let own = (packed >> vec3u(at / 32u % 4u * 8u)) & vec3u(255u);
  let late = vec2u(own.z & 15u, own.z >> 4u) | ((own.xy >> vec2u(6u)) << vec2u(4u));
  let both =
    unpack2x16float($X_bytes(start)) * vec2f(select(own.xy & vec2u(63u), late, at >= 128u));
  return vec2f(both.x, -both.y);
}

fn $X_strip_nibbles(offset: u32, at: u32) -> u32 {
  return ($X_bytes(offset + at / 64u * 32u + at % 32u) >> (at / 32u % 2u * 4u)) & NIBBLES;
}

#template dtype_q4_k(X)
#use strips($X, 144u)
fn $X_levels(start: u32, at: u32) -> vec4f {
  return vec4f(each_byte($X_strip_nibbles(start + 16u, at)));
}

#template dtype_q5_k(X)
#use strips($X, 176u)
fn $X_levels(start: u32, at: u32) -> vec4f {
  let fifths = ($X_bytes(start + 16u + at % 32u) >> (at / 32u)) & LOW_BITS;
  return vec4f(each_byte($X_strip_nibbles(start + 48u, at) | (fifths << 4u)));
}

// Two bits of each value, where four strips share the bytes from `offset`.
#template pairs(X)
fn $X_pairs(offset: u32, at: u32) -> u32 {
  return ($X_bytes(offset + at / 128u * 32u + at % 32u) >> (at / 32u % 4u * 2u)) & PAIRS;
}

#template dtype_q6_k(X)
#use quantized($X, 256u, 210u, false)
#use pairs($X)
fn $X_own_factors(start: u32, at: u32) -> vec2f {
  let scale = i32($X_byte(start + 192u + at / 16u) << 24u) >> 24u;
  return vec2f($X_scale(start + 208u) * f32(scale), 0.0);
}

fn $X_levels(start: u32, at: u32) -> vec4f {
  let low = ($X_bytes(start + at / 128u * 64u + at % 64u) >> (at / 64u % 2u * 4u)) & NIBBLES;
  return vec4f(vec4i(each_byte(low | ($X_pairs(start + 128u, at) << 4u))) - 32);
}

#template dtype_q2_k(X)
#use quantized($X, 256u, 84u, true)
#use pairs($X)
fn $X_own_factors(start: u32, at: u32) -> vec2f {
  let own = $X_byte(start + at / 16u);
  let both = unpack2x16float($X_bytes(start + 80u)) * vec2f(vec2u(own & 15u, own >> 4u));
  return vec2f(both.x, -both.y);
}

fn $X_levels(start: u32, at: u32) -> vec4f { return vec4f(each_byte($X_pairs(start + 16u, at))); }

#template dtype_q3_k(X)
#use quantized($X, 256u, 110u, false)
#use pairs($X)
fn $X_own_factors(start: u32, at: u32) -> vec2f {
  let part = at / 16u;
  let low = ($X_byte(start + 96u + part % 8u) >> (part / 8u * 4u)) & 15u;
  let high = ($X_byte(start + 104u + part % 4u) >> (part / 4u * 2u)) & 3u;
  return vec2f($X_scale(start + 108u) * f32(i32(low | (high << 4u)) - 32), 0.0);
}

fn $X_levels(start: u32, at: u32) -> vec4f {
  let thirds = ($X_bytes(start + at % 32u) >> (at / 32u)) & LOW_BITS;
  return vec4f(vec4i(each_byte($X_pairs(start + 32u, at) | (thirds << 2u))) - 4);
}

#template dtype_iq4_xs(X)
#use quantized($X, 256u, 136u, false)
fn $X_own_factors(start: u32, at: u32) -> vec2f {
  let low = ($X_bytes(start + 4u) >> (at / 32u * 4u)) & 15u;
  let high = ($X_half(start / 2u + 1u) >> (at / 32u * 2u)) & 3u;
  return vec2f($X_scale(start) * f32(i32(low | (high << 4u)) - 32), 0.0);
}

fn $X_levels(start: u32, at: u32) -> vec4f {
  return iq4_levels($X_nibbles(start + 8u + at / 32u * 16u, at));
}
