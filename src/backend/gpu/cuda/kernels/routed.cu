// Products in which each row has the weights of the expert that its index names.
#include "tiles.cuh"

constexpr unsigned COLUMNS = 4;

// `weights` is [experts, n, k], and `x` is dense. A block takes a few columns of one row.
extern "C" __global__ void routed_linear(IN_PLACE Rows weights, const int *experts, const float *x,
                                         float *to, unsigned rows, unsigned n, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  const View &all = weights.starts;
  unsigned across = (n + COLUMNS - 1) / COLUMNS, k = weights.length;
  BY_BLOCK(item, rows * across) {
    unsigned row = item / across, first = item % across * COLUMNS, starts[COLUMNS];
    UNROLLED(i, COLUMNS) starts[i] = all.offset(experts[row] * n + min(first + i, n - 1));
    float sums[COLUMNS] = {};
    WITHIN_BLOCK(at, k) {
      float value = x[row * k + at];
      UNROLLED(i, COLUMNS)
        sums[i] += value * value_of(all.dtype, all.data, starts[i] + at * weights.step);
    }
    UNROLLED(i, COLUMNS) {
      float total = over_block(sums[i], Sum());
      if (threadIdx.x == 0 && first + i < n) to[row * n + first + i] = total;
    }
  }
}

// Of the sorted keys from `first` to `end`, the first whose expert is not below this one.
__device__ __forceinline__ unsigned first_of(const u64 *keys, unsigned first, unsigned end,
                                             unsigned expert) {
  while (first < end) {
    unsigned middle = (first + end) / 2;
    if (keys[middle] >> 32 < expert) first = middle + 1;
    else end = middle;
  }
  return first;
}

// `keys` sort the rows by expert. A block takes a tile of them, and those of one expert share the
// loads of its weights.
extern "C" __global__ void __launch_bounds__(SIDE * SIDE)
routed_tiles(IN_PLACE Rows x, IN_PLACE Rows weights, const u64 *keys, float *to, unsigned rows,
             unsigned n, unsigned x_is_dense, unsigned weights_are_dense, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  unsigned down = (rows + TILE - 1) / TILE;
  BY_BLOCK(tile, down * ((n + TILE - 1) / TILE)) {
    unsigned top = tile % down * TILE, bottom = min(top + TILE, rows), left = tile / down * TILE;
    while (top < bottom) {
      unsigned expert = keys[top] >> 32, end = first_of(keys, top + 1, bottom, expert + 1);
      multiply_tile({x, x_is_dense, top, end - top, keys},
                    {weights, weights_are_dense, expert * n + left, n - left, nullptr},
                    [&](unsigned row, unsigned column, float sum) {
                      to[row * n + left + column] = sum;
                    });
      top = end;
    }
  }
}

// A thread takes one weight, and adds the rows of its expert in order.
extern "C" __global__ void routed_backward(const u64 *keys, const float *x, const float *gradient,
                                           float *to, unsigned count, unsigned rows, unsigned n,
                                           unsigned k) {
  await_earlier_kernels();
  BY_THREAD(i, count) {
    unsigned expert = i / k / n, column = i / k % n, rank = first_of(keys, 0, rows, expert);
    float sum = 0.0f;
    for (; rank < rows && keys[rank] >> 32 == expert; rank++) {
      unsigned row = keys[rank];
      sum += gradient[row * n + column] * x[row * k + i % k];
    }
    to[i] = sum;
  }
}
