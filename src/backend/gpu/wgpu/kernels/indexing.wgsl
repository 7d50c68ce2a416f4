// Ops that take indices as data. There are `lists` of `k` indices, each into its own `n` rows of
// `width` values.

#kernel check_indices 256
#takes indices: words, count: u32, bound: u32, ignored: u64
#use guard
#use wide
fn strays(at: u32) -> bool {
  let index = indices_word(at);
  return index >= bound && any(widened(i32(index)) != ignored);
}

fn run() {
  if tripped() { return; }
  for (var i = grid_thread; i < count; i += grid_threads) {
    if !strays(i) { continue; }
    // Only the first fails, so that the value goes with the position.
    var before = i;
    while before > 0u && !strays(before - 1u) { before--; }
    if before == 0u { fail(i, indices_word(i)); }
  }
}

#kernel gather_rows 256
#takes x: view, indices: words, to: written_view, lists: u32, n: u32, k: u32, width: u32
#use guard
#use move_value
fn run() {
  if tripped() { return; }
  for (var i = grid_thread; i < lists * k * width; i += grid_threads) {
    let place = i / width;
    move_value((place / k * n + indices_word(place)) * width + i % width, i);
  }
}

// A thread takes a list in order, and `combined` has each value meet the one that is there.
#template along
#takes values: words, indices: words, to: words, lists: u32, n: u32, k: u32
#use guard
fn run() {
  if tripped() { return; }
  for (var list = grid_thread; list < lists; list += grid_threads) {
    for (var i = list * k; i < (list + 1u) * k; i++) {
      let at = list * n + indices_word(i);
      to_put(at, combined(to_word(at), i));
    }
  }
}

#kernel put_along 256
#use along
fn combined(old: u32, i: u32) -> u32 { return values_word(i); }

#kernel add_integers_along 256
#use along
#use integers
fn combined(old: u32, i: u32) -> u32 {
  return u32(binary_add_integers(i32(old), i32(values_word(i)), i));
}

// Keys that sort the positions of each list by their indices.
#kernel key_indices 256
#takes indices: words, keys: words, count: u32
fn run() {
  for (var i = grid_thread; i < count; i += grid_threads) {
    keys_put(2u * i, i);
    keys_put(2u * i + 1u, indices_word(i));
  }
}

// The positions of the lists, in an order in which those with one index come as they were given. If
// the lists are long it is that of their sorted keys, so that such positions are neighbours.
#template places
#takes indices: words, keys: words
const IS_SORTED = keys_given != 0u;

fn place_of(rank: u32) -> u32 { return select(rank, keys_word(2u * rank), IS_SORTED); }

fn index_of(rank: u32) -> u32 {
  if IS_SORTED { return keys_word(2u * rank + 1u); }
  return indices_word(rank);
}

// Whether another rank, from `first` to `end`, has the index of `rank`, which borders on them.
fn repeats(rank: u32, first: u32, end: u32) -> bool {
  let index = index_of(rank);
  if IS_SORTED { return first < end && index_of(select(end - 1u, first, rank < first)) == index; }
  var other = first;
  while other < end && index_of(other) != index { other++; }
  return other < end;
}

// So many threads share the columns of one position.
fn sharers() -> u32 { return min(width, max(64u, width / 16u)); }

// Of the positions that name one row, the last wins.
#kernel set_rows 256
#takes x: view
#use places
#takes to: written_view, k: u32, width: u32
#use guard
#use move_value
fn run() {
  if tripped() { return; }
  for (var item = grid_thread; item < k * sharers(); item += grid_threads) {
    let rank = item / sharers();
    if repeats(rank, rank + 1u, k) { continue; }
    for (var column = item % sharers(); column < width; column += sharers()) {
      move_value(place_of(rank) * width + column, index_of(rank) * width + column);
    }
  }
}

// The first position that names a row adds them all, in order.
#kernel add_rows 256
#takes x: words
#use places
#takes to: words, lists: u32, n: u32, k: u32, width: u32
#use guard
fn run() {
  if tripped() { return; }
  for (var item = grid_thread; item < lists * k * sharers(); item += grid_threads) {
    let rank = item / sharers();
    let list = rank / k;
    if repeats(rank, list * k, rank) { continue; }
    let index = index_of(rank);
    let start = (list * n + index) * width;
    for (var other = rank; other < (list + 1u) * k; other++) {
      if index_of(other) != index {
        if IS_SORTED { break; }
        continue;
      }
      for (var column = item % sharers(); column < width; column += sharers()) {
        let more = x_float(place_of(other) * width + column);
        to_put_float(start + column, to_float(start + column) + more);
      }
    }
  }
}
