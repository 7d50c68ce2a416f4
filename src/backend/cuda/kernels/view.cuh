// Tensors as kernels see them. No tensor has 2^31 elements or spans as many, so indices are 32-bit.
#pragma once

typedef unsigned long long u64;

// The numbers of `DType::code`.
enum DType {
  F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q4_K = 12, Q5_K = 13,
  Q6_K = 14, I32 = 26, BF16 = 30, BOOL = 1000
};

constexpr int MAX_RANK = 8;

#ifdef __CUDACC_RTC__
// NVRTC comes without cuda_fp16.h.
__device__ __forceinline__ float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ __forceinline__ unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

__device__ __forceinline__ float brain_to_float(unsigned short bits) {
  return __uint_as_float((unsigned)bits << 16);
}

__device__ __forceinline__ unsigned short float_to_brain(float value) {
  unsigned bits = __float_as_uint(value);
  return value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

__device__ __forceinline__ float minus_infinity() { return __uint_as_float(0xff800000u); }

// Axes run from the innermost, and those that follow each other in memory are merged, so a dense
// tensor costs no division.
struct View {
  void *data;
  unsigned dtype, rank;
  unsigned lengths[MAX_RANK], strides[MAX_RANK];

  // Where the element with this row-major index lies.
  __device__ __forceinline__ unsigned offset(unsigned index) const {
    if (rank <= 1) return index * strides[0];
    unsigned at = 0;
    // Leaving the loop early would make each thread copy the view out of the parameters.
#pragma unroll
    for (int axis = 0; axis < MAX_RANK; axis++) {
      if (axis + 1 < rank) at += index % lengths[axis] * strides[axis], index /= lengths[axis];
      else at += index * strides[axis], index = 0;
    }
    return at;
  }

  template <class T> __device__ __forceinline__ T &at(unsigned index) const {
    return ((T *)data)[offset(index)];
  }

  // For any type that is not quantized.
  __device__ __forceinline__ float load(unsigned at) const {
    if (dtype == F32) return ((const float *)data)[at];
    if (dtype == I32) return (float)((const int *)data)[at];
    if (dtype == BOOL) return ((const int *)data)[at] != 0;
    unsigned short bits = ((const unsigned short *)data)[at];
    return dtype == F16 ? half_to_float(bits) : brain_to_float(bits);
  }
};

// A tensor by the rows along its last axis.
struct Rows {
  View starts;
  unsigned length, step;

  __device__ __forceinline__ bool given() const { return starts.data != nullptr; }

  // For float32 whose last axis is dense.
  __device__ __forceinline__ const float *row(unsigned index) const {
    return &starts.at<float>(index);
  }
};
