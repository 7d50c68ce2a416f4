// Cross-entropy. A block takes a row, whose target is a class or else a weight for each class.

#template targets
#takes logits: words, classes: words, weights: words
#use shares
const HAS_CLASSES = classes_given != 0u;

fn score(row: vec2u, i: u32) -> f32 { return logits_float(row.x + i); }
fn is_ignored(row: u32) -> bool { return HAS_CLASSES && classes_word(row) == ignored; }

#kernel cross_entropy 128
#use targets
#takes to: words, rows: u32, n: u32, ignored: u32
#use guard
fn run() {
  if tripped() { return; }
  for (var row = block; row < rows; row += blocks) {
    let shares = shares_of(vec2u(row * n), n);
    var loss = 0.0;
    if !HAS_CLASSES {
      for (var i = row * n + thread; i < (row + 1u) * n; i += THREADS) {
        // A class without weight counts for nothing, even if its logit is minus infinity.
        if !is_zero(weights_float(i)) {
          loss -= weights_float(i) * log_share(shares, logits_float(i));
        }
      }
      loss = block_sum(loss);
    } else if !is_ignored(row) {
      loss -= log_share(shares, logits_float(row * n + classes_word(row)));
    }
    if thread == 0u { to_put_float(row, loss); }
  }
}

#kernel cross_entropy_backward 128
#use targets
#takes gradient: words, to: words, rows: u32, n: u32, ignored: u32
fn run() {
  for (var row = block; row < rows; row += blocks) {
    let shares = shares_of(vec2u(row * n), n);
    var total = 1.0;
    if !HAS_CLASSES {
      total = 0.0;
      for (var i = thread; i < n; i += THREADS) { total += weights_float(row * n + i); }
      total = block_sum(total);
    }
    for (var i = thread; i < n; i += THREADS) {
      let at = row * n + i;
      let weight = select(weights_float(at), f32(classes_word(row) == i), HAS_CLASSES);
      let grad = gradient_float(row) * (total * share(shares, logits_float(at)) - weight);
      to_put(at, select(bits_of(grad), 0u, is_ignored(row)));
    }
  }
}
