// Single values of the quantized types, bit for bit as the host finds them.
#pragma once
#include "view.cuh"

typedef unsigned char byte;

__device__ constexpr unsigned block_values(unsigned dtype) {
  if (dtype == F32 || dtype == F16 || dtype == BF16) return 1;
  return dtype < Q2_K || dtype == IQ4_NL ? 32 : 256;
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
  case Q2_K: return 84;
  case Q3_K: return 110;
  case IQ4_NL: return 18;
  case IQ4_XS: return 136;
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

// What an index of the IQ4 types stands for. The table is the bytes of two words.
__device__ __forceinline__ int iq4_value(int index) {
  return (signed char)((index < 8 ? 0xf6eaddcfbfad9881ull : 0x7159453526190d01ull) >> index % 8 * 8);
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
  case Q2_K: {
    block += large * 84;
    int level = block[16 + strip / 4 * 32 + i] >> (strip % 4 * 2) & 3, pair = block[at % 256 / 16];
    return __fmul_rn(half_at(block + 80) * (pair & 15), level) -
           __fmul_rn(half_at(block + 82), pair >> 4);
  }
  case Q3_K: {
    block += large * 110;
    unsigned part = at % 256 / 16;
    int low = block[32 + strip / 4 * 32 + i] >> (strip % 4 * 2) & 3, high = block[i] >> strip & 1;
    int scale = (block[96 + part % 8] >> (part / 8 * 4) & 15) |
                (block[104 + part % 4] >> (part / 4 * 2) & 3) << 4;
    return half_at(block + 108) * (scale - 32) * ((low | high << 2) - 4);
  }
  case IQ4_NL:
    block += small * 18;
    return half_at(block) * iq4_value(nibble(block + 2, i));
  case IQ4_XS: {
    block += large * 136;
    int scale = (block[4 + strip / 2] >> (strip % 2 * 4) & 15) |
                (block[2 + strip / 4] >> (strip % 4 * 2) & 3) << 4;
    return half_at(block) * (scale - 32) * iq4_value(nibble(block + 8 + 16 * strip, i));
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
