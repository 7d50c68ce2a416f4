// Flash attention (Dao and others, 2022).
#include "scores.cuh"

// Where there are too few queries to fill a device, the keys are dealt out among several `parts`.
// Then `to` is [parts, rows, width] and not yet divided, and `states` is [parts, rows].
extern "C" __global__ void __launch_bounds__(THREADS, 2)
attend(IN_PLACE Scores s, float *to, Running *states, unsigned parts, Guard guard) {
  __shared__ Tiles tiles;
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_BLOCK(tile, Queries::tiles(s) * parts) {
    Queries own(s, tile / parts);
    Running running[EACH];
    Sums sums = {};
    UNROLLED(i, EACH) running[i].start();
    for (unsigned key = own.start + tile % parts * MET; key < own.reach; key += parts * MET) {
      if (!own.reaches(key)) continue;
      Pairs weights;
      bool sees[EACH][4];
      own.score(s, tiles, key, weights, sees);
      UNROLLED(i, EACH) {
        float fading = running[i].raise(greatest_of(weights[i]));
        UNROLLED(j, 4) {
          UNROLLED(stretch, STRETCHES) sums[stretch][i][j] *= fading;
          weights[i][j] = sees[i][j] ? running[i].weight(weights[i][j]) : hidden();
          running[i].total += weights[i][j];
        }
      }
      add_weighted(tiles, own.count, own.keys(s, s.v, key), weights, sums);
    }
    unsigned row = tile % parts * s.items * s.heads * s.queries + own.row;
    UNROLLED(i, EACH) {
      running[i].total = over_warp<SIDE>(running[i].total, Sum());
      float factor = parts > 1 ? 1.0f : 1.0f / running[i].divisor();
      store(sums, i, factor, to + row * s.v.length, own.count, s.v.length);
      if (parts > 1 && across() == 0 && owned_row(i) < own.count)
        states[row + owned_row(i)] = running[i];
    }
  }
}

extern "C" __global__ void join_keys(const float *sums, const Running *states, float *to,
                                     unsigned rows, unsigned width, unsigned parts, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_THREAD(i, rows * width) {
    Running all;
    float sum = joined(states + i / width, rows, sums + i, rows * width, parts, all);
    to[i] = sum / all.divisor();
  }
}
