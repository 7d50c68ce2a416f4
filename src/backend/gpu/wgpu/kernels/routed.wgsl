// Products in which each row has the weights of the expert that its index names.

// `b` is [experts, n, k], and `x` is dense. A block takes four columns of one row.
#kernel routed_linear 64
#takes b: rows, experts: words, x: words, to: words, rows: u32, n: u32
#use guard
#use runs(b)
#use dtype_float32(x)
#use columns
#use block_sums
fn run() {
  if tripped() { return; }
  let across = (n + 3u) / 4u;
  for (var item = block; item < rows * across; item += blocks) {
    let row = item / across;
    let left = item % across * 4u;
    let starts = column_starts(experts_word(row) * n + left, (experts_word(row) + 1u) * n);
    var sums = vec4f();
    for (var at = 4u * thread; at < b_length; at += 4u * THREADS) {
      let four =
        mat4x4f(b_run(starts.x, at), b_run(starts.y, at), b_run(starts.z, at), b_run(starts.w, at));
      sums += within(x_four(row * b_length + at), b_length - at) * four;
    }
    let totals = block_sums(sums);
    if thread < min(n - left, 4u) { to_put_float(row * n + left + thread, totals[thread]); }
  }
}

// `keys` sort the rows by expert.
#template by_expert
#takes keys: words
fn row_of(rank: u32) -> u32 { return keys_word(2u * rank); }
fn expert_of(rank: u32) -> u32 { return keys_word(2u * rank + 1u); }

// Of the ranks from `first` to `end`, the first whose expert is not below this one.
fn first_of(first: u32, end: u32, expert: u32) -> u32 {
  var low = first;
  var high = end;
  while low < high {
    let middle = (low + high) / 2u;
    if expert_of(middle) < expert { low = middle + 1u; } else { high = middle; }
  }
  return low;
}

// A block takes a tile of the sorted rows, and those of one expert share the loads of its weights.
#kernel routed_tiles 256
#takes a: rows, b: rows
#use by_expert
#takes to: words, rows: u32, n: u32
#use tile
#use guard
fn run() {
  if tripped() { return; }
  let down = (rows + 63u) / 64u;
  for (var tile = block; tile < down * ((n + 63u) / 64u); tile += blocks) {
    var top = tile % down * 64u;
    let bottom = min(top + 64u, rows);
    let left = tile / down * 64u;
    while top < bottom {
      let expert = expert_of(top);
      let end = first_of(top + 1u, bottom, expert + 1u);
      var sums = tile_sums(a_offset(row_of(min(top + a_own_row(), end - 1u))),
                           b_offset(expert * n + min(left + b_own_row(), n - 1u)), end - top);
      for (var i = 0u; i < 16u; i++) {
        let at = vec2u(top, left) + place_in_tile(i);
        if at.x < end && at.y < n { to_put_float(row_of(at.x) * n + at.y, sums[i / 4u][i % 4u]); }
      }
      top = end;
    }
  }
}

// A thread takes one weight, and adds the rows of its expert in order.
#kernel routed_backward 256
#use by_expert
#takes x: words, gradient: words, to: words, count: u32, rows: u32, n: u32, k: u32
fn run() {
  for (var i = grid_thread; i < count; i += grid_threads) {
    let expert = i / k / n;
    var sum = 0.0;
    for (var rank = first_of(0u, rows, expert); rank < rows && expert_of(rank) == expert; rank++) {
      sum += gradient_float(row_of(rank) * n + i / k % n) * x_float(row_of(rank) * k + i % k);
    }
    to_put_float(i, sum);
  }
}
