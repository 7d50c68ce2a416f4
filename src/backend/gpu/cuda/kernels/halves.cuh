// Bringing rows into the range of 16-bit floats, for tensor cores.
#pragma once
#include "threads.cuh"

// What the lesser parts of a split value are multiplied by, which keeps them in float16's range.
__device__ __forceinline__ float lesser_factor(unsigned dtype) { return dtype == F16 ? 2048 : 1; }

// With a scale of this or more, a row has a value from 2^21, beside which float16 would lose ordinary
// ones. A lesser part that is multiplied as above allows that much more.
constexpr float WIDE_ROW = 128.0f;

// The greatest of `bound` and the finite magnitudes in `x`.
__device__ __forceinline__ float finite_bound(float bound, Four x) {
  UNROLLED(i, 4) bound = isinf(x[i]) ? bound : fmaxf(bound, fabsf(x[i]));
  return bound;
}

// The power of two that puts a row's greatest finite value near the top of float16's range.
struct RowScale {
  unsigned exponent;

  __device__ __forceinline__ RowScale(float greatest, unsigned dtype) {
    exponent = max(__float_as_uint(greatest) >> 23, 15u) - 14;
    // bfloat16 has float32's range, and must only be kept from rounding up to infinity.
    if (dtype == BF16) exponent = exponent == 240 ? 128 : 127;
  }

  __device__ __forceinline__ float value() const { return __uint_as_float(exponent << 23); }

  __device__ __forceinline__ Four divided(Four x) const {
    UNROLLED(i, 4) x[i] *= __uint_as_float((254 - exponent) << 23);
    return x;
  }
};
