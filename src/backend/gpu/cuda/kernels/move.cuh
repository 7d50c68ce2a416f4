// One value from any type to any that is not quantized.
#pragma once
#include "blocks.cuh"
#include "threads.cuh"

// The device's conversions give one NaN for all. These keep the bits, as the host's do.
__device__ __forceinline__ float widened_nan(unsigned bits) {
  return __uint_as_float((bits & 0x8000) << 16 | 0x7fc00000 | (bits & 0x3ff) << 13);
}

__device__ __forceinline__ unsigned short narrowed_nan(float x) {
  unsigned bits = __float_as_uint(x);
  return (bits >> 16 & 0x8000) | 0x7e00 | (bits >> 13 & 0x3ff);
}

// Whether a finite value would become infinite in this type.
__device__ __forceinline__ bool overflows(unsigned dtype, float x) {
  // These are the least magnitudes that round to infinity.
  float limit = dtype == F16 ? 65520.0f : __uint_as_float(0x7f7f8000);
  return (dtype == F16 || dtype == BF16) && fabsf(x) >= limit && !isinf(x);
}

// To a float of any width.
__device__ __forceinline__ void put_float(const View &to, unsigned target, float x) {
  unsigned at = to.offset(target);
  if (to.dtype == F32) ((float *)to.data)[at] = x;
  else if (to.dtype == BF16) ((unsigned short *)to.data)[at] = float_to_brain(x);
  else ((unsigned short *)to.data)[at] = x != x ? narrowed_nan(x) : float_to_half(x);
}

// The indices are row-major.
__device__ __forceinline__ void move_value(const View &from, unsigned source, const View &to,
                                           unsigned target, const Guard &guard) {
  bool wide = to.dtype == F32 || to.dtype == I32 || to.dtype == BOOL;
  if (from.dtype == to.dtype) {
    if (wide) to.at<unsigned>(target) = from.at<unsigned>(source);
    else to.at<unsigned short>(target) = from.at<unsigned short>(source);
    return;
  }
  float x = value_of(from.dtype, from.data, from.offset(source));
  if (x != x && from.dtype == F16) x = widened_nan(from.at<unsigned short>(source));
  if (overflows(to.dtype, x)) guard.fail(source, 0);
  else if (to.dtype == BOOL) to.at<int>(target) = x != 0.0f;
  else if (to.dtype != I32) put_float(to, target, x);
  else if (x >= -2147483648.0f && x < 2147483648.0f) to.at<int>(target) = (int)x;
  else guard.fail(source, 0);
}
