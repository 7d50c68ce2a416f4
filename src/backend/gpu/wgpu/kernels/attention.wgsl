// Flash attention (Dao and others, 2022).

// Where there are too few queries to fill a device, as in decoding, the keys are dealt out among
// several `parts`. Then `to` is [parts, rows, width] and not yet divided, and `states` is [parts,
// rows].
#kernel attend 256
#use scores
#takes to: words, states: words, parts: u32
#use guard
#use tile_scores
#use add_weighted(v)
#use store(to)
fn run() {
  if tripped() { return; }
  for (var tile = block; tile < query_tiles() * parts; tile += blocks) {
    let own = queries_of(tile / parts);
    var rows: array<Running, EACH>;
    var sums = Sums();
    for (var i = 0u; i < EACH; i++) { rows[i] = no_scores(); }
    for (var key = own.start + tile % parts * MET; key < own.reach; key += parts * MET) {
      let pairs = scored(own, key);
      let tops = over_rows(pairs.tops, false);
      var weights: Weights;
      for (var i = 0u; i < EACH; i++) {
        var row = rows[i];
        let fading = raise(&row, tops[i]);
        for (var stretch = 0u; stretch < STRETCHES; stretch++) { sums[stretch][i] *= fading; }
        for (var j = 0u; j < 4u; j++) {
          let weight = weight_of(row, pairs.scores[i][j]);
          weights[i][j] = marked(weight, pairs.is_hidden[i][j]);
          row.total += weight;
        }
        rows[i] = row;
      }
      add_weighted_v(own.span.count, keys_from(own, key), weights, &sums);
    }

    var totals: array<u32, EACH>;
    for (var i = 0u; i < EACH; i++) { totals[i] = bits_of(rows[i].total); }
    totals = over_rows(totals, true);
    let span = Span(tile % parts * items * heads * queries + own.span.first, own.span.count);
    for (var i = 0u; i < EACH; i++) {
      let row = Running(rows[i].top, float_of(totals[i]));
      store_to(&sums, i, select(1.0 / divisor(row), 1.0, states_given != 0u), span, v_length);
      if across() == 0u && owned_row(i) < span.count {
        states_put_float(2u * (span.first + owned_row(i)), row.top);
        states_put_float(2u * (span.first + owned_row(i)) + 1u, row.total);
      }
    }
  }
}

// A thread takes one value through all the parts.
#kernel join_keys 256
#takes sums: words, states: words, to: words, rows: u32, width: u32, parts: u32
#use guard
#use running
fn run() {
  if tripped() { return; }
  for (var i = grid_thread; i < rows * width; i += grid_threads) {
    var whole = no_scores();
    var sum = 0.0;
    for (var part = 0u; part < parts; part++) {
      let state = 2u * (part * rows + i / width);
      let fading = raise(&whole, rank_of(states_float(state)));
      let weight = weight_of(whole, states_float(state));
      whole.total += weight * states_float(state + 1u);
      sum = sum * fading + weight * sums_float(part * rows * width + i);
    }
    to_put_float(i, sum / divisor(whole));
  }
}
