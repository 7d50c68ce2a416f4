// Reductions. Long ones go in parts, which are joined in a fixed order.

// Orders the values of `x` as 64-bit integers: NaN is the greatest, and of equal values the first.
#template ranked
fn ranked(at: u32, place: u32) -> vec2u {
  return vec2u(~place, select(x_word(at) ^ SIGN, rank_of(x_float(at)), x_dtype == F32));
}

fn is_below(a: vec2u, b: vec2u) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }

// What is known of some values is two words: a float and nothing, a wide integer, or a rank.
#template reduction
#takes x: view, combined: strides, to: words, op: const, outputs: u32, count: u32, parts: u32
#use ranked
#use integers
#use division
const MEAN = 1u;
const MAX = 2u;
const ARGMAX = 3u;
const SUM_SQUARES = 4u;
const RANKS = op == MAX || op == ARGMAX;
const TEAM = 32u;

var<workgroup> of_thread: array<vec2u, THREADS>;

fn joined(a: vec2u, b: vec2u) -> vec2u {
  if RANKS { return select(a, b, is_below(a, b)); }
  if x_dtype == I32 { return wide_sum(a, b); }
  return vec2u(bitcast<u32>(bitcast<f32>(a.x) + bitcast<f32>(b.x)), 0u);
}

// Every thread of the block takes part, and the first of each team gets the team's result.
fn over_team(own: vec2u) -> vec2u {
  var total = own;
  for (var apart = TEAM / 2u; apart > 0u; apart /= 2u) {
    of_thread[thread] = total;
    workgroupBarrier();
    if thread % TEAM < apart { total = joined(total, of_thread[thread + apart]); }
    workgroupBarrier();
  }
  return total;
}

fn store(output: u32, total: vec2u) {
  if op == ARGMAX { to_put(output, ~total.x); }
  else if op == MAX { to_put(output, x_word(x_offset(output) + combined_offset(~total.x))); }
  else if x_dtype == I32 { to_put(output, u32(narrowed(total, output))); }
  else if op == MEAN { to_put_float(output, divide(float_of(total.x), f32(count))); }
  else { to_put(output, total.x); }
}

// Each part of each output has a team if its values are neighbours, and otherwise one thread, since
// then the outputs are.
#kernel reduce_parts 256
#use reduction
#takes lanes: const, partials: words
#use guard
const LANES = max(lanes, 1u);

fn partial_of(start: u32, place: u32) -> vec2u {
  let at = start + combined_offset(place);
  if RANKS { return ranked(at, place); }
  if x_dtype == I32 { return widened(i32(x_word(at))); }
  return vec2u(select(x_word(at), bitcast<u32>(x_float(at) * x_float(at)), op == SUM_SQUARES), 0u);
}

fn run() {
  if tripped() { return; }
  let items = outputs * parts;
  for (var first = block * THREADS / LANES; first < items; first += grid_threads / LANES) {
    let item = first + thread / LANES;
    let output = item % outputs;
    let part = item / outputs;
    var own = vec2u();
    if part < parts {
      let start = x_offset(output);
      for (var place = part * LANES + thread % LANES; place < count; place += parts * LANES) {
        own = joined(own, partial_of(start, place));
      }
    }
    if LANES > 1u { own = over_team(own); }
    if part < parts && thread % LANES == 0u {
      if parts == 1u {
        store(output, own);
      } else {
        partials_put(2u * (output * parts + part), own.x);
        partials_put(2u * (output * parts + part) + 1u, own.y);
      }
    }
  }
}

#kernel join_parts 256
#use reduction
#takes partials: words
#use guard
fn run() {
  if tripped() { return; }
  for (var first = block * THREADS / TEAM; first < outputs; first += grid_threads / TEAM) {
    let output = first + thread / TEAM;
    var own = vec2u();
    for (var part = thread % TEAM; part < parts && output < outputs; part += TEAM) {
      let at = 2u * (output * parts + part);
      own = joined(own, vec2u(partials_word(at), partials_word(at + 1u)));
    }
    own = over_team(own);
    if output < outputs && thread % TEAM == 0u { store(output, own); }
  }
}

// Each round finds the greatest value below that of the last.
#kernel top_k 128
#takes x: view, to: words, rows: u32, n: u32, k: u32, ascending: u32
#use ranked
#use block_max
fn run() {
  let flip = vec2u(0u, 0u - ascending);
  for (var row = block; row < rows; row += blocks) {
    var last = vec2u();
    var own = vec2u();
    for (var taken = 0u; taken < k; taken++) {
      // Only the thread whose best was taken has to look again.
      if all(own == last) {
        own = vec2u();
        for (var place = thread; place < n; place += THREADS) {
          let rank = ranked(row * n + place, place) ^ flip;
          if (taken == 0u || is_below(rank, last)) && is_below(own, rank) { own = rank; }
        }
      }
      last.y = block_max(own.y);
      last.x = block_max(select(0u, own.x, own.y == last.y));
      if thread == 0u { to_put(row * k + taken, ~last.x); }
    }
  }
}

// For many more than a few, keys that sort into the same order.
#kernel rank_values 256
#takes x: view, keys: words, count: u32, n: u32, ascending: u32
#use ranked
fn run() {
  for (var i = grid_thread; i < count; i += grid_threads) {
    let key = ~ranked(i, i % n);
    keys_put(2u * i, key.x);
    keys_put(2u * i + 1u, key.y ^ (0u - ascending));
  }
}

#kernel take_places 256
#takes keys: words, to: words, count: u32, n: u32, k: u32
fn run() {
  for (var i = grid_thread; i < count; i += grid_threads) {
    to_put(i, keys_word(2u * (i / k * n + i % k)));
  }
}

// A thread takes a line of `n` integers, which lie `inner` apart. Floats would need float64.
#kernel scan 256
#takes x: words, to: words, lines: u32, n: u32, inner: u32, multiplies: u32
#takes reverse: u32, is_whole: true
#use guard
#use integers
fn run() {
  if tripped() { return; }
  for (var line = grid_thread; line < lines; line += grid_threads) {
    var total = i32(multiplies);
    for (var done = 0u; done < n; done++) {
      let i =
        (line / inner * n + select(done, n - 1u - done, reverse != 0u)) * inner + line % inner;
      if multiplies != 0u { total = binary_mul_integers(total, i32(x_word(i)), i); }
      else { total = binary_add_integers(total, i32(x_word(i)), i); }
      to_put(i, u32(total));
    }
  }
}
