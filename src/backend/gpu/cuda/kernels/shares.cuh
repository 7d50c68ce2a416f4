// The softmax of a row that one block shares.
#pragma once
#include "threads.cuh"

struct Shares {
  float top, total;

  // Every thread of the block takes part. `score` gives the value at each of `n` positions.
  template <class Score> __device__ __forceinline__ Shares(unsigned n, Score score) {
    float own = minus_infinity(), sum = 0.0f;
    WITHIN_BLOCK(i, n) own = Greatest()(own, score(i));
    top = over_block(own, Greatest());
    // A row that is all hidden gives zeros.
    if (top == minus_infinity()) top = 0.0f, sum = 1.0f;
    WITHIN_BLOCK(i, n) sum += expf(score(i) - top);
    total = over_block(sum, Sum());
  }

  __device__ __forceinline__ float of(float score) const { return expf(score - top) / total; }

  __device__ __forceinline__ float logarithm_of(float score) const {
    return score - top - logf(total);
  }
};
