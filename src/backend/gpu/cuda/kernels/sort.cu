// A bitonic sort of `rows` rows of `n` keys, ascending. Every exchange puts the lesser key first,
// so a row needs no padding.
#include "threads.cuh"

constexpr unsigned TILE = 2048;

// One exchange in a merge into sorted runs of `size`, between keys that are about `apart` apart.
__device__ __forceinline__ void exchange(u64 *keys, unsigned n, unsigned pair, unsigned size,
                                         unsigned apart) {
  unsigned low = 2 * pair - (pair & (apart - 1)),
           high = low ^ (2 * apart == size ? size - 1 : apart);
  if (high >= n) return;
  u64 a = keys[low], b = keys[high];
  if (b < a) keys[low] = b, keys[high] = a;
}

// The exchanges within tiles, for each size from 2 to the power of `first` to that of `last`.
extern "C" __global__ void sort_tiles(u64 *keys, unsigned rows, unsigned n, unsigned first,
                                      unsigned last) {
  __shared__ u64 tile[TILE];
  await_earlier_kernels();
  unsigned tiles = (n + TILE - 1) / TILE;
  BY_BLOCK(number, rows * tiles) {
    unsigned start = number % tiles * TILE, count = min(n - start, TILE);
    u64 *own = keys + number / tiles * n + start;
    WITHIN_BLOCK(i, count) tile[i] = own[i];
    __syncthreads();
    for (unsigned power = first; power <= last; power++) {
      for (unsigned apart = min(1u << power, TILE) / 2; apart > 0; apart /= 2) {
        WITHIN_BLOCK(pair, min(count, TILE / 2)) exchange(tile, count, pair, 1u << power, apart);
        __syncthreads();
      }
    }
    WITHIN_BLOCK(i, count) own[i] = tile[i];
    __syncthreads();
  }
}

// One round of exchanges between tiles. A row has this many `pairs`.
extern "C" __global__ void sort_across(u64 *keys, unsigned rows, unsigned n, unsigned pairs,
                                       unsigned power, unsigned apart) {
  await_earlier_kernels();
  BY_THREAD(i, rows * pairs) exchange(keys + i / pairs * n, n, i % pairs, 1u << power, apart);
}
