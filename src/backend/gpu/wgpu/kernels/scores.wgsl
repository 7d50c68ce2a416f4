// What flash attention and its gradients share: who sees whom, and two products on tiles.
//
// A block owns some rows of one tensor, and meets those of another 64 at a time. Its threads form a
// square, in which each has EACH owned rows by four met ones. It sums STRETCHES times 64 columns of
// a result, and blocks along y take further ones. The scores of a whole head are never stored.

// The online softmax, which takes its scores a few at a time.
#template running
#use exponential
struct Running { top: f32, total: f32 }

fn no_scores() -> Running { return Running(minus_infinity(), 0.0); }
fn divisor(own: Running) -> f32 { return select(own.total, 1.0, is_zero(own.total)); }

fn weight_of(own: Running, score: f32) -> f32 {
  return exponential(score - select(own.top, 0.0, is_minus_infinity(own.top)));
}

// Makes room for a score of this rank, and gives what earlier sums are to be multiplied by.
fn raise(own: ptr<function, Running>, rank: u32) -> f32 {
  let before = (*own).top;
  (*own).top = of_rank(max(rank_of(before), rank));
  let fading = weight_of(*own, before);
  (*own).total *= fading;
  return fading;
}

// Queries are counted through the heads and the batch, to which `k`, `v` and the rest are
// broadcast. So those of the heads that share their keys (GQA) are neighbours, and share tiles.
#template scores
#takes q: rows, k: rows, v: rows, mask: rows, lengths: view, pages: rows
#takes items: u32, heads: u32, groups: u32, queries: u32, keys: u32, causal: u32, window: u32
#takes is_packed: const, sequences: u32, mask_rows: u32, scale: f32, padding: u32
#use running
#across
const EACH = FIRST_VARIANT;
const STRETCHES = SECOND_VARIANT;
const SIDE = 16u;
const OWNED = SIDE * EACH;
const MET = 64u;
const COLUMNS = 64u;

// A thread's share of a tile of scores, and of the block's columns of a result.
alias Pairs = array<vec4f, EACH>;
alias Sums = array<Pairs, STRETCHES>;
// The same, as bits. One NaN marks the pairs that are hidden.
alias Weights = array<vec4u, EACH>;
const HIDDEN = 0xffffffffu;

// The odd width keeps the threads that read a column on different banks.
var<workgroup> owned: array<array<vec4u, 17>, OWNED>;
var<workgroup> met: array<array<vec4u, 17>, MET>;
var<workgroup> of_thread: array<array<u32, SIDE>, OWNED>;

fn across() -> u32 { return thread % SIDE; }
fn owned_row(i: u32) -> u32 { return thread / SIDE * EACH + i; }
fn met_rows() -> vec4u { return across() + SIDE * vec4u(0u, 1u, 2u, 3u); }
fn first_column(stretch: u32) -> u32 { return (block_y * STRETCHES + stretch) * COLUMNS; }
fn per_group() -> u32 { return heads / groups * queries; }

// The keys from `start` up to `reach`. They are of the packed sequence that begins at `origin`.
struct Keys { start: u32, reach: u32, origin: u32 }

// The keys that the query of `row` may see.
fn near(row: u32) -> Keys {
  let query = row % queries;
  // This is just past the key at which the query stands.
  var after = query + 1u;
  var origin = 0u;
  var end = 0u;
  if is_packed != 0u {
    for (var i = 0u; i < sequences && end <= query; i++) {
      origin = end;
      end = min(end + lengths_element(i), keys);
    }
    if end <= query { return Keys(end, end, end); }
  } else {
    end = keys;
    if lengths_given != 0u { end = u32(max(i32(lengths_element(row / (heads * queries))), 0)); }
    if pages_given != 0u { end = min(end, pages_length * MET); }
    if causal != 0u { after = max(end + after, queries) - queries; }
  }
  let start = max(max(after, window) - window, origin);
  return Keys(start, select(min(end, query + window), after, causal != 0u), origin);
}

// Keys that cover those which `count` queries from `row` may see.
fn near_any(row: u32, count: u32) -> Keys {
  let next_head = row - row % queries + queries;
  let start = select(0u, near(row).start, row + count <= next_head);
  return Keys(start, near(min(row + count, next_head) - 1u).reach, 0u);
}

// The keys that one query may see, and where its row of the mask is.
struct Visible { keys: Keys, mask: u32 }

fn visible_to(row: u32, exists: bool) -> Visible {
  if !exists { return Visible(); }
  let own = near(row);
  if mask_given == 0u || own.start >= own.reach { return Visible(own, 0u); }
  return Visible(own, mask_offset(row / queries * mask_rows + row % queries - own.origin));
}

// What is added to a score. Minus infinity hides the key, whatever it holds.
fn added_to(visible: Visible, key: u32) -> f32 {
  if key < visible.keys.start || key >= visible.keys.reach { return minus_infinity(); }
  return mask_float(visible.mask + (key - visible.keys.origin) * mask_step);
}

fn score_of(product: f32, added: f32) -> f32 {
  return settled(select(product * scale + added, added, is_minus_infinity(added)));
}

fn marked(weight: f32, is_hidden: bool) -> u32 {
  return select(min(bits_of(weight), HIDDEN - 1u), HIDDEN, is_hidden);
}

// Some rows of a tensor: `count` from `first`, though a tile may hold fewer.
struct Span { first: u32, count: u32 }

// One block's share of the queries: some of one group's.
struct Queries { group: u32, span: Span, start: u32, reach: u32, visible: array<Visible, EACH> }

fn query_tiles() -> u32 { return items * groups * ((per_group() + OWNED - 1u) / OWNED); }

fn queries_of(tile: u32) -> Queries {
  // Late queries see the most keys, so they start first.
  let top = (query_tiles() - 1u - tile) / (items * groups) * OWNED;
  var own: Queries;
  own.group = tile % (items * groups);
  own.span = Span(own.group * per_group() + top, min(per_group() - top, OWNED));
  let reached = near_any(own.span.first, own.span.count);
  own.start = reached.start / MET * MET;
  own.reach = reached.reach;
  for (var i = 0u; i < EACH; i++) {
    own.visible[i] = visible_to(own.span.first + owned_row(i), owned_row(i) < own.span.count);
  }
  return own;
}

// A page is as long as a tile, so `key` is the first of one.
fn keys_from(own: Queries, key: u32) -> Span {
  var first = key;
  if pages_given != 0u {
    first = MET * pages_word(pages_offset(own.group / groups) + key / MET * pages_step);
  }
  return Span(own.group * keys + first, own.reach - key);
}

// Gives each thread the greatest rank, or else the sum of the floats, of those in its rows.
fn over_rows(own: array<u32, EACH>, sums: bool) -> array<u32, EACH> {
  var totals = array<u32, EACH>();
  workgroupBarrier();
  for (var i = 0u; i < EACH; i++) { of_thread[owned_row(i)][across()] = own[i]; }
  workgroupBarrier();
  for (var other = 0u; other < SIDE; other++) {
    for (var i = 0u; i < EACH; i++) {
      let more = of_thread[owned_row(i)][other];
      totals[i] = select(max(totals[i], more),
                         bitcast<u32>(bitcast<f32>(totals[i]) + bitcast<f32>(more)), sums);
    }
  }
  return totals;
}

// The scores of a thread's queries against its keys, the pairs that are hidden, and the rank of
// each row's greatest score.
#template tile_scores
#use dots(q, k)
struct Scored { scores: Pairs, is_hidden: array<vec4<bool>, EACH>, tops: array<u32, EACH> }

fn scored(own: Queries, key: u32) -> Scored {
  var tile = Scored();
  tile.scores = dots_q_k(own.span, keys_from(own, key));
  for (var i = 0u; i < EACH; i++) {
    for (var j = 0u; j < 4u; j++) {
      let added = added_to(own.visible[i], key + across() + SIDE * j);
      tile.scores[i][j] = score_of(tile.scores[i][j], added);
      tile.is_hidden[i][j] = is_minus_infinity(added);
      tile.tops[i] = max(tile.tops[i], rank_of(tile.scores[i][j]));
    }
  }
  return tile;
}

// Loads the R rows of the tile T with columns of X from `left`, and zeros beyond the span.
#template fill(T, R, X)
#use runs($X)
fn fill_$T_$X(span: Span, left: u32) {
  const SHARERS = THREADS / $R;
  let row = thread / SHARERS;
  let start = $X_offset(span.first + row);
  // This loop is not unrolled, which keeps the shader small.
  for (var part = thread % SHARERS; part < COLUMNS / 4u; part += SHARERS) {
    var values = vec4f();
    if row < span.count { values = $X_run(start, left + 4u * part); }
    $T[row][part] = bitcast<vec4u>(values);
  }
}

// The dot products of the thread's owned rows of X with its met ones of Y.
#template dots(X, Y)
#use fill(owned, OWNED, $X)
#use fill(met, MET, $Y)
#use tile_products
fn dots_$X_$Y(own: Span, others: Span) -> Pairs {
  var sums = Pairs();
  for (var left = 0u; left < $X_length; left += COLUMNS) {
    fill_owned_$X(own, left);
    fill_met_$Y(others, left);
    workgroupBarrier();
    add_dots(&sums, select(0u, (min($X_length - left, COLUMNS) + 3u) / 4u,
                           owned_row(0u) < own.count));
    workgroupBarrier();
  }
  return sums;
}

#template tile_products
fn met_columns(rows: vec4u, part: u32) -> mat4x4f {
  return mat4x4f(bitcast<vec4f>(met[rows.x][part]), bitcast<vec4f>(met[rows.y][part]),
                 bitcast<vec4f>(met[rows.z][part]), bitcast<vec4f>(met[rows.w][part]));
}

fn add_dots(sums: ptr<function, Pairs>, parts: u32) {
  for (var part = 0u; part < parts; part++) {
    let theirs = met_columns(met_rows(), part);
    for (var i = 0u; i < EACH; i++) {
      (*sums)[i] += bitcast<vec4f>(owned[owned_row(i)][part]) * theirs;
    }
  }
}

// The first `sharers` threads of a row have weights that count.
fn add_met(sums: ptr<function, Sums>, stretch: u32, sharers: u32) {
  for (var other = 0u; other < sharers; other++) {
    let values = met_columns(other + SIDE * vec4u(0u, 1u, 2u, 3u), across());
    for (var i = 0u; i < EACH; i++) {
      let weights = owned[owned_row(i)][other];
      for (var j = 0u; j < 4u; j++) {
        // A hidden row may hold NaN, so it is left out, and not multiplied by zero.
        let sum = (*sums)[stretch][i];
        (*sums)[stretch][i] =
          select(sum + bitcast<f32>(weights[j]) * values[j], sum, weights[j] == HIDDEN);
      }
    }
  }
}

// For each of the first `count` owned rows, adds the met rows of X times their weights.
#template add_weighted(X)
#use fill(met, MET, $X)
#use tile_products
fn add_weighted_$X(count: u32, others: Span, weights: Weights, sums: ptr<function, Sums>) {
  for (var i = 0u; i < EACH; i++) { owned[owned_row(i)][across()] = weights[i]; }
  for (var stretch = 0u; stretch < STRETCHES; stretch++) {
    fill_met_$X(others, first_column(stretch));
    workgroupBarrier();
    add_met(sums, stretch, select(0u, min(others.count, SIDE), owned_row(0u) < count));
    workgroupBarrier();
  }
}

// Writes the sums for one of the thread's rows to X, if it is in the span.
#template store(X)
fn store_$X(sums: ptr<function, Sums>, i: u32, factor: f32, span: Span, width: u32) {
  if owned_row(i) >= span.count { return; }
  for (var stretch = 0u; stretch < STRETCHES; stretch++) {
    let left = first_column(stretch) + 4u * across();
    let values = (*sums)[stretch][i] * factor;
    for (var column = left; column < min(left + 4u, width); column++) {
      $X_put_float((span.first + owned_row(i)) * width + column, values[column - left]);
    }
  }
}
