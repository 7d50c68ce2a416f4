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

__device__ __forceinline__ bool is_narrow(unsigned dtype) { return dtype == F16 || dtype == BF16; }

// Whether a value is no int32, or is finite and would become infinite, in this type.
__device__ __forceinline__ bool overflows(unsigned dtype, float x) {
  if (dtype == I32) return !(x >= -2147483648.0f && x < 2147483648.0f);
  // These are the least magnitudes that round to infinity.
  float limit = dtype == F16 ? 65520.0f : __uint_as_float(0x7f7f8000);
  return is_narrow(dtype) && fabsf(x) >= limit && !isinf(x);
}

__device__ __forceinline__ float from_bits(unsigned dtype, unsigned bits) {
  switch (dtype) {
  case F16: return (bits & 0x7fff) > 0x7c00 ? widened_nan(bits) : half_to_float(bits);
  case BF16: return brain_to_float(bits);
  case I32: return (float)(int)bits;
  case BOOL: return bits != 0;
  default: return __uint_as_float(bits);
  }
}

// Of a value that does not overflow.
__device__ __forceinline__ unsigned to_bits(unsigned dtype, float x) {
  switch (dtype) {
  case F16: return x != x ? narrowed_nan(x) : float_to_half(x);
  case BF16: return float_to_brain(x);
  case I32: return (int)x;
  case BOOL: return x != 0.0f;
  default: return __float_as_uint(x);
  }
}

__device__ __forceinline__ void put_float(const View &to, unsigned target, float x) {
  unsigned at = to.offset(target), bits = to_bits(to.dtype, x);
  if (is_narrow(to.dtype)) ((unsigned short *)to.data)[at] = bits;
  else ((unsigned *)to.data)[at] = bits;
}

// The indices are row-major.
__device__ __forceinline__ void move_value(const View &from, unsigned source, const View &to,
                                           unsigned target, const Guard &guard) {
  if (from.dtype == to.dtype) {
    if (is_narrow(to.dtype)) to.at<unsigned short>(target) = from.at<unsigned short>(source);
    else to.at<unsigned>(target) = from.at<unsigned>(source);
    return;
  }
  float x = value_of(from.dtype, from.data, from.offset(source));
  if (x != x && from.dtype == F16) x = widened_nan(from.at<unsigned short>(source));
  if (overflows(to.dtype, x)) guard.fail(source, 0);
  else put_float(to, target, x);
}
