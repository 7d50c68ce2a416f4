// The gradients of attention. Each value is summed by one thread, in order, with no atomics.

// What the gradients need to know of a whole row of scores. A key's dP is the dot product of its
// value with the gradient of the result.
#template summaries
#use scores
#takes gradient: rows, summaries: words
struct Summary { running: Running, mean_dp: f32 }

fn summary_of(row: u32) -> Summary {
  let own = Running(summaries_float(3u * row), summaries_float(3u * row + 1u));
  return Summary(own, summaries_float(3u * row + 2u));
}

fn share_of(summary: Summary, score: f32) -> f32 {
  return weight_of(summary.running, score) / divisor(summary.running);
}

#kernel summarise_rows 256
#use summaries
#use guard
#use tile_scores
#use dots(gradient, v)
fn run() {
  if tripped() { return; }
  for (var tile = block; tile < query_tiles(); tile += blocks) {
    let own = queries_of(tile);
    var rows: array<Summary, EACH>;
    for (var i = 0u; i < EACH; i++) { rows[i] = Summary(no_scores(), 0.0); }
    for (var key = own.start; key < own.reach; key += MET) {
      let pairs = scored(own, key);
      let tops = over_rows(pairs.tops, false);
      let dp = dots_gradient_v(own.span, keys_from(own, key));
      for (var i = 0u; i < EACH; i++) {
        var row = rows[i].running;
        var mean_dp = rows[i].mean_dp * raise(&row, tops[i]);
        for (var j = 0u; j < 4u; j++) {
          let weight = weight_of(row, pairs.scores[i][j]);
          row.total += weight;
          mean_dp = select(mean_dp + weight * dp[i][j], mean_dp, pairs.is_hidden[i][j]);
        }
        rows[i] = Summary(row, mean_dp);
      }
    }

    var totals: array<u32, EACH>;
    var dp: array<u32, EACH>;
    for (var i = 0u; i < EACH; i++) {
      totals[i] = bits_of(rows[i].running.total);
      dp[i] = bits_of(rows[i].mean_dp);
    }
    totals = over_rows(totals, true);
    dp = over_rows(dp, true);
    for (var i = 0u; i < EACH; i++) {
      if across() != 0u || owned_row(i) >= own.span.count { continue; }
      let row = Running(rows[i].running.top, float_of(totals[i]));
      let at = 3u * (own.span.first + owned_row(i));
      summaries_put_float(at, row.top);
      summaries_put_float(at + 1u, row.total);
      summaries_put_float(at + 2u, float_of(dp[i]) / divisor(row));
    }
  }
}

// Writes the gradient of the queries, or that of the scores over zeros.
#kernel query_grads 256
#use summaries
#takes to: words, of_scores: const
#use guard
#use tile_scores
#use dots(gradient, v)
#use add_weighted(k)
#use store(to)
fn run() {
  if tripped() { return; }
  for (var tile = block; tile < query_tiles(); tile += blocks) {
    let own = queries_of(tile);
    var sums = Sums();
    for (var key = own.start; key < own.reach; key += MET) {
      let pairs = scored(own, key);
      let dp = dots_gradient_v(own.span, keys_from(own, key));
      var weights: Weights;
      for (var i = 0u; i < EACH; i++) {
        let row = own.span.first + min(owned_row(i), own.span.count - 1u);
        let summary = summary_of(row);
        for (var j = 0u; j < 4u; j++) {
          let ds =
            share_of(summary, pairs.scores[i][j]) * settled(dp[i][j] - summary.mean_dp);
          weights[i][j] = marked(ds, pairs.is_hidden[i][j]);
          if of_scores != 0u && !pairs.is_hidden[i][j] {
            to_put_float(row * keys + key + across() + SIDE * j, ds);
          }
        }
      }
      if of_scores == 0u { add_weighted_k(own.span.count, keys_from(own, key), weights, &sums); }
    }
    for (var i = 0u; i < EACH && of_scores == 0u; i++) {
      store_to(&sums, i, scale, own.span, q_length);
    }
  }
}

// A block owns some keys, and meets the queries of every head that uses them. `owners` says which
// of the `stored` items of the keys each item of the batch uses.
#kernel key_grads 256
#use summaries
#takes owners: strides, of_k: words, of_v: words, stored: u32
#use guard
#use dots(k, q)
#use dots(v, gradient)
#use add_weighted(q)
#use add_weighted(gradient)
#use store(of_k)
#use store(of_v)
// Adds what some queries give to the block's keys, the first of which is number `top`.
fn add_queries(own: Span, top: u32, met_queries: Span, k_sums: ptr<function, Sums>,
               v_sums: ptr<function, Sums>) {
  let products = dots_k_q(own, met_queries);
  let dp = dots_v_gradient(own, met_queries);
  var shares: Weights;
  var weights: Weights;
  for (var j = 0u; j < 4u; j++) {
    let place = across() + SIDE * j;
    let visible = visible_to(met_queries.first + place, place < met_queries.count);
    let summary = summary_of(met_queries.first + min(place, met_queries.count - 1u));
    for (var i = 0u; i < EACH; i++) {
      let added = added_to(visible, top + owned_row(i));
      let share = share_of(summary, score_of(products[i][j], added));
      shares[i][j] = marked(share, is_minus_infinity(added));
      weights[i][j] =
        marked(share * settled(dp[i][j] - summary.mean_dp), is_minus_infinity(added));
    }
  }
  add_weighted_q(own.count, met_queries, weights, k_sums);
  add_weighted_gradient(own.count, met_queries, shares, v_sums);
}

fn run() {
  if tripped() { return; }
  for (var tile = block; tile < stored * groups * ((keys + OWNED - 1u) / OWNED); tile += blocks) {
    let group = tile % (stored * groups);
    let top = tile / (stored * groups) * OWNED;
    let count = min(keys - top, OWNED);
    let owner = group / groups;
    let users = select(vec2u(owner, owner + 1u), vec2u(0u, items), stored != items);
    var k_sums = Sums();
    var v_sums = Sums();
    for (var item = users.x; item < users.y; item++) {
      let user = item * groups + group % groups;
      let all_queries = select(0u, per_group(), owners_offset(item) == owner);
      for (var first = 0u; first < all_queries; first += MET) {
        let span = Span(user * per_group() + first, min(per_group() - first, MET));
        let reached = near_any(span.first, span.count);
        if reached.reach > top && reached.start < top + count {
          add_queries(Span(user * keys + top, count), top, span, &k_sums, &v_sums);
        }
      }
    }
    for (var i = 0u; i < EACH; i++) {
      store_of_k(&k_sums, i, scale, Span(group * keys + top, count), k_length);
      store_of_v(&v_sums, i, 1.0, Span(group * keys + top, count), v_length);
    }
  }
}
