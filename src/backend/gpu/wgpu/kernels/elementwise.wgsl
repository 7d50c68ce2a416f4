// Constants and random numbers.

#kernel constant 1
#takes to: words, bits: u32
fn run() { to_put(0u, bits); }

// From here on, the twins of `Random` and `Mask`.
#template random
#use wide
// The draw after `skipped` others.
fn split_mix(state: vec2u, skipped: u32) -> vec2u {
  const GOLDEN = vec2u(0x7f4a7c15u, 0x9e3779b9u);
  var bits = wide_sum(wide_sum(state, GOLDEN), wide_times(GOLDEN, vec2u(skipped, 0u)));
  bits = wide_times(bits ^ wide_shift(bits, -30), vec2u(0x1ce4e5b9u, 0xbf58476du));
  bits = wide_times(bits ^ wide_shift(bits, -27), vec2u(0x133111ebu, 0x94d049bbu));
  return bits ^ wide_shift(bits, -31);
}

fn keyed() -> vec2u {
  return split_mix(vec2u(key_word(0u), key_word(1u)), 0u) ^ vec2u(key_word(2u), key_word(3u));
}

#kernel draw 256
#takes key: words, to: words, count: u32, is_normal: const
#use random
#use logarithm
#use circle
#use division
fn share(state: vec2u, skipped: u32) -> f32 {
  return f32(split_mix(state, skipped).y >> 8u) / 16777216.0;
}

fn run() {
  let state = keyed();
  for (var i = grid_thread; i < count; i += grid_threads) {
    if is_normal != 0u {
      let radius = square_root(-2.0 * logarithm(1.0 - share(state, 2u * i)));
      to_put_float(i, radius * circle(vec2u(0u, split_mix(state, 2u * i + 1u).y & 0xffffff00u)).x);
    } else {
      to_put_float(i, share(state, i));
    }
  }
}

#kernel draw_integers 256
#takes key: words, to: words, count: u32, low: u32, span: u32
#use random
fn run() {
  let state = keyed();
  for (var i = grid_thread; i < count; i += grid_threads) {
    let bits = split_mix(state, i);
    to_put(i, low + wide_sum(wide_product(bits.y, span),
                             vec2u(wide_product(bits.x, span).y, 0u)).y);
  }
}

#kernel dropout 256
#takes x: words, key: words, to: words, count: u32, dropped: u32, factor: f32
#use random
fn murmur(start: u32) -> u32 {
  var bits = (start ^ (start >> 16u)) * 0x85ebca6bu;
  bits = (bits ^ (bits >> 13u)) * 0xc2b2ae35u;
  return bits ^ (bits >> 16u);
}

fn run() {
  let salts = split_mix(keyed(), 0u);
  for (var i = grid_thread; i < count; i += grid_threads) {
    let is_dropped = (murmur(murmur(i ^ salts.x) ^ salts.y) >> 8u) < dropped;
    to_put_float(i, x_float(i) * settled(select(factor, 0.0, is_dropped)));
  }
}

#kernel advance_key 1
#takes key: view
#use guard
fn run() {
  if tripped() { return; }
  let low = key_element(2u) + 1u;
  key_put(key_offset(2u), low);
  key_put(key_offset(3u), key_element(3u) + u32(low == 0u));
}
