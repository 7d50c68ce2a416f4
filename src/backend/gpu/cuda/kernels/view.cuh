// Tensors as kernels see them. No tensor has 2^31 elements or spans as many, so indices are 32-bit.
#pragma once

typedef unsigned long long u64;

// The numbers of `DType::code`.
enum DType {
  F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11,
  Q4_K = 12, Q5_K = 13, Q6_K = 14, IQ4_NL = 20, IQ4_XS = 23, I32 = 26, BF16 = 30, BOOL = 1000
};

constexpr int MAX_RANK = 8;

// Marks a parameter with arrays in it, which each thread would otherwise copy in order to index
// them.
#if __CUDA_ARCH__ >= 700
#define IN_PLACE const __grid_constant__
#else
#define IN_PLACE const
#endif

#define UNROLLED(i, count) _Pragma("unroll") for (unsigned i = 0; i < (count); i++)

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

// Adds the products of four pairs of signed bytes.
__device__ __forceinline__ int dot_bytes(unsigned a, unsigned b, int sum) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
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

// Neighbouring values, which move in one access if there are four and they are aligned.
template <unsigned N> struct Floats {
  float values[N];

  __device__ __forceinline__ float &operator[](unsigned i) { return values[i]; }
  __device__ __forceinline__ static Floats of(float4 x) { return {x.x, x.y, x.z, x.w}; }

  // Only the first `count` exist, and the rest are zeros.
  __device__ __forceinline__ static Floats from(const float *at, unsigned count) {
    if constexpr (N == 4)
      if (count >= N && (u64)at % sizeof(float4) == 0) return of(*(const float4 *)at);
    Floats x;
    UNROLLED(i, N) x[i] = i < count ? at[i] : 0.0f;
    return x;
  }

  __device__ __forceinline__ void store(float *at, unsigned count) const {
    if constexpr (N == 4) {
      if (count >= N && (u64)at % sizeof(float4) == 0) {
        *(float4 *)at = make_float4(values[0], values[1], values[2], values[3]);
        return;
      }
    }
    UNROLLED(i, N) if (i < count) at[i] = values[i];
  }
};

typedef Floats<4> Four;

// Two words of float16 or bfloat16.
__device__ __forceinline__ Four widened(unsigned dtype, unsigned low, unsigned high) {
  if (dtype == F16)
    return {half_to_float(low), half_to_float(low >> 16), half_to_float(high),
            half_to_float(high >> 16)};
  return {brain_to_float(low), brain_to_float(low >> 16), brain_to_float(high),
          brain_to_float(high >> 16)};
}

__device__ __forceinline__ uint2 narrowed(unsigned dtype, Four x) {
  unsigned bits[4];
  UNROLLED(i, 4) bits[i] = dtype == F16 ? float_to_half(x[i]) : float_to_brain(x[i]);
  return {bits[0] | bits[1] << 16, bits[2] | bits[3] << 16};
}

// Axes run from the innermost, and those that follow each other in memory are merged, so a dense
// tensor costs no division.
struct View {
  void *data;
  unsigned dtype, rank;
  unsigned lengths[MAX_RANK], strides[MAX_RANK];

  // Where the element with this row-major index lies.
  __device__ __forceinline__ unsigned offset(unsigned index) const {
    if (rank <= 1) return index * strides[0];
    unsigned at = 0, last = rank - 1;
#pragma unroll 1
    for (unsigned axis = 0; axis < last; axis++)
      at += index % lengths[axis] * strides[axis], index /= lengths[axis];
    return at + index * strides[last];
  }

  template <class T> __device__ __forceinline__ T &at(unsigned index) const {
    return ((T *)data)[offset(index)];
  }

  // Whether each four from a multiple of four lie along the innermost axis.
  __device__ __forceinline__ bool has_fours() const { return rank <= 1 || lengths[0] % 4 == 0; }

  // Of a 4-byte type: the four from such an index, of which the first `count` exist.
  __device__ __forceinline__ Four four(unsigned index, unsigned count) const {
    const float *first = &at<float>(index);
    if (has_fours() && strides[0] == 1) return Four::from(first, count);
    Four x = {};
    UNROLLED(i, 4) if (i < count) x[i] = has_fours() ? first[i * strides[0]] : at<float>(index + i);
    return x;
  }

  __device__ __forceinline__ void store(unsigned index, Four x, unsigned count) const {
    if (has_fours() && strides[0] == 1) return x.store(&at<float>(index), count);
    UNROLLED(i, 4) if (i < count) at<float>(index + i) = x[i];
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
