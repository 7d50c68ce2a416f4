// Attention, and the ops that lead up to it.
#include "scores.cuh"

extern "C" __global__ void causal_mask(const float *x, float *to, unsigned count, unsigned queries,
                                       unsigned keys, int past) {
  BY_THREAD(i, count) {
    to[i] = i % keys <= (long long)(i / keys % queries) + past ? x[i] : minus_infinity();
  }
}

// The angle is in float64, since a late position rotates a pair many thousands of times.
extern "C" __global__ void rope(Rows x, View positions, const float *factors, float *to,
                                unsigned count, unsigned dims, unsigned adjacent, double scale,
                                double log_ratio) {
  const double TURN = 6.283185307179586;
  BY_THREAD(i, count) {
    unsigned row = i / x.length, column = i % x.length, apart = adjacent ? 1 : dims / 2;
    const float *values = x.row(row);
    if (column >= dims) {
      to[i] = values[column];
      continue;
    }
    unsigned pair = adjacent ? column / 2 : column % apart;
    bool first = adjacent ? column % 2 == 0 : column < apart;
    double angle = positions.dtype == I32 ? (double)positions.at<int>(row) : positions.at<float>(row);
    angle *= scale * exp(pair * log_ratio) / (factors ? factors[pair] : 1.0f);
    float rest = angle - TURN * rint(angle / TURN);
    float partner = first ? -values[column + apart] : values[column - apart];
    to[i] = values[column] * cosf(rest) + partner * sinf(rest);
  }
}

extern "C" __global__ void __launch_bounds__(WARPS * WARP, BLOCKS_AT_ONCE)
attend(Scores s, float *to, Guard guard) {
  __shared__ Tiles tiles;
  if (guard.tripped()) return;
  BY_BLOCK(tile, s.items * s.heads * Queries::tiles(s)) {
    Queries own(s, tile);
    Running running[PER_WARP];
    Sums sums = {};
    UNROLLED(i, PER_WARP) running[i].start();
    for (unsigned key = 0; key < own.reach; key += WARP) {
      float weights[PER_WARP];
      bool seen[PER_WARP];
      own.score(s, tiles, key, weights, seen);
      UNROLLED(i, PER_WARP) {
        float fading = running[i].raise(over_warp(weights[i], Greatest()));
        UNROLLED(j, PER_LANE) sums[i][j] *= fading;
        weights[i] = running[i].weight(weights[i]);
        running[i].total += weights[i];
      }
      add_weighted(tiles, own.keys(s, s.v, key), weights, seen, sums);
    }
    UNROLLED(i, PER_WARP) {
      running[i].total = over_warp(running[i].total, Sum());
      store(sums, i, 1.0f / running[i].divisor(), to + own.row * s.v.length, own.count, s.v.length);
    }
  }
}

constexpr unsigned DECODING_WARPS = 8;

// For decoding, where there is no second query to share a tile with. A block takes one query, and
// its warps take the keys in turn.
extern "C" __global__ void __launch_bounds__(DECODING_WARPS * WARP)
attend_singly(Scores s, float *to, Guard guard) {
  __shared__ float sums_of[DECODING_WARPS][COLUMNS];
  if (guard.tripped()) return;
  unsigned warp = threadIdx.x / WARP;
  BY_BLOCK(row, s.items * s.heads * s.queries) {
    unsigned head = row / s.queries, query = row % s.queries, reach = s.reach(head, query);
    const float *q = s.q.row(row);
    float sums[PER_LANE] = {};
    Running running;
    running.start();
    for (unsigned key = warp; key < reach; key += DECODING_WARPS) {
      float added = s.added(head, query, key), dot = 0.0f;
      if (added == minus_infinity()) continue;
      unsigned k = s.k.starts.offset(s.first_key(head) + key);
      unsigned v = s.v.starts.offset(s.first_key(head) + key);
      for (unsigned c = lane(); c < s.k.length; c += WARP)
        dot += q[c] * s.k.starts.load(k + c * s.k.step);
      float score = s.score(over_warp(dot, Sum()), added);
      float fading = running.raise(score), weight = running.weight(score);
      running.total += weight;
      UNROLLED(j, PER_LANE) {
        if (own_column(j) < s.v.length)
          sums[j] = sums[j] * fading + weight * s.v.starts.load(v + own_column(j) * s.v.step);
      }
    }

    float fading = running.raise(over_block(running.top, Greatest()));
    UNROLLED(j, PER_LANE) sums_of[warp][j * WARP + lane()] = sums[j] * fading;
    // The barriers in this also publish the sums.
    running.total = over_block(lane() == 0 ? running.total : 0.0f, Sum());
    unsigned column = blockIdx.y * COLUMNS + threadIdx.x;
    if (threadIdx.x < COLUMNS && column < s.v.length) {
      float sum = 0.0f;
      UNROLLED(each, DECODING_WARPS) sum += sums_of[each][threadIdx.x];
      to[row * s.v.length + column] = sum / running.divisor();
    }
  }
}
