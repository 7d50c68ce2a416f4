// A row's mean and spread, and the row normalised by them. One block takes the row.
#pragma once
#include "threads.cuh"

// Sums are in float64, so that a large mean or a huge value costs no accuracy.
struct Moments {
  // The mean is in two parts, the second being what a float32 leaves out.
  float mean, rest, scale;

  // Every thread of the block takes part.
  __device__ __forceinline__ Moments(const float *x, unsigned n, bool centred, float eps) {
    double sum = 0.0, squares = 0.0, share = 1.0 / n;
    if (centred) {
      FOURS_IN_BLOCK(i, n) {
        Four own = Four::from(x + i, n - i);
        UNROLLED(j, 4) sum += own[j];
      }
      sum = over_block(sum, Sum()) / n;
    }
    FOURS_IN_BLOCK(i, n) {
      Four own = Four::from(x + i, n - i);
      UNROLLED(j, 4) if (j < n - i) squares += (own[j] - sum) * (own[j] - sum);
    }
    mean = sum;
    rest = sum - mean;
    scale = rsqrt(over_block(squares, Sum()) * share + eps);
  }

  __device__ __forceinline__ float normal(float x) const { return (x - mean - rest) * scale; }
};

// Layer norm or RMS norm. It may lack a weight, or a bias.
struct Norm {
  const float *weight, *bias;
  unsigned centred;
  float eps;

  // Calls `take` with each of the thread's fours of the result, and its position. Whole warps call
  // it, so that may be beyond the row.
  template <class Take>
  __device__ __forceinline__ void each(const float *x, unsigned n, Take take) const {
    auto at = [=](const float *all, unsigned i, float absent) {
      return all && i < n ? Four::from(all + i, n - i) : Four{absent, absent, absent, absent};
    };
    // Each is loaded well before its use, since one row has nothing else to hide the wait behind.
    unsigned i = 4 * threadIdx.x, apart = 4 * blockDim.x;
    Four gains = at(weight, i, 1.0f), shifts = at(bias, i, 0.0f);
    Moments moments(x, n, centred, eps);
#pragma unroll 1
    for (; i - 4 * lane() < n; i += apart) {
      Four y = at(x, i, 0.0f);
      UNROLLED(j, 4) y[j] = fmaf(moments.normal(y[j]), gains[j], shifts[j]);
      gains = at(weight, i + apart, 1.0f), shifts = at(bias, i + apart, 0.0f);
      take(i, y);
    }
  }
};
