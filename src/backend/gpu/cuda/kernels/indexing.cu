// Ops that take indices as data. There are `lists` of `k` indices, each into its own `n` rows of
// `width` values.
#include "move.cuh"

extern "C" __global__ void check_indices(const int *indices, unsigned count, unsigned bound,
                                         long long ignored, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_THREAD(i, count) {
    if ((unsigned)indices[i] >= bound && indices[i] != ignored)
      guard.fail(i, indices[i]);
  }
}

extern "C" __global__ void gather_rows(IN_PLACE View table, const int *indices, IN_PLACE View to,
                                       unsigned lists, unsigned n, unsigned k, unsigned width,
                                       Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_THREAD(i, lists * k * width) {
    unsigned place = i / width;
    move_value(table, (place / k * n + indices[place]) * width + i % width, to, i, guard);
  }
}

// A thread takes a list in order, so the last of any repeats stays.
extern "C" __global__ void put_along(const unsigned *values, const int *indices, unsigned *to,
                                     unsigned lists, unsigned n, unsigned k, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_THREAD(list, lists) {
    for (unsigned i = list * k; i < (list + 1) * k; i++) to[list * n + indices[i]] = values[i];
  }
}

// Likewise, so a sum overflows here just where it does on the CPU.
extern "C" __global__ void add_integers_along(const int *values, const int *indices, int *to,
                                              unsigned lists, unsigned n, unsigned k, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_THREAD(list, lists) {
    for (unsigned i = list * k; i < (list + 1) * k; i++) {
      int *sum = to + list * n + indices[i];
      *sum = guard.narrow((long long)*sum + values[i], i);
    }
  }
}

// Keys that sort the positions of each list by their indices.
extern "C" __global__ void key_indices(const int *indices, u64 *keys, unsigned count) {
  await_earlier_kernels();
  BY_THREAD(i, count) keys[i] = (u64)indices[i] << 32 | i;
}

// The positions of the lists, in an order in which those with one index come as they were given. If
// the lists are long it is that of their sorted keys, so that such positions are neighbours.
struct Places {
  const int *indices;
  const u64 *keys;

  __device__ __forceinline__ unsigned place(unsigned rank) const {
    return keys ? keys[rank] : rank;
  }
  __device__ __forceinline__ int index(unsigned rank) const {
    return keys ? keys[rank] >> 32 : indices[rank];
  }

  // The lanes that find `wanted` among the next 32 ranks from `first`, and before `end`.
  __device__ __forceinline__ unsigned naming(unsigned first, unsigned end, int wanted) const {
    return __ballot_sync(ALL_LANES, first + lane() < end && index(first + lane()) == wanted);
  }

  // Whether another rank, from `first` to `end`, has the index of `rank`, which borders on them.
  __device__ bool repeats(unsigned rank, unsigned first, unsigned end) const {
    if (keys) return first < end && index(rank < first ? first : end - 1) == index(rank);
    for (; first < end; first += WARP)
      if (naming(first, end, index(rank))) return true;
    return false;
  }
};

// In these two a warp takes one position, and blocks along y share its columns.
#define BY_COLUMN(c, width) \
  for (unsigned c = blockIdx.y * WARP + lane(); c < (width); c += gridDim.y * WARP)

// Of the positions that name one row, the last wins.
extern "C" __global__ void set_rows(IN_PLACE View rows, Places places, IN_PLACE View to, unsigned k,
                                    unsigned width, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_WARP(rank, k) {
    if (places.repeats(rank, rank + 1, k)) continue;
    unsigned from = places.place(rank) * width, start = places.index(rank) * width;
    BY_COLUMN(c, width) move_value(rows, from + c, to, start + c, guard);
  }
}

// The first position that names a row adds them all, in order: atomics would vary the rounding.
extern "C" __global__ void add_rows(const float *rows, Places places, float *to, unsigned lists,
                                    unsigned n, unsigned k, unsigned width, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_WARP(rank, lists * k) {
    unsigned list = rank / k, end = (list + 1) * k;
    if (places.repeats(rank, list * k, rank)) continue;
    int index = places.index(rank);
    float *sums = to + (list * n + index) * width;
    for (unsigned first = rank; first < end; first += WARP) {
      unsigned found = places.naming(first, end, index);
      if (!found && places.keys) break;
      for (; found; found &= found - 1) {
        const float *row = rows + places.place(first + __ffs(found) - 1) * width;
        BY_COLUMN(c, width) sums[c] += row[c];
      }
    }
  }
}
