// Single values of the quantized types, bit for bit as the host finds them.
#pragma once
#include "view.cuh"

typedef unsigned char byte;

__device__ constexpr unsigned block_values(unsigned dtype) {
  return dtype == F32 || dtype == F16 || dtype == BF16 ? 1 : dtype < Q4_K ? 32 : 256;
}

__device__ constexpr unsigned block_bytes(unsigned dtype) {
  switch (dtype) {
  case F32: return 4;
  case Q8_0: return 34;
  case Q4_0: return 18;
  case Q4_1: return 20;
  case Q5_0: return 22;
  case Q5_1: return 24;
  case Q4_K: return 144;
  case Q5_K: return 176;
  case Q6_K: return 210;
  default: return 2;
  }
}

__device__ __forceinline__ float half_at(const byte *at) {
  return half_to_float(*(const unsigned short *)at);
}

// Of 32 values in 16 bytes: the low halves, and then the high ones.
__device__ __forceinline__ int nibble(const byte *bytes, unsigned i) {
  return bytes[i % 16] >> (i / 16 * 4) & 15;
}

// The same, after four bytes of fifth bits.
__device__ __forceinline__ int five_bits(const byte *bytes, unsigned i) {
  return nibble(bytes + 4, i) | (bytes[i / 8] >> (i % 8) & 1) << 4;
}

__device__ __forceinline__ float k_value(const byte *block, unsigned strip, int level) {
  const byte *pairs = block + 4;
  int scale = strip < 4 ? pairs[strip] & 63 : (pairs[strip + 4] & 15) | pairs[strip - 4] >> 6 << 4;
  int least = strip < 4 ? pairs[strip + 4] & 63 : pairs[strip + 4] >> 4 | pairs[strip] >> 6 << 4;
  return __fmul_rn(half_at(block) * scale, level) - __fmul_rn(half_at(block + 2), least);
}

// The value that lies `at` values into `data`. Where `dtype` is a constant, only its case is left.
__device__ __forceinline__ float value_of(unsigned dtype, const void *data, unsigned at) {
  const byte *block = (const byte *)data;
  unsigned i = at % 32, strip = at / 32 % 8;
  u64 small = at / 32, large = at / 256;
  switch (dtype) {
  case F32: return ((const float *)data)[at];
  case I32: return (float)((const int *)data)[at];
  case BOOL: return ((const int *)data)[at] != 0;
  case F16: return half_to_float(((const unsigned short *)data)[at]);
  case BF16: return brain_to_float(((const unsigned short *)data)[at]);
  case Q8_0:
    block += small * 34;
    return half_at(block) * (signed char)block[2 + i];
  case Q4_0:
    block += small * 18;
    return half_at(block) * (nibble(block + 2, i) - 8);
  case Q4_1:
    block += small * 20;
    return __fmul_rn(half_at(block), nibble(block + 4, i)) + half_at(block + 2);
  case Q5_0:
    block += small * 22;
    return half_at(block) * (five_bits(block + 2, i) - 16);
  case Q5_1:
    block += small * 24;
    return __fmul_rn(half_at(block), five_bits(block + 4, i)) + half_at(block + 2);
  case Q4_K:
    block += large * 144;
    return k_value(block, strip, block[16 + strip / 2 * 32 + i] >> (strip % 2 * 4) & 15);
  case Q5_K: {
    block += large * 176;
    int low = block[48 + strip / 2 * 32 + i] >> (strip % 2 * 4) & 15;
    return k_value(block, strip, low | (block[16 + i] >> strip & 1) << 4);
  }
  default: {
    block += large * 210;
    int low = block[strip / 4 * 64 + strip % 2 * 32 + i] >> (strip % 4 / 2 * 4) & 15;
    int high = block[128 + strip / 4 * 32 + i] >> (strip % 4 * 2) & 3;
    float scale = half_at(block + 208) * (signed char)block[192 + 2 * strip + i / 16];
    return scale * ((low | high << 4) - 32);
  }
  }
}
