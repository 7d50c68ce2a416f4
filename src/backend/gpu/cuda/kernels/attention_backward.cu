// The gradients of attention. Each value is summed by one thread, in order, with no atomics.
#include "scores.cuh"

// What the gradients need to know of a whole row of scores. A key's dP is the dot product of its
// value with the gradient of the result.
struct Summary {
  Running running;
  float mean_dp;

  __device__ __forceinline__ float share(float score) const {
    return running.weight(score) * (1.0f / running.divisor());
  }
};

// The thread's queries against its keys, of the 64 from `key`. Every thread of the block takes part.
struct Meeting {
  Pairs scores, dp;
  bool sees[EACH][4];

  __device__ __forceinline__ Meeting(const Scores &s, const Rows &gradient, Tiles &tiles,
                                     const Queries &own, unsigned key) {
    own.score(s, tiles, key, scores, sees);
    dots(tiles, {gradient, own.row, own.count}, own.keys(s, s.v, key), dp);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 2)
summarise_rows(IN_PLACE Scores s, IN_PLACE Rows gradient, Summary *summaries, Guard guard) {
  __shared__ Tiles tiles;
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_BLOCK(tile, Queries::tiles(s)) {
    Queries own(s, tile);
    Summary rows[EACH];
    UNROLLED(i, EACH) rows[i].running.start(), rows[i].mean_dp = 0.0f;
    for (unsigned key = own.start; key < own.reach; key += MET) {
      auto [scores, dp, sees] = Meeting(s, gradient, tiles, own, key);
      UNROLLED(i, EACH) {
        rows[i].mean_dp *= rows[i].running.raise(greatest_of(scores[i]));
        UNROLLED(j, 4) {
          float weight = rows[i].running.weight(scores[i][j]);
          rows[i].running.total += weight;
          if (sees[i][j]) rows[i].mean_dp += weight * dp[i][j];
        }
      }
    }
    UNROLLED(i, EACH) {
      rows[i].running.total = over_warp<SIDE>(rows[i].running.total, Sum());
      rows[i].mean_dp = over_warp<SIDE>(rows[i].mean_dp, Sum()) / rows[i].running.divisor();
      if (across() == 0 && owned_row(i) < own.count) summaries[own.row + owned_row(i)] = rows[i];
    }
  }
}

// Writes the gradient of the queries, or that of the scores over zeros.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
query_grads(IN_PLACE Scores s, IN_PLACE Rows gradient, const Summary *summaries, float *to,
             unsigned of_scores, Guard guard) {
  __shared__ Tiles tiles;
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_BLOCK(tile, Queries::tiles(s)) {
    Queries own(s, tile);
    Sums sums = {};
    for (unsigned key = own.start; key < own.reach; key += MET) {
      auto [scores, dp, sees] = Meeting(s, gradient, tiles, own, key);
      UNROLLED(i, EACH) {
        unsigned row = own.row + min(owned_row(i), own.count - 1);
        Summary summary = summaries[row];
        UNROLLED(j, 4) {
          float ds = summary.share(scores[i][j]) * (dp[i][j] - summary.mean_dp);
          dp[i][j] = sees[i][j] ? seen(ds) : hidden();
          if (of_scores && sees[i][j]) to[row * s.keys + key + met_row(j)] = ds;
        }
      }
      if (!of_scores) add_weighted(tiles, own.count, own.keys(s, s.k, key), dp, sums);
    }
    if (of_scores) continue;
    UNROLLED(i, EACH) store(sums, i, s.scale, to + own.row * s.q.length, own.count, s.q.length);
  }
}

// A block owns some keys, and meets the queries of every head that uses them. `owners` says which
// of the `stored` items of the keys each item of the batch uses.
extern "C" __global__ void __launch_bounds__(THREADS, EACH * STRETCHES > 4 ? 1 : 2)
key_grads(IN_PLACE Scores s, IN_PLACE Rows gradient, const Summary *summaries,
          IN_PLACE View owners, float *of_k, float *of_v, unsigned stored, Guard guard) {
  __shared__ Tiles tiles;
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_BLOCK(tile, stored * s.groups * ((s.keys + OWNED - 1) / OWNED)) {
    unsigned group = tile % (stored * s.groups), top = tile / (stored * s.groups) * OWNED;
    unsigned count = min(s.keys - top, OWNED), owner = group / s.groups;
    bool shared = stored != s.items;
    Sums k_sums = {}, v_sums = {};
    for (unsigned item = shared ? 0 : owner; item < (shared ? s.items : owner + 1); item++) {
      if (owners.offset(item) != owner) continue;
      unsigned user = item * s.groups + group % s.groups, key = user * s.keys + top;
      for (unsigned first = 0; first < s.per_group(); first += MET) {
        unsigned row = user * s.per_group() + first, rows = min(s.per_group() - first, MET);
        Keys near = s.near(row, rows);
        if (near.reach <= top || near.start >= top + count) continue;
        Span queries = {s.q, row, rows}, incoming = {gradient, row, rows};
        Pairs shares, dp;
        dots(tiles, {s.k, key, count}, queries, shares);
        dots(tiles, {s.v, key, count}, incoming, dp);
        UNROLLED(j, 4) {
          Visible visible = s.visible(row + met_row(j), met_row(j) < rows);
          Summary summary = summaries[row + min(met_row(j), rows - 1)];
          UNROLLED(i, EACH) {
            float added = visible.added(top + owned_row(i));
            float share = summary.share(s.score(shares[i][j], added));
            float ds = seen(share * (dp[i][j] - summary.mean_dp));
            shares[i][j] = added == minus_infinity() ? hidden() : share;
            dp[i][j] = added == minus_infinity() ? hidden() : ds;
          }
        }
        add_weighted(tiles, count, queries, dp, k_sums);
        add_weighted(tiles, count, incoming, shares, v_sums);
      }
    }
    unsigned row = group * s.keys + top;
    UNROLLED(i, EACH) {
      store(k_sums, i, s.scale, of_k + row * s.k.length, count, s.k.length);
      store(v_sums, i, 1.0f, of_v + row * s.v.length, count, s.v.length);
    }
  }
}
