// A tile of the product of operands of any types and strides. Only a panel of each is expanded at a
// time, on the chip.
#pragma once
#include "blocks.cuh"
#include "threads.cuh"

constexpr unsigned TILE = 64, DEPTH = 32, SIDE = 16, EACH = TILE / SIDE;

// The odd width keeps the threads that fill a column on different banks.
typedef float Panel[DEPTH][TILE + 1];

// Up to TILE of `count` rows of `x`: those from `first`, or those that `keys` from there name in
// their low words.
struct Band {
  const Rows &x;
  unsigned is_dense, first, count;
  const u64 *keys;

  __device__ __forceinline__ unsigned row(unsigned i) const {
    return keys ? (unsigned)keys[first + i] : first + i;
  }

  // DEPTH positions from `deep`. Neighbouring threads read along whichever axis is dense.
  __device__ __forceinline__ void fill(Panel &panel, unsigned deep) const {
    WITHIN_BLOCK(i, TILE * DEPTH) {
      unsigned own = is_dense ? i / DEPTH : i % TILE, at = is_dense ? i % DEPTH : i / TILE;
      float value = 0.0f;
      if (own < count && deep + at < x.length) {
        unsigned offset = x.starts.offset(row(own)) + (deep + at) * x.step;
        value = value_of(x.starts.dtype, x.starts.data, offset);
      }
      panel[at][own] = value;
    }
  }
};

// Every thread of the block takes part. `keep` gets a row of `a`, a place in `b`, and their product.
template <class Keep> __device__ __forceinline__ void multiply_tile(Band a, Band b, Keep keep) {
  __shared__ Panel left, right;
  unsigned x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
  float sums[EACH * EACH] = {};
  for (unsigned deep = 0; deep < b.x.length; deep += DEPTH) {
    a.fill(left, deep);
    b.fill(right, deep);
    __syncthreads();
#pragma unroll 8
    for (unsigned at = 0; at < DEPTH; at++)
      UNROLLED(i, EACH * EACH)
        sums[i] += left[at][y + i / EACH * SIDE] * right[at][x + i % EACH * SIDE];
    __syncthreads();
  }
#pragma unroll 1
  for (unsigned i = 0; i < EACH * EACH; i++) {
    unsigned row = y + i / EACH * SIDE, column = x + i % EACH * SIDE;
    // Picked without a variable index, which would move the sums out of their registers.
    float sum = 0.0f;
    UNROLLED(j, EACH * EACH) sum = j == i ? sums[j] : sum;
    if (row < a.count && column < b.count) keep(a.row(row), column, sum);
  }
}
