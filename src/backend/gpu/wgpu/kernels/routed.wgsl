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

// A thread takes one weight, and adds the rows of its expert in order.
#kernel routed_backward 256
#takes experts: words, x: words, gradient: words, to: words, count: u32, rows: u32, n: u32, k: u32
fn run() {
  for (var i = grid_thread; i < count; i += grid_threads) {
    var sum = 0.0;
    for (var row = 0u; row < rows; row++) {
      if experts_word(row) == i / k / n {
        sum += gradient_float(row * n + i / k % n) * x_float(row * k + i % k);
      }
    }
    to_put_float(i, sum);
  }
}
