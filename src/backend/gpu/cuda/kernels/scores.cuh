// What flash attention and its gradients share: two products on tiles.
//
// A block owns some rows of one tensor, and meets those of another 64 at a time. Its threads form a
// square, in which each has EACH owned rows by four met ones. It sums STRETCHES times 64 columns of
// a result, and blocks along y take further ones. The scores of a whole head are never stored.
#pragma once
#include "blocks.cuh"
#include "visible.cuh"

constexpr unsigned SIDE = 16, THREADS = SIDE * SIDE, OWNED = SIDE * EACH, MET = PAGE, COLUMNS = 64;

// Some rows of a tensor: `count` from `first`, though a tile may hold fewer.
struct Span {
  const Rows &x;
  unsigned first, count;
};

// The odd width keeps the threads that read a column on different banks.
typedef float4 Line[COLUMNS / 4 + 1];

struct Tiles {
  Line owned[OWNED], met[MET];
};

// A thread's share of a tile of scores, and of the block's columns of a result.
typedef float Pairs[EACH][4];
typedef float Sums[STRETCHES][EACH][4];

__device__ __forceinline__ unsigned across() { return threadIdx.x % SIDE; }
__device__ __forceinline__ unsigned owned_row(unsigned i) { return threadIdx.x / SIDE * EACH + i; }
__device__ __forceinline__ unsigned met_row(unsigned j) { return across() + j * SIDE; }

__device__ __forceinline__ unsigned first_column(unsigned stretch) {
  return (blockIdx.y * STRETCHES + stretch) * COLUMNS;
}

// The weight of a pair that is hidden. `seen` makes sure that no other has these bits.
__device__ __forceinline__ float hidden() { return __uint_as_float(0x80000000u); }
__device__ __forceinline__ bool is_hidden(float weight) {
  return __float_as_uint(weight) == 0x80000000u;
}
__device__ __forceinline__ float seen(float weight) { return weight == 0.0f ? 0.0f : weight; }

// Loads columns from `from`, with zeros beyond the span. Says whether this thread's were all
// finite.
template <unsigned ROWS>
__device__ __forceinline__ bool fill(Line (&tile)[ROWS], Span span, unsigned from) {
  constexpr unsigned SHARERS = THREADS / ROWS, RUNS = COLUMNS / 4 / SHARERS;
  const View &x = span.x.starts;
  unsigned row = threadIdx.x / SHARERS, first = threadIdx.x % SHARERS,
           size = x.dtype == F32 ? 4 : 2;
  unsigned length = row < span.count ? span.x.length : 0,
           start = length ? x.offset(span.first + row) : 0;
  const char *bytes = (const char *)x.data + (u64)start * size;
  auto column = [=](unsigned run) { return from + 4 * (first + run * SHARERS); };

  if (x.dtype == Q8_0 || span.x.step != 1 || length % 4 || (u64)bytes % (4 * size)) {
    bool finite = true;
#pragma unroll 1
    for (unsigned i = 0; i < 4 * RUNS; i++) {
      unsigned at = column(i / 4) + i % 4;
      unsigned place = start + at * span.x.step;
      float value = 0.0f;
      if (at < length) value = x.dtype == Q8_0 ? value_of(Q8_0, x.data, place) : x.load(place);
      ((float *)tile[row])[at - from] = value, finite &= isfinite(value);
    }
    return finite;
  }
  Four runs[RUNS] = {};
  if (x.dtype == F32) {
    UNROLLED(run, RUNS)
      if (column(run) < length) runs[run] = Four::of(((const float4 *)bytes)[column(run) / 4]);
  } else {
    uint2 bits[RUNS] = {};
    UNROLLED(run, RUNS)
      if (column(run) < length) bits[run] = ((const uint2 *)bytes)[column(run) / 4];
    UNROLLED(run, RUNS) runs[run] = widened(x.dtype, bits[run].x, bits[run].y);
  }
  float poison = 0.0f;
  UNROLLED(run, RUNS) {
    tile[row][first + run * SHARERS] =
        make_float4(runs[run][0], runs[run][1], runs[run][2], runs[run][3]);
    UNROLLED(i, 4) poison = fmaf(runs[run][i], 0.0f, poison);
  }
  return poison == 0.0f;
}

// The dot products of the thread's owned rows with its met ones.
__device__ __forceinline__ void dots(Tiles &tiles, Span owned, Span met, Pairs &sums) {
  UNROLLED(i, EACH) UNROLLED(j, 4) sums[i][j] = 0.0f;
  for (unsigned from = 0; from < owned.x.length; from += COLUMNS) {
    fill(tiles.owned, owned, from);
    fill(tiles.met, met, from);
    __syncthreads();
    unsigned runs = owned_row(0) < owned.count ? (min(owned.x.length - from, COLUMNS) + 3) / 4 : 0;
#pragma unroll 2
    for (unsigned run = 0; run < runs; run++) {
      Four theirs[4];
      UNROLLED(j, 4) theirs[j] = Four::of(tiles.met[met_row(j)][run]);
      UNROLLED(i, EACH) {
        Four own = Four::of(tiles.owned[owned_row(i)][run]);
        UNROLLED(c, 4) UNROLLED(j, 4) sums[i][j] = fmaf(own[c], theirs[j][c], sums[i][j]);
      }
    }
    __syncthreads();
  }
}

// For each of the first `count` owned rows, adds the met rows times their weights.
__device__ __forceinline__ void add_weighted(Tiles &tiles, unsigned count, Span met,
                                             const Pairs &weights, Sums &sums) {
  UNROLLED(i, EACH) UNROLLED(j, 4) ((float *)tiles.owned[owned_row(i)])[met_row(j)] = weights[i][j];
  unsigned runs = owned_row(0) < count ? (min(met.count, MET) + 3) / 4 : 0;
  UNROLLED(stretch, STRETCHES) {
    if (__syncthreads_or(!fill(tiles.met, met, first_column(stretch)))) {
      // A hidden row may hold NaN, so it is left out, and not multiplied by zero.
#pragma unroll 1
      for (unsigned row = 0; row < 4 * runs; row++) {
        Four values = Four::of(tiles.met[row][across()]);
        UNROLLED(i, EACH) {
          float weight = ((float *)tiles.owned[owned_row(i)])[row];
          UNROLLED(c, 4)
            if (!is_hidden(weight))
              sums[stretch][i][c] = fmaf(weight, values[c], sums[stretch][i][c]);
        }
      }
    } else {
#pragma unroll 2
      for (unsigned run = 0; run < runs; run++) {
        Four values[4];
        UNROLLED(j, 4) values[j] = Four::of(tiles.met[4 * run + j][across()]);
        UNROLLED(i, EACH) {
          Four own = Four::of(tiles.owned[owned_row(i)][run]);
          UNROLLED(j, 4)
            UNROLLED(c, 4) sums[stretch][i][c] = fmaf(own[j], values[j][c], sums[stretch][i][c]);
        }
      }
    }
    __syncthreads();
  }
}

// Writes the sums for one of the thread's rows, if it is among the `count` that start at `to`.
__device__ __forceinline__ void store(const Sums &sums, unsigned i, float factor, float *to,
                                      unsigned count, unsigned width) {
  UNROLLED(stretch, STRETCHES) {
    unsigned column = first_column(stretch) + 4 * across();
    Four x;
    UNROLLED(c, 4) x[c] = sums[stretch][i][c] * factor;
    if (owned_row(i) < count && column < width)
      x.store(to + owned_row(i) * width + column, width - column);
  }
}

// One block's share of the queries: some of one group's.
struct Queries {
  unsigned group, row, count, start, reach;
  Visible visible[EACH];

  __device__ __forceinline__ static unsigned tiles(const Scores &s) {
    return s.items * s.groups * ((s.per_group() + OWNED - 1) / OWNED);
  }

  __device__ __forceinline__ Queries(const Scores &s, unsigned tile) {
    // Late queries see the most keys, so they start first.
    unsigned top = (tiles(s) - 1 - tile) / (s.items * s.groups) * OWNED;
    group = tile % (s.items * s.groups), row = group * s.per_group() + top;
    count = min(s.per_group() - top, OWNED);
    Keys all = s.near(row, count);
    start = all.start / MET * MET, reach = all.reach;
    UNROLLED(i, EACH) visible[i] = s.visible(row + owned_row(i), owned_row(i) < count);
  }

  // Whether any query may see one of the 64 keys from `key`. All threads take part. Queries of two
  // heads or of several sequences have keys between theirs that none sees.
  __device__ __forceinline__ bool reaches(unsigned key) const {
    bool own = false;
    UNROLLED(i, EACH) own |= visible[i].keys.start < key + MET && key < visible[i].keys.reach;
    return __syncthreads_or(own);
  }

  __device__ __forceinline__ Span keys(const Scores &s, const Rows &x, unsigned key) const {
    // A page is as long as a tile, so `key` is the first of one.
    return {x, group * s.keys + s.place(s.pages_of(group), key), reach - key};
  }

  // The scores of the thread's queries against its keys, of the 64 from `key`.
  __device__ __forceinline__ void score(const Scores &s, Tiles &tiles, unsigned key, Pairs &scores,
                                        bool (&sees)[EACH][4]) const {
    dots(tiles, {s.q, row, count}, keys(s, s.k, key), scores);
    UNROLLED(i, EACH) UNROLLED(j, 4) {
      float added = visible[i].added(key + met_row(j));
      sees[i][j] = added != minus_infinity(), scores[i][j] = s.score(scores[i][j], added);
    }
  }
};

// The greatest of a row's scores in a tile. All threads take part.
__device__ __forceinline__ float greatest_of(const float (&scores)[4]) {
  float own = fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3]));
  return over_warp<SIDE>(own, Greater());
}
