// A bitonic sort of `rows` rows of `n` keys, ascending. Every exchange puts the lesser key first,
// so a row needs no padding.

#template sorting
#takes keys: words, rows: u32, n: u32
fn key_at(at: u32) -> vec2u { return vec2u(keys_word(2u * at), keys_word(2u * at + 1u)); }
fn comes_before(a: vec2u, b: vec2u) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }

fn put_key(at: u32, key: vec2u) {
  keys_put(2u * at, key.x);
  keys_put(2u * at + 1u, key.y);
}

// The places of one exchange in a merge into sorted runs of `size`, which are about `gap` apart.
fn partners(pair: u32, size: u32, gap: u32) -> vec2u {
  let low = 2u * pair - (pair & (gap - 1u));
  return vec2u(low, low ^ select(gap, size - 1u, 2u * gap == size));
}

// The exchanges within tiles, for each size from 2 to the power of `first` to that of `last`.
#kernel sort_tiles 256
#use sorting
#takes first: u32, last: u32
const TILE = 2048u;
var<workgroup> tile: array<vec2u, TILE>;

fn run() {
  let tiles = (n + TILE - 1u) / TILE;
  for (var number = block; number < rows * tiles; number += blocks) {
    let count = min(n - number % tiles * TILE, TILE);
    let start = number / tiles * n + number % tiles * TILE;
    for (var i = thread; i < count; i += THREADS) { tile[i] = key_at(start + i); }
    workgroupBarrier();
    for (var power = first; power <= last; power++) {
      for (var gap = min(1u << power, TILE) / 2u; gap > 0u; gap /= 2u) {
        for (var pair = thread; pair < min(count, TILE / 2u); pair += THREADS) {
          let at = partners(pair, 1u << power, gap);
          if at.y < count && comes_before(tile[at.y], tile[at.x]) {
            let greater = tile[at.x];
            tile[at.x] = tile[at.y];
            tile[at.y] = greater;
          }
        }
        workgroupBarrier();
      }
    }
    for (var i = thread; i < count; i += THREADS) { put_key(start + i, tile[i]); }
    workgroupBarrier();
  }
}

// One round of exchanges between tiles. A row has this many `pairs`.
#kernel sort_across 256
#use sorting
#takes pairs: u32, power: u32, apart: u32
fn run() {
  for (var i = grid_thread; i < rows * pairs; i += grid_threads) {
    let own = partners(i % pairs, 1u << power, apart);
    let at = i / pairs * n + own;
    if own.y < n && comes_before(key_at(at.y), key_at(at.x)) {
      let greater = key_at(at.x);
      put_key(at.x, key_at(at.y));
      put_key(at.y, greater);
    }
  }
}
