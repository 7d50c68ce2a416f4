// Matrix products. `a` is [items, m, k] and `b` is [items, n, k].

// The elementwise ops that follow a product. A value that nothing else reads has nowhere to go.
#template epilogue
#takes product: words, first: stage, second: stage, third: stage, fourth: stage
fn finish(at: u32, x: f32) {
  product_put_float(at, x);
  _ = fourth_apply(at, third_apply(at, second_apply(at, first_apply(at, x))));
}

#template stage(S)
#takes $S_other: words, $S_to: words, $S_kind: const, $S_op: const, $S_period: u64
#use {{stage $S_kind}}($S)
fn $S_operand(at: u32) -> f32 { return $S_other_float(at % $S_period.x); }

fn $S_apply(at: u32, x: f32) -> f32 {
  let y = $S_value(at, x);
  $S_to_put_float(at, y);
  return y;
}

// Each op's operand is settled, so that fusion changes no bit.
#template stage_0(S)
fn $S_value(at: u32, x: f32) -> f32 { return x; }

#template stage_1(S)
#use unary
fn $S_value(at: u32, x: f32) -> f32 { return {{unary $S_op}}(settled(x)); }

#template stage_2(S)
#use binary
fn $S_value(at: u32, x: f32) -> f32 { return {{binary $S_op}}(settled(x), $S_operand(at)); }

#template stage_3(S)
#use binary
fn $S_value(at: u32, x: f32) -> f32 { return {{binary $S_op}}($S_operand(at), settled(x)); }

// The offsets of four rows of `b` from `first`, of which the last is repeated beyond `end`.
#template columns
fn column_starts(first: u32, end: u32) -> vec4u {
  let rows = min(first + vec4u(0u, 1u, 2u, 3u), vec4u(end - 1u));
  return vec4u(b_offset(rows.x), b_offset(rows.y), b_offset(rows.z), b_offset(rows.w));
}

// A few rows by weights, which is bound by reading the weights. Both have dense rows. A block takes
// four columns of ROWS rows, and its threads share the depth, by as many values as share a scale.
#kernel gemv 64
#takes a: rows, b: rows
#use epilogue
#takes items: u32, m: u32, n: u32
#use runs(a)
#use values(b)
#use columns
#use block_sums
const ROWS = FIRST_VARIANT;

fn weights(start: u32, at: u32, factors: vec2f) -> vec4f {
  let run = b_scaled(start + at, factors);
  // Only rows of floats can end within a run.
  if b_RUNS == 4u { return run; }
  return within(run, max(b_length, at) - at);
}

fn run() {
  let across = (n + 3u) / 4u;
  let down = (m + ROWS - 1u) / ROWS;
  for (var tile = block; tile < items * across * down; tile += blocks) {
    let item = tile / (across * down);
    let top = tile % down * ROWS;
    let left = tile / down % across * 4u;
    let starts = column_starts(item * n + left, (item + 1u) * n);
    var rows: array<u32, ROWS>;
    var sums = array<vec4f, ROWS>();
    for (var i = 0u; i < ROWS; i++) { rows[i] = a_offset(item * m + min(top + i, m - 1u)); }

    for (var chunk = thread * 4u * b_RUNS; chunk < b_length; chunk += THREADS * 4u * b_RUNS) {
      let at = starts + chunk;
      let factors = mat4x2f(b_factors(at.x), b_factors(at.y), b_factors(at.z), b_factors(at.w));
      for (var part = 0u; part < b_RUNS; part++) {
        let deep = chunk + 4u * part;
        let four = mat4x4f(weights(starts.x, deep, factors[0]),
                           weights(starts.y, deep, factors[1]),
                           weights(starts.z, deep, factors[2]),
                           weights(starts.w, deep, factors[3]));
        for (var i = 0u; i < ROWS; i++) { sums[i] += a_dense_run(rows[i], deep) * four; }
      }
    }

    var own = 0.0;
    for (var i = 0u; i < ROWS; i++) {
      let totals = block_sums(sums[i]);
      if thread / 4u == i { own = totals[thread % 4u]; }
    }
    let row = top + thread / 4u;
    let column = left + thread % 4u;
    if thread < 4u * ROWS && row < m && column < n { finish((item * m + row) * n + column, own); }
  }
}

// A panel of a tile's rows of X, sixteen values deep. Each thread loads one run, and neighbouring
// threads read along whichever axis is dense.
#template panel(X)
#takes $X_is_dense: const
#use runs($X)
// The odd width keeps the threads that read a column on different banks.
var<workgroup> $X_panel: array<array<vec4f, 5>, 64>;

fn $X_own_row() -> u32 { return select(thread % 64u, thread / 4u, $X_is_dense != 0u); }

fn $X_fill(start: u32, deep: u32) {
  if $X_is_dense != 0u {
    $X_panel[thread / 4u][thread % 4u] = $X_dense_run(start, deep + thread % 4u * 4u);
  }
  else { $X_panel[thread % 64u][thread / 64u] = $X_strided_run(start, deep + thread / 64u * 4u); }
}

// A block makes a tile of 64 by 64, of which a thread has four by four.
#template tile
#use panel(a)
#use panel(b)
// Where in the tile the thread's sum of this number lies: its row, and its column.
fn place_in_tile(i: u32) -> vec2u {
  return vec2u(thread / 16u * 4u + i / 4u, thread % 16u + i % 4u * 16u);
}

// Each thread gives the offsets of its own rows in the panels. Only `count` rows of `a` matter.
fn tile_sums(a_start: u32, b_start: u32, count: u32) -> mat4x4f {
  let y = place_in_tile(0u).x;
  let x = place_in_tile(0u).y;
  var sums = mat4x4f();
  for (var deep = 0u; deep < b_length; deep += 16u) {
    a_fill(a_start, deep);
    b_fill(b_start, deep);
    workgroupBarrier();
    for (var part = 0u; part < select(0u, 4u, y < count); part++) {
      let own = mat4x4f(a_panel[y][part], a_panel[y + 1u][part], a_panel[y + 2u][part],
                        a_panel[y + 3u][part]);
      let columns = mat4x4f(b_panel[x][part], b_panel[x + 16u][part], b_panel[x + 32u][part],
                            b_panel[x + 48u][part]);
      sums += transpose(columns) * own;
    }
    workgroupBarrier();
  }
  return sums;
}

// Any types and strides.
#kernel multiply_tiles 256
#takes a: rows, b: rows
#use epilogue
#takes items: u32, m: u32, n: u32
#use tile
fn run() {
  let down = (m + 63u) / 64u;
  let across = (n + 63u) / 64u;
  for (var tile = block; tile < items * down * across; tile += blocks) {
    let item = tile / (down * across);
    let corner = vec2u(tile % down, tile / down % across) * 64u;
    var sums = tile_sums(a_offset(item * m + min(corner.x + a_own_row(), m - 1u)),
                         b_offset(item * n + min(corner.y + b_own_row(), n - 1u)), m - corner.x);
    // A loop that cannot be unrolled, which keeps the shader small.
    for (var i = zero; i < 16u; i++) {
      let at = corner + place_in_tile(i);
      if at.x < m && at.y < n { finish((item * m + at.x) * n + at.y, sums[i / 4u][i % 4u]); }
    }
  }
}
